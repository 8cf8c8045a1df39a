//! Hadoop's shuffle: map outputs over HTTP, to whoever can sign the URL with their job's key.
//!
//! It keeps no state. The key and the outputs are files in the app's directory, which its user can
//! fill with anything, so only that user's own plain files are read, and through no link.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri, header::CONTENT_LENGTH},
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use clew_launcher::layout;
use clew_proto::limits::is_file_name;
use ring::hmac::{self, HMAC_SHA1_FOR_LEGACY_USE_ONLY};
use rustix::fs::{Mode, OFlags, openat};
use serde::Deserialize;
use tokio::{
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
};
use tokio_stream::wrappers::ReceiverStream;

use crate::Ids;

const VERSION: [(&str, &str); 2] = [("name", "mapreduce"), ("version", "1.0.0")];
const KEY_FILE: &str = "shuffle.key";
const KEY_BYTES: u64 = 1 << 10;
/// An entry for each of a million reducers, and the checksum.
const INDEX_BYTES: u64 = 24_000_008;
const MAPS_PER_REQUEST: usize = 256;
const CHUNK_BYTES: u64 = 256 << 10;
const PATIENCE: Duration = Duration::from_mins(3);

type Refusal = (StatusCode, String);

struct Shuffle {
    ids: Ids,
    node_dir: PathBuf,
    port: u16,
}

#[derive(Deserialize)]
struct Wanted {
    job: String,
    reduce: u32,
    /// Separated by commas.
    map: String,
}

/// One map's output for one reducer.
struct Part {
    header: Vec<u8>,
    dir: Arc<File>,
    path: String,
    start: u64,
    length: u64,
}

pub fn router(ids: Ids, node_dir: PathBuf, port: u16) -> Router {
    Router::new().route("/mapOutput", get(serve)).with_state(Arc::new(Shuffle {
        ids,
        node_dir,
        port,
    }))
}

pub fn key_file(app_dir: &Path) -> PathBuf {
    app_dir.join(KEY_FILE)
}

async fn serve(
    State(shuffle): State<Arc<Shuffle>>,
    Query(wanted): Query<Wanted>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    // Each lookup holds a whole index in memory.
    static LOOKUPS: Semaphore = Semaphore::const_new(8);
    let turn = LOOKUPS.acquire().await;
    let found = spawn_blocking(move || (shuffle.find(&wanted, &uri, &headers), turn).0).await;
    let (proof, parts) = found.expect("it does not panic")?;
    let length: u64 = parts.iter().map(|part| part.header.len() as u64 + part.length).sum();
    let (chunks, body) = mpsc::channel(2);
    tokio::spawn(send(parts, chunks));
    let headers = [("ReplyHash", proof), (CONTENT_LENGTH.as_str(), length.to_string())];
    Ok((VERSION, headers, Body::from_stream(ReceiverStream::new(body))).into_response())
}

/// Holds one file open at a time, and gives up on a reducer that stops reading.
async fn send(parts: Vec<Part>, chunks: mpsc::Sender<io::Result<Vec<u8>>>) -> Option<()> {
    for Part { header, dir, path, start, length } in parts {
        chunks.send_timeout(Ok(header), PATIENCE).await.ok()?;
        let file = spawn_blocking(move || open(&dir, &path)).await.ok()?.ok()?;
        let (file, end) = (Arc::new(file), start + length);
        for offset in (start..end).step_by(CHUNK_BYTES as usize) {
            let (file, mut chunk) = (file.clone(), vec![0; CHUNK_BYTES.min(end - offset) as usize]);
            let read =
                spawn_blocking(move || file.read_exact_at(&mut chunk, offset).map(|()| chunk));
            chunks.send_timeout(read.await.ok()?, PATIENCE).await.ok()?;
        }
    }
    Some(())
}

impl Shuffle {
    /// Gives the server's own proof of the key, and what to send.
    fn find(
        &self,
        wanted: &Wanted,
        uri: &Uri,
        headers: &HeaderMap,
    ) -> Result<(String, Vec<Part>), Refusal> {
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let maps: Vec<_> = wanted.map.split(',').collect();
        let bad = |why: &str| Err((StatusCode::BAD_REQUEST, why.to_owned()));
        if VERSION.iter().any(|(name, value)| header(*name) != value.as_bytes()) {
            return bad("this is version 1.0.0 of the mapreduce shuffle");
        } else if maps.len() > MAPS_PER_REQUEST || !maps.iter().all(|map| is_file_name(map)) {
            return bad(&format!("a request names from 1 to {MAPS_PER_REQUEST} maps"));
        }
        let signed = format!("{}{}", self.port, uri.path_and_query().map_or("", |it| it.as_str()));
        let (dir, key) = self.unlock(&wanted.job, &signed, header("UrlHash")).ok_or_else(|| {
            (StatusCode::UNAUTHORIZED, "no job here has the key of this request".to_owned())
        })?;
        let part = |map| {
            let failed =
                |error| (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read {map}: {error}"));
            Part::open(&dir, map, wanted.reduce).map_err(failed)
        };
        let proof = BASE64_STANDARD.encode(hmac::sign(&key, header("UrlHash")));
        Ok((proof, maps.into_iter().map(part).collect::<Result<_, _>>()?))
    }

    /// The job's directory and its key, if that signed the URL.
    fn unlock(&self, job: &str, url: &str, hash: &[u8]) -> Option<(Arc<File>, hmac::Key)> {
        let dir = File::open(layout::app_dir(&self.node_dir, self.ids.parse("job", job)?)).ok()?;
        let secret = read(&dir, KEY_FILE, KEY_BYTES).ok().filter(|secret| !secret.is_empty())?;
        let key = hmac::Key::new(HMAC_SHA1_FOR_LEGACY_USE_ONLY, &secret);
        hmac::verify(&key, url.as_bytes(), &BASE64_STANDARD.decode(hash).ok()?).ok()?;
        Some((dir.into(), key))
    }
}

impl Part {
    fn open(dir: &Arc<File>, map: &str, reduce: u32) -> io::Result<Self> {
        let path = format!("output/{map}/file.out");
        let index = read(dir, &format!("{path}.index"), INDEX_BYTES)?;
        let size = open(dir, &path)?.metadata()?.len();
        let within = |[start, _, length]: &[u64; 3]| {
            start.checked_add(*length).is_some_and(|end| end <= size)
        };
        let entry = entry(&index, reduce).filter(within);
        let [start, raw_length, length] =
            entry.ok_or_else(|| io::Error::other("its index is damaged"))?;
        let mut header = vlong(map.len() as u64);
        header.extend(map.as_bytes());
        header.extend([length, raw_length, reduce.into()].into_iter().flat_map(vlong));
        Ok(Self { header, dir: dir.clone(), path, start, length })
    }
}

/// Where a reducer's part starts, and its length before and after compression.
fn entry(index: &[u8], reduce: u32) -> Option<[u64; 3]> {
    let (entries, checksum) = index.split_last_chunk()?;
    let sound = u64::from(crc32fast::hash(entries)) == u64::from_be_bytes(*checksum);
    let entry: &[[u8; 8]; 3] = entries.as_chunks().0.as_chunks().0.get(reduce as usize)?;
    sound.then(|| entry.map(u64::from_be_bytes))
}

/// Hadoop's own varint: a small number as it is, or else -112 less the count of the bytes that follow.
fn vlong(number: u64) -> Vec<u8> {
    let bytes = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    match number {
        ..128 => vec![number as u8],
        _ => [&[(-112 - bytes.len() as i8) as u8], bytes].concat(),
    }
}

fn open(dir: &File, path: &str) -> io::Result<File> {
    // A step at a time, as the NodeManager's systemd sandbox forbids openat2.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let step = |at: File, name| openat(at, name, flags, Mode::empty()).map(File::from);
    let file = path.split('/').try_fold(dir.try_clone()?, step)?;
    let found = file.metadata()?;
    let own = found.is_file() && found.uid() == dir.metadata()?.uid();
    own.then_some(file).ok_or_else(|| io::Error::other("it is not a plain file of the job's user"))
}

fn read(dir: &File, path: &str, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(dir, path)?.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use clew_proto::AppId;

    use super::*;

    #[test]
    fn numbers_are_written_as_hadoop_writes_them() {
        assert_eq!(
            [0, 127, 128, 0x1234].map(vlong),
            [&[0][..], &[127], &[0x8f, 128], &[0x8e, 0x12, 0x34]]
        );
    }

    #[test]
    fn only_a_signed_request_is_served_and_only_from_sound_files_of_the_jobs_own() {
        let node = tempfile::tempdir().unwrap();
        let dir = layout::app_dir(node.path(), AppId(7));
        let entries = [0_u64, 1, 1, 1, 9, 3].map(u64::to_be_bytes).concat();
        let index =
            [entries.clone(), u64::from(crc32fast::hash(&entries)).to_be_bytes().into()].concat();
        for (map, index) in [("good", &index[..]), ("torn", &index[8..]), ("linked", &index)] {
            fs::create_dir_all(dir.join("output").join(map)).unwrap();
            fs::write(dir.join(format!("output/{map}/file.out.index")), index).unwrap();
        }
        ["good", "torn"]
            .iter()
            .for_each(|map| fs::write(dir.join(format!("output/{map}/file.out")), "abcd").unwrap());
        symlink("../good/file.out", dir.join("output/linked/file.out")).unwrap();
        fs::write(key_file(&dir), "key").unwrap();

        let shuffle = Shuffle { ids: Ids { cluster: 1 }, node_dir: node.path().into(), port: 80 };
        let fetch = |key: &str, map: &str, reduce| {
            let key = hmac::Key::new(HMAC_SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes());
            let hash = BASE64_STANDARD.encode(hmac::sign(&key, b"80/mapOutput"));
            let headers = VERSION.into_iter().chain([("UrlHash", &*hash)]);
            let headers =
                headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let wanted = Wanted { job: "job_1_0007".into(), reduce, map: map.into() };
            let found = shuffle.find(&wanted, &Uri::from_static("/mapOutput"), &headers.collect());
            found
                .map(|(_, parts)| (parts[0].header.clone(), parts[0].start))
                .map_err(|it| it.0.as_u16())
        };
        assert_eq!(fetch("key", "good", 1), Ok((b"\x04good\x03\x09\x01".into(), 1)));
        assert_eq!([fetch("other", "good", 1), fetch("key", "..", 1)], [Err(401), Err(400)]);
        for (map, reduce) in [("good", 2), ("torn", 0), ("linked", 0), ("absent", 0)] {
            assert_eq!(fetch("key", map, reduce), Err(500), "{map}");
        }
    }
}
