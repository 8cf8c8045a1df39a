//! Daemons and masters die, and running work does not notice.

use std::fs;

use clew_test_support::{Dev, Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::{UNTIL_GO, assert_each_once, cluster};

/// Each task prints its index, and notes in a file that it really ran.
const NOTED: &str = r#"echo $CLEW_TASK_INDEX >> "$0/ran"; echo $CLEW_TASK_INDEX"#;

#[track_caller]
fn assert_each_ran_once(cluster: &Dev, run: Running, tasks: u64) {
    assert_each_once(&run.wait().ok(), tasks);
    assert_each_once(&fs::read_to_string(cluster.path("ran")).unwrap(), tasks);
    assert_eq!(cluster.json("app status 1")["progress"]["succeeded"], tasks);
}

/// Two tasks that have printed their pids, and wait.
fn two_waiting_tasks(cluster: &Dev, then: &str) -> (Running, Vec<i32>) {
    let mut run = cluster.start("run --tasks 2 --cpus 2", &format!("echo $$; {UNTIL_GO}; {then}"));
    let pids = run.lines(2).iter().map(|pid| pid.parse().unwrap()).collect();
    (run, pids)
}

/// The node that holds only a task of app 1, and not its master.
fn node_without_master(cluster: &Dev) -> &'static str {
    let status = cluster.json("app status 1");
    let master = status["running"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["master"] == true)
        .unwrap()
        .clone();
    if master["node"] == "node-1" { "node-2" } else { "node-1" }
}

#[test]
fn a_new_master_runs_no_task_twice() {
    let cluster = cluster(2);
    let mut run = cluster.start("run --tasks 3000", NOTED);
    for printed in [300, 1200] {
        run.lines(printed);
        let master = cluster.master_pid(1);
        signal(master, SIGKILL);
        wait_until("the master to die", || !is_alive(master));
    }
    assert_each_ran_once(&cluster, run, 3000);
    assert_eq!(cluster.json("app status 1")["attempt"], 3);
}

#[test]
fn a_restarted_resourcemanager_and_agent_lose_and_repeat_nothing() {
    let mut cluster = cluster(2);
    let mut run = cluster.start("run --tasks 3000", NOTED);
    for (printed, daemon) in [(300, "resourcemanager-1"), (900, "node-1"), (1500, "node-2")] {
        run.lines(printed);
        cluster.stop(daemon, SIGKILL);
        cluster.restart(daemon);
    }
    assert_each_ran_once(&cluster, run, 3000);
    assert_eq!(cluster.json("app status 1")["attempt"], 1);
}

#[test]
fn a1_an_exit_while_the_agent_is_down_is_reported_and_the_other_task_adopted() {
    let mut cluster = cluster(1);
    let script = format!(
        r#"echo $CLEW_TASK_INDEX $$; [ $CLEW_TASK_INDEX = 0 ] || {{ {}; exit 3; }}; {UNTIL_GO}; echo done"#,
        UNTIL_GO.replace("/go", "/gap")
    );
    let mut run = cluster.start("run --tasks 2", &script);
    let leaver =
        run.lines(2).iter().find_map(|line| line.strip_prefix("1 ")?.parse().ok()).unwrap();
    cluster.stop("node-1", SIGKILL);
    cluster.write("gap", "");
    wait_until("the task to exit", || !is_alive(leaver));
    cluster.restart("node-1");
    cluster.wait_json("app status 1", |app| app["progress"]["failed"] == 1);
    cluster.write("go", "");
    let ran = run.wait().fails(3, &["task 1 on node-1 exited with code 3"]);
    assert_eq!(ran.stdout.lines().skip(2).collect::<Vec<_>>(), ["done"]);
}

#[test]
fn a_dead_launchers_tasks_are_swept_and_run_again() {
    let cluster = cluster(2);
    let (mut run, pids) = two_waiting_tasks(&cluster, "");
    signal(cluster.launcher_pid(node_without_master(&cluster)), SIGKILL);
    run.lines(3);
    wait_until("one task to be swept", || pids.iter().filter(|pid| is_alive(**pid)).count() == 1);
    cluster.write("go", "");
    run.wait().fails(0, &["was lost with its node"]);
}

#[test]
fn a4_after_a_power_cut_containers_are_lost_and_stale_files_harm_nobody() {
    let mut cluster = cluster(1);
    let bystander = Running::start(std::process::Command::new("sleep").arg("600"));
    cluster
        .sh("run --detach --tasks 2", &format!(r#"echo $$; echo $$ >> "$0/pids"; {UNTIL_GO}"#))
        .ok();
    let pids = || -> Vec<i32> {
        fs::read_to_string(cluster.path("pids"))
            .unwrap_or_default()
            .lines()
            .map(|pid| pid.parse().unwrap())
            .collect()
    };
    wait_until("two tasks", || {
        pids().len() == 2 && cluster.run("logs 1").stdout.lines().count() == 2
    });
    let victims = [vec![cluster.launcher_pid("node-1"), cluster.master_pid(1)], pids()].concat();
    cluster.stop("node-1", SIGKILL);
    victims.iter().for_each(|pid| signal(*pid, SIGKILL));
    wait_until("all to die", || !victims.iter().copied().any(is_alive));
    // Logs are empty, and the pid files name a stranger.
    let home = cluster.home("node-1");
    for app in fs::read_dir(home.join("logs")).unwrap() {
        fs::read_dir(app.unwrap().path())
            .unwrap()
            .for_each(|log| fs::write(log.unwrap().path(), "").unwrap());
    }
    ["pid", "launcher.pid"]
        .iter()
        .for_each(|name| fs::write(home.join(name), bystander.pid().to_string()).unwrap());

    cluster.restart("node-1");
    let status = cluster
        .wait_json("app status 1", |app| app["attempt"] == 2 && app["progress"]["running"] == 2);
    assert_eq!(
        (&status["progress"]["succeeded"], &status["failed_attempts"]),
        (&0.into(), &0.into())
    );
    assert!(is_alive(bystander.pid()));
}

#[test]
fn a_silent_node_is_lost_and_its_stale_task_is_killed_when_it_returns() {
    let cluster = cluster(2);
    let (mut run, pids) = two_waiting_tasks(&cluster, "");
    let node = node_without_master(&cluster);
    signal(cluster.pid(node), SIGSTOP);
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "LOST");
    signal(cluster.pid(node), SIGCONT);
    run.lines(3);
    wait_until("the stale task to be killed", || {
        pids.iter().filter(|pid| is_alive(**pid)).count() == 1
    });
    cluster.write("go", "");
    run.wait().ok();
}

#[test]
fn a_drained_node_finishes_its_task_and_stays_drained_through_a_restart() {
    let mut cluster = cluster(2);
    let (run, _) = two_waiting_tasks(&cluster, "");
    let node = node_without_master(&cluster);
    cluster.run(&format!("node drain {node}")).fails(0, &["is draining"]);
    cluster.stop("resourcemanager-1", SIGKILL);
    cluster.restart("resourcemanager-1");
    cluster.write("go", "");
    assert_eq!(run.wait().ok().lines().count(), 2);
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "DRAINED");
    assert!(!cluster.sh("run --tasks 20", "echo $CLEW_NODE").ok().contains(node));
    cluster.run(&format!("node resume {node}")).ok();
    cluster.run(&format!("run --node {node} --strict -- true")).ok();
}

#[test]
fn at_a_drains_deadline_work_moves_and_uses_no_retry() {
    let cluster = cluster(2);
    let (mut run, _) = two_waiting_tasks(&cluster, "");
    let node = if node_without_master(&cluster) == "node-1" { "node-2" } else { "node-1" };
    cluster.run(&format!("node drain {node} --deadline 100ms")).ok();
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "DRAINED");
    cluster.write("go", "");
    run.lines(3);
    run.wait().ok();
    assert_eq!(cluster.json("app status 1")["failed_attempts"], 0);
}

mod etcd {
    use clew_test_support::Etcd;

    use super::*;

    fn ha_cluster(etcd: &Etcd) -> Dev {
        crate::clew().dev(&format!(
            "--etcd {} --resourcemanagers 2 --nodes 3 --node-cpus 2 --node-memory 2G",
            etcd.url
        ))
    }

    #[test]
    #[ignore = "needs etcd"]
    fn ten_thousand_tasks_outlive_the_leader_an_agent_and_the_master() {
        let etcd = Etcd::start();
        let mut cluster = ha_cluster(&etcd);
        let mut run = cluster.start("run --tasks 10000", NOTED);
        run.lines(500);
        cluster.stop(&cluster.leader(), SIGKILL);
        run.lines(1000);
        cluster.stop("node-2", SIGKILL);
        cluster.restart("node-2");
        signal(cluster.master_pid(1), SIGKILL);
        assert_each_ran_once(&cluster, run, 10_000);
        assert_eq!(cluster.json("cluster status")["epoch"], 2);
        assert_eq!(cluster.json("app status 1")["attempt"], 2);
    }

    #[test]
    #[ignore = "needs etcd"]
    fn h1_a_frozen_leader_is_replaced_and_stands_by_when_it_wakes() {
        let etcd = Etcd::start();
        let cluster = ha_cluster(&etcd);
        let (run, pids) = two_waiting_tasks(&cluster, "");
        let old = cluster.leader();
        signal(cluster.pid(&old), SIGSTOP);
        cluster.run("run -- true").ok();
        signal(cluster.pid(&old), SIGCONT);
        let new = cluster.leader();
        assert_ne!(new, old);
        cluster.stop(&new, nix::sys::signal::Signal::SIGTERM);
        assert_eq!(cluster.leader(), old);
        assert!(pids.into_iter().all(is_alive));
        cluster.write("go", "");
        assert_eq!(run.wait().ok().lines().count(), 2);
    }

    #[test]
    #[ignore = "needs etcd"]
    fn with_etcd_down_work_goes_on_and_submissions_are_refused() {
        let mut etcd = Etcd::start();
        let cluster = ha_cluster(&etcd);
        let mut run = cluster.start("run --tasks 500", &format!("[ $CLEW_TASK_INDEX -lt 6 ] && echo $CLEW_TASK_INDEX; {UNTIL_GO}; [ $CLEW_TASK_INDEX -lt 6 ] || echo $CLEW_TASK_INDEX"));
        run.lines(6);
        etcd.stop();
        cluster.run("run -- true").fails(125, &["cannot submit", "etcd"]);
        cluster.write("go", "");
        run.lines(500);
        etcd.resume();
        assert_each_once(&run.wait().ok(), 500);
    }

    #[test]
    #[ignore = "needs etcd"]
    fn a_staged_file_outlives_the_leader() {
        let etcd = Etcd::start();
        let cluster = ha_cluster(&etcd);
        let (first, _) = two_waiting_tasks(&cluster, "");
        cluster.write("input", "kept\n");
        cluster.run("run --detach --gang --tasks 3 --cpus 2 --file input -- cat input").ok();
        cluster.stop(&cluster.leader(), SIGKILL);
        cluster.write("go", "");
        first.wait().ok();
        assert_eq!(cluster.run("logs 2 --follow").ok(), "kept\n".repeat(3));
    }
}
