//! Tasks that fail, hang and straggle, and the loss of masters and nodes.

use std::{fs, os::unix::fs::PermissionsExt};

use clew_test_support::{Clew, Running, signal, wait_until};
use nix::sys::signal::Signal::{SIGINT, SIGKILL};

use crate::{Jobs, cluster, numbers, sorted, until};

/// Shell code that adds a line to a file in the scratch directory.
fn log(file: &str, words: &str) -> String {
    format!(r#"echo {words} >> "$HERE/{file}""#)
}

fn read(clew: &Clew, file: &str) -> String {
    fs::read_to_string(clew.path(file)).unwrap_or_default()
}

fn wait_for_lines(clew: &Clew, file: &str, count: usize) {
    wait_until(file, || read(clew, file).lines().count() >= count);
}

#[test]
fn a_command_that_stops_reading_succeeds_or_fails_by_its_exit_code() {
    let cluster = cluster(1);
    cluster.write("in", numbers(500_000));
    cluster.mapreduce("--input in --output a", "head -n 2", "").ok();
    assert_eq!(cluster.text("a"), "0\n1\n");
    cluster.mapreduce("--input in --output b", "", "head -n 1").ok();
    assert_eq!(cluster.text("b"), "0\n");

    let ran =
        cluster.mapreduce("-q --input in --output c", "read n; echo bad row $n >&2; exit 3", "");
    let ran = ran.fails(3, &["map 0 failed", "bad row 0", "/in, bytes 0 to 3388890"]);
    assert!(!ran.stderr.to_lowercase().contains("broken pipe") && !cluster.path("c").exists());
}

#[test]
fn one_key_of_several_times_the_reducers_memory_is_streamed() {
    let cluster = cluster(2);
    let row =
        |n: u32| format!("{}\t{:1000}\n", if n.is_multiple_of(10) { n % 7 + 1 } else { 0 }, "");
    cluster.write("in", String::from_iter((0..220_000).map(row)));
    let words = "--input in --output out --reducers 2 --memory 64M --split-size 30M";
    cluster.mapreduce(words, "", "cut -f1 | uniq -c").fails(0, &["Input records by reducer"]);
    assert!(cluster.text("out").contains(" 198000 0\n"));
    let counters = cluster.counters(1);
    let of = |part| counters[&format!("Input records by reducer: part-0000{part}")];
    assert!(of(0).max(of(1)) >= 198_000 && of(0) + of(1) == 220_000, "{counters:?}");
    assert_eq!(cluster.json("app status 1")["progress"]["retried"], 0);
}

#[test]
fn of_two_runs_that_end_together_one_is_published() {
    let cluster = cluster(2);
    let mapper = format!(
        r#"read n; seq 50000; [ $n = 0 ] || {{ {}; {}; }}; echo $mapreduce_task_attempt_id"#,
        log("stuck", "$CLEW_NODE"),
        until("go"),
    );
    let job = Running::start(&mut cluster.job("--maps 2 --reducers 0 --output out", &mapper, ""));
    wait_for_lines(&cluster, "stuck", 2);
    assert_eq!(sorted(&read(&cluster, "stuck")), "node-1\nnode-2\n");
    assert!(!cluster.path("out/_SUCCESS").exists() && !cluster.path("out/part-00001").exists());
    cluster.write("go", "");
    job.wait().ok();

    let text = cluster.text("out");
    assert_eq!((text.lines().count(), text.matches("attempt_").count()), (100_002, 2));
    let counters = cluster.counters(1);
    assert_eq!((counters["Job: speculative runs"], counters["Maps: output records"]), (1, 100_002));
}

#[test]
fn a_run_that_is_killed_while_it_writes_leaves_nothing() {
    let cluster = cluster(1);
    cluster.write("in", "whole\n");
    let reducer = r#"if mkdir "$HERE/once"; then seq 500000; kill -9 $PPID; else cat; fi"#;
    cluster.mapreduce("--input in --output out", "", reducer).fails(0, &["running it again"]);
    assert_eq!(cluster.text("out"), "whole\n");
}

#[test]
fn reducers_that_hold_all_the_room_give_way_to_lost_maps() {
    let cluster = cluster(2);
    let text = numbers(2000);
    cluster.write("in", &text);
    let mapper = format!("{}; {}; cat", log("maps", "$CLEW_NODE"), until("map"));
    let reducer = format!("{}; {}; cat", log("reducers", "x"), until("reduce"));
    let words = "--input in --output out --split-size 1K --reducers 8";
    let job = Running::start(&mut cluster.job(words, &mapper, &reducer));
    wait_for_lines(&cluster, "maps", 4);
    cluster.write("map", "");
    wait_for_lines(&cluster, "reducers", 4);

    let home = fs::read_link(format!("/proc/{}/cwd", cluster.master_pid(1))).unwrap();
    let other = if home.starts_with(cluster.home("node-1")) { "node-2" } else { "node-1" };
    cluster.stop(other, SIGKILL);
    cluster.write("reduce", "");
    job.wait().fails(0, &[&format!("on {other} is lost")]);
    assert!(sorted(&cluster.text("out")) == sorted(&text));
    assert_eq!(cluster.counters(1)["Maps: input records"], 2000);
}

#[test]
fn a_maps_output_outlives_its_agent_and_its_master_but_not_its_app() {
    let mut cluster = cluster(1);
    let mapper = format!("{}; cat", log("maps", "x"));
    let reducer = format!("{}; {}; cat", log("reducers", "x"), until("go"));
    let job = Running::start(&mut cluster.job("--maps 5 --output out", &mapper, &reducer));
    wait_for_lines(&cluster, "reducers", 1);
    cluster.wait_json("app status 1", |app| app["progress"]["succeeded"] == 5);
    cluster.stop("node-1", SIGKILL);
    cluster.restart("node-1");
    signal(cluster.master_pid(1), SIGKILL);
    wait_for_lines(&cluster, "reducers", 2);
    cluster.write("go", "");
    job.wait().ok();
    assert_eq!((cluster.text("out"), read(&cluster, "maps")), (numbers(5), "x\n".repeat(5)));
    wait_until("the kept files to go", || kept_files(&cluster).is_empty());
}

#[test]
fn damaged_output_of_a_map_is_made_again() {
    let cluster = cluster(1);
    let mapper = format!("read n; [ $n = 0 ] || {{ {}; }}; echo $n", until("go"));
    let words = "--maps 2 --output out -D mapreduce.map.speculative=false";
    let job = Running::start(&mut cluster.job(words, &mapper, ""));
    wait_until("a kept file", || kept_files(&cluster).len() == 1);
    let file = kept_files(&cluster).remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes[10] ^= 1;
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(file, bytes).unwrap();
    cluster.write("go", "");
    job.wait().fails(0, &["1 map on node-1 is lost"]);
    assert_eq!(cluster.text("out"), numbers(2));
}

#[test]
fn a_job_whose_parts_have_been_removed_does_not_succeed() {
    let cluster = cluster(1);
    let mapper = format!("read n; [ $n = 0 ] || {{ {}; }}", until("go"));
    let job = Running::start(&mut cluster.job("--maps 2 --reducers 0 --output out", &mapper, ""));
    wait_until("a part", || cluster.path("out/part-00000").exists());
    fs::remove_file(cluster.path("out/part-00000")).unwrap();
    cluster.write("go", "");
    job.wait().fails(1, &["only 1 of its 2 parts are left"]);
    assert!(!cluster.path("out").exists());
}

#[test]
fn a_job_leaves_alone_a_folder_that_another_has_made_anew() {
    for kill_master in [false, true] {
        let cluster = cluster(2);
        let start = |name| {
            let mapper = format!("{}; {}; echo {name}", log("began", "x"), until(name));
            Running::start(&mut cluster.job("--maps 1 --reducers 0 --output out", &mapper, ""))
        };
        let old = start("old");
        wait_for_lines(&cluster, "began", 1);
        fs::remove_dir_all(cluster.path("out")).unwrap();
        let new = start("new");
        wait_for_lines(&cluster, "began", 2);
        if kill_master {
            signal(cluster.master_pid(1), SIGKILL);
        } else {
            cluster.write("old", "");
        }
        old.wait().fails(1, &["/out"]);
        cluster.write("new", "");
        new.wait().ok();
        assert_eq!(cluster.text("out"), "new\n");
    }
}

#[test]
fn a_slow_combiner_that_writes_does_not_time_out() {
    let cluster = cluster(1);
    cluster.write("slow", "#!/bin/sh\nfor n in $(seq 30); do echo x; sleep 0.1; done");
    let words = "--maps 1 --output out --combiner ./slow --timeout 2s";
    cluster.mapreduce(words, "", "wc -l").ok();
    assert_eq!(cluster.text("out"), "30\n");
}

fn kept_files(clew: &Clew) -> Vec<String> {
    let mut find = std::process::Command::new("find");
    find.arg(clew.path("dev")).args(["-type", "f", "-path", "*/kept/*"]);
    Running::start(&mut find).wait().stdout.lines().map(str::to_owned).collect()
}

#[test]
fn a_task_is_tried_four_times_on_different_nodes() {
    let cluster = cluster(4);
    let mapper = format!("{}; exit 7", log("tries", "$CLEW_NODE"));
    cluster.mapreduce("--maps 1 --output out", &mapper, "").fails(7, &["map 0 failed"]);
    assert_eq!(sorted(&read(&cluster, "tries")), "node-1\nnode-2\nnode-3\nnode-4\n");
}

#[test]
fn a_silent_task_times_out_and_one_that_reports_does_not() {
    let cluster = cluster(1);
    let mapper = r#"mkdir "$HERE/once" && sleep 600
        for n in $(seq 30); do echo reporter:status:at $n >&2; sleep 0.1; done; echo done"#;
    let ran = cluster.mapreduce("--maps 1 --output out --timeout 2s", mapper, "");
    ran.fails(0, &["neither read, wrote nor reported"]);
    assert_eq!(cluster.text("out"), "done\n");
}

#[test]
fn a_status_shows_while_it_runs_and_ctrl_c_leaves_no_folder() {
    let cluster = cluster(1);
    let mapper = "echo some; echo reporter:status:halfway >&2; sleep 600";
    let job = Running::start(&mut cluster.job("--maps 1 --reducers 0 --output out", mapper, ""));
    wait_until("the status", || cluster.run("app status 1").stdout.contains("map 0: halfway"));
    signal(job.pid(), SIGINT);
    job.wait().fails(130, &[]);
    assert!(!cluster.path("out").exists());
}
