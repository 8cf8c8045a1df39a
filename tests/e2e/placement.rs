//! Where tasks run and what they are given: labels, racks, gangs, named resources and bursts.

use clew_test_support::{Dev, wait_until};

use crate::{UNTIL_GO, clew, cluster, sorted_lines};

/// Holds 100 MiB for as long as the command after it runs.
const HOLD_MEMORY: &str = "dd if=/dev/zero bs=100M count=1 2>/dev/null |";

/// Two nodes, of which the second has the label `disk=ssd` and is alone in rack `far`.
fn unlike_nodes() -> Dev {
    let mut cluster = cluster(2);
    cluster.reconfigure("node-2", |config| {
        let mut config: toml::Table = config.parse().unwrap();
        config.extend(toml::toml! { rack = "far" labels = { disk = "ssd" } });
        config.to_string()
    });
    cluster.wait_json("node status node-2", |it| it["rack"] == "far" && it["state"] == "READY");
    cluster
}

#[track_caller]
fn wait_reason(cluster: &Dev, app: u32, reason: &str) {
    wait_until(reason, || cluster.run(&format!("app status {app}")).ok().contains(reason));
}

#[test]
fn constraints_and_preferences_choose_the_node() {
    let cluster = unlike_nodes();
    for (options, node) in [
        ("--tasks 6 --constraint disk", "node-2"),
        ("--tasks 6 --constraint disk=ssd", "node-2"),
        ("--tasks 6 --constraint disk!=ssd", "node-1"),
        ("--tasks 6 --constraint !disk", "node-1"),
        ("--tasks 6 --exclude node-1", "node-2"),
        ("--tasks 6 --strict --rack far", "node-2"),
        ("--tasks 6 --strict --node node-1", "node-1"),
        ("--node node-1", "node-1"),
        ("--node node-2", "node-2"),
        ("--rack far", "node-2"),
    ] {
        let nodes = cluster.sh(&format!("run {options}"), "echo $CLEW_NODE").ok();
        let mut nodes = sorted_lines(&nodes);
        nodes.dedup();
        assert_eq!(nodes, [node], "{options}");
        cluster.wait_json("cluster status", |status| status["containers"] == 0);
    }
    cluster.sh("run --constraint disk=tape", "true").fails(125, &["no node meets", "`disk=tape`"]);
    cluster.sh("run --strict", "true").fails(125, &["must name a node or a rack"]);
}

#[test]
fn a_constraint_waits_for_its_node_and_says_why_while_a_preference_gives_way() {
    let cluster = unlike_nodes();
    cluster.sh("run --detach --tasks 3 --constraint disk=ssd", UNTIL_GO).ok();
    let why = "Why 1 container is waiting (512 MiB, 1 CPU)\n  \
               1 of 2 nodes: labels do not meet `disk=ssd`\n  \
               1 of 2 nodes: too little free CPU (at most 0 CPUs)\n";
    wait_reason(&cluster, 1, why);
    assert_eq!(cluster.sh("run --node node-2", "echo $CLEW_NODE").ok(), "node-1\n");
    cluster.write("go", "");
    cluster.run("app wait 1").ok();
}

#[test]
fn a_gang_starts_whole_or_not_at_all() {
    let cluster = cluster(2);
    cluster.sh("run --gang --tasks 5", "true").fails(125, &["gang needs 5", "can hold 4"]);
    let mut blocker = cluster.start("run", &format!("echo here; {UNTIL_GO}"));
    blocker.lines(1);

    let barrier = r#"mkdir -p "$0/gang/$CLEW_TASK_INDEX"
        until [ "$(ls "$0/gang" | wc -l)" = 4 ]; do sleep 0.02; done"#;
    let app = cluster.sh("run --detach --gang --tasks 4", barrier).ok();
    let app = app.trim().parse().unwrap();
    wait_reason(&cluster, app, "Why 4 containers are waiting");
    assert_eq!(cluster.json(&format!("app status {app}"))["containers"], 1, "only its master");
    assert!(!cluster.path("gang").exists());
    cluster.write("go", "");
    blocker.wait().ok();
    cluster.run(&format!("app wait {app}")).ok();
}

#[test]
fn units_of_a_named_resource_are_told_to_tasks_and_never_shared() {
    let mut cluster = clew().dev("--node-cpus 8 --node-memory 8G --node-resource gpu=5");
    cluster.sh("run --resource gpu=6", "true").fails(125, &["gpu=6", "gpu=5"]);
    assert_eq!(cluster.sh("run", "echo ${CLEW_GPU-none}").ok(), "none\n");

    // A task fails if another holds one of its units.
    let holding = |work: &str| {
        format!(
            r#"cd "$0"; units=$(echo $CLEW_GPU | tr , ' ')
            mkdir $units || exit 1; echo $units; {work}; rmdir $units"#
        )
    };
    let mut pairs = cluster.start("run --tasks 3 --resource gpu=2", &holding(UNTIL_GO));
    let mut lines = pairs.lines(2);
    lines.sort();
    assert_eq!(lines, ["0 1", "2 3"]);
    wait_reason(&cluster, 2, "1 of 1 node: too few free gpu (at most 1)");

    // A new leader learns from the node which units are taken.
    cluster.stop("resourcemanager-1", nix::sys::signal::Signal::SIGKILL);
    cluster.restart("resourcemanager-1");
    let mut singles = cluster.start("run --tasks 40 --resource gpu=1", &holding("sleep 0.01"));
    assert_eq!(singles.lines(1), ["4"]);
    cluster.write("go", "");
    assert_eq!(pairs.wait().ok().lines().count(), 3);
    assert_eq!(singles.wait().ok().lines().count(), 40);
}

#[test]
fn a_task_may_burst_up_to_its_limit_and_is_counted_at_its_request() {
    let cluster = cluster(1);
    let script = format!("{HOLD_MEMORY} {{ {UNTIL_GO}; }}");
    cluster.sh("run --detach --memory 32M --burst-memory 200M", &script).ok();
    let app = cluster.wait_json("app status 1", |app| {
        let mut containers = app["running"].as_array().unwrap().iter();
        containers.any(|it| it["usage"]["memory_bytes"].as_u64() > Some(100 << 20))
    });
    assert_eq!(app["allocated"]["memory_mib"], 64 + 32);
    cluster.sh("run --memory 32M --burst-memory 64M", &script).fails(137, &["limit 64 MiB"]);
    cluster.write("go", "");
    assert_eq!(cluster.json("app wait 1")["progress"]["retried"], 0);
}

#[test]
fn a_node_short_of_memory_preempts_the_task_that_is_over_its_request() {
    let mut cluster = cluster(1);
    // No machine has this much available, so the node is always short.
    cluster.reconfigure("node-1", |config| {
        config.replace("[containers]\n", "[containers]\nmemory_reserve = \"1000T\"\n")
    });
    let script = format!("{HOLD_MEMORY} {{ head -c 1 >/dev/null; echo full; {UNTIL_GO}; }}");
    let mut within = cluster.start("run --memory 200M --burst-memory 400M", &script);
    within.lines(1);
    let once = format!(r#"mkdir "$0/ran" 2>/dev/null || exit 0; {HOLD_MEMORY} sleep 600"#);
    cluster.sh("run --memory 32M --burst-memory 400M", &once).ok();
    assert_eq!(cluster.json("app status 2")["progress"]["retried"], 1);
    cluster.write("go", "");
    assert_eq!(within.wait().ok(), "full\n");
}
