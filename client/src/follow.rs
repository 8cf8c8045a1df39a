//! An app's status and output as one series of events. Output comes straight from the nodes, so
//! neither a failover nor a new master disturbs it. That of an app in the history comes from there.

use std::collections::BTreeMap;

use clew_proto::{
    AppId,
    v1::{AppStatus, NodeAddress, outcome},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    Client, Error, Output, Selection, Watch,
    lines::Lines,
    logs::{HISTORY, NodeLog, NodeReader},
};

/// Chunks of up to about 1 MiB that may wait for a slow consumer.
const CHUNKS_AHEAD: usize = 4;

#[derive(Debug)]
pub enum Followed {
    Status(Box<AppStatus>),
    Output(Output),
    /// A node's logs could not be read, and some output may be missing.
    Unreadable {
        node: String,
        reason: String,
    },
    /// This many tasks printed and succeeded, and no node has their output. A full disk, for one,
    /// leaves no room even for a mark in the log.
    Missing {
        tasks: u64,
    },
}

pub struct Follower {
    client: Client,
    app: AppId,
    selection: Selection,
    /// Gone once the nodes have been told to catch up and end.
    watch: Option<Watch>,
    following: watch::Sender<bool>,
    nodes: BTreeMap<String, Source>,
    readers: JoinSet<()>,
    logs: (mpsc::Sender<NodeLog>, mpsc::Receiver<NodeLog>),
    lines: Lines,
    /// How many of the selected tasks are known to have printed and succeeded.
    tasks_with_output: u64,
    /// The app has succeeded, and those tasks' output is all that is wanted.
    results_suffice: bool,
    unreadable: Vec<Followed>,
    /// See [`Self::narrow`].
    most_nodes: usize,
    named_nodes: Vec<String>,
}

struct Source {
    /// `None` for the history.
    address: Option<watch::Sender<NodeAddress>>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    Reading,
    Away,
    Done,
}

impl Client {
    pub fn follow(&self, app: AppId, selection: Selection) -> Follower {
        let mut lines = Lines::default();
        lines.drop_repeats = selection.as_result;
        Follower {
            client: self.clone(),
            app,
            selection,
            watch: Some(self.watch(app)),
            following: watch::Sender::new(selection.follow),
            nodes: BTreeMap::new(),
            readers: JoinSet::new(),
            logs: mpsc::channel(CHUNKS_AHEAD),
            lines,
            tasks_with_output: 0,
            results_suffice: false,
            unreadable: Vec::new(),
            most_nodes: usize::MAX,
            named_nodes: Vec::new(),
        }
    }
}

impl Follower {
    /// Reads from no more than `most` nodes, and from those that are `named`.
    pub fn narrow(self, most: usize, named: Vec<String>) -> Self {
        Self { most_nodes: most, named_nodes: named, ..self }
    }

    /// Whether [`Self::next`] has output at hand, so that a writer can put off flushing.
    pub fn has_output(&self) -> bool {
        !self.lines.ready.is_empty()
    }

    /// `None` when all is read. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Followed>, Error> {
        loop {
            if let Some(output) = self.lines.ready.pop_front() {
                return Ok(Some(Followed::Output(output)));
            }
            if self.watch.is_none() && self.nothing_to_wait_for() {
                self.lines.flush_where(|_| true);
                if self.has_output() {
                    continue;
                }
                return Ok(self.next_loss());
            }
            let log = match &mut self.watch {
                Some(watch) => tokio::select! {
                    log = self.logs.1.recv() => log,
                    status = watch.next() => match status? {
                        Some(status) => {
                            self.note(&status);
                            return Ok(Some(Followed::Status(Box::new(status))));
                        }
                        None => None,
                    },
                },
                None => self.logs.1.recv().await,
            };
            match log {
                Some(log) => self.take(log),
                None => self.stop_following(),
            }
        }
    }

    fn note(&mut self, status: &AppStatus) {
        let progress = status.progress.as_ref();
        self.lines.alone = progress.is_some_and(|progress| progress.total == 1);
        // A master says that it has succeeded only when its tasks have ended. Otherwise they may
        // still be stopping, and printing.
        let succeeded =
            status.outcome.as_ref().is_some_and(|end| end.result() == outcome::Result::Succeeded);
        if let Some(progress) = progress
            && self.selection.task.is_none()
            && !self.selection.masters
        {
            self.tasks_with_output = progress.succeeded_with_output;
            self.results_suffice = succeeded && self.selection.as_result;
        }
        if !self.selection.follow || status.in_history || (succeeded && !self.selection.masters) {
            self.stop_following();
        }
        // One who has begun at the nodes stays with them, as the history would repeat their logs.
        let gathered = if self.nodes.is_empty() { status.gathered.as_slice() } else { &[] };
        if !gathered.is_empty() {
            self.read(HISTORY, None);
        }
        for node in status.nodes.iter().filter(|node| gathered.binary_search(&node.name).is_err()) {
            match self.nodes.get(&node.name).and_then(|source| source.address.as_ref()) {
                Some(address) => drop(address.send_replace(node.clone())),
                None if self.nodes.len() < self.most_nodes
                    || self.named_nodes.contains(&node.name) =>
                {
                    self.read(&node.name, Some(node.clone()));
                }
                // Output that is not read is not missing.
                None => self.tasks_with_output = 0,
            }
        }
    }

    fn read(&mut self, name: &str, node: Option<NodeAddress>) {
        let address = node.map(watch::Sender::new);
        let reader = NodeReader {
            leader: self.client.leader.clone(),
            app: self.app,
            selection: self.selection,
            node: address.as_ref().map(watch::Sender::subscribe),
            following: self.following.subscribe(),
            out: self.logs.0.clone(),
            cursors: BTreeMap::new(),
        };
        self.readers.spawn(reader.run());
        self.nodes.insert(name.to_owned(), Source { address, state: State::Reading });
    }

    fn take(&mut self, log: NodeLog) {
        match log {
            NodeLog::Chunk(chunk) => {
                let container = chunk.next.unwrap_or_default().container;
                chunk.records.into_iter().for_each(|record| self.lines.push(container, record));
            }
            NodeLog::Away(node) => self.source(&node).state = State::Away,
            NodeLog::Done(node, result) => {
                self.source(&node).state = State::Done;
                self.unreadable
                    .extend(result.err().map(|reason| Followed::Unreadable { node, reason }));
            }
        }
    }

    fn source(&mut self, node: &str) -> &mut Source {
        self.nodes.get_mut(node).expect("every reader has a source")
    }

    fn stop_following(&mut self) {
        self.watch = None;
        self.following.send_replace(false);
    }

    /// A dead node is not waited for if its tasks ran again elsewhere.
    fn nothing_to_wait_for(&self) -> bool {
        let mut reading =
            self.nodes.values().filter(|source| source.state != State::Done).peekable();
        reading.peek().is_none()
            || (reading.all(|source| source.state == State::Away) && self.has_every_result())
    }

    fn has_every_result(&self) -> bool {
        self.results_suffice && self.lines.succeeded() >= self.tasks_with_output
    }

    fn next_loss(&mut self) -> Option<Followed> {
        if self.has_every_result() {
            return None;
        }
        self.unreadable.pop().or_else(|| {
            let read = self.lines.succeeded();
            let tasks = self.tasks_with_output.checked_sub(read).filter(|&tasks| tasks > 0)?;
            self.tasks_with_output = read;
            Some(Followed::Missing { tasks })
        })
    }
}
