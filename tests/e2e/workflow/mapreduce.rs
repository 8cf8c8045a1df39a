//! MapReduce jobs as steps.

use std::fs;

use clew_test_support::{signal, wait_until};
use nix::sys::signal::Signal::SIGINT;
use serde_json::Value;

use super::{kill_master, ran, start, step, write_flow};
use crate::{cluster, sorted_lines};

/// One job reads what an array makes, and two more read the first job's output at once.
const JOBS: &str = r#"
    [steps.make]
    tasks = 3
    run = 'mkdir -p "$HERE/in"; seq 0 $CLEW_TASK_INDEX > "$HERE/in/$CLEW_TASK_INDEX"'
    [steps.count]
    needs = "make"
    input = "in"
    output = "counts"
    split_size = "6B"
    mapper = 'NOTE; cat'
    reducer = '''AWAIT go; uniq -c | awk '{ print $2 "=" $1 }' '''
    reducers = 2
    settings = ["mapreduce.map.speculative=false", "mapreduce.reduce.speculative=false"]
    [steps.copy]
    needs = "count"
    input = ["counts"]
    output = "copy"
    reducers = 0
    [steps.sort]
    needs = "count"
    input = "counts"
    output = "sorted"
    settings = { my.own = "x" }
    reducer = 'sed "s/^/$my_own/"'
    [steps.show]
    needs = ["sort", "copy"]
    run = 'cat "$HERE"/sorted/part-* "$HERE"/copy/part-*'
"#;
const SHOWN: [&str; 6] = ["0=3", "1=2", "2=1", "x0=3", "x1=2", "x2=1"];

fn is_reducing(status: &Value) -> bool {
    let count = step(status, "count");
    count["running"] == 2 && count["succeeded"].as_u64() == count["tasks"].as_u64().map(|it| it - 2)
}

#[test]
fn a_job_reads_what_earlier_steps_made_and_keeps_its_maps_over_a_new_master() {
    let cluster = cluster(2);
    write_flow(&cluster, &format!("{JOBS}[steps.mark]\nrun = 'AWAIT mark'"));
    let run = start(&cluster, "");
    cluster.wait_json("app status 1", is_reducing);
    // A container is given back only once a checkpoint has its outcome, and so all earlier ones.
    cluster.write("mark", "");
    let is_marked = |it: &Value| step(it, "mark")["state"] == "SUCCEEDED" && it["containers"] == 3;
    cluster.wait_json("app status 1", is_marked);
    assert_eq!(ran(&cluster).len(), 3);
    kill_master(&cluster);
    cluster.write("go", "");
    let ran_once = run.wait().fails(0, &["count: Maps"]);
    assert_eq!(sorted_lines(&ran_once.stdout), SHOWN);
    assert!(ran(&cluster).is_empty(), "no map runs again");
    assert!(
        cluster.path("counts/_SUCCESS").exists() && !cluster.path("counts/_temporary").exists()
    );

    start(&cluster, "").wait().fails(125, &["step count", "it exists already", "stopped 3"]);
    assert!(cluster.path("counts/_SUCCESS").exists());
}

#[test]
fn a_job_that_is_cancelled_or_fails_leaves_no_folder_in_the_way_of_resuming() {
    let cluster = cluster(1);
    write_flow(&cluster, JOBS);
    let run = start(&cluster, "");
    cluster.wait_json("app status 1", is_reducing);
    signal(run.pid(), SIGINT);
    run.wait().fails(130, &[]);
    wait_until("the folder to go", || !cluster.path("counts").exists());

    write_flow(&cluster, &JOBS.replace("AWAIT go", "exit 9"));
    start(&cluster, "--resume").wait().fails(9, &["skipping 1 of 5", "step count: reduce"]);
    assert!(!cluster.path("counts").exists());

    write_flow(&cluster, &JOBS.replace("AWAIT go", "true"));
    fs::rename(cluster.path("in"), cluster.path("away")).unwrap();
    start(&cluster, "--resume").wait().fails(125, &["step count: cannot read"]);
    fs::rename(cluster.path("away"), cluster.path("in")).unwrap();
    assert_eq!(sorted_lines(&start(&cluster, "--resume").wait().ok()), SHOWN);
    start(&cluster, "--resume").wait().fails(0, &["skipping 5 of 5"]);
}
