//! Setting up a host, and all that knows of systemd.

mod files;
pub mod notify;
mod scope;
mod units;

pub use files::{NODE_DIR, RESOURCEMANAGER_DIR, place};
pub use scope::seek_delegation;
pub use units::{prepare, start};
