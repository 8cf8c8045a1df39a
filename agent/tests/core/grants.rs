use clew_agent::node::{Event, StreamId};
use clew_net::GrantKey;

use crate::rig::*;

/// Why the master was told that its grant is no good. Nothing else may have happened.
fn refusal(mut out: Out) -> String {
    let end = out.updates().remove(0).end.unwrap();
    assert_eq!((end.cause(), out), (Cause::NodeLost, Out::default()));
    end.detail
}

fn opens(out: Out) -> bool {
    out.reports.iter().any(|report| !report.started.is_empty())
}

#[test]
fn a_grant_is_good_only_for_its_node_app_attempt_and_epoch() {
    let mut rig = Rig::new();
    let elsewhere = Some(NodeAddress { name: "node-2".into(), ..address() });
    for (wrong, why) in [
        (Grant { node: elsewhere, ..grant(1) }, "another node"),
        (Grant { node: None, ..grant(1) }, "another node"),
        (Grant { app: APP + 1, ..grant(1) }, "another app"),
        (Grant { attempt: 2, ..grant(1) }, "another attempt"),
        (Grant { master: true, ..grant(1) }, "for a master"),
        (Grant { epoch: EPOCH - 1, ..grant(1) }, "leader has been replaced"),
    ] {
        assert!(refusal(rig.open(&wrong)).ends_with(why), "{wrong:?}");
    }
    // None of that has cost its rightful holder the grant.
    assert!(opens(rig.open(&grant(1))));
}

#[test]
fn a_grant_is_good_only_as_the_leader_signed_it() {
    let mut rig = Rig::new();
    let as_root = GrantKey::new(&[9; 32]).sign(&Grant { user: "root".into(), ..grant(1) });
    let signature = rig.signed(&grant(1)).grant.unwrap().signature;
    for forged in [as_root.clone(), SignedGrant { signature, ..as_root }] {
        let open = OpenContainer { grant: Some(forged), command: Some(command()) };
        assert!(refusal(rig.drive(|orders| orders.open.push(open))).contains("not signed"));
    }
}

#[test]
fn a_new_registration_voids_the_grants_that_were_not_used() {
    let mut rig = Rig::new();
    let (used, unused) = (rig.signed(&grant(1)), rig.signed(&grant(2)));
    rig.drive(|orders| orders.open.push(used.clone()));
    rig.step(Event::LeaderLost);
    assert!(refusal(rig.drive(|it| it.open.push(unused.clone()))).contains("between leaders"));
    rig.join(EPOCH);
    assert!(refusal(rig.drive(|orders| orders.open.push(unused))).contains("not signed"));
    assert_eq!(rig.drive(|orders| orders.open.push(used)), Out::default());
}

#[test]
fn a_grant_may_come_ahead_of_the_welcome() {
    let mut rig = Rig::new();
    rig.dial();
    let out = rig.open(&Grant { epoch: EPOCH + 1, ..grant(1) });
    assert_eq!(out.orders, [Order::Epoch(EPOCH + 1)]);
    assert!(opens(out));
}

#[test]
fn a_grant_expires_by_the_leaders_clock_alone() {
    let mut rig = Rig::new();
    rig.wait(600 * SECOND);
    rig.lead(|orders| orders.time_ms = 59_999);
    assert!(opens(rig.open(&grant(1))));
    rig.lead(|orders| orders.time_ms = 60_000);
    let mut out = rig.open(&grant(2));
    assert_eq!(out.ends(), [(2, Cause::Expired)]);
    out.reports.clear();
    assert!(refusal(out).contains("expired"));
}

#[test]
fn a_grant_is_never_used_twice() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    assert_eq!(rig.open(&grant(1)), Out::default());
    rig.end(1, preempted());
    assert_eq!(rig.lead(|orders| orders.acknowledged.push(1)).orders, [Order::Forget(1)]);
    assert!(refusal(rig.open(&grant(1))).contains("has been used"));
}

#[test]
fn a_grant_that_was_stopped_unseen_is_reported_ended_and_refused() {
    let mut rig = Rig::new();
    assert_eq!(rig.stop(1, true).ends(), [(1, Cause::Preempted)]);
    rig.lead(|orders| orders.acknowledged.push(1));
    assert!(refusal(rig.open(&grant(1))).contains("taken back"));
}

#[test]
fn another_apps_master_cannot_touch_a_container() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.run(1, [0, 1]);
    rig.finish(1, [0]);
    let before = rig.snapshot();

    let stranger = StreamId(2);
    let connected = Event::MasterConnected { stream: stranger, app: AppId(APP + 1), attempt: 1 };
    assert_eq!(rig.step(connected).updates(), []);
    let orders = ContainerOrders {
        stop: vec![1],
        open: vec![rig.signed(&grant(1))],
        run: vec![tasks(1, [2])],
        recall: vec![1],
        acknowledge: vec![Acknowledgement { container: 1, outcomes: 1 }],
    };
    assert!(refusal(rig.step(Event::MasterOrders(stranger, orders))).contains("another app"));
    assert_eq!(rig.snapshot(), before);
}
