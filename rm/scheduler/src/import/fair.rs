//! `fair-scheduler.xml`, the Fair Scheduler's allocation file.

use toml::Value;

use super::{
    draft::Draft,
    placement::{Rule, target},
    properties::Properties,
    values,
    xml::Element,
};
use crate::{ConfigError, config::Quota};

const QUEUE: [&str; 2] = ["queue", "pool"];
const POLICY: [&str; 1] = ["queuePlacementPolicy"];

struct Converter {
    draft: Draft,
    /// For a queue that does not give its own.
    maximum: Option<Quota>,
    running_apps: Option<i64>,
    order: Option<String>,
}

pub fn convert(document: &Element) -> Result<Draft, ConfigError> {
    let properties = Properties::of_children(document, &["queue", "pool", "user", POLICY[0]]);
    let mut converter = Converter {
        draft: Draft::new("fair"),
        maximum: properties.get("queueMaxResourcesDefault", values::amount)?,
        running_apps: properties.get("queueMaxAppsDefault", values::count)?,
        order: properties.get("defaultQueueSchedulingPolicy", values::word)?,
    };
    converter.preemption(&properties, "defaultMinShare", "defaultFairShare")?;
    let root = &mut converter.draft.queues[0];
    root.limit_each_user(properties.get("userMaxAppsDefault", values::count)?);
    if let Some(share) = properties.get("queueMaxAMShareDefault", values::fraction)? {
        root.master_share(share);
    }

    // The root may be left out, and its queues may stand beside it.
    let is_root =
        |it: &&Element| it.attribute("name").is_some_and(|it| it.eq_ignore_ascii_case("root"));
    let (roots, beside): (Vec<_>, Vec<_>) = document.named(&QUEUE).partition(is_root);
    if let Some(second) = roots.get(1) {
        return Err(second.error("queue root is described twice".into()));
    }
    converter.queue(0, roots.first().unwrap_or(&&Element::default()))?;
    beside.into_iter().try_for_each(|element| converter.child(0, element))?;
    converter.placement(document)?;

    let mut draft = converter.draft;
    draft.notes.push("shares now count CPUs too, as they did in YARN only under drf".into());
    properties.unread().for_each(|(name, value)| draft.leave_out(None, name, value));
    for user in document.named(&["user"]) {
        for setting in &user.children {
            let name =
                format!("{} of {}", setting.name, user.attribute("name").unwrap_or("a user"));
            draft.leave_out(None, &name, setting.text.trim());
        }
    }
    Ok(draft)
}

impl Converter {
    fn child(&mut self, parent: usize, element: &Element) -> Result<(), ConfigError> {
        let name = element.attribute("name").unwrap_or_default();
        let index = self.draft.add(parent, name).map_err(|problem| element.error(problem))?;
        self.queue(index, element)
    }

    fn queue(&mut self, index: usize, element: &Element) -> Result<(), ConfigError> {
        let properties = Properties::of_children(element, &QUEUE);
        self.preemption(&properties, "minShare", "fairShare")?;
        let is_leaf = index > 0 && element.named(&QUEUE).next().is_none();
        let queue = &mut self.draft.queues[index];

        if let Some(weight) = properties.get("weight", values::number)?.filter(|it| *it != 1.0) {
            let allowed = weight.clamp(1e-6, 1e6);
            queue.set("weight", Value::from(allowed));
            if allowed != weight {
                queue
                    .note(format!("its weight of {weight} became {allowed}, the nearest there is"));
            }
        }
        queue.guarantee = properties.get("minResources", values::amount)?;
        let maximum = properties.get("maxResources", values::amount)?;
        let maximum = maximum.or_else(|| self.maximum.clone().filter(|_| index > 0));
        queue.maximum = maximum.map(|maximum| queue.usable("maximum", maximum));
        let container = properties.get("maxContainerAllocation", values::amount)?;
        let container = container.map(|most| queue.usable("max_container", most));
        queue.set_some("max_container", container);
        let running = properties.get("maxRunningApps", values::count)?;
        queue.set_some("max_running_apps", running.or(self.running_apps));
        // A queue that is spared spares those in it, whatever they say.
        let preemptable = properties.get("allowPreemptionFrom", values::flag)?;
        queue.set_some("preemptable", preemptable.filter(|preemptable| !preemptable));
        queue.admit(
            properties.get("aclSubmitApps", values::acl)?,
            properties.get("aclAdministerApps", values::acl)?,
        );

        let order = properties.get("schedulingPolicy", values::word)?;
        if is_leaf {
            queue.order(order.or_else(|| self.order.clone()), "fair");
            if let Some(share) = properties.get("maxAMShare", values::fraction)? {
                queue.master_share(share);
            }
        }
        if is_leaf && element.attribute("type") == Some("parent") {
            queue.fold();
            let each = properties.get("maxChildResources", values::amount)?;
            let each = each.or_else(|| self.maximum.clone());
            let each = each.map(|most| queue.usable("user_maximum", most));
            queue.set_some("user_maximum", each);
        }
        properties
            .unread()
            .for_each(|(name, value)| self.draft.leave_out(Some(index), name, value));
        element.named(&QUEUE).try_for_each(|child| self.child(index, child))
    }

    /// A timeout anywhere turns preemption on for all queues.
    fn preemption(&mut self, from: &Properties, min: &str, fair: &str) -> Result<(), ConfigError> {
        for (prefix, level) in [(min, "guarantee"), (fair, "share")] {
            let key = format!("{prefix}PreemptionTimeout");
            let Some(seconds) = from.get(&key, values::number)? else { continue };
            self.draft.notes.push(format!(
                "{key} = {seconds} became preemption up to the {level} FOR EVERY QUEUE, \
                 after preemption_grace"
            ));
            if self.draft.preemption != "share" {
                self.draft.preemption = level;
            }
        }
        Ok(())
    }

    fn placement(&mut self, document: &Element) -> Result<(), ConfigError> {
        let policy = document.named(&POLICY).next_back();
        let to_default = |rule| target(rule).is_some_and(|queue| queue == "root.default");
        let is_used = policy.is_none_or(|policy| policy.children.iter().any(to_default));
        let exists = self.draft.queues.iter().any(|queue| queue.path == "root.default");
        // With no queue at all, a queue file implies this one.
        if !exists && (is_used || self.draft.queues.len() == 1) {
            let attributes = [("name".into(), "default".into())].into();
            self.child(0, &Element { attributes, line: document.line, ..Element::default() })?;
            if policy.is_none() {
                self.draft.queues.last_mut().expect("it was just added").fold();
            }
        }
        match policy {
            Some(policy) => self.draft.follow(policy).map_err(|problem| policy.error(problem)),
            None => {
                let rule = Rule { queue: "root.{user}".into(), ..Rule::default() };
                self.draft.add_rule(rule).map_err(|problem| document.error(problem))
            }
        }
    }
}
