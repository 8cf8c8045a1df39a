//! A file system of this machine, which on a cluster every node must have mounted alike.

use std::{
    fs::{self, DirBuilder, File, Metadata},
    io::{self, Read, Seek, SeekFrom, Write},
    num::NonZero,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::UNIX_EPOCH,
};

use rustix::fs::{Advice, fadvise};

use crate::{Draft, Entry, Store, Wanted, if_present};

/// The disk is set to work after this much, so that little is left for the final sync.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;

pub struct Disk;

struct DiskDraft {
    path: String,
    file: File,
    written: u64,
    started: u64,
}

impl Store for Disk {
    fn stat(&self, path: &str) -> io::Result<Option<Entry>> {
        if_present(fs::metadata(path))?.map(|found| entry(path.to_owned(), &found)).transpose()
    }

    fn list(&self, dir: &str, wanted: Wanted<'_>) -> io::Result<Vec<Entry>> {
        let describe = |listed: io::Result<fs::DirEntry>| {
            let path = listed?.path().into_os_string().into_string();
            let path = path.map_err(|path| io::Error::other(format!("{path:?} is not UTF-8")))?;
            let found =
                fs::metadata(&path).map_err(|error| io::Error::other(format!("{path}: {error}")));
            entry(path, &found?)
        };
        // By name first, as one that is not wanted may be a broken link or a socket.
        let unwanted = |it: &fs::DirEntry| !wanted(&it.file_name().to_string_lossy());
        fs::read_dir(dir)?.filter(|it| !it.as_ref().is_ok_and(unwanted)).map(describe).collect()
    }

    fn read(&self, path: &str, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn make_dir(&self, dir: &str, private: bool) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(if private { 0o700 } else { 0o777 }).create(dir)
    }

    fn mark(&self, path: &str) -> io::Result<()> {
        File::create_new(path).and_then(|_| sync_parent(path))
    }

    fn draft(&self, _: &str, scratch: &str, _: Option<u32>) -> io::Result<Box<dyn Draft>> {
        let (path, file) = (scratch.to_owned(), File::create(scratch)?);
        Ok(Box::new(DiskDraft { path, file, written: 0, started: 0 }))
    }

    fn publish(&self, path: &str, ticket: &str) -> io::Result<()> {
        fs::rename(ticket, path).and_then(|()| sync_parent(path))
    }

    fn discard(&self, _: &str, ticket: &str) -> io::Result<()> {
        self.remove_file(ticket)
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        if_present(fs::remove_file(path)).map(drop)
    }

    fn remove(&self, dir: &str) -> io::Result<()> {
        if_present(fs::remove_dir_all(dir)).map(drop)
    }
}

impl Write for DiskDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        if self.written - self.started >= WRITE_BEHIND_BYTES {
            // Linux begins to write the range out, and does not wait for that.
            fadvise(
                &self.file,
                self.started,
                NonZero::new(self.written - self.started),
                Advice::DontNeed,
            )?;
            self.started = self.written;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for DiskDraft {
    fn ticket(&self) -> String {
        self.path.clone()
    }

    fn finish(self: Box<Self>) -> io::Result<String> {
        self.file.sync_all().map(|()| self.path)
    }
}

fn entry(path: String, found: &Metadata) -> io::Result<Entry> {
    // A pipe or a device has no size, and would pass for an empty file.
    if !(found.is_dir() || found.is_file()) {
        return Err(io::Error::other(format!("{path} is neither a file nor a folder")));
    }
    let modified_ms =
        found.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    Ok(Entry { path, is_dir: found.is_dir(), bytes: found.len(), modified_ms, block_bytes: None })
}

fn sync_parent(path: &str) -> io::Result<()> {
    File::open(Path::new(path).parent().unwrap_or(Path::new("/")))?.sync_all()
}
