//! A queue file in the making, and what both of YARN's schedulers have in common.

use std::{collections::BTreeSet, fmt::Display};

use toml::Value;

use super::{Imported, placement::Rule, values::Acl};
use crate::config::{CPUS, Figure, MAX_QUEUES, MEMORY, Percent, Quota, split_path};

#[derive(Default)]
pub struct Draft {
    pub policy: &'static str,
    pub preemption: &'static str,
    pub notes: Vec<String>,
    pub rules: Vec<Rule>,
    /// The root first, and each queue before its children.
    pub queues: Vec<Queue>,
}

#[derive(Default)]
pub struct Queue {
    pub path: String,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub guarantee: Option<Quota>,
    pub maximum: Option<Quota>,
    /// YARN made a queue in it for each user. Here they share this one.
    pub folded: bool,
    /// Who may submit, if not everyone. In YARN that includes those of each queue above.
    submitters: Option<BTreeSet<String>>,
    /// The other keys, with their values in TOML.
    keys: Vec<(&'static str, String)>,
    notes: Vec<String>,
}

impl Draft {
    pub fn new(policy: &'static str) -> Self {
        let mut root = Queue { path: "root".into(), ..Queue::default() };
        root.set("max_priority", 0);
        let notes = vec![
            "yarn-site.xml was not read. Priorities are capped at 0, as YARN's are by default; \
             carry over its own cap, its largest container and its preemption by hand"
                .into(),
        ];
        Self { policy, preemption: "off", notes, queues: vec![root], ..Self::default() }
    }

    pub fn add(&mut self, parent: usize, name: &str) -> Result<usize, String> {
        let path = format!("{}.{name}", self.queues[parent].path);
        let index = self.queues.len();
        if split_path(&path)?.last().is_none_or(|last| last != name) {
            return Err(format!("the name of queue {name:?} may not have a dot"));
        }
        if index == MAX_QUEUES {
            return Err(format!("there are more than {MAX_QUEUES} queues"));
        }
        if self.queues[parent].children.iter().any(|&other| self.queues[other].path == path) {
            return Err(format!("queue {path} is described twice"));
        }
        let submitters = self.queues[parent].submitters.clone();
        self.queues.push(Queue { path, parent: Some(parent), submitters, ..Queue::default() });
        self.queues[parent].children.push(index);
        Ok(index)
    }

    /// Notes a setting that nothing has read.
    pub fn leave_out(&mut self, queue: Option<usize>, name: &str, value: &str) {
        let lower = name.to_lowercase();
        let (_, effect) = (EFFECTS.iter().find(|(word, _)| lower.contains(word)))
            .unwrap_or(&("", "clew has nothing like it"));
        let value = if value.is_empty() { String::new() } else { format!(" = {value}") };
        let notes = queue.map_or(&mut self.notes, |queue| &mut self.queues[queue].notes);
        notes.push(format!("left out {name}{value}: {effect}"));
    }

    pub fn finish(mut self) -> Imported {
        (0..self.queues.len()).for_each(|queue| self.fit_guarantees(queue));
        let comments = |notes: &[String]| -> String {
            notes.iter().map(|note| format!("# {}\n", one_line(note))).collect()
        };
        let mut text = comments(&self.notes);
        text += &format!("policy = {:?}\npreemption = {:?}\n", self.policy, self.preemption);
        let mut notes = Vec::from_iter(self.notes.iter().map(|note| one_line(note)));
        for Rule { user, group, queue } in self.rules {
            text += "\n[[placement]]\n";
            for (key, value) in [("user", user), ("group", group), ("queue", Some(queue))] {
                text.extend(value.map(|value| format!("{key} = {}\n", Value::from(value))));
            }
        }
        self.queues.sort_by(|a, b| a.path.split('.').cmp(b.path.split('.')));
        for queue in self.queues {
            text += &format!("\n{}[[queue]]\nname = \"{}\"\n", comments(&queue.notes), queue.path);
            for (key, quota) in [("guarantee", &queue.guarantee), ("maximum", &queue.maximum)] {
                text.extend(quota.iter().map(|quota| format!("{key} = {quota}\n")));
            }
            text.extend(queue.keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
            notes.extend(queue.notes.iter().map(|it| format!("{}: {}", queue.path, one_line(it))));
        }
        Imported { text, notes }
    }

    /// YARN lets a file promise more than a queue can have, and shares out what there is.
    fn fit_guarantees(&mut self, index: usize) {
        let maximum = self.queues[index].maximum.clone();
        maximum.iter().for_each(|maximum| self.shrink(&[index], maximum, index));
        let below = self.guaranteed_below(index);
        let guarantee = self.queues[index].guarantee.clone();
        for bound in [guarantee, maximum, Some(Quota::ALL)].iter().flatten() {
            self.shrink(&below, bound, index);
        }
    }

    /// The topmost queues with a guarantee.
    fn guaranteed_below(&self, index: usize) -> Vec<usize> {
        let of = |&child: &usize| match self.queues[child].guarantee {
            Some(_) => vec![child],
            None => self.guaranteed_below(child),
        };
        self.queues[index].children.iter().flat_map(of).collect()
    }

    fn shrink(&mut self, queues: &[usize], bound: &Quota, owner: usize) {
        for resource in bound.resources() {
            let Some(most) = bound.figure(resource) else { continue };
            let figure = |queue: &Queue| {
                let figure = queue.guarantee.as_ref()?.figure(resource)?;
                (size_of_kind(figure).0 == size_of_kind(most).0).then_some(figure)
            };
            let figures = queues.iter().filter_map(|&queue| figure(&self.queues[queue]));
            if !most.is_less_than(figures.clone()) {
                continue;
            }
            let factor = size_of_kind(most).1 / figures.map(|it| size_of_kind(it).1).sum::<f64>();
            let note = format!(
                "its guarantee of {resource} was cut to fit what {} may have",
                self.queues[owner].path
            );
            for &queue in queues {
                let queue = &mut self.queues[queue];
                let Some(cut) = figure(queue).map(|it| it.times(factor)) else { continue };
                match (queue.guarantee.as_mut(), cut) {
                    (Some(Quota::Each(each)), _) => _ = each.insert(resource.into(), cut),
                    (Some(Quota::Whole(whole)), Figure::OfCluster(cut)) => *whole = cut,
                    _ => unreachable!("the figure is of this guarantee"),
                }
                queue.note(&note);
            }
        }
    }
}

/// Whether it is exact, and its size among figures of that kind.
fn size_of_kind(figure: Figure) -> (bool, f64) {
    match figure {
        Figure::Exact(figure) => (true, figure as f64),
        Figure::OfCluster(percent) => (false, percent.0),
    }
}

/// What becomes of a setting that has the word in its name.
const EFFECTS: [(&str, &str); 8] = [
    ("label", "ANY QUEUE MAY USE ANY NODE; apps choose labels with --constraint"),
    ("lifetime", "APPS MAY RUN FOR EVER; --timeout limits a task"),
    ("max-parallel-apps", "THIS LIMIT IS GONE; user_max_running_apps is the same for each user"),
    ("maxrunningapps", "THIS LIMIT IS GONE; user_max_running_apps is the same for each user"),
    ("locality", "set node_delay and rack_delay, which are times"),
    ("reserv", "room cannot be booked ahead"),
    ("template", "no queue is made on demand, so SET ITS LIMITS BY HAND"),
    ("maxchildresources", "no queue is made on demand, so SET ITS LIMITS BY HAND"),
];

impl Queue {
    pub fn set(&mut self, key: &'static str, value: impl Display) {
        self.keys.retain(|(other, _)| *other != key);
        self.keys.push((key, value.to_string()));
    }

    pub fn set_some(&mut self, key: &'static str, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Must come before the queues in it are added.
    pub fn admit(&mut self, submit: Option<Acl>, admin: Option<Acl>) {
        for name in submit.iter().chain(&admin).flat_map(|acl| &acl.unsafe_names) {
            self.note(format!("left {name:?} out of an ACL, as it is not a plain user's name"));
        }
        let is_everyone = |acl: &Acl| acl.entries == ["*"];
        match submit {
            Some(acl) if is_everyone(&acl) => {
                let was_closed = self.submitters.take().is_some();
                self.set_some("submit", was_closed.then(|| Value::from(acl.entries)));
            }
            Some(acl) => {
                if self.submitters.is_none() && self.parent.is_some() {
                    self.note(
                        "only those listed may submit now. YARN let in everyone, \
                         since the queue above did",
                    );
                }
                let all = self.submitters.get_or_insert_default();
                all.extend(acl.entries);
                let all = Value::from(Vec::from_iter(all.iter().cloned()));
                self.set("submit", all);
            }
            None => {}
        }
        match admin {
            Some(acl) if !is_everyone(&acl) => {
                self.set_some("admin", (!acl.entries.is_empty()).then(|| Value::from(acl.entries)));
            }
            None if self.parent.is_some() => {}
            _ => self.note(
                "YARN let everyone kill others' apps here. To allow that, add admin = [\"*\"]",
            ),
        }
    }

    /// Files for YARN often say 0 vcores, since by default it counts only memory.
    pub fn usable(&mut self, key: &str, mut limit: Quota) -> Quota {
        let is_zero = |figure: Option<&Figure>| figure.is_some_and(|it| size_of_kind(*it).1 == 0.0);
        if let Quota::Each(each) = &mut limit
            && is_zero(each.get(CPUS))
            && !is_zero(each.get(MEMORY))
        {
            each.remove(CPUS);
            self.note(format!("{key} DOES NOT LIMIT CPUS, as with 0 vcores nothing could run"));
        }
        limit
    }

    pub fn master_share(&mut self, share: Percent) {
        self.set("master_share", format!("\"{share}\""));
        if share.0 < 1.0 {
            self.note("master_share is a part of the most that a queue may have, not of its share");
        }
    }

    pub fn limit_each_user(&mut self, running_apps: Option<i64>) {
        if let Some(most) = running_apps {
            self.set("user_max_running_apps", most);
            self.note(format!(
                "a user may run {most} apps IN EACH QUEUE, where YARN counted them all"
            ));
        }
    }

    /// `usual` is what the policy does by itself.
    pub fn order(&mut self, policy: Option<String>, usual: &str) {
        match policy.map(|policy| policy.to_lowercase().replace("drf", "fair")).as_deref() {
            Some(order) if order == usual => {}
            Some(order @ ("fair" | "fifo")) => self.set("order", Value::from(order)),
            Some(other) => self.note(format!("left out the order {other}; clew has fair and fifo")),
            None => {}
        }
    }

    pub fn fold(&mut self) {
        self.folded = true;
        self.set("share_by_user", true);
        self.note("no queue is made on demand, so its users share this one evenly");
    }
}

/// A line break in a name would end its comment.
fn one_line(text: &str) -> String {
    Vec::from_iter(
        text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|it| !it.is_empty()),
    )
    .join(" ")
}
