//! The kernel's own rate of starting a program in a new cgroup: the limit for any launcher. It
//! shares no code with clew's, so that it can judge it.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_char},
    fs::{self, File},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process, ptr, thread,
    time::Instant,
};

use nix::{
    libc,
    sys::wait::{WaitStatus, waitpid},
    unistd::Pid,
};

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Tasks a second, with a thread for each CPU.
pub fn rate(program: &CStr, tasks: usize) -> f64 {
    let parent = cgroup_tree().join(format!("clew-floor-{}", process::id()));
    fs::create_dir(&parent).expect("root can make a cgroup");
    let threads = thread::available_parallelism().unwrap().get();
    let started = Instant::now();
    thread::scope(|scope| {
        for first in 0..threads {
            let parent = &parent;
            scope.spawn(move || {
                (first..tasks)
                    .step_by(threads)
                    .for_each(|n| run(program, &parent.join(n.to_string())))
            });
        }
    });
    let seconds = started.elapsed().as_secs_f64();
    fs::remove_dir(parent).unwrap();
    tasks as f64 / seconds
}

pub fn cgroup_tree() -> PathBuf {
    let mounts = procfs::mounts().unwrap();
    mounts
        .into_iter()
        .find(|mount| mount.fs_vfstype == "cgroup2")
        .expect("cgroup v2 is mounted")
        .fs_file
        .into()
}

fn run(program: &CStr, cgroup: &Path) {
    fs::create_dir(cgroup).unwrap();
    let pid = Pid::from_raw(spawn(program, &File::open(cgroup).unwrap()));
    assert_eq!(waitpid(pid, None), Ok(WaitStatus::Exited(pid, 0)));
    fs::remove_dir(cgroup).unwrap();
}

#[cfg(target_arch = "x86_64")]
fn spawn(program: &CStr, cgroup: &File) -> i32 {
    // struct clone_args: flags first, exit_signal fifth, cgroup eleventh.
    let mut args = [0_u64; 11];
    args[0] = (libc::CLONE_VM | libc::CLONE_VFORK) as u64 | CLONE_INTO_CGROUP;
    (args[4], args[10]) = (libc::SIGCHLD as u64, cgroup.as_raw_fd() as u64);
    let argv: [*const c_char; 2] = [program.as_ptr(), ptr::null()];
    let pid: i64;
    // SAFETY: the child shares our stack but never leaves this block nor writes to memory, and we
    // are suspended until it has called execve or exit. `args` and `argv` outlive the block.
    unsafe {
        std::arch::asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "mov rdi, [r8]", "mov rsi, r8", "lea rdx, [r8 + 8]", "mov eax, {execve}", "syscall",
            "mov edi, 127", "mov eax, {exit}", "syscall",
            "2:",
            execve = const libc::SYS_execve, exit = const libc::SYS_exit,
            inout("rax") libc::SYS_clone3 => pid, in("rdi") args.as_ptr(), in("rsi") size_of_val(&args),
            in("r8") argv.as_ptr(), out("rcx") _, out("r11") _, options(nostack),
        );
    }
    assert!(pid > 0, "clone3 failed with error {}", -pid);
    pid as i32
}

#[cfg(not(target_arch = "x86_64"))]
fn spawn(_: &CStr, _: &File) -> i32 {
    panic!("the kernel's rate is measured only on x86_64")
}
