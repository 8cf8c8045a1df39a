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
                .current_dir("/");
            Running::start(command.uid(NOBODY).gid(NOBODY)).wait()
        };
        assert_eq!(as_nobody("run --local -- id -u").ok(), format!("{NOBODY}\n"));
        as_nobody("run -- id -u").fails(125, &["Permission denied"]);
    }
}
