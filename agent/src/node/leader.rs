//! The stream to the ResourceManager that leads.

use std::{collections::BTreeMap, mem, time::Duration};

use clew_proto::{
    AppId, ContainerId, Span, VERSION,
    v1::{
        ContainerEnd, ContainerUsage, Exit, NodeHealth, NodeOrders, NodeRegistration, NodeReport,
        StartMaster, Usage, launcher_order::Order,
    },
};

use super::{Effect, Node, apps::Standing, grants::Grants, launcher::Launcher};

/// Until the leader names its own.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);
/// How many heartbeats the leader may leave unanswered.
const SILENT_BEATS: u32 = 3;

pub(super) enum Leader {
    Absent,
    /// The stream is open, but the launcher has not yet said what there is to register.
    Dialed {
        secret: [u8; 32],
    },
    Registered(Box<Session>),
}

/// What lasts for one registration. With it go the grants that nobody has used.
pub(super) struct Session {
    pub grants: Grants,
    heartbeat: Duration,
    last_heard: Duration,
    last_beat: Duration,
    /// Goes out at the next flush.
    pub report: NodeReport,
    /// Goes out with the next heartbeat.
    pub usage: BTreeMap<u64, Option<Usage>>,
}

impl Leader {
    pub fn session(&mut self) -> Option<&mut Session> {
        match self {
            Self::Registered(session) => Some(session),
            Self::Absent | Self::Dialed { .. } => None,
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        match self {
            Self::Registered(session) => Some(session.next_beat().min(session.given_up_at())),
            Self::Absent | Self::Dialed { .. } => None,
        }
    }
}

impl Session {
    fn next_beat(&self) -> Duration {
        self.last_beat + self.heartbeat
    }

    fn given_up_at(&self) -> Duration {
        self.last_heard + self.heartbeat * SILENT_BEATS
    }
}

impl Node {
    /// The fence. Every message from a leader and every grant passes here, and none is obeyed once
    /// a later leader has been heard of.
    pub(super) fn passes_fence(&mut self, epoch: u64) -> bool {
        if epoch > self.epoch {
            self.epoch = epoch;
            self.order(Order::Epoch(epoch));
        }
        epoch == self.epoch
    }

    pub(super) fn meet_leader(&mut self, secret: [u8; 32]) {
        self.leader = Leader::Dialed { secret };
        self.register();
    }

    pub(super) fn register(&mut self) {
        let (Leader::Dialed { secret }, Launcher::Ready(enforcement)) =
            (&self.leader, &self.launcher)
        else {
            return;
        };
        let live = self.containers.values().filter(|container| container.exit().is_none());
        let hosted = self.apps.iter().filter(|(_, app)| app.standing == Standing::Hosted);
        let registration = NodeRegistration {
            node: Some(self.profile.address.clone()),
            rack: self.profile.rack.clone(),
            labels: self.profile.labels.clone(),
            capacity: Some(self.profile.capacity.clone()),
            enforcement: Some(enforcement.clone()),
            version: VERSION.to_owned(),
            epoch: self.epoch,
            grant_key: secret.to_vec(),
            containers: live.map(|container| container.grant.clone()).collect(),
            apps: hosted.map(|(app, _)| app.0).collect(),
        };
        self.effects.push_back(Effect::Report(NodeReport {
            register: Some(registration),
            ended: self.ends.iter().map(|(&id, exit)| container_end(id, exit)).collect(),
            health: self.health.clone(),
            ..NodeReport::default()
        }));
        self.leader = Leader::Registered(Box::new(Session {
            grants: Grants::new(secret),
            heartbeat: FIRST_HEARTBEAT,
            last_heard: self.uptime,
            last_beat: self.uptime,
            report: NodeReport::default(),
            usage: BTreeMap::new(),
        }));
    }

    pub(super) fn hang_up(&mut self, reason: String) {
        if self.leader.session().is_some() {
            self.leader = Leader::Absent;
            self.effects.push_back(Effect::HangUp(reason));
        }
    }

    pub(super) fn obey_leader(&mut self, orders: NodeOrders) {
        // Without a session, these were on their way when the node hung up.
        if self.leader.session().is_none() {
            return;
        }
        if !self.passes_fence(orders.epoch) {
            let (stale, seen) = (orders.epoch, self.epoch);
            return self
                .hang_up(format!("the leader of epoch {stale} was replaced in epoch {seen}"));
        }
        self.hear_leader(&orders);
        orders.start.into_iter().for_each(|start| self.start_master(start));
        orders.stop.into_iter().for_each(|stop| self.stop(stop));
        for container in orders.acknowledged.into_iter().map(ContainerId) {
            self.ends.remove(&container);
            self.forget_if_settled(container);
        }
        orders.ended_apps.into_iter().for_each(|app| self.end_app(AppId(app)));
    }

    fn hear_leader(&mut self, orders: &NodeOrders) {
        let Some(session) = self.leader.session() else { return };
        session.last_heard = self.uptime;
        session.grants.time_ms = session.grants.time_ms.max(orders.time_ms);
        if let Some(roster) = &orders.roster {
            self.profile.resourcemanagers.clone_from(&roster.resourcemanagers);
        }
        if let Some(welcome) = &orders.welcome {
            session.heartbeat = Duration::from_millis(welcome.heartbeat_ms.max(1));
            self.effects.push_back(Effect::Joined { epoch: orders.epoch });
        }
    }

    fn start_master(&mut self, start: StartMaster) {
        let Some(grant) = start.grant else { return };
        let (id, command) = (ContainerId(grant.container), start.command.unwrap_or_default());
        if !self.spend(id) {
            return;
        }
        match command.check() {
            Ok(()) => self.open(grant, command),
            Err(invalid) => {
                self.report_end(id, Exit::launch_failed(Exit::NOT_EXECUTABLE, invalid.0))
            }
        }
    }

    /// Uses a grant up. False if its container exists, or has existed.
    pub(super) fn spend(&mut self, id: ContainerId) -> bool {
        let fresh = self.leader.session().is_some_and(|session| session.grants.spend(id));
        fresh && !self.containers.contains_key(&id) && !self.ends.contains_key(&id)
    }

    pub(super) fn report_end(&mut self, id: ContainerId, exit: Exit) {
        if let Some(session) = self.leader.session() {
            session.usage.remove(&id.0);
            session.report.ended.push(container_end(id, &exit));
        }
        self.ends.insert(id, exit);
    }

    /// A change of problem is reported at once; mere figures wait for the heartbeat.
    pub(super) fn note_health(&mut self, health: NodeHealth) {
        let changed = self.health.as_ref().is_none_or(|last| last.problem != health.problem);
        if let Some(session) = self.leader.session().filter(|_| changed) {
            session.report.health = Some(health.clone());
        }
        self.health = Some(health);
    }

    pub(super) fn flush_report(&mut self) {
        let Some(session) = self.leader.session() else { return };
        if self.uptime >= session.given_up_at() {
            let silence = Span(self.uptime - session.last_heard);
            return self.hang_up(format!("the ResourceManager was silent for {silence}"));
        }
        let mut report = mem::take(&mut session.report);
        let beat = self.uptime >= session.next_beat();
        if beat {
            session.last_beat = self.uptime;
            report.health.clone_from(&self.health);
            let usage = mem::take(&mut session.usage).into_iter();
            report
                .usage
                .extend(usage.map(|(container, usage)| ContainerUsage { container, usage }));
        }
        if beat || report != NodeReport::default() {
            self.effects.push_back(Effect::Report(report));
        }
    }
}

fn container_end(id: ContainerId, exit: &Exit) -> ContainerEnd {
    ContainerEnd { container: id.0, exit: Some(exit.clone()) }
}
