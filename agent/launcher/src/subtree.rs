//! Finds a place in the cgroup tree that is ours to use. No other cgroup is ever changed.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use clew_proto::ContainerId;
use nix::{
    sys::stat::{major, minor},
    unistd::{AccessFlags, access, geteuid},
};
use procfs::{Current, Meminfo, process::Process};

use crate::{
    cgroup::{self, Cgroup, Controllers, Parent},
    error::{Context, Error, Result, warn_if_failed},
    group::Limits,
    settings::Settings,
    sys,
};

pub const REQUIRED: [&str; 3] = ["memory", "cpu", "pids"];
pub const IO: &str = "io";
pub const UNIFY: &str = "boot with systemd.unified_cgroup_hierarchy=1, and without cgroup_disable";
pub const DELEGATE: &str = "run the launcher alone in a systemd unit with Delegate=yes, or name a \
                            delegated cgroup in containers.cgroup";
/// Where we move to, as a cgroup that passes controllers on can hold no process itself.
const LEAF: &str = "launcher";

/// The cgroup v2 tree as this process sees it.
#[derive(Clone)]
pub struct Host {
    pub mount: PathBuf,
    own: PathBuf,
    configured: Option<PathBuf>,
    confined: bool,
}

/// The cgroup that we made for this node's tasks.
pub struct Subtree {
    pub path: PathBuf,
    parent: Arc<Parent>,
    serial: AtomicU64,
    delegation: Option<Delegation>,
}

/// What we changed in a cgroup that was delegated to us.
struct Delegation {
    path: PathBuf,
    moved: bool,
    enabled: Vec<&'static str>,
}

impl Host {
    pub fn find(settings: &Settings) -> Result<Self> {
        let process = Process::myself().cannot("read /proc/self")?;
        let mounts = process.mountinfo().cannot("list mounts")?;
        let cgroups = process.cgroups().cannot("read /proc/self/cgroup")?;
        let own = cgroups.into_iter().find(|it| it.hierarchy == 0).map(|it| it.pathname);
        let found = mounts.into_iter().filter(|it| it.fs_type == "cgroup2").find_map(|mount| {
            let below = Path::new(own.as_ref()?).strip_prefix(&mount.root).ok()?;
            Some((mount.mount_point.join(below).components().collect(), mount.mount_point))
        });
        let (own, mount) =
            found.ok_or_else(|| Error(format!("cgroup v2 is not mounted; {UNIFY}")))?;
        Ok(Self { mount, own, configured: settings.cgroup.clone(), confined: settings.confined })
    }

    /// Ends what an earlier launcher left, wherever it may have settled.
    pub fn sweep(&self, name: &str) {
        self.places().into_iter().for_each(|place| cgroup::destroy(&place.join(name)));
    }

    /// A subtree in which the kernel enforces limits.
    pub fn controlled(&self, name: &str, work: &Path) -> Result<Subtree> {
        if let Some(absent) = lacking(&self.mount, "cgroup.controllers") {
            return Err(Error(format!("cgroup v2 has no {absent} controller here; {UNIFY}")));
        }
        self.settle(|place| {
            let delegation = self.is_delegated(place).then(|| self.take_over(place)).transpose()?;
            let made = match lacking(place, "cgroup.subtree_control") {
                Some(absent) => Err(Error(format!(
                    "{} is not delegated, and does not pass on the {absent} controller",
                    place.display()
                ))),
                None => self.make(place, name, |path| enable(path, work).map(Some)),
            };
            let made = made.inspect_err(|_| delegation.iter().for_each(Delegation::undo))?;
            Ok(Subtree { delegation, ..made })
        })
        .map_err(|why| Error(format!("{why}; {DELEGATE}")))
    }

    /// A subtree that only keeps track of processes.
    pub fn plain(&self, name: &str) -> Result<Subtree> {
        self.settle(|place| self.make(place, name, |_| Ok(None)))
    }

    /// Where our subtree may go, the best first.
    fn places(&self) -> Vec<&Path> {
        match &self.configured {
            Some(configured) => vec![configured],
            None if geteuid().is_root() && !self.confined && self.own != self.mount => {
                vec![&self.own, &self.mount]
            }
            None => vec![&self.own],
        }
    }

    /// The first place that works, or why the best does not.
    fn settle(&self, attempt: impl Fn(&Path) -> Result<Subtree>) -> Result<Subtree> {
        let mut attempts = self.places().into_iter().map(attempt);
        let best = attempts.next().expect("there is always a place to try");
        best.or_else(|why| attempts.find_map(Result::ok).ok_or(why))
    }

    /// By the admin's word, or by the attribute with which systemd says so.
    fn is_delegated(&self, place: &Path) -> bool {
        let says_so = |name| {
            let mut value = [0];
            rustix::fs::getxattr(place, name, &mut value).is_ok() && value == *b"1"
        };
        self.configured.is_some() || says_so("user.delegate") || says_so("trusted.delegate")
    }

    fn take_over(&self, place: &Path) -> Result<Delegation> {
        let residents = fs::read_to_string(place.join("cgroup.procs")).cannot_at("use", place)?;
        if let Some(absent) = lacking(place, "cgroup.controllers") {
            return Err(Error(format!(
                "{} was not given the {absent} controller",
                place.display()
            )));
        }
        // The true root alone may hold processes and pass controllers on; it has no type.
        let must_be_empty = place.join("cgroup.type").exists();
        if must_be_empty && residents.lines().any(|pid| pid.parse() != Ok(process::id())) {
            return Err(Error(format!("{} holds other processes", place.display())));
        }
        let mut enabled = listed(place, "cgroup.controllers");
        let already = listed(place, "cgroup.subtree_control");
        enabled.retain(|controller| !already.contains(controller));
        let moved = must_be_empty && !residents.is_empty();
        let delegation = Delegation { path: place.into(), moved, enabled };
        delegation.apply().inspect_err(|_| delegation.undo())?;
        Ok(delegation)
    }

    fn make(
        &self,
        place: &Path,
        name: &str,
        equip: impl FnOnce(&Path) -> Result<Option<Controllers>>,
    ) -> Result<Subtree> {
        if !sys::has_clone3() {
            return Err(Error("the clone3 system call is not allowed here".into()));
        }
        // Starting a process in a cgroup counts as moving it there from ours.
        let common = place.ancestors().find(|above| self.own.starts_with(above)).unwrap_or(place);
        access(&common.join("cgroup.procs"), AccessFlags::W_OK)
            .cannot_at("move processes within", common)?;
        let path = place.join(name);
        fs::create_dir(&path).cannot_at("make the cgroup", &path)?;
        let open = || {
            if !path.join("cgroup.kill").exists() {
                return Err(Error("there is no cgroup.kill, which needs Linux 5.14".into()));
            }
            let dir = File::open(&path).cannot_at("open", &path)?.into();
            Ok(Arc::new(Parent { path: path.clone(), dir, controllers: equip(&path)? }))
        };
        let parent = open().inspect_err(|_| _ = fs::remove_dir(&path))?;
        Ok(Subtree { path, parent, serial: AtomicU64::new(0), delegation: None })
    }
}

impl Subtree {
    pub fn is_controlled(&self) -> bool {
        self.parent.controllers.is_some()
    }

    pub fn new_cgroup(&self, container: ContainerId, limits: &Limits) -> Result<Cgroup> {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        Cgroup::create(&self.parent, format!("{container}.{serial}"), limits)
    }

    pub fn close(&self) {
        cgroup::destroy(&self.path);
        self.delegation.iter().for_each(Delegation::undo);
    }
}

impl Delegation {
    fn apply(&self) -> Result<()> {
        if self.moved {
            let leaf = self.path.join(LEAF);
            fs::create_dir_all(&leaf).cannot_at("make the cgroup", &leaf)?;
            enter(&leaf)?;
        }
        pass_on(&self.path, '+', &self.enabled)
    }

    fn undo(&self) {
        // The kernel refuses while another node's subtree uses the controllers, as it should.
        if pass_on(&self.path, '-', &self.enabled).is_ok() && self.moved {
            let leaf = self.path.join(LEAF);
            let left = enter(&self.path);
            warn_if_failed(left.and_then(|()| fs::remove_dir(&leaf).cannot_at("remove", &leaf)));
        }
    }
}

/// Passes our subtree's controllers on to the tasks.
fn enable(path: &Path, work: &Path) -> Result<Controllers> {
    let available = listed(path, "cgroup.controllers");
    pass_on(path, '+', &available)?;
    let swap = path.join("memory.swap.max").exists();
    if !swap && has_swap() {
        return Err(Error("the host has swap but no swap accounting (swapaccount=1)".into()));
    }
    let disk = match available.contains(&IO) {
        true => disk_of(work),
        false => Err(Error(format!("{} was not given the io controller", path.display()))),
    };
    Ok(Controllers { swap, disk })
}

pub fn has_swap() -> bool {
    Meminfo::current().is_ok_and(|memory| memory.swap_total > 0)
}

/// io.max takes whole disks, not partitions.
fn disk_of(path: &Path) -> Result<(u64, u64)> {
    let device = fs::metadata(path).cannot_at("find", path)?.dev();
    let block = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    let file = if block.join("partition").exists() { "../dev" } else { "dev" };
    let numbers = fs::read_to_string(block.join(file)).ok().and_then(|text| {
        let (major, minor) = text.trim().split_once(':')?;
        major.parse().ok().zip(minor.parse().ok())
    });
    numbers.ok_or_else(|| Error(format!("{} is not on one block device", path.display())))
}

/// Those of the controllers we use that one of a cgroup's files lists.
pub fn listed(cgroup: &Path, file: &str) -> Vec<&'static str> {
    let text = fs::read_to_string(cgroup.join(file)).unwrap_or_default();
    let ours = REQUIRED.into_iter().chain([IO]);
    ours.filter(|name| text.split_whitespace().any(|word| word == *name)).collect()
}

fn lacking(cgroup: &Path, file: &str) -> Option<&'static str> {
    let listed = listed(cgroup, file);
    REQUIRED.into_iter().find(|name| !listed.contains(name))
}

fn pass_on(cgroup: &Path, sign: char, controllers: &[&str]) -> Result<()> {
    let change: String = controllers.iter().map(|name| format!("{sign}{name} ")).collect();
    let path = cgroup.join("cgroup.subtree_control");
    fs::write(&path, change).cannot_at("write", &path)
}

fn enter(cgroup: &Path) -> Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0").cannot_at("move into", cgroup)
}
