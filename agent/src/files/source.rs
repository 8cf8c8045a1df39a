//! Downloading a staged file from whichever ResourceManager has it, or from a remote store.

use std::{
    io,
    path::Path,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use clew_net::{Leader, describe};
use clew_proto::v1::{File, FilePart, FileRef, files_client::FilesClient};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, Streaming};

use super::{Fault, arrival::Arrival, remote::Remote};

/// Long enough for a ResourceManager to be restarted.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A ResourceManager that sends nothing for this long is given up.
const STALL: Duration = Duration::from_secs(30);

pub(crate) struct Source {
    cluster: Leader,
    remote: Remote,
    /// One for each address, as any of them may serve a file. They share no connection with the
    /// heartbeats. The one that served the last file comes first.
    servers: Mutex<Vec<(String, Leader)>>,
}

/// Why one ResourceManager did not yield the file.
enum Miss {
    /// Asking it again cannot help.
    Lacks(String),
    Away(String),
    Disk(io::Error),
}

impl From<Status> for Miss {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::NotFound => Self::Lacks("it is not staged".into()),
            _ => Self::Away(describe(&status)),
        }
    }
}

impl Source {
    pub fn new(cluster: Leader) -> Self {
        Self { cluster, remote: Remote::default(), servers: Mutex::default() }
    }

    /// Brought up to date with the cluster's ResourceManagers.
    fn servers(&self) -> MutexGuard<'_, Vec<(String, Leader)>> {
        let (mut servers, addresses) =
            (self.servers.lock().expect("no holder panics"), self.cluster.addresses());
        servers.retain(|(address, _)| addresses.contains(address));
        for address in addresses {
            if servers.iter().all(|(known, _)| *known != address) {
                servers.push((address.clone(), self.cluster.only(address)));
            }
        }
        servers
    }

    /// Writes the file to `path`, and checks its size and SHA-256.
    pub(super) async fn download(&self, user: &str, file: &File, path: &Path) -> Result<(), Fault> {
        if let Some(source) = &file.source {
            let found = self.remote.download(user, file, source, path).await?;
            return compare(file, found).map_err(Fault::File);
        }
        let mut hopes = self.servers().clone();
        let (mut first_miss, mut pause, mut lack) = (None, FIRST_PAUSE, String::new());
        loop {
            let mut troubles = Vec::new();
            for server in std::mem::take(&mut hopes) {
                match transfer(&server.1, user, file, path).await {
                    Ok(()) => {
                        self.servers().sort_by_key(|(address, _)| *address != server.0);
                        return Ok(());
                    }
                    Err(Miss::Lacks(why)) => lack = why,
                    Err(Miss::Away(why)) => {
                        hopes.push(server);
                        troubles.push(why);
                    }
                    Err(Miss::Disk(error)) => return Err(error.into()),
                }
            }
            if hopes.is_empty() {
                return Err(Fault::File(lack));
            }
            if first_miss.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Err(Fault::Node(format!("cannot download it: {}", troubles.join("; "))));
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

async fn transfer(server: &Leader, user: &str, file: &File, path: &Path) -> Result<(), Miss> {
    let request = FileRef { user: user.to_owned(), sha256: file.sha256.clone() };
    let call = server.call(Duration::ZERO, |link| {
        let request = request.clone();
        async move { FilesClient::new(link).get_file(request).await }
    });
    let parts = unless_stalled(call).await?.into_inner();
    compare(file, receive(parts, path, file.size_bytes).await?).map_err(Miss::Lacks)
}

fn compare(file: &File, (size, sha256): (u64, String)) -> Result<(), String> {
    if size != file.size_bytes {
        Err(format!("it does not have the stated size, {} bytes", file.size_bytes))
    } else if sha256 != file.sha256 {
        Err("its content does not match its SHA-256".into())
    } else {
        Ok(())
    }
}

/// Gives the size and the SHA-256 of what came. It stops once that is more than `expected`.
async fn receive(
    mut parts: Streaming<FilePart>,
    path: &Path,
    expected: u64,
) -> Result<(u64, String), Miss> {
    let mut arrival = Arrival::create(path, expected).await.map_err(Miss::Disk)?;
    while !arrival.is_too_large()
        && let Some(part) = unless_stalled(parts.message()).await?
    {
        arrival = arrival.append(part.data).await.map_err(Miss::Disk)?;
    }
    Ok(arrival.finish())
}

async fn unless_stalled<T>(step: impl Future<Output = Result<T, Status>>) -> Result<T, Miss> {
    Ok(timeout(STALL, step).await.map_err(|_| Miss::Away("the download stalled".into()))??)
}
