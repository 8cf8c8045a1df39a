//! The cache on disk. Everything here blocks.
//!
//! ```text
//! cache/users/USER/SHA256-SIZE.file              or .program
//! cache/users/USER/SHA256-SIZE.archive/content/  beside `bytes`, which says how much it holds
//! cache/scratch/                                 entries on their way in or out
//! ```
//!
//! An entry is made durable in `scratch` and then renamed, and is renamed back before it is
//! deleted. So whatever is under `users` is whole, even after a power cut.

use std::{
    fs::{self, DirBuilder, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use clew_proto::v1::{File, file::Kind};
use nix::unistd::{Uid, syncfs};
use rustix::fs::{XattrFlags, setxattr};
use tracing::warn;

use super::{Fault, unpack::unpack};
use crate::CacheSettings;

const CONTENT: &str = "content";
const BYTES: &str = "bytes";
/// In a scratch directory.
const DOWNLOAD: &str = "download";
const FINISHED: &str = "finished";

#[derive(Clone)]
pub(super) struct Store {
    users: PathBuf,
    scratch: PathBuf,
}

/// A private directory, deleted when it is dropped.
pub(super) struct Scratch(PathBuf);

impl Store {
    pub fn open(node_dir: &Path) -> io::Result<Self> {
        let root = node_dir.join("cache");
        let (users, scratch) = (root.join("users"), root.join("scratch"));
        for (dir, mode) in [(&root, 0o711), (&users, 0o711), (&scratch, 0o700)] {
            fs::create_dir_all(dir)?;
            set_mode(dir, mode)?;
        }
        Ok(Self { users, scratch })
    }

    /// Each entry and its size, from the oldest.
    pub fn list(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut entries = Vec::new();
        for user in fs::read_dir(&self.users)? {
            for entry in fs::read_dir(user?.path())? {
                let (path, metadata) = entry.and_then(|it| Ok((it.path(), it.metadata()?)))?;
                let bytes = match metadata.is_dir() {
                    true => {
                        fs::read_to_string(path.join(BYTES)).ok().and_then(|it| it.parse().ok())
                    }
                    false => Some(metadata.len()),
                };
                match bytes {
                    Some(bytes) => entries.push((metadata.modified()?, path, bytes)),
                    // Someone has been deleting files by hand.
                    None => remove_tree(&path)?,
                }
            }
        }
        entries.sort();
        Ok(entries.into_iter().map(|(_, path, bytes)| (path, bytes)).collect())
    }

    /// What an earlier NodeManager left half done.
    pub fn leftovers(&self) -> io::Result<Vec<Scratch>> {
        fs::read_dir(&self.scratch)?.map(|entry| Ok(Scratch(entry?.path()))).collect()
    }

    /// The size is part of the name, so that a wrong one spoils nobody else's download.
    pub fn entry(&self, user: &str, file: &File) -> PathBuf {
        let kind = match file.kind() {
            Kind::Plain => "file",
            Kind::Executable => "program",
            Kind::Archive => "archive",
        };
        self.users.join(user).join(format!("{}-{}.{kind}", file.sha256, file.size_bytes))
    }

    /// What a task's link points to.
    pub fn target(&self, user: &str, file: &File) -> PathBuf {
        let entry = self.entry(user, file);
        if file.kind() == Kind::Archive { entry.join(CONTENT) } else { entry }
    }

    pub fn entry_of(&self, target: &Path) -> Option<PathBuf> {
        let user_and_name = target.strip_prefix(&self.users).ok()?.iter().take(2);
        Some(self.users.join(user_and_name.collect::<PathBuf>()))
    }

    /// Makes the user's directory, which nobody but the node's own user and `uid` can enter.
    pub fn admit(&self, user: &str, uid: u32) -> io::Result<()> {
        let dir = self.users.join(user);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        if uid == Uid::effective().as_raw() {
            return Ok(());
        }
        setxattr(&dir, "system.posix_acl_access", &acl(uid), XattrFlags::empty()).map_err(|errno| {
            io::Error::other(format!("cannot set a POSIX ACL on {}: {errno}", dir.display()))
        })
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        Ok(Scratch(tempfile::tempdir_in(&self.scratch)?.keep()))
    }

    /// Takes entries out of sight. They are deleted when the result is dropped.
    pub fn remove(&self, entries: &[PathBuf]) -> io::Result<Vec<Scratch>> {
        let mut trash = Vec::new();
        for entry in entries {
            if !entry.is_dir() {
                remove_tree(entry)?;
                continue;
            }
            // A rename needs no free space, so this works on a full disk.
            let name = format!("{:032x}", u128::from_ne_bytes(clew_net::random()));
            let aside = Scratch(self.scratch.join(name));
            fs::rename(entry, &aside.0)?;
            trash.push(aside);
            fs::File::open(entry.parent().unwrap_or(&self.users))?.sync_all()?;
        }
        Ok(trash)
    }
}

impl Scratch {
    /// Where the staged file is to be written.
    pub fn download(&self) -> PathBuf {
        self.0.join(DOWNLOAD)
    }

    /// Turns the download into a read-only, durable entry, and gives its size.
    pub fn finish(&self, file: &File, settings: &CacheSettings) -> Result<u64, Fault> {
        let (download, finished) = (fs::File::open(self.download())?, self.0.join(FINISHED));
        if file.kind() != Kind::Archive {
            download.set_permissions(Permissions::from_mode(file_mode(file.kind())))?;
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            download.set_modified(UNIX_EPOCH + Duration::from_secs(now.as_secs()))?;
            download.sync_all()?;
            fs::rename(self.download(), finished)?;
            return Ok(file.size_bytes);
        }
        fs::create_dir(&finished)?;
        set_mode(&finished, 0o711)?;
        let bytes = unpack(download, &finished.join(CONTENT), settings)?;
        fs::remove_file(self.download())?;
        fs::write(finished.join(BYTES), bytes.to_string())?;
        // One flush for the whole tree, where one for each of its files would take minutes.
        syncfs(fs::File::open(&finished)?).map_err(io::Error::from)?;
        Ok(bytes)
    }

    pub fn publish(self, entry: &Path) -> io::Result<()> {
        match fs::rename(self.0.join(FINISHED), entry) {
            // An eviction failed to remove it, so it is still whole.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            other => other,
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.0) {
            warn!("cannot delete {}: {error}", self.0.display());
        }
    }
}

fn file_mode(kind: Kind) -> u32 {
    if kind == Kind::Executable { 0o555 } else { 0o444 }
}

/// Whether an entry is as [`Scratch::finish`] left it. A file is dated to a whole second, which a
/// write undoes. Nothing in an archive has changed since its `bytes` was written.
pub(super) fn is_intact(entry: &Path, kind: Kind) -> bool {
    let intact = match kind {
        Kind::Archive => fs::metadata(entry.join(BYTES))
            .and_then(|sealed| is_unchanged(&entry.join(CONTENT), change_time(&sealed))),
        Kind::Plain | Kind::Executable => fs::symlink_metadata(entry)
            .map(|file| file.mode() & 0o7777 == file_mode(kind) && file.mtime_nsec() == 0),
    };
    intact.unwrap_or(false)
}

fn is_unchanged(path: &Path, since: (i64, i64)) -> io::Result<bool> {
    let found = path.symlink_metadata()?;
    // File times are coarse, but nothing is written that was not made writable first.
    let unchanged =
        change_time(&found) <= since && (found.is_symlink() || found.permissions().readonly());
    if !(unchanged && found.is_dir()) {
        return Ok(unchanged);
    }
    fs::read_dir(path)?.try_fold(true, |all, entry| Ok(all && is_unchanged(&entry?.path(), since)?))
}

fn change_time(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Deletes a tree of read-only directories, following no link. Unpacking has bounded its depth.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            set_mode(path, 0o700)?;
            fs::read_dir(path)?.try_for_each(|entry| remove_tree(&entry?.path()))?;
            fs::remove_dir(path)
        }
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// `u::rwx,u:UID:r-x,g::---,m::r-x,o::---`, as `linux/posix_acl_xattr.h` lays it out.
fn acl(uid: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    let [owner, user, group, mask, other] = [0x01_u16, 0x02, 0x04, 0x10, 0x20];
    let entries: [(u16, u16, u32); 5] =
        [(owner, 7, NO_ID), (user, 5, uid), (group, 0, NO_ID), (mask, 5, NO_ID), (other, 0, NO_ID)];
    let mut bytes = VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        bytes.extend(tag.to_le_bytes());
        bytes.extend(permissions.to_le_bytes());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}
