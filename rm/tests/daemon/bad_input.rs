//! Malformed calls get errors, and the daemon lives on.

use clew_proto::v1::{files_client::FilesClient, queues_client::QueuesClient, *};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tonic::{Code, Status};

use crate::{
    manager::{Manager, registration, submission},
    site::{Site, assert_says},
};

type Spoil<T> = (fn(&mut T), &'static str);

#[track_caller]
fn assert_invalid(status: Status, phrase: &str) {
    assert_says(&status, phrase);
    assert_eq!(status.code(), Code::InvalidArgument, "{status}");
}

#[tokio::test]
async fn malformed_submissions_are_refused_by_name() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    let cases: [Spoil<Submission>; 9] = [
        (|it| it.key.clear(), "needs a key"),
        (|it| it.name = "two\nlines".into(), "control character"),
        (|it| it.master = None, "the master's command is missing"),
        (|it| it.master_resources = None, "the master's size is missing"),
        (|it| it.master_resources = Some(Resources::new(u64::MAX, 1)), "beyond any machine"),
        (|it| it.master_input = vec![0; 2 << 20], "the limit is 1 MiB"),
        (|it| it.max_attempts = u32::MAX, "at most 1000 attempts"),
        (|it| it.files.push(File::default()), "not a plain file name"),
        (|it| it.expected_asks.push(Ask::default()), "is missing"),
    ];
    for (spoil, phrase) in cases {
        let mut spoilt = submission("k");
        spoil(&mut spoilt);
        assert_invalid(manager.submit(spoilt).await.unwrap_err(), phrase);
    }
    let huge = Submission { master_input: vec![0; 10 << 20], ..submission("k") };
    assert_says(&manager.submit(huge).await.unwrap_err(), "too large");
    assert_eq!(manager.submit(submission("k")).await.unwrap(), 1);
    manager.stop();
}

#[tokio::test]
async fn calls_about_nothing_are_refused() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let (mut cluster, mut queues) = (manager.cluster(), QueuesClient::new(manager.link.clone()));
    for app in [0, 1, u64::MAX] {
        let refusals = [
            cluster.get_app(AppRef { app }).await.err(),
            cluster.watch_app(AppRef { app }).await.err(),
            cluster.kill_app(AppRef { app }).await.err(),
            queues.move_app(AppMove { app, queue: "default".into() }).await.err(),
            queues.set_priority(AppPriority { app, priority: i32::MIN }).await.err(),
        ];
        assert_eq!(refusals.map(|it| it.unwrap().code()), [Code::NotFound; 5]);
    }
    for (name, code) in [("", Code::NotFound), ("\x1b[2J", Code::InvalidArgument)] {
        let refusals = [
            cluster.get_node(NodeRef { name: name.into() }).await.err(),
            cluster.resume_node(NodeRef { name: name.into() }).await.err(),
            cluster.drain_node(Drain { name: name.into(), deadline_ms: None }).await.err(),
        ];
        assert_eq!(refusals.map(|it| it.unwrap().code()), [code; 3]);
    }
    let text = "[[[".to_owned();
    assert_invalid(queues.reload_queues(QueueFile { text }).await.unwrap_err(), "line 1");
    let mut files = FilesClient::new(manager.link.clone());
    assert_invalid(files.has_file(File::default()).await.unwrap_err(), "SHA-256");
    assert_invalid(files.put_file(tokio_stream::empty()).await.unwrap_err(), "name the file");
    manager.stop();
}

#[tokio::test]
async fn extreme_figures_overflow_nothing() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let mut node = manager.node(&site).await;
    manager.submit(Submission { priority: i32::MIN, ..submission("k") }).await.unwrap();
    let mut master = manager.master(&site, &node.next_master().await).await;
    let resources = Some(Resources::new(1024, 1000));
    let ask =
        Ask { id: u32::MAX, resources, total: u64::MAX, priority: i32::MIN, ..Ask::default() };
    let checkpoint = Some(Checkpoint { serial: u64::MAX, data: Vec::new() });
    let release = vec![0, u64::MAX];
    master.send(MasterReport { asks: vec![ask], release, checkpoint, ..MasterReport::default() });
    assert_eq!(master.until(|news| news.checkpointed).await, u64::MAX);
    assert_eq!(manager.app(1).await.unwrap().containers, 4);
    let drain = Drain { name: "node".into(), deadline_ms: Some(u64::MAX) };
    manager.cluster().drain_node(drain).await.unwrap();
    let filter =
        AppFilter { states: vec![-1], before: u64::MAX, limit: u32::MAX, ..AppFilter::default() };
    assert_eq!(manager.cluster().list_apps(filter).await.unwrap().into_inner().apps, []);
    manager.stop();
    Manager::lead(&site).await.stop();
}

#[tokio::test]
async fn malformed_registrations_end_their_streams() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let cases: [Spoil<NodeRegistration>; 5] = [
        (|it| it.node = None, "the node's name is missing"),
        (|it| it.capacity = None, "capacity is missing"),
        (|it| it.grant_key.clear(), "not 32 bytes"),
        (|it| it.epoch = u64::MAX, "no leader has had epoch"),
        (|it| it.containers.push(Grant::default()), "the size of a container is missing"),
    ];
    for (spoil, phrase) in cases {
        assert_invalid(manager.join(&site, registration(spoil)).await.refusal().await, phrase);
    }
    let once = "registers once, and first";
    assert_invalid(manager.join(&site, NodeReport::default()).await.refusal().await, once);

    let mut node = manager.node(&site).await;
    manager.submit(submission("k")).await.unwrap();
    let start = node.next_master().await;
    let mut master = manager.attend(&site, &start, MasterReport::default()).await;
    assert_invalid(master.refusal().await, once);
    let mut master = manager.master(&site, &start).await;
    let checkpoint = Some(Checkpoint { serial: 1, data: vec![0; 2 << 20] });
    master.send(MasterReport { checkpoint, ..MasterReport::default() });
    assert_invalid(master.refusal().await, "the limit is 1 MiB");
    node.send(registration(|_| ()));
    assert_invalid(node.refusal().await, once);
    manager.stop();
}

#[tokio::test]
async fn submissions_with_random_bytes_changed_are_accepted_or_refused() {
    use prost::Message;

    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let _node = manager.node(&site).await;
    let placement =
        Some(Placement { constraints: vec!["!a".into(), "b!=c".into()], ..Placement::default() });
    let resources = Some(Resources::new(300, 300));
    let ask = Ask { resources, total: 3, gang: true, placement, ..Ask::default() };
    let (mut rng, mut accepted, mut refused) = (StdRng::seed_from_u64(1), 0, 0);
    for round in 0..1000 {
        let whole = Submission { expected_asks: vec![ask.clone()], ..submission(round) };
        let mut bytes = whole.encode_to_vec();
        for _ in 0..2 {
            let at = rng.random_range(0..bytes.len());
            bytes[at] = rng.random();
        }
        let Ok(changed) = Submission::decode(&bytes[..]) else { continue };
        match manager.submit(changed).await {
            Ok(_) => accepted += 1,
            Err(status) if clew_net::is_transient(&status) => panic!("round {round}: {status}"),
            Err(_) => refused += 1,
        }
    }
    assert!(accepted > 10 && refused > 10, "{accepted} accepted, {refused} refused");
    manager.stop();
    Manager::lead(&site).await.stop();
}
