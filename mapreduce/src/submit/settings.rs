//! Hadoop's `-D` settings. One of Hadoop's own either takes effect, is known to change no result, or
//! is refused by name. Any other is the job's own.

use std::{collections::BTreeMap, fmt::Display, num::NonZeroU32, str::FromStr, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clew_storage::is_hdfs_key;

use super::Spec;
use crate::{proto::Streaming, streaming::parse_key_fields};

/// How the names of Hadoop's own settings start.
const HADOOPS: [&str; 9] = [
    "mapreduce.",
    "mapred.",
    "stream.",
    "map.",
    "num.key.",
    "io.",
    "fs.",
    "dfs.",
    "textinputformat.",
];
/// Parts of the names of those that only tune Hadoop's own machinery.
const HARMLESS: [&str; 18] = [
    ".java.opts",
    ".log.level",
    ".shuffle.",
    "io.sort.",
    ".jvm.",
    ".slowstart.",
    ".ubertask.",
    ".priority",
    "map.output.compress",
    "compress.map.output",
    "mapreduce.job.maps",
    "mapred.map.tasks",
    "io.file.buffer.size",
    "mapreduce.framework.name",
    ".dir.recursive",
    ".counters.",
    "fileoutputcommitter.algorithm",
    "mapreduce.job.tags",
];
/// Hadoop 1's names, which scripts still use, and the present ones.
const RENAMED: [(&str, &str); 17] = [
    ("mapred.reduce.tasks", "mapreduce.job.reduces"),
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.job.queue.name", "mapreduce.job.queuename"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.max.split.size", "mapreduce.input.fileinputformat.split.maxsize"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.map.tasks.speculative.execution", "mapreduce.map.speculative"),
    ("mapred.reduce.tasks.speculative.execution", "mapreduce.reduce.speculative"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("io.sort.mb", "mapreduce.task.io.sort.mb"),
];

#[derive(Default)]
pub struct Settings {
    /// Under the names that they were given.
    pub given: BTreeMap<String, String>,
    /// As in Hadoop, options for key fields count only with the class that reads them.
    has_field_partitioner: bool,
    has_field_comparator: bool,
    partition_by: String,
    sort_by: String,
    /// Maps and reducers share these, so of two settings the larger counts.
    memory_mib: u64,
    attempts: u32,
}

impl Spec {
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.given.insert(name.to_owned(), value.to_owned());
        let present = RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
        self.apply(present, value).with_context(|| format!("cannot use {name}={value}"))
    }

    fn apply(&mut self, name: &str, value: &str) -> Result<()> {
        let Self { streaming, settings, .. } = self;
        let [mapped, reduced] = [&mut streaming.map_output, &mut streaming.reduce_output]
            .map(Option::get_or_insert_default);
        let class = value.trim().rsplit('.').next().unwrap_or_default();
        match (name, class) {
            ("mapreduce.job.reduces", _) => self.reducers = parse(value)?,
            ("mapreduce.job.name", _) => self.name = Some(value.to_owned()),
            ("mapreduce.job.queuename", _) => self.queue = Some(value.to_owned()),
            ("mapreduce.task.timeout", _) => self.timeout = Duration::from_millis(parse(value)?),
            ("mapreduce.task.io.sort.mb", _) => {
                self.sort_buffer_bytes = Some(u64::from(parse::<u32>(value)?) << 20)
            }
            ("mapreduce.input.fileinputformat.split.minsize", _) => {
                self.split_bytes[0] = parse(value)?
            }
            ("mapreduce.input.fileinputformat.split.maxsize", _) => {
                self.split_bytes[1] = parse(value)?
            }
            ("mapreduce.map.maxattempts" | "mapreduce.reduce.maxattempts", _) => {
                settings.attempts = settings.attempts.max(parse(value)?);
                self.attempts = settings.attempts;
            }
            ("mapreduce.map.speculative", _) => self.speculate_maps = parse(value)?,
            ("mapreduce.reduce.speculative", _) => self.speculate_reducers = parse(value)?,
            ("mapreduce.map.memory.mb" | "mapreduce.reduce.memory.mb", _) => {
                settings.memory_mib = settings.memory_mib.max(parse(value)?);
                self.resources.memory_mib = settings.memory_mib;
            }
            ("mapreduce.map.cpu.vcores" | "mapreduce.reduce.cpu.vcores", _) => {
                self.resources.cpu_millis =
                    self.resources.cpu_millis.max(1000 * u64::from(parse::<u32>(value)?));
            }

            ("stream.map.output.field.separator", _) => mapped.separator = separator(value)?,
            ("stream.num.map.output.key.fields", _) => {
                mapped.fields = parse::<NonZeroU32>(value)?.get()
            }
            ("stream.reduce.input.field.separator", _) => {
                streaming.reduce_input_separator = separator(value)?
            }
            ("stream.reduce.output.field.separator", _) => reduced.separator = separator(value)?,
            ("stream.num.reduce.output.key.fields", _) => {
                reduced.fields = parse::<NonZeroU32>(value)?.get()
            }
            ("mapreduce.output.textoutputformat.separator", _) => {
                streaming.output_separator = value.into()
            }
            ("mapreduce.map.output.key.field.separator", _) => {
                streaming.key_field_separator = separator(value)?
            }
            ("mapreduce.partition.keypartitioner.options", _) => {
                settings.partition_by = value.to_owned()
            }
            ("num.key.fields.for.partition", _) => {
                settings.partition_by = format!("-k1,{}", parse::<u32>(value)?)
            }
            ("mapreduce.partition.keycomparator.options", _) => settings.sort_by = value.to_owned(),

            ("mapred.partitioner.class", "KeyFieldBasedPartitioner") => {
                settings.has_field_partitioner = true
            }
            ("mapreduce.job.output.key.comparator.class", "KeyFieldBasedComparator") => {
                settings.has_field_comparator = true
            }
            ("mapred.input.format.class", "CombineTextInputFormat") => streaming.concatenate = true,
            ("mapred.partitioner.class", "HashPartitioner")
            | ("mapred.input.format.class", "TextInputFormat")
            | ("mapred.output.format.class", "TextOutputFormat")
            | ("mapreduce.output.fileoutputformat.compress", "false")
            | ("stream.non.zero.exit.is.failure", "true") => {}
            _ if is_hdfs_key(name) || HARMLESS.iter().any(|part| name.contains(part)) => {}
            _ if HADOOPS.iter().any(|start| name.starts_with(start)) => {
                bail!("clew does not support it, and without it the result might differ")
            }
            _ => {}
        }
        Ok(())
    }
}

impl Settings {
    pub fn for_storage(&self) -> impl Iterator<Item = (String, String)> {
        self.given.clone().into_iter().filter(|(name, _)| is_hdfs_key(name))
    }

    /// Adds what only all the settings together say.
    pub fn complete(&self, streaming: Streaming) -> Result<Streaming> {
        let fields = |has_class: bool, options: &str| {
            if has_class { parse_key_fields(options) } else { Ok(Vec::new()) }
        };
        Ok(Streaming {
            partition_by: fields(self.has_field_partitioner, &self.partition_by)
                .context("cannot use the partitioner's options")?,
            sort_by: fields(self.has_field_comparator, &self.sort_by)
                .context("cannot use the comparator's options")?,
            ..streaming
        })
    }
}

fn parse<T: FromStr<Err: Display>>(value: &str) -> Result<T> {
    value.trim().to_ascii_lowercase().parse().map_err(|error| anyhow!("{error}"))
}

fn separator(value: &str) -> Result<Vec<u8>> {
    ensure!(
        !value.is_empty() && !value.contains(['\n', '\r']),
        "a separator is some text within a line"
    );
    Ok(value.into())
}
