//! `clew logs`, and the printing of tasks' output.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Write},
    mem,
};

use anyhow::{Result, ensure};
use clew_client::{Followed, Output, Selection, Stream};
use clew_proto::{AppId, StepTask, plural};
use indicatif::ProgressBar;

use crate::{Code, view, workflow::find_step};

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
    /// Only the output of this step of a workflow. --task then counts within it
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// The masters' output and not the tasks'
    #[arg(long, conflicts_with_all = ["task", "step"])]
    master: bool,
    /// Start each line with its task's index, and in a workflow its step
    #[arg(long)]
    label: bool,
}

/// Writes tasks' stdout and stderr to our own, byte for byte.
pub struct Printer {
    label: bool,
    /// The names of a workflow's steps, by number.
    steps: BTreeMap<u32, String>,
    bar: ProgressBar,
    batch: Vec<(Stream, Vec<u8>)>,
    batch_bytes: usize,
    /// The task whose labelled line is unfinished, on stdout and on stderr.
    mid_line: [Option<u64>; 2],
    whole: bool,
}

pub async fn main(args: Args) -> Result<Code> {
    let client = crate::connect()?;
    let step = match &args.step {
        Some(name) => Some(find_step(&client, args.app, name, args.task).await?),
        None => None,
    };
    let task = args.task.map(|task| step.map_or(task, |step| StepTask { step, task }.index()));
    let selection = Selection { masters: args.master, task, follow: args.follow, as_result: false };
    let mut follower = client.follow(args.app, selection);
    let mut printer = Printer::new(args.label, ProgressBar::hidden());
    while let Some(followed) = follower.next().await? {
        if let (Followed::Status(status), Some(task)) = (&followed, args.task) {
            let array = status.progress.as_ref().filter(|progress| !progress.is_workflow());
            let total = array.map_or(0, |progress| progress.total);
            ensure!(
                total == 0 || task < total,
                "app {} has {}, from 0",
                args.app,
                plural(total, "task")
            );
        }
        match followed {
            Followed::Output(Output::Text { task, .. } | Output::Cut { task, .. })
                if step.is_some_and(|step| step != StepTask::of(task).step) =>
            {
                printer.flush(follower.has_output()).await?
            }
            followed => printer.print(followed, follower.has_output()).await?,
        }
    }
    Ok(Code::from(!printer.is_whole()))
}

impl Printer {
    pub fn new(label: bool, bar: ProgressBar) -> Self {
        let steps = BTreeMap::new();
        Self {
            label,
            steps,
            bar,
            batch: Vec::new(),
            batch_bytes: 0,
            mid_line: [None; 2],
            whole: true,
        }
    }

    pub fn name_steps<'a>(&mut self, names: impl Iterator<Item = (u32, &'a String)>) {
        self.steps.extend(names.map(|(number, name)| (number, view::plain(name))));
    }

    /// No output is known to be missing.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub async fn print(&mut self, followed: Followed, more_at_hand: bool) -> io::Result<()> {
        match followed {
            Followed::Status(status) => {
                let steps = status.progress.iter().flat_map(|progress| &progress.steps);
                self.name_steps(steps.map(|step| (step.number, &step.name)));
            }
            Followed::Output(Output::Text { task, stream, bytes }) if self.label => {
                self.labelled(task, stream, &bytes)
            }
            Followed::Output(Output::Text { stream, bytes, .. }) => self.add(stream, &bytes),
            Followed::Output(Output::Cut { task, reason }) => {
                let task = self.name(task);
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
        self.flush(more_at_hand).await
    }

    async fn flush(&mut self, more_at_hand: bool) -> io::Result<()> {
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

    /// As in "3", or in a workflow "STEP/3".
    fn name(&self, index: u64) -> String {
        let StepTask { step, task } = StepTask::of(index);
        match self.steps.get(&step) {
            Some(name) => format!("{name}/{task}"),
            None if self.steps.is_empty() => index.to_string(),
            None => format!("{step}/{task}"),
        }
    }

    fn labelled(&mut self, task: u64, stream: Stream, bytes: &[u8]) {
        let name = self.name(task);
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            match mem::replace(
                &mut self.mid_line[stream as usize],
                Some(task).filter(|_| !line.ends_with(b"\n")),
            ) {
                Some(same) if same == task => {}
                Some(_) => self.add(stream, format!("\n{name}: ").as_bytes()),
                None => self.add(stream, format!("{name}: ").as_bytes()),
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
