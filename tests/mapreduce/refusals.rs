//! Bad jobs get their cause, and leave nothing.

use std::fs;

use crate::{Jobs, cluster};

#[test]
fn a_bad_job_is_refused_by_name_and_makes_no_folder() {
    let cluster = cluster(1);
    cluster.write("in", "line\n");
    cluster.write("in.snappy", "?");
    for (words, why) in [
        ("--input missing", "nothing has that name"),
        ("--input in.snappy", ".snappy"),
        ("--input /dev/null", "neither a file nor a folder"),
        ("--input in --reducers 10001", "10000 reducers"),
        ("--input in --memory 1T", "1 TiB"),
        ("--input in --queue nowhere", "nowhere"),
        ("--maps 100001", "100000 maps"),
        ("--input in -D stream.map.output=rawbytes", "stream.map.output"),
        ("--input in -D mapred.output.compress=true", "mapred.output.compress"),
        ("--input in -inputformat SequenceFileInputFormat", "SequenceFileInputFormat"),
    ] {
        cluster.mapreduce(&format!("{words} --output out"), "", "").fails(125, &[why]);
        assert!(!cluster.path("out").exists(), "{words}");
    }
}

#[test]
fn an_output_folder_that_exists_is_refused_and_left_alone() {
    let cluster = cluster(1);
    fs::create_dir(cluster.path("out")).unwrap();
    cluster.write("out/mine", "kept");
    std::os::unix::fs::symlink("out", cluster.path("link")).unwrap();
    for output in ["out", "missing/../out", "link", "out/mine"] {
        let words = format!("--input out --output {output}");
        cluster.mapreduce(&words, "false", "").fails(125, &["exists already"]);
    }
    assert_eq!(fs::read_dir(cluster.path("out")).unwrap().count(), 1);
}

#[test]
fn a_damaged_input_or_a_wrong_program_fails_the_job() {
    let cluster = cluster(1);
    cluster.write("cut.zst", &zstd::encode_all(&b"some lines\n"[..], 0).unwrap()[..12]);
    for (words, why) in [("", "cut.zst"), ("--program /bin/true", "not a clew-mapreduce Program")] {
        cluster
            .mapreduce(&format!("--input cut.zst --output out {words}"), "", "")
            .fails(1, &[why]);
        assert!(!cluster.path("out").exists());
    }
}
