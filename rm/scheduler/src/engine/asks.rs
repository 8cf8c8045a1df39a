//! Asks, and where each one waits.

use std::time::Duration;

use super::{
    Engine, Timer, accounts::AccountKey, admission::size_at_once, claims::ClaimKey, filter::Filter,
    locality::Locality, ranking::Entry, review::Rest, shapes::ShapeKey,
};
use crate::{AppKey, AskKey, AskSpec, Rank, amount::Amount, keys::Table};

/// This many hopeful asks are woken at once by new room. More are woken less often.
const FEW_HOPEFUL: usize = 16;
const PAUSE_PER_HOPEFUL: Duration = Duration::from_micros(20);

pub(super) struct Ask {
    pub app: AppKey,
    pub account: AccountKey,
    pub shape: ShapeKey,
    pub master: bool,
    pub gang: bool,
    rank: Rank,
    pub outstanding: u64,
    pub state: State,
    pub locality: Option<Box<Locality>>,
    /// The strongest first, and then the oldest.
    pub claims: Vec<ClaimKey>,
    /// When it began to wait, or last found free room.
    pub since: Duration,
    /// How many of its claims have run out of patience since then.
    pub misses: u32,
    /// From hearings on other grounds, and from those for preemption.
    pub rests: [Rest; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    /// It is for a master that has yet to pass the gates.
    Gated,
    InLine(Entry),
    /// There is room of its size, but none that it can use.
    Asleep(u64),
}

/// One spell of an ask's sleep. Waking from one that is over does nothing, so those who watch for
/// the ask need not be told.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Nap {
    ask: AskKey,
    serial: u64,
}

impl Nap {
    pub fn lasts(self, asks: &Table<AskKey, Ask>) -> bool {
        asks.get(self.ask).is_some_and(|ask| ask.state == State::Asleep(self.serial))
    }
}

impl Ask {
    /// How many containers one placement must give it.
    pub fn at_once(&self) -> u64 {
        if self.gang { self.outstanding } else { 1 }
    }

    pub fn is_wanting(&self) -> bool {
        matches!(self.state, State::InLine(_) | State::Asleep(_))
    }
}

impl Engine {
    pub(super) fn size_of(&self, ask: AskKey) -> &Amount {
        &self.shapes[self.asks[ask].shape].size
    }

    pub(super) fn open_ask(&mut self, key: AskKey, spec: AskSpec<'_>) {
        let size = spec.ask.resources.as_ref().map(Amount::from).unwrap_or_default();
        let ask = Ask {
            app: spec.app,
            account: self.apps[spec.app].account,
            shape: self.shapes.intern(size, Filter::of(spec.ask), &self.nodes),
            master: spec.master,
            gang: spec.ask.gang,
            rank: Rank::by_number(spec.ask.priority, 0),
            outstanding: 0,
            state: State::Idle,
            locality: spec.ask.placement.as_ref().and_then(Locality::of),
            claims: Vec::new(),
            since: self.now,
            misses: 0,
            rests: Default::default(),
        };
        self.asks.insert(key, ask);
        self.apps[spec.app].asks.insert(key);
        if !spec.master {
            self.raise_need(spec.app, size_at_once(spec.ask));
        }
        self.want(key, spec.outstanding);
    }

    pub(super) fn close_ask(&mut self, key: AskKey) {
        self.suspend(key);
        let ask = self.asks.remove(key).expect("a key is not used after its removal");
        self.shapes.release(ask.shape);
        self.apps[ask.app].asks.remove(&key);
    }

    pub(super) fn want(&mut self, key: AskKey, outstanding: u64) {
        let ask = &mut self.asks[key];
        let before = std::mem::replace(&mut ask.outstanding, outstanding);
        if before == 0 {
            (ask.since, ask.misses) = (self.now, 0);
        }
        if outstanding == 0 || before == 0 || ask.gang && before != outstanding {
            self.suspend(key);
            self.resume(key);
        }
        while self.asks[key].claims.len() as u64 > outstanding {
            self.drop_weakest_claim(key);
        }
        self.review.changed();
    }

    pub(super) fn avoid(&mut self, key: AskKey, nodes: &[String]) {
        self.suspend(key);
        let old = self.asks[key].shape;
        let size = self.shapes[old].size.clone();
        let avoid = nodes.iter().cloned().collect();
        let filter = Filter { avoid, ..Filter::clone(&self.shapes[old].filter) };
        self.asks[key].shape = self.shapes.intern(size, filter, &self.nodes);
        self.shapes.release(old);
        self.resume(key);
    }

    /// Makes it idle, so that it or its app can be changed.
    pub(super) fn suspend(&mut self, key: AskKey) {
        while !self.asks[key].claims.is_empty() {
            self.drop_weakest_claim(key);
        }
        if self.asks[key].state == State::Gated {
            self.leave_gate(key);
        }
        self.set_state(key, State::Idle);
    }

    /// Undoes `suspend`.
    pub(super) fn resume(&mut self, key: AskKey) {
        let ask = &self.asks[key];
        if ask.outstanding == 0 {
        } else if ask.master && self.apps[ask.app].seat.is_none() {
            self.set_state(key, State::Gated);
            self.wait_at_gate(key);
        } else {
            self.join_line(key);
            self.review.changed();
        }
    }

    pub(super) fn join_line(&mut self, key: AskKey) {
        let ask = &self.asks[key];
        self.shapes.enlist(ask.shape);
        let entry = Entry::new(ask.rank, 0, key.0, self.shapes[ask.shape].mask());
        self.accounts[ask.account].line.insert(entry);
        // The bit may have been hidden while it stood for another shape.
        self.accounts.update(ask.account, |account| account.over &= !entry.mask);
        self.set_state(key, State::InLine(entry));
    }

    fn set_state(&mut self, key: AskKey, state: State) {
        let ask = &mut self.asks[key];
        let was_wanting = ask.is_wanting();
        if let State::InLine(entry) = std::mem::replace(&mut ask.state, state) {
            self.accounts[ask.account].line.remove(entry);
            self.accounts.update(ask.account, |_| {});
            self.shapes.delist(ask.shape);
        }
        if ask.is_wanting() != was_wanting {
            let (list, place) = (&mut self.apps[ask.app].wanting, (ask.rank, key));
            self.wanting += usize::from(ask.is_wanting() && list.insert(place));
            self.wanting -= usize::from(was_wanting && list.remove(&place));
        }
    }

    /// Takes it out of line until `until`, or until someone who is given the nap wakes it.
    pub(super) fn sleep(&mut self, ask: AskKey, until: Option<Duration>) -> Nap {
        let nap = Nap { ask, serial: self.next_serial() };
        self.set_state(ask, State::Asleep(nap.serial));
        self.timers.extend(until.map(|at| (at, Timer::Wake(nap))));
        nap
    }

    pub(super) fn wake(&mut self, nap: Nap) {
        if nap.lasts(&self.asks) {
            self.join_line(nap.ask);
        }
    }

    /// Has it woken by any change for the better.
    pub(super) fn hope(&mut self, nap: Nap) {
        if self.hopeful.len() == self.hopeful.capacity() {
            self.hopeful.retain(|nap| nap.lasts(&self.asks));
        }
        self.hopeful.push(nap);
    }

    /// Room has appeared, or a limit has eased.
    pub(super) fn loosened(&mut self) {
        self.review.changed();
        if !self.hopeful.is_empty() {
            let crowd = self.hopeful.len().saturating_sub(FEW_HOPEFUL) as u32;
            self.hope_at.get_or_insert(self.now + PAUSE_PER_HOPEFUL * crowd);
        }
    }

    pub(super) fn wake_hopeful(&mut self) {
        if self.hope_at.take_if(|at| *at <= self.now).is_some() {
            for nap in std::mem::take(&mut self.hopeful) {
                self.wake(nap);
            }
        }
    }
}
