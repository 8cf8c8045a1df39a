//! Prints each line that holds some text, after the name of its file. It needs no reducer.
//!
//!     clew mapreduce --program grep -D text=needle --reducers 0 --input logs --output found

use anyhow::Context;
use clew_mapreduce::{Emitter, Mapper, Program, Result};
use memchr::memmem::Finder;

struct Grep(Option<Finder<'static>>);

impl Mapper for Grep {
    fn map(&mut self, line: &[u8], out: &mut Emitter<'_>) -> Result<()> {
        let finder = match &self.0 {
            Some(finder) => finder,
            None => self.0.insert(
                Finder::new(out.setting("text").context("give -D text=TEXT")?).into_owned(),
            ),
        };
        if finder.find(line).is_some() {
            out.count("Grep", "lines found", 1)?;
            out.emit(out.input_file().as_bytes(), line)?;
        }
        Ok(())
    }
}

fn main() {
    Program::new(Grep(None)).run()
}
