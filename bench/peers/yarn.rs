//! Hadoop's own ResourceManager and NodeManager, on the local file system.

use std::{
    fs,
    net::TcpStream,
    process::Command,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use clew_test_support::{
    Clew, QUICK_JVM, Running, SERVERS, hadoop_jar, hadoop_jars, java, signal, site_xml, spark_home,
    wait_for, wait_until,
};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use super::{
    Peer, introduce, logs_with_the_line,
    wire::{Driver, exchange},
};
use crate::{clew, figures::time};

const MANAGER: &str = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager";
const NODE: &str = "org.apache.hadoop.yarn.server.nodemanager.NodeManager";
const SERVICES: [&str; 5] = ["", "scheduler.", "resource-tracker.", "admin.", "webapp."];
/// Its place among those.
const WEB: u16 = 4;

/// What any one-node YARN needs, as words of the form NAME=VALUE.
const NEEDED: &str = "
    yarn.resourcemanager.connect.retry-interval.ms=200 yarn.resourcemanager.connect.max-wait.ms=60000
    ipc.client.connect.retry.interval=20
    yarn.nodemanager.hostname=localhost yarn.nodemanager.localizer.address=localhost:0
    yarn.nodemanager.webapp.address=localhost:0 yarn.nodemanager.vmem-check-enabled=false
    yarn.nodemanager.disk-health-checker.enable=false yarn.nodemanager.aux-services=mapreduce_shuffle
    yarn.scheduler.capacity.root.queues=default yarn.scheduler.capacity.root.default.capacity=100
    yarn.scheduler.capacity.maximum-am-resource-percent=1 mapreduce.shuffle.port=0
    mapreduce.framework.name=yarn mapreduce.jobhistory.address=${env.NO_JOBHISTORY:-}";
const TUNED: &str = "
    yarn.resourcemanager.nodemanagers.heartbeat-interval-ms=10
    yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms=10
    yarn.client.application-client-protocol.poll-interval-ms=5
    yarn.client.max-cached-nodemanagers-proxies=10
    yarn.scheduler.capacity.node-locality-delay=0 yarn.scheduler.capacity.rack-locality-additional-delay=0
    yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments=100
    yarn.nodemanager.container-monitor.enabled=false";
/// The session is as long as clew's lease. YARN's default is 10 s, as is its pause after a failover.
const STANDBY: &str = "
    yarn.resourcemanager.ha.enabled=true yarn.resourcemanager.ha.rm-ids=rm0,rm1
    yarn.resourcemanager.cluster-id=bench yarn.resourcemanager.recovery.enabled=true
    yarn.resourcemanager.store.class=org.apache.hadoop.yarn.server.resourcemanager.recovery.ZKRMStateStore
    yarn.resourcemanager.zk-address=localhost:2181 yarn.resourcemanager.zk-timeout-ms=2000
    yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms=0
    yarn.client.failover-sleep-base-ms=20 yarn.client.failover-sleep-max-ms=50
    yarn.client.failover-max-attempts=10000";

/// The jar of the programs in `java/`.
pub static JAR: LazyLock<String> = LazyLock::new(|| {
    let classes = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench-java");
    let sources =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/peers/java")).unwrap();
    let class_path = format!("{}/*:{}/jars/*", hadoop_jars(), spark_home("spark"));
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-d", classes, "-cp", &class_path]);
    time(javac.args(sources.map(|source| source.unwrap().path())));
    let jar = format!("{classes}.jar");
    time(Command::new("jar").args(["--create", "--file", &jar, "-C", classes, "."]));
    jar
});

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    Defaults,
    Tuned,
}

pub struct Yarn {
    tuning: Tuning,
    /// Each ResourceManager's services have the ports from here on, in their order.
    first_port: u16,
    // In the order in which they must end.
    driver: Driver,
    node: Running,
    managers: Vec<Running>,
    zookeeper: Option<Running>,
    /// The folder and the variables of its daemons and clients.
    pub host: Clew,
}

/// Runs one of the programs in `java/`, as a client of `host`'s cluster.
pub fn own_class(host: &Clew, options: &str, class: &str) -> Command {
    let mut java = java(
        format!("{}:{}:{SERVERS}/yarn/*", host.env["HADOOP_CONF_DIR"].display(), *JAR),
        options,
        class,
    );
    java.current_dir(&host.scratch).envs(&host.env);
    java
}

/// It works with `clew dev --hadoop` too, but for running apps.
pub fn driver(host: &Clew) -> Driver {
    Driver::start(&mut own_class(host, "", "Driver"))
}

impl Yarn {
    /// Its node has so many GiB. A container takes at least one.
    pub fn start(tuning: Tuning, gib: usize) -> Self {
        Self::start_with(tuning, gib, None)
    }

    pub fn with_standby() -> Self {
        introduce("YARN with ZooKeeper", &format!("As tuned, with one ZooKeeper and:{STANDBY}"));
        let host = clew().with_hadoop(None);
        let main = "org.apache.zookeeper.server.ZooKeeperServerMain";
        let mut zookeeper = own_class(&host, "-Dzookeeper.admin.enableServer=false", main);
        let zookeeper = Running::start(zookeeper.args(["2181", "zookeeper", "100"]));
        Self::start_with(Tuning::Tuned, 4, Some((host, zookeeper)))
    }

    fn start_with(tuning: Tuning, gib: usize, zookeeper: Option<(Clew, Running)>) -> Self {
        static PORTS: AtomicU16 = AtomicU16::new(20_000);
        let (host, zookeeper) = zookeeper.unzip();
        let host = host.unwrap_or_else(|| clew().with_hadoop(None));
        introduce(
            "YARN",
            "Hadoop 3.5 without native libraries. Its client is a warm JVM that is also each app's \
             master, unless a framework is named. No cgroups, Kerberos or TLS, and no store without ZooKeeper.",
        );
        let here = host.scratch.path().display();
        let mut words = format!(
            "{NEEDED} hadoop.tmp.dir={here}/tmp yarn.nodemanager.log-dirs={here}/logs \
             yarn.node-attribute.fs-store.root-dir=file://{here}/attributes \
             yarn.nodemanager.resource.memory-mb={}",
            gib * 1024
        );
        if tuning == Tuning::Tuned {
            introduce(
                tuning.name(),
                &format!("Daemons log only warnings, with {QUICK_JVM} and:{TUNED}"),
            );
            words += TUNED;
        }
        let ids = if zookeeper.is_some() { &[".rm0", ".rm1"][..] } else { &[""] };
        words.extend(zookeeper.as_ref().map(|_| STANDBY));
        let first_port = PORTS.fetch_add(2 * SERVICES.len() as u16, Ordering::Relaxed);
        let services = ids.iter().flat_map(|id| SERVICES.map(|service| (id, service)));
        for ((id, service), port) in services.zip(first_port..) {
            words += &format!(" yarn.resourcemanager.{service}address{id}=localhost:{port}");
        }
        let site = site_xml(words.split_whitespace().map(|word| word.split_once('=').unwrap()));
        for file in ["core-site", "yarn-site", "mapred-site", "capacity-scheduler"] {
            host.write(&format!("site/{file}.xml"), &site);
        }
        let logging = fs::read_to_string(host.path("site/log4j.properties")).unwrap();
        host.write("site/warnings.properties", logging.replace("INFO", "WARN"));

        let managers = (0..ids.len()).map(|number| manager(&host, tuning, number)).collect();
        let node = Running::start(&mut own_class(&host, tuning.jvm(), NODE));
        let mut yarn =
            Self { tuning, first_port, driver: driver(&host), managers, node, zookeeper, host };
        wait_until("YARN", || {
            for daemon in yarn.managers.iter_mut().chain([&mut yarn.node]) {
                assert!(!daemon.has_ended(), "{}", daemon.stderr());
            }
            // Its client would wait for minutes for one that has failed.
            TcpStream::connect(("localhost", first_port + WEB)).is_ok()
                && yarn.driver.ask("nodes") == 1
        });
        yarn
    }

    /// When the newest app was submitted, in milliseconds since 1970.
    pub fn submitted_ms(&self) -> usize {
        self.driver.ask("submitted")
    }

    /// YARN's own way to run a command.
    pub fn distributed_shell(&self, command: &str) -> Command {
        let jar = hadoop_jar("hadoop-yarn-applications-distributedshell");
        let words = format!("-jar {jar} -shell_command {command} -master_memory 512");
        let mut client = self.host.hadoop("yarn.applications.distributedshell.Client", &words);
        // It stages its files in the user's home.
        client.env(
            "JAVA_TOOL_OPTIONS",
            format!("-Duser.home={}", self.host.scratch.path().display()),
        );
        client
    }

    /// From `kill -9` of the leader to the start of the task of an app that is submitted after it.
    pub fn until_a_new_task(&mut self) -> Duration {
        // A cold leader is slow to run its first app.
        self.run(1, super::SILENT);
        let (leader, mark, killed) = (self.leader(), self.host.path("mark"), SystemTime::now());
        signal(self.managers[leader].pid(), SIGKILL);
        // The driver redirects the output of the last command.
        self.run(1, &format!("date +%s%N >{} && true", mark.display()));
        let nanos = fs::read_to_string(mark).unwrap().trim().parse().unwrap();
        self.managers[leader] = manager(&self.host, self.tuning, leader);
        // So that its start does not fall into a rival's turn.
        assert_ne!(self.leader(), leader);
        (SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)).duration_since(killed).unwrap()
    }

    /// Which of the two leads, once the other stands by.
    fn leader(&self) -> usize {
        wait_for("a leader and a standby", || {
            let [first, second] = [0, 1].map(|number| {
                let port = self.first_port + number * SERVICES.len() as u16 + WEB;
                exchange(port, "GET /ws/v1/cluster/info HTTP/1.0\r\n\r\n").unwrap_or_default()
            });
            let leads =
                |one: &str, other: &str| one.contains("ACTIVE") && other.contains("STANDBY");
            [leads(&first, &second), leads(&second, &first)].iter().position(|it| *it)
        })
    }
}

fn manager(host: &Clew, tuning: Tuning, number: usize) -> Running {
    let mut java = own_class(host, tuning.jvm(), MANAGER);
    Running::start(java.arg(format!("-Dyarn.resourcemanager.ha.id=rm{number}")))
}

impl Tuning {
    fn name(self) -> &'static str {
        match self {
            Self::Defaults => "YARN, defaults",
            Self::Tuned => "YARN, tuned",
        }
    }

    /// The first undoes [`QUICK_JVM`].
    fn jvm(self) -> &'static str {
        match self {
            Self::Defaults => "-XX:TieredStopAtLevel=4 -XX:-UseSerialGC",
            Self::Tuned => "-Xms32m -Dlog4j.configuration=warnings.properties",
        }
    }
}

impl Peer for Yarn {
    fn name(&self) -> &'static str {
        self.tuning.name()
    }

    fn run(&self, tasks: usize, command: &str) {
        assert_eq!(self.driver.ask(&format!("run {tasks} {command}")), tasks);
    }

    fn lines_kept(&self) -> usize {
        logs_with_the_line(&self.host.path("logs"))
    }

    fn daemons(&self) -> Vec<i32> {
        self.managers.iter().chain([&self.node]).map(Running::pid).collect()
    }

    fn rest(&self, resting: bool) {
        self.daemons()
            .into_iter()
            .for_each(|pid| signal(pid, if resting { SIGSTOP } else { SIGCONT }));
    }
}

impl Drop for Yarn {
    /// An orderly stop takes many seconds, and is needed only to end containers.
    fn drop(&mut self) {
        self.rest(false);
        if !thread::panicking() {
            wait_until("YARN's apps to end", || self.driver.ask("live") == 0);
            let all = self.daemons().into_iter().chain(self.zookeeper.as_ref().map(Running::pid));
            all.for_each(|pid| signal(pid, SIGKILL));
        }
    }
}
