//! `clew top`.

mod screen;
mod terminal;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, ensure};
use clew_client::Client;
use signal_hook::consts::SIGWINCH;
use tokio::time::{Instant, sleep};

use self::{
    screen::{Screen, Snapshot},
    terminal::{Key, Terminal},
};
use crate::{Code, signals::Interrupts, view};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// A pause is at least this many times as long as the leader took, so that watching a large or busy
/// cluster adds little to its load; up to the longest pause.
const REST: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "If its input or output is not a terminal, it prints everything once.")]
pub struct Args {
    /// Between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
}

pub async fn main(Args { interval }: Args) -> Result<Code> {
    ensure!(interval >= SHORTEST_INTERVAL, "--interval must be at least {SHORTEST_INTERVAL:?}");
    let (client, mut screen) = (crate::connect()?, Screen::default());
    let mut snapshot = Snapshot::take(&client).await?;
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        let lines = screen.lines(&snapshot, usize::MAX).into_iter();
        let spaced = lines.map(|it| format!("{}{}\n", if it.heading { "\n" } else { "" }, it.text));
        return view::print(&spaced.collect::<String>()).map(|()| 0);
    }

    let (mut interrupts, mut resizes) = (Interrupts::of_terminal()?, Interrupts::of(&[SIGWINCH])?);
    let (mut terminal, mut trouble) = (Terminal::take()?, None);
    let mut update = Box::pin(take_after(interval, &client));
    loop {
        let (rows, columns) = terminal.size();
        terminal.draw(&screen.fill(&snapshot, trouble.as_deref(), rows), columns)?;
        tokio::select! {
            key = terminal.keys.recv() => match key {
                None | Some(Key::Quit) => return Ok(0),
                Some(key) => screen.press(key),
            },
            code = interrupts.next() => return Ok(code),
            _ = resizes.next() => {}
            (taken, took) = &mut update => {
                trouble = taken.map(|new| snapshot = new).err().map(|error| format!("{error:#}"));
                let pause = interval.max(LONGEST_REST.min(took * REST));
                update.set(take_after(pause, &client));
            }
        }
    }
}

/// With the time that it took.
async fn take_after(pause: Duration, client: &Client) -> (Result<Snapshot>, Duration) {
    sleep(pause).await;
    let began = Instant::now();
    (Snapshot::take(client).await, began.elapsed())
}
