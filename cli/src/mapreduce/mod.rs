//! `clew mapreduce`.

mod hadoop;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clew_client::Client;
use clew_config::{CpuCount, Size};
use clew_mapreduce::{TASK_SUBCOMMAND, submit::Spec};
use clew_proto::v1::Command;
use clew_storage::Url;
pub use hadoop::respell;
use tokio::task::spawn_blocking;

use crate::{
    Code,
    sent::Sent,
    signals::Interrupts,
    submit::{Options, glance},
    view,
};

#[derive(clap::Args)]
#[command(
    after_help = "Hadoop Streaming's spellings work too: -input, -mapper, -files, -numReduceTasks and so on."
)]
pub struct Args {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    options: Options,
}

// What a workflow's step may say too.
#[derive(clap::Args)]
pub struct JobArgs {
    /// A file, a folder or a pattern: a path, hdfs://HOST:PORT/PATH or s3://BUCKET/PATH
    #[arg(long, value_name = "URL", required_unless_present = "maps")]
    input: Vec<Url>,
    /// A folder that does not exist yet
    #[arg(long, value_name = "URL")]
    pub output: Url,
    /// A line for sh, which reads lines and writes KEY<tab>VALUE [default: lines pass unchanged]
    #[arg(long, value_name = "CMD")]
    mapper: Option<String>,
    /// Likewise, with the lines sorted by key [default: lines pass unchanged]
    #[arg(long, value_name = "CMD")]
    reducer: Option<String>,
    /// A reducer for parts of each map's output, to shrink it
    #[arg(long, value_name = "CMD")]
    combiner: Option<String>,
    /// A program on the Rust API, in place of those three
    #[arg(long, value_name = "PATH", conflicts_with_all = ["mapper", "reducer", "combiner"])]
    program: Option<PathBuf>,
    /// Each writes one part of the output. With 0, the maps do [default: 1]
    #[arg(long, value_name = "N", overrides_with = "reducers")]
    reducers: Option<u32>,
    /// Give each reducer a range of the keys, so that the parts together are sorted
    #[arg(long)]
    total_order: bool,
    /// The input of one map [default: a block of HDFS, or 64M]
    #[arg(long, value_name = "SIZE")]
    split_size: Option<Size>,
    /// Have one mapper read all the small files of its map, in place of one each
    #[arg(long)]
    concatenate: bool,
    /// In place of any input: this many maps, each given its number as a line
    #[arg(long, value_name = "N", conflicts_with = "input")]
    maps: Option<u32>,
    /// For each task, with its command [default: 512M]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// For each task; may be a fraction [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<CpuCount>,
    /// At most a third of --memory [default: 100M, or a fifth of --memory]
    #[arg(long, value_name = "SIZE")]
    sort_buffer: Option<Size>,
    /// Fail a run that has not read, written or reported for this long [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// A setting of Hadoop's, or one of the job's own
    #[arg(short = 'D', value_name = "NAME=VALUE")]
    settings: Vec<String>,
}

pub async fn main(mut args: Args) -> Result<Code> {
    let spec = args.job.spec()?;
    args.options.name = args.options.name.take().or(spec.name.clone());
    args.options.queue = args.options.queue.take().or(spec.queue.clone());
    let mut sent = Sent::default().with(&args.options.surroundings).await?;
    let (command, local_files) = (args.job.command(&mut sent)?, sent.local);
    let (options, output) = (args.options, args.job.output);

    let run = async |client: &Client, interrupts: &mut Interrupts| {
        let nodes = if spec.has_places() { client.nodes().await? } else { Vec::new() };
        let name = format!("mapreduce to {}", output.name());
        let mut claim = spawn_blocking(move || spec.claim(output, command, local_files, &nodes));
        let (job, interrupted) = tokio::select! {
            job = &mut claim => (job??, None),
            code = interrupts.next() => {
                view::notice("waiting to remove the output folder; interrupt again to leave it");
                tokio::select! {
                    job = claim => (job??, Some(code)),
                    _ = interrupts.next() => return Ok(code),
                }
            }
        };
        let submitted = match interrupted {
            Some(code) => Ok(Err(code)),
            None => {
                options
                    .submit(client, job.submission.clone(), &name, &job.local_files, interrupts)
                    .await
            }
        };
        let (result, is_over) = match submitted {
            Ok(Ok(app)) => match options.attend(client, app, &[], interrupts).await {
                Ok(0) => return Ok(0),
                result => {
                    (result, glance(client, app).await.is_some_and(|it| it.outcome.is_some()))
                }
            },
            Ok(Err(interrupted)) => (Ok(interrupted), true),
            Err(error) => (Err(error), true),
        };
        // A master that fails tidies up, but one that is killed cannot.
        if is_over && let Err(error) = spawn_blocking(move || job.abandon()).await? {
            view::notice(&error.to_string());
        }
        result
    };
    options.on_cluster(run).await
}

impl JobArgs {
    /// An option counts over a setting.
    pub fn spec(&self) -> Result<Spec> {
        let mut spec = Spec::default();
        for setting in &self.settings {
            let (name, value) = setting
                .split_once('=')
                .with_context(|| format!("-D {setting} is not NAME=VALUE"))?;
            spec.set(name, value)?;
        }
        spec.set_commands(self.mapper.clone(), self.combiner.clone(), self.reducer.clone());
        if self.concatenate {
            spec.concatenate();
        }
        (spec.inputs, spec.maps, spec.total_order) =
            (self.input.clone(), self.maps, self.total_order);
        spec.reducers = self.reducers.unwrap_or(spec.reducers);
        spec.split_bytes = self.split_size.map_or(spec.split_bytes, |size| [size.0; 2]);
        spec.resources.memory_mib = self.memory.map_or(spec.resources.memory_mib, Size::to_mib);
        spec.resources.cpu_millis = self.cpus.map_or(spec.resources.cpu_millis, |cpus| cpus.0);
        spec.sort_buffer_bytes = self.sort_buffer.map(|size| size.0).or(spec.sort_buffer_bytes);
        spec.timeout = self.timeout.unwrap_or(spec.timeout);
        Ok(spec)
    }

    /// What each task runs. Its programs are added to `sent`.
    pub fn command(&self, sent: &mut Sent) -> Result<Command> {
        let program = match &self.program {
            Some(path) => sent.add_program(path)?,
            None => TASK_SUBCOMMAND.into(),
        };
        for line in [&self.mapper, &self.combiner, &self.reducer].into_iter().flatten() {
            sent.add_what_it_runs(line)?;
        }
        Ok(Command { builtin: self.program.is_none(), ..sent.command(vec![program.into()])? })
    }
}
