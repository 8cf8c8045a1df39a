//! A simulated cluster as a test sees it.

use std::time::Duration;

use clew_proto::v1::{AppStatus, NodeStatus, Resources};
use clew_rm::cluster::Cluster;
use clew_scheduler::QueueConfig;

use crate::{
    App, Daemon, Host, Run, Trace, Workload, ms,
    process::{Errand, Program, User, node_name},
    secs,
    world::World,
};

pub const RESOURCEMANAGERS: usize = 2;
/// For anything that is waited for. It is longer than every timeout but that of a master's start.
const PATIENCE: Duration = secs(300);
const POLL: Duration = ms(250);
/// `urgent` takes its half of the cluster back by force, soon enough for that to happen often.
const QUEUES: &str = r#"
preemption_grace = "1s"

[[queue]]
name = "batch"

[[queue]]
name = "urgent"
guarantee = "50%"
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Fair,
    Capacity,
    Fifo,
}

/// What keeps a replaced leader from doing harm. A test can take each out, by changing what the
/// wiring lets the cores see.
#[derive(Clone, Copy, Debug)]
pub struct Fences {
    /// The store refuses the writes of an earlier term.
    pub store: bool,
    /// A leader steps down when a node names a later epoch.
    pub leader: bool,
    /// A node refuses the orders of an earlier epoch.
    pub node: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub seed: u64,
    pub nodes: usize,
    pub policy: Policy,
    pub fences: Fences,
}

pub struct Sim {
    pub(crate) world: World,
    /// When the last fault will be over.
    pub(crate) mended_at: Duration,
}

/// Of every node.
pub fn capacity() -> Resources {
    Resources::new(1024, 2000)
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Fair, Self::Capacity, Self::Fifo];

    pub(crate) fn queue_file(self) -> String {
        format!("policy = {:?}{QUEUES}", format!("{self:?}").to_lowercase())
    }
}

impl Fences {
    pub const ALL: Self = Self { store: true, leader: true, node: true };
}

impl Setup {
    pub fn with_nodes(nodes: usize) -> Self {
        Self { seed: 0, nodes, policy: Policy::Fair, fences: Fences::ALL }
    }

    pub(crate) fn queues(&self) -> QueueConfig {
        QueueConfig::parse(&self.policy.queue_file()).expect("the file is valid")
    }

    pub(crate) fn daemons(&self) -> Vec<Daemon> {
        let nodes = (0..self.nodes).flat_map(|it| [Daemon::Launcher(it), Daemon::NodeManager(it)]);
        (0..RESOURCEMANAGERS).map(Daemon::Rm).chain(nodes).collect()
    }

    pub(crate) fn hosts(&self) -> Vec<Host> {
        let servers = (0..RESOURCEMANAGERS).map(Host::Rm).chain((0..self.nodes).map(Host::Node));
        servers.chain([Host::Store, Host::Desk]).collect()
    }
}

/// What users and admins do. Each retries until a leader has answered.
impl Sim {
    /// Returns once every node is ready.
    pub fn new(setup: Setup, trace: Trace) -> Self {
        let mut sim = Self { world: World::new(setup, trace), mended_at: Duration::ZERO };
        sim.run_until("every node is ready", |sim| {
            let ready = sim.core().and_then(|core| core.cluster_status().nodes.remove("ready"));
            ready == Some(setup.nodes as u64)
        });
        sim
    }

    /// A fair cluster whose nodes have two CPUs each.
    pub fn with_nodes(nodes: usize) -> Self {
        Self::new(Setup::with_nodes(nodes), Trace::Print)
    }

    /// The user follows the app to its end.
    pub fn submit(&mut self, workload: Workload) -> App {
        let app = self.world.audit.open_account(workload);
        self.send_user("owner", [Errand::Submit(app), Errand::Watch(app)]);
        app
    }

    pub fn submit_again(&mut self, app: App) {
        self.send_user("owner", [Errand::Submit(app)]);
    }

    pub fn kill(&mut self, app: App) {
        self.world.audit.account_mut(app).kill_requested = true;
        self.send_user("owner", [Errand::Submit(app), Errand::Kill(app)]);
    }

    pub fn move_app(&mut self, app: App, queue: &'static str) {
        self.send_user("owner", [Errand::Submit(app), Errand::Move(app, queue)]);
    }

    pub fn reload_queues(&mut self, policy: Policy) {
        self.send_user("admin", [Errand::Reload(policy)]);
    }

    /// The node is resumed `span` after its drain was accepted.
    pub fn drain(&mut self, node: usize, deadline: Option<Duration>, span: Duration) {
        let errands = [Errand::Drain(node, deadline), Errand::Wait(span), Errand::Resume(node)];
        self.send_user("admin", errands);
    }

    fn send_user<const N: usize>(&mut self, name: &'static str, errands: [Errand; N]) {
        self.world.trace.note(self.world.now, format_args!("{name} sets out to {errands:?}"));
        self.world.spawn(Host::Desk, None, Program::User(User::new(name, errands)));
    }
}

/// The passing of time.
impl Sim {
    pub fn now(&self) -> Duration {
        self.world.now
    }

    pub fn run_for(&mut self, span: Duration) {
        self.world.run_to(self.world.now + span);
    }

    pub fn run_steps(&mut self, steps: u32) {
        (0..steps).for_each(|_| self.world.step());
    }

    /// Stops at the very step at which `holds`.
    pub fn run_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now() + PATIENCE;
        while !holds(self) {
            assert!(self.now() < deadline, "it never happened that {what}");
            self.world.step();
        }
    }

    /// Lets the faults pass. Then every app must end as its tasks did, and leave nothing behind.
    pub fn finish(&mut self) {
        self.world.run_to(self.mended_at.max(self.now()));
        let deadline = self.now() + PATIENCE;
        while let Some(leftover) = self.leftover() {
            assert!(self.now() < deadline, "long after the last fault, {leftover}");
            self.run_for(POLL);
        }
        self.world.audit.accounts().iter().for_each(|account| account.close());
    }

    fn leftover(&self) -> Option<String> {
        let Some(core) = self.core() else { return Some("nobody leads".into()) };
        let mut accounts = self.world.audit.accounts().iter();
        if let Some(account) =
            accounts.find(|it| it.last_status.as_ref().is_none_or(|it| it.outcome.is_none()))
        {
            let waiting = account.last_status.as_ref().map(|status| &status.waiting);
            return Some(format!("app {:?} has not ended; it waits for {waiting:?}", account.id));
        }
        let busy = self.world.programs().find(|(_, program)| match program {
            Program::Rm(_) => false,
            Program::Agent(agent) => !agent.core.is_empty(),
            Program::Launcher(launcher) => !launcher.containers.is_empty(),
            Program::Master(_) | Program::User(_) => true,
        });
        if let Some((_, program)) = busy {
            return Some(format!("{program} is not done"));
        }
        let (status, records) = (core.cluster_status(), &self.world.store.records);
        let nodes = ["lost", "disconnected"].iter().any(|state| status.nodes.contains_key(*state));
        if nodes || status.containers > 0 || !status.problems.is_empty() {
            return Some(format!("the cluster is not at rest: {status:?}"));
        }
        let mut queues = core.list_queues().queues.into_iter();
        if let Some(queue) = queues.find(|it| {
            it.containers + it.waiting_containers + it.running_apps + it.waiting_apps > 0
        }) {
            return Some(format!("a queue is not empty: {queue:?}"));
        }
        let kept = records.submissions.keys().chain(records.checkpoints.keys()).next();
        kept.map(|app| format!("the store keeps the submission or checkpoint of app {app}"))
    }
}

/// What there is to see.
impl Sim {
    /// The ResourceManager that holds the lease and has taken over.
    pub fn leader(&self) -> Option<usize> {
        self.leading().map(|(index, _)| index)
    }

    /// As the leader has it.
    pub fn status(&self, app: App) -> Option<AppStatus> {
        self.core()?.app_status(self.world.audit.account(app).id?).ok()
    }

    pub fn node_status(&self, node: usize) -> Option<NodeStatus> {
        self.core()?.node_status(&node_name(node)).ok()
    }

    /// Every start of one of the app's tasks, in order.
    pub fn runs(&self, app: App) -> &[Run] {
        &self.world.audit.account(app).runs
    }

    /// The task of each run that succeeded, in order of task.
    pub fn successes(&self, app: App) -> Vec<u64> {
        self.world.audit.account(app).successes()
    }

    pub fn master_node(&self, app: App) -> Option<usize> {
        let Host::Node(node) = self.world.processes[&self.world.master_of(app)?].host else {
            unreachable!("masters run on nodes")
        };
        Some(node)
    }

    fn core(&self) -> Option<&Cluster> {
        self.leading().map(|(_, core)| core)
    }

    fn leading(&self) -> Option<(usize, &Cluster)> {
        let holder = self.world.processes.get(&self.world.store.holder(self.now())?)?;
        let Program::Rm(rm) = holder.program.as_deref()? else { return None };
        Some((rm.index, rm.core()?))
    }
}
