//! The privileged parent of every container.
//!
//! It has three kinds of thread. The `server` talks to the NodeManager. Each container has a
//! `runner`, which takes one `task` after another through the same steps. The `monitor` measures
//! the tasks that last. They meet in each container's `ledger`, and none waits for another.

mod app_dir;
mod cgroup;
mod connection;
mod container;
mod error;
mod group;
mod identity;
mod keep;
pub mod layout;
mod ledger;
mod log;
mod mark;
mod monitor;
mod node;
mod outbox;
mod output;
mod processes;
mod program;
mod runner;
mod server;
mod settings;
mod subtree;
mod survey;
#[allow(unsafe_code)]
mod sys;
mod task;
mod wake;
mod watched;
mod workdir;

pub use error::Error;
pub use node::run;
pub use server::Pulse;
pub use settings::{Config, Enforcement, Settings};
pub use survey::{Finding, Survey, survey};
pub use sys::in_new_session;
