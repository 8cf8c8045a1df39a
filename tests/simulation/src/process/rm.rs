//! A ResourceManager: the real core, wired as `rm/src/shell` wires it.

use std::{collections::BTreeSet, mem, time::Duration};

use clew_rm::{
    cluster::{CallId, Caller, Cluster, Effect, Event, Reply, Request, Settings, StreamId},
    records::{Change, Records},
};
use tonic::{Code, Status};

use crate::{
    Host, ms,
    network::{Packet, Wire},
    store::{Stored, Term},
    world::{Arrival, Turn},
};

const RENEWAL: Duration = ms(400);

pub struct Rm {
    pub index: usize,
    role: Role,
    /// The highest that a node has named.
    seen_epoch: u64,
    renew_at: Duration,
}

#[expect(clippy::large_enum_variant, reason = "there is one for each ResourceManager")]
enum Role {
    Standby,
    Raising { term: Term, records: Records, change: Change },
    Leading(Box<Leader>),
}

struct Leader {
    term: Term,
    core: Cluster,
    /// Its streams and unanswered calls.
    wires: BTreeSet<Wire>,
}

impl Rm {
    pub fn new(index: usize) -> Self {
        Self { index, role: Role::Standby, seen_epoch: 0, renew_at: Duration::ZERO }
    }

    pub fn core(&self) -> Option<&Cluster> {
        if let Role::Leading(leader) = &self.role { Some(&leader.core) } else { None }
    }

    /// The lease comes last, so a leader that has been frozen acts before it learns its fate.
    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Duration {
        for arrival in inbox {
            match (arrival, &mut self.role) {
                (Arrival::Stored(stored), _) => self.stored(turn, stored),
                (Arrival::Packet(wire, packet), Role::Leading(leader)) => {
                    leader.take(turn, wire, packet);
                }
                (Arrival::Packet(wire, _), _) => turn.close(wire, Code::Unavailable),
                (Arrival::ChildEnded(..), _) => unreachable!("it has no children"),
            }
        }
        if let Role::Leading(leader) = &mut self.role
            && let Some(epoch) = leader.settle(turn)
        {
            self.seen_epoch = self.seen_epoch.max(epoch);
            self.step_down(turn);
        }
        if self.renew_at <= turn.now.uptime {
            self.renew_at = turn.now.uptime + RENEWAL;
            self.campaign(turn);
        }
        self.core().map_or(self.renew_at, |core| core.next_deadline().min(self.renew_at))
    }

    fn term(&self) -> Option<Term> {
        match &self.role {
            Role::Standby => None,
            Role::Raising { term, .. } => Some(*term),
            Role::Leading(leader) => Some(leader.term),
        }
    }

    /// A leader that cannot reach the store leads on. The real one does so only while its rivals
    /// seem to stand by, but must be safe whatever they do.
    fn campaign(&mut self, turn: &mut Turn) {
        if !turn.world.can_reach(turn.host, Host::Store) {
            return;
        }
        match (self.term(), turn.world.store.campaign(turn.pid, turn.world.now)) {
            (Some(held), won) if Some(held) != won => self.step_down(turn),
            (None, Some(term)) => {
                let mut records = turn.world.store.records.clone();
                let change = records.raise_epoch(self.seen_epoch).expect("the store is readable");
                turn.commit(term, vec![change.clone()]);
                self.role = Role::Raising { term, records, change };
            }
            _ => {}
        }
    }

    fn stored(&mut self, turn: &mut Turn, stored: Stored) {
        let result = match stored {
            Stored::Done(term, result) if Some(term) == self.term() => result,
            Stored::Deposed(term) if Some(term) == self.term() => return self.step_down(turn),
            // It was for an earlier term.
            Stored::Done(..) | Stored::Deposed(_) => return,
        };
        match &mut self.role {
            Role::Standby => {}
            Role::Raising { term, change, .. } if result.is_err() => {
                turn.commit(*term, vec![change.clone()]);
            }
            Role::Raising { term, records, .. } => {
                let scheduler = clew_scheduler::build(&turn.world.setup.queues());
                let core =
                    Cluster::recover(turn.now, Settings::default(), scheduler, mem::take(records));
                turn.note(format_args!("leading in epoch {}", core.epoch()));
                turn.world.audit.leads(core.epoch());
                self.role =
                    Role::Leading(Leader { term: *term, core, wires: BTreeSet::new() }.into());
            }
            Role::Leading(leader) => leader.core.handle(turn.now, Event::Committed(result)),
        }
    }

    fn step_down(&mut self, turn: &mut Turn) {
        turn.note(format_args!("no longer leading"));
        if turn.world.can_reach(turn.host, Host::Store) {
            turn.world.store.resign(turn.pid);
        }
        if let Role::Leading(leader) = mem::replace(&mut self.role, Role::Standby) {
            self.seen_epoch = self.seen_epoch.max(leader.core.epoch());
            leader.wires.into_iter().for_each(|wire| turn.close(wire, Code::Unavailable));
        }
    }
}

impl Leader {
    fn take(&mut self, turn: &mut Turn, wire: Wire, packet: Packet) {
        let stream = StreamId(wire.0);
        let event = match packet {
            Packet::Open(peer) => {
                self.wires.insert(wire);
                if let Err(refusal) = self.core.check_peer(&peer) {
                    return self.refuse(turn, wire, refusal);
                }
                Event::Opened { stream, peer }
            }
            Packet::Call(call) => {
                self.wires.insert(wire);
                Event::Call { call: CallId(wire.0), caller: call.0, request: call.1 }
            }
            Packet::NodeReport(mut report) => {
                if !turn.world.setup.fences.leader {
                    report.register.iter_mut().for_each(|registration| registration.epoch = 0);
                }
                Event::NodeReport { stream, report }
            }
            Packet::MasterReport(report) => Event::MasterReport { stream, report },
            Packet::Closed(_) => {
                self.wires.remove(&wire);
                Event::Closed(stream)
            }
            other => unreachable!("a ResourceManager was sent {other:?}"),
        };
        self.core.handle(turn.now, event);
    }

    /// Ends the core's turn. Gives the epoch that has replaced it, if a node has named one.
    fn settle(&mut self, turn: &mut Turn) -> Option<u64> {
        self.core.settle(turn.now);
        let mut replaced_by = None;
        while let Some(effect) = self.core.next_effect() {
            match effect {
                // Sealing would only add tokens, and the network vouches for who calls.
                Effect::ToNode { stream, orders } => {
                    turn.send(Wire(stream.0), Packet::NodeOrders(orders.0));
                }
                Effect::ToMaster { stream, news } => {
                    for news in news.seal() {
                        turn.send(Wire(stream.0), Packet::MasterNews(news.into()));
                    }
                }
                Effect::ToWatcher { stream, status } => {
                    turn.send(Wire(stream.0), Packet::Status(status));
                }
                Effect::Reply { call, result: Ok(Reply::Confirmed) } => {
                    self.close(turn, Wire(call.0), Some(Status::not_found("there is none")));
                }
                Effect::Reply { call, result: Ok(reply) } => {
                    turn.send(Wire(call.0), Packet::Reply(reply));
                    self.close(turn, Wire(call.0), None);
                }
                Effect::Reply { call, result: Err(refusal) } => {
                    self.refuse(turn, Wire(call.0), refusal)
                }
                Effect::Close { stream, error } => self.close(turn, Wire(stream.0), error),
                Effect::Commit(changes) => turn.commit(self.term, changes),
                Effect::Log(text) => turn.note(format_args!("{text}")),
                Effect::Replaced { epoch } => replaced_by = Some(epoch),
            }
        }
        replaced_by
    }

    fn refuse(&mut self, turn: &mut Turn, wire: Wire, refusal: Status) {
        if refusal.code() == Code::NotFound {
            let (call, caller) = (CallId(wire.0), Caller::default());
            self.core.handle(turn.now, Event::Call { call, caller, request: Request::Confirm });
        } else {
            self.close(turn, wire, Some(refusal));
        }
    }

    fn close(&mut self, turn: &mut Turn, wire: Wire, error: Option<Status>) {
        error.iter().for_each(|error| turn.note(format_args!("{wire:?}: {}", error.message())));
        self.wires.remove(&wire);
        turn.close(wire, error.map_or(Code::Ok, |error| error.code()));
    }
}
