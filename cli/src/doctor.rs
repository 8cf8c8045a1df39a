//! `clew doctor`: what this host can enforce.

use std::path::PathBuf;

use anyhow::Result;
use clew_launcher::{Enforcement, Settings};

use crate::{
    Code, host,
    view::{self, Format, Table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Judge by a node's config [default: as for `clew run --local`]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Fails only if no container could run at all.
pub fn main(args: Args) -> Result<Code> {
    let config = args.config.as_deref().map(clew_config::load::<clew_agent::Config>).transpose()?;
    let mut settings = config.map_or_else(Settings::default, |config| config.containers);
    host::seek_delegation(&mut settings);
    let survey = clew_launcher::survey(&settings);
    let verdict = match survey.mode {
        Some(Enforcement::Cgroup) => {
            "cgroup: the kernel enforces memory, swap, CPU, processes and I/O"
        }
        Some(_) => {
            "monitor: memory, processes, time and disk are sampled and enforced; CPU and I/O are not capped"
        }
        None => "none: a node would refuse to start",
    };
    let mut findings = Table::default();
    for finding in &survey.findings {
        findings.row([if finding.ok { "ok" } else { "NO" }, &finding.what, &finding.detail]);
        if !finding.fix.is_empty() {
            findings.row(["", "", &format!("fix: {}", finding.fix)]);
        }
    }
    let text = format!(
        "{findings}\nEnforcement  {verdict}\n             {}\n",
        view::plain(&survey.detail)
    );
    view::print(&if args.format.json {
        serde_json::to_string_pretty(&survey)? + "\n"
    } else {
        text
    })?;
    Ok(Code::from(survey.mode.is_none()))
}
