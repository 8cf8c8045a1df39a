//! The pages, as a new user finds their way through them.

use clew_proto::v1::{Counter, Phase, Progress, Step, step::State};
use clew_test_support::Running;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{
    browser::{Browser, ENTER},
    site::{ADMIN, Site},
};

const MARKUP: &str = r#"</title></a>"'><img src=x onerror=alert(1)><script>alert(2)</script>&amp;"#;

#[test]
#[ignore = "needs Chromium"]
fn the_first_page_leads_to_why_an_app_is_stuck_and_why_another_ran_out_of_memory() {
    let (mut site, browser) = (Site::start(""), Browser::start());
    browser.open(&site.url);
    browser.sees("main", "clew ui");
    browser.open(&site.link(ADMIN));
    browser.sees("#latest", "No apps here");
    assert_eq!(browser.eval("location.hash + document.cookie"), "");

    // The page finds these by itself.
    let hog = "echo about to grow >&2; tail /dev/zero";
    site.sh("run --name hog --memory 32M", hog).fails(137, &[]);
    site.run("run --detach --name holder --cpus 2 -- sleep 600").ok();
    site.wait_json("app status 2", |app| app["containers"] == 2);
    site.run("run --detach --name stuck -- echo at last").ok();
    browser.sees("#trouble-1", "ran out of memory");
    browser.sees("#trouble-3", "CPU");
    browser.sees("#map", "100%");

    browser.click("#trouble-1 a");
    let why = browser.sees("#why", "Task 0 ran out of memory (limit 32 MiB");
    assert!(why.contains("about to grow") && why.contains("--memory 64M"), "{why}");
    browser.sees("#memory", "of 32 MiB");
    assert_eq!(browser.eval("document.querySelectorAll('#timeline rect.failed').length"), 1);
    browser.eval("history.back()");
    browser.click("#trouble-3 a");
    let why = browser.sees("#why", "1 container needs 512 MiB, 1 CPU");
    assert!(why.contains("1 node"), "{why}");

    // By keyboard alone: find the app that is in the way, and kill it.
    browser.tab_to(".top a[href='/apps']");
    browser.press(ENTER);
    browser.sees("h1", "Apps");
    browser.tab_to("input[name=name]");
    browser.press("HOLD");
    // An update leaves what is being typed alone.
    site.run("run --detach --name later -- true").ok();
    browser.sees("#app-4", "later");
    browser.press(ENTER);
    browser.sees("tbody:not(:has(#app-3))", "holder");
    for (target, then, text) in [
        ("#app-2 a.app", "h1", "holder"),
        ("button.danger", "dialog[open]", "Kill app 2?"),
        ("#yes", "#why", "It was killed"),
    ] {
        browser.tab_to(target);
        browser.press(ENTER);
        browser.sees(then, text);
    }
    browser.open(&format!("{}/apps/3", site.url));
    browser.sees(".log", "at last");

    browser.click(".top a[href='/queues']");
    browser.sees("table", "default");
    browser.click(".top a[href='/nodes']");
    browser.click("#node-node-1 a");
    browser.click(".actions button");
    browser.click("#yes");
    browser.sees("#why", "an admin drained it");
    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let before = background();
    browser.click("#theme");
    assert_ne!(background(), before);
    assert_eq!(browser.complaints(), json!([]));

    // The session outlives the daemon.
    site.stop("resourcemanager-1", Signal::SIGKILL);
    browser.sees("#alert", "may be out of date");
    site.dev.restart("resourcemanager-1");
    browser.sees("#live", "Live");
    browser.click("#sign-out");
    browser.sees("main", "clew ui");
    assert_eq!(browser.eval("localStorage.getItem('session')"), json!(null));
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_names_logs_and_reports_stays_text() {
    let (site, browser) = (Site::start(""), Browser::start());
    let script =
        r#"echo "$1"; until [ -e "$0/go" ]; do sleep 0.02; done; echo "then $1" >&2; exit 3"#;
    let mut run = site.command("run --detach", None);
    run.args(["--name", MARKUP, "--", "sh", "-c", script]).arg(site.path("")).arg(MARKUP);
    Running::start(&mut run).wait().ok();
    let step = |name: &str, state: State, needs: &[u32]| Step {
        name: name.into(),
        state: state.into(),
        needs: needs.into(),
        message: MARKUP.into(),
        ..Step::default()
    };
    site.report(Progress {
        counters: vec![Counter { group: MARKUP.into(), name: MARKUP.into(), value: -1234 }],
        phases: vec![Phase { name: MARKUP.into(), done: f32::NAN, ..Phase::default() }],
        steps: vec![step("first", State::Succeeded, &[]), step("second", State::Failed, &[0])],
        ..Progress::default()
    });
    let shows = |selector: &str, text: &str| {
        browser.sees(selector, text);
        assert_eq!(browser.eval("document.querySelectorAll('main :is(img, script)').length"), 0);
    };

    browser.open(&site.link(ADMIN));
    shows("#latest", MARKUP);
    browser.click("#app-1 a.app");
    shows("h1", MARKUP);
    shows(".log .out", MARKUP);
    site.write("go", "");
    shows(".log .err", &format!("then {MARKUP}"));
    shows("#why pre", MARKUP);

    browser.open(&format!("{}/apps/2", site.url));
    shows("#counters", "-1,234");
    ["#counters", "#phases", "#steps .remark"].into_iter().for_each(|card| shows(card, MARKUP));
    assert_eq!(browser.eval("document.querySelectorAll('#steps .step').length"), 2);

    site.write(
        "flow.toml",
        "[steps.a]\nrun = 'echo first'\n[steps.b]\nneeds = 'a'\nrun = 'echo second; false'",
    );
    site.run("workflow run flow.toml").fails(1, &[]);
    browser.open(&format!("{}/apps/3", site.url));
    shows("#why", "Step b exited with code 1");
    browser.click(".step.succeeded");
    shows("#logs", "Log of step a");
    assert_eq!(browser.sees(".log:has([data-task='a/0'])", "first").trim(), "first");

    browser.open(&format!("{}/apps?name={}", site.url, MARKUP.replace('&', "%26")));
    shows("#app-1", MARKUP);
    assert_eq!(browser.eval("document.querySelector('[name=name]').value"), MARKUP);
    assert_eq!(browser.complaints(), json!([]));
    browser.open(&format!("{}/nodes/<img src=x>", site.url));
    shows("main", "<img src=x>");
}
