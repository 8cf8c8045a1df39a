//! What an app has been through: its attempts, its ended containers, and all that it has held.

use std::{collections::VecDeque, time::Duration};

use clew_proto::{
    AppId, Now,
    limits::PAGE,
    v1::{Allotment, AttemptStatus, ContainerList, ContainerStatus, Exit},
};
use tonic::Status;

use super::{Cluster, app::App, container::Container, journal::Dirty, node::Node};

/// Older attempts are dropped.
const ATTEMPTS: usize = 10;
/// Of one app's ended containers, the latest that failed and the latest of the others. Together
/// they fill one page, which is all that the history takes.
const FAILED: usize = 200;
const OTHERS: usize = PAGE - FAILED;
/// While all apps together keep this many, an app that has a few keeps no more than it has.
const CLUSTER_ENDED: usize = 100_000;
const FEW: usize = 4;
/// A new leader misses at most this much of what a running app has held.
const STORE_EVERY: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Past {
    failed: VecDeque<Ended>,
    others: VecDeque<Ended>,
    /// How far `AppRecord.allotted` has been brought.
    accrued: Duration,
    /// When the record is next stored for the sake of that alone.
    store_at: Option<Duration>,
}

/// As the ledger had it. It becomes a status only for one who asks.
struct Ended {
    container: Container,
    ended_ms: u64,
    exit: Exit,
}

impl Past {
    pub fn len(&self) -> usize {
        self.failed.len() + self.others.len()
    }
}

impl App {
    pub fn allotted(&self, now: Now) -> Allotment {
        let mut allotted = self.record.allotted.unwrap_or_default();
        allotted.hold(&self.allocated, now.uptime.saturating_sub(self.past.accrued));
        allotted
    }

    /// Comes before every change of `allocated`.
    pub fn accrue(&mut self, now: Now) {
        (self.record.allotted, self.past.accrued) = (Some(self.allotted(now)), now.uptime);
    }

    pub fn note_attempt(&mut self, master: &Container, node: &Node) {
        let attempts = &mut self.record.attempts;
        attempts.drain(..attempts.len().saturating_sub(ATTEMPTS - 1));
        attempts.reserve_exact(1);
        attempts.push(AttemptStatus {
            number: master.attempt,
            container: master.id.0,
            node: node.name.clone(),
            started_ms: master.granted_ms,
            ..AttemptStatus::default()
        });
    }
}

impl Cluster {
    pub(super) fn store_allotment_if_due(&mut self, id: AppId) {
        let now = self.now.uptime;
        let store_at = self.app_mut(id).past.store_at.get_or_insert(now + STORE_EVERY);
        if *store_at <= now {
            *store_at = now + STORE_EVERY;
            self.journal.mark(Dirty::App(id));
        }
    }

    pub(super) fn keep_ended(&mut self, container: Container, exit: Exit) {
        let Some(app) = self.apps.get_mut(&container.app) else { return };
        if container.master
            && let Some(attempt) =
                app.record.attempts.iter_mut().find(|it| it.container == container.id.0)
        {
            attempt.exit.get_or_insert_with(|| exit.clone());
        }
        let failed = exit.at_fault() || exit.tasks.as_ref().is_some_and(|tasks| tasks.failed > 0);
        let (kept, most) =
            if failed { (&mut app.past.failed, FAILED) } else { (&mut app.past.others, OTHERS) };
        if kept.len() >= if self.ended_containers < CLUSTER_ENDED { most } else { FEW } {
            kept.pop_front();
        } else {
            self.ended_containers += 1;
        }
        kept.push_back(Ended { container, ended_ms: self.now.unix_ms, exit });
    }

    pub fn list_containers(&self, id: AppId, after: u64) -> Result<ContainerList, Status> {
        Ok(self.containers_of(self.visible_app(id)?, after))
    }

    pub(super) fn containers_of(&self, app: &App, after: u64) -> ContainerList {
        let running = app.containers.iter().map(|&key| (&self.containers[key], None));
        let ended = app.past.failed.iter().chain(&app.past.others);
        let all = running.chain(ended.map(|ended| (&ended.container, Some(ended))));
        let mut page = Vec::from_iter(all.filter(|(container, _)| container.id.0 > after));
        let more = page.len() > PAGE;
        if more {
            page.select_nth_unstable_by_key(PAGE, |(container, _)| container.id);
            page.truncate(PAGE);
        }
        page.sort_unstable_by_key(|(container, _)| container.id);
        let describe = |&(container, ended): &(&Container, Option<&Ended>)| {
            let status = container.status(&self.nodes[container.node]);
            let Some(Ended { ended_ms, exit, .. }) = ended else { return status };
            let usage = exit.usage.or(status.usage);
            ContainerStatus { ended_ms: Some(*ended_ms), exit: Some(exit.clone()), usage, ..status }
        };
        let known = (app.containers.len() + app.past.len()) as u64;
        ContainerList {
            containers: page.iter().map(describe).collect(),
            next: page.last().filter(|_| more).map(|(container, _)| container.id.0),
            forgotten: app.record.allotted.unwrap_or_default().containers.saturating_sub(known),
        }
    }
}
