//! What `clew run` and `clew app submit` share: from a command line to a running app.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path},
};

use anyhow::{Context, Result};
use clew_client::{Client, ClientConfig, LocalFile};
use clew_proto::{
    AppId, clip, plural,
    v1::{Command, Limits, Submission},
};

use crate::{
    Code,
    attach::{self, Style},
    private::{PrivateCluster, Shape, TemporaryDir},
    signals::Interrupts,
    view,
};

/// For a name that is made from the command.
const NAME_BYTES: usize = 60;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Start a private one-node cluster for this command alone
    #[arg(long)]
    local: bool,
    /// Print only the app's id, and leave it running
    #[arg(long, conflicts_with = "local")]
    detach: bool,
    /// What listings call the app [default: its command]
    #[arg(long)]
    name: Option<String>,
    /// The queue to run in [default: by the cluster's placement rules]
    #[arg(long)]
    queue: Option<String>,
    /// Among a queue's apps, the higher is served first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Set a variable, or with no value pass on this shell's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Put a file in the work directory
    #[arg(long, value_name = "PATH[#NAME]")]
    file: Vec<OsString>,
    /// Unpack a tar or zip file there, into a directory named like it
    #[arg(long, value_name = "PATH[#NAME]")]
    archive: Vec<OsString>,
    #[command(flatten)]
    style: Style,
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
        let (command, files) = self.command()?;
        let submission = Submission {
            name: self.name.clone().unwrap_or_else(|| self.default_name()),
            queue: self.queue.clone().unwrap_or_default(),
            priority: self.priority,
            followed: !self.detach,
            ..wrap(Command { limits, ..command })?
        };
        let mut interrupts = Interrupts::of_terminal()?;
        let see_through = async |config: &ClientConfig| {
            let client = Client::new(config)?;
            if limits.is_some_and(|limits| limits.io_bytes_per_second.is_some()) {
                warn_of_monitor_nodes(&client).await?;
            }
            self.see_through(&client, submission, &files, &mut interrupts).await
        };
        if !self.local {
            return see_through(&ClientConfig::find()?).await;
        }
        let dir = TemporaryDir::new()?;
        let cluster = PrivateCluster::start(&dir.0, &Shape::local()).await?;
        if !self.style.quiet {
            view::notice(&format!("local cluster, {}", cluster.enforcement().await?));
        }
        see_through(&cluster.client).await
    }

    async fn see_through(
        &self,
        client: &Client,
        submission: Submission,
        files: &[LocalFile],
        interrupts: &mut Interrupts,
    ) -> Result<Code> {
        tokio::select! {
            staged = client.stage(files) => staged.context("cannot stage the files")?,
            code = interrupts.next() => return Ok(code),
        };
        // An interrupt now waits for the answer, as the app may exist already and need killing.
        let name = submission.name.clone();
        let app: AppId =
            client.submit(submission).await.with_context(|| format!("cannot submit {name:?}"))?;
        if self.detach {
            view::print(&format!("{app}\n"))?;
            return Ok(0);
        }
        if !self.local && !self.style.quiet {
            view::notice(&format!("app {app}"));
        }
        attach::run(client, app, self.style, interrupts).await
    }

    pub fn program(&self) -> &OsString {
        &self.argv[0]
    }

    fn command(&self) -> Result<(Command, Vec<LocalFile>)> {
        let plain =
            self.file.iter().map(path_and_name).map(|(path, name)| LocalFile::plain(path, name));
        let archives = self
            .archive
            .iter()
            .map(path_and_name)
            .map(|(path, name)| LocalFile::archive(path, name));
        let mut files = plain.chain(archives).collect::<Result<Vec<_>, _>>()?;

        let mut argv = self.argv.clone();
        if is_only_here(Path::new(&argv[0]), &files) {
            let program = LocalFile::plain(Path::new(&argv[0]), None)?;
            argv[0] = format!("./{}", program.file.name).into();
            files.retain(|other| other.file != program.file);
            files.push(program);
        }
        let command = Command {
            argv: argv.into_iter().map(OsString::into_vec).collect(),
            env: self.env.iter().map(variable).collect::<Result<_>>()?,
            files: files.iter().map(|local| local.file.clone()).collect(),
            ..Command::default()
        };
        Ok((command, files))
    }

    fn default_name(&self) -> String {
        let line = self.argv.join(" ".as_ref());
        let line = line.to_string_lossy();
        let words: Vec<_> = line
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|w| !w.is_empty())
            .collect();
        let mut name = words.join(" ");
        clip(&mut name, NAME_BYTES);
        name
    }
}

async fn warn_of_monitor_nodes(client: &Client) -> Result<()> {
    if let Some(&count) = client.cluster().await?.enforcement.get("monitor") {
        let nodes = plural(count, "node");
        view::notice(&format!("--io-rate does not hold on {nodes} in monitor mode"));
    }
    Ok(())
}

/// Splits `PATH#NAME`, unless a file has that whole path.
fn path_and_name(argument: &OsString) -> (&Path, Option<&str>) {
    match argument.to_str().and_then(|text| text.rsplit_once('#')) {
        Some((path, name)) if !Path::new(argument).exists() => (Path::new(path), Some(name)),
        _ => (Path::new(argument), None),
    }
}

/// Whether `program` is a relative path that a container would find nothing at.
fn is_only_here(program: &Path, files: &[LocalFile]) -> bool {
    let first = program.components().find(|part| *part != Component::CurDir);
    let staged =
        files.iter().any(|local| first == Some(Component::Normal(local.file.name.as_ref())));
    program.is_relative() && program.as_os_str().as_bytes().contains(&b'/') && !staged
}

fn variable(argument: &OsString) -> Result<Vec<u8>> {
    if argument.as_bytes().contains(&b'=') {
        return Ok(argument.as_bytes().to_vec());
    }
    let value = env::var_os(argument)
        .with_context(|| format!("--env {argument:?} has no value, and is not set here"))?;
    Ok([argument.as_bytes(), value.as_bytes()].join(&b'='))
}
