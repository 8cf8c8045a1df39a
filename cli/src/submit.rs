//! What the commands that submit share: from a command line to a running app.

use std::{ffi::OsString, time::Duration};

use anyhow::{Context, Result};
use clew_client::{Client, LocalFile};
use clew_proto::{
    AppId, clip, plural,
    v1::{AppStatus, Command, Limits, Submission},
};
use tokio::time::timeout;

use crate::{
    Code,
    attach::{self, Style},
    private::{PrivateCluster, Shape, TemporaryDir},
    sent::{Sent, Surroundings},
    signals::Interrupts,
    view,
};

/// For a name that is made from the command.
const NAME_BYTES: usize = 60;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Start a private one-node cluster for this command alone
    #[arg(long)]
    local: bool,
    /// Print only the app's id, and leave it running
    #[arg(long, conflicts_with = "local")]
    detach: bool,
    /// What listings call the app [default: its command]
    #[arg(long)]
    pub name: Option<String>,
    /// The queue to run in [default: by the cluster's placement rules]
    #[arg(long)]
    pub queue: Option<String>,
    /// Among a queue's apps, the higher is served first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    #[command(flatten)]
    pub surroundings: Surroundings,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// The program and its arguments. No shell reads them. A relative path is sent along
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

impl Args {
    /// Makes a submission around the user's command with `wrap`, and sees it through.
    pub async fn submit(
        self,
        limits: Option<Limits>,
        wrap: impl FnOnce(Command) -> Result<Submission>,
    ) -> Result<Code> {
        let (options, name) = (&self.options, self.default_name());
        let mut sent = Sent::default().with(&options.surroundings).await?;
        let submission = wrap(Command { limits, ..sent.command(self.argv.clone())? })?;

        let run = async |client: &Client, interrupts: &mut Interrupts| {
            if limits.is_some_and(|limits| limits.io_bytes_per_second.is_some()) {
                warn_of_monitor_nodes(client).await?;
            }
            match options.submit(client, submission, &name, &sent.local, interrupts).await? {
                Ok(app) => options.attend(client, app, &[], interrupts).await,
                Err(interrupted) => Ok(interrupted),
            }
        };
        options.on_cluster(run).await
    }

    pub fn program(&self) -> &OsString {
        &self.argv[0]
    }

    fn default_name(&self) -> String {
        let line = self.argv.join(" ".as_ref());
        let line = line.to_string_lossy();
        let words: Vec<_> = line
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|w| !w.is_empty())
            .collect();
        words.join(" ")
    }
}

impl Options {
    /// Does `work` on the user's cluster, or on one that is made for it.
    pub async fn on_cluster(
        &self,
        work: impl AsyncFnOnce(&Client, &mut Interrupts) -> Result<Code>,
    ) -> Result<Code> {
        let mut interrupts = Interrupts::of_terminal()?;
        if !self.local {
            return work(&crate::connect()?, &mut interrupts).await;
        }
        let dir = TemporaryDir::new()?;
        let cluster = PrivateCluster::start(&dir.0, &Shape::local()).await?;
        if !self.style.quiet {
            view::notice(&format!("local cluster, {}", cluster.enforcement().await?));
        }
        work(&Client::new(&cluster.client)?, &mut interrupts).await
    }

    pub fn notice(&self, text: &str) {
        if !self.style.quiet {
            view::notice(text);
        }
    }

    /// Gives the app, or the exit code for an interrupt that came first.
    pub async fn submit(
        &self,
        client: &Client,
        submission: Submission,
        default_name: &str,
        files: &[LocalFile],
        interrupts: &mut Interrupts,
    ) -> Result<Result<AppId, Code>> {
        tokio::select! {
            staged = client.stage(files) => staged.context("cannot stage the files")?,
            code = interrupts.next() => return Ok(Err(code)),
        };
        let mut name = default_name.to_owned();
        clip(&mut name, NAME_BYTES);
        let name = self.name.clone().unwrap_or(name);
        let submission = Submission {
            name: name.clone(),
            queue: self.queue.clone().unwrap_or_default(),
            priority: self.priority,
            followed: !self.detach,
            ..submission
        };
        // An interrupt now waits for the answer, as the app may exist already and need killing.
        client.submit(submission).await.map(Ok).with_context(|| format!("cannot submit {name:?}"))
    }

    /// Gives the app's exit code, or 0 at once if it is to be left running. `steps` are the names of
    /// a workflow's.
    pub async fn attend(
        &self,
        client: &Client,
        app: AppId,
        steps: &[String],
        interrupts: &mut Interrupts,
    ) -> Result<Code> {
        if self.detach {
            view::print(&format!("{app}\n"))?;
            return Ok(0);
        }
        if !self.local {
            self.notice(&format!("app {app}"));
        }
        attach::run(client, app, self.style, steps, interrupts).await
    }
}

/// Asks only briefly, as the user may just have refused to wait.
pub async fn glance(client: &Client, app: AppId) -> Option<AppStatus> {
    timeout(Duration::from_secs(1), client.app(app)).await.ok()?.ok()
}

async fn warn_of_monitor_nodes(client: &Client) -> Result<()> {
    if let Some(&count) = client.cluster().await?.enforcement.get("monitor") {
        let nodes = plural(count, "node");
        view::notice(&format!("--io-rate does not hold on {nodes} in monitor mode"));
    }
    Ok(())
}
