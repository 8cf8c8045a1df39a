//! Sums of resources. `check` bounds every amount that comes in, so none of these overflows.

use std::collections::BTreeMap;

use clew_proto::v1::Resources;

pub fn add(sum: &mut Resources, amount: &Resources) {
    sum.memory_mib += amount.memory_mib;
    sum.cpu_millis += amount.cpu_millis;
    for (name, &count) in amount.named.iter().filter(|&(_, &count)| count > 0) {
        let total = sum.named.entry(name.clone()).or_default();
        *total = total.saturating_add(count);
    }
}

pub fn subtract(sum: &mut Resources, amount: &Resources) {
    sum.memory_mib -= amount.memory_mib;
    sum.cpu_millis -= amount.cpu_millis;
    for (name, &count) in &amount.named {
        match sum.named.get_mut(name) {
            Some(total) if *total > count => *total -= count,
            _ => drop(sum.named.remove(name)),
        }
    }
}

/// Whether `capacity` has room for `amount` beside `used`. What takes none of a resource fits even
/// where that resource is overbooked, as it is after a node has shrunk.
pub fn fits(amount: &Resources, used: &Resources, capacity: &Resources) -> bool {
    let named = |of: &Resources, name: &str| of.named.get(name).copied().unwrap_or(0);
    amount.memory_mib <= capacity.memory_mib.saturating_sub(used.memory_mib)
        && amount.cpu_millis <= capacity.cpu_millis.saturating_sub(used.cpu_millis)
        && amount
            .named
            .iter()
            .all(|(name, &count)| count <= named(capacity, name).saturating_sub(named(used, name)))
}

/// The capacities of a set of nodes. A cluster has far fewer shapes than nodes.
#[derive(Default)]
pub struct Shapes(BTreeMap<ShapeKey, (Resources, usize)>);

type ShapeKey = (u64, u64, BTreeMap<String, u32>);

impl Shapes {
    pub fn insert(&mut self, capacity: &Resources) {
        self.0.entry(key(capacity)).or_insert_with(|| (capacity.clone(), 0)).1 += 1;
    }

    pub fn remove(&mut self, capacity: &Resources) {
        let key = key(capacity);
        match self.0.get_mut(&key) {
            Some((_, count @ 2..)) => *count -= 1,
            _ => drop(self.0.remove(&key)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of the nodes could hold `amount` when empty.
    pub fn holding(&self, amount: &Resources) -> usize {
        self.shapes_holding(amount).map(|(_, count)| count).sum()
    }

    /// The capacity of the node that the two must share and cannot, if there is such a node.
    pub fn contested(&self, one: &Resources, other: &Resources) -> Option<&Resources> {
        let (only, _) = self.shapes_holding(one).next()?;
        let confined = self.holding(one) == 1
            && self.holding(other) == 1
            && fits(other, &Resources::default(), only);
        Some(only).filter(|only| confined && !fits(other, one, only))
    }

    fn shapes_holding(
        &self,
        amount: &Resources,
    ) -> impl Iterator<Item = &(Resources, usize)> + use<'_> {
        let amount = amount.clone();
        self.0.values().rev().filter(move |(shape, _)| fits(&amount, &Resources::default(), shape))
    }
}

fn key(capacity: &Resources) -> ShapeKey {
    (capacity.memory_mib, capacity.cpu_millis, capacity.named.clone())
}
