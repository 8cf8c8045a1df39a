//! Testing a master without a cluster: the test plays the leader and one node's agent.
//!
//! Each step gives the session an input, reads the events that a master would be told, acts as that
//! master would, and reads the messages that the network would carry. Time passes only when the
//! test says so.

use std::time::Duration;

use clew_client::master::{Event, Input, Message, Session};
use clew_net::GrantKey;
use clew_proto::{
    ContainerId, Now,
    v1::{exit::Cause, *},
};

const NODE: &str = "node-1";
const CONTAINER: ContainerId = ContainerId(7);

#[derive(Default)]
struct Bench {
    session: Session,
    now: Now,
}

/// One flush, sorted by where it goes.
#[derive(Default)]
struct Sent {
    registration: Option<MasterRegistration>,
    report: MasterReport,
    connected: bool,
    orders: ContainerOrders,
}

impl Bench {
    /// A session that the leader has welcomed with this news.
    fn welcomed(checkpoint: Option<Vec<u8>>, news: MasterNews) -> Self {
        let mut bench = Self::default();
        assert!(bench.flush().registration.is_some());
        let welcome = Some(MasterWelcome { checkpoint, ..welcome().welcome.unwrap() });
        bench.give(Input::Leader(MasterNews { welcome, ..news }));
        bench
    }

    /// A session whose one container has been sent these tasks.
    fn running(indexes: &[u64]) -> Self {
        let mut bench = Self::welcomed(None, granted());
        bench.session.open(CONTAINER, Command::default());
        bench.session.run(CONTAINER, tasks(indexes));
        bench.flush();
        bench.give(snapshot(None));
        bench
    }

    fn give(&mut self, input: Input) -> Vec<Event> {
        self.session.receive(self.now, input);
        self.session.events(self.now)
    }

    fn wait(&mut self, millis: u64) -> Vec<Event> {
        self.now = self.now.after(Duration::from_millis(millis));
        self.session.events(self.now)
    }

    fn flush(&mut self) -> Sent {
        let mut sent = Sent::default();
        for message in self.session.flush() {
            match message {
                Message::Attend(report) => sent.registration = report.register,
                Message::Report(report) => sent.report = report,
                Message::Connect(_) => sent.connected = true,
                Message::Orders(_, orders) => sent.orders = orders,
            }
        }
        sent
    }
}

fn welcome() -> MasterNews {
    let welcome = MasterWelcome { app: 1, attempt: 1, heartbeat_ms: 1000, ..Default::default() };
    MasterNews { welcome: Some(welcome), ..Default::default() }
}

fn grant() -> Grant {
    let node = Some(NodeAddress { name: NODE.into(), ..Default::default() });
    Grant { container: CONTAINER.0, node, ..Default::default() }
}

fn granted() -> MasterNews {
    MasterNews { grants: vec![GrantKey::new(&[0; 32]).sign(&grant())], ..Default::default() }
}

fn tasks(indexes: &[u64]) -> Vec<Task> {
    indexes.iter().map(|&index| Task { index, ..Default::default() }).collect()
}

/// The container's ledger from its start: the tasks that have succeeded, and those still to end.
fn ledger(succeeded: &[u64], unfinished: &[u64]) -> ContainerUpdate {
    let outcome = |&index| TaskOutcome { index, exit: Some(Exit::exited(0)) };
    let outcomes = succeeded.iter().map(outcome).collect();
    let ledger = Some(TaskLedger { first_outcome: 0, outcomes, unfinished: unfinished.into() });
    ContainerUpdate { container: CONTAINER.0, grant: Some(grant()), ledger, end: None }
}

fn update(update: ContainerUpdate) -> Input {
    Input::Node(NODE.into(), ContainerNews { containers: vec![update], ..Default::default() })
}

fn snapshot(held: Option<ContainerUpdate>) -> Input {
    let containers = held.into_iter().collect();
    Input::Node(NODE.into(), ContainerNews { snapshot: true, containers, more: false })
}

fn ended(task: u64, exit: Exit) -> Event {
    Event::TaskEnded { container: CONTAINER, task, exit }
}

fn acknowledged(sent: &Sent) -> Option<u64> {
    sent.orders.acknowledge.first().map(|acknowledgement| acknowledgement.outcomes)
}

#[test]
fn a_master_asks_runs_and_finishes() {
    let mut bench = Bench::welcomed(None, MasterNews::default());
    assert_eq!(bench.session.start().unwrap().unwrap().attempt, 1);

    let ask = Ask { resources: Some(Resources::new(64, 1000)), total: 1, ..Default::default() };
    bench.session.want(ask.clone());
    assert_eq!(bench.flush().report.asks, [ask]);

    assert_eq!(bench.give(Input::Leader(granted())), [Event::Granted(CONTAINER, grant())]);
    bench.session.open(CONTAINER, Command { argv: vec!["true".into()], ..Default::default() });
    bench.session.run(CONTAINER, tasks(&[0]));
    let sent = bench.flush();
    assert!(sent.connected);
    assert_eq!((sent.orders.open.len(), &sent.orders.run[0].tasks), (1, &tasks(&[0])));

    assert_eq!(bench.give(snapshot(None)), []);
    assert_eq!(bench.give(update(ledger(&[0], &[]))), [ended(0, Exit::exited(0))]);
    bench.session.finish(Outcome::default());
    assert!(bench.flush().report.finish.is_some());

    assert!(!bench.session.is_finished());
    bench.give(Input::Leader(MasterNews { finished: true, ..Default::default() }));
    assert!(bench.session.is_finished());
}

#[test]
fn a_new_leader_is_told_what_is_held_and_what_is_still_wanted() {
    let mut bench = Bench::welcomed(None, MasterNews::default());
    bench.session.want(Ask { total: 3, ..Default::default() });
    bench.flush();
    bench.give(Input::Leader(granted()));

    assert_eq!(bench.give(Input::LeaderDown), []);
    bench.wait(100);
    let registration =
        MasterRegistration { held: vec![CONTAINER.0], resumed: true, nodes: vec![NODE.into()] };
    assert_eq!(bench.flush().registration, Some(registration));
    bench.give(Input::Leader(welcome()));
    assert_eq!(bench.flush().report.asks[0].total, 2);
}

#[test]
fn a_broken_stream_neither_loses_nor_repeats_a_task() {
    let mut bench = Bench::running(&[0, 1, 2, 3]);
    bench.give(update(ledger(&[0], &[])));

    assert_eq!(bench.give(Input::NodeDown(NODE.into())), []);
    bench.wait(100);
    assert!(bench.flush().connected);
    // Task 1 ended in the gap, and task 3 never arrived.
    assert_eq!(bench.give(snapshot(Some(ledger(&[0, 1], &[2])))), [ended(1, Exit::exited(0))]);
    assert_eq!(bench.flush().orders.run[0].tasks, tasks(&[3]));
}

#[test]
fn a_lost_node_ends_each_task_and_then_the_container() {
    let mut bench = Bench::running(&[0, 1]);
    bench.give(Input::NodeDown(NODE.into()));
    bench.wait(8000);

    let lost = Exit::new(Cause::NodeLost, "node-1 was silent for 8s");
    let end = ContainerEnd { container: CONTAINER.0, exit: Some(lost.clone()) };
    let news = MasterNews { ended: vec![end], lost_nodes: vec![NODE.into()], ..Default::default() };
    assert_eq!(
        bench.give(Input::Leader(news)),
        [
            ended(0, lost.clone()),
            ended(1, Exit::new(Cause::NotStarted, "")),
            Event::ContainerEnded(CONTAINER, lost),
        ]
    );
}

#[test]
fn the_next_attempt_is_told_what_the_checkpoint_does_not_know() {
    let mut first = Bench::running(&[0, 1, 2]);
    first.give(update(ledger(&[0], &[])));
    first.wait(200);
    first.session.checkpoint(|| b"task 0 is done".into());
    let sent = first.flush();
    assert_eq!(acknowledged(&sent), None, "the agent keeps an outcome until it is durable");

    let Checkpoint { serial, data } = sent.report.checkpoint.unwrap();
    first.give(Input::Leader(MasterNews { checkpointed: Some(serial), ..Default::default() }));
    assert_eq!(acknowledged(&first.flush()), Some(1));

    let found = MasterNews { found: vec![grant()], ..Default::default() };
    let mut second = Bench::welcomed(Some(data), found);
    assert_eq!(second.session.start().unwrap().unwrap().checkpoint.unwrap(), b"task 0 is done");
    assert!(second.session.recovering() && second.flush().connected);
    assert_eq!(
        second.give(snapshot(Some(ledger(&[0, 1], &[2])))),
        [
            Event::Adopted { container: CONTAINER, grant: grant(), tasks: vec![1, 2] },
            ended(1, Exit::exited(0)),
        ]
    );
    assert!(!second.session.recovering());
}

#[test]
fn a_master_that_has_finished_sleeps_until_that_is_durable() {
    let mut bench = Bench::running(&[0]);
    bench.session.checkpoint(Vec::new);
    bench.give(update(ledger(&[0], &[])));
    bench.session.finish(Outcome::default());
    bench.wait(500);
    bench.flush();
    assert!(bench.session.deadline() > bench.now.uptime);
}

#[test]
fn the_next_attempt_finds_outcomes_on_a_node_where_nothing_runs_any_more() {
    let mut bench = Bench::default();
    let mut news = welcome();
    news.welcome.as_mut().unwrap().nodes.extend(grant().node);
    bench.give(Input::Leader(news));
    assert!(bench.flush().connected);

    // The node is out of the master's reach, but the leader has not given it up.
    bench.give(Input::NodeDown(NODE.into()));
    bench.wait(20_000);
    bench.give(Input::NodeDown(NODE.into()));
    bench.wait(100);
    assert!(bench.session.recovering() && bench.flush().connected);
    let drained =
        ContainerUpdate { end: Some(Exit::new(Cause::NodeLost, "")), ..ledger(&[0], &[]) };
    assert!(bench.give(snapshot(Some(drained))).contains(&ended(0, Exit::exited(0))));
}

#[test]
fn a_notice_of_preemption_comes_only_while_the_master_has_the_container() {
    let preempting = vec![PreemptionNotice { container: CONTAINER.0, grace_ms: 1000 }];
    let notice = MasterNews { preempting, ..Default::default() };
    let mut bench = Bench::welcomed(None, MasterNews { found: vec![grant()], ..notice.clone() });
    bench.flush();
    let events = bench.give(snapshot(Some(ledger(&[], &[]))));
    assert!(matches!(events[..], [Event::Adopted { .. }, Event::Preempting(CONTAINER)]));

    bench.give(update(ContainerUpdate { end: Some(Exit::default()), ..ledger(&[], &[]) }));
    assert_eq!(bench.give(Input::Leader(notice)), []);
}

#[test]
fn a_container_that_is_drained_while_its_stream_is_down_keeps_its_outcomes() {
    let mut bench = Bench::running(&[0]);
    bench.give(Input::NodeDown(NODE.into()));
    let exit = Exit::new(Cause::NodeLost, "an admin drained the node");
    let end = ContainerEnd { container: CONTAINER.0, exit: Some(exit.clone()) };
    assert_eq!(
        bench.give(Input::Leader(MasterNews { ended: vec![end], ..Default::default() })),
        []
    );

    // Only the master is cut off from the node, and for longer than the leader would bear.
    assert_eq!(bench.wait(20_000), []);
    assert!(bench.flush().connected);
    assert_eq!(
        bench
            .give(snapshot(Some(ContainerUpdate { end: Some(exit.clone()), ..ledger(&[0], &[]) }))),
        [ended(0, Exit::exited(0)), Event::ContainerEnded(CONTAINER, exit)]
    );
}
