//! What the daemons and a master cost while they wait.

use std::{collections::BTreeSet, thread, time::Duration};

use procfs::process::{MMapPath, MemoryPageFlags, PageInfo, Process};

use crate::clew;

const IDLE: Duration = Duration::from_secs(30);

pub fn idle() {
    let cluster = clew().dev("");
    cluster.run("run --tasks 100 -- /bin/true").ok();
    let pids =
        [cluster.pid("resourcemanager-1"), cluster.pid("node-1"), cluster.launcher_pid("node-1")];
    let before = pids.map(cpu_time);
    thread::sleep(IDLE);
    let cpu: Duration = pids.iter().zip(before).map(|(pid, before)| cpu_time(*pid) - before).sum();
    let resident = pids.map(resident_mb);
    println!("resident: ResourceManager, agent and launcher {resident:.1?} MB");
    let frames: BTreeSet<_> = pids.into_iter().flat_map(page_frames).collect();
    let together = (frames.len() as u64 * procfs::page_size()) as f64 / 1e6;
    println!("together, with each page counted once: {together:.1} MB");
    println!("CPU: {:.3}% of a core", 100.0 * cpu.as_secs_f64() / IDLE.as_secs_f64());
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
