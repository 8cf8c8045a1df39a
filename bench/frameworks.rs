//! Hadoop's MapReduce and Spark on real YARN: against clew's MapReduce, and against themselves on clew.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command, thread};

use clew_test_support::{Clew, Dev, QUICK_JVM, site_xml, spark_home};

use crate::{
    clew,
    figures::{rounds, sized, time},
    mapreduce::{GB, SORT, job, sh, write_rows, write_words},
    peers::{
        Peer, Tuning, Yarn, introduce, turn,
        yarn::{JAR, own_class},
    },
    table::Table,
};

const EXECUTORS: usize = 2;
const MAPS: usize = 4;
/// Few JVMs, each of which sorts its split without a spill.
const HADOOP_AT_ITS_BEST: &str = "-Dmapreduce.job.reduces=2 -Dmapreduce.task.io.sort.mb=800 \
    -Dmapreduce.map.sort.spill.percent=0.99 -Dmapreduce.map.memory.mb=2048 -Dmapreduce.reduce.memory.mb=2048 \
    -Dmapreduce.map.java.opts=-XX:+UseSerialGC -Dmapreduce.reduce.java.opts=-XX:+UseSerialGC \
    -Dmapreduce.reduce.input.buffer.percent=0.7 -Dmapreduce.job.reduce.slowstart.completedmaps=1 \
    -Dmapreduce.map.speculative=false -Dmapreduce.reduce.speculative=false -Dio.file.buffer.size=131072 \
    -Dmapreduce.client.completion.pollinterval=100 -Dmapreduce.client.progressmonitor.pollinterval=100 \
    -Dyarn.app.mapreduce.am.resource.mb=1024 -Dyarn.app.mapreduce.am.command-opts=-XX:TieredStopAtLevel=1";

pub fn terasort() {
    let (cluster, bytes) = (clew().dev(""), sized(GB));
    write_rows(&cluster, bytes);
    let check = "cat out/part-* >ours && cat theirs/part-* | cmp - ours && rm ours";
    // On the local file system, maps look for the partitions' file in the job's working folder.
    let theirs = "-Dmapreduce.job.working.dir={theirs} {in} {theirs}";
    race(&cluster, bytes, SORT, "examples.terasort.TeraSort", theirs, check);
}

pub fn streaming() {
    let (cluster, bytes) = (clew().dev(""), sized(GB));
    write_words(&cluster, bytes);
    let [map, reduce] = [("map", "tr ' ' '\\n'"), ("reduce", "uniq -c")].map(|(name, line)| {
        cluster.write(name, format!("#!/bin/sh\nLC_ALL=C exec {line}\n"));
        fs::set_permissions(cluster.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        cluster.path(name).display().to_string()
    });
    let ours = format!(
        "mapreduce -q --input in --output out --reducers 2 --mapper {map} --reducer {reduce}"
    );
    let theirs = format!("-input {{in}} -output {{theirs}} -mapper {map} -reducer {reduce}");
    let check = "counts() { awk '{ print $2, $1 }' $1/part-* | sort; }
        counts out >ours && test -s ours && counts theirs | cmp - ours";
    race(&cluster, bytes, &ours, "streaming.HadoopStreaming", &theirs, check);
}

/// clew's job against Hadoop's `class`, whose `words` name the folders as `{in}` and `{theirs}`.
fn race(cluster: &Dev, bytes: usize, ours: &str, class: &str, words: &str, check: &str) {
    introduce(
        "Hadoop MapReduce",
        &format!("On tuned YARN, with a map for each CPU and {HADOOP_AT_ITS_BEST}"),
    );
    let cpus = thread::available_parallelism().unwrap().get();
    let (yarn, mut table) = (Yarn::start(Tuning::Tuned, 1 + 2 * cpus), Table::costs("s"));
    let here = cluster.scratch.path().display();
    let words = format!(
        "{HADOOP_AT_ITS_BEST} -Dmapreduce.input.fileinputformat.split.minsize={} \
         -Dyarn.app.mapreduce.am.staging-dir={here}/staging {}",
        bytes.div_ceil(cpus),
        words.replace('{', &format!("{here}/")).replace('}', ""),
    );
    yarn.rest(true);
    for _ in 0..rounds(3) {
        table.add("clew", job(cluster, ours));
        sh(cluster, "rm -rf theirs && sync --file-system .");
        table.add(yarn.name(), turn(&yarn, || time(&mut yarn.host.hadoop(class, &words)).0));
        sh(cluster, check);
    }
    println!("{} MB, and the outputs are equal", bytes / 1_000_000);
    table.print();
    table.judge("clew", "YARN", 4.0);
}

pub fn spark_start() {
    let jars = format!("spark.yarn.jars=local:{}/jars/*", spark_home("spark"));
    starts("executors registered", EXECUTORS, |host| {
        let mut submit = host.spark_submit("spark");
        submit.args(["--deploy-mode", "cluster", "--num-executors", &EXECUTORS.to_string()]);
        for setting in [&*jars, "spark.ui.enabled=false", "spark.yarn.report.interval=200ms"] {
            submit.args(["--conf", setting]);
        }
        submit.args(["--class", "SparkStart", &JAR]);
        submit
    });
}

pub fn maps_start() {
    starts("maps running", MAPS, |host| {
        let staging = host.path("staging").display().to_string();
        let settings = [
            ("yarn.app.mapreduce.am.staging-dir", &*staging),
            ("yarn.app.mapreduce.am.command-opts", QUICK_JVM),
            ("mapreduce.map.java.opts", QUICK_JVM),
            ("mapreduce.client.completion.pollinterval", "200"),
        ];
        host.write("job.xml", site_xml(settings));
        own_class(host, "", "MapsStart")
    });
}

/// Runs one job on each cluster in turn. It is given a folder for its marks, and `count`.
fn starts(running: &str, count: usize, client: impl Fn(&Clew) -> Command) {
    let (cluster, yarns) = thread::scope(|scope| {
        let yarns =
            [Tuning::Defaults, Tuning::Tuned].map(|it| scope.spawn(move || Yarn::start(it, 8)));
        let cluster = clew().hadoop_dev("--node-cpus 8 --node-memory 8G", None);
        (cluster, yarns.map(|yarn| yarn.join().unwrap()))
    });
    yarns.iter().for_each(|yarn| yarn.rest(true));
    let mut tables = [(); 2].map(|()| Table::costs("s"));
    let mut measure = |name: &str, host: &Clew, submitted_ms: &dyn Fn() -> usize| {
        let marks = tempfile::tempdir().unwrap();
        time(client(host).arg(marks.path()).arg(count.to_string()));
        let submitted_ms = submitted_ms();
        for (table, what) in tables.iter_mut().zip(["started", "running"]) {
            table.add(name, (last_mark(marks.path(), what, count) - submitted_ms) as f64 / 1e3);
        }
    };
    for _ in 0..rounds(3) {
        let newest =
            || cluster.json("app list --limit 1")[0]["submitted_ms"].as_u64().unwrap() as usize;
        measure("clew", &cluster, &newest);
        for yarn in &yarns {
            turn(yarn, || measure(yarn.name(), &yarn.host, &|| yarn.submitted_ms()));
        }
    }
    for (table, what) in tables.iter().zip(["containers' processes started", running]) {
        println!("from the app's submission to all {count} {what}");
        table.print();
        table.judge("clew", "YARN", 2.0);
    }
}

/// The time in the last of the marks that `java/Marks.java` left, of which there must be `count`.
fn last_mark(folder: &Path, what: &str, count: usize) -> usize {
    let names =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let times = names.filter_map(|name| name.strip_prefix(what)?.split('-').nth(1)?.parse().ok());
    let times = Vec::from_iter(times);
    assert_eq!(times.len(), count, "marks of {what}");
    times.into_iter().max().unwrap()
}
