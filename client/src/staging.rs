//! Staging of an app's files at the ResourceManagers, from where nodes fetch them.

use std::{
    fs,
    io::{self, BufReader},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use clew_net::{Link, Sha256Writer};
use clew_proto::{
    limits::{self, Invalid, require},
    v1::{File, FilePart, file::Kind, files_client::FilesClient},
};
use tokio::{task::JoinSet, time::Instant};
use tokio_stream::StreamExt;
use tokio_util::io::ReaderStream;
use tonic::Status;

use crate::{Client, Error, client::PATIENCE};

const PART_BYTES: usize = 256 << 10;
const ARCHIVE_SUFFIXES: [&str; 7] =
    [".tar.gz", ".tar.zst", ".tgz", ".tzst", ".tar", ".zip", ".jar"];

/// A file on the client's machine, and how containers will see it.
#[derive(Clone, Debug)]
pub struct LocalFile {
    pub path: PathBuf,
    pub file: File,
}

impl LocalFile {
    /// A file that appears as it is, by default under its own name. This reads all of it.
    pub fn plain(path: &Path, name: Option<&str>) -> Result<Self, Error> {
        Self::read(path, name.map_or_else(|| file_name(path), Ok)?, false)
    }

    /// An archive that appears unpacked, by default in a directory named like it, less its suffix.
    pub fn archive(path: &Path, name: Option<&str>) -> Result<Self, Error> {
        Self::read(
            path,
            name.map_or_else(|| file_name(path).map(without_archive_suffix), Ok)?,
            true,
        )
    }

    fn read(path: &Path, name: &str, archive: bool) -> Result<Self, Error> {
        let unreadable = |error| Error::File(path.to_owned(), error);
        let metadata = fs::metadata(path).map_err(unreadable)?;
        let shown = path.display();
        require(!metadata.is_dir(), || {
            format!("{shown} is a directory; pack it with tar and send it as an archive")
        })?;
        require(metadata.is_file(), || format!("{shown} is not a regular file"))?;
        limits::require_size(
            &shown.to_string(),
            metadata.len() as usize,
            limits::FILE_BYTES as usize,
        )?;

        let mut content =
            BufReader::with_capacity(PART_BYTES, fs::File::open(path).map_err(unreadable)?);
        let mut digest = Sha256Writer::new(io::sink());
        let size_bytes = io::copy(&mut content, &mut digest).map_err(unreadable)?;
        let kind = match (archive, metadata.permissions().mode() & 0o111) {
            (true, _) => Kind::Archive,
            (false, 0) => Kind::Plain,
            (false, _) => Kind::Executable,
        };
        let file = File {
            name: name.to_owned(),
            sha256: digest.finish().1,
            size_bytes,
            kind: kind.into(),
            source: None,
        };
        file.check()?;
        Ok(Self { path: path.to_owned(), file })
    }

    async fn upload(&self, link: Link) -> Result<(), Status> {
        let mut files = FilesClient::new(link);
        if files.has_file(self.file.clone()).await?.into_inner().present {
            return Ok(());
        }
        let unreadable = |error| {
            Status::failed_precondition(format!("cannot read {}: {error}", self.path.display()))
        };
        let content = ReaderStream::with_capacity(
            tokio::fs::File::open(&self.path).await.map_err(unreadable)?,
            PART_BYTES,
        );
        // A read that fails ends the upload early, and the server refuses what does not match.
        let parts = content.map_while(|data| Some(FilePart { file: None, data: data.ok()? }));
        let first = FilePart { file: Some(self.file.clone()), ..FilePart::default() };
        files.put_file(tokio_stream::once(first).chain(parts)).await.map(drop)
    }
}

impl Client {
    /// Stages the files at every ResourceManager that answers, so that they outlive any one.
    pub async fn stage(&self, files: &[LocalFile]) -> Result<Vec<File>, Error> {
        let staged: Vec<File> = files.iter().map(|local| local.file.clone()).collect();
        limits::check_files(&staged)?;
        let started = Instant::now();
        while !files.is_empty() {
            // A failure shows in the uploads too.
            self.leader.refresh(false).await.ok();
            let mut uploads = JoinSet::new();
            for address in self.leader.addresses() {
                let only = self.leader.only(address);
                let files = files.to_vec();
                uploads.spawn(async move {
                    for file in &files {
                        only.call(PATIENCE / 50, |link| file.upload(link)).await?;
                    }
                    Ok::<(), Error>(())
                });
            }
            let results = uploads.join_all().await;
            match results.into_iter().reduce(Result::or) {
                Some(Err(Error::Unreachable(_))) if started.elapsed() < PATIENCE => {}
                Some(Err(error)) => return Err(error),
                Some(Ok(())) | None => break,
            }
        }
        Ok(staged)
    }
}

fn file_name(path: &Path) -> Result<&str, Invalid> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.ok_or_else(|| {
        Invalid(format!("{} has no name that a container could use", path.display()))
    })
}

/// What an unpacked archive is called by default.
pub fn without_archive_suffix(name: &str) -> &str {
    let lower = name.to_ascii_lowercase();
    let stem = ARCHIVE_SUFFIXES.iter().find_map(|suffix| lower.strip_suffix(suffix));
    stem.filter(|stem| !stem.is_empty()).map_or(name, |stem| &name[..stem.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_is_named_without_its_suffix() {
        let names =
            ["env.tar.gz", "Data.ZIP", "v1.2.tgz", "blob", ".tar"].map(without_archive_suffix);
        assert_eq!(names, ["env", "Data", "v1.2", "blob", ".tar"]);
    }
}
