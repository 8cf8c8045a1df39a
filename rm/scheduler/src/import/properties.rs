//! Named values that remember whether they were read, so that none is left out unnoticed.

use std::{cell::Cell, collections::BTreeMap};

use super::xml::Element;
use crate::ConfigError;

#[derive(Default)]
pub struct Properties<'a>(BTreeMap<&'a str, Property<'a>>);

struct Property<'a> {
    value: &'a str,
    line: usize,
    is_final: bool,
    read: Cell<bool>,
}

impl<'a> Properties<'a> {
    /// Those of a Hadoop `<configuration>`, less `prefix` where they have it.
    pub fn of_configuration(document: &'a Element, prefix: &str) -> Result<Self, ConfigError> {
        let mut all = Self::default();
        for element in &document.children {
            let field = |name: &str| {
                let child = element.children.iter().find(|child| child.name == name);
                child.map(|child| &child.text).or(element.attributes.get(name))
            };
            let Some(name) = field("name").filter(|_| element.name == "property") else {
                let problem = format!("<{}> is not a <property> with a <name>", element.name);
                return Err(element.error(problem));
            };
            let name = name.trim().strip_prefix(prefix).unwrap_or(name.trim());
            let is_final = field("final").is_some_and(|text| text.trim() == "true");
            all.set(name, field("value").map_or("", String::as_str), element.line, is_final);
        }
        Ok(all)
    }

    /// The children of an element by name, but for `others`.
    pub fn of_children(element: &'a Element, others: &[&str]) -> Self {
        let mut all = Self::default();
        for child in element.children.iter().filter(|it| !others.contains(&it.name.as_str())) {
            all.set(&child.name, &child.text, child.line, false);
        }
        all
    }

    fn set(&mut self, name: &'a str, value: &'a str, line: usize, is_final: bool) {
        if !self.0.get(name).is_some_and(|earlier| earlier.is_final) {
            self.0.insert(name, Property { value, line, is_final, read: Cell::new(false) });
        }
    }

    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(Property { value, line, read, .. }) = self.0.get(name) else { return Ok(None) };
        read.set(true);
        let parsed = match value.contains("${") {
            true => Err("it uses a variable; write the value in its place".into()),
            false => parse(value),
        };
        let located = |problem| ConfigError { line: *line, message: format!("{name}: {problem}") };
        parsed.map(Some).map_err(located)
    }

    /// Names and values.
    pub fn unread(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter(|(_, it)| !it.read.get()).map(|(name, it)| (*name, it.value.trim()))
    }
}
