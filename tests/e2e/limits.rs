//! Limits as a user meets them. The launcher's own tests prove each against the kernel.

use clew_test_support::Dev;

use crate::cluster;

/// Holds 100 MiB until the pipe's reader has gone.
const HOG: &str = "dd if=/dev/zero bs=100M count=1 2>/dev/null | sleep";

fn assert_a_hog_dies(cluster: &Dev, mode: &str) {
    assert_eq!(cluster.json("node status node-1")["enforcement"]["mode"], mode);
    let phrases = ["task 0 on node-1 ran out of memory (limit 32 MiB, peak ", "--grow-memory"];
    cluster.sh("run --memory 32M", &format!("{HOG} 600")).fails(137, &phrases);
    assert!(cluster.run("app status 1").ok().contains(" 32 MiB asked for each task"));
}

#[test]
fn a_memory_hog_dies_in_monitor_mode() {
    let mut cluster = cluster(1);
    cluster.reconfigure("node-1", |config| {
        config.replace(r#"enforcement = "auto""#, r#"enforcement = "monitor""#)
    });
    assert_a_hog_dies(&cluster, "MONITOR");
}

/// So many start at once that some wait for a CPU in mid-exec.
#[test]
fn a_starting_task_is_not_charged_the_launchers_memory() {
    let cluster = crate::clew().dev("--node-cpus 11 --node-memory 9G");
    cluster.run("run --tasks 1000 --cpus 0.01 --memory 8M -- sleep 1").ok();
}

#[test]
fn memory_grows_until_the_task_fits_or_may_have_no_more() {
    let cluster = cluster(1);
    let ran = cluster.sh("run --memory 40M --grow-memory", &format!("{HOG} 3"));
    ran.fails(0, &["running it again with 80 MiB", "running it again with 160 MiB"]);
    cluster
        .sh("run --memory 40M --grow-memory=50M", &format!("{HOG} 600"))
        .fails(137, &["limit 50 MiB"]);
}

#[test]
fn memory_stops_growing_at_the_size_of_a_node() {
    let cluster = crate::clew().dev("--node-memory 130M");
    cluster
        .sh("run --memory 40M --grow-memory", &format!("{HOG} 600"))
        .fails(137, &["it cannot have more"]);
}

#[test]
fn a_task_that_fills_its_work_directory_is_stopped() {
    let script = "head -c 8M /dev/zero > big; sleep 600";
    cluster(1).sh("run --disk 1M", script).fails(137, &["filled its work directory (limit 1 MiB)"]);
}

#[test]
fn doctor_agrees_with_the_node() {
    let cluster = cluster(1);
    let mode = cluster.json("node list")[0]["enforcement"]["mode"].as_str().unwrap().to_lowercase();
    assert_eq!(cluster.json("doctor")["mode"], mode.as_str());
    assert!(cluster.run("doctor").ok().contains(&format!("Enforcement  {mode}")));
}

mod controllers {
    #[test]
    #[ignore = "needs root and cgroup v2 controllers"]
    fn a_memory_hog_dies_in_cgroup_mode() {
        super::assert_a_hog_dies(&crate::cluster(1), "CGROUP");
    }
}
