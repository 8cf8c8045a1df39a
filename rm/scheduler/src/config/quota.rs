//! Amounts as the queue file writes them: `"25%"`, or `{ memory = "64G", cpus = "25%", gpu = 2 }`.

use std::{collections::BTreeMap, fmt};

use clew_config::{CpuCount, Size};
use serde::Deserialize;
use toml::Value;

use crate::amount::Amount;

pub(crate) const MEMORY: &str = "memory";
pub(crate) const CPUS: &str = "cpus";

/// A fraction, written as `"25%"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Percent(pub f64);

impl TryFrom<Value> for Percent {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let number = value.as_str().and_then(|text| text.trim().strip_suffix('%'));
        match number.and_then(|number| number.trim().parse::<f64>().ok()) {
            Some(percent @ 0.0..=100.0) => Ok(Self(percent / 100.0)),
            _ => Err(format!("{value} is not a percentage from \"0%\" to \"100%\"")),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e8).round() / 1e6)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    /// MiB, thousandths of a CPU or units.
    Exact(u64),
    OfCluster(Percent),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) enum Quota {
    /// Of every resource that the cluster has.
    Whole(Percent),
    Each(BTreeMap<String, Figure>),
}

impl TryFrom<Value> for Quota {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Table(table) => {
                let figures = table.into_iter().map(|(name, value)| {
                    let figure = figure(&name, value)?;
                    Ok((name, figure))
                });
                figures.collect::<Result<_, _>>().map(Self::Each)
            }
            Value::String(ref text) if text.contains('%') => {
                Percent::try_from(value).map(Self::Whole)
            }
            _ => Err(format!(
                "{value} is not an amount; write one like \"25%\" or {{ memory = \"64G\", cpus = 16 }}"
            )),
        }
    }
}

fn figure(name: &str, value: Value) -> Result<Figure, String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    // Any other name would be read as a named resource, and limit nothing.
    let meant = match name.to_lowercase().as_str() {
        "mem" | "ram" | MEMORY => Some(MEMORY),
        "cpu" | "cores" | "vcores" | CPUS => Some(CPUS),
        _ => clew_config::suggest(name, [MEMORY]),
    };
    let exact = match name {
        _ if let Some(meant) = meant.filter(|meant| *meant != name) => {
            Err(format!("unknown key `{name}`; did you mean `{meant}`?"))
        }
        _ if text.contains('%') => return Percent::try_from(value).map(Figure::OfCluster),
        MEMORY => text.parse().map(Size::to_mib).map_err(|error| error.to_string()),
        CPUS => text.parse::<CpuCount>().map(|cpus| cpus.0).map_err(|error| error.to_string()),
        _ => text.parse().map_err(|_| format!("{value} is not a whole number of `{name}`")),
    };
    exact.map(Figure::Exact)
}

/// As the file has it.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = match self {
            Self::Whole(percent) => return write!(f, "\"{percent}\""),
            Self::Each(figures) => figures,
        };
        let value = |name: &str, figure: Figure| match (name, figure) {
            (_, Figure::OfCluster(percent)) => Value::from(percent.to_string()),
            (MEMORY, Figure::Exact(mib)) => Value::from(Size::mib(mib).to_string()),
            (CPUS, Figure::Exact(millis)) if millis % 1000 > 0 => Value::from(millis as f64 / 1e3),
            (CPUS, Figure::Exact(millis)) => Value::from(millis as i64 / 1000),
            (_, Figure::Exact(count)) => Value::from(count as i64),
        };
        let table = figures.iter().map(|(name, figure)| (name.clone(), value(name, *figure)));
        Value::Table(table.collect()).fmt(f)
    }
}

impl Quota {
    pub const ALL: Self = Self::Whole(Percent(1.0));

    pub fn times(&self, factor: f64) -> Self {
        match self {
            Self::Whole(Percent(fraction)) => Self::Whole(Percent((fraction * factor).min(1.0))),
            Self::Each(figures) => Self::Each(
                figures.iter().map(|(name, figure)| (name.clone(), figure.times(factor))).collect(),
            ),
        }
    }

    pub fn figure(&self, resource: &str) -> Option<Figure> {
        match self {
            Self::Whole(percent) => Some(Figure::OfCluster(*percent)),
            Self::Each(figures) => figures.get(resource).copied(),
        }
    }

    /// Memory, CPUs and whatever else it names.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        [MEMORY, CPUS].into_iter().chain(self.named())
    }

    fn named(&self) -> impl Iterator<Item = &str> {
        let figures = match self {
            Self::Whole(_) => None,
            Self::Each(figures) => Some(figures.keys().map(String::as_str)),
        };
        figures.into_iter().flatten().filter(|name| ![MEMORY, CPUS].contains(name))
    }

    /// As a guarantee, which has nothing of a resource that is left out.
    pub fn at_least(&self, cluster: &Amount) -> Amount {
        self.resolve(cluster, 0, |exact| (exact + 1e-6).floor()).map(|figure| figure)
    }

    /// As a limit, which leaves free a resource that is left out.
    pub fn at_most(&self, cluster: &Amount) -> Amount {
        self.resolve(cluster, u64::MAX, |exact| (exact - 1e-6).ceil())
    }

    fn resolve(&self, cluster: &Amount, absent: u64, round: fn(f64) -> f64) -> Amount {
        let of = |resource: &str, whole: u64| match self.figure(resource) {
            Some(Figure::Exact(figure)) => figure,
            Some(Figure::OfCluster(Percent(fraction))) => round(whole as f64 * fraction) as u64,
            None => absent,
        };
        let names: Vec<_> = match self {
            Self::Whole(_) => cluster.named.iter().map(|(name, _)| &**name).collect(),
            Self::Each(_) => self.named().collect(),
        };
        let named = names.into_iter().map(|name| (name.into(), of(name, cluster.count(name))));
        Amount {
            memory: of(MEMORY, cluster.memory),
            cpu: of(CPUS, cluster.cpu),
            named: named.collect(),
        }
    }
}

impl Figure {
    /// More than any cluster has, and less than would overflow as bytes.
    pub const LARGEST: u64 = 1 << 39;

    /// Rounded down, and at most the whole cluster.
    pub fn times(self, factor: f64) -> Self {
        match self {
            Self::Exact(figure) => {
                Self::Exact(((figure as f64 * factor + 1e-6) as u64).min(Self::LARGEST))
            }
            Self::OfCluster(Percent(part)) => Self::OfCluster(Percent((part * factor).min(1.0))),
        }
    }

    /// Whether `parts` together are more than this. Percentages and exact figures can only be
    /// compared on a cluster, so those of the other kind are left out.
    pub fn is_less_than(self, parts: impl Iterator<Item = Self>) -> bool {
        let (mut exact, mut fraction) = (0u64, 0.0);
        for part in parts {
            match part {
                Self::Exact(figure) => exact = exact.saturating_add(figure),
                Self::OfCluster(Percent(part)) => fraction += part,
            }
        }
        match self {
            Self::Exact(whole) => whole < exact,
            // Thirds written as 33.34% pass.
            Self::OfCluster(Percent(whole)) => whole + 5e-4 < fraction,
        }
    }
}
