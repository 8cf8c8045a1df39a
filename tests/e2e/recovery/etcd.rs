//! Two ResourceManagers on etcd.

use clew_rm::{Config, EtcdConfig};
use clew_test_support::Etcd;

use super::*;

fn ha_cluster(etcd: &Etcd) -> Dev {
    let shape = "--resourcemanagers 2 --nodes 3 --node-cpus 2 --node-memory 2G";
    crate::clew().dev(&format!("--etcd {} {shape}", etcd.url))
}

#[test]
#[ignore = "needs etcd"]
fn ten_thousand_tasks_outlive_the_leader_an_agent_and_the_master() {
    let etcd = Etcd::start();
    let mut cluster = ha_cluster(&etcd);
    // The last tasks wait, so that the job cannot end before the last kill.
    let script = format!("[ $CLEW_TASK_INDEX -lt 9000 ] || {{ {UNTIL_GO}; }}; {NOTED}");
    let mut run = cluster.start("run --tasks 10000", &script);
    run.lines(500);
    let first = cluster.leader();
    cluster.stop(&first, SIGKILL);
    run.lines(1000);
    cluster.stop("node-2", SIGKILL);
    cluster.restart("node-2");
    signal(cluster.master_pid(1), SIGKILL);
    cluster.write("go", "");
    assert_each_ran_once(&cluster, run, 10_000);
    assert_ne!(cluster.leader(), first);
    assert_eq!(cluster.json("app status 1")["attempt"], 2);
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_leader_is_replaced_and_stands_by_when_it_wakes() {
    let etcd = Etcd::start();
    let cluster = ha_cluster(&etcd);
    let (run, pids) = two_waiting_tasks(&cluster, "");
    // One node is free, and two of these at once on it would fail.
    let script = r#"mkdir "$0/$CLEW_NODE" && echo $$ && sleep 0.2 && rmdir "$0/$CLEW_NODE""#;
    let old = cluster.leader();
    signal(cluster.pid(&old), SIGSTOP);
    let mut second = cluster.start("run --tasks 10 --cpus 2", script);
    second.lines(1);
    signal(cluster.pid(&old), SIGCONT);
    second.wait().ok();
    let new = cluster.leader();
    assert_ne!(new, old);
    cluster.stop(&new, SIGTERM);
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
    let mut run = cluster.start("run --tasks 500", &format!("{UNTIL_GO}; {NOTED}"));
    cluster.wait_json("app status 1", |app| app["progress"]["running"] == 6);
    etcd.stop();
    cluster.run("run -- true").fails(125, &["cannot submit", "etcd"]);
    assert!(cluster.json("cluster status")["problems"].to_string().contains("etcd"));
    cluster.write("go", "");
    run.lines(500);
    etcd.resume();
    assert_each_ran_once(&cluster, run, 500);
    cluster.run("run -- true").ok();
}

#[test]
#[ignore = "needs etcd"]
fn a_waiting_app_and_its_staged_file_outlive_the_leader() {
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

#[test]
#[ignore = "needs etcd"]
fn a_drain_and_its_end_outlast_a_failover() {
    let etcd = Etcd::start();
    drain_through(ha_cluster(&etcd), kill_and_restart_the_leader);
}

#[test]
#[ignore = "needs etcd"]
fn a_running_cluster_moves_from_redb_to_etcd_and_back() {
    let (etcd, mut cluster) = (Etcd::start(), cluster(3));
    let (run, pids) = two_waiting_tasks(&cluster, "");
    let (manager, file) = ("resourcemanager-1", "dev/resourcemanager-1/config.toml");
    let transfer = |cluster: &Dev, verb| cluster.run(&format!("cluster {verb} --config {file} b"));
    let mut config: Config = clew_config::load(&cluster.path(file)).unwrap();
    transfer(&cluster, "backup").fails(1, &["stop it first"]);

    for (to, name) in [(Some(EtcdConfig::new(etcd.endpoints())), "etcd"), (None, "redb")] {
        let app = cluster.run("run --detach -- echo before").ok();
        cluster.run(&format!("app wait {app}")).ok();
        cluster.stop(manager, SIGTERM);
        transfer(&cluster, "backup").fails(0, &["and 3 nodes to"]);
        config.etcd = to;
        cluster.write(file, toml::to_string(&config).unwrap());
        if config.etcd.is_none() {
            transfer(&cluster, "restore").fails(1, &["the store is not empty"]);
            fs::remove_file(config.dir.join("store.redb")).unwrap();
        }
        transfer(&cluster, "restore").fails(0, &["restored", name]);
        cluster.restart(manager);
        let status = cluster.json("cluster status");
        assert!(status["store"].as_str().unwrap().starts_with(name), "{status}");
        assert_eq!(cluster.run(&format!("logs {app}")).ok(), "before\n");
    }
    assert!(pids.into_iter().all(is_alive));
    cluster.write("go", "");
    assert_eq!(run.wait().ok().lines().count(), 2);
    assert_eq!(cluster.json("app status 1")["attempt"], 1);
}
