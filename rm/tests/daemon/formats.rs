//! Every release opens what earlier ones stored, and refuses what later ones did.

use std::{
    fs,
    path::{Path, PathBuf},
};

use clew_proto::{
    AppId,
    v1::{NodeRef, QueueRef, app_status::State, queues_client::QueuesClient},
};
use clew_rm::records::{FORMAT, Key, Write};

use crate::{
    manager::Manager,
    site::{Site, app, assert_says, names, soon},
};

crate::on_each_store!(a_backup_of_each_format_is_restored_whole, a_newer_store_is_refused);

fn fixture(format: u8, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{format}/{name}"))
}

/// Checks for all that the fixtures' README lists.
async fn assert_whole(site: &Site) {
    let records = site.read().await;
    assert_eq!(records.unreadable, [].into());
    assert_eq!(names(&records), ["greeting", "broken", "halfway"]);
    assert_eq!(records.submissions[&AppId(3)].expected_asks.len(), 1);
    assert_eq!(records.checkpoints[&AppId(3)].attempt, 1);
    assert!(records.nodes["node-1"].drain.is_none() && records.nodes["node-2"].drain.is_some());

    let manager = Manager::lead(site).await;
    let status = manager.status().await;
    assert!(status.problems.is_empty() && status.epoch > 1, "{status:?}");
    assert_eq!(manager.app(1).await.unwrap().state(), State::Succeeded);
    let outcome = manager.app(2).await.unwrap().outcome.unwrap();
    assert_eq!(outcome.exit_code, 3);
    assert_eq!(outcome.failures[0].exit.as_ref().unwrap().stderr_tail.trim(), "oops");
    let halfway = manager.app(3).await.unwrap();
    assert_eq!((halfway.state(), &*halfway.user), (State::Running, "root"));
    let mut queues = QueuesClient::new(manager.link.clone());
    let batch = queues.get_queue(QueueRef { path: halfway.queue }).await.unwrap().into_inner();
    assert_eq!((&*batch.path, batch.weight, batch.running_apps), ("root.batch", 2.0, 1));
    let node = manager.cluster().get_node(NodeRef { name: "node-1".into() }).await.unwrap();
    assert_eq!(node.into_inner().capacity.unwrap().memory_mib, 2048);
    manager.stop();
}

#[tokio::test]
async fn a_store_of_each_format_opens_whole() {
    for format in 1..=FORMAT {
        let site = Site::redb();
        fs::create_dir(&site.config.dir).unwrap();
        fs::copy(fixture(format, "store.redb"), site.config.dir.join("store.redb")).unwrap();
        assert_whole(&site).await;
    }
}

async fn a_backup_of_each_format_is_restored_whole(mut site: Site) {
    for format in 1..=FORMAT {
        site.config.dir = site.path(&format!("format-{format}"));
        site.config.etcd.iter_mut().for_each(|etcd| etcd.prefix = format!("/format-{format}"));
        clew_rm::restore(&site.config, &fixture(format, "backup")).await.unwrap();
        assert_whole(&site).await;
    }
}

async fn a_newer_store_is_refused(site: Site) {
    let newer = Write { key: Key::Cluster.to_string(), value: Some(vec![FORMAT + 1, 8, 1]) };
    site.write(vec![vec![newer], app(1, "kept")]).await;
    let run = clew_rm::run(site.config.clone(), drop, || (), std::future::pending());
    let refusal = soon(run).await.unwrap_err();
    assert_says(&refusal, "it is in format 2; this release reads 1; run the release that wrote it");
    let records = site.read().await;
    assert_eq!((names(&records), records.cluster), (vec!["kept"], None));
}
