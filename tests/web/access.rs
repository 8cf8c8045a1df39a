//! Who may see and do what over HTTP.

use std::{fs, process::Command};

use clew_client::{Client, Followed, Output, Selection};
use clew_proto::AppId;
use clew_test_support::{Clew, Etcd, Running, signal, wait_for, wait_until};
use nix::sys::signal::Signal;

use crate::{
    http::curl,
    site::{ADMIN, Bearer, Site},
};

const READS: [&str; 7] = [
    "/view/cluster",
    "/view/queues",
    "/view/apps",
    "/view/apps/1",
    "/view/nodes",
    "/view/nodes/node-1",
    "/api/apps/1/logs",
];
const CHANGES: [&str; 4] =
    ["/api/apps/1/kill", "/api/apps/1/ui", "/api/nodes/node-1/drain", "/api/nodes/node-1/resume"];

#[track_caller]
fn assert_refused(bearer: &Bearer, status: u16, options: &[&str]) {
    READS.into_iter().for_each(|path| _ = bearer.send(path, options).is(status, ""));
    let post = [options, &["--request", "POST"]].concat();
    CHANGES.into_iter().for_each(|path| _ = bearer.send(path, &post).is(status, ""));
}

#[test]
#[ignore = "needs curl"]
fn a_link_works_once_and_its_session_has_only_its_users_rights() {
    let site = Site::start("");
    site.run("run --name secret-name -- echo secret-output").ok();
    let link = site.link(ADMIN);
    site.redeem(&link).ok();
    site.redeem(&link).is(404, "was used");
    site.redeem("#guess").is(404, "was used");

    let (admin, token) = (site.session(ADMIN), site.add_user("guest"));
    READS.into_iter().for_each(|path| _ = admin.get(path).ok());
    admin.get("/api/apps/1/logs").is(200, "secret-output");
    assert_refused(&Bearer { url: site.url.clone(), secret: "none".into() }, 401, &[]);
    // Neither is good for the other.
    assert_refused(&site.token(ADMIN), 401, &[]);
    admin.get("/ws/v1/cluster/apps").is(401, "");
    for header in ["Sec-Fetch-Site: cross-site", "Sec-Fetch-Site: same-site", "Origin: null"] {
        assert_refused(&admin, 403, &["--header", header]);
    }
    assert_refused(&admin, 403, &["--header", &format!("Origin: http://{}:1", site.host())]);
    admin.send("/view/apps", &["--header", &format!("Origin: {}", site.url)]).ok();

    let guest = site.session("guest");
    READS[..6].iter().for_each(|path| assert!(!guest.get(path).ok().contains("secret"), "{path}"));
    guest.get("/view/apps/1").is(200, "belongs to");
    guest.get("/view/apps?name=secret").is(200, "No apps here");
    guest.get("/api/apps/1/logs").is(403, "belongs to");
    CHANGES.into_iter().for_each(|path| _ = guest.post(path).is(403, ""));
    site.run(&format!("token revoke {token}")).ok();
    assert_refused(&guest, 401, &[]);

    let audit = site.home("resourcemanager-1").join("audit.log");
    let line = r#""action":"sign a browser in","object":"user guest""#;
    wait_until("the audit log", || fs::read_to_string(&audit).unwrap().contains(line));
}

#[test]
#[ignore = "needs curl"]
fn bad_requests_are_refused_and_floods_of_output_are_cut() {
    let site = Site::start("");
    let admin = site.session(ADMIN);
    admin.get("/view/apps/7").is(404, "there is no app 7");
    admin.get("/view/apps/seven").is(400, "seven");
    admin.get("/view/apps?state=asleep").is(400, "is not a state");
    admin.get("/view/nodes/absent").is(404, "there is no node");
    site.write("large", vec![b'0'; 2 << 20]);
    let large = format!("@{}", site.path("large").display());
    admin.send("/api/sign-in", &["--data-binary", &large]).is(413, "");

    site.sh("run", "seq 1000000").ok();
    let log = admin.get("/api/apps/1/logs").is(200, "are left out here").body;
    assert!(log.contains(r"\n1000000\n") && log.len() < 5 << 20, "{} bytes", log.len());
}

/// A page's log does the same, with a limit of 200 nodes.
#[tokio::test]
async fn a_narrowed_follower_reads_only_so_many_nodes_and_the_named_ones() {
    let site = Site::start("--nodes 3");
    site.sh("run --detach --tasks 3 --cpus 2", "echo $CLEW_NODE; exec sleep 600").ok();
    wait_until("the output", || site.run("logs 1").stdout.lines().count() == 3);
    let client = Client::new(&site.config(ADMIN)).unwrap();
    let mut follower =
        client.follow(AppId(1), Selection::default()).narrow(1, vec!["node-3".into()]);
    let mut read = Vec::new();
    while let Some(followed) = follower.next().await.unwrap() {
        match followed {
            Followed::Output(Output::Text { bytes, .. }) => read.push(bytes),
            other => assert!(matches!(other, Followed::Status(_)), "{other:?}"),
        }
    }
    read.sort();
    assert_eq!(read, [b"node-1\n", b"node-3\n"]);
}

#[test]
#[ignore = "needs curl and openssl"]
fn beyond_loopback_it_needs_tls_and_a_session_ends() {
    let site = Site::start("");
    let config = site.home("resourcemanager-1").join("config.toml");
    let (plain, listen) = (fs::read_to_string(&config).unwrap(), &site.url["http://".len()..]);
    let check = || site.run(&format!("resourcemanager --check --config {}", config.display()));
    fs::write(&config, plain.replace(listen, "0.0.0.0:20001")).unwrap();
    check().fails(1, &["in the clear", "web.cert"]);

    let tls = plain.replace("[web]", "[web]\ncert = 'web.pem'\nkey = 'web.key'");
    fs::write(&config, tls.replace("\"8h\"", "\"3s\"")).unwrap();
    check().fails(1, &["cannot read web.pem"]);
    let mut openssl = Command::new("openssl");
    openssl.args(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=web -out web.pem -keyout web.key".split(' '),
    );
    openssl.args(["-addext", &format!("subjectAltName=IP:{}", site.host())]);
    Running::start(openssl.current_dir(site.home("resourcemanager-1"))).wait().ok();
    // As an editor on Windows would save it.
    let pem = site.home("resourcemanager-1").join("web.pem");
    let (text, ca) = (fs::read_to_string(&pem).unwrap(), site.path("ca.pem"));
    fs::write(&ca, &text).unwrap();
    fs::write(&pem, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    check().ok();

    signal(site.pid("resourcemanager-1"), Signal::SIGHUP);
    let (url, trust) = (format!("https://{listen}"), ["--cacert", ca.to_str().unwrap()]);
    let session = wait_for("a session over TLS", || {
        let code = site.link(ADMIN).strip_prefix(&format!("{url}/#"))?.to_owned();
        let answer =
            curl(&format!("{url}/api/sign-in"), &[&trust[..], &["--data", &code]].concat());
        let session =
            Bearer { url: url.clone(), secret: answer.json()["session"].as_str()?.into() };
        (session.send("/view/cluster", &trust).status == 200).then_some(session)
    });
    assert_eq!(curl(&site.url, &[]).status, 0);
    wait_until("the session to end", || session.send("/view/cluster", &trust).status == 401);
}

#[test]
#[ignore = "needs curl and etcd"]
fn a_standby_serves_the_ui_and_a_session_survives_a_failover() {
    let etcd = Etcd::start();
    let site =
        Site::start(&format!("--resourcemanagers 2 --metrics --etcd {}", etcd.endpoints()[0]));
    let leader = site.leader();
    let other = if leader.ends_with('1') { 2 } else { 1 };
    let [url, metrics] =
        [20, 21].map(|thousands| format!("http://{}:{thousands}00{other}", site.host()));
    let standby = Bearer { url, ..site.session(ADMIN) };
    standby.get("/view/nodes").is(200, "node-1");
    let scrape = || curl(&format!("{metrics}/metrics"), &[]).ok();
    assert!(scrape().contains("\nclew_leader 0\n") && !scrape().contains("clew_nodes"));

    site.stop(&leader, Signal::SIGKILL);
    let led = format!("Led by <b>{}:1700{other}", site.host());
    wait_until("the new leader", || standby.get("/view/cluster").body.contains(&led));
    wait_until("its metrics", || scrape().contains("\nclew_leader 1\n"));
}

#[test]
fn a_local_cluster_opens_no_http_port() {
    let configs = "cat ../../../resourcemanager-1/config.toml";
    let config = Clew::new(env!("CARGO_BIN_EXE_clew")).sh("run --local", configs).ok();
    assert!(config.contains("listen") && !config.contains("[web]") && !config.contains("metrics"));
}
