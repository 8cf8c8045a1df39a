//! `clew logs`, and the printing of tasks' output.

use std::{
    io::{self, IsTerminal, Write},
    mem,
};

use anyhow::{Result, ensure};
use clew_client::{Followed, Output, Selection, Stream};
use clew_proto::{AppId, plural};
use indicatif::ProgressBar;

use crate::{Code, view};

/// Output is written in pieces of about this size, or as soon as no more is at hand.
const BATCH_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "ID")]
    app: AppId,
    /// Go on printing until the app ends
    #[arg(long, short)]
    follow: bool,
    /// Only this task's output
    #[arg(long, value_name = "INDEX")]
    task: Option<u64>,
    /// The masters' output and not the tasks'
    #[arg(long, conflicts_with = "task")]
    master: bool,
    /// Start each line with its task's index
    #[arg(long)]
    label: bool,
}

/// Writes tasks' stdout and stderr to our own, byte for byte.
pub struct Printer {
    label: bool,
    bar: ProgressBar,
    batch: Vec<(Stream, Vec<u8>)>,
    batch_bytes: usize,
    /// The task whose labelled line is unfinished, on stdout and on stderr.
    mid_line: [Option<u64>; 2],
    whole: bool,
}

pub async fn main(args: Args) -> Result<Code> {
    let selection =
        Selection { masters: args.master, task: args.task, follow: args.follow, as_result: false };
    let mut follower = crate::connect()?.follow(args.app, selection);
    let mut printer = Printer::new(args.label, ProgressBar::hidden());
    while let Some(followed) = follower.next().await? {
        if let (Followed::Status(status), Some(task)) = (&followed, args.task) {
            let total = status.progress.as_ref().map_or(0, |progress| progress.total);
            ensure!(
                total == 0 || task < total,
                "app {} has {}, from 0",
                args.app,
                plural(total, "task")
            );
        }
        printer.print(followed, follower.has_output()).await?;
    }
    Ok(Code::from(!printer.is_whole()))
}

impl Printer {
    pub fn new(label: bool, bar: ProgressBar) -> Self {
        Self { label, bar, batch: Vec::new(), batch_bytes: 0, mid_line: [None; 2], whole: true }
    }

    /// No output is known to be missing.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub async fn print(&mut self, followed: Followed, more_at_hand: bool) -> io::Result<()> {
        match followed {
            Followed::Status(_) => {}
            Followed::Output(Output::Text { task, stream, bytes }) if self.label => {
                self.labelled(task, stream, &bytes)
            }
            Followed::Output(Output::Text { stream, bytes, .. }) => self.add(stream, &bytes),
            Followed::Output(Output::Cut { task, reason }) => {
                self.missing(format!("some output of task {task} is missing: {reason}"))
            }
            Followed::Missing { tasks } => self.missing(format!(
                "the output of {} is missing: a node's disk was full, or its logs are gone",
                plural(tasks, "task")
            )),
            Followed::Unreadable { node, reason } => {
                self.missing(format!("cannot read the output on {node}: {reason}"))
            }
        }
        if self.batch.is_empty() || (more_at_hand && self.batch_bytes < BATCH_BYTES) {
            return Ok(());
        }
        // A slow reader must not hold up the connections, nor Ctrl-C.
        let (batch, bar) = (mem::take(&mut self.batch), self.bar.clone());
        self.batch_bytes = 0;
        tokio::task::spawn_blocking(move || {
            batch.iter().try_for_each(|(stream, bytes)| write(*stream, bytes, &bar))
        })
        .await?
    }

    fn labelled(&mut self, task: u64, stream: Stream, bytes: &[u8]) {
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match mem::replace(
                &mut self.mid_line[stream as usize],
                Some(task).filter(|_| !line.ends_with(b"\n")),
            ) {
                Some(same) if same == task => {}
                Some(_) => self.add(stream, format!("\n{task}: ").as_bytes()),
                None => self.add(stream, format!("{task}: ").as_bytes()),
            }
            self.add(stream, line);
        }
    }

    fn missing(&mut self, text: String) {
        self.whole = false;
        self.add(Stream::Stderr, format!("clew: {}\n", view::plain(&text)).as_bytes());
    }

    fn add(&mut self, stream: Stream, bytes: &[u8]) {
        self.batch_bytes += bytes.len();
        match self.batch.last_mut() {
            Some((last, piece)) if *last == stream => piece.extend_from_slice(bytes),
            _ => self.batch.push((stream, bytes.to_vec())),
        }
    }
}

fn write(stream: Stream, bytes: &[u8], bar: &ProgressBar) -> io::Result<()> {
    let stdout = || io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    match stream {
        Stream::Stdout if bar.is_hidden() || !io::stdout().is_terminal() => stdout(),
        Stream::Stdout => bar.suspend(stdout),
        Stream::Stderr if bar.is_hidden() => io::stderr().write_all(bytes),
        Stream::Stderr => bar.suspend(|| io::stderr().write_all(bytes)),
    }
}
