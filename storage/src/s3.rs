//! An S3 bucket. A draft is a multipart upload, which shows nothing until it is completed.

use std::{
    io::{self, Read, Write},
    mem,
    time::Duration,
};

use object_store::{
    ClientOptions, GetOptions, GetRange, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    multipart::{MultipartStore, PartId},
    path::Path,
};
use tokio::task::JoinHandle;
use tokio_stream::StreamExt;

use crate::{Access, Draft, Entry, RUNTIME, Store, Wanted, blocking_reader, if_present};

/// An upload has at most 10,000 parts. They start at this size, and gain as much after each thousand.
const PART_BYTES: usize = 8 << 20;
const SILENCE: Duration = Duration::from_secs(60);

pub struct Bucket(AmazonS3);

/// Asks again from where a response broke off. The library does that only until its retry timeout,
/// and a mapper may hold its request open for hours.
struct Download {
    bucket: AmazonS3,
    key: Path,
    offset: u64,
    /// Of the object as it was first read.
    tag: Option<String>,
    body: Box<dyn Read + Send>,
}

struct Upload {
    bucket: AmazonS3,
    key: Path,
    id: String,
    tags: Vec<String>,
    /// One part is sent while the next is filled.
    sending: Option<JoinHandle<object_store::Result<PartId>>>,
    filling: Vec<u8>,
}

impl Bucket {
    pub fn open(name: &str, access: &Access) -> io::Result<Self> {
        clew_net::choose_ciphers();
        let endpoint = access.get("AWS_ENDPOINT_URL");
        let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE);
        let options = options.with_allow_http(endpoint.is_some_and(|url| url.starts_with("http:")));
        let region = access.get("AWS_REGION").or(access.get("AWS_DEFAULT_REGION"));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(name)
            .with_region(region.unwrap_or("us-east-1"))
            .with_client_options(options)
            .with_retry(RetryConfig { retry_timeout: SILENCE, ..RetryConfig::default() });
        if let Some(endpoint) = endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        if let Some(token) = access.get("AWS_SESSION_TOKEN") {
            builder = builder.with_token(token);
        }
        // With no key, the library would ask for the machine's own, which is not the user's.
        let (id, secret) = (access.get("AWS_ACCESS_KEY_ID"), access.get("AWS_SECRET_ACCESS_KEY"));
        let builder = builder
            .with_skip_signature(id.is_none())
            .with_access_key_id(id.unwrap_or_default())
            .with_secret_access_key(secret.unwrap_or_default());
        builder.build().map(Self).map_err(convert)
    }
}

impl Store for Bucket {
    fn stat(&self, path: &str) -> io::Result<Option<Entry>> {
        let key = key(path)?;
        let object = if path == "/" { None } else { if_present(wait(self.0.head(&key)))? };
        // Some servers show a folder as an empty object.
        if object.as_ref().is_none_or(|object| object.size == 0) {
            let first_inside = wait(async { self.0.list(Some(&key)).next().await.transpose() })?;
            if first_inside.is_some() || path == "/" {
                return Ok(Some(folder(key)));
            }
        }
        Ok(object.map(file))
    }

    fn list(&self, dir: &str, wanted: Wanted<'_>) -> io::Result<Vec<Entry>> {
        let listed = wait(self.0.list_with_delimiter(Some(&key(dir)?)))?;
        let folders = listed.common_prefixes.into_iter().map(folder);
        Ok(listed
            .objects
            .into_iter()
            .map(file)
            .chain(folders)
            .filter(|it| it.path != dir && wanted(it.name()))
            .collect())
    }

    fn read(&self, path: &str, offset: u64) -> io::Result<Box<dyn Read + Send>> {
        let mut download = Download {
            bucket: self.0.clone(),
            key: key(path)?,
            offset,
            tag: None,
            body: Box::new(io::empty()),
        };
        download.ask()?;
        Ok(Box::new(download))
    }

    fn make_dir(&self, _: &str, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn mark(&self, path: &str) -> io::Result<()> {
        wait(self.0.put_opts(&key(path)?, Default::default(), PutMode::Create.into())).map(drop)
    }

    fn draft(&self, path: &str, _: &str, _: Option<u32>) -> io::Result<Box<dyn Draft>> {
        let (bucket, key) = (self.0.clone(), key(path)?);
        let id = wait(bucket.create_multipart(&key))?;
        Ok(Box::new(Upload {
            bucket,
            key,
            id,
            tags: Vec::new(),
            sending: None,
            filling: Vec::new(),
        }))
    }

    fn publish(&self, path: &str, ticket: &str) -> io::Result<()> {
        let mut lines = ticket.lines().map(str::to_owned);
        let (id, parts) =
            (lines.next().unwrap_or_default(), lines.map(|tag| PartId { content_id: tag }));
        wait(self.0.complete_multipart(&key(path)?, &id, parts.collect())).map(drop)
    }

    fn discard(&self, path: &str, ticket: &str) -> io::Result<()> {
        let id = ticket.lines().next().unwrap_or_default().to_owned();
        if_present(wait(self.0.abort_multipart(&key(path)?, &id))).map(drop)
    }

    fn remove_file(&self, path: &str) -> io::Result<()> {
        if_present(wait(self.0.delete(&key(path)?))).map(drop)
    }

    fn remove(&self, dir: &str) -> io::Result<()> {
        let keys = self.0.list(Some(&key(dir)?)).map(|object| Ok(object?.location));
        wait(self.0.delete_stream(Box::pin(keys)).collect::<Result<Vec<_>, _>>()).map(drop)
    }
}

impl Download {
    fn ask(&mut self) -> io::Result<()> {
        let range = (self.offset > 0).then_some(GetRange::Offset(self.offset));
        let options = GetOptions { range, if_match: self.tag.clone(), ..Default::default() };
        let object = wait(self.bucket.get_opts(&self.key, options))?;
        self.tag = object.meta.e_tag.clone();
        self.body = blocking_reader(object.into_stream().map(|part| part.map_err(convert)));
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.body.read(buffer).or_else(|_| self.ask().and_then(|()| self.body.read(buffer)))?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Upload {
    fn send(&mut self) -> io::Result<()> {
        self.settle()?;
        let (bucket, key, id) = (self.bucket.clone(), self.key.clone(), self.id.clone());
        let (number, part) = (self.tags.len(), mem::take(&mut self.filling).into());
        self.sending =
            Some(RUNTIME.spawn(async move { bucket.put_part(&key, &id, number, part).await }));
        Ok(())
    }

    fn settle(&mut self) -> io::Result<()> {
        if let Some(sending) = self.sending.take() {
            self.tags.push(RUNTIME.block_on(sending)?.map_err(convert)?.content_id);
        }
        Ok(())
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filling.len() >= PART_BYTES * (1 + self.tags.len() / 1000) {
            self.send()?;
        }
        self.filling.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Draft for Upload {
    fn ticket(&self) -> String {
        self.tags.iter().fold(self.id.clone(), |ticket, tag| ticket + "\n" + tag)
    }

    fn finish(mut self: Box<Self>) -> io::Result<String> {
        self.send().and_then(|()| self.settle()).map(|()| self.ticket())
    }
}

fn key(path: &str) -> io::Result<Path> {
    Path::parse(path).map_err(io::Error::other)
}

fn file(object: ObjectMeta) -> Entry {
    let modified_ms = object.last_modified.timestamp_millis().max(0) as u64;
    Entry { bytes: object.size, modified_ms, is_dir: false, ..folder(object.location) }
}

fn folder(key: Path) -> Entry {
    Entry { path: format!("/{key}"), is_dir: true, bytes: 0, modified_ms: 0, block_bytes: None }
}

fn wait<T>(call: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    RUNTIME.block_on(call).map_err(convert)
}

fn convert(error: object_store::Error) -> io::Error {
    use object_store::Error::*;
    match error {
        NotFound { .. } => io::Error::new(io::ErrorKind::NotFound, error),
        AlreadyExists { .. } => io::Error::new(io::ErrorKind::AlreadyExists, error),
        PermissionDenied { .. } | Unauthenticated { .. } => io::Error::other(format!(
            "{error}; clew takes keys from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY alone"
        )),
        _ => io::Error::other(error),
    }
}
