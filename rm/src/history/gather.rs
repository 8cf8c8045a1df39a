//! Fetching finished apps' logs from their nodes, into a pack. It blocks, and has a runtime of its
//! own, so that decrypting and compressing never hold up the core.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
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
use tokio::{runtime::Builder, sync::OnceCell, task::JoinSet, time::timeout};
use tonic::Status;

use super::{Details, PackWriter, Shared, pack::Framer};
use crate::{cluster::Finished, lock};

/// No app is added to a pack of this size. Retention removes whole packs.
const PACK_BYTES: u64 = 32 << 20;
const APPS_AT_ONCE: usize = 8;
/// Of each app.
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

/// For one pack.
struct Gatherer {
    history: Arc<Shared>,
    framer: Mutex<Framer>,
    /// By node and user. Fetches that begin together share one try to connect.
    links: Mutex<HashMap<(String, String), Arc<Connection>>>,
    /// The nodes that have failed, and why. They are not asked again.
    failed: Mutex<HashMap<String, String>>,
}

type Connection = OnceCell<Result<Link, String>>;

/// One app's logs. A node's are gathered whole or not at all, so that a reader can still go to that
/// node for them.
struct Gathered {
    logs: Logs,
    nodes: Vec<String>,
    /// Why the logs of each other node are missing.
    missed: BTreeMap<String, String>,
}

/// Which failures of a node leave an app without a [`Gathered`].
#[derive(Clone, Copy, PartialEq)]
enum GiveUp {
    OnAny,
    /// On those that may mend, which is all but [`Miss::TooMuch`].
    OnPassing,
    Never,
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

/// Leaves out the apps that do better to wait for a node, and those that do not fit.
pub fn pack(history: Arc<Shared>, apps: Vec<Finished>) -> io::Result<PackWriter> {
    let (links, failed) = Default::default();
    let gatherer = Gatherer { history, framer: Framer::new()?.into(), links, failed };
    Builder::new_current_thread().enable_all().build()?.block_on(Arc::new(gatherer).pack(apps))
}

impl Gatherer {
    /// Most apps print little, so round trips are all that their logs cost. Several are therefore
    /// tried at once, within a small limit. One that this does not serve is gathered again, alone.
    async fn pack(self: Arc<Self>, apps: Vec<Finished>) -> io::Result<PackWriter> {
        let limit = self.history.config.logs_per_app.0;
        let mut pack = PackWriter::new(&self.history.dir)?;
        let mut tries = apps.into_iter().map(|app| {
            let this = self.clone();
            tokio::spawn(async move {
                (this.gather(&app.status, limit.min(SPOOL_BYTES as u64), GiveUp::OnAny).await, app)
            })
        });
        let mut begun = VecDeque::from_iter(tries.by_ref().take(APPS_AT_ONCE));
        while pack.body_bytes() < PACK_BYTES
            && let Some(first) = begun.pop_front()
        {
            let (tried, Finished { mut status, containers, overdue }) = first.await?;
            let give_up = if overdue { GiveUp::Never } else { GiveUp::OnPassing };
            let gathered = match tried? {
                None => self.gather(&status, limit, give_up).await?,
                whole => whole,
            };
            if let Some(Gathered { logs: [mut masters, mut tasks], nodes, missed }) = gathered {
                (status.gathered, status.in_history) = (nodes, true);
                note_missed(&mut status, &missed);
                let details = Details { status: Some(status), containers: Some(containers) };
                pack.add(&details, &mut masters, &mut tasks)?;
            }
            begun.extend(tries.next());
        }
        Ok(pack)
    }

    async fn gather(
        self: &Arc<Self>,
        app: &AppStatus,
        limit: u64,
        give_up: GiveUp,
    ) -> io::Result<Option<Gathered>> {
        if give_up != GiveUp::Never && app.nodes.iter().any(|it| self.failure_of(it).is_some()) {
            return Ok(None);
        }
        let room = Room { to_keep: limit.into(), to_fetch: limit.saturating_mul(WASTE).into() };
        let (room, mut fetches) = (Arc::new(room), JoinSet::new());
        let mut all = Gathered { logs: self.spools(), nodes: Vec::new(), missed: BTreeMap::new() };
        // Masters' nodes are taken first, from the end, as their logs say the most.
        let mut nodes = app.nodes.clone();
        nodes.sort_by_key(|node| app.attempts.iter().any(|it| it.node == node.name));
        loop {
            while fetches.len() < NODES_AT_ONCE
                && let Some(node) = nodes.pop()
            {
                let (this, room, user) = (self.clone(), room.clone(), app.user.clone());
                let (app, with_masters) = (app.id, may_have_had_master(app, &node));
                fetches.spawn(async move {
                    (this.fetch(&node, app, &user, with_masters, &room).await, node.name)
                });
            }
            let Some(fetched) = fetches.join_next().await else { break };
            let (fetched, node) = fetched?;
            let why = match fetched {
                Ok(logs) => {
                    for (mut part, whole) in logs.into_iter().zip(&mut all.logs) {
                        part.rewind()?;
                        io::copy(&mut part, whole)?;
                    }
                    all.nodes.push(node);
                    continue;
                }
                Err(Miss::Spool(error)) => return Err(error),
                Err(Miss::TooMuch) if give_up != GiveUp::OnAny => {
                    format!("the app's are over {}", Bytes(limit))
                }
                Err(Miss::Node(why) | Miss::App(why)) if give_up == GiveUp::Never => why,
                Err(_) => return Ok(None),
            };
            all.missed.insert(node, why);
        }
        all.nodes.sort_unstable();
        all.logs.iter_mut().try_for_each(Seek::rewind)?;
        Ok(Some(all))
    }

    fn spools(&self) -> Logs {
        [(); 2].map(|()| spooled_tempfile_in(SPOOL_BYTES, &self.history.dir))
    }

    fn failure_of(&self, node: &NodeAddress) -> Option<String> {
        lock(&self.failed).get(&node.name).cloned()
    }

    async fn fetch(
        &self,
        node: &NodeAddress,
        app: u64,
        user: &str,
        with_masters: bool,
        room: &Room,
    ) -> Result<Logs, Miss> {
        if let Some(why) = self.failure_of(node) {
            return Err(Miss::Node(why));
        }
        let (mut logs, mut taken) = (self.spools(), 0);
        let fetched = async {
            let mut agent = AgentClient::new(self.link(node, user).await.map_err(Miss::Node)?);
            let parts = [true, false].into_iter().zip(&mut logs);
            for (masters, log) in parts.filter(|&(masters, _)| with_masters || !masters) {
                let request = LogRequest { app, masters, ..LogRequest::default() };
                let mut chunks =
                    promptly(agent.read_logs(tokio_stream::once(request))).await?.into_inner();
                while let Some(chunk) = promptly(chunks.message()).await? {
                    taken += room.take(chunk.encoded_len().max(CHUNK_BYTES) as u64)?;
                    lock(&self.framer).write(log, &chunk).map_err(Miss::Spool)?;
                }
            }
            Ok(())
        };
        let slow = |_| Err(Miss::Node("the node is too slow".into()));
        let Err(miss) = timeout(FETCH_TIME, fetched).await.unwrap_or_else(slow) else {
            return Ok(logs);
        };
        room.to_keep.fetch_add(taken, Relaxed);
        if let Miss::Node(why) = &miss {
            lock(&self.failed).insert(node.name.clone(), why.clone());
        }
        Err(miss)
    }

    async fn link(&self, node: &NodeAddress, user: &str) -> Result<Link, String> {
        let connection = {
            let (mut links, key) = (lock(&self.links), (node.name.clone(), user.to_owned()));
            if links.len() < LINKS {
                links.entry(key).or_default().clone()
            } else {
                links.get(&key).cloned().unwrap_or_default()
            }
        };
        let connect = || async { self.connect(node, user).await.map_err(|it| describe(&it)) };
        connection.get_or_init(connect).await.clone()
    }

    /// As the app's owner. A node could show an admin's token to other nodes, and read all there.
    async fn connect(&self, node: &NodeAddress, user: &str) -> Result<Link, Status> {
        let expires_ms = Some(Now::real().after(TOKEN_LIFE).unix_ms);
        let claims = Claims { user: user.into(), expires_ms, ..Claims::default() };
        let dialer = Dialer::with_token(&self.history.ca, &self.history.tokens.sign(&claims))?;
        dialer.connect(&node.address, Role::Node(&node.name)).await
    }
}

/// A status lists only the latest attempts, and the earlier ones may have been anywhere.
fn may_have_had_master(app: &AppStatus, node: &NodeAddress) -> bool {
    app.attempts.len() < app.attempt as usize || app.attempts.iter().any(|it| it.node == node.name)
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
