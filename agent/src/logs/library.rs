//! Whose logs the node has, which of them may still grow, and who is reading them.
//!
//! The logs of thousands of ended apps are kept, so such an app costs only its entry in `Owners`.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use clew_launcher::layout;
use clew_net::{Seat, Seats};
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
    readers: Seats,
    state: Mutex<State>,
    /// Wakes retention.
    sweep: Notify,
}

#[derive(Default)]
struct State {
    owners: Owners,
    /// An app is here only while it has a live container or a reader. A reader may come before
    /// the first container, and so before the owner is known.
    in_use: BTreeMap<AppId, Shelf>,
    retired: Vec<AppId>,
}

/// The user of each app that has had a container here. A user's apps share one copy of the name.
#[derive(Default)]
struct Owners {
    by_app: BTreeMap<AppId, Arc<str>>,
    names: BTreeSet<Arc<str>>,
}

#[derive(Default)]
struct Shelf {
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
    _seat: Seat,
    stream: StreamId,
    app: Option<AppId>,
    bell: Arc<Notify>,
}

impl Library {
    pub fn new(node_dir: &Path) -> Self {
        let (node_dir, (readers, state, sweep)) = (node_dir.to_owned(), Default::default());
        Self(Arc::new(Shared { node_dir, readers, state, sweep }))
    }

    pub fn opened(&self, identity: Identity, user: &str) {
        let mut state = self.state();
        let is_new = state.owners.set(identity.app, user);
        let shelf = state.in_use.entry(identity.app).or_default();
        Arc::make_mut(&mut shelf.live).insert(identity.container);
        if is_new {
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
        self.state().leave(identity.app, |shelf| {
            Arc::make_mut(&mut shelf.live).remove(&identity.container);
        });
        // A record that it left unfinished is now known to be torn.
        self.grew(identity);
    }

    pub fn retire(&self, app: AppId) {
        self.state().retired.push(app);
        self.0.sweep.notify_one();
    }

    fn ring(&self, identity: Identity, note: impl Fn(&mut Changes)) {
        let mut state = self.state();
        let Some(shelf) = state.in_use.get_mut(&identity.app) else { return };
        for watch in shelf.watches.values_mut().filter(|watch| watch.masters == identity.master) {
            note(&mut watch.changes);
            watch.bell.notify_one();
        }
    }

    /// The owner of an app that has been on this node, and the directory of its logs.
    pub fn find(&self, app: AppId) -> Option<(String, PathBuf)> {
        let owner = self.state().owners.by_app.get(&app)?.to_string();
        let dir = layout::app_logs(&self.0.node_dir, app, &owner);
        Some((owner, dir))
    }

    pub(super) fn root(&self) -> PathBuf {
        layout::logs(&self.0.node_dir)
    }

    /// Lists logs that were found on disk.
    pub(super) fn shelve(&self, app: AppId, owner: &str) {
        self.state().owners.set(app, owner);
    }

    /// Unlists an app whose logs are to be deleted. False if they are being read or written.
    pub(super) fn withdraw(&self, app: AppId) -> bool {
        let mut state = self.state();
        let unused = !state.in_use.contains_key(&app);
        if unused {
            state.owners.remove(app);
        }
        unused
    }

    pub(super) fn take_retired(&self) -> Vec<AppId> {
        mem::take(&mut self.state().retired)
    }

    /// Waits for an app to be retired, or for a reader to leave one unused.
    pub(super) async fn sweep_wanted(&self) {
        self.0.sweep.notified().await;
    }

    pub(super) fn admit(&self, user: &str, stream: StreamId) -> Result<Card, Status> {
        let _seat = self.0.readers.take(user.to_owned(), READERS_PER_USER).ok_or_else(|| {
            Status::resource_exhausted(format!(
                "{user} is reading logs on this node {READERS_PER_USER} times already"
            ))
        })?;
        Ok(Card { library: self.clone(), _seat, stream, app: None, bell: Arc::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no holder panics")
    }
}

impl State {
    /// Takes a container or a reader off the app's shelf. Says whether it was the last of either.
    fn leave(&mut self, app: AppId, remove: impl FnOnce(&mut Shelf)) -> bool {
        let Some(shelf) = self.in_use.get_mut(&app) else { return false };
        remove(shelf);
        let unused = shelf.live.is_empty() && shelf.watches.is_empty();
        if unused {
            self.in_use.remove(&app);
        }
        unused
    }
}

impl Owners {
    /// False if that was known.
    fn set(&mut self, app: AppId, owner: &str) -> bool {
        if self.by_app.get(&app).is_some_and(|known| **known == *owner) {
            return false;
        }
        self.remove(app);
        let name = self.names.get(owner).cloned().unwrap_or_else(|| owner.into());
        self.names.insert(Arc::clone(&name));
        self.by_app.insert(app, name);
        true
    }

    fn remove(&mut self, app: AppId) {
        // If this copy and that in `names` are the only two, the user has no other app.
        if let Some(name) = self.by_app.remove(&app).filter(|name| Arc::strong_count(name) == 2) {
            self.names.remove(&name);
        }
    }
}

impl Card {
    pub fn watch(&mut self, app: AppId, masters: bool) {
        let changes = Changes { relist: true, ..Changes::default() };
        let watch = Watch { masters, changes, bell: Arc::clone(&self.bell) };
        self.library.state().in_use.entry(app).or_default().watches.insert(self.stream, watch);
        self.app = Some(app);
    }

    pub fn app(&self) -> Option<AppId> {
        self.app
    }

    /// The watched app's owner and its log directory, once it has had a container here.
    pub fn find(&self) -> Option<(String, PathBuf)> {
        self.library.find(self.app?)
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
        let shelf = self.app.and_then(|app| state.in_use.get_mut(&app));
        let shelf = shelf.expect("a shelf that is watched stays");
        let watch = shelf.watches.get_mut(&self.stream).expect("only the card removes its watch");
        Changes { live: Arc::clone(&shelf.live), ..mem::take(&mut watch.changes) }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        let Some(app) = self.app else { return };
        if self.library.state().leave(app, |shelf| drop(shelf.watches.remove(&self.stream))) {
            self.library.0.sweep.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unused_app_keeps_only_a_share_of_its_owners_name() {
        let (library, apps) = (Library::new(Path::new("/node")), [1, 2, 3].map(AppId));
        for app in apps {
            let identity = Identity { app, container: ContainerId(app.0), master: false };
            let mut card = library.admit("reader", StreamId(app.0)).unwrap();
            card.watch(app, false);
            library.opened(identity, "owner");
            // The container or the reader may be the last to go.
            let reader = (app == apps[0]).then_some(card);
            assert!(!library.withdraw(app));
            library.closed(identity);
            drop(reader);
            assert!(library.state().in_use.is_empty());
        }
        assert_eq!(library.state().owners.names.first().map(Arc::strong_count), Some(4));
        for app in apps {
            assert_eq!(library.find(app).unwrap().0, "owner");
            assert!(library.withdraw(app) && library.find(app).is_none());
        }
        assert!(library.state().owners.names.is_empty());
    }
}
