//! Man pages and shell completions, made from the same definition as `--help`.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Code, view};

pub fn completions(shell: Shell) -> Result<Code> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "clew", &mut script);
    view::print(&String::from_utf8(script)?)?;
    Ok(0)
}

pub fn man_pages(dir: &Path) -> Result<Code> {
    clap_mangen::generate_to(Cli::command(), dir)
        .with_context(|| format!("cannot write man pages to {}", dir.display()))?;
    Ok(0)
}
