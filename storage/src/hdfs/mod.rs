//! HDFS, over its own protocols.

mod locations;

use std::io::{self, Read, Write};

use bytes::Bytes;
use hdfs_native::{
    Client, ClientBuilder, HdfsError, WriteOptions, client::FileStatus, file::FileWriter,
};
use nix::unistd::{User, geteuid};
use tokio_stream::StreamExt;

use self::locations::Locator;
use crate::{Access, Block, Draft, Entry, RUNTIME, Store, Wanted, blocking_reader, if_present};

/// A config directory that cannot exist. The library would otherwise read this process's own.
const NO_CONFIG: &str = "/dev/null/hadoop";
const DEFAULT_PORT: u16 = 8020;

pub struct Hdfs {
    client: Client,
    locator: Locator,
}

struct HdfsDraft {
    path: String,
    writer: FileWriter,
}

impl Hdfs {
    pub fn open(authority: &str, access: &Access) -> io::Result<Self> {
        let default = access.get("fs.defaultFS").and_then(|url| url.strip_prefix("hdfs://"));
        let authority =
            Some(authority).filter(|it| !it.is_empty()).or(default).ok_or_else(|| {
                io::Error::other("name a NameNode, as in hdfs://HOST:8020/, or set HADOOP_CONF_DIR")
            })?;
        let authority = &*with_port(authority.trim_end_matches('/'), access);
        // Never whom HADOOP_USER_NAME names, as a job's tasks could not then use what its client made.
        let own = || User::from_uid(geteuid()).ok().flatten().map(|user| user.name);
        let access = &Access { user: access.user.clone().or_else(own), ..access.clone() };
        let builder = ClientBuilder::new().with_url(format!("hdfs://{authority}"));
        let mut builder = builder.with_config_dir(NO_CONFIG).with_config(access.hdfs());
        if let Some(user) = &access.user {
            builder = builder.with_user(user);
        }
        let client = builder.with_io_runtime(RUNTIME.handle().clone()).build().map_err(convert)?;
        Ok(Self { client, locator: Locator::new(authority, access) })
    }

    fn create(&self, path: &str, options: WriteOptions) -> io::Result<FileWriter> {
        wait(self.client.create(path, options.create_parent(false)))
    }
}

impl Store for Hdfs {
    fn stat(&self, path: &str) -> io::Result<Option<Entry>> {
        if_present(wait(self.client.get_file_info(path)).map(entry))
    }

    fn list(&self, dir: &str, wanted: Wanted<'_>) -> io::Result<Vec<Entry>> {
        Ok(wait(self.client.list_status(dir, false))?
            .into_iter()
            .map(entry)
            .filter(|it| wanted(it.name()))
            .collect())
    }

    fn blocks(&self, path: &str) -> io::Result<Vec<Block>> {
        RUNTIME.block_on(self.locator.blocks(path))
    }

    fn read(&self, path: &str, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let (reader, offset) = (wait(self.client.read(path))?, offset as usize);
        let rest = reader.file_length().checked_sub(offset).ok_or(io::ErrorKind::UnexpectedEof)?;
        let _runtime = RUNTIME.enter();
        Ok(blocking_reader(reader.read_range_stream(offset, rest).map(|it| it.map_err(convert))))
    }

    fn make_dir(&self, dir: &str, private: bool) -> io::Result<()> {
        wait(self.client.mkdirs(dir, if private { 0o700 } else { 0o755 }, true))
    }

    fn mark(&self, path: &str) -> io::Result<()> {
        wait(self.create(path, WriteOptions::default())?.close())
    }

    fn draft(&self, _: &str, scratch: &str, copies: Option<u32>) -> io::Result<Box<dyn Draft>> {
        let options = WriteOptions { replication: copies, overwrite: true, ..Default::default() };
        Ok(Box::new(HdfsDraft { path: scratch.to_owned(), writer: self.create(scratch, options)? }))
    }

    fn publish(&self, path: &str, ticket: &str) -> io::Result<()> {
        wait(self.client.rename(ticket, path, true))
    }

    fn discard(&self, _: &str, ticket: &str) -> io::Result<()> {
        self.remove_file(ticket)
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        wait(self.client.delete(path, false)).map(drop)
    }

    fn remove(&self, dir: &str) -> io::Result<()> {
        wait(self.client.delete(dir, true)).map(drop)
    }
}

impl Write for HdfsDraft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        wait(self.writer.write_bytes(Bytes::copy_from_slice(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for HdfsDraft {
    fn ticket(&self) -> String {
        self.path.clone()
    }

    fn finish(mut self: Box<Self>) -> io::Result<String> {
        wait(self.writer.close()).map(|()| self.path)
    }
}

/// The library takes any name without a port for a name service with several NameNodes.
fn with_port(name: &str, access: &Access) -> String {
    if name.contains(':') || access.get(&format!("dfs.ha.namenodes.{name}")).is_some() {
        return name.to_owned();
    }
    let named = access.get(&format!("dfs.namenode.rpc-address.{name}"));
    named.map_or_else(|| format!("{name}:{DEFAULT_PORT}"), str::to_owned)
}

fn entry(status: FileStatus) -> Entry {
    let FileStatus { path, isdir, length, blocksize, modification_time, .. } = status;
    Entry {
        path,
        is_dir: isdir,
        bytes: length as u64,
        modified_ms: modification_time,
        block_bytes: blocksize.filter(|it| *it > 0),
    }
}

fn wait<T>(call: impl Future<Output = Result<T, HdfsError>>) -> io::Result<T> {
    RUNTIME.block_on(call).map_err(convert)
}

fn convert(error: HdfsError) -> io::Error {
    let kind = match error {
        HdfsError::FileNotFound(_) => io::ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => io::ErrorKind::AlreadyExists,
        _ => io::ErrorKind::Other,
    };
    // What follows the first line is the server's stack.
    io::Error::new(kind, error.to_string().lines().next().unwrap_or_default())
}
