//! MapReduce, written on clew's SDK. `docs/mapreduce.md` is the manual.
//!
//! To write a job in Rust, give a [`Program`] a [`Mapper`] and a [`Reducer`], and run it with
//! `clew mapreduce --program`. `examples/word_count.rs` is a whole one.
//!
//! [`submit`] plans a job and [`master`] runs it. Each `task` drives a [`Program`] or the
//! `streaming` commands through the `engine`, which sorts and merges.

mod counters;
mod engine;
mod folder;
pub mod master;
mod program;
mod streaming;
pub mod submit;
mod task;

use std::sync::{Mutex, MutexGuard};

pub use anyhow::{Error, Result};
pub use program::{Combiner, Emitter, Mapper, Partitioner, Program, Reducer, Values};
pub use proto::Deferred;
pub use streaming::run_task as run_streaming_task;

mod proto {
    tonic::include_proto!("clew.mapreduce");
}

/// The arguments that make the `clew` binary a job's master, and a task of a Streaming job.
pub const MASTER_SUBCOMMAND: &str = "mapreduce-master";
pub const TASK_SUBCOMMAND: &str = "mapreduce-task";

/// Of [`proto::Job`], and so of its splits and its checkpoint.
const FORMAT: u32 = 1;
/// In the master's work directory.
const SPLITS_FILE: &str = "splits";
/// Tells a task how to call its master: the address, the token and the CA, a line each.
const CONTACT_VARIABLE: &str = "CLEW_MAPREDUCE";
/// The name in the master's certificate.
const MASTER_ROLE: clew_net::Role<'_> = clew_net::Role::Node("master");
/// Of a line, and of a key with its value.
const RECORD_BYTES: usize = 64 << 20;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}
