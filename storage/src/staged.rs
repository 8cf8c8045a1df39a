//! Files that nodes fetch from a remote store, in place of a ResourceManager.

use std::io::{self, BufReader, Read, Write};

use clew_net::Sha256Writer;
use clew_proto::v1::{File, FileSource, file::Kind};
use prost::Message;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{Access, Scheme, Storage, Url};

/// Far above what a transfer takes, but a server's word is not enough to take a node's memory.
const DOWNLOAD_MEMORY_BYTES: u64 = 512 << 20;

/// How a container gets the file at `url`. This reads all of it.
pub fn describe(access: &Access, url: &Url, name: &str, kind: Kind) -> io::Result<File> {
    let mut digest = Sha256Writer::new(io::sink());
    let size_bytes = copy(access.clone(), url, &mut digest)?;
    let source = Some(FileSource { url: url.to_string(), settings: access.settings.clone() });
    Ok(File {
        name: name.to_owned(),
        sha256: digest.finish().1,
        size_bytes,
        kind: kind.into(),
        source,
    })
}

/// The whole work of a process: reads a [`FileSource`] from stdin, and prints that file as `user` gets it.
pub fn download(user: String) -> io::Result<()> {
    let most = Some(DOWNLOAD_MEMORY_BYTES);
    setrlimit(Resource::Data, Rlimit { current: most, maximum: most })?;
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let FileSource { url, settings } = FileSource::decode(&*request)?;
    let url: Url = url.parse().map_err(io::Error::other)?;
    if url.scheme == Scheme::File {
        // It would be read with this process's rights.
        return Err(io::Error::other(format!("{url} is not on a remote store")));
    }
    let mut stdout = io::stdout().lock();
    copy(Access { settings, user: Some(user) }, &url, &mut stdout)?;
    stdout.flush()
}

fn copy(access: Access, url: &Url, to: &mut impl Write) -> io::Result<u64> {
    Storage::new(access).at("fetch", url, |store, path| {
        io::copy(&mut BufReader::with_capacity(1 << 18, store.read(path, 0)?), to)
    })
}
