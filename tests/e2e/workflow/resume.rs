//! `--resume`.

use super::{ran, start, step, write_flow};
use crate::{clew, cluster};

const CHAIN: &str = r#"
    [steps.a]
    run = 'NOTE'
    [steps.b]
    needs = "a"
    run = 'NOTE; true'
    [steps.c]
    needs = "b"
    run = 'NOTE; THIRD'
    [steps.d]
    needs = "c"
    run = 'NOTE'
"#;

#[test]
fn what_succeeded_is_skipped_until_it_or_one_before_it_changes() {
    let clew = clew();
    let resume = |text: &str| {
        write_flow(&clew, text);
        start(&clew, "--local --resume").wait()
    };
    resume(&CHAIN.replace("THIRD", "exit 3")).fails(3, &["no earlier run"]);
    assert_eq!(ran(&clew), ["a", "b", "c"]);

    // Neither a step's place nor its means are part of what it does.
    let mended = CHAIN.replace("THIRD", "true");
    let mended = format!("[defaults]\nmemory = '64M'\n[steps.new]\nrun = 'true'\n{mended}");
    resume(&mended).fails(0, &["skipping 2 of 5 steps"]);
    assert_eq!(ran(&clew), ["c", "d"]);
    resume(&mended).fails(0, &["skipping 5 of 5 steps"]);
    assert!(ran(&clew).is_empty());

    resume(&mended.replacen("NOTE; true", "NOTE; :", 1)).fails(0, &["b has changed"]);
    assert_eq!(ran(&clew), ["b", "c", "d"]);
    start(&clew, "--local").wait().ok();
    assert_eq!(ran(&clew), ["a", "b", "c", "d"]);

    clew.write("flow.toml.state", r#"{"format": 2}"#);
    resume(&mended).fails(125, &["cannot resume from", "it has format 2"]);
    start(&clew, "--local --state missing/state").wait().fails(0, &["cannot be written"]);
}

#[test]
fn a_detached_run_is_resumed_from_what_the_cluster_knows() {
    let cluster = cluster(1);
    write_flow(&cluster, &CHAIN.replace("THIRD", "AWAIT go"));
    assert_eq!(start(&cluster, "--detach").wait().ok(), "1\n");
    cluster.wait_json("app status 1", |it| step(it, "c")["running"] == 1);
    start(&cluster, "--resume").wait().fails(125, &["app 1 still runs this workflow"]);
    cluster.run("app kill 1").ok();
    cluster.run("app wait 1").fails(143, &[]);
    assert!(cluster.run("app status 1").ok().contains("cut short"));

    ran(&cluster);
    cluster.write("go", "");
    start(&cluster, "--resume").wait().ok();
    assert_eq!(ran(&cluster), ["c", "d"]);
    assert_eq!(step(&cluster.json("app status 2"), "a")["state"], "SKIPPED");
}
