//! All that knows of systemd.

pub mod notify;
mod scope;

pub use scope::seek_delegation;
