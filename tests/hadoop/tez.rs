//! Tez, and Pig on top of it.

mod frameworks {
    use std::fs;

    use clew_test_support::{QUICK_JVM, SERVERS, hadoop_jars};

    use crate::*;

    /// Runs a class on a cluster that has the file `in`, and gives the lines of the folder `out`.
    /// In `words`, `@` stands for their parent.
    fn on_tez(class: &str, words: &[&str]) -> Vec<String> {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        let properties = [
            ("tez.lib.uris", format!("file://{SERVERS}/tez")),
            ("tez.use.cluster.hadoop-libs", "true".into()),
            // It is built on an older Jersey than Hadoop 3.5 has.
            ("tez.am.tez-ui.webservice.enable", "false".into()),
            ("tez.staging-dir", cluster.path("staging").display().to_string()),
            ("tez.am.launch.cmd-opts", QUICK_JVM.into()),
            ("tez.task.launch.cmd-opts", QUICK_JVM.into()),
        ];
        let properties = properties.map(|(name, value)| {
            format!("<property><name>{name}</name><value>{value}</value></property>")
        });
        cluster.write(
            "hadoop/conf/tez-site.xml",
            format!("<configuration>{}</configuration>", properties.concat()),
        );
        cluster.write("in", "b a\nc a b a\n");
        let path = format!("hadoop/conf:{}/*:{SERVERS}/tez/*", hadoop_jars());
        let mut java = Command::new("java");
        java.args(QUICK_JVM.split(' ')).args(["-cp", &path, class]);
        java.args(
            words
                .iter()
                .map(|word| word.replace('@', &cluster.scratch.path().display().to_string())),
        );
        succeeds(&cluster, Running::start(java.envs(&cluster.env).current_dir(&cluster.scratch)));

        let files = fs::read_dir(cluster.path("out")).unwrap().flatten();
        let parts = files.filter(|file| file.file_name().to_string_lossy().starts_with("part-"));
        let text: String = parts.map(|part| fs::read_to_string(part.path()).unwrap()).collect();
        text.lines().map(str::to_owned).collect()
    }

    #[test]
    #[ignore = "needs root and Tez"]
    fn tez_orders_words_by_their_counts() {
        let words = ["-Dtez.runtime.optimize.local.fetch=false", "@/in", "@/out"];
        assert_eq!(
            on_tez("org.apache.tez.examples.OrderedWordCount", &words),
            ["c\t1", "b\t2", "a\t3"]
        );
    }

    #[test]
    #[ignore = "needs root, Tez and Pig"]
    fn pig_counts_words() {
        let script = "lines = LOAD 'in' AS (line: chararray); \
            words = FOREACH lines GENERATE FLATTEN(TOKENIZE(line)) AS word; \
            counts = FOREACH (GROUP words BY word) GENERATE group, COUNT(words); STORE counts INTO 'out';";
        // It would pass on Hadoop 3's default, which is -1.
        let sizes = ["-Dmapreduce.map.memory.mb=1024", "-Dmapreduce.reduce.memory.mb=1024"];
        assert_eq!(
            on_tez("org.apache.pig.Main", &[sizes[0], sizes[1], "-x", "tez", "-e", script]),
            ["a\t3", "b\t2", "c\t1"]
        );
    }
}
