//! The keys of the queue file. docs/queues.md describes them.

use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::quota::{Percent, Quota};
use crate::Identity;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub policy: PolicyName,
    pub preemption: Preemption,
    #[serde(with = "humantime_serde")]
    pub preemption_grace: Duration,
    #[serde(with = "humantime_serde")]
    pub reserve_after: Duration,
    #[serde(with = "humantime_serde")]
    pub node_delay: Duration,
    #[serde(with = "humantime_serde")]
    pub rack_delay: Duration,
    pub placement: Vec<Rule>,
    /// Emptied when the tree is built.
    pub queue: Vec<Spanned<Terms>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: PolicyName::Fair,
            preemption: Preemption::Guarantee,
            preemption_grace: Duration::from_secs(15),
            reserve_after: Duration::from_secs(1),
            node_delay: Duration::from_millis(500),
            rack_delay: Duration::from_millis(500),
            placement: Vec::new(),
            queue: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PolicyName {
    Fair,
    Capacity,
    Fifo,
}

/// How far a queue may get by having others' containers killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Preemption {
    Off,
    Guarantee,
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    Fair,
    Fifo,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub user: Option<String>,
    pub group: Option<String>,
    pub queue: Spanned<String>,
}

/// One `[[queue]]` table.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Terms {
    pub name: String,
    pub weight: Option<f64>,
    pub guarantee: Option<Quota>,
    pub maximum: Option<Quota>,
    pub max_apps: Option<u64>,
    pub max_running_apps: Option<u64>,
    pub admin: Option<Acl>,

    // A queue that leaves out one of the rest takes its parent's.
    pub submit: Option<Acl>,
    pub open: Option<bool>,
    pub max_container: Option<Quota>,
    pub max_priority: Option<i32>,
    pub master_share: Option<Percent>,
    pub user_maximum: Option<Quota>,
    pub user_max_running_apps: Option<u64>,
    pub share_by_user: Option<bool>,
    pub order: Option<Order>,
    pub preemptable: Option<bool>,
}

impl Terms {
    pub fn inherit(self, parent: &Self) -> Self {
        let parent = parent.clone();
        Self {
            submit: self.submit.or(parent.submit),
            open: self.open.or(parent.open),
            max_container: self.max_container.or(parent.max_container),
            max_priority: self.max_priority.or(parent.max_priority),
            master_share: self.master_share.or(parent.master_share),
            user_maximum: self.user_maximum.or(parent.user_maximum),
            user_max_running_apps: self.user_max_running_apps.or(parent.user_max_running_apps),
            share_by_user: self.share_by_user.or(parent.share_by_user),
            order: self.order.or(parent.order),
            preemptable: self.preemptable.or(parent.preemptable),
            ..self
        }
    }

    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    pub fn is_open(&self) -> bool {
        self.open != Some(false)
    }

    pub fn master_share(&self) -> Percent {
        self.master_share.unwrap_or(Percent(0.5))
    }

    pub fn tells_users_apart(&self) -> bool {
        self.user_maximum.is_some()
            || self.user_max_running_apps.is_some()
            || self.share_by_user == Some(true)
    }
}

/// User names, `@group` names and `*`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Acl(Vec<String>);

impl TryFrom<Vec<String>> for Acl {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        let entries: Vec<_> = entries.iter().map(|entry| entry.trim().to_owned()).collect();
        match entries.iter().find(|entry| matches!(&***entry, "" | "@") || entry.contains(',')) {
            Some(entry) => Err(format!("{entry:?} is not one \"user\", one \"@group\" or \"*\"")),
            None => Ok(Self(entries)),
        }
    }
}

impl Acl {
    pub fn allows(&self, who: Identity<'_>) -> bool {
        self.0.iter().any(|entry| match entry.strip_prefix('@') {
            Some(group) => who.groups.iter().any(|own| own == group),
            None => entry == "*" || entry == who.user,
        })
    }
}
