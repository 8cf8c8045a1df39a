//! Who gets which resources: the [`Scheduler`] trait, and one engine behind it that follows any
//! [`Policy`].

mod amount;
mod api;
mod config;
mod engine;
mod import;
mod keys;
mod policy;

pub use api::{
    Admission, Adoption, AppSpec, AskSpec, Closed, Identity, NodeSpec, Proposal, Refusal,
    RefusalKind, Scheduler,
};
pub use config::{ConfigError, QueueConfig};
pub use import::{Imported, import};
pub use keys::{AppKey, Arena, AskKey, ContainerKey, Key, NodeKey};
pub use policy::{AppView, Capacity, Fair, Fifo, Policy, QueueView, Rank};

/// The scheduler that a queue file describes.
pub fn build(config: &QueueConfig) -> Box<dyn Scheduler + Send> {
    Box::new(engine::Engine::new(config, None))
}

/// The same, with `policy` in place of the one that this file, or any later one, names.
pub fn build_with(config: &QueueConfig, policy: Box<dyn Policy>) -> Box<dyn Scheduler + Send> {
    Box::new(engine::Engine::new(config, Some(policy)))
}
