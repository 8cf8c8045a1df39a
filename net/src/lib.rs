//! How clew's processes find and trust each other.
//!
//! Every TCP connection is TLS under the cluster's own CA. A daemon is who its certificate says; a
//! user or a master is who its token says.

mod authority;
mod credentials;
mod dial;
mod digest;
mod grant;
mod leader;
mod serve;
mod token;

pub use authority::{Authority, Role, check_node_name};
pub use credentials::{CredentialError, Credentials, write_private};
pub use dial::{Dialer, Link, describe, is_transient};
pub use digest::Sha256Writer;
pub use grant::GrantKey;
pub use leader::{Leader, not_leader};
pub use serve::{calling_node, serve};
pub use token::{MasterCaller, TokenSigner, TokenVerifier, UserCaller};

/// Bytes from the kernel's generator, fit for keys.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("Linux has getrandom");
    bytes
}
