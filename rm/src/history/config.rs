//! The `[history]` table.

use std::time::Duration;

use clew_config::Size;
use clew_proto::limits::{Invalid, require};
use clew_storage::Url;
use serde::{Deserialize, Serialize};

use crate::Config;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    pub enabled: bool,
    /// A folder or a storage URL. With etcd there is no default, as every ResourceManager must
    /// reach the same one.
    pub location: Option<String>,
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
    /// Of all that the location holds. The oldest apps make room.
    pub max_size: Size,
    /// Before compression. The logs of further nodes stay on those nodes only.
    pub logs_per_app: Size,
    /// How often finished apps are moved.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How long an app waits for a node that does not give its logs.
    #[serde(with = "humantime_serde")]
    pub patience: Duration,
}

impl HistoryConfig {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let sane = Duration::from_millis(10)..=Duration::from_hours(100 * 366 * 24);
        let spans =
            [("max_age", self.max_age), ("interval", self.interval), ("patience", self.patience)];
        for (key, span) in spans {
            require(sane.contains(&span), || {
                format!("history.{key} must be between 10ms and 100 years")
            })?;
        }
        require(self.max_size.0 / 2 >= self.logs_per_app.0.max(1), || {
            "history.max_size must be at least twice history.logs_per_app, and not 0".into()
        })?;
        self.location.iter().try_for_each(|location| parse(location).map(drop))
    }
}

impl Config {
    /// `None` if finished apps stay in the store.
    pub fn history_location(&self) -> Result<Option<Url>, Invalid> {
        let own = || self.etcd.is_none().then(|| self.dir.join("history").display().to_string());
        let location = self.history.location.clone().or_else(own);
        location.filter(|_| self.history.enabled).as_deref().map(parse).transpose()
    }
}

fn parse(location: &str) -> Result<Url, Invalid> {
    location.parse().map_err(|Invalid(why)| Invalid(format!("history.location: {why}")))
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            location: None,
            max_age: Duration::from_hours(90 * 24),
            max_size: Size::gib(16),
            logs_per_app: Size::mib(256),
            interval: Duration::from_secs(5),
            patience: Duration::from_mins(10),
        }
    }
}
