//! The app's asks and containers, and which step each is for.
//!
//! Steps that want the same kind of container share one ask. A container that one step has done with
//! goes straight to the next, so a step of a chain costs no grant, no checkpoint and no release.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use clew_client::master::{Controls, Event};
use clew_proto::{
    ContainerId, StepTask,
    v1::{Ask, Exit, Grant, exit::Cause},
};
use prost::Message;

/// With this many containers, no more are asked for. It bounds the checkpoint.
const CONTAINERS: usize = 10_000;

#[derive(Default)]
pub struct Pool {
    /// What each step has yet to be told, in its own task indexes and ask ids.
    pub inbox: BTreeMap<u32, Vec<Event>>,
    /// By the id of their ask.
    shapes: Vec<Shape>,
    ids: BTreeMap<(Sharing, Vec<u8>), u32>,
    /// Shapes whose ask is to be made anew.
    changed: BTreeSet<u32>,
    /// The app held all that it may when asks were last made.
    full: bool,
    /// The shape of each wish.
    wishes: BTreeMap<Wish, u32>,
    leases: BTreeMap<ContainerId, Lease>,
    /// By step.
    held: BTreeSet<(u32, ContainerId)>,
    /// Given back, and fit for another step.
    spare: Vec<ContainerId>,
}

/// What a step may share with others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    /// A gang is granted together, so its ask is its own. This is its step.
    Nothing(u32),
    Asks,
    /// Containers too, with the steps that open them with the same command. This is its number.
    Containers(u32),
}

/// A step, and its own id for an ask.
type Wish = (u32, u32);

struct Shape {
    /// Its `total` is the sum of `wishes`.
    ask: Ask,
    sharing: Sharing,
    wishes: BTreeMap<Wish, u64>,
    /// Wishes are served in turn, so that arrays run side by side.
    served: Option<Wish>,
}

#[derive(Default)]
struct Lease {
    /// One, unless the container is adopted and has outcomes of several to tell.
    steps: BTreeSet<u32>,
    /// Kept for as long as it may pass to another step.
    grant: Option<Grant>,
    /// Its present step has run a program in it, and has nothing more there.
    proven: bool,
}

impl Shape {
    /// The wish whose turn it is, and for how many.
    fn serve(&mut self) -> Option<(Wish, u64)> {
        let later = (self.served.map_or(Unbounded, Excluded), Unbounded);
        let (&wish, &count) = self.wishes.range(later).chain(&self.wishes).next()?;
        self.served = Some(wish);
        Some((wish, count))
    }
}

impl Pool {
    /// Passes a session's event on to the steps that it concerns, of those that `run`.
    pub fn route(&mut self, session: &mut impl Controls, event: Event, runs: impl Fn(u32) -> bool) {
        match event {
            Event::Granted(container, grant) => self.lend(session, container, grant),
            Event::Adopted { container, grant, tasks } => {
                let mut by_step = BTreeMap::<u32, Vec<u64>>::new();
                for it in tasks.into_iter().map(StepTask::of).filter(|it| runs(it.step)) {
                    by_step.entry(it.step).or_default().push(it.task);
                }
                if by_step.is_empty() {
                    session.release(container);
                }
                for (step, tasks) in by_step {
                    self.hold(step, container);
                    self.tell(step, Event::Adopted { container, grant: grant.clone(), tasks });
                    // Another step's task may be in it, so it must get no more.
                    self.tell(step, Event::Preempting(container));
                }
            }
            Event::TaskEnded { container, task, exit } => {
                let StepTask { step, task } = StepTask::of(task);
                let lease = self.leases.get_mut(&container);
                if let Some(lease) = lease.filter(|lease| lease.steps.contains(&step)) {
                    lease.proven = exit.cause() == Cause::Exited;
                    self.tell(step, Event::TaskEnded { container, task, exit });
                }
            }
            Event::Preempting(container) => {
                let Some(lease) = self.leases.get_mut(&container) else { return };
                lease.grant = None;
                lease.steps.clone().into_iter().for_each(|step| self.tell(step, event.clone()));
            }
            Event::ContainerEnded(container, _) => {
                for step in self.leases.remove(&container).unwrap_or_default().steps {
                    self.held.remove(&(step, container));
                    self.tell(step, event.clone());
                }
            }
            Event::Refused { ask: id, reason } => {
                let Some(shape) = self.shapes.get(id as usize) else { return };
                for wish @ (step, ask) in Vec::from_iter(shape.wishes.keys().copied()) {
                    self.withdraw(wish);
                    self.tell(step, Event::Refused { ask, reason: reason.clone() });
                }
            }
        }
    }

    pub fn want(&mut self, step: u32, sharing: Sharing, mut ask: Ask) {
        let (wish, count) = ((step, mem::take(&mut ask.id)), mem::take(&mut ask.total));
        self.withdraw(wish);
        if count == 0 {
            return;
        }
        let id = *self.ids.entry((sharing, ask.encode_to_vec())).or_insert_with(|| {
            let id = self.shapes.len() as u32;
            let ask = Ask { id, ..ask };
            self.shapes.push(Shape { ask, sharing, wishes: BTreeMap::new(), served: None });
            id
        });
        self.wish(wish, id, count);
    }

    /// The step gives a container back. It hears at once that it has ended, and nothing after.
    pub fn release(&mut self, session: &mut impl Controls, step: u32, container: ContainerId) {
        if !self.held.remove(&(step, container)) {
            return;
        }
        let exit = Exit::new(Cause::Cancelled, "its step released it");
        self.tell(step, Event::ContainerEnded(container, exit));
        let lease = self.leases.get_mut(&container).expect("what is held has a lease");
        lease.steps.remove(&step);
        if lease.proven && lease.grant.is_some() {
            self.spare.push(container);
        } else if lease.steps.is_empty() {
            self.give_up(session, container);
        }
    }

    /// The step has put a task in the container.
    pub fn used(&mut self, container: ContainerId) {
        self.leases.entry(container).and_modify(|lease| lease.proven = false);
    }

    /// The step has ended.
    pub fn dismiss(&mut self, session: &mut impl Controls, step: u32) {
        let wishes = self.wishes.range((step, 0)..=(step, u32::MAX));
        for wish in Vec::from_iter(wishes.map(|(wish, _)| *wish)) {
            self.withdraw(wish);
        }
        let held = self.held.range((step, ContainerId(0))..=(step, ContainerId(u64::MAX)));
        for (_, container) in Vec::from_iter(held.copied()) {
            self.release(session, step, container);
        }
        self.inbox.remove(&step);
    }

    /// Gives each spare container to a step that wants such a one, or else back to the cluster.
    pub fn pass_on(&mut self, session: &mut impl Controls) {
        for container in mem::take(&mut self.spare) {
            if let Some(grant) = self.leases.remove(&container).and_then(|lease| lease.grant) {
                self.lend(session, container, grant);
            }
        }
    }

    pub fn ask(&mut self, session: &mut impl Controls) {
        let full = self.leases.len() >= CONTAINERS;
        if mem::replace(&mut self.full, full) != full {
            self.changed.extend(self.wishes.values());
        }
        for id in mem::take(&mut self.changed) {
            let ask = self.shapes[id as usize].ask.clone();
            let total = if full { 0 } else { ask.total.min(CONTAINERS as u64) };
            session.want(Ask { total, ..ask });
        }
    }

    fn lend(&mut self, session: &mut impl Controls, container: ContainerId, grant: Grant) {
        let shape = self.shapes.get_mut(grant.ask as usize);
        let next = shape.and_then(|shape| Some((shape.sharing, shape.serve()?)));
        let Some((sharing, (wish @ (step, ask), count))) = next else {
            return self.give_up(session, container);
        };
        self.withdraw(wish);
        self.wish(wish, grant.ask, count - 1);
        self.tell(step, Event::Granted(container, Grant { ask, ..grant.clone() }));
        self.hold(step, container).grant =
            matches!(sharing, Sharing::Containers(_)).then_some(grant);
    }

    fn hold(&mut self, step: u32, container: ContainerId) -> &mut Lease {
        self.held.insert((step, container));
        let lease = self.leases.entry(container).or_default();
        lease.steps.insert(step);
        lease
    }

    fn give_up(&mut self, session: &mut impl Controls, container: ContainerId) {
        self.leases.remove(&container);
        session.release(container);
    }

    fn wish(&mut self, wish: Wish, id: u32, count: u64) {
        if count > 0 {
            let shape = &mut self.shapes[id as usize];
            shape.ask.total += count;
            shape.wishes.insert(wish, count);
            self.wishes.insert(wish, id);
            self.changed.insert(id);
        }
    }

    fn withdraw(&mut self, wish: Wish) {
        if let Some(id) = self.wishes.remove(&wish) {
            let shape = &mut self.shapes[id as usize];
            shape.ask.total -= shape.wishes.remove(&wish).unwrap_or_default();
            self.changed.insert(id);
        }
    }

    fn tell(&mut self, step: u32, event: Event) {
        self.inbox.entry(step).or_default().push(event);
    }
}
