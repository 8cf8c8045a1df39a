//! `capacity-scheduler.xml`. Its percentages are of the queue above, and ours of the cluster.

use std::collections::BTreeMap;

use super::{
    draft::Draft,
    properties::Properties,
    values::{self, Part, Parts},
    xml::Element,
};
use crate::{
    ConfigError,
    config::{CPUS, Figure, MEMORY, Percent, Quota},
};

const PREFIX: &str = "yarn.scheduler.capacity.";
/// YARN's defaults.
const MAX_APPS: i64 = 10_000;
const MASTER_SHARE: Percent = Percent(0.1);

struct Converter<'a> {
    properties: Properties<'a>,
    draft: Draft,
    max_apps: Option<i64>,
}

/// What a queue's settings are relative to.
#[derive(Clone)]
struct Above {
    maximum: Quota,
    max_container: BTreeMap<String, Figure>,
}

pub fn convert(document: &Element) -> Result<Draft, ConfigError> {
    let properties = Properties::of_configuration(document, PREFIX)?;
    if properties
        .get("root.queues", values::word)?
        .is_none_or(|names| values::list(&names).count() == 0)
    {
        let problem =
            format!("{PREFIX}root.queues names no queue; is this capacity-scheduler.xml?");
        return Err(document.error(problem));
    }
    let max_apps = properties.get("maximum-applications", values::count_limit)?;
    let max_apps = max_apps.unwrap_or(Some(MAX_APPS));
    let mut converter = Converter { properties, draft: Draft::new("capacity"), max_apps };
    converter.cluster()?;
    converter.queue(0, Above { maximum: Quota::ALL, max_container: BTreeMap::new() })?;

    let Converter { properties, mut draft, .. } = converter;
    if properties.get("mapping-rule-format", values::word)?.is_some_and(|it| it == "json") {
        properties.get("mapping-rule-json", |json| draft.map_json(json))?;
    } else {
        properties.get("queue-mappings", |mappings| draft.map(mappings))?;
    }
    draft
        .note_choice(properties.get("queue-mappings-override.enable", values::flag)? == Some(true));

    let paths = BTreeMap::from_iter(draft.queues.iter().map(|it| it.path.clone()).zip(0..));
    for (name, value) in properties.unread() {
        let mut splits = name.rmatch_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..]));
        match splits.find_map(|(path, key)| Some((*paths.get(path)?, key))) {
            Some((queue, key)) => draft.leave_out(Some(queue), key, value),
            None => draft.leave_out(None, name, value),
        }
    }
    Ok(draft)
}

impl Converter<'_> {
    fn get<T>(
        &self,
        queue: usize,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        self.properties.get(&format!("{}.{key}", self.draft.queues[queue].path), parse)
    }

    /// The queue's own setting, or else the one for all queues.
    fn get_or_common<T>(
        &self,
        queue: usize,
        key: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        Ok(self.get(queue, key, parse)?.or(self.properties.get(key, parse)?))
    }

    fn cluster(&mut self) -> Result<(), ConfigError> {
        let calculator = self.properties.get("resource-calculator", values::word)?;
        if !calculator.is_some_and(|class| class.ends_with("DominantResourceCalculator")) {
            self.draft.notes.push("CPUs now count too, where YARN counted only memory".into());
        }
        // The root has everything, whatever these say.
        self.get(0, "capacity", values::capacity)?;
        self.properties.get("legacy-queue-mode.enabled", values::flag)?;

        let root = &mut self.draft.queues[0];
        root.set_some("max_apps", self.max_apps);
        let masters = self.properties.get("maximum-am-resource-percent", values::fraction)?;
        root.master_share(masters.unwrap_or(MASTER_SHARE));
        let per_user = self.properties.get("user.max-parallel-apps", values::count)?;
        root.limit_each_user(per_user);
        Ok(())
    }

    fn queue(&mut self, index: usize, mut above: Above) -> Result<(), ConfigError> {
        self.limits(index, &mut above)?;
        let submit = self.get(index, "acl_submit_applications", values::acl)?;
        let admin = self.get(index, "acl_administer_queue", values::acl)?;
        let open = self.get(index, "state", is_running)?;
        let spared = self.get(index, "disable_preemption", values::flag)?;
        let queue = &mut self.draft.queues[index];
        queue.admit(submit, admin);
        // A stopped queue stops those in it, even if they say that they run.
        queue.set_some("open", open.filter(|open| !open));
        queue.set_some("preemptable", spared.map(|spared| !spared));

        let key = format!("{}.queues", queue.path);
        let add = |names: &str| values::list(names).map(|it| self.draft.add(index, it)).collect();
        let children: Vec<_> = self.properties.get(&key, add)?.unwrap_or_default();
        if children.is_empty() {
            return self.leaf(index);
        }
        self.divide(index, &children)?;
        children.into_iter().try_for_each(|child| self.queue(child, above.clone()))
    }

    fn limits(&mut self, index: usize, above: &mut Above) -> Result<(), ConfigError> {
        let maximum = self.get(index, "maximum-capacity", values::maximum_capacity)?;
        let running = self.get_or_common(index, "max-parallel-apps", values::count)?;
        let mut container = BTreeMap::new();
        for (key, resource, unit) in [("mb", MEMORY, 1), ("vcores", CPUS, 1000)] {
            let most =
                self.get(index, &format!("maximum-allocation-{key}"), values::count_limit)?;
            container.extend(
                most.flatten().map(|it| (resource.into(), Figure::Exact(it as u64 * unit))),
            );
        }
        if let Some(amount) = self.get(index, "maximum-allocation", values::amount)? {
            container
                .extend(amount.resources().filter_map(|it| Some((it.into(), amount.figure(it)?))));
        }

        let queue = &mut self.draft.queues[index];
        queue.set_some("max_running_apps", running);
        let maximum = maximum.map(|maximum| maximum.within(&above.maximum));
        if let Some(maximum) = maximum.filter(|maximum| *maximum != above.maximum) {
            above.maximum = queue.usable("maximum", maximum);
            queue.maximum = Some(above.maximum.clone());
        }
        if !container.is_empty() {
            above.max_container.extend(container);
            let most = queue.usable("max_container", Quota::Each(above.max_container.clone()));
            queue.set("max_container", most);
        }
        Ok(())
    }

    /// Exact amounts come first, then percentages of the rest, then weights share what is left.
    fn divide(&mut self, parent: usize, children: &[usize]) -> Result<(), ConfigError> {
        let whole = match &self.draft.queues[parent].guarantee {
            _ if parent == 0 => Quota::ALL,
            guarantee => guarantee.clone().unwrap_or(Quota::Each(BTreeMap::new())),
        };
        let capacities =
            children.iter().map(|&child| self.get(child, "capacity", values::capacity));
        let capacities: Vec<Option<Parts>> = capacities.collect::<Result<_, _>>()?;
        let sums = |resource: &str| {
            let (mut exact, mut fractions, mut weights) = (0u64, 0.0, 0.0);
            for part in capacities.iter().flatten().filter_map(|parts| parts.of(resource)) {
                match part {
                    Part::Exact(figure) => exact += figure,
                    Part::Fraction(fraction) => fractions += fraction,
                    Part::Weight(weight) => weights += weight,
                }
            }
            (exact, fractions, weights)
        };
        for (&child, capacity) in children.iter().zip(&capacities) {
            let Some(capacity) = capacity else { continue };
            let unknown = std::cell::Cell::new(false);
            let guarantee = capacity.settle(&whole, |resource, part| {
                let (exact, fractions, weights) = sums(resource);
                let fraction = match part {
                    Part::Exact(figure) => return Some(Figure::Exact(figure)),
                    Part::Fraction(fraction) => fraction,
                    Part::Weight(weight) => (1.0 - fractions).max(0.0) * weight / weights.max(1e-9),
                };
                let rest = match whole.figure(resource) {
                    Some(Figure::Exact(all)) => Some(Figure::Exact(all.saturating_sub(exact))),
                    all => all.filter(|_| exact == 0),
                };
                unknown.set(unknown.get() || rest.is_none());
                rest.map(|rest| rest.times(fraction))
            });
            let queue = &mut self.draft.queues[child];
            if unknown.get() {
                queue.note(
                    "left out its part of what exact amounts leave, which depends on the cluster",
                );
            }
            queue.guarantee = Some(guarantee).filter(|it| *it != Quota::Each(BTreeMap::new()));
        }
        Ok(())
    }

    fn leaf(&mut self, index: usize) -> Result<(), ConfigError> {
        let makes_queues = ["auto-create-child-queue.enabled", "auto-queue-creation-v2.enabled"];
        let mut folded = false;
        for key in makes_queues {
            folded |= self.get(index, key, values::flag)? == Some(true);
        }
        let own = self.get(index, "maximum-applications", values::count_limit)?.flatten();
        let common = self.properties.get("global-queue-max-application", values::count_limit)?;
        let masters = self.get(index, "maximum-am-resource-percent", values::fraction)?;
        let factor = self.get_or_common(index, "user-limit-factor", values::limit)?;
        let least = self.get_or_common(index, "minimum-user-limit-percent", values::number)?;
        let order = self.get(index, "ordering-policy", values::word)?;

        let queue = &mut self.draft.queues[index];
        let guarantee = queue.guarantee.clone().unwrap_or(Quota::Whole(Percent(0.0)));
        let in_proportion = match guarantee.figure(MEMORY) {
            Some(Figure::OfCluster(Percent(part))) if part > 0.0 => {
                self.max_apps.map(|all| (all as f64 * part + 1e-6) as i64)
            }
            _ => None,
        };
        match own.or(common.flatten()).or(in_proportion) {
            Some(most) => queue.set("max_apps", most),
            None => queue
                .note("ONLY THE ROOT'S max_apps APPLIES, as its part of the cluster is not known"),
        }
        masters.into_iter().for_each(|share| queue.master_share(share));
        if folded {
            queue.fold();
        } else if let Some(factor) = factor.unwrap_or(Some(1.0)) {
            match guarantee.times(factor) {
                most if most == Quota::ALL => {}
                most if most.figure(MEMORY).is_none_or(|it| it == it.times(0.0)) => queue.note(
                    "ONE USER MAY FILL IT, as user-limit-factor is a multiple of no guarantee",
                ),
                most => {
                    let most = queue.usable("user_maximum", most);
                    queue.set("user_maximum", most);
                }
            }
        }
        if let Some(least) = least.filter(|least| *least < 100.0) {
            queue.set("share_by_user", true);
            queue.note(format!("its users share evenly, even if each then has under {least}%"));
        }
        queue.order(order, "fifo");
        Ok(())
    }
}

fn is_running(state: &str) -> Result<bool, String> {
    match state.trim().to_uppercase().as_str() {
        "RUNNING" => Ok(true),
        "STOPPED" => Ok(false),
        _ => Err(format!("{state:?} is not RUNNING or STOPPED")),
    }
}
