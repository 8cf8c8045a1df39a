//! `clew dev`, and who may use it.

use std::{fs, os::unix::fs::PermissionsExt};

use clew_test_support::{Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal;

use crate::{UNTIL_GO, cluster};

#[test]
fn an_interrupt_stops_every_daemon_and_task_and_the_apps_are_kept() {
    let mut cluster = cluster(2);
    cluster.stop("node-2", Signal::SIGKILL);
    cluster.restart("node-2");
    cluster.sh("run --detach", &format!(r#"echo $$ > "$0/task"; {UNTIL_GO}"#)).ok();
    wait_until("the task", || {
        fs::read_to_string(cluster.path("task")).is_ok_and(|pid| pid.ends_with('\n'))
    });
    let mut pids = vec![fs::read_to_string(cluster.path("task")).unwrap().trim().parse().unwrap()];
    pids.extend(["resourcemanager-1", "node-1", "node-2"].map(|daemon| cluster.pid(daemon)));
    pids.extend(["node-1", "node-2"].map(|node| cluster.launcher_pid(node)));

    signal(cluster.process.pid(), Signal::SIGINT);
    wait_until("dev to end", || cluster.process.has_ended());
    wait_until("the rest to end", || !pids.iter().copied().any(is_alive));
    assert!(!cluster.path("dev/client.toml").exists());

    cluster.write("go", "");
    cluster.process = Running::start(&mut cluster.command("dev --dir dev --nodes 2", None));
    cluster.process.lines(1);
    cluster.run("app wait 1").ok();
}

#[test]
fn a_directory_has_one_cluster_and_one_of_each_daemon() {
    let cluster = cluster(1);
    cluster.run("dev --dir dev").fails(1, &["is in use by process"]);
    cluster.run("nodemanager --config dev/node-1/config.toml").fails(1, &["is in use by process"]);
    cluster.run("run -- true").ok();
}

#[test]
fn a_directory_with_other_files_is_left_alone() {
    let clew = crate::clew();
    clew.write("client.toml", "mine");
    clew.run("dev --dir .").fails(1, &["holds files that are not a cluster's"]);
    assert_eq!(fs::read_dir(&clew.scratch).unwrap().count(), 1);
    assert_eq!(fs::read(clew.path("client.toml")).unwrap(), b"mine");
}

#[test]
fn a_local_cluster_is_private_under_any_umask_and_goes_when_its_terminal_does() {
    let clew = crate::clew();
    let script = r#"umask 0; exec "$0" run --local -- sh -c 'echo; exec sleep 600'"#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script]).arg(&clew.binary).env("TMPDIR", clew.scratch.path());
    let mut run = Running::start(&mut command);
    run.lines(1);
    let dir = fs::read_dir(&clew.scratch).unwrap().next().unwrap().unwrap();
    assert_eq!(dir.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    signal(run.pid(), Signal::SIGHUP);
    assert_eq!(run.wait().code, 129);
    assert!(!dir.path().exists());
}

#[test]
fn a_cluster_that_has_had_a_store_is_not_led_from_an_empty_one() {
    let cluster = cluster(1);
    cluster.stop("resourcemanager-1", Signal::SIGTERM);
    fs::remove_file(cluster.home("resourcemanager-1").join("store.redb")).unwrap();
    cluster
        .run("resourcemanager --config dev/resourcemanager-1/config.toml")
        .fails(1, &["is empty, but this cluster has had a store"]);
}

#[test]
fn a_run_says_that_no_leader_answers_and_that_its_cancel_was_not_heard() {
    let cluster = cluster(1);
    let mut run = cluster.start("run", &format!("echo; {UNTIL_GO}"));
    run.lines(1);
    cluster.stop("resourcemanager-1", Signal::SIGKILL);
    for said in ["no ResourceManager leads", "cancelling"] {
        wait_until(said, || run.stderr().contains(said));
        signal(run.pid(), Signal::SIGINT);
    }
    run.wait().fails(130, &["app 1 may still be running"]);
}

#[test]
fn a_token_from_elsewhere_is_refused_and_secrets_are_private() {
    let (ours, theirs) = (cluster(1), cluster(1));
    let secrets =
        ["client.toml", "node-1/credentials/key.pem", "resourcemanager-1/credentials/token.key"];
    for secret in secrets.map(|name| ours.path("dev").join(name)) {
        assert_eq!(fs::metadata(secret).unwrap().permissions().mode() & 0o077, 0);
    }
    let [own, foreign] = [&ours, &theirs]
        .map(|cluster| fs::read_to_string(cluster.path("dev/client.toml")).unwrap());
    let token =
        |config: &str| config.lines().find(|line| line.starts_with("token")).unwrap().to_owned();
    ours.write("dev/client.toml", own.replace(&token(&own), &token(&foreign)));
    ours.run("run -- true").fails(125, &["this cluster did not issue the token"]);
}

#[test]
fn status_commands_describe_the_cluster() {
    let cluster = cluster(2);
    cluster
        .start("run --memory 100M --cpus 0.5 --node node-2 --strict", &format!("echo; {UNTIL_GO}"))
        .lines(1);
    let status = cluster.run("cluster status").ok();
    assert!(status.contains("Nodes        2 ready") && status.contains("of 4 GiB"), "{status}");
    assert_eq!(cluster.run("node list").ok().lines().count(), 3);
    let node = cluster.wait_json("node status node-2", |node| {
        node["load"]["disk_total_bytes"].as_u64() > Some(0)
    });
    assert_eq!(node["capacity"]["memory_mib"], 2048);
}

mod root {
    use std::os::unix::process::CommandExt;

    use super::*;

    const NOBODY: u32 = 65534;

    #[test]
    #[ignore = "needs root"]
    fn an_ordinary_user_can_run_locally_but_not_on_anothers_cluster() {
        let cluster = cluster(1);
        for open in [cluster.scratch.path(), &cluster.path("dev")] {
            fs::set_permissions(open, fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::copy(&cluster.binary, cluster.path("clew")).unwrap();
        let as_nobody = |words: &str| {
            let mut command = std::process::Command::new(cluster.path("clew"));
            command
                .args(words.split(' '))
                .env("CLEW_CONFIG", cluster.path("dev/client.toml"))
                .env("TMPDIR", cluster.path("tmp"))
                .current_dir("/");
            Running::start(command.uid(NOBODY).gid(NOBODY)).wait()
        };
        fs::create_dir(cluster.path("tmp")).unwrap();
        std::os::unix::fs::chown(cluster.path("tmp"), Some(NOBODY), None).unwrap();
        let archive = cluster.path("env.tar").display().to_string();
        let mut tar = std::process::Command::new("tar");
        Running::start(tar.args(["cf", &archive, "-C", "/", "etc/passwd"])).wait().ok();
        let local = format!("run --local --archive {archive} -- id -u");
        assert_eq!(as_nobody(&local).ok(), format!("{NOBODY}\n"));
        assert_eq!(fs::read_dir(cluster.path("tmp")).unwrap().count(), 0);
        as_nobody("run -- id -u").fails(125, &["Permission denied"]);
    }
}
