//! All of clew's unsafe code: the calls that no library offers safely.

mod spawn;

use std::{
    io, mem,
    os::{
        fd::AsRawFd,
        fd::BorrowedFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    panic::{self, AssertUnwindSafe},
    process::{Command, ExitStatus},
    ptr,
};

use nix::{
    errno::Errno,
    sys::signal::{self, SigHandler, Signal},
    unistd::{self, ForkResult, Pid},
};
pub use spawn::{Child, Plan, SpawnError, Step, spawn};

/// Waits for a child to end. Unlike nix's calls this copes with real-time signals, and it gives
/// what the child and the descendants that it waited for have used.
pub fn wait(pid: Pid) -> (ExitStatus, libc::rusage) {
    // SAFETY: rusage is all integers, for which zero is a value.
    let (mut status, mut usage) = (0, unsafe { mem::zeroed::<libc::rusage>() });
    loop {
        // SAFETY: both pointers are to locals of the types that wait4 writes.
        match Errno::result(unsafe { libc::wait4(pid.as_raw(), &mut status, 0, &mut usage) }) {
            Ok(_) => return (ExitStatus::from_raw(status), usage),
            Err(errno) => assert_eq!(errno, Errno::EINTR, "only its parent thread reaps a task"),
        }
    }
}

/// An inherited SIG_IGN for SIGCHLD would make the kernel discard every exit status.
pub fn keep_exit_statuses() -> nix::Result<()> {
    // SAFETY: no handler is installed, and the old one is not called.
    unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map(drop)
}

/// Has the command's process leave our session, and with it our process group and terminal.
pub fn in_new_session(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(unistd::setsid().map(drop)?)) };
}

/// Another process's soft RLIMIT_LOCKS.
pub fn lock_limit(pid: Pid) -> nix::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: a null new limit sets nothing, and the old one is written to a local of its type.
    let done = unsafe { libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, ptr::null(), &mut limit) };
    Errno::result(done).map(|_| limit.rlim_cur)
}

/// Whether two processes are known to have one address space, as between vfork and exec.
pub fn share_memory(one: Pid, other: Pid) -> bool {
    const KCMP_VM: usize = 1;
    // SAFETY: with KCMP_VM the call takes integers alone and changes nothing.
    unsafe { libc::syscall(libc::SYS_kcmp, one.as_raw(), other.as_raw(), KCMP_VM, 0, 0) == 0 }
}

/// Gives the calling thread a new, empty session keyring.
pub fn new_session_keyring() -> nix::Result<()> {
    let (operation, name) = (libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<libc::c_char>());
    // SAFETY: the name may be null, and nothing else is read or written.
    match Errno::result(unsafe { libc::syscall(libc::SYS_keyctl, operation, name) }) {
        // The call is missing or filtered out, for our children too.
        Ok(_) | Err(Errno::ENOSYS | Errno::EPERM) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Whether clone3 may be called. Container runtimes often filter it out.
pub fn has_clone3() -> bool {
    // SAFETY: the kernel refuses arguments of size 0 before it reads them or makes a process.
    let refused = unsafe { libc::syscall(libc::SYS_clone3, 0usize, 0usize) };
    Errno::result(refused) == Err(Errno::EINVAL)
}

/// Runs `work` in a copy of this process that has only the standard descriptors and those in
/// `keep`, which must be all that `work` uses. Fails if this process has a second thread.
pub fn fork(keep: &[BorrowedFd<'_>], work: impl FnOnce()) -> io::Result<Pid> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the process already has threads"));
    }
    // SAFETY: there is no other thread, so none can hold a lock that the child needs.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        return Ok(child);
    }
    let mut kept: Vec<u32> = keep.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    kept.sort_unstable();
    let mut first = 3;
    for end in kept.into_iter().chain([u32::MAX]) {
        // SAFETY: the owners of these descriptors are in frames that the child never returns to.
        unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) };
        first = end.saturating_add(1);
    }
    let failed = panic::catch_unwind(AssertUnwindSafe(work)).is_err();
    // SAFETY: _exit runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(failed.into()) }
}
