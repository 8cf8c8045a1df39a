//! Requests by curl.

use std::process::Command;

use clew_test_support::Running;
use serde_json::Value;

#[derive(Debug)]
pub struct Answer {
    /// 0 if none came.
    pub status: u16,
    pub body: String,
}

/// `options` are curl's.
pub fn curl(url: &str, options: &[&str]) -> Answer {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--write-out", "\n%{http_code}"]);
    let printed = Running::start(curl.args(options).arg(url)).wait().stdout;
    let (body, status) = printed.rsplit_once('\n').unwrap();
    Answer { status: status.parse().unwrap(), body: body.into() }
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> String {
        self.is(200, "").body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn is(self, status: u16, phrase: &str) -> Self {
        assert!(self.status == status && self.body.contains(phrase), "{status} {phrase}: {self:?}");
        self
    }
}
