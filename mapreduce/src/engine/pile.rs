//! Spills on disk, never too many to merge at once.

use anyhow::Result;

use super::{
    Cursor, Merge, Tick,
    merge::FAN_IN,
    spill::{Spill, SpillWriter},
};

pub struct Pile {
    sections: usize,
    spills: Vec<Spill>,
    tick: Tick,
    /// How many records it has written, in every pass.
    pub written: u64,
}

impl Pile {
    pub fn new(sections: usize, tick: Tick) -> Self {
        Self { sections, spills: Vec::new(), tick, written: 0 }
    }

    /// Adds a spill, whose sections `write` fills. It says how many records it wrote.
    pub(super) fn add(
        &mut self,
        write: impl FnOnce(&mut SpillWriter) -> Result<u64>,
    ) -> Result<()> {
        let mut writer = SpillWriter::new(self.tick)?;
        self.written += write(&mut writer)?;
        self.push(writer.finish(self.sections)?)
    }

    pub fn absorb(&mut self, other: Self) -> Result<()> {
        self.written += other.written;
        other.spills.into_iter().try_for_each(|spill| self.push(spill))
    }

    fn push(&mut self, spill: Spill) -> Result<()> {
        self.spills.push(spill);
        if self.spills.len() == FAN_IN {
            // The smaller half, so that no record is written more than a few times.
            self.spills.sort_by_key(|spill| std::cmp::Reverse(spill.ends.last().copied()));
            self.merge_from(FAN_IN / 2)?;
        }
        Ok(())
    }

    /// Adds a spill of one section, by merging these.
    pub fn add_merged(&mut self, cursors: Vec<Cursor>) -> Result<()> {
        self.add(|writer| writer.put_all(0, Merge::new(cursors)?))
    }

    pub fn cursors(&self, section: usize) -> Vec<Cursor> {
        self.spills.iter().map(|spill| spill.section(section)).collect()
    }

    /// All its records, in one spill.
    pub(super) fn take_whole(&mut self) -> Result<Spill> {
        if self.spills.len() != 1 {
            self.merge_from(0)?;
        }
        Ok(self.spills.remove(0))
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
        let parts =
            Self { spills: self.spills.split_off(first), ..Self::new(self.sections, self.tick) };
        let merge = |writer: &mut SpillWriter, section| {
            writer.put_all(section, Merge::new(parts.cursors(section))?)
        };
        self.add(|writer| (0..parts.sections).map(|section| merge(writer, section)).sum())
    }
}
