//! Ordered streams between processes, as gRPC over TCP gives them.
//!
//! A packet is late but never lost or out of order, unless its stream breaks. While the two ends
//! cannot reach each other it waits, and each end gives up in its own time.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use clew_proto::v1::{
    AppStatus, ContainerNews, ContainerOrders, MasterNews, MasterReport, NodeOrders, NodeReport,
    launcher_event, launcher_order,
};
use clew_rm::cluster::{Caller, Peer, Reply, Request};
use rand::RngExt;
use tonic::Code;

use crate::{
    Daemon, Host, ms, secs,
    world::{Arrival, Happening, Pid, Turn, World},
};

/// How long silence is borne, as `clew-net` has it: while connecting, by a caller and by a server.
const CONNECTING: Duration = secs(2);
const CALLING: Duration = secs(6);
const SERVING: Duration = secs(30);
/// How often held packets are sent again, and silence is looked at.
const CHECKS: Duration = ms(500);

/// Names a stream, and is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wire(pub u64);

pub type Side = usize;
const CALLER: Side = 0;
const SERVER: Side = 1;

#[derive(Debug)]
pub enum Packet {
    /// A stream's first packet says who calls: a peer, a user with a request, or a NodeManager at
    /// its launcher.
    Open(Peer),
    Call(Box<(Caller, Request)>),
    Attach,

    NodeReport(Box<NodeReport>),
    NodeOrders(NodeOrders),
    MasterReport(Box<MasterReport>),
    MasterNews(Box<MasterNews>),
    ContainerOrders(ContainerOrders),
    ContainerNews(ContainerNews),
    LauncherOrder(Box<launcher_order::Order>),
    LauncherEvent(Box<launcher_event::Event>),
    Reply(Reply),
    Status(Arc<AppStatus>),

    /// A stream's last. A broken connection is `Unavailable`.
    Closed(Code),
}

#[derive(Default)]
pub struct Network {
    streams: BTreeMap<Wire, Stream>,
    wires: u64,
    /// Two machines that cannot reach each other, and until when.
    partitions: Vec<(Host, Host, Duration)>,
}

struct Stream {
    ends: [End; 2],
    established: bool,
    /// A Unix socket never times out.
    tcp: bool,
}

struct End {
    host: Host,
    /// Absent once this end is closed.
    pid: Option<Pid>,
    /// With the time that each is due.
    incoming: VecDeque<(Duration, Packet)>,
    silent_since: Option<Duration>,
}

impl End {
    fn new(host: Host, pid: Option<Pid>) -> Self {
        Self { host, pid, incoming: VecDeque::new(), silent_since: None }
    }
}

impl Turn<'_> {
    pub fn dial(&mut self, daemon: Daemon, first: Packet) -> Wire {
        let world = &mut *self.world;
        let server = world.daemons.get(&daemon).copied();
        let ends = [End::new(self.host, Some(self.pid)), End::new(daemon.host(), server)];
        let tcp = !matches!(daemon, Daemon::Launcher(_));
        world.network.wires += 1;
        let wire = Wire(world.network.wires);
        world.network.streams.insert(wire, Stream { ends, established: false, tcp });
        match server {
            Some(_) => world.carry(wire, SERVER, first),
            None => world.carry(wire, CALLER, Packet::Closed(Code::Unavailable)),
        }
        wire
    }

    /// A stream that has ended drops what it is given.
    pub fn send(&mut self, wire: Wire, packet: Packet) {
        if let Some(side) = self.world.side_of(wire, self.pid) {
            self.world.carry(wire, 1 - side, packet);
        }
    }

    pub fn close(&mut self, wire: Wire, code: Code) {
        if let Some(side) = self.world.side_of(wire, self.pid) {
            self.world.hang_up(wire, side, code);
        }
    }
}

impl World {
    pub fn can_reach(&self, one: Host, other: Host) -> bool {
        let parted = self.network.partitions.iter().any(|&(a, b, until)| {
            until > self.now && ((a, b) == (one, other) || (a, b) == (other, one))
        });
        !parted && self.is_on(one) && self.is_on(other)
    }

    pub fn part(&mut self, one: Host, other: Host, until: Duration) {
        self.network.partitions.push((one, other, until));
    }

    /// The streams that have an end on `host`.
    pub fn wires_at(&self, host: Host) -> Vec<Wire> {
        let touches = |stream: &Stream| stream.ends.iter().any(|end| end.host == host);
        self.network.streams.iter().filter(|(_, it)| touches(it)).map(|(&wire, _)| wire).collect()
    }

    /// Breaks a stream and loses what is on its way. A server may learn of that long after.
    pub fn cut(&mut self, wire: Wire) {
        let stream = self.network.streams.get_mut(&wire).expect("the stream exists");
        stream.ends.iter_mut().for_each(|end| end.incoming.clear());
        let half_open = stream.tcp && self.rng.random_ratio(1, 4);
        for (side, longest) in [(CALLER, ms(5)), (SERVER, if half_open { secs(5) } else { ms(5) })]
        {
            let due = self.now + self.between(ms(0)..longest);
            self.enqueue(wire, side, due, Packet::Closed(Code::Unavailable));
        }
    }

    /// What the kernel does for a process that has ended.
    pub fn close_all(&mut self, pid: Pid) {
        for wire in Vec::from_iter(self.network.streams.keys().copied()) {
            if let Some(side) = self.side_of(wire, pid) {
                self.hang_up(wire, side, Code::Unavailable);
            }
        }
    }

    pub fn deliver(&mut self, wire: Wire, side: Side) {
        let Some(stream) = self.network.streams.get(&wire) else { return };
        if !self.can_reach(stream.ends[CALLER].host, stream.ends[SERVER].host) {
            return;
        }
        while let Some(stream) = self.network.streams.get_mut(&wire)
            && let Some(pid) = stream.ends[side].pid
            && let Some((_, packet)) =
                stream.ends[side].incoming.pop_front_if(|it| it.0 <= self.now)
        {
            stream.established |= side == CALLER;
            if matches!(packet, Packet::Closed(_)) {
                self.shut(wire, side);
            }
            self.post(pid, Arrival::Packet(wire, packet));
        }
    }

    pub fn check_streams(&mut self) {
        self.plan(self.now + CHECKS, Happening::CheckStreams);
        self.network.partitions.retain(|&(.., until)| until > self.now);
        for wire in Vec::from_iter(self.network.streams.keys().copied()) {
            self.check_end(wire, CALLER);
            self.check_end(wire, SERVER);
        }
    }

    fn check_end(&mut self, wire: Wire, side: Side) {
        let Some(stream) = self.network.streams.get(&wire) else { return };
        let (end, peer) = (&stream.ends[side], &stream.ends[1 - side]);
        let Some(pid) = end.pid else { return };
        let unanswered = !self.can_reach(end.host, peer.host)
            || peer.pid.is_some_and(|peer| stream.tcp && self.is_frozen(peer));
        let patience = match (side, stream.established) {
            (CALLER, false) => CONNECTING,
            (CALLER, true) => CALLING,
            _ => SERVING,
        };
        let since = unanswered.then(|| end.silent_since.unwrap_or(self.now - CHECKS / 2));
        let waiting = !end.incoming.is_empty();
        self.network.streams.entry(wire).and_modify(|it| it.ends[side].silent_since = since);
        if since.is_some_and(|since| since + patience <= self.now) {
            self.hang_up(wire, side, Code::Unavailable);
            self.post(pid, Arrival::Packet(wire, Packet::Closed(Code::Unavailable)));
        } else if waiting {
            self.deliver(wire, side);
        }
    }

    fn side_of(&self, wire: Wire, pid: Pid) -> Option<Side> {
        self.network.streams.get(&wire)?.ends.iter().position(|end| end.pid == Some(pid))
    }

    /// What has been sent still arrives, unless it would have to be sent again.
    fn hang_up(&mut self, wire: Wire, side: Side, mut code: Code) {
        let [one, other] = self.network.streams[&wire].ends.each_ref().map(|end| end.host);
        if !self.can_reach(one, other) {
            self.network.streams.entry(wire).and_modify(|it| it.ends[1 - side].incoming.clear());
            code = Code::Unavailable;
        }
        self.carry(wire, 1 - side, Packet::Closed(code));
        self.shut(wire, side);
    }

    fn shut(&mut self, wire: Wire, side: Side) {
        let stream = self.network.streams.get_mut(&wire).expect("the stream exists");
        stream.ends[side].pid = None;
        stream.ends[side].incoming.clear();
        if stream.ends[1 - side].pid.is_none() {
            self.network.streams.remove(&wire);
        }
    }

    fn carry(&mut self, wire: Wire, to: Side, packet: Packet) {
        let latency = match self.network.streams[&wire].tcp {
            true => self.delay(ms(1)),
            false => self.between(ms(0)..Duration::from_micros(200)),
        };
        self.enqueue(wire, to, self.now + latency, packet);
    }

    fn enqueue(&mut self, wire: Wire, to: Side, due: Duration, packet: Packet) {
        let end = &mut self.network.streams.get_mut(&wire).expect("the stream exists").ends[to];
        if end.pid.is_some() {
            let last = end.incoming.back().map(|&(last, _)| last).filter(|&last| last >= due);
            end.incoming.push_back((last.unwrap_or(due), packet));
            if last.is_none() {
                self.plan(due, Happening::Deliver(wire, to));
            }
        }
    }
}
