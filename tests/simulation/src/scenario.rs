//! Stories that a seed makes up.
//!
//! Each seed uses only some kinds of fault, so that a rare kind gets runs in which it is common.
//! Most waits are counted in steps and not in time, which puts faults where much is going on.

use std::{
    ops::Range,
    panic::catch_unwind,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use self::Kind::*;
use crate::{
    App, Daemon, Fault, Fences, Host, Policy, Setup, Sim, Stage, Trace, Workload, ms, secs,
    sim::RESOURCEMANAGERS,
};

const QUEUES: [&str; 2] = ["batch", "urgent"];
const APPS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    SubmitAgain,
    Kill,
    Move,
    Reload,
    Drain,
    CrashRm,
    Resign,
    CrashNodeManager,
    CrashMaster,
    CutConnection,
    ClockJump,
    StoreOutage,
    Break,

    CrashLauncher,
    PowerCut,
    FreezeRm,
    FreezeOnNode,
    FreezeMaster,
    Suspend,
    Partition,
    Isolate,
}

/// While they are short these lose no work, so no task may succeed twice.
const GENTLE: &[Kind] = &[
    SubmitAgain,
    Kill,
    Move,
    Reload,
    Drain,
    CrashRm,
    Resign,
    CrashNodeManager,
    CrashMaster,
    CutConnection,
    ClockJump,
    StoreOutage,
    Break,
];
const HARSH: &[Kind] =
    &[CrashLauncher, PowerCut, FreezeRm, FreezeOnNode, FreezeMaster, Suspend, Partition, Isolate];

struct Author {
    rng: Xoshiro256PlusPlus,
    sim: Sim,
    gentle: bool,
    apps: Vec<App>,
}

/// Panics if a promise is broken.
pub fn run(seed: u64, fences: Fences, trace: Trace) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let policy = Policy::ALL[seed as usize % Policy::ALL.len()];
    let setup = Setup { seed, nodes: rng.random_range(2..=4), policy, fences };
    trace.note(Duration::ZERO, format_args!("{setup:?}"));
    let gentle = rng.random_ratio(1, 3);
    let known = GENTLE.iter().chain(HARSH.iter().filter(|_| !gentle));
    let mut kinds = Vec::from_iter(known.copied().filter(|_| rng.random_ratio(2, 5)));
    // An app rightly fails if the only node that is left cannot launch it for long.
    kinds.retain(|&kind| gentle || kind != Break);

    let mut author = Author { rng, sim: Sim::new(setup, trace), gentle, apps: Vec::new() };
    author.submit();
    for _ in 0..author.rng.random_range(4..=16) {
        author.wait();
        match kinds.choose(&mut author.rng) {
            _ if author.apps.len() < APPS && author.rng.random_ratio(1, 4) => author.submit(),
            Some(&kind) => author.disturb(kind),
            None => {}
        }
    }
    author.sim.finish();
    if gentle {
        author.check_that_no_work_was_lost();
    }
}

/// Runs the seeds on every CPU. Gives those that fail, in order, each with its reason.
pub fn failures(seeds: Range<u64>, fences: Fences) -> Vec<(u64, String)> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mine = (0..).map(|_| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < seeds.end);
        Vec::from_iter(mine.filter_map(|seed| Some((seed, failure(seed, fences)?))))
    };
    let mut failures = thread::scope(|scope| {
        let cpus = thread::available_parallelism().map_or(1, usize::from);
        let workers = Vec::from_iter((0..cpus).map(|_| scope.spawn(work)));
        Vec::from_iter(workers.into_iter().flat_map(|it| it.join().expect("panics are caught")))
    });
    failures.sort();
    failures
}

/// Why the seed fails, if it does.
pub fn failure(seed: u64, fences: Fences) -> Option<String> {
    let panic = catch_unwind(|| run(seed, fences, Trace::Off)).err()?;
    let literal = panic.downcast_ref::<&str>().map(|text| (*text).to_owned());
    Some(literal.or_else(|| panic.downcast_ref().cloned()).unwrap_or_default())
}

impl Author {
    fn submit(&mut self) {
        let (tasks, task_time) = match self.rng.random_range(0..4) {
            // Long queues, and queues that stall behind a slow task.
            0 => (self.rng.random_range(10..60), ms(1)..ms(20)),
            1 => (self.rng.random_range(5..25), ms(1)..ms(600)),
            _ => (self.rng.random_range(1..10), ms(500)..secs(4)),
        };
        let rng = &mut self.rng;
        let [flaky, hopeless, greedy] =
            [3, 6, 4].map(|odds| rng.random_ratio(1, odds).then(|| rng.random_range(0..tasks)));
        let workload = Workload {
            queue: QUEUES[rng.random_range(0..QUEUES.len())],
            tasks,
            task_time,
            cpus: if rng.random_ratio(1, 5) { 2 } else { 1 },
            parallel: rng.random_ratio(1, 4).then(|| rng.random_range(1..4)),
            flaky,
            hopeless,
            greedy,
            keep_containers: self.gentle || rng.random_ratio(5, 6),
            max_attempts: 100,
        };
        self.apps.push(self.sim.submit(workload));
    }

    fn wait(&mut self) {
        match self.rng.random_range(0..4) {
            0 => self.sim.run_steps(self.rng.random_range(0..12)),
            1 | 2 => self.sim.run_steps(self.rng.random_range(0..150)),
            _ => self.sim.run_for(ms(self.rng.random_range(0..3000))),
        }
    }

    fn disturb(&mut self, kind: Kind) {
        let (rng, setup) = (&mut self.rng, self.sim.world.setup);
        let app = *self.apps.choose(rng).expect("a story begins with an app");
        // The leader, and a node with a master, have the most to lose.
        let rm = self.sim.leader().filter(|_| rng.random_ratio(3, 4));
        let rm = rm.unwrap_or_else(|| rng.random_range(0..RESOURCEMANAGERS));
        let node = self.sim.master_node(app).filter(|_| rng.random_ratio(1, 3));
        let node = node.unwrap_or_else(|| rng.random_range(0..setup.nodes));
        let host = if rng.random_ratio(1, 3) { Host::Rm(rm) } else { Host::Node(node) };
        let other = *setup.hosts().choose(rng).expect("there are hosts");
        // Shorter than any timeout, longer than a lease, and longer than a node may be silent.
        let span = match rng.random_range(0..if self.gentle { 2 } else { 4 }) {
            0 => ms(rng.random_range(5..100)),
            1 => ms(rng.random_range(100..1500)),
            2 => ms(rng.random_range(1500..6000)),
            _ => ms(rng.random_range(6000..14_000)),
        };
        let fault = match kind {
            SubmitAgain => return self.sim.submit_again(app),
            Kill => return self.sim.kill(app),
            Move => return self.sim.move_app(app, QUEUES[rng.random_range(0..QUEUES.len())]),
            Reload => {
                return self.sim.reload_queues(*Policy::ALL.choose(rng).expect("there are some"));
            }
            Drain => {
                let deadline = rng.random::<bool>().then(|| ms(rng.random_range(0..2000)));
                // A drain that was thought lost may land after its resume, so one node is spared.
                return self.sim.drain(node.max(1), deadline, span);
            }
            CrashRm => Fault::Crash(Daemon::Rm(rm)),
            Resign => Fault::Resign(rm),
            CrashNodeManager => Fault::Crash(Daemon::NodeManager(node)),
            CrashMaster => Fault::CrashMaster(app),
            CutConnection => Fault::CutConnection(host),
            ClockJump => Fault::ClockJump(host, rng.random_range(-1 << 33..1 << 33)),
            StoreOutage => Fault::Isolate(Host::Store),
            CrashLauncher => Fault::Crash(Daemon::Launcher(node)),
            PowerCut => Fault::PowerCut(host),
            FreezeRm => Fault::Freeze(Daemon::Rm(rm)),
            FreezeOnNode if rng.random() => Fault::Freeze(Daemon::NodeManager(node)),
            FreezeOnNode => Fault::Freeze(Daemon::Launcher(node)),
            // Up to longer than a master may be silent.
            FreezeMaster => return self.sim.inject(Fault::FreezeMaster(app), span * 3),
            Suspend => Fault::Suspend(host),
            Partition if other == host => Fault::Partition(host, Host::Store),
            Partition => Fault::Partition(host, other),
            Isolate => Fault::Isolate(host),
            Break if rng.random() => Fault::Break(setup.nodes - 1, Stage::Preparing),
            Break => Fault::Break(setup.nodes - 1, Stage::Starting),
        };
        self.sim.inject(fault, span);
    }

    fn check_that_no_work_was_lost(&self) {
        for &app in &self.apps {
            let successes = self.sim.successes(app);
            let twice = successes.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]);
            assert!(
                twice.is_none(),
                "task {twice:?} of {app:?} succeeded twice, with no node lost"
            );
        }
    }
}
