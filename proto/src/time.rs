//! Time as the cores see it. They are handed it, and never read a clock.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Never runs backwards. Every deadline is on this clock.
    pub uptime: Duration,
    /// May jump, so it only dates what people read.
    pub unix_ms: u64,
}

impl Now {
    /// The host's clocks.
    pub fn real() -> Self {
        let uptime =
            clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock").into();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { uptime, unix_ms: since_1970.as_millis() as u64 }
    }

    /// Both clocks, `span` later.
    #[must_use]
    pub fn after(self, span: Duration) -> Self {
        Self { uptime: self.uptime + span, unix_ms: self.unix_ms + span.as_millis() as u64 }
    }
}
