//! Hadoop's real clients. `tests/servers/install` fetches them.

use std::{ffi::OsString, fmt::Display, fs, path::Path, process::Command};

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
    java(conf.display(), options, &format!("org.apache.hadoop.{class}"))
}

/// Runs any class, with `class_path` ahead of Hadoop's jars.
pub fn java(class_path: impl Display, options: &str, class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(QUICK_JVM.split(' ')).args(options.split_whitespace());
    java.arg("-cp").arg(format!("{class_path}:{}/*", hadoop_jars())).arg(class);
    java
}

/// The text of a file such as `core-site.xml`.
pub fn site_xml(settings: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let properties = settings.into_iter().map(|(name, value)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    });
    format!("<configuration>{}</configuration>", String::from_iter(properties))
}

/// `spark` names a folder of `target/servers`.
pub fn spark_home(spark: &str) -> String {
    let bin = format!("{SERVERS}/{spark}/bin");
    let mut find = Command::new(format!("{bin}/python"));
    Running::start(find.arg(format!("{bin}/find_spark_home.py"))).wait().ok().trim().to_owned()
}

impl Clew {
    /// Gives every later command the variables of a host that has Hadoop. `site` is its config
    /// folder, such as an HDFS's, or else `site` in the scratch directory.
    pub fn with_hadoop(mut self, site: Option<&Path>) -> Self {
        let site = site.map_or_else(|| self.path("site"), Path::to_owned);
        fs::create_dir_all(&site).unwrap();
        fs::write(site.join("log4j.properties"), LOGGING).unwrap();
        let java = fs::canonicalize("/usr/bin/java").unwrap();
        self.env.insert("JAVA_HOME".into(), java.ancestors().nth(2).unwrap().into());
        self.env.insert("HADOOP_COMMON_HOME".into(), hadoop_home().into());
        self.env.insert("HADOOP_CONF_DIR".into(), site.into());
        self
    }

    /// `clew dev --hadoop` on such a host, with `eval "$(clew hadoop-env)"` done for every later command.
    pub fn hadoop_dev(self, options: &str, site: Option<&Path>) -> Dev {
        let mut dev = self.with_hadoop(site).dev(&format!("--hadoop {options}"));
        for line in dev.run("hadoop-env --dir hadoop").ok().lines() {
            let (name, value) = line.strip_prefix("export ").unwrap().split_once('=').unwrap();
            dev.env.insert(name.into(), OsString::from(value.trim_matches('\'')));
        }
        dev
    }

    /// `spark-submit --master yarn`, of the Spark that [`spark_home`] finds.
    pub fn spark_submit(&self, spark: &str) -> Command {
        let home = spark_home(spark);
        let mut submit = Command::new(format!("{home}/bin/spark-submit"));
        submit.envs(&self.env).env("SPARK_HOME", home).current_dir(&self.scratch);
        submit.env("PYSPARK_PYTHON", format!("{SERVERS}/{spark}/bin/python"));
        for whose in ["driver", "executor", "yarn.am"] {
            submit.arg("--conf").arg(format!("spark.{whose}.extraJavaOptions={QUICK_JVM}"));
        }
        submit.args("--master yarn --executor-memory 512m --driver-memory 512m --conf".split(' '));
        submit.arg(format!("spark.yarn.stagingDir={}", self.scratch.path().display()));
        submit
    }

    /// As [`hadoop_java`], in this one's folder and environment. `words` are split at spaces.
    pub fn hadoop(&self, class: &str, words: &str) -> Command {
        let mut java = hadoop_java(self.env["HADOOP_CONF_DIR"].as_ref(), "", class);
        java.args(words.split_whitespace()).current_dir(&self.scratch).envs(&self.env);
        java
    }
}
