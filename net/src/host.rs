//! Who a user is on their own host: their groups, and their token from that host's agent.

use std::{
    ffi::CString,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use clew_proto::{Now, v1::HostToken};
use nix::unistd::{Group, User, getgrouplist};
use prost::Message;
use tokio::{io::AsyncReadExt, net::UnixStream, sync::Mutex, time::timeout};
use tonic::{Code, Status};

/// The agent may have to ask a name service and find the leader.
const PATIENCE: Duration = Duration::from_secs(10);
const ANSWER_BYTES: u64 = 1 << 20;

pub(crate) struct HostIdentity {
    socket: PathBuf,
    /// With when it came, by the wall clock, as that runs on while the host is suspended.
    held: Mutex<Option<(HostToken, u64)>>,
}

impl HostIdentity {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.to_owned(), held: Mutex::default() }
    }

    /// A token with life left in it. `urgent` asks the agent even if the last one has.
    pub async fn current(&self, urgent: bool) -> Result<HostToken, Status> {
        let (mut held, now) = (self.held.lock().await, Now::real().unix_ms);
        let good = held.clone().filter(|(token, since)| now.abs_diff(*since) < token.keep_ms);
        match good {
            Some((token, _)) if !urgent => Ok(token),
            _ => match self.fetch().await {
                Ok(token) => Ok(held.insert((token, now)).0.clone()),
                Err(status) => good.map(|(token, _)| token).ok_or(status),
            },
        }
    }

    async fn fetch(&self) -> Result<HostToken, Status> {
        let answer = timeout(PATIENCE, self.listen()).await.unwrap_or_else(|late| Err(late.into()));
        match answer {
            Ok(answer) if answer.refusal_code == 0 => Ok(answer),
            Ok(answer) => Err(Status::new(Code::from(answer.refusal_code), answer.refusal)),
            Err(error) => Err(Status::unavailable(format!(
                "this host's NodeManager, which says who you are, does not answer at {}: {error}",
                self.socket.display()
            ))),
        }
    }

    async fn listen(&self) -> io::Result<HostToken> {
        let mut bytes = Vec::new();
        UnixStream::connect(&self.socket).await?.take(ANSWER_BYTES).read_to_end(&mut bytes).await?;
        if bytes.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(HostToken::decode(bytes.as_slice())?)
    }
}

/// By this host's name service, the primary group first. It may block.
pub fn groups_of(user: &User) -> nix::Result<Vec<String>> {
    let name = CString::new(user.name.as_str()).expect("it was read from a C string");
    let others = getgrouplist(&name, user.gid)?.into_iter().filter(|&id| id != user.gid);
    let groups = [user.gid].into_iter().chain(others).map(Group::from_gid);
    groups.filter_map(Result::transpose).map(|group| Ok(group?.name)).collect()
}
