//! The daemons' metrics, and the example alerts.

use std::{collections::BTreeSet, fs, process::Command};

use clew_test_support::{Running, wait_for};

use crate::{TOP, http::curl, site::Site};

fn promtool(arguments: &str) {
    let mut shell = Command::new("sh");
    let ran = Running::start(shell.args(["-c", &format!("promtool {arguments}")]).current_dir(TOP))
        .wait();
    assert_eq!(ran.code, 0, "{ran:?}");
}

/// The words that name one of clew's metrics.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("clew_")).collect()
}

#[test]
#[ignore = "needs promtool"]
fn the_metrics_count_work_in_a_fixed_set_of_series_that_the_alerts_and_docs_name() {
    let site = Site::start("--metrics");
    let scrape = |port: u16, lines: &[&str]| {
        wait_for(&format!("{lines:?}"), || {
            let text = curl(&format!("http://{}:{port}/metrics", site.host()), &[]).ok();
            lines.iter().all(|wanted| text.lines().any(|line| line == *wanted)).then_some(text)
        })
    };
    let idle = scrape(21001, &["clew_leader 1", r#"clew_nodes{state="ready"} 1"#])
        + &scrape(21101, &["clew_node_registered 1", r#"clew_node_cpus{kind="capacity"} 2"#]);

    site.run("run --tasks 5 -- true").ok();
    site.run("run --memory 32M -- tail /dev/zero").fails(137, &[]);
    site.run("run --detach --tasks 3 -- sleep 600").ok();
    let manager = [
        "clew_apps_submitted_total 3",
        r#"clew_apps_ended_total{state="failed"} 1"#,
        r#"clew_apps{state="running"} 1"#,
        r#"clew_queue_cpus{queue="root.default",kind="demand"} 3"#,
        r#"clew_queue_containers{queue="root",state="waiting"} 1"#,
    ];
    let node = [
        r#"clew_node_tasks_ended_total{how="out_of_memory"} 1"#,
        r#"clew_node_cpus{kind="granted"} 2"#,
        "clew_node_containers 3",
    ];
    let busy = [scrape(21001, &manager), scrape(21101, &node)];
    for text in &busy {
        site.write("metrics", text);
        promtool(&format!("check metrics <'{}'", site.path("metrics").display()));
    }
    let busy = busy.concat();
    assert_eq!(busy.lines().count(), idle.lines().count());

    let read = |path: &str| fs::read_to_string(format!("{TOP}/{path}")).unwrap();
    assert_eq!(names(&read("docs/metrics.md")), names(&busy));
    assert!(names(&read("package/examples/alerts.yml")).is_subset(&names(&busy)));
    promtool("check rules package/examples/alerts.yml");
    promtool("test rules tests/web/alerts.yml");
}
