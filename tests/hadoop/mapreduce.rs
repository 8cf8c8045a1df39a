//! Hadoop's MapReduce, with its own master and clew's shuffle service.

use std::{collections::BTreeMap, fs};

use clew_test_support::{Hdfs, QUICK_JVM, wait_until};

use super::*;

fn example(cluster: &Dev, class: &str, options: &str, paths: &str) -> Running {
    let mut job = cluster.hadoop(&format!("examples.{class}"), options);
    for key in [
        "yarn.app.mapreduce.am.command-opts",
        "mapreduce.map.java.opts",
        "mapreduce.reduce.java.opts",
    ] {
        job.arg(format!("-D{key}={QUICK_JVM}"));
    }
    Running::start(job.args(paths.split(' ')))
}

#[test]
#[ignore = "needs root and Hadoop"]
fn word_count_on_hdfs() {
    let _turn = turn();
    let hdfs = Hdfs::start(&["localhost"]);
    let cluster = clew().hadoop_dev(NODES, Some(hdfs.config_dir()));
    let texts = [include_str!("../../README.md"), include_str!("../../docs/queues.md")];
    fs::create_dir(cluster.path("in")).unwrap();
    let mut counts = BTreeMap::<&str, u64>::new();
    for (n, text) in texts.iter().enumerate() {
        cluster.write(&format!("in/{n}"), text);
        text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
    }
    hdfs.shell(&format!("-put {} /in", cluster.path("in").display())).ok();

    let said =
        succeeds(&cluster, example(&cluster, "WordCount", "-Dmapreduce.job.reduces=2", "/in /out"));
    assert!(said.contains("Shuffled Maps =4") && said.contains("Failed Shuffles=0"), "{said}");
    let parts = hdfs.shell("-cat /out/part-*").ok();
    let counted = parts.lines().map(|line| line.split_once('\t').unwrap());
    assert_eq!(
        BTreeMap::from_iter(counted.map(|(word, count)| (word, count.parse().unwrap()))),
        counts
    );
}

mod frameworks {
    use super::*;

    #[test]
    #[ignore = "needs root and Hadoop"]
    fn a_moved_job_is_told_of_the_room_in_its_new_queue() {
        let (_turn, clew) = (turn(), clew());
        let queues =
            "queue = [{ name = 'default', maximum = { memory = '2G' } }, { name = 'wide' }]";
        clew.write("queues.toml", queues);
        clew.write("in", "word");
        let cluster = clew.hadoop_dev(&format!("{NODES} --queues queues.toml"), None);
        let [input, output, staging] =
            ["in", "out", "staging"].map(|name| cluster.path(name).display().to_string());
        // The map does not fit beside the master.
        let options = format!(
            "-Dyarn.app.mapreduce.am.resource.mb=1024 -Dmapreduce.map.memory.mb=2048 \
             -Dyarn.app.mapreduce.am.staging-dir={staging}"
        );
        let job = example(&cluster, "WordCount", &options, &format!("{input} {output}"));
        wait_until("the master", || job.stderr().contains("map 0%"));
        cluster.run("app move 1 wide").ok();
        succeeds(&cluster, job);
        let said = logs(&cluster, 1);
        let (_, last) = said.rsplit_once("headroom=<memory:").unwrap();
        let mebibytes: u64 = last.split_once(',').unwrap().0.parse().unwrap();
        assert!(mebibytes > 8192, "{mebibytes}");
    }

    #[test]
    #[ignore = "needs root and Hadoop"]
    fn terasort_on_hdfs_with_compressed_map_outputs() {
        let _turn = turn();
        let hdfs = Hdfs::start(&["localhost"]);
        let cluster = clew().hadoop_dev(NODES, Some(hdfs.config_dir()));
        let sorting = "-Dmapreduce.job.reduces=3 -Dmapreduce.map.output.compress=true";
        for (class, options, paths) in [
            ("TeraGen", "-Dmapreduce.job.maps=3", "300000 /in"),
            ("TeraSort", sorting, "/in /sorted"),
            ("TeraValidate", "", "/sorted /report"),
        ] {
            let said =
                succeeds(&cluster, example(&cluster, &format!("terasort.{class}"), options, paths));
            assert!(class != "TeraSort" || said.contains("Reduce output records=300000"), "{said}");
        }
        let report = hdfs.shell("-cat /report/part-*").ok();
        assert!(report.starts_with("checksum\t") && report.lines().count() == 1, "{report}");
    }
}
