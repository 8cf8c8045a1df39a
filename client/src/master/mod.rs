//! Writing a master: ask for containers, run tasks in them, read events.
//!
//! [`Master`] keeps the streams to the ResourceManager and the agents, sends heartbeats, and
//! re-registers after a failover. All of its logic is in [`Session`], which has no socket or clock.
//! `examples/hello_master.rs` is a whole master.

mod checkpoints;
mod container;
mod controls;
mod event;
mod holdings;
mod retry;
mod session;
mod shell;
mod uplink;

pub use controls::Controls;
pub use event::{Event, Input, Message};
pub use retry::{RetryPolicy, Tries, Verdict};
pub use session::{Session, Start};
pub use shell::Master;
