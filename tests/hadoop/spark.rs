//! Spark, as PyPI has it.

use std::fs;

use clew_test_support::{Etcd, signal, wait_for, wait_until};
use nix::sys::signal::Signal::SIGKILL;

use super::*;

const SUMS: &str = "sums: [(0, 1498500), (1, 1499500), (2, 1500500)]";

/// `spark` names a folder of `target/servers`. A job that `waits` does so for the file `go`.
fn submit(cluster: &Dev, spark: &str, options: &str, waits: bool) -> Running {
    let mut submit = cluster.spark_submit(spark);
    let words = format!("{options} --py-files {JOBS}/keys.py {JOBS}/sums.py");
    submit.args(words.split_whitespace()).args(waits.then(|| cluster.scratch.path()));
    Running::start(&mut submit)
}

/// The JVMs of the executors that have begun a task, once there are `count`.
fn executors(cluster: &Dev, count: usize) -> Vec<i32> {
    wait_for("executors", || {
        let files = fs::read_dir(&cluster.scratch).unwrap().flatten();
        let marks = files.filter(|file| file.file_name().to_string_lossy().starts_with("running-"));
        let pids =
            Vec::from_iter(marks.filter_map(|it| fs::read_to_string(it.path()).ok()?.parse().ok()));
        (pids.len() >= count).then_some(pids)
    })
}

fn sums_in_cluster_mode(spark: &str) {
    let _turn = turn();
    let cluster = clew().hadoop_dev(NODES, None);
    succeeds(&cluster, submit(&cluster, spark, "--deploy-mode cluster", false));
    assert!(cluster.run("logs 1 --master").stdout.contains(SUMS));
    assert_eq!(cluster.json("app status 1")["kind"], "SPARK");
}

#[test]
#[ignore = "needs root and Spark"]
fn a_shuffle_in_cluster_mode() {
    sums_in_cluster_mode("spark");
}

mod frameworks {
    use super::*;

    #[test]
    #[ignore = "needs root and Spark 3.5"]
    fn spark_3_5_with_its_older_hadoop() {
        sums_in_cluster_mode("spark-3.5");
    }

    #[test]
    #[ignore = "needs root and Spark"]
    fn in_client_mode_an_executor_is_killed_and_another_runs_out_of_memory() {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        let client = submit(&cluster, "spark", "--deploy-mode client", true);
        signal(executors(&cluster, 2)[0], SIGKILL);
        executors(&cluster, 3);
        cluster.write("swell", "");
        cluster.write("go", "");
        let said = succeeds(&cluster, client);
        for phrase in [
            SUMS,
            "Exit status: 137",
            "exceeding physical memory limits",
            "of 1024 MB physical memory used",
        ] {
            assert!(said.contains(phrase), "no {phrase:?} in:\n{said}");
        }
    }

    #[test]
    #[ignore = "needs root and Spark"]
    fn dynamic_allocation_grows_and_shrinks() {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        let settings = "enabled=true shuffleTracking.enabled=true shuffleTracking.timeout=1s executorIdleTimeout=1s";
        let options = settings.split(' ').map(|it| format!("--conf spark.dynamicAllocation.{it} "));
        cluster.write("stay", "");
        let client = submit(&cluster, "spark", &options.collect::<String>(), true);
        executors(&cluster, 4);
        cluster.write("go", "");
        wait_until("the result", || client.stdout().contains(SUMS));
        cluster.wait_json("app status 1", |app| app["containers"] == 1);
        fs::remove_file(cluster.path("stay")).unwrap();
        succeeds(&cluster, client);
    }

    #[test]
    #[ignore = "needs root, etcd and Spark"]
    fn a_failover_in_mid_job_costs_no_attempt_and_the_next_leader_replaces_an_executor() {
        let (_turn, etcd) = (turn(), Etcd::start());
        let cluster =
            clew().hadoop_dev(&format!("{NODES} --resourcemanagers 2 --etcd {}", etcd.url), None);
        let client = submit(&cluster, "spark", "--deploy-mode cluster", true);
        let first = executors(&cluster, 2);
        cluster.stop(&cluster.leader(), SIGKILL);
        signal(first[0], SIGKILL);
        executors(&cluster, 3);
        cluster.write("go", "");
        succeeds(&cluster, client);
        assert!(cluster.run("logs 1 --master").stdout.contains(SUMS));
        assert!(
            cluster.json("app status 1")["attempt"] == 1
                && cluster.json("cluster status")["epoch"] == 2
        );
    }
}
