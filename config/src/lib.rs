//! Reading of what people write: config files, sizes and CPU counts.

mod file;
mod units;

pub use file::{FileError, SyntaxError, did_you_mean, load, parse, read, suggest};
pub use units::{CpuCount, Size, UnitError};
