//! The limits that hold in every mode.

use clew_proto::v1::{Exit, Limits, exit::Cause};
use clew_test_support::is_alive;
use libc::{MAP_ANONYMOUS, MAP_NORESERVE, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED};

use crate::{
    node::{MIB, Node, STUBBORN, as_it_is, limited, sized},
    site::Mode,
};

in_every_mode!(
    a_memory_hog_is_killed_with_its_limit_and_peak,
    a_childs_brief_overrun_fails_the_task_though_its_shell_succeeds,
    processes_are_added_up,
    shared_memory_counts,
    page_cache_does_not_count,
    shared_pages_count_once_and_address_space_not_at_all,
    endless_forking_is_held_and_the_neighbour_goes_on,
    a_task_past_its_time_is_stopped,
    a_task_over_its_disk_limit_is_killed,
    usage_is_reported_while_a_task_runs_and_at_its_end,
);

/// Perl that maps `mib` of memory.
fn map(mib: u64, flags: i32) -> String {
    let (call, protection) = (libc::SYS_mmap, libc::PROT_READ | libc::PROT_WRITE);
    format!("syscall({call}, 0, {mib} << 20, {protection}, {flags}, -1, 0) != -1 or die $!;")
}

#[track_caller]
pub fn assert_out_of_memory(exit: &Exit, limit_mib: u64) {
    assert_eq!((exit.cause(), exit.limit), (Cause::OutOfMemory, Some(limit_mib * MIB)), "{exit:?}");
    assert!(exit.peak_memory_bytes() > Some(limit_mib * MIB * 9 / 10), "{exit:?}");
}

fn a_memory_hog_is_killed_with_its_limit_and_peak(mode: Mode) {
    let mut node = Node::start(mode, "");
    let container =
        node.begin(&format!("{STUBBORN} await go; hold 300; sleep 1000"), sized(64, 1000));
    let bystander = node.pids(container)[0];
    node.open("go");
    assert_out_of_memory(&node.exit(container), 64);
    assert!(!is_alive(bystander));
}

fn a_childs_brief_overrun_fails_the_task_though_its_shell_succeeds(mode: Mode) {
    let mut node = Node::start(mode, "");
    let mut launch = node
        .script("[ $CLEW_TASK_INDEX = 1 ] || dd if=/dev/zero of=/dev/null bs=64M count=1; true");
    sized(16, 1000)(&mut launch);
    let container = node.launch(launch, 2);
    let outcomes = node.outcomes(container, 2);
    assert_out_of_memory(&outcomes[0].1, 16);
    assert!(outcomes[1].1.succeeded(), "the next task starts afresh: {outcomes:?}");
}

fn processes_are_added_up(mode: Mode) {
    let exit =
        Node::start(mode, "").run("for n in 1 2 3 4; do hold 12 & done; wait", sized(32, 1000));
    assert_out_of_memory(&exit, 32);
}

fn shared_memory_counts(mode: Mode) {
    let script = format!("perl -e '{} sleep'", map(64, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE));
    assert_out_of_memory(&Node::start(mode, "").run(&script, sized(32, 1000)), 32);
}

fn page_cache_does_not_count(mode: Mode) {
    let mut node = Node::start(mode, "");
    let script = "dd if=/dev/zero of=file bs=1M count=500 && dd if=file of=/dev/null bs=1M";
    let exit = node.run(script, sized(64, 2000));
    assert!(exit.succeeded() && exit.peak_memory_bytes() < Some(32 * MIB), "{exit:?}");
}

fn shared_pages_count_once_and_address_space_not_at_all(mode: Mode) {
    let mut node = Node::start(mode, "sample_interval = '50ms'");
    let reserve = map(10 << 10, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    let script = format!(
        r#"perl -e '$x = "x"; $x x= 150 << 20; {reserve} fork or sleep for 1..10; print "forked\n"; close STDOUT;
           select undef, undef, undef, 0.01 while 1'"#
    );
    let container = node.begin(&script, sized(256, 1000));
    node.lines(container, 1);
    for _ in 0..3 {
        node.heard.get_mut(&container).unwrap().usage.memory_bytes = None;
        node.usage(container, |usage| usage.memory_bytes.is_some());
    }
    let peak = node.cancel(container).peak_memory_bytes().unwrap();
    assert!((150 * MIB..200 * MIB).contains(&peak), "{peak}");
}

fn endless_forking_is_held_and_the_neighbour_goes_on(mode: Mode) {
    let mut node = Node::start(mode, "max_pids = 20");
    let neighbour = node.begin("await go; echo $(echo alive)", as_it_is);
    // It does end, in case the limit does not hold.
    let script = r#"perl -e '$| = 1; for (1..200) { $pid = fork // last; $pid or sleep; $n++ } print "$n\n"; sleep'"#;
    let container = node.begin(script, limited(Limits { pids: Some(1000), ..Default::default() }));
    if mode == Mode::Controlled {
        let children: u64 = node.lines(container, 1)[0].parse().unwrap();
        assert!((18..20).contains(&children), "{children}");
    } else {
        assert_eq!(node.exit(container).detail, "it passed its limit of 20 processes and threads");
    }
    node.open("go");
    assert_eq!(node.lines(neighbour, 1), ["alive"]);
    node.stop(container, false);
    node.end(container);
}

fn a_task_past_its_time_is_stopped(mode: Mode) {
    let mut node = Node::start(mode, "kill_grace = '50ms'");
    let mut launch = node.script("trap '' TERM; sleep 1000");
    launch.limits = Some(Limits { timeout_ms: Some(200), ..Default::default() });
    let container = node.launch(launch, 2);
    for (_, exit) in node.outcomes(container, 2) {
        assert_eq!((exit.cause(), exit.limit), (Cause::TimedOut, Some(200)));
        assert!(exit.run_micros >= 200_000, "each task has its own time: {exit:?}");
    }
}

fn a_task_over_its_disk_limit_is_killed(mode: Mode) {
    let mut node = Node::start(mode, "disk_limit = '1M'");
    let fill = "mkdir -p a/b; head -c 3M /dev/zero >a/b/file";
    let hiding = ["chmod 0 a/b a", "chmod 0 ."].into_iter().filter(|_| mode != Mode::User);
    for then in ["sleep 1000", "true"].into_iter().chain(hiding) {
        let exit = node.run(&format!("{fill}; {then}"), as_it_is);
        assert_eq!((exit.cause(), exit.limit), (Cause::OutOfDisk, Some(MIB)), "{then}");
        assert!(exit.usage.unwrap().disk_bytes > Some(MIB));
    }
    let script = format!("{fill}; ln a/b/file again; ln -s /usr; truncate -s 1G sparse");
    let exit =
        node.run(&script, limited(Limits { disk_bytes: Some(4 * MIB), ..Default::default() }));
    assert!(exit.succeeded(), "{exit:?}");
}

fn usage_is_reported_while_a_task_runs_and_at_its_end(mode: Mode) {
    let mut node = Node::start(mode, "sample_interval = '50ms'");
    let script = "dd if=/dev/zero of=file bs=1M count=4 conv=fsync; hold 40";
    let container = node.begin(script, as_it_is);
    node.usage(container, |it| it.memory_bytes > Some(40 * MIB) && it.disk_bytes >= Some(4 * MIB));
    let usage = node.cancel(container).usage.unwrap();
    assert!((40 * MIB..50 * MIB).contains(&usage.peak_memory_bytes.unwrap()), "{usage:?}");
    assert!(usage.cpu_micros > Some(0) && usage.written_bytes >= Some(4 * MIB), "{usage:?}");
}
