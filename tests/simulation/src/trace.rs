//! What happened, line by line.

use std::{cell::RefCell, fmt, rc::Rc, time::Duration};

#[derive(Clone, Default)]
pub enum Trace {
    #[default]
    Off,
    Print,
    Keep(Rc<RefCell<Vec<String>>>),
}

impl Trace {
    pub(crate) fn note(&self, now: Duration, text: fmt::Arguments) {
        let line = || format!("{:10.6} {text}", now.as_secs_f64());
        match self {
            Self::Off => {}
            Self::Print => println!("{}", terse(&line())),
            Self::Keep(lines) => lines.borrow_mut().push(line()),
        }
    }
}

/// Takes the empty fields and the byte strings out of `Debug` text.
fn terse(text: &str) -> String {
    const EMPTY: [&str; 6] = [": None", ": []", ": {}", ": \"\"", ": false", ": 0"];
    const BYTE_STRING: usize = 24;
    let mut out = String::new();
    // For each open bracket: where it is, and where its latest field begins.
    let mut open = Vec::<(usize, usize)>::new();
    for letter in text.chars() {
        if let (',' | '}', Some(&(_, field))) = (letter, open.last())
            && EMPTY.iter().any(|empty| out[field..].trim_end().ends_with(empty))
        {
            out.truncate(field);
            if letter == ',' {
                continue;
            }
        }
        out.push(letter);
        match letter {
            '{' | '[' | '(' => open.push((out.len(), out.len())),
            ',' => open.last_mut().into_iter().for_each(|(_, field)| *field = out.len()),
            '}' | ']' | ')' => {
                let inside = open.pop().map_or(0, |(start, _)| start)..out.len() - 1;
                let bytes = out[inside.clone()].split(", ").all(|it| it.parse::<u8>().is_ok());
                if bytes && inside.len() > BYTE_STRING {
                    out.replace_range(inside, "..");
                }
            }
            _ => {}
        }
    }
    out
}
