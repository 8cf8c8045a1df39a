//! Reading a workflow's file. Whatever is wrong with it is refused with its line.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{self, Path},
};

use anyhow::{Context, Result};
use clew_client::LocalFile;
use clew_config::{FileError, SyntaxError, did_you_mean};
use clew_proto::{
    limits::require_size,
    v1::{Command, File},
};
use clew_tasks::Job;
use clew_workflow::{Cycle, Graph, MAX_STEPS, PLAN_BYTES, Step, Work};
use prost::Message;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::options::{Keys, Parser, scalar};
use crate::{mapreduce, run, sent::Sent};

const NAME_BYTES: usize = 64;
/// Of a cycle's steps, in its message.
const CYCLE_NAMES: usize = 8;

pub struct Workflow {
    pub name: Option<String>,
    pub queue: Option<String>,
    /// In the file's order.
    pub steps: Vec<Step>,
    pub graph: Graph,
    /// By SHA-256, which is also their name.
    pub files: BTreeMap<String, LocalFile>,
    /// Some MapReduce step has use for the cluster's nodes.
    pub has_places: bool,
}

pub struct Mistake {
    /// An offset in the file.
    at: usize,
    message: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Text {
    name: Option<String>,
    queue: Option<String>,
    #[serde(default)]
    defaults: Keys,
    #[serde(default)]
    steps: BTreeMap<Spanned<String>, Keys>,
}

/// Makes the work of steps.
struct Builder {
    defaults: Keys,
    commands: Parser,
    jobs: Parser,
    common: Sent,
    files: BTreeMap<String, LocalFile>,
    has_places: bool,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }
}

/// Every step is sent `common`, besides its own.
pub async fn read(path: &Path, mut common: Sent) -> Result<Workflow> {
    let source = clew_config::read(path)?;
    let invalid = |error| FileError::Syntax(path.to_owned(), error);
    let text = clew_config::parse(&source).map_err(invalid)?;

    let (whole, here) = (path::absolute(path)?, env::current_dir()?);
    let dir = whole.parent().context("the workflow's file is in no folder")?;
    // It is in each step's fingerprint, so it must not depend on how the file was named.
    let dir = &dir.canonicalize()?;
    common.env.push([b"CLEW_WORKFLOW_DIR=", dir.as_os_str().as_bytes()].concat());
    // The options read relative paths from the current directory, and this file's are from its own.
    env::set_current_dir(dir)?;
    let workflow = build(text, &source, common).await;
    env::set_current_dir(here)?;
    Ok(workflow.map_err(|it| invalid(SyntaxError::at(&source, it.at, it.message)))?)
}

async fn build(text: Text, source: &str, common: Sent) -> Result<Workflow, Mistake> {
    let mut tables = Vec::from_iter(text.steps);
    tables.sort_by_key(|(name, _)| name.span().start);
    if tables.is_empty() {
        return Err(Mistake::new(0, "there is no step; begin each with [steps.NAME]"));
    }
    if let Some((name, _)) = tables.get(MAX_STEPS) {
        let message = format!("a workflow may have {MAX_STEPS} steps");
        return Err(Mistake::new(name.span().start, message));
    }
    let (mut steps, graph) = link(&mut tables, source)?;

    let (mut builder, mut bytes) = (Builder::new(text.defaults, common)?, 0);
    for (step, (name, keys)) in steps.iter_mut().zip(tables) {
        let at = name.span().start;
        let in_step = |it: Mistake| Mistake::new(it.at, format!("step {name}: {}", it.message));
        step.work = Some(builder.work(&name, keys).await.map_err(in_step)?);
        bytes += step.encoded_len();
        require_size("the workflow, with its defaults in each step,", bytes, PLAN_BYTES)
            .map_err(|it| Mistake::new(at, it.0))?;
    }
    let Builder { files, has_places, .. } = builder;
    Ok(Workflow { name: text.name, queue: text.queue, steps, graph, files, has_places })
}

/// Takes each step's `needs`, and gives the steps without their work.
fn link(
    tables: &mut [(Spanned<String>, Keys)],
    source: &str,
) -> Result<(Vec<Step>, Graph), Mistake> {
    let lists = Vec::from_iter(tables.iter_mut().map(|(_, keys)| keys.remove("needs")));
    let numbers = BTreeMap::from_iter(tables.iter().map(|it| it.0.get_ref().as_str()).zip(0..));
    // Where a step's list has this name.
    let place = |step: usize, name: &str| {
        let span = lists[step].as_ref().map_or(0..0, Spanned::span);
        let find = |quote| source.get(span.clone())?.find(&format!("{quote}{name}{quote}"));
        span.start + find('"').or(find('\'')).unwrap_or(0)
    };

    let mut steps = Vec::new();
    for (number, ((name, _), list)) in tables.iter().zip(&lists).enumerate() {
        check_name(name)?;
        let mut needs = Vec::new();
        for need in list.as_ref().map_or(Ok(Vec::new()), |list| texts("needs", list))? {
            needs.push(*numbers.get(need.as_str()).ok_or_else(|| {
                let others = numbers.keys().copied().filter(|it| it != name.get_ref());
                let hint = did_you_mean(&need, others);
                let message = format!("step {name} needs `{need}`, which is no step{hint}");
                Mistake::new(place(number, &need), message)
            })?);
        }
        needs.sort_unstable();
        needs.dedup();
        steps.push(Step { name: name.get_ref().clone(), needs, ..Step::default() });
    }
    let graph = Graph::of(&steps).map_err(|Cycle(cycle)| {
        let round = cycle.iter().chain(&cycle[..1]).map(|&it| steps[it as usize].name.as_str());
        let mut names = Vec::from_iter(round);
        let at = place(cycle[0] as usize, names[1]);
        if names.len() > CYCLE_NAMES {
            names.splice(CYCLE_NAMES - 2..cycle.len(), ["..."]);
        }
        Mistake::new(at, format!("the steps form a cycle: {}", names.join(" needs ")))
    })?;
    Ok((steps, graph))
}

/// A name never reads as a number, by which `clew logs --step` also knows a step.
fn check_name(name: &Spanned<String>) -> Result<(), Mistake> {
    let text = name.get_ref();
    let plain = text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
    if plain && text.len() <= NAME_BYTES && !text.bytes().all(|it| it.is_ascii_digit()) {
        return Ok(());
    }
    let rule =
        format!("up to {NAME_BYTES} ASCII letters, digits, -, _ and ., but not digits alone");
    Err(Mistake::new(name.span().start, format!("a step's name is {rule}")))
}

/// One text, or a list of them.
fn texts(key: &str, value: &Spanned<Value>) -> Result<Vec<String>, Mistake> {
    let texts = match value.get_ref() {
        Value::Array(items) => items.iter().map(scalar).collect(),
        Value::String(text) => Some(vec![text.clone()]),
        _ => None,
    };
    texts.ok_or_else(|| {
        Mistake::new(value.span().start, format!("`{key}` takes text or a list of it"))
    })
}

impl Builder {
    fn new(defaults: Keys, common: Sent) -> Result<Self, Mistake> {
        let commands = Parser::new::<run::JobArgs>("a command");
        let jobs = Parser::new::<mapreduce::JobArgs>("a MapReduce job");
        let is_known = |key: &str| commands.knows(key) || jobs.knows(key);
        if let Some(key) = defaults.keys().find(|key| !is_known(key.get_ref())) {
            let hint = did_you_mean(key.get_ref(), commands.keys().chain(jobs.keys()));
            return Err(Mistake::new(key.span().start, format!("`{key}` has no default{hint}")));
        }
        Ok(Self { defaults, commands, jobs, common, files: BTreeMap::new(), has_places: false })
    }

    async fn work(&mut self, name: &Spanned<String>, mut keys: Keys) -> Result<Work, Mistake> {
        let (at, mut sent) = (name.span().start, self.common.clone());
        sent.env.push(format!("CLEW_STEP={name}").into_bytes());
        let refused = |error: anyhow::Error| Mistake::new(at, format!("{error:#}"));
        let is_of_jobs = |key: &str| self.jobs.knows(key) && !self.commands.knows(key);

        let work = if let Some(run) = keys.remove("run") {
            let (args, more) = self.commands.read(at, &self.defaults, &keys)?;
            sent = sent.with(&more).await.map_err(refused)?;
            array(args, texts("run", &run)?, run.get_ref().is_str(), &mut sent).map_err(refused)?
        } else if keys.keys().any(|key| is_of_jobs(key.get_ref())) {
            let (args, more) = self.jobs.read(at, &self.defaults, &keys)?;
            sent = sent.with(&more).await.map_err(refused)?;
            self.mapreduce(&args, &mut sent).map_err(refused)?
        } else {
            // A misspelt key is the likelier mistake.
            self.commands.read::<run::JobArgs>(at, &self.defaults, &keys)?;
            return Err(Mistake::new(at, "it needs `run`, or for MapReduce `input` and `output`"));
        };
        for LocalFile { path, file } in sent.local {
            let file = File { name: file.sha256.clone(), ..file };
            self.files.insert(file.name.clone(), LocalFile { path, file });
        }
        Ok(work)
    }

    fn mapreduce(&mut self, args: &mapreduce::JobArgs, sent: &mut Sent) -> Result<Work> {
        let spec = args.spec()?;
        self.has_places |= spec.has_places();
        Ok(Work::MapReduce(Box::new(spec.defer(&args.output, args.command(sent)?)?)))
    }
}

fn array(
    args: run::JobArgs,
    mut words: Vec<String>,
    is_line: bool,
    sent: &mut Sent,
) -> Result<Work> {
    if is_line {
        sent.add_what_it_runs(&words[0])?;
        words.splice(..0, ["sh".into(), "-c".into()]);
    }
    let (job, argv) = (run::job(args)?, words.into_iter().map(OsString::from).collect());
    let job = Job { command: Command { limits: job.command.limits, ..sent.command(argv)? }, ..job };
    job.check()?;
    Ok(Work::Array(Box::new(job)))
}
