//! Tells the server which containers have news. The news itself stays with each container until
//! the socket can take it, so a slow NodeManager blocks nobody and makes nothing pile up.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Mutex,
    time::{Duration, Instant},
};

use clew_proto::{ContainerId, v1::Usage};

use crate::{
    error::Result,
    wake::{Bell, lock},
};

const BATCH_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Now,
    /// May wait for other news.
    Soon,
}

pub struct Outbox {
    pub bell: Bell,
    mail: Mutex<Mail>,
}

#[derive(Default)]
pub struct Mail {
    pub containers: BTreeSet<ContainerId>,
    pub usage: BTreeMap<ContainerId, Usage>,
    due: Option<Instant>,
}

impl Outbox {
    pub fn new() -> Result<Self> {
        Ok(Self { bell: Bell::new()?, mail: Mutex::default() })
    }

    pub fn post(&self, container: ContainerId, urgency: Urgency) {
        self.add(urgency, |mail| _ = mail.containers.insert(container));
    }

    pub fn post_usage(&self, container: ContainerId, usage: Usage) {
        self.add(Urgency::Soon, |mail| _ = mail.usage.insert(container, usage));
    }

    /// Drops what was posted about a container that is gone.
    pub fn withdraw(&self, container: ContainerId) {
        let mut mail = lock(&self.mail);
        mail.containers.remove(&container);
        mail.usage.remove(&container);
    }

    pub fn due(&self) -> Option<Instant> {
        lock(&self.mail).due
    }

    pub fn take(&self) -> Mail {
        mem::take(&mut lock(&self.mail))
    }

    fn add(&self, urgency: Urgency, change: impl FnOnce(&mut Mail)) {
        let due =
            Instant::now() + if urgency == Urgency::Now { Duration::ZERO } else { BATCH_DELAY };
        let mut mail = lock(&self.mail);
        change(&mut mail);
        if mail.due.is_none_or(|known| due < known) {
            mail.due = Some(due);
            drop(mail);
            self.bell.ring();
        }
    }
}
