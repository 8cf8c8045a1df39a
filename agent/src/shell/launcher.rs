//! The connection to the launcher, and starting one when none answers.

use std::{
    convert::Infallible,
    ffi::OsString,
    io, mem,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use clew_launcher::layout;
use clew_proto::v1::{LauncherEvent, LauncherOrder, launcher_order::Order};
use prost::Message;
use tokio::{
    io::AsyncWriteExt,
    net::{
        UnixStream,
        unix::{ReadHalf, WriteHalf},
    },
    process::{Child, Command},
    sync::mpsc,
    time::sleep,
};
use tokio_stream::StreamExt;
use tokio_util::codec::LengthDelimitedCodec;
use tracing::{info, warn};

use super::{Inbox, Input};
use crate::{Error, node::Event};

/// A new launcher's socket gives no sign that it is there, so it is tried at growing intervals.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// After losing a launcher, which may still be on its way out.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// After failing to start another.
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// Far above the largest event, as the launcher sends a long ledger in parts.
const FRAME_BYTES: usize = 64 << 20;

/// Gathers orders, so that a batch of them costs one write.
pub(super) struct Outbox {
    frames: Vec<u8>,
    /// Unbounded, as the core bounds the tasks that a container may have waiting.
    writer: mpsc::UnboundedSender<Vec<u8>>,
}

impl Outbox {
    pub fn push(&mut self, order: Order) {
        let order = LauncherOrder { order: Some(order) };
        self.frames.extend((order.encoded_len() as u32).to_be_bytes());
        order.encode(&mut self.frames).expect("a Vec grows");
    }

    pub fn flush(&mut self) {
        if !self.frames.is_empty() {
            self.writer.send(mem::take(&mut self.frames)).ok();
        }
    }
}

/// Fails only if the first launcher cannot be had, which is most likely a fault in the config.
pub(super) async fn attend(
    dir: PathBuf,
    command: Option<Vec<OsString>>,
    inbox: Inbox,
) -> Result<(), Error> {
    let mut socket = reach(&dir, command.as_deref()).await?;
    loop {
        let Err(error) = converse(socket, &inbox).await;
        warn!("lost the launcher: {error}");
        inbox.send(Event::LauncherLost).await;
        sleep(RETRY_PAUSE).await;
        socket = loop {
            match reach(&dir, command.as_deref()).await {
                Ok(socket) => break socket,
                Err(error) => warn!(error = &error as &dyn std::error::Error, "no launcher"),
            }
            sleep(RESTART_PAUSE).await;
        };
    }
}

async fn reach(dir: &Path, command: Option<&[OsString]>) -> Result<UnixStream, Error> {
    let absence = match connect(dir) {
        Ok(socket) => return Ok(socket),
        Err(error) => error,
    };
    let Some(command) = command else {
        info!("waiting for the launcher at {}: {absence}", layout::socket(dir).display());
        return Ok(await_socket(dir).await);
    };
    let mut child = start(command).map_err(Error::Launcher)?;
    let mut reaper = tokio::spawn(async move { child.wait().await });
    tokio::select! {
        socket = await_socket(dir) => Ok(socket),
        Ok(status) = &mut reaper => {
            // It also ends at once if another launcher has just taken the directory.
            connect(dir).map_err(|_| status.map_or_else(Error::Launcher, Error::LauncherEnded))
        }
    }
}

fn connect(dir: &Path) -> io::Result<UnixStream> {
    let socket = layout::connect(dir)?;
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

async fn await_socket(dir: &Path) -> UnixStream {
    let mut pause = FIRST_PAUSE;
    loop {
        sleep(pause).await;
        if let Ok(socket) = connect(dir) {
            return socket;
        }
        pause = LONGEST_PAUSE.min(pause + pause / 4);
    }
}

/// In a session of its own, so that no signal meant for the NodeManager's group reaches it.
fn start(command: &[OsString]) -> io::Result<Child> {
    let (program, args) = command.split_first().ok_or(io::Error::other("its command is empty"))?;
    let mut command = Command::new(program);
    command.args(args).stdin(Stdio::null()).stdout(Stdio::null());
    clew_launcher::in_new_session(command.as_std_mut());
    command.spawn()
}

async fn converse(mut socket: UnixStream, inbox: &Inbox) -> io::Result<Infallible> {
    let (writer, batches) = mpsc::unbounded_channel();
    inbox.input(Input::Launcher(Outbox { frames: Vec::new(), writer })).await;
    let (from, to) = socket.split();
    let Err(error) = tokio::try_join!(listen(from, inbox), speak(to, batches));
    Err(error)
}

async fn listen(socket: ReadHalf<'_>, inbox: &Inbox) -> io::Result<Infallible> {
    let mut frames = LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES).new_read(socket);
    while let Some(frame) = frames.next().await {
        // An event that a newer launcher has added decodes as none.
        if let Some(event) = LauncherEvent::decode(frame?)?.event {
            inbox.send(Event::Launcher(event)).await;
        }
    }
    Err(io::Error::other("it closed the connection"))
}

async fn speak(
    mut socket: WriteHalf<'_>,
    mut batches: mpsc::UnboundedReceiver<Vec<u8>>,
) -> io::Result<()> {
    while let Some(frames) = batches.recv().await {
        // A failure shows on the reading side too, but only after the launcher's last outcomes.
        if socket.write_all(&frames).await.is_err() {
            break;
        }
    }
    Ok(())
}
