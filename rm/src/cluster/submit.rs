//! The two ends of an app's life: admission, and its outcome.

use std::{mem, time::Duration};

use clew_proto::{
    AppId, ContainerId,
    v1::{Outcome, Resources, Submission, exit::Cause, outcome},
};
use clew_scheduler::{Admission, AppKey, AppSpec, Refusal, RefusalKind};
use tonic::Status;

use super::{
    CallId, Caller, Cluster, Reply,
    app::{App, Phase},
    check,
    container::Container,
    deadlines::Timer,
    journal::{Dirty, Then},
};
use crate::records::AppRecord;

/// The most of `Submission.master_exit_ms` that counts.
const LONGEST_EXIT: Duration = Duration::from_mins(10);

impl Cluster {
    pub(super) fn submit(
        &mut self,
        call: CallId,
        caller: &Caller,
        submission: Submission,
    ) -> Result<(), Status> {
        check::name("the user's name", &caller.name)?;
        check::submission(&submission)?;
        if let Some(&id) = self.submitted.get(&(caller.name.clone(), submission.key.clone())) {
            let live = self.apps.get_mut(&id).and_then(|app| app.live_mut());
            match live.filter(|live| !live.submitters.is_empty()) {
                Some(unstored) => unstored.submitters.push(call),
                None => self.reply(call, Ok(Reply::Accepted(id))),
            }
            return Ok(());
        }
        self.check_room_for_an_app(&caller.name)?;
        let record = AppRecord {
            name: submission.name.clone(),
            user: caller.name.clone(),
            queue: self.admit(caller, &submission)?,
            priority: submission.priority,
            key: submission.key.clone(),
            kind: submission.kind.clone(),
            tags: submission.tags.clone(),
            submitted_ms: self.now.unix_ms,
            max_attempts: match submission.max_attempts {
                0 => self.settings.limits.max_attempts,
                chosen => chosen,
            },
            ..AppRecord::default()
        };
        let id = self.id_for(&caller.name, submission.app)?;
        let key = self.add_to_scheduler(id, &record, &submission).map_err(check::refused)?;
        let mut live = self.bring_to_life(id, key, &record, submission);
        live.submitters.push(call);
        self.insert_app(id, App::new(record, Phase::Live(live)));
        self.journal.mark(Dirty::Cluster);
        self.journal.store(Dirty::App(id), Then::Accept(id));
        Ok(())
    }

    pub(super) fn check_room_for_an_app(&self, user: &str) -> Result<(), Status> {
        if let Some(trouble) = &self.journal.trouble {
            return Err(Status::unavailable(format!(
                "no app can be accepted until the store works again: {trouble}"
            )));
        }
        let limit = self.settings.limits.apps_per_user;
        if self.live_apps_of.get(user).is_some_and(|&count| count >= limit) {
            return Err(Status::resource_exhausted(format!(
                "{user} has the limit of {limit} unfinished apps; try again when some have ended"
            )));
        }
        let limit = self.settings.limits.live_apps;
        if self.live_apps.len() >= limit {
            return Err(Status::resource_exhausted(format!(
                "the cluster has its limit of {limit} unfinished apps; try again when some have ended"
            )));
        }
        Ok(())
    }

    /// Chooses the app's queue.
    fn admit(&self, caller: &Caller, submission: &Submission) -> Result<String, Status> {
        let admission = Admission {
            who: caller.identity(),
            queue: &submission.queue,
            master: submission.master_resources.as_ref().expect("submissions are checked"),
            expected: &submission.expected_asks,
        };
        match self.scheduler.admit(&admission) {
            // The nodes that have yet to register may have grown, so only the queue can refuse.
            Err(Refusal { kind: RefusalKind::NoNode, .. }) if self.recovery.is_active() => {
                let least = Admission { master: &Resources::new(1, 0), expected: &[], ..admission };
                self.scheduler.admit(&least).map_err(check::refused)
            }
            Err(refusal) => Err(check::refused(refusal)),
            Ok(queue) if self.recovery.is_active() => Ok(queue),
            Ok(queue) => {
                let mut tasks = admission.expected.iter().flat_map(|ask| ask.resources.as_slice());
                tasks
                    .try_for_each(|task| self.check_side_by_side(admission.master, task))
                    .map_err(check::refused)?;
                Ok(queue)
            }
        }
    }

    pub(super) fn check_side_by_side(
        &self,
        master: &Resources,
        task: &Resources,
    ) -> Result<(), Refusal> {
        let Some(node) = self.shapes.contested(master, task) else { return Ok(()) };
        Err(RefusalKind::NoNode.because(format!(
            "the master ({master}) and one container ({task}) can never run at the same time: the \
             only node that can hold them has {node}"
        )))
    }

    pub(super) fn add_to_scheduler(
        &mut self,
        id: AppId,
        record: &AppRecord,
        submission: &Submission,
    ) -> Result<AppKey, Refusal> {
        let key = self.live_apps.insert(id);
        let AppRecord { user, queue, priority, .. } = record;
        let expected = &submission.expected_asks;
        let spec = AppSpec { id, user, queue, priority: *priority, expected };
        self.scheduler.add_app(key, spec).inspect_err(|_| {
            self.live_apps.remove(key);
        })?;
        *self.live_apps_of.entry(user.clone()).or_default() += 1;
        Ok(key)
    }

    pub(super) fn insert_app(&mut self, id: AppId, app: Box<App>) {
        self.last_app = self.last_app.max(id);
        self.submitted.insert(app.submission_key(), id);
        self.apps.insert(id, app);
        self.app_ids.insert(id);
    }

    pub(super) fn app_mut(&mut self, id: AppId) -> &mut App {
        self.apps.get_mut(&id).expect("the app is known")
    }

    pub(super) fn accept(&mut self, id: AppId) {
        let AppRecord { user, queue, .. } = &self.apps[&id].record;
        self.log(format!("app {id} of {user} was accepted into {queue}"));
        self.end_reservation(id);
        self.totals.apps_submitted += 1;
        for call in self.take_submitters(id) {
            self.reply(call, Ok(Reply::Accepted(id)));
        }
    }

    /// Undoes a submission that the store did not confirm. Should the write land after all, it is
    /// deleted by this leader or run by the next, and its key still gives one app at most.
    pub(super) fn take_back(&mut self, id: AppId, trouble: &str) {
        for call in self.take_submitters(id) {
            let message = format!(
                "the store has not confirmed the submission, so the app may or may not run; \
                 submitting with the same key is safe: {trouble}"
            );
            self.reply(call, Err(Status::unavailable(message)));
        }
        self.remove_from_scheduler(id, Phase::Ending { master: None });
        // Its master has not started, and the next leader must not take this end for a failure.
        for key in self.apps[&id].containers.clone() {
            self.stop(key, Cause::NotStarted, "its app was not accepted");
        }
        self.forget_app(id);
    }

    fn take_submitters(&mut self, id: AppId) -> Vec<CallId> {
        let live = self.app_mut(id).live_mut();
        mem::take(&mut live.expect("an app cannot end before it is accepted").submitters)
    }

    /// Decides the app's outcome. `master` is the container of the master that gave it.
    pub(super) fn finish(&mut self, id: AppId, mut outcome: Outcome, master: Option<ContainerId>) {
        check::cut_outcome(&mut outcome);
        let app = self.app_mut(id);
        let wanted = app.live().map_or(0, |live| live.submission.master_exit_ms);
        app.master_exit = Duration::from_millis(wanted).min(LONGEST_EXIT);
        self.totals.count_outcome(outcome.result());
        self.remove_from_scheduler(id, Phase::Ending { master });
        let now = self.now;
        let app = self.app_mut(id);
        let verb = match outcome.result() {
            outcome::Result::Succeeded => "succeeded",
            outcome::Result::Killed => "was killed",
            outcome::Result::Failed | outcome::Result::Unknown => "failed",
        };
        app.note(now, format!("the app {verb}"), false);
        app.record.master = None;
        app.record.ended_ms = Some(now.unix_ms);
        if let Some(attempt) = app.record.attempts.last_mut() {
            attempt.ended_ms.get_or_insert(now.unix_ms);
        }
        app.record.outcome = Some(outcome);
        app.forget_contact();
        self.journal.store(Dirty::App(id), Then::AnnounceEnd(id));
        self.log(format!("app {id} {verb}"));
    }

    fn remove_from_scheduler(&mut self, id: AppId, next: Phase) {
        self.drop_asks(id);
        if let Phase::Live(live) = mem::replace(&mut self.app_mut(id).phase, next) {
            self.scheduler.remove_app(live.key);
            self.live_apps.remove(live.key);
            let user = &self.apps[&id].record.user;
            match self.live_apps_of.get_mut(user) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.live_apps_of.remove(user)),
            }
        }
    }

    pub(super) fn announce_end(&mut self, id: AppId) {
        let app = self.app_mut(id);
        let master = app.master();
        app.phase = Phase::Ended { master };
        self.stop_containers_of(id, "its app has ended", |container| Some(container.id) != master);
        if master.is_some() {
            if let Some(news) = self.news_for(id) {
                news.rest.finished = true;
            }
            let exit_by = self.now.uptime + self.time_to_exit(id);
            self.deadlines.set(Timer::Master(id), exit_by);
        } else {
            self.dismiss_master(id, "the app has ended");
        }
        self.watches.hurry(id);
        self.tell_nodes_if_over(id);
        self.ended_apps.push_back(id);
        self.prune();
    }

    pub(super) fn time_to_exit(&self, id: AppId) -> Duration {
        self.settings.timeouts.master_exit.max(self.apps[&id].master_exit)
    }

    pub(super) fn tell_nodes_if_over(&mut self, id: AppId) {
        let Some(app) = self.apps.get(&id).filter(|app| app.is_over()) else { return };
        for stream in app.nodes.iter().filter_map(|&node| self.nodes[node].stream()) {
            self.orders.entry(stream).or_default().ended_apps.push(id.0);
        }
        self.watches.hurry(id);
    }

    /// Forgets the oldest finished apps beyond the limit, which the history has not taken in time.
    pub(super) fn prune(&mut self) {
        while self.ended_apps.len() > self.settings.limits.finished_apps {
            let oldest = self.ended_apps.pop_front().expect("the list is not empty");
            self.stop_containers_of(oldest, "its app has ended", |_| true);
            self.let_go(oldest);
            self.dropped_apps += 1;
        }
    }

    /// Forgets an app that has ended.
    pub(super) fn let_go(&mut self, id: AppId) {
        self.dismiss_master(id, "the app has ended");
        self.send_last_status(id);
        self.forget_app(id);
    }

    fn forget_app(&mut self, id: AppId) {
        let app = self.apps.remove(&id).expect("the app is known");
        self.app_ids.remove(&id);
        self.ended_containers -= app.past.len();
        self.submitted.remove(&app.submission_key());
        self.journal.mark(Dirty::App(id));
    }

    pub(super) fn stop_containers_of(
        &mut self,
        id: AppId,
        why: &str,
        chosen: impl Fn(&Container) -> bool,
    ) {
        let held = self.apps[&id].containers.iter().copied();
        for key in held.filter(|&key| chosen(&self.containers[key])).collect::<Vec<_>>() {
            self.stop(key, Cause::Cancelled, why);
        }
    }
}
