//! A user or an admin, who runs errands in order and repeats each until a leader has answered.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use clew_proto::{
    AppId,
    v1::{Drain, Exit},
};
use clew_rm::cluster::{Caller, Peer, Reply, Request};
use tonic::Code;

use super::{node_name, search::Search};
use crate::{
    App, Policy,
    network::Packet,
    world::{Arrival, Turn},
};

#[derive(Clone, Copy, Debug)]
pub enum Errand {
    Submit(App),
    /// These three come after a `Submit`, which tells the user the app's id.
    Watch(App),
    Kill(App),
    Move(App, &'static str),
    Reload(Policy),
    Drain(usize, Option<Duration>),
    Resume(usize),
    Wait(Duration),
}

pub struct User {
    pub name: &'static str,
    errands: VecDeque<Errand>,
    search: Search,
}

impl User {
    pub fn new(name: &'static str, errands: impl Into<VecDeque<Errand>>) -> Self {
        Self { name, errands: errands.into(), search: Search::starting_at(Duration::ZERO) }
    }

    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Option<Duration> {
        for arrival in inbox {
            match arrival {
                Arrival::Packet(wire, packet) if self.search.wire == Some(wire) => {
                    self.take(turn, packet);
                }
                // It is the end of a call that has been answered.
                _ => {}
            }
        }
        if let Some(&Errand::Wait(span)) = self.errands.front() {
            self.done(turn.now.uptime + span);
        }
        let Some(&errand) = self.errands.front() else {
            turn.world.end(turn.pid, Exit::exited(0));
            return None;
        };
        if self.search.deadline().is_some() {
            let opening = self.opening(turn, errand);
            self.search.dial(turn, || opening);
        }
        self.search.deadline()
    }

    fn opening(&self, turn: &Turn, errand: Errand) -> Packet {
        let account = |app| turn.world.audit.account(app);
        let id = |app| account(app).id.expect("the app has been accepted");
        let request = match errand {
            Errand::Watch(app) => return Packet::Open(Peer::Watcher(id(app))),
            Errand::Submit(app) => Request::Submit(account(app).workload.submission(app).into()),
            Errand::Kill(app) => Request::Kill(id(app)),
            Errand::Move(app, queue) => Request::Move { app: id(app), queue: queue.into() },
            Errand::Reload(policy) => Request::ReloadQueues(policy.queue_file()),
            Errand::Drain(node, deadline) => Request::Drain(Drain {
                name: node_name(node),
                deadline_ms: deadline.map(|span| span.as_millis() as u64),
            }),
            Errand::Resume(node) => Request::Resume(node_name(node)),
            Errand::Wait(_) => unreachable!("two waits do not follow each other"),
        };
        let admin = self.name == "admin";
        Packet::Call((Caller { name: self.name.into(), groups: Vec::new(), admin }, request).into())
    }

    fn take(&mut self, turn: &mut Turn, packet: Packet) {
        let (world, now) = (&mut *turn.world, turn.now.uptime);
        match (self.errands[0], packet) {
            (Errand::Submit(app), Packet::Reply(Reply::Accepted(id))) => {
                world.audit.accepted(app, id, &world.store.records);
                self.done(now);
            }
            (Errand::Watch(app), Packet::Status(status)) => {
                if let Some(outcome) = &status.outcome {
                    world.audit.announced(AppId(status.id), Some(outcome));
                }
                world.audit.account_mut(app).last_status = Some(Arc::unwrap_or_clone(status));
            }
            (_, Packet::Reply(_)) | (Errand::Watch(_), Packet::Closed(Code::Ok)) => self.done(now),
            (_, Packet::Closed(Code::Unavailable)) => self.search.try_another(now),
            // The app has ended.
            (Errand::Move(..), Packet::Closed(Code::FailedPrecondition)) => self.done(now),
            // The node has not registered yet.
            (Errand::Drain(..) | Errand::Resume(_), Packet::Closed(Code::NotFound)) => {
                self.search.try_another(now);
            }
            (Errand::Watch(app) | Errand::Kill(app), Packet::Closed(Code::NotFound)) => {
                panic!("an acknowledged app was lost: a leader does not know {app:?}")
            }
            (errand, packet) => panic!("{errand:?} was answered with {packet:?}"),
        }
    }

    fn done(&mut self, next_at: Duration) {
        self.errands.pop_front();
        self.search = Search::starting_at(next_at);
    }
}
