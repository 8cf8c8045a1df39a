//! A NodeManager: the real core, wired as `agent/src/shell` wires it.

use std::{collections::BTreeMap, time::Duration};

use clew_agent::node::{Effect, Event, Node, Prepared, Profile, StreamId};
use clew_proto::{
    ContainerId,
    v1::{NodeAddress, NodeOrders, launcher_event},
};
use clew_rm::cluster::Peer;
use rand::RngExt;
use tonic::Code;

use super::{node_name, search::Search};
use crate::{
    Daemon, Host, Stage, ms,
    network::{Packet, Wire},
    secs,
    sim::capacity,
    world::{Arrival, Turn, World},
};

/// Before the launcher is tried again, and between the starts of two streams to a leader.
const PAUSE: Duration = ms(100);
const PAUSE_AFTER_REFUSAL: Duration = secs(1);

pub struct Agent {
    pub index: usize,
    pub core: Node,
    launcher: Result<Wire, Duration>,
    leader: Search,
    dialed_at: Duration,
    /// When each container's files will have been fetched.
    preparing: BTreeMap<ContainerId, Duration>,
    /// The highest epoch that the node can know of, counted apart from the core.
    epoch: u64,
}

impl Agent {
    pub fn new(index: usize, world: &mut World) -> Self {
        let address = NodeAddress { name: node_name(index), address: node_name(index) };
        let profile = Profile { address, capacity: capacity(), ..Profile::default() };
        Self {
            index,
            core: Node::new(profile, world.machine(Host::Node(index)).logged.clone()),
            launcher: Err(Duration::ZERO),
            leader: Search::starting_at(Duration::ZERO),
            dialed_at: Duration::ZERO,
            preparing: BTreeMap::new(),
            epoch: 0,
        }
    }

    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Option<Duration> {
        for arrival in inbox {
            let Arrival::Packet(wire, packet) = arrival else {
                unreachable!("it only has sockets")
            };
            self.take(turn, wire, packet);
        }
        let now = turn.now.uptime;
        for (id, _) in Vec::from_iter(self.preparing.extract_if(.., |_, ready| *ready <= now)) {
            let prepared =
                turn.launch_failure(Stage::Preparing).map_or(Ok(Prepared::default()), Err);
            self.handle(turn, Event::Prepared(id, prepared));
        }
        if self.launcher.is_err_and(|retry| retry <= now) {
            self.launcher = Ok(turn.dial(Daemon::Launcher(self.index), Packet::Attach));
        }
        if self.leader.dial(turn, || Packet::Open(Peer::Node(node_name(self.index)))).is_some() {
            self.dialed_at = now;
            let secret = turn.world.rng.random();
            self.handle(turn, Event::LeaderDialed { secret });
        }
        self.core.flush(turn.now);
        self.act(turn);
        let deadlines = [self.core.deadline(), self.leader.deadline(), self.launcher.err()];
        deadlines.into_iter().flatten().chain(self.preparing.values().copied()).min()
    }

    fn take(&mut self, turn: &mut Turn, wire: Wire, packet: Packet) {
        let (stream, now) = (StreamId(wire.0), turn.now.uptime);
        let from_leader = self.leader.wire == Some(wire);
        let event = match packet {
            Packet::LauncherEvent(event) => {
                if let launcher_event::Event::Hello(hello) = &*event {
                    self.epoch = self.epoch.max(hello.epoch);
                }
                Event::Launcher(*event)
            }
            Packet::Closed(_) if self.launcher == Ok(wire) => {
                self.launcher = Err(now + PAUSE);
                Event::LauncherLost
            }
            Packet::NodeOrders(orders) if from_leader => return self.hear_leader(turn, orders),
            // The core has hung up since.
            Packet::NodeOrders(_) => return,
            Packet::Closed(code) if from_leader => {
                match (self.leader.answered, code) {
                    (true, _) => self.leader = Search::starting_at(self.dialed_at + PAUSE),
                    (false, Code::Unavailable) => self.leader.try_another(now),
                    (false, _) => self.leader = Search::starting_at(now + PAUSE_AFTER_REFUSAL),
                }
                Event::LeaderLost
            }
            Packet::Open(Peer::Master(master)) => {
                Event::MasterConnected { stream, app: master.app, attempt: master.attempt }
            }
            Packet::ContainerOrders(orders) => Event::MasterOrders(stream, orders),
            Packet::Closed(_) => Event::MasterLost(stream),
            other => unreachable!("a NodeManager was sent {other:?}"),
        };
        self.handle(turn, event);
    }

    fn hear_leader(&mut self, turn: &mut Turn, mut orders: NodeOrders) {
        let epoch = orders.epoch;
        self.leader.answered = true;
        self.epoch = self.epoch.max(epoch);
        if !turn.world.setup.fences.node {
            orders.epoch = self.epoch;
        }
        self.core.handle(turn.now, Event::LeaderOrders(orders));
        while let Some(effect) = self.core.next_effect() {
            if !matches!(effect, Effect::HangUp(_)) {
                self.check_epoch(epoch);
            }
            self.carry_out(turn, effect);
        }
    }

    fn check_epoch(&self, obeyed: u64) {
        let (node, known) = (node_name(self.index), self.epoch);
        assert!(obeyed >= known, "{node} obeyed an old epoch: {obeyed}, after {known}");
    }

    fn handle(&mut self, turn: &mut Turn, event: Event) {
        self.core.handle(turn.now, event);
        self.act(turn);
    }

    fn act(&mut self, turn: &mut Turn) {
        while let Some(effect) = self.core.next_effect() {
            self.carry_out(turn, effect);
        }
    }

    fn carry_out(&mut self, turn: &mut Turn, effect: Effect) {
        match effect {
            Effect::Launcher(order) => {
                if let Ok(wire) = self.launcher {
                    turn.send(wire, Packet::LauncherOrder(order.into()));
                }
            }
            Effect::Report(report) => {
                if let Some(wire) = self.leader.wire {
                    turn.send(wire, Packet::NodeReport(report.into()));
                }
            }
            Effect::HangUp(reason) => {
                turn.note(format_args!("hung up: {reason}"));
                self.leader.wire.into_iter().for_each(|wire| turn.close(wire, Code::Unavailable));
                self.leader.try_another(turn.now.uptime);
            }
            Effect::News(stream, news) => turn.send(Wire(stream.0), Packet::ContainerNews(news)),
            Effect::Dismiss { stream, code, reason } => {
                turn.note(format_args!("dismissed a master: {reason}"));
                turn.close(Wire(stream.0), code);
            }
            Effect::Prepare { container, .. } => {
                self.check_epoch(container.epoch());
                self.preparing.insert(container, turn.now.uptime + turn.world.delay(ms(5)));
            }
            Effect::Closed(identity) => drop(self.preparing.remove(&identity.container)),
            Effect::Opened { identity, .. } => drop(turn.machine().logged.insert(identity.app)),
            Effect::Retire(app) => drop(turn.machine().logged.remove(&app)),
            Effect::Joined { .. } | Effect::LogGrew(_) | Effect::LogCut(_) => {}
        }
    }
}
