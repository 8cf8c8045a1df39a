//! The SDK. [`Client`] submits and follows apps; [`master`] is for writing a master.

mod client;
mod config;
mod error;
mod follow;
mod lines;
mod logs;
pub mod master;
mod queues;
mod staging;

pub use client::{Client, Watch};
pub use config::ClientConfig;
pub use error::Error;
pub use follow::{Followed, Follower};
pub use lines::{Output, Stream};
pub use logs::Selection;
pub use staging::LocalFile;
