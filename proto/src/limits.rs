//! The limits that the contract promises, and the checks that more than one side makes.

use std::collections::BTreeSet;

use prost::Message;

use crate::{
    Bytes,
    v1::{Command, File, Task},
};

/// An encoded [`Command`] or [`Task`].
pub const COMMAND_BYTES: usize = 256 << 10;
/// An encoded submission. With its attempt it must fit in one etcd request.
pub const SUBMISSION_BYTES: usize = 1 << 20;
pub const CHECKPOINT_BYTES: usize = 1 << 20;
pub const PROGRESS_BYTES: usize = 64 << 10;
pub const FILES: usize = 1000;
pub const FILE_BYTES: u64 = 16 << 30;
/// The most apps, containers or nodes that one call lists. Only the last page of nodes is shorter.
pub const PAGE: usize = 1000;
/// Of one container.
pub const UNFINISHED_TASKS: usize = 1024;
/// One container's unfinished tasks, encoded.
pub const QUEUED_TASK_BYTES: usize = 16 << 20;
/// Of one container.
pub const UNACKNOWLEDGED_OUTCOMES: usize = 65_536;
pub const STDERR_TAIL_BYTES: usize = 2 << 10;
/// Of one app's outcome.
pub const FAILURES: usize = 5;

/// Whether daemons have this uid: the static ones, systemd's dynamic ones, and `nobody`.
pub fn is_system_uid(uid: u32) -> bool {
    matches!(uid, ..1000 | 61184..=65519 | 65534)
}

/// Why a request is malformed or too large. Sending it again cannot help.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.0)
    }
}

/// Fails with `problem` unless the condition `holds`.
pub fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(problem())) }
}

/// Fails if `what` is larger than `limit`.
pub fn require_size(what: &str, bytes: usize, limit: usize) -> Result<(), Invalid> {
    require(bytes <= limit, || {
        format!("{what} takes {}; the limit is {}", Bytes(bytes as u64), Bytes(limit as u64))
    })
}

/// Whether `name` can be an entry of a directory, and nothing more.
pub fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= 255 && !name.contains(['/', '\0'])
}

pub fn check_user_name(name: &str) -> Result<(), Invalid> {
    require(is_file_name(name) && !name.contains(char::is_control), || {
        format!("{name:?} cannot name a user")
    })
}

/// A host:port, as it may stand in a config, a list or a shell's command line.
pub fn check_address(address: &str) -> Result<(), Invalid> {
    let plain =
        |host: &str| host.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
    let named = address.split_once(':').is_some_and(|(host, port)| {
        plain(host) && (1..=253).contains(&host.len()) && port.parse::<u16>().is_ok()
    });
    require(named || address.parse::<std::net::SocketAddr>().is_ok(), || {
        format!("{address:?} is not of the form HOST:PORT")
    })
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

impl File {
    pub fn check(&self) -> Result<(), Invalid> {
        let name = &self.name;
        require(is_file_name(name), || format!("{name:?} is not a plain file name"))?;
        require(is_sha256(&self.sha256), || {
            format!("the SHA-256 of {name:?} is not 64 lower-case hex digits")
        })?;
        require_size(&format!("{name:?}"), self.size_bytes as usize, FILE_BYTES as usize)
    }
}

impl Command {
    pub fn check(&self) -> Result<(), Invalid> {
        require_size("the command, with its environment,", self.encoded_len(), COMMAND_BYTES)?;
        require(self.argv.first().is_some_and(|program| !program.is_empty()), || {
            "the command is empty".into()
        })?;
        check_strings(&self.argv, &self.env)?;
        let limits = self.limits.unwrap_or_default();
        let limits =
            [limits.timeout_ms, limits.disk_bytes, limits.pids, limits.io_bytes_per_second];
        require(!limits.contains(&Some(0)), || "a limit of 0 would let nothing run".into())?;
        check_files(&self.files)
    }
}

impl Task {
    pub fn check(&self) -> Result<(), Invalid> {
        require_size("the task", self.encoded_len(), COMMAND_BYTES)?;
        check_strings(&self.args, &self.env)
    }
}

pub fn check_files(files: &[File]) -> Result<(), Invalid> {
    require(files.len() <= FILES, || {
        format!("there are {} files; the limit is {FILES}", files.len())
    })?;
    let mut names = BTreeSet::new();
    files.iter().try_for_each(|file| {
        file.check()?;
        require(names.insert(&file.name), || format!("two files are named {:?}", file.name))
    })
}

fn check_strings(args: &[Vec<u8>], env: &[Vec<u8>]) -> Result<(), Invalid> {
    require(args.iter().chain(env).all(|text| !text.contains(&0)), || {
        "an argument or variable holds a NUL byte".into()
    })?;
    env.iter().try_for_each(|entry| {
        let named = entry.iter().position(|&byte| byte == b'=').is_some_and(|end| end > 0);
        require(named, || {
            format!("{:?} is not of the form NAME=VALUE", String::from_utf8_lossy(entry))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(change: impl FnOnce(&mut Command)) -> String {
        let file = File { name: "a".into(), sha256: "0".repeat(64), ..File::default() };
        let mut command =
            Command { argv: vec!["true".into()], files: vec![file], ..Command::default() };
        assert_eq!(command.check(), Ok(()));
        change(&mut command);
        command.check().unwrap_err().0
    }

    #[test]
    fn malformed_commands_are_refused_by_name() {
        assert_eq!(problem(|c| c.argv.clear()), "the command is empty");
        assert_eq!(
            problem(|c| c.argv.push("a\0b".into())),
            "an argument or variable holds a NUL byte"
        );
        assert_eq!(problem(|c| c.env.push("=x".into())), r#""=x" is not of the form NAME=VALUE"#);
        assert_eq!(
            problem(|c| c.files[0].name = "../a".into()),
            r#""../a" is not a plain file name"#
        );
        assert_eq!(problem(|c| c.files.push(c.files[0].clone())), r#"two files are named "a""#);
        assert!(problem(|c| c.files[0].sha256 = "../x".into()).contains("SHA-256"));
        assert!(
            problem(|c| c.argv.push(vec![b'x'; 1 << 20]))
                .ends_with("takes 1 MiB; the limit is 256 KiB")
        );
    }
}
