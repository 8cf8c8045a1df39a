//! One run of a task, in its own process.

mod input;
mod link;
mod meter;
mod output;
mod sample;
mod shuffle;

use std::{
    env,
    process::exit,
    sync::{Arc, OnceLock},
};

use anyhow::{Context as _, Result};
use clew_net::sha256;
pub use input::Input;

use self::{link::MasterLink, meter::Meter, output::Output, shuffle::Shuffle};
use crate::{
    Partitioner,
    counters::{MAPS, REDUCERS},
    engine::{Sink, Sorter, Source, Stage},
    folder::Folder,
    proto::{Config, MapWork, ReduceWork, Run, work::Kind},
};

pub trait MapStage {
    fn run(&mut self, input: &mut Input<'_>, out: &mut dyn Sink) -> Result<()>;
}

/// What a job does, in Rust or through commands.
pub struct Logic {
    pub mapper: Box<dyn MapStage>,
    pub combiner: Option<Box<dyn Stage>>,
    pub reducer: Option<Box<dyn Stage>>,
    pub partitioner: Option<Arc<dyn Partitioner>>,
    /// Between a key and its value in the output.
    pub output_separator: Vec<u8>,
}

/// All that a run knows of itself.
pub struct Context {
    pub config: Config,
    pub app: u64,
    pub run: Run,
    pub is_map: bool,
    pub maps: u32,
    /// Among the maps, or among the reducers.
    pub number: u64,
    pub earlier_runs: u32,
    pub meter: Meter,
    folder: Folder,
    link: MasterLink,
}

/// A program's failure, whose code becomes the task's.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Exited {
    pub code: i32,
    pub text: String,
}

static CONTEXT: OnceLock<Context> = OnceLock::new();

impl Logic {
    pub fn new(mapper: Box<dyn MapStage>) -> Self {
        Self {
            mapper,
            combiner: None,
            reducer: None,
            partitioner: None,
            output_separator: Vec::new(),
        }
    }
}

impl Context {
    /// A process is one run, so it has one.
    pub fn current() -> &'static Self {
        CONTEXT.get().expect("only a task runs a job's logic")
    }
}

pub fn main(logic: impl FnOnce(&'static Context) -> Result<Logic>) -> ! {
    let Err(error) = run(logic) else { exit(0) };
    eprintln!("error: {error:#}");
    exit(error.downcast_ref::<Exited>().map_or(1, |exited| exited.code))
}

fn run(logic: impl FnOnce(&'static Context) -> Result<Logic>) -> Result<()> {
    let (context, kind) = begin()?;
    let context = CONTEXT.get_or_init(|| context);
    context.link.keep_reporting(&context.meter);
    let mut logic = logic(context)?;
    match kind {
        Kind::Map(work) => map(context, &mut logic, work)?,
        Kind::Sample(split) => {
            let mut input = Input::new(context, split);
            context.meter.set_boundaries(sample::boundaries(
                &mut *logic.mapper,
                &mut input,
                context.config.reducers,
            )?);
        }
        Kind::Reduce(work) => {
            let shuffle = Shuffle::new(context, &work);
            if let Err(error) = reduce(context, &mut logic, &work, &shuffle) {
                // That is not this task's fault, and the master will say what was lost.
                let lost =
                    Some(shuffle.lost(&error)).filter(|lost| !lost.is_empty()).ok_or(error)?;
                context.meter.set_lost(lost);
                return context.link.report(&context.meter);
            }
        }
    }
    context.meter.finish();
    context.link.report(&context.meter)
}

fn begin() -> Result<(Context, Kind)> {
    let variable = |name| {
        env::var(name)
            .with_context(|| format!("{name} is not set; run this with `clew mapreduce --program`"))
    };
    let contact = variable(crate::CONTACT_VARIABLE)?;
    let container: clew_proto::ContainerId = variable(clew_proto::env::CONTAINER)?.parse()?;
    let run = Run { container: container.0, task: variable(clew_proto::env::TASK_INDEX)?.parse()? };
    let (link, work) = MasterLink::open(&contact, run)?;
    let (config, kind) = work.config.zip(work.kind).context("the master gave no work")?;
    let context = Context {
        app: variable(clew_proto::env::APP)?.parse()?,
        is_map: !matches!(kind, Kind::Reduce(_)),
        maps: work.maps,
        number: match &kind {
            Kind::Map(_) => run.task,
            Kind::Reduce(work) => work.partition.into(),
            Kind::Sample(_) => 0,
        },
        earlier_runs: work.earlier_runs,
        meter: Meter::new(run),
        folder: Folder::of(&config)?,
        config,
        run,
        link,
    };
    Ok((context, kind))
}

fn map(context: &Context, logic: &mut Logic, work: MapWork) -> Result<()> {
    let Context { config, meter, .. } = context;
    let mut input = Input::new(context, work.split.unwrap_or_default());
    if config.reducers == 0 {
        let mut output = Output::begin(context, &logic.output_separator)?;
        input.explain(|input| logic.mapper.run(input, &mut output))?;
        return output.finish(MAPS);
    }
    let (partitions, chosen) = (config.reducers as usize, logic.partitioner.as_deref());
    let partition = |group: &[u8], key: &[u8]| match chosen {
        _ if partitions == 1 => 0,
        _ if config.total_order => work.boundaries.partition_point(|least| &least[..] <= key),
        Some(partitioner) => partitioner.partition(key, partitions),
        None => hash(group) % partitions,
    };
    let sorter = Sorter {
        capacity: config.sort_buffer_bytes as usize,
        partitions,
        partition: &partition,
        tick,
    };
    let map =
        |out: &mut dyn Sink| input.explain(|input| logic.mapper.run(input, &mut meter.watch(out)));
    let mut combiner = logic.combiner.as_mut().map(|it| meter.watch(&mut **it));
    let sorted = sorter.sort(combiner.as_mut().map(|it| it as &mut dyn Stage), map)?;
    meter.note(MAPS, "output records", sorted.put);
    meter.note(MAPS, "spilled records", sorted.spilled);
    meter.note(MAPS, "output bytes", sorted.keep(&sha256(&config.secret))?);
    Ok(())
}

fn reduce(
    context: &Context,
    logic: &mut Logic,
    work: &ReduceWork,
    shuffle: &Arc<Shuffle>,
) -> Result<()> {
    let mut records = shuffle.gather(work)?;
    let mut output = Output::begin(context, &logic.output_separator)?;
    match &mut logic.reducer {
        Some(reducer) => reducer.run(&mut records, &mut output)?,
        None => {
            while let Some((key, value)) = records.next()? {
                output.put(key, value)?;
            }
        }
    }
    drop(records);
    output.finish(REDUCERS)
}

fn tick() {
    Context::current().meter.tick();
}

/// Every release must choose alike, as nodes may be upgraded under a job.
fn hash(group: &[u8]) -> usize {
    crc32fast::hash(group) as usize
}
