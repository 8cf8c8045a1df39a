//! `clew run`: a command, or an array of them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use clew_config::{CpuCount, Size};
use clew_proto::v1::{Ask, Command, Limits, Placement, Resources};
use clew_tasks::Job;

use crate::{Code, submit};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    submit: submit::Args,
    #[command(flatten)]
    job: JobArgs,
}

// What a workflow's step may say too.
#[derive(clap::Args)]
pub struct JobArgs {
    /// How many times to run the command. Each task sees its CLEW_TASK_INDEX, from 0
    #[arg(long, value_name = "N", default_value_t = 1)]
    tasks: u64,
    /// For each task
    #[arg(long, value_name = "SIZE", default_value = "512M")]
    memory: Size,
    /// For each task; may be a fraction
    #[arg(long, value_name = "N", default_value = "1")]
    cpus: CpuCount,
    /// Stop a task that has run this long, as in 90s or 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Run a failed task again this often, on another node where there is one
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Run a task that ran out of memory again with twice as much, up to MAX
    #[arg(long, value_name = "MAX", num_args = 0..=1, require_equals = true)]
    grow_memory: Option<Option<Size>>,
    /// End the app when a task has failed for good
    #[arg(long)]
    fail_fast: bool,
    /// The most tasks to run at once
    #[arg(long, value_name = "N")]
    parallel: Option<u64>,
    #[command(flatten)]
    limits: MoreLimits,
    #[command(flatten)]
    placement: Where,
}

#[derive(clap::Args)]
#[command(next_help_heading = "More limits")]
struct MoreLimits {
    /// Let a task use up to this much memory while its node has room
    #[arg(long, value_name = "SIZE")]
    burst_memory: Option<Size>,
    /// What a task's work directory may hold
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// What a task may read, and write, each second
    #[arg(long, value_name = "SIZE")]
    io_rate: Option<Size>,
    /// The most processes and threads of one task
    #[arg(long, value_name = "N")]
    pids: Option<u64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Placement")]
struct Where {
    /// A named resource for each task, as in gpu=1
    #[arg(long, value_name = "NAME=N", value_parser = named_count)]
    resource: Vec<(String, u32)>,
    /// Prefer this node
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// Prefer this rack
    #[arg(long, value_name = "NAME")]
    rack: Vec<String>,
    /// Use only the preferred nodes and racks
    #[arg(long)]
    strict: bool,
    /// A condition on a node's labels: KEY, !KEY, KEY=VALUE or KEY!=VALUE
    #[arg(long, value_name = "CONDITION")]
    constraint: Vec<String>,
    /// Never use this node
    #[arg(long, value_name = "NAME")]
    exclude: Vec<String>,
    /// Start all tasks together, or none
    #[arg(long)]
    gang: bool,
}

pub async fn main(args: Args) -> Result<Code> {
    let program = args.submit.program().to_string_lossy();
    ensure!(
        args.job.grow_memory != Some(None) || program.parse::<Size>().is_err(),
        "{program} would be the program; write --grow-memory={program}"
    );
    let job = job(args.job)?;
    let limits = job.command.limits;
    args.submit.submit(limits, |command| Ok(Job { command, ..job }.submission()?)).await
}

/// Of its command, only the limits are set.
pub fn job(args: JobArgs) -> Result<Job> {
    let JobArgs { memory, limits, placement, .. } = args;
    ensure!(memory.0 > 0, "--memory must be more than 0");
    ensure!(args.cpus.0 > 0, "--cpus must be at least 0.001");
    ensure!(
        limits.burst_memory.is_none_or(|burst| burst >= memory),
        "--burst-memory must be at least --memory"
    );
    ensure!(
        args.grow_memory.flatten().is_none_or(|most| most >= memory),
        "--grow-memory must be at least --memory"
    );

    let Where {
        resource,
        node: nodes,
        rack: racks,
        strict,
        constraint: constraints,
        exclude,
        gang,
    } = placement;
    let ask = Ask {
        resources: Some(Resources {
            named: BTreeMap::from_iter(resource),
            ..Resources::new(memory.to_mib(), args.cpus.0)
        }),
        placement: Some(Placement { nodes, racks, strict, constraints, exclude }),
        burst_memory_mib: limits.burst_memory.map_or(0, Size::to_mib),
        gang,
        ..Ask::default()
    };
    let limits = Limits {
        timeout_ms: args.timeout.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX)),
        disk_bytes: limits.disk.map(|size| size.0),
        pids: limits.pids,
        io_bytes_per_second: limits.io_rate.map(|size| size.0),
    };
    Ok(Job {
        command: Command { limits: Some(limits), ..Command::default() },
        ask,
        tasks: args.tasks,
        parallel: args.parallel,
        retries: args.retries,
        grow_to_mib: args.grow_memory.map(|most| most.map_or(u64::MAX, Size::to_mib)),
        fail_fast: args.fail_fast,
        ..Job::default()
    })
}

/// Reads `NAME=N`.
pub fn named_count(text: &str) -> Result<(String, u32)> {
    let pair =
        text.split_once('=').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
    pair.context("write a name and a whole number, as in gpu=2")
}
