use clew_agent::node::{Event, StreamId};
use clew_proto::limits::{COMMAND_BYTES, UNACKNOWLEDGED_OUTCOMES, UNFINISHED_TASKS};
use prost::Message;

use crate::rig::*;

const BATCH: u64 = UNFINISHED_TASKS as u64;

fn assert_dismissed(out: Out, code: Code, cause: &str) {
    assert_eq!(out.orders, []);
    let [(MASTER, given, reason)] = &out.dismissed[..] else { panic!("{:?}", out.dismissed) };
    assert!(*given == code && reason.contains(cause), "{given:?}: {reason}");
}

#[test]
fn a_snapshot_shows_every_task_that_was_taken_and_none_sent_later() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0, 1, 2, 3]);
    rig.finish(1, [0]);
    rig.acknowledge(1, 1);
    rig.open(&grant(2));
    rig.run(2, [4]);

    let second = StreamId(2);
    let run = |index| ContainerOrders { run: vec![tasks(1, [index])], ..Default::default() };
    let mut out = rig.batch([
        update(1, [outcome(1, Exit::exited(0))]),
        Event::MasterConnected { stream: second, app: AppId(APP), attempt: 1 },
        Event::MasterOrders(MASTER, run(8)),
        Event::MasterOrders(second, run(9)),
        Event::MasterLost(MASTER),
    ]);
    assert_eq!((out.dismissed[0].0, out.dismissed[0].1), (MASTER, Code::Aborted));
    assert_eq!(out.orders, [Order::Run(tasks(1, [9]))]);
    assert!(out.news.len() == 1 && out.news[0].snapshot && !out.news[0].more);
    let snapshot = out.updates();
    assert_eq!(snapshot[0].grant, Some(grant(1)));
    assert_eq!(ledger(&snapshot[0]), (1, vec![(1, Cause::Exited)], vec![2, 3]));
    assert_eq!(ledger(&snapshot[1]), (0, vec![], vec![4]));
    assert_eq!(rig.finish(1, [2]).updates().len(), 1);
}

#[test]
fn a_batch_of_events_makes_one_message_for_each_peer() {
    let mut rig = Rig::new();
    let ends = (1..=50).map(|container| {
        rig.launch(&grant(container));
        let update = ContainerUpdate { container, end: Some(preempted()), ..Default::default() };
        Event::Launcher(Said::Update(update))
    });
    let ends: Vec<_> = ends.collect();
    let mut out = rig.batch(ends);
    assert_eq!((out.news.len(), out.reports.len()), (1, 1));
    assert_eq!((out.updates().len(), out.ends().len()), (50, 50));
}

#[test]
fn a_large_snapshot_comes_in_parts_that_a_master_can_receive() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    let failure = Exit { stderr_tail: "x".repeat(2048), ..Exit::exited(1) };
    for batch in [0..BATCH, BATCH..2 * BATCH, 2 * BATCH..3 * BATCH] {
        rig.run(1, batch.clone());
        rig.step(update(1, batch.map(|index| outcome(index, failure.clone()))));
    }
    rig.run(1, [9999]);

    let mut out = rig.connect(StreamId(2), 1);
    let last = out.news.len() - 1;
    for (place, news) in out.news.iter().enumerate() {
        assert_eq!((news.snapshot, news.more), (place == 0, place < last));
        assert!(news.encoded_len() < 2 << 20);
    }
    let (mut next, mut waiting) = (0, Vec::new());
    for (first, outcomes, unfinished) in out.updates().iter().map(ledger) {
        assert_eq!((first, outcomes[0].0), (next, next));
        next += outcomes.len() as u64;
        waiting.extend(unfinished);
    }
    assert_eq!((next, waiting), (3 * BATCH, vec![9999]));
}

#[test]
fn a_later_attempt_shuts_out_an_earlier_one_and_takes_its_containers() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    let mut out = rig.connect(StreamId(2), 2);
    assert_eq!(out.updates()[0].grant, Some(grant(1)));
    assert_dismissed(out, Code::PermissionDenied, "attempt 2");
    assert_eq!(rig.run(1, [0]), Out::default());

    rig.step(Event::MasterLost(StreamId(2)));
    assert_dismissed(rig.connect(MASTER, 1), Code::PermissionDenied, "attempt 2");
}

#[test]
fn the_start_of_a_later_master_shuts_out_an_earlier_one() {
    let out = Rig::new().lead(|orders| orders.start.push(start_master(1, 2)));
    assert_dismissed(out, Code::PermissionDenied, "attempt 2");
}

#[test]
fn a_malformed_order_costs_the_stream_and_names_the_cause() {
    let refuses = |cause, spoil: fn(&mut ContainerOrders)| {
        let mut rig = Rig::new();
        let (open, run) = (vec![rig.signed(&grant(1))], vec![tasks(1, [5])]);
        let out = rig.drive(|orders| {
            (orders.open, orders.run) = (open, run);
            spoil(orders);
        });
        assert_dismissed(out, Code::InvalidArgument, cause);
    };
    refuses("readable grant", |orders| orders.open[0].grant = None);
    refuses("readable grant", |orders| orders.open[0].grant.as_mut().unwrap().grant = vec![0xff]);
    refuses("the command is empty", |orders| orders.open[0].command = None);
    refuses("task 5: an argument", |orders| orders.run[0].tasks[0].args.push(vec![0]));
}

#[test]
fn a_container_takes_no_more_tasks_than_the_limit() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    assert_eq!(rig.run(1, 0..BATCH).dismissed, []);
    assert_dismissed(rig.run(1, [BATCH]), Code::ResourceExhausted, "1025 unfinished tasks");
    assert_eq!(ledger(&rig.snapshot()[0]).2.len(), UNFINISHED_TASKS);
}

#[test]
fn a_container_keeps_no_more_outcomes_than_the_limit() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    for _ in 0..UNACKNOWLEDGED_OUTCOMES / UNFINISHED_TASKS {
        assert_eq!(rig.run(1, 0..BATCH).dismissed, []);
        rig.finish(1, 0..BATCH);
    }
    assert_dismissed(rig.run(1, [0]), Code::ResourceExhausted, "65537 unacknowledged outcomes");
}

#[test]
fn a_container_queues_no_more_bytes_than_the_limit() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    let task = Task { args: vec![vec![b'x'; COMMAND_BYTES - 100]], ..Default::default() };
    let run = |rig: &mut Rig, count| {
        let run = RunTasks { container: 1, tasks: vec![task.clone(); count] };
        rig.drive(|orders| orders.run.push(run))
    };
    assert_eq!(run(&mut rig, 64).dismissed, []);
    rig.finish(1, [0]);
    assert_eq!(run(&mut rig, 1).dismissed, []);
    assert_dismissed(run(&mut rig, 1), Code::ResourceExhausted, "the limit is 16 MiB");
}
