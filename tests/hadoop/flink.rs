//! Flink in application mode.

mod frameworks {
    use clew_test_support::{SERVERS, hadoop_jars};

    use crate::*;

    #[test]
    #[ignore = "needs root, a JDK and Flink"]
    fn a_keyed_job_on_two_task_managers() {
        let _turn = turn();
        let cluster = clew().hadoop_dev(NODES, None);
        let script = r#"
            flink=$(echo "$0"/flink/lib/*/site-packages/pyflink)
            javac -d classes -cp "$flink/lib/*" "$1/Sums.java"
            jar --create --file sums.jar --main-class Sums -C classes .
            exec "$flink/bin/flink" run -t yarn-application -p 2 -Dexecution.runtime-mode=BATCH \
              -Dyarn.staging-directory="file://$PWD" sums.jar"#;
        let mut flink = Command::new("bash");
        flink.args(["-ec", script, SERVERS, JOBS]).envs(&cluster.env).current_dir(&cluster.scratch);
        flink
            .env("HADOOP_CLASSPATH", format!("{}/*", hadoop_jars()))
            .env("FLINK_LOG_DIR", cluster.scratch.path());
        succeeds(&cluster, Running::start(&mut flink));
        let printed = cluster.run("logs 1").stdout;
        assert!(
            ["1498500", "1499500", "1500500"].iter().all(|sum| printed.contains(sum)),
            "{printed}"
        );
    }
}
