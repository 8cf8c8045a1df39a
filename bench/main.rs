//! Benchmarks of the release binary on a `dev` cluster with default settings. `bench/run` starts
//! them; `docs/performance.md` has the figures.

mod figures;
mod floor;
mod footprint;
mod grants;
mod history;
mod launch;
mod mapreduce;
mod recovery;
mod slurm;
mod web;
mod workflow;

use clew_test_support::Clew;

const BENCHMARKS: [(&str, fn()); 18] = [
    ("latency", launch::latency),
    ("rate", launch::rate),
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
    let chosen: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(
        chosen.iter().all(|name| names.contains(&name.as_str())),
        "the benchmarks are {names:?}"
    );
    for (name, run) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("\n== {name}");
            run();
        }
    }
}
