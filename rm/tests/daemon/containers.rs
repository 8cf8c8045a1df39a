//! What is kept of an app's ended containers.

use clew_proto::{ContainerId, v1::*};
use prost::Message;

use crate::{
    manager::{Manager, submission},
    site::{Site, eventually},
};

#[tokio::test]
async fn failed_containers_outlast_later_ones_and_pages_have_each_once() {
    let site = Site::redb();
    let manager = Manager::lead(&site).await;
    let mut node = manager.node(&site).await;
    let app = manager.submit(submission(1)).await.unwrap();
    let mut master = manager.master(&site, &node.next_master().await).await;
    let ask = Ask { resources: Some(Resources::new(1, 1)), total: 1500, ..Ask::default() };
    master.send(MasterReport { asks: vec![ask], ..MasterReport::default() });
    let mut ids = Vec::new();
    while ids.len() < 1500 {
        let grants = master.until(|news| Some(news.grants)).await;
        ids.extend(grants.iter().map(|it| Grant::decode(&*it.grant).unwrap().container));
    }

    // The first ten fail, 1,190 succeed, and 300 run on.
    let end = |(place, &container)| ContainerEnd {
        container,
        exit: Some(Exit::exited(i32::from(place < 10))),
    };
    node.send(NodeReport {
        ended: ids[..1200].iter().enumerate().map(end).collect(),
        ..Default::default()
    });
    eventually(async || {
        manager.app(app).await.unwrap().containers.eq(&301).then_some(()).ok_or(())
    })
    .await;
    let page = async |after| {
        manager
            .cluster()
            .list_containers(ContainerFilter { app, after })
            .await
            .unwrap()
            .into_inner()
    };
    let first = page(0).await;
    let second = page(first.next.unwrap()).await;
    assert_eq!((first.containers.len(), second.next, second.forgotten), (1000, None, 390));
    let listed = first.containers.iter().chain(&second.containers).filter(|it| !it.master);
    let listed = listed.map(|it| (it.id.parse::<ContainerId>().unwrap().0, it.ended_ms.is_some()));
    let kept = (0..10).chain(400..1500).map(|place| (ids[place], place < 1200));
    assert!(listed.eq(kept));
    manager.stop();
}
