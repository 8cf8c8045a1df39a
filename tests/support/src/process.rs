//! Child processes that cannot outlive their test.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::NamedTempFile;

use crate::{wait_for, wait_until};

/// A process whose output can be read while it runs. Dropping it ends it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Ran {
    /// As a shell gives it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child =
            command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for `count` whole lines on stdout.
    #[track_caller]
    pub fn lines(&mut self, count: usize) -> Vec<String> {
        wait_until("output", || {
            let (ended, printed) = (self.has_ended(), self.stdout().matches('\n').count() >= count);
            assert!(
                printed || !ended,
                "it ended without printing {count} lines:\n{}",
                self.stderr()
            );
            printed
        });
        self.stdout().lines().take(count).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap();
        Ran { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Twice, as `clew run` waits for its app after the first.
        let mut asked = None;
        while !self.has_ended() {
            let waited = asked.get_or_insert_with(std::time::Instant::now).elapsed();
            signal(
                self.pid(),
                if waited < crate::PATIENCE / 2 { Signal::SIGTERM } else { Signal::SIGKILL },
            );
            signal(self.pid(), Signal::SIGCONT);
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        if std::thread::panicking() {
            eprintln!("--- stderr of process {}\n{}", self.pid(), tail(&self.stderr()));
        }
    }
}

impl Ran {
    /// Its stdout, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    /// Checks that it exited with `code`, and that its stderr has each of `phrases`.
    #[track_caller]
    pub fn fails(self, code: i32, phrases: &[&str]) -> Self {
        assert!(
            self.code == code && phrases.iter().all(|phrase| self.stderr.contains(phrase)),
            "wanted {code} and {phrases:?}: {self:?}"
        );
        self
    }
}

/// Only for a process that the caller started, directly or not.
pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).ok();
}

/// A zombie is not.
pub fn is_alive(pid: i32) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty())
}

pub(crate) fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}
