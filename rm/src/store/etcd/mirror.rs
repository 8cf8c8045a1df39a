//! A copy of a range of etcd's keys, kept up to date by a watch.

use std::{collections::BTreeSet, pin::Pin, time::Duration};

use tokio_stream::StreamExt;
use tonic::{Status, Streaming};

use super::{
    ELECTION, LEADER, MEMBERS, RECORDS,
    client::{AGREE, Client},
    pb::{
        KeyValue, RangeRequest, WatchCreate, WatchRequest, WatchResponse, kv_client::KvClient,
        watch_client::WatchClient,
    },
};
use crate::{
    records::Records,
    store::{StoreError, View},
};

const PAGE_KEYS: i64 = 256;
const PAGE_TIME: Duration = Duration::from_secs(10);

pub struct Mirror<'a> {
    client: &'a Client,
    prefix: &'a str,
    view: &'a View,
    /// A standby follows the records too. A leader has no need to read what it writes.
    with_records: bool,
    /// Everything up to this has been seen; 0 means nothing.
    revision: i64,
    watch: Option<Watch>,
    pub leader: Option<KeyValue>,
    pub members: BTreeSet<String>,
}

struct Watch {
    events: Streaming<WatchResponse>,
    /// A member that has frozen ends no stream, but fails the client's other calls.
    moved: Pin<Box<dyn Future<Output = ()>>>,
}

impl<'a> Mirror<'a> {
    pub fn new(client: &'a Client, prefix: &'a str, view: &'a View) -> Self {
        let members = BTreeSet::new();
        Self {
            client,
            prefix,
            view,
            with_records: true,
            revision: 0,
            watch: None,
            leader: None,
            members,
        }
    }

    /// Hands the records over, and follows only the election from here on.
    pub fn take_records(&mut self) -> Records {
        (self.with_records, self.watch) = (false, None);
        self.view.seen().records.take().expect("the records are loaded with the election")
    }

    /// Waits for changes and takes them in. After an error it picks up where it left off.
    pub async fn advance(&mut self) -> Result<(), StoreError> {
        if self.revision == 0 {
            return self.load().await;
        }
        let mut watch = match self.watch.take() {
            Some(watch) => watch,
            None => self.begin_watch().await?,
        };
        let response = tokio::select! {
            response = watch.events.message() => response,
            () = &mut watch.moved => return Ok(()),
        };
        let broken = |why: &str| StoreError(format!("the watch on etcd ended: {why}"));
        let response = response.map_err(|status| broken(&clew_net::describe(&status)))?;
        let response = response.ok_or_else(|| broken("etcd closed it"))?;
        if response.compact_revision != 0 {
            return self.load().await;
        } else if response.canceled {
            return Err(broken(&response.cancel_reason));
        }
        self.watch = Some(watch);
        let mut seen = self.view.seen();
        for event in response.events {
            let pair = event.kv.unwrap_or_default();
            self.revision = self.revision.max(pair.mod_revision);
            self.apply(seen.records.as_mut(), pair, event.deleted);
        }
        seen.leader = self.leader_address();
        Ok(())
    }

    async fn load(&mut self) -> Result<(), StoreError> {
        (self.revision, self.leader, self.watch) = (0, None, None);
        self.members.clear();
        let mut records = self.with_records.then(Records::default);
        let (client, range) = (self.client, self.range());
        self.revision =
            scan(client, range, |pair| self.apply(records.as_mut(), pair, false)).await?;
        let mut seen = self.view.seen();
        (seen.records, seen.leader) = (records, self.leader_address());
        Ok(())
    }

    async fn begin_watch(&self) -> Result<Watch, StoreError> {
        let (key, range_end) = self.range();
        let create = Some(WatchCreate { key, range_end, start_revision: self.revision + 1 });
        let events = self.client.call(AGREE, async |link| {
            let requests = tokio_stream::once(WatchRequest { create: create.clone() });
            let mut watches = WatchClient::new(link).max_decoding_message_size(usize::MAX);
            let mut events =
                watches.watch(requests.chain(tokio_stream::pending())).await?.into_inner();
            // etcd refuses an expired token in the first answer, and not with a status.
            match events.message().await? {
                Some(first) if first.canceled => Err(Status::aborted(first.cancel_reason)),
                _ => Ok(events),
            }
        });
        Ok(Watch { events: events.await?, moved: Box::pin(self.client.moved()) })
    }

    fn apply(&mut self, records: Option<&mut Records>, pair: KeyValue, deleted: bool) {
        let key = String::from_utf8_lossy(pair.key.get(self.prefix.len()..).unwrap_or_default());
        if let (Some(key), Some(records)) = (key.strip_prefix(RECORDS), records) {
            records.apply(key, (!deleted).then_some(&pair.value));
        } else if let Some(address) = key.strip_prefix(MEMBERS) {
            if deleted {
                self.members.remove(address);
            } else {
                self.members.insert(address.to_owned());
            }
        } else if key == LEADER {
            self.leader = (!deleted).then_some(pair);
        }
    }

    fn leader_address(&self) -> Option<String> {
        self.leader.as_ref().map(|leader| String::from_utf8_lossy(&leader.value).into_owned())
    }

    fn range(&self) -> (Vec<u8>, Vec<u8>) {
        folder(self.prefix, if self.with_records { "/" } else { ELECTION })
    }
}

/// The range of the keys below `prefix` and `name`, which ends in a slash.
pub fn folder(prefix: &str, name: &str) -> (Vec<u8>, Vec<u8>) {
    let start = format!("{prefix}{name}").into_bytes();
    let mut end = start.clone();
    *end.last_mut().expect("it ends in a slash") += 1;
    (start, end)
}

/// Reads a range as it was at one revision, and returns that.
pub async fn scan(
    client: &Client,
    (key, range_end): (Vec<u8>, Vec<u8>),
    mut visit: impl FnMut(KeyValue),
) -> Result<i64, StoreError> {
    let mut request = RangeRequest { key, range_end, limit: PAGE_KEYS, revision: 0 };
    loop {
        let page = client.call(PAGE_TIME, async |link| {
            KvClient::new(link).max_decoding_message_size(usize::MAX).range(request.clone()).await
        });
        let page = page.await?.into_inner();
        if request.revision == 0 {
            request.revision = page.header.unwrap_or_default().revision;
        }
        let next = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
        page.kvs.into_iter().for_each(&mut visit);
        match next {
            Some(next) => request.key = next,
            None => return Ok(request.revision),
        }
    }
}
