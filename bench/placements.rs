//! What a placement costs the ResourceManager's core. docs/scale.md has the method and the figures.

use std::{collections::HashMap, fmt::Write, mem, time::Duration};

use clew_net::MasterCaller;
use clew_proto::{
    AppId, Now,
    v1::{
        Ask, Command, ContainerEnd, Grant, MasterRegistration, MasterReport, NodeAddress,
        NodeRegistration, NodeReport, Placement, Resources, Submission,
    },
};
use clew_rm::{
    cluster::{CallId, Caller, Cluster, Effect, Event, Peer, Request, Settings, StreamId},
    records::Records,
};
use clew_scheduler::QueueConfig;
use nix::time::{ClockId, clock_gettime};

use crate::{
    clew,
    figures::{rounds, sized, time},
    peers::{introduce, yarn},
    table::Table,
};

const NODE_CPUS: u64 = 32;
const NODES_PER_RACK: usize = 40;
/// What the apps want together, over what the cluster has.
const DEMAND: f64 = 1.25;
const ENDS_PER_TURN: usize = 64;
/// One app is killed, and another submitted, after this many turns.
const TURNS_PER_APP: u64 = 16;
const GANG: u64 = 4;
const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    nodes: usize,
    apps: usize,
    /// Queues in each of three levels.
    branching: usize,
    sizes: u64,
    /// The percentages of apps that want three nodes for each container, and that want gangs.
    local: u64,
    gangs: u64,
}

const BASE: Case = Case {
    name: "base",
    nodes: 10_000,
    apps: 10_000,
    branching: 10,
    sizes: 16,
    local: 25,
    gangs: 0,
};
const CASES: [Case; 6] = [
    BASE,
    Case { name: "1k-nodes", nodes: 1000, ..BASE },
    Case { name: "100k-nodes", nodes: 100_000, ..BASE },
    Case { name: "one-queue", branching: 1, ..BASE },
    Case { name: "1k-sizes", sizes: 1000, ..BASE },
    Case { name: "gangs", gangs: 25, ..BASE },
];

pub fn cases() {
    println!("case                 placements/s  us each  longest turn  CPUs in use  taken back");
    for case in CASES {
        for policy in ["fair", "capacity", "fifo"] {
            let (figures, in_use) = World::new(case, policy).measure();
            println!(
                "{:20} {:12.0} {:8.2} {:10.1} ms {in_use:11.1}% {:10.1}%",
                format!("{} {policy}", case.name),
                figures.rate(),
                1e6 / figures.rate(),
                figures.longest.as_secs_f64() * 1e3,
                figures.taken_back as f64 * 100.0 / figures.placements as f64,
            );
        }
    }
}

/// The base case, against YARN's schedulers in `peers/java/Placements.java`.
pub fn schedulers() {
    introduce(
        "YARN's schedulers",
        "In one thread, with a heartbeat whenever a node has room, and no locality delay or preemption. \
         They are not charged for idle heartbeats, tokens, collection or the rest of the ResourceManager.",
    );
    let (size, mut table) = (sized(BASE.nodes), Table::rates("placements/s"));
    for _ in 0..rounds(3) {
        for policy in ["fair", "capacity"] {
            let (figures, ours) =
                World::new(Case { nodes: size, apps: size, ..BASE }, policy).measure();
            table.add(&format!("clew, {policy}"), figures.rate());
            let options = "-XX:TieredStopAtLevel=4 -Xms6g -Xmx6g";
            let host = clew().with_hadoop(None);
            host.write("site/log4j.properties", "log4j.rootLogger=OFF");
            let mut java = yarn::own_class(&host, options, "Placements");
            java.args([policy, &size.to_string(), &MEASURED.as_secs().to_string()]);
            let printed = time(&mut java).1;
            let [rate, theirs] =
                [0, 1].map(|at| printed.split_whitespace().nth(at).unwrap().parse().unwrap());
            table.add(&format!("YARN, {policy}"), rate);
            println!(
                "{policy}: clew has {ours:.0}% of {size} nodes' CPUs in use, and YARN {theirs:.0}%"
            );
            assert!(ours > 70.0 && theirs > 70.0, "a scheduler has not kept the cluster full");
        }
    }
    table.print();
    table.judge("clew, fair", "YARN, fair", 10.0);
    table.judge("clew, capacity", "YARN, capacity", 10.0);
}

/// The core, and nodes and masters that answer it in the next turn.
struct World {
    case: Case,
    core: Cluster,
    now: Now,
    random: u64,
    inbox: Vec<Event>,
    /// Each node's stream has the node's number, and masters' streams follow.
    next_stream: u64,
    apps: Vec<AppId>,
    submitted: u64,
    masters: HashMap<AppId, Master>,
    /// The containers of tasks, and where each is in that list.
    running: Vec<Running>,
    places: HashMap<u64, usize>,
    /// How far the rounds of heartbeats have come.
    beats: [u64; 2],
    figures: Figures,
}

struct Master {
    stream: StreamId,
    ask: Ask,
    local: bool,
    /// Containers that have ended and have not been asked for again.
    owed: u64,
}

struct Running {
    container: u64,
    app: AppId,
    node: StreamId,
    cpu_millis: u64,
}

#[derive(Default)]
struct Figures {
    spent: Duration,
    longest: Duration,
    placements: u64,
    taken_back: u64,
}

impl Figures {
    fn rate(&self) -> f64 {
        self.placements as f64 / self.spent.as_secs_f64()
    }
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock").into()
}

fn queue_name(case: Case, leaf: usize) -> String {
    let width = case.branching;
    format!("q{}.q{}.q{}", leaf / width / width, leaf / width % width, leaf % width)
}

impl World {
    fn new(case: Case, policy: &str) -> Self {
        let mut queues = format!("policy = {policy:?}\n");
        let leaves = case.branching.pow(3);
        for leaf in 0..leaves {
            let (name, weight, part) = (queue_name(case, leaf), 1 + leaf % 4, 50.0 / leaves as f64);
            let terms = format!("name = {name:?}\nweight = {weight}\nguarantee = \"{part}%\"");
            writeln!(queues, "[[queue]]\n{terms}").expect("a string takes any text");
        }
        let scheduler = clew_scheduler::build(&QueueConfig::parse(&queues).expect("it is valid"));
        let (mut records, mut settings) = (Records::default(), Settings::default());
        settings.limits.apps_per_user = settings.limits.live_apps;
        records.raise_epoch(0).expect("the store is empty");
        Self {
            case,
            core: Cluster::recover(Now::default(), settings, scheduler, records),
            now: Now::default(),
            random: 1,
            inbox: Vec::new(),
            next_stream: case.nodes as u64,
            apps: Vec::new(),
            submitted: 0,
            masters: HashMap::new(),
            running: Vec::new(),
            places: HashMap::new(),
            beats: [0; 2],
            figures: Figures::default(),
        }
    }

    /// With the percentage of CPUs in use at the end.
    fn measure(mut self) -> (Figures, f64) {
        (0..self.case.nodes).for_each(|node| self.register_node(node));
        self.apps = (0..self.case.apps).map(|_| self.submit()).collect();
        while !self.inbox.is_empty() {
            self.turn();
        }
        self.churn(WARM_UP);
        self.churn(MEASURED);

        let in_use: u64 = self.running.iter().map(|it| it.cpu_millis).sum();
        (self.figures, in_use as f64 / (self.case.nodes as u64 * NODE_CPUS * 10) as f64)
    }

    /// The core's clock moves by the time that the core takes, as it would if it were never idle.
    fn churn(&mut self, span: Duration) {
        self.figures = Figures::default();
        for turn in 0.. {
            for _ in 0..ENDS_PER_TURN.min(self.running.len()) {
                let at = self.below(self.running.len() as u64) as usize;
                self.end(self.running[at].node, self.running[at].container);
            }
            if turn % TURNS_PER_APP == 0 {
                self.replace_an_app();
            }
            self.send_heartbeats();
            let spent = self.turn();
            self.now = self.now.after(spent);
            self.figures.spent += spent;
            self.figures.longest = self.figures.longest.max(spent);
            if self.figures.spent >= span {
                return;
            }
        }
    }

    /// Returns the time that the core took.
    fn turn(&mut self) -> Duration {
        let (events, start) = (mem::take(&mut self.inbox), thread_time());
        events.into_iter().for_each(|event| self.core.handle(self.now, event));
        self.core.settle(self.now);
        let spent = thread_time() - start;
        while let Some(effect) = self.core.next_effect() {
            self.answer(effect);
        }
        spent
    }

    fn answer(&mut self, effect: Effect) {
        match effect {
            Effect::Commit(_) => self.inbox.push(Event::Committed(Ok(()))),
            Effect::Reply { result, .. } => drop(result.expect("no call is refused")),
            Effect::ToNode { stream, orders } => {
                for start in orders.0.start {
                    self.start_master(start.grant.expect("a master has a grant"));
                }
                for stop in orders.0.stop {
                    // One that is to stop after its task does so when its turn comes.
                    match stop.after_task {
                        true => self.figures.taken_back += 1,
                        false => self.end(stream, stop.container),
                    }
                }
            }
            Effect::ToMaster { news, .. } => {
                assert_eq!(news.rest.refused, []);
                news.grants.into_iter().for_each(|(grant, _)| self.start_task(grant));
            }
            Effect::Close { .. } | Effect::Log(_) => {}
            Effect::ToWatcher { .. } | Effect::Replaced { .. } => unreachable!("there is no cause"),
        }
    }

    fn register_node(&mut self, node: usize) {
        let (stream, name) = (StreamId(node as u64), format!("n{node}"));
        let register = Some(NodeRegistration {
            node: Some(NodeAddress { name: name.clone(), address: format!("{name}:7100") }),
            rack: format!("r{}", node / NODES_PER_RACK),
            capacity: Some(Resources::new(NODE_CPUS << 12, NODE_CPUS * 1000)),
            grant_key: vec![0; 32],
            ..NodeRegistration::default()
        });
        self.inbox.push(Event::Opened { stream, peer: Peer::Node(name) });
        self.report_node(stream, NodeReport { register, ..NodeReport::default() });
    }

    fn submit(&mut self) -> AppId {
        self.submitted += 1;
        let leaf = self.below(self.case.branching.pow(3) as u64) as usize;
        self.call(Request::Submit(Box::new(Submission {
            key: self.submitted.to_le_bytes().into(),
            queue: queue_name(self.case, leaf),
            master: Some(Command { argv: vec!["master".into()], ..Command::default() }),
            master_resources: Some(Resources::new(256, 0)),
            ..Submission::default()
        })));
        AppId(self.submitted)
    }

    fn replace_an_app(&mut self) {
        let (at, new) = (self.below(self.case.apps as u64) as usize, self.submit());
        let old = mem::replace(&mut self.apps[at], new);
        self.masters.remove(&old);
        self.call(Request::Kill(old));
    }

    fn start_master(&mut self, grant: Grant) {
        let (app, stream) = (AppId(grant.app), StreamId(self.next_stream));
        self.next_stream += 1;
        let peer = Peer::Master(MasterCaller { user: grant.user, app, attempt: grant.attempt });
        self.inbox.push(Event::Opened { stream, peer });
        let register = Some(MasterRegistration::default());
        self.report_master(stream, MasterReport { register, ..MasterReport::default() });

        // From 1 to 4 CPUs, and from 1 to 13 GiB.
        let (size, kind) = (self.below(self.case.sizes), self.below(100));
        let memory_mib = 1024 + size / 4 * (12 << 10) / (self.case.sizes / 4 - 1);
        let resources = Some(Resources::new(memory_mib, 1000 * (1 + size % 4)));
        let (local, gang) = (kind < self.case.local, kind >= 100 - self.case.gangs);
        let ask = Ask { resources, gang, ..Ask::default() };
        self.masters.insert(app, Master { stream, ask, local, owed: 0 });
        let mean =
            DEMAND * (self.case.nodes as u64 * NODE_CPUS) as f64 / 2.5 / self.case.apps as f64;
        let width = 1 + self.below((2.0 * mean - 1.0).round() as u64);
        (0..if gang { width.max(GANG) } else { width }).for_each(|_| self.ask_for_one(app));
    }

    fn ask_for_one(&mut self, app: AppId) {
        let near = [(); 3].map(|()| self.below(self.case.nodes as u64));
        let Some(master) = self.masters.get_mut(&app) else { return };
        master.owed += 1;
        if master.ask.gang && master.owed < GANG {
            return;
        }
        if master.local || master.ask.gang {
            (master.ask.id, master.ask.total) = (master.ask.id + 1, 0);
        }
        master.ask.total += mem::take(&mut master.owed);
        let nodes = || near.map(|node| format!("n{node}")).into();
        let placement = master.local.then(|| Placement { nodes: nodes(), ..Placement::default() });
        let (stream, asks) = (master.stream, vec![Ask { placement, ..master.ask.clone() }]);
        self.report_master(stream, MasterReport { asks, ..MasterReport::default() });
    }

    fn start_task(&mut self, grant: Grant) {
        let name = grant.node.expect("a grant names its node").name;
        let node = StreamId(name[1..].parse().expect("nodes are numbered"));
        let (container, app) = (grant.container, AppId(grant.app));
        let cpu_millis = grant.resources.expect("a grant has a size").cpu_millis;
        self.figures.placements += 1;
        self.places.insert(container, self.running.len());
        self.running.push(Running { container, app, node, cpu_millis });
        self.report_node(node, NodeReport { started: vec![container], ..NodeReport::default() });
    }

    fn end(&mut self, node: StreamId, container: u64) {
        let ended = vec![ContainerEnd { container, exit: None }];
        self.report_node(node, NodeReport { ended, ..NodeReport::default() });
        if let Some(at) = self.places.remove(&container) {
            let app = self.running.swap_remove(at).app;
            self.places.extend(self.running.get(at).map(|moved| (moved.container, at)));
            self.ask_for_one(app);
        }
    }

    /// One from each node and each master in every second.
    fn send_heartbeats(&mut self) {
        let due =
            [self.case.nodes, self.case.apps].map(|all| self.now.uptime.as_secs_f64() * all as f64);
        let due = due.map(|beats| beats as u64);
        let [nodes, masters] = mem::replace(&mut self.beats, due);
        for beat in nodes..due[0] {
            self.report_node(StreamId(beat % self.case.nodes as u64), NodeReport::default());
        }
        for beat in masters..due[1] {
            if let Some(master) = self.masters.get(&self.apps[beat as usize % self.case.apps]) {
                self.report_master(master.stream, MasterReport::default());
            }
        }
    }

    fn report_node(&mut self, stream: StreamId, report: NodeReport) {
        self.inbox.push(Event::NodeReport { stream, report: Box::new(report) });
    }

    fn report_master(&mut self, stream: StreamId, report: MasterReport) {
        self.inbox.push(Event::MasterReport { stream, report: Box::new(report) });
    }

    fn call(&mut self, request: Request) {
        let caller = Caller { name: "ann".into(), ..Caller::default() };
        let call = CallId(2 * self.submitted + u64::from(matches!(request, Request::Kill(_))));
        self.inbox.push(Event::Call { call, caller, request });
    }

    /// By Knuth's linear congruential generator.
    fn below(&mut self, bound: u64) -> u64 {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) % bound
    }
}
