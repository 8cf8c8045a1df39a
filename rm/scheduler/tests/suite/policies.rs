//! What sets each policy apart.

use crate::{model::*, work::*};

#[test]
fn fair_gives_the_worked_example_of_the_drf_paper() {
    // Ghodsi et al., "Dominant Resource Fairness", NSDI 2011, section 4.1.
    for queues in [["a", "b"], ["a", "a"]] {
        let mut model = Model::new("fair", r#"queue = [{ name = "a" }, { name = "b" }]"#, 0, 0);
        model.add_node(Node::new("n", "r", size(18, 9)));
        let first = model.start(queues[0], tasks(MANY, size(4, 1)).streaming(secs(1)));
        let second = model.start(queues[1], tasks(MANY, size(1, 3)).streaming(secs(1)));
        model.run(secs(60));
        assert_eq!((model.held(first), model.held(second), model.seen.reclaims), (3, 2, 0));
    }
}

#[test]
fn fair_divides_by_weight_at_each_level() {
    let queues = r#"queue = [
        { name = "p", weight = 3 }, { name = "p.a", weight = 2 }, { name = "p.b" }, { name = "c" },
    ]"#;
    let mut model = Model::new("fair", queues, 4, 4);
    let apps = ["p.a", "p.a", "p.b", "c"].map(|queue| model.start(queue, units(MANY)));
    model.settle();
    assert_eq!(apps.map(|app| model.held(app)), [4, 4, 4, 4]);
    let shares = ["p", "p.a", "p.b", "c"].map(|queue| model.queue(queue).share.unwrap());
    assert_eq!(shares, [12, 8, 4, 4].map(|part| size(part, part)));
}

#[test]
fn fair_gives_what_one_queue_does_not_want_to_the_others() {
    let queues = r#"queue = [{ name = "a", weight = 8 }, { name = "b" }, { name = "c" }]"#;
    let mut model = Model::new("fair", queues, 4, 4);
    let apps = [("a", 2), ("b", MANY), ("c", MANY)].map(|it| model.start(it.0, units(it.1)));
    model.settle();
    assert_eq!(apps.map(|app| model.held(app)), [2, 7, 7]);
    assert_eq!(model.queue("b").share, Some(size(7, 7)));
}

#[test]
fn fair_gives_a_late_app_its_share_as_tasks_end() {
    let queues = r#"queue = [{ name = "a", weight = 3 }, { name = "b" }]"#;
    for (late_queue, expected) in [("a", [4, 12]), ("b", [8, 8])] {
        let mut model = Model::new("fair", queues, 4, 4);
        let early = model.start("b", units(MANY).streaming(millis(50)));
        model.run(secs(1));
        let late = model.start(late_queue, units(MANY).streaming(millis(50)));
        model.run(millis(60));
        assert_eq!([early, late].map(|app| model.held(app)), expected);
        model.run(secs(60));
        assert_eq!((model.seen.reclaims, model.seen.notices), (expected[1], 0));
    }
}

#[test]
fn fair_counts_a_named_resource_as_dominant() {
    let mut model = Model::new("fair", "", 0, 0);
    model.add_node(Node::new("n", "r", with_gpus(size(12, 12), 4)));
    let gpus = model.start("default", tasks(MANY, with_gpus(size(1, 1), 1)));
    let plain = model.start("default", units(MANY));
    model.settle();
    assert_eq!((model.held(gpus), model.held(plain)), (3, 9));
}

#[test]
fn capacity_lends_in_proportion_to_guarantees_up_to_maximums() {
    let queues = r#"queue = [
        { name = "a", guarantee = "30%" },
        { name = "b", guarantee = "10%" },
        { name = "c", guarantee = "10%", maximum = "15%" },
        { name = "idle", guarantee = "50%" },
    ]"#;
    let mut model = Model::new("capacity", queues, 10, 8);
    let apps = ["a", "b", "c"].map(|queue| model.start(queue, units(MANY)));
    model.settle();
    assert_eq!(apps.map(|app| model.held(app)), [51, 17, 12]);
    assert_eq!(model.queue("a").share, Some(size(51, 51)));
}

#[test]
fn capacity_serves_a_queues_apps_in_order_unless_it_is_told_to_be_fair() {
    for (order, expected) in [("", [8, 0]), (r#", order = "fair""#, [4, 4])] {
        let mut model =
            Model::new("capacity", &format!(r#"queue = [{{ name = "a"{order} }}]"#), 2, 4);
        let apps = [(); 2].map(|()| model.start("a", units(MANY)));
        model.settle();
        assert_eq!(apps.map(|app| model.held(app)), expected);
    }
}

#[test]
fn fifo_serves_by_age_across_queues() {
    let mut model =
        Model::new("fifo", r#"queue = [{ name = "a" }, { name = "b", weight = 9 }]"#, 2, 4);
    let apps = ["a", "b", "a"].map(|queue| model.start(queue, units(5).lasting(secs(1))));
    model.settle();
    assert_eq!(apps.map(|app| model.held(app)), [5, 3, 0]);
    model.run(secs(1));
    assert_eq!(apps.map(|app| model.held(app)), [0, 2, 5]);
}

#[test]
fn the_policy_can_change_while_apps_run() {
    let mut model = Model::new("fifo", "", 2, 4);
    let apps = [(); 2].map(|()| model.start("default", units(MANY).streaming(millis(50))));
    model.run(secs(5));
    assert_eq!((model.scheduler.name(), apps.map(|app| model.held(app))), ("fifo", [8, 0]));
    model.policy = "fair";
    model.reconfigure("").unwrap();
    model.run(millis(100));
    assert_eq!((model.scheduler.name(), apps.map(|app| model.held(app))), ("fair", [4, 4]));
}
