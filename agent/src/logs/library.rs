//! Whose logs the node has, which of them may still grow, and who is reading them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use clew_launcher::layout;
use clew_proto::{AppId, ContainerId};
use tokio::sync::Notify;
use tonic::Status;

use crate::node::{Identity, StreamId};

/// A user's further calls are refused. Each may hold a few chunks in memory.
const READERS_PER_USER: usize = 256;

#[derive(Clone)]
pub(crate) struct Library(Arc<Shared>);

struct Shared {
    node_dir: PathBuf,
    state: Mutex<State>,
    /// Wakes retention.
    sweep: Notify,
}

#[derive(Default)]
struct State {
    apps: BTreeMap<AppId, Shelf>,
    readers: BTreeMap<String, usize>,
    retired: Vec<(AppId, String)>,
}

#[derive(Default)]
struct Shelf {
    /// Unknown while readers wait for the app's first container.
    owner: Option<String>,
    live: Arc<BTreeSet<ContainerId>>,
    watches: BTreeMap<StreamId, Watch>,
}

struct Watch {
    masters: bool,
    changes: Changes,
    bell: Arc<Notify>,
}

/// What has happened since a reader last asked.
#[derive(Default)]
pub(super) struct Changes {
    pub grown: BTreeSet<ContainerId>,
    /// Segments may have gone, so those that are left must be listed again.
    pub relist: bool,
    /// The containers that may yet finish a record that they have begun.
    pub live: Arc<BTreeSet<ContainerId>>,
}

/// One call of `ReadLogs`, counted against its user for as long as it lasts.
pub(super) struct Card {
    library: Library,
    user: String,
    stream: StreamId,
    app: Option<AppId>,
    bell: Arc<Notify>,
}

impl Library {
    pub fn new(node_dir: &Path) -> Self {
        let node_dir = node_dir.to_owned();
        Self(Arc::new(Shared { node_dir, state: Mutex::default(), sweep: Notify::new() }))
    }

    pub fn opened(&self, identity: Identity, user: &str) {
        let mut state = self.state();
        let shelf = state.apps.entry(identity.app).or_default();
        Arc::make_mut(&mut shelf.live).insert(identity.container);
        if shelf.owner.as_deref() != Some(user) {
            shelf.owner = Some(user.to_owned());
            shelf.watches.values().for_each(|watch| watch.bell.notify_one());
        }
    }

    pub fn grew(&self, identity: Identity) {
        self.ring(identity, |changes| {
            changes.grown.insert(identity.container);
        });
    }

    pub fn cut(&self, identity: Identity) {
        self.ring(identity, |changes| changes.relist = true);
    }

    pub fn closed(&self, identity: Identity) {
        if let Some(shelf) = self.state().apps.get_mut(&identity.app) {
            Arc::make_mut(&mut shelf.live).remove(&identity.container);
        }
        // A record that it left unfinished is now known to be torn.
        self.grew(identity);
    }

    pub fn retire(&self, app: AppId) {
        let mut state = self.state();
        let owner = state.apps.get(&app).and_then(|shelf| shelf.owner.clone());
        state.retired.extend(owner.map(|owner| (app, owner)));
        self.0.sweep.notify_one();
    }

    fn ring(&self, identity: Identity, note: impl Fn(&mut Changes)) {
        let mut state = self.state();
        let Some(shelf) = state.apps.get_mut(&identity.app) else { return };
        for watch in shelf.watches.values_mut().filter(|watch| watch.masters == identity.master) {
            note(&mut watch.changes);
            watch.bell.notify_one();
        }
    }

    /// The owner of an app that has been on this node, and its directory.
    pub fn shelf_of(&self, app: AppId) -> Option<(String, PathBuf)> {
        let owner = self.state().apps.get(&app)?.owner.clone()?;
        Some((owner.clone(), self.dir(app, &owner)))
    }

    pub(super) fn root(&self) -> PathBuf {
        layout::logs(&self.0.node_dir)
    }

    pub(super) fn dir(&self, app: AppId, owner: &str) -> PathBuf {
        layout::app_logs(&self.0.node_dir, app, owner)
    }

    /// Lists logs that were found on disk.
    pub(super) fn shelve(&self, app: AppId, owner: &str) {
        self.state().apps.entry(app).or_default().owner = Some(owner.to_owned());
    }

    /// Unlists an app whose logs are to be deleted. False if they are being read or written.
    pub(super) fn withdraw(&self, app: AppId) -> bool {
        let mut state = self.state();
        let idle = |shelf: &Shelf| shelf.live.is_empty() && shelf.watches.is_empty();
        let unused = state.apps.get(&app).is_none_or(idle);
        if unused {
            state.apps.remove(&app);
        }
        unused
    }

    pub(super) fn take_retired(&self) -> Vec<(AppId, String)> {
        mem::take(&mut self.state().retired)
    }

    /// Waits for an app to be retired, or for one to lose its last reader.
    pub(super) async fn sweep_wanted(&self) {
        self.0.sweep.notified().await;
    }

    pub(super) fn admit(&self, user: &str, stream: StreamId) -> Result<Card, Status> {
        let mut state = self.state();
        let count = state.readers.entry(user.to_owned()).or_default();
        if *count == READERS_PER_USER {
            let problem = format!("{user} is reading logs on this node {count} times already");
            return Err(Status::resource_exhausted(problem));
        }
        *count += 1;
        let (library, user) = (self.clone(), user.to_owned());
        Ok(Card { library, user, stream, app: None, bell: Arc::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no holder panics")
    }
}

impl Card {
    pub fn watch(&mut self, app: AppId, masters: bool) {
        let changes = Changes { relist: true, ..Changes::default() };
        let watch = Watch { masters, changes, bell: Arc::clone(&self.bell) };
        self.library.state().apps.entry(app).or_default().watches.insert(self.stream, watch);
        self.app = Some(app);
    }

    pub fn app(&self) -> Option<AppId> {
        self.app
    }

    /// The watched app's owner and its log directory, once it has had a container here.
    pub fn shelf(&self) -> Option<(String, PathBuf)> {
        let owner = self.library.state().apps.get(&self.app?)?.owner.clone()?;
        let dir = self.library.dir(self.app?, &owner);
        Some((owner, dir))
    }

    pub async fn changed(&self) {
        self.bell.notified().await;
    }

    /// Ends the wait for a change.
    pub fn ring(&self) {
        self.bell.notify_one();
    }

    pub fn take_changes(&self) -> Changes {
        let mut state = self.library.state();
        let shelf = self.app.and_then(|app| state.apps.get_mut(&app));
        let shelf = shelf.expect("a shelf that is watched stays");
        let watch = shelf.watches.get_mut(&self.stream).expect("only the card removes its watch");
        Changes { live: Arc::clone(&shelf.live), ..mem::take(&mut watch.changes) }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let mut state = self.library.state();
        state.readers.entry(mem::take(&mut self.user)).and_modify(|count| *count -= 1);
        state.readers.retain(|_, count| *count > 0);
        let Some(app) = self.app else { return };
        let shelf = state.apps.entry(app).or_default();
        shelf.watches.remove(&self.stream);
        match (&shelf.owner, shelf.watches.is_empty()) {
            (None, true) => drop(state.apps.remove(&app)),
            (Some(_), true) => self.library.0.sweep.notify_one(),
            (_, false) => {}
        }
    }
}
