//! Hadoop's real clients. `tests/servers/install` fetches them.

use std::{ffi::OsString, fs, path::Path, process::Command};

use nix::{
    sched::{CloneFlags, unshare},
    unistd::sethostname,
};

use crate::{Clew, Dev, Running, SERVERS};

/// A JVM that starts quickly and stays small.
pub const QUICK_JVM: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";
const LOGGING: &str = "log4j.rootLogger=INFO,e\nlog4j.appender.e=org.apache.log4j.ConsoleAppender\n\
    log4j.appender.e.target=System.err\nlog4j.appender.e.layout=org.apache.log4j.PatternLayout\n\
    log4j.appender.e.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n\n";

/// Gives this thread, and all that it starts, a network with only loopback. Hadoop's programs listen
/// on every address. It needs root.
pub fn isolate() {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS).expect("this needs root");
    sethostname("localhost").unwrap();
    Running::start(Command::new("ip").args(["link", "set", "lo", "up"])).wait().ok();
}

/// What `HADOOP_COMMON_HOME` is on a node. Every jar is in the one folder.
pub fn hadoop_home() -> String {
    format!("{SERVERS}/hadoop-home")
}

/// Such as `hadoop-mapreduce-examples`.
pub fn hadoop_jar(name: &str) -> String {
    let mut jars = fs::read_dir(hadoop_jars()).expect("tests/servers/install has run").flatten();
    let jar = jars.find(|jar| jar.file_name().to_string_lossy().starts_with(name));
    jar.unwrap_or_else(|| panic!("there is no {name}")).path().display().to_string()
}

pub fn hadoop_jars() -> String {
    format!("{}/share/hadoop/common/lib", hadoop_home())
}

/// Runs a class below `org.apache.hadoop`, with `options` for the JVM.
pub fn hadoop_java(conf: &Path, options: &str, class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(QUICK_JVM.split(' ')).args(options.split_whitespace());
    java.arg("-cp").arg(format!("{}:{}/*", conf.display(), hadoop_jars()));
    java.arg(format!("org.apache.hadoop.{class}"));
    java
}

impl Clew {
    /// `clew dev --hadoop`, with `eval "$(clew hadoop-env)"` done for every later command. `site`
    /// is the config folder that both begin with, such as an HDFS's.
    pub fn hadoop_dev(mut self, options: &str, site: Option<&Path>) -> Dev {
        let site = site.map_or_else(|| self.path("site"), Path::to_owned);
        fs::create_dir_all(&site).unwrap();
        fs::write(site.join("log4j.properties"), LOGGING).unwrap();
        let java = fs::canonicalize("/usr/bin/java").unwrap();
        self.env.insert("JAVA_HOME".into(), java.ancestors().nth(2).unwrap().into());
        self.env.insert("HADOOP_COMMON_HOME".into(), hadoop_home().into());
        self.env.insert("HADOOP_CONF_DIR".into(), site.into());
        let mut dev = self.dev(&format!("--hadoop {options}"));
        for line in dev.run("hadoop-env --dir hadoop").ok().lines() {
            let (name, value) = line.strip_prefix("export ").unwrap().split_once('=').unwrap();
            dev.env.insert(name.into(), OsString::from(value.trim_matches('\'')));
        }
        dev
    }

    /// As [`hadoop_java`], in this one's folder and environment. `words` are split at spaces.
    pub fn hadoop(&self, class: &str, words: &str) -> Command {
        let mut java = hadoop_java(self.env["HADOOP_CONF_DIR"].as_ref(), "", class);
        java.args(words.split_whitespace()).current_dir(&self.scratch).envs(&self.env);
        java
    }
}
