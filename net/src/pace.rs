//! Holding each caller to a rate of calls.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use clew_proto::Now;
use tonic::Status;

use crate::lock;

/// A caller who has been quiet may make this long's calls at once.
const BURST: Duration = Duration::from_secs(2);
/// A call that would have to wait longer is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub struct Pace {
    per_second: u32,
    /// When each caller's calls so far will have been paid for.
    paid_at: Mutex<HashMap<String, Duration>>,
}

impl Pace {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, paid_at: Mutex::default() }
    }

    /// Waits for the caller's turn.
    pub async fn admit(&self, caller: &str) -> Result<(), Status> {
        let wait = self.book(caller, Now::real().uptime).ok_or_else(|| {
            let limit = self.per_second;
            Status::resource_exhausted(format!("{caller} makes over {limit} calls a second"))
        })?;
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    fn book(&self, caller: &str, now: Duration) -> Option<Duration> {
        let mut paid_at = lock(&self.paid_at);
        // Only when the table would otherwise grow, which spreads the cost.
        if paid_at.len() == paid_at.capacity() {
            paid_at.retain(|_, at| *at > now);
        }
        let at = paid_at.entry(caller.to_owned()).or_default();
        let next = now.max(*at) + Duration::from_secs(1) / self.per_second;
        let wait = next.saturating_sub(now + BURST);
        (wait <= LONGEST_WAIT).then(|| {
            *at = next;
            wait
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_slowed_then_refused_and_others_feel_nothing() {
        let (pace, at) = (Pace::new(2), Duration::from_secs);
        let waits = [(); 10].map(|()| pace.book("a", at(9)).map(|wait| wait.as_millis()));
        assert_eq!(waits[..8], [0, 0, 0, 0, 500, 1000, 1500, 2000].map(Some));
        assert_eq!(waits[8..], [None, None]);
        assert_eq!(pace.book("b", at(9)), Some(Duration::ZERO));
        assert_eq!(pace.book("a", at(12)), Some(Duration::ZERO));
    }
}
