//! Chromium, driven over WebDriver.

use std::process::Command;

use clew_test_support::{Running, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::curl;

const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    _driver: Running,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let home = TempDir::new().unwrap();
        let mut driver = Command::new("chromedriver");
        let driver = Running::start(
            driver.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path()),
        );
        let port: u16 = wait_for("chromedriver's port", || {
            driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let mut flags = vec![
            "--headless",
            "--window-size=1280,900",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-component-update",
            "--no-proxy-server",
            // It would otherwise look for its maker's servers.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*, EXCLUDE localhost, EXCLUDE *.localhost",
        ];
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _home: home,
        };
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, once any promise has settled.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until what `selector` finds shows `text`, and gives all that it shows.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) -> String {
        let script = json!({ "script": "return document.querySelector(arguments[0])?.innerText", "args": [selector] });
        wait_for(&format!("{text:?} in {selector}"), || {
            let shown = self.try_post("/execute/sync", &script).ok()?;
            shown.as_str().filter(|shown| shown.contains(text)).map(str::to_owned)
        })
    }

    /// With the mouse, once it is there.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        wait_until(&format!("a click on {selector}"), || {
            let found =
                self.try_post("/element", &json!({ "using": "css selector", "value": selector }));
            let id = found
                .ok()
                .and_then(|it| it.as_object()?.values().next()?.as_str().map(str::to_owned));
            id.is_some_and(|id| self.try_post(&format!("/element/{id}/click"), &json!({})).is_ok())
        });
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.post("/actions", json!({ "actions": [keyboard] }));
    }

    /// Presses Tab until `selector` has the focus.
    #[track_caller]
    pub fn tab_to(&self, selector: &str) {
        let arrived = format!("document.activeElement.matches({})", json!(selector));
        let reached = (0..60).any(|_| {
            self.press(TAB);
            self.eval(&arrived) == true
        });
        assert!(reached, "Tab does not reach {selector}");
    }

    /// Errors of scripts, failed requests and what the content security policy refused.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, &body).unwrap()
    }

    fn try_post(&self, path: &str, body: &Value) -> Result<Value, String> {
        let answer = curl(&format!("{}{path}", self.session), &["--json", &body.to_string()]);
        if answer.status == 200 { Ok(answer.json()["value"].take()) } else { Err(answer.body) }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = json!({ "script": "return location + '\\n' + document.body.innerText", "args": [] });
            eprintln!("--- the browser shows {:#?}", self.try_post("/execute/sync", &page));
        }
        curl(&self.session, &["--request", "DELETE"]);
    }
}
