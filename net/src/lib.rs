//! How clew's processes find and trust each other.
//!
//! Every TCP connection is TLS under the cluster's own CA. A daemon is who its certificate says; a
//! user or a master is who its token says.

mod audit;
mod authority;
mod connection;
mod credentials;
mod crypto;
mod dial;
mod digest;
mod file;
mod grant;
mod host;
mod http;
mod join;
mod leader;
mod pace;
mod seats;
mod serve;
mod token;

use std::sync::{Mutex, MutexGuard};

pub use audit::{Audit, Deed};
pub use authority::{
    Authority, CERTIFICATE_LIFE, NodeCaller, PrivateKey, PublicKey, Role, check_node_name,
};
pub use connection::Origin;
pub use credentials::{CA_FILE, CredentialError, Credentials};
pub use crypto::choose_ciphers;
pub use dial::{Dialer, Link, describe, is_transient, root_cause};
pub use digest::{Sha256Writer, sha256};
pub use file::{write_durably, write_private};
pub use grant::GrantKey;
pub use host::groups_of;
pub use http::{Https, serve_http, serve_https};
pub use join::JoinToken;
pub use leader::{Leader, named_in, naming, not_leader};
pub use pace::Pace;
pub use seats::{Seat, Seats};
pub use serve::{ACCEPT_PAUSE, accept, serve};
pub use token::{
    MasterCaller, TokenSigner, TokenVerifier, UserCaller, check_generation, ticket_secret,
};

/// Bytes from the kernel's generator, fit for keys.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("Linux has getrandom");
    bytes
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
