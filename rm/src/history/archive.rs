//! A location with its index. Every call blocks.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use clew_proto::AppId;
use clew_storage::Url;
use prost::Message;

use super::{
    Entry, IndexState, IndexedApp, Location, Span,
    index::{self, Index, Snapshot},
    location::Stretch,
    pack::read_frame,
};
use crate::{lock, records::CatalogRecord};

const INDEX_FILE: &str = "history-index.redb";
/// One step of catching up takes in this many packs, and no further one after this many apps.
const STEP_PACKS: u64 = 256;
const STEP_APPS: usize = 2048;

pub struct Archive {
    pub location: Location,
    path: PathBuf,
    /// Opened when it is first needed, and again after it has failed, as redb demands.
    index: Mutex<Option<Arc<Index>>>,
    /// A step may outlive the term that began it.
    stepping: Mutex<()>,
}

/// An app of the history, and where its parts are.
pub struct Shelved {
    history: String,
    app: Box<IndexedApp>,
}

/// The messages in one part of a pack.
pub struct Frames(Option<(Url, Stretch)>);

impl Archive {
    pub fn new(location: Location, dir: &Path) -> Self {
        let (index, stepping) = Default::default();
        Self { location, path: dir.join(INDEX_FILE), index, stepping }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Snapshot) -> index::Result<T>) -> io::Result<T> {
        self.using(|index| read(&index.read()?))
    }

    fn using<T>(&self, work: impl FnOnce(&Index) -> index::Result<T>) -> io::Result<T> {
        let open = || match &mut *lock(&self.index) {
            Some(index) => Ok(index.clone()),
            closed => Index::open(&self.path).map(|index| closed.insert(index.into()).clone()),
        };
        open().and_then(|index| work(&index)).map_err(|error| {
            *lock(&self.index) = None;
            if index::is_damage(&error) {
                // It is made anew from the packs. If this fails, so will the next use, and say why.
                std::fs::remove_file(&self.path).ok();
            }
            io::Error::other(format!("cannot use {}: {error}", self.path.display()))
        })
    }

    /// Brings the index a step nearer to `catalog`. Only a leader's catalog is sure to be the
    /// latest, so only a leader takes an index that is ahead of it to be wrong, as after a restore.
    pub fn catch_up(&self, catalog: &CatalogRecord, leading: bool) -> io::Result<IndexState> {
        let _alone = lock(&self.stepping);
        let state = self.read(Snapshot::state)?;
        let ahead = state.next > catalog.next;
        let astray = state.next > state.first && state.epoch != catalog.epoch_of(state.next - 1);
        if state.id == catalog.id && ahead && !leading {
            Ok(state)
        } else if state.id != catalog.id || ahead || astray || state.next < catalog.first {
            self.using(|index| index.clear(&catalog.id, catalog.first))
        } else if state.first < catalog.first {
            self.drop_packs(catalog.first)
        } else if state.next < catalog.next {
            self.add_packs(catalog, state.next)
        } else {
            Ok(state)
        }
    }

    fn drop_packs(&self, first: u64) -> io::Result<IndexState> {
        let mut apps = 0;
        self.using(|index| {
            index.edit(|edit| {
                while edit.state.first < first && apps < STEP_APPS {
                    apps += edit.drop_pack()?;
                }
                Ok(())
            })
        })
    }

    fn add_packs(&self, catalog: &CatalogRecord, next: u64) -> io::Result<IndexState> {
        let (mut heads, mut apps) = (Vec::new(), 0);
        for pack in next..catalog.next.min(next + STEP_PACKS) {
            let head = match self.location.head(catalog, pack) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) =>
                {
                    self.location.check_mark(catalog)?;
                    tracing::warn!("a part of the history is lost: {error}");
                    None
                }
                head => Some(head?),
            };
            apps += head.as_ref().map_or(0, |head| head.contents.entries.len());
            heads.push((catalog.epoch_of(pack), head));
            if apps >= STEP_APPS {
                break;
            }
        }
        self.using(|index| {
            index
                .edit(|edit| heads.into_iter().try_for_each(|(epoch, it)| edit.add_pack(epoch, it)))
        })
    }

    pub fn frames(&self, of: &Shelved, part: fn(&Entry) -> Option<Span>) -> io::Result<Frames> {
        let span = of.app.entry.as_ref().and_then(part).filter(|span| span.bytes > 0);
        span.map(|span| self.location.open(&of.history, &of.app, span)).transpose().map(Frames)
    }
}

impl Shelved {
    pub fn find(index: &Snapshot, id: AppId) -> index::Result<Option<Self>> {
        let history = index.state()?.id;
        Ok(index.app(id)?.map(|app| Self { history, app: app.into() }))
    }

    pub fn owner(&self) -> &str {
        let summary = self.app.entry.as_ref().and_then(|entry| entry.summary.as_ref());
        summary.map_or("", |summary| &summary.user)
    }
}

impl Frames {
    pub fn next<M: Message + Default>(&mut self) -> io::Result<Option<M>> {
        let Some((url, stretch)) = self.0.as_mut().filter(|(_, rest)| rest.limit() > 0) else {
            return Ok(None);
        };
        let named =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot read {url}: {error}"));
        read_frame(stretch).map(|(message, _)| Some(message)).map_err(named)
    }
}
