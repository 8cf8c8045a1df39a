//! What can go wrong. Each fault mends itself when its time is up.

use std::time::Duration;

use clew_proto::v1::{Exit, exit::Cause};
use rand::seq::IndexedRandom;

use crate::{
    App, Daemon, Host, Sim, Stage,
    process::Program,
    world::{Happening, Pid, World},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// SIGKILL. A launcher takes its containers with it.
    Crash(Daemon),
    /// A ResourceManager is stopped, and gives up its lease.
    Resign(usize),
    /// SIGSTOP. Its kernel goes on taking packets.
    Freeze(Daemon),
    /// SIGKILL and SIGSTOP for the app's master, if it has one.
    CrashMaster(App),
    FreezeMaster(App),
    /// Every process on the machine ends, and nobody is told.
    PowerCut(Host),
    /// Every process on the machine stands still, while its clocks go on.
    Suspend(Host),
    Partition(Host, Host),
    /// A partition between the machine and all others.
    Isolate(Host),
    /// One of the machine's connections breaks, and loses what was on its way.
    CutConnection(Host),
    /// The machine's date moves by this many milliseconds, for good.
    ClockJump(Host, i64),
    /// The node fails every launch.
    Break(usize, Stage),
}

impl Sim {
    pub fn inject(&mut self, fault: Fault, span: Duration) {
        let world = &mut self.world;
        world.trace.note(world.now, format_args!("FAULT: {fault:?} for {span:?}"));
        let until = world.now + span;
        self.mended_at = self.mended_at.max(until);
        match fault {
            Fault::Crash(daemon) => world.crash(daemon, until),
            Fault::Resign(rm) => {
                if let Some(&pid) = world.daemons.get(&Daemon::Rm(rm)) {
                    world.store.resign(pid);
                }
                world.crash(Daemon::Rm(rm), until);
            }
            Fault::Freeze(daemon) => world.freeze(world.daemons.get(&daemon).copied(), until),
            Fault::CrashMaster(app) => {
                world.strike_master(app).into_iter().for_each(|pid| world.end(pid, killed()));
            }
            Fault::FreezeMaster(app) => {
                let master = world.strike_master(app);
                world.freeze(master, until);
            }
            Fault::PowerCut(host) => world.cut_power(host, until),
            Fault::Suspend(host) => world.freeze(world.pids_where(|it| it.host == host), until),
            Fault::Partition(one, other) => world.part(one, other, until),
            Fault::Isolate(host) => {
                for other in world.setup.hosts().into_iter().filter(|&other| other != host) {
                    world.part(host, other, until);
                }
            }
            Fault::CutConnection(host) => {
                if let Some(&wire) = world.wires_at(host).choose(&mut world.rng) {
                    world.cut(wire);
                }
            }
            Fault::ClockJump(host, by_ms) => world.machine(host).skew_ms += by_ms,
            Fault::Break(node, at) => world.machine(Host::Node(node)).broken = Some((at, until)),
        }
    }
}

impl World {
    fn crash(&mut self, daemon: Daemon, until: Duration) {
        if let Some(&pid) = self.daemons.get(&daemon) {
            self.end(pid, killed());
        }
        self.plan(until, Happening::Start(daemon));
    }

    fn freeze(&mut self, pids: impl IntoIterator<Item = Pid>, until: Duration) {
        for pid in pids {
            self.processes.entry(pid).and_modify(|it| it.frozen_until = it.frozen_until.max(until));
        }
    }

    fn cut_power(&mut self, host: Host, until: Duration) {
        let machine = self.machine(host);
        let until = until.max(machine.off_until);
        (machine.off_until, machine.head_start) = (until, Duration::ZERO);
        for daemon in self.setup.daemons().into_iter().filter(|daemon| daemon.host() == host) {
            self.crash(daemon, until);
        }
    }

    /// The app's newest master, which is about to be harmed.
    pub(crate) fn strike_master(&mut self, app: App) -> Option<Pid> {
        let master = self.master_of(app)?;
        self.audit.account_mut(app).blows += 1;
        Some(master)
    }

    pub(crate) fn master_of(&self, app: App) -> Option<Pid> {
        let serves = |program: &Program| matches!(program, Program::Master(master) if self.audit.app_of(master.caller.app) == app);
        self.programs().filter(|(_, program)| serves(program)).map(|(pid, _)| pid).last()
    }
}

fn killed() -> Exit {
    const SIGKILL: i32 = 9;
    Exit { code: SIGKILL, ..Exit::new(Cause::Signalled, "") }
}
