//! Users' tokens: from the agent's socket, and from an admin.

use std::{fs, time::Duration};

use clew_client::Client;
use clew_test_support::{Running, signal, wait_until};
use nix::sys::signal::Signal;

use crate::cluster::{AGENT, Cluster, HEAD, MANAGER, me};

#[tokio::test]
async fn a_client_outlives_its_token() {
    let cluster = Cluster::start("", "access.host_token_life = '5s'");
    let client = Client::new(&cluster.config("head/etc/clew/client.toml")).unwrap();
    client.cluster().await.unwrap();
    // It is time itself that this waits for.
    tokio::time::sleep(Duration::from_secs(5)).await;
    client.cluster().await.unwrap();
}

#[test]
fn a_host_that_is_no_login_host_vouches_for_nobody() {
    let mut cluster = Cluster::start("", "access.login_hosts = []");
    cluster.join("second");
    cluster.start_node("second");
    cluster.on("second", "node list").fails(1, &["access.login_hosts"]);
    cluster.on(HEAD, "node list").ok();
}

#[test]
fn a_revocation_cuts_off_a_reader_and_holds_at_an_agent_with_no_leader() {
    let mut cluster = Cluster::start("", "");
    let id = cluster.issue("away.toml", &format!("--user {}", me()));
    let mut run = Running::start(&mut cluster.command(
        "away.toml",
        "run",
        Some("echo began; exec sleep 600"),
    ));
    run.lines(1);
    cluster.with("away.toml", "token list").fails(1, &["only an admin"]);
    // Or it might hear from the leader first, and hang up on the agent.
    signal(run.pid(), Signal::SIGSTOP);
    cluster.on(HEAD, &format!("token revoke {id}")).ok();
    cluster.with("away.toml", "app list").fails(1, &["revoked"]);
    let refusals = |cluster: &Cluster| cluster.read(HEAD, "var/lib/clew/node/refusals.log");
    wait_until("the reader to be cut off", || refusals(&cluster).contains("revoked"));
    signal(run.pid(), Signal::SIGCONT);
    cluster.on(HEAD, "app kill 1").ok();
    run.wait().fails(125, &["revoked"]);
    let roster = cluster.path(HEAD, "var/lib/clew/node/credentials/roster");
    wait_until("the roster", || String::from_utf8_lossy(&fs::read(&roster).unwrap()).contains(&id));

    cluster.stop(HEAD, MANAGER);
    cluster.stop(HEAD, AGENT);
    cluster.spawn(HEAD, AGENT);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let dialer = cluster.holding(&cluster.config("away.toml").token);
    let refusal = runtime.block_on(crate::every_rpc::read_logs(&cluster, &dialer)).unwrap_err();
    assert_eq!(refusal.message(), "the token was revoked");
    cluster.start_daemon(HEAD, MANAGER);
    cluster.with("away.toml", "app list").fails(1, &["revoked"]);
}

#[test]
fn the_resourcemanagers_own_key_lets_an_admin_back_in() {
    let cluster = Cluster::start("", "");
    let key = cluster.read(HEAD, "var/lib/clew/node/credentials/key.pem");
    cluster.on(HEAD, "node revoke head").ok();
    cluster.on(HEAD, "token list").fails(1, &["revoked"]);
    let rescue = cluster.clew.run("token rescue --config head/etc/clew/resourcemanager.toml").ok();
    cluster.clew.write("rescue.toml", rescue);
    let line = cluster.with("rescue.toml", "token issue --join resourcemanager").ok();
    cluster.join_as(HEAD, HEAD, &line).ok();
    assert_ne!(cluster.read(HEAD, "var/lib/clew/node/credentials/key.pem"), key);
    let mut cluster = cluster;
    cluster.stop(HEAD, AGENT);
    cluster.start_daemon(HEAD, AGENT);
    cluster.on(HEAD, "token list").ok();
}

#[test]
fn the_audit_log_says_who_did_what_and_no_log_has_a_secret() {
    let cluster = Cluster::start("", "");
    let id = cluster.issue("other.toml", "--user other");
    cluster.join("second");
    let environment = cluster.on(HEAD, "run -- env").ok();
    assert!(!environment.contains("CLEW_TOKEN"));
    cluster.with("other.toml", "app kill 1").fails(1, &["belongs to"]);
    cluster.on(HEAD, "app kill 1").ok();
    cluster.on(HEAD, "node drain head").ok();

    let done = [
        ("issue a token", format!("token {id} (user other)")),
        ("submit an app", "app 1".into()),
        ("kill an app", "app 1".into()),
        ("drain a node", "node head".into()),
    ];
    for (action, object) in done {
        let line = cluster.audited("audit.log", action);
        assert!(
            line["who"] == format!("user {} on head", me()) && line["object"] == object,
            "{line}"
        );
    }
    let name = r#"x","who":"root"#;
    cluster.on(HEAD, &format!("node resume {name}")).fails(1, &["no node"]);
    assert_eq!(cluster.audited("refusals.log", "resume a node")["object"], format!("node {name}"));
    assert_eq!(cluster.audited("audit.log", "enrol a host")["object"], "node second");
    let refusal = cluster.audited("refusals.log", "kill an app");
    assert_eq!(refusal["who"], format!("user other with token {id}"));

    let logs =
        [MANAGER, AGENT, "launcher"].map(|role| cluster.daemon(HEAD, role).stderr()).concat()
            + &cluster.read(HEAD, "var/lib/clew/resourcemanager/audit.log");
    let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    // A signature takes 86 letters.
    let secret = logs.split(|letter| !is_base64(letter)).find(|word| word.len() >= 86);
    assert!(secret.is_none() && !logs.contains("PRIVATE KEY"), "{secret:?}");
}
