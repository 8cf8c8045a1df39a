//! A daemon's directory of keys and certificates.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use clew_proto::v1::CredentialFiles;
use hex::FromHex;
use tokio::{task::spawn_blocking, time::sleep};
use tokio_rustls::rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    version::TLS13,
};
use tonic::{Status, transport::Identity};

use crate::{
    NodeCaller, PrivateKey, PublicKey, TokenSigner, TokenVerifier, describe, lock, write_durably,
    write_private,
};

pub const CA_FILE: &str = "ca.pem";
pub(crate) const CA_KEY_FILE: &str = "ca.key";
const CERTIFICATE_FILE: &str = "cert.pem";
const KEY_FILE: &str = "key.pem";
const TOKEN_PUBLIC_FILE: &str = "token.pub";
pub(crate) const TOKEN_KEY_FILE: &str = "token.key";
const RENEWAL_CHECK: Duration = Duration::from_mins(1);

pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    Read(#[from] clew_config::FileError),
    #[error("cannot write credentials to {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("{} does not hold a key of 64 hex digits", .0.display())]
    Key(PathBuf),
    #[error("the key and the certificates in {} are damaged, or do not belong together", .0.display())]
    Unusable(PathBuf, #[source] AnyError),
    #[error("cannot make a certificate")]
    Certificate(#[from] rcgen::Error),
}

/// Clones share the certificate, and so its renewals.
#[derive(Clone)]
pub struct Credentials {
    dir: PathBuf,
    /// The CA's certificate, in PEM.
    pub ca: String,
    pub tokens: TokenVerifier,
    key: String,
    current: Arc<Mutex<Current>>,
}

struct Current {
    identity: Identity,
    server: Arc<ServerConfig>,
}

impl Credentials {
    pub fn load(dir: &Path) -> Result<Self, CredentialError> {
        let (ca, key) = (read(dir, CA_FILE)?, read(dir, KEY_FILE)?);
        let current = Current::new(&ca, &read(dir, CERTIFICATE_FILE)?, &key);
        let current = current.map_err(|error| CredentialError::Unusable(dir.to_owned(), error))?;
        let tokens = TokenVerifier::new(read_key(dir, TOKEN_PUBLIC_FILE)?);
        Ok(Self { dir: dir.to_owned(), ca, tokens, key, current: Arc::new(Mutex::new(current)) })
    }

    /// Makes `dir` and fills it with what [`Self::load`] reads.
    pub fn install(
        dir: &Path,
        files: &CredentialFiles,
        key: &PrivateKey,
    ) -> Result<(), CredentialError> {
        let contents = [
            (KEY_FILE, &key.pem()),
            (CERTIFICATE_FILE, &files.certificate),
            (TOKEN_PUBLIC_FILE, &files.token_public),
            (TOKEN_KEY_FILE, &files.token_key),
            (CA_KEY_FILE, &files.ca_key),
            (CA_FILE, &files.ca),
        ];
        let written = DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| {
            let mut present = contents.iter().filter(|(_, content)| !content.is_empty());
            present.try_for_each(|(name, text)| write_private(&dir.join(name), text.as_bytes()))
        });
        written.map_err(|error| CredentialError::Write(dir.to_owned(), error))
    }

    /// Only a ResourceManager's directory has the key.
    pub fn token_signer(&self) -> Result<TokenSigner, CredentialError> {
        Ok(TokenSigner::new(&read_key(&self.dir, TOKEN_KEY_FILE)?))
    }

    /// The name in the certificate, if it is a node's.
    pub fn node_name(&self) -> Option<String> {
        let certificate = read(&self.dir, CERTIFICATE_FILE).ok()?;
        NodeCaller::of(&CertificateDer::from_pem_slice(certificate.as_bytes()).ok()?)
            .map(|it| it.name)
    }

    pub fn public_key(&self) -> Result<PublicKey, CredentialError> {
        Ok(PrivateKey::from_pem(&self.key)?.public())
    }

    /// Gets a new certificate from `fetch` whenever the one in use is `age` old.
    pub async fn keep_renewed<F>(&self, age: impl Fn() -> Duration, fetch: impl Fn() -> F) -> !
    where
        F: Future<Output = Result<String, Status>>,
    {
        loop {
            let written =
                fs::metadata(self.dir.join(CERTIFICATE_FILE)).and_then(|it| it.modified());
            let elapsed = written.ok().and_then(|written| written.elapsed().ok());
            if elapsed.is_none_or(|elapsed| elapsed >= age()) {
                let renewal = async {
                    let (this, certificate) =
                        (self.clone(), fetch().await.map_err(|it| describe(&it))?);
                    Ok::<_, AnyError>(spawn_blocking(move || this.renew(&certificate)).await??)
                };
                match renewal.await {
                    Ok(()) => tracing::info!("renewed the certificate"),
                    Err(error) => tracing::warn!(
                        cause = error.source(),
                        "cannot renew the certificate: {error}"
                    ),
                }
            }
            sleep(age().min(RENEWAL_CHECK)).await;
        }
    }

    /// Uses a new certificate for the same key from the next connection on, and stores it.
    fn renew(&self, certificate: &str) -> Result<(), CredentialError> {
        *lock(&self.current) = Current::new(&self.ca, certificate, &self.key)
            .map_err(|error| CredentialError::Unusable(self.dir.clone(), error))?;
        write_durably(&self.dir.join(CERTIFICATE_FILE), certificate.as_bytes())
            .map_err(|error| CredentialError::Write(self.dir.clone(), error))
    }

    pub(crate) fn identity(&self) -> Identity {
        lock(&self.current).identity.clone()
    }

    pub(crate) fn server(&self) -> Arc<ServerConfig> {
        lock(&self.current).server.clone()
    }
}

impl Current {
    fn new(ca: &str, certificate: &str, key: &str) -> Result<Self, AnyError> {
        let (provider, mut roots) = (crate::crypto::provider(), RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(ca.as_bytes())?)?;
        // Nodes present a certificate; users and masters have none, and send a token.
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(clients.allow_unauthenticated().build()?)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?;
        server.alpn_protocols = vec![b"h2".into()];
        // A resumed session would not have its certificate's expiry checked.
        server.send_tls13_tickets = 0;
        Ok(Self { identity: Identity::from_pem(certificate, key), server: server.into() })
    }
}

pub(crate) fn read(dir: &Path, name: &str) -> Result<String, CredentialError> {
    Ok(clew_config::read(&dir.join(name))?)
}

pub(crate) fn read_key(dir: &Path, name: &str) -> Result<[u8; 32], CredentialError> {
    FromHex::from_hex(read(dir, name)?.trim()).map_err(|_| CredentialError::Key(dir.join(name)))
}
