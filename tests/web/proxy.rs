//! An app's own UI, which is anybody's code.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use clew_proto::v1::Progress;
use serde_json::json;

use crate::{
    browser::Browser,
    http::curl,
    site::{ADMIN, Site},
};

/// Serves on the cluster's address. It redirects from `/`, and otherwise shows the request's head.
fn app_with_ui(site: &Site, reported_host: &str) -> u64 {
    let listener = TcpListener::bind((site.host(), 0)).unwrap();
    let web_url = format!("http://{reported_host}:{}", listener.local_addr().unwrap().port());
    let own = web_url.clone();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let status = match head.starts_with("GET / ") {
                true => format!("302 Found\r\nLocation: {own}/jobs/"),
                false => "200 OK\r\nSet-Cookie: planted=1; Path=/".into(),
            };
            let page = format!("<pre>{head}</pre>");
            write!(stream, "HTTP/1.1 {status}\r\nContent-Type: text/html\r\n\r\n{page}").ok();
        }
    });
    site.report(Progress { web_url, ..Progress::default() })
}

#[test]
#[ignore = "needs Chromium"]
fn an_apps_ui_gets_neither_our_session_nor_our_origin_nor_another_apps() {
    let (site, browser) = (Site::start(""), Browser::start());
    // A host that is no node's is not dialled: this one could not even be resolved.
    let apps = [site.host(), "elsewhere.invalid"].map(|host| app_with_ui(&site, host));
    browser.open(&site.link(ADMIN));
    browser.sees("h1", "Cluster");
    let session = browser.eval("localStorage.getItem('session')");
    let [first, second] = apps.map(|app| {
        browser.open(&format!("{}/apps/{app}", site.url));
        browser.click("[data-post$='/ui']");
        let seen = browser.sees("pre", "GET /jobs/ HTTP/1.1");
        assert!(seen.contains("cookie: proxy-user=") && !seen.contains("clew-app"), "{seen}");
        assert!(!seen.contains("authorization") && !seen.contains("referer"), "{seen}");
        assert_eq!(browser.eval("[localStorage.length, document.cookie]"), json!([0, ""]));
        assert_eq!(
            browser.eval("/^\\/proxy\\/application_\\d+_\\d+\\/jobs\\/$/.test(location.pathname)"),
            true
        );
        browser.eval("location.origin").as_str().unwrap().to_owned()
    });
    assert!(first != second && first != site.url);

    // What a script of the second app can get.
    let fetch = |url: &str, options: &str| {
        browser.eval(&format!("fetch('{url}', {options}).then(it => it.text(), () => 'refused')"))
    };
    let stolen =
        format!("{{ method: 'POST', headers: {{ authorization: 'Bearer ' + {session} }} }}");
    assert_eq!(fetch(&format!("{}/api/apps/1/kill", site.url), &stolen), "refused");
    assert_eq!(fetch(&format!("{first}/jobs/"), "{ credentials: 'include' }"), "refused");
    assert!(fetch("/view/apps", "{}").as_str().unwrap().starts_with("<pre>GET /view/apps"));
    browser.eval(&format!("void (location = '{first}/jobs/kill')"));
    browser.sees("body", "requests from other sites are refused");
    assert_eq!(site.json("app status 1")["state"], "RUNNING");
}

#[test]
#[ignore = "needs curl"]
fn a_pass_opens_one_apps_ui_for_as_long_as_its_holder_may_see_it() {
    let site = Site::start("");
    let [app, other] = [(); 2].map(|()| app_with_ui(&site, "node-1"));
    site.write("operator", site.run("token issue --user operator --admin").ok());
    let entrance = site.session("operator").post(&format!("/api/apps/{app}/ui")).ok();
    let origin = entrance.split_once("/.clew").unwrap().0;
    let elsewhere = |url: &str| url.replace(&format!("app-{app}-"), &format!("app-{other}-"));
    curl(origin, &[]).is(401, "open this app's UI from");
    curl(&elsewhere(&entrance), &[]).is(401, "");
    curl(&entrance.replace("enter?", "enter?9"), &[]).is(401, "");

    let head = curl(&entrance, &["--include"]).is(200, "HttpOnly; SameSite=Strict").body;
    let cookie = head.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0;
    let visit = |origin: &str| curl(&format!("{origin}/a?b"), &["--include", "--cookie", cookie]);
    assert!(!visit(origin).is(200, "GET /a?b ").body.contains("planted"));
    visit(&elsewhere(origin)).is(401, "");
    let token = site.json("token list")[0]["id"].take();
    site.run(&format!("token revoke {}", token.as_str().unwrap())).ok();
    visit(origin).is(401, "revoked");

    site.run(&format!("app kill {app}")).ok();
    site.session(ADMIN).post(&format!("/api/apps/{app}/ui")).is(404, "has no UI of its own now");
}
