//! A place for a launcher to run, in one of the ways that it can.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{PermissionsExt, chown},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use clew_launcher::{Enforcement, Settings, layout};
use clew_proto::v1::Account;
use clew_test_support::Running;
use nix::unistd::{getegid, geteuid};
use procfs::process::Process;
use rustix::{
    fs::{Uid, XattrFlags, setxattr},
    thread::set_thread_uid,
};
use tempfile::TempDir;

use crate::entry;

pub const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// An ordinary user, with no cgroup.
    User,
    /// Root with no cgroup, as in most container runtimes.
    Subreaper,
    /// Root, with cgroups that have no controllers.
    Tracked,
    /// Root, with a cgroup delegated as systemd does it.
    Controlled,
}

pub struct Site {
    pub mode: Mode,
    pub settings: Settings,
    /// Shell commands to run in the launcher's process before it starts.
    pub prelude: String,
    pub dir: PathBuf,
    /// Open to all. Tasks know it as `$S`.
    pub shared: PathBuf,
    /// The launcher starts in it, unless the settings name it.
    pub cgroup: Option<PathBuf>,
    _top: TempDir,
}

impl Site {
    pub fn new(mode: Mode, settings: &str) -> Self {
        assert!(mode == Mode::User || geteuid().is_root(), "this test needs root");
        // On a disk, which /tmp may not be.
        let top = tempfile::Builder::new().prefix("clew-test").tempdir_in("/var/tmp").unwrap();
        let [dir, shared] = ["node", "shared"].map(|name| top.path().join(name));
        for (path, bits) in [(top.path(), 0o755), (&dir, 0o700), (&shared, 0o777)] {
            fs::create_dir_all(path).unwrap();
            fs::set_permissions(path, Permissions::from_mode(bits)).unwrap();
        }
        let mut settings: Settings = clew_config::parse(settings).unwrap();
        settings.enforcement =
            if mode == Mode::Controlled { Enforcement::Cgroup } else { Enforcement::Monitor };
        let cgroup = matches!(mode, Mode::Tracked | Mode::Controlled)
            .then(|| delegated_cgroup(top.path().file_name().unwrap().as_ref()));
        if cgroup.is_none() {
            settings.cgroup = Some(top.path().join("no-such-cgroup"));
        }
        let site = Self { mode, settings, prelude: String::new(), dir, shared, cgroup, _top: top };
        chown(&site.dir, site.demotion(), site.demotion()).unwrap();
        site
    }

    /// Whose the tasks are.
    pub fn account(&self) -> Account {
        match geteuid().is_root() {
            true => Account { uid: NOBODY, gid: NOBODY, groups: Vec::new() },
            false => Account { uid: geteuid().into(), gid: getegid().into(), groups: Vec::new() },
        }
    }

    /// Starts a launcher with a descriptor, a variable and ignored signals that no task should get.
    pub fn spawn(&self) -> Running {
        let own = self.cgroup.iter().filter(|_| self.settings.cgroup.is_none());
        let enter = own.map(|it| format!("echo $$ >{}/cgroup.procs;", it.display()));
        let script = format!(
            "{} {}\n trap '' HUP PIPE CHLD; exec 7</dev/null; umask 0; exec \"$0\"",
            String::from_iter(enter),
            self.prelude
        );
        let mut command = Command::new("bash");
        command.args(["-ec", &script]).arg(env::current_exe().unwrap());
        command.env(entry::DIR, &self.dir).env("S", &self.shared);
        command.env(entry::SETTINGS, toml::to_string(&self.settings).unwrap());
        command.envs(self.demotion().map(|id| (entry::USER, id.to_string())));
        Running::start(&mut command)
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        self.connect_as(self.demotion().unwrap_or(geteuid().into()))
    }

    pub fn connect_as(&self, uid: u32) -> io::Result<UnixStream> {
        let connect = || {
            set_thread_uid(Uid::from_raw(uid)).unwrap();
            layout::connect(&self.dir)
        };
        thread::scope(|scope| scope.spawn(connect).join().unwrap())
    }

    /// All cgroups below the one that the launcher was given.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.cgroup.iter().flat_map(|top| directories_below(top)).collect()
    }

    fn demotion(&self) -> Option<u32> {
        (self.mode == Mode::User && geteuid().is_root()).then_some(NOBODY)
    }
}

impl Drop for Site {
    /// Only a failed test leaves more than the one empty cgroup.
    fn drop(&mut self) {
        let Some(top) = &self.cgroup else { return };
        fs::write(top.join("cgroup.kill"), "1").unwrap();
        for cgroup in self.cgroups().iter().chain([top]) {
            clew_test_support::wait_until("a cgroup to empty", || fs::remove_dir(cgroup).is_ok());
        }
    }
}

fn delegated_cgroup(name: &Path) -> PathBuf {
    let mut mounts = Process::myself().unwrap().mountinfo().unwrap().into_iter();
    let mount = mounts.find(|it| it.fs_type == "cgroup2").expect("this test needs cgroup v2");
    let cgroup = mount.mount_point.join(name);
    fs::create_dir(&cgroup).unwrap();
    setxattr(&cgroup, "trusted.delegate", b"1", XattrFlags::empty()).unwrap();
    cgroup
}

/// The deepest first.
fn directories_below(top: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten().map(|entry| entry.path());
    entries
        .filter(|it| it.is_dir())
        .flat_map(|it| [directories_below(&it), vec![it]].concat())
        .collect()
}
