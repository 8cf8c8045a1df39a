//! Which nodes an ask will take, whatever their room.

use std::{collections::BTreeSet, fmt};

use clew_proto::v1::Ask;

use super::nodes::Facts;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Filter {
    pub constraints: BTreeSet<Constraint>,
    pub exclude: BTreeSet<String>,
    pub avoid: BTreeSet<String>,
}

impl Filter {
    pub fn of(ask: &Ask) -> Self {
        let placement = ask.placement.iter();
        let constraints = placement.clone().flat_map(|placement| &placement.constraints);
        Self {
            constraints: constraints.map(|text| Constraint::read(text)).collect(),
            exclude: placement.flat_map(|placement| &placement.exclude).cloned().collect(),
            avoid: ask.avoid.iter().cloned().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.constraints.is_empty() && self.exclude.is_empty() && self.avoid.is_empty()
    }

    /// Leaves `avoid` aside, which is only a wish.
    pub fn permits(&self, node: &Facts) -> bool {
        !self.exclude.contains(&node.name) && self.unmet(node).is_none()
    }

    pub fn unmet(&self, node: &Facts) -> Option<&Constraint> {
        self.constraints.iter().find(|constraint| {
            let found = node.labels.get(&constraint.key);
            let matches = found.is_some()
                && (constraint.value.is_none() || found == constraint.value.as_ref());
            matches == constraint.negated
        })
    }
}

/// `key`, `!key`, `key=value` or `key!=value`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Constraint {
    key: String,
    value: Option<String>,
    negated: bool,
}

impl Constraint {
    fn read(text: &str) -> Self {
        let (key, value, bare) = match text.trim().split_once('=') {
            Some((key, value)) => (key, Some(value.trim().to_owned()), key.strip_suffix('!')),
            None => (text, None, text.trim().strip_prefix('!')),
        };
        Self { key: bare.unwrap_or(key).trim().to_owned(), value, negated: bare.is_some() }
    }

    pub fn is_well_formed(&self) -> bool {
        !self.key.is_empty()
            && !self.key.contains(['!', '<', '>'])
            && self.value.as_ref().is_none_or(|value| !value.starts_with('='))
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let not = if self.negated { "!" } else { "" };
        match &self.value {
            Some(value) => write!(f, "{}{not}={value}", self.key),
            None => write!(f, "{not}{}", self.key),
        }
    }
}
