//! TOML files, with errors that give the line and a likely fix.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;

/// No config is near this; a wrong path to a huge file is refused at once.
const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("{} is larger than {} MiB", .0.display(), MAX_BYTES >> 20)]
    TooLarge(PathBuf),
    #[error("{} is not valid", .0.display())]
    Syntax(PathBuf, #[source] SyntaxError),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

impl SyntaxError {
    /// For what is wrong at this offset of `text`.
    pub fn at(text: &str, offset: usize, message: String) -> Self {
        Self { line: 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count(), message }
    }
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    parse(&read(path)?).map_err(|error| FileError::Syntax(path.to_owned(), error))
}

/// The text of a file that a person may have saved, without any byte-order mark.
pub fn read(path: &Path) -> Result<String, FileError> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)));
    let text = text.map_err(|error| FileError::Read(path.to_owned(), error))?;
    if text.len() as u64 > MAX_BYTES {
        return Err(FileError::TooLarge(path.to_owned()));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, SyntaxError> {
    toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start);
        SyntaxError::at(text, start, with_suggestion(error.message()))
    })
}

/// The one of `known` that `word` is most likely a misspelling of.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// The end of a message about a strange `word`: "; did you mean `other`?", or nothing.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    suggest(word, known).map(|likely| format!("; did you mean `{likely}`?")).unwrap_or_default()
}

/// serde's message for an unknown key or value quotes it, then each that it knows, in backticks.
fn with_suggestion(message: &str) -> String {
    let message = message.replacen("unknown field", "unknown key", 1).replacen(
        "unknown variant",
        "unknown value",
        1,
    );
    let mut quoted = message.split('`').skip(1).step_by(2);
    let likely = quoted
        .next()
        .filter(|_| message.starts_with("unknown"))
        .and_then(|word| suggest(word, quoted));
    match (likely, message.split_once(", expected")) {
        (Some(likely), Some((unknown, _))) => format!("{unknown}; did you mean `{likely}`?"),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::{CpuCount, Size};

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Node {
        memory: Size,
        cpus: CpuCount,
    }

    #[test]
    fn files_saved_on_windows_read_like_clean_ones() {
        let node = parse("\u{feff}\r\nmemory = \"1g\"\r\n\r\ncpus = 1.5");
        assert_eq!(node, Ok(Node { memory: Size::gib(1), cpus: CpuCount(1500) }));
    }

    #[test]
    fn errors_give_the_line_and_a_fix() {
        let error = |text| parse::<Node>(text).unwrap_err().to_string();
        assert_eq!(
            error("cpus = 1\nmemroy = \"1g\""),
            "line 2: unknown key `memroy`; did you mean `memory`?"
        );
        assert_eq!(error("CPUS = 1"), "line 1: unknown key `CPUS`; did you mean `cpus`?");
        assert_eq!(
            error("cpus = 1\n\nmemory = 512"),
            "line 3: the size \"512\" needs a unit, as in 512M"
        );
    }
}
