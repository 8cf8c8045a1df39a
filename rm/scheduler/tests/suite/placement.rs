//! Which node a container goes to.

use clew_scheduler::{AppKey, Closed, NodeKey};

use crate::{model::*, work::*};

const DELAYS: &str = "node_delay = \"200ms\"\nrack_delay = \"300ms\"";

/// An app that fills these nodes of 4 CPUs.
fn fill(model: &mut Model, nodes: &[&str]) -> AppKey {
    let app = model.start("default", units(4 * nodes.len() as u64).near(nodes).strictly());
    model.settle();
    app
}

#[test]
fn containers_spread_over_the_nodes() {
    each_policy("", 3, 4, |model| {
        let app = model.start("default", units(3));
        model.settle();
        assert_eq!(model.places_of(app), ["n0", "n1", "n2"]);
    });
}

#[test]
fn an_ask_takes_its_node_then_its_rack_then_anything() {
    each_policy(DELAYS, 4, 4, |model| {
        let app = model.start("default", units(10).near(&["n2"]));
        model.run(millis(199));
        assert_eq!(model.places_of(app), ["n2"; 4]);
        assert_eq!(
            model.why(app),
            [
                "3 of 4 nodes: passed over for now, for a nearer node",
                "1 of 4 nodes: too little free memory (at most 0 B)",
            ]
        );
        model.run(millis(300));
        assert_eq!(model.places_of(app)[4..], ["n3"; 4]);
        model.run(millis(1));
        assert_eq!(model.held(app), 10);
    });
}

#[test]
fn a_node_that_frees_up_within_the_delay_is_taken_at_once() {
    each_policy(DELAYS, 4, 4, |model| {
        let blocker = fill(model, &["n0"]);
        let app = model.start("default", units(1).near(&["n0"]));
        model.run(millis(100));
        model.end_app(blocker);
        model.settle();
        assert_eq!(model.places_of(app), ["n0"]);
    });
}

#[test]
fn room_that_one_app_passes_over_goes_to_the_next() {
    each_policy(DELAYS, 2, 4, |model| {
        fill(model, &["n0"]);
        let apps = [units(1).near(&["n0"]), units(1)].map(|work| model.start("default", work));
        model.settle();
        assert_eq!(apps.map(|app| model.held(app)), [0, 1]);
    });
}

#[test]
fn an_ask_for_a_rack_waits_only_the_racks_delay() {
    each_policy(DELAYS, 4, 4, |model| {
        let app = model.start("default", units(9).in_racks(&["r1"]));
        model.settle();
        assert_eq!(model.places_of(app), [["n2"; 4], ["n3"; 4]].concat());
        assert_eq!(model.run_until(secs(1), |it| it.held(app) == 9), Some(millis(300)));
    });
}

#[test]
fn nothing_waits_for_a_node_that_is_not_there() {
    each_policy(DELAYS, 2, 4, |model| {
        let app = model.start("default", units(1).near(&["gone"]));
        model.settle();
        assert_eq!(model.held(app), 1);
    });
}

#[test]
fn a_strict_ask_waits_for_its_nodes_for_ever() {
    each_policy(DELAYS, 2, 4, |model| {
        let app = model.start("default", units(6).near(&["n1", "late"]).strictly());
        model.run(secs(600));
        assert_eq!((model.places_of(app), model.scheduler.next_wake()), (vec!["n1"; 4], None));
        assert_eq!(model.why(app)[0], "1 of 2 nodes: not among those that the app insists on");
        model.add_node(Node::new("late", "r0", size(4, 4)));
        model.settle();
        assert_eq!(model.places_of(app)[..2], ["late"; 2]);
    });
}

#[test]
fn a_strict_ask_takes_a_node_that_joins_its_rack() {
    each_policy(DELAYS, 4, 4, |model| {
        let app = model.start("default", units(9).in_racks(&["r0"]).strictly());
        model.run(secs(600));
        assert_eq!(model.held(app), 8);
        model.add_node(Node::new("late", "r0", size(4, 4)));
        model.settle();
        assert_eq!(model.held(app), 9);
    });
}

#[test]
fn constraints_choose_nodes_by_label() {
    each_policy("", 1, 1, |model| {
        for disk in ["hdd", "ssd"] {
            model.add_node(Node::new(disk, "r", size(1, 1)).labelled("disk", disk));
        }
        let cases: [(&[&str], &[&str]); 5] = [
            (&["disk"], &["hdd", "ssd"]),
            (&["!disk"], &["n0"]),
            (&["disk=ssd"], &["ssd"]),
            (&["disk!=ssd"], &["hdd", "n0"]),
            (&["disk", "disk!=ssd"], &["hdd"]),
        ];
        for (constraints, nodes) in cases {
            let app = model.start("default", units(3).requiring(constraints));
            model.settle();
            assert_eq!(model.places_of(app), nodes);
            model.end_app(app);
        }
    });
}

#[test]
fn a_node_that_gains_a_label_is_used() {
    each_policy("", 2, 4, |model| {
        let app = model.start("default", units(1).requiring(&["new"]));
        model.settle();
        model.nodes[NodeKey(1)].labels.insert("new".into(), String::new());
        model.describe(NodeKey(1));
        model.settle();
        assert_eq!(model.places_of(app), ["n1"]);
    });
}

#[test]
fn an_avoided_node_is_used_only_when_no_other_could_do() {
    each_policy("", 2, 4, |model| {
        let app = model.start("default", units(6).avoiding(&["n0"]));
        let firm = model.start("default", units(1).excluding(&["n0"]));
        model.run(secs(60));
        assert_eq!(model.used(|it| it.node == NodeKey(0)), [0; 3]);
        model.lose_node(NodeKey(1));
        model.settle();
        assert_eq!((model.places_of(app), model.held(firm)), (vec!["n0"; 4], 0));
    });
}

#[test]
fn the_nodes_to_avoid_can_change() {
    each_policy("", 2, 4, |model| {
        let app = model.start("default", units(8).avoiding(&["n0"]));
        model.settle();
        model.scheduler.set_avoid(model.now, model.asks_of(app)[0], &[]);
        model.settle();
        assert_eq!(model.held(app), 8);
    });
}

#[test]
fn named_resources_are_counted() {
    each_policy("", 1, 8, |model| {
        model.add_node(Node::new("g", "r", with_gpus(size(8, 8), 5)));
        let app = model.start("default", tasks(3, with_gpus(size(1, 1), 2)));
        model.settle();
        assert_eq!(model.places_of(app), ["g", "g"]);
        assert_eq!(
            model.why(app),
            ["1 of 2 nodes: too small", "1 of 2 nodes: too few free gpu (at most 1)"]
        );
    });
}

#[test]
fn a_closed_node_takes_nothing_until_it_opens() {
    each_policy("", 2, 4, |model| {
        model.close_node(NodeKey(0), Some(Closed::Unhealthy));
        let app = model.start("default", units(8));
        model.settle();
        assert_eq!(model.places_of(app), ["n1"; 4]);
        model.close_node(NodeKey(0), None);
        model.settle();
        assert_eq!(model.held(app), 8);
    });
}

#[test]
fn an_ask_says_what_each_node_lacks() {
    each_policy("", 8, 4, |model| {
        model.add_node(Node::new("old", "r", size(4, 4)).labelled("old", ""));
        let other = model.start("default", tasks(2, size(3, 1)).near(&["n0", "n1"]));
        model.ask(other, tasks(1, size(1, 3)).near(&["n2"]));
        model.settle();
        for node in 3..6 {
            model.close_node(NodeKey(node), Some(Closed::Draining));
        }
        let work = tasks(1, size(2, 2)).excluding(&["n6"]).avoiding(&["n7"]).requiring(&["!old"]);
        model.ask(other, work);
        assert_eq!(
            model.scheduler.explain(model.now, model.asks_of(other)[2]),
            [
                "3 of 9 nodes: draining",
                "2 of 9 nodes: too little free memory (at most 1 GiB)",
                "1 of 9 nodes: excluded by the app",
                "1 of 9 nodes: labels do not meet `!old`",
                "1 of 9 nodes: avoided, as work has failed there",
                "1 of 9 nodes: too little free CPU (at most 1 CPU)",
            ]
        );
    });
}

#[test]
fn hundreds_of_sizes_are_all_placed() {
    each_policy(
        r#"queue = [{ name = "a", maximum = { cpus = 2 } }, { name = "b" }]"#,
        0,
        0,
        |model| {
            let apps = ["a", "b"].map(|queue| model.app(queue, "ann", None));
            for memory in 1..=600 {
                model.ask(
                    apps[memory % 2],
                    tasks(1, clew_proto::v1::Resources::new(memory as u64, 10)),
                );
            }
            model.add_node(Node::new("n", "r", size(1000, 10)));
            model.settle();
            assert_eq!(apps.map(|app| model.held(app)), [200, 300]);
        },
    );
}
