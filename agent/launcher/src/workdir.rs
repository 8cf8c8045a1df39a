//! A container's work directory. All inside it is touched as its user, and never through a link.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown},
    },
    path::Path,
    time::{Duration, SystemTime},
};

use clew_proto::v1::Link;
use rustix::{
    fs::{
        AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, fstat, linkat, openat, statat, symlinkat,
        unlinkat,
    },
    io::Errno,
};

use crate::{
    error::{Context, Result},
    identity::User,
};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct WorkDir {
    dir: File,
    user: User,
    as_new: Stamp,
    /// What was linked into it, which takes none of the task's disk.
    linked: HashSet<(u64, u64)>,
}

/// Changes with a directory's entries, mode, attributes or name.
type Stamp = [i64; 5];

impl WorkDir {
    pub fn create(path: &Path, user: User, links: &[Link]) -> Result<Self> {
        let create = || {
            DirBuilder::new().mode(0o700).create(path)?;
            let dir = File::from(rustix::fs::open(path, DIRECTORY, Mode::empty())?);
            // While it is still ours: the user may not link to a file that is not theirs.
            let linked = links.iter().map(|link| add_link(&dir, link));
            let linked = linked.collect::<Result<_, _>>()?;
            // File times are coarse, and a task can come and go within one tick.
            dir.set_modified(SystemTime::now() - Duration::from_secs(2))?;
            if let Some((uid, gid)) = user.ids() {
                fchown(&dir, Some(uid), Some(gid))?;
            }
            io::Result::Ok(Self { as_new: stamp(&dir)?, dir, user, linked })
        };
        create().cannot_at("make the work directory", path)
    }

    pub fn touched(&self) -> bool {
        stamp(&self.dir).ok() != Some(self.as_new)
    }

    /// The disk space under it. `None` if it moved under our feet.
    pub fn size(&self) -> Option<u64> {
        if !self.touched() {
            return Some(0);
        }
        let mut sizer = Sizer { bytes: 0, linked: self.linked.clone() };
        let top = self.dir.try_clone().ok()?.into();
        self.user.inspect(|| walk(top, &mut sizer)).ok()?;
        Some(sizer.bytes)
    }
}

fn add_link(dir: &File, link: &Link) -> Result<(u64, u64), Errno> {
    match link.hard.then(|| linkat(CWD, &*link.target, dir, &link.name, AtFlags::empty())) {
        None | Some(Err(Errno::XDEV)) => symlinkat(&*link.target, dir, &link.name),
        Some(linked) => linked,
    }?;
    statat(dir, &link.name, AtFlags::SYMLINK_NOFOLLOW).map(|stat| inode(&stat))
}

fn stamp(dir: &File) -> io::Result<Stamp> {
    let now = dir.metadata()?;
    Ok([now.mtime(), now.mtime_nsec(), now.ctime(), now.ctime_nsec(), now.mode().into()])
}

/// Removes a work directory, if it is there, as whoever owns it.
pub fn remove(path: &Path) -> Result<()> {
    let remove = || {
        let found = match fs::symlink_metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        if !found.is_dir() {
            return fs::remove_file(path);
        }
        let owner = User::new(found.uid(), found.gid()).map_err(io::Error::other)?;
        let handle = rustix::fs::open(path, DIRECTORY | OFlags::PATH, Mode::empty())?;
        owner.act(|| walk(unlock(&handle)?, &mut Remover))?;
        fs::remove_dir(path)
    };
    remove().cannot_at("remove the work directory", path)
}

/// Opens a directory whatever its mode, given an O_PATH handle on it.
fn unlock(handle: &OwnedFd) -> io::Result<OwnedFd> {
    if fstat(handle)?.st_mode & 0o700 != 0o700 {
        // chmod by name would follow a link that took the directory's place.
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(openat(handle, c".", DIRECTORY, Mode::empty())?)
}

trait Visitor {
    /// Sees every entry, a directory before what it holds.
    fn visit(&mut self, dir: &OwnedFd, name: &CStr, stat: &Stat) -> io::Result<()>;
    /// Opens a subdirectory, or passes it over.
    fn enter(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<Option<OwnedFd>>;
    fn leave(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<()>;
}

/// A directory on the way from the top to where the walk is.
struct Level {
    name: CString,
    inode: (u64, u64),
    unvisited: Vec<CString>,
}

/// Needs no more stack or descriptors for a deep tree, and keeps to one file system.
fn walk(mut here: OwnedFd, visitor: &mut impl Visitor) -> io::Result<()> {
    let mut levels = vec![list(&here, CString::default(), visitor)?];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.unvisited.pop() {
            levels.push(level);
            if let Some(below) = visitor.enter(&here, &name)? {
                here = below;
                levels.push(list(&here, name, visitor)?);
            }
        } else if let Some(parent) = levels.last() {
            here = openat(&here, c"..", DIRECTORY, Mode::empty())?;
            if inode(&fstat(&here)?) != parent.inode {
                return Err(io::Error::other("a directory in it was moved meanwhile"));
            }
            visitor.leave(&here, &level.name)?;
        }
    }
    Ok(())
}

fn list(dir: &OwnedFd, name: CString, visitor: &mut impl Visitor) -> io::Result<Level> {
    let mut level = Level { name, inode: inode(&fstat(dir)?), unvisited: Vec::new() };
    for entry in Dir::read_from(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let stat = match statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            stat => stat?,
        };
        visitor.visit(dir, name, &stat)?;
        // Other files may show the device of an overlay's layer.
        if is_dir(&stat) && stat.st_dev == level.inode.0 {
            level.unvisited.push(name.into());
        }
    }
    Ok(level)
}

fn inode(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}

fn is_dir(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}

struct Remover;

impl Visitor for Remover {
    fn visit(&mut self, dir: &OwnedFd, name: &CStr, stat: &Stat) -> io::Result<()> {
        if is_dir(stat) { Ok(()) } else { Ok(unlinkat(dir, name, AtFlags::empty())?) }
    }

    fn enter(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<Option<OwnedFd>> {
        unlock(&openat(dir, name, DIRECTORY | OFlags::PATH, Mode::empty())?).map(Some)
    }

    fn leave(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<()> {
        Ok(unlinkat(dir, name, AtFlags::REMOVEDIR)?)
    }
}

struct Sizer {
    bytes: u64,
    /// Files with several names, which count once.
    linked: HashSet<(u64, u64)>,
}

impl Visitor for Sizer {
    fn visit(&mut self, _: &OwnedFd, _: &CStr, stat: &Stat) -> io::Result<()> {
        if is_dir(stat) || stat.st_nlink == 1 || self.linked.insert(inode(stat)) {
            self.bytes += stat.st_blocks as u64 * 512;
        }
        Ok(())
    }

    fn enter(&mut self, dir: &OwnedFd, name: &CStr) -> io::Result<Option<OwnedFd>> {
        // The second open shows that we may search it, and so come back out.
        let open = |dir: &OwnedFd, name| openat(dir, name, DIRECTORY, Mode::empty()).ok();
        Ok(open(dir, name).and_then(|below| open(&below, c".")))
    }

    fn leave(&mut self, _: &OwnedFd, _: &CStr) -> io::Result<()> {
        Ok(())
    }
}
