//! Merging sorted sections, by a tree of losers.

use std::mem;

use anyhow::Result;

use super::{Cursor, Record, Source};

/// The most sections to merge at once. Each holds a block in memory.
pub const FAN_IN: usize = 128;

pub struct Merge {
    cursors: Vec<Cursor>,
    /// The winner, then the loser at each inner node. Cursor `n` is the leaf `cursors.len() + n`.
    tree: Vec<Player>,
    /// The winner's record has been given out.
    spent: bool,
}

/// Most matches are settled by the prefix, and so touch no record.
#[derive(Clone, Copy, Default)]
struct Player {
    prefix: u64,
    cursor: u32,
    ended: bool,
}

impl Merge {
    pub fn new(cursors: Vec<Cursor>) -> Result<Self> {
        let count = cursors.len();
        let mut merge = Self { cursors, tree: vec![Player::default(); count], spent: false };
        let mut winners = vec![Player::default(); 2 * count];
        for cursor in 0..count {
            winners[count + cursor] = merge.advance(cursor as u32)?;
        }
        for node in (1..count).rev() {
            let [left, right] = [winners[2 * node], winners[2 * node + 1]];
            (winners[node], merge.tree[node]) =
                if merge.beats(left, right) { (left, right) } else { (right, left) };
        }
        if count > 0 {
            merge.tree[0] = winners[1];
        }
        Ok(merge)
    }

    #[inline]
    fn advance(&mut self, cursor: u32) -> Result<Player> {
        let prefix = self.cursors[cursor as usize].advance()?;
        Ok(Player { prefix: prefix.unwrap_or(u64::MAX), cursor, ended: prefix.is_none() })
    }

    #[inline]
    fn beats(&self, one: Player, other: Player) -> bool {
        if one.prefix != other.prefix {
            return one.prefix < other.prefix;
        }
        let key = |player: Player| self.cursors[player.cursor as usize].key();
        !one.ended && (other.ended || key(one) < key(other))
    }
}

impl Source for Merge {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        let Some(mut winner) = self.tree.first().copied().filter(|it| !it.ended) else {
            return Ok(None);
        };
        if mem::replace(&mut self.spent, true) {
            winner = self.advance(winner.cursor)?;
            let mut node = (self.cursors.len() + winner.cursor as usize) / 2;
            while node > 0 {
                let rival = self.tree[node];
                let upset = self.beats(rival, winner);
                // The outcome is a coin's toss, which a branch would mispredict.
                (winner, self.tree[node]) =
                    std::hint::select_unpredictable(upset, (rival, winner), (winner, rival));
                node /= 2;
            }
            self.tree[0] = winner;
        }
        Ok((!winner.ended).then(|| self.cursors[winner.cursor as usize].record()))
    }
}
