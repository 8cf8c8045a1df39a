//! What the commands that submit share: from a command line to a running app.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path},
};

use anyhow::{Context, Result};
use clew_client::{Client, ClientConfig, LocalFile, without_archive_suffix};
use clew_proto::{
    AppId, clip, plural,
    v1::{Command, File, Limits, Submission, file::Kind},
};
use clew_storage::{Access, Scheme, Url};
use tokio::task::spawn_blocking;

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
    /// Set a variable, or with no value pass on this shell's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Put a file in the work directory. It may be an hdfs:// or s3:// URL
    #[arg(long, value_name = "PATH[#NAME]")]
    file: Vec<OsString>,
    /// Unpack a tar or zip file there, into a directory named like it
    #[arg(long, value_name = "PATH[#NAME]")]
    archive: Vec<OsString>,
    #[command(flatten)]
    style: Style,
}

/// Options, and a program with its arguments.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// The program and its arguments. No shell reads them. A relative path is sent along
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    argv: Vec<OsString>,
}

/// The files of a work directory.
#[derive(Default)]
pub struct Sent {
    pub local: Vec<LocalFile>,
    /// Nodes fetch these from a store.
    pub remote: Vec<File>,
}

impl Args {
    /// Makes a submission around the user's command with `wrap`, and sees it through.
    pub async fn submit(
        self,
        limits: Option<Limits>,
        wrap: impl FnOnce(Command) -> Result<Submission>,
    ) -> Result<Code> {
        let (options, name, mut argv) = (&self.options, self.default_name(), self.argv.clone());
        let mut sent = options.files().await?;
        if is_only_here(Path::new(&argv[0]), &sent.all()) {
            argv[0] = sent.add_program(Path::new(&argv[0]))?.into();
        }
        let argv = argv.into_iter().map(OsString::into_vec).collect();
        let (env, files) = (options.variables()?, sent.all());
        let submission = wrap(Command { argv, env, files, limits, ..Command::default() })?;

        let run = async |client: &Client, interrupts: &mut Interrupts| {
            if limits.is_some_and(|limits| limits.io_bytes_per_second.is_some()) {
                warn_of_monitor_nodes(client).await?;
            }
            match options.submit(client, submission, &name, &sent.local, interrupts).await? {
                Ok(app) => options.attend(client, app, interrupts).await,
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
            return work(&Client::new(&ClientConfig::find()?)?, &mut interrupts).await;
        }
        let dir = TemporaryDir::new()?;
        let cluster = PrivateCluster::start(&dir.0, &Shape::local()).await?;
        if !self.style.quiet {
            view::notice(&format!("local cluster, {}", cluster.enforcement().await?));
        }
        work(&Client::new(&cluster.client)?, &mut interrupts).await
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

    /// Gives the app's exit code, or 0 at once if it is to be left running.
    pub async fn attend(
        &self,
        client: &Client,
        app: AppId,
        interrupts: &mut Interrupts,
    ) -> Result<Code> {
        if self.detach {
            view::print(&format!("{app}\n"))?;
            return Ok(0);
        }
        if !self.local && !self.style.quiet {
            view::notice(&format!("app {app}"));
        }
        attach::run(client, app, self.style, interrupts).await
    }

    /// This reads each of them.
    pub async fn files(&self) -> Result<Sent> {
        let plain = self.file.iter().map(|argument| (argument, Kind::Plain));
        let mut sent = Sent::default();
        for (argument, kind) in plain.chain(self.archive.iter().map(|it| (it, Kind::Archive))) {
            let (path, name) = path_and_name(argument);
            let url: Option<Url> =
                path.to_str().filter(|it| it.contains("://")).map(str::parse).transpose()?;
            match url {
                Some(url) if url.scheme != Scheme::File => {
                    sent.remote.push(remote_file(url, name, kind).await?)
                }
                _ => {
                    let path = url.as_ref().map_or(path, |url| Path::new(&url.path));
                    let read =
                        if kind == Kind::Archive { LocalFile::archive } else { LocalFile::plain };
                    sent.local.push(read(path, name)?);
                }
            }
        }
        Ok(sent)
    }

    pub fn variables(&self) -> Result<Vec<Vec<u8>>> {
        self.env.iter().map(variable).collect()
    }
}

impl Sent {
    pub fn all(&self) -> Vec<File> {
        self.local.iter().map(|local| &local.file).chain(&self.remote).cloned().collect()
    }

    /// Gives the path at which a task finds it.
    pub fn add_program(&mut self, path: &Path) -> Result<String> {
        let program = LocalFile::plain(path, None)?;
        let found_at = format!("./{}", program.file.name);
        self.local.retain(|other| other.file != program.file);
        self.local.push(program);
        Ok(found_at)
    }
}

async fn remote_file(url: Url, name: Option<&str>, kind: Kind) -> Result<File> {
    let usual = if kind == Kind::Archive { without_archive_suffix(url.name()) } else { url.name() };
    let (name, access) = (name.unwrap_or(usual).to_owned(), Access::from_env(&[url.scheme])?);
    Ok(spawn_blocking(move || clew_storage::describe(&access, &url, &name, kind)).await??)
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
fn is_only_here(program: &Path, files: &[File]) -> bool {
    let first = program.components().find(|part| *part != Component::CurDir);
    let staged = files.iter().any(|file| first == Some(Component::Normal(file.name.as_ref())));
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
