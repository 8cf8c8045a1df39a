use clew_agent::node::{Effect, Event, RECLAIM_PATIENCE};

use crate::rig::*;

fn text(entries: &[Vec<u8>]) -> Vec<&str> {
    entries.iter().map(|entry| str::from_utf8(entry).unwrap()).collect()
}

#[test]
fn a_container_runs_its_tasks_and_leaves_nothing_behind() {
    let mut rig = Rig::new();
    assert_eq!(rig.open(&grant(1)).reports[0].started, [1]);
    assert_eq!(rig.run(1, [4, 5]), Out::default());
    assert_eq!(rig.prepared(1).orders[1..], [Order::Run(tasks(1, [4, 5]))]);
    assert_eq!(ledger(&rig.finish(1, [4]).updates()[0]), (0, vec![(4, Cause::Exited)], vec![]));
    assert_eq!(ledger(&rig.finish(1, [5]).updates()[0]).0, 1);

    assert_eq!(rig.stop(1, false).orders, [Order::Stop(stop(1, false))]);
    let mut out = rig.end(1, preempted());
    assert_eq!(out.ends(), [(1, Cause::Preempted)]);
    assert_eq!(out.updates()[0].end, Some(preempted()));
    assert_eq!(rig.run(1, [6]), Out::default());

    // Its outcomes keep it after the leader has acknowledged its end.
    assert_eq!(rig.lead(|orders| orders.acknowledged.push(1)).orders, []);
    assert_eq!(rig.snapshot()[0].end, Some(preempted()));
    assert_eq!(rig.acknowledge(1, 1).orders.len(), 1);
    let acknowledged = Order::Acknowledge(Acknowledgement { container: 1, outcomes: 2 });
    assert_eq!(rig.acknowledge(1, u64::MAX).orders, [acknowledged, Order::Forget(1)]);

    let out = rig.lead(|orders| orders.ended_apps.push(APP));
    assert_eq!(out.other, [Effect::Retire(AppId(APP))]);
    rig.step(Event::MasterLost(MASTER));
    assert!(rig.node.is_empty());
}

#[test]
fn an_ended_app_is_retired_only_after_its_last_container() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0]);
    assert_eq!(rig.lead(|orders| orders.ended_apps.push(APP)), Out::default());
    rig.finish(1, [0]);
    assert_eq!(rig.end(1, preempted()).orders, []);
    let out = rig.lead(|orders| orders.acknowledged.push(1));
    assert_eq!((out.orders, out.other), (vec![Order::Forget(1)], vec![Effect::Retire(AppId(APP))]));
}

#[test]
fn a_master_is_launched_with_one_task_and_is_hidden_from_masters() {
    let mut rig = Rig::new();
    rig.lead(|orders| orders.start = vec![start_master(1, 1), start_master(1, 1)]);
    let out = rig.prepared(1);
    assert_eq!(text(&out.launch().argv), ["/bin/clew", "true"]);
    let agent = format!("CLEW_NODE_ADDRESS={}", address().address);
    let added = ["CLEW_RESOURCEMANAGERS=a:1,b:2", "CLEW_CA=PEM", &agent];
    assert!(text(&out.launch().env).ends_with(&added));
    assert_eq!(out.orders[1..], [Order::Run(tasks(1, [0]))]);

    assert_eq!(rig.snapshot(), []);
    assert_eq!(rig.run(1, [1]), Out::default());
    assert_eq!(rig.finish(1, [0]), Out::default());
    let out = rig.end(1, Exit::exited(0));
    assert_eq!((out.ends(), out.news), (vec![(1, Cause::Exited)], vec![]));
    assert_eq!(rig.lead(|orders| orders.acknowledged.push(1)).orders, [Order::Forget(1)]);
}

#[test]
fn a_command_may_replace_the_defaults_but_not_its_identity() {
    let mut rig = Rig::new();
    let assigned = vec![Assignment { name: "big-gpu".into(), indices: vec![0, 1] }];
    let mut open = rig.signed(&Grant { assigned, ..grant(1) });
    open.command.as_mut().unwrap().env = vec!["USER=me".into(), "CLEW_APP=0".into()];
    let mut run = tasks(1, [0]);
    run.tasks[0].env = vec!["CLEW_NODE=elsewhere".into(), "CLEW_NODES=3".into()];
    rig.drive(|orders| (orders.open, orders.run) = (vec![open], vec![run]));

    let out = rig.prepared(1);
    let expected = [
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "USER=owner",
        "LOGNAME=owner",
        "USER=me",
        "CLEW_APP=0",
        "CLEW_BIG_GPU=0,1",
        "CLEW_APP=7",
        "CLEW_CONTAINER=c0-1",
        "CLEW_NODE=node-1",
    ];
    assert_eq!(text(&out.launch().env), expected);
    let Order::Run(run) = &out.orders[1] else { panic!("{out:?}") };
    assert_eq!(text(&run.tasks[0].env), ["CLEW_NODES=3"]);
}

#[test]
fn tasks_that_wait_for_files_get_outcomes_when_the_container_fails_or_is_stopped() {
    let mut rig = Rig::new();
    let failure = Exit::launch_failed(Exit::FILES_AT_FAULT, "no such file");
    for (container, exit) in [(1, failure.clone()), (2, preempted())] {
        rig.open(&grant(container));
        rig.run(container, [8, 9]);
        let mut out = match container {
            1 => rig.step(Event::Prepared(ContainerId(1), Err(failure.clone()))),
            _ => rig.stop(2, false),
        };
        assert_eq!(out.ends(), [(container, exit.cause())]);
        let update = out.updates().remove(0);
        assert_eq!(ledger(&update).1, [(8, Cause::NotStarted), (9, Cause::NotStarted)]);
        assert_eq!(update.end, Some(exit));

        // The launcher never hears of it.
        assert_eq!(rig.prepared(container), Out::default());
        assert_eq!(rig.acknowledge(container, 2).orders, []);
        assert_eq!(rig.lead(|orders| orders.acknowledged.push(container)).orders, []);
    }
    assert_eq!(rig.snapshot(), []);
}

#[test]
fn a_recall_before_the_launch_spares_later_tasks() {
    let mut rig = Rig::new();
    rig.open(&grant(1));
    rig.run(1, [0, 1, 2]);
    rig.drive(|orders| orders.recall.push(1));
    rig.run(1, [3]);
    let expected = [Order::Run(tasks(1, [0, 1, 2])), Order::Recall(1), Order::Run(tasks(1, [3]))];
    assert_eq!(rig.prepared(1).orders[1..], expected);

    rig.step(update(1, [1, 2].map(|index| outcome(index, Exit::new(Cause::NotStarted, "")))));
    assert_eq!(ledger(&rig.snapshot()[0]).2, [0, 3]);
}

#[test]
fn only_a_launch_that_the_node_failed_ends_the_container() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0, 1]);
    let failure = |index, code| update(1, [outcome(index, Exit::launch_failed(code, "why"))]);
    assert_eq!(rig.step(failure(0, Exit::NOT_FOUND)).orders, []);
    let expected =
        Stop { cause: Cause::LaunchFailed.into(), detail: "why".into(), ..stop(1, true) };
    assert_eq!(rig.step(failure(1, Exit::NODE_AT_FAULT)).orders, [Order::Stop(expected)]);
}

#[test]
fn a_container_that_is_wanted_back_runs_one_task_first() {
    let mut rig = Rig::new();
    let expected = |id| [Order::Run(tasks(id, [0, 1])), Order::Stop(stop(id, true))];
    rig.launch(&grant(1));
    assert_eq!(rig.stop(1, true).orders, []);
    assert_eq!(rig.run(1, [0, 1]).orders, expected(1));

    rig.open(&grant(2));
    rig.run(2, [0, 1]);
    rig.stop(2, true);
    assert_eq!(rig.wait(10 * RECLAIM_PATIENCE), Out::default());
    assert_eq!(rig.prepared(2).orders[1..], expected(2));
}

#[test]
fn a_container_that_is_wanted_back_does_not_idle_for_long() {
    let mut rig = Rig::new();
    for container in [1, 2] {
        rig.launch(&grant(container));
        rig.stop(container, true);
    }
    assert_eq!(rig.wait(RECLAIM_PATIENCE / 2).orders, []);
    assert_eq!(rig.stop(1, true).orders, []);
    assert_eq!(rig.stop(2, false).orders, [Order::Stop(stop(2, false))]);
    assert_eq!(rig.wait(RECLAIM_PATIENCE / 2).orders, [Order::Stop(stop(1, true))]);
}
