//! One task's cgroup.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use cgroups_rs::fs::{
    MaxValue, blkio::BlkIoController, cpu::CpuController, memory::MemController, pid::PidController,
};
use clew_proto::v1::Usage;
use nix::unistd::Pid;
use procfs::process::Process;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

use crate::{
    error::{Context, Result, warn_if_failed},
    group::Limits,
    wake::persist,
};

const CPU_PERIOD_MICROS: u64 = 100_000;
/// The least that the kernel takes.
const CPU_QUOTA_MICROS: u64 = 1000;

/// The cgroup that holds a node's tasks.
pub struct Parent {
    pub path: PathBuf,
    pub dir: OwnedFd,
    pub controllers: Option<Controllers>,
}

/// What the optional limits have to work with.
pub struct Controllers {
    /// False only on a host with neither swap nor swap accounting.
    pub swap: bool,
    /// The disk of the work directories, or why I/O cannot be limited.
    pub disk: Result<(u64, u64)>,
}

pub struct Cgroup {
    pub controlled: bool,
    parent: Arc<Parent>,
    name: String,
    dir: OwnedFd,
    /// Kept open, as it is all that is read of a sleeping task.
    cpu_stat: OnceLock<File>,
}

impl Cgroup {
    pub fn create(parent: &Arc<Parent>, name: String, limits: &Limits) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        mkdirat(&parent.dir, &name, Mode::from(0o755))
            .cannot_at("make a cgroup in", &parent.path)?;
        let made =
            openat(&parent.dir, &name, flags, Mode::empty()).cannot("open the task's cgroup");
        let dir = made.inspect_err(|_| _ = unlinkat(&parent.dir, &name, AtFlags::REMOVEDIR))?;
        let controlled = parent.controllers.is_some();
        let cgroup =
            Self { controlled, parent: parent.clone(), name, dir, cpu_stat: OnceLock::new() };
        if let Some(controllers) = &parent.controllers {
            cgroup.limit(controllers, limits).inspect_err(|_| cgroup.remove())?;
        }
        Ok(cgroup)
    }

    /// Each setter is called by itself: the library's `apply` would hide a failed write.
    fn limit(&self, controllers: &Controllers, limits: &Limits) -> Result<()> {
        let memory = MemController::new(self.path(), PathBuf::new(), true);
        let bytes = limits.memory_bytes.try_into().unwrap_or(i64::MAX);
        memory.set_limit(bytes).cannot("limit memory")?;
        if controllers.swap {
            memory.set_memswap_limit(0).cannot("forbid swap")?;
        }
        self.write("memory.oom.group", "1").cannot("set memory.oom.group")?;

        let cpu = CpuController::new(self.path(), PathBuf::new(), true);
        // One CPU has the default weight, 100.
        cpu.set_shares((limits.cpu_millis / 10).clamp(1, 10_000)).cannot("set cpu.weight")?;
        let period = CPU_PERIOD_MICROS.max(CPU_QUOTA_MICROS * 1000 / limits.cpu_millis);
        let quota = limits.cpu_millis.saturating_mul(period).div_ceil(1000);
        cpu.set_cfs_quota_and_period(Some(quota as i64), Some(period)).cannot("limit CPU")?;

        let pids = PidController::new(self.path(), PathBuf::new(), true);
        pids.set_pid_max(MaxValue::Value(limits.pids as i64)).cannot("limit processes")?;

        if let Some(rate) = limits.io_bytes_per_second {
            let (major, minor) = controllers.disk.clone().cannot("limit I/O")?;
            let io = BlkIoController::new(self.path(), PathBuf::new(), true);
            io.throttle_read_bps_for_device(major, minor, rate).cannot("limit reads")?;
            io.throttle_write_bps_for_device(major, minor, rate).cannot("limit writes")?;
        }
        Ok(())
    }

    pub fn pids(&self) -> Vec<Pid> {
        let list = self.read("cgroup.procs").unwrap_or_default();
        list.lines().filter_map(|line| line.parse().ok().map(Pid::from_raw)).collect()
    }

    pub fn holds(&self, pid: Pid) -> bool {
        let listed = Process::new(pid.as_raw()).and_then(|process| process.cgroups());
        let ending = Path::new(self.parent.path.file_name().unwrap_or_default()).join(&self.name);
        listed.into_iter().flatten().any(|it| Path::new(&it.pathname).ends_with(&ending))
    }

    pub fn is_populated(&self) -> bool {
        self.counters("cgroup.events", ["populated"]) == [Some(1)]
    }

    /// Says whether it could. A cgroup is never used again afterwards: some kernels would kill
    /// whatever is cloned into it.
    pub fn kill(&self) -> bool {
        self.write("cgroup.kill", "1").is_ok()
    }

    /// Succeeds only if it is empty.
    pub fn try_remove(&self) -> bool {
        unlinkat(&self.parent.dir, &self.name, AtFlags::REMOVEDIR).is_ok()
    }

    pub fn remove(&self) {
        if !self.try_remove() {
            destroy(&self.path());
        }
    }

    pub fn cpu_micros(&self) -> Option<u64> {
        if self.cpu_stat.get().is_none() {
            _ = self.cpu_stat.set(self.open("cpu.stat", OFlags::RDONLY).ok()?);
        }
        let mut start = [0; 64];
        let read = self.cpu_stat.get()?.read_at(&mut start, 0).ok()?;
        counter(str::from_utf8(&start[..read]).ok()?, "usage_usec")
    }

    /// Memory and I/O, as the controllers count them.
    pub fn usage(&self) -> Usage {
        let [anon, file, shmem] = self.counters("memory.stat", ["anon", "file", "shmem"]);
        let io = self.read("io.stat");
        // Stacked devices each count the same bytes, so the busiest stands for all.
        let moved = |key| {
            let fields = io.as_ref()?.split_whitespace();
            fields.filter_map(|field| field.strip_prefix(key)?.parse().ok()).max()
        };
        Usage {
            memory_bytes: anon.zip(shmem).map(|(anon, shmem)| anon + shmem),
            cache_bytes: file.zip(shmem).map(|(file, shmem)| file.saturating_sub(shmem)),
            read_bytes: moved("rbytes="),
            written_bytes: moved("wbytes="),
            ..Default::default()
        }
    }

    /// Reads a file of `KEY VALUE` lines.
    pub fn counters<const N: usize>(&self, file: &str, keys: [&str; N]) -> [Option<u64>; N] {
        let text = self.read(file).unwrap_or_default();
        keys.map(|key| counter(&text, key))
    }

    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.trim().parse().ok()
    }

    fn path(&self) -> PathBuf {
        self.parent.path.join(&self.name)
    }

    fn open(&self, file: &str, access: OFlags) -> io::Result<File> {
        Ok(openat(&self.dir, file, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn read(&self, file: &str) -> Option<String> {
        let mut text = String::with_capacity(4096);
        // A bare file would first be asked for its size and position, which it does not have.
        self.open(file, OFlags::RDONLY).ok()?.take(u64::MAX).read_to_string(&mut text).ok()?;
        Some(text)
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        self.open(file, OFlags::WRONLY)?.write_all(value.as_bytes())
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}

fn counter(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// Kills all in a cgroup of ours and removes it with the cgroups below, if it is there.
pub fn destroy(path: &Path) {
    persist("a killed cgroup to empty", || match remove_tree(path) {
        // Failing to kill for lack of a descriptor is worth another try; lacking the right is not.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            let killed = fs::write(path.join("cgroup.kill"), "1");
            killed.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        }
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => false,
        Err(error) if error.kind() == io::ErrorKind::NotFound => !path.exists(),
        done => {
            warn_if_failed(done.cannot_at("remove the cgroup", path));
            true
        }
    });
}

fn remove_tree(path: &Path) -> io::Result<()> {
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(path)
}
