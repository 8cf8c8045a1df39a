//! Lets this test binary serve as the launcher.
//!
//! A launcher must be its process's first thread, and a test never is. So it starts before `main`.

use std::{env, io, process};

use clew_launcher::Config;
use nix::{
    sys::{
        prctl,
        signal::{SigSet, Signal},
    },
    unistd::{Gid, Uid, setgid, setgroups, setuid},
};

/// The node's directory.
pub const DIR: &str = "LAUNCHER_DIR";
/// The `[containers]` table.
pub const SETTINGS: &str = "LAUNCHER_SETTINGS";
/// A uid and gid to change to. That user may have no way to reach this binary by its path.
pub const USER: &str = "LAUNCHER_USER";

#[used]
#[allow(unsafe_code)]
// SAFETY: the C runtime calls each entry as a C function, which this is.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = serve_if_asked;

extern "C" fn serve_if_asked() {
    let Some(dir) = env::var_os(DIR) else { return };
    if let Ok(id) = env::var(USER).map(|id| id.parse().unwrap()) {
        setgroups(&[]).unwrap();
        setgid(Gid::from_raw(id)).unwrap();
        setuid(Uid::from_raw(id)).unwrap();
        prctl::set_dumpable(true).unwrap();
    }
    // Huge pages hide a brief peak from monitor mode, and only some hosts hand them out unasked.
    prctl::set_thp_disable(true).unwrap();
    // As a careless parent may leave it.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGUSR1]).thread_block().unwrap();
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let settings = clew_config::parse(&env::var(SETTINGS).unwrap()).unwrap();
    let served = clew_launcher::run(Config { dir: dir.into(), settings }, None, || {});
    process::exit(served.inspect_err(|error| eprintln!("{error}")).is_err().into());
}
