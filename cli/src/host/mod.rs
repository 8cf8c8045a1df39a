//! All that knows of systemd.

pub mod notify;
mod scope;
mod units;

pub use scope::seek_delegation;
pub use units::{Role, prepare, start};
