//! What the daemons and a master cost while they wait.

use std::{collections::BTreeSet, thread, time::Duration};

use clew_test_support::Dev;
use procfs::process::{MMPermissions, MMapPath, MemoryPageFlags, PageInfo, Process};

use crate::{
    clew,
    figures::{Samples, rounds, sized},
    peers::{CLEW, NOMAD, SLURM, YARN, YARN_TUNED, line_up},
    table::{Table, verdict},
};

const IDLE: Duration = Duration::from_secs(30);
const SPAN: Duration = Duration::from_secs(4);

pub fn idle() {
    let cluster = clew().dev("");
    cluster.run("run --tasks 100 -- /bin/true").ok();
    let pids = daemons(&cluster);
    let cpu = percent_of_a_core(&pids, IDLE);
    let resident = pids.map(resident_mb);
    println!("resident: ResourceManager, agent and launcher {resident:.1?} MB");
    println!("together, with each page counted once: {:.1} MB", together_mb(&pids));
    println!("CPU: {cpu:.3}% of a core");
}

/// Of the manager and one node, after a few tasks.
pub fn memory() {
    let (peers, mut table) = (line_up(&[CLEW, YARN, YARN_TUNED, NOMAD, SLURM]), Table::costs("MB"));
    peers.iter().for_each(|peer| peer.rest(false));
    for _ in 0..rounds(3) {
        thread::sleep(SPAN);
        peers.iter().for_each(|peer| table.add(peer.name(), together_mb(&peer.daemons())));
    }
    table.print();
    table.judge("clew", "YARN", 20.0);
    table.judge("clew", "Nomad", 3.0);
}

pub fn watching() {
    let tasks = sized(1000);
    let cluster =
        clew().dev(&format!("--node-cpus {} --node-memory {}G", tasks / 100 + 1, tasks / 32 + 1));
    cluster
        .run(&format!("run --detach --tasks {tasks} --cpus 0.01 --memory 16M -- sleep 3600"))
        .ok();
    cluster.wait_json("app status 1", |app| app["progress"]["running"] == tasks);
    let pids = [&daemons(&cluster)[..], &[cluster.master_pid(1)]].concat();
    thread::sleep(SPAN);
    let cpu = Samples::from(Vec::from_iter((0..rounds(3)).map(|_| percent_of_a_core(&pids, SPAN))));
    assert_eq!(cluster.json("app status 1")["progress"]["running"], tasks);
    cpu.print(&format!("daemons and master, with {tasks} sleeping"), "% of a core");
    verdict("under 2% of a core", cpu.median() < 2.0);
}

/// The ResourceManager, the agent and the launcher.
pub fn daemons(cluster: &Dev) -> [i32; 3] {
    [cluster.pid("resourcemanager-1"), cluster.pid("node-1"), cluster.launcher_pid("node-1")]
}

fn percent_of_a_core(pids: &[i32], span: Duration) -> f64 {
    let spent = || pids.iter().copied().map(cpu_time).sum::<Duration>();
    let before = spent();
    thread::sleep(span);
    100.0 * (spent() - before).div_duration_f64(span)
}

/// With each page counted once.
fn together_mb(pids: &[i32]) -> f64 {
    let frames: BTreeSet<_> = pids.iter().copied().flat_map(page_frames).collect();
    (frames.len() as u64 * procfs::page_size()) as f64 / 1e6
}

pub fn array() {
    for tasks in [1_000, 1_000_000, 10_000_000] {
        let cluster = clew().dev("");
        cluster.run(&format!("run --detach --tasks {tasks} -- sleep 600")).ok();
        cluster.wait_json("app status 1", |app| app["progress"]["running"].as_u64() > Some(0));
        let [master, manager] =
            [cluster.master_pid(1), cluster.pid("resourcemanager-1")].map(resident_mb);
        println!(
            "{tasks:>8} tasks: master {master:.1} MB, ResourceManager {manager:.1} MB resident"
        );
    }
}

/// Pages of the binary that the processes share count for each.
pub fn resident_mb(pid: i32) -> f64 {
    Process::new(pid).unwrap().status().unwrap().vmrss.unwrap() as f64 * 1024.0 / 1e6
}

/// The physical pages that a process has mapped.
fn page_frames(pid: i32) -> Vec<u64> {
    let (process, size) = (Process::new(pid).unwrap(), procfs::page_size());
    let mut pages = process.pagemap().unwrap();
    let maps = process.maps().unwrap().into_iter().filter(|map| map.pathname != MMapPath::Vsyscall);
    // A JVM reserves gigabytes that it may not touch.
    let maps = maps.filter(|map| map.perms != MMPermissions::PRIVATE);
    let ranges = maps.map(|map| (map.address.0 / size) as usize..(map.address.1 / size) as usize);
    let all = ranges.flat_map(|range| pages.get_range_info(range).unwrap());
    all.filter_map(|page| match page {
        PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::PRESENT) => {
            Some(flags.get_page_frame_number().0)
        }
        _ => None,
    })
    .collect()
}

pub fn cpu_time(pid: i32) -> Duration {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).unwrap();
    clock.now().unwrap().into()
}
