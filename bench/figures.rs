//! Timing, sizes, and samples with their spread.

use std::{
    env,
    process::{Command, Stdio},
    str::FromStr,
    time::Instant,
};

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl From<Vec<f64>> for Samples {
    fn from(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.insert(self.0.partition_point(|other| *other < sample), sample);
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// The median, then the 10th to the 90th percentile.
    pub fn print(&self, what: &str, unit: &str) {
        let (low, high) = (self.quantile(0.1), self.quantile(0.9));
        println!(
            "{what:<44} {:>9.1} {unit} ({low:.1} to {high:.1}, n={})",
            self.median(),
            self.0.len()
        );
    }

    pub fn quantile(&self, part: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * part).round() as usize]
    }
}

/// A usual size, times `CLEW_BENCH_SIZE`.
pub fn sized(usual: usize) -> usize {
    ((usual as f64 * setting("CLEW_BENCH_SIZE", 1.0)) as usize).max(2)
}

pub fn rounds(usual: usize) -> usize {
    setting("CLEW_BENCH_ROUNDS", usual).max(1)
}

pub fn setting<T: FromStr>(variable: &str, default: T) -> T {
    let parse = |it: String| it.parse().unwrap_or_else(|_| panic!("{variable} cannot be {it:?}"));
    env::var(variable).map_or(default, parse)
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// The seconds that a command takes to succeed, and what it printed.
pub fn time(command: &mut Command) -> (f64, String) {
    let started = Instant::now();
    let output = command.stdin(Stdio::null()).output().expect("the command starts");
    let seconds = started.elapsed().as_secs_f64();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    (seconds, String::from_utf8_lossy(&output.stdout).into_owned())
}
