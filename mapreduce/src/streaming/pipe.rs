//! One of the job's commands, with lines going in and coming out.

use std::{
    env,
    io::{self, BufWriter, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{ChildStderr, ChildStdin, Command, ExitStatus, Stdio},
    thread,
};

use anyhow::{Context as _, Result};
use clew_proto::v1::{Exit, exit::Cause};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::{
    engine::Lines,
    proto::Piece,
    task::{Context, Exited},
};

/// Fewer switches between us and the command than the usual 64 KiB gives.
const PIPE_BYTES: usize = 256 << 10;

pub struct Script {
    context: &'static Context,
    role: &'static str,
    line: String,
}

/// Notes that the command has stopped reading. No other broken pipe may be taken for that.
struct Stdin {
    pipe: ChildStdin,
    closed: bool,
}

impl Script {
    pub fn new(context: &'static Context, role: &'static str, line: String) -> Self {
        Self { context, role, line }
    }

    /// A command may stop reading whenever it likes. Its exit code says whether all is well.
    pub fn run(
        &self,
        piece: Option<&Piece>,
        feed: impl FnOnce(&mut dyn Write) -> Result<()> + Send,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut child = self.command(piece)?.spawn().context("cannot run sh")?;
        let shell = Pid::from_child(&child);
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            unreachable!("all are piped")
        };
        // A user who has used up their pipe memory gets the usual size.
        rustix::pipe::fcntl_setpipe_size(&stdin, PIPE_BYTES).ok();
        rustix::pipe::fcntl_setpipe_size(&stdout, PIPE_BYTES).ok();

        let [fed, heard, taken] = thread::scope(|scope| {
            let feeder = scope.spawn(|| {
                let mut stdin =
                    BufWriter::with_capacity(PIPE_BYTES / 4, Stdin { pipe: stdin, closed: false });
                let fed = feed(&mut stdin).and_then(|()| Ok(stdin.flush()?));
                if stdin.get_ref().closed { Ok(()) } else { fed }
            });
            let listener = scope.spawn(|| self.listen(stderr, shell));
            let mut lines = Lines::new(stdout);
            let taken = (|| {
                while let Some(line) = lines.next()? {
                    take(line)?;
                }
                Ok(())
            })();
            if taken.is_ok() {
                has_exited(shell, WaitIdOptions::empty());
            }
            // What it left in the background would hold the other two pipes open.
            kill_process_group(shell, Signal::KILL).ok();
            let [fed, heard] = [feeder, listener].map(|it| it.join().expect("it does not panic"));
            [fed, heard, taken]
        });
        let status = child.wait()?;
        fed.and(heard).and(taken).and_then(|()| self.judge(status))
    }

    fn command(&self, piece: Option<&Piece>) -> Result<Command> {
        let mut command = Command::new("sh");
        // As in Hadoop, a sent file is found by its name alone.
        let path =
            format!("{}:{}", env::current_dir()?.display(), env::var("PATH").unwrap_or_default());
        command.args(["-c", &self.line]).env("PATH", path).env_remove(crate::CONTACT_VARIABLE);
        for (name, value) in variables(self.context, piece) {
            command.env(name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"), value);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        Ok(command)
    }

    /// Takes the `reporter:` lines, and passes the rest on.
    fn listen(&self, stderr: ChildStderr, shell: Pid) -> Result<()> {
        let (meter, mut lines) = (&self.context.meter, Lines::new(stderr));
        while let Some(line) = lines.next()? {
            let text = String::from_utf8_lossy(line);
            if let Some((group, name, amount)) =
                text.strip_prefix("reporter:counter:").and_then(counter)
            {
                meter.count(group, name, amount)?;
            } else if let Some(status) = text.strip_prefix("reporter:status:") {
                // A heartbeat that outlives its command must not keep the task from timing out.
                if !has_exited(shell, WaitIdOptions::NOHANG) {
                    meter.set_status(status.trim());
                }
            } else {
                io::stderr().write_all(&[line, b"\n"].concat())?;
            }
        }
        Ok(())
    }

    fn judge(&self, status: ExitStatus) -> Result<()> {
        let exit = match status.signal() {
            Some(code) => Exit { code, ..Exit::new(Cause::Signalled, "") },
            None => Exit::exited(status.code().unwrap_or(1)),
        };
        match exit.shell_code() {
            0 => Ok(()),
            code => Err(Exited { code, text: format!("the {} {exit}", self.role) }.into()),
        }
    }
}

impl Write for Stdin {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe
            .write(bytes)
            .inspect_err(|error| self.closed = error.kind() == io::ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Leaves it unreaped, so that its number still stands for its group.
fn has_exited(child: Pid, options: WaitIdOptions) -> bool {
    let options = options | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    !matches!(rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), options)), Ok(None))
}

fn counter(text: &str) -> Option<(&str, &str, i64)> {
    let ((group, rest), (_, amount)) = text.split_once(',').zip(text.rsplit_once(','))?;
    Some((group.trim(), rest.rsplit_once(',')?.0.trim(), amount.trim().parse().ok()?))
}

/// The job's settings, and those that Hadoop gives each task, under their present and their old names.
fn variables(context: &Context, piece: Option<&Piece>) -> Vec<(String, String)> {
    let Context { config, app, number, .. } = context;
    let task = format!("0_{app:04}_{}_{number:06}", if context.is_map { "m" } else { "r" });
    let mut own = vec![
        ("mapreduce.job.id", "mapred.job.id", format!("job_0_{app:04}")),
        ("mapreduce.task.id", "mapred.tip.id", format!("task_{task}")),
        (
            "mapreduce.task.attempt.id",
            "mapred.task.id",
            format!("attempt_{task}_{}", context.earlier_runs),
        ),
        ("mapreduce.task.ismap", "mapred.task.is.map", context.is_map.to_string()),
        ("mapreduce.task.partition", "mapred.task.partition", number.to_string()),
        ("mapreduce.job.maps", "mapred.map.tasks", context.maps.to_string()),
        ("mapreduce.job.reduces", "mapred.reduce.tasks", config.reducers.to_string()),
        ("mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir", config.output.clone()),
    ];
    if let Some(Piece { url, offset, length, .. }) = piece {
        own.push(("mapreduce.map.input.file", "map.input.file", url.clone()));
        own.push(("mapreduce.map.input.start", "map.input.start", offset.to_string()));
        own.push(("mapreduce.map.input.length", "map.input.length", length.to_string()));
    }
    let own = own
        .into_iter()
        .flat_map(|(name, old, value)| [(name.into(), value.clone()), (old.into(), value)]);
    config.settings.clone().into_iter().chain(own).collect()
}
