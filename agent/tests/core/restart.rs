use clew_agent::node::Event;

use crate::rig::*;

fn running(index: u64) -> TaskLedger {
    TaskLedger { unfinished: vec![index], ..Default::default() }
}

#[test]
fn nobody_is_served_until_the_launcher_has_said_what_it_holds() {
    let mut rig = Rig::cold(&[5]);
    assert_eq!(rig.dial(), Out::default());
    assert_eq!(rig.connect(MASTER, 1).dismissed[0].1, Code::Unavailable);
    let out = rig.greet(EPOCH, vec![held(grant(1), running(0))]);
    let registration = out.reports[0].register.clone().unwrap();
    assert_eq!((registration.containers, registration.apps), (vec![grant(1)], vec![5, APP]));
}

#[test]
fn a_restart_adopts_what_runs_and_reports_what_ended_in_the_gap() {
    let outcomes = vec![outcome(9, Exit::exited(3))];
    let exited = TaskLedger { first_outcome: 4, outcomes, unfinished: vec![] };
    let master = Grant { master: true, ..grant(3) };
    let master = ContainerUpdate { end: Some(Exit::exited(3)), ..held(master, exited.clone()) };
    let containers = vec![held(grant(1), running(8)), held(grant(2), exited)];

    let mut rig = Rig::cold(&[]);
    assert_eq!(rig.greet(EPOCH, [&containers[..], &[master]].concat()).orders, []);
    let report = rig.join(EPOCH);
    assert_eq!(report.ended, [ContainerEnd { container: 3, exit: Some(Exit::exited(3)) }]);
    assert_eq!(report.register.unwrap().containers, [grant(1), grant(2)]);
    assert_eq!(rig.snapshot(), containers);

    rig.run(2, [10]);
    assert_eq!(ledger(&rig.finish(2, [10]).updates()[0]).0, 5);
}

#[test]
fn a_restart_keeps_every_outcome_of_a_ledger_that_comes_in_parts() {
    let part = |first_outcome, end, unfinished: &[u64]| {
        let outcomes = (first_outcome..end).map(|index| outcome(index, Exit::exited(0))).collect();
        TaskLedger { first_outcome, outcomes, unfinished: unfinished.into() }
    };
    let ended = |ledger| ContainerUpdate { end: Some(preempted()), ..held(grant(2), ledger) };
    let parts = vec![
        held(grant(1), part(5, 7, &[])),
        held(grant(1), part(7, 9, &[])),
        held(grant(1), part(9, 10, &[10, 11])),
        held(grant(2), part(0, 2, &[])),
        ended(part(2, 3, &[])),
    ];
    let mut rig = Rig::cold(&[]);
    rig.greet(EPOCH, parts);
    assert_eq!(rig.snapshot(), [held(grant(1), part(5, 10, &[10, 11])), ended(part(0, 3, &[]))]);
}

#[test]
fn a_launcher_that_died_takes_its_containers_with_it() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0, 1]);
    rig.finish(1, [0]);
    rig.open(&grant(2));
    rig.run(2, [2]);

    let out = rig.step(Event::LauncherLost);
    assert!(out.hung_up.is_some() && out.orders.is_empty());
    assert_eq!(out.dismissed[0].1, Code::Unavailable);
    assert_eq!(rig.prepared(2), Out::default());
    rig.greet(0, Vec::new());
    let report = rig.join(EPOCH);
    assert_eq!(ends(&report), [(1, Cause::NodeLost), (2, Cause::NodeLost)]);
    assert_eq!(report.register.unwrap().containers, []);

    // The outcome that had come is kept. Task 1 may have run, so it gets none.
    let snapshot = rig.snapshot();
    assert_eq!(ledger(&snapshot[0]), (0, vec![(0, Cause::Exited)], vec![]));
    assert_eq!(ledger(&snapshot[1]), (0, vec![(2, Cause::NotStarted)], vec![]));
    assert_eq!(
        rig.lead(|it| (it.acknowledged, it.ended_apps) = (vec![1, 2], vec![APP])).orders,
        []
    );
    assert_eq!(rig.snapshot(), []);
}

#[test]
fn a_broken_connection_to_a_live_launcher_loses_only_the_orders_on_it() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0, 1]);
    rig.step(Event::LauncherLost);
    rig.greet(EPOCH, vec![held(grant(1), running(0))]);
    assert_eq!(ends(&rig.join(EPOCH)), []);
    assert_eq!(rig.snapshot(), [held(grant(1), running(0))]);
}

#[test]
fn a_restart_finishes_what_the_last_nodemanager_had_begun() {
    let master = held(Grant { master: true, ..grant(1) }, TaskLedger::default());
    let outcomes = vec![outcome(0, Exit::launch_failed(Exit::NODE_AT_FAULT, ""))];
    let failed = held(grant(2), TaskLedger { outcomes, ..Default::default() });
    let give_up = Stop { cause: Cause::LaunchFailed.into(), ..stop(2, true) };
    let out = Rig::cold(&[]).greet(EPOCH, vec![master, failed]);
    assert_eq!(out.orders, [Order::Run(tasks(1, [0])), Order::Stop(give_up)]);
}

#[test]
fn a_restart_still_shuts_out_an_earlier_attempt() {
    let mut rig = Rig::cold(&[]);
    rig.greet(EPOCH, vec![held(Grant { attempt: 2, ..grant(1) }, running(0))]);
    assert_eq!(rig.connect(MASTER, 1).dismissed[0].1, Code::PermissionDenied);
}
