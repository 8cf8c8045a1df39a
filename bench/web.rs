//! The web UI's pages, from the request to the answer's last byte.

use std::process::Command;

use clew_test_support::Clew;

use crate::figures::{Samples, time};

const ROUNDS: usize = 20;

/// `ui` is `clew ui`, for the cluster to be measured.
pub fn measure(ui: &mut Command, paths: &[&str]) {
    let (url, session) = sign_in(ui);
    for path in paths {
        let (samples, bytes) = fetch(&format!("{url}{path}"), &session, ROUNDS);
        samples.print(&format!("{path}, {} KB", bytes.div_ceil(1000)), "ms");
        println!("  at worst {:.0} ms", samples.quantile(1.0));
    }
}

/// The UI's address, and a session there.
pub fn sign_in(ui: &mut Command) -> (String, String) {
    let link = time(ui).1;
    let (url, code) = link.trim().split_once("/#").unwrap();
    let answer = time(curl().args(["--data", code, &format!("{url}/api/sign-in")])).1;
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    (url.to_owned(), answer["session"].as_str().unwrap().to_owned())
}

/// The milliseconds of each request, and the size of the answer.
pub fn fetch(url: &str, bearer: &str, rounds: usize) -> (Samples, usize) {
    let (mut samples, mut bytes) = (Samples::default(), 0);
    for _ in 0..rounds {
        let words = ["--oauth2-bearer", bearer, "--write-out", "\n%{time_total}", url];
        let page = time(curl().args(words)).1;
        samples.push(1e3 * page.rsplit_once('\n').unwrap().1.parse::<f64>().unwrap());
        bytes = page.len();
    }
    (samples, bytes)
}

fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*"]);
    curl
}

/// An array that has really run, and printed a line for each task.
pub fn array() {
    let cluster: &Clew = &crate::clew().dev("");
    time(&mut cluster.command("run --tasks 100000 --memory 16M -- echo line", None));
    measure(&mut cluster.command("ui", None), &["/view/apps/1", "/api/apps/1/logs"]);
}
