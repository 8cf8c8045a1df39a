//! What holds of queues under every policy.

use clew_proto::v1::QueueStatus;
use clew_scheduler::{Adoption, NodeKey, RefusalKind};

use crate::{model::*, work::*};

const TWO: &str = r#"queue = [{ name = "a" }, { name = "b" }]"#;

#[test]
fn one_app_may_borrow_the_whole_cluster() {
    let queues =
        r#"queue = [{ name = "a", guarantee = "10%" }, { name = "b", guarantee = "90%" }]"#;
    each_policy(queues, 4, 4, |model| {
        let app = model.start("a", units(MANY));
        model.settle();
        assert_eq!(model.held(app), 16);
    });
}

#[test]
fn a_guarantee_is_served_before_an_older_app() {
    let queues =
        r#"queue = [{ name = "a", weight = 100 }, { name = "b", guarantee = { cpus = 6 } }]"#;
    each_policy(queues, 4, 4, |model| {
        let apps = ["a", "b"].map(|queue| model.start(queue, units(MANY)));
        model.settle();
        assert_eq!(apps.map(|app| model.held(app)), [10, 6]);
    });
}

#[test]
fn a_maximum_holds_for_all_the_queues_under_it_and_follows_the_clusters_size() {
    let queues = r#"queue = [{ name = "p", maximum = "25%" }, { name = "p.a" }, { name = "p.b" }]"#;
    each_policy(queues, 4, 4, |model| {
        let apps = ["p.a", "p.b"].map(|queue| model.start(queue, units(MANY)));
        model.run(secs(60));
        assert_eq!(model.containers.len(), 4);
        assert_eq!(
            model.why(apps[1])[0],
            "queue root.p holds 4 GiB, 4 CPUs of its maximum of 4 GiB, 4 CPUs"
        );
        model.add_node(Node::new("new", "r9", size(16, 16)));
        model.settle();
        assert_eq!(model.containers.len(), 8);
    });
}

#[test]
fn a_small_ask_passes_a_large_one_that_is_over_the_maximum() {
    each_policy(r#"queue = [{ name = "a", maximum = { memory = "5G" } }]"#, 2, 8, |model| {
        let apps = [tasks(2, size(4, 1)), units(2)].map(|work| {
            let app = model.start("a", work);
            model.settle();
            app
        });
        assert_eq!(apps.map(|app| model.held(app)), [1, 1]);
    });
}

#[test]
fn a_user_has_one_maximum_for_all_their_apps() {
    each_policy(r#"queue = [{ name = "a", user_maximum = { cpus = 3 } }]"#, 2, 8, |model| {
        let apps = ["ann", "ann", "bob"].map(|user| model.app("a", user, None));
        for app in apps {
            model.ask(app, units(MANY));
        }
        model.settle();
        let held = apps.map(|app| model.held(app));
        assert_eq!((held[0] + held[1], held[2]), (3, 3));
        assert_eq!(
            model.why(apps[2]),
            ["user bob in queue root.a holds 3 GiB, 3 CPUs of its maximum of 3 CPUs"]
        );
    });
}

#[test]
fn users_may_share_a_queue_evenly_however_many_apps_they_have() {
    each_policy(r#"queue = [{ name = "a", share_by_user = true }]"#, 3, 4, |model| {
        let apps = ["ann", "ann", "ann", "bob"].map(|user| model.app("a", user, None));
        for app in apps {
            model.ask(app, units(MANY));
        }
        model.settle();
        assert_eq!(model.held(apps[3]), 6);
    });
}

#[test]
fn a_higher_priority_takes_over_between_tasks_up_to_what_the_queue_allows() {
    each_policy(r#"queue = [{ name = "a", max_priority = 5, order = "fifo" }]"#, 2, 4, |model| {
        let apps = [(); 2].map(|()| model.start("a", units(MANY).streaming(millis(100))));
        model.run(secs(1));
        model.scheduler.set_priority(apps[1], 9);
        model.run(secs(1));
        assert_eq!(apps.map(|app| model.held(app)), [0, 8]);
        model.scheduler.set_priority(apps[0], 5);
        model.run(secs(1));
        assert_eq!((apps.map(|app| model.held(app)), model.seen.kills), ([8, 0], 0));
    });
}

#[test]
fn an_apps_asks_are_served_by_priority() {
    each_policy("", 1, 4, |model| {
        let app = model.app("default", "ann", None);
        let asks = [1, 7, -2].map(|priority| model.ask(app, units(3).priority(priority)));
        model.settle();
        assert_eq!(asks.map(|ask| model.wants[ask].outstanding), [2, 0, 3]);
    });
}

#[test]
fn a_moved_app_takes_its_containers_along() {
    let queues = r#"queue = [{ name = "a", maximum = { cpus = 2 } }, { name = "b" }]"#;
    each_policy(queues, 2, 4, |model| {
        let app = model.submit("a", "ann", size(1, 0), units(5));
        model.settle();
        model.move_app(app, "b");
        model.settle();
        let (left, joined) = (model.queue("a"), model.queue("b"));
        assert_eq!((left.used, left.running_apps), (Some(size(0, 0)), 0));
        assert_eq!((joined.used, joined.running_apps), (Some(size(6, 5)), 1));
    });
}

#[test]
fn new_queues_apply_to_running_apps() {
    each_policy(r#"queue = [{ name = "a", maximum = { cpus = 2 } }]"#, 2, 4, |model| {
        let app = model.start("a", units(MANY));
        model.settle();
        model
            .reconfigure(r#"queue = [{ name = "0" }, { name = "a", maximum = { cpus = 5 } }]"#)
            .unwrap();
        model.settle();
        assert_eq!((model.held(app), model.queue("a").containers), (5, 5));
    });
}

#[test]
fn queues_with_no_place_for_an_app_change_nothing() {
    each_policy(TWO, 2, 4, |model| {
        model.start("a", units(MANY));
        model.settle();
        let before = model.scheduler.queues();
        for queues in [r#"queue = [{ name = "b" }]"#, r#"queue = [{ name = "a.inner" }]"#] {
            let refusal = model.reconfigure(queues).unwrap_err();
            assert_eq!(refusal.kind, RefusalKind::InUse);
            assert!(refusal.message.starts_with("queue root.a has 1 app, so it must stay"));
            assert_eq!(model.scheduler.queues(), before);
        }
    });
}

#[test]
fn containers_that_a_node_was_found_to_hold_count_even_beyond_its_size() {
    each_policy(TWO, 1, 4, |model| {
        let app = model.app("a", "ann", None);
        for (key, app) in [(100, Some(app)), (101, None)] {
            let found = Adoption { app, node: NodeKey(0), resources: &size(3, 3), master: false };
            model.scheduler.adopted(model.now, clew_scheduler::ContainerKey(key), found);
        }
        let late = model.start("b", units(4));
        model.settle();
        assert_eq!((model.held(late), model.queue("root").used), (0, Some(size(3, 3))));
        model.scheduler.freed(clew_scheduler::ContainerKey(101));
        model.settle();
        assert_eq!(model.held(late), 1);
    });
}

#[test]
fn a_queues_status_has_its_figures() {
    let queues = r#"queue = [
        { name = "p.a", guarantee = "25%", maximum = "50%", weight = 2, max_running_apps = 1 },
        { name = "p.b", open = false },
    ]"#;
    each_policy(queues, 4, 4, |model| {
        for _ in 0..2 {
            model.submit("p.a", "ann", size(1, 1), units(10));
        }
        model.settle();
        let expected = QueueStatus {
            path: "root.p.a".into(),
            leaf: true,
            open: true,
            weight: 2.0,
            guarantee: Some(size(4, 4)),
            maximum: Some(size(8, 8)),
            share: Some(size(8, 8)),
            used: Some(size(8, 8)),
            demand: Some(size(12, 12)),
            masters: Some(size(1, 1)),
            containers: 8,
            waiting_containers: 4,
            running_apps: 1,
            waiting_apps: 1,
        };
        assert_eq!(model.queue("a"), expected);
        let (path, maximum) = ("root.p".into(), Some(size(16, 16)));
        assert_eq!(
            model.queue("p"),
            QueueStatus { path, leaf: false, weight: 1.0, maximum, ..expected }
        );
        let all = Vec::from_iter(model.scheduler.queues().into_iter().map(|it| (it.path, it.open)));
        assert_eq!(all[3], ("root.p.b".into(), false));
    });
}

#[test]
fn an_idle_cluster_needs_no_waking() {
    each_policy(TWO, 2, 4, |model| {
        model.settle();
        assert_eq!(model.scheduler.next_wake(), None);
        for queue in ["a", "b"] {
            model.submit(queue, "ann", size(1, 0), units(20).near(&["n0"]).lasting(secs(1)));
        }
        model.run_until(secs(60), |it| it.apps.is_empty()).unwrap();
        assert_eq!(model.scheduler.next_wake(), None);
    });
}

#[test]
fn a_full_cluster_that_is_shared_rightly_needs_none_either() {
    each_policy(TWO, 2, 4, |model| {
        for queue in ["a", "b"] {
            model.start(queue, units(MANY).streaming(secs(1)));
        }
        model.run(secs(5));
        assert_eq!((model.scheduler.next_wake(), model.seen.reclaims), (None, 0));
    });
}
