//! Staged files: the Files service, over a directory of this ResourceManager's own.

mod shelf;

use std::{io, pin::Pin, sync::Arc, time::Duration};

use clew_proto::{
    Bytes,
    limits::{FILE_BYTES, is_file_name, is_sha256, require, require_size},
    v1::{Empty, File, FilePart, FileRef, Presence, files_server::Files},
};
use tokio::{task::spawn_blocking, time::timeout};
use tokio_stream::{Stream, StreamExt};
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status, Streaming};

use self::shelf::Room;
pub use self::shelf::{Shelf, Sizes};
use crate::{records::FileKey, shell::Handle, trust::Gate};

const PART_BYTES: usize = 1 << 20;
const SENT_PART_BYTES: usize = 256 << 10;
/// An upload that stalls for this long gives its room back.
const STALL: Duration = Duration::from_mins(1);
/// A file this fresh is never removed to make room, as its app may be about to be submitted.
const FRESH: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct FileService {
    pub shelf: Arc<Shelf>,
    pub gate: Gate,
    pub core: Handle,
}

impl FileService {
    /// Removes files that no app has needed for `age`, for as long as it is polled.
    pub async fn age_out(&self, age: Duration) -> ! {
        loop {
            tokio::time::sleep(age / 8).await;
            if let Err(status) = self.sweep(age, "", Sizes { all: u64::MAX, own: 0 }).await {
                tracing::warn!("{}", status.message());
            }
        }
    }

    async fn sweep(&self, age: Duration, user: &str, goal: Sizes) -> Result<(), Status> {
        // A standby that is out of touch cannot tell what is needed, so it removes nothing.
        let Some(needed) = self.core.needed_files().await else { return Ok(()) };
        let (shelf, user) = (self.shelf.clone(), user.to_owned());
        blocking("remove old files", move || shelf.sweep(&needed, age, &user, goal)).await
    }

    async fn make_room(&self, user: &str, bytes: u64) -> Result<Room, Status> {
        match self.shelf.reserve(user, bytes) {
            Ok(room) => return Ok(room),
            Err(shortfall) => self.sweep(FRESH, user, self.shelf.with_margin(shortfall)).await?,
        }
        self.shelf.reserve(user, bytes).map_err(|Sizes { all, own }| {
            let (key, over) = if own > 0 { ("staged_files_per_user", own) } else { ("staged_files", all) };
            Status::resource_exhausted(format!(
                "there is no room for {} more: with recent and needed files, it is {} over limits.{key}",
                Bytes(bytes),
                Bytes(over)
            ))
        })
    }
}

#[tonic::async_trait]
impl Files for FileService {
    type GetFileStream = Pin<Box<dyn Stream<Item = Result<FilePart, Status>> + Send>>;

    async fn has_file(&self, request: Request<File>) -> Result<Response<Presence>, Status> {
        let user = self.gate.visit(&request, "look for a file").anywhere().user().await?.caller;
        let (key, shelf) = (file_key(user.name, request.into_inner().sha256)?, self.shelf.clone());
        let present = blocking("look for the file", move || shelf.renew(&key)).await?;
        Ok(Response::new(Presence { present }))
    }

    async fn put_file(
        &self,
        request: Request<Streaming<FilePart>>,
    ) -> Result<Response<Empty>, Status> {
        let user = self.gate.visit(&request, "stage a file").anywhere().user().await?;
        let mut parts = request.into_inner();
        let mut next = next_part(&mut parts).await?;
        let file = next.as_mut().and_then(|first| first.file.take());
        let file = file
            .ok_or_else(|| Status::invalid_argument("an upload's first part must name the file"))?;
        let key = file_key(user.caller.name, file.sha256.clone())?;
        require_size("the file", file.size_bytes as usize, FILE_BYTES as usize)?;

        let room = user.visit.screen("", self.make_room(&key.0, file.size_bytes).await)?;
        let mut upload = blocking("stage the file", move || room.begin()).await?;
        while let Some(FilePart { data, .. }) = next {
            require_size("a part", data.len(), PART_BYTES)?;
            require(upload.written() + data.len() as u64 <= file.size_bytes, || mismatch(&file))?;
            let write = move || upload.write_all(&data).map(|()| upload);
            upload = blocking("stage the file", write).await?;
            next = next_part(&mut parts).await?;
        }
        require(upload.written() == file.size_bytes, || mismatch(&file))?;
        let matched = blocking("stage the file", move || upload.keep_as(&key)).await?;
        require(matched, || mismatch(&file))?;
        Ok(Response::new(Empty {}))
    }

    async fn get_file(
        &self,
        request: Request<FileRef>,
    ) -> Result<Response<Self::GetFileStream>, Status> {
        self.gate.visit(&request, "fetch a file").anywhere().node().await?;
        let FileRef { user, sha256 } = request.into_inner();
        let file = match tokio::fs::File::open(self.shelf.path(&file_key(user, sha256)?)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Status::not_found("the file is not staged at this ResourceManager"));
            }
            file => file.map_err(|error| failure("read the file", &error))?,
        };
        let parts = ReaderStream::with_capacity(file, SENT_PART_BYTES).map(|data| match data {
            Ok(data) => Ok(FilePart { file: None, data }),
            Err(error) => Err(failure("read the file", &error)),
        });
        Ok(Response::new(Box::pin(parts)))
    }
}

/// Both halves become path components.
fn file_key(user: String, sha256: String) -> Result<FileKey, Status> {
    require(is_file_name(&user), || "the user's name cannot own files".into())?;
    require(is_sha256(&sha256), || "the SHA-256 is not 64 lower-case hex digits".into())?;
    Ok((user, sha256))
}

async fn next_part(parts: &mut Streaming<FilePart>) -> Result<Option<FilePart>, Status> {
    let stalled = |_| Status::deadline_exceeded("the upload stalled");
    timeout(STALL, parts.message()).await.map_err(stalled)?
}

fn mismatch(file: &File) -> String {
    format!(
        "the content is not the {} bytes with SHA-256 {} that were announced; did the file change?",
        file.size_bytes, file.sha256
    )
}

async fn blocking<T: Send + 'static>(
    what: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done = spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    done.map_err(|error| failure(what, &error))
}

fn failure(what: &str, error: &io::Error) -> Status {
    let message = format!("the ResourceManager cannot {what}: {error}");
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Status::resource_exhausted(message)
        }
        _ => Status::internal(message),
    }
}
