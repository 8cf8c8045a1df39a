//! Which files the node has, which it is fetching, and which may go.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    ffi::OsStr,
    io,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use clew_proto::{
    ContainerId,
    v1::{Exit, File, FileSource, Link, file::Kind},
};
use nix::unistd::Uid;
use tokio::sync::watch;
use tracing::warn;

use super::{
    Fault, Source,
    store::{Store, is_intact},
};
use crate::{CacheSettings, blocking};

/// How many of one container's files are fetched at a time.
const WINDOW: usize = 8;

#[derive(Clone)]
struct Download {
    from: Option<FileSource>,
    result: watch::Receiver<Option<Result<(), Fault>>>,
}

/// Entries go by their paths. Those in use stay even if the cache is then over its bounds.
pub(crate) struct Cache {
    store: Store,
    source: Source,
    settings: CacheSettings,
    state: Mutex<State>,
    /// Held to move entries in or out, so that an eviction cannot take a newer copy with it.
    moving: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    ready: BTreeMap<PathBuf, Entry>,
    bytes: u64,
    downloads: BTreeMap<PathBuf, Download>,
    pins: BTreeMap<ContainerId, Vec<PathBuf>>,
    /// Counts uses, to order them.
    clock: u64,
    /// The uid that each user's directory was last opened to.
    admitted: BTreeMap<String, u32>,
}

struct Entry {
    bytes: u64,
    used: u64,
}

impl Cache {
    pub fn open(node_dir: &Path, settings: CacheSettings, source: Source) -> io::Result<Arc<Self>> {
        let (store, mut state) = (Store::open(node_dir)?, State::default());
        store.list()?.into_iter().for_each(|(path, bytes)| state.add(path, bytes));
        let leftovers = store.leftovers()?;
        if !leftovers.is_empty() {
            tokio::task::spawn_blocking(|| drop(leftovers));
        }
        let (state, moving) = (Mutex::new(state), tokio::sync::Mutex::default());
        Ok(Arc::new(Self { store, source, settings, state, moving }))
    }

    pub fn pin_files(&self, container: ContainerId, user: &str, files: &[File]) {
        self.pin(container, files.iter().map(|file| self.store.entry(user, file)).collect());
    }

    /// For a container that an earlier NodeManager launched.
    pub fn pin_links(&self, container: ContainerId, links: &[Link]) {
        let entry = |link: &Link| self.store.entry_of(Path::new(OsStr::from_bytes(&link.target)));
        self.pin(container, links.iter().filter_map(entry).collect());
    }

    fn pin(&self, container: ContainerId, entries: Vec<PathBuf>) {
        if !entries.is_empty() {
            self.state().pins.insert(container, entries);
        }
    }

    pub fn release(self: &Arc<Self>, container: ContainerId) {
        let mut state = self.state();
        let Some(entries) = state.pins.remove(&container) else { return };
        entries.iter().for_each(|entry| state.touch(entry));
        if state.is_over(&self.settings) {
            tokio::spawn(Arc::clone(self).evict());
        }
    }

    /// Makes pinned files ready. Downloads go on for others if this future is dropped.
    pub async fn fetch(
        self: &Arc<Self>,
        user: &str,
        uid: u32,
        files: &[File],
    ) -> Result<Vec<Link>, Exit> {
        let Some(first) = files.first() else { return Ok(Vec::new()) };
        let failed = |error| Fault::from(error).exit(&first.name);
        self.admit(user, uid).await.map_err(failed)?;
        // Nobody else can make them writable.
        if uid == Uid::effective().as_raw() {
            self.drop_spoilt(user, files).await.map_err(failed)?;
        }
        for window in files.chunks(WINDOW) {
            let downloads: Vec<_> = window.iter().map(|file| self.want(user, file)).collect();
            for (file, download) in window.iter().zip(downloads) {
                self.outcome(user, file, download).await.map_err(|fault| fault.exit(&file.name))?;
            }
        }
        let link = |file: &File| Link {
            name: file.name.clone(),
            target: self.store.target(user, file).into_os_string().into_vec(),
            hard: file.kind() != Kind::Archive,
        };
        Ok(files.iter().map(link).collect())
    }

    /// Drops those of the files that a task has changed, so that they are fetched again.
    async fn drop_spoilt(&self, user: &str, files: &[File]) -> io::Result<()> {
        let _moving = self.moving.lock().await;
        let entries = files.iter().map(|file| (self.store.entry(user, file), file.kind()));
        let mut spoilt: Vec<_> =
            entries.filter(|it| self.state().ready.contains_key(&it.0)).collect();
        let store = self.store.clone();
        let (spoilt, removed) = blocking(move || {
            spoilt.retain(|(entry, kind)| !is_intact(entry, *kind));
            let spoilt = Vec::from_iter(spoilt.into_iter().map(|(entry, _)| entry));
            let removed = store.remove(&spoilt).map(drop);
            (spoilt, removed)
        })
        .await;
        spoilt.iter().for_each(|entry| self.state().remove(entry));
        removed
    }

    async fn admit(&self, user: &str, uid: u32) -> io::Result<()> {
        if self.state().admitted.get(user) != Some(&uid) {
            let (store, name) = (self.store.clone(), user.to_owned());
            blocking(move || store.admit(&name, uid)).await?;
            self.state().admitted.insert(user.to_owned(), uid);
        }
        Ok(())
    }

    /// The download to wait for, if the file is not here.
    fn want(self: &Arc<Self>, user: &str, file: &File) -> Option<Download> {
        let (entry, mut state) = (self.store.entry(user, file), self.state());
        if state.ready.contains_key(&entry) {
            return None;
        }
        let download = state.downloads.entry(entry.clone()).or_insert_with(|| {
            let ((done, result), from) = (watch::channel(None), file.source.clone());
            let (cache, user, file) = (Arc::clone(self), user.to_owned(), file.clone());
            tokio::spawn(async move {
                let result = cache.download(&entry, &user, file).await;
                // A failure is not remembered: the next container tries again.
                cache.state().downloads.remove(&entry);
                done.send_replace(Some(result));
                cache.evict().await;
            });
            Download { from, result }
        });
        Some(download.clone())
    }

    /// Another app's copy of the file may be gone, or closed to it, while this app's is not.
    async fn outcome(
        self: &Arc<Self>,
        user: &str,
        file: &File,
        mut download: Option<Download>,
    ) -> Result<(), Fault> {
        while let Some(Download { from, mut result }) = download {
            let result = result.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            match result.unwrap_or_else(|| Err(Fault::Node("the NodeManager is stopping".into()))) {
                Err(_) if from != file.source => download = self.want(user, file),
                result => return result,
            }
        }
        Ok(())
    }

    async fn download(&self, entry: &Path, user: &str, file: File) -> Result<(), Fault> {
        let store = self.store.clone();
        let scratch = blocking(move || store.scratch()).await?;
        let fetched = self.source.download(user, &file, &scratch.download()).await;
        let settings = self.settings.clone();
        // The scratch directory is always dropped off the loop, as it may hold a large tree.
        let (scratch, bytes) = blocking(move || {
            let bytes = fetched.and_then(|()| scratch.finish(&file, &settings))?;
            Ok::<_, Fault>((scratch, bytes))
        })
        .await?;
        let (_moving, to) = (self.moving.lock().await, entry.to_owned());
        blocking(move || scratch.publish(&to)).await?;
        self.state().add(entry.to_owned(), bytes);
        Ok(())
    }

    async fn evict(self: Arc<Self>) {
        let moving = self.moving.lock().await;
        let (victims, store) = (self.state().take_victims(&self.settings), self.store.clone());
        if victims.is_empty() {
            return;
        }
        let removed = blocking(move || store.remove(&victims)).await;
        drop(moving);
        match removed {
            Ok(trash) => blocking(|| drop(trash)).await,
            Err(error) => warn!("cannot trim the cache: {error}"),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl State {
    fn add(&mut self, path: PathBuf, bytes: u64) {
        self.clock += 1;
        self.bytes += bytes;
        self.ready.insert(path, Entry { bytes, used: self.clock });
    }

    fn remove(&mut self, path: &Path) {
        self.bytes -= self.ready.remove(path).map_or(0, |entry| entry.bytes);
    }

    fn touch(&mut self, path: &Path) {
        self.clock += 1;
        if let Some(entry) = self.ready.get_mut(path) {
            entry.used = self.clock;
        }
    }

    fn is_over(&self, settings: &CacheSettings) -> bool {
        settings.is_exceeded_by(self.ready.len(), self.bytes)
    }

    /// Unlists the least recently used entries that are not pinned, until the rest fit.
    fn take_victims(&mut self, settings: &CacheSettings) -> Vec<PathBuf> {
        if !self.is_over(settings) {
            return Vec::new();
        }
        let pinned: BTreeSet<_> = self.pins.values().flatten().collect();
        let free = self.ready.iter().filter(|(path, _)| !pinned.contains(path));
        // A full cache loses one entry for each that it gains, which is not worth a sort.
        let mut oldest: BinaryHeap<_> =
            free.map(|(path, entry)| Reverse((entry.used, entry.bytes, path))).collect();
        let (mut victims, mut bytes) = (Vec::new(), self.bytes);
        while settings.is_exceeded_by(self.ready.len() - victims.len(), bytes)
            && let Some(Reverse((_, freed, path))) = oldest.pop()
        {
            bytes -= freed;
            victims.push(path.clone());
        }
        victims.iter().for_each(|path| self.remove(path));
        victims
    }
}

impl CacheSettings {
    fn is_exceeded_by(&self, entries: usize, bytes: u64) -> bool {
        entries > self.entries || bytes > self.size.0
    }
}
