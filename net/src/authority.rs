//! The cluster's certificate authority, and the names that it certifies.

use std::{path::Path, time::Duration};

use clew_proto::{
    limits::{Invalid, require},
    v1::CredentialFiles,
};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PublicKeyData, SanType, SignatureAlgorithm,
};
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::{
    CredentialError, Credentials, TokenSigner,
    credentials::{CA_FILE, CA_KEY_FILE, TOKEN_KEY_FILE, read, read_key},
    random,
};

/// Of a daemon's certificate, unless the cluster's config says otherwise.
pub const CERTIFICATE_LIFE: Duration = Duration::from_hours(90 * 24);
const CA_LIFE: Duration = Duration::from_hours(20 * 365 * 24);
/// Of the curves that every TLS library has, the fastest.
const ALGORITHM: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;
const CA_NAME: &str = "clew cluster CA";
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
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    token_seed: [u8; 32],
}

/// A daemon's own key. It never leaves its host.
pub struct PrivateKey(KeyPair);

/// An uncompressed P-256 point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 65]);

/// A node, by the certificate that it showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeCaller {
    pub name: String,
    /// How often its name had been revoked when it enrolled.
    pub generation: u32,
    pub key: PublicKey,
}

impl Role<'_> {
    pub(crate) fn dns_name(self) -> String {
        match self {
            Self::ResourceManager => "resourcemanager.clew".to_owned(),
            Self::Node(name) => format!("{name}{NODE_SUFFIX}"),
        }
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
        let PrivateKey(key) = PrivateKey::generate()?;
        let certificate = ca_params().self_signed(&key)?.pem();
        Ok(Self { issuer: Issuer::new(ca_params(), key), certificate, token_seed: random() })
    }

    /// From a ResourceManager's credentials.
    pub fn load(dir: &Path) -> Result<Self, CredentialError> {
        Ok(Self {
            issuer: Issuer::new(ca_params(), KeyPair::from_pem(&read(dir, CA_KEY_FILE)?)?),
            certificate: read(dir, CA_FILE)?,
            token_seed: read_key(dir, TOKEN_KEY_FILE)?,
        })
    }

    /// The CA's certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.certificate.clone()
    }

    pub fn token_signer(&self) -> TokenSigner {
        TokenSigner::new(&self.token_seed)
    }

    /// Makes `dir`, and in it a new key and all else that [`Credentials::load`] reads.
    pub fn issue(&self, role: Role<'_>, dir: &Path) -> Result<(), CredentialError> {
        let key = PrivateKey::generate()?;
        Credentials::install(dir, &self.certify(role, 0, &key.public(), CERTIFICATE_LIFE)?, &key)
    }

    /// What the holder of `key` needs to act in `role`.
    pub fn certify(
        &self,
        role: Role<'_>,
        generation: u32,
        key: &PublicKey,
        life: Duration,
    ) -> Result<CredentialFiles, CredentialError> {
        let mut params = certificate_params(&role.dns_name(), life);
        params.subject_alt_names = vec![SanType::DnsName(role.dns_name().try_into()?)];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        // DER would drop leading zeros.
        let serial = [&[1][..], &generation.to_be_bytes(), &random::<12>()].concat();
        params.serial_number = Some(serial.into());
        let mut files = CredentialFiles {
            ca: self.certificate(),
            certificate: params.signed_by(key, &self.issuer)?.pem(),
            token_public: hex::encode(self.token_signer().verifier().key),
            ..CredentialFiles::default()
        };
        if let Role::ResourceManager = role {
            files.ca_key = self.issuer.key().serialize_pem();
            files.token_key = hex::encode(self.token_seed);
        }
        Ok(files)
    }
}

impl PrivateKey {
    pub fn generate() -> Result<Self, CredentialError> {
        Ok(Self(KeyPair::generate_for(ALGORITHM)?))
    }

    pub fn from_pem(pem: &str) -> Result<Self, CredentialError> {
        Ok(Self(KeyPair::from_pkcs8_pem_and_sign_algo(pem, ALGORITHM)?))
    }

    pub fn pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key_raw().try_into().expect("every key is on P-256"))
    }
}

impl PublicKey {
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        let point = bytes.try_into().ok().filter(|_| bytes[0] == 4);
        point.map(Self).ok_or_else(|| Invalid("the key is not an uncompressed P-256 point".into()))
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}

impl NodeCaller {
    /// Reads back what [`Authority::certify`] wrote. The certificate must have been verified.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        let name = parsed.valid_dns_names().find_map(|name| name.strip_suffix(NODE_SUFFIX))?;
        Some(Self {
            name: name.to_owned(),
            generation: u32::from_be_bytes(*parsed.serial().get(1..)?.first_chunk()?),
            key: PublicKey(*parsed.subject_public_key_info().last_chunk()?),
        })
    }
}

fn ca_params() -> CertificateParams {
    let mut params = certificate_params(CA_NAME, CA_LIFE);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

fn certificate_params(common_name: &str, life: Duration) -> CertificateParams {
    let now =
        rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(clew_proto::Now::real().unix_ms);
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A host whose clock is behind should still accept a new certificate.
    params.not_before = now - Duration::from_hours(24);
    params.not_after = now + life;
    params
}
