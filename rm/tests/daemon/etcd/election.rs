//! Who leads, and what becomes of those who no longer do.

use std::time::Duration;

use clew_proto::v1::Empty;
use clew_test_support::{Etcd, loopback, signal, wait_until};
use nix::sys::signal::Signal::SIGSTOP;
use tokio::net::TcpListener;

use super::{relay::Relay, standby};
use crate::{
    manager::{Manager, submission},
    site::{Leading, Site, app, assert_says, checkpoint, eventually, names, soon},
};

/// Leads as number 1, through a relay that no later candidate uses.
async fn lead_through_a_relay(site: &mut Site, lease: Duration) -> (Leading, Relay) {
    let (relay, direct) = (Relay::new(&site.server().url), site.config.clone());
    (site.etcd_config().endpoints, site.etcd_config().lease) = (vec![relay.url.clone()], lease);
    let leading = site.lead().await;
    site.config = direct;
    leading.commit(vec![app(1, "first")]).await;
    (leading, relay)
}

/// No lease runs out in this test, so each handover is the leader's doing.
#[tokio::test]
#[ignore = "needs etcd"]
async fn one_of_many_leads_and_hands_over_everything() {
    let site = Site::etcd(Etcd::start());
    let mut candidates = tokio::task::JoinSet::new();
    for n in 1..=4 {
        candidates.spawn(Leading::win(site.stand(n)));
    }
    for term in 0..4 {
        let leading = candidates.join_next().await.unwrap().unwrap();
        assert_eq!(leading.records.apps.len(), term);
        leading.commit(vec![app(term as u64 + 1, "handed over")]).await;
        assert!(candidates.try_join_next().is_none(), "two lead at once");
        leading.close().await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_standby_takes_over_without_reading_the_store() {
    let mut site = Site::etcd(Etcd::start());
    let first = site.lead().await;
    first.commit(vec![app(1, "before"), checkpoint(1, 0, 1_000_000)]).await;
    let relay = Relay::new(&site.server().url);
    site.etcd_config().endpoints = vec![relay.url.clone()];
    let second = standby(&site, 2, 1);
    let loaded = relay.answered_bytes();
    first.commit(vec![app(2, "after")]).await;
    first.close().await;
    assert_eq!(names(&Leading::win(second).await.close().await), ["before", "after"]);
    assert!(loaded > 1_000_000 && relay.answered_bytes() < loaded + 10_000);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_whose_process_has_ended_is_not_waited_out() {
    let site = Site::etcd(Etcd::start());
    let port = TcpListener::bind(site.address(1)).await.unwrap();
    let (first, second) = (site.lead().await, standby(&site, 2, 1));
    // A connection that is closed is not yet a sign of death.
    drop(soon(port.accept()).await.unwrap());
    let connection = soon(port.accept()).await.unwrap();
    first.commit(vec![app(1, "first")]).await;
    drop((port, connection));
    assert_eq!(names(&Leading::win(second).await.close().await), ["first"]);
    first.close().await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_writes_of_a_leader_that_missed_its_replacement_are_refused() {
    let mut site = Site::etcd(Etcd::start());
    let (old, relay) = lead_through_a_relay(&mut site, Duration::from_secs(3)).await;
    relay.pass_only_writes();
    let new = Leading::win(site.stand(2)).await;
    let refusal = soon(old.writer.commit(vec![app(1, "stale")])).await.unwrap_err();
    assert_says(&refusal, "no longer leads");
    soon(old.writer.deposed()).await;
    old.close().await;
    new.commit(vec![app(2, "second")]).await;
    new.close().await;
    assert_eq!(names(&site.read().await), ["first", "second"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_that_arrives_late_does_not_undo_a_later_one() {
    let mut site = Site::etcd(Etcd::start());
    let (leading, relay) = lead_through_a_relay(&mut site, Duration::from_secs(600)).await;
    relay.catch("overdue");
    let silence = soon(leading.writer.commit(vec![app(1, "overdue")])).await.unwrap_err();
    assert_says(&silence, "does not answer");
    leading.commit(vec![app(1, "later")]).await;

    let mut applied = || site.server().status()[0]["raftAppliedIndex"].as_u64().unwrap();
    let (before, _connection) = (applied(), relay.release());
    wait_until("etcd to take the late write", || applied() > before);
    leading.close().await;
    assert_eq!(names(&site.read().await), ["later"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_whose_key_is_deleted_steps_down_and_stands_again() {
    let mut site = Site::etcd(Etcd::start());
    let Leading { writer, store, .. } = site.lead().await;
    soon(writer.commit(vec![app(1, "first")])).await.unwrap();
    site.server().ctl("del /clew/election/leader");
    soon(writer.deposed()).await;
    assert_eq!(names(&Leading::win(store).await.close().await), ["first"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_death_or_freezing_of_one_member_in_three_changes_no_leader() {
    let mut site = Site::etcd(Etcd::start_at(loopback(), 3, ""));
    // All use etcd's own leader first, which is the worst to lose.
    let (dead, lease) = (site.server().leader(), Duration::from_secs(10));
    site.etcd_config().endpoints.rotate_left(dead);
    site.etcd_config().lease = lease;
    let first = site.lead().await;
    let second = standby(&site, 2, 1);
    site.server().kill(dead);
    eventually(async || first.writer.commit(vec![app(1, "killed")]).await).await;
    site.server().resume();
    signal(site.server().pid((dead + 1) % 3), SIGSTOP);
    eventually(async || first.writer.commit(vec![app(2, "frozen")]).await).await;
    first.close().await;
    assert_eq!(names(&Leading::win(second).await.close().await), ["killed", "frozen"]);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_standby_names_the_leader_and_then_takes_its_place() {
    let site = Site::etcd(Etcd::start());
    let first = Manager::lead(&site).await;
    let _node = first.node(&site).await;
    let app = first.submit(submission("k")).await.unwrap();
    let second = Manager::start(&site, 2).await;
    let named = async || {
        let refusal = second.cluster().get_cluster(Empty {}).await.unwrap_err();
        refusal.metadata().get("clew-leader").cloned().ok_or(refusal)
    };
    assert_eq!(eventually(named).await, first.address);
    first.stop();
    assert_eq!(second.status().await.epoch, 2);
    assert_eq!(second.app(app).await.unwrap().name, "k");
    second.stop();
}
