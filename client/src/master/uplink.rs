//! The master's side of its stream to the ResourceManager: what it has said there, and what it
//! must say again on the next.

use std::{collections::BTreeMap, mem, time::Duration};

use clew_proto::v1::{Ask, Checkpoint, MasterRegistration, MasterReport, Outcome, Progress};

use super::Message;

/// How long news that nobody is waiting for may be held back.
const LAZY: Duration = Duration::from_millis(100);
const RECONNECT_PAUSE: Duration = Duration::from_millis(20);
/// Until a welcome says otherwise.
const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENT_HEARTBEATS: u32 = 5;
/// Kept while no leader can be reached; later ones are dropped.
const NOTICES: usize = 32;

pub(super) struct Uplink {
    state: State,
    heartbeat: Duration,
    /// When the next report is due, be it only a heartbeat.
    due: Duration,
    welcomed: bool,
    asks: BTreeMap<u32, Wish>,
    progress: Option<Progress>,
    notices: Vec<String>,
    release: Vec<u64>,
    checkpoint: Option<Checkpoint>,
    outcome: Option<Outcome>,
    progress_sent: bool,
    outcome_sent: bool,
}

enum State {
    Down { retry: Duration },
    Registering,
    Up { heard: Duration },
}

struct Wish {
    /// Its `total` is the one last sent on this stream.
    ask: Ask,
    granted: u64,
    wanted: u64,
    changed: bool,
}

impl Uplink {
    pub fn new() -> Self {
        Self {
            state: State::Down { retry: Duration::ZERO },
            heartbeat: HEARTBEAT,
            due: Duration::ZERO,
            welcomed: false,
            asks: BTreeMap::new(),
            progress: None,
            notices: Vec::new(),
            release: Vec::new(),
            checkpoint: None,
            outcome: None,
            progress_sent: true,
            outcome_sent: false,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. })
    }

    pub fn is_finishing(&self) -> bool {
        self.outcome.is_some()
    }

    pub fn down(&mut self, now: Duration) {
        self.state = State::Down { retry: now + RECONNECT_PAUSE };
    }

    /// A new stream knows nothing of the last.
    pub fn welcome(&mut self, now: Duration, heartbeat: Duration) {
        (self.state, self.heartbeat, self.welcomed) =
            (State::Up { heard: now }, heartbeat.max(LAZY), true);
        self.asks.values_mut().for_each(|wish| (wish.granted, wish.ask.total) = (0, 0));
        (self.progress_sent, self.outcome_sent, self.checkpoint) =
            (self.progress.is_none(), false, None);
    }

    pub fn heard(&mut self, now: Duration) {
        if let State::Up { heard } = &mut self.state {
            *heard = now;
        }
    }

    pub fn want(&mut self, mut ask: Ask) {
        let wanted = mem::take(&mut ask.total);
        let wish = self.asks.entry(ask.id).or_insert_with(|| Wish {
            ask: ask.clone(),
            granted: 0,
            wanted,
            changed: false,
        });
        ask.total = wish.ask.total;
        wish.changed |= wish.ask != ask;
        (wish.ask, wish.wanted) = (ask, wanted);
    }

    pub fn granted(&mut self, ask: u32) {
        if let Some(wish) = self.asks.get_mut(&ask) {
            wish.granted += 1;
            wish.wanted = wish.wanted.saturating_sub(1);
        }
    }

    pub fn refused(&mut self, ask: u32) {
        self.asks.remove(&ask);
    }

    pub fn release(&mut self, container: u64) {
        self.release.push(container);
    }

    pub fn progress(&mut self, now: Duration, progress: Progress) {
        if self.progress.as_ref() != Some(&progress) {
            // The first gives a follower the app's size.
            self.due = self.due.min(if self.progress.is_some() { now + LAZY } else { now });
            (self.progress, self.progress_sent) = (Some(progress), false);
        }
    }

    pub fn notice(&mut self, text: String) {
        if self.notices.len() < NOTICES {
            self.notices.push(text);
        }
    }

    pub fn checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = Some(checkpoint);
    }

    pub fn finish(&mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }

    pub fn flush(
        &mut self,
        now: Duration,
        holdings: impl FnOnce() -> MasterRegistration,
    ) -> Option<Message> {
        let message = match self.state {
            State::Up { heard } if now < heard + self.heartbeat * SILENT_HEARTBEATS => {
                Message::Report(self.report(now)?)
            }
            State::Registering if now >= self.due => Message::Report(MasterReport::default()),
            State::Registering => return None,
            State::Down { retry } if now < retry => return None,
            State::Down { .. } | State::Up { .. } => {
                self.state = State::Registering;
                let register = MasterRegistration { resumed: self.welcomed, ..holdings() };
                Message::Attend(MasterReport {
                    register: Some(register),
                    ..MasterReport::default()
                })
            }
        };
        self.due = now + self.heartbeat;
        Some(message)
    }

    pub fn deadline(&self) -> Duration {
        match self.state {
            State::Down { retry } => retry,
            State::Registering | State::Up { .. } => self.due,
        }
    }

    fn report(&mut self, now: Duration) -> Option<MasterReport> {
        // A long array wants fewer containers with every task; the scheduler can learn that late.
        let stale = self.asks.values().any(Wish::is_stale);
        let pressing = self
            .asks
            .values()
            .any(|wish| wish.is_stale() && (wish.wanted == 0 || wish.total() > wish.ask.total))
            || !self.release.is_empty()
            || !self.notices.is_empty()
            || self.checkpoint.is_some()
            || (self.outcome.is_some() && !self.outcome_sent);
        if stale {
            self.due = self.due.min(now + LAZY);
        }
        (pressing || now >= self.due).then(|| MasterReport {
            register: None,
            asks: self.asks.values_mut().filter(|wish| wish.is_stale()).map(Wish::send).collect(),
            release: mem::take(&mut self.release),
            progress: self
                .progress
                .clone()
                .filter(|_| !mem::replace(&mut self.progress_sent, true)),
            notices: mem::take(&mut self.notices),
            checkpoint: self.checkpoint.take(),
            finish: self.outcome.clone().filter(|_| !mem::replace(&mut self.outcome_sent, true)),
        })
    }
}

impl Wish {
    fn total(&self) -> u64 {
        self.granted + self.wanted
    }

    fn is_stale(&self) -> bool {
        self.total() != self.ask.total || (self.changed && self.wanted > 0)
    }

    fn send(&mut self) -> Ask {
        (self.ask.total, self.changed) = (self.total(), false);
        self.ask.clone()
    }
}
