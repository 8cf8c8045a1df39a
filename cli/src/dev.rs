//! `clew dev`: a cluster of real daemons on loopback.

use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use clew_proto::plural;

use crate::{
    Code,
    private::{PrivateCluster, Shape},
    signals::Interrupts,
    view,
};

#[derive(clap::Args)]
pub struct Args {
    /// Gets client.toml, and a folder for each daemon with its config, pid and log
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    shape: Shape,
}

pub async fn main(args: Args) -> Result<Code> {
    let mut interrupts = Interrupts::of_terminal()?;
    let dir = path::absolute(&args.dir)?;
    let mut cluster = tokio::select! {
        cluster = PrivateCluster::start(&dir, &args.shape) => cluster?,
        code = interrupts.next() => return Ok(code),
    };
    view::notice(&format!(
        "{} ready, {}",
        plural(args.shape.nodes.into(), "node"),
        cluster.enforcement().await?
    ));
    let config = cluster.publish().context("cannot write client.toml")?;
    view::notice("to use the cluster from another shell, where `clew ui` opens its web UI:");
    view::print(&view::export("CLEW_CONFIG", &config))?;
    loop {
        tokio::select! {
            (daemon, status) = cluster.next_exit() => view::notice(&format!("{daemon} has ended ({status})")),
            _ = interrupts.next() => return Ok(0),
        }
    }
}
