//! What a task is sent along with its command: variables and files.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env,
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Component, Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use clew_client::{LocalFile, without_archive_suffix};
use clew_proto::v1::{Command, File, file::Kind};
use clew_storage::{Access, Scheme, Url};
use tokio::task::spawn_blocking;

#[derive(clap::Args)]
#[group(skip)]
pub struct Surroundings {
    /// Set a variable, or with no value pass on this shell's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Put a file in the work directory. It may be an hdfs:// or s3:// URL
    #[arg(long, value_name = "PATH[#NAME]")]
    file: Vec<OsString>,
    /// Unpack a tar or zip file there, into a directory named like it
    #[arg(long, value_name = "PATH[#NAME]")]
    archive: Vec<OsString>,
}

#[derive(Clone, Default)]
pub struct Sent {
    pub env: Vec<Vec<u8>>,
    pub local: Vec<LocalFile>,
    /// Nodes fetch these from a store.
    remote: Vec<File>,
    /// Shared with its clones, so that a file is read once however many steps are sent it.
    known: Rc<RefCell<BTreeMap<Wanted, File>>>,
}

/// A file by its absolute path or its URL, with the name and kind that it was asked for by.
type Wanted = (PathBuf, Option<String>, Kind);

impl Sent {
    /// This reads each of the files.
    pub async fn with(mut self, more: &Surroundings) -> Result<Self> {
        let plain = more.file.iter().map(|argument| (argument, Kind::Plain));
        for (argument, kind) in plain.chain(more.archive.iter().map(|it| (it, Kind::Archive))) {
            let (path, name) = path_and_name(argument);
            let url: Option<Url> =
                path.to_str().filter(|it| it.contains("://")).map(str::parse).transpose()?;
            match url {
                Some(url) if url.scheme != Scheme::File => self.add_remote(url, name, kind).await?,
                Some(url) => _ = self.add_local(Path::new(&url.path), name, kind)?,
                None => _ = self.add_local(path, name, kind)?,
            }
        }
        for argument in &more.env {
            self.env.push(variable(argument)?);
        }
        Ok(self)
    }

    /// A program that is only on this machine is sent along.
    pub fn command(&mut self, mut argv: Vec<OsString>) -> Result<Command> {
        if let Some(program) = argv.first_mut().filter(|it| self.is_only_here(Path::new(it))) {
            *program = self.add_program(Path::new(program))?.into();
        }
        let argv = argv.into_iter().map(OsString::into_vec).collect();
        let (env, files) = (self.env.clone(), self.files().cloned().collect());
        Ok(Command { argv, env, files, ..Command::default() })
    }

    /// Gives the path at which a task finds it.
    pub fn add_program(&mut self, path: &Path) -> Result<String> {
        Ok(format!("./{}", self.add_local(path, None, Kind::Plain)?))
    }

    /// As in Hadoop, a sent file that a line for sh starts with is made executable. `./NAME` is sent
    /// unasked.
    pub fn add_what_it_runs(&mut self, line: &str) -> Result<()> {
        let word = line.split_whitespace().next().unwrap_or_default();
        let name = word.strip_prefix("./").unwrap_or(word);
        let is_sent = self.files().any(|file| file.name == name);
        if !is_sent && name != word && !name.contains('/') && Path::new(name).is_file() {
            self.add_program(Path::new(name))?;
        }
        let files = self.local.iter_mut().map(|local| &mut local.file).chain(&mut self.remote);
        files
            .filter(|file| file.name == name && file.kind() == Kind::Plain)
            .for_each(|file| file.set_kind(Kind::Executable));
        Ok(())
    }

    fn files(&self) -> impl Iterator<Item = &File> {
        self.local.iter().map(|local| &local.file).chain(&self.remote)
    }

    /// Gives its name in the work directory.
    fn add_local(&mut self, path: &Path, name: Option<&str>, kind: Kind) -> Result<String> {
        let whole = path::absolute(path).unwrap_or_default();
        let wanted = (whole.clone(), name.map(str::to_owned), kind);
        let read = if kind == Kind::Archive { LocalFile::archive } else { LocalFile::plain };
        let file = match self.recall(&wanted) {
            Some(file) => file,
            None => self.remember(wanted, read(path, name)?.file),
        };
        let name = file.name.clone();
        self.local.retain(|other| other.file != file);
        self.local.push(LocalFile { path: whole, file });
        Ok(name)
    }

    async fn add_remote(&mut self, url: Url, name: Option<&str>, kind: Kind) -> Result<()> {
        let wanted = (url.to_string().into(), name.map(str::to_owned), kind);
        let file = match self.recall(&wanted) {
            Some(file) => file,
            None => self.remember(wanted, remote_file(url, name, kind).await?),
        };
        self.remote.retain(|other| *other != file);
        self.remote.push(file);
        Ok(())
    }

    fn recall(&self, wanted: &Wanted) -> Option<File> {
        self.known.borrow().get(wanted).cloned()
    }

    fn remember(&self, wanted: Wanted, file: File) -> File {
        self.known.borrow_mut().insert(wanted, file.clone());
        file
    }

    /// Whether `program` is a relative path that a container would find nothing at.
    fn is_only_here(&self, program: &Path) -> bool {
        let first = program.components().find(|part| *part != Component::CurDir);
        let staged = self.files().any(|file| first == Some(Component::Normal(file.name.as_ref())));
        program.is_relative() && program.as_os_str().as_bytes().contains(&b'/') && !staged
    }
}

async fn remote_file(url: Url, name: Option<&str>, kind: Kind) -> Result<File> {
    let usual = if kind == Kind::Archive { without_archive_suffix(url.name()) } else { url.name() };
    let (name, access) = (name.unwrap_or(usual).to_owned(), Access::from_env(&[url.scheme])?);
    Ok(spawn_blocking(move || clew_storage::describe(&access, &url, &name, kind)).await??)
}

/// Splits `PATH#NAME`, unless a file has that whole path.
fn path_and_name(argument: &OsString) -> (&Path, Option<&str>) {
    match argument.to_str().and_then(|text| text.rsplit_once('#')) {
        Some((path, name)) if !Path::new(argument).exists() => (Path::new(path), Some(name)),
        _ => (Path::new(argument), None),
    }
}

fn variable(argument: &OsString) -> Result<Vec<u8>> {
    if argument.as_bytes().contains(&b'=') {
        return Ok(argument.as_bytes().to_vec());
    }
    let value = env::var_os(argument)
        .with_context(|| format!("--env {argument:?} has no value, and is not set here"))?;
    Ok([argument.as_bytes(), value.as_bytes()].join(&b'='))
}
