//! `clew hadoop-env`.

use std::{
    env,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clew_client::{Client, ClientConfig};
use clew_hadoop::{Ids, site};
use clew_proto::{Now, Span, plural};

use crate::{Code, view};

#[derive(clap::Args)]
pub struct Args {
    /// How long the token lasts; at most 30 days
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    life: Duration,
    /// Gets the config and the token [default: a folder in ~/.cache/clew]
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn main(args: Args) -> Result<Code> {
    let config = ClientConfig::find()?;
    let ticket = Client::new(&config)?.ticket(args.life).await?;
    let usual = || {
        Some(env::home_dir()?.join(format!(".cache/clew/hadoop-{}", Ids::of(&config.ca).cluster)))
    };
    let dir =
        path::absolute(args.dir.or_else(usual).context("there is no home directory; give --dir")?)?;
    let base = env::var_os(site::CONF_DIR).filter(|it| !it.is_empty()).map(PathBuf::from);
    // The token is not among the config, which Spark copies to its staging folder.
    let (conf, token) = (dir.join("conf"), dir.join("token"));
    site::write(base.as_deref(), &conf, &ticket.gateways)?;
    site::write_token(&token, &ticket)?;

    let claims = ticket.claims.unwrap_or_default();
    let left =
        Span::ms(claims.expires_ms().saturating_sub(Now::real().unix_ms).next_multiple_of(60_000));
    view::notice(&format!("Hadoop's clients are {} on this cluster for {left}", claims.user));
    if ticket.groups_left_out > 0 {
        view::notice(&format!(
            "{} did not fit in the token",
            plural(ticket.groups_left_out.into(), "group")
        ));
    }
    let variables = [(site::CONF_DIR, &conf), ("YARN_CONF_DIR", &conf), (site::TOKEN_FILE, &token)];
    view::print(&variables.map(|(name, path)| view::export(name, path)).concat())?;
    Ok(0)
}
