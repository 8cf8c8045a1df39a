//! The packs' place. Every call blocks.
//!
//! ```text
//! LOCATION/ID/mark                        shows that this is the place that the catalog means
//! LOCATION/ID/SHELF/NUMBER-EPOCH.pack     a thousand packs to a shelf
//! ```
//!
//! A pack's name has its writer's epoch, so a replaced leader cannot overwrite its successor's.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, ErrorKind, Read, Take},
    ops::Range,
    path::Path,
};

use clew_storage::{Access, Scheme, Storage, Store, Url};

use super::{
    IndexedApp, Span,
    pack::{Head, PackWriter},
};
use crate::records::CatalogRecord;

const MARK: &str = "mark";
const PACKS_PER_SHELF: u64 = 1000;
const WRITE_BYTES: usize = 1 << 20;

pub struct Location {
    storage: Storage,
    pub url: Url,
}

/// A stretch of a pack.
pub type Stretch = Take<Box<dyn Read + Send>>;

impl CatalogRecord {
    pub fn new() -> Self {
        Self { id: format!("{:016x}", u64::from_be_bytes(clew_net::random())), ..Self::default() }
    }

    /// Whose leader wrote the pack.
    pub fn epoch_of(&self, pack: u64) -> u64 {
        self.epochs.range(..=pack).next_back().map_or(0, |(_, &epoch)| epoch)
    }

    pub fn add_pack(&mut self, epoch: u64) {
        if self.epoch_of(self.next) != epoch {
            self.epochs.insert(self.next, epoch);
        }
        self.next += 1;
    }

    /// The epoch of the last to go stays known, for an index to check itself against.
    pub fn drop_packs_before(&mut self, first: u64) {
        let last = first.saturating_sub(1);
        let since = self.epochs.range(..=last).next_back().map_or(0, |(&since, _)| since);
        (self.first, self.epochs) = (first, self.epochs.split_off(&since));
    }
}

impl Location {
    /// It touches nothing yet.
    pub fn new(url: Url) -> io::Result<Self> {
        Ok(Self { storage: Storage::new(Access::from_env(&[url.scheme])?), url })
    }

    /// Without this, a mount that is missing would pass for a history that was lost.
    pub(super) fn check_mark(&self, catalog: &CatalogRecord) -> io::Result<()> {
        let mark = self.url.join(&catalog.id).join(MARK);
        let found = self.storage.at("look for", &mark, |store, path| store.stat(path))?;
        found.map(drop).ok_or_else(|| {
            io::Error::other(format!(
                "{mark} is missing, so this is not where the history was written; give every \
                 ResourceManager the same history.location, or make that file to go on without it"
            ))
        })
    }

    /// Makes the catalog's next pack durable. It counts once the store has a catalog that lists it.
    pub fn write(&self, catalog: &CatalogRecord, epoch: u64, pack: PackWriter) -> io::Result<()> {
        if catalog.next == 0 {
            self.make_dir(&self.url.join(&catalog.id))?;
            let mark = self.url.join(&catalog.id).join(MARK);
            let marked = self.storage.at("write", &mark, |store, path| store.mark(path));
            allowing(ErrorKind::AlreadyExists, marked)?;
        }
        self.check_mark(catalog)?;
        self.make_dir(&self.shelf(&catalog.id, catalog.next))?;
        let url = self.pack(&catalog.id, catalog.next, epoch);
        self.storage.at("write", &url, |store, path| {
            let mut draft = store.draft(path, &format!("{path}.part"), None)?;
            let mut buffered = BufWriter::with_capacity(WRITE_BYTES, &mut draft);
            let written =
                pack.write_to(&mut buffered).and_then(|()| io::Write::flush(&mut buffered));
            drop(buffered);
            let ticket = draft.ticket();
            let published = written.and_then(|()| store.publish(path, &draft.finish()?));
            published.inspect_err(|_| drop(store.discard(path, &ticket)))
        })
    }

    fn make_dir(&self, dir: &Url) -> io::Result<()> {
        self.storage.at("make", dir, |store, path| {
            if dir.scheme == Scheme::S3 || store.stat(path)?.is_some() {
                return Ok(());
            }
            store.make_dir(path, true)?;
            // A new folder on a disk is durable only with those above it.
            let above = Path::new(path).ancestors().skip(1).take(2);
            let above = above.filter(|_| dir.scheme == Scheme::File);
            above.flat_map(File::open).try_for_each(|parent| parent.sync_all())
        })
    }

    pub(super) fn head(&self, catalog: &CatalogRecord, pack: u64) -> io::Result<Head> {
        let url = self.pack(&catalog.id, pack, catalog.epoch_of(pack));
        let read =
            |store: &dyn Store, path: &str| Head::read(&mut BufReader::new(store.read(path, 0)?));
        self.storage.at("read", &url, read)
    }

    /// Also gives the pack's name, for errors.
    pub(super) fn open(
        &self,
        id: &str,
        app: &IndexedApp,
        span: Span,
    ) -> io::Result<(Url, Stretch)> {
        let url = self.pack(id, app.pack, app.epoch);
        let read = |store: &dyn Store, path: &str| store.read(path, app.body_offset + span.offset);
        let stretch = self.storage.at("read", &url, read)?.take(span.bytes);
        Ok((url, stretch))
    }

    /// A shelf goes with its last pack, and so does whatever a failed leader left on it.
    pub(super) fn remove(&self, catalog: &CatalogRecord, packs: Range<u64>) -> io::Result<()> {
        self.check_mark(catalog)?;
        for pack in packs {
            let url = self.pack(&catalog.id, pack, catalog.epoch_of(pack));
            self.storage.at("remove", &url, |store, path| store.remove_file(path))?;
            if (pack + 1).is_multiple_of(PACKS_PER_SHELF) {
                let shelf = self.shelf(&catalog.id, pack);
                self.storage.at("remove", &shelf, |store, path| store.remove(path))?;
            }
        }
        Ok(())
    }

    fn shelf(&self, id: &str, pack: u64) -> Url {
        self.url.join(id).join(&(pack / PACKS_PER_SHELF).to_string())
    }

    fn pack(&self, id: &str, pack: u64, epoch: u64) -> Url {
        self.shelf(id, pack).join(&format!("{pack}-{epoch}.pack"))
    }
}

fn allowing(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}
