//! Hadoop's wire protocols, translated to the native ones. It holds no cluster logic.
//!
//! [`manager`] runs beside a ResourceManager and [`node`] beside a NodeManager, both on `ipc`.
//! [`container`] is the first process of each container, and keeps YARN's launch contract as the
//! container's user. [`site`] writes what points Hadoop's clients at a cluster.

pub mod container;
mod exits;
mod fault;
mod ids;
mod ipc;
mod launch;
pub mod manager;
pub mod node;
mod resources;
pub mod site;
mod tokens;

pub use ids::Ids;
pub use resources::to_yarn;

/// YARN's messages, and those that clew adds.
#[allow(clippy::large_enum_variant)]
pub mod wire {
    tonic::include_proto!("clew.hadoop");
}
