//! The simulation bites: with a fence taken out, the audit fails.

use clew_simulation::{Fences, scenario::failure};

const SEEDS: u64 = 1000;

/// Finds a seed that fails for this reason, and shows that the missing fence is why.
fn assert_caught(fences: Fences, reason: &str) {
    let fails = |&seed: &u64| failure(seed, fences).is_some_and(|why| why.contains(reason));
    let seed = (0..SEEDS).find(fails).unwrap_or_else(|| panic!("no seed found that {reason}"));
    assert_eq!(failure(seed, Fences::ALL), None);
}

#[test]
fn without_the_stores_fence_an_acknowledged_app_is_lost() {
    assert_caught(Fences { store: false, ..Fences::ALL }, "was lost");
}

#[test]
fn without_epochs_a_node_obeys_a_replaced_leader() {
    assert_caught(Fences { leader: false, node: false, ..Fences::ALL }, "obeyed an old epoch");
}
