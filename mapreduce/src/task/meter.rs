//! What a run has to tell its master. Any of its threads may add to it.

use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use clew_proto::clip;

use crate::{
    counters::Counters,
    engine::{Record, Sink, Source, Stage},
    lock,
    proto::{Run, RunReport},
};

const STATUS_BYTES: usize = 200;

#[derive(Default)]
pub struct Meter {
    moved: AtomicBool,
    /// In bytes of input.
    done: AtomicU64,
    total: AtomicU64,
    news: Mutex<(RunReport, Counters)>,
}

/// A source, a sink or a stage whose records prove that the run moves.
pub struct Watched<'a, T: ?Sized>(&'a Meter, &'a mut T);

impl Meter {
    pub fn new(run: Run) -> Self {
        let meter = Self::default();
        meter.news().0.run = Some(run);
        meter
    }

    /// It seldom writes, so that threads which tick for each record do not contend.
    #[inline]
    pub fn tick(&self) {
        if !self.moved.load(Relaxed) {
            self.moved.store(true, Relaxed);
        }
    }

    pub fn watch<'a, T: ?Sized>(&'a self, it: &'a mut T) -> Watched<'a, T> {
        Watched(self, it)
    }

    /// Adds to the input that the run has to get through.
    pub fn expect(&self, bytes: u64) {
        self.total.fetch_add(bytes, Relaxed);
    }

    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Relaxed);
        self.tick();
    }

    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.news().1.add(group, name, amount)
    }

    pub fn note(&self, group: &str, name: &str, amount: u64) {
        self.news().1.note(group, name, amount);
    }

    pub fn set_status(&self, text: &str) {
        let status = &mut self.news().0.status;
        text.clone_into(status);
        clip(status, STATUS_BYTES);
    }

    pub fn set_ticket(&self, ticket: String) {
        self.news().0.ticket = ticket;
    }

    pub fn set_boundaries(&self, boundaries: Vec<Vec<u8>>) {
        self.news().0.boundaries = boundaries;
    }

    pub fn set_lost(&self, lost: Vec<Run>) {
        self.news().0.lost = lost;
    }

    pub fn finish(&self) {
        self.news().0.finished = true;
    }

    /// Since it was last asked.
    pub fn has_moved(&self) -> bool {
        self.moved.swap(false, Relaxed)
    }

    pub fn report(&self) -> RunReport {
        let done = self.done.load(Relaxed) as f32 / self.total.load(Relaxed).max(1) as f32;
        let (report, counters) = &*lock(&self.news);
        let counters = if report.finished { counters.list() } else { Vec::new() };
        RunReport { done: done.min(1.0), counters, ..report.clone() }
    }

    /// For changing it, which counts as moving.
    fn news(&self) -> MutexGuard<'_, (RunReport, Counters)> {
        self.tick();
        lock(&self.news)
    }
}

impl<T: Source + ?Sized> Source for Watched<'_, T> {
    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.0.tick();
        self.1.next()
    }
}

impl<T: Stage + ?Sized> Stage for Watched<'_, T> {
    fn run(&mut self, records: &mut dyn Source, out: &mut dyn Sink) -> Result<()> {
        self.1.run(&mut self.0.watch(records), &mut self.0.watch(out))
    }
}

impl<T: Sink + ?Sized> Sink for Watched<'_, T> {
    #[inline]
    fn put_in(&mut self, group: &[u8], key: &[u8], value: &[u8]) -> Result<()> {
        self.0.tick();
        self.1.put_in(group, key, value)
    }
}
