//! A cluster that does what a scheduler proposes, and fails the test if that breaks a rule.

use std::{collections::BTreeMap, time::Duration};

use clew_proto::{
    AppId, Now,
    v1::{QueueStatus, Resources},
};
use clew_scheduler::{
    AppKey, AppSpec, Arena, AskKey, AskSpec, Closed, ContainerKey, NodeKey, NodeSpec, Proposal,
    QueueConfig, Refusal, Scheduler,
};

use crate::work::{Life, Work, size, tasks};

pub const POLICIES: [&str; 3] = ["fair", "capacity", "fifo"];

/// Tells the story under each policy, on `nodes` nodes of `room` GiB and CPUs.
pub fn each_policy(queues: &str, nodes: usize, room: u64, story: impl Fn(&mut Model)) {
    for policy in POLICIES {
        println!("under {policy}");
        story(&mut Model::new(policy, queues, nodes, room));
    }
}

/// Is shown each ask that has just been granted something.
type Audit = Box<dyn Fn(&Model, AskKey)>;

pub struct Model {
    pub scheduler: Box<dyn Scheduler + Send>,
    pub policy: &'static str,
    pub now: Now,
    pub nodes: Arena<NodeKey, Node>,
    pub apps: Arena<AppKey, App>,
    pub wants: Arena<AskKey, Want>,
    pub containers: Arena<ContainerKey, Container>,
    pub seen: Seen,
    pub audit: Audit,
    last_app: u64,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub rack: String,
    pub labels: BTreeMap<String, String>,
    pub capacity: Resources,
    pub closed: bool,
}

#[derive(Debug)]
pub struct App {
    pub queue: String,
    pub user: String,
    /// What its master asks for when it starts. It ends when that is done.
    pub job: Option<Work>,
}

#[derive(Debug)]
pub struct Want {
    pub app: AppKey,
    pub work: Work,
    pub master: bool,
    pub outstanding: u64,
}

#[derive(Debug)]
pub struct Container {
    pub app: AppKey,
    /// `None` once the ask is withdrawn.
    pub ask: Option<AskKey>,
    pub node: NodeKey,
    pub size: Resources,
    pub master: bool,
    life: Life,
    born: Duration,
    ends: Option<Duration>,
    pub kill_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Seen {
    pub grants: usize,
    pub reclaims: usize,
    pub notices: usize,
    pub withdrawals: usize,
    pub kills: usize,
    pub masters_killed: usize,
}

/// Memory, CPU and GPUs.
pub fn figures(size: &Resources) -> [u64; 3] {
    [size.memory_mib, size.cpu_millis, size.named.get("gpu").copied().unwrap_or(0).into()]
}

/// How many more of `size` fit beside `used`.
pub fn copies(size: &Resources, used: [u64; 3], most: [u64; 3]) -> u64 {
    let each =
        (0..3).filter_map(|at| most[at].saturating_sub(used[at]).checked_div(figures(size)[at]));
    each.min().unwrap()
}

impl Node {
    pub fn new(name: &str, rack: &str, capacity: Resources) -> Self {
        let (name, rack) = (name.into(), rack.into());
        Self { name, rack, labels: BTreeMap::new(), capacity, closed: false }
    }

    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Leaves `avoid` aside.
    pub fn suits(&self, work: &Work) -> bool {
        let Some(placement) = &work.ask.placement else { return !self.closed };
        let holds = |rule: &String| {
            let plain = rule.replace('!', "");
            let found = match plain.split_once('=') {
                Some((key, value)) => self.labels.get(key).is_some_and(|own| own == value),
                None => self.labels.contains_key(&plain),
            };
            found != rule.contains('!')
        };
        let named = placement.nodes.contains(&self.name) || placement.racks.contains(&self.rack);
        !self.closed
            && (named || !placement.strict)
            && !placement.exclude.contains(&self.name)
            && placement.constraints.iter().all(holds)
    }
}

impl Model {
    /// The nodes are `n0`, `n1` and so on, two to a rack, from `r0`.
    pub fn new(policy: &'static str, queues: &str, nodes: usize, room: u64) -> Self {
        let mut model = Self {
            scheduler: clew_scheduler::build(&config(policy, queues)),
            policy,
            now: Now::default(),
            nodes: Arena::default(),
            apps: Arena::default(),
            wants: Arena::default(),
            containers: Arena::default(),
            seen: Seen::default(),
            audit: Box::new(|_, _| {}),
            last_app: 0,
        };
        for at in 0..nodes {
            model.add_node(Node::new(&format!("n{at}"), &format!("r{}", at / 2), size(room, room)));
        }
        model
    }

    pub fn reconfigure(&mut self, queues: &str) -> Result<(), Refusal> {
        self.scheduler.reconfigure(self.now, &config(self.policy, queues))
    }

    pub fn add_node(&mut self, node: Node) -> NodeKey {
        let key = self.nodes.insert(node);
        self.describe(key);
        key
    }

    pub fn describe(&mut self, key: NodeKey) {
        let Node { name, rack, labels, capacity, .. } = &self.nodes[key];
        self.scheduler.set_node(key, NodeSpec { name, rack, labels, capacity });
    }

    pub fn close_node(&mut self, key: NodeKey, closed: Option<Closed>) {
        self.nodes[key].closed = closed.is_some();
        self.scheduler.set_node_closed(key, closed);
    }

    pub fn lose_node(&mut self, key: NodeKey) {
        while let Some(&container) = self.those(|it| it.node == key).first() {
            self.end(container, false);
        }
        self.nodes.remove(key);
        self.scheduler.remove_node(key);
    }

    /// An app with no master, which asks for nothing yet.
    pub fn app(&mut self, queue: &str, user: &str, job: Option<Work>) -> AppKey {
        self.last_app += 1;
        let expected = Vec::from_iter(job.iter().map(|work| work.ask.clone()));
        let key = self.apps.insert(App { queue: queue.into(), user: user.into(), job });
        let spec =
            AppSpec { id: AppId(self.last_app), user, queue, priority: 0, expected: &expected };
        self.scheduler.add_app(key, spec).unwrap();
        key
    }

    /// An app with no master, which asks for `work` at once.
    pub fn start(&mut self, queue: &str, work: Work) -> AppKey {
        let app = self.app(queue, "ann", None);
        self.ask(app, work);
        app
    }

    /// An app whose master asks for `work`, and ends when that is done.
    pub fn submit(&mut self, queue: &str, user: &str, master: Resources, work: Work) -> AppKey {
        let app = self.app(queue, user, Some(work));
        self.add_want(app, tasks(1, master), true);
        app
    }

    pub fn ask(&mut self, app: AppKey, work: Work) -> AskKey {
        self.add_want(app, work, false)
    }

    fn add_want(&mut self, app: AppKey, work: Work, master: bool) -> AskKey {
        let outstanding = work.ask.total;
        let key = self.wants.insert(Want { app, work, master, outstanding });
        let ask = &self.wants[key].work.ask;
        self.scheduler.add_ask(self.now, key, AskSpec { app, ask, master, outstanding });
        key
    }

    pub fn want(&mut self, ask: AskKey, outstanding: u64) {
        self.wants[ask].outstanding = outstanding;
        self.scheduler.set_outstanding(self.now, ask, outstanding);
    }

    pub fn withdraw(&mut self, ask: AskKey) {
        self.wants.remove(ask);
        self.scheduler.remove_ask(ask);
        for container in self.those(|it| it.ask == Some(ask)) {
            self.containers[container].ask = None;
        }
    }

    pub fn move_app(&mut self, app: AppKey, queue: &str) {
        self.apps[app].queue = queue.into();
        self.scheduler.move_app(app, queue).unwrap();
    }

    pub fn end_app(&mut self, app: AppKey) {
        self.asks_of(app).into_iter().for_each(|ask| drop(self.wants.remove(ask)));
        self.apps.remove(app);
        self.scheduler.remove_app(app);
        self.those(|it| it.app == app).into_iter().for_each(|it| drop(self.free(it)));
    }

    fn free(&mut self, key: ContainerKey) -> Container {
        self.scheduler.freed(key);
        self.containers.remove(key).unwrap()
    }

    /// Work that is not `done` is asked for again.
    pub fn end(&mut self, key: ContainerKey, done: bool) {
        let Container { app, ask, size, master, .. } = self.free(key);
        if master {
            self.asks_of(app).into_iter().for_each(|ask| self.withdraw(ask));
            self.those(|it| it.app == app).into_iter().for_each(|it| drop(self.free(it)));
            self.add_want(app, tasks(1, size), true);
        } else if let Some(ask) = ask.filter(|_| !done) {
            self.want(ask, self.wants[ask].outstanding + 1);
        } else if self.apps[app].job.is_some()
            && self.held(app) == 0
            && self.asks_of(app).iter().all(|&ask| self.wants[ask].outstanding == 0)
        {
            self.end_app(app);
        }
    }

    /// Carries out every proposal that there is now.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let Some(proposal) = self.scheduler.propose(self.now) else {
                let wake = self.scheduler.next_wake();
                return assert!(wake.is_none_or(|at| at > self.now.uptime), "it would spin");
            };
            self.carry_out(proposal);
        }
        panic!("the proposals do not end");
    }

    fn carry_out(&mut self, proposal: Proposal) {
        let now = self.now.uptime;
        let app = match proposal {
            Proposal::Place { ask, .. } | Proposal::PlaceGang { ask, .. } => self.wants[ask].app,
            Proposal::Reclaim { container }
            | Proposal::Notice { container, .. }
            | Proposal::Withdraw { container }
            | Proposal::Kill { container, .. } => self.containers[container].app,
        };
        println!("{now:?} {proposal:?} of {app:?} in {}", self.apps[app].queue);
        match proposal {
            Proposal::Place { ask, node } => self.grant(ask, &[node]),
            Proposal::PlaceGang { ask, nodes } => self.grant(ask, &nodes),
            Proposal::Reclaim { container } => {
                self.seen.reclaims += 1;
                let container = &mut self.containers[container];
                assert!(!container.master, "a master is not reclaimed");
                if let Life::Stream(length) = container.life {
                    let done = (now - container.born).as_nanos() / length.as_nanos();
                    container.ends.get_or_insert(container.born + length * (done as u32 + 1));
                }
            }
            Proposal::Notice { container, grace } => {
                self.seen.notices += 1;
                let earlier = self.containers[container].kill_at.replace(now + grace);
                assert_eq!(earlier, None, "notice is given once");
            }
            Proposal::Withdraw { container } => {
                self.seen.withdrawals += 1;
                self.containers[container].kill_at.take().expect("it had notice");
            }
            Proposal::Kill { container, .. } => {
                let victim = &self.containers[container];
                assert!(victim.kill_at.is_some_and(|at| at <= now), "a kill follows its grace");
                self.seen.kills += 1;
                self.seen.masters_killed += usize::from(victim.master);
                self.scheduler.stopping(container);
                self.containers[container].ends = Some(now);
                self.containers[container].life = Life::Service;
            }
        }
    }

    fn grant(&mut self, ask: AskKey, nodes: &[NodeKey]) {
        let Want { app, master, outstanding, .. } = self.wants[ask];
        let (work, born) = (self.wants[ask].work.clone(), self.now.uptime);
        assert_eq!(
            nodes.len() as u64,
            if work.ask.gang { outstanding } else { outstanding.min(1) }
        );
        for &node in nodes {
            assert!(self.places(&work, node) > 0, "{work:?} may not go on {:?}", self.nodes[node]);
            let key = self.containers.insert(Container {
                app,
                ask: Some(ask),
                node,
                size: work.size().clone(),
                master,
                life: work.life,
                born,
                ends: if let Life::Once(length) = work.life { Some(born + length) } else { None },
                kill_at: None,
            });
            self.seen.grants += 1;
            self.wants[ask].outstanding -= 1;
            self.scheduler.granted(self.now, key, ask, node);
        }
        (self.audit)(self, ask);
        if master {
            self.withdraw(ask);
            self.ask(app, self.apps[app].job.clone().unwrap());
        }
    }

    pub fn run(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// How long it took until `reached`, if that was within `span`.
    pub fn run_until(
        &mut self,
        span: Duration,
        reached: impl Fn(&Self) -> bool,
    ) -> Option<Duration> {
        let start = self.now.uptime;
        loop {
            self.settle();
            if reached(self) {
                return Some(self.now.uptime - start);
            }
            let ends = self.containers.iter().filter_map(|(_, it)| it.ends);
            let next = ends.chain(self.scheduler.next_wake()).min().unwrap_or(Duration::MAX);
            self.now.uptime = next.min(start + span);
            if next > start + span {
                return None;
            }
            while let Some(&key) = self.those(|it| it.ends == Some(next)).first() {
                self.end(key, matches!(self.containers[key].life, Life::Once(_)));
            }
        }
    }

    pub fn those(&self, test: impl Fn(&Container) -> bool) -> Vec<ContainerKey> {
        self.containers.iter().filter(|(_, it)| test(it)).map(|(key, _)| key).collect()
    }

    pub fn used(&self, test: impl Fn(&Container) -> bool) -> [u64; 3] {
        let sizes = self.containers.iter().filter(|(_, it)| test(it)).map(|it| figures(&it.1.size));
        sizes.fold([0; 3], |sum, size| [0, 1, 2].map(|at| sum[at] + size[at]))
    }

    /// How many more containers of `work` the node can take.
    pub fn places(&self, work: &Work, node: NodeKey) -> u64 {
        let (used, node) = (self.used(|it| it.node == node), &self.nodes[node]);
        if node.suits(work) { copies(work.size(), used, figures(&node.capacity)) } else { 0 }
    }

    pub fn asks_of(&self, app: AppKey) -> Vec<AskKey> {
        self.wants.iter().filter(|(_, it)| it.app == app).map(|(key, _)| key).collect()
    }

    /// Its containers other than the master.
    pub fn held(&self, app: AppKey) -> usize {
        self.places_of(app).len()
    }

    /// The node of each of those, sorted.
    pub fn places_of(&self, app: AppKey) -> Vec<&str> {
        let tasks = self.containers.iter().filter(|(_, it)| it.app == app && !it.master);
        let mut names = Vec::from_iter(tasks.map(|(_, it)| &*self.nodes[it.node].name));
        names.sort();
        names
    }

    pub fn masters(&self) -> usize {
        self.those(|it| it.master).len()
    }

    /// Why the app's first ask waits.
    pub fn why(&self, app: AppKey) -> Vec<String> {
        self.scheduler.explain(self.now, self.asks_of(app)[0])
    }

    pub fn queue(&self, name: &str) -> QueueStatus {
        self.scheduler.queue(name).unwrap()
    }
}

fn config(policy: &str, queues: &str) -> QueueConfig {
    QueueConfig::parse(&format!("policy = {policy:?}\n{queues}")).unwrap()
}
