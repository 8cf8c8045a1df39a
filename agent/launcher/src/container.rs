//! What a container's thread shares with the server.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
};

use clew_proto::{
    ContainerId,
    v1::{ContainerUpdate, Exit, Grant, Held, Link, LogCursor, launcher_event::Event},
};

use crate::{
    ledger::Ledger,
    outbox::{Outbox, Urgency},
    wake::lock,
};

pub struct Container {
    pub id: ContainerId,
    pub grant: Grant,
    pub links: Vec<Link>,
    outbox: Arc<Outbox>,
    ledger: Mutex<Ledger>,
    log: Mutex<LogNews>,
}

#[derive(Default)]
struct LogNews {
    grew: bool,
    full: Full,
}

/// The exchange about a log that is at its cap. Each state names the segment to drop.
#[derive(Clone, Copy, Default, PartialEq)]
enum Full {
    #[default]
    No,
    Untold(u64),
    Told(u64),
    Answered(u64),
}

impl Container {
    pub fn new(grant: Grant, links: Vec<Link>, outbox: Arc<Outbox>) -> Self {
        let (ledger, log) = Default::default();
        Self { id: ContainerId(grant.container), grant, links, outbox, ledger, log }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn finish_task(&self, exit: Exit) {
        let urgency = self.ledger().finish(exit);
        self.outbox.post(self.id, urgency);
    }

    pub fn recall(&self) {
        self.ledger().recall();
        self.outbox.post(self.id, Urgency::Now);
    }

    pub fn end(&self, exit: Exit) {
        self.ledger().end(exit);
        self.outbox.post(self.id, Urgency::Now);
    }

    pub fn log_grew(&self) {
        if !mem::replace(&mut lock(&self.log).grew, true) {
            self.outbox.post(self.id, Urgency::Soon);
        }
    }

    /// Asks for leave to drop a segment, or withdraws the question.
    pub fn log_full(&self, segment: Option<u64>) {
        lock(&self.log).full = segment.map_or(Full::No, Full::Untold);
        if segment.is_some() {
            self.outbox.post(self.id, Urgency::Now);
        }
    }

    pub fn allow_drop(&self, segment: u64) {
        let full = &mut lock(&self.log).full;
        if *full == Full::Told(segment) {
            *full = Full::Answered(segment);
        }
    }

    pub fn allowed_drop(&self) -> Option<u64> {
        if let Full::Answered(segment) = lock(&self.log).full { Some(segment) } else { None }
    }

    /// What the NodeManager has not been told. It hears of a task's log before its outcome.
    pub fn news(&self) -> impl Iterator<Item = Event> {
        let container = self.id.0;
        let updates = self.ledger().news();
        let mut log = lock(&self.log);
        let mut events =
            Vec::from_iter(mem::take(&mut log.grew).then_some(Event::LogGrew(container)));
        if let Full::Untold(segment) = log.full {
            log.full = Full::Told(segment);
            events.push(Event::LogFull(LogCursor { container, segment, ..Default::default() }));
        }
        let address = move |update| Event::Update(ContainerUpdate { container, ..update });
        events.into_iter().chain(updates.into_iter().map(address))
    }

    /// All that a new connection must know. A question about the log is asked again afterwards.
    pub fn snapshot(&self) -> impl Iterator<Item = Event> {
        let mut log = lock(&self.log);
        if let Full::Told(segment) = log.full {
            log.full = Full::Untold(segment);
            self.outbox.post(self.id, Urgency::Now);
        }
        drop(log);
        let updates = self.ledger().snapshot();
        updates.into_iter().map(|update| {
            let update =
                ContainerUpdate { container: self.id.0, grant: Some(self.grant.clone()), ..update };
            Event::Held(Held { container: Some(update), links: self.links.clone() })
        })
    }
}
