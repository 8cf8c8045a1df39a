//! `clew workflow`.

mod file;
mod options;
mod state;

use std::{
    convert::Infallible,
    io::Write,
    mem,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use clew_client::{Client, LocalFile};
use clew_config::{Size, suggest};
use clew_proto::{
    AppId, plural,
    v1::{AppStatus, Resources},
};
use clew_workflow::{PLAN_FILE, Plan, Work};
use prost::Message;
use tempfile::NamedTempFile;
use tokio::{task::spawn_blocking, time::sleep};

use self::{file::Workflow, state::State};
use crate::{
    Code,
    sent::Sent,
    signals::Interrupts,
    submit::{Options, glance},
    view,
};

/// Between writes of the state while the app runs.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Subcommand)]
pub enum Command {
    /// Run the steps of a TOML file, and stream their output
    Run(Box<Args>),
    /// Say what is wrong with a workflow's file, and run nothing
    Check { file: PathBuf },
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Skip the steps that succeeded last time, unless they have changed
    #[arg(long)]
    resume: bool,
    /// Where to note which steps have succeeded [default: FILE.state]
    #[arg(long, value_name = "PATH")]
    state: Option<PathBuf>,
    /// For the master [default: by the workflow's size]
    #[arg(long, value_name = "SIZE")]
    master_memory: Option<Size>,
    #[command(flatten)]
    options: Options,
}

/// Keeps the state's file up to date.
struct Keeper {
    state: State,
    /// Gone once it could not be written.
    path: Option<PathBuf>,
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::Run(mut args) => {
            let common = Sent::default().with(&args.options.surroundings).await?;
            let workflow = file::read(&args.path, common).await?;
            args.options.name = args.options.name.take().or(workflow.name.clone());
            args.options.queue = args.options.queue.take().or(workflow.queue.clone());
            let run = async |client: &Client, interrupts: &mut Interrupts| {
                args.run(workflow, client, interrupts).await
            };
            args.options.on_cluster(run).await
        }
        Command::Check { file } => {
            let steps = file::read(&file, Sent::default()).await?.steps.len();
            view::notice(&format!("{} is valid: {}", file.display(), plural(steps as u64, "step")));
            Ok(0)
        }
    }
}

impl Args {
    async fn run(
        &self,
        mut workflow: Workflow,
        client: &Client,
        interrupts: &mut Interrupts,
    ) -> Result<Code> {
        let usual = || self.path.with_added_extension("state");
        let state_path = path::absolute(self.state.clone().unwrap_or_else(usual))?;
        if self.resume {
            self.skip_done(&mut workflow, State::load(&state_path)?, client).await?;
        }
        let nodes = if workflow.has_places { client.nodes().await? } else { Vec::new() };
        let plan = Plan::new(workflow.steps, nodes);
        let mut plan_file = NamedTempFile::new().context("cannot make a temporary file")?;
        plan_file.write_all(&plan.encode_to_vec())?;
        let for_master = LocalFile::plain(plan_file.path(), Some(PLAN_FILE))?;

        let mut submission = plan.submission(for_master.file.clone());
        if let Some(memory) = self.master_memory {
            submission.master_resources = Some(Resources::new(memory.to_mib(), 0));
        }
        let needed = submission.files.iter().filter_map(|file| workflow.files.remove(&file.sha256));
        let files = Vec::from_iter(needed.chain([for_master]));
        let name = format!("workflow {}", self.path.file_name().unwrap_or_default().display());
        let app = match self.options.submit(client, submission, &name, &files, interrupts).await? {
            Ok(app) => app,
            Err(interrupted) => return Ok(interrupted),
        };

        let mut keeper = Keeper { state: State::new(app, &plan.steps), path: Some(state_path) };
        keeper.state.note(&glance(client, app).await.unwrap_or_default());
        keeper.save();
        let names = Vec::from_iter(plan.steps.iter().map(|step| step.name.clone()));
        let result = tokio::select! {
            result = self.options.attend(client, app, &names, interrupts) => result,
            never = keeper.follow(client, app) => match never {},
        };
        if let Some(status) = glance(client, app).await {
            keeper.note(&status);
            spawn_blocking(move || tidy(&plan, &status)).await?;
        }
        result
    }

    async fn skip_done(
        &self,
        workflow: &mut Workflow,
        state: Option<State>,
        client: &Client,
    ) -> Result<()> {
        let Some(mut state) = state else {
            self.options.notice("there is no earlier run to resume, so every step runs");
            return Ok(());
        };
        state.catch_up(client).await?;
        let changed = state.skip(&mut workflow.steps, &workflow.graph);
        let skipped = workflow.steps.iter().filter(|step| step.skipped).count();
        let why = match &changed[..] {
            [] => String::new(),
            [one] => format!("; {one} has changed, and runs again"),
            [first, rest @ ..] => format!("; {first} and {} more have changed", rest.len()),
        };
        let steps = plural(workflow.steps.len() as u64, "step");
        self.options.notice(&format!("skipping {skipped} of {steps}{why}"));
        Ok(())
    }
}

impl Keeper {
    /// So that little is lost if this process is killed.
    async fn follow(&mut self, client: &Client, app: AppId) -> Infallible {
        loop {
            sleep(SAVE_INTERVAL).await;
            client.app(app).await.iter().for_each(|status| self.note(status));
        }
    }

    fn note(&mut self, status: &AppStatus) {
        if self.state.note(status) {
            self.save();
        }
    }

    /// The work matters more than the note of it, so a failure is only told.
    fn save(&mut self) {
        if let Some(path) = mem::take(&mut self.path) {
            match self.state.save(&path) {
                Ok(()) => self.path = Some(path),
                Err(error) => view::notice(&format!(
                    "--resume will not know of this run, as {} cannot be written: {}",
                    path.display(),
                    error.kind()
                )),
            }
        }
    }
}

/// A master that is killed cannot remove the output folders of its unfinished MapReduce steps.
fn tidy(plan: &Plan, status: &AppStatus) {
    let progress = status.progress.clone().unwrap_or_default();
    for (number, step) in plan.steps.iter().enumerate().filter(|_| status.outcome.is_some()) {
        if let Some(Work::MapReduce(job)) = &step.work
            && !progress.is_step_done(number)
            && let Err(error) = job.abandon()
        {
            view::notice(&error.to_string());
        }
    }
}

/// The number of the step with this name or number, which must have `task`.
pub async fn find_step(client: &Client, app: AppId, name: &str, task: Option<u64>) -> Result<u32> {
    let (mut watch, mut progress) = (client.watch(app), None);
    // A workflow has no steps to show until its master has started.
    while progress.is_none()
        && let Some(status) = watch.next().await?
    {
        progress = status.progress;
    }
    let progress = progress.filter(|it| it.is_workflow());
    let progress = progress.with_context(|| format!("app {app} has no steps"))?;
    let all = progress.step_total();
    let named = progress.steps.iter().find(|step| step.name == name).map(|step| step.number);
    let Some(number) = named.or(name.parse().ok().filter(|&number| u64::from(number) < all)) else {
        let listed = progress.steps.len() as u64;
        match suggest(name, progress.steps.iter().map(|step| step.name.as_str())) {
            _ if listed < all => bail!(
                "app {app} lists {listed} of its {all} steps, and {name} is not among them; give its \
                 place in the file, from 0"
            ),
            Some(likely) => bail!("app {app} has no step {name}; did you mean {likely}?"),
            None => bail!("app {app} has no step {name}"),
        }
    };
    if let Some((task, step)) = task.zip(progress.step(number).filter(|step| step.tasks > 0)) {
        ensure!(task < step.tasks, "step {name} has {}, from 0", plural(step.tasks, "task"));
    }
    Ok(number)
}
