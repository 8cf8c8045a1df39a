//! `ReadLogs`.

use std::{fs, io::Write, time::Duration};

use clew_launcher::layout::{self, Segment};
use clew_proto::{
    AppId, ContainerId,
    v1::{launcher_event::Event, launcher_order::Order, log_record::Entry, *},
};
use prost::Message;
use tonic::Code;

use crate::{
    peers::{Call, until},
    site::*,
};

fn printed(text: &str) -> LogRecord {
    LogRecord { task: 0, entry: Some(Entry::Stdout(text.into())) }
}

fn segment(site: &Site, number: u64) -> std::path::PathBuf {
    let dir = layout::app_logs(&site.config.dir, AppId(APP), OWNER);
    Segment { container: ContainerId(1), master: false, number }.path(&dir)
}

fn print(site: &Site, number: u64, text: &str) {
    let path = segment(site, number);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
    file.write_all(&printed(text).encode_length_delimited_to_vec()).unwrap();
}

async fn follow(node: &Node, user: &str, admin: bool) -> Call<LogRequest, LogChunk> {
    node.read_logs(&node.dialer(&node.user_token(user, admin))).await.unwrap()
}

/// Closes the client's side, and gives what was still to come.
async fn rest(mut call: Call<LogRequest, LogChunk>) -> Vec<LogRecord> {
    call.outgoing = None;
    let mut records = Vec::new();
    while let Some(chunk) = call.next().await.unwrap() {
        records.extend(chunk.records);
    }
    records
}

#[tokio::test]
async fn logs_found_on_disk_are_for_their_owner_and_admins() {
    let mut site = Site::new().await;
    print(&site, 0, "private");
    let node = site.start(Vec::new()).await;
    assert_eq!(node.leader.registration.apps, [APP]);
    assert_eq!(rest(follow(&node, OWNER, false).await).await, [printed("private")]);
    assert_eq!(rest(follow(&node, "stranger", true).await).await, [printed("private")]);
    let refusal = follow(&node, "stranger", false).await.next().await.unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn a_follower_may_come_early_and_is_checked_when_the_app_does() {
    let mut site = Site::new().await;
    let mut node = site.start(Vec::new()).await;
    assert_eq!(rest(follow(&node, OWNER, false).await).await, []);
    let (mut owner, mut stranger) =
        (follow(&node, OWNER, false).await, follow(&node, "stranger", false).await);
    let master = node.master().await;
    master.send(node.opening(&grant(1), &[]));
    node.launcher.launch().await;

    for text in ["one", "two"] {
        print(&site, 0, text);
        node.launcher.say(Event::LogGrew(1)).await;
        assert_eq!(owner.expect().await.records, [printed(text)]);
    }
    assert_eq!(stranger.next().await.unwrap_err().code(), Code::PermissionDenied);
    // Closing finds even what the launcher has not announced.
    print(&site, 1, "three");
    assert_eq!(rest(owner).await, [printed("three")]);
}

#[tokio::test]
async fn a_followed_segment_is_dropped_only_once_it_is_acknowledged() {
    let mut site = Site::new().await;
    let followed = held(Grant { followed: true, ..grant(1) }, vec![]);
    let mut node = site.start(vec![followed, held(grant(2), vec![])]).await;
    print(&site, 0, "old");
    print(&site, 1, "new");
    let mut follower = follow(&node, OWNER, false).await;
    follower.send(LogRequest::default());
    let next = follower.expect().await.next.unwrap();

    // The answer for the second container shows that the first has been passed over.
    let [first, second] = [1, 2].map(|container| LogCursor { container, segment: 0, offset: 0 });
    node.launcher.say(Event::LogFull(first)).await;
    node.launcher.say(Event::LogFull(second)).await;
    assert_eq!(node.launcher.order().await, Order::DropSegment(second));
    follower.send(LogRequest { cursors: vec![next], ..Default::default() });
    assert_eq!(node.launcher.order().await, Order::DropSegment(first));
    fs::remove_file(segment(&site, 0)).unwrap();
    assert_eq!(rest(follower).await, [printed("new")]);
}

#[tokio::test]
async fn a_follower_is_told_of_output_that_the_cap_took() {
    let mut site = Site::new().await;
    let mut node = site.start(vec![held(grant(1), vec![])]).await;
    print(&site, 0, "head");
    let mut follower = follow(&node, OWNER, false).await;
    follower.expect().await;
    print(&site, 2, "tail");
    node.launcher.say(Event::LogFull(LogCursor { container: 1, segment: 1, offset: 0 })).await;
    let mut records = Vec::new();
    while records.len() < 2 {
        records.extend(follower.expect().await.records);
    }
    let cut = LogRecord { task: 0, entry: Some(Entry::Cut("the log was over its cap".into())) };
    assert_eq!(records, [cut, printed("tail")]);
}

#[tokio::test]
async fn a_follower_never_takes_a_stopped_node_for_the_end_of_the_logs() {
    let mut site = Site::new().await;
    print(&site, 0, "one");
    let node = site.start(Vec::new()).await;
    let mut follower = follow(&node, OWNER, false).await;
    follower.expect().await;
    node.process.stop().await;
    assert_eq!(follower.next().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn the_logs_of_an_ended_app_age_out_unasked() {
    let mut site = Site::new().await;
    site.config.logs.keep = Duration::from_millis(50);
    print(&site, 0, "old");
    let node = site.start(Vec::new()).await;
    node.leader.order(|orders| orders.ended_apps.push(APP));
    until(|| !segment(&site, 0).parent().unwrap().exists()).await;
    assert_eq!(rest(follow(&node, OWNER, false).await).await, []);
}
