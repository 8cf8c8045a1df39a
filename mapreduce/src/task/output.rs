//! A run's draft of its part of the job's output.

use std::io::{BufWriter, Write};

use anyhow::{Context as _, Result};
use clew_storage::Draft;

use super::Context;
use crate::engine::Sink;

const BUFFER_BYTES: usize = 256 << 10;
const CANNOT: &str = "cannot write the output";

pub struct Output<'a> {
    context: &'a Context,
    draft: BufWriter<Box<dyn Draft>>,
    separator: &'a [u8],
    records: u64,
    bytes: u64,
}

impl<'a> Output<'a> {
    pub fn begin(context: &'a Context, separator: &'a [u8]) -> Result<Self> {
        let draft = context.folder.draft(context.number, context.run.container)?;
        // Before any of it is written, so that the master can discard it whatever becomes of us.
        context.meter.set_ticket(draft.ticket());
        context.link.report(&context.meter)?;
        let draft = BufWriter::with_capacity(BUFFER_BYTES, draft);
        Ok(Self { context, draft, separator, records: 0, bytes: 0 })
    }

    /// `group` is that of its counters.
    pub fn finish(self, group: &str) -> Result<()> {
        let draft = self.draft.into_inner().map_err(|it| it.into_error());
        let meter = &self.context.meter;
        meter.set_ticket(draft.and_then(|draft| draft.finish()).context(CANNOT)?);
        meter.note(group, "output records", self.records);
        meter.note(group, "output bytes", self.bytes);
        Ok(())
    }
}

impl Sink for Output<'_> {
    #[inline]
    fn put_in(&mut self, _: &[u8], key: &[u8], value: &[u8]) -> Result<()> {
        self.context.meter.tick();
        self.records += 1;
        for bytes in [key, if value.is_empty() { &[] } else { self.separator }, value, b"\n"] {
            if !bytes.is_empty() {
                self.draft.write_all(bytes).context(CANNOT)?;
                self.bytes += bytes.len() as u64;
            }
        }
        Ok(())
    }
}
