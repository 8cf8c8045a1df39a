//! A connection as frames: a 32-bit length, then messages that each have a varint's.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::seal::Seal;
use crate::{
    fault::Fault,
    wire::{RequestHeader, ResponseHeader, Sasl, response_header::Status, sasl::State},
};

pub const VERSION: u8 = 9;
pub const SASL_CALL: i32 = -33;
/// Of a frame from a client that has proved nothing.
const STRANGERS_BYTES: usize = 8 << 10;
const CALL_BYTES: usize = 4 << 20;
/// Under the 64 KiB that a client takes in one sealed message.
const SEALED_BYTES: usize = 60 << 10;

pub struct Frames<S> {
    pub stream: BufReader<S>,
    /// Once it is set, the frames travel in sealed pieces inside others.
    pub seal: Option<Seal>,
    unsealed: BytesMut,
}

/// Why a connection ends.
#[derive(Debug)]
pub enum End {
    Closed,
    Refused(Fault),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Refused(fault)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Frames<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: BufReader::new(stream), seal: None, unsealed: BytesMut::new() }
    }

    pub async fn read(&mut self) -> Result<Bytes, End> {
        let Some(seal) = &mut self.seal else {
            return read(&mut self.stream, STRANGERS_BYTES).await;
        };
        loop {
            if let Some(length) = self.unsealed.first_chunk().copied().map(u32::from_be_bytes)
                && let end = 4 + bounded(length, CALL_BYTES)?
                && self.unsealed.len() >= end
            {
                return Ok(self.unsealed.split_to(end).freeze().slice(4..));
            }
            let sasl = sasl(read(&mut self.stream, CALL_BYTES).await?, State::Wrap)?;
            let piece = seal.unwrap(sasl.token);
            self.unsealed
                .extend(piece.ok_or_else(|| Fault::garbled("a sealed message is damaged"))?);
        }
    }

    pub async fn write(&mut self, header: &ResponseHeader, body: Option<&[u8]>) -> io::Result<()> {
        let mut bytes = frame(header, body);
        if let Some(seal) = &mut self.seal {
            let wrap = |piece| {
                let sasl = Sasl {
                    state: Some(State::Wrap.into()),
                    token: seal.wrap(piece),
                    offers: vec![],
                };
                frame(&success(SASL_CALL), Some(&sasl.encode_to_vec()))
            };
            bytes = bytes.chunks(SEALED_BYTES).flat_map(wrap).collect();
        }
        self.stream.write_all(&bytes).await
    }
}

pub fn success(call: i32) -> ResponseHeader {
    let (call, status) = (Some(call as u32), Some(Status::Success.into()));
    ResponseHeader { call, status, version: VERSION.into(), ..ResponseHeader::default() }
}

/// Takes the next message off a frame.
pub fn take<M: Message + Default>(frame: &mut Bytes) -> Result<M, Fault> {
    Ok(M::decode_length_delimited(frame)?)
}

/// Takes the next message off a frame, as it is.
pub fn take_bytes(frame: &mut Bytes) -> Result<Bytes, Fault> {
    let length = prost::decode_length_delimiter(&mut *frame)?;
    let whole = length <= frame.remaining();
    whole.then(|| frame.split_to(length)).ok_or_else(|| Fault::garbled("a message is cut short"))
}

pub fn sasl(mut frame: Bytes, expected: State) -> Result<Sasl, Fault> {
    let header: RequestHeader = take(&mut frame)?;
    let sasl = (header.call == SASL_CALL).then(|| take::<Sasl>(&mut frame)).transpose()?;
    sasl.filter(|sasl| sasl.state == Some(expected.into()))
        .ok_or_else(|| Fault::garbled(format!("SASL's {} was expected", expected.as_str_name())))
}

pub fn frame(header: &impl Message, body: Option<&[u8]>) -> Vec<u8> {
    let mut content = header.encode_length_delimited_to_vec();
    if let Some(body) = body {
        prost::encode_length_delimiter(body.len(), &mut content).expect("a Vec grows");
        content.extend(body);
    }
    [&(content.len() as u32).to_be_bytes()[..], &content].concat()
}

async fn read(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> Result<Bytes, End> {
    let (length, mut bytes) = (bounded(stream.read_u32().await?, limit)?, Vec::new());
    // The buffer grows with what comes, and not with what is announced.
    stream.take(length as u64).read_to_end(&mut bytes).await?;
    if bytes.len() == length { Ok(bytes.into()) } else { Err(End::Closed) }
}

fn bounded(length: u32, limit: usize) -> Result<usize, Fault> {
    let within = clew_proto::limits::require_size("the frame", length as usize, limit);
    within.map(|()| length as usize).map_err(|invalid| Fault::garbled(invalid.0))
}
