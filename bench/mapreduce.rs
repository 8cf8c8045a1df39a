//! Sorting and counting, against the usual tools on the same cores and memory. Rivals take turns,
//! read from the page cache and write to the same disk, and their outputs must be equal.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    process::Command,
};

use clew_test_support::{Dev, Hdfs};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use crate::{
    clew,
    figures::{Samples, time},
};

pub const GB: usize = 1_000_000_000;
const ROUNDS: usize = 3;
pub const SORT: &str = "mapreduce -q --input in --output out --total-order --reducers 2";
/// In the JVM alone, which is Spark at its fastest.
const SPARK_QUERY: &str = "INSERT OVERWRITE DIRECTORY 'theirs' USING csv OPTIONS (sep '\\t') \
    SELECT word, count(*) FROM (SELECT explode(split(value, ' ')) AS word FROM text.`in`) GROUP BY word";

pub fn sort() {
    let cluster = clew().dev("");
    write_rows(&cluster, GB);
    let [mut ours, mut theirs] = [(); 2].map(|()| Samples::default());
    for _ in 0..ROUNDS {
        ours.push(job(&cluster, SORT));
        theirs.push(sh(&cluster, "sort --parallel=2 -S 512M -T . -o theirs in").0);
        sh(&cluster, "cat out/part-* | cmp - theirs && rm theirs");
    }
    ours.print("clew sorts 1 GB", "s");
    theirs.print("sort --parallel=2 -S 512M", "s");
    println!("clew is {:.2} times as fast", theirs.median() / ours.median());

    write_rows(&cluster, 10 * GB);
    let seconds = job(&cluster, SORT);
    println!("10 GB: {seconds:.1} s, {:.1} times as long", seconds / ours.median());
    let status = cluster.json(&format!("app status {}", ROUNDS + 1));
    println!("the largest task's peak: {} bytes", status["progress"]["peak_memory_bytes"]);
    let check = "cat out/part-* | sort --check && cat out/part-* | wc --bytes";
    assert_eq!(sh(&cluster, check).1.trim(), (10 * GB).to_string());
}

pub fn word_count() {
    let cluster = clew().dev("");
    write_words(&cluster, GB);
    let program = cluster.binary.with_file_name("examples").join("word_count");
    let words = format!("mapreduce -q --input in --output out --program {}", program.display());
    let spark = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/servers/spark");
    let spark = format!(
        "PATH={spark}/bin:$PATH SPARK_LOCAL_IP=127.0.0.1 spark-sql --master 'local[2]' --driver-memory 1g \
         -c spark.ui.enabled=false -c spark.sql.shuffle.partitions=2 \
         -c spark.sql.catalogImplementation=in-memory -f query 2>&1"
    );
    cluster.write("query", SPARK_QUERY);
    let [mut ours, mut theirs, mut query] = [(); 3].map(|()| Samples::default());
    for _ in 0..ROUNDS {
        ours.push(job(&cluster, &words));
        let (seconds, log) = sh(&cluster, &spark);
        theirs.push(seconds);
        let (_, own_timing) = log.rsplit_once("Time taken: ").expect("Spark times its query");
        query.push(own_timing.split(' ').next().unwrap().parse().unwrap());
        sh(&cluster, "sort theirs/part-* | cmp - out/part-00000");
    }
    ours.print("clew counts the words of 1 GB", "s");
    theirs.print("Spark local[2]", "s");
    query.print("Spark's query alone, once it has started", "s");
    let [whole, started] = [theirs, query].map(|it| it.median() / ours.median());
    println!("clew is {whole:.2} times as fast, or {started:.2} times without Spark's start");
}

pub fn small_jobs() {
    let cluster = clew().dev("");
    let (text, commands) = ("a line of text\n".repeat(68), "--mapper cat --reducer cat");
    fs::create_dir(cluster.path("many")).unwrap();
    (0..10_000).for_each(|number| cluster.write(&format!("many/{number}"), &text));
    cluster.write("one", &text);
    cluster.write("joined", text.repeat(10_000));
    for (what, input, files, rounds) in [
        ("a file of 1 KB", "one", 1, 50),
        ("a file of 10 MB", "joined", 10_000, ROUNDS),
        ("10,000 files of 1 KB, --concatenate", "many --concatenate", 10_000, ROUNDS),
        ("10,000 files of 1 KB, a process for each", "many", 10_000, ROUNDS),
    ] {
        let words = format!("mapreduce -q --output out {commands} --input {input}");
        Samples::from(Vec::from_iter((0..rounds).map(|_| 1e3 * job(&cluster, &words))))
            .print(what, "ms");
        assert!(fs::read_to_string(cluster.path("out/part-00000")).unwrap() == text.repeat(files));
    }
}

pub fn locality() {
    let hdfs = Hdfs::start(&["node-1", "node-2", "node-3"]);
    for copies in 1..=3 {
        let cluster = clew().dev("--nodes 3 --node-cpus 2 --node-memory 2G");
        write_rows(&cluster, 100 << 20);
        let (file, url) = (cluster.path("in"), format!("{}/{copies}", hdfs.url));
        let settings = format!("-D dfs.blocksize=1m -D dfs.replication={copies}");
        hdfs.shell(&format!("{settings} -put {} {url}", file.display())).ok();
        job(&cluster, &format!("mapreduce -q --input {url} --output out"));
        let status = cluster.json("app status 1");
        let mut counters = status["progress"]["counters"].as_array().unwrap().iter();
        let local = &counters.find(|it| it["name"] == "node-local maps").unwrap()["value"];
        println!("replication {copies}: {local} of 100 maps are node-local");
    }
}

/// Its seconds, with nothing left over from the last for the disk to do.
pub fn job(cluster: &Dev, words: &str) -> f64 {
    sh(cluster, "rm -rf out && sync --file-system .");
    time(&mut cluster.command(words, None)).0
}

pub fn sh(cluster: &Dev, script: &str) -> (f64, String) {
    time(Command::new("sh").args(["-c", script]).env("LC_ALL", "C").current_dir(&cluster.scratch))
}

/// Lines of 100 bytes, of random letters.
pub fn write_rows(cluster: &Dev, bytes: usize) {
    write_input(cluster, bytes, |random, line| {
        line.resize(99, 0);
        random.fill(&mut line[..]);
        line.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    });
}

/// Twelve to a line, from a million words under Zipf's law. The common ones are the short ones.
pub fn write_words(cluster: &Dev, bytes: usize) {
    write_input(cluster, bytes, |random, line| {
        for _ in 0..12 {
            let mut rank = 1e6_f64.powf(random.random()) as u32;
            while rank > 0 {
                line.push(b"etaoinsh"[rank as usize % 8]);
                rank /= 8;
            }
            line.push(b' ');
        }
        line.pop();
    });
}

fn write_input(cluster: &Dev, bytes: usize, fill: impl Fn(&mut Xoshiro256PlusPlus, &mut Vec<u8>)) {
    let mut file = BufWriter::with_capacity(1 << 20, File::create(cluster.path("in")).unwrap());
    let (mut random, mut line, mut written) = (Xoshiro256PlusPlus::seed_from_u64(1), Vec::new(), 0);
    while written < bytes {
        line.clear();
        fill(&mut random, &mut line);
        line.push(b'\n');
        file.write_all(&line).unwrap();
        written += line.len();
    }
    file.flush().unwrap();
}
