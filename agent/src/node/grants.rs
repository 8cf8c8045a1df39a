//! Which grants of one registration are still good.

use std::collections::BTreeSet;

use clew_net::GrantKey;
use clew_proto::{
    AppId, ContainerId,
    v1::{Grant, SignedGrant},
};

/// Ids rise with time. Past this many, the lowest is forgotten and none up to it is accepted, so a
/// spent grant stays spent however long the leader lets grants live.
const REMEMBERED: usize = 16_384;

pub(super) struct Grants {
    key: GrantKey,
    /// As the leader last told it.
    pub time_ms: u64,
    spent: BTreeSet<ContainerId>,
    forgotten: Option<ContainerId>,
}

impl Grants {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self { key: GrantKey::new(secret), time_ms: 0, spent: BTreeSet::new(), forgotten: None }
    }

    /// The grant, if the leader made it for this node and this caller; else why not.
    pub fn verify(
        &self,
        signed: &SignedGrant,
        node: &str,
        app: AppId,
        attempt: u32,
    ) -> Result<Grant, &'static str> {
        let grant = self.key.verify(signed).ok_or("it is not signed with the node's latest key")?;
        if grant.node.as_ref().is_none_or(|named| named.name != node) {
            Err("it is for another node")
        } else if grant.app != app.0 {
            Err("it is for another app")
        } else if grant.attempt != attempt {
            Err("it is for another attempt")
        } else if grant.master {
            Err("it is for a master")
        } else {
            Ok(grant)
        }
    }

    /// Uses the container's grant up. False if it was used up before.
    pub fn spend(&mut self, container: ContainerId) -> bool {
        let fresh = Some(container) > self.forgotten && self.spent.insert(container);
        if self.spent.len() > REMEMBERED {
            self.forgotten = self.spent.pop_first();
        }
        fresh
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_stays_spent_after_its_id_is_forgotten() {
        let mut grants = Grants::new(&[0; 32]);
        let ids = || (0..2 * REMEMBERED as u64).map(|serial| ContainerId::new(1, serial));
        assert!(ids().all(|id| grants.spend(id)));
        assert_eq!(grants.spent.len(), REMEMBERED);
        assert!(!ids().any(|id| grants.spend(id)));
    }
}
