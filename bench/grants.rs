//! Grants through a real ResourceManager, over gRPC and TLS. Agents and masters are simulated: they
//! send what real ones would, each on a connection of its own, and run nothing.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    net::{SocketAddr, TcpListener},
    path::Path,
    rc::Rc,
    time::Duration,
};

use clew_client::{Client, ClientConfig};
use clew_net::{Authority, Credentials, Dialer, GrantKey, Role};
use clew_proto::v1::{
    Ask, Claims, Command, ContainerEnd, ContainerUsage, Exit, Grant, MasterRegistration,
    MasterReport, NodeAddress, NodeHealth, NodeLoad, NodeRegistration, NodeReport, Resources,
    StartMaster, Submission, Usage, exit::Cause, masters_client::MastersClient,
    nodes_client::NodesClient,
};
use clew_test_support::{Clew, Running, loopback};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::process::Process;
use prost::Message;
use tokio::{
    runtime::LocalRuntime,
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::{spawn_blocking, spawn_local},
    time::{Instant, interval, sleep, sleep_until},
};
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::{
    clew,
    figures::{Samples, time},
    footprint::cpu_time,
};

const NODES: usize = 5_000;
const TOP_NODES: usize = 10_000;
const PAGE_CONTAINERS: u64 = 100_000;
/// So that the nodes take little of the cores that they share with what is timed.
const TOP_HEARTBEAT: Duration = Duration::from_secs(60);
const NODE_CPUS: u64 = 32;
const QUEUES: usize = 10;
const MASTERS: usize = 100;
/// The containers of one request.
const BATCH: u64 = 10;
/// Long enough that a container's start and its end are separate reports, and that it has a usage.
const LIFE: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(1);
const PACED_PER_SECOND: u32 = 10_000;
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(10);

struct Load {
    address: String,
    ca: String,
    agents: RefCell<Vec<Agent>>,
    masters: RefCell<Vec<Master>>,
    /// When each container ends, its node and its id.
    running: RefCell<VecDeque<(Instant, usize, u64)>>,
    /// Each master asks again as soon as its request is met.
    flat_out: Cell<bool>,
    /// No container ends.
    endless: Cell<bool>,
    tally: RefCell<Tally>,
}

#[derive(Default)]
struct Tally {
    granted: u64,
    ended: u64,
    waits_ms: Vec<f64>,
}

struct Agent {
    reports: UnboundedSender<NodeReport>,
    key: GrantKey,
    containers: VecDeque<u64>,
}

struct Master {
    reports: UnboundedSender<MasterReport>,
    total: u64,
    /// When each container that it waits for was due to be asked for.
    waiting: VecDeque<Instant>,
}

pub fn grants() {
    on_cluster(NODES, HEARTBEAT, async |load, _, manager| {
        load.measure("idle", manager).await;
        let pacer = spawn_local(load.clone().pace());
        load.measure("paced", manager).await;
        pacer.abort();
        load.flat_out.set(true);
        load.masters.borrow_mut().iter_mut().for_each(|master| master.ask(Instant::now()));
        load.measure("flat out", manager).await;
    });
}

/// With its output in a pipe, it fetches and formats every row.
pub fn top() {
    on_cluster(TOP_NODES, TOP_HEARTBEAT, async |_, clew, _| {
        let mut samples = Samples::default();
        for _ in 0..10 {
            let mut command = clew.command("top", None);
            command.env("CLEW_CONFIG", clew.path("client.toml"));
            let (seconds, shown) = spawn_blocking(move || time(&mut command)).await.unwrap();
            assert!(shown.contains(&format!("Nodes: {TOP_NODES}\n")));
            samples.push(seconds * 1e3);
        }
        samples.print(&format!("clew top | cat, of {TOP_NODES} nodes"), "ms");
    });
}

/// The web UI's pages, while one app holds a great many containers.
pub fn pages() {
    on_cluster(TOP_NODES, TOP_HEARTBEAT, async |load, clew, _| {
        load.endless.set(true);
        (0..PAGE_CONTAINERS / BATCH).for_each(|_| load.masters.borrow_mut()[0].ask(Instant::now()));
        while load.tally.borrow().granted < PAGE_CONTAINERS {
            sleep(HEARTBEAT).await;
        }
        sleep(WARM_UP).await;
        let mut ui = clew.command("ui", None);
        ui.env("CLEW_CONFIG", clew.path("client.toml"));
        let paths = ["/view/cluster", "/view/nodes", "/view/queues", "/view/apps", "/view/apps/1"];
        spawn_blocking(move || crate::web::measure(&mut ui, &paths)).await.unwrap();
    });
}

/// `work` is given the ResourceManager's pid, once the nodes have joined and the masters run.
fn on_cluster(nodes: usize, heartbeat: Duration, work: impl AsyncFnOnce(Rc<Load>, &Clew, i32)) {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    let (clew, authority) = (clew(), Authority::generate().unwrap());
    let listen: SocketAddr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut config = clew_rm::Config::new(clew.path("rm"), clew.path("keys"), listen);
    config.web = Some(clew_rm::WebConfig::new((loopback(), 7480).into()));
    let timeouts = &mut config.timeouts;
    (timeouts.heartbeat, timeouts.node, timeouts.master) =
        (heartbeat, timeouts.node.max(5 * heartbeat), timeouts.master.max(5 * heartbeat));
    config.queues = Some(clew.path("queues.toml"));
    let queue = |n| format!("[[queue]]\nname = 'q{n}'\nweight = {}\n", n + 1);
    clew.write("queues.toml", String::from_iter((0..QUEUES).map(queue)));
    clew.write("rm.toml", toml::to_string(&config).unwrap());
    authority.issue(Role::ResourceManager, &config.credentials).unwrap();
    let mut manager = Running::start(&mut clew.command("resourcemanager --config rm.toml", None));
    manager.lines(1);

    let load = Rc::new(Load {
        address: listen.to_string(),
        ca: authority.certificate(),
        agents: RefCell::default(),
        masters: RefCell::default(),
        running: RefCell::default(),
        flat_out: Cell::new(false),
        endless: Cell::new(false),
        tally: RefCell::default(),
    });
    LocalRuntime::new().unwrap().block_on(async {
        spawn_local(load.clone().keep_time(heartbeat));
        for node in 0..nodes {
            load.clone().join(node, &authority, &clew.path("node-keys")).await;
        }
        load.submit(&authority, &clew).await;
        work(load, &clew, manager.pid()).await;
    });
    let peak = Process::new(manager.pid()).unwrap().status().unwrap().vmhwm.unwrap();
    println!("ResourceManager: at most {:.0} MB resident", peak as f64 * 1024.0 / 1e6);
}

impl Load {
    async fn measure(&self, phase: &str, manager: i32) {
        sleep(WARM_UP).await;
        let pids = [manager, std::process::id() as i32];
        let (began, before, _) = (Instant::now(), pids.map(cpu_time), self.tally.take());
        sleep(MEASURED).await;
        let (seconds, tally) = (began.elapsed().as_secs_f64(), self.tally.take());
        let [manager, own] = [0, 1].map(|at| (cpu_time(pids[at]) - before[at]).as_secs_f64());
        // A task that has panicked has dropped its stream.
        assert!(self.agents.borrow().iter().all(|agent| !agent.reports.is_closed()));
        assert!(self.masters.borrow().iter().all(|master| !master.reports.is_closed()));
        let cores = [manager, own].map(|cpu| cpu / seconds);
        println!("{phase}: cores of the ResourceManager and of the load {cores:.2?}");
        if tally.granted > 0 {
            let [granted, ended] = [tally.granted, tally.ended].map(|count| count as f64 / seconds);
            let micros = 1e6 * manager / tally.granted as f64;
            println!(
                "  {granted:.0} grants and {ended:.0} ends a second, {micros:.1} µs of CPU each"
            );
            let waits = Samples::from(tally.waits_ms);
            let waits = [0.5, 0.99, 1.0].map(|part| waits.quantile(part));
            println!("  request to grant: median, p99 and most {waits:.1?} ms");
        }
    }

    async fn join(self: Rc<Self>, node: usize, authority: &Authority, keys: &Path) {
        let (name, secret) = (format!("node-{node}"), clew_net::random());
        authority.issue(Role::Node(&name), keys).unwrap();
        let dialer = Dialer::with_certificate(&Credentials::load(keys).unwrap());
        let link = dialer.connect(&self.address, Role::ResourceManager).await.unwrap();
        let (reports, outgoing) = unbounded_channel();
        let register = Some(NodeRegistration {
            // Nobody dials it, so it serves to tell a master which agent a grant is for.
            node: Some(NodeAddress { name, address: format!("localhost:{node}") }),
            rack: format!("rack-{}", node / 40),
            capacity: Some(Resources::new(NODE_CPUS * 4096, NODE_CPUS * 1000)),
            grant_key: secret.to_vec(),
            ..NodeRegistration::default()
        });
        reports.send(NodeReport { register, ..NodeReport::default() }).unwrap();
        let (key, containers) = (GrantKey::new(&secret), VecDeque::new());
        self.agents.borrow_mut().push(Agent { reports, key, containers });
        let stream = NodesClient::new(link).join(UnboundedReceiverStream::new(outgoing)).await;
        let mut stream = stream.unwrap().into_inner();
        spawn_local(async move {
            loop {
                let orders = stream.message().await.unwrap().expect("no node is dropped");
                assert!(orders.stop.is_empty(), "{orders:?}");
                for start in orders.start {
                    spawn_local(self.clone().attend(node, start));
                }
            }
        });
    }

    async fn submit(&self, authority: &Authority, clew: &Clew) {
        let claims = Claims { user: "bench".into(), ..Claims::default() };
        let (token, ca) = (authority.token_signer().sign(&claims), self.ca.clone());
        let resourcemanagers = vec![self.address.clone()];
        let config = ClientConfig { resourcemanagers, token, ca, agent: None };
        clew.write("client.toml", toml::to_string(&config).unwrap());
        let client = Client::new(&config).unwrap();
        for app in 0..MASTERS {
            let submission = Submission {
                name: "load".into(),
                queue: format!("q{}", app % QUEUES),
                master: Some(Command { argv: vec!["master".into()], ..Command::default() }),
                master_resources: Some(Resources::new(64, 0)),
                ..Submission::default()
            };
            client.submit(submission).await.unwrap();
        }
        while self.masters.borrow().len() < MASTERS {
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// The life of a master.
    async fn attend(self: Rc<Self>, node: usize, start: StartMaster) {
        let started = vec![start.grant.unwrap().container];
        self.agents.borrow()[node].report(NodeReport { started, ..NodeReport::default() });
        let env = start.command.unwrap().env;
        let token = env.iter().find_map(|entry| entry.strip_prefix(b"CLEW_TOKEN=")).unwrap();
        let dialer = Dialer::with_token(&self.ca, str::from_utf8(token).unwrap()).unwrap();
        let link = dialer.connect(&self.address, Role::ResourceManager).await.unwrap();
        let (reports, outgoing) = unbounded_channel();
        let register = Some(MasterRegistration::default());
        reports.send(MasterReport { register, ..MasterReport::default() }).unwrap();
        let index = self.masters.borrow().len();
        self.masters.borrow_mut().push(Master { reports, total: 0, waiting: VecDeque::new() });
        let stream = MastersClient::new(link).attend(UnboundedReceiverStream::new(outgoing)).await;
        let mut stream = stream.unwrap().into_inner();
        loop {
            let news = stream.message().await.unwrap().expect("no master is dropped");
            assert!(news.refused.is_empty(), "{news:?}");
            let (now, master) = (Instant::now(), &mut self.masters.borrow_mut()[index]);
            let mut tally = self.tally.borrow_mut();
            tally.granted += news.grants.len() as u64;
            tally.ended += news.ended.len() as u64;
            for signed in news.grants {
                let asked = master.waiting.pop_front().expect("only what is asked for is granted");
                tally.waits_ms.push((now - asked).as_secs_f64() * 1e3);
                let address = Grant::decode(&*signed.grant).unwrap().node.unwrap().address;
                let node: usize = address.rsplit_once(':').unwrap().1.parse().unwrap();
                let agent = &mut self.agents.borrow_mut()[node];
                let container = agent.key.verify(&signed).expect("it is signed").container;
                agent.containers.push_back(container);
                agent.report(NodeReport { started: vec![container], ..NodeReport::default() });
                self.running.borrow_mut().push_back((now + LIFE, node, container));
            }
            if self.flat_out.get() && master.waiting.is_empty() {
                master.ask(now);
            }
        }
    }

    /// Asks on a schedule. A wait counts from the schedule, so a late request hides none of it.
    async fn pace(self: Rc<Self>) {
        let (began, gap) = (Instant::now(), Duration::from_secs(BATCH) / PACED_PER_SECOND);
        for request in 0.. {
            let due = began + gap * request;
            sleep_until(due).await;
            self.masters.borrow_mut()[request as usize % MASTERS].ask(due);
        }
    }

    /// Ends containers, and spreads everyone's heartbeats evenly.
    async fn keep_time(self: Rc<Self>, heartbeat: Duration) {
        let ticks = heartbeat.as_millis() as usize;
        let mut clock = interval(Duration::from_millis(1));
        for tick in (0..ticks).cycle() {
            let now = clock.tick().await;
            let (mut agents, mut running) = (self.agents.borrow_mut(), self.running.borrow_mut());
            while let Some((_, node, container)) =
                running.pop_front_if(|it| it.0 <= now && !self.endless.get())
            {
                agents[node].containers.pop_front();
                let ended =
                    vec![ContainerEnd { container, exit: Some(Exit::new(Cause::Exited, "")) }];
                agents[node].report(NodeReport { ended, ..NodeReport::default() });
            }
            agents.iter().skip(tick).step_by(ticks).for_each(Agent::beat);
            for master in self.masters.borrow().iter().skip(tick).step_by(ticks) {
                master.reports.send(MasterReport::default()).unwrap();
            }
        }
    }
}

impl Agent {
    fn report(&self, report: NodeReport) {
        self.reports.send(report).unwrap();
    }

    fn beat(&self) {
        let usage = Some(Usage {
            memory_bytes: Some(1 << 29),
            cpu_micros: Some(1 << 20),
            ..Usage::default()
        });
        self.report(NodeReport {
            health: Some(NodeHealth { load: Some(NodeLoad::default()), problem: String::new() }),
            usage: self
                .containers
                .iter()
                .map(|&container| ContainerUsage { container, usage })
                .collect(),
            ..NodeReport::default()
        });
    }
}

impl Master {
    fn ask(&mut self, due: Instant) {
        self.total += BATCH;
        self.waiting.extend([due; BATCH as usize]);
        let resources = Some(Resources::new(2048, 1000));
        let asks = vec![Ask { resources, total: self.total, ..Ask::default() }];
        self.reports.send(MasterReport { asks, ..MasterReport::default() }).unwrap();
    }
}
