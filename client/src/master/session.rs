//! A master's whole dealings with the cluster, without sockets or a clock.

use std::{collections::BTreeSet, mem, time::Duration};

use clew_proto::{
    AppId, ContainerId, Now,
    limits::Invalid,
    v1::{
        Ask, Command, Exit, Grant, MasterNews, MasterWelcome, Outcome, Progress, SignedGrant, Task,
        exit::Cause,
    },
};
use prost::Message as _;

use super::{
    Event, Input, Message,
    checkpoints::{Checkpoints, Saved},
    container::{Container, Release, View},
    holdings::Holdings,
    uplink::Uplink,
};

/// What a master begins with.
#[derive(Clone, Debug)]
pub struct Start {
    pub app: AppId,
    pub attempt: u32,
    /// The submission's `master_input`.
    pub input: Vec<u8>,
    /// What an earlier attempt last gave to [`Session::checkpoint`].
    pub checkpoint: Option<Vec<u8>>,
}

pub struct Session {
    now: Duration,
    uplink: Uplink,
    holdings: Holdings,
    checkpoints: Checkpoints,
    /// Containers with [`Release::Wanted`].
    releasing: BTreeSet<ContainerId>,
    start: Option<Result<Start, Invalid>>,
    started: bool,
    finished: bool,
}

impl Default for Session {
    fn default() -> Self {
        Self {
            now: Duration::ZERO,
            uplink: Uplink::new(),
            holdings: Holdings::default(),
            checkpoints: Checkpoints::default(),
            releasing: BTreeSet::new(),
            start: None,
            started: false,
            finished: false,
        }
    }
}

/// What a master does. Nothing is sent until it next waits for events.
impl Session {
    /// The time of the latest events, on a clock that never runs backwards.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// Some containers of an earlier attempt are still to be adopted, so tasks that look unfinished
    /// may be running.
    pub fn recovering(&self) -> bool {
        self.holdings.recovering()
    }

    /// Asks for `ask.total` containers beyond those already granted, in place of whatever the ask
    /// with this id still waited for.
    pub fn want(&mut self, ask: Ask) {
        self.uplink.want(ask);
    }

    /// Turns a grant into a container whose tasks run `command`.
    pub fn open(&mut self, container: ContainerId, command: Command) {
        if let Some(container) = self.holdings.touch(container) {
            container.open(command);
        }
    }

    /// Queues tasks, which run one after another. A container that has ended ignores them.
    pub fn run(&mut self, container: ContainerId, tasks: impl IntoIterator<Item = Task>) {
        if let Some(container) = self.holdings.touch(container).filter(|container| !container.ended)
        {
            container.run(tasks);
        }
    }

    /// How many more tasks the container's agent would take now. More wait in the master.
    pub fn room(&self, container: ContainerId) -> usize {
        self.holdings
            .containers
            .get(&container)
            .filter(|container| !container.ended)
            .map_or(0, Container::room)
    }

    /// Takes back the tasks that wait behind the running one. They end as `NotStarted`.
    pub fn recall(&mut self, container: ContainerId) {
        if let Some(container) = self.holdings.touch(container) {
            container.recall = true;
        }
    }

    /// Gives a container back, and stops what runs in it.
    pub fn release(&mut self, id: ContainerId) {
        if let Some(container) =
            self.holdings.touch(id).filter(|container| container.release == Release::No)
        {
            container.release = Release::Wanted;
            self.releasing.insert(id);
            if container.settled < container.received {
                self.checkpoints.hurry(self.now);
            }
            if container.view == View::Nothing {
                self.holdings.end(id, Exit::new(Cause::Cancelled, "the master released it"));
            }
        }
    }

    pub fn progress(&mut self, progress: Progress) {
        self.uplink.progress(self.now, progress);
    }

    /// Adds to the app's recent events, which its follower sees.
    pub fn notice(&mut self, text: impl Into<String>) {
        self.uplink.notice(text.into());
    }

    /// Stores `state` for the next attempt if it is time to. Call it after every batch of events,
    /// with a state that reflects them all. The next attempt is told of every later outcome.
    pub fn checkpoint(&mut self, state: impl FnOnce() -> Vec<u8>) {
        self.checkpoints.used = true;
        if self.checkpoint_due().is_some_and(|due| due <= self.now) {
            let containers = self.holdings.containers.values();
            let saved = Saved {
                data: state(),
                received: containers
                    .map(|container| (container.id.0, container.received))
                    .collect(),
                ..Saved::default()
            };
            self.uplink.checkpoint(self.checkpoints.take(saved));
        }
    }

    /// Ends the app. Events stop once the outcome is durable.
    pub fn finish(&mut self, outcome: Outcome) {
        self.uplink.finish(outcome);
    }
}

/// What a shell does: `receive` all that has come, hand the `events` to the master, `flush`, and
/// sleep until more comes or the `deadline` passes.
impl Session {
    pub fn receive(&mut self, now: Now, input: Input) {
        self.now = now.uptime;
        match input {
            Input::Leader(news) => self.news(news),
            Input::LeaderDown => self.uplink.down(self.now),
            Input::Node(node, news) => self.holdings.news(&node, news),
            Input::NodeDown(node) => self.holdings.down(self.now, &node),
        }
    }

    /// Given once, when the leader first welcomes the master.
    pub fn start(&mut self) -> Option<Result<Start, Invalid>> {
        self.start.take()
    }

    pub fn events(&mut self, now: Now) -> Vec<Event> {
        self.now = now.uptime;
        self.holdings.expire(self.now);
        if !self.holdings.events.is_empty() {
            self.checkpoints.soon(self.now);
        }
        mem::take(&mut self.holdings.events)
    }

    pub fn flush(&mut self) -> Vec<Message> {
        if !self.checkpoints.used {
            self.holdings.settle_touched();
        }
        self.releasing.retain(|id| {
            let container = self.holdings.containers.get_mut(id);
            let ready =
                container.as_ref().is_none_or(|container| container.settled >= container.received);
            if ready {
                container.into_iter().for_each(|container| container.release = Release::Sent);
                self.uplink.release(id.0);
            }
            !ready
        });
        self.holdings.unwanted.drain(..).for_each(|container| self.uplink.release(container));

        let mut out = Vec::new();
        self.holdings.flush(self.now, &mut out);
        out.extend(self.uplink.flush(self.now, || self.holdings.registration()));
        out
    }

    /// On the clock of [`Now::uptime`].
    pub fn deadline(&self) -> Duration {
        let events = (!self.holdings.events.is_empty()).then_some(self.now);
        [events, self.holdings.deadline(), self.checkpoint_due()]
            .into_iter()
            .flatten()
            .fold(self.uplink.deadline(), Ord::min)
    }

    /// The app's outcome is durable, and the master should exit.
    pub fn is_finished(&self) -> bool {
        self.finished
    }
}

impl Session {
    fn checkpoint_due(&self) -> Option<Duration> {
        // A master that has finished takes no more, so one that stayed due would keep it awake.
        let wanted = self.uplink.is_up() && !self.uplink.is_finishing() && !self.recovering();
        self.checkpoints.due().filter(|_| wanted)
    }

    fn news(&mut self, news: MasterNews) {
        let inheriting = news.welcome.is_some() && !self.started;
        if let Some(welcome) = news.welcome {
            self.welcome(welcome);
        }
        self.uplink.heard(self.now);
        news.grants.into_iter().for_each(|signed| self.grant(signed));
        for grant in news.found {
            let id = ContainerId(grant.container);
            if inheriting {
                self.holdings.inherit(grant.node.unwrap_or_default(), Some(id));
            } else if !self.holdings.knows(id) {
                self.uplink.release(id.0);
            }
        }
        for id in news.preempting.iter().map(|notice| ContainerId(notice.container)) {
            self.holdings.warn(id);
        }
        for end in news.ended {
            self.holdings.doom(self.now, ContainerId(end.container), end.exit.unwrap_or_default());
        }
        news.lost_nodes.iter().for_each(|node| self.holdings.lose(self.now, node));
        for refusal in news.refused {
            self.uplink.refused(refusal.ask);
            self.holdings.events.push(Event::Refused { ask: refusal.ask, reason: refusal.reason });
        }
        for (id, outcomes) in
            news.checkpointed.map(|serial| self.checkpoints.stored(serial)).unwrap_or_default()
        {
            if let Some(container) = self.holdings.touch(ContainerId(id)) {
                container.settled = outcomes;
            }
        }
        self.finished |= news.finished;
    }

    fn welcome(&mut self, welcome: MasterWelcome) {
        self.uplink.welcome(self.now, Duration::from_millis(welcome.heartbeat_ms));
        self.checkpoints.start_over(self.now);
        let released = self
            .holdings
            .containers
            .values()
            .filter(|container| container.release == Release::Sent);
        released.for_each(|container| self.uplink.release(container.id.0));
        if mem::replace(&mut self.started, true) {
            return;
        }
        welcome.nodes.into_iter().for_each(|node| self.holdings.inherit(node, None));
        let saved = welcome.checkpoint.as_deref().map(Saved::read).transpose();
        self.start = Some(saved.map(|saved| {
            let checkpoint = saved.map(|saved| {
                self.holdings.inheritance.received = saved.received;
                saved.data
            });
            Start {
                app: AppId(welcome.app),
                attempt: welcome.attempt,
                input: welcome.input,
                checkpoint,
            }
        }));
    }

    fn grant(&mut self, signed: SignedGrant) {
        // TLS has shown that it comes from the leader, which encoded it.
        let Ok(grant) = Grant::decode(signed.grant.as_slice()) else { return };
        self.uplink.granted(grant.ask);
        self.holdings.insert(Container::granted(&grant, signed), &grant);
        self.holdings.events.push(Event::Granted(ContainerId(grant.container), grant));
    }
}
