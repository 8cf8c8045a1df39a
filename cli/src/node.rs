//! `clew node`.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Subcommand;

use crate::{
    Code,
    view::{self, Format},
};

#[derive(Subcommand)]
pub enum Command {
    /// List nodes
    List(Format),
    /// Show a node: its health, its load and its containers
    Status {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Give a node no new work, and let its running tasks finish
    Drain {
        name: String,
        /// Stop whatever still runs after this long; it runs again elsewhere
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        deadline: Option<Duration>,
    },
    /// Give a drained node work again
    Resume { name: String },
    /// Void a node's certificate, and free its name. Its tasks run again elsewhere
    Revoke { name: String },
}

pub async fn main(command: Command) -> Result<Code> {
    let client = crate::connect()?;
    let changed = match command {
        Command::List(format) => {
            return format.list(&client.nodes().await?, view::node::list).map(|()| 0);
        }
        Command::Status { name, format } => {
            return format.one(&client.node(&name).await?, view::node::status).map(|()| 0);
        }
        Command::Revoke { name } => {
            let was =
                client.revoke_node(&name).await.with_context(|| format!("cannot revoke {name}"))?;
            view::notice(&format!("{name} is revoked"));
            if !was.resourcemanager.is_empty() {
                view::notice(
                    "its host ran a ResourceManager, and so still holds the cluster's keys; to be an \
                     admin there, use `clew token rescue`",
                );
            }
            return Ok(0);
        }
        Command::Drain { name, deadline } => {
            client.drain(&name, deadline).await.with_context(|| format!("cannot drain {name}"))?
        }
        Command::Resume { name } => {
            client.resume(&name).await.with_context(|| format!("cannot resume {name}"))?
        }
    };
    view::notice(&format!("{} is {}", changed.name, view::word(changed.state().as_str_name())));
    Ok(0)
}
