//! The directory of staged files: `files/USER/SHA256`, each dated by when it was last wanted.
//! Whatever touches the disk here blocks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use clew_net::Sha256Writer;
use tempfile::NamedTempFile;

use crate::{create_private_dir, records::FileKey};

/// Files are charged in whole blocks, so that the limit bounds their number too.
const BLOCK_BYTES: u64 = 4096;
/// The part of a limit that is freed beyond the need: one in this many bytes.
const MARGIN: u64 = 100;

pub struct Shelf {
    files: PathBuf,
    uploads: PathBuf,
    limits: Sizes,
    /// By each user's files and uploads in progress.
    used: Mutex<BTreeMap<String, u64>>,
    /// Keeps a sweep from removing a file that was just promised to a client.
    changing: Mutex<()>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub all: u64,
    pub own: u64,
}

/// Room for one file, given back unless the file is kept.
pub struct Room {
    shelf: Arc<Shelf>,
    user: String,
    bytes: u64,
}

pub struct Upload {
    content: Sha256Writer<NamedTempFile>,
    room: Room,
}

struct Entry {
    wanted: SystemTime,
    key: FileKey,
    bytes: u64,
}

impl Shelf {
    pub fn open(dir: &Path, limits: Sizes) -> io::Result<Self> {
        let (files, uploads) = (dir.join("files"), dir.join("uploads"));
        create_private_dir(&files)?;
        create_private_dir(&uploads)?;
        fs::read_dir(&uploads)?.try_for_each(|left| fs::remove_file(left?.path()))?;
        let shelf =
            Self { files, uploads, limits, used: Mutex::default(), changing: Mutex::default() };
        for Entry { key: (user, _), bytes, .. } in shelf.entries()? {
            *shelf.used().entry(user).or_default() += bytes;
        }
        Ok(shelf)
    }

    pub fn path(&self, (user, sha256): &FileKey) -> PathBuf {
        self.files.join(user).join(sha256)
    }

    /// Whether the file is here. If so, it counts as fresh.
    pub fn renew(&self, key: &FileKey) -> io::Result<bool> {
        let _changing = self.changing.lock();
        match File::open(self.path(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            file => file?.set_modified(SystemTime::now()).map(|()| true),
        }
    }

    /// How much must go before a file of this size fits.
    fn shortfall(&self, used: &BTreeMap<String, u64>, user: &str, bytes: u64) -> Sizes {
        let over = |used: u64, limit| (used + charge(bytes)).saturating_sub(limit);
        Sizes {
            all: over(used.values().sum(), self.limits.all),
            own: over(used.get(user).copied().unwrap_or(0), self.limits.own),
        }
    }

    /// A sweep reads the whole shelf, so it should make room for more than one file.
    pub fn with_margin(&self, shortfall: Sizes) -> Sizes {
        let more = |short, limit| if short > 0 { short + limit / MARGIN } else { 0 };
        Sizes {
            all: more(shortfall.all, self.limits.all),
            own: more(shortfall.own, self.limits.own),
        }
    }

    /// If there is no room, says how much must go first.
    pub fn reserve(self: &Arc<Self>, user: &str, bytes: u64) -> Result<Room, Sizes> {
        let mut used = self.used();
        match self.shortfall(&used, user, bytes) {
            Sizes { all: 0, own: 0 } => *used.entry(user.to_owned()).or_default() += charge(bytes),
            shortfall => return Err(shortfall),
        }
        Ok(Room { shelf: self.clone(), user: user.to_owned(), bytes: charge(bytes) })
    }

    /// Removes files that are older than `age` and not needed, oldest first, until `goal` is freed:
    /// its `own` of `user`'s files, and its `all` of anyone's.
    pub fn sweep(
        &self,
        needed: &BTreeSet<FileKey>,
        age: Duration,
        user: &str,
        mut goal: Sizes,
    ) -> io::Result<()> {
        needed.iter().try_for_each(|key| self.renew(key).map(drop))?;
        let _changing = self.changing.lock();
        let mut entries = self.entries()?;
        entries.retain(|entry| {
            !needed.contains(&entry.key) && entry.wanted.elapsed().is_ok_and(|idle| idle >= age)
        });
        entries.sort_by_key(|entry| entry.wanted);
        for Entry { key, bytes, .. } in entries {
            let own = if key.0 == user { goal.own.min(bytes) } else { 0 };
            if goal.all > 0 || own > 0 {
                fs::remove_file(self.path(&key))?;
                self.give_back(&key.0, bytes);
                goal = Sizes { all: goal.all.saturating_sub(bytes), own: goal.own - own };
            }
        }
        Ok(())
    }

    fn give_back(&self, user: &str, bytes: u64) {
        self.used().get_mut(user).into_iter().for_each(|used| *used = used.saturating_sub(bytes));
    }

    fn used(&self) -> MutexGuard<'_, BTreeMap<String, u64>> {
        self.used.lock().expect("no holder panics")
    }

    fn entries(&self) -> io::Result<Vec<Entry>> {
        let name = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        let mut entries = Vec::new();
        for user in fs::read_dir(&self.files)? {
            let user = user?;
            for file in fs::read_dir(user.path())? {
                let file = file?;
                let (key, metadata) = ((name(&user), name(&file)), file.metadata()?);
                let bytes = charge(metadata.len());
                entries.push(Entry { wanted: metadata.modified()?, key, bytes });
            }
        }
        Ok(entries)
    }
}

impl Room {
    pub fn begin(self) -> io::Result<Upload> {
        let file = NamedTempFile::new_in(&self.shelf.uploads)?;
        Ok(Upload { content: Sha256Writer::new(file), room: self })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shelf.give_back(&self.user, self.bytes);
    }
}

impl Upload {
    pub fn written(&self) -> u64 {
        self.content.written()
    }

    pub fn write_all(&mut self, data: &[u8]) -> io::Result<()> {
        self.content.write_all(data)
    }

    /// Makes the file durable, if its content matches the key.
    pub fn keep_as(self, key: &FileKey) -> io::Result<bool> {
        let Self { content, mut room } = self;
        let (file, sha256) = content.finish();
        if sha256 != key.1 {
            return Ok(false);
        }
        file.as_file().sync_all()?;
        let (dir, path) = (room.shelf.files.join(&key.0), room.shelf.path(key));
        create_private_dir(&dir)?;
        let changing = room.shelf.changing.lock();
        let new = !path.exists();
        file.persist(path)?;
        drop(changing);
        if new {
            room.bytes = 0;
        }
        File::open(dir)?.sync_all()?;
        File::open(&room.shelf.files)?.sync_all()?;
        Ok(true)
    }
}

fn charge(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(dir: &Path, all_blocks: u64, own_blocks: u64) -> Arc<Shelf> {
        let limits = Sizes { all: all_blocks * BLOCK_BYTES, own: own_blocks * BLOCK_BYTES };
        Arc::new(Shelf::open(dir, limits).unwrap())
    }

    fn stage(shelf: &Arc<Shelf>, content: &[u8]) -> Option<FileKey> {
        let key = ("owner".to_owned(), clew_net::sha256(content));
        let mut upload = shelf.reserve(&key.0, content.len() as u64).ok()?.begin().unwrap();
        upload.write_all(content).unwrap();
        assert!(upload.keep_as(&key).unwrap());
        Some(key)
    }

    #[test]
    fn only_old_files_that_no_app_needs_make_room() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = open(dir.path(), 3, 3);
        let [needed, old, _twice, fresh] =
            [b"a", b"b", b"b", b"c"].map(|content| stage(&shelf, content).unwrap());
        assert_eq!(stage(&shelf, b"d"), None);

        for key in [&needed, &old] {
            File::open(shelf.path(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        let everything = Sizes { all: u64::MAX, own: 0 };
        shelf.sweep(&[needed.clone()].into(), Duration::from_hours(1), "", everything).unwrap();
        assert_eq!([needed, old, fresh].map(|key| shelf.renew(&key).unwrap()), [true, false, true]);
        assert!(stage(&shelf, b"d").is_some());

        let shortfall = open(dir.path(), 3, 3).reserve("other", 1).err();
        assert_eq!(shortfall, Some(Sizes { all: BLOCK_BYTES, own: 0 }));
    }

    #[test]
    fn a_user_at_their_limit_leaves_room_for_others_and_makes_room_from_their_own_files() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = open(dir.path(), 3, 2);
        let (first, _trickling) = (stage(&shelf, b"a").unwrap(), shelf.reserve("owner", 1));
        let goal = shelf.reserve("owner", 1).err().unwrap();
        assert!(shelf.reserve("other", 1).is_ok());

        shelf.sweep(&BTreeSet::new(), Duration::ZERO, "other", goal).unwrap();
        assert!(shelf.path(&first).exists());
        shelf.sweep(&BTreeSet::new(), Duration::ZERO, "owner", goal).unwrap();
        assert!(stage(&shelf, b"b").is_some());
    }
}
