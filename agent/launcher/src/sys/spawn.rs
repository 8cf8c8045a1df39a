//! Starts a process as vfork does, already inside its cgroup.
//!
//! Until it calls exec the child runs in our memory, beside our other threads. So it makes raw
//! system calls and nothing else: it takes no lock, allocates nothing and leaves errno alone.

use std::{
    arch::asm,
    cell::Cell,
    convert::Infallible,
    ffi::{CStr, CString, c_char, c_long},
    mem::MaybeUninit,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use nix::{errno::Errno, unistd::Pid};

const CLONE_INTO_CGROUP: u64 = 1 << 33;
/// Many times what the child's three frames take in a debug build.
const STACK_BYTES: usize = 16 << 10;

/// The process to start. It inherits everything else from the calling thread, which must have
/// blocked every signal.
pub struct Plan<'a> {
    /// Tried in order, as a shell tries the entries of PATH.
    pub paths: &'a [CString],
    pub argv: &'a [&'a CStr],
    pub env: &'a [&'a CStr],
    pub dir: &'a CStr,
    pub stdio: [BorrowedFd<'a>; 3],
    pub cgroup: Option<BorrowedFd<'a>>,
    /// A uid and a gid, if they are not ours.
    pub ids: Option<(u32, u32)>,
    /// Resources, each with its soft and hard limit.
    pub rlimits: &'a [(u32, [u64; 2])],
    /// The signals that we catch or ignore. Bit 0 is signal 1.
    pub altered_signals: u64,
    pub reset_oom_score: bool,
}

pub struct Child {
    pub pid: Pid,
    pub pidfd: OwnedFd,
}

#[derive(Clone, Copy, Debug)]
pub struct SpawnError {
    pub step: Step,
    pub errno: Errno,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Clone,
    Descriptors,
    Session,
    OomScore,
    Limits,
    Identity,
    Directory,
    Signals,
    Exec,
}

/// What parent and child both see.
struct Shared<'a> {
    plan: &'a Plan<'a>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Cell<Option<SpawnError>>,
}

/// Returns once the child's exec can no longer return.
pub fn spawn(plan: &Plan<'_>) -> Result<Child, SpawnError> {
    let pointers = |all: &[&CStr]| all.iter().map(|s| s.as_ptr()).chain([ptr::null()]).collect();
    let (argv, env) = (pointers(plan.argv), pointers(plan.env));
    let shared = Shared { plan, argv, env, failure: Cell::new(None) };
    let mut stack = MaybeUninit::<[u128; STACK_BYTES / 16]>::uninit();
    let stack = stack.as_mut_ptr() as usize;
    let mut pidfd: RawFd = -1;
    let pidfd_at = &raw mut pidfd as usize;
    let flags = (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD) as usize;

    let arguments = plan.cgroup.map(|cgroup| libc::clone_args {
        flags: flags as u64 | CLONE_INTO_CGROUP,
        pidfd: pidfd_at as u64,
        child_tid: 0,
        parent_tid: 0,
        exit_signal: libc::SIGCHLD as u64,
        stack: stack as u64,
        stack_size: STACK_BYTES as u64,
        tls: 0,
        set_tid: 0,
        set_tid_size: 0,
        cgroup: cgroup.as_raw_fd() as u64,
    });
    let (call, arguments) = match &arguments {
        Some(all) => (libc::SYS_clone3, [ptr::from_ref(all) as usize, size_of_val(all), 0]),
        None => (libc::SYS_clone, [flags | libc::SIGCHLD as usize, stack + STACK_BYTES, pidfd_at]),
    };
    // SAFETY: the child gets a 16-aligned stack that nothing else uses. CLONE_VFORK suspends this
    // thread, so the stack, `shared` and `pidfd` stay in place and unread until the child has
    // called exec or died.
    let pid = checked(Step::Clone, unsafe { clone(call, arguments, &shared) })?;
    // SAFETY: the clone succeeded, so the kernel stored a new descriptor here, and nothing owns it.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    let pid = Pid::from_raw(pid as i32);
    let Some(failure) = shared.failure.get() else { return Ok(Child { pid, pidfd }) };
    super::wait(pid);
    Err(failure)
}

extern "C" fn child(shared: &Shared<'_>) -> ! {
    // SAFETY: only `clone` calls this, in the new process.
    let Err(failure) = unsafe { become_task(shared) };
    shared.failure.set(Some(failure));
    loop {
        // SAFETY: exit takes no pointer. It ends the child alone, which is a process of its own.
        unsafe { syscall(libc::SYS_exit, [127, 0, 0, 0]) };
    }
}

/// # Safety
/// For the child alone: it closes descriptors that have owners in the parent.
unsafe fn become_task(shared: &Shared<'_>) -> Result<Infallible, SpawnError> {
    macro_rules! call {
        ($step:ident, $call:ident $(, $argument:expr)*) => {{
            let (given, mut all): (&[usize], _) = (&[$($argument as usize),*], [0; 4]);
            all[..given.len()].copy_from_slice(given);
            // SAFETY: each pointer below is to a constant or into `shared`, has the layout that its
            // call expects, and is only read. The descriptors and signal handlers that change are
            // the child's own copies, as neither CLONE_FILES nor CLONE_SIGHAND is set.
            checked(Step::$step, unsafe { syscall(libc::$call, all) })
        }};
    }
    /// As a sigaction, the default. As a signal set or as capability sets, empty.
    static ZEROS: [u64; 4] = [0; 4];
    /// Version 3 of the interface, and this process.
    static CAPABILITY_HEADER: [u32; 2] = [0x2008_0522, 0];
    let plan = shared.plan;

    for (number, fd) in plan.stdio.iter().enumerate() {
        call!(Descriptors, SYS_dup3, fd.as_raw_fd(), number)?;
    }
    call!(Descriptors, SYS_close_range, 3, u32::MAX)?;
    call!(Session, SYS_setsid)?;
    if plan.reset_oom_score {
        // The score spreads to all who share a process's memory, except from a vfork child. It is
        // written while we are root, so that the task cannot lower it again.
        let path = c"/proc/self/oom_score_adj".as_ptr();
        let flags = libc::O_WRONLY | libc::O_CLOEXEC;
        let file = call!(OomScore, SYS_openat, libc::AT_FDCWD, path, flags)?;
        call!(OomScore, SYS_write, file, c"0".as_ptr(), 1)?;
    }
    for (resource, limits) in plan.rlimits {
        call!(Limits, SYS_prlimit64, 0, *resource, limits.as_ptr())?;
    }
    if let Some((uid, gid)) = plan.ids {
        call!(Identity, SYS_setresgid, gid, gid, gid)?;
        call!(Identity, SYS_setresuid, uid, uid, uid)?;
    }
    call!(Identity, SYS_capset, CAPABILITY_HEADER.as_ptr(), ZEROS.as_ptr())?;
    // After the change of ids, which would clear it.
    call!(Signals, SYS_prctl, libc::PR_SET_PDEATHSIG, libc::SIGKILL)?;
    call!(Directory, SYS_chdir, plan.dir.as_ptr())?;
    // Before any is unblocked, so that no handler of ours runs here.
    for signal in (1..=64).filter(|signal| plan.altered_signals >> (signal - 1) & 1 == 1) {
        call!(Signals, SYS_rt_sigaction, signal, ZEROS.as_ptr(), 0, 8)?;
    }
    call!(Signals, SYS_rt_sigprocmask, libc::SIG_SETMASK, ZEROS.as_ptr(), 0, 8)?;

    let mut errno = Errno::ENOENT;
    for path in plan.paths {
        match call!(Exec, SYS_execve, path.as_ptr(), shared.argv.as_ptr(), shared.env.as_ptr()) {
            Ok(_) | Err(SpawnError { errno: Errno::ENOENT | Errno::ENOTDIR, .. }) => {}
            Err(SpawnError { errno: Errno::EACCES, .. }) => errno = Errno::EACCES,
            Err(failure) => return Err(failure),
        }
    }
    Err(SpawnError { step: Step::Exec, errno })
}

fn checked(step: Step, result: isize) -> Result<usize, SpawnError> {
    usize::try_from(result).map_err(|_| SpawnError { step, errno: Errno::from_raw(-result as i32) })
}

/// Makes a clone call, whose child goes straight to [`child`].
///
/// # Safety
/// The arguments must give the child its own stack, and suspend the caller while it needs `shared`.
unsafe fn clone(call: c_long, arguments: [usize; 3], shared: &Shared<'_>) -> isize {
    let result;
    // SAFETY: the parent sees one system call, with the registers that it clobbers declared. The
    // child never leaves the block, so no compiled code meets the changed stack pointer.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "xor ebp, ebp", "mov rdi, r12", "call {child}", "2:",
            child = sym child, in("r12") shared, inlateout("rax") call => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            out("rcx") _, out("r11") _,
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f",
            "mov x29, xzr", "mov x0, x9", "bl {child}", "2:",
            child = sym child, in("x9") shared, in("x8") call,
            inlateout("x0") arguments[0] => result, in("x1") arguments[1], in("x2") arguments[2],
        );
    }
    result
}

/// Gives the kernel's own result, in which an error is a negative number.
///
/// # Safety
/// The call and its arguments must be sound together.
unsafe fn syscall(call: c_long, arguments: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the call.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "syscall", inlateout("rax") call => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], out("rcx") _, out("r11") _, options(nostack),
        );
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "svc 0", in("x8") call, inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3], options(nostack),
        );
    }
    result
}
