//! Sharing a cluster through queues, with real processes.

use std::fs;

use clew_test_support::{Dev, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{UNTIL_GO, clew};

const THREE_TO_ONE: &str = r#"queue = [{ name = "heavy", weight = 3 }, { name = "light" }]"#;
/// Tasks so small that CPUs decide the shares.
const RUN: &str = "run --detach --memory 32M";

/// One node.
fn shared(cpus: u32, queues: &str) -> Dev {
    let clew = clew();
    clew.write("queues.toml", queues);
    clew.dev(&format!("--node-cpus {cpus} --node-memory 4G --queues queues.toml"))
}

fn wait_running(cluster: &Dev, app: u32, tasks: u32) -> Value {
    cluster.wait_json(&format!("app status {app}"), |app| app["progress"]["running"] == tasks)
}

fn wait_holding(cluster: &Dev, queue: &str, cpus: u32) {
    cluster
        .wait_json(&format!("queue status {queue}"), |it| it["used"]["cpu_millis"] == cpus * 1000);
}

/// When each task that has written to the file began and ended, by its own clock.
fn spans(cluster: &Dev, file: &str) -> Vec<(f64, f64)> {
    let text = fs::read_to_string(cluster.path(file)).unwrap_or_default();
    let span = |line: &str| {
        let (start, end) = line.strip_suffix('\n')?.split_once(' ').unwrap();
        Some((start.parse().unwrap(), end.parse().unwrap()))
    };
    text.split_inclusive('\n').filter_map(span).collect()
}

#[test]
fn a_late_job_takes_its_share_between_tasks_and_weights_divide_the_running_time() {
    let cluster = shared(8, THREE_TO_ONE);
    for (queue, cpus) in [("light", 8), ("heavy", 6)] {
        let timed =
            format!(r#"a=$(date +%s.%N); sleep 0.4; echo $a $(date +%s.%N) >> "$0/{queue}""#);
        cluster.sh(&format!("{RUN} --queue {queue} --tasks 100000"), &timed).ok();
        wait_holding(&cluster, queue, cpus);
    }
    // From when each of the late job's containers has run a task, and for at least 20 tasks of the
    // other. A busy machine adds gaps between tasks, which take longer to even out.
    let from = wait_for("six tasks", || spans(&cluster, "heavy").get(5).map(|span| span.1));
    let ratio = wait_for("running times within 5% of 3 to 1", || {
        let [heavy, light] = ["heavy", "light"].map(|queue| spans(&cluster, queue));
        // Whatever began before this has ended, and so is in its file.
        let until = heavy.iter().nth_back(12)?.0.min(light.iter().nth_back(4)?.0);
        light.iter().filter(|span| span.0 > from && span.1 < until).nth(20)?;
        let within = |&(start, end): &(f64, f64)| (end.min(until) - start.max(from)).max(0.0);
        let [heavy, light] = [heavy, light].map(|spans| spans.iter().map(within).sum::<f64>());
        Some(heavy / light).filter(|ratio| (2.85..=3.15).contains(ratio))
    });
    println!("running time: {ratio:.3} to 1");
    wait_holding(&cluster, "heavy", 6);
    assert_eq!(cluster.json("app status 1")["progress"]["retried"], 0, "no task was cut short");
}

#[test]
fn long_tasks_are_preempted_after_notice_and_run_again_with_no_retries() {
    let queues = r#"
        preemption_grace = "2s"
        queue = [{ name = "owner", guarantee = { cpus = 2 } }, { name = "borrower" }]"#;
    let cluster = shared(4, queues);
    let script = format!(r#"echo $CLEW_TASK_INDEX >> "$0/starts"; {UNTIL_GO}"#);
    cluster.sh(&format!("{RUN} --queue borrower --tasks 4 --retries 0"), &script).ok();
    let starts = || fs::read_to_string(cluster.path("starts")).unwrap_or_default().lines().count();
    wait_until("four tasks", || starts() == 4);

    let asked = std::time::Instant::now();
    cluster.sh(&format!("{RUN} --queue owner --tasks 3"), UNTIL_GO).ok();
    wait_running(&cluster, 2, 2);
    assert!(asked.elapsed().as_secs() >= 2, "the grace period was cut short");
    // The third task is beyond the guarantee, so nothing is killed for it.
    wait_running(&cluster, 1, 2);
    assert!(cluster.run("app status 1").ok().contains("preempt"));

    cluster.write("go", "");
    cluster.run("app wait 2").ok();
    let progress = &cluster.json("app wait 1")["progress"];
    assert_eq!((&progress["succeeded"], starts()), (&4.into(), 6));
}

#[test]
fn a_reload_changes_nothing_on_error_and_outlives_the_resourcemanager() {
    let mut cluster = shared(2, THREE_TO_ONE);
    cluster.sh(&format!("{RUN} --queue light"), UNTIL_GO).ok();
    wait_running(&cluster, 1, 1);
    let before = cluster.run("queue list").ok();
    for (text, why) in [
        (
            "[[queue]]\nname = 'light'\nwieght = 2",
            "line 3: unknown key `wieght`; did you mean `weight`?",
        ),
        ("queue = [{ name = 'heavy' }]", "root.light"),
        ("queue = [{ name = 'light.part' }]", "root.light"),
    ] {
        cluster.write("new.toml", text);
        cluster.run("queue reload new.toml").fails(1, &["the queues are unchanged", why]);
        assert_eq!(cluster.run("queue list").ok(), before);
    }

    cluster.write(
        "new.toml",
        "\u{feff}[[queue]]\r\nname = 'light'\r\nweight = 7\r\n[[queue]]\r\nname = 'new'",
    );
    cluster.run("queue reload --check new.toml").ok();
    assert_eq!(cluster.run("queue list").ok(), before);
    cluster.run("queue reload new.toml").ok();
    cluster.stop("resourcemanager-1", Signal::SIGKILL);
    cluster.restart("resourcemanager-1");
    assert_eq!(cluster.json("queue status light")["weight"], 7.0);
    cluster.sh("run --queue heavy", "true").fails(125, &["there is no queue \"heavy\""]);
    cluster.sh("run --queue new", "true").ok();
    cluster.write("go", "");
    cluster.run("app wait 1").ok();
}

#[test]
fn a_file_is_checked_without_a_cluster() {
    let clew = clew();
    clew.write("bad.toml", "[[queue]]\nname = 'a'\nguarantee = '60%'\nmaximum = '50%'");
    clew.run("queue reload --check bad.toml")
        .fails(1, &["bad.toml", "line 1", "more than its maximum"]);
}

#[test]
fn an_imported_file_runs_a_cluster() {
    let cluster = shared(10, "");
    cluster
        .write("yarn.xml", include_str!("../../rm/scheduler/tests/import/capacity-scheduler.xml"));
    let imported = cluster.run("queue import yarn.xml").fails(0, &["root.prod.etl: left out"]);
    cluster.write("imported.toml", imported.stdout);
    cluster.run("queue reload imported.toml").ok();
    assert_eq!(cluster.json("queue status etl")["guarantee"]["cpu_millis"], 4500);
    cluster
        .sh("run --queue etl --cpus 5", "true")
        .fails(125, &["allows 16 GiB, 4 CPUs per container"]);
    cluster.sh("run --queue serving", "true").fails(125, &["root.prod.serving is closed"]);
    cluster.sh("run", "true").ok();
    assert_eq!(cluster.json("app status 1")["queue"], "root.home");
    cluster
        .run("queue import imported.toml")
        .fails(1, &["cannot import imported.toml", "does not begin as XML"]);
}

#[test]
fn a_moved_app_keeps_its_tasks_and_gets_the_room_of_its_new_queue() {
    let queues = r#"queue = [{ name = "small", maximum = { cpus = 1 } }, { name = "large" }]"#;
    let mut cluster = shared(4, queues);
    cluster.sh(&format!("{RUN} --queue small --tasks 3"), UNTIL_GO).ok();
    wait_running(&cluster, 1, 1);
    let why = "Why 2 containers are waiting (32 MiB, 1 CPU each)\n  \
               queue root.small holds 96 MiB, 1 CPU of its maximum of 1 CPU\n";
    let status = cluster.run("app status 1").ok();
    assert!(status.contains(why), "{status}");
    assert_eq!(
        cluster.run("queue status small").ok(),
        "Queue      root.small, weight 1\n\
         Guarantee  0 B, 0 CPUs\n\
         Maximum    4 GiB, 1 CPU\n\
         Share      53 MiB, 1 CPU\n\
         Use        96 MiB, 1 CPU, in 2 containers\n\
         Masters    64 MiB, 0 CPUs\n\
         Demand     160 MiB, 3 CPUs, with 2 containers waiting\n\
         Apps       1 running, 0 waiting\n"
    );

    cluster.run("app move 1 lagre").fails(1, &["did you mean root.large?"]);
    cluster.run("app move 1 large").ok();
    wait_running(&cluster, 1, 3);
    wait_holding(&cluster, "small", 0);
    cluster.stop("resourcemanager-1", Signal::SIGKILL);
    cluster.restart("resourcemanager-1");
    wait_holding(&cluster, "large", 3);
    cluster.write("go", "");
    assert_eq!(cluster.json("app wait 1")["progress"]["retried"], 0);
}

#[test]
fn a_raised_priority_puts_a_waiting_app_first() {
    let cluster = shared(2, r#"queue = [{ name = "default", max_running_apps = 1 }]"#);
    for _ in 1..=3 {
        cluster.sh(RUN, &format!(r#"echo $CLEW_APP >> "$0/order"; {UNTIL_GO}"#)).ok();
    }
    let status = cluster.run("app status 3").ok();
    assert!(status.contains("root.default runs its limit of 1 app; app 2 starts next"), "{status}");
    cluster.run("app priority 3 5").ok();
    cluster.write("go", "");
    cluster.run("app wait 2").ok();
    assert_eq!(fs::read_to_string(cluster.path("order")).unwrap(), "1\n3\n2\n");
}

#[test]
fn a_raised_priority_takes_the_room_of_a_running_app() {
    let cluster = shared(2, "");
    for _ in 1..=2 {
        cluster.sh(&format!("{RUN} --tasks 100000"), "sleep 0.1").ok();
    }
    let wait_cpus = |cpus: u32| {
        cluster.wait_json("app status 2", |app| app["allocated"]["cpu_millis"] == cpus * 1000)
    };
    wait_cpus(1);
    cluster.run("app priority 2 1").ok();
    assert_eq!(wait_cpus(2)["priority"], 1);
}
