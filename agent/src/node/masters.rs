//! The `Drive` streams: who may have one, and what its orders may do.

use std::mem;

use clew_proto::{
    AppId, ContainerId,
    limits::Invalid,
    v1::{
        ContainerNews, ContainerOrders, ContainerUpdate, Exit, Grant, OpenContainer, RunTasks,
        SignedGrant, Stop, exit::Cause,
    },
};
use prost::Message;
use tonic::Code;

use super::{
    Effect, Errand, Node, StreamId,
    apps::{Master, superseded},
    launch, launcher, news,
};

/// Why a master loses its stream.
struct Breach(Code, String);

impl From<Invalid> for Breach {
    fn from(invalid: Invalid) -> Self {
        Self(Code::InvalidArgument, invalid.0)
    }
}

impl Node {
    pub(super) fn meet_master(&mut self, stream: StreamId, id: AppId, attempt: u32) {
        if self.attach(stream, id, attempt) {
            let updates = self.describe(id, self.apps[&id].containers.iter().copied());
            let messages = news::snapshot(updates);
            self.effects.extend(messages.into_iter().map(|news| Effect::News(stream, news)));
        }
    }

    pub(super) fn run_errand(&mut self, stream: StreamId, errand: Errand) {
        let Errand { app, attempt, orders, about } = errand;
        if self.attach(stream, app, attempt) {
            self.obey_master(stream, orders);
        }
        let master = self.apps.get_mut(&app).and_then(|app| app.master.as_mut());
        if let Some(master) = master.filter(|master| master.stream == stream) {
            let mut containers = mem::take(&mut master.news);
            containers.extend(self.describe(app, about.into_iter()));
            let news = ContainerNews { containers, ..ContainerNews::default() };
            self.effects.push_back(Effect::News(stream, news));
            self.lose_master(stream);
        }
    }

    /// Makes it the app's stream, or dismisses it.
    fn attach(&mut self, stream: StreamId, id: AppId, attempt: u32) -> bool {
        if let Err(Breach(code, reason)) = self.check_master(id, attempt) {
            self.effects.push_back(Effect::Dismiss { stream, code, reason });
            return false;
        }
        self.see_attempt(id, attempt);
        self.dismiss(id, Code::Aborted, "a newer stream has replaced this one".to_owned());
        let app = self.apps.entry(id).or_default();
        app.master = Some(Master { stream, news: Vec::new() });
        self.streams.insert(stream, id);
        true
    }

    fn describe(&self, app: AppId, ids: impl Iterator<Item = ContainerId>) -> Vec<ContainerUpdate> {
        let shown = ids.filter(|&id| self.drives(app, id)).map(|id| &self.containers[&id]);
        let updates = shown.map(|container| ContainerUpdate {
            container: container.grant.container,
            grant: Some(container.grant.clone()),
            ledger: Some(container.ledger.snapshot()),
            end: container.exit().cloned(),
        });
        updates.collect()
    }

    fn check_master(&self, id: AppId, attempt: u32) -> Result<(), Breach> {
        match self.apps.get(&id) {
            _ if !self.is_ready() => Err(Breach(Code::Unavailable, launcher::AWAY.to_owned())),
            Some(app) if app.attempt > attempt => {
                Err(Breach(Code::PermissionDenied, superseded(id, app.attempt)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn lose_master(&mut self, stream: StreamId) {
        if let Some(&app) = self.streams.get(&stream) {
            self.detach(app);
            self.tidy_app(app);
        }
    }

    /// Ends the app's stream, if it has one.
    pub(super) fn dismiss(&mut self, app: AppId, code: Code, reason: String) {
        let dismissal = self.detach(app).map(|stream| Effect::Dismiss { stream, code, reason });
        self.effects.extend(dismissal);
    }

    /// News that has not gone out is dropped: the next snapshot has it.
    fn detach(&mut self, app: AppId) -> Option<StreamId> {
        let stream = self.apps.get_mut(&app)?.master.take()?.stream;
        self.streams.remove(&stream);
        Some(stream)
    }

    pub(super) fn obey_master(&mut self, stream: StreamId, orders: ContainerOrders) {
        // A stream that was dismissed may still have had orders on their way.
        let Some(&app) = self.streams.get(&stream) else { return };
        if let Err(Breach(code, reason)) = self.carry_out(app, orders) {
            self.dismiss(app, code, reason);
            self.tidy_app(app);
        }
    }

    fn carry_out(&mut self, app: AppId, orders: ContainerOrders) -> Result<(), Breach> {
        orders.open.into_iter().try_for_each(|open| self.open_for(app, open))?;
        orders.run.into_iter().try_for_each(|run| self.run_for(app, run))?;
        for id in orders.recall.into_iter().map(ContainerId) {
            if self.drives(app, id) {
                self.recall(id);
            }
        }
        for acknowledgement in orders.acknowledge {
            let id = ContainerId(acknowledgement.container);
            if self.drives(app, id) {
                self.acknowledge(id, acknowledgement.outcomes);
            }
        }
        for container in orders.stop {
            if self.drives(app, ContainerId(container)) {
                let (cause, detail) = (Cause::Cancelled.into(), "its master stopped it".into());
                self.stop(Stop { container, cause, detail, after_task: false });
            }
        }
        Ok(())
    }

    /// To an app's master, any other container is one that has ended.
    fn drives(&self, app: AppId, id: ContainerId) -> bool {
        self.containers.get(&id).is_some_and(|held| held.grant.app == app.0 && !held.grant.master)
    }

    fn open_for(&mut self, app: AppId, open: OpenContainer) -> Result<(), Breach> {
        let unreadable = || Invalid("a container was opened without a readable grant".into());
        let signed = open.grant.ok_or_else(unreadable)?;
        // The key may have changed since a container was first opened, so look before verifying.
        let claimed = Grant::decode(signed.grant.as_slice()).map_err(|_| unreadable())?;
        if self.drives(app, ContainerId(claimed.container)) {
            return Ok(());
        }
        let command = open.command.unwrap_or_default();
        command.check()?;
        match self.admit(app, &signed) {
            Ok(grant) => self.open(grant, command),
            Err(why) => {
                let node = &self.profile.address.name;
                let end = Exit::new(Cause::NodeLost, format!("{node} refused the grant: {why}"));
                let (container, end) = (claimed.container, Some(end));
                self.tell(app, ContainerUpdate { container, end, ..ContainerUpdate::default() });
            }
        }
        Ok(())
    }

    /// Spends the grant, or says why it is no good. The leader hears only of one that expired in
    /// its owner's hands: any other may name a container that lives, or that is yet to.
    fn admit(&mut self, app: AppId, signed: &SignedGrant) -> Result<Grant, &'static str> {
        let session = self.leader.session().ok_or("the node is between leaders")?;
        let (node, attempt) = (&self.profile.address.name, self.apps[&app].attempt);
        let grant = session.grants.verify(signed, node, app, attempt)?;
        let (id, expired) =
            (ContainerId(grant.container), grant.expires_ms <= session.grants.time_ms);
        if !self.passes_fence(grant.epoch) {
            Err("its leader has been replaced")
        } else if !self.spend(id) {
            Err("it has been used or taken back")
        } else if expired {
            self.report_end(id, Exit::new(Cause::Expired, ""));
            Err("it has expired")
        } else {
            Ok(grant)
        }
    }

    fn run_for(&mut self, app: AppId, mut run: RunTasks) -> Result<(), Breach> {
        let id = ContainerId(run.container);
        if !self.drives(app, id) || self.containers[&id].grant.once {
            return Ok(());
        }
        for task in &mut run.tasks {
            task.check().map_err(|invalid| Invalid(format!("task {}: {invalid}", task.index)))?;
            launch::drop_reserved(task);
        }
        self.run(id, run.tasks).map_err(|limit| {
            Breach(
                Code::ResourceExhausted,
                format!("container {id} cannot take the tasks: {limit}"),
            )
        })
    }

    pub(super) fn tell(&mut self, app: AppId, update: ContainerUpdate) {
        if let Some(master) = self.apps.get_mut(&app).and_then(|app| app.master.as_mut()) {
            master.news.push(update);
            self.with_news.insert(app);
        }
    }

    pub(super) fn flush_news(&mut self) {
        while let Some(app) = self.with_news.pop_first() {
            if let Some(master) = self.apps.get_mut(&app).and_then(|app| app.master.as_mut()) {
                let messages = news::pack(mem::take(&mut master.news)).into_iter();
                self.effects.extend(messages.map(|news| Effect::News(master.stream, news)));
            }
        }
    }
}
