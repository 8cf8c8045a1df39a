//! Jobs on a real HDFS, which has a DataNode on each node's host.

use std::{collections::BTreeMap, fmt::Write};

use clew_test_support::{Hdfs, Running, signal, wait_until};
use nix::sys::signal::Signal::SIGKILL;

use crate::{Jobs, clew, sorted, until};

const MAPPER: &str = r#"#!/usr/bin/env python3
import sys
for line in sys.stdin:
    for word in line.split():
        print(f"{word}\t1")
"#;
const REDUCER: &str = r#"#!/usr/bin/env python3
import itertools, sys
pairs = (line.rstrip("\n").split("\t") for line in sys.stdin)
for word, group in itertools.groupby(pairs, lambda pair: pair[0]):
    print(word, sum(int(count) for _, count in group), sep="\t")
"#;

/// One test, as HDFS is slow to start.
#[test]
#[ignore = "needs HDFS"]
fn python_scripts_run_where_the_blocks_are_and_outlive_an_agent_and_the_master() {
    let (hdfs, clew) = (Hdfs::start(&["node-1", "node-2", "node-3"]), clew());
    // However slow the host, no map gives up on its node.
    clew.write("queues.toml", "node_delay = '1h'");
    let mut cluster = clew.dev("--nodes 3 --node-cpus 2 --node-memory 2G --queues queues.toml");
    let (mut text, mut counts) = (String::new(), BTreeMap::<_, u32>::new());
    for n in 0..60_000_u64 {
        let word = format!("{:0>99}", n * n % 997);
        writeln!(text, "{word} {word} {word} {word} {word}").unwrap();
        *counts.entry(word).or_default() += 5;
    }
    let expected = String::from_iter(counts.iter().map(|(word, n)| format!("{word}\t{n}\n")));
    cluster.write("text", text);
    cluster.write("map.py", MAPPER);
    cluster.write("reduce.py", REDUCER);
    let (url, here) = (&hdfs.url, cluster.scratch.path().display().to_string());
    hdfs.shell(&format!("-D dfs.blocksize=1048576 -put {here}/text {here}/reduce.py /")).ok();
    let check = |folder: &str| {
        assert!(sorted(&hdfs.shell(&format!("-cat /{folder}/part-*")).ok()) == expected);
        let listed = hdfs.shell(&format!("-ls -C -R /{folder}")).ok().replace(folder, "");
        assert_eq!(listed, "//_SUCCESS\n//part-00000\n//part-00001\n");
    };

    let words = "-files map.py,hdfs:///reduce.py -input hdfs:///text -numReduceTasks 2";
    let mut job = cluster.job(&format!("{words} -output hdfs:///calm"), "map.py", "reduce.py");
    Running::start(job.env("HADOOP_CONF_DIR", hdfs.config_dir()).env("HADOOP_USER_NAME", "other"))
        .wait()
        .ok();
    check("calm");
    assert_eq!(cluster.counters(1)["Job: node-local maps"], 29);

    let words = format!(
        "-files map.py,reduce.py -input {}/text -numReduceTasks 2",
        url.replace(":8020", "")
    );
    let held = format!(r#"touch "$HERE/held"; {}"#, until("go"));
    let mapper = format!("[ $mapreduce_task_partition != 20 ] || {{ {held}; }}; python3 map.py");
    let words = format!("{words} -output {url}/stormy");
    let job = Running::start(&mut cluster.job(&words, &mapper, "reduce.py"));
    wait_until("a map to be held", || cluster.path("held").exists());
    let staged = hdfs.shell("-stat %r /stormy/_temporary/*/staged/*").ok();
    assert_eq!(staged, "10\n".repeat(2));
    cluster.stop("node-2", SIGKILL);
    signal(cluster.master_pid(2), SIGKILL);
    cluster.restart("node-2");
    cluster.write("go", "");
    job.wait().ok();
    check("stormy");
    assert_eq!(cluster.counters(2)["Maps: input records"], 60_000);

    cluster.mapreduce(&words, "", "").fails(125, &["exists already"]);
    let failing = format!("--input {url}/reduce.py --output {url}/failed --reducers 0");
    cluster.mapreduce(&failing, "cat; exit 3", "").fails(3, &[]);
    hdfs.shell("-test -e /failed").fails(1, &[]);
}
