//! Seeded fuzzing of all that a stranger or a user can send: frames, SASL and tokens.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use tokio::io::{AsyncWriteExt, DuplexStream};

use super::{frames::frame, seal::Seal, *};
use crate::wire::Identifier;

const PASSWORD: &[u8] = b"password";

/// Answers with the request, and counts the calls that reach it.
#[derive(Default)]
struct Echo(AtomicUsize);

impl Service for Echo {
    type Caller = ();

    async fn password(&self, _: &[u8], _: &Claims) -> Result<Vec<u8>, Fault> {
        Ok(PASSWORD.into())
    }

    async fn admit(&self, _: Claims) -> Result<(), Fault> {
        Ok(())
    }

    async fn call(&self, (): &(), call: Call) -> Result<Vec<u8>, Fault> {
        self.0.fetch_add(1, Relaxed);
        Ok(call.request.into())
    }
}

/// Where a conversation is changed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Opening,
    Identifier,
    Password,
    Response,
    Call,
    Sealed,
}

fn sasl_frame(state: State, token: Vec<u8>) -> Vec<u8> {
    let sasl = Sasl { state: Some(state.into()), token, offers: vec![] };
    frame(&RequestHeader { call: SASL_CALL, client: vec![] }, Some(&sasl.encode_to_vec()))
}

async fn next_sasl(stream: &mut DuplexStream) -> Option<Sasl> {
    let mut bytes = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut bytes).await.ok()?;
    let mut frame = Bytes::from(bytes);
    take::<ResponseHeader>(&mut frame).ok().and_then(|_| take(&mut frame).ok())
}

async fn client(
    mut stream: DuplexStream,
    request: &[u8],
    spoil: impl Fn(Stage, Vec<u8>) -> Vec<u8>,
) -> Option<Vec<u8>> {
    let opening = [b"hrpc\x09\0\xDF", &sasl_frame(State::Negotiate, vec![])[..]].concat();
    stream.write_all(&spoil(Stage::Opening, opening)).await.ok()?;
    let offer = next_sasl(&mut stream).await?.offers.pop()?;
    let claims = Some(Claims { user: "owner".into(), ..Claims::default() });
    let identifier = spoil(Stage::Identifier, Identifier { claims }.encode_to_vec());
    let (response, mut seal) =
        digest::answer(&offer.challenge, &identifier, &spoil(Stage::Password, PASSWORD.into()));
    stream
        .write_all(&sasl_frame(State::Initiate, spoil(Stage::Response, response.into())))
        .await
        .ok()?;
    next_sasl(&mut stream).await?;

    let mut content = RequestHeader { call: 1, client: vec![] }.encode_length_delimited_to_vec();
    content.extend(&frame(&MethodHeader::default(), Some(request))[4..]);
    let call = spoil(Stage::Call, [&(content.len() as u32).to_be_bytes()[..], &content].concat());
    for piece in call.chunks(1000) {
        let sealed = spoil(Stage::Sealed, seal.wrap(piece));
        stream.write_all(&sasl_frame(State::Wrap, sealed)).await.ok()?;
    }
    stream.shutdown().await.ok()?;
    let mut answer = Vec::new();
    while let Some(sasl) = next_sasl(&mut stream).await {
        answer.extend(seal.unwrap(sasl.token).unwrap());
    }
    let mut frame = Bytes::copy_from_slice(answer.get(4..)?);
    take::<ResponseHeader>(&mut frame).unwrap();
    take_bytes(&mut frame).ok().map(Vec::from)
}

/// Gives the answer, and how many calls were served.
fn talk(request: &[u8], spoil: impl Fn(Stage, Vec<u8>) -> Vec<u8>) -> (Option<Vec<u8>>, usize) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let ((near, far), echo, seats) =
        (tokio::io::duplex(1 << 20), Echo::default(), Seats::default());
    let server = converse(far, [127, 0, 0, 1].into(), &echo, &seats);
    // Each side may wait for the other. Nothing else runs, so the client then hangs up.
    let client = async {
        tokio::select! {
            answer = client(near, request, spoil) => answer,
            () = async { for _ in 0..200 { tokio::task::yield_now().await } } => None,
        }
    };
    let (answer, _) = runtime.unwrap().block_on(async { tokio::join!(client, server) });
    (answer, echo.0.into_inner())
}

#[test]
fn a_large_call_and_its_answer_span_many_sealed_pieces() {
    let request = Vec::from_iter((0..70_000_u32).map(|n| n as u8));
    assert_eq!(talk(&request, |_, bytes| bytes), (Some(request), 1));
}

#[test]
fn a_sealed_message_is_good_once_and_in_one_direction() {
    let (mut client, mut server) = (Seal::client(&[7; 16]), Seal::server(&[7; 16]));
    let sealed = client.wrap(b"a call");
    assert_eq!(server.unwrap(sealed.clone()).unwrap(), b"a call");
    assert_eq!((server.unwrap(sealed.clone()), client.unwrap(sealed)), (None, None));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("CLEW_CASES").map_or(2000, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_change_to_a_conversation_crashes_or_hangs_the_server_or_passes_for_the_password(
        stage in prop::sample::select(
            &[Stage::Opening, Stage::Identifier, Stage::Password, Stage::Response, Stage::Call, Stage::Sealed][..]
        ),
        edits in vec((any::<Index>(), 0..4_usize, vec(any::<u8>(), 0..4)), 1..4),
    ) {
        let changed = std::cell::Cell::new(false);
        let (_, served) = talk(b"request", |at, bytes| {
            let mut spoilt = bytes.clone();
            for (place, cut, put) in edits.iter().filter(|_| at == stage) {
                let start = place.index(spoilt.len() + 1);
                spoilt.splice(start..spoilt.len().min(start + cut), put.iter().copied());
            }
            changed.set(changed.get() || spoilt != bytes);
            spoilt
        });
        match stage {
            _ if !changed.get() => prop_assert_eq!(served, 1),
            Stage::Password | Stage::Sealed => prop_assert_eq!(served, 0),
            _ => prop_assert!(served <= 1),
        }
    }
}
