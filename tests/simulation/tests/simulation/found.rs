//! Seeds that have found a fault, each named for what must hold.
//!
//! A change to a core or to the simulation gives a seed another story. So what a story by hand can
//! show is also in `stories`, or in the tests of the crate that had the fault.

use clew_simulation::{Fences, Trace, scenario};

fn run(seed: u64) {
    scenario::run(seed, Fences::ALL, Trace::Print);
}

#[test]
fn a_finished_master_does_not_spin() {
    run(4);
}

#[test]
fn a_replaced_leader_does_not_deny_an_acknowledged_app() {
    run(16);
}

#[test]
fn no_notice_of_preemption_follows_a_containers_end() {
    run(38);
}

#[test]
fn a_new_master_finds_the_outcomes_of_containers_that_have_ended() {
    run(166);
}

#[test]
fn a_replaced_leader_does_not_dismiss_a_master() {
    run(241);
}

#[test]
fn outcomes_outlive_a_container_that_ends_while_its_stream_is_down() {
    run(265);
}

#[test]
fn a_recovering_master_acknowledges_only_what_is_durable() {
    run(2092);
}
