//! An app's output as it comes, one JSON object a line. A browser gets only as much as it can show.

use std::{collections::VecDeque, convert::Infallible, mem, time::Duration};

use axum::{
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use clew_client::{Error, Followed, Output, Selection, Stream};
use clew_proto::{
    AppId, Bytes, StepTask, plural,
    v1::{AppStatus, Progress},
};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tokio_stream::wrappers::ReceiverStream;

use crate::{
    Shared,
    problem::{Problem, Result},
    visitor::Visitor,
};

/// Only the end of what has come in this time is sent.
const FLUSH: Duration = Duration::from_millis(200);
const FLUSH_BYTES: usize = 128 << 10;
const FLUSH_PIECES: usize = 500;
/// How often a stream makes sure that its visitor may still read.
const RECHECK: Duration = Duration::from_secs(10);
/// It all passes through the ResourceManager's host, on a connection to each of the app's nodes.
const READ_BYTES: u64 = 256 << 20;
const NODES: usize = 200;
const STREAMS_PER_USER: usize = 8;
const STREAMS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    pub task: Option<u64>,
    /// The number of a workflow's step.
    pub step: Option<u32>,
    pub master: bool,
}

/// The latest output that has not been sent.
#[derive(Default)]
struct Tail {
    /// The app's latest, for the names of a workflow's steps.
    progress: Progress,
    pieces: VecDeque<Piece>,
    /// Of `pieces`.
    bytes: usize,
    /// The bytes that were dropped before `pieces`.
    skipped: u64,
    /// All bytes that have come from the cluster.
    read: u64,
    /// On stdout and on stderr: a task, and the start of a character whose rest it may yet print.
    split: [(u64, Vec<u8>); 2],
}

struct Piece {
    task: Option<u64>,
    kind: &'static str,
    text: String,
}

pub async fn stream(
    State(site): State<Shared>,
    visitor: Visitor,
    Path(app): Path<u64>,
    Query(choice): Query<Choice>,
) -> Result<Response> {
    let seats = [(visitor.claims.user.clone(), STREAMS_PER_USER), (String::new(), STREAMS)]
        .map(|(holder, limit)| site.log_streams.take(holder, limit));
    if seats.iter().any(Option::is_none) {
        let message =
            format!("{STREAMS_PER_USER} logs of a user can be open, and {STREAMS} in all");
        return Err(Problem(StatusCode::TOO_MANY_REQUESTS, message));
    }
    let app = visitor.client.app(AppId(app)).await?;
    let (lines, body) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            () = relay(&visitor, app, choice, &lines) => {}
            () = lines.closed() => {}
        }
        drop(seats);
    });
    let body = Body::from_stream(ReceiverStream::new(body));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

async fn relay(
    visitor: &Visitor,
    status: AppStatus,
    Choice { task, step, master }: Choice,
    lines: &mpsc::Sender<Result<String, Infallible>>,
) {
    let selection = Selection { masters: master, task, follow: true, as_result: false };
    let (app, mut tail, mut warned) = (status.id, Tail::default(), false);
    let failures = status.outcome.into_iter().flat_map(|outcome| outcome.failures);
    let masters = status.attempts.into_iter().map(|attempt| attempt.node);
    let telling = masters.chain(failures.map(|failure| failure.node)).collect();
    let mut follower = visitor.client.follow(AppId(app), selection).narrow(NODES, telling);
    let (mut flush, mut recheck) = (interval(FLUSH), interval(RECHECK));
    flush.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let last_word = loop {
        tokio::select! {
            biased;
            // The follower waits out a cluster with no leader.
            _ = recheck.tick() => if let Err(error @ Error::Refused(_)) = visitor.client.cluster().await {
                break Some(error.to_string());
            },
            // A browser that reads slowly gets a later tail.
            _ = flush.tick(), if !tail.pieces.is_empty() => if let Ok(room) = lines.try_reserve() {
                room.send(Ok(tail.take()));
            },
            followed = follower.next() => match followed {
                Ok(Some(Followed::Status(status))) => {
                    let nodes = status.nodes.len().saturating_sub(status.gathered.len());
                    if nodes > NODES && !mem::replace(&mut warned, true) {
                        tail.note(format!("a page reads from {NODES} nodes; `clew logs {app}` reads from all"));
                    }
                    tail.add(Followed::Status(status));
                }
                Ok(Some(_)) if tail.read > READ_BYTES => {
                    let most = Bytes(READ_BYTES);
                    break Some(format!("a page reads {most}; `clew logs {app}` has the rest"));
                }
                Ok(Some(Followed::Output(Output::Text { task, bytes, .. })))
                    if step.is_some_and(|step| step != StepTask::of(task).step) =>
                {
                    tail.read += bytes.len() as u64;
                }
                Ok(Some(followed)) => tail.add(followed),
                Ok(None) => break None,
                Err(error) => break Some(error.to_string()),
            },
        }
    };
    drop(follower);
    tail.give_up_split(Stream::Stdout);
    tail.give_up_split(Stream::Stderr);
    last_word.into_iter().for_each(|text| tail.note(text));
    lines.send(Ok(tail.take())).await.ok();
}

impl Tail {
    fn add(&mut self, followed: Followed) {
        match followed {
            Followed::Status(status) => self.progress = status.progress.unwrap_or_default(),
            Followed::Output(Output::Text { task, stream, bytes }) => {
                self.text(task, stream, bytes)
            }
            Followed::Output(Output::Cut { task, reason }) => {
                let task = StepTask::describe(task, Some(&self.progress));
                self.note(format!("some output of {task} is missing: {reason}"));
            }
            Followed::Missing { tasks } => {
                self.note(format!("the output of {} is gone", plural(tasks, "task")));
            }
            Followed::Unreadable { node, reason } => {
                self.note(format!("cannot read the output on {node}: {reason}"));
            }
        }
    }

    fn text(&mut self, task: u64, stream: Stream, more: Vec<u8>) {
        self.read += more.len() as u64;
        if self.split[stream as usize].0 != task {
            self.give_up_split(stream);
        }
        let mut bytes = [mem::take(&mut self.split[stream as usize].1), more].concat();
        let unfinished = bytes.split_off(bytes.len() - unfinished_character(&bytes));
        self.split[stream as usize] = (task, unfinished);
        self.output(task, stream, &bytes);
    }

    /// The rest of the character will not come, so its start is shown as one that cannot be read.
    fn give_up_split(&mut self, stream: Stream) {
        let (task, start) = mem::take(&mut self.split[stream as usize]);
        self.output(task, stream, &start);
    }

    fn output(&mut self, task: u64, stream: Stream, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let excess = bytes.len().saturating_sub(FLUSH_BYTES);
        self.skipped += excess as u64;
        let text = String::from_utf8_lossy(&bytes[excess..]).into_owned();
        let kind = if stream == Stream::Stdout { "out" } else { "err" };
        self.push(Piece { task: Some(task), kind, text });
    }

    fn note(&mut self, text: String) {
        self.push(Piece { task: None, kind: "note", text });
    }

    fn push(&mut self, piece: Piece) {
        self.bytes += piece.text.len();
        self.pieces.push_back(piece);
        while self.pieces.len() > if self.bytes > FLUSH_BYTES { 1 } else { FLUSH_PIECES } {
            let dropped = self.pieces.pop_front().map_or(0, |piece| piece.text.len());
            self.bytes -= dropped;
            self.skipped += dropped as u64;
        }
    }

    fn take(&mut self) -> String {
        if self.skipped > 0 {
            let text = format!("{} are left out here", Bytes(mem::take(&mut self.skipped)));
            self.pieces.push_front(Piece { task: None, kind: "note", text });
        }
        self.bytes = 0;
        let label = |index| match (StepTask::of(index), &self.progress) {
            (StepTask { step, task }, progress) if progress.is_workflow() => {
                let step = progress.step(step).map_or(step.to_string(), |it| it.name.clone());
                format!("{step}/{task}")
            }
            _ => index.to_string(),
        };
        let line = |piece: Piece| json!({ "task": piece.task.map(label), "kind": piece.kind, "text": piece.text });
        self.pieces.drain(..).map(|piece| format!("{}\n", line(piece))).collect()
    }
}

/// How many bytes at the end are the start of a character in UTF-8, and not all of it.
fn unfinished_character(bytes: &[u8]) -> usize {
    let end = &bytes[bytes.len().saturating_sub(3)..];
    let invalid = end.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let may_go_on = str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    if may_go_on { invalid.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    fn texts(tail: &mut Tail) -> Vec<String> {
        let text =
            |line| serde_json::from_str::<Value>(line).unwrap()["text"].as_str().unwrap().into();
        tail.take().lines().map(text).collect()
    }

    #[test]
    fn a_flood_leaves_its_end_and_says_what_is_left_out() {
        let mut tail = Tail::default();
        (0..100_000).for_each(|task| tail.text(task, Stream::Stdout, format!("{task}\n").into()));
        let sent = texts(&mut tail);
        assert_eq!((sent.len(), &*sent[FLUSH_PIECES]), (FLUSH_PIECES + 1, "99999\n"));
        tail.text(0, Stream::Stderr, vec![b'x'; FLUSH_BYTES + 1024]);
        assert_eq!(texts(&mut tail), ["1 KiB are left out here".into(), "x".repeat(FLUSH_BYTES)]);
    }

    #[test]
    fn output_that_is_not_utf8_stays_with_its_task_and_spoils_no_other_character() {
        let mut tail = Tail::default();
        // The first task ends in Latin-1, and the second one's byte would complete the character.
        tail.text(0, Stream::Stdout, b"a\xc3".into());
        tail.text(1, Stream::Stdout, b"\xa9b\n".into());
        assert_eq!(texts(&mut tail), ["a", "\u{fffd}", "\u{fffd}b\n"]);
        tail.text(1, Stream::Stdout, b"\xff \xc3".into());
        tail.text(1, Stream::Stdout, b"\xa9".into());
        assert_eq!(texts(&mut tail).concat(), "\u{fffd} \u{e9}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn characters_survive_any_split(text in "\\PC{0,40}", size in 1..6usize) {
            let mut tail = Tail::default();
            text.as_bytes().chunks(size).for_each(|part| tail.text(0, Stream::Stdout, part.into()));
            prop_assert_eq!(texts(&mut tail).concat(), text);
        }
    }
}
