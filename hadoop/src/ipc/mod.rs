//! A server of Hadoop's IPC. It takes a token, and never a name, as proof of who is calling.

mod digest;
mod frames;
mod seal;
#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use clew_net::{Audit, Deed, Seat, Seats};
use clew_proto::{Now, v1::Claims};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpListener,
    time::timeout,
};

use self::{
    digest::{Challenge, REALM},
    frames::{End, Frames, SASL_CALL, VERSION, success, take, take_bytes},
};
use crate::{
    fault::Fault,
    tokens,
    wire::{
        MethodHeader, RequestHeader, ResponseHeader, Sasl,
        response_header::{Detail, Status},
        sasl::{Offer, State},
    },
};

const HANDSHAKE: Duration = Duration::from_secs(10);
/// For the next call, or for a client to read its answer.
const IDLE: Duration = Duration::from_mins(5);
/// Of one address until they prove who they are, and then of one user.
const CONNECTIONS: usize = 1024;
const MASTERS_CONNECTIONS: usize = 128;
/// Of a gateway's `refusals.log`, with its older files.
pub const AUDIT_BYTES: u64 = 16 << 20;
/// In a connection's preamble: Hadoop's `AuthProtocol.SASL`, which is -33.
const SASL_AUTH: u8 = 0xDF;
const PROTOCOLS: &str = "org.apache.hadoop.yarn.api.";

pub trait Service: Send + Sync + 'static {
    type Caller: Send + Sync;

    /// The password of the token with this identifier, whoever may have made it up.
    fn password(
        &self,
        identifier: &[u8],
        claims: &Claims,
    ) -> impl Future<Output = Result<Vec<u8>, Fault>> + Send;

    /// Called once a connection has proved its claims.
    fn admit(&self, claims: Claims) -> impl Future<Output = Result<Self::Caller, Fault>> + Send;

    fn call(
        &self,
        caller: &Self::Caller,
        call: Call,
    ) -> impl Future<Output = Result<Vec<u8>, Fault>> + Send;
}

pub struct Call {
    /// As in "ApplicationClientProtocolPB".
    pub protocol: String,
    pub method: String,
    request: Bytes,
}

impl Call {
    /// Decodes the request for `serve`, and encodes what that gives.
    pub async fn answer<Q: Message + Default, A: Message, F>(
        &self,
        serve: impl FnOnce(Q) -> F,
    ) -> Result<Vec<u8>, Fault>
    where
        F: Future<Output = Result<A, Fault>>,
    {
        Ok(serve(Q::decode(self.request.clone())?).await?.encode_to_vec())
    }

    pub fn unknown(&self) -> Fault {
        Fault::unsupported(&format!("{:.100} of {:.100}", self.method, self.protocol))
    }
}

pub async fn serve<S: Service>(listener: TcpListener, service: Arc<S>, audit: Audit) -> ! {
    let seats = Seats::default();
    loop {
        let (stream, peer) = clew_net::accept(&listener).await;
        let (service, seats, audit) = (service.clone(), seats.clone(), audit.clone());
        tokio::spawn(async move {
            if let Some(fault) = converse(stream, peer.ip(), &*service, &seats).await {
                let deed =
                    Deed { who: "", from: peer.ip(), action: "speak Hadoop's IPC", object: "" };
                audit.refused(&deed, &tonic::Status::unauthenticated(fault.message));
            }
        });
    }
}

/// Serves one connection, and gives the refusal that ended it, if one did.
async fn converse<S: Service>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    from: IpAddr,
    service: &S,
    seats: &Seats,
) -> Option<Fault> {
    let as_stranger = seats.take(from.to_string(), CONNECTIONS)?;
    let mut frames = Frames::new(stream);
    let end = match timeout(HANDSHAKE, greet(&mut frames, service, seats)).await.ok()? {
        Ok((caller, _seat)) => {
            drop(as_stranger);
            loop {
                if let Err(end) =
                    timeout(IDLE, serve_call(&mut frames, service, &caller)).await.ok()?
                {
                    break end;
                }
            }
        }
        Err(end) => end,
    };
    let End::Refused(fault) = end else { return None };
    let detail =
        if fault.detail == Detail::Application { Detail::Unauthorized } else { fault.detail };
    let farewell = async {
        frames.write(&failure(-1, Status::Fatal, Fault { detail, ..fault.clone() }), None).await?;
        // Closing with its call unread would reset the connection, and lose it the reason.
        tokio::io::copy(&mut frames.stream, &mut tokio::io::sink()).await
    };
    timeout(Duration::from_secs(1), farewell).await.ok();
    Some(fault)
}

/// Takes a connection through SASL, and seals it. The seat counts it against its caller's limit.
async fn greet<S: Service>(
    frames: &mut Frames<impl AsyncRead + AsyncWrite + Unpin>,
    service: &S,
    seats: &Seats,
) -> Result<(S::Caller, Seat), End> {
    let mut preamble = [0; 7];
    frames.stream.read_exact(&mut preamble).await?;
    match preamble {
        [b'h', b'r', b'p', b'c', VERSION, _, SASL_AUTH] => {}
        [b'h', b'r', b'p', b'c', VERSION, ..] => {
            Err(Fault::denied(r#"clew needs a token; run: eval "$(clew hadoop-env)""#))?
        }
        _ => Err(Fault::garbled("this port speaks version 9 of Hadoop's IPC"))?,
    }
    frames::sasl(frames.read().await?, State::Negotiate)?;
    let challenge = Challenge::new(clew_net::random());
    let offer = Offer {
        method: "TOKEN".into(),
        mechanism: "DIGEST-MD5".into(),
        protocol: Some(String::new()),
        server: REALM.into(),
        challenge: challenge.text().into(),
    };
    let offer = Sasl { state: Some(State::Negotiate.into()), token: vec![], offers: vec![offer] };
    frames.write(&success(SASL_CALL), Some(&offer.encode_to_vec())).await?;

    let response = challenge.read(&frames::sasl(frames.read().await?, State::Initiate)?.token)?;
    let claims = tokens::claims(&response.identifier)?;
    let password = service.password(&response.identifier, &claims).await?;
    let forged = || Fault::bad_token("this cluster did not issue the token");
    let (proof, seal) = response.verify(&password).ok_or_else(forged)?;
    if claims.expires_ms.is_some_and(|expiry| expiry <= Now::real().unix_ms) {
        Err(Fault::bad_token("the token has expired"))?;
    }
    // By app, so that the token of one that has ended cannot crowd out its user's others.
    let (holder, limit) = match claims.attempt {
        Some(of) => (format!("the master of app {}", of.app), MASTERS_CONNECTIONS),
        None => (format!("user {}", claims.user), CONNECTIONS),
    };
    let crowded = Fault::not_ready(format!("{holder} has {limit} connections open here"));
    let caller = service.admit(claims).await?;
    let seat = seats.take(holder, limit).ok_or(crowded)?;
    let done = Sasl { state: Some(State::Success.into()), token: proof.into(), offers: vec![] };
    frames.write(&success(SASL_CALL), Some(&done.encode_to_vec())).await?;
    frames.seal = Some(seal);
    Ok((caller, seat))
}

async fn serve_call<S: Service>(
    frames: &mut Frames<impl AsyncRead + AsyncWrite + Unpin>,
    service: &S,
    caller: &S::Caller,
) -> Result<(), End> {
    let (id, client, mut frame) = loop {
        let mut frame = frames.read().await?;
        let RequestHeader { call, client } = take(&mut frame)?;
        // Else it is a ping, or the connection's context, whose user's name proves nothing.
        if call >= 0 {
            break (call, client, frame);
        }
    };
    let MethodHeader { method, protocol } = take(&mut frame)?;
    let protocol = protocol.trim_start_matches(PROTOCOLS).to_owned();
    let call = Call { protocol, method, request: take_bytes(&mut frame)? };
    let (header, body) = match service.call(caller, call).await {
        Ok(body) => (success(id), Some(body)),
        Err(fault) if fault.detail == Detail::Unauthorized => return Err(fault.into()),
        Err(fault) => (failure(id, Status::Error, fault), None),
    };
    Ok(frames.write(&ResponseHeader { client, ..header }, body.as_deref()).await?)
}

fn failure(call: i32, status: Status, fault: Fault) -> ResponseHeader {
    let Fault { class, message, detail } = fault;
    ResponseHeader {
        status: Some(status.into()),
        class,
        message,
        detail: detail.into(),
        ..success(call)
    }
}
