//! YARN's table of requests, as native asks.
//!
//! One wish for a host comes as three rows: the host, its rack, and `*`, which has the total. All
//! rows of a priority and a request id become one ask, which prefers the hosts that still have a count.

use std::collections::{BTreeMap, BTreeSet};

use clew_proto::{
    limits::{Invalid, require, require_size},
    v1::{Ask, Placement, Refusal, Resources},
};
use prost::Message;

use super::directory::Nodes;
use crate::{
    fault::Fault,
    node,
    resources::Sizing,
    wire::{Allocate, ResourceRequest},
};

/// The most hosts, racks and blacklisted nodes of an ask, each. So it stays within an ask's size.
const PLACES: usize = 250;
/// The most keys, and rows for hosts and racks, of one session. Past either the master is told to
/// register again, and then repeats only what it still wants.
const KEYS: usize = 50_000;
const ROWS: usize = 200_000;
const ROWS_PER_CALL: usize = 50_000;
const NAME_BYTES: usize = 256;
/// Of the asks that one call sends. The rest go with the next.
const REPORT_BYTES: usize = 1 << 20;

/// What the rows of one ask have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub priority: i32,
    pub request_id: i64,
}

#[derive(Default)]
pub struct Asks {
    ids: BTreeMap<Key, u32>,
    /// By id.
    wishes: Vec<Wish>,
    rows: usize,
    blacklist: BTreeSet<String>,
    changed: BTreeSet<u32>,
    refused: BTreeMap<u32, String>,
    /// The sum of the wishes' `total - delivered`.
    pub outstanding: u64,
}

/// The rows of one key.
#[derive(Default)]
struct Wish {
    key: Key,
    size: Resources,
    label: String,
    /// How many containers the master has been given.
    delivered: u64,
    /// `delivered`, and what the master wants beyond that. So a grant that is still on its way to
    /// the master counts towards what it asks for.
    total: u64,
    strict: bool,
    hosts: BTreeMap<String, u32>,
    racks: BTreeMap<String, u32>,
}

impl Asks {
    /// Takes in a request, and gives the asks that have changed since the last.
    pub fn update(
        &mut self,
        request: &Allocate,
        sizing: &Sizing,
        nodes: &Nodes,
    ) -> Result<Vec<Ask>, Fault> {
        check(request)?;
        if self.wishes.len() > KEYS || self.rows > ROWS {
            return Err(Fault::unregistered());
        }
        // All are checked first, as a master repeats the whole of a call that failed.
        let size = |row: &ResourceRequest| match row.count {
            ..=0 => Ok(None),
            _ => sizing.size(&row.size.clone().unwrap_or_default()).map(Some),
        };
        let sizes = request.asks.iter().map(size).collect::<Result<Vec<_>, _>>()?;
        request.asks.iter().zip(sizes).for_each(|(row, size)| self.take(row, size));
        if let Some(list) =
            request.blacklist.as_ref().filter(|it| it.add.len() + it.remove.len() > 0)
        {
            self.blacklist.retain(|host| !list.remove.contains(host));
            let room = PLACES.saturating_sub(self.blacklist.len());
            self.blacklist.extend(list.add.iter().take(room).cloned());
            let waiting = (0..).zip(&self.wishes).filter(|(_, wish)| wish.total > wish.delivered);
            self.changed.extend(waiting.map(|(id, _)| id));
        }
        if let Some((&id, reason)) = self.refused.first_key_value() {
            // MapReduce gives up on the first of these, and tries the second again.
            let labelled = !self.wishes[id as usize].label.is_empty();
            let class =
                if labelled { "InvalidLabelResourceRequest" } else { "InvalidResourceRequest" };
            return Err(Fault::yarn(class, reason));
        }
        let avoid: Vec<_> =
            self.blacklist.iter().flat_map(|host| nodes.on_host(host)).take(PLACES).collect();
        let (mut asks, mut bytes) = (Vec::new(), 0);
        while bytes < REPORT_BYTES
            && let Some(id) = self.changed.pop_first()
        {
            let ask = self.wishes[id as usize].ask(id, &avoid, nodes);
            bytes += ask.encoded_len();
            asks.extend(Some(ask).filter(|ask| ask.resources != Some(Resources::default())));
        }
        Ok(asks)
    }

    /// The leader has dropped the ask. Every call fails until the master changes it, as it would
    /// otherwise wait for ever.
    pub fn refuse(&mut self, Refusal { ask, reason }: Refusal) {
        if let Some(wish) = self.wishes.get_mut(ask as usize) {
            (wish.total, wish.delivered) = (wish.total.saturating_sub(wish.delivered), 0);
            self.refused.extend((wish.total > 0).then_some((ask, reason)));
        }
    }

    /// A container of this ask is given to the master. `names` are those of its host and its node.
    pub fn deliver(&mut self, ask: u32, names: [&str; 2]) -> Key {
        let Some(wish) = self.wishes.get_mut(ask as usize) else { return Key::default() };
        self.outstanding -= u64::from(wish.total > wish.delivered);
        wish.delivered += 1;
        let host = names.into_iter().find(|host| wish.hosts.contains_key(*host));
        if let Some(host) = host.filter(|_| !wish.strict) {
            let left = wish.hosts[host] - 1;
            self.rows -= usize::from(left == 0);
            set(&mut wish.hosts, host, left);
            self.changed.extend((left == 0).then_some(ask));
        }
        wish.key
    }

    fn take(&mut self, row: &ResourceRequest, size: Option<Resources>) {
        let priority = row.priority.unwrap_or_default().value;
        let key = Key { priority, request_id: row.request_id.unwrap_or(-1) };
        let id = *self.ids.entry(key).or_insert_with(|| {
            self.wishes.push(Wish { key, ..Wish::default() });
            self.wishes.len() as u32 - 1
        });
        self.changed.insert(id);
        let (wish, count) = (&mut self.wishes[id as usize], row.count.max(0) as u32);
        let relax = row.relax.unwrap_or(true);
        self.rows -= wish.hosts.len() + wish.racks.len();
        match row.place.as_str() {
            "*" => {
                let before = (wish.total, wish.size.clone(), wish.label.clone());
                self.outstanding -= wish.total.saturating_sub(wish.delivered);
                self.outstanding += u64::from(count);
                (wish.total, wish.strict) = (wish.delivered + u64::from(count), !relax);
                if let Some(size) = size {
                    (wish.size, wish.label) = (size, row.label.trim().to_owned());
                }
                if before != (wish.total, wish.size.clone(), wish.label.clone()) {
                    self.refused.remove(&id);
                }
            }
            rack if rack.starts_with('/') => {
                set(&mut wish.racks, rack, if relax { count } else { 0 })
            }
            host => set(&mut wish.hosts, host, count),
        }
        self.rows += wish.hosts.len() + wish.racks.len();
    }
}

impl Wish {
    fn ask(&self, id: u32, avoid: &[String], nodes: &Nodes) -> Ask {
        // A host's rack comes next anyway. As a preference of its own it would be as good as the host.
        let racks = self.racks.keys().filter(|_| self.strict || self.hosts.is_empty());
        let placement = Placement {
            nodes: self.hosts.keys().flat_map(|host| nodes.on_host(host)).take(PLACES).collect(),
            racks: racks.map(|rack| node::own_rack(rack).to_owned()).take(PLACES).collect(),
            strict: self.strict && !(self.hosts.is_empty() && self.racks.is_empty()),
            constraints: constraints(&self.label),
            exclude: Vec::new(),
        };
        Ask {
            id,
            resources: Some(self.size.clone()),
            total: self.total,
            priority: self.key.priority.saturating_neg(),
            avoid: avoid.to_vec(),
            placement: Some(placement),
            once: true,
            ..Ask::default()
        }
    }
}

/// For a container that needs a gateway on its node, and perhaps a label.
pub fn constraints(label: &str) -> Vec<String> {
    [node::LABEL, label].into_iter().filter(|it| !it.is_empty()).map(str::to_owned).collect()
}

fn check(request: &Allocate) -> Result<(), Invalid> {
    let listed = || request.blacklist.iter().flat_map(|list| list.add.iter().chain(&list.remove));
    require(request.asks.len() + listed().count() <= ROWS_PER_CALL, || {
        format!("a call may have at most {ROWS_PER_CALL} requests and blacklisted hosts")
    })?;
    let mut names = request.asks.iter().flat_map(|row| [&row.place, &row.label]).chain(listed());
    names
        .try_for_each(|name| require_size("the name of a place or a label", name.len(), NAME_BYTES))
}

fn set(counts: &mut BTreeMap<String, u32>, place: &str, count: u32) {
    match count {
        0 => counts.remove(place),
        _ => counts.insert(place.to_owned(), count),
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{Priority, Resource};

    fn try_update(asks: &mut Asks, rows: &[(&str, i32, bool)]) -> Result<Vec<Ask>, Fault> {
        let row = |&(place, count, relax): &(&str, i32, bool)| ResourceRequest {
            priority: Some(Priority { value: 20 }),
            place: place.into(),
            size: Some(Resource::default()),
            count,
            relax: Some(relax),
            ..ResourceRequest::default()
        };
        let request = Allocate { asks: rows.iter().map(row).collect(), ..Allocate::default() };
        let sizing = Sizing { step_mib: 1024, maximum: Resources::new(4096, 4000) };
        asks.update(&request, &sizing, &Nodes::default())
    }

    fn update(asks: &mut Asks, rows: &[(&str, i32, bool)]) -> Vec<Ask> {
        try_update(asks, rows).unwrap()
    }

    #[test]
    fn a_refusal_is_repeated_until_the_ask_changes_and_a_long_name_is_refused() {
        let mut asks = Asks::default();
        update(&mut asks, &[("*", 2, true)]);
        asks.refuse(Refusal { ask: 0, reason: "no node".into() });
        for rows in [&[][..], &[("*", 2, true)]] {
            assert_eq!(try_update(&mut asks, rows).unwrap_err().message, "no node");
        }
        assert_eq!(update(&mut asks, &[("*", 0, true)])[0].total, 0);
        let long = try_update(&mut asks, &[(&"x".repeat(257), 1, true)]);
        assert!(long.unwrap_err().message.contains("the limit is 256 B"));
    }

    #[test]
    fn three_rows_are_one_ask_that_prefers_the_hosts_still_wanted() {
        let mut asks = Asks::default();
        let rows = [("a", 1, true), ("b", 2, true), ("/default-rack", 3, true), ("*", 3, true)];
        let [ask] = &update(&mut asks, &rows)[..] else { panic!() };
        let placement = ask.placement.as_ref().unwrap();
        assert_eq!((ask.total, ask.priority, placement.racks.len()), (3, -20, 0));
        assert_eq!(placement.nodes, ["a", "b"]);

        asks.deliver(0, ["a", "a"]);
        let [ask] = &update(&mut asks, &[])[..] else { panic!() };
        assert_eq!((ask.total, &ask.placement.as_ref().unwrap().nodes[..]), (3, &["b".into()][..]));
    }

    #[test]
    fn a_count_is_what_is_wanted_beyond_what_was_delivered() {
        let mut asks = Asks::default();
        update(&mut asks, &[("*", 2, true)]);
        asks.deliver(0, ["a", "a"]);
        assert_eq!((update(&mut asks, &[("*", 4, true)])[0].total, asks.outstanding), (5, 4));
        assert_eq!((update(&mut asks, &[("*", 0, true)])[0].total, asks.outstanding), (1, 0));
        assert_eq!(update(&mut asks, &[]), []);
    }

    #[test]
    fn rows_that_may_not_be_relaxed_make_a_strict_ask() {
        let rows = [("a", 1, true), ("/r1", 1, false), ("/r2", 1, true), ("*", 2, false)];
        let placement = update(&mut Asks::default(), &rows).remove(0).placement.unwrap();
        assert_eq!(
            (placement.strict, placement.nodes, placement.racks),
            (true, vec!["a".into()], vec!["r2".into()])
        );
    }
}
