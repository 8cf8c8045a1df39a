//! What a new leader makes of what the last one stored.

use std::{fs, io::Read, net::TcpListener, time::Duration};

use clew_net::{Dialer, Leader};
use clew_proto::{
    AppId,
    v1::{AppFilter, Checkpoint, MasterReport, NodeReport, Outcome, Submission, app_status::State},
};
use clew_rm::records::{Key, Write};
use tonic::{Code, Status};

use crate::{
    manager::{Manager, registration, submission},
    site::{Site, assert_says, eventually},
};

crate::on_each_store!(
    every_try_of_a_submission_gives_one_app,
    bad_apps_are_set_aside_named_and_kept,
    a_huge_outcome_is_cut_and_stored,
);

async fn every_try_of_a_submission_gives_one_app(site: Site) {
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    let twice = async |manager: &Manager| {
        let (a, b) = tokio::join!(manager.submit(submission("k")), manager.submit(submission("k")));
        [a.unwrap(), b.unwrap()]
    };
    assert_eq!(twice(&manager).await, [1, 1]);
    manager.stop();

    let manager = Manager::lead(&site).await;
    assert_eq!(twice(&manager).await, [1, 1]);
    let listed = manager.cluster().list_apps(AppFilter::default()).await.unwrap().into_inner();
    assert_eq!(listed.apps.len(), 1);
    assert_eq!(manager.submit(submission("other")).await.unwrap(), 2);
    manager.stop();
}

async fn bad_apps_are_set_aside_named_and_kept(mut site: Site) {
    let (queues, both) =
        (site.path("queues.toml"), "queue = [{ name = 'kept' }, { name = 'gone' }]");
    site.config.queues = Some(queues.clone());
    fs::write(&queues, both).unwrap();
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    for (key, queue) in [("a", "kept"), ("b", "gone"), ("c", "kept")] {
        manager.submit(Submission { queue: queue.into(), ..submission(key) }).await.unwrap();
    }
    manager.stop();
    let garbage = Write { key: Key::App(AppId(1)).to_string(), value: Some(vec![1, 255]) };
    site.write(vec![vec![garbage]]).await;
    fs::write(&queues, "queue = [{ name = 'kept' }]").unwrap();

    let manager = Manager::lead(&site).await;
    let problems = manager.status().await.problems.join("\n");
    assert!(problems.contains(r#"app 1 is set aside: the record "app/1" cannot be read"#));
    assert!(problems.contains("app 2 is set aside") && problems.contains("gone"), "{problems}");
    assert_eq!(manager.app(1).await.unwrap_err().code(), Code::DataLoss);
    let mut node = manager.node(&site).await;
    assert_eq!(node.next_master().await.grant.unwrap().app, 3);
    manager.stop();

    let records = site.read().await;
    assert!(records.unreadable.contains_key("app/1") && records.submissions.len() == 3);
    fs::write(&queues, both).unwrap();
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    let running = async || match manager.app(2).await.unwrap() {
        app if app.state() == State::Running => Ok(()),
        app => Err(app),
    };
    eventually(running).await;
    manager.stop();
}

async fn a_huge_outcome_is_cut_and_stored(site: Site) {
    let manager = Manager::lead(&site).await;
    let mut node = manager.node(&site).await;
    manager.submit(submission("loud")).await.unwrap();
    let mut master = manager.master(&site, &node.next_master().await).await;
    let finish = Some(Outcome { message: "é".repeat(5_000_000), ..Outcome::default() });
    master.send(MasterReport { finish, ..MasterReport::default() });
    master.until(|news| news.finished.then_some(())).await;
    manager.stop();

    let manager = Manager::lead(&site).await;
    let status = manager.app(1).await.unwrap();
    assert_eq!(status.state(), State::Failed);
    assert!((4000..=4096).contains(&status.outcome.unwrap().message.len()));
    manager.stop();
}

#[tokio::test]
async fn a_checkpoint_reaches_the_next_attempt_at_the_next_leader() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let mut node = manager.node(&site).await;
    manager.submit(submission("a")).await.unwrap();
    let mut master = manager.master(&site, &node.next_master().await).await;
    let checkpoint = Some(Checkpoint { serial: 1, data: b"half way".into() });
    master.send(MasterReport { checkpoint, ..MasterReport::default() });
    master.until(|news| news.checkpointed).await;
    manager.stop();

    let manager = Manager::lead(&site).await;
    let start = manager.node(&site).await.next_master().await;
    let first = MasterReport { register: Some(Default::default()), ..MasterReport::default() };
    let welcome = manager.attend(&site, &start, first).await.until(|news| news.welcome).await;
    assert_eq!((welcome.attempt, welcome.checkpoint), (2, Some(b"half way".into())));
    assert_eq!(manager.app(1).await.unwrap().failed_attempts, 0);
    manager.stop();
}

/// As after the loss of a store, when nodes would otherwise refuse the new one's orders for ever.
#[tokio::test]
async fn a_leader_moves_past_a_later_epoch_that_a_node_has_seen() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let report: NodeReport = registration(|node| node.epoch = 41);
    assert_says(&manager.join(&site, report.clone()).await.refusal().await, "no longer leads");
    assert_eq!(manager.status().await.epoch, 42);
    assert_eq!(manager.join(&site, report).await.until(|orders| Some(orders.epoch)).await, 42);
    manager.stop();
}

#[tokio::test]
async fn a_caller_finds_the_leader_while_a_silent_machine_is_still_being_dialled() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let silent = TcpListener::bind(site.address(2)).unwrap();
    let addresses = vec![site.address(2).to_string(), manager.address.clone()];
    let dialer = Dialer::with_token(&site.authority.certificate(), "").unwrap();
    let overtakes = async || {
        let look = |_| {
            let mut dialled = silent.accept().unwrap().0;
            dialled.set_nonblocking(true).unwrap();
            let still_open = dialled.read_to_end(&mut Vec::new()).is_err();
            async move { still_open.then_some(()).ok_or(Status::aborted("it waited")) }
        };
        Leader::new(dialer.clone(), addresses.clone()).call(Duration::ZERO, look).await
    };
    eventually(overtakes).await;
    manager.stop();
}
