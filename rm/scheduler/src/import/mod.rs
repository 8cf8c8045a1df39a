//! YARN's `capacity-scheduler.xml` and `fair-scheduler.xml`, as a queue file.
//!
//! Whatever the result does not say as the source did gets a note. A value that cannot be read is
//! an error and not a note, since it may be a limit or a list of who is let in.

mod capacity;
mod draft;
mod fair;
mod placement;
mod properties;
mod values;
mod xml;

use crate::{ConfigError, QueueConfig};

#[derive(Debug, PartialEq, Eq)]
pub struct Imported {
    /// A valid queue file, with the notes as comments.
    pub text: String,
    /// What was left out or changed, one line each.
    pub notes: Vec<String>,
}

/// Converts either file. Its outermost element tells which it is.
pub fn import(xml: &str) -> Result<Imported, ConfigError> {
    let document = xml::parse(xml)?;
    let draft = match document.name.as_str() {
        "configuration" => capacity::convert(&document)?,
        "allocations" => fair::convert(&document)?,
        other => {
            return Err(document.error(format!(
                "<{other}> begins neither a capacity-scheduler.xml (<configuration>) \
                 nor a fair-scheduler.xml (<allocations>)"
            )));
        }
    };
    let imported = draft.finish();
    match QueueConfig::parse(&imported.text) {
        Ok(_) => Ok(imported),
        Err(error) => Err(document.error(format!("no queue file can say this: {}", error.message))),
    }
}
