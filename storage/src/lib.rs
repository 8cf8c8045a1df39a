//! Shared disks, HDFS and S3 behind one interface. Every call blocks.

mod access;
mod disk;
mod glob;
mod hdfs;
mod s3;
mod staged;
mod url;

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    sync::{Arc, LazyLock, Mutex},
};

pub use access::{Access, is_hdfs_key};
use bytes::Bytes;
pub use glob::find_files;
pub use staged::{describe, download};
use tokio::runtime::{Builder, Runtime};
use tokio_stream::Stream;
use tokio_util::io::{StreamReader, SyncIoBridge};
pub use url::{Scheme, Url};

/// One file system or bucket. Paths start with a slash.
pub trait Store: Send + Sync {
    fn stat(&self, path: &str) -> io::Result<Option<Entry>>;
    /// What is directly in a folder and has a name that is `wanted`, in any order.
    fn list(&self, dir: &str, wanted: Wanted<'_>) -> io::Result<Vec<Entry>>;
    /// Where a file's blocks are, in order, if the store can tell.
    fn blocks(&self, _path: &str) -> io::Result<Vec<Block>> {
        Ok(Vec::new())
    }
    /// `offset` must be within the file.
    fn read(&self, path: &str, offset: u64) -> io::Result<Box<dyn Read + Send>>;

    /// With the folders above it. If it is `private`, others cannot read what it holds.
    fn make_dir(&self, dir: &str, private: bool) -> io::Result<()>;
    /// Makes an empty file. Of several who try, all but one get [`io::ErrorKind::AlreadyExists`].
    fn mark(&self, path: &str) -> io::Result<()>;
    /// Begins a file that appears at `path` only when it is published. Until then it may be at
    /// `scratch`, whose folder must exist.
    fn draft(&self, path: &str, scratch: &str, copies: Option<u32>) -> io::Result<Box<dyn Draft>>;
    /// Replaces `path` with a finished draft, all at once.
    fn publish(&self, path: &str, ticket: &str) -> io::Result<()>;
    /// Frees what a draft holds, finished or not.
    fn discard(&self, path: &str, ticket: &str) -> io::Result<()>;
    /// Removes a file, if it is there.
    fn remove_file(&self, path: &str) -> io::Result<()>;
    /// Removes a folder with all in it, if it is there.
    fn remove(&self, dir: &str) -> io::Result<()>;
}

pub type Wanted<'a> = &'a dyn Fn(&str) -> bool;

pub trait Draft: Write + Send {
    /// Enough to discard it.
    fn ticket(&self) -> String;
    /// Makes it durable, and gives the ticket with which any process can publish it.
    fn finish(self: Box<Self>) -> io::Result<String>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: String,
    pub is_dir: bool,
    pub bytes: u64,
    /// In milliseconds since 1970; 0 for a folder of S3.
    pub modified_ms: u64,
    /// Absent unless the store keeps files in blocks.
    pub block_bytes: Option<u64>,
}

impl Entry {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub offset: u64,
    pub replicas: Vec<Replica>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub host: String,
    pub ip: String,
    /// The last part of its place in the network.
    pub rack: String,
}

/// The stores that one user has opened.
pub struct Storage {
    access: Access,
    open: Mutex<HashMap<(Scheme, String), Arc<dyn Store>>>,
}

impl Storage {
    pub fn new(access: Access) -> Self {
        Self { access, open: Mutex::default() }
    }

    /// Does `work` with the store and the path that `url` names. An error says that it cannot `verb` it.
    pub fn at<T>(
        &self,
        verb: &str,
        url: &Url,
        work: impl FnOnce(&dyn Store, &str) -> io::Result<T>,
    ) -> io::Result<T> {
        let done = self.store(url).and_then(|store| work(&*store, &url.path));
        done.map_err(|error| io::Error::new(error.kind(), format!("cannot {verb} {url}: {error}")))
    }

    fn store(&self, url: &Url) -> io::Result<Arc<dyn Store>> {
        let mut open = self.open.lock().expect("no holder panics");
        let key = (url.scheme, url.authority.clone());
        if let Some(store) = open.get(&key) {
            return Ok(store.clone());
        }
        let store: Arc<dyn Store> = match url.scheme {
            Scheme::File => Arc::new(disk::Disk),
            Scheme::Hdfs => Arc::new(hdfs::Hdfs::open(&url.authority, &self.access)?),
            Scheme::S3 => Arc::new(s3::Bucket::open(&url.authority, &self.access)?),
        };
        open.insert(key, store.clone());
        Ok(store)
    }
}

/// Drives the clients of remote stores. A process that uses none never starts it.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("a thread can be started")
});

fn blocking_reader(
    stream: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Box<dyn Read + Send> {
    let reader = StreamReader::new(Box::pin(stream));
    Box::new(SyncIoBridge::new_with_handle(reader, RUNTIME.handle().clone()))
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
