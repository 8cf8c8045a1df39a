//! clew and its peers, each on one node of this host, behind one interface.

mod hyperqueue;
mod nomad;
mod own;
mod slurm;
mod wire;
pub mod yarn;

use std::{collections::BTreeSet, fs, path::Path, sync::Mutex, thread};

pub use hyperqueue::HyperQueue;
pub use nomad::Nomad;
pub use slurm::Slurm;
pub use yarn::{Tuning, Yarn};

/// What the slow peers can run at once, so that no task waits for the last to be cleaned up.
pub const SLOTS: usize = 64;
pub const SILENT: &str = "/bin/true";
pub const PRINTING: &str = "/bin/echo line";

pub trait Peer: Send + Sync {
    fn name(&self) -> &'static str;

    /// Submits an app and waits for its end. Every task must succeed.
    fn run(&self, tasks: usize, command: &str);

    /// How many tasks of [`PRINTING`] have their line in the logs.
    fn lines_kept(&self) -> usize;

    /// The processes of the manager and the node.
    fn daemons(&self) -> Vec<i32>;

    /// Stops or resumes daemons whose idling would cost the others CPU.
    fn rest(&self, _resting: bool) {}
}

pub type Start = fn() -> Option<Box<dyn Peer>>;

pub const CLEW: Start = || Some(Box::new(own::start()));
pub const CLEW_SDK: Start = || Some(Box::new(own::Sdk::start()));
pub const HYPERQUEUE: Start = || Some(Box::new(HyperQueue::start()?));
pub const SLURM: Start = || Some(Box::new(Slurm::start()?));
pub const NOMAD: Start = || Some(Box::new(Nomad::start()?));
pub const YARN: Start = || Some(Box::new(Yarn::start(Tuning::Defaults, SLOTS)));
pub const YARN_TUNED: Start = || Some(Box::new(Yarn::start(Tuning::Tuned, SLOTS)));

/// Starts and warms up those that are installed, all at once.
pub fn line_up(starts: &[Start]) -> Vec<Box<dyn Peer>> {
    let prepare = |start: Start| start().inspect(|peer| warm_up(&**peer));
    thread::scope(|scope| {
        let starting = Vec::from_iter(starts.iter().map(|&it| scope.spawn(move || prepare(it))));
        starting.into_iter().filter_map(|it| it.join().unwrap()).collect()
    })
}

/// It also shows that it keeps logs, and then rests.
pub fn warm_up(peer: &dyn Peer) {
    let tasks = crate::figures::sized(30);
    peer.run(tasks, PRINTING);
    assert_eq!(peer.lines_kept(), tasks, "the logs of {}", peer.name());
    peer.rest(true);
}

/// Lets a resting peer do some work, once the disk has taken what the last one wrote.
pub fn turn<T>(peer: &dyn Peer, work: impl FnOnce() -> T) -> T {
    nix::unistd::sync();
    peer.rest(false);
    let result = work();
    peer.rest(true);
    result
}

/// Prints a peer's settings and what it does not do, once.
pub fn introduce(name: &'static str, terms: &str) {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if KNOWN.lock().unwrap().insert(name) {
        println!("[{name}] {terms}");
    }
}

/// Says so if it is not.
fn is_installed(name: &'static str, program: &str) -> bool {
    let found = on_path(program);
    if !found {
        introduce(name, &format!("MISSING: there is no {program} on PATH"));
    }
    found
}

fn on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(program).is_file())
}

/// The files below a folder that hold just the line of [`PRINTING`].
fn logs_with_the_line(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| logs_with_the_line(&entry.path())).sum(),
        // Reading a FIFO would block.
        Err(_) => usize::from(path.is_file() && fs::read(path).is_ok_and(|it| it == b"line\n")),
    }
}
