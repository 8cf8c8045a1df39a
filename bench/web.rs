//! The web UI's pages, from the request to the answer's last byte.

use std::process::Command;

use clew_test_support::Clew;

use crate::figures::{Samples, time};

const ROUNDS: usize = 20;

/// `ui` is `clew ui`, for the cluster to be measured.
pub fn measure(ui: &mut Command, paths: &[&str]) {
    let (link, curl) = (time(ui).1, || {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*"]);
        curl
    });
    let (url, code) = link.trim().split_once("/#").unwrap();
    let answer = time(curl().args(["--data", code, &format!("{url}/api/sign-in")])).1;
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    for path in paths {
        let (mut samples, mut bytes) = (Samples::default(), 0);
        for _ in 0..ROUNDS {
            let mut curl = curl();
            curl.args(["--oauth2-bearer", answer["session"].as_str().unwrap()]);
            let page =
                time(curl.args(["--write-out", "\n%{time_total}", &format!("{url}{path}")])).1;
            samples.push(1e3 * page.rsplit_once('\n').unwrap().1.parse::<f64>().unwrap());
            bytes = page.len();
        }
        samples.print(&format!("{path}, {} KB", bytes.div_ceil(1000)), "ms");
        println!("  at worst {:.0} ms", samples.quantile(1.0));
    }
}

/// An array that has really run, and printed a line for each task.
pub fn array() {
    let cluster: &Clew = &crate::clew().dev("");
    time(&mut cluster.command("run --tasks 100000 --memory 16M -- echo line", None));
    measure(&mut cluster.command("ui", None), &["/view/apps/1", "/api/apps/1/logs"]);
}
