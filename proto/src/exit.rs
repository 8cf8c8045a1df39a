//! What an exit means, and how it reads.

use std::fmt;

use nix::sys::signal::Signal;

use crate::{
    Bytes, Span,
    v1::{Exit, Progress, exit::Cause},
};

impl Exit {
    /// The `code` of a launch that failed by the node's fault, and may work on another.
    pub const NODE_AT_FAULT: i32 = 0;
    /// The `code` of a launch that failed for one of its files, as it would on any node.
    pub const FILES_AT_FAULT: i32 = 1;
    /// The `code` of a launch for a user whom the node does not run. That says nothing of its health.
    pub const USER_REFUSED: i32 = 2;
    /// The `code` of a launch for which HDFS or S3 did not give a file. Nor does that.
    pub const STORE_AT_FAULT: i32 = 3;
    pub const NOT_EXECUTABLE: i32 = 126;
    pub const NOT_FOUND: i32 = 127;

    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause: cause.into(), detail: detail.into(), ..Self::default() }
    }

    pub fn exited(code: i32) -> Self {
        Self { code, ..Self::new(Cause::Exited, "") }
    }

    pub fn launch_failed(code: i32, detail: impl Into<String>) -> Self {
        Self { code, ..Self::new(Cause::LaunchFailed, detail) }
    }

    pub fn succeeded(&self) -> bool {
        self.cause() == Cause::Exited && self.code == 0
    }

    /// Every value of [`Self::label`].
    pub const LABELS: [&str; 10] = [
        "succeeded",
        "failed",
        "out_of_memory",
        "out_of_disk",
        "timed_out",
        "launch_failed",
        "preempted",
        "node_lost",
        "cancelled",
        "unused",
    ];

    /// The kind of end, for counting.
    pub fn label(&self) -> &'static str {
        match self.cause() {
            Cause::Exited if self.succeeded() => "succeeded",
            Cause::Exited | Cause::Signalled | Cause::Unknown => "failed",
            Cause::OutOfMemory => "out_of_memory",
            Cause::OutOfDisk => "out_of_disk",
            Cause::TimedOut => "timed_out",
            Cause::LaunchFailed => "launch_failed",
            Cause::Preempted => "preempted",
            Cause::NodeLost => "node_lost",
            Cause::Cancelled => "cancelled",
            Cause::NotStarted | Cause::Expired => "unused",
        }
    }

    /// The cluster interrupted the work, so running it again uses up no retry or attempt.
    pub fn blameless(&self) -> bool {
        matches!(
            self.cause(),
            Cause::Preempted | Cause::NodeLost | Cause::NotStarted | Cause::Expired
        )
    }

    /// The work went wrong by itself: nobody stopped or interrupted it.
    pub fn at_fault(&self) -> bool {
        !(self.succeeded() || self.blameless() || self.cause() == Cause::Cancelled)
    }

    pub fn peak_memory_bytes(&self) -> Option<u64> {
        self.usage.and_then(|usage| usage.peak_memory_bytes)
    }

    /// The status that a shell, or `timeout`, would give for the same end.
    pub fn shell_code(&self) -> i32 {
        match self.cause() {
            Cause::Exited => self.code,
            Cause::Signalled => self.code.saturating_add(128),
            Cause::OutOfMemory | Cause::OutOfDisk => 128 + Signal::SIGKILL as i32,
            Cause::Cancelled => 128 + Signal::SIGTERM as i32,
            Cause::TimedOut => 124,
            Cause::LaunchFailed if matches!(self.code, Self::NOT_EXECUTABLE | Self::NOT_FOUND) => {
                self.code
            }
            _ => 125,
        }
    }
}

impl Progress {
    /// Adds what a run has used.
    pub fn add_run(&mut self, exit: &Exit) {
        self.peak_memory_bytes = self.peak_memory_bytes.max(exit.peak_memory_bytes());
        self.cpu_micros += exit.usage.and_then(|usage| usage.cpu_micros).unwrap_or_default();
        self.run_micros += exit.run_micros;
    }
}

/// Completes a sentence that starts with what ended: "task 3 ran out of memory ...".
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit.unwrap_or_default();
        match self.cause() {
            Cause::Unknown => write!(f, "ended for an unknown reason"),
            Cause::Exited => write!(f, "exited with code {}", self.code),
            Cause::Signalled => match Signal::try_from(self.code) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {}", self.code),
            },
            Cause::OutOfMemory => match self.peak_memory_bytes() {
                Some(peak) => {
                    write!(f, "ran out of memory (limit {}, peak {})", Bytes(limit), Bytes(peak))
                }
                None => write!(f, "ran out of memory (limit {})", Bytes(limit)),
            },
            Cause::TimedOut => write!(f, "timed out after {}", Span::ms(limit)),
            Cause::OutOfDisk => write!(f, "filled its work directory (limit {})", Bytes(limit)),
            Cause::Preempted => write!(f, "was preempted"),
            Cause::NodeLost => write!(f, "was lost with its node"),
            Cause::LaunchFailed => write!(f, "could not start"),
            Cause::Cancelled => write!(f, "was cancelled"),
            Cause::NotStarted => write!(f, "was not started"),
            Cause::Expired => write!(f, "expired unused"),
        }?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, ": {}", self.detail) }
    }
}
