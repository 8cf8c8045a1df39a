//! Benchmarks of the release binary on a `dev` cluster with default settings. `bench/run` starts
//! them; `docs/performance.md` has the figures.

mod figures;
mod floor;
mod footprint;
mod frameworks;
mod grants;
mod history;
mod interfaces;
mod launch;
mod mapreduce;
mod peers;
mod placements;
mod recovery;
mod sdk;
mod soak;
mod table;
mod web;
mod workflow;

use std::{process::Command, thread};

use clew_test_support::{Clew, isolate};

type Benchmark = (&'static str, fn());

/// Those that the word `peers` chooses.
const PEERS: &[Benchmark] = &[
    ("rate", launch::rate),
    ("latency", launch::latency),
    ("apps", launch::apps),
    ("schedulers", placements::schedulers),
    ("leader", recovery::leader),
    ("terasort", frameworks::terasort),
    ("streaming", frameworks::streaming),
    ("memory", footprint::memory),
    ("watching", footprint::watching),
    ("spark-start", frameworks::spark_start),
    ("maps-start", frameworks::maps_start),
];
const OTHERS: &[Benchmark] = &[
    ("interfaces", interfaces::interfaces),
    ("bulk", interfaces::bulk),
    ("soak", soak::soak),
    ("placements", placements::cases),
    ("idle", footprint::idle),
    ("array", footprint::array),
    ("failover", recovery::failover),
    ("agent-restart", recovery::agent_restart),
    ("saturation", recovery::saturation),
    ("grants", grants::grants),
    ("top", grants::top),
    ("web-pages", grants::pages),
    ("web-array", web::array),
    ("workflow", workflow::workflow),
    ("history-search", history::search),
    ("history-flow", history::flow),
    ("sort", mapreduce::sort),
    ("word-count", mapreduce::word_count),
    ("locality", mapreduce::locality),
    ("small-jobs", mapreduce::small_jobs),
];

fn clew() -> Clew {
    Clew::new(env!("CARGO_BIN_EXE_clew"))
}

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let all = [PEERS, OTHERS].concat();
    let named = |word: &String| match all.iter().find(|(name, _)| name == word) {
        Some(one) => vec![*one],
        None if word == "peers" => PEERS.to_vec(),
        None => panic!("choose peers, or of {:?}", Vec::from_iter(all.iter().map(|it| it.0))),
    };
    let chosen =
        if words.is_empty() { all.clone() } else { words.iter().flat_map(named).collect() };

    // Peers listen on every address. Slurm resolves 127.0.0.1 only on a host that has another.
    isolate();
    figures::time(Command::new("ip").args(["address", "add", "127.0.0.2/8", "dev", "lo"]));
    let mut failed = Vec::new();
    for (name, run) in chosen {
        println!("\n== {name}");
        // One that fails does not cost the figures of the rest.
        let seconds =
            figures::seconds(|| failed.extend(thread::spawn(run).join().err().map(|_| name)));
        println!("({name} took {seconds:.0} s)");
    }
    assert!(failed.is_empty(), "these failed: {failed:?}");
}
