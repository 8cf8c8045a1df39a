//! The ciphers of every connection.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

/// Also makes it the process's default, which is the only way to give one to tonic's clients.
#[expect(deprecated, reason = "ring's successor, aws-lc, is slow to start")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    use ring::kx_group::{SECP256R1, SECP384R1, X25519};
    // rustls would offer P-384 first, which ring has no assembly for: it costs each side 2 ms.
    let kx_groups = vec![X25519, SECP256R1, SECP384R1];
    // It fails if there is a default already, which then stands.
    _ = CryptoProvider { kx_groups, ..ring::default_provider() }.install_default();
    CryptoProvider::get_default().expect("one was just installed").clone()
}
