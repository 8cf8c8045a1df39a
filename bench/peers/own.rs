//! clew, as one of the peers.

use clew_test_support::Dev;

use super::{Peer, introduce};
use crate::{clew, figures::time, footprint};

pub fn start() -> Dev {
    introduce(
        "clew",
        "`clew dev` with its defaults: a cgroup for each task, a synced store, TLS and tokens. \
         Its client is a new process for each app.",
    );
    clew().dev("")
}

impl Peer for Dev {
    fn name(&self) -> &'static str {
        "clew"
    }

    fn run(&self, tasks: usize, command: &str) {
        let (_, output) =
            time(&mut self.command(&format!("run --tasks {tasks} -- {command}"), None));
        assert!(command != super::PRINTING || output == "line\n".repeat(tasks));
    }

    fn lines_kept(&self) -> usize {
        time(&mut self.command("logs 1", None)).1.matches("line\n").count()
    }

    fn daemons(&self) -> Vec<i32> {
        footprint::daemons(self).into()
    }
}
