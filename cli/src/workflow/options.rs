//! A step's keys are the options of `clew run` or of `clew mapreduce`, and their parser reads them.

use std::collections::BTreeMap;

use clap::{
    Arg, ArgAction, Args, Command, FromArgMatches,
    error::{ContextKind, ErrorKind},
};
use clew_config::did_you_mean;
use toml::{Spanned, Value};

use super::file::Mistake;
use crate::sent::Surroundings;

pub type Keys = BTreeMap<Spanned<String>, Spanned<Value>>;

/// Reads the options of one kind of step.
pub struct Parser {
    command: Command,
    /// As in "a command".
    kind: &'static str,
}

impl Parser {
    pub fn new<T: Args>(kind: &'static str) -> Self {
        let command = Command::new("step").no_binary_name(true).disable_help_flag(true);
        let mut command = Surroundings::augment_args(T::augment_args(command));
        command.build();
        Self { command, kind }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.command.get_arguments().map(|option| option.get_id().as_str())
    }

    pub fn knows(&self, key: &str) -> bool {
        self.option(key).is_some()
    }

    /// Of `defaults`, those count that this kind has. `own` keys replace them, or add to a list.
    /// `at` is where the step begins.
    pub fn read<T: FromArgMatches>(
        &mut self,
        at: usize,
        defaults: &Keys,
        own: &Keys,
    ) -> Result<(T, Surroundings), Mistake> {
        let mut given = BTreeMap::<&str, (usize, Vec<String>)>::new();
        for (key, value) in defaults.iter().filter(|it| self.knows(it.0.get_ref())).chain(own) {
            let at = key.span().start;
            let option = self.option(key.get_ref()).ok_or_else(|| self.unknown(key))?;
            let words = words(option, value.get_ref()).map_err(|why| Mistake::new(at, why))?;
            let earlier = given.remove(option.get_id().as_str()).filter(|_| is_list(option));
            given.insert(
                option.get_id().as_str(),
                (at, [earlier.unwrap_or_default().1, words].concat()),
            );
        }
        let places = given.iter().map(|(key, (at, _))| (key.to_string(), *at));
        let places = BTreeMap::from_iter(places);
        let words = Vec::from_iter(given.into_values().flat_map(|(_, words)| words));
        let read = self.command.try_get_matches_from_mut(words).and_then(|matches| {
            Ok((T::from_arg_matches(&matches)?, Surroundings::from_arg_matches(&matches)?))
        });
        read.map_err(|error| self.explain(&error, at, &places))
    }

    fn option(&self, key: &str) -> Option<&Arg> {
        let key = key.replace('-', "_");
        self.command.get_arguments().find(|option| option.get_id() == &key)
    }

    fn unknown(&self, key: &Spanned<String>) -> Mistake {
        let hint = did_you_mean(key.get_ref(), self.keys().chain(["needs", "run"]));
        Mistake::new(key.span().start, format!("{} has no key `{key}`{hint}", self.kind))
    }

    /// In the file's terms, and at the key that it is about.
    fn explain(&self, error: &clap::Error, at: usize, places: &BTreeMap<String, usize>) -> Mistake {
        let key_in = |context| {
            let shown = error.get(context).map(ToString::to_string).unwrap_or_default();
            let mut options = self.command.get_arguments();
            let named = options.find(|option| shown.contains(&option.to_string()));
            named.map_or("", |option| option.get_id().as_str())
        };
        let key = key_in(ContextKind::InvalidArg);
        let message = match (error.kind(), std::error::Error::source(error)) {
            (ErrorKind::MissingRequiredArgument, _) => format!("{} needs `{key}`", self.kind),
            (ErrorKind::ArgumentConflict, _) => {
                format!("`{key}` cannot go with `{}`", key_in(ContextKind::PriorArg))
            }
            (_, Some(cause)) => format!("`{key}` is not valid: {cause}"),
            (kind, None) => format!("`{key}` is not valid: {kind}"),
        };
        Mistake::new(places.get(key).copied().unwrap_or(at), message)
    }
}

fn is_list(option: &Arg) -> bool {
    matches!(option.get_action(), ArgAction::Append)
}

/// As they would stand on a command line.
fn words(option: &Arg, value: &Value) -> Result<Vec<String>, String> {
    let key = option.get_id();
    let flag = match option.get_long() {
        Some(long) => format!("--{long}"),
        None => format!("-{}", option.get_short().unwrap_or_default()),
    };
    let arity = option.get_num_args().unwrap_or_default();
    let values = match value {
        Value::Boolean(on) if arity.min_values() == 0 => {
            return Ok(Vec::from_iter(on.then_some(flag)));
        }
        _ if !arity.takes_values() => return Err(format!("`{key}` is true or false")),
        Value::Array(items) if is_list(option) => items.iter().map(scalar).collect(),
        Value::Table(_) if is_list(option) => pairs("", value),
        _ => scalar(value).map(|value| vec![value]),
    };
    let most = if is_list(option) { "text or a list of it" } else { "one value" };
    let values = values.ok_or_else(|| format!("`{key}` takes {most}"))?;
    Ok(values.iter().map(|value| format!("{flag}={value}")).collect())
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    }
}

/// NAME=VALUE for each entry. TOML reads a name with dots as tables, whose depth it bounds.
fn pairs(name: &str, value: &Value) -> Option<Vec<String>> {
    let Value::Table(table) = value else {
        return Some(vec![format!("{name}={}", scalar(value)?)]);
    };
    let dot = if name.is_empty() { "" } else { "." };
    let each = table.iter().map(|(key, value)| pairs(&format!("{name}{dot}{key}"), value));
    each.collect::<Option<Vec<_>>>().map(|each| each.concat())
}
