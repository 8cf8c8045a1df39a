//! Checks that rows are in order, within each file and from each file to the next. It writes their
//! number and a checksum that does not depend on their order, so compare those of `teragen`'s rows.
//!
//!     clew mapreduce --program teravalidate --split-size 1T --input sorted --output report
//!
//! Each file must be in one split.

use clew_mapreduce::{Emitter, Mapper, Program, Reducer, Result, Values};

/// Of the rows of one file, or of all.
#[derive(Default)]
struct Summary {
    file: String,
    rows: u64,
    checksum: u64,
    misplaced: u64,
    first: Vec<u8>,
    last: Vec<u8>,
}

impl Summary {
    fn add(&mut self, [rows, checksum, misplaced]: [u64; 3], first: &[u8], last: &[u8]) {
        if self.rows == 0 {
            first.clone_into(&mut self.first);
        }
        self.misplaced += misplaced + u64::from(first < &self.last[..]);
        (self.rows, self.checksum) = (self.rows + rows, self.checksum.wrapping_add(checksum));
        last.clone_into(&mut self.last);
    }
}

impl Mapper for Summary {
    fn map(&mut self, row: &[u8], out: &mut Emitter<'_>) -> Result<()> {
        if self.file != out.input_file() {
            Mapper::finish(self, out)?;
            *self = Self { file: out.input_file().to_owned(), ..Self::default() };
        }
        let key = &row[..row.len().min(10)];
        self.add([1, crc32fast::hash(row).into(), 0], key, key);
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter<'_>) -> Result<()> {
        let figures = [self.rows, self.checksum, self.misplaced].map(u64::to_le_bytes);
        let value = [figures.as_flattened(), &self.first, &self.last].concat();
        if self.rows > 0 { out.emit(self.file.as_bytes(), &value) } else { Ok(()) }
    }
}

impl Reducer for Summary {
    fn reduce(&mut self, _file: &[u8], values: &mut Values<'_>, _: &mut Emitter<'_>) -> Result<()> {
        while let Some(value) = values.next()? {
            let (figures, keys) = value.split_at(24);
            let figures: [[u8; 8]; 3] = figures.as_chunks().0.try_into()?;
            let (first, last) = keys.split_at(keys.len() / 2);
            self.add(figures.map(u64::from_le_bytes), first, last);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Emitter<'_>) -> Result<()> {
        let figures =
            [("rows", self.rows), ("checksum", self.checksum), ("misplaced", self.misplaced)];
        figures
            .iter()
            .try_for_each(|(name, figure)| out.emit(name.as_bytes(), figure.to_string().as_bytes()))
    }
}

fn main() {
    Program::new(Summary::default()).reducer(Summary::default()).run()
}
