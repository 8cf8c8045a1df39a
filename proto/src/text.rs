//! Figures in words, the same way in every message and table.

use std::{fmt, time::Duration};

/// A size in binary units, as in "1.5 GiB".
pub struct Bytes(pub u64);

/// Thousandths of a CPU, as in "0.5 CPUs".
pub struct Cpus(pub u64);

/// A time span to two significant units, as in "6m 2s".
pub struct Span(pub Duration);

impl Bytes {
    pub fn mib(mib: u64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }
}

impl Span {
    pub fn ms(ms: u64) -> Self {
        Self(Duration::from_millis(ms))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog(1024);
        let tenths = (self.0 as f64 / 1024f64.powi(power as i32) * 10.0).round();
        write!(
            f,
            "{} {}",
            tenths / 10.0,
            ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize]
        )
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.0 as f64 / 1000.0, if self.0 == 1000 { "" } else { "s" })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        let (major, minor) = match seconds {
            0 => return write!(f, "{}ms", self.0.as_millis()),
            1..10 => return write!(f, "{}s", (self.0.as_millis() / 100) as f64 / 10.0),
            10..60 => return write!(f, "{seconds}s"),
            60..3600 => ((seconds / 60, "m"), (seconds % 60, "s")),
            3600..86400 => ((seconds / 3600, "h"), (seconds % 3600 / 60, "m")),
            _ => ((seconds / 86400, "d"), (seconds % 86400 / 3600, "h")),
        };
        write!(f, "{}{}", major.0, major.1)?;
        if minor.0 > 0 { write!(f, " {}{}", minor.0, minor.1) } else { Ok(()) }
    }
}

/// "1 node", "3 nodes".
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The host of a host:port. An IPv6 address keeps its brackets.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
}

/// Cuts `text` to at most `limit` bytes, and marks the cut.
pub fn clip(text: &mut String, limit: usize) {
    const MARK: &str = "...";
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(MARK.len())));
        text.push_str(MARK);
        text.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        let sizes = [0, 1023, 1536, 64 << 20, u64::MAX].map(|bytes| Bytes(bytes).to_string());
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KiB", "64 MiB", "16 EiB"]);
        assert_eq!(
            [500, 1000, 2000].map(|millis| Cpus(millis).to_string()),
            ["0.5 CPUs", "1 CPU", "2 CPUs"]
        );
        let spans = [7, 1000, 1250, 59_900, 362_000, 7_200_000, 90_000_000]
            .map(|ms| Span::ms(ms).to_string());
        assert_eq!(spans, ["7ms", "1s", "1.2s", "59s", "6m 2s", "2h", "1d 1h"]);
    }

    #[test]
    fn clipping_keeps_characters_whole() {
        let mut text = "ééééé".to_owned();
        clip(&mut text, 8);
        assert_eq!(text, "éé...");
    }
}
