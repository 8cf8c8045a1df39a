//! The directory of staged files: `files/USER/SHA256`, each dated by when it was last wanted.
//! Whatever touches the disk here blocks.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use clew_net::Sha256Writer;
use tempfile::NamedTempFile;

use crate::{create_private_dir, records::FileKey};

/// Files are charged in whole blocks, so that the limit bounds their number too.
const BLOCK_BYTES: u64 = 4096;

pub struct Shelf {
    files: PathBuf,
    uploads: PathBuf,
    pub limit: u64,
    /// By files and by uploads in progress.
    used: AtomicU64,
    /// Keeps a sweep from removing a file that was just promised to a client.
    changing: Mutex<()>,
}

/// Room for one file, given back unless the file is kept.
pub struct Room {
    shelf: Arc<Shelf>,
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
    pub fn open(dir: &Path, limit: u64) -> io::Result<Self> {
        let (files, uploads) = (dir.join("files"), dir.join("uploads"));
        create_private_dir(&files)?;
        create_private_dir(&uploads)?;
        fs::read_dir(&uploads)?.try_for_each(|left| fs::remove_file(left?.path()))?;
        let shelf = Self { files, uploads, limit, used: 0.into(), changing: Mutex::default() };
        shelf.used.store(shelf.entries()?.iter().map(|entry| entry.bytes).sum(), Relaxed);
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
    pub fn shortfall(&self, bytes: u64) -> u64 {
        (self.used.load(Relaxed) + charge(bytes)).saturating_sub(self.limit)
    }

    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Option<Room> {
        let bytes = charge(bytes);
        let before = self.used.fetch_add(bytes, Relaxed);
        Some(Room { shelf: self.clone(), bytes }).filter(|_| before + bytes <= self.limit)
    }

    /// Removes files that are older than `age` and not needed, oldest first, until `bytes` are free.
    pub fn sweep(&self, needed: &BTreeSet<FileKey>, age: Duration, bytes: u64) -> io::Result<()> {
        needed.iter().try_for_each(|key| self.renew(key).map(drop))?;
        let _changing = self.changing.lock();
        let mut entries = self.entries()?;
        entries.retain(|entry| {
            !needed.contains(&entry.key) && entry.wanted.elapsed().is_ok_and(|idle| idle >= age)
        });
        entries.sort_by_key(|entry| entry.wanted);
        let mut freed = 0;
        for entry in entries {
            if freed >= bytes {
                break;
            }
            fs::remove_file(self.path(&entry.key))?;
            self.used.update(Relaxed, Relaxed, |used| used.saturating_sub(entry.bytes));
            freed += entry.bytes;
        }
        Ok(())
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
        self.shelf.used.fetch_sub(self.bytes, Relaxed);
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

    fn stage(shelf: &Arc<Shelf>, content: &[u8]) -> Option<FileKey> {
        let mut digest = Sha256Writer::new(io::sink());
        digest.write_all(content).unwrap();
        let key = ("owner".to_owned(), digest.finish().1);
        let mut upload = shelf.reserve(content.len() as u64)?.begin().unwrap();
        upload.write_all(content).unwrap();
        assert!(upload.keep_as(&key).unwrap());
        Some(key)
    }

    #[test]
    fn only_old_files_that_no_app_needs_make_room() {
        let dir = tempfile::tempdir().unwrap();
        let shelf = Arc::new(Shelf::open(dir.path(), 3 * BLOCK_BYTES).unwrap());
        let [needed, old, _twice, fresh] =
            [b"a", b"b", b"b", b"c"].map(|content| stage(&shelf, content).unwrap());
        assert_eq!(stage(&shelf, b"d"), None);

        for key in [&needed, &old] {
            File::open(shelf.path(key)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        shelf.sweep(&[needed.clone()].into(), Duration::from_hours(1), u64::MAX).unwrap();
        assert_eq!([needed, old, fresh].map(|key| shelf.renew(&key).unwrap()), [true, false, true]);
        assert!(stage(&shelf, b"d").is_some());

        let reopened = Shelf::open(dir.path(), 3 * BLOCK_BYTES).unwrap();
        assert_eq!(reopened.shortfall(1), BLOCK_BYTES);
    }
}
