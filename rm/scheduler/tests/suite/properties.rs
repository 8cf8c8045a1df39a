//! What must hold whatever the queues are and whatever happens. `PROPTEST_CASES` runs more cases.

use std::fmt::Write;

use clew_proto::v1::Resources;
use clew_scheduler::{AppKey, Arena, AskKey, Closed, Key};
use proptest::{
    collection::vec,
    option::weighted,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use crate::{model::*, work::*};

/// Every tree has these leaves, so that any tree can follow any other.
const LEAVES: [&str; 5] = ["a", "p.b", "p.c", "p.q.d", "p.q.e"];
const INNER: [&str; 2] = ["p", "p.q"];
const USERS: [&str; 2] = ["ann", "bob"];
const NAMES: [&str; 5] = ["n0", "n1", "n2", "n3", "n4"];

#[derive(Clone, Debug)]
struct Tree {
    text: String,
    /// The queue, whether it is for each user, and the most CPUs.
    maximums: Vec<(&'static str, bool, u64)>,
}

#[derive(Clone, Debug)]
enum Step {
    SetNode(Node),
    Close(Index, bool),
    Lose(Index),
    Submit(&'static str, &'static str, Resources, Work),
    Ask(Index, Work),
    Want(Index, u64),
    Avoid(Index, &'static str),
    Withdraw(Index),
    EndContainer(Index, bool),
    EndApp(Index),
    Move(Index, &'static str),
    Priority(Index, i32),
    Reconfigure(&'static str, Tree),
    Run(u64),
}

fn trees() -> impl Strategy<Value = Tree> {
    let extras = select(&[
        "",
        "",
        "",
        "max_running_apps = 2",
        "user_max_running_apps = 1",
        "share_by_user = true",
        "order = \"fifo\"",
        "preemptable = false",
        "master_share = \"100%\"",
    ]);
    let terms = (1..4u64, weighted(0.4, 1..5u64), weighted(0.3, 0..8u64), weighted(0.15, 8..12u64));
    (select(&["guarantee", "guarantee", "share", "off"]), vec((terms, extras), 7)).prop_map(
        |(preemption, all)| {
            let text = format!("preemption = {preemption:?}\npreemption_grace = \"2s\"\n");
            let mut tree = Tree { text, maximums: Vec::new() };
            for (name, (terms, extra)) in LEAVES.into_iter().chain(INNER).zip(all) {
                let ((weight, guarantee, maximum, per_user), leaf) =
                    (terms, LEAVES.contains(&name));
                writeln!(tree.text, "[[queue]]\nname = {name:?}\nweight = {weight}\n{extra}")
                    .unwrap();
                let maximum = maximum.map(|more| more + if name == "p" { 16 } else { 8 });
                let per_user = per_user.filter(|_| leaf);
                let guarantee = guarantee.filter(|_| leaf);
                for (key, cpus) in
                    [("guarantee", guarantee), ("maximum", maximum), ("user_maximum", per_user)]
                {
                    cpus.into_iter()
                        .for_each(|it| writeln!(tree.text, "{key} = {{ cpus = {it} }}").unwrap());
                }
                tree.maximums.extend(maximum.map(|cpus| (name, false, cpus)));
                tree.maximums.extend(per_user.map(|cpus| (name, true, cpus)));
            }
            tree
        },
    )
}

fn nodes() -> impl Strategy<Value = Node> {
    (select(&NAMES), select(&["r0", "r1"]), 2..9u64, 2..9u64, 0..3u32, select(&["ssd", "hdd"]))
        .prop_map(|(name, rack, gib, cpus, gpus, disk)| {
            Node::new(name, rack, with_gpus(size(gib, cpus), gpus)).labelled("disk", disk)
        })
}

/// Any of these can run by itself on three nodes of 6 GiB and 6 CPUs.
fn plain_work() -> impl Strategy<Value = Work> {
    (1..12u64, 1..5u64, 1..5u64, 0..8, select(&NAMES[..3])).prop_map(
        |(count, gib, cpus, kind, node)| {
            let work = tasks(count, size(gib, cpus));
            match kind {
                0 => tasks(2 + count % 2, size(gib.min(3), cpus.min(2))).gang(),
                1 => work.near(&[node]),
                2 => work.in_racks(&["r1"]),
                3 => work.avoiding(&[node]),
                4 => units(count),
                _ => work,
            }
        },
    )
}

fn work() -> impl Strategy<Value = Work> {
    (plain_work(), 0..12, 0..3, 50..3000u64, select(&NAMES)).prop_map(
        |(work, kind, life, length, node)| {
            let work = match kind {
                0 => work.near(&[node]).strictly(),
                1 => work.in_racks(&["r0"]).strictly(),
                2 => work.requiring(&["disk=ssd"]),
                3 => work.excluding(&[node]),
                4 => tasks(work.ask.total, with_gpus(work.size().clone(), 1)),
                _ => work,
            };
            match life {
                0 => work.lasting(millis(length)),
                1 => work.streaming(millis(length)),
                _ => work,
            }
        },
    )
}

fn steps() -> impl Strategy<Value = Step> {
    let (any, leaf) = (any::<Index>, || select(&LEAVES));
    let master = (0..2u64).prop_map(|cpus| size(1, cpus));
    prop_oneof![
        3 => nodes().prop_map(Step::SetNode),
        2 => (any(), prop::bool::weighted(0.4)).prop_map(|(node, close)| Step::Close(node, close)),
        1 => any().prop_map(Step::Lose),
        8 => (leaf(), select(&USERS), master, work())
            .prop_map(|(queue, user, master, work)| Step::Submit(queue, user, master, work)),
        3 => (any(), work()).prop_map(|(app, work)| Step::Ask(app, work)),
        2 => (any(), 0..8u64).prop_map(|(ask, count)| Step::Want(ask, count)),
        1 => (any(), select(&NAMES)).prop_map(|(ask, node)| Step::Avoid(ask, node)),
        1 => any().prop_map(Step::Withdraw),
        4 => (any(), prop::bool::ANY).prop_map(|(key, done)| Step::EndContainer(key, done)),
        1 => any().prop_map(Step::EndApp),
        2 => (any(), leaf()).prop_map(|(app, queue)| Step::Move(app, queue)),
        1 => (any(), -1..2).prop_map(|(app, priority)| Step::Priority(app, priority)),
        1 => (select(&POLICIES), trees()).prop_map(|(policy, tree)| Step::Reconfigure(policy, tree)),
        14 => select(&[0, 10, 600, 2500]).prop_map(Step::Run),
    ]
}

/// How many more of the ask's containers the tree's maximums allow.
fn allowance(model: &Model, tree: &Tree, ask: AskKey) -> i64 {
    let want = &model.wants[ask];
    let app = &model.apps[want.app];
    let limits = tree.maximums.iter().filter(|(queue, ..)| app.queue.starts_with(queue));
    let each = limits.filter_map(|&(queue, per_user, cpus)| {
        let counts = |it: &App| it.queue.starts_with(queue) && (!per_user || it.user == app.user);
        let left = 1000 * cpus as i64 - model.used(|it| counts(&model.apps[it.app]))[1] as i64;
        left.checked_div_euclid(want.work.size().cpu_millis as i64)
    });
    each.min().unwrap_or(i64::MAX)
}

fn enforce(model: &mut Model, tree: &Tree) {
    let tree = tree.clone();
    model.audit =
        Box::new(move |model, ask| assert!(allowance(model, &tree, ask) >= 0, "over a maximum"));
}

fn cluster(policy: &'static str, tree: &Tree) -> Model {
    let mut model = Model::new(policy, &tree.text, 3, 6);
    enforce(&mut model, tree);
    model
}

fn pick<K: Key, T>(all: &Arena<K, T>, at: Index) -> Option<K> {
    all.iter().nth(at.index(all.len().max(1))).map(|(key, _)| key)
}

/// `None` if there was nothing to do it to.
fn take(model: &mut Model, tree: &mut Tree, step: Step) -> Option<()> {
    let task_ask = |model: &Model, at| pick(&model.wants, at).filter(|&it| !model.wants[it].master);
    match step {
        Step::SetNode(node) => {
            let Some((key, old)) = model.nodes.iter().find(|(_, it)| it.name == node.name) else {
                model.add_node(node);
                return Some(());
            };
            model.nodes[key] = Node { closed: old.closed, ..node };
            model.describe(key);
        }
        Step::Close(at, close) => {
            model.close_node(pick(&model.nodes, at)?, close.then_some(Closed::Draining));
        }
        Step::Lose(at) => model.lose_node(pick(&model.nodes, at)?),
        Step::Submit(queue, user, master, work) => _ = model.submit(queue, user, master, work),
        Step::Ask(at, work) => {
            let master = pick(&model.containers, at).filter(|&it| model.containers[it].master)?;
            model.ask(model.containers[master].app, work);
        }
        Step::Want(at, count) => model.want(task_ask(model, at)?, count),
        Step::Avoid(at, node) => {
            let ask = pick(&model.wants, at)?;
            model.wants[ask].work.ask.avoid = names(&[node]);
            model.scheduler.set_avoid(model.now, ask, &names(&[node]));
        }
        Step::Withdraw(at) => model.withdraw(task_ask(model, at)?),
        Step::EndContainer(at, done) => model.end(pick(&model.containers, at)?, done),
        Step::EndApp(at) => model.end_app(pick(&model.apps, at)?),
        Step::Move(at, queue) => model.move_app(pick(&model.apps, at)?, queue),
        Step::Priority(at, rank) => model.scheduler.set_priority(pick(&model.apps, at)?, rank),
        Step::Reconfigure(policy, new) => {
            (model.policy, *tree) = (policy, new);
            model.reconfigure(&tree.text).unwrap();
            enforce(model, tree);
        }
        Step::Run(length) => {
            model.run(millis(length));
            assert_no_idle_room(model, tree);
        }
    }
    Some(())
}

/// Each ask that waits can say why. One that fits and may run waits only for a nearer node, or
/// because another has reserved the room.
fn assert_no_idle_room(model: &Model, tree: &Tree) {
    let waiting = || model.wants.iter().filter(|(_, want)| want.outstanding > 0);
    let why = |ask| model.scheduler.explain(model.now, ask);
    let reserved =
        waiting().any(|(ask, _)| why(ask).iter().any(|it| it.starts_with("room is reserved")));
    for (ask, Want { work, master, outstanding, .. }) in waiting() {
        let why = why(ask);
        assert!(!why.is_empty() && !why.concat().contains("about to"), "{ask:?}: {why:?}");
        let nodes = model.nodes.iter().filter(|(_, node)| !work.ask.avoid.contains(&node.name));
        let places: u64 = nodes.map(|(node, _)| model.places(work, node)).sum();
        let needed = if work.ask.gang { *outstanding } else { 1 };
        let fits = places >= needed && allowance(model, tree, ask) >= needed as i64;
        let choosy = !work.ask.gang
            && work.ask.placement.as_ref().is_some_and(|it| {
                !it.strict
                    && it.nodes.len() + it.racks.len() > 0
                    && model.scheduler.next_wake().is_some()
            });
        assert!(!fits || *master || reserved || choosy, "{ask:?} fits: {why:?}");
    }
}

/// With every app gone, the whole cluster is free for the taking.
fn assert_books_are_clear(model: &mut Model) {
    while let Some(app) = { model.apps.iter().next().map(|(key, _)| key) } {
        model.end_app(app);
    }
    model.run(secs(1));
    assert_eq!(model.scheduler.next_wake(), None);
    for queue in model.scheduler.queues() {
        let amounts = [queue.used, queue.demand, queue.masters, queue.share];
        assert!(amounts.iter().all(|it| *it == Some(size(0, 0))), "{amounts:?}");
        assert_eq!([queue.containers, queue.running_apps, queue.waiting_apps], [0; 3]);
    }
    model.audit = Box::new(|_, _| {});
    model.reconfigure("").unwrap();
    let room: u64 = model.nodes.iter().map(|(node, _)| model.places(&units(1), node)).sum();
    let app = model.start("default", units(MANY));
    model.settle();
    assert_eq!(model.held(app) as u64, room);
}

fn settings() -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(settings())]

    #[test]
    fn no_rule_is_broken_whatever_happens(
        policy in select(&POLICIES),
        mut tree in trees(),
        steps in vec(steps(), 0..120),
    ) {
        let mut model = cluster(policy, &tree);
        for step in steps {
            take(&mut model, &mut tree, step);
        }
        assert_books_are_clear(&mut model);
    }

    #[test]
    fn every_job_ends(
        policy in select(&POLICIES),
        tree in trees(),
        jobs in vec((select(&LEAVES), select(&USERS), plain_work(), 100..4000u64, 0..900u64), 1..14),
    ) {
        let mut model = cluster(policy, &tree);
        for (queue, user, work, length, pause) in jobs {
            model.submit(queue, user, size(1, 1), work.lasting(millis(length)));
            model.run(millis(pause));
        }
        let ended = model.run_until(secs(600), |it| it.apps.is_empty());
        let why = || Vec::from_iter(model.apps.iter().map(|(app, _)| model.why(app)));
        assert!(ended.is_some(), "{:?}", why());
        assert_books_are_clear(&mut model);
    }

    /// Under Capacity and FIFO an app waits for those before it, so it is the oldest.
    #[test]
    fn nothing_starves_among_endless_short_tasks(
        policy in select(&POLICIES),
        tree in trees(),
        (queue, work) in (select(&LEAVES), plain_work()),
        crowd in vec((select(&LEAVES), 1..3u64, 500..3000u64), 1..5),
    ) {
        let mut model = cluster(policy, &tree);
        let late = model.app(queue, "ann", None);
        for (queue, each, length) in crowd {
            model.start(queue, tasks(MANY, size(each, each)).lasting(millis(length)));
            model.run(millis(170));
        }
        model.ask(late, work);
        let started = model.run_until(secs(60), |it| it.held(late) > 0);
        assert!(started.is_some(), "{:?}", model.why(late));
    }

    #[test]
    fn taking_back_comes_to_an_end(
        policy in select(&POLICIES),
        tree in trees(),
        apps in vec((select(&LEAVES), plain_work(), 0..3000u64), 1..8),
    ) {
        let mut model = cluster(policy, &tree);
        for (queue, work, pause) in apps {
            model.submit(queue, "ann", size(1, 0), work);
            model.run(millis(pause));
        }
        model.run(secs(120));
        let notices = model.seen.notices;
        model.run(secs(600));
        assert_eq!(model.seen.notices, notices);
    }

    #[test]
    fn shares_converge_and_stay(
        policy in select(&POLICIES),
        tree in trees(),
        apps in vec((select(&LEAVES), 1..20u64, 0..500u64), 1..7),
    ) {
        let mut model = cluster(policy, &tree);
        let apps: Vec<AppKey> = Vec::from_iter(apps.into_iter().map(|(queue, count, pause)| {
            model.run(millis(pause));
            model.start(queue, units(count).streaming(millis(100)))
        }));
        model.run(secs(5));
        for queue in model.scheduler.queues() {
            let [used, share] = [&queue.used, &queue.share].map(|it| it.as_ref().unwrap().cpu_millis);
            assert!(used.abs_diff(share) <= 2000, "{queue:?}");
        }
        // Apps that have nothing take turns with those behind them.
        let seen = model.seen;
        if model.run_until(secs(5), |it| apps.iter().any(|&app| it.held(app) == 0)).is_none() {
            assert_eq!(model.seen, seen);
        }
    }
}
