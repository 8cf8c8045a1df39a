//! The gRPC contract and its value types. The `.proto` files under `clew/v1` document the protocols.

mod exit;
mod ids;
pub mod kept;
pub mod limits;
mod resources;
mod steps;
mod text;
mod time;
mod usage;

pub use ids::{AppId, ContainerId, InvalidId};
pub use steps::StepTask;
pub use text::{Bytes, Cpus, Span, clip, host_of, plural};
pub use time::Now;

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("clew.v1");
}

/// The contract as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// The release that this build belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Names of the environment variables that clew gives to containers.
pub mod env {
    pub const APP: &str = "CLEW_APP";
    pub const APP_DIR: &str = "CLEW_APP_DIR";
    pub const CONTAINER: &str = "CLEW_CONTAINER";
    pub const NODE: &str = "CLEW_NODE";
    pub const TASK_INDEX: &str = "CLEW_TASK_INDEX";

    // Masters alone get these.
    pub const ATTEMPT: &str = "CLEW_ATTEMPT";
    pub const CA: &str = "CLEW_CA";
    pub const NODE_ADDRESS: &str = "CLEW_NODE_ADDRESS";
    pub const RESOURCEMANAGERS: &str = "CLEW_RESOURCEMANAGERS";
    pub const TOKEN: &str = "CLEW_TOKEN";
}
