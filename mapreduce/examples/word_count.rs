//! Counts each word.
//!
//!     clew mapreduce --program word_count --input texts --output counts

use clew_mapreduce::{Combiner, Emitter, Mapper, Program, Reducer, Result, Values};

struct Words;
struct Sum;

impl Mapper for Words {
    fn map(&mut self, line: &[u8], out: &mut Emitter<'_>) -> Result<()> {
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.try_for_each(|word| out.emit(word, b"1"))
    }
}

impl Reducer for Sum {
    fn reduce(
        &mut self,
        word: &[u8],
        counts: &mut Values<'_>,
        out: &mut Emitter<'_>,
    ) -> Result<()> {
        let mut sum = 0;
        while let Some(count) = counts.next()? {
            sum += str::from_utf8(count)?.parse::<u64>()?;
        }
        out.emit(word, sum.to_string().as_bytes())
    }
}

impl Combiner for Sum {
    fn combine(
        &mut self,
        word: &[u8],
        counts: &mut Values<'_>,
        out: &mut Emitter<'_>,
    ) -> Result<()> {
        self.reduce(word, counts, out)
    }
}

fn main() {
    Program::new(Words).combiner(Sum).reducer(Sum).run()
}
