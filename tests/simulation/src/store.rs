//! The store and the election, with the promises of `clew_rm::store` and no more.

use std::time::Duration;

use clew_rm::records::{Change, Records};
use rand::RngExt;

use crate::{
    Host, ms, secs,
    world::{Happening, Pid, Turn, World},
};

const LEASE: Duration = secs(2);

#[derive(Default)]
pub struct Store {
    pub records: Records,
    lease: Option<Lease>,
    terms: u64,
    /// The serial of the latest commit that was sent, and of the latest that landed.
    sent: u64,
    landed: u64,
}

struct Lease {
    holder: Pid,
    expires: Duration,
}

/// A spell of leadership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(u64);

pub struct Commit {
    /// Absent once the writer has been told that the commit failed.
    writer: Option<(Pid, Host)>,
    term: Term,
    serial: u64,
    changes: Vec<Change>,
}

#[derive(Debug)]
pub enum Stored {
    Done(Term, Result<(), String>),
    Deposed(Term),
}

impl Store {
    /// Renews the process's lease, or takes one that has run out. Gives the term if it leads.
    pub fn campaign(&mut self, pid: Pid, now: Duration) -> Option<Term> {
        match self.holder(now) {
            Some(holder) if holder != pid => return None,
            Some(_) => {}
            None => self.terms += 1,
        }
        self.lease = Some(Lease { holder: pid, expires: now + LEASE });
        Some(Term(self.terms))
    }

    pub fn resign(&mut self, pid: Pid) {
        self.lease.take_if(|lease| lease.holder == pid);
    }

    pub fn holder(&self, now: Duration) -> Option<Pid> {
        self.lease.as_ref().filter(|lease| now < lease.expires).map(|lease| lease.holder)
    }
}

impl Turn<'_> {
    pub fn commit(&mut self, term: Term, changes: Vec<Change>) {
        let world = &mut *self.world;
        world.store.sent += 1;
        let (writer, serial) = (Some((self.pid, self.host)), world.store.sent);
        let at = world.now + world.delay(ms(3));
        world.plan(at, Happening::Commit(Commit { writer, term, serial, changes }));
    }
}

impl World {
    pub fn land(&mut self, mut commit: Commit) {
        let term = commit.term;
        if let Some((pid, _)) = commit.writer.filter(|&(_, at)| !self.can_reach(at, Host::Store)) {
            // Any number of its changes may land all the same, even after the answer.
            commit.changes.truncate(self.rng.random_range(0..=commit.changes.len()));
            let [lands, fails] = [(); 2].map(|()| self.now + self.between(ms(1)..secs(2)));
            self.plan(lands, Happening::Commit(Commit { writer: None, ..commit }));
            let failure = Stored::Done(term, Err("the store does not answer".into()));
            self.plan(fails, Happening::Answer(pid, failure));
            return;
        }
        let current = term == Term(self.store.terms) && self.store.holder(self.now).is_some();
        let allowed = !self.setup.fences.store || (current && commit.serial > self.store.landed);
        if allowed {
            self.store.landed = commit.serial;
            for change in commit.changes {
                for write in &change {
                    let deed = if write.value.is_some() { "writes" } else { "deletes" };
                    self.trace.note(self.now, format_args!("the store {deed} {}", write.key));
                    self.store.records.apply(&write.key, write.value.as_deref());
                }
                self.audit.stored(&self.store.records);
            }
        }
        if let Some((pid, _)) = commit.writer {
            let answer = if allowed { Stored::Done(term, Ok(())) } else { Stored::Deposed(term) };
            let at = self.now + self.delay(ms(1));
            self.plan(at, Happening::Answer(pid, answer));
        }
    }
}
