//! `--since` and `--until`.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clew_proto::Now;

#[derive(clap::Args)]
pub struct Period {
    /// From this time: a span ago (2h, 7d), or in UTC a day (2027-01-31) or a moment
    /// (2027-01-31T09:30:00)
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<u64>,
    /// Up to this time, and not including it
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<u64>,
}

impl Period {
    /// In milliseconds since 1970.
    pub fn bounds(&self) -> Result<(Option<u64>, Option<u64>)> {
        let backwards = self.since.zip(self.until).is_some_and(|(since, until)| since >= until);
        ensure!(!backwards, "--since must be earlier than --until");
        Ok((self.since, self.until))
    }
}

fn moment(text: &str) -> Result<u64, String> {
    let text = text.trim();
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(Now::real()
            .unix_ms
            .saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX)));
    }
    let spellings = ["", ":00", "T00:00:00"].map(|rest| text.to_uppercase() + rest);
    let time = spellings.iter().find_map(|time| humantime::parse_rfc3339_weak(time).ok());
    let since_1970 = time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since_1970.map(|span| span.as_millis() as u64).ok_or_else(|| {
        "write a span ago, as in 2h, or a time in UTC, as in 2027-01-31 or 2027-01-31T09:30".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_moments_and_spans_are_read() {
        for text in ["1970-01-02", " 1970-01-02 00:00", "1970-01-02t00:00:00z"] {
            assert_eq!(moment(text), Ok(86_400_000), "{text}");
        }
        assert_eq!(moment("900years"), Ok(0));
        for text in ["", "7", "yesterday", "2027-02-30", "2027-01-31T09:30:00+02:00", "é027-01-31"]
        {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
