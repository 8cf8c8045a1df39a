//! Daemons and masters die, and running work does not notice.

mod etcd;

use std::{fs, process::Command, thread, time::Duration};

use clew_test_support::{Clew, Dev, Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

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

/// The node of app 1's master, and another that holds a task.
fn master_node_and_another(cluster: &Dev) -> (String, String) {
    let status = cluster.json("app status 1");
    let containers = || status["running"].as_array().unwrap().iter();
    let master = &containers().find(|it| it["master"] == true).unwrap()["node"];
    let other = &containers().find(|it| it["node"] != *master).unwrap()["node"];
    (master.as_str().unwrap().into(), other.as_str().unwrap().into())
}

/// Kills all that runs on a node, as a power cut does.
fn cut_power(cluster: &Dev, node: &str) {
    let launcher = cluster.launcher_pid(node);
    cluster.stop(node, SIGKILL);
    signal(launcher, SIGSTOP);
    let processes = procfs::process::all_processes().unwrap().flatten();
    let children = processes.filter(|it| it.stat().is_ok_and(|stat| stat.ppid == launcher));
    let victims: Vec<_> = children.map(|it| it.pid).chain([launcher]).collect();
    victims.iter().for_each(|pid| signal(*pid, SIGKILL));
    wait_until("all to die", || !victims.iter().copied().any(is_alive));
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
fn an_exit_while_the_agent_is_down_is_reported_and_the_other_task_adopted() {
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
    signal(cluster.launcher_pid(&master_node_and_another(&cluster).1), SIGKILL);
    run.lines(3);
    wait_until("one task to be swept", || pids.iter().filter(|pid| is_alive(**pid)).count() == 1);
    cluster.write("go", "");
    run.wait().fails(0, &["was lost with its node"]);
}

#[test]
fn after_a_power_cut_containers_are_lost_and_stale_files_harm_nobody() {
    let mut cluster = cluster(1);
    let bystander = Running::start(Command::new("sleep").arg("600"));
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
    cut_power(&cluster, "node-1");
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
fn output_that_is_gone_without_a_trace_is_still_missed() {
    let cluster = cluster(1);
    assert_each_once(&cluster.sh("run --tasks 3", NOTED).ok(), 3);
    let mut logs = fs::read_dir(cluster.home("node-1").join("logs")).unwrap();
    fs::remove_dir_all(logs.next().unwrap().unwrap().path()).unwrap();
    cluster.run("logs 1").fails(1, &["the output of 3 tasks is missing"]);
}

#[test]
fn a_silent_nodes_task_runs_elsewhere_and_the_stale_one_is_killed_when_it_returns() {
    let cluster = cluster(3);
    let (mut run, pids) = two_waiting_tasks(&cluster, "");
    let node = &master_node_and_another(&cluster).1;
    signal(cluster.pid(node), SIGSTOP);
    run.lines(3);
    let status = cluster.json(&format!("node status {node}"));
    assert!(status["state"] == "LOST" && status["reason"] == "it was silent for 8s", "{status}");
    assert!(pids.iter().copied().all(is_alive));
    signal(cluster.pid(node), SIGCONT);
    wait_until("the stale task to be killed", || {
        pids.iter().filter(|pid| is_alive(**pid)).count() == 1
    });
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "READY");
    cluster.write("go", "");
    run.wait().fails(0, &["was lost with its node"]);
}

#[test]
fn a_leader_that_hears_no_node_at_all_calls_an_election_and_gives_none_up() {
    let cluster = cluster(2);
    let (run, _) = two_waiting_tasks(&cluster, "");
    let agents = ["node-1", "node-2"].map(|node| cluster.pid(node));
    agents.into_iter().for_each(|agent| signal(agent, SIGSTOP));
    cluster.wait_json("cluster status", |status| status["epoch"] == 2);
    agents.into_iter().for_each(|agent| signal(agent, SIGCONT));
    cluster.write("go", "");
    assert_eq!(run.wait().ok().lines().count(), 2);
    assert_eq!(cluster.json("app status 1")["attempt"], 1);
}

#[test]
fn a_master_that_dies_with_its_node_uses_no_attempt_and_skips_finished_tasks() {
    let mut cluster = cluster(2);
    let script = format!(r#"[ $CLEW_TASK_INDEX -lt 50 ] || {{ {UNTIL_GO}; }}; {NOTED}"#);
    cluster.sh("run --detach --tasks 54", &script).ok();
    cluster.wait_json("app status 1", |app| app["progress"]["succeeded"] == 50);
    // Nothing shows when the master's next checkpoint is durable. It takes one every 200 ms.
    thread::sleep(Duration::from_secs(2));
    let (dead, _) = master_node_and_another(&cluster);
    cut_power(&cluster, &dead);
    cluster.wait_json("app status 1", |app| app["attempt"] == 2);
    cluster.write("go", "");
    cluster.run("app wait 1").ok();
    assert_each_once(&fs::read_to_string(cluster.path("ran")).unwrap(), 54);
    assert_eq!(cluster.json("app status 1")["failed_attempts"], 0);
    // To sweep its cgroups, which a real power cut would not have left.
    cluster.restart(&dead);
}

#[test]
fn after_a_long_gap_nodes_get_fresh_time_and_exits_count_once() {
    let mut cluster = cluster(2);
    cluster.sh("run", r#"echo ran >> "$0/finished""#).ok();
    let gap = UNTIL_GO.replace("/go", "/gap");
    let script =
        format!("echo $$ >&2; {gap}; [ $CLEW_TASK_INDEX != 0 ] || {{ {UNTIL_GO}; }}; {NOTED}");
    let mut run = cluster.start("run --tasks 4", &script);
    cluster.wait_json("app status 2", |app| app["progress"]["running"] == 4);
    wait_until("four tasks", || {
        run.stderr().lines().filter(|it| it.parse::<u32>().is_ok()).count() == 4
    });
    cluster.stop("resourcemanager-1", SIGKILL);
    cluster.write("gap", "");
    run.lines(3);
    thread::sleep(clew_rm::Timeouts::default().node);
    cluster.restart("resourcemanager-1");
    cluster.wait_json("app status 2", |app| app["progress"]["succeeded"] == 3);
    cluster.write("go", "");
    assert_each_once(&run.wait().ok(), 4);
    assert_each_once(&fs::read_to_string(cluster.path("ran")).unwrap(), 4);
    let status = cluster.json("app status 2");
    assert!(status["attempt"] == 1 && status["progress"]["retried"] == 0, "{status}");
    assert_eq!(fs::read_to_string(cluster.path("finished")).unwrap(), "ran\n");
}

#[test]
fn the_binary_is_replaced_and_the_daemons_restarted_under_running_tasks() {
    let mut clew = Clew::new("");
    clew.binary = clew.path("clew");
    // Not by this process, whose other threads' children would inherit the open file.
    let install = |to: &std::path::Path| {
        Running::start(Command::new("install").arg(env!("CARGO_BIN_EXE_clew")).arg(to)).wait().ok()
    };
    install(&clew.binary);
    let mut cluster = clew.dev("--nodes 1 --node-cpus 5 --node-memory 4G");
    let (run, pids) = two_waiting_tasks(&cluster, "echo done");
    install(&cluster.binary);
    for daemon in ["node-1", "resourcemanager-1"] {
        assert_eq!(cluster.run("run -- echo new").ok(), "new\n");
        cluster.stop(daemon, SIGTERM);
        cluster.restart(daemon);
    }
    assert_eq!(cluster.run("run -- echo new").ok(), "new\n");
    assert!(pids.into_iter().all(is_alive));
    cluster.write("go", "");
    assert!(run.wait().ok().ends_with("\ndone\ndone\n"));
}

/// Drains a node under a running task, and has `interrupt` change the leader meanwhile.
fn drain_through(mut cluster: Dev, interrupt: fn(&mut Dev)) {
    let (run, _) = two_waiting_tasks(&cluster, "");
    let node = &master_node_and_another(&cluster).1;
    cluster.run(&format!("node drain {node}")).fails(0, &["is draining"]);
    interrupt(&mut cluster);
    cluster.write("go", "");
    assert_eq!(run.wait().ok().lines().count(), 2);
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "DRAINED");
    assert!(!cluster.sh("run --tasks 20", "echo $CLEW_NODE").ok().contains(node));
    cluster.run(&format!("node resume {node}")).ok();
    interrupt(&mut cluster);
    cluster.run(&format!("run --node {node} --strict -- true")).ok();
}

fn kill_and_restart_the_leader(cluster: &mut Dev) {
    let leader = cluster.leader();
    cluster.stop(&leader, SIGKILL);
    cluster.restart(&leader);
}

#[test]
fn a_drain_and_its_end_outlast_a_restart() {
    drain_through(cluster(2), kill_and_restart_the_leader);
}

#[test]
fn at_a_drains_deadline_work_moves_and_uses_no_retry() {
    let cluster = cluster(2);
    let (mut run, _) = two_waiting_tasks(&cluster, "");
    let node = master_node_and_another(&cluster).0;
    cluster.run(&format!("node drain {node} --deadline 100ms")).ok();
    cluster.wait_json(&format!("node status {node}"), |node| node["state"] == "DRAINED");
    cluster.write("go", "");
    run.lines(3);
    run.wait().ok();
    assert_eq!(cluster.json("app status 1")["failed_attempts"], 0);
}

mod root {
    use super::*;

    /// The fixtures' unfinished app is root's. Its job and checkpoint have formats of their own.
    #[test]
    #[ignore = "needs root"]
    fn an_array_stored_in_each_format_goes_on_from_its_checkpoint() {
        for format in 1..=clew_rm::records::FORMAT {
            let (mut cluster, manager) = (cluster(1), "resourcemanager-1");
            cluster.stop(manager, SIGTERM);
            let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../rm/tests/fixtures");
            let store = cluster.home(manager).join("store.redb");
            fs::copy(format!("{fixtures}/{format}/store.redb"), store).unwrap();
            cluster.restart(manager);
            cluster.run("app wait 3").ok();
            assert_eq!(cluster.json("app status 3")["progress"]["succeeded"], 10);
            assert_eq!(crate::sorted_lines(&cluster.run("logs 3").stdout), ["6", "7", "8", "9"]);
        }
    }
}
