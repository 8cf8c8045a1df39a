//! What the three daemons need of a process: a config, a log, a pid file and signals.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{self, Path, PathBuf},
    process::{self, Command},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use clew_launcher::Enforcement;
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::{self, SigSet, Signal},
    },
    unistd::getpid,
};
use sd_notify::NotifyState::{self, Ready, Reloading, Status, Stopping};
use serde::de::DeserializeOwned;
use signal_hook::consts::SIGHUP;

use crate::{
    Code, beside,
    host::{self, notify},
    private::{LIFELINE, PidFile},
    signals::Interrupts,
    view,
};

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's config. Paths in it are relative to its directory
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Only check the config and the files that it names
    #[arg(long)]
    check: bool,
    /// The least grave messages to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "CLEW_LOG", default_value = "info")]
    log: tracing::Level,
    /// Run as clew's systemd units do: log for the journal, leave the launcher to its own unit,
    /// and take `enforcement = "auto"` for "cgroup"
    #[arg(long)]
    service: bool,
}

/// A daemon's process.
struct Daemon {
    args: Args,
    role: &'static str,
    /// Read at the start: after an upgrade, the kernel names the old file "(deleted)".
    program: PathBuf,
}

pub async fn resourcemanager(args: Args) -> Result<Code> {
    let daemon = Daemon::new("resourcemanager", args)?;
    let load = || {
        let config = load_in_place(&daemon.args.config)?;
        clew_rm::check(&config)?;
        Ok(config)
    };
    let config = load()?;
    if daemon.args.check {
        return daemon.passed();
    }
    let _claim = daemon.settle_in(&PidFile::daemon(&config.dir))?;
    let (mut requests, mut reload) = (Requests::catch()?, false);
    let ready = || daemon.announce(&[Ready, Status("serving")]);
    let stop = async { reload = requests.next(&daemon, load).await };
    let beside = beside::at_resourcemanager(&config)?;
    daemon.watched(clew_rm::run(config, beside, ready, stop)).await?;
    daemon.end(reload && !requests.stop.any_came())
}

pub async fn nodemanager(args: Args) -> Result<Code> {
    let daemon = Daemon::new("nodemanager", args)?;
    let load = || {
        let config = daemon.node_config()?;
        let certified = clew_net::Credentials::load(&config.credentials)?.node_name();
        let certified = certified.unwrap_or_else(|| "no node".into());
        ensure!(
            certified == config.name,
            "`name` is {}, but the certificate is for {certified}",
            config.name
        );
        Ok(config)
    };
    let mut config = load()?;
    if daemon.args.check {
        // A running node reports a missing script as a problem with its health.
        if let Some(script) = &config.health.script {
            fs::metadata(script)
                .with_context(|| format!("cannot find the health script {}", script.display()))?;
        }
        return daemon.passed();
    }
    let _claim = daemon.settle_in(&PidFile::daemon(&config.dir))?;
    let (mut requests, mut reload) = (Requests::catch()?, false);
    let joined = || daemon.announce(&[Status(notify::JOINED)]);
    let stop = async {
        // Not only once it has joined: a node must boot, and upgrade, while no leader answers.
        daemon.tell(&[Ready, Status("waiting for the launcher and a ResourceManager")]);
        reload = requests.next(&daemon, load).await;
    };
    let launcher = daemon.command("launcher");
    let launcher = [launcher.get_program()].into_iter().chain(launcher.get_args()).map(Into::into);
    let beside = beside::at_node(&mut config)?;
    daemon.watched(clew_agent::run(config, launcher.collect(), beside, joined, stop)).await?;
    daemon.end(reload && !requests.stop.any_came())
}

pub fn launcher(args: Args) -> Result<Code> {
    let daemon = Daemon::new("launcher", args)?;
    let mut config = daemon.node_config()?.launcher();
    if daemon.args.check {
        return daemon.passed();
    }
    let _claim = daemon.settle_in(&PidFile::launcher(&config.dir))?;
    // It has nothing to reload, and its death would be that of every container.
    signal_hook::flag::register(SIGHUP, Arc::default())?;
    host::seek_delegation(&mut config.settings);
    let lifeline = Lifeline::open()?;
    clew_launcher::run(config, notify::pulse(), || {
        daemon.tell(&[Ready]);
        lifeline.watch();
    })?;
    Ok(0)
}

/// Reads a config, and moves to its directory.
pub fn load_in_place<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let config = clew_config::load(file)?;
    env::set_current_dir(path::absolute(file)?.parent().unwrap_or(Path::new("/")))?;
    Ok(config)
}

impl Daemon {
    fn new(role: &'static str, args: Args) -> Result<Self> {
        let args = Args { config: path::absolute(&args.config)?, ..args };
        Ok(Self { args, role, program: env::current_exe()? })
    }

    fn node_config(&self) -> Result<clew_agent::Config> {
        let mut config: clew_agent::Config = load_in_place(&self.args.config)?;
        config.check()?;
        config.containers.check()?;
        // Containers are given paths under it.
        config.dir = path::absolute(&config.dir)?;
        if self.args.service {
            config.start_launcher = false;
            config.containers.confined = true;
            if config.containers.enforcement == Enforcement::Auto {
                config.containers.enforcement = Enforcement::Cgroup;
            }
        }
        Ok(config)
    }

    fn passed(&self) -> Result<Code> {
        view::print(&format!("{} is valid\n", self.args.config.display()))?;
        Ok(0)
    }

    /// The directory is this process's until the file is dropped.
    fn settle_in(&self, pid_file: &PidFile) -> Result<File> {
        let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(self.args.log);
        match self.args.service {
            true => log.event_format(notify::JournalLines).init(),
            false => log.with_target(false).init(),
        }
        // Each node, master and container takes a descriptor or more.
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let dir = pid_file.dir();
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        pid_file.claim(process::id())
    }

    /// Only a service speaks: another daemon may have inherited the socket of its starter's unit.
    fn tell(&self, state: &[NotifyState]) {
        if self.args.service {
            notify::tell(state);
        }
    }

    /// Whoever started the daemon may wait for this, or may be gone.
    fn announce(&self, state: &[NotifyState]) {
        match self.args.service {
            true => notify::tell(state),
            false => _ = writeln!(io::stdout(), "ready"),
        }
    }

    async fn watched<E>(&self, serve: impl Future<Output = Result<(), E>>) -> Result<()>
    where
        anyhow::Error: From<E>,
    {
        Lifeline::open()?.watch();
        tokio::select! {
            served = serve => Ok(served?),
            never = notify::feed_watchdog() => match never {},
        }
    }

    /// A reload is a new start in the same process. Work outlives a restart anyway, so every key
    /// takes effect, and by the one path that is always tested.
    fn end(&self, reload: bool) -> Result<Code> {
        if !reload {
            return Ok(0);
        }
        // Another one would be fatal until the new program has its handler.
        SigSet::from(Signal::SIGHUP).thread_block()?;
        let error = self.command(self.role).exec();
        Err(error).with_context(|| format!("cannot run {}", self.program.display()))
    }

    fn command(&self, role: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args([role, "--config"]).arg(&self.args.config);
        command.args(["--log", self.args.log.as_str()]);
        command.args(self.args.service.then_some("--service"));
        command
    }
}

/// The signals that end a daemon's run.
struct Requests {
    stop: Interrupts,
    reload: Interrupts,
}

impl Requests {
    fn catch() -> Result<Self> {
        let requests = Self { stop: Interrupts::catch()?, reload: Interrupts::of(&[SIGHUP])? };
        SigSet::from(Signal::SIGHUP).thread_unblock()?;
        Ok(requests)
    }

    /// Says whether it is a reload. One whose config `load` refuses is passed over.
    async fn next<T>(&mut self, daemon: &Daemon, load: impl Fn() -> Result<T>) -> bool {
        loop {
            tokio::select! {
                biased;
                _ = self.stop.next() => {
                    daemon.tell(&[Stopping]);
                    return false;
                }
                _ = self.reload.next() => match load() {
                    Ok(_) => break,
                    Err(error) => tracing::error!("keeping the old config: {error:#}"),
                },
            }
        }
        tracing::info!("reloading");
        daemon.tell(&[Reloading, Status("reloading")]);
        true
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
