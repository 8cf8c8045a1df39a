//! Changes that users and admins make to apps, nodes and queues. Each is answered once durable.

use clew_proto::{
    AppId,
    limits::{SUBMISSION_BYTES, require_size},
    v1::{Drain, Exit, Outcome, exit::Cause, outcome},
};
use clew_scheduler::{AppKey, NodeKey, QueueConfig};
use tonic::Status;

use super::{
    CallId, Caller, Cluster, Reply,
    app::{App, Phase},
    check,
    deadlines::Timer,
    journal::{About, Dirty, Then},
};
use crate::records::DrainRecord;

impl Cluster {
    pub(super) fn kill(&mut self, call: CallId, caller: &Caller, id: AppId) -> Result<(), Status> {
        match self.app_in_charge_of(caller, id)?.phase {
            Phase::Live(_) | Phase::SetAside(_) => {
                let outcome = Outcome {
                    result: outcome::Result::Killed.into(),
                    exit_code: Exit::new(Cause::Cancelled, "").shell_code(),
                    message: format!("killed by {}", caller.name),
                    ..Outcome::default()
                };
                self.finish(id, outcome, None);
            }
            Phase::Ending { .. } => {}
            Phase::Ended { .. } => {
                let status = self.app_status(id)?;
                self.reply(call, Ok(Reply::App(status.into())));
                return Ok(());
            }
        }
        self.journal.store(Dirty::App(id), Then::Answer(call, About::App(id)));
        Ok(())
    }

    pub(super) fn move_app(
        &mut self,
        call: CallId,
        caller: &Caller,
        id: AppId,
        queue: &str,
    ) -> Result<(), Status> {
        check::name("the queue's name", queue)?;
        let key = self.live_app_in_charge_of(caller, id)?;
        let queue =
            self.scheduler.check_move(key, caller.identity(), queue).map_err(check::refused)?;
        self.scheduler.move_app(key, &queue).map_err(check::refused)?;
        let event = format!("{} moved the app to {queue}", caller.name);
        self.amend(call, id, event).record.queue = queue;
        Ok(())
    }

    pub(super) fn set_priority(
        &mut self,
        call: CallId,
        caller: &Caller,
        id: AppId,
        priority: i32,
    ) -> Result<(), Status> {
        let key = self.live_app_in_charge_of(caller, id)?;
        self.scheduler.set_priority(key, priority);
        let event = format!("{} set the priority to {priority}", caller.name);
        self.amend(call, id, event).record.priority = priority;
        Ok(())
    }

    fn amend(&mut self, call: CallId, id: AppId, event: String) -> &mut App {
        self.journal.store(Dirty::App(id), Then::Answer(call, About::App(id)));
        self.touch(id);
        let now = self.now;
        let app = self.app_mut(id);
        app.note(now, event, true);
        app
    }

    fn app_in_charge_of(&self, caller: &Caller, id: AppId) -> Result<&App, Status> {
        let app = self.visible_app(id)?;
        self.check_in_charge(caller, id, &app.record.user, &app.record.queue).map(|()| app)
    }

    pub fn check_in_charge(
        &self,
        caller: &Caller,
        id: AppId,
        owner: &str,
        queue: &str,
    ) -> Result<(), Status> {
        if owner == caller.name
            || caller.admin
            || self.scheduler.may_administer(caller.identity(), queue)
        {
            Ok(())
        } else {
            Err(Status::permission_denied(format!("app {id} belongs to {owner}")))
        }
    }

    pub fn has_ended(id: AppId) -> Status {
        Status::failed_precondition(format!("app {id} has ended"))
    }

    fn live_app_in_charge_of(&self, caller: &Caller, id: AppId) -> Result<AppKey, Status> {
        match &self.app_in_charge_of(caller, id)?.phase {
            Phase::Live(live) => Ok(live.key),
            Phase::SetAside(why) => {
                Err(Status::failed_precondition(format!("app {id} is set aside: {why}")))
            }
            Phase::Ending { .. } | Phase::Ended { .. } => Err(Self::has_ended(id)),
        }
    }

    pub(super) fn drain(
        &mut self,
        call: CallId,
        caller: &Caller,
        drain: &Drain,
    ) -> Result<(), Status> {
        require_admin(caller, "drain a node")?;
        let node = self.find_node(&drain.name)?;
        let deadline_ms = drain.deadline_ms.map(|left| self.now.unix_ms.saturating_add(left));
        self.journal.store(Dirty::Node(node), Then::Drain(node));
        self.set_drain(call, node, Some(DrainRecord { deadline_ms }));
        Ok(())
    }

    pub(super) fn resume(
        &mut self,
        call: CallId,
        caller: &Caller,
        name: &str,
    ) -> Result<(), Status> {
        require_admin(caller, "resume a node")?;
        self.set_drain(call, self.find_node(name)?, None);
        Ok(())
    }

    fn set_drain(&mut self, call: CallId, node: NodeKey, drain: Option<DrainRecord>) {
        self.nodes[node].record.drain = drain;
        self.nodes[node].drain = None;
        self.deadlines.cancel(Timer::Drain(node));
        self.refresh_node(node);
        self.journal.store(Dirty::Node(node), Then::Answer(call, About::Node(node)));
    }

    pub(super) fn reload_queues(
        &mut self,
        call: CallId,
        caller: &Caller,
        text: String,
    ) -> Result<(), Status> {
        require_admin(caller, "reload the queues")?;
        require_size("the queue file", text.len(), SUBMISSION_BYTES)?;
        self.configure_queues(text)?;
        self.journal.store(Dirty::Queues, Then::Answer(call, About::Queues));
        Ok(())
    }

    pub(super) fn configure_queues(&mut self, text: String) -> Result<(), Status> {
        let config = QueueConfig::parse(&text);
        let config = config.map_err(|error| Status::invalid_argument(error.to_string()))?;
        self.scheduler.reconfigure(self.now, &config).map_err(check::refused)?;
        self.queue_file = Some(text);
        Ok(())
    }
}

fn require_admin(caller: &Caller, deed: &str) -> Result<(), Status> {
    let denied = || Status::permission_denied(format!("only an admin may {deed}"));
    caller.admin.then_some(()).ok_or_else(denied)
}
