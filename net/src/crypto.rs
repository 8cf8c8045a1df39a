//! The ciphers of every connection.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

/// Also makes it the process's default, which is the only way to give one to tonic's clients.
#[expect(deprecated, reason = "ring's successor, aws-lc, is slow to start")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    use ring::kx_group::{SECP256R1, X25519};
    // Not P-384: ring has no assembly for it, and a rustls server insists on it if it is offered.
    // That would cost each connection a round trip and 4 ms.
    let kx_groups = vec![X25519, SECP256R1];
    // It fails if there is a default already, which then stands.
    _ = CryptoProvider { kx_groups, ..ring::default_provider() }.install_default();
    CryptoProvider::get_default().expect("one was just installed").clone()
}

/// For a process that makes TLS connections of other kinds, and may make none of clew's.
pub fn choose_ciphers() {
    provider();
}

#[cfg(test)]
mod tests {
    use tokio_rustls::{
        TlsAcceptor, TlsConnector,
        rustls::{
            ClientConfig, HandshakeKind, NamedGroup, RootCertStore,
            pki_types::{CertificateDer, pem::PemObject},
        },
    };

    use crate::{Authority, Credentials, Role};

    #[tokio::test]
    async fn a_handshake_takes_one_round_trip_on_x25519() {
        let (role, dir) = (Role::ResourceManager, tempfile::tempdir().unwrap());
        Authority::generate().unwrap().issue(role, dir.path()).unwrap();
        let (own, mut roots) = (Credentials::load(dir.path()).unwrap(), RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(own.ca.as_bytes()).unwrap()).unwrap();
        let client = ClientConfig::builder_with_provider(super::provider());
        let client = client.with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots).with_no_client_auth();
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, _server) = tokio::try_join!(
            TlsConnector::from(std::sync::Arc::new(client))
                .connect(role.dns_name().try_into().unwrap(), near),
            TlsAcceptor::from(own.server()).accept(far),
        )
        .unwrap();
        let session = client.get_ref().1;
        assert_eq!(session.handshake_kind(), Some(HandshakeKind::Full));
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    }
}
