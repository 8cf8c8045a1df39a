//! One call of `ReadLogs`.

use std::{
    mem,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use clew_net::UserCaller;
use clew_proto::{
    AppId,
    limits::require,
    v1::{LogChunk, LogCursor, LogRequest},
};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::{Library, library::Card, reader::Reader};
use crate::{
    blocking,
    node::{Event, StreamId},
    shell::Inbox,
};

/// A reader keeps a place for each. A first request with more is refused.
const CURSORS: usize = 1 << 18;

pub(crate) struct Visit {
    caller: UserCaller,
    stream: StreamId,
    card: Card,
    inbox: Inbox,
    line: mpsc::Sender<Result<LogChunk, Status>>,
}

impl Visit {
    pub fn new(
        library: &Library,
        caller: UserCaller,
        stream: StreamId,
        inbox: Inbox,
        line: mpsc::Sender<Result<LogChunk, Status>>,
    ) -> Result<Self, Status> {
        Ok(Self { card: library.admit(&caller.name, stream)?, caller, stream, inbox, line })
    }

    pub async fn serve(&mut self, mut requests: Streaming<LogRequest>) -> Result<(), Status> {
        let first = requests.message().await?;
        let first = first.ok_or_else(|| Status::invalid_argument("no request named an app"))?;
        require(first.cursors.len() <= CURSORS, || {
            format!("the request has {} cursors; the limit is {CURSORS}", first.cursors.len())
        })?;
        let app = AppId(first.app);
        self.card.watch(app, first.masters);
        let mut acknowledged = false;
        let dir = loop {
            if let Some(dir) = self.permitted_dir(app)? {
                break dir;
            }
            tokio::select! {
                biased;
                () = self.card.changed() => {}
                request = requests.message() => match request? {
                    Some(_) => acknowledged = true,
                    None => return Ok(()),
                },
            }
        };
        let (reader, closed) = (Reader::new(dir, &first), AtomicBool::new(false));
        // Acknowledgements must be heard even while a slow client holds the sending up.
        let listening = async {
            self.listen(requests, first, acknowledged).await?;
            closed.store(true, Relaxed);
            self.card.ring();
            Ok(())
        };
        tokio::try_join!(listening, self.send(reader, &closed)).map(drop)
    }

    /// However the call ended, its client holds up no task any longer.
    pub async fn leave(self) {
        self.stop_following().await;
    }

    fn permitted_dir(&self, app: AppId) -> Result<Option<PathBuf>, Status> {
        match self.card.find() {
            Some((owner, _)) if !self.caller.acts_for(&owner) => Err(Status::permission_denied(
                format!("only its owner or an admin may read the logs of app {app}"),
            )),
            found => Ok(found.map(|(_, dir)| dir)),
        }
    }

    /// Ends when the client has `closed` its side, and has all that was written before it did.
    async fn send(&self, mut reader: Reader, closed: &AtomicBool) -> Result<(), Status> {
        // Worth another try: the node may only be short of descriptors.
        let unreadable = |error| Status::unavailable(format!("cannot read the logs: {error}"));
        let mut following = true;
        loop {
            let mut changes = self.card.take_changes();
            if following && closed.load(Relaxed) {
                (following, changes.relist) = (false, true);
            }
            reader.note(&changes);
            match (reader.is_caught_up(), following) {
                (true, true) => self.card.changed().await,
                (true, false) => return Ok(()),
                (false, _) => {
                    let chunks;
                    (chunks, reader) = blocking(move || (reader.read(&changes.live), reader)).await;
                    for chunk in chunks.map_err(unreadable)? {
                        self.line.send(Ok(chunk)).await.ok();
                    }
                }
            }
        }
    }

    /// Ends when the client closes its side. Any request after the first shows that the client
    /// acknowledges, so that tasks may be held up for it.
    async fn listen(
        &self,
        mut requests: Streaming<LogRequest>,
        first: LogRequest,
        acknowledged: bool,
    ) -> Result<(), Status> {
        let reads_all = !first.masters && first.task.is_none();
        let mut consumed = first.cursors;
        if acknowledged && reads_all {
            self.report(&mut consumed).await;
        }
        while let Some(mut request) = requests.message().await? {
            if reads_all {
                consumed.append(&mut request.cursors);
                self.report(&mut consumed).await;
            }
        }
        self.stop_following().await;
        Ok(())
    }

    async fn report(&self, consumed: &mut Vec<LogCursor>) {
        if let Some(app) = self.card.app() {
            let cursors = mem::take(consumed);
            self.inbox.send(Event::Consumed { follower: self.stream, app, cursors }).await;
        }
    }

    async fn stop_following(&self) {
        if let Some(app) = self.card.app() {
            self.inbox.send(Event::FollowerLost { follower: self.stream, app }).await;
        }
    }
}
