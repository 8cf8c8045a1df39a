//! A line of waiters that finds the first who can use the room there is.

use crate::Rank;

/// A set of shapes, one bit each.
pub(super) type Mask = u128;

/// A block is split when it outgrows this.
const BLOCK: usize = 32;

/// One waiter, with the shapes that it waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    order: u128,
    pub mask: Mask,
}

impl Entry {
    /// `who` is the waiter's key.
    pub fn new(rank: Rank, age: u32, who: u32, mask: Mask) -> Self {
        Self { order: u128::from(rank.0) << 64 | u128::from(age) << 32 | u128::from(who), mask }
    }

    pub fn rank(&self) -> Rank {
        Rank((self.order >> 64) as u64)
    }

    pub fn age(&self) -> u32 {
        (self.order >> 32) as u32
    }

    pub fn who(&self) -> u32 {
        self.order as u32
    }
}

/// Sorted entries in short blocks. A change moves a few neighbours, and a search skips each block
/// whose shapes do not fit.
#[derive(Default)]
pub(super) struct Ranking {
    /// Most lines are short, and so need no other block. It is empty only if the line is.
    front: Block,
    rest: Vec<Block>,
}

#[derive(Default)]
struct Block {
    /// No entry here is below this, and every entry of an earlier block is.
    floor: u128,
    mask: Mask,
    entries: Vec<Entry>,
}

impl Block {
    fn sum_masks(&mut self) {
        self.mask = self.entries.iter().fold(0, |mask, entry| mask | entry.mask);
    }
}

impl Ranking {
    pub fn first(&self) -> Option<&Entry> {
        self.front.entries.first()
    }

    pub fn mask(&self) -> Mask {
        self.rest.iter().fold(self.front.mask, |mask, block| mask | block.mask)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.blocks().flat_map(|block| &block.entries)
    }

    /// The first answer that `visit` gives for an entry that waits for one of `shapes`.
    pub fn find<T>(&self, shapes: Mask, mut visit: impl FnMut(u32) -> Option<T>) -> Option<T> {
        self.blocks().filter(|block| block.mask & shapes != 0).find_map(|block| {
            let mut wanted = block.entries.iter().filter(|entry| entry.mask & shapes != 0);
            wanted.find_map(|entry| visit(entry.who()))
        })
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        std::iter::once(&self.front).chain(&self.rest)
    }

    /// The block where `entry` belongs, and how many blocks come before it.
    fn block_of(&mut self, entry: &Entry) -> (usize, &mut Block) {
        match self.rest.partition_point(|block| block.floor <= entry.order) {
            0 => (0, &mut self.front),
            before => (before, &mut self.rest[before - 1]),
        }
    }

    pub fn insert(&mut self, entry: Entry) {
        let (before, block) = self.block_of(&entry);
        let at = block.entries.iter().take_while(|other| other.order < entry.order).count();
        block.entries.insert(at, entry);
        block.mask |= entry.mask;
        if block.entries.len() > BLOCK {
            let entries = block.entries.split_off(BLOCK / 2);
            let mut upper = Block { floor: entries[0].order, mask: 0, entries };
            block.sum_masks();
            upper.sum_masks();
            self.rest.insert(before, upper);
        }
    }

    pub fn remove(&mut self, entry: Entry) {
        let (before, block) = self.block_of(&entry);
        let at = block.entries.iter().position(|other| other.who() == entry.who());
        block.entries.remove(at.expect("an entry is removed as it was inserted"));
        block.sum_masks();
        if block.entries.is_empty() && !self.rest.is_empty() {
            match before {
                0 => self.front = self.rest.remove(0),
                _ => drop(self.rest.remove(before - 1)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_answers_as_a_sorted_list_does(steps in vec((0..200u32, 0..50u64, 0..12u32), 0..900)) {
            let (mut ranking, mut list) = (Ranking::default(), Vec::<Entry>::new());
            for (who, rank, bit) in steps {
                if let Some(at) = list.iter().position(|entry| entry.who() == who) {
                    ranking.remove(list.remove(at));
                }
                if bit < 8 {
                    let entry = Entry::new(Rank(rank), 0, who, 1 << bit);
                    ranking.insert(entry);
                    list.push(entry);
                    list.sort_by_key(|entry| entry.order);
                }
                let first = list.iter().find(|entry| entry.mask & 1 << bit != 0);
                prop_assert_eq!(ranking.find(1 << bit, Some), first.map(Entry::who));
                prop_assert_eq!(ranking.first(), list.first());
                prop_assert_eq!(ranking.mask(), list.iter().fold(0, |all, entry| all | entry.mask));
            }
        }
    }
}
