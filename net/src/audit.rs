//! The audit log: who did what, and who was refused, as one JSON object a line.
//!
//! Refusals have files of their own, so that a stranger's flood cannot push out the record of what
//! was done.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    thread,
    time::SystemTime,
};

use clew_proto::clip;
use tonic::Status;

/// Lines that may wait for the disk. Beyond that they are counted, and the next line says so.
const BACKLOG: usize = 4096;
const FIELD_BYTES: usize = 512;
/// Older files of each log, from NAME.1 on.
const OLD_FILES: u32 = 3;

#[derive(Clone)]
pub struct Audit {
    done: Log,
    refused: Log,
}

#[derive(Clone)]
struct Log {
    lines: SyncSender<String>,
    missed: Arc<AtomicU64>,
}

pub struct Deed<'a> {
    /// Empty if the caller did not prove to be anyone.
    pub who: &'a str,
    pub from: IpAddr,
    pub action: &'a str,
    pub object: &'a str,
}

impl Audit {
    /// Each of the two logs in `dir` takes at most `bytes`, with its older files.
    pub fn open(dir: &Path, bytes: u64) -> Self {
        let open = |name| Log::open(dir.join(name), bytes / u64::from(OLD_FILES + 1));
        Self { done: open("audit.log"), refused: open("refusals.log") }
    }

    pub fn done(&self, deed: &Deed<'_>) {
        self.done.add(deed, "done");
    }

    pub fn refused(&self, deed: &Deed<'_>, why: &Status) {
        self.refused.add(deed, why.message());
    }
}

impl Log {
    fn open(path: PathBuf, file_bytes: u64) -> Self {
        let (lines, backlog) = mpsc::sync_channel::<String>(BACKLOG);
        let missed = Arc::<AtomicU64>::default();
        let lost = missed.clone();
        thread::spawn(move || {
            let mut failing = false;
            for line in backlog {
                let result = append(&path, &line, file_bytes);
                if let (Err(error), false) = (&result, failing) {
                    tracing::error!("cannot write {}: {error}", path.display());
                }
                failing = result.is_err();
                lost.fetch_add(failing.into(), Relaxed);
            }
        });
        Self { lines, missed }
    }

    fn add(&self, deed: &Deed<'_>, result: &str) {
        if self.lines.try_send(line(deed, result, self.missed.load(Relaxed))).is_err() {
            self.missed.fetch_add(1, Relaxed);
        }
    }
}

/// `missed` counts the lines that this process has failed to write so far.
fn line(deed: &Deed<'_>, result: &str, missed: u64) -> String {
    let [who, action, object, result] = [deed.who, deed.action, deed.object, result].map(quote);
    let (time, from) = (humantime::format_rfc3339_millis(SystemTime::now()), deed.from);
    let missed = if missed > 0 { format!(r#","missed":{missed}"#) } else { String::new() };
    format!(
        r#"{{"time":"{time}","who":{who},"from":"{from}","action":{action},"object":{object},"result":{result}{missed}}}"#
    ) + "\n"
}

/// A JSON string of printable ASCII alone, which no terminal or line splitter acts on.
fn quote(text: &str) -> String {
    let mut text = text.to_owned();
    clip(&mut text, FIELD_BYTES);
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte @ (b'"' | b'\\')) => format!("\\{}", byte as char),
        Ok(byte @ b' '..=b'~') => (byte as char).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("\"{}\"", text.encode_utf16().map(escape).collect::<String>())
}

/// Opens the file anew each time, so that an admin may move it away.
fn append(path: &Path, line: &str, file_bytes: u64) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|file| file.len() + line.len() as u64 > file_bytes) {
        let old = |age: u32| path.with_added_extension(age.to_string());
        for age in (1..OLD_FILES).rev().filter(|&age| old(age).exists()) {
            fs::rename(old(age), old(age + 1))?;
        }
        fs::rename(path, old(1))?;
    }
    File::options().create(true).append(true).mode(0o600).open(path)?.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_one_field_of_one_line() {
        let object = "x\",\"who\":\"root\"}\n\\\u{1b}[2J\u{9b}\u{2028}\u{202e}é😀";
        let deed = Deed { who: "user a", from: [127, 0, 0, 1].into(), action: "submit", object };
        let line = line(&deed, &"é".repeat(9999), 2);
        assert!(line.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        assert!(line.len() < 4 * FIELD_BYTES);
        let read: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert!(read["who"] == "user a" && read["object"] == object && read["missed"] == 2);
    }

    #[test]
    fn the_oldest_lines_make_room() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        (0..100).for_each(|n| append(&path, &format!("{n:04}\n"), 10).unwrap());
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 4);
        assert_eq!(fs::read_to_string(&path).unwrap(), "0098\n0099\n");
        assert_eq!(fs::read_to_string(dir.path().join("log.3")).unwrap(), "0092\n0093\n");
    }
}
