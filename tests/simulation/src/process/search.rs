//! Finding the leader, at the pace of `clew_net::Leader`.

use std::time::Duration;

use crate::{
    Daemon, ms,
    network::{Packet, Wire},
    sim::RESOURCEMANAGERS,
    world::Turn,
};

const FIRST_PAUSE: Duration = ms(5);
const LONGEST_PAUSE: Duration = ms(250);

/// A stream to a ResourceManager, or the wait before the next try.
pub struct Search {
    pub wire: Option<Wire>,
    /// The ResourceManager at the other end has sent something.
    pub answered: bool,
    due: Duration,
    next: usize,
    pause: Duration,
}

impl Search {
    pub fn starting_at(due: Duration) -> Self {
        Self { wire: None, answered: false, due, next: 0, pause: FIRST_PAUSE }
    }

    /// Gives the new stream, if it is time to try one.
    pub fn dial(&mut self, turn: &mut Turn, first: impl FnOnce() -> Packet) -> Option<Wire> {
        self.deadline().filter(|&due| due <= turn.now.uptime)?;
        self.wire = Some(turn.dial(Daemon::Rm(self.next), first()));
        self.wire
    }

    pub fn try_another(&mut self, now: Duration) {
        (self.wire, self.answered, self.due) = (None, false, now);
        self.next = (self.next + 1) % RESOURCEMANAGERS;
        if self.next == 0 {
            self.due += self.pause;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.wire.is_none().then_some(self.due)
    }
}
