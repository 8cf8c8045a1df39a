//! Sizes and node filters, each kept once. Asks of one shape fit or fail together, so room is
//! sought for each shape and not for each ask.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Index,
};

use super::{
    filter::Filter,
    nodes::{Node, Nodes, Vacancy},
    ranking::Mask,
};
use crate::{Arena, NodeKey, amount::Amount, keys::keys};

keys!(pub(super) ShapeKey);

/// Shapes that nothing uses are kept for their place in the log, until there are this many.
const SPARE_SHAPES: usize = 1024;

pub(super) struct Shape {
    pub size: Amount,
    /// It has no filter and no named resource, so the log alone says where it fits.
    plain: bool,
    /// Some node had room for it at the last survey.
    pub fits: bool,
    bit: u8,
    /// Its asks that are in line.
    waiting: u32,
    search: Search,
    users: u32,
    /// Some other node could hold it, so `filter.avoid` applies.
    pub avoiding: bool,
    pub filter: Box<Filter>,
}

/// Every node with room for a shape is in the log from `cursor` on, or in `again`.
#[derive(Clone, Default)]
struct Search {
    cursor: usize,
    /// Places in the log whose nodes have had their turn. Taking turns spreads the containers.
    again: VecDeque<u32>,
}

impl Shape {
    pub fn mask(&self) -> Mask {
        1 << self.bit
    }

    /// Whether it may go on this node, given the room.
    pub fn accepts(&self, node: &Node) -> bool {
        node.closed.is_none()
            && (self.plain
                || self.filter.permits(&node.facts)
                    && !(self.avoiding && self.filter.avoid.contains(&node.facts.name)))
    }

    pub fn fits_on(&self, node: &Node) -> bool {
        self.size.fits(&node.room) && self.accepts(node)
    }

    pub fn could_fit_on(&self, node: &Node) -> bool {
        self.size.fits(&node.capacity) && self.accepts(node)
    }

    #[inline]
    fn takes(&self, vacancy: &Vacancy, nodes: &Nodes) -> Option<NodeKey> {
        let roomy = self.size.memory <= vacancy.memory && self.size.cpu <= vacancy.cpu;
        vacancy.node.filter(|&node| roomy && (self.plain || self.fits_on(&nodes[node])))
    }

    /// The node whose turn it is.
    #[inline]
    fn next_node(&mut self, nodes: &Nodes) -> Option<NodeKey> {
        while let Some(vacancy) = nodes.log.get(self.search.cursor) {
            if let Some(node) = self.takes(vacancy, nodes) {
                return Some(node);
            }
            self.search.cursor += 1;
        }
        while let Some(&at) = self.search.again.front() {
            if let Some(node) = self.takes(&nodes.log[at as usize], nodes) {
                return Some(node);
            }
            self.search.again.pop_front();
        }
        None
    }

    /// Every node with room for it, in turn.
    pub fn nodes<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = NodeKey> {
        let again = self.search.again.iter().map(|&at| &nodes.log[at as usize]);
        let vacancies = nodes.log[self.search.cursor..].iter().chain(again);
        vacancies.filter_map(|vacancy| self.takes(vacancy, nodes))
    }

    /// How many entries `nodes` would look at.
    pub fn search_length(&self, nodes: &Nodes) -> usize {
        nodes.log.len() - self.search.cursor + self.search.again.len()
    }

    /// A node that is disconnected counts, as within seconds it is either back or gone.
    fn has_alternative(&self, nodes: &Nodes) -> bool {
        nodes.large_enough(&self.size).any(|(_, node)| {
            node.closed.is_none_or(|why| why == crate::Closed::Disconnected)
                && self.filter.permits(&node.facts)
                && !self.filter.avoid.contains(&node.facts.name)
        })
    }
}

pub(super) struct Shapes {
    all: Arena<ShapeKey, Shape>,
    known: BTreeMap<(Amount, Filter), ShapeKey>,
    unused: usize,
    /// Those that have asks in line.
    waiting: Vec<ShapeKey>,
    /// How many of them have each bit. They share bits only when there are more shapes than bits,
    /// which makes a search look at some asks in vain but never miss one.
    holders: [u32; Mask::BITS as usize],
    taken: Mask,
    /// The result of the last survey, unless a shape or room has appeared since. Room may have gone.
    fitting: Option<Mask>,
    /// Those with nodes to avoid.
    wary: BTreeSet<ShapeKey>,
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            all: Arena::default(),
            known: BTreeMap::new(),
            unused: 0,
            waiting: Vec::new(),
            holders: [0; _],
            taken: 0,
            fitting: None,
            wary: BTreeSet::new(),
        }
    }
}

impl Shapes {
    /// The caller becomes one of its users.
    pub fn intern(&mut self, size: Amount, filter: Filter, nodes: &Nodes) -> ShapeKey {
        let spec = (size, filter);
        let key = self.known.get(&spec).copied().unwrap_or_else(|| self.create(spec, nodes));
        self.unused -= usize::from(self.all[key].users == 0);
        self.all[key].users += 1;
        key
    }

    fn create(&mut self, spec: (Amount, Filter), nodes: &Nodes) -> ShapeKey {
        if self.unused >= SPARE_SHAPES {
            self.known.retain(|_, key| self.all[*key].users > 0 || self.all.remove(*key).is_none());
            self.wary.retain(|key| self.all.get(*key).is_some());
            self.unused = 0;
        }
        let (size, filter) = spec.clone();
        // What is too small for a smaller shape is too small for this one.
        let waiting = self.waiting.iter().map(|&key| &self.all[key]);
        let smaller = waiting.filter(|other| other.plain && other.size.fits(&size));
        let search = smaller.min_by_key(|other| other.search_length(nodes));
        let mut shape = Shape {
            plain: filter.is_empty() && size.named.is_empty(),
            size,
            fits: false,
            bit: 0,
            waiting: 0,
            search: search.map(|other| other.search.clone()).unwrap_or_default(),
            users: 0,
            avoiding: false,
            filter: Box::new(filter),
        };
        let wary = !shape.filter.avoid.is_empty();
        shape.avoiding = wary && shape.has_alternative(nodes);
        let key = self.all.insert(shape);
        self.known.insert(spec, key);
        self.wary.extend(wary.then_some(key));
        self.unused += 1;
        key
    }

    pub fn release(&mut self, key: ShapeKey) {
        self.all[key].users -= 1;
        self.unused += usize::from(self.all[key].users == 0);
    }

    /// An ask of this shape joins the line.
    pub fn enlist(&mut self, key: ShapeKey) {
        let shape = &mut self.all[key];
        shape.waiting += 1;
        if shape.waiting == 1 {
            let full = self.taken == Mask::MAX;
            let bit = if full { key.0 % Mask::BITS } else { self.taken.trailing_ones() };
            shape.bit = bit as u8;
            self.holders[bit as usize] += 1;
            self.taken |= shape.mask();
            self.waiting.push(key);
            self.fitting = None;
        }
    }

    pub fn delist(&mut self, key: ShapeKey) {
        let shape = &mut self.all[key];
        shape.waiting -= 1;
        if shape.waiting == 0 {
            self.holders[usize::from(shape.bit)] -= 1;
            if self.holders[usize::from(shape.bit)] == 0 {
                self.taken &= !shape.mask();
            }
            self.waiting.retain(|other| *other != key);
        }
    }

    pub fn shares_its_bit(&self, key: ShapeKey) -> bool {
        self.holders[usize::from(self[key].bit)] > 1
    }

    /// The waiting shapes that some node may have room for.
    pub fn fitting(&mut self, nodes: &Nodes) -> Mask {
        *self.fitting.get_or_insert_with(|| {
            self.waiting.iter().fold(0, |fitting, &key| {
                let shape = &mut self.all[key];
                shape.fits = shape.next_node(nodes).is_some();
                if shape.fits { fitting | shape.mask() } else { fitting }
            })
        })
    }

    /// Whether a node has room for it. If not, the last survey is out of date.
    pub fn confirm(&mut self, key: ShapeKey, nodes: &Nodes) -> bool {
        let fits = self.all[key].next_node(nodes).is_some();
        self.fitting = self.fitting.filter(|_| fits);
        fits
    }

    pub fn room_appeared(&mut self) {
        self.fitting = None;
    }

    /// The waiting shapes whose size passes `test`.
    pub fn those(&self, test: impl Fn(&Amount) -> bool) -> Mask {
        let shapes = self.waiting.iter().map(|&key| &self[key]);
        shapes.filter(|shape| test(&shape.size)).fold(0, |mask, shape| mask | shape.mask())
    }

    /// The node whose turn it is, which then goes to the back.
    pub fn take_turn(&mut self, key: ShapeKey, nodes: &Nodes) -> Option<NodeKey> {
        let shape = &mut self.all[key];
        let node = shape.next_node(nodes)?;
        let search = &mut shape.search;
        if search.cursor < nodes.log.len() {
            search.again.push_back(search.cursor as u32);
            search.cursor += 1;
        } else {
            search.again.rotate_left(1);
        }
        Some(node)
    }

    /// Follows [`Nodes::compact`].
    pub fn renumber(&mut self, places: &[u32]) {
        for &key in self.known.values() {
            let search = &mut self.all[key].search;
            search.cursor = places[search.cursor] as usize;
            search.again.retain_mut(|at| {
                let live = places[*at as usize + 1] > places[*at as usize];
                *at = places[*at as usize];
                live
            });
        }
    }

    /// Nodes have come or gone, so an avoided one may have become the only choice, or ceased to be.
    pub fn reconsider_avoiding(&mut self, nodes: &Nodes) {
        for &key in &self.wary {
            let shape = &mut self.all[key];
            if shape.avoiding != shape.has_alternative(nodes) {
                shape.avoiding = !shape.avoiding;
                shape.search = Search::default();
                self.fitting = None;
            }
        }
    }
}

impl Index<ShapeKey> for Shapes {
    type Output = Shape;

    fn index(&self, key: ShapeKey) -> &Shape {
        &self.all[key]
    }
}
