//! HyperQueue: the `hq` on PATH, or else the same server and worker inside its Python package.

use std::{
    path::Path,
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use clew_test_support::{Running, wait_until};
use tempfile::TempDir;

use super::{Peer, introduce, logs_with_the_line, on_path, wire::Driver};
use crate::figures::time;

const PYTHON: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../target/servers/hyperqueue/bin/python");
const DRIVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench/peers/hq_driver.py");
/// With fewer, its scheduler's pauses leave the worker idle.
const SLOTS: &str = "256";

pub struct HyperQueue {
    kind: Kind,
    dir: TempDir,
}

enum Kind {
    Binary { daemons: [Running; 2], jobs: AtomicUsize },
    Package(Driver),
}

impl HyperQueue {
    pub fn start() -> Option<Self> {
        let (dir, lacks) = (TempDir::new().unwrap(), "No cgroups, journal or TLS.");
        let kind = if on_path("hq") {
            introduce(
                "HyperQueue",
                &format!("`hq submit --array --stream`, on {SLOTS} slots. {lacks}"),
            );
            let server = Running::start(&mut hq(&dir, "server start --host 127.0.0.1"));
            wait_until("HyperQueue", || hq(&dir, "server info").output().unwrap().status.success());
            let worker = Running::start(&mut hq(&dir, &format!("worker start --cpus {SLOTS}")));
            time(&mut hq(&dir, "worker wait 1"));
            Kind::Binary { daemons: [worker, server], jobs: AtomicUsize::new(0) }
        } else if Path::new(PYTHON).exists() {
            let terms = format!(
                "There is no hq on PATH, so this is its Python package, on {SLOTS} slots. That has no \
                 arrays and makes a log file for each task, so hq may be faster. {lacks}"
            );
            introduce("HyperQueue", &terms);
            Kind::Package(Driver::start(
                Command::new(PYTHON).args([DRIVER, SLOTS]).current_dir(&dir),
            ))
        } else {
            introduce("HyperQueue", "MISSING: there is no hq on PATH");
            return None;
        };
        Some(Self { kind, dir })
    }
}

impl Peer for HyperQueue {
    fn name(&self) -> &'static str {
        match self.kind {
            Kind::Binary { .. } => "HyperQueue",
            Kind::Package(_) => "HyperQueue, from Python",
        }
    }

    fn run(&self, tasks: usize, command: &str) {
        match &self.kind {
            Kind::Package(driver) => assert_eq!(driver.ask(&format!("{tasks} {command}")), tasks),
            Kind::Binary { jobs, .. } => {
                let job = jobs.fetch_add(1, Ordering::Relaxed);
                let words =
                    format!("submit --wait --array 1-{tasks} --stream logs-{job} -- {command}");
                time(&mut hq(&self.dir, &words));
            }
        }
    }

    fn lines_kept(&self) -> usize {
        match self.kind {
            Kind::Package(_) => logs_with_the_line(self.dir.path()),
            Kind::Binary { .. } => time(&mut hq(&self.dir, "output-log logs-0 cat 1 stdout"))
                .1
                .matches("line\n")
                .count(),
        }
    }

    fn daemons(&self) -> Vec<i32> {
        match &self.kind {
            Kind::Package(driver) => vec![driver.process.pid()],
            Kind::Binary { daemons, .. } => daemons.iter().map(Running::pid).collect(),
        }
    }
}

fn hq(dir: &TempDir, words: &str) -> Command {
    let mut hq = Command::new("hq");
    hq.args(words.split(' ')).env("HQ_SERVER_DIR", dir.path().join("server")).current_dir(dir);
    hq
}
