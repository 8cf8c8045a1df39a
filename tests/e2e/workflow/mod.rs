//! `clew workflow`.

mod mapreduce;
mod refusals;
mod resume;

use std::{fs, os::unix::fs::PermissionsExt};

use clew_test_support::{Clew, Dev, Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::{assert_each_once, clew, cluster, sorted_lines};

/// In a step's line, NOTE notes in a file that it ran, and AWAIT NAME blocks until a file is made.
fn write_flow(clew: &Clew, text: &str) {
    let text = (text.replace("NOTE", r#"echo $CLEW_STEP >> "$HERE/ran""#))
        .replace("AWAIT", r#"f() { while [ ! -e "$HERE/$1" ]; do sleep 0.02; done; }; f"#)
        .replace("$HERE", "$CLEW_WORKFLOW_DIR");
    clew.write("flow.toml", text);
}

fn start(clew: &Clew, options: &str) -> Running {
    Running::start(&mut clew.command(&format!("workflow run flow.toml {options}"), None))
}

/// The steps that have run since this was last called.
fn ran(clew: &Clew) -> Vec<String> {
    let text = fs::read_to_string(clew.path("ran")).unwrap_or_default();
    fs::remove_file(clew.path("ran")).ok();
    text.lines().map(str::to_owned).collect()
}

fn step<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut steps = status["progress"]["steps"].as_array().into_iter().flatten();
    steps.find(|step| step["name"] == name).unwrap_or(&Value::Null)
}

fn kill_master(cluster: &Dev) {
    let master = cluster.master_pid(1);
    signal(master, SIGKILL);
    wait_until("the master to die", || !is_alive(master));
}

#[test]
fn steps_wait_for_their_needs_and_the_rest_run_side_by_side() {
    let cluster = cluster(2);
    // Neither side can end unless the other runs.
    write_flow(
        &cluster,
        r#"
        name = "diamond"
        [steps.last]
        needs = ["left", "right"]
        run = 'NOTE'
        [steps.left]
        needs = "first"
        run = 'touch "$HERE/left"; AWAIT right; echo left $CLEW_TASK_INDEX'
        [steps.right]
        needs = "first"
        tasks = 2
        run = 'touch "$HERE/right"; AWAIT left; AWAIT go; echo right $CLEW_TASK_INDEX'
        [steps.first]
        run = 'NOTE; echo first'
        "#,
    );
    let run = start(&cluster, "--label");
    let status = cluster.wait_json("app status 1", |it| step(it, "left")["state"] == "SUCCEEDED");
    let steps = status["progress"]["steps"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(steps.map(|it| json!([
            it["name"],
            it["state"],
            it["needs"],
            it["tasks"]
        ]))),
        json!([
            ["first", "SUCCEEDED", [], 1],
            ["left", "SUCCEEDED", [0], 1],
            ["right", "RUNNING", [0], 2],
            ["last", "WAITING", [1, 2], 1],
        ])
    );
    let shown = cluster.run("app status 1").ok();
    for phrase in ["(diamond)", "1 running, 2 succeeded, 1 waiting", "0/2 tasks", "it needs right"]
    {
        assert!(shown.contains(phrase), "{shown}");
    }
    assert_eq!(ran(&cluster), ["first"]);

    cluster.write("go", "");
    let lines = ["first/0: first", "left/0: left 0", "right/0: right 0", "right/1: right 1"];
    assert_eq!(sorted_lines(&run.wait().ok()), lines);
    assert_eq!(ran(&cluster), ["last"]);
    assert_eq!(sorted_lines(&cluster.run("logs 1 --label").ok()), lines);
    assert_eq!(sorted_lines(&cluster.run("logs 1 --step right").ok()), ["right 0", "right 1"]);
    assert_eq!(cluster.run("logs 1 --step right --task 1").ok(), "right 1\n");
    cluster.run("logs 1 --step rihgt").fails(1, &["did you mean right?"]);
    cluster.run("logs 1 --step right --task 2").fails(1, &["step right has 2 tasks"]);
    let listed = cluster.json("app list");
    assert_eq!(
        (listed.as_array().unwrap().len(), &listed[0]["progress"]["steps"]),
        (1, &json!([]))
    );
}

#[test]
fn a_failed_step_stops_what_needs_it_and_nothing_else() {
    let cluster = cluster(1);
    write_flow(
        &cluster,
        r#"
        [steps.bad]
        run = 'NOTE; echo no such table >&2; exit 7'
        retries = 1
        [steps.child]
        needs = ["bad", "slow"]
        run = 'NOTE'
        [steps.grandchild]
        needs = "child"
        run = 'NOTE'
        [steps.slow]
        run = 'AWAIT go'
        [steps.other]
        needs = "slow"
        run = 'NOTE'
        "#,
    );
    let run = start(&cluster, "");
    let status = cluster.wait_json("app status 1", |it| step(it, "bad")["state"] == "FAILED");
    assert_eq!(step(&status, "bad")["message"], "it exited with code 7");
    assert_eq!(step(&status, "grandchild")["message"], "it needs child");
    cluster.write("go", "");
    run.wait().fails(
        7,
        &[
            "1 of 5 steps failed, which stopped 2",
            "step bad on node-1 exited with code 7 (tried 2 times)",
            "| no such table",
        ],
    );
    assert_eq!(ran(&cluster), ["bad", "bad", "other"]);
}

#[test]
fn a_step_takes_the_options_of_run_and_paths_from_the_files_folder() {
    let clew = clew();
    fs::create_dir(clew.path("etl")).unwrap();
    clew.write("etl/data", "own ");
    clew.write("common", "common ");
    clew.write("etl/show", "#!/bin/sh\ncat data common; echo $A $B $C \"$1\"");
    fs::set_permissions(clew.path("etl/show"), fs::Permissions::from_mode(0o755)).unwrap();
    let text = r#"
        [defaults]
        env = { A = "default", B = "default" }
        timeout = "50ms"
        reducers = 3
        [steps.argv]
        run = ["./show", "$A; *"]
        env = ["B=own"]
        file = "data"
        timeout = "10m"
        [steps.bare]
        needs = "argv"
        run = 'echo $B; ls'
        timeout = "10m"
        [steps.late]
        needs = "bare"
        run = "sleep 600"
        fail-fast = true
        "#;
    // As Notepad saves it.
    clew.write("etl/flow.toml", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    let ran = clew.run("workflow run --local etl/flow.toml --env C=line --file common");
    let stdout = ran.fails(124, &["step late", "timed out after 50ms"]).stdout;
    assert_eq!(sorted_lines(&stdout), ["common", "default", "own common default own line $A; *"]);
}

#[test]
fn a_new_master_repeats_no_step_of_a_long_chain_or_a_wide_fan() {
    let (cluster, each) = (cluster(2), 600);
    let steps = (0..2 * each).map(|number| {
        let needs =
            if (1..each).contains(&number) { format!("'s{}'", number - 1) } else { "".into() };
        // The chain cannot end before the last master has been killed.
        let wait = if number == each - 1 { "AWAIT go;" } else { "" };
        format!("[steps.s{number}]\nneeds = [{needs}]\nrun = '{wait} NOTE; echo {number}'\n")
    });
    write_flow(&cluster, &steps.collect::<String>());
    let mut run = start(&cluster, "");
    for printed in [200, 800] {
        run.lines(printed);
        kill_master(&cluster);
    }
    cluster.write("go", "");
    assert_each_once(&run.wait().ok(), 2 * each);
    let order = ran(&cluster).join("\n").replace('s', "");
    assert_each_once(&order, 2 * each);
    assert!(order.lines().map(|it| it.parse::<u64>().unwrap()).filter(|&it| it < each).is_sorted());

    let progress = &cluster.json("app status 1")["progress"];
    assert_eq!(progress["step_counts"], json!({ "succeeded": 2 * each }));
    assert_eq!(progress["steps"].as_array().unwrap().len(), 200);
    cluster.run("logs 1 --step s900").fails(1, &["lists 200 of its 1200 steps"]);
    assert_eq!(cluster.run("logs 1 --step 900").ok(), "900\n");
}
