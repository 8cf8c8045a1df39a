//! The Rust API.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    engine::{Sink, Source, Stage},
    task::{self, Context, Input, Logic, MapStage},
};

/// Each task makes one pass with it over its share of the input's lines.
pub trait Mapper: Send + 'static {
    /// `line` has no line ending, and need not be UTF-8.
    fn map(&mut self, line: &[u8], out: &mut Emitter<'_>) -> Result<()>;

    /// After the task's last line.
    fn finish(&mut self, _out: &mut Emitter<'_>) -> Result<()> {
        Ok(())
    }
}

/// Is given each key once, in the order of their bytes.
pub trait Reducer: Send + 'static {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Emitter<'_>) -> Result<()>;

    /// After the task's last key.
    fn finish(&mut self, _out: &mut Emitter<'_>) -> Result<()> {
        Ok(())
    }
}

/// Shrinks a map's output before it is shuffled. It sees any part of a key's values, so the job's
/// result must not depend on it.
pub trait Combiner: Send + 'static {
    fn combine(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Emitter<'_>)
    -> Result<()>;
}

/// Chooses a key's reducer. Every task must choose alike.
pub trait Partitioner: Send + Sync + 'static {
    /// Below `reducers`.
    fn partition(&self, key: &[u8], reducers: usize) -> usize;
}

/// A job's logic. Its binary is sent to the nodes and runs as each task.
pub struct Program(Logic);

/// Where records go, and what a task tells its master.
pub struct Emitter<'a> {
    sink: &'a mut dyn Sink,
    context: &'a Context,
    file: &'a str,
}

/// One key's values, in no particular order. They are streamed, so there may be any number.
pub struct Values<'a> {
    records: &'a mut dyn Source,
    key: &'a [u8],
    /// The record that was read to find where a key ends.
    ahead: &'a mut Ahead,
    state: State,
}

#[derive(Default)]
struct Ahead {
    key: Vec<u8>,
    value: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    First,
    Later,
    NextKey,
    Ended,
}

struct Mapping<M>(M);
struct Reducing<R>(R);
struct Combining<C>(C);

impl Program {
    /// With no reducer, records are written as they are, in order.
    pub fn new(mapper: impl Mapper) -> Self {
        Self(Logic::new(Box::new(Mapping(mapper))))
    }

    pub fn reducer(mut self, reducer: impl Reducer) -> Self {
        self.0.reducer = Some(Box::new(Reducing(reducer)));
        self
    }

    pub fn combiner(mut self, combiner: impl Combiner) -> Self {
        self.0.combiner = Some(Box::new(Reducing(Combining(combiner))));
        self
    }

    /// In place of a hash of the key. `--total-order` overrides it.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.0.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// Runs the task that the environment names, and exits. The output has a line for each
    /// record: the key, and a tab and the value unless that is empty.
    pub fn run(self) -> ! {
        task::main(|_| Ok(Logic { output_separator: b"\t".into(), ..self.0 }))
    }
}

impl<'a> Emitter<'a> {
    #[inline]
    pub fn emit(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.sink.put(key, value)
    }

    /// Adds to a counter. Only one run of each task counts.
    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.context.meter.count(group, name, amount)
    }

    /// Shows in `clew app status`. Like reading, emitting and counting, it proves that the task moves.
    pub fn status(&self, text: &str) {
        self.context.meter.set_status(text);
    }

    /// What `-D name=value` gave.
    pub fn setting(&self, name: &str) -> Option<&'a str> {
        self.context.config.settings.get(name).map(String::as_str)
    }

    /// In a mapper, the URL of the file that the line is from.
    pub fn input_file(&self) -> &'a str {
        self.file
    }
}

impl Values<'_> {
    #[inline]
    #[expect(
        clippy::should_implement_trait,
        reason = "each value borrows from the last one's buffer"
    )]
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        match self.state {
            State::First => {
                self.state = State::Later;
                return Ok(Some(&self.ahead.value));
            }
            State::Later => {}
            State::NextKey | State::Ended => return Ok(None),
        }
        self.state = match self.records.next()? {
            Some((key, value)) if key == self.key => return Ok(Some(value)),
            record => self.ahead.hold(record),
        };
        Ok(None)
    }
}

impl Ahead {
    fn hold(&mut self, record: Option<(&[u8], &[u8])>) -> State {
        let Some((key, value)) = record else { return State::Ended };
        key.clone_into(&mut self.key);
        value.clone_into(&mut self.value);
        State::NextKey
    }
}

impl<M: Mapper> MapStage for Mapping<M> {
    fn run(&mut self, input: &mut Input<'_>, sink: &mut dyn Sink) -> Result<()> {
        let context = Context::current();
        while let Some(mut file) = input.next_file()? {
            let url = file.piece.url.clone();
            let mut out = Emitter { sink, context, file: &url };
            while let Some(line) = file.next_line()? {
                self.0.map(line, &mut out)?;
            }
        }
        self.0.finish(&mut Emitter { sink, context, file: "" })
    }
}

impl<R: Reducer> Stage for Reducing<R> {
    fn run(&mut self, records: &mut dyn Source, sink: &mut dyn Sink) -> Result<()> {
        let mut out = Emitter { sink, context: Context::current(), file: "" };
        let (mut key, mut ahead) = (Vec::new(), Ahead::default());
        let mut state = ahead.hold(records.next()?);
        while state == State::NextKey {
            std::mem::swap(&mut key, &mut ahead.key);
            let mut values = Values { records, key: &key, ahead: &mut ahead, state: State::First };
            self.0.reduce(&key, &mut values, &mut out)?;
            while values.next()?.is_some() {}
            state = values.state;
        }
        self.0.finish(&mut out)
    }
}

impl<C: Combiner> Reducer for Combining<C> {
    fn reduce(&mut self, key: &[u8], values: &mut Values<'_>, out: &mut Emitter<'_>) -> Result<()> {
        self.0.combine(key, values, out)
    }
}
