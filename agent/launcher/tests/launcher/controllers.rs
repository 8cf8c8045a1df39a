//! The limits that only the kernel can hold.

use std::{fs, path::PathBuf};

use clew_proto::v1::{Exit, Limits, exit::Cause};
use procfs::{Current, Meminfo};

use crate::{
    limits::assert_out_of_memory,
    node::{MIB, Node, as_it_is, limited, sized},
    site::{Mode, NOBODY, Site},
};

/// Perl that spins for as many seconds as its argument says.
const SPIN: &str = "perl -e '$end = time + $ARGV[0]; 1 while time < $end'";

/// The cgroup of the only running task.
fn task_cgroup(node: &Node) -> PathBuf {
    node.site.cgroups().into_iter().find(|it| it.to_str().unwrap().contains("/c0-")).unwrap()
}

fn cpu_micros(exit: &Exit) -> u64 {
    exit.usage.unwrap().cpu_micros.unwrap()
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_task_starts_under_its_limits_and_cannot_change_them() {
    let mut node = Node::start(Mode::Controlled, "max_pids = 99");
    let container = node.begin("echo started; sleep 1000", sized(48, 2500));
    node.lines(container, 1);
    for (file, value) in [
        ("memory.max", "50331648"),
        ("memory.swap.max", "0"),
        ("memory.oom.group", "1"),
        ("cpu.weight", "250"),
        ("cpu.max", "250000 100000"),
        ("pids.max", "99"),
    ] {
        let path = task_cgroup(&node).join(file);
        assert_eq!(fs::read_to_string(&path).unwrap().trim(), value, "{file}");
        let refused = node.run(&format!("echo 1 >{}", path.display()), as_it_is);
        assert!(refused.stderr_tail.contains("Permission denied"), "{refused:?}");
    }
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn the_smallest_and_largest_grants_can_be_applied() {
    let mut node = Node::start(Mode::Controlled, "");
    for (memory_mib, cpu_millis) in [(8, 9), (8, 0), (1 << 30, 1_000_000)] {
        let container = node.begin("true", sized(memory_mib, cpu_millis));
        node.stop(container, true);
        node.end(container);
        assert_ne!(node.exit(container).cause(), Cause::LaunchFailed);
    }
}

#[test]
#[ignore = "needs root, cgroup v2 controllers and swap"]
fn a_hog_is_killed_by_the_kernel_and_not_left_swapping() {
    assert!(Meminfo::current().unwrap().swap_free > 300 * MIB, "this test needs swap");
    let exit = Node::start(Mode::Controlled, "").run("hold 300", sized(64, 1000));
    assert_out_of_memory(&exit, 64);
    assert!(exit.peak_memory_bytes() < Some(65 * MIB) && exit.output_bytes == 0, "{exit:?}");
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn files_in_tmpfs_count() {
    let tmpfs = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::chown(&tmpfs, Some(NOBODY), None).unwrap();
    let script = format!("head -c 64M /dev/zero >{}/file", tmpfs.path().display());
    assert_out_of_memory(&Node::start(Mode::Controlled, "").run(&script, sized(32, 1000)), 32);
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_task_does_not_inherit_the_shield_from_the_oom_killer() {
    let mut site = Site::new(Mode::Controlled, "");
    site.prelude = "echo -1000 >/proc/self/oom_score_adj".into();
    let mut node = Node::at(site);
    let script = "echo -1000 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj";
    assert_eq!(node.output(script, as_it_is), "0\n");
    assert_out_of_memory(&node.run("hold 64", sized(32, 1000)), 32);
    let ours = fs::read_to_string(format!("/proc/{}/oom_score_adj", node.pid())).unwrap();
    assert_eq!(ours, "-1000\n");
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn cpu_is_capped_at_the_grant() {
    let exit = Node::start(Mode::Controlled, "").run(&format!("{SPIN} 4"), sized(64, 100));
    assert!(exit.succeeded() && cpu_micros(&exit) > 0, "{exit:?}");
    // The kernel may let a period's worth through at each end.
    assert!(cpu_micros(&exit) < exit.run_micros / 10 + 50_000, "{exit:?}");
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_contended_cpu_is_shared_by_weight() {
    let mut site = Site::new(Mode::Controlled, "");
    site.prelude = "taskset -pc 0 $$".into();
    let mut node = Node::at(site);
    // Neither can reach its cap on one CPU. Each prints the ticks that it got while both spun.
    let script = r#"perl -e '$| = 1; sub used { ($u, $s) = times; $u + $s } print "ready\n";
        1 until -e "$ENV{S}/go"; $from = used;
        1 until -e "$ENV{S}/done" or used() - $from > 1.5; print used() - $from, "\n"; open F, ">$ENV{S}/done"'"#;
    let both = [1000, 3000].map(|cpu_millis| node.begin(script, sized(64, cpu_millis)));
    both.iter().for_each(|&container| _ = node.lines(container, 1));
    node.open("go");
    let [light, heavy] = both.map(|container| node.lines(container, 2)[1].parse::<f64>().unwrap());
    assert!((2.0..4.5).contains(&(heavy / light)), "{light} s against {heavy} s");
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_task_that_fails_at_its_process_limit_is_told_so() {
    let limits = Limits { pids: Some(5), ..Default::default() };
    let script = "perl -e '(fork // die) or sleep for 1..10'";
    let exit = Node::start(Mode::Controlled, "").run(script, limited(limits));
    assert_eq!(exit.detail, "it reached its limit of 5 processes and threads");
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn reads_and_writes_are_held_to_their_rate() {
    let mut node = Node::start(Mode::Controlled, "");
    let limits = Limits { io_bytes_per_second: Some(MIB), ..Default::default() };
    for direction in ["if=/dev/zero of=$S/file oflag", "if=$S/file of=/dev/null iflag"] {
        let exit = node.run(&format!("dd bs=64K count=64 {direction}=direct"), limited(limits));
        let usage = exit.usage.unwrap();
        assert!(exit.succeeded() && exit.run_micros > 3_500_000, "{exit:?}");
        assert!(usage.read_bytes.max(usage.written_bytes) >= Some(4 * MIB), "{exit:?}");
    }
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_limit_that_cannot_be_applied_fails_the_launch() {
    let tmpfs = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut site = Site::new(Mode::Controlled, "");
    site.dir = tmpfs.path().into();
    let limits = Limits { io_bytes_per_second: Some(MIB), ..Default::default() };
    let exit = Node::at(site).run("true", limited(limits));
    assert_eq!(exit.cause(), Cause::LaunchFailed);
    assert!(
        exit.detail.contains("cannot limit I/O") && exit.detail.contains("block device"),
        "{exit:?}"
    );
}

#[test]
#[ignore = "needs root and cgroup v2 controllers"]
fn a_survey_finds_all_in_order_and_undoes_its_trial() {
    let mut site = Site::new(Mode::Controlled, "");
    site.settings.cgroup = site.cgroup.clone();
    let survey = clew_launcher::survey(&site.settings);
    assert_eq!(survey.mode, Some(clew_launcher::Enforcement::Cgroup));
    assert!(survey.findings.iter().all(|finding| finding.ok), "{survey:?}");
    let passed_on = site.cgroup.as_ref().unwrap().join("cgroup.subtree_control");
    assert!(site.cgroups().is_empty() && fs::read_to_string(passed_on).unwrap().trim().is_empty());
}
