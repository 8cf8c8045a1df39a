//! A whole cluster in one thread, on simulated time.
//!
//! The cores of the ResourceManager, the NodeManager and the array master are the real ones. Each
//! is wired in `process` as its shell wires it, to a model of the network, the store and the
//! launcher. One seed decides every delay and fault, so a run can be repeated exactly.
//!
//! `audit` holds the promises, and panics at the step that breaks one. [`Sim`] tells a story by
//! hand; [`scenario`] makes one up from a seed.
//!
//! ```text
//! cargo test -p clew-simulation                                    the stories, and 1,000 seeds
//! CLEW_SEEDS=100000 cargo test -p clew-simulation every_seed       more seeds
//! CLEW_SEED=42 cargo test -p clew-simulation every_seed -- --nocapture    one, with its trace
//! ```

mod audit;
mod faults;
mod network;
mod process;
pub mod scenario;
mod sim;
mod store;
mod trace;
mod workload;
mod world;

use std::time::Duration;

pub use audit::Run;
pub use faults::Fault;
pub use sim::{Fences, Policy, Setup, Sim};
pub use trace::Trace;
pub use workload::{App, Workload};
pub use world::{Daemon, Host, Stage};

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}
