//! A policy from outside the crate: the newest app goes first.
//!
//! Three apps each want all of one node. Run it with `cargo run --example newest_first`.

use std::collections::BTreeMap;

use clew_proto::{
    AppId, Now,
    v1::{Ask, Resources},
};
use clew_scheduler::{
    AppKey, AppSpec, AppView, AskKey, AskSpec, ContainerKey, NodeKey, NodeSpec, Policy, Proposal,
    QueueConfig, QueueView, Rank, Scheduler,
};

/// A policy is only an order. Queues, limits, locality and preemption come with the engine.
struct NewestFirst;

impl Policy for NewestFirst {
    fn name(&self) -> &str {
        "newest-first"
    }

    fn rank_queue(&self, queue: &QueueView) -> Rank {
        queue.first
    }

    fn rank_app(&self, app: &AppView) -> Rank {
        Rank::by_number(app.priority, u32::MAX - app.id.0 as u32)
    }
}

fn main() {
    let config = QueueConfig::default();
    let plugged_in = clew_scheduler::build_with(&config, Box::new(NewestFirst));
    for mut scheduler in [clew_scheduler::build(&config), plugged_in] {
        let granted = share_one_node(&mut *scheduler);
        println!("{}: apps 1, 2 and 3 get {granted:?}", scheduler.name());
    }
}

/// Does the ResourceManager's part, and returns how many containers each app gets.
fn share_one_node(scheduler: &mut dyn Scheduler) -> [u32; 3] {
    let (now, labels, capacity) = (Now::default(), &BTreeMap::new(), &Resources::new(6144, 6000));
    scheduler.set_node(NodeKey(0), NodeSpec { name: "node-1", rack: "", labels, capacity });

    let ask = &Ask { resources: Some(Resources::new(1024, 1000)), ..Ask::default() };
    for key in 0..3 {
        let (app, id) = (AppKey(key), AppId(u64::from(key) + 1));
        let spec =
            AppSpec { id, user: "nobody", queue: "root.default", priority: 0, expected: &[] };
        scheduler.add_app(app, spec).expect("the default queue exists");
        scheduler.add_ask(now, AskKey(key), AskSpec { app, ask, master: false, outstanding: 6 });
    }

    let mut granted = [0; 3];
    while let Some(Proposal::Place { ask, node }) = scheduler.propose(now) {
        scheduler.granted(now, ContainerKey(granted.iter().sum()), ask, node);
        granted[ask.0 as usize] += 1;
    }
    granted
}

#[test]
fn the_newest_app_gets_everything() {
    let mut scheduler = clew_scheduler::build_with(&QueueConfig::default(), Box::new(NewestFirst));
    assert_eq!(share_one_node(&mut *scheduler), [0, 0, 6]);
}
