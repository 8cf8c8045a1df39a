//! `clew init`, `clew join`, and the life of a node's certificate.

use std::{fs, os::unix::fs::PermissionsExt};

use clew_net::{Dialer, Role};
use clew_test_support::{Etcd, Running, wait_until};

use crate::cluster::{AGENT, Cluster, HEAD, MANAGER};

const NODE_KEY: &str = "var/lib/clew/node/credentials/key.pem";

#[test]
fn the_printed_line_adds_a_node_whose_users_can_run() {
    let mut cluster = Cluster::start("", "");
    cluster.join("second");
    cluster.start_node("second");
    let ran = cluster.on("second", "run --tasks 6 --cpus 1 --memory 64M -- printenv USER").ok();
    assert_eq!(ran, format!("{}\n", crate::cluster::me()).repeat(6));
    assert_eq!(cluster.json("node list").as_array().unwrap().len(), 2);

    let mode = |path| cluster.path("second", path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("etc/clew/client.toml"), mode(NODE_KEY)], [0o644, 0o600]);
    assert_eq!(cluster.config("second/etc/clew/client.toml").token, "");
    let held = fs::read_dir(cluster.path("second", "var/lib/clew/node/credentials")).unwrap();
    assert!(held.flatten().all(|file| file.path().extension().is_none_or(|it| it != "key")));
    assert!(!cluster.path("second", "var/lib/clew/enrolling").exists());

    // The same user is an admin on the head alone.
    cluster.on("second", "node drain head").fails(1, &["only an admin"]);
    cluster.on(HEAD, "node drain second").ok();
}

#[test]
fn a_cluster_is_never_overwritten() {
    let (cluster, other) = (Cluster::empty(), Cluster::empty());
    cluster.init("").ok();
    let key = cluster.read(HEAD, NODE_KEY);
    cluster.init("").fails(1, &["already belongs to a cluster"]);
    cluster.join_as(HEAD, HEAD, &other.init("").ok()).fails(1, &["already belongs to a cluster"]);
    assert_eq!(cluster.read(HEAD, NODE_KEY), key);
}

#[test]
fn bad_options_are_named_and_leave_the_host_free() {
    let cluster = Cluster::empty();
    cluster.clew.run("init --root head --name a_b").fails(1, &["--name", "a_b"]);
    cluster.clew.run("init --root head --name a --address a:1").fails(1, &["no port"]);
    cluster.init("--etcd 127.0.0.1:1").fails(1, &["http://"]);
    cluster.init("--etcd https://127.0.0.1:1 --etcd-ca /absent").fails(1, &["cannot read /absent"]);
    cluster.init("--node-port 7400").fails(1, &["different ports"]);
    cluster.clew.run("init --root head --name a --address 0.0.0.0").fails(1, &["--address"]);
    cluster.clew.run("join --root head nowhere").fails(1, &["HOST:PORT"]);
    cluster.clew.run("join --root head 127.0.0.1:1").fails(1, &["not a join token"]);
    cluster.init("").ok();
}

#[test]
fn an_enrolment_that_failed_half_way_can_be_repeated() {
    let obstacle = "etc/clew/client.toml";
    let cluster = Cluster::empty();
    fs::create_dir_all(cluster.path(HEAD, obstacle)).unwrap();
    cluster.init("--node-port 1").fails(1, &["client.toml"]);
    fs::remove_dir(cluster.path(HEAD, obstacle)).unwrap();
    cluster.configure(HEAD, MANAGER, "# An admin's note.");
    cluster.init("").ok();
    assert!(cluster.read(HEAD, "etc/clew/nodemanager.toml").contains(":7401"));
    assert!(cluster.read(HEAD, "etc/clew/resourcemanager.toml").starts_with("# An admin's"));

    let mut cluster = Cluster::start("", "");
    fs::create_dir_all(cluster.path("second", obstacle)).unwrap();
    cluster.join_as("second", "second", &cluster.join_line).fails(1, &["client.toml"]);
    fs::remove_dir(cluster.path("second", obstacle)).unwrap();
    cluster.join("second");
    cluster.start_node("second");
}

#[test]
fn a_join_token_expires_is_revoked_and_has_one_role() {
    let cluster = Cluster::start("", "");
    let join = |line: &str| cluster.join_as("second", "second", line);
    let issue = |options| cluster.on(HEAD, &format!("token issue --join {options}")).ok();
    join(&issue("node --expires 1ms")).fails(1, &["expired"]);
    join(&cluster.join_line.replace(" join ", " join --resourcemanager ")).fails(1, &["etcd"]);
    join(&issue("resourcemanager").replace("--resourcemanager", ""))
        .fails(1, &["add --resourcemanager"]);
    let first = &cluster.json("token list")[0];
    assert_eq!(first["issued_by"], "clew init");
    cluster.on(HEAD, &format!("token revoke {}", first["id"].as_str().unwrap())).ok();
    join(&cluster.join_line).fails(1, &["revoked"]);
    join(&issue("node")).ok();
}

#[test]
fn a_host_that_joins_again_stays_what_it_was() {
    let cluster = Cluster::start("", "");
    cluster.join("second");
    let (key, line) = (cluster.read("second", NODE_KEY), &cluster.join_line);
    cluster.join_as("second", "second", line).fails(1, &["has joined already, as second"]);
    cluster.join_as("second", "third", line).fails(1, &["this host is the node second"]);
    assert_eq!(cluster.read("second", NODE_KEY), key);
    cluster.join_as(HEAD, HEAD, line).fails(1, &["this host has a ResourceManager"]);
}

#[test]
fn a_name_that_gives_rights_needs_a_token_of_its_own() {
    let mut cluster = Cluster::start("", "access.admin_hosts = ['second']");
    cluster.join_as("second", "second", &cluster.join_line).fails(1, &["--name second"]);
    let line = cluster.on(HEAD, "token issue --join node --name second").ok();
    cluster.join_as("third", "third", &line).fails(1, &["the token is for the node second"]);
    cluster.join_as("second", "second", &line).ok();
    cluster.start_node("second");
    cluster.on("second", "token list").ok();
}

#[tokio::test]
async fn no_daemon_passes_for_another() {
    let cluster = Cluster::start("", "");
    let pinned = |line: &str| {
        Dialer::with_join_token(&line.split('\'').nth(1).unwrap().parse().unwrap()).unwrap()
    };
    let (ours, theirs) = (pinned(&cluster.join_line), pinned(&Cluster::empty().init("").ok()));
    cluster.link(&ours, MANAGER).await;
    let poses = [
        (&theirs, MANAGER, Role::ResourceManager),
        (&ours, AGENT, Role::ResourceManager),
        (&ours, AGENT, Role::Node("second")),
    ];
    for (dialer, daemon, role) in poses {
        let refusal = dialer.connect(&cluster.address(HEAD, daemon), role).await.err().unwrap();
        assert!(refusal.message().contains("invalid peer certificate"), "{refusal}");
    }
}

#[test]
fn a_name_is_taken_until_it_is_revoked_which_outlasts_a_restart() {
    let mut cluster = Cluster::start("", "");
    cluster.join("second");
    for name in [HEAD, "SECOND"] {
        cluster.join_as("third", name, &cluster.join_line).fails(1, &["clew node revoke"]);
    }
    cluster.start_node("second");
    cluster.on("second", "node list").ok();

    cluster.on(HEAD, "node revoke fourth").fails(1, &["no node is named"]);
    cluster.on(HEAD, "node revoke second").ok();
    cluster.on("second", "node list").fails(1, &["revoked"]);
    wait_until("its stream to end", || {
        cluster.daemon("second", AGENT).stderr().contains("revoked")
    });
    cluster.stop(HEAD, MANAGER);
    cluster.start_daemon(HEAD, MANAGER);
    cluster.join_as("third", "second", &cluster.join_line).fails(1, &["ask for a new one"]);
    let line = cluster.on(HEAD, "token issue --join node").ok();
    cluster.join_as("third", "second", &line).ok();
    cluster.start_node("third");

    cluster.stop("second", AGENT);
    let mut again =
        cluster.clew.command("nodemanager --config second/etc/clew/nodemanager.toml", None);
    Running::start(&mut again).wait().fails(1, &["revoked"]);
    assert_eq!(cluster.json("node status second")["address"], cluster.address("third", AGENT));
}

#[test]
fn certificates_are_renewed_without_a_restart() {
    let cluster = Cluster::start("", "access.certificate_life = '3m'");
    for daemon in ["node", MANAGER] {
        let read = || cluster.read(HEAD, &format!("var/lib/clew/{daemon}/credentials/cert.pem"));
        let first = read();
        wait_until("a renewal", || read() != first);
        cluster.credentials(HEAD, daemon);
    }
    assert_eq!(cluster.on(HEAD, "run -- echo still").ok(), "still\n");
}

mod etcd {
    use super::*;

    #[test]
    #[ignore = "needs etcd"]
    fn everyone_learns_of_a_resourcemanager_that_joins_later() {
        let etcd = Etcd::start();
        let mut cluster = Cluster::start(&format!("--etcd {}", etcd.url), "");
        let script = r#"echo began; while [ ! -e "$0/go" ]; do sleep 0.02; done; echo ended"#;
        let mut run =
            Running::start(&mut cluster.command("head/etc/clew/client.toml", "run", Some(script)));
        run.lines(1);
        cluster.issue("away.toml", "--user someone");
        let revoked = cluster.issue("revoked.toml", "--user someone");
        cluster.on(HEAD, &format!("token revoke {revoked}")).ok();

        let line = cluster.on(HEAD, "token issue --join resourcemanager").ok();
        let as_node = cluster.join_line.replace(" join ", " join --resourcemanager ");
        cluster.join_as("second", "second", &as_node).fails(1, &["needs a token from"]);
        cluster.join_as("second", "second", &line).ok();
        cluster.join_as("third", "third", &line).fails(1, &["second has used the token up"]);
        cluster.start_daemon("second", MANAGER);
        let (roster, second) = (
            cluster.path(HEAD, "var/lib/clew/node/credentials/roster"),
            cluster.address("second", MANAGER),
        );
        wait_until("the node to hear", || {
            String::from_utf8_lossy(&fs::read(&roster).unwrap()).contains(&second)
        });
        cluster.with("away.toml", "node list").ok();
        // A whole run later, the first master has had news too.
        cluster.on(HEAD, "run -- sleep 1").ok();

        cluster.stop(HEAD, MANAGER);
        cluster.stop(HEAD, AGENT);
        cluster.start_daemon(HEAD, AGENT);
        cluster.clew.write("go", "");
        assert_eq!(run.wait().ok(), "began\nended\n");
        assert_eq!(cluster.json("app status 1")["attempt"], 1);
        assert_eq!(cluster.json("cluster status")["leader"], second);
        assert_eq!(cluster.on(HEAD, "run --file go -- cat go").ok(), "");

        cluster.with("away.toml", "node list").ok();
        cluster.with("revoked.toml", "node list").fails(1, &["revoked"]);
        cluster.join_as("third", "third", &cluster.on(HEAD, "token issue --join node").ok()).ok();
    }
}
