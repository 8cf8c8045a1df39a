//! `clew app`.

use anyhow::{Context, Result};
use clap::{Subcommand, ValueEnum};
use clew_config::{CpuCount, Size};
use clew_proto::{
    AppId,
    v1::{AppFilter, Resources, Submission, app_status},
};

use crate::{
    Code, connect,
    period::Period,
    submit,
    view::{self, Format},
};

#[derive(Subcommand)]
pub enum Command {
    /// List apps, newest first
    List(List),
    /// Show an app: how far it is, what it uses, why it waits or failed
    Status(One),
    /// List an app's containers, running and ended
    Containers(One),
    /// Wait for an app to end, and exit with its code
    Wait(One),
    /// Stop apps
    Kill {
        #[arg(value_name = "ID", required = true)]
        apps: Vec<AppId>,
    },
    /// Move an app to another queue, with its running containers
    Move {
        #[arg(value_name = "ID")]
        app: AppId,
        queue: String,
    },
    /// Change an app's priority within its queue
    Priority {
        #[arg(value_name = "ID")]
        app: AppId,
        #[arg(allow_negative_numbers = true)]
        priority: i32,
    },
    /// Submit an app with a master of your own
    Submit(Box<Submit>),
}

#[derive(clap::Args)]
pub struct One {
    #[arg(value_name = "ID")]
    app: AppId,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct List {
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    queue: Option<String>,
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<State>,
    /// Part of the name, in any letter case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The most apps to list
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "By when they were submitted")]
    period: Period,
}

#[derive(Clone, Copy, ValueEnum)]
enum State {
    Waiting = app_status::State::Waiting as isize,
    Running = app_status::State::Running as isize,
    Succeeded = app_status::State::Succeeded as isize,
    Failed = app_status::State::Failed as isize,
    Killed = app_status::State::Killed as isize,
}

#[derive(clap::Args)]
pub struct Submit {
    /// For the master
    #[arg(long, value_name = "SIZE", default_value = "256M")]
    memory: Size,
    /// For the master; with 0 it takes none of its node's, and is capped at one
    #[arg(long, value_name = "N", default_value = "0")]
    cpus: CpuCount,
    /// How many masters may fail [default: the cluster's]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// Leave a failed master's containers running for the next
    #[arg(long)]
    keep_containers: bool,
    #[command(flatten)]
    submit: submit::Args,
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::List(list) => {
            let (since_ms, until_ms) = list.period.bounds()?;
            let filter = AppFilter {
                name: list.name.unwrap_or_default(),
                since_ms,
                until_ms,
                user: list.user.unwrap_or_default(),
                queue: list.queue.unwrap_or_default(),
                states: list.state.iter().map(|state| *state as i32).collect(),
                ..AppFilter::default()
            };
            list.format.list(&connect()?.apps(filter, list.limit).await?, view::app::list)?;
        }
        Command::Status(One { app, format }) => {
            format.one(&connect()?.app(app).await?, view::app::status)?
        }
        Command::Containers(One { app, format }) => {
            format.one(&connect()?.containers(app).await?, view::past::containers)?
        }
        Command::Wait(One { app, format }) => {
            let status = connect()?.watch(app).until_ended().await?;
            format.one(&status, |_| String::new())?;
            return Ok(view::app::conclude(&status));
        }
        Command::Kill { apps } => {
            let client = connect()?;
            for app in apps {
                let status =
                    client.kill(app).await.with_context(|| format!("cannot kill app {app}"))?;
                view::notice(&format!("app {app}: {}", view::word(status.state().as_str_name())));
            }
        }
        Command::Move { app, queue } => {
            let status = connect()?
                .move_app(app, &queue)
                .await
                .with_context(|| format!("cannot move app {app}"))?;
            view::notice(&format!("app {app} is in {}", status.queue));
        }
        Command::Priority { app, priority } => {
            connect()?
                .set_priority(app, priority)
                .await
                .with_context(|| format!("cannot change app {app}"))?;
        }
        Command::Submit(args) => return submit(*args).await,
    }
    Ok(0)
}

async fn submit(args: Submit) -> Result<Code> {
    let submission = Submission {
        master_resources: Some(Resources::new(args.memory.to_mib(), args.cpus.0)),
        max_attempts: args.attempts.unwrap_or_default(),
        keep_containers: args.keep_containers,
        ..Submission::default()
    };
    args.submit
        .submit(None, |master| {
            Ok(Submission { files: master.files.clone(), master: Some(master), ..submission })
        })
        .await
}
