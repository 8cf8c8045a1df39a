//! Hadoop Streaming's conventions, and the forms that input takes.

use std::{fs, process::Command};

use crate::{Jobs, clew, cluster, numbers, sorted};

#[test]
fn the_readmes_job_counts_words() {
    let clew = clew();
    clew.write("in", "to be or\nnot to be\n");
    let ran = clew.mapreduce("--local --input in --output out", "tr -s ' ' '\\n'", "uniq -c");
    ran.fails(0, &["input records"]);
    assert_eq!(clew.text("out"), "      2 be\n      1 not\n      1 or\n      2 to\n");
}

#[test]
fn files_as_people_save_them_read_alike() {
    let cluster = cluster(1);
    let make = r"mkdir -p in/deep; cd in; printf 'a\nb\n' > plain; : > empty; echo no > _hidden
        printf '\357\273\277c\r\nd' > deep/windows; printf 'e\rf\r' > mac; printf 'x\377\0y\n' > bytes
        echo g | gzip > 1.GZ; echo h | gzip >> 1.GZ";
    let mut sh = Command::new("sh");
    assert!(sh.args(["-ec", make]).current_dir(&cluster.scratch).status().unwrap().success());
    cluster.write("in/2.zst", zstd::encode_all(&b"i\n"[..], 0).unwrap());
    let mut packed = bzip2::read::BzEncoder::new(&b"j\n"[..], bzip2::Compression::fast());
    std::io::copy(&mut packed, &mut fs::File::create(cluster.path("in/3.bz2")).unwrap()).unwrap();

    for (out, options, mapper) in
        [("a", "", ""), ("b", "--split-size 3B", "cat"), ("c", "--concatenate", "cat")]
    {
        cluster.mapreduce(&format!("--input in --output {out} {options}"), mapper, "").ok();
        assert_eq!(cluster.parts(out), [b"a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nx\xff\0y\n"]);
    }
    cluster.mapreduce("-input in/[mp]*,in/deep -output d", "", "").ok();
    assert_eq!(cluster.text("d"), "a\nb\nc\nd\ne\nf\n");
}

#[test]
fn as_in_hadoop_an_empty_file_has_a_mapper_and_a_reducer_with_no_record_writes_nothing() {
    let cluster = cluster(1);
    cluster.write("in", "");
    cluster.mapreduce("-input in in -output a -reducer NONE -numReduceTasks 0", "wc -l", "").ok();
    assert_eq!(cluster.text("a"), "0\n0\n");
    cluster.mapreduce("-input in -output b -numReduceTasks 3", "echo key", "wc -l").ok();
    assert_eq!((cluster.parts("b").len(), &*cluster.text("b")), (3, "1\n"));
}

#[test]
fn what_a_command_leaves_in_the_background_holds_nothing_up_and_loses_no_output() {
    let cluster = cluster(1);
    let mapper = "sleep 600 >/dev/null & (sleep 0.2; echo late) & echo early";
    cluster.mapreduce("--maps 1 --output a", mapper, "").ok();
    assert_eq!(cluster.text("a"), "early\nlate\n");
    let heartbeat = "while sleep 0.1; do echo reporter:status:alive >&2; done &";
    let words = "--maps 1 --output b --timeout 1s -D mapreduce.map.maxattempts=1";
    cluster.mapreduce(words, heartbeat, "").fails(124, &["neither read"]);
}

#[test]
fn small_files_share_a_map_and_each_has_a_mapper_that_knows_its_name() {
    let cluster = cluster(1);
    fs::create_dir(cluster.path("in")).unwrap();
    (0..50).for_each(|n| cluster.write(&format!("in/{n}"), "line\n"));
    let mapper = r#"echo "${mapreduce_map_input_file##*/}""#;
    cluster.mapreduce("--input in --output out --reducers 0", mapper, "").ok();
    assert_eq!(cluster.parts("out").len(), 1);
    assert_eq!(sorted(&cluster.text("out")), sorted(&numbers(50)));
}

#[test]
fn key_fields_partition_and_give_a_secondary_sort() {
    let cluster = cluster(1);
    let line = |user: u32, time: u32| format!("u{user}.{time}.visit\n");
    let visits = [9, 100, 20, 3].map(|time| (0..8).map(move |user| line(user, time)));
    cluster.write("in", String::from_iter(visits.into_iter().flatten()));
    let library = "org.apache.hadoop.mapreduce.lib.partition";
    let words = format!(
        "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 \
         -D map.output.key.field.separator=. -D mapreduce.partition.keypartitioner.options=-k1,1 \
         -D mapreduce.job.output.key.comparator.class={library}.KeyFieldBasedComparator \
         -partitioner {library}.KeyFieldBasedPartitioner -input in -output out -numReduceTasks 3"
    );
    let mut job = cluster.job(&words, "cat", "cat");
    job.args(["-D", "mapreduce.partition.keycomparator.options=-k1,1 -k2,2nr"]);
    clew_test_support::Running::start(&mut job).wait().ok();

    let text = cluster.text("out");
    assert_eq!(text.lines().count(), 32);
    for user in 0..8 {
        let latest_first = [100, 20, 9, 3].map(|time| format!("u{user}.{time}\tvisit\n"));
        assert!(text.contains(&latest_first.concat()), "{text}");
    }
    assert!(cluster.parts("out").iter().filter(|part| !part.is_empty()).count() > 1);
}

#[test]
fn scripts_get_their_files_and_variables_and_report_counters() {
    let cluster = cluster(2);
    cluster.write("in", numbers(100));
    cluster.write("table", "from a file");
    cluster.write(
        "map.sh",
        "#!/bin/sh\nwhile read n; do echo reporter:counter:Mine,lines,2 >&2; done\n\
         echo reporter:status:done >&2; echo own words >&2\n\
         echo $(cat table) $my_setting $OWN $mapreduce_task_ismap $mapreduce_job_reduces\n",
    );
    let words = "-D my.setting=set -cmdenv OWN=own -files map.sh,table -input in -output out";
    let ran = cluster.mapreduce(&format!("{words} --split-size 100B"), "map.sh", "uniq -c");
    assert!(!ran.fails(0, &["own words", "Mine"]).stderr.contains("reporter:"));
    assert_eq!(cluster.text("out"), "      3 from a file set own true 1\n");
    let counters = cluster.counters(1);
    assert_eq!((counters["Mine: lines"], counters["Maps: input records"]), (200, 100));
}

#[test]
fn a_combiner_shrinks_the_shuffle_and_changes_no_result() {
    let cluster = cluster(1);
    cluster.write("in", "a\t1\nb\t2\n".repeat(5000));
    cluster
        .write("sum", "#!/bin/sh\nawk '{ s[$1] += $2 } END { for (k in s) print k \"\\t\" s[k] }'");
    cluster
        .mapreduce("--input in --output out --sort-buffer 64K --combiner ./sum", "", "./sum")
        .ok();
    assert_eq!(sorted(&cluster.text("out")), "a\t5000\nb\t10000\n");
    assert!(cluster.counters(1)["Reducers: input records"] < 100);

    let commas = "-D mapreduce.output.textoutputformat.separator=,";
    cluster.mapreduce(&format!("--input in --output csv --combiner ./sum {commas}"), "", "").ok();
    assert_eq!(cluster.text("csv"), "a,5000\nb,10000\n");
}

#[test]
fn a_total_order_gives_even_parts_that_are_sorted_together() {
    let cluster = cluster(2);
    let text = numbers(40_000);
    cluster.write("in", &text);
    cluster
        .mapreduce("--input in --output out --total-order --reducers 4 --split-size 50K", "", "")
        .ok();
    assert!(cluster.text("out") == sorted(&text));
    let sizes = Vec::from_iter(cluster.parts("out").iter().map(Vec::len));
    assert!(sizes.iter().all(|size| size.abs_diff(text.len() / 4) < text.len() / 20), "{sizes:?}");
}
