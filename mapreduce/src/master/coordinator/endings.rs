//! What the end of a run means: for its task, for the task's other runs, and for the job.

use std::collections::BTreeMap;

use clew_client::master::{Controls, RetryPolicy, Verdict};
use clew_proto::{
    ContainerId, plural,
    v1::{Exit, Failure, exit::Cause},
};

use super::{Chore, Coordinator, Running};
use crate::{counters::JOB, proto::Run};

/// A map whose output is lost more often than this fails the job.
const LOSSES: u32 = 10;
/// Retries past this many are counted, but not told one by one.
const RETRY_NOTICES: u64 = 20;

impl Coordinator {
    pub(super) fn run_ended(
        &mut self,
        session: &mut impl Controls,
        container: ContainerId,
        exit: Exit,
    ) {
        let Some(run) = self.take_run(container) else { return };
        let worker = self.workers.get_mut(&container).expect("it had a run");
        worker.first_task.take_if(|_| exit.cause() != Cause::NotStarted);
        worker.closing |= exit.blameless() || exit.cause() == Cause::LaunchFailed;
        self.idle.insert(container);
        self.usage.add_run(&exit);
        if !(exit.succeeded() && run.report.finished) {
            return self.fall_short(session, run, exit);
        }
        self.usual[self.plan.kind(run.task) as usize].note(session.now() - run.began);
        self.backlog.remove(&self.plan, run.task);
        for other in self.histories[&run.task].runs.clone() {
            self.call_off(session, other);
        }
        match self.plan.part(run.task) {
            Some(part) => self.chores.push(Chore::Publish { part, run: Box::new(run) }),
            None => self.succeed(session, run),
        }
    }

    pub(super) fn succeed(&mut self, session: &mut impl Controls, run: Running) {
        self.histories.entry(run.task).or_default().backed_up = false;
        match self.ledger.finish(&self.plan, &run.node, &run.report) {
            Err(error) => self.fail(session, error.to_string(), None),
            Ok(false) => {}
            Ok(true) => {
                let Some(split) = self.plan.split(run.task) else { return };
                let rack = self.plan.splits.racks.get(&run.node.name);
                let place = if split.nodes.contains(&run.node.name) {
                    "node-local maps"
                } else if rack.is_some_and(|rack| split.racks.contains(rack)) {
                    "rack-local maps"
                } else {
                    "other maps"
                };
                self.ledger.counters.note(JOB, place, 1);
            }
        }
    }

    /// A run has ended, or been given up, without its task being done.
    pub(super) fn fall_short(&mut self, session: &mut impl Controls, run: Running, mut exit: Exit) {
        let Running { task, node, report, .. } = run;
        self.discard(task, report.ticket);
        if !report.lost.is_empty() {
            self.rerun_maps(session, report.lost);
        } else {
            if exit.succeeded() {
                exit = Exit {
                    detail: "it is not a clew-mapreduce Program, or ended before its work did"
                        .into(),
                    ..Exit::exited(1)
                };
            }
            self.judge(session, task, &node.name, exit);
        }
        let history = self.histories.entry(task).or_default();
        if history.runs.is_empty() {
            history.backed_up = false;
            self.backlog.remove(&self.plan, task);
            self.backlog.add_away_from(&self.plan, task, history.tries.failed_on.clone());
        }
    }

    pub(super) fn judge(&mut self, session: &mut impl Controls, task: u64, node: &str, exit: Exit) {
        let policy =
            RetryPolicy { retries: self.plan.job.attempts.saturating_sub(1), grow_to_mib: None };
        let (tries, name) =
            (&mut self.histories.entry(task).or_default().tries, self.plan.describe(task));
        if tries.judge(policy, &exit, node, 0) == Verdict::Failed {
            let (node, tries) = (node.to_owned(), tries.failures + tries.failed_launches);
            self.usage.failed += 1;
            return self.fail(
                session,
                format!("{name} failed"),
                Some(Failure { task: Some(task), node, exit: Some(exit), tries }),
            );
        }
        match exit.cause() {
            Cause::NotStarted => {}
            Cause::LaunchFailed => self.backlog.shun(node),
            _ => {
                self.ledger.note_retry();
                if self.ledger.retries() <= RETRY_NOTICES {
                    session.notice(format!("{name} on {node} {exit}; running it again"));
                }
            }
        }
    }

    fn rerun_maps(&mut self, session: &mut impl Controls, lost: Vec<Run>) {
        let mut nodes = BTreeMap::<String, u64>::new();
        for run in lost {
            let Some(node) = self.ledger.lose(&self.plan, run) else { continue };
            let history = self.histories.entry(run.task).or_default();
            history.losses += 1;
            if history.losses > LOSSES {
                return self.fail(
                    session,
                    format!(
                        "reducers could not fetch map {}'s output from {node}, {LOSSES} times",
                        run.task
                    ),
                    None,
                );
            }
            self.backlog.add_away_from(&self.plan, run.task, vec![node.clone()]);
            *nodes.entry(node).or_default() += 1;
        }
        for (node, maps) in nodes {
            self.ledger.counters.note(JOB, "maps whose output was lost", maps);
            session.notice(format!(
                "the output of {} on {node} is lost; making it again",
                plural(maps, "map")
            ));
        }
    }
}
