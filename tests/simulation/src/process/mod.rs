//! The programs that run in the simulation. Three wrap a real core; the launcher and users are
//! models.

mod agent;
mod launcher;
mod master;
mod rm;
mod search;
mod user;

use std::{fmt, time::Duration};

pub use user::{Errand, User};

use crate::{
    Daemon,
    world::{Arrival, Turn, World},
};

#[allow(clippy::large_enum_variant, reason = "a process keeps its program in a box")]
pub enum Program {
    Rm(rm::Rm),
    Agent(agent::Agent),
    Launcher(launcher::Launcher),
    Master(master::Master),
    User(User),
}

impl Program {
    pub fn daemon(daemon: Daemon, world: &mut World) -> Self {
        match daemon {
            Daemon::Rm(index) => Self::Rm(rm::Rm::new(index)),
            Daemon::NodeManager(node) => Self::Agent(agent::Agent::new(node, world)),
            Daemon::Launcher(node) => Self::Launcher(launcher::Launcher::new(node)),
        }
    }

    /// Returns when, on its machine's uptime, it wants its next turn if nothing comes before.
    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Option<Duration> {
        match self {
            Self::Rm(rm) => Some(rm.turn(turn, inbox)),
            Self::Agent(agent) => agent.turn(turn, inbox),
            Self::Launcher(launcher) => launcher.turn(turn, inbox),
            Self::Master(master) => master.turn(turn, inbox),
            Self::User(user) => user.turn(turn, inbox),
        }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rm(rm) => write!(f, "rm-{}", rm.index),
            Self::Agent(agent) => write!(f, "{}", node_name(agent.index)),
            Self::Launcher(launcher) => write!(f, "launcher-{}", launcher.index),
            Self::Master(it) => write!(f, "master-{}.{}", it.caller.app, it.caller.attempt),
            Self::User(user) => write!(f, "{}", user.name),
        }
    }
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn node_index(name: &str) -> usize {
    name.trim_start_matches("node-").parse().expect("the name is a node's")
}
