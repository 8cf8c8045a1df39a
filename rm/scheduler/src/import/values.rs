//! YARN's ways of writing numbers, amounts and lists of users.

use std::collections::BTreeMap;

use crate::config::{CPUS, Figure, MEMORY, Percent, Quota};

pub fn word(text: &str) -> Result<String, String> {
    Ok(text.trim().to_owned())
}

pub fn flag(text: &str) -> Result<bool, String> {
    text.trim().to_lowercase().parse().map_err(|_| format!("{text:?} is not true or false"))
}

pub fn number(text: &str) -> Result<f64, String> {
    limit(text)?.ok_or_else(|| format!("{text:?} is below 0"))
}

/// A number, or -1 for none.
pub fn limit(text: &str) -> Result<Option<f64>, String> {
    // Java reads `0.5f` as a number.
    match text.trim().trim_end_matches(['f', 'F']).parse() {
        Ok(-1.0) => Ok(None),
        Ok(number @ 0.0..1e12) => Ok(Some(f64::abs(number))),
        _ => Err(format!("{:?} is not a number from 0 up", text.trim())),
    }
}

pub fn count(text: &str) -> Result<i64, String> {
    let whole = text.trim().parse::<u32>().map(i64::from);
    whole.map_err(|_| format!("{:?} is not a whole number from 0 up", text.trim()))
}

/// A count, or -1 for none.
pub fn count_limit(text: &str) -> Result<Option<i64>, String> {
    if text.trim() == "-1" { Ok(None) } else { count(text).map(Some) }
}

/// From 0 to 1, or -1 for all.
pub fn fraction(text: &str) -> Result<Percent, String> {
    match limit(text)?.unwrap_or(1.0) {
        fraction @ ..=1.0 => Ok(Percent(fraction)),
        _ => Err(format!("{:?} is not a fraction from 0 to 1", text.trim())),
    }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// `alice,bob ops,dev`: users, one space, then groups.
#[derive(Default)]
pub struct Acl {
    /// As the queue file writes them.
    pub entries: Vec<String>,
    /// Names that are no user's, or would let in someone else if the queue file had them.
    pub unsafe_names: Vec<String>,
}

pub fn acl(text: &str) -> Result<Acl, String> {
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    if users.trim() == "*" || groups.trim() == "*" {
        return Ok(Acl { entries: vec!["*".into()], ..Acl::default() });
    }
    let users = list(users).map(str::to_owned);
    let (unsafe_names, mut entries): (Vec<_>, Vec<_>) = users.partition(|user| {
        user == "*" || user.starts_with(['@', '~']) || user.contains(char::is_whitespace)
    });
    entries.extend(list(groups).map(|group| format!("@{group}")));
    Ok(Acl { entries, unsafe_names })
}

/// How much of one resource.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// In the units of [`Figure::Exact`].
    Exact(u64),
    Fraction(f64),
    Weight(f64),
}

pub enum Parts {
    Alike(Part),
    Each(BTreeMap<String, Part>),
}

impl Parts {
    pub fn of(&self, resource: &str) -> Option<Part> {
        match self {
            Self::Alike(part) => Some(*part),
            Self::Each(parts) => parts.get(resource).copied(),
        }
    }

    /// Gives each resource that this or `whole` names the figure that `settle` finds for it.
    pub fn settle(&self, whole: &Quota, settle: impl Fn(&str, Part) -> Option<Figure>) -> Quota {
        let names: Vec<_> = match self {
            Self::Alike(_) => whole.resources().collect(),
            Self::Each(parts) => parts.keys().map(String::as_str).collect(),
        };
        let figure = |name: &str| Some((name.to_owned(), settle(name, self.of(name)?)?));
        let each = Quota::Each(names.into_iter().filter_map(figure).collect());
        match (self, whole, each.figure(MEMORY)) {
            (Self::Alike(_), Quota::Whole(_), Some(Figure::OfCluster(percent)))
                if each.figure(CPUS) == each.figure(MEMORY) =>
            {
                Quota::Whole(percent)
            }
            _ => each,
        }
    }

    /// With fractions taken of `whole`, or of the cluster where `whole` says nothing.
    pub fn within(&self, whole: &Quota) -> Quota {
        self.settle(whole, |name, part| match part {
            Part::Exact(figure) => Some(Figure::Exact(figure)),
            Part::Fraction(fraction) => {
                Some(whole.figure(name).unwrap_or(Figure::OfCluster(Percent(1.0))).times(fraction))
            }
            Part::Weight(_) => None,
        })
    }
}

/// `40`, `2w` or `[memory=4096,vcores=50%]`.
pub fn capacity(text: &str) -> Result<Parts, String> {
    let text = text.trim();
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(pairs) => resources(pairs),
        None if text.ends_with('w') => part("", text).map(Parts::Alike),
        None => part("", &format!("{}%", text.trim_end_matches('%'))).map(Parts::Alike),
    }
}

/// Likewise, with no weight.
pub fn maximum_capacity(text: &str) -> Result<Parts, String> {
    unweighted(capacity(if limit(text) == Ok(None) { "100" } else { text })?)
}

/// `4096 mb, 2 vcores`, `50% memory, 20% cpu`, `50%` or `memory-mb=4096, vcores=2`.
pub fn amount(text: &str) -> Result<Quota, String> {
    let parts = match text.trim().ends_with('%') && !text.contains(['=', ',']) {
        true => Parts::Alike(part("", text)?),
        false => unweighted(resources(text)?)?,
    };
    Ok(parts.within(&Quota::ALL))
}

fn unweighted(parts: Parts) -> Result<Parts, String> {
    let is_weight = |part: &Part| matches!(part, Part::Weight(_));
    match &parts {
        Parts::Alike(part) if !is_weight(part) => Ok(parts),
        Parts::Each(each) if !each.values().any(is_weight) => Ok(parts),
        _ => Err("a weight cannot be a limit".into()),
    }
}

fn resources(text: &str) -> Result<Parts, String> {
    let mut parts = BTreeMap::new();
    // The older form needs no comma: `4096 mb 2 vcores`.
    let text = match text.contains('=') {
        true => text.to_owned(),
        false => text.to_lowercase().replace("mb", "mb,").replace("vcores", "vcores,"),
    };
    for item in list(&text) {
        let older = || item.split_at_checked(item.find(char::is_alphabetic)?).map(|(a, b)| (b, a));
        let Some((name, value)) = item.split_once('=').or_else(older) else {
            return Err(format!("{item:?} does not say of which resource"));
        };
        let name = match name.trim() {
            "memory" | "memory-mb" | "mb" => MEMORY,
            "vcores" | "cpu" => CPUS,
            other if item.contains('=') => other.strip_prefix("yarn.io/").unwrap_or(other),
            _ => return Err(format!("{item:?} is not in mb or vcores")),
        };
        parts.insert(name.to_owned(), part(name, value)?);
    }
    if parts.is_empty() { Err("it names no resource".into()) } else { Ok(Parts::Each(parts)) }
}

fn part(resource: &str, text: &str) -> Result<Part, String> {
    const MIB: f64 = 1024.0 * 1024.0;
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.trim_end_matches(|it: char| it.is_alphabetic() || it == '%').len());
    let figure = number(digits).map_err(|_| format!("{text:?} is not an amount"))?;
    let scale = match (resource, unit) {
        (_, "%") if figure <= 100.0 => return Ok(Part::Fraction(figure / 100.0)),
        (_, "%") => return Err(format!("{text} is more than everything")),
        (_, "w") => return Ok(Part::Weight(figure)),
        (CPUS, "") => 1000.0,
        (_, "") | (MEMORY, "Mi") => 1.0,
        (MEMORY, "Gi") => 1024.0,
        (MEMORY, "Ti") => MIB,
        (MEMORY, "M") => 1e6 / MIB,
        (MEMORY, "G") => 1e9 / MIB,
        (MEMORY, "T") => 1e12 / MIB,
        _ => return Err(format!("{text:?} has an unknown unit")),
    };
    Ok(Part::Exact(((figure * scale) as u64).min(Figure::LARGEST)))
}
