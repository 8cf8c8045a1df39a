//! The launcher's own life: taking over a node's directory, and leaving it clean.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, PipeWriter, Read},
    os::{
        fd::AsFd,
        unix::{
            ffi::OsStrExt,
            fs::{DirBuilderExt, MetadataExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
    },
    unistd::{Pid, geteuid, setsid},
};
use signal_hook::{
    consts::{SIGINT, SIGTERM, SIGXFSZ},
    low_level::pipe,
};

use crate::{
    error::{Context, Result, warn_if_failed},
    group::Tracker,
    identity::{self, Inheritance, User},
    layout,
    monitor::Monitor,
    outbox::Outbox,
    server::{Pulse, Server},
    settings::{Config, Settings},
    survey, sys, workdir,
};

/// What all threads share.
pub struct Node {
    pub dir: PathBuf,
    /// The directory's owner, as whom the NodeManager runs. The socket and the logs are theirs.
    pub keeper: User,
    pub settings: Settings,
    pub tracker: Arc<Tracker>,
    pub inheritance: Inheritance,
    pub outbox: Arc<Outbox>,
    pub monitor: Monitor,
}

/// Runs the node's containers until SIGTERM or SIGINT, then stops them and returns.
///
/// It takes over the process: its signals, its children, its umask. Call it before any thread is
/// started, or nothing will clean up after a SIGKILL until the next start. `ready` may start some.
pub fn run(
    Config { dir, settings }: Config,
    pulse: Option<Pulse>,
    ready: impl FnOnce(),
) -> Result<()> {
    survey::check(&settings)?;
    let signals = catch_signals().cannot("catch signals")?;
    let (dir, keeper) = prepare(&dir)?;
    let work = layout::work(&dir);
    // The janitor shares this lock, so we wait here until the last launcher's has finished.
    let tenancy = File::open(&work).and_then(|work| work.lock().map(|()| work));
    let tenancy = tenancy.cannot_at("lock", &work)?;

    let tracker = Arc::new(Tracker::open(&settings, key(&dir), &work)?);
    clear_files(&dir);
    let clean_up = || {
        tracker.close();
        clear_files(&dir);
    };
    let janitor = Janitor::hire(&tenancy, clean_up).cannot("start the janitor");
    let janitor = janitor.inspect_err(|error| tracing::warn!("{error}"));
    let served = serve(dir.clone(), keeper, settings, tracker.clone(), &signals, pulse, ready);
    janitor.into_iter().for_each(Janitor::dismiss);
    clean_up();
    served
}

fn serve(
    dir: PathBuf,
    keeper: User,
    settings: Settings,
    tracker: Arc<Tracker>,
    signals: &UnixStream,
    pulse: Option<Pulse>,
    ready: impl FnOnce(),
) -> Result<()> {
    if tracker.needs_subreaper() {
        prctl::set_child_subreaper(true).cannot("become a subreaper")?;
    }
    let inheritance = Inheritance::take_stock()?;
    // This thread starts each container's.
    identity::deny_privilege_to_programs()?;
    let outbox = Arc::new(Outbox::new()?);
    let monitor = Monitor::start(settings.clone(), outbox.clone())?;
    let listener = keeper.act(|| listen(&dir)).cannot_at("listen on", &layout::socket(&dir))?;
    let enforcement = tracker.enforcement();
    tracing::info!(mode = ?enforcement.mode(), "ready: {}", enforcement.detail);
    let node = Node { dir, keeper, settings, tracker, inheritance, outbox, monitor };
    ready();
    Server::new(Arc::new(node), listener).serve(signals, pulse);
    Ok(())
}

/// Gives a socket that is readable once we are asked to stop.
fn catch_signals() -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    pipe::register(SIGTERM, writer.try_clone()?)?;
    pipe::register(SIGINT, writer)?;
    // A limit on file size should fail a log's write, and not kill us.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    sys::keep_exit_statuses()?;
    SigSet::empty().thread_set_mask()?;
    Ok(reader)
}

/// Makes the directories, and gives the node's by its one true name, with its keeper.
fn prepare(dir: &Path) -> Result<(PathBuf, User)> {
    let make = |path: &Path, mode: fn(u32) -> u32| {
        let made = DirBuilder::new().recursive(true).mode(0o711).create(path).and_then(|()| {
            let old = fs::metadata(path)?.permissions().mode();
            fs::set_permissions(path, Permissions::from_mode(mode(old)))
        });
        made.cannot_at("prepare", path)
    };
    // Only root runs other users' tasks, which must be able to pass through.
    make(dir, |old| if geteuid().is_root() { old | 0o111 } else { old })?;
    make(&layout::work(dir), |_| 0o711)?;
    let owner = fs::metadata(dir).cannot_at("find", dir)?;
    let keeper = match owner.uid() == geteuid().as_raw() {
        true => User::Launcher,
        false => User::new(owner.uid(), owner.gid())?,
    };
    keeper.act(|| make(&layout::logs(dir), |_| 0o700))?;
    Ok((dir.canonicalize().cannot_at("find", dir)?, keeper))
}

fn listen(dir: &Path) -> io::Result<UnixListener> {
    let listener = layout::listen(dir)?;
    fs::set_permissions(layout::socket(dir), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Removes the socket and every work directory.
fn clear_files(dir: &Path) {
    // If it is there and stays, binding will say so.
    _ = fs::remove_file(layout::socket(dir));
    for entry in fs::read_dir(layout::work(dir)).into_iter().flatten().flatten() {
        warn_if_failed(workdir::remove(&entry.path()));
    }
}

/// Names what a node leaves in the kernel. It is FNV-1a, which no release will change.
pub fn key(dir: &Path) -> u64 {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = dir.as_os_str().as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix);
    // Names that differ in their last byte must differ in the high bits too, which marks use.
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A process that sleeps until the launcher dies, and then cleans up. Without it the tasks of a
/// killed launcher would run on, with nobody to hold them to their limits or hear their end.
struct Janitor {
    pid: Pid,
    _lifeline: PipeWriter,
}

impl Janitor {
    fn hire(tenancy: &File, clean_up: impl FnOnce()) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let pid = sys::fork(&[reader.as_fd(), tenancy.as_fd()], || {
            // What kills the launcher, or its process group, should spare us.
            _ = (setsid(), SigSet::all().thread_set_mask(), prctl::set_name(c"clew-janitor"));
            _ = (&reader).read_exact(&mut [0]);
            clean_up();
        })?;
        Ok(Self { pid, _lifeline: writer })
    }

    fn dismiss(self) {
        if kill(self.pid, Signal::SIGKILL).is_ok() {
            sys::wait(self.pid);
        }
    }
}
