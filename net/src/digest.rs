//! The content address of a staged file.

use std::io::{self, Write};

use ring::digest::{Context, SHA256};

/// In lower-case hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&SHA256, bytes))
}

/// Passes bytes on, and keeps their count and SHA-256.
pub struct Sha256Writer<W> {
    inner: W,
    context: Context,
    written: u64,
}

impl<W: Write> Sha256Writer<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, context: Context::new(&SHA256), written: 0 }
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// The inner writer, and the digest in lower-case hex.
    pub fn finish(self) -> (W, String) {
        (self.inner, hex::encode(self.context.finish()))
    }
}

impl<W: Write> Write for Sha256Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.context.update(&bytes[..count]);
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
