//! Giving free room to the first in line.

use std::collections::BTreeSet;

use super::{Engine, claims::ClaimKey};
use crate::{AskKey, NodeKey, Proposal};

/// Where the room of the latest placement came from.
#[derive(Clone, Copy, Default)]
pub(super) enum Offer {
    #[default]
    Free,
    /// It is as near as the ask wanted.
    Preferred,
    Claimed(ClaimKey),
}

impl Engine {
    /// Each turn of the loop that places nothing takes an ask or a shape out of line.
    pub(super) fn place(&mut self) -> Option<Proposal> {
        self.offer = Offer::Free;
        loop {
            let fitting = self.shapes.fitting(&self.nodes);
            let key = self.accounts.first_ask(self.accounts.root(), fitting, &|key| {
                let (ask, size) = (&self.asks[key], self.size_of(key));
                !self.shapes.shares_its_bit(ask.shape)
                    || self.shapes[ask.shape].fits
                        && self.accounts.limit_against(ask.account, size).is_none()
            })?;
            let ask = &self.asks[key];
            if !self.shapes.confirm(ask.shape, &self.nodes) {
                continue;
            }
            if let Some(limit) = self.accounts.limit_against(ask.account, self.size_of(key)) {
                let admitted = self.shapes.those(|size| self.accounts[limit].admits(size));
                self.accounts.hide(limit, !admitted);
                continue;
            }
            let proposal = if ask.gang && ask.outstanding > 1 {
                self.place_gang(key).map(|nodes| Proposal::PlaceGang { ask: key, nodes })
            } else {
                self.place_one(key).map(|node| Proposal::Place { ask: key, node })
            };
            if proposal.is_some() {
                return proposal;
            }
        }
    }

    /// Puts the ask to sleep if it finds no node.
    fn place_one(&mut self, key: AskKey) -> Option<NodeKey> {
        let ask = &self.asks[key];
        if ask.locality.is_some() {
            return self.place_near(key);
        }
        let (shape, master) = (ask.shape, ask.master);
        let turn = self.shapes.take_turn(shape, &self.nodes)?;
        if !master {
            return Some(turn);
        }
        let nodes = std::iter::once(turn).chain(self.shapes[shape].nodes(&self.nodes));
        let node = { nodes }.find(|&node| self.master_may_take(key, node));
        if node.is_none() {
            let nap = self.sleep(key, None);
            self.hope(nap);
        }
        node
    }

    /// Likewise.
    fn place_gang(&mut self, key: AskKey) -> Option<Vec<NodeKey>> {
        let preferred = self.preferred_nodes(key);
        let ask = &self.asks[key];
        let whole = self.size_of(key).times(ask.outstanding);
        if self.accounts.limit_against(ask.account, &whole).is_none() {
            let places = self.free_places(key, &preferred);
            if places.len() as u64 == ask.outstanding {
                return Some(places);
            }
        }
        let nap = self.sleep(key, None);
        self.hope(nap);
        None
    }

    /// A node with free room for each container of a gang, as far as there are any.
    pub(super) fn free_places(&self, key: AskKey, preferred: &BTreeSet<NodeKey>) -> Vec<NodeKey> {
        let (count, shape) = (self.asks[key].outstanding, &self.shapes[self.asks[key].shape]);
        let near = preferred.iter().copied().filter(|&node| shape.fits_on(&self.nodes[node]));
        let others = shape.nodes(&self.nodes).filter(|node| !preferred.contains(node));
        let others = others.take(if self.is_strict(key) { 0 } else { usize::MAX });
        let copies =
            |node: NodeKey| shape.size.copies_in(&self.nodes[node].room).min(count) as usize;
        let all = near.chain(others).flat_map(|node| std::iter::repeat_n(node, copies(node)));
        all.take(count as usize).collect()
    }
}
