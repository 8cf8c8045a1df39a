//! Which queue a submission gets, and what a refusal says.

use clew_scheduler::{Admission, Closed, Identity, NodeKey, Refusal, RefusalKind};

use crate::{model::*, work::*};

/// `who` is a user's name and then their groups.
fn admit(model: &Model, who: &[&str], queue: &str, work: Work) -> Result<String, Refusal> {
    let who = Identity { user: who[0], groups: &names(&who[1..]), admin: who[0] == "root" };
    model.scheduler.admit(&Admission { who, queue, master: &size(1, 0), expected: &[work.ask] })
}

#[test]
fn acls_are_inherited_and_an_admin_passes_them() {
    let queues = r#"queue = [
        { name = "p", submit = ["ann", "@etl"], admin = ["bob"] },
        { name = "p.a" },
        { name = "p.b", submit = ["*"] },
    ]"#;
    each_policy(queues, 1, 4, |model| {
        for who in [&["ann"][..], &["cy", "staff", "etl"], &["bob"], &["root"]] {
            assert_eq!(admit(model, who, "a", units(1)).unwrap(), "root.p.a");
        }
        let denied = RefusalKind::Denied.because("etl may not submit to queue root.p.a");
        assert_eq!(admit(model, &["etl", "ann"], "a", units(1)), Err(denied.clone()));

        let who = |user| Identity { user, groups: &[], admin: false };
        let app = model.app("p.b", "etl", None);
        assert_eq!(model.scheduler.check_move(app, who("etl"), "a"), Err(denied));
        assert_eq!(model.scheduler.check_move(app, who("bob"), "a").unwrap(), "root.p.a");
        assert_eq!(
            ["ann", "bob"].map(|it| model.scheduler.may_administer(who(it), "b")),
            [false, true]
        );
    });
}

#[test]
fn the_first_rule_that_names_a_queue_places_the_app() {
    let queues = r#"
        placement = [
            { user = "ann", queue = "fast" },
            { queue = "users.{user}" },
            { group = "ops", queue = "fast" },
            { queue = "teams.{group}" },
        ]
        queue = [{ name = "fast" }, { name = "users.b_b" }, { name = "teams.etl" }, { name = "default" }]"#;
    each_policy(queues, 1, 4, |model| {
        let cases: [(&[&str], _); 5] = [
            (&["ann", "etl"], "root.fast"),
            (&["b.b", "ops"], "root.users.b_b"),
            (&["cy", "etl", "ops"], "root.fast"),
            (&["cy", "staff", "etl"], "root.teams.etl"),
            (&["cy"], "root.default"),
        ];
        for (who, queue) in cases {
            assert_eq!(admit(model, who, "", units(1)).unwrap(), queue);
        }
    });
}

#[test]
fn a_refusal_has_the_cause_and_the_numbers() {
    use RefusalKind::*;
    let queues = r#"queue = [
        { name = "p.batch", max_container = { memory = "2G" }, maximum = { cpus = 6 } },
        { name = "p.each", user_maximum = { memory = "3G" } },
        { name = "shut", open = false },
        { name = "full", max_apps = 1 },
        { name = "any" },
    ]"#;
    let cases = [
        (
            "p.bacth",
            units(1),
            NoSuchQueue,
            r#"there is no queue "p.bacth"; did you mean root.p.batch?"#,
        ),
        (
            "p",
            units(1),
            NoSuchQueue,
            "queue root.p only holds other queues; choose one of them, such as root.p.batch",
        ),
        ("shut", units(1), Full, "queue root.shut is closed to new apps"),
        (
            "full",
            units(1),
            Full,
            "queue root.full has its limit of 1 app; try again when one has ended",
        ),
        (
            "batch",
            tasks(1, size(3, 1)),
            OverLimit,
            "a container needs 3 GiB, 1 CPU; queue root.p.batch allows 2 GiB per container",
        ),
        (
            "batch",
            units(7).gang(),
            OverLimit,
            "the gang needs 7 GiB, 7 CPUs; queue root.p.batch allows 6 CPUs in all",
        ),
        (
            "each",
            tasks(1, size(3, 1)),
            OverLimit,
            "the master with its first work needs 4 GiB, 1 CPU; queue root.p.each allows 3 GiB per user",
        ),
        (
            "any",
            tasks(1, size(5, 1)),
            NoNode,
            "a container needs 5 GiB, 1 CPU; the largest node for it has 4 GiB, 4 CPUs",
        ),
        (
            "any",
            tasks(3, size(3, 1)).gang(),
            NoNode,
            "the gang needs 3 containers of 3 GiB, 1 CPU; the nodes can hold 2",
        ),
        (
            "any",
            units(1).requiring(&["ssd"]),
            NoNode,
            "no node meets the placement of a container (`ssd`); see `clew node list`",
        ),
        (
            "any",
            units(1).requiring(&["a==b"]),
            Invalid,
            "`a==b` is not a constraint; use KEY, !KEY, KEY=VALUE or KEY!=VALUE",
        ),
        ("any", units(1).strictly(), Invalid, "a strict placement must name a node or a rack"),
        (
            "any",
            units(10_001).gang(),
            Invalid,
            "a gang may have at most 10000 containers, not 10001",
        ),
    ];
    each_policy(queues, 2, 4, |model| {
        model.app("full", "ann", None);
        for (queue, work, kind, message) in &cases {
            assert_eq!(admit(model, &["ann"], queue, work.clone()), Err(kind.because(*message)));
        }
    });
}

#[test]
fn nothing_is_refused_because_nodes_are_closed_or_yet_to_come() {
    each_policy(r#"queue = [{ name = "a", maximum = "50%" }]"#, 0, 0, |model| {
        assert!(admit(model, &["ann"], "a", tasks(1, size(3, 3))).is_ok());
        model.add_node(Node::new("n", "r", size(8, 8)));
        model.close_node(NodeKey(0), Some(Closed::Disconnected));
        model.settle();
        assert!(admit(model, &["ann"], "a", tasks(1, size(3, 3))).is_ok());
    });
}

#[test]
fn a_gang_must_fit_beside_its_master() {
    each_policy("", 2, 4, |model| {
        let gang = || tasks(4, size(2, 1)).gang();
        let refusal = admit(model, &["ann"], "", gang()).unwrap_err();
        assert!(
            refusal.message.ends_with("can hold 4, but not beside its master of 1 GiB, 0 CPUs")
        );
        model.add_node(Node::new("small", "r9", size(1, 1)));
        assert!(admit(model, &["ann"], "", gang()).is_ok());
    });
}

#[test]
fn a_move_takes_no_queue_past_its_limits() {
    let queues = r#"queue = [
        { name = "open" },
        { name = "small", maximum = { cpus = 3 } },
        { name = "single", max_running_apps = 1 },
        { name = "each", user_maximum = { cpus = 3 } },
    ]"#;
    each_policy(queues, 2, 8, |model| {
        let [first, second] = [(); 2].map(|()| model.submit("open", "ann", size(1, 0), units(2)));
        model.settle();
        let who = Identity { user: "ann", groups: &[], admin: false };
        for (queue, why) in [
            ("small", "queue root.small holds 3 GiB, 2 CPUs of its maximum of 3 CPUs"),
            ("single", "queue root.single runs its limit of 1 app"),
            ("each", "user ann in queue root.each holds 3 GiB, 2 CPUs of its maximum of 3 CPUs"),
        ] {
            model.scheduler.check_move(first, who, queue).unwrap();
            model.move_app(first, &format!("root.{queue}"));
            let refusal = model.scheduler.check_move(second, who, queue).unwrap_err();
            assert!(refusal.message.ends_with(why), "{refusal:?}");
        }
    });
}
