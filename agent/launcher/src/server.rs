//! The thread that takes the NodeManager's orders and sends it the news.

use std::{
    collections::BTreeMap,
    io,
    os::unix::net::{UnixListener, UnixStream},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use clew_proto::{
    AppId, ContainerId,
    v1::{
        ContainerUsage, Launch, LauncherHello, Stop, UsageReport, exit::Cause,
        launcher_event::Event, launcher_order::Order,
    },
};

use crate::{
    app_dir,
    connection::Connection,
    node::Node,
    runner::Handle,
    wake::{poll, readable, readable_if},
};

/// How long our last news may wait for a NodeManager that does not read.
const FAREWELL: Duration = Duration::from_secs(1);
/// Between attempts to accept, when we are out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// A call that the server's loop makes at intervals, for as long as it turns.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub interval: Duration,
    pub beat: fn(),
}

pub struct Server {
    node: Arc<Node>,
    listener: UnixListener,
    connection: Option<Connection>,
    containers: BTreeMap<ContainerId, Handle>,
    epoch: u64,
    closing: bool,
}

impl Server {
    pub fn new(node: Arc<Node>, listener: UnixListener) -> Self {
        let containers = BTreeMap::new();
        Self { node, listener, connection: None, containers, epoch: 0, closing: false }
    }

    /// Serves until `signals` is readable, and then until every container has ended.
    pub fn serve(mut self, signals: &UnixStream, pulse: Option<Pulse>) {
        let mut next_beat = Instant::now();
        while !self.closing || self.containers.values().any(|it| !it.container.ledger().ended()) {
            if let Some(pulse) = pulse.filter(|_| next_beat <= Instant::now()) {
                (pulse.beat)();
                next_beat = Instant::now() + pulse.interval;
            }
            self.turn(signals, pulse.map(|_| next_beat));
        }
        let deadline = Instant::now() + FAREWELL;
        self.queue_news();
        while let Some(connection) = &mut self.connection
            && connection.flush().is_ok()
            && !connection.is_flushed()
            && Instant::now() < deadline
            && connection.receive().is_ok()
        {
            poll([connection.interest()], Some(deadline));
        }
    }

    fn turn(&mut self, signals: &UnixStream, deadline: Option<Instant>) {
        let outbox = &self.node.outbox;
        let peer = self.connection.as_ref().map(Connection::interest);
        let peer = peer.unwrap_or(readable_if(false, &self.listener));
        let signals = readable_if(!self.closing, signals);
        let [signalled, called, spoken, rung] = poll(
            [signals, readable(&self.listener), peer, readable(&outbox.bell)],
            self.news_due().into_iter().chain(deadline).min(),
        );
        if rung {
            outbox.bell.clear();
        }
        if signalled {
            self.close();
        }
        if let Err(error) = self.converse(spoken) {
            tracing::info!("lost the NodeManager: {error}");
            self.connection = None;
        }
        if called {
            self.accept();
        }
    }

    /// News is gathered only once all earlier news has gone. While we close we must see each end,
    /// with or without a NodeManager to tell.
    fn news_due(&self) -> Option<Instant> {
        let wanted = self.closing || self.connection.as_ref().is_some_and(Connection::is_flushed);
        self.node.outbox.due().filter(|_| wanted)
    }

    fn converse(&mut self, spoken: bool) -> io::Result<()> {
        if spoken && let Some(connection) = &mut self.connection {
            connection.receive()?.into_iter().try_for_each(|order| self.obey(order))?;
        }
        if self.news_due().is_some_and(|due| due <= Instant::now()) {
            self.queue_news();
        }
        self.connection.as_mut().map_or(Ok(()), Connection::flush)
    }

    fn queue_news(&mut self) {
        let mail = self.node.outbox.take();
        let Some(connection) = &mut self.connection else { return };
        let running = |id| self.containers.get(id).is_some_and(|it| !it.container.ledger().idle());
        let usage = mail.usage.iter().filter(|(id, _)| running(*id));
        let containers: Vec<_> = usage
            .map(|(id, &usage)| ContainerUsage { container: id.0, usage: Some(usage) })
            .collect();
        if !containers.is_empty() {
            connection.queue(Event::Usage(UsageReport { containers }));
        }
        for handle in mail.containers.iter().filter_map(|id| self.containers.get(id)) {
            handle.container.news().for_each(|event| connection.queue(event));
        }
    }

    fn accept(&mut self) {
        let admitted = self.listener.accept().inspect_err(|_| thread::sleep(ACCEPT_PAUSE));
        let mut connection =
            match admitted.and_then(|(stream, _)| Connection::admit(stream, self.node.keeper)) {
                Ok(connection) => connection,
                Err(error) => return tracing::warn!("refused a connection: {error}"),
            };
        for handle in self.containers.values() {
            handle.container.snapshot().for_each(|event| connection.queue(event));
        }
        let enforcement = Some(self.node.tracker.enforcement());
        let app_dirs = app_dir::list(&self.node.dir);
        connection.queue(Event::Hello(LauncherHello { enforcement, epoch: self.epoch, app_dirs }));
        self.connection = Some(connection);
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        let find = |container| self.containers.get(&ContainerId(container)).into_iter();
        match order {
            Order::Launch(launch) => self.launch(launch),
            Order::Run(run) => {
                if let Some(handle) = find(run.container).next() {
                    handle.run(run.tasks).map_err(|_| {
                        io::Error::other(format!("it sent {} too many tasks", handle.container.id))
                    })?;
                }
            }
            Order::Recall(container) => find(container).for_each(|it| it.container.recall()),
            Order::Acknowledge(seen) => {
                find(seen.container)
                    .for_each(|it| it.container.ledger().acknowledge(seen.outcomes));
            }
            Order::Stop(stop) => find(stop.container).for_each(|it| it.stop(stop.clone())),
            Order::DropSegment(at) => find(at.container).for_each(|it| it.drop_segment(at.segment)),
            Order::Forget(container) => {
                if find(container).any(|it| it.container.ledger().ended()) {
                    self.containers.remove(&ContainerId(container));
                    self.node.outbox.withdraw(ContainerId(container));
                }
            }
            Order::Epoch(epoch) => self.epoch = self.epoch.max(epoch),
            Order::Retire(app) => app_dir::remove(&self.node.dir, AppId(app)),
        }
        Ok(())
    }

    fn launch(&mut self, launch: Launch) {
        let Some(id) = launch.grant.as_ref().map(|grant| ContainerId(grant.container)) else {
            return tracing::warn!("ignored a launch that has no grant");
        };
        let handle = self.containers.entry(id).or_insert_with(|| Handle::start(&self.node, launch));
        if self.closing {
            handle.stop(shutdown());
        }
    }

    fn close(&mut self) {
        tracing::info!("stopping");
        self.closing = true;
        self.containers.values().for_each(|handle| handle.stop(shutdown()));
    }
}

fn shutdown() -> Stop {
    let detail = "the node's launcher was stopped".into();
    Stop { cause: Cause::NodeLost.into(), detail, ..Default::default() }
}
