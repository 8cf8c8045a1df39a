//! The `clew` binary, as its users run it. Tests in a module named `root`, `controllers` or `etcd`
//! need what it says, and `tests/run` gives it to them.

mod bad_input;
mod config;
mod dev;
mod files;
mod history;
mod limits;
mod output;
mod placement;
mod python;
mod queues;
mod recovery;
mod run;
mod top;
mod workflow;

use clew_test_support::{Clew, Dev};

/// Shell code that blocks until the test makes the file `go`.
const UNTIL_GO: &str = r#"while [ ! -e "$0/go" ]; do sleep 0.02; done"#;

fn clew() -> Clew {
    Clew::new(env!("CARGO_BIN_EXE_clew"))
}

/// Each node has room for two tasks of the default size.
fn cluster(nodes: u32) -> Dev {
    clew().dev(&format!("--nodes {nodes} --node-cpus 2 --node-memory 2G"))
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// Checks that `text` has each number below `count` on a line, once.
#[track_caller]
fn assert_each_once(text: &str, count: u64) {
    let mut seen = vec![0; count as usize];
    text.lines().for_each(|line| seen[line.parse::<usize>().unwrap()] += 1);
    let wrong: Vec<_> =
        seen.iter().enumerate().filter(|(_, times)| **times != 1).take(20).collect();
    assert!(wrong.is_empty(), "(task, times): {wrong:?}");
}
