//! Time, machines and processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    time::Duration,
};

use clew_proto::{AppId, Now, v1::Exit};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{
    Setup, Trace,
    audit::Audit,
    ms,
    network::{Network, Packet, Side, Wire},
    process::Program,
    secs,
    store::{Commit, Store, Stored},
};

/// A process whose deadline has passed this many times in a row, with nothing to read, is spinning.
const SPINS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Rm(usize),
    Node(usize),
    Store,
    /// Where users sit.
    Desk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Daemon {
    Rm(usize),
    NodeManager(usize),
    Launcher(usize),
}

/// Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(u32);

/// Where a broken node fails its launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Preparing,
    Starting,
}

pub struct World {
    pub setup: Setup,
    pub now: Duration,
    pub rng: Xoshiro256PlusPlus,
    pub network: Network,
    pub store: Store,
    pub audit: Audit,
    pub trace: Trace,
    pub processes: BTreeMap<Pid, Process>,
    pub daemons: BTreeMap<Daemon, Pid>,
    machines: BTreeMap<Host, Machine>,
    agenda: BTreeMap<Slot, Happening>,
    slots: u64,
    pids: u32,
}

/// A place in the agenda. Of two for one time, the one that was taken first comes first.
type Slot = (Duration, u64);

pub enum Happening {
    Turn(Pid),
    Deliver(Wire, Side),
    CheckStreams,
    Commit(Commit),
    Answer(Pid, Stored),
    Start(Daemon),
}

/// What a process finds in its inbox.
#[derive(Debug)]
pub enum Arrival {
    Packet(Wire, Packet),
    Stored(Stored),
    ChildEnded(Pid, Box<Exit>),
}

pub struct Process {
    pub host: Host,
    pub parent: Option<Pid>,
    pub frozen_until: Duration,
    /// Absent during its turn.
    pub program: Option<Box<Program>>,
    inbox: Vec<Arrival>,
    turn: Option<Slot>,
    spins: u32,
}

#[derive(Default)]
pub struct Machine {
    pub off_until: Duration,
    /// How far its clocks are from the world's.
    pub head_start: Duration,
    pub skew_ms: i64,
    pub broken: Option<(Stage, Duration)>,
    /// The apps that have logs on its disk and are not known to have ended.
    pub logged: BTreeSet<AppId>,
}

/// One turn of one process.
pub struct Turn<'a> {
    pub world: &'a mut World,
    pub pid: Pid,
    pub host: Host,
    /// By its machine's clocks.
    pub now: Now,
}

impl Daemon {
    pub fn host(self) -> Host {
        match self {
            Self::Rm(rm) => Host::Rm(rm),
            Self::NodeManager(node) | Self::Launcher(node) => Host::Node(node),
        }
    }
}

impl World {
    pub fn new(setup: Setup, trace: Trace) -> Self {
        let mut world = Self {
            now: Duration::ZERO,
            rng: Xoshiro256PlusPlus::seed_from_u64(setup.seed),
            network: Network::default(),
            store: Store::default(),
            audit: Audit::default(),
            trace,
            processes: BTreeMap::new(),
            daemons: BTreeMap::new(),
            machines: BTreeMap::new(),
            agenda: BTreeMap::new(),
            slots: 0,
            pids: 0,
            setup,
        };
        for daemon in world.setup.daemons() {
            world.machine(daemon.host()).head_start = world.between(secs(0)..secs(1000));
            let delay = world.between(ms(0)..ms(20));
            world.plan(delay, Happening::Start(daemon));
        }
        world.plan(Duration::ZERO, Happening::CheckStreams);
        world
    }

    pub fn step(&mut self) {
        let ((at, _), happening) = self.agenda.pop_first().expect("streams are always checked");
        self.now = at;
        match happening {
            Happening::Turn(pid) => self.take_turn(pid),
            Happening::Deliver(wire, side) => self.deliver(wire, side),
            Happening::CheckStreams => self.check_streams(),
            Happening::Commit(commit) => self.land(commit),
            Happening::Answer(pid, stored) => self.post(pid, Arrival::Stored(stored)),
            Happening::Start(daemon) => self.start(daemon),
        }
    }

    /// Takes every step up to `time`.
    pub fn run_to(&mut self, time: Duration) {
        while self.agenda.first_key_value().is_some_and(|(&(at, _), _)| at <= time) {
            self.step();
        }
        self.now = time;
    }

    pub fn plan(&mut self, at: Duration, happening: Happening) -> Slot {
        self.slots += 1;
        self.agenda.insert((at, self.slots), happening);
        (at, self.slots)
    }

    pub fn between(&mut self, range: Range<Duration>) -> Duration {
        let micros = range.start.as_micros() as u64..range.end.as_micros() as u64;
        Duration::from_micros(self.rng.random_range(micros))
    }

    /// How long something takes that usually takes less than `usual`.
    pub fn delay(&mut self, usual: Duration) -> Duration {
        let longest = if self.rng.random_ratio(1, 16) { usual * 30 } else { usual };
        self.between(usual / 10..longest)
    }

    pub fn machine(&mut self, host: Host) -> &mut Machine {
        self.machines.entry(host).or_default()
    }

    pub fn is_on(&self, host: Host) -> bool {
        self.machines.get(&host).is_none_or(|machine| machine.off_until <= self.now)
    }

    pub fn is_frozen(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.frozen_until > self.now)
    }

    pub fn programs(&self) -> impl Iterator<Item = (Pid, &Program)> {
        self.processes.iter().filter_map(|(&pid, process)| Some((pid, process.program.as_deref()?)))
    }

    pub fn spawn(&mut self, host: Host, parent: Option<Pid>, program: Program) -> Pid {
        self.pids += 1;
        let pid = Pid(self.pids);
        self.trace.note(self.now, format_args!("{program} starts on {host:?} as {pid:?}"));
        let process = Process {
            host,
            parent,
            frozen_until: Duration::ZERO,
            program: Some(program.into()),
            inbox: Vec::new(),
            turn: None,
            spins: 0,
        };
        self.processes.insert(pid, process);
        let at = self.now + self.delay(ms(2));
        self.wake(pid, at);
        pid
    }

    /// Ends a process, and its children with it.
    pub fn end(&mut self, pid: Pid, exit: Exit) {
        let Some(process) = self.processes.remove(&pid) else { return };
        self.trace.note(self.now, format_args!("{pid:?} {exit}"));
        process.turn.and_then(|slot| self.agenda.remove(&slot));
        self.daemons.retain(|_, running| *running != pid);
        self.close_all(pid);
        for child in self.pids_where(|process| process.parent == Some(pid)) {
            self.end(child, exit.clone());
        }
        if let Some(parent) = process.parent {
            self.post(parent, Arrival::ChildEnded(pid, exit.into()));
        }
    }

    pub fn pids_where(&self, chosen: impl Fn(&Process) -> bool) -> Vec<Pid> {
        self.processes.iter().filter(|(_, process)| chosen(process)).map(|(&pid, _)| pid).collect()
    }

    /// The process is slow to wake, so that what comes meanwhile shares its turn.
    pub fn post(&mut self, pid: Pid, arrival: Arrival) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.inbox.push(arrival);
        if process.inbox.len() == 1 {
            let at = self.now + self.delay(Duration::from_micros(300));
            self.wake(pid, at);
        }
    }

    fn wake(&mut self, pid: Pid, at: Duration) {
        let Some(process) = self.processes.get(&pid) else { return };
        let (at, planned) = (at.max(process.frozen_until), process.turn);
        if planned.is_none_or(|(planned, _)| at < planned) {
            planned.and_then(|slot| self.agenda.remove(&slot));
            let slot = self.plan(at, Happening::Turn(pid));
            self.processes.entry(pid).and_modify(|process| process.turn = Some(slot));
        }
    }

    fn start(&mut self, daemon: Daemon) {
        if self.is_on(daemon.host()) && !self.daemons.contains_key(&daemon) {
            let program = Program::daemon(daemon, self);
            let pid = self.spawn(daemon.host(), None, program);
            self.daemons.insert(daemon, pid);
        }
    }

    fn take_turn(&mut self, pid: Pid) {
        let process = self.processes.get_mut(&pid).expect("an ended process has no turn");
        process.turn = None;
        if process.frozen_until > self.now {
            return self.wake(pid, self.now);
        }
        let (host, inbox) = (process.host, mem::take(&mut process.inbox));
        let mut program = process.program.take().expect("turns do not overlap");
        for arrival in &inbox {
            self.trace.note(self.now, format_args!("{program} gets {arrival:?}"));
        }
        let (idle, now) = (inbox.is_empty(), self.clocks(host));
        let deadline = program.turn(&mut Turn { world: self, pid, host, now }, inbox);

        let Some(process) = self.processes.get_mut(&pid) else { return };
        let wait =
            deadline.filter(|&at| at < Duration::MAX).map(|at| at.saturating_sub(now.uptime));
        process.spins = if idle && wait == Some(Duration::ZERO) { process.spins + 1 } else { 0 };
        assert!(process.spins < SPINS, "{program} spins: its deadline is always in the past");
        process.program = Some(program);
        if let Some(wait) = wait {
            let late = self.between(Duration::from_micros(1)..ms(1));
            self.wake(pid, self.now + wait + late);
        }
    }

    fn clocks(&mut self, host: Host) -> Now {
        const BEGINNING_MS: u64 = 1_800_000_000_000;
        let (now, machine) = (self.now, self.machine(host));
        let unix_ms =
            (BEGINNING_MS + now.as_millis() as u64).saturating_add_signed(machine.skew_ms);
        Now { uptime: now + machine.head_start, unix_ms }
    }
}

impl Turn<'_> {
    pub fn machine(&mut self) -> &mut Machine {
        self.world.machine(self.host)
    }

    /// The exit of a launch, if the node is broken at this stage.
    pub fn launch_failure(&mut self, at: Stage) -> Option<Exit> {
        let now = self.world.now;
        let broken = self.machine().broken.filter(|&(stage, until)| stage == at && now < until);
        broken.map(|_| Exit::launch_failed(Exit::NODE_AT_FAULT, "the disk is read-only"))
    }

    pub fn note(&mut self, text: std::fmt::Arguments) {
        self.world
            .trace
            .note(self.world.now, format_args!("{:?} on {:?}: {text}", self.pid, self.host));
    }
}
