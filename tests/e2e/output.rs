//! What tasks print reaches the user whole.

use std::{
    io::{self, Read},
    process::{Command, Stdio},
};

use clew_test_support::{Running, wait_until};

use crate::{assert_each_once, clew, cluster, sorted_lines};

#[test]
fn bytes_pass_unchanged_and_streams_stay_apart() {
    let output = clew()
        .command("run --local --quiet", Some(r"printf '\377\0\r'; printf err >&2"))
        .output()
        .unwrap();
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"\xff\0\r"[..], &b"err"[..]));
}

#[test]
fn lines_of_tasks_that_run_together_do_not_mix() {
    let script = "for n in 1 2 3 4 5; do printf $CLEW_TASK_INDEX; sleep 0.01; done; echo";
    let output = clew().sh("run --local --tasks 3 --cpus 0.1 --label", script).ok();
    assert_eq!(sorted_lines(&output), ["0: 00000", "1: 11111", "2: 22222"]);
}

#[test]
fn logs_stay_readable_after_the_app_has_ended() {
    let cluster = cluster(3);
    cluster.sh("run --tasks 500", "echo $CLEW_TASK_INDEX").ok();
    assert_each_once(&cluster.run("logs 1").ok(), 500);
    assert_eq!(cluster.run("logs 1 --task 321").ok(), "321\n");
}

#[test]
fn a_slow_reader_loses_nothing_past_the_log_cap() {
    let mut cluster = cluster(1);
    cluster
        .reconfigure("node-1", |config| config.replace(r#"log_cap = "64M""#, r#"log_cap = "1M""#));
    let mut run = cluster
        .command("run -- seq 8000000", None)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // Nothing is read until the task has been running, held up, for long enough to be measured.
    cluster.wait_json("app status 1", |app| {
        app["running"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["master"] == false && it["usage"].is_object())
    });
    let output = io::read_to_string(run.stdout.take().unwrap()).unwrap();
    assert!(run.wait().unwrap().success());
    assert!(output.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=8_000_000));
}

#[test]
fn an_unfollowed_log_keeps_its_tail_and_marks_the_cut() {
    let mut cluster = cluster(1);
    cluster
        .reconfigure("node-1", |config| config.replace(r#"log_cap = "64M""#, r#"log_cap = "1M""#));
    cluster.run("run --detach -- seq 3000000").ok();
    cluster.run("app wait 1").ok();
    let logs = cluster.run("logs 1").fails(1, &["some output of task 0 is missing"]).stdout;
    // What is on its way when the task ends, a pipeful and a record, is kept beyond the cap.
    let kept = 3 << 18..=(1 << 20) + (128 << 10);
    assert!(logs.ends_with("\n3000000\n") && kept.contains(&logs.len()), "{}", logs.len());
}

#[test]
fn a_reader_that_leaves_ends_the_app() {
    let cluster = cluster(1);
    let mut run = cluster
        .command("run -- yes", None)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    run.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(141));
    assert_eq!(cluster.json("app status 1")["state"], "KILLED");
}

#[test]
fn an_array_shows_a_progress_bar_on_a_terminal() {
    let cluster = cluster(1);
    let line = format!(
        "stty cols 100; {} run --tasks 3 -- sh -c 'sleep $((CLEW_TASK_INDEX / 2 * 600))'",
        cluster.binary.display()
    );
    let mut script = Command::new("script");
    script
        .args(["-qefc", &line, "/dev/null"])
        .env("TERM", "xterm")
        .env("CLEW_CONFIG", cluster.path("dev/client.toml"));
    let terminal = Running::start(&mut script);
    wait_until("the bar", || terminal.stdout().contains("2/3 tasks, 1 running, 0 failed"));
    cluster.run("app kill 1").ok();
    assert_eq!(terminal.wait().code, 143);
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let cluster = cluster(1);
    let ran = cluster.sh("run", r"printf '\033[2Jwiped' >&2; exit 1");
    assert!(ran.stderr.contains(r"| \u{1b}[2Jwiped"), "{ran:?}");
    assert!(!cluster.run("app status 1").ok().contains('\x1b'));
}
