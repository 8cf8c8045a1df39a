//! Memory above a task's request.

use clew_proto::v1::{Launch, exit::Cause};

use crate::{
    limits::assert_out_of_memory,
    node::{MIB, Node, sized},
    site::Mode,
};

in_every_mode!(
    a_task_may_burst_up_to_its_limit_while_the_node_has_room,
    pressure_ends_a_task_over_its_request_and_none_within_it,
);

fn elastic(request_mib: u64, limit_mib: u64) -> impl Fn(&mut Launch) {
    move |launch| {
        sized(request_mib, 1000)(launch);
        launch.grant.as_mut().unwrap().burst_memory_mib = limit_mib;
    }
}

/// Starts a task, and waits until the launcher has seen it hold `mib`.
fn holding(node: &mut Node, mib: u64, request_mib: u64) -> u64 {
    let container = node.begin(&format!("hold {mib}"), elastic(request_mib, 128));
    node.usage(container, |usage| usage.memory_bytes > Some(mib * MIB));
    container
}

fn a_task_may_burst_up_to_its_limit_while_the_node_has_room(mode: Mode) {
    let mut node = Node::start(mode, "memory_reserve = '1M'\nsample_interval = '50ms'");
    let bursting = holding(&mut node, 40, 8);
    assert_out_of_memory(&node.run("hold 64", elastic(8, 32)), 32);
    node.cancel(bursting);
}

fn pressure_ends_a_task_over_its_request_and_none_within_it(mode: Mode) {
    // No host has this much to spare.
    let mut node = Node::start(mode, "memory_reserve = '1000T'\nsample_interval = '50ms'");
    let within = holding(&mut node, 48, 64);
    let exit = node.run("hold 16", elastic(8, 128));
    assert!(
        exit.cause() == Cause::Preempted && exit.detail.contains("over its request of 8"),
        "{exit:?}"
    );
    node.cancel(within);
}

mod root {
    use std::{fs, os::unix::fs::FileExt};

    use super::*;
    use crate::site::Site;

    #[test]
    #[ignore = "needs root and cgroup v2"]
    fn the_task_furthest_over_its_request_goes_first() {
        // A host cannot be made short of memory at will, so this launcher sees a copy of meminfo.
        let mut site = Site::new(Mode::Tracked, "memory_reserve = '1M'\nsample_interval = '50ms'");
        let (copy, real) =
            (site.shared.join("meminfo"), fs::read_to_string("/proc/meminfo").unwrap());
        fs::write(&copy, &real).unwrap();
        site.prelude = r#"exec unshare --mount sh -ec 'mount --bind $S/meminfo /proc/meminfo; exec "$0"' "$0""#.into();
        let mut node = Node::at(site);
        // The first is neither the largest nor the furthest over in proportion. They are in the
        // order of their ends, as outcomes that are sent together are in the order of their ids.
        let [furthest, small, large, within] = [(50, 16), (20, 4), (70, 64), (80, 100)]
            .map(|(mib, request_mib)| holding(&mut node, mib, request_mib));

        let line = real.lines().find(|line| line.starts_with("MemAvailable:")).unwrap();
        let none = line.replace(|it: char| it.is_ascii_digit(), "0");
        let file = fs::File::options().write(true).open(copy).unwrap();
        file.write_all_at(none.as_bytes(), real.find(line).unwrap() as u64).unwrap();
        for victim in [furthest, small, large] {
            assert_eq!(node.exit(victim).cause(), Cause::Preempted);
        }
        assert_eq!(node.finished, [furthest, small, large]);
        node.cancel(within);
    }
}
