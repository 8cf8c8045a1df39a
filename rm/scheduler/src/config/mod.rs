//! The queue file, read and checked, as a tree.

mod file;
mod quota;

use std::collections::BTreeMap;

pub(crate) use file::{Order, PolicyName, Preemption, Settings, Terms};
pub(crate) use quota::{CPUS, Figure, MEMORY, Percent, Quota};

use crate::{Identity, Refusal, RefusalKind};

const MAX_FILE_BYTES: usize = 1 << 20;
pub(crate) const MAX_QUEUES: usize = 10_000;
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 64;
/// Of any delay. It keeps deadlines from overflowing.
const MAX_DELAY_DAYS: u64 = 365;

/// What is wrong with a queue file, and on which line.
pub type ConfigError = clew_config::SyntaxError;

/// A queue file that has been read and checked. The default is one queue, `root.default`, open to
/// all.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    pub(crate) settings: Settings,
    /// The root first, and each queue before its children.
    pub(crate) queues: Vec<Queue>,
    paths: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Queue {
    pub path: String,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub terms: Terms,
}

/// A problem, and the offset in the file of what has it.
type Flaw = (usize, String);

impl Default for QueueConfig {
    fn default() -> Self {
        Self::parse("").expect("an empty file is valid")
    }
}

impl QueueConfig {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let located = |(offset, message): Flaw| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            ConfigError { line, message }
        };
        if text.len() > MAX_FILE_BYTES {
            return Err(located((0, format!("the file is over {} MiB", MAX_FILE_BYTES >> 20))));
        }
        Self::from_settings(clew_config::parse(text)?).map_err(located)
    }

    fn from_settings(mut settings: Settings) -> Result<Self, Flaw> {
        let tables = tables_by_path(&mut settings)?;
        let mut config = Self { settings, queues: Vec::new(), paths: BTreeMap::new() };
        let mut offsets = Vec::new();
        for (names, (offset, mut terms)) in tables {
            let index = config.queues.len();
            let parent = config.paths.get(&names[..names.len() - 1].join(".")).copied();
            if let Some(parent) = parent {
                terms = terms.inherit(&config.queues[parent].terms);
                config.queues[parent].children.push(index);
            }
            config.paths.insert(names.join("."), index);
            config.queues.push(Queue {
                path: names.join("."),
                parent,
                children: Vec::new(),
                terms,
            });
            offsets.push(offset);
        }
        for (queue, offset) in config.queues.iter().zip(offsets) {
            let checked = config.check_queue(queue);
            checked.map_err(|problem| (offset, format!("queue {}: {problem}", queue.path)))?;
        }
        config.check_settings()?;
        Ok(config)
    }

    fn check_queue(&self, queue: &Queue) -> Result<(), String> {
        let terms = &queue.terms;
        if !(1e-6..=1e6).contains(&terms.weight()) {
            return Err("its weight must be from 0.000001 to 1000000".into());
        }
        let whole = Quota::ALL;
        let own = Vec::from_iter(&terms.guarantee);
        let below = self.guarantees_below(queue);
        let bounds = [
            (terms.maximum.as_ref(), &own, "its guarantee is more than its maximum"),
            (terms.guarantee.as_ref(), &below, "the queues in it are guaranteed more than it is"),
            (
                terms.maximum.as_ref(),
                &below,
                "the queues in it are guaranteed more than its maximum",
            ),
            (Some(&whole), &below, "the queues in it are guaranteed more than 100%"),
        ];
        for (bound, parts, problem) in bounds {
            let Some(bound) = bound else { continue };
            for resource in bound.resources() {
                let parts = parts.iter().filter_map(|part| part.figure(resource));
                if bound.figure(resource).is_some_and(|bound| Figure::is_less_than(bound, parts)) {
                    return Err(format!("{problem} (of {resource})"));
                }
            }
        }
        Ok(())
    }

    /// The topmost guarantees under `queue`.
    fn guarantees_below(&self, queue: &Queue) -> Vec<&Quota> {
        let children = queue.children.iter().map(|&child| &self.queues[child]);
        let of = |child| match child {
            &Queue { terms: Terms { guarantee: Some(ref guarantee), .. }, .. } => vec![guarantee],
            _ => self.guarantees_below(child),
        };
        children.flat_map(of).collect()
    }

    fn check_settings(&self) -> Result<(), Flaw> {
        let Settings { preemption_grace, reserve_after, node_delay, rack_delay, .. } =
            self.settings;
        let longest = preemption_grace.max(reserve_after).max(node_delay).max(rack_delay);
        if longest.as_secs() > MAX_DELAY_DAYS * 86_400 {
            return Err((0, format!("no delay may be over {MAX_DELAY_DAYS} days")));
        }
        for rule in &self.settings.placement {
            let name = rule.queue.get_ref();
            let checked = if !name.contains(['{', '}']) {
                self.leaf(name).map(drop).map_err(|refusal| refusal.message)
            } else if name.replace("{user}", "").replace("{group}", "").contains(['{', '}']) {
                Err(format!("{name:?} may only use {{user}} and {{group}}"))
            } else {
                Ok(())
            };
            checked.map_err(|problem| (rule.queue.span().start, problem))?;
        }
        Ok(())
    }

    fn by_path(&self, name: &str) -> Option<usize> {
        self.paths.get(name).or_else(|| self.paths.get(&format!("root.{name}"))).copied()
    }

    /// The queue with this path, or the only one with this last name.
    pub(crate) fn find(&self, name: &str) -> Result<usize, Refusal> {
        if let Some(index) = self.by_path(name) {
            return Ok(index);
        }
        let suffix = format!(".{name}");
        let alike: Vec<_> = self.paths.iter().filter(|(path, _)| path.ends_with(&suffix)).collect();
        let short = name.strip_prefix("root.").unwrap_or(name);
        let known = self.paths.keys().filter_map(|path| path.strip_prefix("root."));
        let message = match (&alike[..], clew_config::suggest(short, known)) {
            ([(_, only)], _) => return Ok(**only),
            ([(one, _), (other, _), ..], _) => {
                format!("queue {name:?} could be {one} or {other}; give its full path")
            }
            ([], Some(likely)) => {
                format!("there is no queue {name:?}; did you mean root.{likely}?")
            }
            ([], None) => format!("there is no queue {name:?}; see `clew queue list`"),
        };
        Err(RefusalKind::NoSuchQueue.because(message))
    }

    pub(crate) fn leaf(&self, name: &str) -> Result<usize, Refusal> {
        let index = self.find(name)?;
        let Some(&child) = self.queues[index].children.first() else { return Ok(index) };
        Err(RefusalKind::NoSuchQueue.because(format!(
            "queue {} only holds other queues; choose one of them, such as {}",
            self.queues[index].path, self.queues[child].path
        )))
    }

    /// The leaf with exactly this path. Names that are stored or made up are never guessed at.
    pub(crate) fn leaf_by_path(&self, path: &str) -> Option<usize> {
        self.by_path(path).filter(|&index| self.queues[index].children.is_empty())
    }

    /// The queue of a submission that names none.
    pub(crate) fn place(&self, who: Identity<'_>) -> Result<usize, Refusal> {
        let rules = self.settings.placement.iter();
        let rules = rules.filter(|rule| rule.user.as_ref().is_none_or(|user| user == who.user));
        // A dot in a name would reach into another part of the tree.
        let plain = |name: &str| name.replace('.', "_");
        for rule in rules {
            let name = rule.queue.get_ref().replace("{user}", &plain(who.user));
            let wanted = |group: &&String| rule.group.as_ref().is_none_or(|only| only == *group);
            let mut groups = who.groups.iter().filter(wanted);
            let found = if name.contains("{group}") {
                groups.find_map(|group| self.leaf_by_path(&name.replace("{group}", &plain(group))))
            } else if rule.group.is_some() && groups.next().is_none() {
                None
            } else if name == *rule.queue.get_ref() {
                self.leaf(&name).ok()
            } else {
                self.leaf_by_path(&name)
            };
            if let Some(index) = found {
                return Ok(index);
            }
        }
        let last = self.queues.len() - 1;
        let only_leaf = (self.ancestry(last).count() == self.queues.len()).then_some(last);
        self.leaf_by_path("default").or(only_leaf).ok_or_else(|| {
            RefusalKind::NoSuchQueue.because(format!(
                "no placement rule gives {} a queue, and there is no root.default; \
                 choose one from `clew queue list` with --queue",
                who.user
            ))
        })
    }

    /// The queue, then each above it.
    pub(crate) fn ancestry(&self, queue: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(queue), |&queue| self.queues[queue].parent)
    }

    pub(crate) fn may_administer(&self, who: Identity<'_>, queue: usize) -> bool {
        let mut acls = self.ancestry(queue).flat_map(|queue| &self.queues[queue].terms.admin);
        who.admin || acls.any(|acl| acl.allows(who))
    }

    pub(crate) fn may_submit(&self, who: Identity<'_>, queue: usize) -> bool {
        self.queues[queue].terms.submit.as_ref().is_none_or(|acl| acl.allows(who))
            || self.may_administer(who, queue)
    }
}

/// The file's queues with their offsets, and those that they imply.
fn tables_by_path(settings: &mut Settings) -> Result<BTreeMap<Vec<String>, (usize, Terms)>, Flaw> {
    let mut tables = BTreeMap::new();
    for table in std::mem::take(&mut settings.queue) {
        let (offset, terms) = (table.span().start, table.into_inner());
        let names = split_path(&terms.name).map_err(|problem| (offset, problem))?;
        if tables.insert(names.clone(), (offset, terms)).is_some() {
            return Err((offset, format!("queue {} is described twice", names.join("."))));
        }
    }
    if tables.keys().all(|names| names.len() == 1) {
        tables.insert(vec!["root".into(), "default".into()], Default::default());
    }
    let described: Vec<_> = tables.iter().map(|(names, table)| (names.clone(), table.0)).collect();
    for (names, offset) in described {
        for depth in 1..names.len() {
            tables.entry(names[..depth].to_vec()).or_insert((offset, Terms::default()));
        }
        if tables.len() > MAX_QUEUES {
            return Err((offset, format!("there are more than {MAX_QUEUES} queues")));
        }
    }
    Ok(tables)
}

pub(crate) fn split_path(path: &str) -> Result<Vec<String>, String> {
    let mut names: Vec<_> = path.trim().split('.').map(str::to_owned).collect();
    if names[0] != "root" {
        names.insert(0, "root".into());
    }
    let allowed = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    let valid =
        |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(allowed);
    if !names.iter().all(valid) {
        return Err(format!(
            "{path:?} is not a queue name; use up to {MAX_NAME_BYTES} letters, digits, `-` and `_`, \
             with dots between levels"
        ));
    }
    if names.len() > MAX_DEPTH {
        return Err(format!("queue {path} is more than {MAX_DEPTH} levels deep"));
    }
    Ok(names)
}
