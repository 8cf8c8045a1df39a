//! Finding the nodes and victims of a case, by a look at a bounded number of them.

use std::collections::BTreeSet;

use super::{
    Engine,
    accounts::{AccountKey, Role},
    flow::Ground,
    holders::Holders,
    victims::{Case, MASTER_COST, Plan, TASK_COST},
};
use crate::{ContainerKey, NodeKey};

/// A search ends after this many nodes or victims if one of them will do, and else after the most.
const ENOUGH_TRIES: usize = 32;
const MOST_TRIES: usize = 128;
/// The work that the search for one container may take.
const MOST_WORK: u32 = 20_000;

pub(super) struct Search<'a> {
    pub engine: &'a Engine,
    pub holders: &'a Holders,
    pub case: &'a mut Case,
    /// The node of the latest claim, whose victim may have left room for another.
    pub recent: Option<NodeKey>,
}

/// The nodes tried for one container.
#[derive(Default)]
struct Tries {
    nodes: BTreeSet<NodeKey>,
    best: Option<Plan>,
}

impl Search<'_> {
    /// Completes the case, if that can be done.
    pub fn run(mut self, preferred: &BTreeSet<NodeKey>) -> Option<()> {
        let (engine, key) = (self.engine, self.case.ask);
        let ask = &engine.asks[key];
        // Free room that the ask has turned down for a better node is no reason to take any.
        let turned_down = !(engine.is_strict(key) || ask.gang || ask.master)
            && engine.shapes[ask.shape].nodes(&engine.nodes).next().is_some()
            && engine.accounts.limit_against(ask.account, engine.size_of(key)).is_none();
        if turned_down {
            return None;
        }
        self.shed()?;
        if ask.gang {
            for node in engine.free_places(key, preferred) {
                engine.settle_on(self.case, Plan { node, victims: Vec::new(), cost: 0 });
            }
        }
        while (self.case.plans.len() as u64) < self.case.count {
            let plan = self.cheapest_plan(preferred)?;
            self.recent = Some(plan.node);
            engine.settle_on(self.case, plan);
        }
        Some(())
    }

    /// Takes victims, on any node, until no maximum is in the way.
    fn shed(&mut self) -> Option<()> {
        let engine = self.engine;
        while let Some((_, excess)) = engine.excess(self.case) {
            let mut found = Vec::new();
            for key in self.noticed() {
                found.extend(engine.judge(self.case, key, &[]).map(|rank| (key, rank)));
            }
            self.visit_victims(&mut |case, key| {
                found.extend(engine.judge(case, key, &[]).map(|rank| (key, rank)));
                found.len() >= ENOUGH_TRIES
            });
            found.retain(|&(key, _)| {
                let victim = &engine.containers[key];
                victim.owner.is_some() && victim.size.closes(&excess) > 0.0
            });
            let (best, _) =
                found.into_iter().max_by(|&a, &b| engine.prefer(self.case, &excess, a, b))?;
            engine.take(self.case, best);
            self.case.shed.push(best);
        }
        Some(())
    }

    fn cheapest_plan(&mut self, preferred: &BTreeSet<NodeKey>) -> Option<Plan> {
        let (engine, mut tries) = (self.engine, Tries::default());
        let node_of = |&key: &ContainerKey| engine.containers[key].node;
        if engine.is_strict(self.case.ask) {
            // Where there are more than can be tried, each search begins elsewhere.
            let start = self.start_among(preferred.len());
            let mut nodes = preferred.iter().skip(start).chain(preferred.iter().take(start));
            nodes.any(|&node| tries.add(engine, self.case, node));
            return tries.best;
        }
        if preferred.iter().take(ENOUGH_TRIES / 2).any(|&node| tries.add(engine, self.case, node)) {
            return tries.best;
        }
        let free = engine.shapes[engine.asks[self.case.ask].shape].nodes(&engine.nodes).take(1);
        let shed = Vec::from_iter(self.case.shed.iter().rev().take(ENOUGH_TRIES / 4).map(node_of));
        let mut done = false;
        for node in shed.into_iter().chain(self.recent).chain(free) {
            done = tries.add(engine, self.case, node);
        }
        if !done && !self.noticed().iter().any(|key| tries.add(engine, self.case, node_of(key))) {
            self.visit_victims(&mut |case, key| tries.add(engine, case, node_of(&key)));
        }
        tries.best
    }

    /// Some containers whose grace is running although no claim counts on them.
    fn noticed(&self) -> Vec<ContainerKey> {
        let pardoned = self.engine.pardoned.iter().filter(|_| self.case.ground.is_firm());
        pardoned
            .filter(|key| !self.case.taken.contains(key))
            .take(ENOUGH_TRIES / 2)
            .copied()
            .collect()
    }

    /// Shows `enough` the containers that the case may take, of the furthest back first.
    fn visit_victims(&mut self, enough: &mut dyn FnMut(&mut Case, ContainerKey) -> bool) {
        let (holders, ground, mut steps) =
            (self.holders, self.case.ground, self.case.steps.clone());
        // Starving apps take turns with their nearest, so that queues keep their shares.
        if ground == Ground::Starvation {
            steps.reverse();
        }
        let (accounts, most_work) = (&self.engine.accounts, self.case.work + MOST_WORK);
        let mut rivals = steps.into_iter().flat_map(|step| holders.rivals(accounts, step, ground));
        rivals.any(|rival| self.visit_under(rival, most_work, enough));
    }

    fn visit_under(
        &mut self,
        key: AccountKey,
        most_work: u32,
        enough: &mut dyn FnMut(&mut Case, ContainerKey) -> bool,
    ) -> bool {
        let (engine, holders) = (self.engine, self.holders);
        let Role::App { key: app, .. } = engine.accounts[key].role else {
            return holders.under(key).any(|child| self.visit_under(child, most_work, enough));
        };
        // The newest first, as they have the least work to lose.
        let containers = &engine.apps[app].containers;
        let (older, newer) = containers.split_at(self.start_among(containers.len()));
        let mut refusals = 0;
        for &container in older.iter().rev().chain(newer.iter().rev()) {
            if engine.is_spoken_for(self.case, container) {
                self.case.work += 1;
            } else if engine.judge(self.case, container, &[]).is_none() {
                refusals += 1;
            } else if enough(self.case, container) {
                return true;
            }
            if refusals == MOST_TRIES {
                break;
            }
        }
        self.case.work > most_work
    }

    /// Where to begin among more than can be tried, so that each search sees others.
    fn start_among(&self, count: usize) -> usize {
        let turn = self.engine.serial.wrapping_add(self.case.taken.len() as u64);
        let scattered = turn.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        if count > MOST_TRIES { scattered as usize % count } else { 0 }
    }
}

impl Tries {
    /// Returns whether the search is over.
    fn add(&mut self, engine: &Engine, case: &mut Case, node: NodeKey) -> bool {
        let shape = &engine.shapes[engine.asks[case.ask].shape];
        if shape.could_fit_on(&engine.nodes[node]) && self.nodes.insert(node) {
            let plans = self.best.take().into_iter().chain(engine.plan(case, node));
            self.best = plans.min_by_key(|plan| plan.cost);
        }
        match self.best.as_ref().map(|plan| plan.cost) {
            Some(..=TASK_COST) => true,
            Some(..MASTER_COST) => self.nodes.len() >= ENOUGH_TRIES,
            _ => self.nodes.len() >= MOST_TRIES,
        }
    }
}
