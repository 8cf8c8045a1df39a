//! `clew mapreduce`, as its users run it. Tests in a module named `hdfs` or `s3` need that server,
//! and `tests/run` gives it to them.

mod faults;
mod hdfs;
mod programs;
mod random;
mod refusals;
mod s3;
mod streaming;

use std::{collections::BTreeMap, fs, process::Command};

use clew_test_support::{Clew, Dev, Ran, Running};

fn clew() -> Clew {
    Clew::new(env!("CARGO_BIN_EXE_clew"))
}

/// Each node has room for two tasks of the default size.
fn cluster(nodes: u32) -> Dev {
    clew().dev(&format!("--nodes {nodes} --node-cpus 2 --node-memory 2G"))
}

trait Jobs {
    /// `words` are split at spaces. The commands find the scratch directory in `$HERE`, and one
    /// that is empty is left out.
    fn job(&self, words: &str, mapper: &str, reducer: &str) -> Command;
    /// The content of each part, given that the folder has those and `_SUCCESS` and nothing else.
    fn parts(&self, folder: &str) -> Vec<Vec<u8>>;
    /// The counters of an app that has ended, by "GROUP: NAME".
    fn counters(&self, app: u64) -> BTreeMap<String, i64>;

    fn mapreduce(&self, words: &str, mapper: &str, reducer: &str) -> Ran {
        Running::start(&mut self.job(words, mapper, reducer)).wait()
    }

    fn text(&self, folder: &str) -> String {
        String::from_utf8(self.parts(folder).concat()).unwrap()
    }
}

impl Jobs for Clew {
    fn job(&self, words: &str, mapper: &str, reducer: &str) -> Command {
        let here = self.scratch.path().display();
        let mut command = self.command(&format!("mapreduce --env HERE={here} {words}"), None);
        let given = [["-mapper", mapper], ["-reducer", reducer]];
        command.args(given.iter().filter(|[_, line]| !line.is_empty()).flatten());
        command
    }

    fn parts(&self, folder: &str) -> Vec<Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        let parts = Vec::from_iter((1..names.len()).map(|n| format!("part-{:05}", n - 1)));
        assert_eq!(names, [&["_SUCCESS".to_owned()][..], &parts].concat());
        parts.iter().map(|part| fs::read(self.path(folder).join(part)).unwrap()).collect()
    }

    fn counters(&self, app: u64) -> BTreeMap<String, i64> {
        let status = self.json(&format!("app status {app}"));
        let named = status["progress"]["counters"].as_array().unwrap().iter().map(|counter| {
            let [group, name] = ["group", "name"].map(|key| counter[key].as_str().unwrap());
            (format!("{group}: {name}"), counter["value"].as_i64().unwrap())
        });
        named.collect()
    }
}

/// The numbers below `count`, a line each.
fn numbers(count: u64) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

fn sorted(text: &str) -> String {
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    lines.sort_unstable();
    lines.concat()
}

/// Shell code that blocks until the test makes a file of this name.
fn until(name: &str) -> String {
    format!(r#"while [ ! -e "$HERE/{name}" ]; do sleep 0.02; done"#)
}
