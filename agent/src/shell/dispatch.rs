//! The loop that feeds the core and carries out its effects.

use std::{collections::BTreeMap, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use clew_proto::{
    ContainerId, Now,
    v1::{ContainerNews, Exit, File, NodeCensus, NodeReport},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::AbortHandle,
    time::{Instant, sleep},
};
use tonic::{Code, Status};
use tracing::{debug, info, warn};

use super::{INBOX, Inbox, Milestones, launcher};
use crate::{
    accounts::Accounts,
    files::Cache,
    logs::Library,
    node::{Effect, Errand, Event, Node, Prepared, StreamId},
};

/// An event, or the sending side of a new connection, which comes ahead of that connection's events.
#[allow(clippy::large_enum_variant, reason = "events are the frequent ones")]
pub(super) enum Input {
    Event(Event),
    Launcher(launcher::Outbox),
    Leader(LeaderLine),
    Master(StreamId, MasterLine),
    /// One input, so that a caller who gives up half way leaves no line behind.
    Errand(Errand, MasterLine),
    Census(oneshot::Sender<NodeCensus>),
}

pub(super) struct LeaderLine {
    /// Unbounded, as the core hangs up on a leader that has not answered for three heartbeats.
    pub reports: mpsc::UnboundedSender<NodeReport>,
    pub hang_up: oneshot::Sender<String>,
}

pub(super) type MasterLine = mpsc::Sender<Result<ContainerNews, Status>>;

pub(super) struct Shell {
    node: Node,
    accounts: Accounts,
    cache: Arc<Cache>,
    library: Library,
    inbox: Inbox,
    milestones: Arc<Milestones>,
    launcher: Option<launcher::Outbox>,
    leader: Option<LeaderLine>,
    masters: BTreeMap<StreamId, MasterLine>,
    preparations: BTreeMap<ContainerId, AbortHandle>,
}

impl Shell {
    pub fn new(
        node: Node,
        accounts: Accounts,
        cache: Arc<Cache>,
        library: Library,
        inbox: Inbox,
        milestones: Arc<Milestones>,
    ) -> Self {
        Self {
            node,
            accounts,
            cache,
            library,
            inbox,
            milestones,
            launcher: None,
            leader: None,
            masters: BTreeMap::new(),
            preparations: BTreeMap::new(),
        }
    }

    pub async fn run(mut self, mut inputs: mpsc::Receiver<Input>) -> Infallible {
        let (mut batch, mut alarm) = (Vec::new(), pin!(sleep(Duration::ZERO)));
        let (mut armed_for, mut serving) = (None, false);
        loop {
            tokio::select! {
                // What a peer has said counts before its silence does.
                biased;
                _ = inputs.recv_many(&mut batch, INBOX) => {}
                () = &mut alarm, if armed_for.is_some() => armed_for = None,
            }
            let now = Now::real();
            batch.drain(..).for_each(|input| self.take(now, input));
            self.node.flush(now);
            self.act(now);
            self.launcher.iter_mut().for_each(launcher::Outbox::flush);

            if !serving && self.node.is_ready() {
                serving = true;
                self.milestones.caught_up.notify_one();
            }
            if let Some(deadline) = self.node.deadline().filter(|&at| armed_for != Some(at)) {
                alarm.as_mut().reset(Instant::now() + deadline.saturating_sub(now.uptime));
                armed_for = Some(deadline);
            }
        }
    }

    fn take(&mut self, now: Now, input: Input) {
        match input {
            Input::Launcher(outbox) => self.launcher = Some(outbox),
            Input::Leader(line) => self.leader = Some(line),
            Input::Master(stream, line) => drop(self.masters.insert(stream, line)),
            Input::Errand(errand, line) => {
                let stream = Inbox::next_stream();
                self.masters.insert(stream, line);
                self.node.handle(now, Event::Errand { stream, errand });
                self.act(now);
                self.masters.remove(&stream);
            }
            Input::Census(answer) => drop(answer.send(self.node.census())),
            Input::Event(event) => {
                if let Event::MasterLost(stream) = event {
                    self.masters.remove(&stream);
                }
                self.node.handle(now, event);
                // Before the next input, which may replace the connection that an effect is for.
                self.act(now);
            }
        }
    }

    /// A message to a connection that has just broken is dropped; the core hears of the break.
    fn act(&mut self, now: Now) {
        while let Some(effect) = self.node.next_effect() {
            match effect {
                Effect::Launcher(order) => {
                    if let Some(outbox) = &mut self.launcher {
                        outbox.push(order);
                    }
                }
                Effect::Report(report) => {
                    if let Some(line) = &self.leader {
                        line.reports.send(report).ok();
                    }
                }
                Effect::Joined { epoch } => {
                    info!(epoch, "joined the cluster");
                    self.milestones.joined.notify_one();
                }
                Effect::HangUp(reason) => {
                    self.leader.take().map(|line| line.hang_up.send(reason));
                }
                Effect::News(stream, news) => self.tell(now, stream, news),
                Effect::Dismiss { stream, code, reason } => self.dismiss(stream, code, reason),
                Effect::Opened { identity, user, links } => {
                    debug!(app = %identity.app, container = %identity.container, user, "opened");
                    self.cache.pin_links(identity.container, &links);
                    self.library.opened(identity, &user);
                }
                Effect::Prepare { container, user, files } => self.prepare(container, user, files),
                Effect::Closed(identity) => {
                    debug!(app = %identity.app, container = %identity.container, "ended");
                    self.preparations.remove(&identity.container).inspect(|task| task.abort());
                    self.cache.release(identity.container);
                    self.library.closed(identity);
                }
                Effect::LogGrew(identity) => self.library.grew(identity),
                Effect::LogCut(identity) => self.library.cut(identity),
                Effect::Retire(app) => self.library.retire(app),
            }
        }
    }

    fn tell(&mut self, now: Now, stream: StreamId, news: ContainerNews) {
        // The last place in the queue is kept for the status that ends the stream.
        match self.masters.get(&stream).filter(|line| line.capacity() > 1) {
            Some(line) => drop(line.try_send(Ok(news))),
            None => {
                self.dismiss(stream, Code::Unavailable, "the master fell far behind".to_owned());
                self.node.handle(now, Event::MasterLost(stream));
            }
        }
    }

    fn dismiss(&mut self, stream: StreamId, code: Code, reason: String) {
        if let Some(line) = self.masters.remove(&stream) {
            info!(reason, "ended a master's stream");
            line.try_send(Err(Status::new(code, reason))).ok();
        }
    }

    fn prepare(&mut self, container: ContainerId, user: String, files: Vec<File>) {
        let (lookup, cache) = (self.accounts.look_up(&user), Arc::clone(&self.cache));
        let inbox = self.inbox.clone();
        cache.pin_files(container, &user, &files);
        let work = async move {
            let account = lookup.account().await?;
            let links = cache.fetch(&user, account.uid, &files).await?;
            Ok::<_, Exit>(Prepared { account, links })
        };
        let task = tokio::spawn(async move {
            let prepared = work.await.inspect_err(|exit| warn!("container {container} {exit}"));
            inbox.send(Event::Prepared(container, prepared)).await;
        });
        self.preparations.insert(container, task.abort_handle());
    }
}
