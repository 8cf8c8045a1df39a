//! The terminal, taken over and given back.

use std::{
    io::{self, Read, Write},
    thread,
};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::sync::mpsc;
use unicode_width::UnicodeWidthChar;

/// The other screen, with no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const KEYS_AHEAD: usize = 16;

const SPELLINGS: [(&[&str], Key); 12] = [
    (&["q", "Q", "\x03", "\x04"], Key::Quit),
    (&["\t"], Key::Next),
    (&["0"], Key::Show(0)),
    (&["1"], Key::Show(1)),
    (&["2"], Key::Show(2)),
    (&["3"], Key::Show(3)),
    (&["j", "\x1b[B", "\x1bOB"], Key::Lines(1)),
    (&["k", "\x1b[A", "\x1bOA"], Key::Lines(-1)),
    (&[" ", "\x1b[6~"], Key::Pages(1)),
    (&["b", "\x1b[5~"], Key::Pages(-1)),
    (&["G", "\x1b[F", "\x1bOF", "\x1b[4~"], Key::Lines(isize::MAX)),
    (&["g", "\x1b[H", "\x1bOH", "\x1b[1~"], Key::Lines(isize::MIN)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Quit,
    Next,
    Show(usize),
    Lines(isize),
    Pages(isize),
}

/// One line of a screen. Its text holds nothing that a terminal would act on.
pub struct Line {
    pub text: String,
    pub heading: bool,
}

pub struct Terminal {
    before: Termios,
    /// It ends when the terminal is closed.
    pub keys: mpsc::Receiver<Key>,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        let (typed, keys) = mpsc::channel(KEYS_AHEAD);
        thread::spawn(move || {
            let mut bytes = [0; 256];
            while let Ok(count @ 1..) = io::stdin().read(&mut bytes) {
                decode(&bytes[..count]).into_iter().for_each(|key| _ = typed.blocking_send(key));
            }
        });
        let terminal = Self { before, keys };
        write(ENTER).map(|()| terminal)
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = console::Term::stdout().size();
        (rows.into(), columns.into())
    }

    /// Writes over the last screen, as clearing it first would flicker.
    pub fn draw(&self, lines: &[Line], columns: usize) -> io::Result<()> {
        let shown = lines.iter().map(|Line { text, heading }| {
            let (text, width) = fit(text, columns);
            let (style, rest) = (if *heading { 7 } else { 0 }, columns - width);
            format!("\x1b[{style}m{text}{:rest$}\x1b[0m", "")
        });
        write(&format!("\x1b[H{}", Vec::from_iter(shown).join("\r\n")))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        write(LEAVE).ok();
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before).ok();
    }
}

fn write(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

/// As much of `text` as fits, and its width.
fn fit(text: &str, columns: usize) -> (&str, usize) {
    let mut used = 0;
    for (at, width) in text.char_indices().map(|(at, it)| (at, it.width().unwrap_or(0))) {
        if used + width > columns {
            return (&text[..at], used);
        }
        used += width;
    }
    (text, used)
}

fn decode(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while !bytes.is_empty() {
        let spellings = SPELLINGS.iter().flat_map(|(all, key)| all.iter().map(|it| (*it, *key)));
        let known = spellings.into_iter().find(|(it, _)| bytes.starts_with(it.as_bytes()));
        keys.extend(known.map(|(_, key)| key));
        bytes = &bytes[match (known, bytes) {
            (Some((spelling, _)), _) => spelling.len(),
            // Another key's sequence, whose digits and letter must not pass for keys.
            (None, [0x1b, b'[' | b'O', rest @ ..]) => {
                rest.iter().position(|&byte| byte >= b'@').map_or(bytes.len(), |last| last + 3)
            }
            (None, _) => 1,
        }..];
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sequences_of_other_keys_are_passed_over() {
        let keys = decode(b"j\x1b[3~\x1bOQ\x1b[A\xff2\x1b[1;");
        assert_eq!(keys, [Key::Lines(1), Key::Lines(-1), Key::Show(2)]);
    }

    #[test]
    fn a_wide_character_is_not_cut_in_half() {
        assert_eq!(
            [2, 3, 9].map(|columns| fit("a日本", columns)),
            [("a", 1), ("a日", 3), ("a日本", 5)]
        );
    }
}
