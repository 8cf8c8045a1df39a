//! Who a task is, and what it must not inherit from us.

use std::{collections::BTreeSet, fs::File};

use caps::{CapSet, Capability};
use clew_proto::v1::Account;
use nix::{
    sys::{
        prctl,
        resource::{Resource, getrlimit, setrlimit},
        signal::SigSet,
        stat::{Mode, umask},
    },
    unistd::{Gid, Uid, getegid, geteuid, setfsgid, setfsuid},
};
use procfs::process::Process;
use rustix::{
    process::getgroups,
    thread::{CapabilitiesSecureBits as SecureBits, set_capabilities_secure_bits},
};

use crate::{
    error::{Context, Error, Result},
    sys,
};

/// What programs that use `select` count on.
const NORMAL_OPEN_FILES: u64 = 1024;

/// The state of the whole launcher that each task has to undo for itself.
pub struct Inheritance {
    pub null: File,
    pub open_files: [u64; 2],
    pub altered_signals: u64,
    pub shielded_from_oom: bool,
}

impl Inheritance {
    /// Also raises our limit on open files and tightens our umask. Call it once the signal
    /// handlers are in place.
    pub fn take_stock() -> Result<Self> {
        let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).cannot("read the open-file limit")?;
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).cannot("raise the open-file limit")?;
        let others_write = Mode::S_IWGRP | Mode::S_IWOTH;
        umask(umask(others_write) | others_write);
        let read = || {
            let process = Process::myself()?;
            procfs::ProcResult::Ok((process.status()?, process.oom_score_adj()?))
        };
        let (status, oom_score) = read().cannot("read /proc/self")?;
        Ok(Self {
            null: File::open("/dev/null").cannot("open /dev/null")?,
            open_files: [NORMAL_OPEN_FILES.min(hard), hard],
            altered_signals: status.sigign | status.sigcgt,
            shielded_from_oom: oom_score < 0,
        })
    }
}

/// The owner of a container's processes and files.
#[derive(Clone, Copy)]
pub enum User {
    /// Has our own ids.
    Launcher,
    Other {
        uid: u32,
        gid: u32,
    },
}

impl User {
    pub fn new(uid: u32, gid: u32) -> Result<Self> {
        let ours = geteuid();
        if uid == u32::MAX || gid == u32::MAX {
            // To the kernel this means "leave the id as it is".
            Err(Error(format!("{} is not a user's or a group's id", u32::MAX)))
        } else if uid == ours.as_raw() && (!ours.is_root() || gid == getegid().as_raw()) {
            Ok(Self::Launcher)
        } else if ours.is_root() {
            Ok(Self::Other { uid, gid })
        } else {
            Err(Error(format!("the launcher runs as uid {ours}; only root can run uid {uid}")))
        }
    }

    pub fn ids(self) -> Option<(u32, u32)> {
        match self {
            Self::Launcher => None,
            Self::Other { uid, gid } => Some((uid, gid)),
        }
    }

    /// Does `work` with this user's rights over files. Other threads are not affected.
    pub fn act<T>(self, work: impl FnOnce() -> T) -> T {
        let Self::Other { uid, gid } = self else { return work() };
        let ours = (setfsgid(Gid::from_raw(gid)), setfsuid(Uid::from_raw(uid)));
        let result = work();
        setfsuid(ours.1);
        setfsgid(ours.0);
        result
    }

    /// As [`Self::act`], but if we are root no directory is closed to `work`. It gains no right to
    /// change anything.
    pub fn inspect<T>(self, work: impl FnOnce() -> T) -> T {
        self.act(|| {
            // This fails for an ordinary user, whose tasks can hide files only from themselves.
            _ = caps::raise(None, CapSet::Effective, Capability::CAP_DAC_READ_SEARCH);
            work()
        })
    }
}

/// Keeps any program that the calling thread starts from gaining a capability. Threads that it
/// starts later inherit this, and all keep their own capabilities, which cgroups and logs need.
pub fn deny_privilege_to_programs() -> Result<()> {
    prctl::set_no_new_privs().cannot("set no_new_privs")?;
    // Without this capability we cannot; no_new_privs then keeps exec from granting any.
    if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)
        .cannot("read capabilities")?
    {
        caps::clear(None, CapSet::Bounding).cannot("empty the capability bounding set")?;
        set_capabilities_secure_bits(SecureBits::NO_ROOT | SecureBits::NO_ROOT_LOCKED)
            .cannot("set securebits")?;
    }
    Ok(())
}

/// Sets, once for a container, what its tasks inherit from the calling thread.
pub fn dedicate_thread(account: &Account) -> Result<User> {
    let user = User::new(account.uid, account.gid)?;
    SigSet::all().thread_set_mask().cannot("block signals")?;
    if geteuid().is_root() {
        join_groups(account)?;
    }
    if user.ids().is_some() {
        // Whoever inherits a session keyring can read its keys, whatever their uid.
        sys::new_session_keyring().cannot("make a session keyring")?;
    }
    // setfsuid reports no failure, but it does return the id in force.
    let in_force = user.act(|| setfsuid(Uid::from_raw(u32::MAX)));
    if in_force.as_raw() != account.uid {
        return Err(Error(format!("cannot act as uid {}: CAP_SETUID is missing", account.uid)));
    }
    Ok(user)
}

fn join_groups(account: &Account) -> Result<()> {
    let with_primary = |groups: &[u32]| groups.iter().copied().chain([account.gid]).collect();
    let ours: Vec<_> = getgroups().cannot("read groups")?.iter().map(|it| it.as_raw()).collect();
    let (ours, theirs): (BTreeSet<_>, BTreeSet<_>) =
        (with_primary(&ours), with_primary(&account.groups));
    // A user namespace may forbid the call even when it changes nothing.
    if ours == theirs {
        return Ok(());
    }
    let groups: Vec<_> = theirs.into_iter().map(rustix::fs::Gid::from_raw_unchecked).collect();
    // Not nix's: the C library would change every thread.
    rustix::thread::set_thread_groups(&groups).cannot("set the user's groups")
}
