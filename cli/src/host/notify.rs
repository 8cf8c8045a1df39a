//! What a daemon tells systemd: its state, that it lives, and its log.

use std::{convert::Infallible, fmt, future::pending};

use clew_launcher::Pulse;
use sd_notify::NotifyState;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

/// The status of a NodeManager that a leader has welcomed.
pub const JOINED: &str = "joined the cluster";

pub fn tell(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// What the unit's `WatchdogSec=` asks for.
pub fn pulse() -> Option<Pulse> {
    let limit = sd_notify::watchdog_enabled()?;
    Some(Pulse { interval: limit / 4, beat: || tell(&[NotifyState::Watchdog]) })
}

/// A daemon's core runs on the thread that awaits this, and waits for nothing but its next input.
/// So the beats go on exactly as long as the core's loop turns.
pub async fn feed_watchdog() -> Infallible {
    let Some(pulse) = pulse() else { return pending().await };
    loop {
        (pulse.beat)();
        tokio::time::sleep(pulse.interval).await;
    }
}

/// One line for each event, led by its priority. The journal adds the time.
pub struct JournalLines;

impl<S, N> FormatEvent<S, N> for JournalLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        // A second line would be an entry of its own, with a priority of its author's choosing.
        writeln!(out, "<{priority}>{}", text.replace(['\n', '\r', '\0'], " "))
    }
}
