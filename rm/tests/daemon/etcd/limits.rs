//! etcd keeps every revision until told otherwise, and has a quota.

use std::time::Duration;

use clew_proto::v1::{AppRef, Drain, NodeReport, Submission};
use clew_test_support::{Etcd, loopback, wait_until};
use tokio::task::JoinSet;

use super::standby;
use crate::{
    manager::{Manager, submission},
    site::{Leading, Site, app, assert_says, eventually, names},
};

fn with_quota(mib: usize) -> Site {
    // etcd reuses freed pages only once it has flushed its batch.
    let options = format!("--quota-backend-bytes {} --backend-batch-interval 5ms", mib << 20);
    Site::etcd(Etcd::start_at(loopback(), 1, &options))
}

fn revision(site: &mut Site) -> u64 {
    site.server().status()[0]["header"]["revision"].as_u64().unwrap()
}

fn bulky(key: usize, bytes: usize) -> Submission {
    Submission { master_input: vec![1; bytes], ..submission(key) }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn thousands_of_apps_pass_through_a_small_quota() {
    let mut site = with_quota(16);
    site.config.limits.finished_apps = 100;
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    manager.cluster().drain_node(Drain { name: "node".into(), deadline_ms: None }).await.unwrap();
    for round in 0..80 {
        let mut apps = JoinSet::new();
        for key in 25 * round..25 * (round + 1) {
            let (submit, mut cluster) = (manager.submit(bulky(key, 16 << 10)), manager.cluster());
            apps.spawn(async move {
                cluster.kill_app(AppRef { app: submit.await.unwrap() }).await.unwrap();
            });
        }
        apps.join_all().await;
    }
    assert_says(&manager.app(1).await.unwrap_err(), "finished apps are kept only for a time");
    // Its commit follows that of the last pruning.
    assert_eq!(manager.submit(submission("last")).await.unwrap(), 2001);
    manager.stop();
    let records = site.read().await;
    assert_eq!((records.apps.len(), records.submissions.len()), (101, 1));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn heartbeats_are_not_stored() {
    let mut site = Site::etcd(Etcd::start());
    let manager = Manager::lead(&site).await;
    let mut node = manager.node(&site).await;
    manager.submit(submission("k")).await.unwrap();
    node.next_master().await;
    let before = revision(&mut site);
    for _ in 0..100 {
        node.send(NodeReport { health: Some(Default::default()), ..NodeReport::default() });
        node.until(Some).await;
    }
    assert_eq!(revision(&mut site), before);
    manager.stop();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_store_says_what_to_do_and_works_again_once_that_is_done() {
    let mut site = with_quota(4);
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    let mut accepted = 0;
    let refusal = loop {
        match manager.submit(bulky(accepted, 256 << 10)).await {
            Ok(_) => accepted += 1,
            Err(refusal) => break refusal,
        }
        assert!(accepted < 200, "the quota is not enforced");
    };
    let advice = "database space exceeded; raise its quota";
    assert_says(&refusal, advice);
    assert!(manager.status().await.problems[0].contains(advice));
    assert_eq!(manager.app(1).await.unwrap().name, "0");
    manager.stop();

    let manager = Manager::start(&site, 1).await;
    let explained = async || match manager.app(1).await.unwrap_err() {
        refusal if refusal.message().contains(advice) => Ok(()),
        refusal => Err(refusal),
    };
    eventually(explained).await;
    site.server().restart_with("");
    site.server().ctl("alarm disarm");
    eventually(async || manager.submit(submission("after")).await).await;
    assert_eq!(manager.app(accepted as u64).await.unwrap().name, (accepted - 1).to_string());
    manager.stop();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_standby_that_has_missed_compacted_revisions_loads_everything_again() {
    let mut site = Site::etcd(Etcd::start());
    let first = site.lead().await;
    first.commit(vec![app(1, "seen"), app(2, "deleted")]).await;
    let relay = super::relay::Relay::new(&site.server().url);
    site.etcd_config().endpoints = vec![relay.url.clone()];
    site.etcd_config().lease = Duration::from_secs(10);
    let second = standby(&site, 2, 1);

    relay.pass_only_writes();
    first.commit(vec![vec![clew_rm::records::Key::App(clew_proto::AppId(2)).delete()]]).await;
    first.commit(vec![app(3, "missed")]).await;
    first.commit(vec![app(4, "too")]).await;
    let latest = revision(&mut site);
    site.server().ctl(&format!("compact {latest}"));
    relay.pass_all();
    first.close().await;
    wait_until("a leader", || second.view().leader() == Some(site.address(2).to_string()));
    assert_eq!(names(&Leading::win(second).await.close().await), ["seen", "missed", "too"]);
}
