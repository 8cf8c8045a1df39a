//! An XML document as a tree.

use std::collections::BTreeMap;

use quick_xml::{
    Reader, XmlVersion,
    escape::unescape,
    events::{BytesStart, Event},
};

use crate::ConfigError;

/// Of elements. It bounds the recursion of whoever walks the tree.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Element {
    pub name: String,
    pub line: usize,
    pub attributes: BTreeMap<String, String>,
    /// Untrimmed, since a space means something in an ACL.
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn error(&self, message: String) -> ConfigError {
        ConfigError { line: self.line, message }
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(|value| value.trim())
    }

    pub fn named<'a>(&'a self, names: &'a [&str]) -> impl DoubleEndedIterator<Item = &'a Self> {
        self.children.iter().filter(|child| names.contains(&child.name.as_str()))
    }
}

pub fn parse(text: &str) -> Result<Element, ConfigError> {
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('<') {
        return Err(ConfigError { line: 1, message: "it does not begin as XML does".into() });
    }
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    // The first stands for the document.
    let mut open = vec![Element::default()];
    let (mut line, mut counted) = (1, 0);
    loop {
        let event = reader.read_event();
        if let Ok(Event::Eof) = event {
            break;
        }
        let added = event.map_err(Into::into).and_then(|event| add(&mut open, event, line));
        added.map_err(|error| ConfigError { line, message: error.to_string() })?;
        let position = reader.buffer_position() as usize;
        line += text.as_bytes()[counted..position].iter().filter(|&&byte| byte == b'\n').count();
        counted = position;
    }
    let mut last = open.pop().expect("the document is never closed");
    if !open.is_empty() {
        return Err(last.error(format!("<{}> is never closed", last.name)));
    }
    match last.children.pop() {
        Some(root) if last.children.is_empty() => Ok(root),
        Some(second) => Err(second.error("a second document begins here".into())),
        None => Err(ConfigError { line: 1, message: "there is no XML element".into() }),
    }
}

type Problem = Box<dyn std::error::Error>;

fn add(open: &mut Vec<Element>, event: Event<'_>, line: usize) -> Result<(), Problem> {
    let text = match event {
        Event::Start(_) if open.len() > MAX_DEPTH => {
            return Err(format!("elements nest more than {MAX_DEPTH} deep").into());
        }
        Event::Start(tag) if tag.name().0.ends_with(":include") => {
            return Err("another file is included here; paste its content in".into());
        }
        Event::Start(tag) => return element(&tag, line).map(|element| open.push(element)),
        Event::End(_) => {
            let closed = open.pop().expect("the reader matches end tags");
            open.last_mut().expect("the reader matches end tags").children.push(closed);
            return Ok(());
        }
        Event::Text(text) => text.xml10_content().into_owned(),
        Event::CData(text) => text.xml10_content().into_owned(),
        Event::GeneralRef(name) => unescape(&format!("&{};", name.xml10_content()))?.into_owned(),
        // Comments and declarations say nothing about queues.
        _ => return Ok(()),
    };
    open.last_mut().expect("the document is never closed").text += &text;
    Ok(())
}

fn element(tag: &BytesStart<'_>, line: usize) -> Result<Element, Problem> {
    let mut element = Element { name: tag.name().0.into(), line, ..Element::default() };
    for attribute in tag.attributes() {
        let attribute = attribute?;
        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
        element.attributes.insert(attribute.key.0.into(), value.into_owned());
    }
    Ok(element)
}
