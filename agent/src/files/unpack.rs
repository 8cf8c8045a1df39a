//! Unpacking an archive that may be hostile.
//!
//! Nobody else can reach the destination meanwhile. Every directory in it is one that we made, and
//! is never replaced; every other entry is created anew. So no path is resolved through a link.

use std::{
    cell::Cell,
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use clew_proto::{Bytes, clip};
use nix::errno::Errno;
use tar::EntryType;

use super::{Fault, store::set_mode};
use crate::CacheSettings;

const DEPTH: usize = 64;
/// A tar entry's headers and a zip's directory are held in memory, so they have limits of their own.
const TAR_HEADER_BYTES: u64 = 1 << 20;
const ZIP_DIRECTORY_BYTES: u64 = 256 << 20;
const WRITE_BYTES: usize = 64 << 10;
const LINK_BYTES: u64 = 4096;
/// Of an entry's name in a message.
const NAME_BYTES: usize = 256;

type Wanted<'a> = &'a dyn Fn(&[u8]) -> bool;

enum Item<'a> {
    Directory,
    File {
        content: &'a mut dyn Read,
        executable: bool,
        modified: Option<SystemTime>,
    },
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    /// A device, a FIFO or the like.
    Special,
}

struct Tree<'a> {
    root: &'a Path,
    settings: &'a CacheSettings,
    wanted: Wanted<'a>,
    /// Relative to the root, which is among them as the empty path.
    directories: BTreeSet<PathBuf>,
    entries: u64,
    bytes: u64,
}

/// Makes `root` and fills it, read-only, from a tar or zip file. Gives the size of its files.
pub(super) fn unpack(archive: File, root: &Path, settings: &CacheSettings) -> Result<u64, Fault> {
    fill(archive, root, settings, &|_| true)
}

/// As the cache unpacks by default, for a process that fetches its own files: only the entries
/// whose names are `wanted`.
pub fn unpack_some(archive: File, root: &Path, wanted: Wanted<'_>) -> io::Result<()> {
    fill(archive, root, &CacheSettings::default(), wanted).map(drop).map_err(|fault| {
        let (Fault::File(why) | Fault::Node(why) | Fault::Store(why)) = fault;
        refusal(why)
    })
}

fn fill(
    archive: File,
    root: &Path,
    settings: &CacheSettings,
    wanted: Wanted<'_>,
) -> Result<u64, Fault> {
    fs::create_dir(root)?;
    let directories = BTreeSet::from([PathBuf::new()]);
    let mut tree = Tree { root, settings, wanted, directories, entries: 0, bytes: 0 };
    let mut archive = BufReader::new(archive);
    match archive.fill_buf()? {
        [] => Err(unreadable(refusal("it is empty"))),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => unzip(archive, &mut tree),
        [0x1f, 0x8b, ..] => untar(flate2::bufread::MultiGzDecoder::new(archive), &mut tree),
        // A frame of data, or the skippable one that a parallel compressor starts with.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            untar(zstd::Decoder::with_buffer(archive)?, &mut tree)
        }
        _ => untar(archive, &mut tree),
    }?;
    tree.directories.iter().try_for_each(|dir| set_mode(&root.join(dir), 0o555))?;
    Ok(tree.bytes)
}

fn untar(source: impl Read, tree: &mut Tree<'_>) -> Result<(), Fault> {
    let allowance = Cell::new(TAR_HEADER_BYTES);
    let mut archive = tar::Archive::new(Metered { inner: source, allowance: &allowance });
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let (name, header) = (entry.path_bytes().into_owned(), entry.header());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let executable = header.mode().is_ok_and(|mode| mode & 0o111 != 0);
        // Python trusts its compiled files only if their sources keep their dates.
        let since_1970 = header.mtime().ok().map(Duration::from_secs);
        let modified = since_1970.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        let item = match header.entry_type() {
            // It names no file, but counts, or there could be no end of them.
            EntryType::XGlobalHeader => None,
            EntryType::Directory => Some(Item::Directory),
            // Old archives mark a directory by its name alone.
            EntryType::Regular if name.ends_with(b"/") => Some(Item::Directory),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Some(Item::File { content: &mut entry, executable, modified })
            }
            EntryType::Symlink => Some(Item::Symlink(target)),
            EntryType::Link => Some(Item::HardLink(target)),
            _ => Some(Item::Special),
        };
        allowance.set(u64::MAX);
        match item {
            Some(item) => tree.add(&name, item)?,
            None => tree.count().map_err(unreadable)?,
        }
        allowance.set(TAR_HEADER_BYTES);
    }
    // The library stops alike at the first of the two blocks that end an archive, and at a cut.
    let end = archive.into_inner().read_exact(&mut [0]);
    end.map_err(|_| unreadable(refusal("it is cut short")))
}

fn unzip(source: impl Read + Seek, tree: &mut Tree<'_>) -> Result<(), Fault> {
    const KIND: u32 = 0o170_000;
    const REGULAR: u32 = 0o100_000;
    let allowance = Cell::new(ZIP_DIRECTORY_BYTES);
    let archive = zip::ZipArchive::new(Metered { inner: source, allowance: &allowance });
    let mut archive = archive.map_err(|error| unreadable(error.into()))?;
    allowance.set(u64::MAX);
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(|error| unreadable(error.into()))?;
        let (name, mode) = (entry.name_raw().to_vec(), entry.unix_mode().unwrap_or(0));
        let item = if entry.is_dir() {
            Item::Directory
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            (&mut entry).take(LINK_BYTES).read_to_end(&mut target).map_err(unreadable)?;
            Item::Symlink(target)
        } else if matches!(mode & KIND, 0 | REGULAR) {
            Item::File { content: &mut entry, executable: mode & 0o111 != 0, modified: None }
        } else {
            Item::Special
        };
        tree.add(&name, item)?;
    }
    Ok(())
}

impl Tree<'_> {
    fn add(&mut self, name: &[u8], item: Item<'_>) -> Result<(), Fault> {
        self.place(name, item).map_err(|error| {
            let mut name = String::from_utf8_lossy(name).into_owned();
            clip(&mut name, NAME_BYTES);
            blame(&format!("cannot unpack entry {name:?}"), &error)
        })
    }

    fn place(&mut self, name: &[u8], item: Item<'_>) -> io::Result<()> {
        self.count()?;
        if !(self.wanted)(name) {
            return Ok(());
        }
        let relative = inside(name).map_err(|why| refusal(format!("its path {why}")))?;
        match item {
            Item::Directory => self.make_directory(&relative),
            Item::File { content, executable, modified } => {
                let file = File::create_new(self.vacate(&relative)?)?;
                self.fill(&file, content)?;
                modified.map_or(Ok(()), |time| file.set_modified(time))?;
                // No other bit is kept, and so no setuid.
                file.set_permissions(Permissions::from_mode(if executable { 0o555 } else { 0o444 }))
            }
            // Wherever it points: only tasks follow it, with no more rights than their user's.
            Item::Symlink(target) => symlink(OsStr::from_bytes(&target), self.vacate(&relative)?),
            Item::HardLink(target) => {
                let target = inside(&target).map_err(|why| refusal(format!("its target {why}")))?;
                if !target.parent().is_some_and(|parent| self.directories.contains(parent)) {
                    return Err(refusal("its target is not a file of the archive"));
                }
                // tar records a file that it was given twice as a link to itself.
                if target == relative {
                    return self.root.join(target).symlink_metadata().map(drop);
                }
                if self.directories.contains(&target) {
                    return Err(refusal("its target is a directory"));
                }
                fs::hard_link(self.root.join(target), self.vacate(&relative)?)
            }
            Item::Special => Err(refusal("it is a device or another special file")),
        }
    }

    fn count(&mut self) -> io::Result<()> {
        self.entries += 1;
        let limit = self.settings.archive_entries;
        match self.entries > limit {
            true => Err(refusal(format!("the archive has more than {limit} entries"))),
            false => Ok(()),
        }
    }

    fn make_directory(&mut self, relative: &Path) -> io::Result<()> {
        if self.directories.contains(relative) {
            return Ok(());
        }
        self.make_parent(relative)?;
        let path = self.root.join(relative);
        if path.is_symlink() {
            return Err(refusal(format!("it would be written through the link {relative:?}")));
        }
        fs::create_dir(path)?;
        self.directories.insert(relative.to_owned());
        Ok(())
    }

    fn make_parent(&mut self, relative: &Path) -> io::Result<()> {
        match relative.parent().filter(|parent| !self.directories.contains(*parent)) {
            Some(parent) => self.count().and_then(|()| self.make_directory(parent)),
            None => Ok(()),
        }
    }

    /// The path for a new entry. It replaces an earlier file of its name, as in an appended tar.
    fn vacate(&mut self, relative: &Path) -> io::Result<PathBuf> {
        self.make_parent(relative)?;
        let path = self.root.join(relative);
        match path.symlink_metadata() {
            Ok(earlier) if earlier.is_file() => fs::remove_file(&path)?,
            Ok(earlier) if earlier.is_dir() => return Err(refusal("a directory has its name")),
            Ok(_) => return Err(refusal("it would be written through a link of the same name")),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(path)
    }

    /// Counts what comes out, since the size in a header may be a lie.
    fn fill(&mut self, file: &File, content: &mut dyn Read) -> io::Result<()> {
        let limit = self.settings.archive_size.0;
        let room = (limit - self.bytes).saturating_add(1);
        let mut file = BufWriter::with_capacity(WRITE_BYTES, file);
        self.bytes += io::copy(&mut content.take(room), &mut file)?;
        file.flush()?;
        match self.bytes > limit {
            true => Err(refusal(format!("the archive unpacks to more than {}", Bytes(limit)))),
            false => Ok(()),
        }
    }
}

/// The name as a path below the root, or what is wrong with it.
fn inside(name: &[u8]) -> Result<PathBuf, String> {
    let mut relative = PathBuf::new();
    for (depth, component) in Path::new(OsStr::from_bytes(name)).components().enumerate() {
        match component {
            _ if depth >= DEPTH => return Err(format!("is more than {DEPTH} deep")),
            Component::Normal(part) => relative.push(part),
            Component::CurDir => {}
            Component::ParentDir => return Err("holds \"..\"".into()),
            Component::RootDir | Component::Prefix(_) => return Err("is absolute".into()),
        }
    }
    Ok(relative)
}

fn refusal(why: impl Into<String>) -> io::Error {
    io::Error::other(why.into())
}

fn unreadable(error: io::Error) -> Fault {
    blame("it cannot be read as a tar, tar.gz, tar.zst or zip archive", &error)
}

/// Errors from the kernel are the node's, but for those that an archive's own names bring about.
fn blame(what: &str, error: &io::Error) -> Fault {
    use Errno::{EEXIST, EILSEQ, EINVAL, EMLINK, ENAMETOOLONG, ENOENT};
    let why = format!("{what}: {error}");
    match error.raw_os_error().map(Errno::from_raw) {
        None | Some(EEXIST | EILSEQ | EINVAL | EMLINK | ENAMETOOLONG | ENOENT) => Fault::File(why),
        Some(_) => Fault::Node(why),
    }
}

/// Fails once more has been read than its owner allows.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| refusal("its headers are too large"))?);
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}

#[cfg(test)]
mod tests;
