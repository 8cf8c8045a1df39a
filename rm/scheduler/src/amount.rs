//! Arithmetic on resources.

use std::{fmt, sync::Arc};

use clew_proto::v1::Resources;

/// Figures from outside are cut to this, which is above any machine, so that no sum overflows.
const LARGEST: u64 = 1 << 40;

/// Memory, CPU and named resources. Without named ones it never allocates.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Amount {
    pub memory: u64,
    pub cpu: u64,
    /// Sorted by name. Only a limit has entries of 0.
    pub named: Vec<(Arc<str>, u64)>,
}

impl Amount {
    /// More memory and CPU than any cluster has.
    pub fn endless() -> Self {
        Self { memory: LARGEST << 10, cpu: LARGEST << 10, named: Vec::new() }
    }

    pub fn count(&self, name: &str) -> u64 {
        self.named.iter().find(|(known, _)| **known == *name).map_or(0, |(_, count)| *count)
    }

    #[inline]
    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        self.memory = operation(self.memory, other.memory);
        self.cpu = operation(self.cpu, other.cpu);
        if !other.named.is_empty() {
            self.combine_named(other, &operation);
        }
    }

    fn combine_named(&mut self, other: &Self, operation: &dyn Fn(u64, u64) -> u64) {
        for (name, count) in &other.named {
            match self.named.binary_search_by(|(known, _)| known.cmp(name)) {
                Ok(at) => self.named[at].1 = operation(self.named[at].1, *count),
                Err(at) => self.named.insert(at, (name.clone(), operation(0, *count))),
            }
        }
        self.named.retain(|(_, count)| *count > 0);
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// Stops at 0 in each resource.
    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// Raises each resource to that of `other`.
    pub fn raise(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    /// Lowers each resource to that of `other`.
    pub fn lower(&mut self, other: &Self) {
        (self.memory, self.cpu) = (self.memory.min(other.memory), self.cpu.min(other.cpu));
        self.named.retain_mut(|(name, count)| {
            *count = other.count(name).min(*count);
            *count > 0
        });
    }

    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        let mut sum = self.copy();
        sum.add(other);
        sum
    }

    #[inline]
    pub fn minus(&self, other: &Self) -> Self {
        let mut rest = self.copy();
        rest.subtract(other);
        rest
    }

    /// `clone`, with no call in the common case.
    #[inline]
    fn copy(&self) -> Self {
        let named = if self.named.is_empty() { Vec::new() } else { self.named.clone() };
        Self { named, ..*self }
    }

    pub fn map(&self, change: impl Fn(u64) -> u64) -> Self {
        let named = self.named.iter().map(|(name, count)| (name.clone(), change(*count)));
        let named = named.filter(|(_, count)| *count > 0).collect();
        Self { memory: change(self.memory), cpu: change(self.cpu), named }
    }

    pub fn times(&self, factor: u64) -> Self {
        self.map(|figure| figure.saturating_mul(factor))
    }

    pub fn scaled(&self, factor: f64) -> Self {
        self.map(|figure| (figure as f64 * factor).round() as u64)
    }

    #[inline]
    pub fn fits(&self, room: &Self) -> bool {
        self.memory <= room.memory
            && self.cpu <= room.cpu
            && self.named.iter().all(|(name, count)| *count <= room.count(name))
    }

    /// Cuts each resource to `limit`, which leaves free any that it does not name.
    pub fn capped(&self, limit: &Self) -> Self {
        let mut capped = self.copy();
        capped.combine(limit, u64::min);
        capped
    }

    /// What this has beyond `limit`, which leaves free any resource that it does not name.
    pub fn excess(&self, limit: &Self) -> Self {
        self.minus(&self.capped(limit))
    }

    /// Whether adding this to `used` keeps within `limit`. A resource that it adds nothing to
    /// cannot hold it back, even if that is over the limit already.
    #[inline]
    pub fn keeps_within(&self, used: &Self, limit: &Self) -> bool {
        let keeps = |more: u64, used: u64, limit: u64| more <= limit.saturating_sub(used);
        keeps(self.memory, used.memory, limit.memory)
            && keeps(self.cpu, used.cpu, limit.cpu)
            && limit
                .named
                .iter()
                .all(|(name, most)| keeps(self.count(name), used.count(name), *most))
    }

    pub fn is_zero(&self) -> bool {
        self.memory == 0 && self.cpu == 0 && self.named.is_empty()
    }

    /// Each resource of this beside the same one of `other`.
    fn beside<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (u64, u64)> + 'a {
        let named = self.named.iter().map(|(name, count)| (*count, other.count(name)));
        [(self.memory, other.memory), (self.cpu, other.cpu)].into_iter().chain(named)
    }

    /// The dominant share: the largest fraction that this is of any resource that `whole` has.
    #[inline]
    pub fn share_of(&self, whole: &Self) -> f64 {
        let fraction = |part: u64, whole: u64| match whole {
            0 => 0.0,
            _ => part as f64 / whole as f64,
        };
        let plain = fraction(self.memory, whole.memory).max(fraction(self.cpu, whole.cpu));
        let named = self.named.iter().map(|(name, count)| fraction(*count, whole.count(name)));
        named.fold(plain, f64::max)
    }

    /// How many of this fit in `room`.
    pub fn copies_in(&self, room: &Self) -> u64 {
        self.beside(room)
            .filter_map(|(each, room)| room.checked_div(each))
            .min()
            .unwrap_or(u64::MAX)
    }

    /// How much of `gap` this would close: 1 for each resource that it closes fully.
    pub fn closes(&self, gap: &Self) -> f64 {
        let open = gap.beside(self).filter(|(gap, _)| *gap > 0);
        open.map(|(gap, given)| given.min(gap) as f64 / gap as f64).sum()
    }
}

impl From<&Resources> for Amount {
    fn from(resources: &Resources) -> Self {
        let named = resources.named.iter().filter(|(_, count)| **count > 0);
        Self {
            memory: resources.memory_mib.min(LARGEST),
            cpu: resources.cpu_millis.min(LARGEST),
            named: named.map(|(name, count)| (name.as_str().into(), u64::from(*count))).collect(),
        }
    }
}

impl From<&Amount> for Resources {
    fn from(amount: &Amount) -> Self {
        let mut resources = Self::new(amount.memory, amount.cpu);
        for (name, count) in &amount.named {
            resources.named.insert(name.to_string(), u32::try_from(*count).unwrap_or(u32::MAX));
        }
        resources
    }
}

/// Leaves out what a limit leaves free.
impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = [
            (self.memory, clew_proto::Bytes::mib(self.memory).to_string()),
            (self.cpu, clew_proto::Cpus(self.cpu).to_string()),
        ];
        let plain =
            plain.into_iter().filter(|(figure, _)| *figure < u64::MAX).map(|(_, text)| text);
        let named = self.named.iter().map(|(name, count)| format!("{name}={count}"));
        f.write_str(&plain.chain(named).collect::<Vec<_>>().join(", "))
    }
}
