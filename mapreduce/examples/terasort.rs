//! Sorts `teragen`'s rows by their keys.
//!
//!     clew mapreduce --program terasort --total-order --reducers 8 --input rows --output sorted

use anyhow::Context;
use clew_mapreduce::{Emitter, Mapper, Program, Result};

struct Keys;

impl Mapper for Keys {
    fn map(&mut self, row: &[u8], out: &mut Emitter<'_>) -> Result<()> {
        let (key, value) = row.get(..10).zip(row.get(11..)).context("a row is too short")?;
        out.emit(key, value)
    }
}

fn main() {
    Program::new(Keys).run()
}
