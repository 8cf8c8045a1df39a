//! Real daemons in network namespaces, under kill -9, SIGSTOP, partitions and full disks. The
//! promises are checked against what the tasks themselves wrote down.
//!
//! `CLEW_FAULTS` sets the number of faults, and `CLEW_SEED` their order. A run that fails leaves
//! every daemon's log in `target/tmp`.

mod cluster;
mod faults;
mod losses;
mod network;
mod workload;

use std::{
    collections::BTreeMap,
    env,
    time::{Instant, SystemTime},
};

use clew_test_support::wait_until;
use cluster::Cluster;
use faults::Fault;
use losses::Loss;
use rand::{SeedableRng, rngs::StdRng};
use workload::Workload;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

mod root {
    #[test]
    #[ignore = "needs root, etcd and nftables"]
    fn the_promises_hold_under_real_faults() {
        super::run();
    }
}

fn run() {
    let mut rng = StdRng::seed_from_u64(setting("CLEW_SEED", 1));
    let mut cluster = Cluster::start();
    let mut workload = Workload::default();
    let (mut counts, mut past, started) = (BTreeMap::new(), Vec::new(), Instant::now());

    let mut plan =
        faults::plan(&mut rng, setting("CLEW_FAULTS", 14) as usize).into_iter().peekable();
    let mut active: Vec<Fault> = Vec::new();
    while plan.peek().is_some() || !active.is_empty() {
        let due = active.iter().map(|fault| fault.until).min();
        // Two at a time, so that faults meet in each other's recovery.
        if let Some(kind) = plan.next_if(|_| active.len() < 2) {
            workload.keep_busy(&cluster);
            let fault = Fault::strike(kind, &mut cluster, &active, &mut rng);
            println!(
                "{}  {kind:?} on {}",
                humantime::format_rfc3339_millis(SystemTime::now()),
                fault.host
            );
            *counts.entry(kind).or_insert(0) += 1;
            active.push(fault);
            continue;
        }
        wait_until("a fault's time", || {
            workload.keep_busy(&cluster);
            Some(Instant::now()) >= due
        });
        for fault in active.extract_if(.., |fault| Some(fault.until) <= due) {
            past.push(fault.heal(&mut cluster));
        }
    }

    workload.finish();
    let mut losses = Loss::logged(&cluster);
    println!("a node was given up {} times", losses.len());
    losses.extend(Loss::caused_by(&past));
    let report = workload.check(&cluster, &losses);
    let status = cluster.json("cluster status").unwrap();
    println!("{counts:?} in {:.0?}; epoch {}; {report}", started.elapsed(), status["epoch"]);
    wait_until("an empty, whole cluster", || {
        cluster
            .json("cluster status")
            .is_some_and(|status| status["containers"] == 0 && status["nodes"]["ready"] == 3)
    });
}
