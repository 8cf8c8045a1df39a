//! Single promises, each told as a story. The audit checks every step of these too, and `finish`
//! checks the result. Unless a story says otherwise, its app fails if it uses up one attempt.

use clew_proto::v1::{exit::Cause, node_status::State};
use clew_simulation::{App, Daemon, Fault, Host, Run, Sim, Stage, Workload, ms, secs};

/// Returns once six tasks run, which fills a cluster of three nodes.
fn busy_cluster(workload: Workload) -> (Sim, App) {
    let mut sim = Sim::with_nodes(3);
    let app = sim.submit(workload);
    sim.run_until("six tasks run", |sim| sim.runs(app).len() == 6);
    (sim, app)
}

fn containers(sim: &Sim, app: App) -> Vec<String> {
    let running = sim.status(app).map(|status| status.running).unwrap_or_default();
    running.into_iter().map(|container| container.id).collect()
}

fn each_once(tasks: u64) -> Vec<u64> {
    (0..tasks).collect()
}

fn ended_by(run: &Run, cause: Cause) -> bool {
    run.exit.as_ref().is_some_and(|exit| exit.cause() == cause)
}

fn node_without_master(sim: &Sim, app: App) -> usize {
    (sim.master_node(app).unwrap() + 1) % 3
}

#[test]
fn containers_survive_failover() {
    let (mut sim, app) = busy_cluster(Workload::new(6, secs(60)));
    let (before, leader) = (containers(&sim, app), sim.leader().unwrap());

    sim.inject(Fault::Crash(Daemon::Rm(leader)), secs(20));
    sim.run_for(secs(3));
    assert_eq!(sim.leader(), Some(1 - leader));
    assert_eq!(containers(&sim, app), before);

    sim.finish();
    assert_eq!((sim.runs(app).len(), sim.status(app).unwrap().attempt), (6, 1));
}

#[test]
fn exits_in_a_long_gap_between_leaders_count_once() {
    let (mut sim, app) = busy_cluster(Workload { flaky: Some(2), ..Workload::new(12, secs(5)) });
    (0..2).for_each(|rm| sim.inject(Fault::Crash(Daemon::Rm(rm)), secs(60)));
    sim.run_for(secs(59));
    assert_eq!((sim.leader(), sim.successes(app).len()), (None, 12));

    sim.finish();
    assert_eq!(sim.successes(app), each_once(12));
    assert_eq!(sim.status(app).unwrap().progress.unwrap().retried, 1);
}

#[test]
fn exits_while_the_nodemanager_is_away_count_once() {
    let (mut sim, app) = busy_cluster(Workload::new(12, secs(2)));
    (0..3).for_each(|node| sim.inject(Fault::Crash(Daemon::NodeManager(node)), secs(4)));
    sim.finish();
    assert_eq!((sim.runs(app).len(), sim.status(app).unwrap().attempt), (12, 1));
}

#[test]
fn a_frozen_leader_steps_down_and_work_goes_on() {
    let (mut sim, app) = busy_cluster(Workload::new(18, secs(5)));
    let frozen = sim.leader().unwrap();
    sim.inject(Fault::Freeze(Daemon::Rm(frozen)), secs(12));
    sim.run_for(secs(13));
    assert_eq!(sim.leader(), Some(1 - frozen));
    sim.finish();
    assert_eq!(sim.runs(app).len(), 18);
}

#[test]
fn a_new_master_adopts_the_running_tasks() {
    let (mut sim, app) = busy_cluster(Workload { max_attempts: 2, ..Workload::new(9, secs(10)) });
    sim.inject(Fault::CrashMaster(app), ms(0));
    sim.finish();
    assert_eq!((sim.runs(app).len(), sim.status(app).unwrap().attempt), (9, 2));
}

#[test]
fn a_master_that_dies_with_its_node_skips_finished_tasks() {
    let (mut sim, app) = busy_cluster(Workload::new(24, secs(4)));
    sim.run_until("half have finished", |sim| sim.successes(app).len() == 12);
    sim.run_for(secs(1));

    sim.inject(Fault::PowerCut(Host::Node(sim.master_node(app).unwrap())), secs(60));
    sim.finish();
    assert_eq!(sim.successes(app), each_once(24));
    let cut_short = sim.runs(app).iter().filter(|run| !run.succeeded()).count();
    assert_eq!((cut_short, sim.status(app).unwrap().attempt), (2, 2));
}

#[test]
fn lost_nodes_use_up_no_attempt_and_no_retry() {
    let (mut sim, app) = busy_cluster(Workload::new(6, secs(60)));
    for attempt in 2..=4 {
        let (node, cut_at) = (sim.master_node(app).unwrap(), sim.now());
        sim.inject(Fault::PowerCut(Host::Node(node)), secs(12));
        sim.run_until("the node is lost", |sim| {
            sim.node_status(node).unwrap().state() == State::Lost
        });
        assert!(sim.now() - cut_at < secs(10));
        sim.run_for(secs(10));
        assert_eq!(sim.status(app).unwrap().attempt, attempt);
    }
    sim.finish();
    assert_eq!(sim.status(app).unwrap().failed_attempts, 0);
}

#[test]
fn preemption_uses_up_no_attempt_and_no_retry() {
    let (mut sim, batch) = busy_cluster(Workload::new(6, secs(100)));
    let urgent = sim.submit(Workload { queue: "urgent", ..Workload::new(3, secs(5)) });
    sim.run_until("the urgent app is done", |sim| sim.successes(urgent).len() == 3);
    assert!(sim.successes(batch).is_empty());

    sim.finish();
    assert!(sim.runs(batch).iter().any(|run| ended_by(run, Cause::Preempted)));
    assert_eq!(sim.successes(batch), each_once(6));
}

#[test]
fn a_node_that_returns_from_a_partition_has_its_stale_containers_killed() {
    let (mut sim, app) = busy_cluster(Workload::new(6, secs(60)));
    let node = node_without_master(&sim, app);
    let stale = |sim: &Sim| {
        Vec::from_iter(sim.runs(app)[..6].iter().filter(|run| run.node == node).cloned())
    };

    sim.inject(Fault::Isolate(Host::Node(node)), secs(20));
    sim.run_for(secs(19));
    assert_eq!(sim.node_status(node).unwrap().state(), State::Lost);
    assert!(stale(&sim).iter().all(|run| run.exit.is_none()));

    sim.run_for(secs(4));
    assert_eq!(stale(&sim).iter().filter(|run| ended_by(run, Cause::NodeLost)).count(), 2);
    sim.finish();
    assert_eq!(sim.successes(app), each_once(6));
}

#[test]
fn a_drain_survives_failover_and_loses_no_work() {
    let (mut sim, app) = busy_cluster(Workload::new(30, secs(5)));
    let node = node_without_master(&sim, app);
    let state = |sim: &Sim| sim.node_status(node).map(|status| status.state());
    sim.drain(node, None, secs(12));
    sim.run_for(secs(1));
    sim.inject(Fault::Crash(Daemon::Rm(sim.leader().unwrap())), secs(1));
    sim.run_until("the node is drained", |sim| state(sim) == Some(State::Drained));
    sim.run_until("the node is resumed", |sim| state(sim) == Some(State::Ready));
    assert_eq!(sim.runs(app).iter().filter(|run| run.node == node).count(), 2);

    sim.finish();
    assert_eq!(sim.runs(app).len(), 30);
}

#[test]
fn a_submission_whose_answer_is_lost_is_one_app() {
    for steps in 0..30 {
        let mut sim = Sim::with_nodes(1);
        let app = sim.submit(Workload::new(1, ms(10)));
        sim.submit_again(app);
        sim.run_steps(steps);
        sim.inject(Fault::PowerCut(Host::Rm(sim.leader().unwrap())), secs(1));
        sim.finish();
        assert_eq!(sim.runs(app).len(), 1);
    }
}

#[test]
fn a_node_that_fails_every_launch_is_avoided() {
    for stage in [Stage::Preparing, Stage::Starting] {
        let mut sim = Sim::with_nodes(3);
        sim.inject(Fault::Break(0, stage), secs(120));
        let apps = [(); 3].map(|()| sim.submit(Workload::new(20, ms(500))));
        sim.run_until("all have succeeded", |sim| {
            apps.iter().all(|&app| sim.successes(app).len() == 20)
        });

        let node = sim.node_status(0).unwrap();
        assert_eq!(node.state(), State::Unhealthy);
        assert!(node.reason.contains("the disk is read-only"), "{}", node.reason);
        sim.finish();
    }
}

#[test]
fn the_last_node_is_never_avoided() {
    let mut sim = Sim::with_nodes(1);
    let app = sim.submit(Workload::new(8, secs(1)));
    sim.run_until("two tasks run", |sim| sim.runs(app).len() == 2);
    sim.inject(Fault::Break(0, Stage::Starting), secs(2));
    sim.run_until("all have succeeded", |sim| {
        assert_eq!(sim.node_status(0).unwrap().state(), State::Ready);
        sim.successes(app).len() == 8
    });
    assert!(sim.now() < secs(15));
    sim.finish();
}

#[test]
fn a_node_that_breaks_while_it_has_containers_fails_no_task() {
    let (mut sim, app) = busy_cluster(Workload::new(60, ms(300)));
    sim.inject(Fault::Break(node_without_master(&sim, app), Stage::Starting), secs(30));
    sim.finish();
    assert_eq!(sim.runs(app).len(), 60);
}

#[test]
fn a_replaced_leader_turns_away_neither_the_apps_nor_the_masters_of_the_next() {
    let mut sim = Sim::with_nodes(2);
    // Everybody tries the first ResourceManager first.
    sim.inject(Fault::Resign(1), secs(1));
    sim.run_for(secs(2));
    assert_eq!(sim.leader(), Some(0));

    sim.inject(Fault::Partition(Host::Rm(0), Host::Store), secs(60));
    (0..2).for_each(|node| sim.inject(Fault::Partition(Host::Rm(0), Host::Node(node)), secs(5)));
    sim.run_for(secs(6));
    let apps = [(); 2].map(|()| sim.submit(Workload::new(4, secs(1))));
    sim.run_for(secs(30));
    for app in apps {
        assert_eq!((sim.successes(app), sim.status(app).unwrap().attempt), (each_once(4), 1));
    }
    sim.finish();
}

#[test]
fn a_master_outlasts_a_short_fault_of_the_only_node() {
    let mut sim = Sim::with_nodes(1);
    sim.inject(Fault::Break(0, Stage::Preparing), secs(2));
    let app = sim.submit(Workload::new(1, secs(1)));
    sim.finish();
    assert!(sim.status(app).unwrap().attempt > 2);
}

#[test]
fn a_master_that_dies_while_it_recovers_loses_no_outcome() {
    let (mut sim, app) = busy_cluster(Workload { max_attempts: 3, ..Workload::new(12, secs(2)) });
    sim.run_until("six have finished", |sim| sim.successes(app).len() == 6);
    // The second master hears from two nodes, and waits for the third.
    sim.inject(Fault::Crash(Daemon::NodeManager(node_without_master(&sim, app))), secs(2));
    sim.inject(Fault::CrashMaster(app), ms(0));
    sim.run_for(secs(1));
    sim.inject(Fault::CrashMaster(app), ms(0));
    sim.finish();
    assert_eq!((sim.successes(app), sim.status(app).unwrap().attempt), (each_once(12), 3));
}
