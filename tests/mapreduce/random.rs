//! Jobs over random input give what `mapper | LC_ALL=C sort | reducer` gives.

use std::process::Command;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{Jobs, cluster};

/// Each mapper treats lines one by one, and each reducer a key at a time, in any order of values.
const MAPPERS: [&str; 3] = ["cat", "sed p", "grep -av ab; true"];
const REDUCERS: [&str; 2] = ["cut -f1 | uniq -c", "cat"];

#[test]
fn any_input_split_size_and_buffer_size_gives_what_the_pipeline_gives() {
    let cluster = cluster(2);
    let sh = |script: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-c", script]).env("LC_ALL", "C").current_dir(&cluster.scratch);
        sh.output().unwrap().stdout
    };
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        let length = 1 << random.random_range(0..16);
        let input =
            Vec::from_iter((0..length).map(|_| *b"aab \t\n\n\xff".choose(&mut random).unwrap()));
        cluster.write("in", input);
        let [mapper, reducer] =
            [&MAPPERS[..], &REDUCERS].map(|all| *all.choose(&mut random).unwrap());
        let words = format!(
            "--env LC_ALL=C --input in --output {seed} --split-size {}B --sort-buffer {}B --reducers {} {}",
            random.random_range(length / 8..=length).max(1),
            1 << random.random_range(9..20),
            random.random_range(1..4),
            ["", "--total-order"].choose(&mut random).unwrap(),
        );
        cluster.mapreduce(&words, mapper, reducer).ok();
        let expected = sh(&format!("sed '$a\\' in | ({mapper}) | sort | {reducer} | sort"));
        assert!(sh(&format!("sort {seed}/part-*")) == expected, "{words}: {mapper}, {reducer}");
    }
}
