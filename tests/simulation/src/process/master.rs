//! The master of an array: the real `Session` and `Array`, wired as `client/src/master/shell.rs`
//! and `clew_tasks::run` wire them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use clew_client::master::{Event, Input, Message, Session};
use clew_net::MasterCaller;
use clew_proto::{
    ContainerId,
    v1::{Exit, MasterReport},
};
use clew_rm::cluster::Peer;
use clew_tasks::Array;
use tonic::Code;

use super::{node_index, search::Search};
use crate::{
    Daemon,
    network::{Packet, Wire},
    world::{Arrival, Turn},
};

pub struct Master {
    pub caller: MasterCaller,
    session: Session,
    array: Option<Array>,
    /// With the report that each try begins with.
    leader: Option<(Search, MasterReport)>,
    nodes: BTreeMap<String, Wire>,
    /// Those that the master has been told of, and not of their end.
    containers: BTreeSet<ContainerId>,
    /// The tasks that this master has been told have succeeded.
    succeeded: BTreeSet<u64>,
}

impl Master {
    pub fn new(caller: MasterCaller) -> Self {
        Self {
            caller,
            session: Session::default(),
            array: None,
            leader: None,
            nodes: BTreeMap::new(),
            containers: BTreeSet::new(),
            succeeded: BTreeSet::new(),
        }
    }

    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Option<Duration> {
        if let Some(code) = inbox.into_iter().find_map(|arrival| self.take(turn, arrival)) {
            turn.world.end(turn.pid, Exit::exited(code));
            return None;
        }
        if let Some(start) = self.session.start() {
            let array = start.and_then(|start| Array::new(&start)).expect("the job is readable");
            self.array.insert(array).handle(&mut self.session, Vec::new());
        } else {
            let events = self.session.events(turn.now);
            events.iter().for_each(|event| self.witness(turn, event));
            if let Some(array) = &mut self.array {
                array.handle(&mut self.session, events);
            }
        }
        self.session.flush().into_iter().for_each(|message| self.send(turn, message));
        if let Some((search, registration)) = &mut self.leader
            && let Some(wire) =
                search.dial(turn, || Packet::Open(Peer::Master(self.caller.clone())))
        {
            turn.send(wire, Packet::MasterReport(registration.clone().into()));
        }
        let search = self.leader.as_ref().and_then(|(search, _)| search.deadline());
        let deadlines = [Some(self.session.deadline()), self.array.as_ref().map(Array::deadline)];
        deadlines.into_iter().chain([search]).flatten().min()
    }

    /// Gives the code to exit with, if the master is to exit.
    fn take(&mut self, turn: &mut Turn, arrival: Arrival) -> Option<i32> {
        let Arrival::Packet(wire, packet) = arrival else { unreachable!("it only has sockets") };
        let search = self.leader.as_mut().map(|it| &mut it.0).filter(|it| it.wire == Some(wire));
        let node = self.nodes.iter().find(|(_, own)| **own == wire).map(|(name, _)| name.clone());
        let input = match (packet, search, node) {
            // The session has dropped the stream since.
            (_, None, None) => return None,
            (Packet::Closed(Code::PermissionDenied), ..) => return Some(1),
            (Packet::Closed(code @ (Code::InvalidArgument | Code::ResourceExhausted)), ..) => {
                panic!("what the master of app {} sent was refused: {code}", self.caller.app)
            }
            (Packet::MasterNews(news), Some(search), _) => {
                search.answered = true;
                Input::Leader(*news)
            }
            (Packet::Closed(_), Some(search), _) if !search.answered => {
                search.try_another(turn.now.uptime);
                return None;
            }
            (Packet::Closed(_), Some(_), _) => Input::LeaderDown,
            (Packet::ContainerNews(news), _, Some(node)) => Input::Node(node, news),
            (Packet::Closed(_), _, Some(node)) => Input::NodeDown(node),
            (other, ..) => unreachable!("a master was sent {other:?}"),
        };
        self.session.receive(turn.now, input);
        self.session.is_finished().then(|| {
            turn.world.audit.announced(self.caller.app, None);
            0
        })
    }

    /// Checks the order of events that the SDK promises.
    fn witness(&mut self, turn: &mut Turn, event: &Event) {
        turn.note(format_args!("{event:?}"));
        let in_order = match event {
            Event::Granted(id, _) | Event::Adopted { container: id, .. } => {
                self.containers.insert(*id)
            }
            Event::TaskEnded { container, task, exit } => {
                self.succeeded.extend(exit.succeeded().then_some(*task));
                self.containers.contains(container)
            }
            Event::Preempting(id) => self.containers.contains(id),
            Event::ContainerEnded(id, _) => self.containers.remove(id),
            Event::Refused { .. } => true,
        };
        assert!(in_order, "a master was told of a container out of order: {event:?}");
    }

    fn send(&mut self, turn: &mut Turn, message: Message) {
        let leader = self.leader.as_ref().and_then(|(search, _)| search.wire);
        match message {
            Message::Attend(registration) => {
                leader.into_iter().for_each(|wire| turn.close(wire, Code::Cancelled));
                self.leader = Some((Search::starting_at(turn.now.uptime), registration));
            }
            Message::Report(report) => {
                if let Some(checkpoint) = &report.checkpoint {
                    let counted = self.succeeded.clone();
                    turn.world.audit.checkpointed(&self.caller, checkpoint.serial, counted);
                }
                if let Some(wire) = leader {
                    turn.send(wire, Packet::MasterReport(report.into()));
                }
            }
            Message::Connect(node) => {
                let open = Packet::Open(Peer::Master(self.caller.clone()));
                let wire = turn.dial(Daemon::NodeManager(node_index(&node.name)), open);
                self.nodes.insert(node.name, wire);
            }
            Message::Orders(node, orders) => {
                for task in orders.run.iter().flat_map(|run| &run.tasks).map(|task| task.index) {
                    assert!(
                        !self.succeeded.contains(&task),
                        "task {task} was run after it succeeded"
                    );
                    turn.world.audit.handed_out(&self.caller, task);
                }
                turn.send(self.nodes[&node], Packet::ContainerOrders(orders));
            }
        }
    }
}
