use clew_agent::node::{Event, FOLLOWER_PATIENCE, StreamId};

use crate::rig::*;

fn at(segment: u64) -> LogCursor {
    LogCursor { container: 1, segment, offset: 0 }
}

fn full(segment: u64) -> Event {
    Event::Launcher(Said::LogFull(at(segment)))
}

fn consumed(follower: u64, cursors: &[LogCursor]) -> Event {
    Event::Consumed { follower: StreamId(follower), app: AppId(APP), cursors: cursors.to_vec() }
}

fn lost(follower: u64) -> Event {
    Event::FollowerLost { follower: StreamId(follower), app: AppId(APP) }
}

fn dropped(segment: u64) -> [Order; 1] {
    [Order::DropSegment(at(segment))]
}

fn followed() -> Rig {
    let mut rig = Rig::new();
    rig.launch(&Grant { followed: true, ..grant(1) });
    rig
}

#[test]
fn a_log_that_nobody_was_to_follow_is_cut_at_once() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    assert_eq!(rig.batch([consumed(10, &[]), full(0)]).orders, dropped(0));

    let mut rig = Rig::cold(&[]);
    let master = Grant { followed: true, master: true, ..grant(1) };
    rig.greet(EPOCH, vec![held(master, TaskLedger::default())]);
    assert_eq!(rig.step(full(0)).orders, dropped(0));
}

#[test]
fn a_task_waits_for_its_follower_however_slow() {
    let mut rig = followed();
    assert_eq!(rig.batch([full(0), consumed(10, &[])]).orders, []);
    assert_eq!(rig.wait(100 * FOLLOWER_PATIENCE).orders, []);
    assert_eq!(rig.step(consumed(10, &[LogCursor { offset: 1 << 30, ..at(0) }])).orders, []);
    assert_eq!(rig.step(consumed(10, &[at(2)])).orders, dropped(0));
    assert_eq!(rig.step(full(1)).orders, dropped(1));
    assert_eq!(rig.step(full(2)).orders, []);
}

#[test]
fn a_task_waits_for_the_slowest_of_its_followers() {
    let mut rig = followed();
    assert_eq!(rig.batch([consumed(10, &[]), consumed(11, &[at(1)]), full(0)]).orders, []);
    assert_eq!(rig.step(lost(10)).orders, dropped(0));
}

#[test]
fn a_follower_that_never_comes_is_given_up_for_good() {
    let mut rig = followed();
    rig.wait(FOLLOWER_PATIENCE - SECOND);
    // A reader that never acknowledged was no follower.
    assert_eq!(rig.batch([lost(10), full(0)]).orders, []);
    assert_eq!(rig.wait(SECOND).orders, dropped(0));
    assert_eq!(rig.step(full(1)).orders, dropped(1));
}

#[test]
fn a_follower_that_leaves_has_time_to_come_back() {
    let mut rig = followed();
    rig.batch([consumed(10, &[]), full(0)]);
    for follower in [10, 11] {
        rig.wait(2 * FOLLOWER_PATIENCE);
        assert_eq!(rig.step(lost(follower)).orders, []);
        assert_eq!(rig.wait(FOLLOWER_PATIENCE - SECOND).orders, []);
        if follower == 10 {
            assert_eq!(rig.step(consumed(11, &[])).orders, []);
        }
    }
    assert_eq!(rig.wait(SECOND).orders, dropped(0));
}

#[test]
fn a_follower_has_time_to_come_back_after_a_restart() {
    let mut rig = Rig::cold(&[]);
    rig.greet(EPOCH, vec![held(Grant { followed: true, ..grant(1) }, TaskLedger::default())]);
    assert_eq!(rig.step(full(4)).orders, []);
    assert_eq!(rig.wait(FOLLOWER_PATIENCE - SECOND).orders, []);
    assert_eq!(rig.wait(SECOND).orders, dropped(4));
}
