//! `clew usage`.

use anyhow::Result;
use clew_proto::v1::UsageFilter;

use crate::{
    Code, connect,
    period::Period,
    view::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    /// [default: for an admin, every user; for others, themselves]
    #[arg(long)]
    user: Option<String>,
    /// This queue and those below it
    #[arg(long)]
    queue: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "By when apps ended")]
    period: Period,
}

pub async fn main(args: Args) -> Result<Code> {
    let (since_ms, until_ms) = args.period.bounds()?;
    let (user, queue) = (args.user.unwrap_or_default(), args.queue.unwrap_or_default());
    let rows = connect()?.usage(UsageFilter { user, queue, since_ms, until_ms }).await?;
    args.format.list(&rows, view::past::usage)?;
    Ok(0)
}
