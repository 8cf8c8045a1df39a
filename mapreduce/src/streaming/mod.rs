//! Hadoop Streaming: mappers, combiners and reducers that are commands, and records that are lines.

mod fields;
mod keying;
mod pipe;

use std::{io::Write, sync::Arc};

use anyhow::{Context as _, Result};
pub use fields::parse_key_fields;

use self::{keying::Keying, pipe::Script};
use crate::{
    engine::{Sink, Source, Stage},
    proto::{Cut, Piece},
    task::{self, Context, Input, Logic, MapStage},
};

struct Mapping {
    script: Option<Script>,
    keying: Keying,
    concatenate: bool,
}

/// A combiner or a reducer.
struct Reducing {
    script: Option<Script>,
    /// How its records were made, and how its own lines become records.
    input: Arc<Keying>,
    output: Keying,
}

/// Runs the task of a Streaming job that the environment names, and exits.
pub fn run_task() -> ! {
    task::main(logic)
}

fn logic(context: &'static Context) -> Result<Logic> {
    let job = context.config.streaming.as_ref().context("this is not a Streaming job")?;
    let script =
        |role, line: &Option<String>| line.clone().map(|line| Script::new(context, role, line));
    let (shuffled, mapped) =
        (context.config.reducers > 0, job.map_output.clone().unwrap_or_default());
    let next_separator = match (job.reducer.is_some() || job.combiner.is_some()) && shuffled {
        true => &job.reduce_input_separator,
        false => &job.output_separator,
    };
    let keying = match shuffled {
        true => Keying::for_shuffle(job, mapped.clone(), next_separator),
        false => Keying::plain(mapped.clone(), next_separator),
    };
    let (input, reduced) =
        (Arc::new(keying.clone()), job.reduce_output.clone().unwrap_or_default());
    // A combiner writes lines like those that it reads.
    let combined = if mapped.separator == *next_separator { mapped } else { reduced.clone() };
    let combiner = script("combiner", &job.combiner).map(|script| {
        let output = Keying::for_shuffle(job, combined.clone(), next_separator);
        Box::new(Reducing { script: Some(script), input: input.clone(), output }) as Box<dyn Stage>
    });
    // With no command, records need a pass only to become the output's lines again.
    let cut = match &job.reducer {
        Some(_) => Some(reduced),
        None if *next_separator != job.output_separator => Some(combined),
        None if job.sort_by.is_empty() => None,
        None => Some(Cut { separator: next_separator.clone(), fields: 1 }),
    };
    let reducer = cut.map(|cut| {
        let output = Keying::plain(cut, &job.output_separator);
        Box::new(Reducing { script: script("reducer", &job.reducer), input, output })
            as Box<dyn Stage>
    });
    let mapper =
        Mapping { script: script("mapper", &job.mapper), keying, concatenate: job.concatenate };
    Ok(Logic { combiner, reducer, ..Logic::new(Box::new(mapper)) })
}

impl MapStage for Mapping {
    fn run(&mut self, input: &mut Input<'_>, out: &mut dyn Sink) -> Result<()> {
        while let Some(mut file) = input.next_file()? {
            let Some(script) = &self.script else {
                while let Some(line) = file.next_line()? {
                    self.keying.put(line, out)?;
                }
                continue;
            };
            // A script may count on each file having a process of its own, as in Hadoop.
            let own_piece: Option<Piece> = (!self.concatenate).then(|| file.piece.clone());
            let feed = |stdin: &mut dyn Write| {
                let mut next = Some(file);
                while let Some(mut file) = next {
                    while let Some(line) = file.next_line()? {
                        write_line(stdin, [line, &[]])?;
                    }
                    next = if self.concatenate { input.next_file()? } else { None };
                }
                Ok(())
            };
            script.run(own_piece.as_ref(), feed, |line| self.keying.put(line, out))?;
            if self.concatenate {
                break;
            }
        }
        Ok(())
    }
}

impl Stage for Reducing {
    fn run(&mut self, records: &mut dyn Source, out: &mut dyn Sink) -> Result<()> {
        let Some(script) = &self.script else {
            while let Some(record) = records.next()? {
                match self.input.line(record) {
                    [line, []] => self.output.put(line, out)?,
                    parts => self.output.put(&parts.concat(), out)?,
                }
            }
            return Ok(());
        };
        // As in Hadoop. A script that prints its last key at the end would print one that never was.
        let Some(first) = records.next()?.map(|record| self.input.line(record).concat()) else {
            return script.run(None, |_| Ok(()), |_| Ok(()));
        };
        let feed = |stdin: &mut dyn Write| {
            write_line(stdin, [&first, &[]])?;
            while let Some(record) = records.next()? {
                write_line(stdin, self.input.line(record))?;
            }
            Ok(())
        };
        script.run(None, feed, |line| self.output.put(line, out))
    }
}

fn write_line(stdin: &mut dyn Write, [start, end]: [&[u8]; 2]) -> Result<()> {
    Ok([start, end, b"\n"].into_iter().try_for_each(|bytes| stdin.write_all(bytes))?)
}
