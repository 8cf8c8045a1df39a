//! SIGTERM, the grace period, and then everything.

use std::time::{Duration, Instant};

use clew_proto::v1::{exit::Cause, launcher_order::Order};
use clew_test_support::is_alive;
use nix::sys::signal::Signal;

use crate::{
    node::{Node, STUBBORN, as_it_is},
    site::Mode,
};

in_every_mode!(
    every_process_gets_sigterm_and_time_to_finish,
    a_daemon_that_ignores_sigterm_is_killed_after_the_grace,
    what_a_task_leaves_running_ends_with_it,
    stopping_the_launcher_stops_its_tasks,
);

fn every_process_gets_sigterm_and_time_to_finish(mode: Mode) {
    let mut node = Node::start(mode, "kill_grace = '1h'");
    // The child has stopped itself, and outlives the first process.
    let script = "(trap 'echo asked; await go; echo saved; exit' TERM; echo ready
                   sh -c 'kill -STOP $PPID'; await never) & wait";
    let container = node.begin(script, as_it_is);
    node.lines(container, 1);
    node.stop(container, false);
    node.lines(container, 2);
    node.open("go");
    let exit = node.exit(container);
    assert_eq!((exit.cause(), &*exit.detail), (Cause::Cancelled, "by the test"));
    assert_eq!(node.stdout(container), "ready\nasked\nsaved\n");
}

fn a_daemon_that_ignores_sigterm_is_killed_after_the_grace(mode: Mode) {
    let mut node = Node::start(mode, "kill_grace = '300ms'");
    let container = node.begin(&format!("{STUBBORN} sleep 1000"), as_it_is);
    let (daemon, asked) = (node.pids(container)[0], Instant::now());
    node.cancel(container);
    assert!(asked.elapsed() >= Duration::from_millis(300));
    assert!(!is_alive(daemon) && !node.work_dir(container).exists());
}

fn what_a_task_leaves_running_ends_with_it(mode: Mode) {
    let mut node = Node::start(mode, "kill_grace = '1h'");
    let container = node.begin(&format!("{STUBBORN} await go"), as_it_is);
    let daemon = node.pids(container)[0];
    node.open("go");
    assert!(node.exit(container).succeeded());
    assert!(!is_alive(daemon));
    // Also when it ends before it was ever sampled.
    let child = node.output("sleep 1000 & echo $!", as_it_is);
    assert!(!is_alive(child.trim().parse().unwrap()));
}

fn stopping_the_launcher_stops_its_tasks(mode: Mode) {
    let mut node = Node::start(mode, "kill_grace = '50ms'");
    let launch = node.script(&format!("{STUBBORN} sleep 1000"));
    let container = node.launch(launch, 2);
    let daemon = node.pids(container)[0];
    assert_eq!(node.end_by(Signal::SIGINT), 0);
    assert_eq!(node.causes(container, 2), [(0, Cause::NodeLost), (1, Cause::NotStarted)]);
    assert_eq!(node.end(container).cause(), Cause::NodeLost);
    assert!(!is_alive(daemon));
}

/// A container of three tasks, whose first is running and waits for "go".
fn three_tasks() -> (Node, u64) {
    let mut node = Node::start(Mode::User, "");
    let launch = node.script("echo started; await go");
    let container = node.launch(launch, 3);
    node.lines(container, 1);
    (node, container)
}

#[test]
fn recall_gives_back_the_waiting_tasks_at_once() {
    let (mut node, container) = three_tasks();
    node.send(Order::Recall(container));
    assert_eq!(node.causes(container, 2), [(1, Cause::NotStarted), (2, Cause::NotStarted)]);
    node.open("go");
    assert_eq!(node.causes(container, 3)[2], (0, Cause::Exited));
}

#[test]
fn a_stop_after_the_task_lets_it_finish() {
    let (mut node, container) = three_tasks();
    node.stop(container, true);
    // Orders are obeyed in turn, so the stop has arrived once this has run.
    node.run("touch $S/go", as_it_is);
    assert_eq!(node.end(container).cause(), Cause::Cancelled);
    let expected = [(0, Cause::Exited), (1, Cause::NotStarted), (2, Cause::NotStarted)];
    assert_eq!(node.causes(container, 3), expected);
}

#[test]
fn a_later_stop_can_be_in_more_of_a_hurry() {
    let (mut node, container) = three_tasks();
    node.stop(container, true);
    assert_eq!(node.cancel(container).detail, "by the test");
}
