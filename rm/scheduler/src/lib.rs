//! Who gets which resources: the scheduler trait and its policies.
//!
//! `build(&QueueConfig) -> Box<dyn Scheduler + Send>` makes the scheduler that a queue file
//! describes.

mod api;
mod config;
mod keys;

pub use api::{
    Admission, Adoption, AppSpec, AskSpec, Closed, Identity, NodeSpec, Proposal, Refusal,
    RefusalKind, Scheduler,
};
pub use config::{ConfigError, QueueConfig};
pub use keys::{AppKey, Arena, AskKey, ContainerKey, Key, NodeKey};
