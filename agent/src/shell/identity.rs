//! The Unix socket at which a user of this host gets a token for whoever the kernel says they are.
//!
//! It reads nothing from its callers, so there is nothing that they could claim.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use clew_net::{ACCEPT_PAUSE, Leader, Seats, describe, groups_of, is_transient};
use clew_proto::v1::{HostToken, HostUser, trust_client::TrustClient};
use nix::unistd::User;
use prost::Message;
use tokio::{
    io::AsyncWriteExt,
    net::{UnixListener, UnixStream},
    sync::OnceCell,
    time::{Instant, sleep, timeout},
};
use tonic::Status;

use crate::{Error, blocking};

/// Callers of one uid that may wait at once. Any more are hung up on, and try again.
const WAITING_PER_USER: usize = 256;
/// For a caller to be answered and to read that.
const PATIENCE: Duration = Duration::from_secs(8);
/// A token is handed out for this part of the time that it may be kept, so that a change of groups
/// soon counts and every caller gets a token with most of its life left.
const REUSE_DIVISOR: u32 = 5;
/// So that callers in a loop cannot spend the node's share of the leader.
const REFUSAL_REUSE: Duration = Duration::from_millis(200);

/// An answer, and until when it is given.
type Answer = OnceCell<(HostToken, Instant)>;

pub(super) fn listen(path: &Path) -> Result<UnixListener, Error> {
    let bind = || {
        // The last NodeManager's.
        fs::remove_file(path).ok();
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
    };
    bind().map_err(|error| Error::Socket(path.to_owned(), error))
}

pub(super) async fn serve(listener: UnixListener, leader: Leader) -> ! {
    let (seats, mut answers) = (Seats::default(), HashMap::<u32, Arc<Answer>>::new());
    loop {
        let Ok((mut stream, uid)) = accept(&listener).await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Some(seat) = seats.take(uid.to_string(), WAITING_PER_USER) else { continue };
        answers.retain(|_, answer| answer.get().is_none_or(|(_, until)| Instant::now() < *until));
        let (answer, leader) = (answers.entry(uid).or_default().clone(), leader.clone());
        tokio::spawn(timeout(PATIENCE, async move {
            let (token, _) = answer.get_or_init(|| fetch(uid, &leader)).await;
            let token = HostToken { resourcemanagers: leader.addresses(), ..token.clone() };
            stream.write_all(&token.encode_to_vec()).await.ok();
            drop(seat);
        }));
    }
}

async fn accept(listener: &UnixListener) -> io::Result<(UnixStream, u32)> {
    let (stream, _) = listener.accept().await?;
    stream.peer_cred().map(|peer| (stream, peer.uid()))
}

async fn fetch(uid: u32, leader: &Leader) -> (HostToken, Instant) {
    let (token, reuse) = match vouch(uid, leader).await {
        Ok(token) => {
            let reuse = Duration::from_millis(token.keep_ms) / REUSE_DIVISOR;
            (token, reuse)
        }
        Err(status) => {
            let code = if is_transient(&status) { tonic::Code::Unavailable } else { status.code() };
            let (refusal_code, refusal) = (code.into(), describe(&status));
            (HostToken { refusal_code, refusal, ..HostToken::default() }, REFUSAL_REUSE)
        }
    };
    (token, Instant::now() + reuse)
}

async fn vouch(uid: u32, leader: &Leader) -> Result<HostToken, Status> {
    let user = blocking(move || look_up(uid)).await;
    let user =
        user.map_err(|error| Status::unavailable(format!("cannot look up uid {uid}: {error}")))?;
    let user = user
        .ok_or_else(|| Status::unauthenticated(format!("uid {uid} has no account on this host")))?;
    // The caller has the patience.
    let call = leader
        .call(Duration::ZERO, |link| async { TrustClient::new(link).vouch(user.clone()).await });
    Ok(call.await?.into_inner())
}

fn look_up(uid: u32) -> nix::Result<Option<HostUser>> {
    let Some(user) = User::from_uid(uid.into())? else { return Ok(None) };
    Ok(Some(HostUser { groups: groups_of(&user)?, name: user.name, uid }))
}
