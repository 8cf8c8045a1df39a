//! The launch script. Clients quote for exactly the two rounds of bash's parsing that YARN's has,
//! so their values and commands go into it unescaped.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::Path,
};

use crate::wire::LaunchContext;

type Variables = BTreeMap<String, String>;

const OPENS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";

pub struct Script<'a> {
    pub log_dir: &'a Path,
    /// The node's. The app may replace them, or build on them.
    pub defaults: &'a Variables,
    pub forced: &'a Variables,
}

impl Script<'_> {
    pub fn text(&self, context: &LaunchContext) -> String {
        let java = context.env.get("JAVA_HOME").or(self.defaults.get("JAVA_HOME"));
        let release = java.and_then(|home| fs::read_to_string(format!("{home}/release")).ok());
        // Java 8 calls itself 1.8, and refuses these options.
        let opens =
            if release.is_some_and(|it| it.contains("JAVA_VERSION=\"1.")) { "" } else { OPENS };
        let expand = |text: &str| {
            let text = text.replace("<LOG_DIR>", &self.log_dir.to_string_lossy());
            text.replace("<CPS>", ":")
                .replace("<ADD_OPENS>", opens)
                .replace("{{", "$")
                .replace("}}", "")
        };

        let mut text = "set -o pipefail -e\nexport JVM_PID=$$\n".to_owned();
        for (name, value) in self.defaults.iter().chain(self.forced) {
            writeln!(text, "export {name}='{}'", value.replace('\'', r"'\''"))
                .expect("a String grows");
        }
        let own = context.env.iter().filter(|(name, _)| !self.forced.contains_key(*name));
        let own: Variables = own.map(|(name, value)| (name.clone(), expand(value))).collect();
        for name in in_order(&own) {
            writeln!(text, "export {name}=\"{}\"", own[name]).expect("a String grows");
        }
        text + &format!("exec /bin/bash -c \"{}\"\n", expand(&context.commands.join(" ")))
    }
}

/// Each name after those that its value refers to, as far as cycles allow.
fn in_order(variables: &Variables) -> Vec<&str> {
    let (mut order, mut seen) = (Vec::new(), BTreeSet::new());
    // With whether all that it refers to has been placed.
    let mut stack = Vec::from_iter(variables.keys().rev().map(|name| (name.as_str(), false)));
    while let Some((name, ready)) = stack.pop() {
        if ready {
            order.push(name);
        } else if let Some(value) = variables.get(name).filter(|_| seen.insert(name)) {
            stack.push((name, true));
            stack.extend(references(value).map(|name| (name, false)));
        }
    }
    order
}

fn references(value: &str) -> impl Iterator<Item = &str> {
    value.split('$').skip(1).filter_map(|rest| {
        let rest = rest.trim_start_matches(['{', '#']);
        rest.split(|letter: char| !(letter.is_ascii_alphanumeric() || letter == '_')).next()
    })
}

#[test]
fn bash_sees_what_it_would_under_yarn() {
    let map = |pairs: &[(&str, &str)]| {
        Variables::from_iter(pairs.iter().map(|&(a, b)| (a.into(), b.into())))
    };
    let env = map(&[
        ("A", "{{Z}}<CPS>${TOOL}"),
        ("Z", "$NM_HOST"),
        ("NM_HOST", "mine"),
        ("TOOL", "$TOOL/bin"),
    ]);
    let commands =
        ["printf", "'%s|'", "'$A'", r#"'a \"b\" \$HOME'"#, "<LOG_DIR>/x"].map(String::from).into();
    let (defaults, forced) = (&map(&[("TOOL", "/t")]), &map(&[("NM_HOST", "$(node)")]));
    let script = Script { log_dir: Path::new("/logs"), defaults, forced };
    let text = script.text(&LaunchContext { env, commands, ..LaunchContext::default() });
    let printed = std::process::Command::new("bash").args(["-c", &text]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), r#"$(node):/t/bin|a "b" $HOME|/logs/x|"#);
}
