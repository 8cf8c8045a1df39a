//! A job's output folder, from when the client claims it until `_SUCCESS` is in it.
//!
//! Each run writes a draft, and the master publishes one run's for each task. Publishing replaces
//! the part at once, so a master that repeats its predecessor's work still leaves one whole run's.

use std::io;

use clew_storage::{Access, Draft, Storage, Url};

use crate::proto::Config;

const SCRATCH: &str = "_temporary";
const SUCCESS: &str = "_SUCCESS";
/// A run that is being stopped may still make a file while its folder is removed.
const REMOVALS: usize = 3;

pub struct Folder {
    pub storage: Storage,
    url: Url,
    id: String,
}

pub fn part_name(number: u64) -> String {
    format!("part-{number:05}")
}

impl Folder {
    pub fn of(config: &Config) -> anyhow::Result<Self> {
        let storage = Storage::new(Access { settings: config.access.clone(), user: None });
        Ok(Self { storage, url: config.output.parse()?, id: config.id.clone() })
    }

    /// Makes the folder. Of two jobs that want it, one fails.
    pub fn claim(&self) -> io::Result<()> {
        self.storage.at("make the output folder", &self.url, |store, path| {
            let exists = || io::Error::other("it exists already; remove it, or choose another");
            // First, or a path such as `missing/../old` would pass for a new one.
            let (parent, _) = path.rsplit_once('/').expect("a path starts with a slash");
            store.make_dir(if parent.is_empty() { "/" } else { parent }, false)?;
            if store.stat(path)?.is_some() {
                return Err(exists());
            }
            store.make_dir(&self.scratch().path, false)?;
            store.mark(&self.claim_mark().path).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists => exists(),
                _ => error,
            })?;
            store.mark(&self.own_mark().path)
        })
    }

    /// Holds drafts and staged files. It is this job's alone.
    pub fn scratch(&self) -> Url {
        self.url.join(SCRATCH).join(&self.id)
    }

    /// True from the claim until someone begins to complete the folder, or to remove it.
    pub fn is_open(&self) -> io::Result<bool> {
        self.has(&self.own_mark())
    }

    /// `writer` tells this draft from others of the part.
    pub fn draft(&self, part: u64, writer: u64) -> io::Result<Box<dyn Draft>> {
        let scratch = self.scratch().join(&format!("{}.{writer}", part_name(part)));
        self.storage
            .at("write", &self.part(part), |store, path| store.draft(path, &scratch.path, None))
    }

    pub fn publish(&self, part: u64, ticket: &str) -> io::Result<()> {
        if !self.is_open()? {
            return Err(io::Error::other(format!("{} has been removed", self.url)));
        }
        self.storage.at("publish", &self.part(part), |store, path| store.publish(path, ticket))
    }

    pub fn discard(&self, part: u64, ticket: &str) -> io::Result<()> {
        self.storage
            .at("discard a draft of", &self.part(part), |store, path| store.discard(path, ticket))
    }

    /// Refuses unless it has this many parts.
    pub fn complete(&self, parts: u64) -> io::Result<()> {
        let is_taken = !self.is_open()? && self.has(&self.claim_mark())?;
        self.storage.at("complete", &self.url, |store, path| {
            if is_taken {
                return Err(io::Error::other("it was removed, and another job has made it anew"));
            }
            let found = store.list(path, &|name| name.starts_with("part-"))?.len();
            let lack = || io::Error::other(format!("only {found} of its {parts} parts are left"));
            (found as u64 >= parts).then_some(()).ok_or_else(lack)
        })?;
        self.remove(&self.url.join(SCRATCH))?;
        self.storage.at("make", &self.url.join(SUCCESS), |store, path| match store.mark(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            marked => marked,
        })
    }

    /// Removes the folder of a job that will not complete it, if it is still that job's.
    pub fn abandon(&self) -> io::Result<()> {
        if self.is_open()? { self.remove(&self.url) } else { Ok(()) }
    }

    fn has(&self, url: &Url) -> io::Result<bool> {
        self.storage.at("look for", url, |store, path| Ok(store.stat(path)?.is_some()))
    }

    /// Every job makes this one, so only one can.
    fn claim_mark(&self) -> Url {
        self.url.join(SCRATCH).join("claim")
    }

    fn own_mark(&self) -> Url {
        self.scratch().join("open")
    }

    fn part(&self, number: u64) -> Url {
        self.url.join(&part_name(number))
    }

    fn remove(&self, url: &Url) -> io::Result<()> {
        let remove = || self.storage.at("remove", url, |store, path| store.remove(path));
        (1..REMOVALS).fold(remove(), |removed, _| removed.or_else(|_| remove()))
    }
}
