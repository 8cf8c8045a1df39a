//! A master's stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use clew_net::MasterCaller;
use clew_proto::{
    AppId, ContainerId,
    limits::{CHECKPOINT_BYTES, PROGRESS_BYTES, require, require_size},
    v1::{
        Ask, Checkpoint, MasterNews, MasterRegistration, MasterReport, MasterWelcome, NodeAddress,
        Progress, Refusal, exit::Cause,
    },
};
use clew_scheduler::{AppKey, NodeKey, RefusalKind};
use prost::Message;
use tonic::Status;

use super::{
    Cluster, News, Peer, Stream, StreamId,
    app::{Attempt, OUTSTANDING, Phase, Session, Want},
    check,
    deadlines::Timer,
    journal::{Dirty, Then},
    node::{Link, Node},
};
use crate::records::CheckpointRecord;

/// Of one stream. Further asks are refused.
const ASKS: usize = 65_536;
/// A master that claims more is refused.
const HELD: usize = 1 << 20;
/// They must fit in one message with the input and the checkpoint.
const INHERITED_NODES: usize = 2000;
/// A stream is given up after this many heartbeats of silence.
const SILENT_HEARTBEATS: u32 = 5;

impl Cluster {
    /// A master that is denied exits. So it is denied only by what the store has confirmed: this
    /// leader may have been replaced, and the master may be the next one's.
    pub(super) fn check_master(&self, caller: &MasterCaller) -> Result<(), Status> {
        let MasterCaller { app: id, attempt, ref user } = *caller;
        let over = match self.apps.get(&id) {
            Some(app) if !app.accepted() => false,
            Some(app) if app.record.user != *user => true,
            Some(app) if app.record.attempt == attempt && app.has_started_master() => return Ok(()),
            Some(app) => attempt <= app.attempts_over || matches!(app.phase, Phase::Ended { .. }),
            None => id <= self.last_app && self.journal.trouble.is_none(),
        };
        Err(if over {
            Status::permission_denied(format!("attempt {attempt} of app {id} is over"))
        } else {
            Status::unavailable(format!("attempt {attempt} of app {id} does not run here"))
        })
    }

    pub(super) fn hear_master(
        &mut self,
        stream: StreamId,
        report: MasterReport,
    ) -> Result<(), Status> {
        let id = match (self.streams.get(&stream), report.register) {
            (None, _) => return Ok(()),
            (Some(&Stream::Master(id)), None) => id,
            (Some(Stream::Unregistered(Peer::Master(caller))), Some(registration)) => {
                let id = caller.app;
                self.check_master(caller)?;
                self.register_master(stream, id, registration)?;
                id
            }
            _ => return Err(Status::invalid_argument("a master registers once, and first")),
        };
        let app = &self.apps[&id];
        // An outcome is final, so nothing that follows it counts.
        let (Some(live), Some(master)) = (app.live(), app.master()) else { return Ok(()) };
        let key = live.key;
        self.heard_from_master(id);
        self.store_allotment_if_due(id);

        report.asks.into_iter().for_each(|ask| self.take_ask(id, key, ask));
        report.release.into_iter().for_each(|container| self.release(id, ContainerId(container)));
        if let Some(progress) = report.progress {
            self.take_progress(id, progress)?;
        }
        for notice in report.notices {
            let now = self.now;
            self.app_mut(id).note(now, notice, true);
            self.touch(id);
        }
        if let Some(checkpoint) = report.checkpoint {
            self.take_checkpoint(id, checkpoint)?;
        }
        if let Some(outcome) = report.finish {
            self.finish(id, outcome, Some(master));
        }
        Ok(())
    }

    pub(super) fn heard_from_master(&mut self, id: AppId) {
        if let Some(master) = self.apps[&id].master() {
            self.set_attempt(id, Attempt::Running { master, heard: self.now.uptime });
        }
    }

    fn register_master(
        &mut self,
        stream: StreamId,
        id: AppId,
        registration: MasterRegistration,
    ) -> Result<(), Status> {
        require(registration.held.len() <= HELD, || {
            format!("a master may hold at most {HELD} containers")
        })?;
        if let Some(old) = &self.apps[&id].session {
            self.close(old.stream, Some(Status::unavailable("the master opened another stream")));
        }
        self.streams.insert(stream, Stream::Master(id));
        let app = &self.apps[&id];
        let fresh = app.live().filter(|_| !registration.resumed);
        let heartbeat = self.settings.timeouts.heartbeat;
        let welcome = MasterWelcome {
            epoch: self.epoch,
            app: id.0,
            attempt: app.record.attempt,
            heartbeat_ms: heartbeat.as_millis() as u64,
            input: fresh.map(|live| live.submission.master_input.clone()).unwrap_or_default(),
            checkpoint: fresh.and_then(|live| Some(live.checkpoint.as_ref()?.data.clone())),
            nodes: if fresh.is_some() { self.inherited_nodes(id) } else { Vec::new() },
        };
        let finished = matches!(app.phase, Phase::Ended { .. });
        let rest = MasterNews {
            welcome: Some(welcome),
            checkpointed: app.live().and_then(|live| live.checkpointed),
            finished,
            ..MasterNews::default()
        };
        let session = Session {
            stream,
            asks: BTreeMap::new(),
            news: Some(Box::new(News { rest, ..News::default() })),
            held_back: fresh.is_some() && app.record.attempt > 1 && self.recovery.is_active(),
            unclaimed: BTreeMap::new(),
        };
        self.app_mut(id).session = Some(Box::new(session));
        self.with_news.insert(id);
        if !finished {
            self.deadlines.set(Timer::Master(id), self.now.uptime + heartbeat);
        }
        self.reconcile(id, registration.held.into_iter().map(ContainerId).collect());
        registration.nodes.into_iter().for_each(|name| self.report_if_lost(id, name));
        Ok(())
    }

    /// Tells the master that the node is lost, now or when it is.
    fn report_if_lost(&mut self, id: AppId, name: String) {
        match self.node_names.get(&name) {
            Some(&node) if !matches!(self.nodes[node].link, Link::Lost) => {
                self.app_mut(id).nodes.insert(node);
            }
            _ => {
                if let Some(news) = self.news_for(id) {
                    news.rest.lost_nodes.push(name);
                }
            }
        }
    }

    pub(super) fn report_loss(&mut self, node: NodeKey) {
        let apps = self.live_apps.iter().map(|(_, &id)| id);
        for id in Vec::from_iter(apps.filter(|id| self.apps[id].nodes.contains(&node))) {
            self.report_if_lost(id, self.nodes[node].name.clone());
        }
    }

    /// For `MasterWelcome.nodes`.
    pub(super) fn inherited_nodes(&self, id: AppId) -> Vec<NodeAddress> {
        let app = &self.apps[&id];
        let inherits = app.record.attempt > 1
            && app
                .live()
                .is_some_and(|it| it.submission.keep_containers || it.checkpoint.is_some());
        let nodes = app.nodes.iter().filter(|_| inherits).map(|&node| &self.nodes[node]);
        let present = nodes.filter(|node| !matches!(node.link, Link::Lost));
        present.take(INHERITED_NODES).map(Node::address).collect()
    }

    /// Squares what a master believes it holds with the ledger.
    fn reconcile(&mut self, id: AppId, mut held: BTreeSet<ContainerId>) {
        for key in self.apps[&id].containers.clone() {
            let container = &mut self.containers[key];
            container.told = held.remove(&container.id);
            if container.told {
                self.give_notice(key);
            } else if container.expires.is_some() {
                self.stop(key, Cause::Cancelled, "the grant never reached the master");
            } else {
                self.offer(key);
            }
        }
        self.account_for(id, held);
    }

    fn take_ask(&mut self, id: AppId, app: AppKey, ask: Ask) {
        let name = ask.id;
        if let Err(reason) = self.try_ask(id, app, ask) {
            let session = self.app_mut(id).session.as_mut();
            if let Some(dropped) = session.and_then(|session| session.asks.remove(&name)) {
                self.remove_want(dropped);
            }
            if let Some(news) = self.news_for(id) {
                news.rest.refused.push(Refusal { ask: name, reason });
            }
        }
        self.touch(id);
    }

    fn try_ask(&mut self, id: AppId, app: AppKey, mut ask: Ask) -> Result<(), String> {
        let Some(session) = &self.apps[&id].session else { return Ok(()) };
        let known = session.asks.get(&ask.id).copied();
        if let Some(key) = known.filter(|&key| has_same_shape(&self.wants[key].ask, &ask)) {
            let want = &mut self.wants[key];
            want.ask.total = ask.total;
            if want.ask.avoid != ask.avoid {
                want.ask.avoid = mem::take(&mut ask.avoid);
                check::ask(&want.ask).map_err(|invalid| invalid.0)?;
                self.scheduler.set_avoid(self.now, key, &want.ask.avoid);
            }
            self.scheduler.set_outstanding(self.now, key, want.outstanding().min(OUTSTANDING));
            return Ok(());
        }
        if known.is_none() && session.asks.len() >= ASKS {
            return Err(format!("a master may make at most {ASKS} asks"));
        }
        check::ask(&ask).map_err(|invalid| invalid.0)?;
        let granted = known.map_or(0, |key| self.wants[key].granted);
        let want = Want { app: id, ask, granted, master: false };
        let master =
            self.apps[&id].live().and_then(|live| live.submission.master_resources.as_ref());
        let beside = || master.map_or(Ok(()), |it| self.check_side_by_side(it, want.resources()));
        match self.scheduler.check_ask(app, &want.ask).and_then(|()| beside()) {
            Ok(()) => {}
            // A running app does not fail because the node that it needs is away.
            Err(refusal)
                if refusal.kind == RefusalKind::NoNode
                    && (self.recovery.is_active()
                        || self.lost_shapes.holding(want.resources()) > 0) => {}
            Err(refusal) => return Err(refusal.message),
        }
        if let Some(old) = known {
            self.remove_want(old);
        }
        let (name, key) = (want.ask.id, self.add_want(app, want));
        if let Some(session) = &mut self.app_mut(id).session {
            session.asks.insert(name, key);
        }
        Ok(())
    }

    fn release(&mut self, id: AppId, container: ContainerId) {
        match self.containers.find(container) {
            Some(key) if self.containers[key].app == id && !self.containers[key].master => {
                self.stop_released(key);
            }
            // It is not the master's to give back.
            Some(_) => {}
            None => {
                let session = self.app_mut(id).session.as_mut();
                if let Some(released) = session.and_then(|open| open.unclaimed.get_mut(&container))
                {
                    *released = true;
                }
            }
        }
    }

    fn take_progress(&mut self, id: AppId, progress: Progress) -> Result<(), Status> {
        require_size("the progress", progress.encoded_len(), PROGRESS_BYTES)?;
        progress.task_resources.iter().try_for_each(check::resources)?;
        let stored = &mut self.app_mut(id).record.progress;
        // The next leader should know where to find the master's UI.
        let moved = stored.as_ref().map_or("", |old| &old.web_url) != progress.web_url;
        *stored = Some(progress);
        if moved {
            self.journal.mark(Dirty::App(id));
        }
        self.touch(id);
        Ok(())
    }

    fn take_checkpoint(&mut self, id: AppId, checkpoint: Checkpoint) -> Result<(), Status> {
        let Checkpoint { serial, data } = checkpoint;
        require_size("the checkpoint", data.len(), CHECKPOINT_BYTES)?;
        let app = self.app_mut(id);
        let attempt = app.record.attempt;
        let Some(live) = app.live_mut() else { return Ok(()) };
        // One that is sent again has been confirmed in the welcome, or is about to be.
        if live
            .checkpoint
            .as_ref()
            .is_none_or(|last| (last.attempt, last.serial) < (attempt, serial))
        {
            live.checkpoint = Some(CheckpointRecord { attempt, serial, data });
            self.journal.store_checkpoint(id, attempt, serial);
        }
        Ok(())
    }

    pub(super) fn confirm_checkpoint(&mut self, id: AppId, attempt: u32, serial: u64) {
        let app = self.apps.get_mut(&id).filter(|app| app.record.attempt == attempt);
        if let Some(live) = app.filter(|app| app.master().is_some()).and_then(|app| app.live_mut())
        {
            live.checkpointed = Some(serial);
            if let Some(news) = self.news_for(id) {
                news.rest.checkpointed = Some(serial);
            }
        }
    }

    /// Sends a heartbeat, or gives the stream up if the master was last `heard` too long ago.
    pub(super) fn keep_in_touch(&mut self, id: AppId, heard: Duration) {
        let Some(session) = &self.apps[&id].session else { return };
        let heartbeat = self.settings.timeouts.heartbeat;
        if self.now.uptime >= self.silent_at(heard, SILENT_HEARTBEATS * heartbeat) {
            self.close(session.stream, Some(Status::unavailable("the master fell silent")));
        } else {
            self.with_news.insert(id);
            self.deadlines.set(Timer::Master(id), self.now.uptime + heartbeat);
        }
    }

    /// Tells the master to exit.
    pub(super) fn dismiss_master(&mut self, id: AppId, why: &str) {
        self.deadlines.cancel(Timer::Master(id));
        if let Some(session) = &self.apps[&id].session {
            self.close(session.stream, Some(Status::permission_denied(why)));
        }
    }

    /// Stops listening to the master at once, and tells it to exit once that is durable.
    pub(super) fn disown_master(&mut self, id: AppId) {
        self.deadlines.cancel(Timer::Master(id));
        let app = &self.apps[&id];
        let (attempt, stream) = (app.record.attempt, app.session.as_ref().map(|it| it.stream));
        if let Some(stream) = stream {
            self.forget_stream(stream);
        }
        self.journal.store(Dirty::App(id), Then::EndAttempt(id, attempt, stream));
    }

    pub(super) fn end_attempt(&mut self, id: AppId, attempt: u32, stream: Option<StreamId>) {
        self.apps.entry(id).and_modify(|app| app.attempts_over = attempt);
        if let Some(stream) = stream {
            self.close(stream, Some(Status::permission_denied("the attempt is over")));
        }
    }

    pub(super) fn end_session(&mut self, id: AppId) {
        self.drop_session_asks(id);
        self.app_mut(id).session = None;
        self.touch(id);
    }

    /// Withdraws all that the app waits for, its master included.
    pub(super) fn drop_asks(&mut self, id: AppId) {
        self.drop_session_asks(id);
        if let Some(Attempt::Waiting { ask }) = self.apps[&id].live().map(|live| live.attempt) {
            self.remove_want(ask);
        }
    }

    fn drop_session_asks(&mut self, id: AppId) {
        let asks = self.app_mut(id).session.as_mut().map(|session| mem::take(&mut session.asks));
        asks.unwrap_or_default().into_values().for_each(|ask| self.remove_want(ask));
    }
}

/// Whether the scheduler can keep the ask that it has.
fn has_same_shape(old: &Ask, new: &Ask) -> bool {
    let plain = |ask: &Ask| (ask.priority, ask.gang, ask.burst_memory_mib, ask.once);
    plain(old) == plain(new) && old.resources == new.resources && old.placement == new.placement
}
