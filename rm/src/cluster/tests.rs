//! The core alone, for what `tests/simulation` does not reach: reserved ids and the history.

use clew_proto::v1::{
    Command, ContainerEnd, Exit, NodeAddress, NodeRegistration, NodeReport, Resources, Submission,
    exit::Cause,
};
use clew_scheduler::QueueConfig;

use super::*;
use crate::records::{Records, Write};

const NODE: StreamId = StreamId(0);

/// A core with one node, and a store that answers at once.
struct Rig {
    core: Cluster,
    now: Now,
    calls: u64,
    store_fails: bool,
    writes: Vec<Write>,
}

impl Rig {
    fn new(limits: Limits) -> Self {
        let (now, mut records) = (Now::default(), Records::default());
        records.raise_epoch(0).unwrap();
        let settings = Settings { limits, ..Settings::default() };
        let scheduler = clew_scheduler::build(&QueueConfig::default());
        let core = Cluster::recover(now, settings, scheduler, records);
        let mut rig = Self { core, now, calls: 0, store_fails: false, writes: Vec::new() };
        let register = Some(NodeRegistration {
            node: Some(NodeAddress { name: "node".into(), address: "node:1".into() }),
            capacity: Some(Resources::new(1024, 1000)),
            grant_key: vec![0; 32],
            ..NodeRegistration::default()
        });
        rig.tell(Event::Opened { stream: NODE, peer: Peer::Node("node".into()) });
        rig.report(NodeReport { register, ..NodeReport::default() });
        rig
    }

    /// Takes turns until the core is at rest. Gives its reply, if it has made one.
    fn settle(&mut self) -> Option<Result<Reply, Status>> {
        let mut reply = None;
        self.core.settle(self.now);
        while let Some(effect) = self.core.next_effect() {
            match effect {
                Effect::Reply { result, .. } => reply = Some(result),
                Effect::Commit(_) if self.store_fails => {
                    self.core.handle(self.now, Event::Committed(Err("it is down".into())));
                }
                Effect::Commit(changes) => {
                    self.writes.extend(changes.into_iter().flatten());
                    self.core.handle(self.now, Event::Committed(Ok(())));
                }
                _ => {}
            }
            self.core.settle(self.now);
        }
        reply
    }

    fn tell(&mut self, event: Event) -> Option<Result<Reply, Status>> {
        self.core.handle(self.now, event);
        self.settle()
    }

    fn report(&mut self, report: NodeReport) {
        self.tell(Event::NodeReport { stream: NODE, report: report.into() });
    }

    /// For a request that is answered with an app's id.
    fn call(&mut self, request: Request) -> Result<AppId, Status> {
        self.calls += 1;
        let caller = Caller { name: "ann".into(), ..Caller::default() };
        match self.tell(Event::Call { call: CallId(self.calls), caller, request }).unwrap()? {
            Reply::Accepted(id) => Ok(id),
            other => panic!("the reply is {other:?}"),
        }
    }

    fn end(&mut self, container: ContainerId, exit: Exit) {
        let ended = vec![ContainerEnd { container: container.0, exit: Some(exit) }];
        self.report(NodeReport { ended, ..NodeReport::default() });
    }
}

/// `reserved` is 0 if no id was.
fn submit(key: u8, reserved: u64) -> Request {
    Request::Submit(Box::new(Submission {
        key: vec![key],
        app: reserved,
        master: Some(Command { argv: vec!["master".into()], ..Command::default() }),
        master_resources: Some(Resources::new(64, 0)),
        max_attempts: 1,
        ..Submission::default()
    }))
}

#[test]
fn an_app_is_not_credited_with_the_container_of_a_failed_try_at_its_id() {
    let mut rig = Rig::new(Limits::default());
    let id = rig.call(Request::Reserve).unwrap();
    rig.store_fails = true;
    rig.call(submit(1, id.0)).unwrap_err();
    let left_behind = rig.core.last_container;

    (rig.store_fails, rig.now) = (false, rig.now.after(Duration::from_secs(1)));
    rig.settle();
    assert_eq!(rig.call(submit(1, id.0)).unwrap(), id);
    assert_eq!(rig.core.cluster_status().containers, 2);
    rig.end(left_behind, Exit::new(Cause::NotStarted, ""));
    assert_eq!(rig.core.app_status(id).unwrap().allocated, Some(Resources::new(64, 0)));
    assert_eq!(rig.core.list_containers(id, 0).unwrap().containers.len(), 1);
}

#[test]
fn an_app_takes_nine_writes_and_in_the_end_leaves_nothing() {
    let mut rig = Rig::new(Limits { finished_apps: 2, ..Limits::default() });
    for key in 1..=10 {
        let before = rig.writes.len();
        let id = rig.call(submit(key, 0)).unwrap();
        rig.end(rig.core.last_container, Exit::exited(1));
        rig.tell(Event::Moved(vec![id]));
        assert_eq!(rig.call(submit(key, 0)).unwrap(), id);
        // Three to begin, three to end, two to move, and one to forget an older app's key.
        assert_eq!(rig.writes.len() - before, 8 + usize::from(key > 2));
    }

    let store = BTreeMap::from_iter(rig.writes.iter().map(|write| (&write.key, &write.value)));
    let kept = store.into_iter().filter(|(_, value)| value.is_some()).map(|(key, _)| key);
    assert_eq!(Vec::from_iter(kept), ["cluster", "moved/10", "moved/9", "node/node"]);
    let core = &rig.core;
    assert_eq!([core.moved.len(), core.moved_order.len(), core.submitted.len()], [2; 3]);
    assert!(core.apps.is_empty() && core.app_ids.is_empty() && core.ended_apps.is_empty());
    assert!(core.live_apps_of.is_empty() && core.ended_containers == 0);
    assert!((1..=10).all(|id| !core.deadlines.is_set(Timer::Master(AppId(id)))));
}
