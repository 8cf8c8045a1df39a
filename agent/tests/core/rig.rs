use std::{mem, time::Duration};

use clew_agent::node::{Effect, Event, Node, Prepared, Profile, StreamId};
use clew_net::GrantKey;
pub use clew_proto::{
    AppId, ContainerId, Now,
    v1::{exit::Cause, launcher_event::Event as Said, launcher_order::Order, *},
};
pub use tonic::Code;

pub const APP: u64 = 7;
pub const EPOCH: u64 = 3;
pub const MASTER: StreamId = StreamId(1);
pub const SECOND: Duration = Duration::from_secs(1);

pub struct Rig {
    pub node: Node,
    pub now: Now,
    secret: [u8; 32],
}

/// The effects of one step, by peer.
#[derive(Debug, Default, PartialEq)]
pub struct Out {
    pub orders: Vec<Order>,
    pub reports: Vec<NodeReport>,
    pub news: Vec<ContainerNews>,
    pub dismissed: Vec<(StreamId, Code, String)>,
    pub hung_up: Option<String>,
    pub other: Vec<Effect>,
}

impl Rig {
    /// Just started, with the logs of these apps on disk.
    pub fn cold(logged: &[u64]) -> Self {
        let profile = Profile {
            address: address(),
            resourcemanagers: vec!["a:1".into(), "b:2".into()],
            ca: "PEM".into(),
            program: "/bin/clew".into(),
            ..Profile::default()
        };
        let node = Node::new(profile, logged.iter().copied().map(AppId));
        Self { node, now: Now::default().after(1000 * SECOND), secret: [0; 32] }
    }

    /// Welcomed by a leader, and connected to the master of attempt 1.
    pub fn new() -> Self {
        let mut rig = Self::cold(&[]);
        rig.greet(0, Vec::new());
        rig.join(EPOCH);
        rig.connect(MASTER, 1);
        rig
    }

    pub fn batch(&mut self, events: impl IntoIterator<Item = Event>) -> Out {
        events.into_iter().for_each(|event| self.node.handle(self.now, event));
        self.node.flush(self.now);
        let mut out = Out::default();
        while let Some(effect) = self.node.next_effect() {
            match effect {
                Effect::Launcher(order) => out.orders.push(order),
                Effect::Report(report) => out.reports.push(report),
                Effect::News(_, news) => out.news.push(news),
                Effect::Dismiss { stream, code, reason } => {
                    out.dismissed.push((stream, code, reason));
                }
                Effect::HangUp(reason) => out.hung_up = Some(reason),
                other => out.other.push(other),
            }
        }
        out
    }

    pub fn step(&mut self, event: Event) -> Out {
        self.batch([event])
    }

    /// Lets time pass, and flushes only if the core asked to be woken by then.
    pub fn wait(&mut self, span: Duration) -> Out {
        self.now = self.now.after(span);
        let due = self.node.deadline().is_some_and(|deadline| deadline <= self.now.uptime);
        if due { self.batch([]) } else { Out::default() }
    }

    /// A launcher connects.
    pub fn greet(&mut self, epoch: u64, held: Vec<ContainerUpdate>) -> Out {
        let held =
            held.into_iter().map(|it| Said::Held(Held { container: Some(it), links: vec![] }));
        let hello = Said::Hello(LauncherHello { epoch, ..Default::default() });
        self.batch(held.chain([hello]).map(Event::Launcher))
    }

    pub fn dial(&mut self) -> Out {
        self.secret[0] += 1;
        self.step(Event::LeaderDialed { secret: self.secret })
    }

    /// Registers with a leader whose heartbeats are an hour apart, and gives the registration.
    pub fn join(&mut self, epoch: u64) -> NodeReport {
        let registration = self.dial().reports.remove(0);
        self.welcome(epoch, 3_600_000);
        registration
    }

    pub fn welcome(&mut self, epoch: u64, heartbeat_ms: u64) -> Out {
        let welcome = Some(NodeWelcome { heartbeat_ms });
        self.step(Event::LeaderOrders(NodeOrders { epoch, welcome, ..Default::default() }))
    }

    pub fn lead(&mut self, write: impl FnOnce(&mut NodeOrders)) -> Out {
        let mut orders = NodeOrders { epoch: EPOCH, ..Default::default() };
        write(&mut orders);
        self.step(Event::LeaderOrders(orders))
    }

    pub fn connect(&mut self, stream: StreamId, attempt: u32) -> Out {
        self.step(Event::MasterConnected { stream, app: AppId(APP), attempt })
    }

    pub fn drive(&mut self, write: impl FnOnce(&mut ContainerOrders)) -> Out {
        let mut orders = ContainerOrders::default();
        write(&mut orders);
        self.step(Event::MasterOrders(MASTER, orders))
    }

    pub fn signed(&self, grant: &Grant) -> OpenContainer {
        let grant = Some(GrantKey::new(&self.secret).sign(grant));
        OpenContainer { grant, command: Some(command()) }
    }

    pub fn open(&mut self, grant: &Grant) -> Out {
        let open = self.signed(grant);
        self.drive(|orders| orders.open.push(open))
    }

    pub fn prepared(&mut self, container: u64) -> Out {
        self.step(Event::Prepared(ContainerId(container), Ok(Prepared::default())))
    }

    pub fn launch(&mut self, grant: &Grant) -> Out {
        self.open(grant);
        self.prepared(grant.container)
    }

    pub fn run(&mut self, container: u64, indexes: impl IntoIterator<Item = u64>) -> Out {
        self.drive(|orders| orders.run.push(tasks(container, indexes)))
    }

    pub fn acknowledge(&mut self, container: u64, outcomes: u64) -> Out {
        self.drive(|orders| orders.acknowledge.push(Acknowledgement { container, outcomes }))
    }

    pub fn stop(&mut self, container: u64, after_task: bool) -> Out {
        self.lead(|orders| orders.stop.push(stop(container, after_task)))
    }

    /// The launcher says that these tasks succeeded.
    pub fn finish(&mut self, container: u64, indexes: impl IntoIterator<Item = u64>) -> Out {
        self.step(update(container, indexes.into_iter().map(|it| outcome(it, Exit::exited(0)))))
    }

    /// The launcher says that the container has ended.
    pub fn end(&mut self, container: u64, exit: Exit) -> Out {
        let update = ContainerUpdate { container, end: Some(exit), ..Default::default() };
        self.step(Event::Launcher(Said::Update(update)))
    }

    /// What a new stream would start with. It takes the old one's name.
    pub fn snapshot(&mut self) -> Vec<ContainerUpdate> {
        self.step(Event::MasterLost(MASTER));
        self.connect(MASTER, 1).updates()
    }
}

impl Out {
    pub fn updates(&mut self) -> Vec<ContainerUpdate> {
        mem::take(&mut self.news).into_iter().flat_map(|news| news.containers).collect()
    }

    pub fn ends(&self) -> Vec<(u64, Cause)> {
        self.reports.iter().flat_map(ends).collect()
    }

    pub fn launch(&self) -> &Launch {
        match &self.orders[0] {
            Order::Launch(launch) => launch,
            other => panic!("not a launch: {other:?}"),
        }
    }
}

pub fn ends(report: &NodeReport) -> Vec<(u64, Cause)> {
    report.ended.iter().map(|end| (end.container, end.exit.as_ref().unwrap().cause())).collect()
}

/// The number of the first outcome, each outcome's task and cause, and the unfinished tasks.
pub fn ledger(update: &ContainerUpdate) -> (u64, Vec<(u64, Cause)>, Vec<u64>) {
    let TaskLedger { first_outcome, outcomes, unfinished } = update.ledger.clone().unwrap();
    let outcomes = outcomes.into_iter().map(|it| (it.index, it.exit.unwrap().cause()));
    (first_outcome, outcomes.collect(), unfinished)
}

pub fn address() -> NodeAddress {
    NodeAddress { name: "node-1".into(), address: "127.0.0.1:1".into() }
}

pub fn grant(container: u64) -> Grant {
    Grant {
        container,
        app: APP,
        attempt: 1,
        user: "owner".into(),
        node: Some(address()),
        epoch: EPOCH,
        expires_ms: 60_000,
        ..Default::default()
    }
}

pub fn start_master(container: u64, attempt: u32) -> StartMaster {
    let grant = Some(Grant { master: true, attempt, ..grant(container) });
    StartMaster { grant, command: Some(Command { builtin: true, ..command() }) }
}

pub fn command() -> Command {
    Command { argv: vec!["true".into()], ..Default::default() }
}

pub fn tasks(container: u64, indexes: impl IntoIterator<Item = u64>) -> RunTasks {
    let tasks = indexes.into_iter().map(|index| Task { index, ..Default::default() });
    RunTasks { container, tasks: tasks.collect() }
}

pub fn stop(container: u64, after_task: bool) -> Stop {
    Stop { container, cause: Cause::Preempted.into(), after_task, ..Default::default() }
}

pub fn preempted() -> Exit {
    Exit::new(Cause::Preempted, "")
}

pub fn outcome(index: u64, exit: Exit) -> TaskOutcome {
    TaskOutcome { index, exit: Some(exit) }
}

pub fn update(container: u64, outcomes: impl IntoIterator<Item = TaskOutcome>) -> Event {
    let ledger =
        Some(TaskLedger { outcomes: outcomes.into_iter().collect(), ..Default::default() });
    Event::Launcher(Said::Update(ContainerUpdate { container, ledger, ..Default::default() }))
}

pub fn held(grant: Grant, ledger: TaskLedger) -> ContainerUpdate {
    ContainerUpdate {
        container: grant.container,
        grant: Some(grant),
        ledger: Some(ledger),
        end: None,
    }
}
