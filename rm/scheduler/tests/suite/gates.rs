//! When an app's master may start.

use crate::{model::*, work::*};

#[test]
fn ten_jobs_finish_in_room_for_four_with_a_master_share_below_one_master() {
    each_policy(r#"queue = [{ name = "a", master_share = "10%" }]"#, 1, 4, |model| {
        let work = units(3).lasting(secs(1));
        let apps = [(); 10].map(|()| model.submit("a", "ann", size(1, 1), work.clone()));
        model.settle();
        assert_eq!((model.masters(), model.held(apps[0])), (1, 3));
        let limit = "masters in queue root.a hold 1 GiB, 1 CPU, and may have 410 MiB, 0.4 CPUs";
        assert_eq!(model.why(apps[1]), [limit]);
        assert_eq!(model.why(apps[9]), [format!("{limit}; app 2 starts next")]);
        assert_eq!(model.run_until(secs(60), |it| it.apps.is_empty()), Some(secs(10)));
    });
}

#[test]
fn masters_leave_room_to_work_even_if_their_share_is_everything() {
    let queues = r#"queue = [{ name = "root", master_share = "100%" }]"#;
    each_policy(queues, 1, 4, |model| {
        let work = tasks(2, size(2, 2)).lasting(secs(1));
        let apps = [(); 10].map(|()| model.submit("default", "ann", size(1, 1), work.clone()));
        model.settle();
        assert_eq!(model.masters(), 2);
        assert_eq!(
            model.why(apps[2]),
            ["masters in queue root.default hold 2 GiB, 2 CPUs of 4 GiB, 4 CPUs, \
              and one more would leave no room for work of 2 GiB, 2 CPUs"]
        );
        assert!(model.run_until(secs(60), |it| it.apps.is_empty()).is_some());
    });
}

#[test]
fn the_masters_of_many_queues_do_not_fill_the_cluster() {
    let queues = String::from_iter((0..10).map(|at| format!("[[queue]]\nname = \"q{at}\"\n")));
    each_policy(&queues, 2, 2, |model| {
        for at in 0..10 {
            model.submit(&format!("q{at}"), "ann", size(1, 1), units(2).lasting(secs(1)));
        }
        assert!(model.run_until(secs(60), |it| it.apps.is_empty()).is_some());
    });
}

#[test]
fn masters_do_not_spoil_every_node_for_a_task_that_needs_a_whole_one() {
    each_policy("", 3, 4, |model| {
        for _ in 0..6 {
            model.submit("default", "ann", size(1, 1), tasks(1, size(4, 4)).lasting(secs(1)));
        }
        assert_eq!(model.run_until(secs(60), |it| it.apps.is_empty()), Some(secs(6)));
    });
}

#[test]
fn masters_leave_room_for_a_gang() {
    each_policy("", 2, 4, |model| {
        let small = Node::new("small", "r9", size(1, 1));
        model.add_node(small);
        for _ in 0..4 {
            model.submit(
                "default",
                "ann",
                size(1, 1),
                tasks(2, size(2, 2)).gang().lasting(secs(1)),
            );
        }
        assert!(model.run_until(secs(60), |it| it.apps.is_empty()).is_some());
    });
}

#[test]
fn a_gang_that_can_never_start_holds_no_other_app_back() {
    each_policy("", 2, 4, |model| {
        model.submit("default", "ann", size(1, 0), tasks(4, size(2, 1)).gang());
        model.settle();
        let other = model.submit("default", "bob", size(1, 0), units(1));
        model.settle();
        assert_eq!(model.held(other), 1);
    });
}

#[test]
fn work_that_needs_the_whole_cluster_does_not_keep_another_queue_from_its_guarantee() {
    each_policy(r#"queue = [{ name = "a", guarantee = "50%" }, { name = "b" }]"#, 2, 4, |model| {
        let gang = model.submit("b", "ann", size(1, 0), tasks(7, size(1, 1)).gang());
        model.settle();
        assert_eq!(model.held(gang), 7);
        let late = model.submit("a", "bob", size(1, 0), units(1));
        assert!(model.run_until(secs(60), |it| it.held(late) == 1).is_some());
    });
}

#[test]
fn a_limit_on_running_apps_holds_for_all_the_queues_under_it() {
    let queues =
        r#"queue = [{ name = "p", max_running_apps = 2 }, { name = "p.a" }, { name = "p.b" }]"#;
    each_policy(queues, 2, 8, |model| {
        let apps = ["p.a", "p.b", "p.a", "p.b"].map(|queue| {
            let app = model.submit(queue, "ann", size(1, 0), units(1));
            model.settle();
            app
        });
        assert_eq!(apps.map(|app| model.held(app)), [1, 1, 0, 0]);
        assert_eq!(model.why(apps[3]), ["queue root.p runs its limit of 2 apps"]);
        assert_eq!((model.queue("p").running_apps, model.queue("p").waiting_apps), (2, 2));

        model.end_app(apps[1]);
        model.settle();
        assert_eq!(
            (model.held(apps[2]), model.held(apps[3])),
            (1, 0),
            "the longest wait ends first"
        );
    });
}

#[test]
fn one_user_at_the_limit_on_running_apps_does_not_hold_up_another() {
    each_policy(r#"queue = [{ name = "a", user_max_running_apps = 1 }]"#, 2, 8, |model| {
        let apps = ["ann", "ann", "bob"].map(|user| model.submit("a", user, size(1, 0), units(1)));
        model.settle();
        assert_eq!(apps.map(|app| model.held(app)), [1, 0, 1]);
        assert_eq!(model.why(apps[1]), ["user ann in queue root.a runs its limit of 1 app"]);
    });
}

#[test]
fn the_app_of_the_highest_priority_starts_next() {
    each_policy(r#"queue = [{ name = "a", max_running_apps = 1 }]"#, 1, 8, |model| {
        let apps = [(); 3].map(|()| model.submit("a", "ann", size(1, 0), units(1)));
        model.settle();
        model.scheduler.set_priority(apps[2], 5);
        model.end_app(apps[0]);
        model.settle();
        assert_eq!((model.held(apps[1]), model.held(apps[2])), (0, 1));
    });
}

#[test]
fn an_app_keeps_its_seat_while_its_master_restarts() {
    each_policy(r#"queue = [{ name = "a", max_running_apps = 1 }]"#, 1, 8, |model| {
        let apps = [(); 2].map(|()| model.submit("a", "ann", size(1, 0), units(1)));
        model.settle();
        model.end(model.those(|it| it.master)[0], false);
        model.settle();
        assert_eq!(apps.map(|app| model.held(app)), [1, 0]);
    });
}

#[test]
fn apps_start_when_the_cluster_grows_or_a_limit_is_raised() {
    each_policy(r#"queue = [{ name = "a", max_running_apps = 3 }]"#, 0, 0, |model| {
        let apps = [(); 4].map(|()| model.submit("a", "ann", size(1, 0), units(1)));
        model.settle();
        assert_eq!(model.why(apps[0]), ["no node has registered"]);
        model.add_node(Node::new("n", "r", size(16, 16)));
        model.settle();
        assert_eq!(model.masters(), 3);
        model.reconfigure(r#"queue = [{ name = "a" }]"#).unwrap();
        model.settle();
        assert_eq!(model.masters(), 4);
    });
}
