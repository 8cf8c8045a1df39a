//! DistributedShell, and the `yarn` command.

use std::fs;

use clew_test_support::{QUICK_JVM, hadoop_jar, wait_for, wait_until};
use nix::sys::signal::Signal::SIGKILL;

use super::*;

const QUEUES: &str = r#"queue = [{ name = "default" }, { name = "batch" }]"#;

/// Runs a script, which finds the scratch directory in `$HERE`.
fn shell(cluster: &Dev, options: &str, script: &str) -> Running {
    cluster.write("script.sh", script);
    let words = format!(
        "-jar {0} -shell_command bash -shell_args {1}/script.sh -shell_env HERE={1} -master_memory 512 {options}",
        hadoop_jar("hadoop-yarn-applications-distributedshell"),
        cluster.scratch.path().display()
    );
    let mut client = cluster.hadoop("yarn.applications.distributedshell.Client", &words);
    // It stages its files in the user's home.
    let home = format!("{QUICK_JVM} -Duser.home={}", cluster.scratch.path().display());
    Running::start(client.env("JAVA_TOOL_OPTIONS", home))
}

#[track_caller]
fn yarn(cluster: &Dev, words: &str) -> String {
    let (tool, words) = match words.split_once(' ').unwrap() {
        ("node", rest) => ("NodeCLI", rest),
        ("queue", rest) => ("QueueCLI", rest),
        _ => ("ApplicationCLI", words),
    };
    run(&mut cluster.hadoop(&format!("yarn.client.cli.{tool}"), words)).ok()
}

#[track_caller]
fn has(text: &str, phrases: &[&str]) {
    let plain = Vec::from_iter(text.split_whitespace()).join(" ");
    phrases.iter().for_each(|phrase| assert!(plain.contains(phrase), "no {phrase:?} in:\n{text}"));
}

fn word(text: &str, start: &str) -> String {
    text.split_whitespace().find(|word| word.starts_with(start)).expect(text).to_owned()
}

#[test]
#[ignore = "needs root and Hadoop"]
fn the_yarn_command_shows_and_steers_an_app() {
    let _turn = turn();
    let clew = clew();
    clew.write("queues.toml", QUEUES);
    let cluster = clew.hadoop_dev(&format!("{NODES} --queues queues.toml"), None);
    let _client = shell(
        &cluster,
        "-appname sleeper -application_tags Nightly",
        "echo $CONTAINER_ID; sleep 600",
    );
    let container = wait_for("a container", || {
        Some(cluster.run("logs 1").stdout).filter(|it| it.ends_with('\n'))
    });

    let listed = yarn(&cluster, "application -list -appTags nightly");
    has(&listed, &["sleeper YARN root root.default RUNNING UNDEFINED"]);
    let app = word(&listed, "application_");
    yarn(&cluster, &format!("application -appId {app} -changeQueue batch"));
    has(
        &yarn(&cluster, &format!("application -status {app}")),
        &["Queue : root.batch", "AM Host : localhost"],
    );
    let attempts = yarn(&cluster, &format!("applicationattempt -list {app}"));
    let attempt = word(&attempts, "appattempt_");
    has(&yarn(&cluster, &format!("applicationattempt -status {attempt}")), &["State : RUNNING"]);
    let master = word(&attempts, "container_");
    has(
        &yarn(&cluster, &format!("container -list {attempt}")),
        &["containers :2", &master, container.trim()],
    );
    has(&yarn(&cluster, &format!("container -status {container}")), &["State : RUNNING"]);
    let node = word(&yarn(&cluster, "node -list -all"), "127.");
    has(
        &yarn(&cluster, &format!("node -status {node}")),
        &["Rack : /default-rack", "Memory-Capacity : 8192MB"],
    );
    has(&yarn(&cluster, "queue -status batch"), &["Queue Path : root.batch", "State : RUNNING"]);

    has(&yarn(&cluster, &format!("application -kill {app}")), &["Killing application"]);
    cluster.run("app wait 1").fails(143, &["killed by root"]);
}

#[test]
#[ignore = "needs root and Hadoop"]
fn distributed_shell_rides_out_restarts_and_leaves_nothing_on_the_nodes() {
    let _turn = turn();
    let mut cluster = clew().hadoop_dev("--node-cpus 4 --node-memory 8G", None);
    let script = r#"
        touch "$LOCAL_DIRS/$CONTAINER_ID" && echo "in a file" > "$LOG_DIRS/own.out"
        echo "$USER $(head -c 4 "$HADOOP_TOKEN_FILE_LOCATION") ${CLEW_TOKEN-}${CLEW_HADOOP_0-}"
        until [ -e "$HERE/go" ]; do sleep 0.1; done"#;
    let client = shell(&cluster, "-num_containers 5", script);
    wait_until("three containers", || {
        cluster.run("logs 1").stdout.matches("root HDTS \n").count() == 3
    });

    // Those three end while there is no leader, and the other two start under a new agent.
    cluster.stop("resourcemanager-1", SIGKILL);
    cluster.stop("node-1", SIGKILL);
    cluster.write("go", "");
    let work = cluster.home("node-1").join("work");
    wait_until("their ends", || fs::read_dir(&work).unwrap().count() == 2);
    cluster.restart("resourcemanager-1");
    cluster.restart("node-1");

    succeeds(&cluster, client);
    assert_eq!(cluster.run("logs 1").stdout.matches("in a file\n").count(), 5);
    wait_until("an empty node", || fs::read_dir(&work).unwrap().count() == 0);
}

mod frameworks {
    use super::*;

    #[test]
    #[ignore = "needs root and Hadoop"]
    fn a_container_over_its_memory_exits_with_minus_104() {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        assert_ne!(shell(&cluster, "", "head -c 3G /dev/zero | tail").wait().code, 0);
        has(&logs(&cluster, 1), &["exitStatus=-104", "of 1024 MB physical memory used"]);
    }

    #[test]
    #[ignore = "needs root and Hadoop"]
    fn a_new_master_inherits_the_containers_that_were_kept() {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        let options = "-num_containers 2 -keep_containers_across_application_attempts";
        let client =
            shell(&cluster, options, r#"echo began; until [ -e "$HERE/go" ]; do sleep 0.1; done"#);
        wait_until("the containers", || cluster.run("logs 1").stdout.lines().count() == 2);
        clew_test_support::signal(cluster.master_pid(1), SIGKILL);
        wait_until("the next master", || {
            logs(&cluster, 1).contains("received 2 previous attempts'")
        });
        cluster.write("go", "");
        succeeds(&cluster, client);
        assert_eq!(cluster.run("logs 1").stdout, "began\nbegan\n");
    }
}
