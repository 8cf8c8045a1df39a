//! Downloading a file from HDFS or S3.
//!
//! The user names the server, and the libraries that speak to it trust what it says. So they run in a
//! process of their own, which can crash, hang or swell without the agent.

use std::{
    collections::BTreeMap,
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use clew_proto::v1::{File, FileSource};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
    time::timeout,
};

use super::{Fault, arrival::Arrival};

/// With a user's name, it has this program read a [`FileSource`] and print the file.
pub const FETCH_SUBCOMMAND: &str = "fetch-file";

/// At once, for one user.
const DOWNLOADS: usize = 8;
/// A download may take this long, and a second more for each MiB.
const PATIENCE: Duration = Duration::from_mins(5);
const CHUNK_BYTES: u64 = 1 << 20;
const COMPLAINT_BYTES: u64 = 2000;

#[derive(Default)]
pub(super) struct Remote {
    turns: Mutex<BTreeMap<String, Arc<Semaphore>>>,
}

impl Remote {
    /// Gives the size and the SHA-256 of what came. It stops once that is more than `file` states.
    pub async fn download(
        &self,
        user: &str,
        file: &File,
        source: &FileSource,
        path: &Path,
    ) -> Result<(u64, String), Fault> {
        let turns = {
            let mut turns = self.turns.lock().expect("no holder panics");
            turns.entry(user.to_owned()).or_insert_with(|| Semaphore::new(DOWNLOADS).into()).clone()
        };
        let _turn = turns.acquire().await;
        let limit = PATIENCE + Duration::from_secs(file.size_bytes >> 20);
        let late =
            |_| Fault::Store(format!("{} did not come in {} s", source.url, limit.as_secs()));
        timeout(limit, fetch(user, source, file.size_bytes, path)).await.map_err(late)?
    }
}

async fn fetch(
    user: &str,
    source: &FileSource,
    expected: u64,
    path: &Path,
) -> Result<(u64, String), Fault> {
    // The link holds even after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("clew").args([FETCH_SUBCOMMAND, "--", user]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let broken = |error| Fault::Node(format!("cannot run its download: {error}"));
    let mut child =
        tokio::process::Command::from(command).kill_on_drop(true).spawn().map_err(broken)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut stdin), Some(mut stdout), Some(stderr)) = pipes else {
        unreachable!("all are piped")
    };
    stdin.write_all(&source.encode_to_vec()).await.map_err(broken)?;
    drop(stdin);

    let mut arrival = Arrival::create(path, expected).await?;
    while !arrival.is_too_large() {
        let mut chunk = Vec::new();
        if (&mut stdout).take(CHUNK_BYTES).read_to_end(&mut chunk).await.map_err(broken)? == 0 {
            let mut complaint = Vec::new();
            stderr.take(COMPLAINT_BYTES).read_to_end(&mut complaint).await.map_err(broken)?;
            let status = child.wait().await.map_err(broken)?;
            if !status.success() {
                let complaint = String::from_utf8_lossy(&complaint);
                let why = complaint.trim().trim_start_matches("error: ");
                return Err(Fault::Store(format!("{why} ({status})")));
            }
            break;
        }
        arrival = arrival.append(chunk).await?;
    }
    Ok(arrival.finish())
}
