//! Writes rows of 100 bytes: a random key of 10, a tab, the row's number, filler and a newline.
//!
//!     clew mapreduce --program teragen --maps 8 -D rows-per-map=1250000 --reducers 0 --output rows

use anyhow::Context;
use clew_mapreduce::{Emitter, Mapper, Program, Result};

struct Rows;

impl Mapper for Rows {
    fn map(&mut self, number: &[u8], out: &mut Emitter<'_>) -> Result<()> {
        let rows: u64 = out.setting("rows-per-map").context("give -D rows-per-map=N")?.parse()?;
        let (first, mut value) = (str::from_utf8(number)?.parse::<u64>()? * rows, [0; 88]);
        for row in first..first + rows {
            // A row depends on its number alone, so a map that runs again writes the same.
            let mut random =
                u128::from(row + 1).wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645);
            random = (random ^ random >> 64)
                .wrapping_mul(0xda94_2042_e4dd_58b5_9e37_79b9_7f4a_7c15)
                >> 48;
            let key: [u8; 10] = std::array::from_fn(|at| b'0' + (random >> (8 * at)) as u8 % 64);
            value.fill(b'A' + (row % 26) as u8);
            value[..16].copy_from_slice(format!("{row:016x}").as_bytes());
            out.emit(&key, &value)?;
        }
        Ok(())
    }
}

fn main() {
    Program::new(Rows).run()
}
