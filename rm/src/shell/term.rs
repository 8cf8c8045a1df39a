//! The leader's loop: feeds the core and carries out its effects.

use std::{
    collections::HashMap,
    future::pending,
    pin::{Pin, pin},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use clew_net::{TokenSigner, not_leader};
use clew_proto::Now;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tonic::Status;

use super::handle::{Answer, Input, Outlet, Sender, Sink};
use crate::{
    Timeouts,
    cluster::{CallId, Cluster, Effect, Event, Peer, Reply, StreamId},
    store::{StoreError, Writer},
};

/// Then the turn ends, however many more inputs wait.
const INPUTS_PER_TURN: usize = 256;

type Commit = Pin<Box<dyn Future<Output = Result<(), StoreError>> + Send>>;

pub struct Leadership<'a> {
    core: Cluster,
    writer: &'a Writer,
    tokens: &'a TokenSigner,
    outlets: HashMap<StreamId, Outlet>,
    calls: HashMap<CallId, Answer<Reply>>,
    /// Never completes while no commit is in flight.
    commit: Commit,
    failing: bool,
    replaced_by: Option<u64>,
    /// When any node last connected or reported.
    heard: Duration,
}

impl<'a> Leadership<'a> {
    pub fn new(core: Cluster, writer: &'a Writer, tokens: &'a TokenSigner) -> Self {
        Self {
            core,
            writer,
            tokens,
            outlets: HashMap::new(),
            calls: HashMap::new(),
            commit: Box::pin(pending()),
            failing: false,
            replaced_by: None,
            heard: Now::real().uptime,
        }
    }

    /// Leads until the term is over. Returns the highest epoch that it has heard of.
    pub async fn run(mut self, inbox: &mut mpsc::Receiver<Input>, timeouts: &Timeouts) -> u64 {
        let (writer, mut inputs) = (self.writer, Vec::new());
        let (mut deposed, mut timer) = (pin!(writer.deposed()), pin!(sleep(Duration::ZERO)));
        while self.replaced_by.is_none() {
            tokio::select! {
                biased;
                () = &mut deposed => break,
                result = &mut self.commit => self.committed(result),
                1.. = inbox.recv_many(&mut inputs, INPUTS_PER_TURN) => {}
                () = &mut timer => {}
            }
            let now = Now::real();
            inputs.drain(..).for_each(|input| self.take(now, input));
            if self.is_cut_off(now, timeouts) {
                tracing::warn!("every node has fallen silent at once; calling an election");
                break;
            }
            self.core.settle(now);
            while let Some(effect) = self.core.next_effect() {
                self.carry_out(now, effect);
            }
            let wait = self.core.next_deadline().saturating_sub(now.uptime);
            timer.as_mut().reset(Instant::now() + wait);
        }
        self.replaced_by.unwrap_or(self.core.epoch())
    }

    /// If several nodes are connected and none speaks, the fault is likelier on this side. The term
    /// then ends before any is given up, and the next leader waits for them anew.
    fn is_cut_off(&self, now: Now, timeouts: &Timeouts) -> bool {
        let mut nodes = self.outlets.values().filter(|outlet| matches!(outlet.sink, Sink::Node(_)));
        now.uptime > self.heard + timeouts.node - 2 * timeouts.heartbeat && nodes.nth(1).is_some()
    }

    fn committed(&mut self, result: Result<(), StoreError>) {
        self.commit = Box::pin(pending());
        match (&result, self.failing) {
            (Err(trouble), false) => tracing::error!("the store is failing: {trouble}"),
            (Ok(()), true) => tracing::info!("the store works again"),
            _ => {}
        }
        self.failing = result.is_err();
        self.core.handle(Now::real(), Event::Committed(result.map_err(|trouble| trouble.0)));
    }

    fn take(&mut self, now: Now, input: Input) {
        match input {
            Input::Query(query) => query(Ok(&self.core)),
            Input::Call { caller, request, answer } => {
                let call = CallId(unique());
                self.calls.insert(call, answer);
                self.core.handle(now, Event::Call { call, caller, request });
            }
            Input::Open { peer, outlet, answer } => {
                if matches!(peer, Peer::Node(_)) {
                    self.heard = now.uptime;
                }
                let opened = self.core.check_peer(&peer).map(|()| StreamId(unique()));
                if let Ok(stream) = opened {
                    self.outlets.insert(stream, outlet);
                    self.core.handle(now, Event::Opened { stream, peer });
                }
                let _ = answer.send(opened);
            }
            Input::Event(event) => {
                match &event {
                    Event::Closed(stream) => drop(self.outlets.remove(stream)),
                    Event::NodeReport { .. } => self.heard = now.uptime,
                    _ => {}
                }
                self.core.handle(now, event);
            }
        }
    }

    fn carry_out(&mut self, now: Now, effect: Effect) {
        let sink = |stream| self.outlets.get(&stream).map(|outlet| &outlet.sink);
        match effect {
            Effect::ToNode { stream, orders } => {
                if let Some(Sink::Node(sender)) = sink(stream)
                    && !send(sender, orders.seal(self.tokens))
                {
                    self.take(now, Input::Event(Event::Closed(stream)));
                }
            }
            Effect::ToMaster { stream, news } => {
                if let Some(Sink::Master(sender)) = sink(stream)
                    && !send(sender, news.seal())
                {
                    self.take(now, Input::Event(Event::Closed(stream)));
                }
            }
            Effect::ToWatcher { stream, status } => {
                if let Some(Sink::Watcher(sender)) = sink(stream) {
                    sender.send_replace(Some(Ok(status)));
                }
            }
            Effect::Reply { call, result } => {
                let _ = self.calls.remove(&call).expect("a call is answered once").send(result);
            }
            Effect::Close { stream, error } => {
                if let (Some(outlet), Some(error)) = (self.outlets.remove(&stream), error) {
                    fail(&outlet.sink, error);
                }
            }
            Effect::Commit(changes) => self.commit = Box::pin(self.writer.commit(changes)),
            Effect::Replaced { epoch } => self.replaced_by = Some(epoch),
            Effect::Log(text) => tracing::info!("{text}"),
        }
    }
}

/// A stream that just ended would tell a watcher that its app has.
impl Drop for Leadership<'_> {
    fn drop(&mut self) {
        self.outlets.values().for_each(|outlet| fail(&outlet.sink, not_leader(None)));
    }
}

/// False if the peer has gone or does not read.
fn send<T>(sender: &Sender<T>, messages: Vec<T>) -> bool {
    messages.into_iter().all(|message| sender.try_send(Ok(message)).is_ok())
}

fn fail(sink: &Sink, error: Status) {
    match sink {
        Sink::Node(sender) => drop(sender.try_send(Err(error))),
        Sink::Master(sender) => drop(sender.try_send(Err(error))),
        Sink::Watcher(sender) => drop(sender.send_replace(Some(Err(error)))),
    }
}

/// Across terms too, as reports of the last may still be in the inbox.
fn unique() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed)
}
