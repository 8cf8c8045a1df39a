//! What the three daemons need of a process: a config, a log, a pid file and signals.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
    process, thread,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{self, Signal},
    },
    unistd::getpid,
};
use serde::de::DeserializeOwned;

use crate::{
    Code,
    private::{LIFELINE, PidFile},
    signals::Interrupts,
};

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config. Paths in it are relative to its directory
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The least grave messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "CLEW_LOG", default_value = "info")]
    log: tracing::Level,
}

pub async fn resourcemanager(args: Args) -> Result<Code> {
    let config: clew_rm::Config = load_in_place(&args.config)?;
    let _claim = args.settle_in(&PidFile::daemon(&config.dir))?;
    Lifeline::open()?.watch();
    let mut interrupts = Interrupts::catch()?;
    clew_rm::run(config, say_ready, async { _ = interrupts.next().await }).await?;
    Ok(0)
}

pub async fn nodemanager(args: Args) -> Result<Code> {
    let launcher = [
        env::current_exe()?.into(),
        "launcher".into(),
        "--config".into(),
        path::absolute(&args.config)?.into(),
    ];
    let config = node_config(&args)?;
    let _claim = args.settle_in(&PidFile::daemon(&config.dir))?;
    Lifeline::open()?.watch();
    let mut interrupts = Interrupts::catch()?;
    clew_agent::run(config, launcher.into(), say_ready, async { _ = interrupts.next().await })
        .await?;
    Ok(0)
}

pub fn launcher(args: Args) -> Result<Code> {
    let config = node_config(&args)?;
    let _claim = args.settle_in(&PidFile::launcher(&config.dir))?;
    let lifeline = Lifeline::open()?;
    clew_launcher::run(config.launcher(), || lifeline.watch())?;
    Ok(0)
}

/// Reads a config, and moves to its directory.
pub fn load_in_place<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let config = clew_config::load(file)?;
    env::set_current_dir(path::absolute(file)?.parent().unwrap_or(Path::new("/")))?;
    Ok(config)
}

fn node_config(args: &Args) -> Result<clew_agent::Config> {
    let config: clew_agent::Config = load_in_place(&args.config)?;
    // Containers are given paths under it.
    Ok(clew_agent::Config { dir: path::absolute(&config.dir)?, ..config })
}

impl Args {
    /// The directory is this process's until the file is dropped.
    fn settle_in(&self, pid_file: &PidFile) -> Result<File> {
        tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_max_level(self.log)
            .with_target(false)
            .init();
        // Each node, master and container takes a descriptor or more.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let dir = pid_file.dir();
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        pid_file.claim(process::id())
    }
}

/// The daemon's end of [`LIFELINE`], if a private cluster started it.
struct Lifeline(Option<File>);

impl Lifeline {
    fn open() -> Result<Self> {
        let file = env::var_os(LIFELINE).map(File::open).transpose();
        file.map(Self).context("the cluster that started this daemon is gone")
    }

    fn watch(self) {
        let Some(file) = self.0 else { return };
        thread::spawn(move || {
            file.lock_shared().is_ok_and(|()| signal::kill(getpid(), Signal::SIGTERM).is_ok())
        });
    }
}

/// Whoever started the daemon may wait for this line, or may be gone.
fn say_ready() {
    writeln!(io::stdout(), "ready").ok();
}
