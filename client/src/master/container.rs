//! One container as its master knows it: the tasks given to it, and how much of that the agent has.

use std::collections::VecDeque;

use clew_proto::{
    ContainerId,
    limits::{UNACKNOWLEDGED_OUTCOMES, UNFINISHED_TASKS},
    v1::{
        Acknowledgement, Command, ContainerOrders, Exit, Grant, OpenContainer, RunTasks,
        SignedGrant, Task, TaskLedger, exit::Cause,
    },
};

use super::Event;

pub(super) struct Container {
    pub id: ContainerId,
    pub node: String,
    /// Kept until the agent shows that it has the container.
    opening: Option<OpenContainer>,
    pub view: View,
    /// Those without an outcome, of which the agent has been sent the first `sent`.
    tasks: VecDeque<Task>,
    sent: usize,
    /// How many had been sent when the agent last turned out to lack some. It may have lost them
    /// with its launcher, after the first had started.
    once_sent: usize,
    /// Counts of outcomes: told to the master, safe to forget, and acknowledged to the agent.
    pub received: u64,
    pub settled: u64,
    acknowledged: u64,
    pub recall: bool,
    pub release: Release,
    pub ended: bool,
}

/// What the agent knows of the container.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Nothing,
    /// All that was sent, once the stream has delivered it.
    InStep,
    /// A stream broke. The next snapshot will tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Release {
    No,
    /// Held back until its outcomes are in a checkpoint: a later attempt would not look for them.
    Wanted,
    Sent,
}

impl Container {
    pub fn granted(grant: &Grant, signed: SignedGrant) -> Self {
        let opening = Some(OpenContainer { grant: Some(signed), command: None });
        Self { opening, view: View::Nothing, ..Self::adopted(grant, 0, &[]) }
    }

    pub fn adopted(grant: &Grant, received: u64, tasks: &[u64]) -> Self {
        Self {
            id: ContainerId(grant.container),
            node: grant.node.clone().unwrap_or_default().name,
            opening: None,
            view: View::Unknown,
            tasks: tasks.iter().map(|&index| Task { index, ..Task::default() }).collect(),
            sent: 0,
            once_sent: 0,
            received,
            settled: received,
            acknowledged: 0,
            recall: false,
            release: Release::No,
            ended: false,
        }
    }

    pub fn open(&mut self, command: Command) {
        if let Some(opening) = &mut self.opening {
            opening.command.get_or_insert(command);
        }
    }

    /// How many more tasks the agent would take.
    pub fn room(&self) -> usize {
        self.capacity().saturating_sub(self.tasks.len())
    }

    /// How many unfinished tasks the agent would hold.
    fn capacity(&self) -> usize {
        let unacknowledged = self.received.saturating_sub(self.acknowledged) as usize;
        UNFINISHED_TASKS.min(UNACKNOWLEDGED_OUTCOMES.saturating_sub(unacknowledged))
    }

    pub fn run(&mut self, tasks: impl IntoIterator<Item = Task>) {
        self.tasks.extend(tasks);
    }

    /// Takes the outcomes that are new.
    pub fn take(&mut self, ledger: TaskLedger, events: &mut Vec<Event>) {
        self.opening = None;
        for (number, outcome) in (ledger.first_outcome..).zip(ledger.outcomes) {
            if number < self.received {
                continue;
            }
            self.received = number + 1;
            if let Some(at) = self.tasks.iter().position(|task| task.index == outcome.index) {
                self.tasks.remove(at);
                self.sent = self.sent.saturating_sub(1);
                self.once_sent = self.once_sent.saturating_sub(1);
                let exit = outcome.exit.unwrap_or_default();
                events.push(Event::TaskEnded { container: self.id, task: outcome.index, exit });
            }
        }
    }

    /// Tasks arrive in order, so those that the agent lacks are the last.
    pub fn resume(&mut self, ledger: TaskLedger, events: &mut Vec<Event>) {
        let unfinished = ledger.unfinished.len();
        self.acknowledged = ledger.first_outcome;
        self.take(ledger, events);
        self.rewind(View::InStep, unfinished.min(self.tasks.len()));
    }

    /// The agent does not have the container. Says whether it can still be opened.
    pub fn start_over(&mut self) -> bool {
        self.rewind(View::Nothing, 0);
        self.opening.is_some() && self.release == Release::No
    }

    fn rewind(&mut self, view: View, sent: usize) {
        (self.view, self.once_sent, self.sent) = (view, self.once_sent.max(self.sent), sent);
    }

    pub fn end(&mut self, exit: Exit, events: &mut Vec<Event>) {
        if std::mem::replace(&mut self.ended, true) {
            return;
        }
        let maybe_ran = exit.cause() == Cause::NodeLost && self.sent.max(self.once_sent) > 0;
        for (at, task) in self.tasks.drain(..).enumerate() {
            let exit =
                if at == 0 && maybe_ran { exit.clone() } else { Exit::new(Cause::NotStarted, "") };
            events.push(Event::TaskEnded { container: self.id, task: task.index, exit });
        }
        (self.sent, self.opening) = (0, None);
        events.push(Event::ContainerEnded(self.id, exit));
    }

    /// Whether the agent needs nothing more about it.
    pub fn is_finished(&self) -> bool {
        self.ended && (self.view != View::InStep || self.acknowledged >= self.received)
    }

    /// Adds what the agent has not been told.
    pub fn write(&mut self, orders: &mut ContainerOrders) {
        let container = self.id.0;
        if self.view == View::Nothing
            && let Some(opening) = self.opening.as_ref().filter(|opening| opening.command.is_some())
        {
            orders.open.push(opening.clone());
            self.view = View::InStep;
        }
        if self.view != View::InStep {
            return;
        }
        if self.acknowledged < self.settled {
            orders.acknowledge.push(Acknowledgement { container, outcomes: self.settled });
        }
        // Acknowledgements take effect last, so they make room only for later messages.
        let most = self.capacity().min(self.tasks.len());
        if self.sent < most {
            orders.run.push(RunTasks {
                container,
                tasks: self.tasks.range(self.sent..most).cloned().collect(),
            });
            self.sent = most;
        }
        self.acknowledged = self.acknowledged.max(self.settled);
        if std::mem::take(&mut self.recall) {
            orders.recall.push(container);
        }
    }
}

#[test]
fn a_task_that_the_agent_has_lost_is_not_said_never_to_have_started() {
    let (mut container, mut events) = (Container::adopted(&Grant::default(), 0, &[7]), Vec::new());
    container.sent = 1;
    container.start_over();
    container.end(Exit::new(Cause::NodeLost, ""), &mut events);
    assert!(matches!(&events[0], Event::TaskEnded { exit, .. } if exit.cause() == Cause::NodeLost));
}
