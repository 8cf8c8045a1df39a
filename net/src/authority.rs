//! The cluster's certificate authority, and the names that it certifies.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, time::Duration};

use clew_proto::limits::{Invalid, require};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

use crate::{
    CredentialError, TokenSigner,
    credentials::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, TOKEN_KEY_FILE, TOKEN_PUBLIC_FILE},
    random, write_private,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const VALIDITY_DAYS: u32 = 3650;
const NODE_SUFFIX: &str = ".node.clew";

/// What a certificate lets its holder be. It names no host, so a daemon may change its address but
/// cannot pose as another.
#[derive(Clone, Copy, Debug)]
pub enum Role<'a> {
    ResourceManager,
    Node(&'a str),
}

/// The roots of a cluster's trust.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    token_seed: [u8; 32],
}

impl Role<'_> {
    pub(crate) fn dns_name(self) -> String {
        match self {
            Self::ResourceManager => "resourcemanager.clew".to_owned(),
            Self::Node(name) => format!("{name}{NODE_SUFFIX}"),
        }
    }

    pub(crate) fn node_named(dns_name: &str) -> Option<&str> {
        dns_name.strip_suffix(NODE_SUFFIX)
    }
}

/// A node's name goes into a certificate, where letter case would not tell two names apart.
pub fn check_node_name(name: &str) -> Result<(), Invalid> {
    let label = |label: &str| {
        let plain = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        plain && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
    };
    require(name.len() <= 200 && name.split('.').all(label), || {
        format!("{name:?} cannot name a node; use a host name in lower case")
    })
}

impl Authority {
    pub fn generate() -> Result<Self, CredentialError> {
        let mut params = certificate_params("clew cluster CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        Ok(Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?,
            token_seed: random(),
        })
    }

    /// The CA's certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    pub fn token_signer(&self) -> TokenSigner {
        TokenSigner::new(&self.token_seed)
    }

    /// Makes `dir` and fills it with what [`crate::Credentials::load`] reads.
    pub fn issue(&self, role: Role<'_>, dir: &Path) -> Result<(), CredentialError> {
        let key = KeyPair::generate()?;
        let mut params = certificate_params(&role.dns_name());
        params.subject_alt_names = vec![rcgen::SanType::DnsName(role.dns_name().try_into()?)];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let certificate = params.signed_by(&key, &self.issuer)?;

        let unwritable = |error| CredentialError::Write(dir.to_owned(), error);
        let write = |name, content: String| {
            write_private(&dir.join(name), content.as_bytes()).map_err(unwritable)
        };
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unwritable)?;
        write(CA_FILE, self.certificate())?;
        write(CERTIFICATE_FILE, certificate.pem())?;
        write(KEY_FILE, key.serialize_pem())?;
        write(TOKEN_PUBLIC_FILE, hex::encode(self.token_signer().verifier().0))?;
        match role {
            Role::ResourceManager => write(TOKEN_KEY_FILE, hex::encode(self.token_seed)),
            Role::Node(_) => Ok(()),
        }
    }
}

fn certificate_params(common_name: &str) -> CertificateParams {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(clew_proto::Now::real().unix_ms);
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A host whose clock is behind should still accept a new certificate.
    params.not_before = now - DAY;
    params.not_after = now + DAY * VALIDITY_DAYS;
    params
}
