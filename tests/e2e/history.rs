//! Finished apps, once they have left the store.

use std::{fs, path::PathBuf, time::Duration};

use clew_client::Client;
use clew_config::Size;
use clew_proto::{
    AppId,
    v1::{Command, Resources, Submission},
};
use clew_rm::{
    Config,
    records::{Change, Key, Records},
    store::Store,
};
use clew_test_support::{Dev, Running, wait_for, wait_until};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::{Value, json};

use crate::{cluster, sorted_lines};

const MANAGER: &str = "resourcemanager-1";
const SOON: Duration = Duration::from_millis(20);
const NEVER: Duration = Duration::from_hours(24);

fn config(cluster: &Dev, manager: &str) -> Config {
    clew_config::load(&cluster.home(manager).join("config.toml")).unwrap()
}

/// Stops a ResourceManager and changes its config. Apps move soon, unless the change says otherwise.
fn edit(cluster: &Dev, manager: &str, change: impl FnOnce(&mut Config)) {
    cluster.stop(manager, SIGTERM);
    let mut config = config(cluster, manager);
    config.history.interval = SOON;
    change(&mut config);
    let path = cluster.home(manager).join("config.toml");
    fs::write(path, toml::to_string(&config).unwrap()).unwrap();
}

fn configure(cluster: &mut Dev, change: impl FnOnce(&mut Config)) {
    edit(cluster, MANAGER, change);
    cluster.restart(MANAGER);
}

fn moved(cluster: &Dev, app: u64) -> Value {
    cluster.wait_json(&format!("app status {app}"), |app| app["in_history"] == true)
}

fn ids(cluster: &Dev, options: &str) -> Vec<u64> {
    let apps = cluster.json(&format!("app list {options}"));
    apps.as_array().unwrap().iter().map(|app| app["id"].as_u64().unwrap()).collect()
}

fn await_problem(cluster: &Dev, phrase: &str) {
    cluster.wait_json("cluster status", |it| it["problems"].to_string().contains(phrase));
}

fn packs(cluster: &Dev) -> Vec<PathBuf> {
    let inside = |dir| fs::read_dir(dir).into_iter().flatten().map(|it| it.unwrap().path());
    let files = inside(cluster.path("dev/history")).flat_map(inside).flat_map(inside);
    files.filter(|file| file.extension().is_some_and(|it| it == "pack")).collect()
}

/// Reads the store of a ResourceManager that is stopped, and then changes it.
fn in_store(cluster: &Dev, changes: Vec<Change>) -> Records {
    #[tokio::main(flavor = "current_thread")]
    async fn attempt(config: &Config, changes: Vec<Change>) -> Option<Records> {
        let mut store = Store::open(config, "test").unwrap();
        let term = store.lead().await.ok()?;
        term.writer.commit(changes).await.unwrap();
        store.close(Some(term.writer)).await;
        Some(term.records)
    }
    // The file stays locked for a moment after a process is killed.
    wait_for("the store", || attempt(&config(cluster, MANAGER), changes.clone()))
}

#[test]
fn an_app_answers_the_same_once_its_nodes_are_gone() {
    let mut cluster = cluster(2);
    // A file in the location's place holds the apps in the store.
    cluster.write("dev/history", "");
    configure(&mut cluster, |_| ());
    let script =
        r#"seq -f "$CLEW_TASK_INDEX %.0f" 150000; printf end >&2; [ $CLEW_TASK_INDEX != 3 ]"#;
    cluster.sh("run --tasks 4", script).fails(1, &[]);
    cluster.sh("app submit --attempts 2", "echo master; exit 7").fails(7, &[]);
    let answers = |cluster: &Dev| {
        let statuses = [1, 2].map(|app| {
            let mut status =
                cluster.wait_json(&format!("app status {app}"), |it| it["containers"] == 0);
            status
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "in_history" && key != "gathered");
            status
        });
        let logs = ["logs 1", "logs 1 --task 2 --follow", "logs 2 --master"].map(|words| {
            let ran = cluster.run(words);
            (ran.code, sorted_lines(&ran.stdout).join("\n"), ran.stderr)
        });
        let others = ["app list", "app containers 1", "app containers 2", "usage"];
        (statuses, others.map(|words| cluster.json(words)), logs)
    };
    let before = answers(&cluster);
    assert_eq!((before.2[1].1.lines().count(), &*before.2[2].1), (150_000, "master\nmaster"));
    let attempts = before.0[1]["attempts"].as_array().unwrap();
    assert_eq!(Vec::from_iter(attempts.iter().map(|it| &it["exit"]["code"])), [7, 7]);
    let containers = cluster.run("app containers 1").ok();
    assert!(containers.contains("failed: task 3 exited with code 1"), "{containers}");
    await_problem(&cluster, "the history is failing: cannot make file://");

    fs::remove_file(cluster.path("dev/history")).unwrap();
    assert_eq!(
        moved(&cluster, 1)["gathered"].as_array().unwrap().len(),
        before.0[0]["nodes"].as_array().unwrap().len()
    );
    moved(&cluster, 2);
    cluster.wait_json("cluster status", |it| {
        it["problems"] == json!([]) && it["history"]["apps"] == 2
    });
    ["node-1", "node-2", MANAGER].into_iter().for_each(|daemon| cluster.stop(daemon, SIGKILL));
    fs::remove_file(cluster.home(MANAGER).join("history-index.redb")).unwrap();
    cluster.restart(MANAGER);
    let after = answers(&cluster);
    assert_eq!((&after.0, &after.1), (&before.0, &before.1));
    assert!(after.2 == before.2);
    cluster.run("app wait 2").fails(7, &["exited with code 7"]);
    cluster.run("app kill 1").fails(0, &["failed"]);
    cluster.run("app priority 1 5").fails(1, &["app 1 has ended"]);
}

#[test]
fn a_search_spans_the_store_and_the_history() {
    let mut cluster = cluster(1);
    configure(&mut cluster, |_| ());
    cluster.run("run --name Nightly-ETL -- true").ok();
    cluster.run("run --detach --name etl-forever -- sleep 600").ok();
    cluster.run("run --name report -- false").fails(1, &[]);
    moved(&cluster, 1);
    moved(&cluster, 3);
    for (options, wanted) in [
        ("", &[3, 2, 1][..]),
        ("--limit 2", &[3, 2]),
        ("--name eTl", &[2, 1]),
        ("--state failed,succeeded --queue default", &[3, 1]),
        ("--user nobody", &[]),
        ("--since 1h --name port", &[3]),
        ("--until 1h", &[]),
        ("--since 2020-01-01 --until 9999-01-01T00:00", &[3, 2, 1]),
    ] {
        assert_eq!(ids(&cluster, options), wanted, "{options}");
    }
    cluster.run("app list --since 1h --until 2h").fails(1, &["--since must be earlier"]);
    cluster.run("usage --since soon").fails(2, &["as in 2h"]);

    let counts = json!({"failed": 1, "running": 1, "succeeded": 1});
    assert_eq!(cluster.json("cluster status")["apps"], counts);
    let row = &cluster.json("usage")[0];
    assert_eq!([&row["apps"], &row["succeeded"], &row["failed"]], [3, 1, 1]);
    assert!(row["allotted"]["cpu_seconds"].as_f64() > Some(0.0), "{row}");
    assert_eq!(cluster.json("usage --until 1h"), json!([]));
}

#[test]
fn a_repeated_submission_finds_its_app_in_the_history() {
    #[tokio::main(flavor = "current_thread")]
    async fn submit(cluster: &Dev) -> AppId {
        let client = Client::new(&clew_config::load(&cluster.path("dev/client.toml")).unwrap());
        let submission = Submission {
            key: "once".into(),
            master: Some(Command { argv: vec!["false".into()], ..Command::default() }),
            master_resources: Some(Resources::new(64, 0)),
            ..Submission::default()
        };
        client.unwrap().submit(submission).await.unwrap()
    }
    let mut cluster = cluster(1);
    configure(&mut cluster, |_| ());
    moved(&cluster, submit(&cluster).0);
    assert_eq!(submit(&cluster), AppId(1));
    // Its commit follows the one that deleted the app.
    cluster.run("node resume node-1").ok();
    cluster.stop(MANAGER, SIGKILL);
    assert_eq!(in_store(&cluster, Vec::new()).apps, [].into());
    cluster.restart(MANAGER);
    assert_eq!((submit(&cluster), ids(&cluster, "")), (AppId(1), vec![1]));
}

#[test]
fn a_crash_after_any_step_of_a_move_loses_and_repeats_nothing() {
    let mut cluster = cluster(1);
    configure(&mut cluster, |it| it.history.interval = NEVER);
    cluster.run("run -- echo kept").ok();
    edit(&cluster, MANAGER, |_| ());
    let unmoved = vec![Key::App(AppId(1)).put(&in_store(&cluster, Vec::new()).apps[&AppId(1)])];
    // First a whole move. Then the store is put back to after step 2, and to after step 1.
    for (undone, new_packs) in
        [(vec![], 1), (vec![unmoved.clone()], 0), (vec![unmoved, vec![Key::Catalog.delete()]], 1)]
    {
        let before = packs(&cluster).len();
        in_store(&cluster, undone);
        cluster.restart(MANAGER);
        assert_eq!((ids(&cluster, ""), &cluster.json("usage")[0]["apps"]), (vec![1], &json!(1)));
        moved(&cluster, 1);
        assert_eq!((ids(&cluster, ""), cluster.run("logs 1").ok()), (vec![1], "kept\n".into()));
        assert_eq!(packs(&cluster).len(), before + new_packs);
        cluster.stop(MANAGER, SIGKILL);
    }
}

#[test]
fn a_location_that_goes_away_stops_no_work_and_is_not_written_anew() {
    let mut cluster = cluster(1);
    configure(&mut cluster, |_| ());
    cluster.run("run -- echo first").ok();
    moved(&cluster, 1);
    fs::rename(cluster.path("dev/history"), cluster.path("unmounted")).unwrap();
    cluster.run("run -- echo second").ok();
    await_problem(&cluster, "mark is missing");
    assert_eq!((ids(&cluster, ""), cluster.run("logs 2").ok()), (vec![2, 1], "second\n".into()));
    cluster.run("app status 1").fails(1, &["the history is failing: cannot read"]);
    fs::rename(cluster.path("unmounted"), cluster.path("dev/history")).unwrap();
    moved(&cluster, 2);
    assert_eq!(cluster.run("logs 1").ok(), "first\n");
}

#[test]
fn logs_that_are_too_long_or_out_of_reach_stay_on_their_node() {
    let mut cluster = cluster(1);
    configure(&mut cluster, |it| it.history.logs_per_app = Size::mib(1));
    let output = cluster.run("run -- seq 300000").ok();
    assert_eq!(moved(&cluster, 1)["gathered"], json!([]));
    assert!(
        cluster
            .run("app status 1")
            .ok()
            .contains("lacks the logs on node-1: the app's are over 1 MiB")
    );
    assert!(cluster.run("logs 1").ok() == output);

    configure(&mut cluster, |it| it.history.interval = NEVER);
    cluster.run("run -- echo late").ok();
    cluster.wait_json("app status 2", |app| app["containers"] == 0);
    // It registers, and cannot be reached where it says.
    cluster.reconfigure("node-1", |config| format!("advertise = \"127.0.0.1:1\"\n{config}"));
    configure(&mut cluster, |it| it.history.patience = SOON);
    assert!(moved(&cluster, 2)["events"].to_string().contains("cannot connect to 127.0.0.1:1"));
}

#[test]
fn the_oldest_apps_go_when_the_history_is_too_large_or_they_are_too_old() {
    let mut cluster = cluster(1);
    configure(&mut cluster, |it| {
        (it.history.max_size, it.history.logs_per_app) = (Size::mib(1), Size(512 << 10));
    });
    for app in 1..=3 {
        cluster.run("run -- head -c 400000 /dev/urandom").ok();
        moved(&cluster, app);
    }
    wait_until("room", || ids(&cluster, "") == [3, 2]);
    let bytes: u64 = packs(&cluster).iter().map(|pack| pack.metadata().unwrap().len()).sum();
    cluster.wait_json("cluster status", |it| it["history"]["bytes"] == bytes);
    cluster.run("logs 1").fails(1, &["there is no app 1"]);
    configure(&mut cluster, |it| it.history.max_age = SOON);
    wait_until("age", || ids(&cluster, "").is_empty());
    assert_eq!((packs(&cluster), cluster.json("usage")), (vec![], json!([])));
}

/// Moves an app to `location`, reads it back with no node and no index, and lets it expire.
fn goes_to(location: &str, variables: &[(&str, &str)], is_there: impl Fn() -> bool) {
    let cluster = cluster(1);
    let start = |max_age| {
        edit(&cluster, MANAGER, |it| {
            (it.history.location, it.history.max_age) = (Some(location.into()), max_age);
        });
        fs::remove_file(cluster.home(MANAGER).join("history-index.redb")).ok();
        let mut command =
            cluster.command(&format!("resourcemanager --config dev/{MANAGER}/config.toml"), None);
        let mut manager = Running::start(command.envs(variables.iter().copied()));
        manager.lines(1);
        manager
    };
    let _first = start(NEVER);
    let output = cluster.run("run -- seq 400000").ok();
    moved(&cluster, 1);
    assert!(is_there());
    cluster.stop("node-1", SIGKILL);
    let _second = start(NEVER);
    assert!(cluster.run("logs 1").ok() == output);
    let _third = start(SOON);
    wait_until("age", || ids(&cluster, "").is_empty());
    assert!(!is_there());
}

mod s3 {
    use super::*;

    #[test]
    #[ignore = "needs an S3 server"]
    fn the_location_may_be_a_bucket() {
        let s3 = clew_test_support::S3::start();
        let is_there = || s3.curl("?list-type=2", "").ok().contains(".pack");
        goes_to("s3://bucket/history", &Vec::from_iter(s3.variables()), is_there);
    }
}

#[test]
#[ignore = "needs HDFS"]
fn the_location_may_be_in_hdfs() {
    let hdfs = clew_test_support::Hdfs::start(&["localhost"]);
    let is_there = || hdfs.shell("-ls -R /history").ok().contains(".pack");
    goes_to(&format!("{}/history", hdfs.url), &[], is_there);
}

mod etcd {
    use clew_test_support::Etcd;

    use super::*;

    #[test]
    #[ignore = "needs etcd"]
    fn a_new_leader_answers_the_same_or_says_that_it_lacks_the_history() {
        let etcd = Etcd::start();
        let mut cluster = crate::clew().dev(&format!("--etcd {} --resourcemanagers 2", etcd.url));
        let other = "resourcemanager-2";
        edit(&cluster, other, |_| ());
        configure(&mut cluster, |_| ());
        cluster.run("run -- echo first").ok();
        cluster.restart(other);
        let status = moved(&cluster, 1);
        let index = cluster.home(other).join("history-index.redb");
        wait_until("the standby's index", || index.exists());
        cluster.stop(MANAGER, SIGKILL);
        assert_eq!(
            (cluster.json("app status 1"), cluster.run("logs 1").ok()),
            (status, "first\n".into())
        );
        cluster.run("run -- echo second").ok();
        moved(&cluster, 2);

        // A folder that only this one has.
        cluster.restart(MANAGER);
        let own = cluster.path("own").display().to_string();
        edit(&cluster, MANAGER, |it| it.history.location = Some(own));
        fs::remove_file(cluster.home(MANAGER).join("history-index.redb")).unwrap();
        cluster.restart(MANAGER);
        cluster.stop(other, SIGTERM);
        cluster.run("run -- echo third").ok();
        await_problem(&cluster, "the same history.location");
        for words in ["app status 1", "app list"] {
            cluster.run(words).fails(1, &["the same history.location"]);
        }
        cluster.run("app list --state running").ok();
        assert!(!cluster.path("own").exists());

        cluster.restart(other);
        cluster.stop(MANAGER, SIGTERM);
        moved(&cluster, 3);
        assert_eq!(
            (ids(&cluster, ""), cluster.run("logs 3").ok()),
            (vec![3, 2, 1], "third\n".into())
        );
    }
}
