//! Taking room back.

use clew_scheduler::NodeKey;

use crate::{model::*, work::*};

const QUEUES: &str = r#"
preemption_grace = "10s"
queue = [{ name = "owner", guarantee = "50%" }, { name = "borrower", guarantee = "25%" }]
"#;

#[test]
fn notice_comes_first_and_the_guarantee_is_back_when_the_grace_ends() {
    each_policy(QUEUES, 4, 4, |model| {
        let borrower = model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", units(MANY));
        model.run(secs(4));
        assert_eq!((model.seen.notices, model.seen.kills), (8, 0));
        let why = model.why(owner);
        assert!(why[0].ends_with("must end, and preemption of 8 begins in 6s"), "{why:?}");
        assert_eq!(model.run_until(secs(7), |it| it.held(owner) == 8), Some(secs(6)));

        model.run(secs(600));
        assert_eq!((model.held(owner), model.held(borrower), model.seen.kills), (8, 8, 8));
    });
}

#[test]
fn a_guarantee_of_many_containers_is_back_within_a_second_of_the_grace() {
    let mut model = Model::new("fair", QUEUES, 150, 8);
    model.start("borrower", units(MANY));
    model.run(secs(1));
    let owner = model.start("owner", tasks(150, size(4, 4)));
    model.run(secs(11));
    assert_eq!((model.held(owner), model.seen.kills), (150, 600));
}

#[test]
fn short_tasks_give_way_at_once_and_lose_no_work() {
    each_policy(QUEUES, 4, 4, |model| {
        model.start("borrower", units(MANY).streaming(millis(20)));
        model.run(secs(1));
        let owner = model.start("owner", units(8));
        model.run_until(millis(30), |it| it.held(owner) == 8).expect("it has its guarantee");
        model.run(secs(60));
        assert_eq!((model.seen.reclaims, model.seen.kills), (8, 0));
    });
}

#[test]
fn a_large_claimant_takes_the_fewest_on_one_node_and_gets_their_room() {
    each_policy(QUEUES, 4, 4, |model| {
        let borrower = model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", tasks(1, size(4, 4)));
        model.run(secs(600));
        assert_eq!((model.held(owner), model.held(borrower)), (1, 12));
        assert_eq!((model.seen.notices, model.seen.kills), (4, 4));
    });
}

#[test]
fn one_large_victim_is_taken_before_several_small_ones() {
    each_policy(QUEUES, 4, 4, |model| {
        let borrower = model.start("borrower", tasks(1, size(4, 4)).near(&["n2"]));
        model.run(secs(1));
        model.ask(borrower, units(12));
        model.run(secs(1));
        let owner = model.start("owner", tasks(1, size(4, 4)));
        model.run(secs(11));
        assert_eq!((model.places_of(owner), model.seen.kills), (vec!["n2"], 1));
    });
}

#[test]
fn one_large_victim_makes_room_for_several_claims() {
    each_policy(QUEUES, 4, 4, |model| {
        model.start("borrower", tasks(MANY, size(4, 4)));
        model.run(secs(1));
        let owner = model.start("owner", units(4));
        model.run(secs(11));
        assert_eq!((model.held(owner), model.seen.notices, model.seen.kills), (4, 1, 1));
    });
}

#[test]
fn nothing_is_killed_if_that_cannot_help() {
    let queues = r#"queue = [
        { name = "owner", guarantee = "50%" },
        { name = "safe", preemptable = false },
        { name = "borrower" },
    ]"#;
    each_policy(queues, 2, 4, |model| {
        model.start("safe", units(2));
        model.settle();
        model.start("borrower", units(MANY));
        model.settle();
        let owner = model.start("owner", tasks(1, size(4, 4)));
        model.run(secs(600));
        assert_eq!((model.held(owner), model.seen.notices), (0, 0));
    });
}

#[test]
fn no_queue_is_taken_below_its_guarantee() {
    let queues =
        r#"queue = [{ name = "a", guarantee = "50%" }, { name = "b", guarantee = "50%" }]"#;
    each_policy(queues, 1, 8, |model| {
        let first = model.start("a", tasks(1, size(6, 6)));
        model.settle();
        let second = model.start("b", units(4));
        model.run(secs(600));
        assert_eq!((model.held(first), model.held(second), model.seen.kills), (1, 2, 0));
    });
}

#[test]
fn masters_go_last() {
    let queues = r#"queue = [{ name = "owner", guarantee = "100%" }, { name = "borrower" }]"#;
    each_policy(queues, 2, 4, |model| {
        for _ in 0..2 {
            model.submit("borrower", "ann", size(1, 1), units(3));
        }
        model.run(secs(1));
        let owner = model.start("owner", units(6));
        model.run(secs(16));
        assert_eq!((model.held(owner), model.seen.masters_killed), (6, 0));
        model.ask(owner, units(2));
        model.run(secs(16));
        assert_eq!((model.held(owner), model.seen.masters_killed), (8, 2));
    });
}

#[test]
fn a_master_goes_after_the_tasks_of_any_queue() {
    let queues =
        r#"queue = [{ name = "owner", guarantee = "50%" }, { name = "a" }, { name = "b" }]"#;
    each_policy(queues, 1, 8, |model| {
        model.submit("a", "ann", size(6, 6), units(0));
        model.start("b", units(2));
        model.run(secs(1));
        let owner = model.start("owner", units(2));
        model.run(secs(16));
        assert_eq!((model.held(owner), model.seen.masters_killed), (2, 0));
    });
}

#[test]
fn notice_is_withdrawn_when_the_claimant_wants_less() {
    each_policy(QUEUES, 2, 4, |model| {
        model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", units(4));
        model.run(secs(5));
        model.want(model.asks_of(owner)[0], 1);
        model.settle();
        assert_eq!(model.seen.withdrawals, 3);
        model.run(secs(60));
        assert_eq!((model.held(owner), model.seen.kills), (1, 1));
    });
}

#[test]
fn notice_is_withdrawn_when_room_appears_elsewhere() {
    each_policy(QUEUES, 2, 4, |model| {
        model.start("borrower", units(8));
        model.run(secs(1));
        let owner = model.start("owner", units(4));
        model.run(secs(5));
        model.add_node(Node::new("new", "r9", size(4, 4)));
        model.run(secs(60));
        assert_eq!((model.held(owner), model.seen.withdrawals, model.seen.kills), (4, 4, 0));
    });
}

#[test]
fn a_container_that_ends_by_itself_spares_a_victim() {
    each_policy(QUEUES, 1, 8, |model| {
        model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", tasks(1, size(2, 2)));
        model.run(secs(5));
        model.end(model.those(|it| it.kill_at.is_none())[0], true);
        model.run(secs(6));
        assert_eq!((model.held(owner), model.seen.kills), (1, 1));
    });
}

#[test]
fn a_claim_survives_the_loss_of_its_node() {
    each_policy(QUEUES, 3, 4, |model| {
        model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", tasks(1, size(4, 4)));
        model.run(secs(5));
        let node: NodeKey = model.containers[model.those(|it| it.kill_at.is_some())[0]].node;
        model.lose_node(node);
        model.run(secs(11));
        assert_eq!((model.held(owner), model.seen.kills), (1, 4));
    });
}

#[test]
fn changing_a_priority_or_reloading_the_queues_does_not_restart_the_grace() {
    each_policy(QUEUES, 2, 4, |model| {
        let borrower = model.start("borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("owner", units(4));
        model.run(secs(4));
        model.scheduler.set_priority(borrower, 1);
        model.run(secs(4));
        model.reconfigure(QUEUES).unwrap();
        model.run(secs(3));
        assert_eq!(model.held(owner), 4);
    });
}

#[test]
fn a_gang_preempts_for_all_of_itself_or_not_at_all() {
    each_policy(QUEUES, 4, 4, |model| {
        model.start("borrower", units(MANY));
        model.run(secs(1));
        let beyond = model.start("owner", units(10).gang());
        model.run(secs(60));
        assert_eq!(model.seen.notices, 0);
        model.end_app(beyond);
        let within = model.start("owner", units(8).gang());
        model.run(secs(11));
        assert_eq!((model.held(within), model.seen.kills), (8, 8));
    });
}

#[test]
fn a_guarantee_holds_among_the_queues_under_one_maximum() {
    let queues = r#"queue = [
        { name = "p", maximum = "50%" },
        { name = "p.owner", guarantee = "25%" },
        { name = "p.borrower" },
    ]"#;
    each_policy(queues, 4, 4, |model| {
        let borrower = model.start("p.borrower", units(MANY));
        model.run(secs(1));
        let owner = model.start("p.owner", tasks(2, size(2, 2)));
        model.run(secs(16));
        assert_eq!((model.held(owner), model.held(borrower), model.seen.kills), (2, 4, 4));
    });
}

#[test]
fn room_under_a_maximum_is_made_on_whichever_nodes_the_victims_are() {
    let queues = r#"queue = [
        { name = "p", maximum = "25%" },
        { name = "p.owner", guarantee = "25%" },
        { name = "p.borrower" },
    ]"#;
    each_policy(queues, 4, 4, |model| {
        let borrower = model.start("p.borrower", units(MANY));
        model.run(secs(1));
        assert_eq!(model.places_of(borrower), ["n0", "n1", "n2", "n3"]);
        let owner = model.start("p.owner", tasks(1, size(3, 3)));
        model.run(secs(16));
        assert_eq!((model.held(owner), model.held(borrower), model.seen.kills), (1, 1, 3));
    });
}

#[test]
fn with_preemption_off_nothing_is_killed() {
    each_policy(&format!("preemption = \"off\"\n{QUEUES}"), 2, 4, |model| {
        model.start("borrower", units(MANY).streaming(secs(100)));
        model.run(secs(1));
        let owner = model.start("owner", units(4));
        assert_eq!(model.run_until(secs(600), |it| it.held(owner) == 4), Some(secs(99)));
        assert_eq!(model.seen.notices, 0);
    });
}

#[test]
fn preemption_to_shares_goes_by_weight() {
    let queues = r#"preemption = "share"
        queue = [{ name = "a", weight = 3 }, { name = "b" }]"#;
    let mut model = Model::new("fair", queues, 4, 4);
    let light = model.start("b", units(MANY));
    model.run(secs(1));
    let heavy = model.start("a", units(MANY));
    model.run(secs(600));
    assert_eq!((model.held(heavy), model.held(light), model.seen.kills), (12, 4, 12));
}
