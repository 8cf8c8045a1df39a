//! The daemons' configs: checking, reloading, and their description in the docs.

use std::{collections::BTreeSet, fs, path::Path};

use clew_test_support::{Dev, signal, wait_until};
use nix::sys::signal::Signal;
use serde::{Serialize, de::DeserializeOwned};
use toml::{Table, Value};

use crate::{UNTIL_GO, cluster};

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn edit(cluster: &Dev, daemon: &str, old: &str, new: &str) {
    let path = cluster.home(daemon).join("config.toml");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old), "{text}");
    fs::write(path, text.replacen(old, new, 1)).unwrap();
}

#[test]
fn check_finds_mistakes_and_starts_nothing() {
    let cluster = cluster(1);
    let (manager, node) = ("resourcemanager-1", "node-1");
    let mistakes = [
        ("resourcemanager", manager, "listen", "lissen", "line 4: unknown key `lissen`; did you"),
        ("resourcemanager", manager, "node = \"8s\"", "node = \"1s\"", "five heartbeats"),
        ("resourcemanager", manager, "listen", "queues = \"gone\"\nlisten", "cannot read gone"),
        ("nodemanager", node, "/credentials", "/elsewhere", "elsewhere"),
        ("nodemanager", node, "max_pids = 4096", "max_pids = 0", "max_pids must be at least 1"),
        ("launcher", node, "\"auto\"", "\"cgroups\"", "did you mean `cgroup`?"),
    ];
    for (role, daemon, right, wrong, complaint) in mistakes {
        // The running daemon holds the port and the directory.
        let check = format!("{role} --check --config dev/{daemon}/config.toml");
        assert!(cluster.run(&check).ok().ends_with("config.toml is valid\n"));
        edit(&cluster, daemon, right, wrong);
        cluster.run(&check).fails(1, &[complaint]);
        edit(&cluster, daemon, wrong, right);
    }
}

#[test]
fn sighup_reloads_a_good_config_and_keeps_work_and_passes_over_a_bad_one() {
    let cluster = cluster(1);
    let mut task = cluster.start("run", &format!("echo started; {UNTIL_GO}; echo ended"));
    task.lines(1);
    let (manager, agent) = (cluster.pid("resourcemanager-1"), cluster.pid("node-1"));
    let logged = |daemon, text| {
        let log = cluster.home(daemon).join("log");
        wait_until(text, || fs::read_to_string(&log).unwrap().contains(text));
    };

    edit(&cluster, "node-1", "rack = \"default\"", "rak = \"east\"");
    signal(agent, Signal::SIGHUP);
    logged("node-1", "keeping the old config");
    edit(&cluster, "node-1", "rak", "rack");
    signal(agent, Signal::SIGHUP);
    signal(cluster.launcher_pid("node-1"), Signal::SIGHUP);
    cluster.wait_json("node status node-1", |node| node["rack"] == "east");

    edit(&cluster, "resourcemanager-1", "live_apps = 50000", "live_apps = 1");
    signal(manager, Signal::SIGHUP);
    logged("resourcemanager-1", "leading epoch=2");
    cluster.run("run -- true").fails(125, &["limit of 1 unfinished apps"]);

    cluster.write("go", "");
    assert_eq!(task.wait().ok(), "started\nended\n");
    assert_eq!((cluster.pid("resourcemanager-1"), cluster.pid("node-1")), (manager, agent));
}

/// A kind of config file.
struct Kind {
    file: &'static str,
    /// Parses a config, and gives it back with its defaults.
    fill: fn(&str) -> Result<String, String>,
}

const KINDS: [Kind; 2] = [
    Kind { file: "resourcemanager.toml", fill: fill::<clew_rm::Config> },
    Kind { file: "nodemanager.toml", fill: fill::<clew_agent::Config> },
];

fn fill<T: DeserializeOwned + Serialize>(text: &str) -> Result<String, String> {
    let config: T = clew_config::parse(text).map_err(|error| error.message)?;
    Ok(toml::to_string(&config).unwrap())
}

impl Kind {
    fn example(&self) -> String {
        fs::read_to_string(Path::new(TOP).join("package/examples").join(self.file)).unwrap()
    }

    /// The keys that the parser lists when it meets a strange one. None if `table` takes any.
    fn keys_of(&self, table: Option<&str>) -> Vec<String> {
        let probe = table.map_or("zzz = 0".into(), |table| format!("{table}.zzz = 0"));
        let refusal = (self.fill)(&probe).unwrap_err();
        let known = refusal.strip_prefix("unknown key `zzz`").unwrap_or_default();
        known.split('`').skip(1).step_by(2).map(str::to_owned).collect()
    }

    /// Each key, with the heading that its row in the docs must have.
    fn keys(&self) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for key in self.keys_of(None) {
            match self.keys_of(Some(&key)) {
                inner if inner.is_empty() => all.push((self.file.to_owned(), key)),
                inner => all.extend(inner.into_iter().map(|each| (format!("[{key}]"), each))),
            }
        }
        all
    }
}

/// Heading, key and default, from each table of the docs whose first cell names a file or a table.
fn documented() -> Vec<(String, String, Option<String>)> {
    let quoted = |cell: &str| -> Vec<String> {
        cell.split('`').skip(1).step_by(2).map(str::to_owned).collect()
    };
    let mut rows = Vec::new();
    for page in fs::read_dir(Path::new(TOP).join("docs")).unwrap() {
        let text = fs::read_to_string(page.unwrap().path()).unwrap_or_default();
        for block in text.split("\n\n") {
            let mut lines = block.lines().map(|line| line.split('|').collect::<Vec<_>>());
            let head = lines.next().unwrap_or_default();
            let ["", heading, " Default ", ..] = head[..] else { continue };
            let Some(heading) = quoted(heading).pop() else { continue };
            for cells in lines.skip(1) {
                let default = quoted(cells[2]).pop().filter(|it| cells[2] == format!(" `{it}` "));
                let keys = quoted(cells[1]).into_iter();
                rows.extend(keys.map(|key| (heading.clone(), key, default.clone())));
            }
        }
    }
    rows
}

#[test]
fn the_docs_describe_each_key_once() {
    let keys: BTreeSet<_> = KINDS.iter().flat_map(Kind::keys).collect();
    let mut described: Vec<_> = documented().into_iter().map(|(at, key, _)| (at, key)).collect();
    // The queue file has tables too.
    described.retain(|(at, _)| keys.iter().any(|(heading, _)| heading == at));
    let missing: Vec<_> = keys.iter().filter(|key| !described.contains(key)).collect();
    assert!(missing.is_empty(), "describe these in docs/config.md: {missing:?}");
    described.sort();
    assert_eq!(described, Vec::from_iter(keys.clone()));

    let index = fs::read_to_string(Path::new(TOP).join("docs/config.md")).unwrap();
    for (heading, _) in keys {
        assert!(index.contains(&format!("`{heading}`")), "docs/config.md leaves out {heading}");
    }
}

#[test]
fn the_docs_give_the_true_defaults() {
    let mut checked = 0;
    for kind in KINDS {
        let (keys, mut plain) = (kind.keys(), kind.example().parse::<Table>().unwrap());
        plain.insert("hadoop".into(), Table::new().into());
        if keys.iter().any(|(heading, _)| heading == "[etcd]") {
            plain.extend("etcd.endpoints = []".parse::<Table>().unwrap());
        }
        if keys.iter().any(|(heading, _)| heading == "[web]") {
            plain.extend("web.listen = '127.0.0.1:1'".parse::<Table>().unwrap());
        }
        for (heading, key, default) in documented() {
            let Some(default) = default.filter(|_| keys.contains(&(heading.clone(), key.clone())))
            else {
                continue;
            };
            let mut spelt_out = plain.clone();
            let table = match heading.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
                Some(name) => spelt_out.entry(name).or_insert(Table::new().into()).as_table_mut(),
                None => Some(&mut spelt_out),
            };
            table.unwrap().insert(key.clone(), default.parse().unwrap_or(Value::String(default)));
            let [ours, theirs] =
                [&plain, &spelt_out].map(|it| (kind.fill)(&it.to_string()).unwrap());
            assert_eq!(ours, theirs, "the default of {key} in {heading}");
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} defaults were found");
}

#[test]
fn the_examples_hold_with_their_options_switched_on() {
    for kind in KINDS {
        let switch_on = |line: &str| match line.strip_prefix('#') {
            Some(option) if !option.starts_with(' ') => format!("{option}\n"),
            _ => format!("{line}\n"),
        };
        let full: String = kind.example().lines().map(switch_on).collect();
        assert_ne!((kind.fill)(&full).unwrap(), (kind.fill)(&kind.example()).unwrap());
    }
}
