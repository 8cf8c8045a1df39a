//! The examples of the Rust API. `cargo test --workspace` builds them.

use clew_test_support::Clew;

use crate::{Jobs, cluster, sorted};

fn run(clew: &Clew, example: &str, words: &str) {
    let program = clew.binary.with_file_name("examples").join(example);
    clew.mapreduce(&format!("--program {} {words}", program.display()), "", "").ok();
}

#[test]
fn word_count_and_grep() {
    let cluster = cluster(1);
    cluster.write("in", "to be or\nnot to\tbe\n".repeat(3000));
    run(&cluster, "word_count", "--input in --output counts --reducers 2 --sort-buffer 32K");
    assert_eq!(sorted(&cluster.text("counts")), "be\t6000\nnot\t3000\nor\t3000\nto\t6000\n");

    run(&cluster, "grep", "--input in --output found -D text=or --reducers 0");
    let line = format!("file://{}\tto be or\n", cluster.path("in").display());
    assert!(cluster.text("found") == line.repeat(3000));
    assert_eq!(cluster.counters(2)["Grep: lines found"], 3000);
}

#[test]
fn terasort_sorts_what_teragen_writes_and_teravalidate_can_tell() {
    let cluster = cluster(2);
    run(&cluster, "teragen", "--maps 3 -D rows-per-map=20000 --reducers 0 --output rows");
    run(&cluster, "terasort", "--total-order --reducers 3 --input rows --output sorted");
    assert_eq!(cluster.text("rows").len(), 6_000_000);
    assert!(cluster.text("sorted") == sorted(&cluster.text("rows")));

    let [before, after] = ["rows", "sorted"].map(|rows| {
        run(&cluster, "teravalidate", &format!("--input {rows} --output {rows}.report"));
        cluster.text(&format!("{rows}.report"))
    });
    let (same, misplaced) = before.split_once("misplaced\t").unwrap();
    assert!(same.starts_with("rows\t60000\n") && misplaced != "0\n", "{before}");
    assert_eq!(after, format!("{same}misplaced\t0\n"));
}
