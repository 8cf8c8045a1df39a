//! Keeping the history: a leader moves apps there and removes old ones, and a standby keeps its
//! index ready.
//!
//! An app moves in four steps, and a crash after any of them loses and repeats nothing:
//!
//! 1. A pack that holds it becomes durable. Nothing refers to that pack yet.
//! 2. The store gets a catalog that lists the pack.
//! 3. The index takes the pack in.
//! 4. The core forgets every finished app that the index has, and deletes its record.

use std::{convert::Infallible, io, sync::Arc};

use clew_proto::{AppId, Bytes, Now};
use tokio::{task::spawn_blocking, time::sleep};

use super::{History, Shared, Standing, archive::Archive, gather};
use crate::{
    cluster::{Event, Finished},
    records::{CatalogRecord, Key, Records},
    shell::Handle,
    store::{View, Writer},
};

/// Of one pack.
const APPS: usize = 256;
const PACKS_REMOVED_AT_ONCE: usize = 256;
/// The history must not fill the disk that the store may be on.
const FREE_BYTES: u64 = 256 << 20;

struct Keeper<'a> {
    shared: &'a Arc<Shared>,
    archive: Arc<Archive>,
    /// As the store has it.
    catalog: CatalogRecord,
    epoch: u64,
    core: &'a Handle,
    writer: &'a Writer,
}

impl History {
    /// Begins a term at once, which lasts until the future is dropped.
    pub fn lead<'a>(
        &'a self,
        catalog: Result<Option<CatalogRecord>, String>,
        epoch: u64,
        core: &'a Handle,
        writer: &'a Writer,
    ) -> impl Future<Output = Infallible> + 'a {
        let shared = &self.0;
        let keeper = match (&shared.archive, catalog) {
            (Some(archive), Ok(catalog)) => {
                let (archive, catalog) =
                    (archive.clone(), catalog.unwrap_or_else(CatalogRecord::new));
                let (complete, packs) = (catalog.next == 0, catalog.next);
                shared.standing.send_replace(Standing { complete, packs, ..Standing::default() });
                Some(Keeper { shared, archive, catalog, epoch, core, writer })
            }
            (Some(_), Err(trouble)) => {
                shared
                    .standing
                    .send_replace(Standing { trouble: Some(trouble), ..Standing::default() });
                None
            }
            (None, catalog) => {
                let unset = shared.config.enabled && catalog.is_ok_and(|it| it.is_some());
                let trouble = unset.then(|| "there is one, but history.location is not set".into());
                shared.standing.send_replace(Standing {
                    complete: !unset,
                    trouble,
                    ..Standing::default()
                });
                None
            }
        };
        async move {
            match keeper {
                Some(keeper) => keeper.run().await,
                None => std::future::pending().await,
            }
        }
    }

    /// Follows the leader's catalog, until the future is dropped.
    pub async fn stand_by(&self, view: &View) -> Infallible {
        let Some(archive) = &self.0.archive else { return std::future::pending().await };
        loop {
            sleep(self.0.config.interval).await;
            if let Some(catalog) = view.catalog() {
                self.0.report(catch_up(&self.0, archive, &catalog, false).await);
            }
        }
    }
}

impl Records {
    /// A catalog that cannot be read must not be replaced by a new one.
    pub(crate) fn take_catalog(&mut self) -> Result<Option<CatalogRecord>, String> {
        match self.unreadable.get(&Key::Catalog.to_string()) {
            Some(why) => Err(format!("the store's catalog of it cannot be read: {why}")),
            None => Ok(self.catalog.take()),
        }
    }
}

impl Keeper<'_> {
    async fn run(mut self) -> Infallible {
        self.shared.report(self.catch_up().await);
        loop {
            sleep(self.shared.config.interval).await;
            loop {
                let round = self.round().await;
                let more = matches!(round, Ok(true));
                self.shared.report(round.map(drop));
                if !more {
                    break;
                }
            }
        }
    }

    /// Says whether more work is waiting.
    async fn round(&mut self) -> io::Result<bool> {
        self.catch_up().await?;
        // A location that does not let old packs go may still take new ones, and the reverse.
        let (expired, moved) = (self.expire().await, self.move_apps().await);
        Ok(moved? | expired?)
    }

    async fn catch_up(&self) -> io::Result<()> {
        catch_up(self.shared, &self.archive, &self.catalog, true).await
    }

    /// The packs go first, so that a crash leaves none that the catalog has forgotten.
    async fn expire(&mut self) -> io::Result<bool> {
        if self.catalog.first == self.catalog.next {
            return Ok(false);
        }
        let (archive, catalog, config) =
            (self.archive.clone(), self.catalog.clone(), &self.shared.config);
        let since_ms = Now::real().unix_ms.saturating_sub(config.max_age.as_millis() as u64);
        let max_bytes = config.max_size.0;
        let first = blocking(move || {
            let first =
                archive.read(|it| it.first_to_keep(since_ms, max_bytes, PACKS_REMOVED_AT_ONCE))?;
            if first > catalog.first {
                archive.location.remove(&catalog, catalog.first..first)?;
            }
            Ok(first)
        });
        let first = first.await?;
        if first <= self.catalog.first {
            return Ok(false);
        }
        self.catalog.drop_packs_before(first);
        self.store_catalog().await.map(|()| true)
    }

    async fn move_apps(&mut self) -> io::Result<bool> {
        let patience = self.shared.config.patience;
        let due = self.core.query(move |core| Ok(core.finished_apps(patience, APPS)));
        let (mut apps, more) = due.await.map_err(io::Error::other)?;
        let ids = Vec::from_iter(apps.iter().map(|app| AppId(app.status.id)));
        // An earlier leader may have come as far as step 2.
        let mut moved = self.indexed(ids.clone()).await?;
        apps.retain(|app| !moved.contains(&AppId(app.status.id)));
        if !apps.is_empty() && self.write_pack(apps).await? {
            self.catalog.add_pack(self.epoch);
            self.store_catalog().await?;
            moved = self.indexed(ids.clone()).await?;
        }
        let again = !moved.is_empty() && (more || moved.len() < ids.len());
        if !moved.is_empty() {
            self.core.tell(Event::Moved(moved)).await;
        }
        Ok(again)
    }

    async fn indexed(&self, ids: Vec<AppId>) -> io::Result<Vec<AppId>> {
        if ids.is_empty() || self.catalog.next == 0 {
            return Ok(Vec::new());
        }
        let archive = self.archive.clone();
        blocking(move || {
            archive.read(|index| {
                let found = ids.into_iter().map(|id| Ok(index.app(id)?.map(|_| id)));
                found.filter_map(Result::transpose).collect()
            })
        })
        .await
    }

    /// False if every app waits for a node.
    async fn write_pack(&self, apps: Vec<Finished>) -> io::Result<bool> {
        let (shared, archive) = (self.shared.clone(), self.archive.clone());
        let (catalog, epoch) = (self.catalog.clone(), self.epoch);
        blocking(move || {
            let disk = nix::sys::statvfs::statvfs(&shared.dir)?;
            if disk.blocks_available() * disk.fragment_size() < FREE_BYTES {
                let (dir, least) = (shared.dir.display(), Bytes(FREE_BYTES));
                return Err(io::Error::other(format!("{dir} has less than {least} free")));
            }
            let pack = gather::pack(shared, apps)?;
            if pack.is_empty() {
                return Ok(false);
            }
            archive.location.write(&catalog, epoch, pack).map(|()| true)
        })
        .await
    }

    /// A commit that failed may still land, so there is no going back to the catalog before.
    async fn store_catalog(&self) -> io::Result<()> {
        let change = vec![Key::Catalog.put(&self.catalog)];
        while let Err(trouble) = self.writer.commit(vec![change.clone()]).await {
            self.shared.report(Err(io::Error::other(trouble)));
            sleep(self.shared.config.interval).await;
        }
        self.catch_up().await
    }
}

impl Shared {
    fn report(&self, result: io::Result<()>) {
        let trouble = result.err().map(|error| error.to_string());
        match (&trouble, &self.standing.borrow().trouble) {
            (Some(new), old) if old.as_ref() != Some(new) => {
                tracing::error!("the history is failing: {new}");
            }
            (None, Some(_)) => tracing::info!("the history works again"),
            _ => {}
        }
        self.standing.send_modify(|standing| standing.trouble = trouble);
    }
}

async fn catch_up(
    shared: &Shared,
    archive: &Arc<Archive>,
    catalog: &CatalogRecord,
    leading: bool,
) -> io::Result<()> {
    // A cluster in which no app has finished opens no index.
    if catalog.next == 0 {
        return Ok(());
    }
    loop {
        let (archive, wanted) = (archive.clone(), catalog.clone());
        let index = blocking(move || archive.catch_up(&wanted, leading)).await?;
        let done = index.first >= catalog.first && index.next >= catalog.next;
        shared.standing.send_modify(|standing| {
            standing.index = index;
            if done {
                (standing.complete, standing.packs) = (true, catalog.next);
            }
        });
        if done {
            return Ok(());
        }
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}
