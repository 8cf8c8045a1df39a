//! Refusing at once what could never run, with the numbers that show why.

use clew_proto::{plural, v1};

use super::{
    Engine, accounts::AccountKey, apps::App, filter::Filter, locality::Locality, nodes::Nodes,
};
use crate::{Admission, AppKey, Identity, NodeKey, Refusal, RefusalKind, amount::Amount};

/// Containers of one gang.
const LARGEST_GANG: u64 = 10_000;

fn count_at_once(ask: &v1::Ask) -> u64 {
    if ask.gang { ask.total.max(1) } else { 1 }
}

fn size(ask: &v1::Ask) -> Amount {
    ask.resources.as_ref().map(Amount::from).unwrap_or_default()
}

/// The least room that the ask can make use of.
pub(super) fn size_at_once(ask: &v1::Ask) -> Amount {
    size(ask).times(count_at_once(ask))
}

/// The nodes that an ask could ever take.
struct Scope {
    filter: Filter,
    strict: Option<Box<Locality>>,
}

impl Scope {
    fn of(ask: &v1::Ask) -> Self {
        let strict = ask.placement.as_ref().filter(|it| it.strict).and_then(Locality::of);
        Self { filter: Filter::of(ask), strict }
    }

    fn allows(&self, nodes: &Nodes, key: NodeKey) -> bool {
        self.filter.permits(&nodes[key].facts)
            && self.strict.as_ref().is_none_or(|it| it.names(nodes, key))
    }
}

impl Engine {
    pub(super) fn choose_queue(&self, request: &Admission<'_>) -> Result<usize, Refusal> {
        let queue = match request.queue {
            "" => self.config.place(request.who)?,
            name => self.config.leaf(name)?,
        };
        self.check_entry(request.who, queue, None)?;
        let master = v1::Ask { resources: Some(request.master.clone()), ..v1::Ask::default() };
        self.check_feasible(queue, &master, "the master")?;
        for ask in request.expected {
            self.check_feasible(queue, ask, "a container")?;
            let both = size(&master).plus(&size_at_once(ask));
            self.check_maximums(queue, &both, "the master with its first work")?;
            self.check_gang_beside(&size(&master), ask)?;
        }
        Ok(queue)
    }

    /// The master takes room too, on whichever node that costs the gang least.
    fn check_gang_beside(&self, master: &Amount, ask: &v1::Ask) -> Result<(), Refusal> {
        let (size, count, scope) = (size(ask), count_at_once(ask), Scope::of(ask));
        let mut losses = self.nodes.large_enough(master).map(|(key, node)| {
            let left = node.capacity.minus(master);
            let lost = size.copies_in(&node.capacity) - size.copies_in(&left);
            if scope.allows(&self.nodes, key) { lost } else { 0 }
        });
        let Some(first) = losses.next().filter(|_| count > 1) else { return Ok(()) };
        let places = self.places(&size, &scope, count.saturating_add(first));
        match [first].into_iter().chain(losses).any(|lost| places.saturating_sub(lost) >= count) {
            true => Ok(()),
            false => Err(RefusalKind::NoNode.because(format!(
                "the gang needs {count} containers of {size}; the nodes can hold {places}, \
                 but not beside its master of {master}"
            ))),
        }
    }

    /// How many of `size` the empty nodes would hold. It counts no further than it must.
    fn places(&self, size: &Amount, scope: &Scope, enough: u64) -> u64 {
        let mut places = 0u64;
        let nodes = self.nodes.large_enough(size);
        nodes.filter(|(key, _)| scope.allows(&self.nodes, *key)).any(|(_, node)| {
            places = places.saturating_add(size.copies_in(&node.capacity));
            places >= enough
        });
        places
    }

    pub(super) fn choose_move(
        &self,
        app: AppKey,
        who: Identity<'_>,
        name: &str,
    ) -> Result<usize, Refusal> {
        let queue = self.config.leaf(name)?;
        self.check_entry(who, queue, Some(self.queue_of(app)))?;
        let app = &self.apps[app];
        for &ask in &app.asks {
            self.check_container(queue, self.size_of(ask), "a container")?;
        }
        let both = app.need.plus(&app.seat.clone().unwrap_or_default());
        self.check_maximums(queue, &both, "the master with its largest work")?;
        self.check_room_for(app, queue)?;
        Ok(queue)
    }

    /// Whether the accounts that an app would enter can take it as it is.
    fn check_room_for(&self, app: &App, leaf: usize) -> Result<(), Refusal> {
        let (accounts, used) = (&self.accounts, &self.accounts[app.account].used);
        self.check_maximums(leaf, used, "what the app holds")?;
        let parent = accounts.user_in(leaf, &app.user).unwrap_or(accounts.queues[leaf]);
        let is_new = |&key: &AccountKey| accounts.path(app.account).all(|old| old != key);
        for key in accounts.path(parent).filter(is_new) {
            let reason = match self.limit_on_running(key).filter(|_| app.seat.is_some()) {
                Some(limit) => self.limit_reason(key, limit),
                None if accounts[key].has_room_for(used) => continue,
                None => format!("the app holds {used}, and {}", self.maximum_reason(key)),
            };
            return Err(RefusalKind::Full.because(reason));
        }
        Ok(())
    }

    fn check_entry(
        &self,
        who: Identity<'_>,
        leaf: usize,
        from: Option<usize>,
    ) -> Result<(), Refusal> {
        let queue = &self.config.queues[leaf];
        if !self.config.may_submit(who, leaf) {
            let message = format!("{} may not submit to queue {}", who.user, queue.path);
            return Err(RefusalKind::Denied.because(message));
        }
        if !queue.terms.is_open() {
            let message = format!("queue {} is closed to new apps", queue.path);
            return Err(RefusalKind::Full.because(message));
        }
        let counted =
            |queue| from.is_some_and(|from| self.config.ancestry(from).any(|it| it == queue));
        for above in self.config.ancestry(leaf).filter(|&above| !counted(above)) {
            let apps = self.accounts[self.accounts.queues[above]].books.tally.apps;
            let queue = &self.config.queues[above];
            if let Some(most) = queue.terms.max_apps.filter(|most| apps >= *most) {
                return Err(RefusalKind::Full.because(format!(
                    "queue {} has its limit of {}; try again when one has ended",
                    queue.path,
                    plural(most, "app")
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_feasible(
        &self,
        queue: usize,
        ask: &v1::Ask,
        what: &str,
    ) -> Result<(), Refusal> {
        let (scope, size, count) = (Scope::of(ask), size(ask), count_at_once(ask));
        let invalid = |message: String| Err(RefusalKind::Invalid.because(message));
        if let Some(bad) = scope.filter.constraints.iter().find(|it| !it.is_well_formed()) {
            return invalid(format!(
                "`{bad}` is not a constraint; use KEY, !KEY, KEY=VALUE or KEY!=VALUE"
            ));
        }
        if scope
            .strict
            .as_ref()
            .is_some_and(|it| it.node_names.is_empty() && it.rack_names.is_empty())
        {
            return invalid("a strict placement must name a node or a rack".into());
        }
        if count > LARGEST_GANG {
            return invalid(format!(
                "a gang may have at most {LARGEST_GANG} containers, not {count}"
            ));
        }
        self.check_container(queue, &size, what)?;
        self.check_maximums(queue, &size.times(count), if count > 1 { "the gang" } else { what })?;
        self.check_nodes(&size, count, &scope, what)
    }

    /// A percentage means nothing until there is a node, and the open nodes may be few just now.
    fn whole_cluster(&self) -> Amount {
        let mut whole = Amount::default();
        for (capacity, nodes) in &self.nodes.models {
            whole.add(&capacity.times(nodes.len() as u64));
        }
        if whole.is_zero() { Amount::endless() } else { whole }
    }

    fn check_container(&self, leaf: usize, size: &Amount, what: &str) -> Result<(), Refusal> {
        let queue = &self.config.queues[leaf];
        let most = queue.terms.max_container.as_ref().map(|it| it.at_most(&self.whole_cluster()));
        match most.filter(|most| !size.excess(most).is_zero()) {
            Some(most) => Err(RefusalKind::OverLimit.because(format!(
                "{what} needs {size}; queue {} allows {most} per container",
                queue.path
            ))),
            None => Ok(()),
        }
    }

    fn check_maximums(&self, leaf: usize, size: &Amount, what: &str) -> Result<(), Refusal> {
        let queues = self.config.ancestry(leaf).map(|queue| &self.config.queues[queue]);
        let own = &self.config.queues[leaf];
        let limits = queues.map(|queue| (queue, &queue.terms.maximum, "in all"));
        for (queue, limit, scope) in limits.chain([(own, &own.terms.user_maximum, "per user")]) {
            let most = limit.as_ref().map(|limit| limit.at_most(&self.whole_cluster()));
            if let Some(most) = most.filter(|most| !size.excess(most).is_zero()) {
                return Err(RefusalKind::OverLimit.because(format!(
                    "{what} needs {size}; queue {} allows {most} {scope}",
                    queue.path
                )));
            }
        }
        Ok(())
    }

    fn check_nodes(
        &self,
        size: &Amount,
        count: u64,
        scope: &Scope,
        what: &str,
    ) -> Result<(), Refusal> {
        let (places, Scope { filter, strict }) = (self.places(size, scope, count), scope);
        if places >= count || self.nodes.len() == 0 {
            return Ok(());
        }
        let nodes = self.nodes.iter().filter(|(key, _)| scope.allows(&self.nodes, *key));
        let largest = nodes
            .map(|(_, node)| &node.capacity)
            .max_by(|a, b| a.closes(size).total_cmp(&b.closes(size)).then_with(|| a.cmp(b)));
        let rules = || {
            let constraints = filter.constraints.iter().map(|it| format!("`{it}`"));
            let named = strict.iter().flat_map(|it| it.node_names.iter().chain(&it.rack_names));
            let excluded = filter.exclude.iter().map(|name| format!("not {name}"));
            Vec::from_iter(constraints.chain(named.cloned()).chain(excluded).take(10)).join(", ")
        };
        Err(RefusalKind::NoNode.because(match largest {
            _ if places > 0 => {
                format!("the gang needs {count} containers of {size}; the nodes can hold {places}")
            }
            Some(largest) => format!("{what} needs {size}; the largest node for it has {largest}"),
            None => {
                format!("no node meets the placement of {what} ({}); see `clew node list`", rules())
            }
        }))
    }
}
