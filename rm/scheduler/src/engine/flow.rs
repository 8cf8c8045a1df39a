//! What claims will change, in the books of a node or an account.

use crate::amount::Amount;

/// What gives a waiter the right to a victim's room. The strongest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ground {
    /// Its queue is due the room, and may have the victim killed.
    Preemption,
    /// The victim's holder would rank behind it even without the victim.
    Fairness,
    /// It has long had nothing to work in, and the holder ranks behind it.
    Starvation,
}

impl Ground {
    /// Only a claim that may kill is sure to be met. So it counts on no other kind, and no other
    /// kind stands in its way.
    pub fn is_firm(self) -> bool {
        self == Self::Preemption
    }
}

#[derive(Clone, Default)]
pub(super) struct Flow {
    /// What claimants will get, and what victims will give up.
    pub incoming: Amount,
    pub outgoing: Amount,
}

impl Flow {
    /// What becomes of `used`.
    pub fn after(&self, used: &Amount) -> Amount {
        let mut after = used.plus(&self.incoming);
        after.subtract(&self.outgoing);
        after
    }

    /// Free room that the claims cannot do without.
    pub fn held(&self) -> Amount {
        self.incoming.minus(&self.outgoing)
    }
}

#[derive(Default)]
pub(super) struct Flows {
    pub all: Flow,
    pub firm: Flow,
}

impl Flows {
    /// Of the claims that one on this ground must reckon with.
    pub fn seen_by(&self, ground: Ground) -> &Flow {
        if ground.is_firm() { &self.firm } else { &self.all }
    }

    pub fn enter(&mut self, ground: Ground, change: impl Fn(&mut Flow)) {
        change(&mut self.all);
        if ground.is_firm() {
            change(&mut self.firm);
        }
    }
}
