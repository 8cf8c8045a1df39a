//! How soon work goes on after a daemon's end, and whether load alone is taken for a failure.

use std::{
    fs, thread,
    time::{Duration, Instant, SystemTime},
};

use clew_client::Client;
use clew_proto::v1::{Command, Resources, Submission};
use clew_test_support::{Dev, Etcd, loopback, signal};
use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use tokio::task::JoinSet;

use crate::{
    clew,
    figures::{Samples, rounds, time},
    peers::Yarn,
    sdk,
    table::Table,
};

const APPS: usize = 10_000;
const ROUNDS: u32 = 11;
const CONTAINERS: u64 = 200;
const SATURATED: Duration = Duration::from_secs(30);
/// One app at a time runs in `held`, so all others there wait.
const QUEUES: &str = "queue = [{ name = 'default' }, { name = 'held', max_running_apps = 1 }]";

fn ha_cluster(etcd: &Etcd) -> Dev {
    let clew = clew();
    clew.write("queues.toml", QUEUES);
    clew.dev(&format!("--etcd {} --resourcemanagers 2 --nodes 3 --queues queues.toml", etcd.url))
}

pub fn failover() {
    let etcd = Etcd::start_at(loopback(), 3, "");
    let mut cluster = ha_cluster(&etcd);
    cluster.run("run --detach --queue held -- sleep 3600").ok();
    add_waiting_apps(&cluster);
    for (how, what) in [
        (SIGKILL, "kill -9 of the leader"),
        (SIGSTOP, "a leader that falls silent"),
        (SIGTERM, "planned handover"),
    ] {
        let mut samples = Samples::default();
        for round in 0..ROUNDS {
            // For the standby to load the store, and to meet the lease at each of its phases.
            thread::sleep(Duration::from_secs(2) + Duration::from_millis(137) * round);
            samples.push(until_a_new_task(&mut cluster, how).as_secs_f64() * 1e3);
        }
        samples.print(&format!("{what}, to a new task"), "ms");
        println!("{:<44} {:>9.1} ms", "  at worst", samples.quantile(1.0));
    }
    let status = cluster.json("cluster status");
    assert!(status["apps"]["waiting"] == APPS && status["apps"]["running"] == 1, "{status}");
}

/// With no app waiting, on either side.
pub fn leader() {
    let etcd = Etcd::start_at(loopback(), 3, "");
    let (mut cluster, mut yarn) = (ha_cluster(&etcd), Yarn::with_standby());
    let mut table = Table::costs("ms");
    for _ in 0..rounds(3) {
        thread::sleep(Duration::from_secs(1));
        table.add("clew", until_a_new_task(&mut cluster, SIGKILL).as_secs_f64() * 1e3);
        table.add("YARN with ZooKeeper", yarn.until_a_new_task().as_secs_f64() * 1e3);
    }
    table.print();
    table.judge("clew", "YARN", 5.0);
}

/// Waiting apps cost a new leader more than finished ones: it must hand each to its scheduler.
fn add_waiting_apps(cluster: &Dev) {
    // They are as many as one user may have.
    let config = clew_config::parse(&cluster.run("token issue --user waiter").ok()).unwrap();
    let submission = Submission {
        queue: "held".into(),
        master: Some(Command { argv: vec!["/bin/true".into()], ..Command::default() }),
        master_resources: Some(Resources::new(64, 0)),
        master_input: vec![0; 200],
        ..Submission::default()
    };
    sdk::runtime().block_on(async {
        let client = Client::new(&config).unwrap();
        for _ in 0..APPS / 100 {
            let submit =
                |(client, it): (Client, _)| async move { client.submit(it).await.unwrap() };
            let batch = std::iter::repeat_n((client.clone(), submission.clone()), 100);
            batch.map(submit).collect::<JoinSet<_>>().join_all().await;
        }
    });
}

/// From the signal to the start of the task of an app that is submitted after it.
fn until_a_new_task(cluster: &mut Dev, how: Signal) -> Duration {
    let leader = cluster.leader();
    let (pid, signalled) = (cluster.pid(&leader), SystemTime::now());
    signal(pid, how);
    let (_, printed) = time(&mut cluster.command("run --queue default -- date +%s%N", None));
    let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(printed.trim().parse().unwrap());
    assert_ne!(cluster.leader(), leader);
    if how == SIGSTOP {
        signal(pid, SIGCONT);
    } else {
        cluster.stop(&leader, how);
        cluster.restart(&leader);
    }
    started.duration_since(signalled).unwrap()
}

pub fn agent_restart() {
    let mut cluster = clew().dev("--node-cpus 4 --node-memory 8G");
    let tasks = CONTAINERS - 1;
    cluster
        .run(&format!("run --detach --tasks {tasks} --cpus 0.01 --memory 16M -- sleep 3600"))
        .ok();
    cluster.wait_json("app status 1", |app| app["progress"]["running"] == tasks);
    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        thread::sleep(Duration::from_millis(500));
        let killed = Instant::now();
        cluster.stop("node-1", SIGKILL);
        cluster.restart("node-1");
        let node = cluster.wait_json("node status node-1", |node| node["state"] == "READY");
        samples.push(killed.elapsed().as_secs_f64() * 1e3);
        assert_eq!(node["containers"], CONTAINERS);
    }
    assert_eq!(cluster.json("app status 1")["progress"]["retried"], 0);
    samples.print("kill -9 of an agent, to its node being ready", "ms");
    println!("{:<44} {:>9.1} ms", "  at worst", samples.quantile(1.0));
}

pub fn saturation() {
    let etcd = Etcd::start_at(loopback(), 3, "");
    let cluster = ha_cluster(&etcd);
    let spinners = 8 * thread::available_parallelism().unwrap().get();
    let small = "run --detach --queue default --cpus 0.1 --memory 16M";
    cluster.sh(&format!("{small} --tasks {spinners}"), "while :; do :; done").ok();
    cluster.run(&format!("{small} --tasks 10000000 --parallel 6 -- /bin/true")).ok();
    let (epoch, idle) = (cluster.json("cluster status")["epoch"].clone(), idle_ticks());
    thread::sleep(SATURATED);
    let idle = (idle_ticks() - idle) as f64 / procfs::ticks_per_second() as f64;
    let log = |n| fs::read_to_string(cluster.home(&format!("resourcemanager-{n}")).join("log"));
    let log = log(1).unwrap() + &log(2).unwrap();
    println!(
        "{spinners} spinning tasks and {} short ones in {SATURATED:?}, {idle:.2} s of a core idle",
        cluster.json("app status 2")["progress"]["succeeded"]
    );
    println!(
        "changes of leader: {}; nodes lost: {}",
        cluster.json("cluster status")["epoch"].as_u64().unwrap() - epoch.as_u64().unwrap(),
        log.matches("a node is lost").count()
    );
}

fn idle_ticks() -> u64 {
    <procfs::KernelStats as procfs::CurrentSI>::current().unwrap().total.idle
}
