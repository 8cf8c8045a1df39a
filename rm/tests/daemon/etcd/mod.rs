//! What only etcd does.

mod access;
mod election;
mod limits;
mod relay;

use clew_rm::store::{Store, StoreError};
use clew_test_support::{wait_for, wait_until};

use crate::site::Site;

/// A candidate that has caught up with the leader, number `leader`.
fn standby(site: &Site, n: u16, leader: u16) -> Store {
    let store = site.stand(n);
    wait_until("a standby", || store.view().leader() == Some(site.address(leader).to_string()));
    store
}

/// Why a new candidate cannot use etcd.
async fn trouble(site: &Site) -> StoreError {
    let store = site.stand(9);
    let trouble = wait_for("trouble", || store.view().trouble());
    store.close(None).await;
    trouble
}
