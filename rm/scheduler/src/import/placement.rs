//! YARN's queue mappings and placement policies, as placement rules.

use serde::Deserialize;

use super::{draft::Draft, values::list, xml::Element};

/// A mapping may become a rule for each queue that holds others, so their number needs a bound.
const MAX_RULES: usize = 10_000;
const CHOICE: &str = "A USER MAY NOW CHOOSE any queue that lets them submit";

#[derive(Clone, Default, PartialEq)]
pub struct Rule {
    pub user: Option<String>,
    pub group: Option<String>,
    pub queue: String,
}

#[derive(Deserialize)]
struct JsonRules {
    rules: Vec<JsonRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonRule {
    r#type: String,
    matches: String,
    policy: String,
    parent_queue: Option<String>,
    custom_placement: String,
    fallback_result: String,
    value: String,
}

impl Draft {
    /// The Capacity Scheduler's `u:alice:etl,g:ops:%user`.
    pub fn map(&mut self, mappings: &str) -> Result<(), String> {
        for mapping in list(mappings) {
            match mapping.split(':').map(str::trim).collect::<Vec<_>>()[..] {
                [kind @ ("u" | "g"), name, queue] => self.map_one(kind == "u", name, queue)?,
                _ => return Err(format!("{mapping:?} is not u:USER:QUEUE or g:GROUP:QUEUE")),
            }
        }
        Ok(())
    }

    pub fn map_json(&mut self, json: &str) -> Result<(), String> {
        let JsonRules { rules } = serde_json::from_str(json).map_err(|error| error.to_string())?;
        let mut default = "root.default".to_owned();
        self.note_choice(rules.first().is_some_and(|first| first.policy != "specified"));
        for rule in rules {
            let under = |name: &str| match &rule.parent_queue {
                Some(parent) => format!("{parent}.{name}"),
                None => name.to_owned(),
            };
            let for_people = matches!(rule.r#type.as_str(), "user" | "group");
            let queue = match rule.policy.as_str() {
                "specified" => continue,
                "setDefaultQueue" if for_people && rule.matches == "*" => {
                    default = rule.value;
                    continue;
                }
                "defaultQueue" if for_people => default.clone(),
                "user" if for_people => under("%user"),
                "primaryGroup" if for_people => under("%primary_group"),
                "secondaryGroup" if for_people => under("%secondary_group"),
                "primaryGroupUser" if for_people => under("%primary_group.%user"),
                "secondaryGroupUser" if for_people => under("%secondary_group.%user"),
                "custom" if for_people => rule.custom_placement.replace("%default", &default),
                policy => {
                    self.skip_rule(&format!("{policy} for {} {}", rule.r#type, rule.matches));
                    continue;
                }
            };
            let name = if rule.matches == "*" { "%user" } else { &rule.matches };
            self.map_one(rule.r#type == "user", name, &queue)?;
            match rule.fallback_result.as_str() {
                "placeDefault" => self.map_one(rule.r#type == "user", name, &default)?,
                "reject" => self.skip_rule(&format!("reject, after {queue}")),
                _ => {}
            }
        }
        Ok(())
    }

    fn map_one(&mut self, is_user: bool, name: &str, queue: &str) -> Result<(), String> {
        let rule = Rule {
            user: (is_user && name != "%user").then(|| name.into()),
            group: (!is_user).then(|| name.into()),
            queue: String::new(),
        };
        // The group of such a rule is the one that `{group}` would stand for.
        if !is_user && queue.contains("_group") && queue.contains('%') {
            self.skip_rule(&format!("g:{name}:{queue}"));
            return Ok(());
        }
        let queue = queue.replace("%user", "{user}");
        let queue =
            queue.replace("%primary_group", "{group}").replace("%secondary_group", "{group}");
        // This scheduler finds a queue by its last name, wherever it is.
        let targets = if queue.starts_with("root.") {
            vec![queue.clone()]
        } else {
            let first = queue.split('.').next().unwrap_or_default();
            let parents = self.queues.iter().filter(|parent| {
                parent.children.iter().map(|&child| &self.queues[child]).any(|child| {
                    let is_leaf = child.children.is_empty() && !child.folded;
                    is_leaf != queue.contains('.')
                        && (first.starts_with('{') || child.path.rsplit('.').next() == Some(first))
                })
            });
            parents.map(|parent| format!("{}.{queue}", parent.path)).collect()
        };
        if targets.is_empty() {
            self.skip_rule(&format!("to {queue}"));
        }
        targets.into_iter().try_for_each(|queue| self.add_rule(Rule { queue, ..rule.clone() }))
    }

    /// The Fair Scheduler's `<rule>`s.
    pub fn follow(&mut self, policy: &Element) -> Result<(), String> {
        let first = policy.children.first().and_then(|rule| rule.attribute("name"));
        self.note_choice(first != Some("specified"));
        for rule in &policy.children {
            let name = rule.attribute("name").unwrap_or(&rule.name);
            match target(rule) {
                Some(queue) => self.add_rule(Rule { queue, ..Rule::default() })?,
                None if name == "specified" => {}
                None => self.skip_rule(name),
            }
            if name != "default" && name != "reject" && rule.attribute("create") != Some("false") {
                self.note_once(
                    "no queue is made on demand; a rule whose queue is missing is passed over",
                );
            }
        }
        Ok(())
    }

    pub fn add_rule(&mut self, rule: Rule) -> Result<(), String> {
        let queue = rule.queue.as_str();
        let plain = queue.replace("{user}", "x").replace("{group}", "x");
        if queue.contains("{group}") {
            self.note_once("{group} is any group of the user's that has a queue, primary or not");
        }
        if queue.contains('{') && self.queues.iter().any(|it| it.path.contains("_dot_")) {
            self.note_once(
                "a dot in a user's or group's name becomes _, so rename queues with _dot_",
            );
        }
        let leaf =
            |path: &str| self.queues.iter().find(|it| it.path == path && it.children.is_empty());
        let parent = queue.strip_suffix(".{user}").unwrap_or_default();
        let mut targets = Vec::new();
        if leaf(parent).is_some_and(|it| it.folded) {
            targets.push(parent);
        } else if !plain.contains(['%', '{', '}']) && (plain != queue || leaf(queue).is_some()) {
            targets.push(queue);
            if parent.contains("{group}") && self.queues.iter().any(|it| it.folded) {
                targets.push(parent);
            }
        } else {
            self.skip_rule(&format!("to {queue}"));
        }
        self.rules
            .extend(targets.iter().map(|&queue| Rule { queue: queue.into(), ..rule.clone() }));
        if self.rules.len() + self.notes.len() > MAX_RULES {
            return Err(format!("there would be more than {MAX_RULES} placement rules"));
        }
        Ok(())
    }

    pub fn note_choice(&mut self, overridden: bool) {
        if overridden {
            self.note_once(&format!(
                "placement only applies to apps that name no queue, so {CHOICE}"
            ));
        }
    }

    fn skip_rule(&mut self, rule: &str) {
        self.notes.push(format!(
            "left out the placement rule \"{rule}\"; its apps GO ON TO THE NEXT RULE, \
             and at last to root.default"
        ));
    }

    fn note_once(&mut self, note: &str) {
        if !self.notes.iter().any(|other| other == note) {
            self.notes.push(note.into());
        }
    }
}

/// The queue that one of the Fair Scheduler's rules gives.
pub fn target(rule: &Element) -> Option<String> {
    let parent = || rule.children.first().map_or(Some("root".into()), target);
    match rule.attribute("name")? {
        "user" | "nestedUserQueue" => Some(parent()? + ".{user}"),
        "primaryGroup" | "secondaryGroupExistingQueue" => Some(parent()? + ".{group}"),
        "default" => {
            let queue = rule.attribute("queue").unwrap_or("default");
            Some(format!("root.{}", queue.strip_prefix("root.").unwrap_or(queue)))
        }
        _ => None,
    }
}
