//! A daemon's directory of keys and certificates.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use hex::FromHex;
use tonic::transport::{Certificate, Identity};

use crate::{TokenSigner, TokenVerifier};

pub(crate) const CA_FILE: &str = "ca.pem";
pub(crate) const CERTIFICATE_FILE: &str = "cert.pem";
pub(crate) const KEY_FILE: &str = "key.pem";
pub(crate) const TOKEN_PUBLIC_FILE: &str = "token.pub";
pub(crate) const TOKEN_KEY_FILE: &str = "token.key";

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write credentials to {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("{} does not hold a key of 64 hex digits", .0.display())]
    Key(PathBuf),
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
}

#[derive(Clone)]
pub struct Credentials {
    dir: PathBuf,
    /// The CA's certificate, in PEM.
    pub ca: String,
    pub(crate) identity: Identity,
    pub tokens: TokenVerifier,
}

impl Credentials {
    pub fn load(dir: &Path) -> Result<Self, CredentialError> {
        Ok(Self {
            dir: dir.to_owned(),
            ca: read(dir, CA_FILE)?,
            identity: Identity::from_pem(read(dir, CERTIFICATE_FILE)?, read(dir, KEY_FILE)?),
            tokens: TokenVerifier(read_key(dir, TOKEN_PUBLIC_FILE)?),
        })
    }

    /// Only a ResourceManager's directory has the key.
    pub fn token_signer(&self) -> Result<TokenSigner, CredentialError> {
        Ok(TokenSigner::new(&read_key(&self.dir, TOKEN_KEY_FILE)?))
    }

    pub(crate) fn ca_certificate(&self) -> Certificate {
        Certificate::from_pem(&self.ca)
    }
}

/// Replaces `path`, all at once, with a file that only its owner can read.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

fn read(dir: &Path, name: &str) -> Result<String, CredentialError> {
    fs::read_to_string(dir.join(name)).map_err(|error| CredentialError::Read(dir.join(name), error))
}

fn read_key(dir: &Path, name: &str) -> Result<[u8; 32], CredentialError> {
    FromHex::from_hex(read(dir, name)?.trim()).map_err(|_| CredentialError::Key(dir.join(name)))
}
