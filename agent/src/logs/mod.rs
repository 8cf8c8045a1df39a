//! Reading and ageing out the logs that the launcher writes.

mod library;
mod reader;
mod retention;
mod visit;

pub(crate) use library::Library;
pub(crate) use retention::Retention;
pub(crate) use visit::Visit;
