//! `clew run`: arguments, exit codes, retries and cancelling.

use std::fs;

use clew_test_support::{Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal;

use crate::{UNTIL_GO, assert_each_once, clew, cluster, sorted_lines};

#[test]
fn the_readme_command_works_with_no_config() {
    let ran = clew().sh("run --local --tasks 4 --memory 64M", "echo task $CLEW_TASK_INDEX");
    assert!(ran.stderr.contains("limits enforced by"), "{ran:?}");
    assert_eq!(sorted_lines(&ran.ok()), ["task 0", "task 1", "task 2", "task 3"]);
}

#[test]
fn arguments_reach_the_program_untouched() {
    let clew = clew();
    let mut command = clew.command("run --local -- printf [%s]", None);
    command.args(["$HOME", "a b", "", "*", "--tasks", "'\n"]);
    assert_eq!(Running::start(&mut command).wait().ok(), "[$HOME][a b][][*][--tasks]['\n]");
}

#[test]
fn a_task_gets_only_the_variables_that_it_is_given() {
    let clew = clew();
    let mut command = clew.command("run --local --env SET=a=b --env PASSED -- env", None);
    let listing = Running::start(command.env("PASSED", "on").env("PRIVATE", "secret")).wait().ok();
    let names: Vec<_> =
        sorted_lines(&listing).iter().map(|line| line.split('=').next().unwrap()).collect();
    let expected = "CLEW_APP CLEW_CONTAINER CLEW_NODE CLEW_TASK_INDEX HOME LOGNAME PASSED PATH PWD SET TMPDIR USER";
    assert_eq!(names.join(" "), expected);
    assert!(listing.contains("SET=a=b\n") && listing.contains("PASSED=on\n"));
}

#[test]
fn a_failure_gives_its_code_cause_node_and_last_words() {
    let cluster = cluster(1);
    cluster
        .sh("run", "echo oops >&2; exit 3")
        .fails(3, &["task 0 on node-1 exited with code 3", "| oops"]);
    cluster.sh("run", "kill -SEGV $$").fails(139, &["was killed by SIGSEGV"]);
    cluster.run("run --timeout 200ms -- sleep 600").fails(124, &["timed out after 200ms"]);
    cluster
        .run("run --tasks 1000 -- no-such-program")
        .fails(127, &["could not start", "no-such-program"]);
    assert!(cluster.run("app status 1").ok().contains("| oops"));
    cluster.run("app wait 1").fails(3, &["exited with code 3"]);
}

#[test]
fn the_rest_of_an_array_goes_on_and_the_first_failure_gives_the_code() {
    let (cluster, script) = (
        cluster(1),
        "echo $CLEW_TASK_INDEX; case $CLEW_TASK_INDEX in 2) exit 7;; 4) exit 8;; esac",
    );
    let ran = cluster.sh("run --tasks 6 --parallel 1", script).fails(7, &["2 of 6 tasks failed"]);
    assert_each_once(&ran.stdout, 6);
    let script = format!("[ $CLEW_TASK_INDEX = 1 ] && exit 7; {UNTIL_GO}");
    cluster.sh("run --tasks 6 --fail-fast", &script).fails(7, &["5 others did not finish"]);
}

#[test]
fn a_task_is_retried_only_when_asked_and_then_on_other_nodes() {
    let cluster = cluster(3);
    assert_eq!(
        cluster.sh("run", "echo $CLEW_NODE; exit 1").fails(1, &[]).stdout.lines().count(),
        1
    );
    let ran = cluster
        .sh("run --retries 2", "echo $CLEW_NODE; exit 1")
        .fails(1, &["running it again", "tried 3 times"]);
    assert_eq!(sorted_lines(&ran.stdout), ["node-1", "node-2", "node-3"]);
}

#[test]
fn a_lone_node_retries_its_own_tasks() {
    let script = r#"mkdir "$0/$CLEW_TASK_INDEX" 2>/dev/null && exit 1; echo $CLEW_TASK_INDEX"#;
    assert_each_once(&clew().sh("run --local --tasks 50 --retries 1", script).ok(), 50);
}

#[test]
fn a_node_that_fails_every_launch_is_avoided() {
    let cluster = cluster(3);
    let work = cluster.home("node-2").join("work");
    fs::remove_dir_all(&work).unwrap();
    fs::write(&work, "not a directory").unwrap();

    let ran = cluster.sh("run --tasks 200", "echo $CLEW_TASK_INDEX");
    assert!(ran.stderr.contains("node-2"), "{}", ran.stderr);
    assert_each_once(&ran.ok(), 200);
}

#[test]
fn ctrl_c_cancels_the_app_and_waits_for_its_last_words() {
    let cluster = cluster(1);
    let mut run = cluster.start("run", &format!("trap 'echo bye; exit' TERM; echo $$; {UNTIL_GO}"));
    let task = run.lines(1)[0].parse().unwrap();
    signal(run.pid(), Signal::SIGINT);
    assert!(run.wait().fails(130, &["cancelling app 1"]).stdout.ends_with("bye\n"));
    assert!(!is_alive(task));
    assert_eq!(cluster.json("app status 1")["state"], "KILLED");
}

#[test]
fn a_killed_local_run_leaves_no_process_behind() {
    let clew = clew();
    let mut command =
        clew.command("run --local", Some(&format!("echo $$; echo $PPID; {UNTIL_GO}")));
    let mut run = Running::start(command.env("TMPDIR", clew.scratch.path()));
    let pids = run.lines(2);
    signal(run.pid(), Signal::SIGKILL);
    wait_until("the task and its launcher to end", || {
        pids.iter().all(|pid| !is_alive(pid.parse().unwrap()))
    });
}

#[test]
fn a_detached_app_can_be_listed_followed_and_killed() {
    let cluster = cluster(1);
    assert_eq!(
        cluster
            .sh("run --detach --name first", &format!("echo before; {UNTIL_GO}; echo after"))
            .ok(),
        "1\n"
    );
    assert_eq!(cluster.run("run --detach -- sleep 600").ok(), "2\n");
    let mut logs = Running::start(&mut cluster.command("logs 1 --follow", None));
    assert_eq!(logs.lines(1), ["before"]);
    cluster.run("app kill 2").ok();
    cluster.run("app wait 2").fails(143, &["was killed"]);
    cluster.write("go", "");
    assert_eq!(logs.wait().ok(), "before\nafter\n");
    cluster.run("app wait 1").ok();

    let apps = cluster.json("app list");
    let seen: Vec<_> = apps
        .as_array()
        .unwrap()
        .iter()
        .map(|app| format!("{} {}", app["name"], app["state"]))
        .collect();
    assert_eq!(seen, [r#""sleep 600" "KILLED""#, r#""first" "SUCCEEDED""#]);
    assert_eq!(cluster.json("app list --state killed").as_array().unwrap().len(), 1);
}

#[test]
fn tasks_queued_behind_a_long_one_run_elsewhere() {
    let cluster = cluster(1);
    let script =
        format!("if [ $CLEW_TASK_INDEX = 100 ]; then {UNTIL_GO}; fi; echo $CLEW_TASK_INDEX");
    let mut run = cluster.start("run --tasks 300", &script);
    run.lines(299);
    cluster.write("go", "");
    assert_each_once(&run.wait().ok(), 300);
}

#[test]
fn a_waiting_app_says_why() {
    let cluster = cluster(1);
    let mut first = cluster.start("run --cpus 2", &format!("echo; {UNTIL_GO}"));
    first.lines(1);
    let second = cluster.start("run", "true");
    wait_until("a reason", || {
        second.stderr().contains("Why 1 container is waiting (512 MiB, 1 CPU)")
    });
    cluster.write("go", "");
    second.wait().ok();
}

#[test]
fn the_example_master_runs() {
    let cluster = cluster(1);
    let example = cluster.binary.with_file_name("examples").join("hello_master");
    fs::copy(&example, cluster.path("hello_master"))
        .expect("`cargo test --workspace` builds the examples");
    assert_eq!(cluster.run("app submit -- ./hello_master").ok(), "hello from node-1\n".repeat(3));
}
