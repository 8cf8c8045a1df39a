//! Showing the cluster's answers to people, and with `--json` to programs.

pub mod app;
pub mod cluster;
pub mod node;
pub mod past;
pub mod queue;
pub mod steps;

use std::{
    fmt,
    io::{self, Write},
};

use anyhow::Result;
use clew_proto::{
    Bytes, Now, Span,
    v1::{ContainerStatus, Resources},
};
use prost::{Message, Name};
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use tabwriter::TabWriter;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Rows whose columns line up. Whatever a cell holds, it stays one cell of plain text.
#[derive(Default)]
pub struct Table(String);

impl Format {
    pub fn one<T: Message + Name>(
        self,
        value: &T,
        render: impl FnOnce(&T) -> String,
    ) -> Result<()> {
        print(&if self.json {
            format!("{:#}\n", json(std::slice::from_ref(value))?[0])
        } else {
            render(value)
        })
    }

    pub fn list<T: Message + Name>(
        self,
        values: &[T],
        render: impl FnOnce(&[T]) -> String,
    ) -> Result<()> {
        print(&if self.json { format!("{:#}\n", json(values)?) } else { render(values) })
    }
}

/// With the names that the contract gives the fields.
fn json<T: Message + Name>(values: &[T]) -> Result<serde_json::Value> {
    let pool = DescriptorPool::decode(clew_proto::DESCRIPTORS)?;
    let descriptor =
        pool.get_message_by_name(&T::full_name()).expect("the message is of the contract");
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .stringify_64_bit_integers(false)
        .skip_default_fields(false);
    let convert = |value: &T| {
        let message = DynamicMessage::decode(descriptor.clone(), value.encode_to_vec().as_slice())?;
        Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
    };
    values.iter().map(convert).collect::<Result<Vec<_>>>().map(Into::into)
}

impl Table {
    pub fn row<const N: usize>(&mut self, cells: [&str; N]) -> &mut Self {
        self.0 += &(cells.map(plain).join("\t") + "\n");
        self
    }

    /// A row of a summary, left out if there is nothing to say.
    pub fn fact(&mut self, name: &str, value: impl AsRef<str>) -> &mut Self {
        if value.as_ref().is_empty() { self } else { self.row([name, value.as_ref()]) }
    }

    /// Under a heading, or nothing if there are no rows.
    pub fn section(&self, heading: &str) -> String {
        if self.0.is_empty() {
            String::new()
        } else {
            format!("\n{heading}\n{}", indent(&self.to_string(), "  "))
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut writer = TabWriter::new(Vec::new()).minwidth(0);
        writer.write_all(self.0.as_bytes()).map_err(|_| fmt::Error)?;
        let text = writer.into_inner().map_err(|_| fmt::Error)?;
        String::from_utf8_lossy(&text)
            .lines()
            .try_for_each(|line| writeln!(f, "{}", line.trim_end()))
    }
}

pub fn print(text: &str) -> Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// Prints lines that may hold users' text. If stderr is closed, there is nobody to tell.
pub fn to_stderr(text: &str) {
    io::stderr().write_all(indent(text, "").as_bytes()).ok();
}

/// A line for a shell to evaluate.
pub fn export(name: &str, path: &std::path::Path) -> String {
    format!("export {name}='{}'\n", path.display().to_string().replace('\'', r"'\''"))
}

pub fn notice(text: &str) {
    to_stderr(&format!("clew: {text}"));
}

/// Spells out whatever a terminal would act on rather than show.
pub fn plain(text: &str) -> String {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    text.chars()
        .for_each(|c| if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

fn indent(text: &str, margin: &str) -> String {
    text.lines().map(|line| format!("{margin}{}\n", plain(line))).collect()
}

/// An enum value of the contract, as prose has it.
pub fn word(name: &str) -> String {
    name.to_lowercase()
}

fn ago(time_ms: u64) -> String {
    format!("{} ago", since(time_ms))
}

fn since(time_ms: u64) -> Span {
    Span::ms(Now::real().unix_ms.saturating_sub(time_ms))
}

fn resources(amount: &Option<Resources>) -> String {
    amount.clone().unwrap_or_default().to_string()
}

/// As in "1 GiB of 8 GiB, 0.5 of 2 CPUs".
fn part_of(part: &Option<Resources>, whole: &Option<Resources>) -> String {
    let (part, whole) = (part.clone().unwrap_or_default(), whole.clone().unwrap_or_default());
    let named = whole
        .named
        .iter()
        .map(|(name, all)| format!(", {} of {all} {name}", part.named.get(name).unwrap_or(&0)));
    let (memory, all_memory) = (Bytes::mib(part.memory_mib), Bytes::mib(whole.memory_mib));
    let (cpus, all_cpus) = (part.cpu_millis as f64 / 1000.0, clew_proto::Cpus(whole.cpu_millis));
    format!("{memory} of {all_memory}, {cpus} of {all_cpus}{}", named.collect::<String>())
}

fn containers(running: &[ContainerStatus]) -> String {
    let mut table = Table::default();
    if !running.is_empty() {
        table.row([
            "ID", "APP", "NODE", "ROLE", "GRANT", "MEMORY", "PEAK", "CACHE", "CPU TIME", "READ",
            "WRITTEN",
        ]);
    }
    for container in running {
        let usage = container.usage.unwrap_or_default();
        let sizes = [
            usage.memory_bytes,
            usage.peak_memory_bytes,
            usage.cache_bytes,
            usage.read_bytes,
            usage.written_bytes,
        ];
        let [memory, peak, cache, read, written] =
            sizes.map(|size| size.map_or("-".into(), |size| Bytes(size).to_string()));
        let cpu = usage.cpu_micros.map_or("-".into(), |micros| Span::ms(micros / 1000).to_string());
        let role = match container {
            ContainerStatus { master: true, .. } => "master",
            ContainerStatus { started: true, .. } => "tasks",
            _ => "granted",
        };
        let (app, grant) = (container.app.to_string(), resources(&container.resources));
        table.row([
            &container.id,
            &app,
            &container.node,
            role,
            &grant,
            &memory,
            &peak,
            &cache,
            &cpu,
            &read,
            &written,
        ]);
    }
    table.section("Containers")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_move_the_cursor_or_make_a_row() {
        let mut table = Table::default();
        table.row(["a\tb\n\x1b[2J", "\u{202e}x"]).row(["é", "y"]);
        assert_eq!(table.to_string(), "a\\tb\\n\\u{1b}[2J  \\u{202e}x\né                y\n");
    }
}
