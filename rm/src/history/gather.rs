//! Fetching finished apps' logs from their nodes, into a pack. It blocks, and has a runtime of its
//! own, so that decrypting and compressing never hold up the core.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    io::{self, Seek},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use clew_net::{Dialer, Link, Role, describe};
use clew_proto::{
    Bytes, Now, plural,
    v1::{AppEvent, AppStatus, Claims, LogRequest, NodeAddress, agent_client::AgentClient},
};
use prost::Message;
use tempfile::{SpooledTempFile, spooled_tempfile_in};
use tokio::{runtime::Builder, task::JoinSet, time::timeout};
use tonic::Status;

use super::{Details, PackWriter, Shared, pack::Framer};
use crate::cluster::Finished;

/// No app is added to a pack of this size. Retention removes whole packs.
const PACK_BYTES: u64 = 32 << 20;
const NODES_AT_ONCE: usize = 8;
/// Connections that are kept from one app to the next.
const LINKS: usize = 256;
const SILENCE: Duration = Duration::from_secs(30);
/// For one app's logs on one node, as all later apps wait meanwhile.
const FETCH_TIME: Duration = Duration::from_mins(5);
const TOKEN_LIFE: Duration = Duration::from_hours(1);
/// What a chunk counts for at the least.
const CHUNK_BYTES: usize = 32;
/// Longer logs wait on the disk.
const SPOOL_BYTES: usize = 256 << 10;
/// With what it had to drop again, an app may fetch this many times its limit.
const WASTE: u64 = 4;

/// Those of the masters, and those of the tasks.
type Logs = [SpooledTempFile; 2];

pub struct Gatherer {
    fetcher: Arc<Fetcher>,
    /// A node that has failed is not asked again for this pack.
    failed: HashMap<String, String>,
}

struct Fetcher {
    history: Arc<Shared>,
    framer: Mutex<Framer>,
    /// By node and user.
    links: Mutex<HashMap<(String, String), Link>>,
}

/// What one app's logs may still take.
struct Room {
    to_keep: AtomicU64,
    to_fetch: AtomicU64,
}

enum Miss {
    TooMuch,
    /// The node gives no logs at all.
    Node(String),
    /// It does not give this app's.
    App(String),
    Spool(io::Error),
}

impl Gatherer {
    pub fn new(history: Arc<Shared>) -> io::Result<Self> {
        let fetcher = Fetcher { history, framer: Framer::new()?.into(), links: Mutex::default() };
        Ok(Self { fetcher: fetcher.into(), failed: HashMap::new() })
    }

    /// Leaves out the apps that do better to wait for a node, and those that do not fit.
    pub fn pack(mut self, apps: Vec<Finished>) -> io::Result<PackWriter> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut pack = PackWriter::new(&self.fetcher.history.dir)?;
        for Finished { mut status, containers, overdue } in apps {
            let waits =
                !overdue && status.nodes.iter().any(|it| self.failed.contains_key(&it.name));
            if waits || pack.body_bytes() >= PACK_BYTES {
                continue;
            }
            if let Some([mut masters, mut tasks]) =
                runtime.block_on(self.gather(&mut status, overdue))?
            {
                status.in_history = true;
                let details = Details { status: Some(status), containers: Some(containers) };
                pack.add(&details, &mut masters, &mut tasks)?;
            }
        }
        Ok(pack)
    }

    /// Notes in `app` which nodes' logs it has. A node's are gathered whole or not at all, so that
    /// a reader can still go to that node for them.
    async fn gather(&mut self, app: &mut AppStatus, overdue: bool) -> io::Result<Option<Logs>> {
        let (limit, mut all) = (self.fetcher.history.config.logs_per_app.0, self.fetcher.spools());
        let room = Room { to_keep: limit.into(), to_fetch: limit.saturating_mul(WASTE).into() };
        let (room, mut fetches, mut missed) = (Arc::new(room), JoinSet::new(), BTreeMap::new());
        let (mut nodes, mut may_mend) = (app.nodes.clone(), false);
        // Masters' nodes come first, as their logs say the most.
        nodes.sort_by_key(|node| app.attempts.iter().any(|it| it.node == node.name));
        loop {
            while fetches.len() < NODES_AT_ONCE
                && let Some(node) = nodes.pop()
            {
                if let Some(why) = self.failed.get(&node.name) {
                    missed.insert(node.name, why.clone());
                    continue;
                }
                let (fetcher, room) = (self.fetcher.clone(), room.clone());
                let (app, user) = (app.id, app.user.clone());
                fetches.spawn(
                    async move { (fetcher.fetch(&node, app, &user, &room).await, node.name) },
                );
            }
            let Some(fetched) = fetches.join_next().await else { break };
            match fetched? {
                (Ok(logs), node) => {
                    for (mut part, whole) in logs.into_iter().zip(&mut all) {
                        part.rewind()?;
                        io::copy(&mut part, whole)?;
                    }
                    app.gathered.push(node);
                }
                (Err(Miss::TooMuch), node) => {
                    missed.insert(node, format!("the app's are over {}", Bytes(limit)));
                }
                (Err(Miss::Node(why)), node) => {
                    self.failed.insert(node.clone(), why.clone());
                    missed.insert(node, why);
                    may_mend = true;
                }
                (Err(Miss::App(why)), node) => {
                    missed.insert(node, why);
                    may_mend = true;
                }
                (Err(Miss::Spool(error)), _) => return Err(error),
            }
            if may_mend && !overdue {
                return Ok(None);
            }
        }
        app.gathered.sort_unstable();
        note_missed(app, &missed);
        all.iter_mut().try_for_each(Seek::rewind)?;
        Ok(Some(all))
    }
}

fn note_missed(app: &mut AppStatus, missed: &BTreeMap<String, String>) {
    let Some((node, why)) = missed.first_key_value() else { return };
    let others = match missed.len() as u64 - 1 {
        0 => String::new(),
        others => format!(" and {}", plural(others, "other node")),
    };
    app.events.push(AppEvent {
        serial: app.events.last().map_or(1, |last| last.serial + 1),
        time_ms: Now::real().unix_ms,
        text: format!("the history lacks the logs on {node}{others}: {why}"),
        notable: false,
    });
}

impl Fetcher {
    fn spools(&self) -> Logs {
        [(); 2].map(|()| spooled_tempfile_in(SPOOL_BYTES, &self.history.dir))
    }

    async fn fetch(
        &self,
        node: &NodeAddress,
        app: u64,
        user: &str,
        room: &Room,
    ) -> Result<Logs, Miss> {
        let (mut logs, mut taken) = (self.spools(), 0);
        let fetched = async {
            let link = self.link(node, user).await.map_err(|it| Miss::Node(describe(&it)))?;
            let mut agent = AgentClient::new(link);
            for (masters, log) in [true, false].into_iter().zip(&mut logs) {
                let request = LogRequest { app, masters, ..LogRequest::default() };
                let mut chunks =
                    promptly(agent.read_logs(tokio_stream::once(request))).await?.into_inner();
                while let Some(chunk) = promptly(chunks.message()).await? {
                    taken += room.take(chunk.encoded_len().max(CHUNK_BYTES) as u64)?;
                    let mut framer = self.framer.lock().expect("no holder panics");
                    framer.write(log, &chunk).map_err(Miss::Spool)?;
                }
            }
            Ok(())
        };
        let slow = |_| Err(Miss::Node("the node is too slow".into()));
        let fetched = timeout(FETCH_TIME, fetched).await.unwrap_or_else(slow);
        fetched.inspect_err(|_| _ = room.to_keep.fetch_add(taken, Relaxed)).map(|()| logs)
    }

    /// As the app's owner. A node could show an admin's token to other nodes, and read all there.
    async fn link(&self, node: &NodeAddress, user: &str) -> Result<Link, Status> {
        let (key, links) =
            ((node.name.clone(), user.to_owned()), || self.links.lock().expect("no holder panics"));
        if let Some(link) = links().get(&key) {
            return Ok(link.clone());
        }
        let expires_ms = Some(Now::real().after(TOKEN_LIFE).unix_ms);
        let claims = Claims { user: user.into(), expires_ms, ..Claims::default() };
        let dialer = Dialer::with_token(&self.history.ca, &self.history.tokens.sign(&claims))?;
        let link = dialer.connect(&node.address, Role::Node(&node.name)).await?;
        let mut links = links();
        if links.len() < LINKS {
            links.insert(key, link.clone());
        }
        Ok(link)
    }
}

impl Room {
    fn take(&self, bytes: u64) -> Result<u64, Miss> {
        let take =
            |left: &AtomicU64| left.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(bytes));
        take(&self.to_fetch).and_then(|_| take(&self.to_keep)).map(|_| bytes).or(Err(Miss::TooMuch))
    }
}

async fn promptly<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Miss> {
    match timeout(SILENCE, call).await {
        Err(_) => Err(Miss::Node("the node fell silent".into())),
        // Only a failure of the connection has a source.
        Ok(Err(status)) if status.source().is_some() => Err(Miss::Node(describe(&status))),
        Ok(answer) => answer.map_err(|status| Miss::App(describe(&status))),
    }
}
