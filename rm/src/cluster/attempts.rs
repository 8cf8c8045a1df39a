//! Attempts: placing a master, starting it, and what follows when it fails.

use std::time::Duration;

use clew_proto::{
    AppId, ContainerId, Span, plural,
    v1::{Ask, Exit, Failure, Outcome, Placement, StartMaster, Submission, exit::Cause, outcome},
};
use clew_scheduler::{AppKey, AskKey, ContainerKey, NodeKey};

use super::{
    Cluster,
    app::{Attempt, Live, Phase, Want},
    deadlines::Timer,
    journal::{Dirty, Then},
};
use crate::records::AppRecord;

/// How often the cluster may take an app's master away before the app fails.
const INTERRUPTIONS: u32 = 100;
/// How many launches of an app's master may fail by a node's fault.
const FAILED_LAUNCHES: u32 = 10;
/// For each launch that has failed so far.
const RELAUNCH_PAUSE: Duration = Duration::from_millis(100);
/// How many nodes are tried when the master's program or files are at fault.
const NODES_TRIED: usize = 3;
/// How many nodes an app's masters stay away from. The oldest is forgiven.
const AVOIDED_NODES: usize = 10;

impl Cluster {
    /// The state of an app that waits for a master.
    pub(super) fn bring_to_life(
        &mut self,
        id: AppId,
        key: AppKey,
        record: &AppRecord,
        submission: Submission,
    ) -> Box<Live> {
        let ask = self.add_want(key, master_want(id, record, &submission));
        Box::new(Live {
            key,
            submission,
            submitters: Vec::new(),
            attempt: Attempt::Waiting { ask },
            checkpoint: None,
            checkpointed: None,
        })
    }

    /// The scheduler has found room for a master.
    pub(super) fn begin_attempt(&mut self, ask: AskKey, key: ContainerKey) {
        self.remove_want(ask);
        let container = &self.containers[key];
        let (id, master, node) = (container.app, container.id, &self.nodes[container.node]);
        let app = self.apps.get_mut(&id).expect("an ask's app is known");
        app.record.attempt = container.attempt;
        app.record.master = Some(container.grant(app, node));
        app.record.started_ms.get_or_insert(self.now.unix_ms);
        app.note_attempt(container, node);
        app.note(
            self.now,
            format!("attempt {} started on {}", container.attempt, node.name),
            false,
        );
        self.set_attempt(id, Attempt::Storing { master });
        self.journal.store(Dirty::App(id), Then::StartMaster(id, master));
    }

    /// If the order is lost, or the node is away, its next registration ends the attempt.
    pub(super) fn start_master(&mut self, id: AppId, master: ContainerId) {
        let Some(app) = self.apps.get(&id).filter(|app| app.master() == Some(master)) else {
            return;
        };
        let (Some(live), Some(key)) = (app.live(), self.containers.find(master)) else { return };
        let container = &self.containers[key];
        if container.stop.is_none() {
            let start = StartMaster {
                grant: app.record.master.clone(),
                command: live.submission.master.clone(),
            };
            if let Some(orders) = self.orders_for(container.node) {
                orders.start.push(start);
            }
        }
        self.await_master(id, master);
    }

    pub(super) fn await_master(&mut self, id: AppId, master: ContainerId) {
        let since = self.now.uptime;
        self.set_attempt(id, Attempt::Starting { master, since });
        self.deadlines.set(Timer::Master(id), since + self.settings.timeouts.master_start);
        self.watches.hurry(id);
    }

    pub(super) fn set_attempt(&mut self, id: AppId, attempt: Attempt) {
        if let Some(live) = self.app_mut(id).live_mut() {
            live.attempt = attempt;
        }
    }

    /// What [`Timer::Master`] does: ends a pause between attempts, sends a heartbeat, or gives up a
    /// master that is late to register, to speak or to exit.
    pub(super) fn check_on_master(&mut self, id: AppId) {
        let Some(app) = self.apps.get(&id) else { return };
        if let Some(Attempt::Waiting { ask }) = app.live().map(|live| live.attempt) {
            // Its pause is over.
            self.wants[ask].ask.total = 1;
            return self.scheduler.set_outstanding(self.now, ask, 1);
        }
        let Some(key) = app.master().and_then(|master| self.containers.find(master)) else {
            return;
        };
        let timeouts = &self.settings.timeouts;
        let unwelcomed = app.session.as_ref().is_some_and(|session| session.held_back);
        let (heard, limit, fault) = match &app.phase {
            // A master has no heartbeat to keep before its welcome.
            Phase::Live(_) if unwelcomed => return self.keep_in_touch(id, self.now.uptime),
            Phase::Live(live) => match live.attempt {
                Attempt::Starting { since, .. } => {
                    (since, timeouts.master_start, "it did not register")
                }
                Attempt::Running { heard, .. } => (heard, timeouts.master, "it fell silent"),
                Attempt::Waiting { .. } | Attempt::Storing { .. } => return,
            },
            Phase::Ending { .. } => return self.keep_in_touch(id, self.now.uptime),
            Phase::Ended { .. } => {
                let why = format!("it did not exit within {}", Span(self.time_to_exit(id)));
                return self.stop(key, Cause::Cancelled, &why);
            }
            Phase::SetAside(_) => return,
        };
        let overdue_at = self.silent_at(heard, limit);
        if self.now.uptime < overdue_at {
            self.deadlines.set(Timer::Master(id), overdue_at);
            return self.keep_in_touch(id, heard);
        }
        let exit =
            Exit { limit: Some(limit.as_millis() as u64), ..Exit::new(Cause::TimedOut, fault) };
        self.stop(key, Cause::Cancelled, fault);
        self.master_ended(id, self.containers[key].node, exit);
    }

    /// The attempt is over, as its master has ended or been given up.
    pub(super) fn master_ended(&mut self, id: AppId, node: NodeKey, mut exit: Exit) {
        let keep_containers = match &mut self.app_mut(id).phase {
            Phase::Live(live) => live.submission.keep_containers,
            Phase::Ending { master } | Phase::Ended { master } => {
                *master = None;
                return self.dismiss_master(id, "the app has ended");
            }
            Phase::SetAside(_) => return,
        };
        self.disown_master(id);
        if exit.succeeded() {
            exit.detail = "it did not report an outcome".into();
        }
        let (now, node) = (self.now, self.nodes[node].name.clone());
        let text = format!("the master on {node} {exit}");
        let app = self.app_mut(id);
        app.record.master = None;
        app.forget_contact();
        if let Some(attempt) = app.record.attempts.last_mut() {
            (attempt.ended_ms, attempt.exit) = (Some(now.unix_ms), Some(exit.clone()));
        }
        let verb = if exit.blameless() { "was interrupted" } else { "failed" };
        app.note(now, format!("attempt {} {verb}: {text}", app.record.attempt), true);
        self.watches.hurry(id);

        // Back on a node that has failed it before, a master could use up its launches at once.
        let record = &self.apps[&id].record;
        let again = exit.cause() == Cause::LaunchFailed && record.avoid.contains(&node);
        let pause = again.then(|| RELAUNCH_PAUSE * record.failed_launches);
        // An app that is not accepted yet has run nothing, and cannot end.
        if !self.apps[&id].accepted() || self.charge(id, &node, &exit) {
            self.stop_containers_of(id, "its master has ended", |container| {
                !keep_containers || container.expires.is_some()
            });
            self.await_placement(id, pause);
        } else {
            let tries = self.apps[&id].record.attempt;
            let message = format!("{text} ({} in all)", plural(tries.into(), "attempt"));
            let outcome = Outcome {
                result: outcome::Result::Failed.into(),
                exit_code: exit.shell_code(),
                message,
                failures: vec![Failure { task: None, node, exit: Some(exit), tries }],
            };
            self.finish(id, outcome, None);
        }
    }

    /// Counts a master's end against the app, and says whether it may have another.
    fn charge(&mut self, id: AppId, node: &str, exit: &Exit) -> bool {
        let app = self.apps.get_mut(&id).expect("the app is known");
        let size = app.live().and_then(|live| live.submission.master_resources.as_ref());
        let candidates = size.map_or(0, |size| self.shapes.holding(size));
        let record = &mut app.record;
        if exit.blameless() {
            record.interruptions += 1;
            return record.interruptions <= INTERRUPTIONS;
        }
        let tried_before = record.avoid.iter().any(|avoided| avoided == node);
        record.avoid.retain(|avoided| avoided != node);
        record.avoid.drain(..record.avoid.len().saturating_sub(AVOIDED_NODES - 1));
        record.avoid.push(node.to_owned());
        if exit.cause() == Cause::LaunchFailed {
            record.failed_launches += 1;
            let elsewhere = !tried_before && record.avoid.len() < candidates.min(NODES_TRIED);
            record.failed_launches < FAILED_LAUNCHES
                && (exit.code == Exit::NODE_AT_FAULT || elsewhere)
        } else {
            record.failed_attempts += 1;
            record.failed_attempts < record.max_attempts
        }
    }

    fn await_placement(&mut self, id: AppId, pause: Option<Duration>) {
        let app = self.apps.get_mut(&id).expect("the app is known");
        let Phase::Live(live) = &mut app.phase else { return };
        live.checkpointed = None;
        let (key, mut want) = (live.key, master_want(id, &app.record, &live.submission));
        if let Some(pause) = pause {
            want.ask.total = 0;
            self.deadlines.set(Timer::Master(id), self.now.uptime + pause);
        }
        let ask = self.add_want(key, want);
        self.set_attempt(id, Attempt::Waiting { ask });
    }
}

fn master_want(app: AppId, record: &AppRecord, submission: &Submission) -> Want {
    let resources = submission.master_resources.clone();
    let constraints = submission.master_constraints.clone();
    let placement =
        (!constraints.is_empty()).then(|| Placement { constraints, ..Placement::default() });
    let ask = Ask { resources, total: 1, avoid: record.avoid.clone(), placement, ..Ask::default() };
    Want { app, ask, granted: 0, master: true }
}
