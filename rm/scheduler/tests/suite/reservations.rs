//! Large requests and gangs, among small tasks that keep arriving.

use clew_scheduler::{AppKey, Closed, NodeKey};

use crate::{model::*, work::*};

const QUEUES: &str = r#"queue = [{ name = "small" }, { name = "large" }]"#;

/// Keeps the cluster full of tasks that never end together, then has an app ask for `work`.
fn among_small_tasks(model: &mut Model, work: Work) -> AppKey {
    let large = model.app("large", "bob", None);
    let small = model.app("small", "ann", None);
    for _ in 0..12 {
        model.ask(small, units(1).lasting(secs(5)));
        model.run(millis(300));
    }
    model.ask(small, units(MANY).lasting(secs(5)));
    model.settle();
    model.ask(large, work);
    large
}

fn wait_for_idle_room(model: &mut Model) {
    let full = model.containers.len();
    model.run_until(secs(5), |it| it.containers.len() < full).expect("room is reserved");
}

#[test]
fn a_request_for_a_whole_node_starts_in_bounded_time() {
    each_policy(QUEUES, 3, 4, |model| {
        let large = among_small_tasks(model, tasks(1, size(4, 4)));
        wait_for_idle_room(model);
        let why = model.why(large);
        assert!(why[0].starts_with("room is reserved on n"), "{why:?}");
        assert!(why[0].ends_with("; 3 containers must end first"), "{why:?}");
        model.run_until(secs(6), |it| it.held(large) == 1).expect("it starts");
        assert_eq!((model.containers.len(), model.seen.kills), (9, 0));
    });
}

#[test]
fn a_reservation_ends_with_its_app() {
    each_policy(QUEUES, 3, 4, |model| {
        let large = among_small_tasks(model, tasks(1, size(4, 4)));
        wait_for_idle_room(model);
        model.end_app(large);
        model.settle();
        assert_eq!(model.containers.len(), 12);
    });
}

#[test]
fn a_reservation_ends_when_the_request_is_placed_elsewhere() {
    each_policy(QUEUES, 3, 4, |model| {
        let large = among_small_tasks(model, tasks(1, size(4, 4)));
        wait_for_idle_room(model);
        model.add_node(Node::new("new", "r9", size(4, 4)));
        model.settle();
        assert_eq!((model.places_of(large), model.containers.len()), (vec!["new"], 13));
    });
}

#[test]
fn a_reservation_moves_when_its_node_closes() {
    each_policy(QUEUES, 3, 4, |model| {
        let large = among_small_tasks(model, tasks(1, size(4, 4)));
        wait_for_idle_room(model);
        let node = (0..3).map(NodeKey).find(|&it| model.places(&units(1), it) > 0).unwrap();
        model.close_node(node, Some(Closed::Draining));
        model.run_until(secs(7), |it| it.held(large) == 1).expect("it starts on another");
    });
}

#[test]
fn a_reservation_moves_on_from_a_service_that_never_ends() {
    each_policy(QUEUES, 2, 4, |model| {
        let large = model.app("large", "bob", None);
        let small = model.start("small", units(1).near(&["n0"]));
        model.ask(small, units(MANY).lasting(secs(3)).near(&["n0"]));
        model.run(millis(1500));
        model.ask(small, units(1).near(&["n0"]));
        model.ask(large, tasks(1, size(4, 4)));
        model.run_until(secs(60), |it| it.held(large) == 1).expect("it starts");
    });
}

#[test]
fn a_request_as_large_as_its_queues_maximum_is_not_starved_from_within() {
    let queues = r#"queue = [{ name = "a", maximum = { cpus = 4 } }]"#;
    each_policy(queues, 2, 8, |model| {
        let (large, small) = (model.app("a", "bob", None), model.app("a", "ann", None));
        for length in [700, 1100, 1300, 1700] {
            model.ask(small, units(MANY).lasting(millis(length)).priority(length as i32));
            model.run(millis(100));
        }
        model.ask(large, tasks(1, size(4, 4)));
        model.run_until(secs(30), |it| it.held(large) == 1).expect("it starts");
    });
}

#[test]
fn a_request_is_not_starved_by_a_neighbour_that_holds_its_queues_share_in_pieces() {
    let mut model = Model::new("fair", QUEUES, 4, 4);
    for (queue, length) in [("small", 900), ("large", 1300)] {
        model.start(queue, units(MANY).lasting(millis(length)));
    }
    model.run(millis(100));
    let late = model.start("large", tasks(3, size(4, 4)).gang());
    model.run_until(secs(15), |it| it.held(late) == 3).expect("it starts");
}

#[test]
fn a_gang_starts_whole_or_not_at_all() {
    each_policy(QUEUES, 2, 4, |model| {
        let blocker = model.start("small", units(3));
        model.settle();
        let gang = model.start("large", units(6).gang());
        model.settle();
        assert_eq!(model.held(gang), 0);
        assert_eq!(model.why(gang), ["2 of 2 nodes: room for 5 of the 6 that must start together"]);
        model.end_app(blocker);
        model.settle();
        assert_eq!(model.held(gang), 6);
    });
}

#[test]
fn a_gang_is_not_starved() {
    each_policy(QUEUES, 3, 4, |model| {
        let gang = among_small_tasks(model, tasks(5, size(2, 2)).gang());
        model.run_until(secs(7), |it| it.held(gang) == 5).expect("it starts");
    });
}

#[test]
fn two_gangs_that_cannot_run_together_do_not_deadlock() {
    each_policy(QUEUES, 2, 4, |model| {
        for queue in ["small", "large", "small"] {
            model.submit(queue, "ann", size(1, 0), units(5).gang().lasting(secs(2)));
        }
        assert!(model.run_until(secs(10), |it| it.apps.is_empty()).is_some());
    });
}
