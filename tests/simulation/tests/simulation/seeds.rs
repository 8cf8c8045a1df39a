//! Seeded runs.

use std::{env, rc::Rc};

use clew_simulation::{Fences, Trace, scenario};

fn variable(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

#[test]
fn every_seed_keeps_every_promise() {
    if let Some(seed) = variable("CLEW_SEED") {
        return scenario::run(seed, Fences::ALL, Trace::Print);
    }
    let failures = scenario::failures(0..variable("CLEW_SEEDS").unwrap_or(1000), Fences::ALL);
    let lines = failures.iter().map(|(seed, why)| format!("CLEW_SEED={seed}: {why}\n"));
    assert!(
        failures.is_empty(),
        "set one of these to see its trace:\n{}",
        String::from_iter(lines)
    );
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    let trace = |seed| {
        let lines = Rc::default();
        scenario::run(seed, Fences::ALL, Trace::Keep(Rc::clone(&lines)));
        lines.take()
    };
    for seed in 0..12 {
        assert!(trace(seed) == trace(seed), "seed {seed} gave two different traces");
    }
    assert!(trace(0) != trace(3));
}
