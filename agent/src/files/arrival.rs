//! A file as it is downloaded: written, counted and hashed.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use clew_net::Sha256Writer;

use crate::blocking;

pub(super) struct Arrival {
    writer: Sha256Writer<fs::File>,
    expected: u64,
}

impl Arrival {
    pub async fn create(path: &Path, expected: u64) -> io::Result<Self> {
        let path = path.to_owned();
        Ok(Self { writer: Sha256Writer::new(blocking(|| fs::File::create(path)).await?), expected })
    }

    /// More has come than was expected, so the rest is not worth waiting for.
    pub fn is_too_large(&self) -> bool {
        self.writer.written() > self.expected
    }

    pub async fn append(mut self, data: impl AsRef<[u8]> + Send + 'static) -> io::Result<Self> {
        blocking(move || self.writer.write_all(data.as_ref()).map(|()| self)).await
    }

    /// The size and the SHA-256 of what came.
    pub fn finish(self) -> (u64, String) {
        (self.writer.written(), self.writer.finish().1)
    }
}
