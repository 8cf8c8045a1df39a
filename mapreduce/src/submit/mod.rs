//! From what a user asks for to an app: the input's splits, the output folder and the staged files.

mod deferred;
mod settings;
mod splits;

use std::{
    fs::File,
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clew_client::LocalFile;
use clew_proto::v1::{Ask, Command, FileSource, NodeStatus, Resources, Submission};
use clew_storage::{Access, Scheme, Url};
use prost::Message;
pub(crate) use splits::Codec;
use tempfile::NamedTempFile;

use crate::{
    FORMAT, MASTER_SUBCOMMAND, SPLITS_FILE,
    folder::Folder,
    proto::{Config, Cut, Deferred, Job, Source, Streaming},
};

/// These keep the checkpoint within its limit.
const MAPS: usize = 100_000;
const REDUCERS: u32 = 10_000;
const SORT_BUFFER_BYTES: u64 = 100 << 20;
/// Offsets in the buffer have 32 bits.
const LARGEST_SORT_BUFFER_BYTES: u64 = 2 << 30;
/// Of a staged file in HDFS, as every node reads it at once.
const STAGED_COPIES: u32 = 10;

/// A job. [`Self::default`] has Hadoop's defaults, and [`Self::set`] takes its settings.
pub struct Spec {
    /// Files, folders and patterns.
    pub inputs: Vec<Url>,
    /// In place of inputs: this many maps, each given its number.
    pub maps: Option<u32>,
    pub reducers: u32,
    pub total_order: bool,
    /// A split is a block, but no smaller than the first of these and no larger than the second.
    pub split_bytes: [u64; 2],
    pub resources: Resources,
    /// By default 100 MiB, or less in a small container.
    pub sort_buffer_bytes: Option<u64>,
    attempts: u32,
    /// Zero means none.
    pub timeout: Duration,
    /// Whether a straggler gets a second run.
    speculate_maps: bool,
    speculate_reducers: bool,
    pub name: Option<String>,
    pub queue: Option<String>,
    streaming: Streaming,
    settings: settings::Settings,
}

/// A job whose output folder exists, and is its own.
pub struct Claimed {
    /// Its name, queue and priority are the caller's to set.
    pub submission: Submission,
    /// To be staged at the ResourceManagers.
    pub local_files: Vec<LocalFile>,
    folder: Folder,
    _splits: NamedTempFile,
}

impl Default for Spec {
    fn default() -> Self {
        let (tab, cut) = (|| b"\t".to_vec(), || Some(Cut { separator: b"\t".into(), fields: 1 }));
        Self {
            inputs: Vec::new(),
            maps: None,
            reducers: 1,
            total_order: false,
            split_bytes: [1, u64::MAX],
            resources: Resources::new(512, 1000),
            sort_buffer_bytes: None,
            attempts: 4,
            timeout: Duration::from_mins(10),
            speculate_maps: true,
            speculate_reducers: true,
            name: None,
            queue: None,
            streaming: Streaming {
                map_output: cut(),
                reduce_input_separator: tab(),
                reduce_output: cut(),
                output_separator: tab(),
                key_field_separator: tab(),
                ..Streaming::default()
            },
            settings: settings::Settings::default(),
        }
    }
}

impl Spec {
    /// A Streaming job's lines for `sh -c`. Without one, records pass unchanged.
    pub fn set_commands(
        &mut self,
        mapper: Option<String>,
        combiner: Option<String>,
        reducer: Option<String>,
    ) {
        let streaming = &mut self.streaming;
        (streaming.mapper, streaming.combiner, streaming.reducer) = (mapper, combiner, reducer);
    }

    /// Has one mapper command read all the files of its task.
    pub fn concatenate(&mut self) {
        self.streaming.concatenate = true;
    }

    /// Whether [`Self::claim`] has use for the cluster's nodes.
    pub fn has_places(&self) -> bool {
        self.inputs.iter().any(|url| url.scheme == Scheme::Hdfs)
    }

    /// Plans the job and makes its folder. It blocks.
    ///
    /// `command` is what each task runs: the builtin [`crate::TASK_SUBCOMMAND`], or a
    /// [`crate::Program`]. `local_files` are those of its files that are on this machine.
    pub fn claim(
        self,
        output: Url,
        command: Command,
        local_files: Vec<LocalFile>,
        nodes: &[NodeStatus],
    ) -> Result<Claimed> {
        let mut job = self.job(&output, command)?;
        let (folder, access) = (job.folder()?, self.access(&output)?);
        let splits = self.source().plan(&folder.storage, nodes)?.encode_to_vec();
        let mut splits_file = NamedTempFile::new().context("cannot make a temporary file")?;
        splits_file.write_all(&splits)?;
        let mut files = local_files;
        // Not staged in the folder, as a master must be able to start while that is being cleared.
        let for_master = LocalFile::plain(splits_file.path(), Some(SPLITS_FILE))?;

        folder.claim()?;
        if let Err(error) = stage(&folder, &access, &mut files) {
            folder.abandon().ok();
            return Err(error.into());
        }
        let task_files = &mut job.command.get_or_insert_default().files;
        for file in task_files.iter_mut() {
            let is_same =
                |it: &&LocalFile| it.file.sha256 == file.sha256 && it.file.name == file.name;
            if let Some(staged) = files.iter().find(is_same) {
                file.source = staged.file.source.clone();
            }
        }
        let task_files = task_files.clone();
        let master_files = vec![for_master.file.clone()];
        files.retain(|local| local.file.source.is_none());
        files.push(for_master);
        let submission = Submission {
            master: Some(Command {
                argv: vec![MASTER_SUBCOMMAND.into()],
                builtin: true,
                files: master_files,
                ..Command::default()
            }),
            // It holds the splits, and a connection for each running task.
            master_resources: Some(Resources::new(128 + 16 * (splits.len() as u64 >> 20), 0)),
            master_input: job.encode_to_vec(),
            files: task_files,
            expected_asks: vec![job.expected_ask()],
            ..Submission::default()
        };
        Ok(Claimed { submission, local_files: files, folder, _splits: splits_file })
    }

    /// Checks the job, and leaves the planning and the folder to a [`crate::master::Guest`].
    pub fn defer(&self, output: &Url, command: Command) -> Result<Deferred> {
        Ok(Deferred { job: Some(self.job(output, command)?), source: Some(self.source()) })
    }

    fn source(&self) -> Source {
        let [least_split_bytes, most_split_bytes] = self.split_bytes;
        let inputs = self.inputs.iter().map(Url::to_string).collect();
        Source { inputs, maps: self.maps, least_split_bytes, most_split_bytes }
    }

    fn access(&self, output: &Url) -> Result<Access> {
        let schemes = Vec::from_iter(self.inputs.iter().chain([output]).map(|url| url.scheme));
        let mut access = Access::from_env(&schemes)?;
        access.settings.extend(self.settings.for_storage());
        Ok(access)
    }

    fn job(&self, output: &Url, command: Command) -> Result<Job> {
        command.check()?;
        ensure!(self.reducers <= REDUCERS, "a job may have {REDUCERS} reducers");
        ensure!(self.attempts > 0, "a task needs at least one attempt");
        ensure!(
            self.resources.memory_mib >= 32 && self.resources.cpu_millis > 0,
            "a task needs at least 32 MiB, and some CPU"
        );
        // A reducer holds twice the buffer, and its command needs room too.
        let room = (self.resources.memory_bytes() / 3).min(LARGEST_SORT_BUFFER_BYTES);
        let usual = SORT_BUFFER_BYTES.min(self.resources.memory_bytes() / 5);
        let streaming = self.settings.complete(self.streaming.clone())?;
        ensure!(
            !self.total_order || streaming.partition_by.is_empty(),
            "a total order decides each key's reducer, so key fields cannot"
        );
        ensure!(
            command.builtin || streaming == Self::default().streaming,
            "a program has its own mapper, reducer and keys, so Streaming's settings cannot apply"
        );
        let config = Config {
            output: output.to_string(),
            reducers: self.reducers,
            total_order: self.total_order,
            sort_buffer_bytes: self.sort_buffer_bytes.map_or(usual, |bytes| bytes.clamp(1, room)),
            settings: self.settings.given.clone(),
            access: self.access(output)?.settings,
            id: format!("{:016x}", u64::from_ne_bytes(clew_net::random())),
            secret: clew_net::random::<32>().into(),
            streaming: command.builtin.then_some(streaming),
            first_task: 0,
        };
        Ok(Job {
            format: FORMAT,
            config: Some(config),
            command: Some(command),
            resources: Some(self.resources.clone()),
            attempts: self.attempts,
            timeout_ms: self.timeout.as_millis().try_into().unwrap_or(0),
            speculate_maps: self.speculate_maps,
            speculate_reducers: self.speculate_reducers,
        })
    }
}

impl Job {
    pub(crate) fn folder(&self) -> Result<Folder> {
        Folder::of(self.config.as_ref().context("the job has no config")?)
    }

    fn expected_ask(&self) -> Ask {
        Ask { resources: self.resources.clone(), total: 1, ..Ask::default() }
    }
}

/// Copies the files beside a remote output, from where nodes fetch them. A node cannot read a shared
/// disk as the user, so those of a job that writes to one go through the ResourceManagers.
fn stage(folder: &Folder, access: &Access, files: &mut [LocalFile]) -> io::Result<()> {
    let dir = folder.scratch().join("staged");
    if dir.scheme == Scheme::File || files.is_empty() {
        return Ok(());
    }
    folder.storage.at("make", &dir, |store, path| store.make_dir(path, true))?;
    for (number, local) in files.iter_mut().enumerate() {
        let url = dir.join(&number.to_string());
        folder.storage.at("stage a file at", &url, |store, path| {
            let mut draft = store.draft(path, &format!("{path}.draft"), Some(STAGED_COPIES))?;
            io::copy(
                &mut io::BufReader::with_capacity(1 << 18, File::open(&local.path)?),
                &mut draft,
            )?;
            store.publish(path, &draft.finish()?)
        })?;
        local.file.source =
            Some(FileSource { url: url.to_string(), settings: access.settings.clone() });
    }
    Ok(())
}

impl Claimed {
    /// Removes the output folder, unless the job has completed it. It blocks.
    pub fn abandon(&self) -> io::Result<()> {
        self.folder.abandon()
    }
}
