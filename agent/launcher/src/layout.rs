//! The paths in a node's directory that the launcher and the NodeManager share.

use std::{
    fmt,
    fs::File,
    io,
    os::{
        fd::AsRawFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

use clew_proto::{AppId, ContainerId};

const SOCKET: &str = "launcher.sock";
const APP_DIR_PREFIX: &str = "app-";

pub fn socket(dir: &Path) -> PathBuf {
    dir.join(SOCKET)
}

/// Connects to the launcher of the node in `dir`.
pub fn connect(dir: &Path) -> io::Result<UnixStream> {
    at_socket(dir, UnixStream::connect)
}

/// Binds the socket that [`connect`] reaches.
pub fn listen(dir: &Path) -> io::Result<UnixListener> {
    at_socket(dir, UnixListener::bind)
}

/// A socket's path must fit in 108 bytes, so it is named through a descriptor of its directory.
fn at_socket<T>(dir: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}

/// Holds every work directory.
pub fn work(dir: &Path) -> PathBuf {
    dir.join("work")
}

pub fn work_dir(dir: &Path, container: ContainerId) -> PathBuf {
    work(dir).join(container.to_string())
}

/// What an app's containers share. It is swept with the work directories.
pub fn app_dir(dir: &Path, app: AppId) -> PathBuf {
    work(dir).join(format!("{APP_DIR_PREFIX}{app}"))
}

/// The app in the name of an [`app_dir`].
pub fn parse_app_dir(name: &str) -> Option<AppId> {
    name.strip_prefix(APP_DIR_PREFIX)?.parse().ok()
}

/// The node's directory, given an [`app_dir`].
pub fn node_of(app_dir: &Path) -> Option<&Path> {
    app_dir.ancestors().nth(2)
}

/// Holds every app's logs. Only the node's own user may enter it.
pub fn logs(dir: &Path) -> PathBuf {
    dir.join("logs")
}

/// Holds one app's [`Segment`]s. It is made with the first of them.
pub fn app_logs(dir: &Path, app: AppId, user: &str) -> PathBuf {
    logs(dir).join(format!("{app}@{user}"))
}

/// In an [`app_logs`] directory. It holds what the app's tasks left to be kept, until the app ends.
pub fn kept(app_logs: &Path) -> PathBuf {
    app_logs.join("kept")
}

pub fn kept_file(app_logs: &Path, container: ContainerId, task: u64) -> PathBuf {
    kept(app_logs).join(format!("{container}.{task}"))
}

/// The app and the user in the name of an [`app_logs`] directory.
pub fn parse_app_logs(name: &str) -> Option<(AppId, &str)> {
    let (app, user) = name.split_once('@')?;
    Some((app.parse().ok()?, user))
}

/// One file of a container's log. It displays as the file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    pub container: ContainerId,
    pub master: bool,
    /// From 0. A segment is complete once a later one exists.
    pub number: u64,
}

impl Segment {
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, number) = name.rsplit_once('.')?;
        let of_master = stem.strip_suffix(".master");
        let container = of_master.unwrap_or(stem).parse().ok()?;
        Some(Self { container, master: of_master.is_some(), number: number.parse().ok()? })
    }

    /// Its path, given its [`app_logs`] directory.
    pub fn path(self, app_logs: &Path) -> PathBuf {
        app_logs.join(self.to_string())
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.master { ".master" } else { "" };
        write!(f, "{}{role}.{}", self.container, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_names_read_back() {
        for (master, name) in [(false, "c3-17.2"), (true, "c3-17.master.2")] {
            let segment = Segment { container: ContainerId::new(3, 17), master, number: 2 };
            assert_eq!((&*segment.to_string(), Segment::parse(name)), (name, Some(segment)));
        }
        assert_eq!(Segment::parse("c3-17.other.2"), None);
        assert_eq!(parse_app_logs("42@owner@realm"), Some((AppId(42), "owner@realm")));
    }

    #[test]
    fn the_socket_works_in_a_directory_with_a_long_path() {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().join("d".repeat(200));
        std::fs::create_dir(&dir).unwrap();
        let _listener = listen(&dir).unwrap();
        assert!(socket(&dir).exists());
        connect(&dir).unwrap();
    }
}
