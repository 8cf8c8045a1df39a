//! The SDK. [`Client`] submits and follows apps; [`master`] is for writing a master.

mod client;
mod config;
mod error;
mod follow;
mod kept;
mod lines;
mod logs;
pub mod master;
mod memory;
mod queues;
mod staging;
mod trust;

pub use client::{Client, Watch};
pub use config::{ClientConfig, HOST_CONFIG};
pub use error::Error;
pub use follow::{Followed, Follower};
pub use kept::KeptFiles;
pub use lines::{Output, Stream};
pub use logs::Selection;
pub use staging::{LocalFile, without_archive_suffix};
