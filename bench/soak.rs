//! A mixed load for a long time, and whether what the daemons hold stays flat.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::RwLock,
    thread,
    time::{Duration, Instant},
};

use clew_test_support::Dev;
use procfs::process::Process;

use crate::{
    clew,
    figures::{Samples, setting, time},
    floor::cgroup_tree,
    footprint::{daemons, resident_mb},
    table::verdict,
};

const READINGS: u32 = 40;
/// What the last quarter's median may be of the second's, and beyond that the slack of each column.
const FLAT: f64 = 1.1;
const COLUMNS: [(&str, f64); 8] = [
    ("RM MB", 1.0),
    ("agent MB", 1.0),
    ("launcher MB", 1.0),
    ("RM fds", 10.0),
    ("agent fds", 10.0),
    ("launcher fds", 10.0),
    ("cgroups", 10.0),
    ("store MB", 1.0),
];
/// Each client repeats one of these, which fails if its result is wrong.
const CLIENTS: [&str; 7] = [
    r#"test "$(clew run -- echo one)" = one"#,
    r#"test "$(clew run --tasks 200 -- echo line | wc -l)" = 200"#,
    "clew run --retries 1 -- sh -c 'exit 3'; test $? = 3",
    "app=$(clew run --detach -- sleep 600) && sleep 0.2 && clew app kill $app && clew logs $app",
    "date +%N >sent && clew run --file sent -- cat sent | cmp - sent",
    "rm -rf out && clew mapreduce --input in --output out --reducer cat && sort in | cmp - out/part-00000",
    "clew workflow run flow.toml && clew app list && clew top && clew usage",
];

pub fn soak() {
    let length = Duration::from_secs(setting("CLEW_SOAK_SECONDS", 20 * 60));
    let cluster = clew().dev("--node-cpus 8");
    cluster.write("in", String::from_iter((0..10_000).map(|n| format!("{}\n", n * 7919 % 10_007))));
    cluster.write(
        "flow.toml",
        "[steps.a]\nrun = 'true'\n[steps.b]\nneeds = 'a'\ntasks = 5\nrun = 'true'\n",
    );
    // A reading waits for the clients' scripts to end, so it shows what is left behind.
    let (began, cluster, pause) = (Instant::now(), &cluster, &RwLock::new(()));
    let readings = thread::scope(|scope| {
        for script in CLIENTS {
            scope.spawn(move || {
                while began.elapsed() < length {
                    let _busy = pause.read().unwrap();
                    time(&mut shell(cluster, script));
                }
            });
        }
        println!("{:>6}{}", "s", String::from_iter(COLUMNS.map(|it| format!("{:>13}", it.0))));
        Vec::from_iter((1..=READINGS).map(|number| {
            thread::sleep((length * number / READINGS).saturating_sub(began.elapsed()));
            let reading = pause.write().map(|_quiet| read(cluster)).unwrap();
            let figures = String::from_iter(reading.map(|it| format!("{it:>13.1}")));
            println!("{:>6}{figures}", began.elapsed().as_secs());
            reading
        }))
    });
    println!("{} apps", cluster.json("app list --limit 1")[0]["id"]);
    let quarters = Vec::from_iter(readings.chunks(READINGS as usize / 4));
    for (column, (name, slack)) in COLUMNS.into_iter().enumerate() {
        let [second, third, last] = [1, 2, 3].map(|quarter| {
            Samples::from(Vec::from_iter(quarters[quarter].iter().map(|it| it[column]))).median()
        });
        let figures = format!("{second:.1}, {third:.1} and {last:.1} in the last three quarters");
        verdict(&format!("{name} stays flat: {figures}"), last <= second * FLAT + slack);
    }
}

/// A script in which `clew` is the cluster's client.
pub fn shell(cluster: &Dev, script: &str) -> Command {
    let path = format!(
        "{}:{}",
        cluster.binary.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).current_dir(&cluster.scratch).envs(&cluster.env);
    shell.env("PATH", path).env("LC_ALL", "C").env("CLEW_CONFIG", cluster.path("dev/client.toml"));
    shell
}

fn read(cluster: &Dev) -> [f64; COLUMNS.len()] {
    let pids = daemons(cluster);
    let descriptors = pids.map(|pid| Process::new(pid).unwrap().fd_count().unwrap() as f64);
    let store =
        time(&mut shell(cluster, "find dev/resourcemanager-1 -name store.redb -printf %s")).1;
    let rest = [cgroups(&cgroup_tree()) as f64, store.parse::<f64>().unwrap() / 1e6];
    [&pids.map(resident_mb)[..], &descriptors, &rest].concat().try_into().unwrap()
}

/// Of the whole host, so that one left anywhere shows.
fn cgroups(tree: &Path) -> usize {
    let stat = fs::read_to_string(tree.join("cgroup.stat")).unwrap();
    stat.lines().find_map(|line| line.strip_prefix("nr_descendants ")?.parse().ok()).unwrap()
}
