//! Runs on disk, never too many to merge at once.

use anyhow::Result;

use super::{
    Cursor, Merge,
    merge::FAN_IN,
    run::{Run, RunWriter},
};

pub struct Pile {
    sections: usize,
    runs: Vec<Run>,
    /// How many records it has written, in every pass.
    pub written: u64,
}

impl Pile {
    pub fn new(sections: usize) -> Self {
        Self { sections, runs: Vec::new(), written: 0 }
    }

    /// Adds a run, whose sections `write` fills. It says how many records it wrote.
    pub(super) fn add(&mut self, write: impl FnOnce(&mut RunWriter) -> Result<u64>) -> Result<()> {
        let mut writer = RunWriter::new()?;
        self.written += write(&mut writer)?;
        self.push(writer.finish(self.sections)?)
    }

    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.written += other.written;
        other.runs.into_iter().try_for_each(|run| self.push(run))
    }

    fn push(&mut self, run: Run) -> Result<()> {
        self.runs.push(run);
        if self.runs.len() == FAN_IN {
            // The smaller half, so that no record is written more than a few times.
            self.runs.sort_by_key(|run| std::cmp::Reverse(run.ends.last().copied()));
            self.merge_from(FAN_IN / 2)?;
        }
        Ok(())
    }

    /// Adds a run of one section, by merging these.
    pub fn add_merged(&mut self, cursors: Vec<Cursor>) -> Result<()> {
        self.add(|writer| writer.put_all(0, Merge::new(cursors)?))
    }

    pub fn cursors(&self, section: usize) -> Vec<Cursor> {
        self.runs.iter().map(|run| run.section(section)).collect()
    }

    pub(super) fn take_run(&mut self) -> Result<Run> {
        if self.runs.len() != 1 {
            self.merge_from(0)?;
        }
        Ok(self.runs.remove(0))
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
        let parts = Self { runs: self.runs.split_off(first), ..Self::new(self.sections) };
        let merge = |writer: &mut RunWriter, section| {
            writer.put_all(section, Merge::new(parts.cursors(section))?)
        };
        self.add(|writer| (0..parts.sections).map(|section| merge(writer, section)).sum())
    }
}
