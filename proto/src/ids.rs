//! The names of apps and containers. On the wire both are bare numbers.

use std::{fmt, str::FromStr};

use crate::v1::Grant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppId(pub u64);

/// Unique for all time without being stored: each leader counts within its own epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId(pub u64);

impl Grant {
    /// The index of the container's task, if it runs one and ends with it.
    pub fn only_task(&self) -> Option<u64> {
        let own = self.once.then(|| ContainerId(self.container).serial());
        own.or(self.master.then_some(0))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

impl ContainerId {
    const SERIAL_BITS: u32 = 40;

    pub fn new(epoch: u64, serial: u64) -> Self {
        Self(epoch << Self::SERIAL_BITS | serial)
    }

    pub fn epoch(self) -> u64 {
        self.0 >> Self::SERIAL_BITS
    }

    pub fn serial(self) -> u64 {
        self.0 & ((1 << Self::SERIAL_BITS) - 1)
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "c{}-{}", self.epoch(), self.serial())
    }
}

impl fmt::Debug for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for AppId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let invalid = |_| InvalidId { text: text.to_owned(), expected: "an app id, such as 42" };
        text.trim().parse().map(Self).map_err(invalid)
    }
}

impl FromStr for ContainerId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let (epoch, serial) = text.strip_prefix('c')?.split_once('-')?;
            let (epoch, serial) = (epoch.parse().ok()?, serial.parse().ok()?);
            Some(Self::new(epoch, serial)).filter(|id| (id.epoch(), id.serial()) == (epoch, serial))
        };
        parse().ok_or_else(|| InvalidId {
            text: text.to_owned(),
            expected: "a container id, such as c3-17",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn container_ids_read_back_and_sort_by_epoch() {
        assert_eq!("c3-17".parse(), Ok(ContainerId::new(3, 17)));
        assert_eq!(ContainerId::new(3, 17).to_string(), "c3-17");
        assert!(ContainerId::new(3, 1 << 39) < ContainerId::new(4, 0));
    }

    #[test]
    fn a_serial_cannot_spill_into_the_epoch() {
        assert!("c1-1099511627776".parse::<ContainerId>().is_err());
    }
}
