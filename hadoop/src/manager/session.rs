//! What a master has been told and is yet to be, without sockets or a clock. The leader pushes
//! news, and a YARN master polls for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use clew_proto::v1::{
    AttemptClaim, Checkpoint, Claims, ContainerEnd, Grant, MasterNews, MasterReport, NodeStatus,
    SignedGrant,
};
use prost::Message;

use super::{
    asks::{Asks, Key},
    directory::Nodes,
    reports,
};
use crate::{
    Ids, exits,
    fault::Fault,
    resources::{self, Sizing},
    tokens,
    wire::{
        self, AboutContainer, Allocate, Allocated, Held, NodeToken, Preemption, Priority,
        preemption,
    },
};

const FORMAT: u32 = 1;
/// As many fit in a checkpoint. The ends of later ones can be lost in a failover.
const SAVED_CONTAINERS: usize = 150_000;

pub struct Session {
    ids: Ids,
    /// Those of the master's token.
    claims: Claims,
    of: AttemptClaim,
    /// The nodes for which the master has a token.
    introduced: BTreeSet<String>,
    asks: Asks,
    /// The containers whose ends the master has not acknowledged, each with its attempt. They are
    /// checkpointed, since a YARN master that registers again does not say what it holds.
    held: BTreeMap<u64, u32>,
    saving: Saving,
    released: BTreeSet<u64>,
    /// The ends in the last response.
    told: Vec<u64>,
    /// The rest are not told yet.
    grants: Vec<(Grant, SignedGrant)>,
    inherited: Vec<Grant>,
    completed: Vec<wire::ContainerStatus>,
    preempting: BTreeSet<u64>,
    lost_nodes: Vec<String>,
    refusal: Option<String>,
    pub finished: bool,
}

#[derive(Default)]
struct Saving {
    serial: u64,
    in_flight: bool,
    stale: bool,
}

/// What an earlier session of this attempt held.
pub fn recall(checkpoint: &[u8], attempt: u32) -> BTreeMap<u64, u32> {
    let held =
        Held::decode(checkpoint).ok().filter(|it| (it.format, it.attempt) == (FORMAT, attempt));
    let Held { steps, attempts, .. } = held.unwrap_or_default();
    let ids = steps.into_iter().scan(0_u64, |id, step| {
        *id = id.wrapping_add(step);
        Some(*id)
    });
    ids.zip(attempts).collect()
}

impl Session {
    /// `serial` is that of the attempt's last checkpoint.
    pub fn new(ids: Ids, claims: Claims, held: BTreeMap<u64, u32>, serial: u64) -> Self {
        Self {
            ids,
            of: claims.attempt.unwrap_or_default(),
            claims,
            introduced: BTreeSet::new(),
            asks: Asks::default(),
            held,
            saving: Saving { serial, ..Saving::default() },
            released: BTreeSet::new(),
            told: Vec::new(),
            grants: Vec::new(),
            inherited: Vec::new(),
            completed: Vec::new(),
            preempting: BTreeSet::new(),
            lost_nodes: Vec::new(),
            refusal: None,
            finished: false,
        }
    }

    pub fn hear(&mut self, news: MasterNews) {
        for signed in news.grants {
            let Ok(grant) = Grant::decode(signed.grant.as_slice()) else { continue };
            self.hold(&grant);
            self.grants.push((grant, signed));
        }
        for grant in news.found {
            self.hold(&grant);
            self.inherited.extend(Some(grant).filter(|it| it.attempt < self.of.attempt));
        }
        self.preempting.extend(news.preempting.iter().map(|notice| notice.container));
        for ContainerEnd { container, exit } in news.ended {
            self.preempting.remove(&container);
            let id = self.id(container);
            self.completed.push(match self.released.remove(&container) {
                true => exits::released(id),
                false => exits::completed(id, &exit.unwrap_or_default()),
            });
        }
        // One that comes back may have been enrolled anew, with another secret.
        self.introduced.retain(|node| !news.lost_nodes.contains(node));
        self.lost_nodes.extend(news.lost_nodes);
        self.refusal = news.refused.into_iter().map(|it| it.reason).next().or(self.refusal.take());
        self.saving.in_flight &= news.checkpointed.is_none_or(|it| it < self.saving.serial);
        self.finished |= news.finished;
    }

    /// Takes in a request, which also acknowledges the last response.
    pub fn ask(
        &mut self,
        request: &Allocate,
        sizing: &Sizing,
        nodes: &Nodes,
    ) -> Result<MasterReport, Fault> {
        if let Some(reason) = self.refusal.take() {
            return Err(Fault::yarn("InvalidResourceRequest", reason));
        }
        let asks = self.asks.update(request, sizing, nodes)?;
        for container in mem::take(&mut self.told) {
            self.saving.stale |= self.held.remove(&container).is_some();
        }
        let ending: BTreeSet<_> = self.completed.iter().filter_map(|it| Some(it.id?.id)).collect();
        let mut release = Vec::new();
        for &id in request.release.iter().filter(|id| !ending.contains(&id.id)) {
            if !self.held.contains_key(&(id.id as u64)) {
                // A master repeats a release until it hears of the end.
                self.completed.push(exits::released(id));
            } else if self.released.insert(id.id as u64) {
                release.push(id.id as u64);
            }
        }
        Ok(MasterReport { asks, release, ..MasterReport::default() })
    }

    /// Whether containers are asked for, and none has come.
    pub fn expects_grants(&self) -> bool {
        self.asks.outstanding > 0 && self.grants.is_empty() && self.refusal.is_none()
    }

    /// The nodes that the next response names.
    pub fn nodes(&self) -> Vec<String> {
        let grants = self.grants.iter().map(|(grant, _)| grant).chain(&self.inherited);
        grants.filter_map(|grant| Some(grant.node.as_ref()?.name.clone())).collect()
    }

    /// The containers of earlier attempts that are new to the master, and its tokens for them.
    pub fn bequeath(&mut self, nodes: &Nodes) -> Allocated {
        let mut response = Allocated::default();
        for grant in Vec::from_iter(self.inherited.extract_if(.., |it| place(nodes, it).is_some()))
        {
            let (node, status) = place(nodes, &grant).expect("it was just found");
            response.node_tokens.extend(self.introduce(node, &status.name, nodes));
            response.inherited.push(self.container(
                &grant,
                SignedGrant::default(),
                node,
                Key::default(),
            ));
        }
        response
    }

    /// All that is new. A grant on a node that is not among `nodes` yet waits for the next.
    pub fn respond(&mut self, nodes: &Nodes) -> Allocated {
        let mut response =
            Allocated { completed: mem::take(&mut self.completed), ..self.bequeath(nodes) };
        self.told.extend(response.completed.iter().filter_map(|it| Some(it.id?.id as u64)));
        for (grant, signed) in
            Vec::from_iter(self.grants.extract_if(.., |it| place(nodes, &it.0).is_some()))
        {
            let (node, status) = place(nodes, &grant).expect("it was just found");
            response.node_tokens.extend(self.introduce(node, &status.name, nodes));
            let key = self.asks.deliver(grant.ask, [&node.host, &status.name]);
            response.granted.push(self.container(&grant, signed, node, key));
        }
        for (node, status) in self.lost_nodes.drain(..).filter_map(|name| nodes.by_name.get(&name))
        {
            let state = wire::NodeState::Lost.into();
            response.updated_nodes.push(wire::NodeReport { state, ..reports::node(node, status) });
        }
        let about = |&container| AboutContainer { container: Some(self.id(container)) };
        let containers: Vec<_> = self.preempting.iter().map(about).collect();
        self.preempting.clear();
        response.preemption = (!containers.is_empty()).then(|| Preemption {
            certain: Some(preemption::Certain { containers }),
            negotiable: Some(wire::Nothing {}),
        });
        response
    }

    /// One at a time, and only if something has changed.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        if self.saving.in_flight || !mem::take(&mut self.saving.stale) {
            return None;
        }
        (self.saving.serial, self.saving.in_flight) = (self.saving.serial + 1, true);
        let mut last = 0;
        let step = |(&id, &attempt)| (id - mem::replace(&mut last, id), attempt);
        let (steps, attempts): (Vec<u64>, Vec<u32>) =
            self.held.iter().take(SAVED_CONTAINERS).map(step).unzip();
        let data =
            Held { format: FORMAT, attempt: self.of.attempt, steps, attempts }.encode_to_vec();
        Some(Checkpoint { serial: self.saving.serial, data })
    }

    fn introduce(&mut self, node: &wire::NodeId, name: &str, nodes: &Nodes) -> Option<NodeToken> {
        let secret = self.introduced.insert(name.to_owned()).then(|| nodes.secret(name))??;
        let attempt = self.ids.attempt(self.of.app, self.of.attempt);
        let token = tokens::for_node(attempt, node, &self.claims, &secret);
        Some(NodeToken { node: Some(node.clone()), token: Some(token) })
    }

    fn hold(&mut self, grant: &Grant) {
        self.saving.stale |= self.held.insert(grant.container, grant.attempt).is_none();
    }

    fn id(&self, container: u64) -> wire::ContainerId {
        let attempt = self.held.get(&container).copied().unwrap_or(self.of.attempt);
        self.ids.container(self.of.app, attempt, container)
    }

    fn container(
        &self,
        grant: &Grant,
        signed: SignedGrant,
        node: &wire::NodeId,
        key: Key,
    ) -> wire::Container {
        let id = self.id(grant.container);
        wire::Container {
            id: Some(id),
            node: Some(node.clone()),
            http_address: node.to_string(),
            size: resources::to_yarn(grant.resources.as_ref()),
            priority: Some(Priority { value: key.priority }),
            token: Some(tokens::for_container(id, node, signed)),
            request_id: Some(key.request_id),
        }
    }
}

fn place<'a>(nodes: &'a Nodes, grant: &Grant) -> Option<&'a (wire::NodeId, NodeStatus)> {
    nodes.by_name.get(&grant.node.as_ref()?.name)
}

#[cfg(test)]
mod tests {
    use clew_proto::v1::{Exit, Resources, exit::Cause};

    use super::*;

    fn claims() -> Claims {
        Claims { attempt: Some(AttemptClaim { app: 1, attempt: 2 }), ..Claims::default() }
    }

    fn ask(session: &mut Session, request: Allocate) -> MasterReport {
        let sizing = Sizing { step_mib: 1, maximum: Resources::default() };
        session.ask(&request, &sizing, &Nodes::default()).unwrap()
    }

    fn ended(container: u64, cause: Cause) -> MasterNews {
        let ended = vec![ContainerEnd { container, exit: Some(Exit::new(cause, "")) }];
        MasterNews { ended, ..MasterNews::default() }
    }

    fn statuses(session: &mut Session) -> Vec<i32> {
        session.respond(&Nodes::default()).completed.iter().map(|it| it.exit_status()).collect()
    }

    #[test]
    fn a_container_is_checkpointed_until_its_end_is_acknowledged() {
        let mut session = Session::new(Ids { cluster: 1 }, claims(), BTreeMap::new(), 0);
        let found = [(7, 1), (1 << 40, 2)].map(|(container, attempt)| Grant {
            container,
            attempt,
            ..Grant::default()
        });
        session.hear(MasterNews { found: found.into(), ..MasterNews::default() });
        let first = session.checkpoint().unwrap();
        assert_eq!(recall(&first.data, 2), [(7, 1), (1 << 40, 2)].into());
        assert_eq!(recall(&first.data, 3), [].into());

        session
            .hear(MasterNews { checkpointed: Some(first.serial), ..ended(7, Cause::OutOfMemory) });
        assert_eq!((statuses(&mut session), session.checkpoint()), (vec![-104], None));
        ask(&mut session, Allocate::default());
        assert_eq!(recall(&session.checkpoint().unwrap().data, 2), [(1 << 40, 2)].into());
    }

    #[test]
    fn every_release_is_answered_once_even_of_a_container_that_is_gone() {
        let ids = Ids { cluster: 1 };
        let mut session = Session::new(ids, claims(), [(7, 2)].into(), 0);
        let release = |all: &[u64]| Allocate {
            release: all.iter().map(|&id| ids.container(1, 2, id)).collect(),
            ..Allocate::default()
        };
        assert_eq!(ask(&mut session, release(&[7, 8])).release, [7]);
        assert_eq!(statuses(&mut session), [-100]);
        session.hear(ended(7, Cause::Cancelled));
        assert!(ask(&mut session, release(&[7])).release.is_empty());
        assert_eq!(statuses(&mut session), [-100]);
    }
}
