//! What a master has been told and is yet to be, without sockets or a clock. The leader pushes
//! news, and a YARN master polls for it.

use std::{collections::BTreeSet, mem};

use clew_proto::v1::{
    AttemptClaim, Checkpoint, Claims, ContainerEnd, Grant, MasterNews, MasterReport, NodeStatus,
    SignedGrant,
};
use prost::Message;

use super::{
    asks::{Asks, Key},
    directory::Nodes,
    holdings::Holdings,
    reports,
};
use crate::{
    Ids, exits,
    fault::Fault,
    resources::{self, Sizing},
    tokens,
    wire::{
        self, AboutContainer, Allocate, Allocated, NodeToken, Preemption, Priority, preemption,
    },
};

pub struct Session {
    ids: Ids,
    /// Those of the master's token.
    claims: Claims,
    of: AttemptClaim,
    /// The nodes for which the master has a token.
    introduced: BTreeSet<String>,
    asks: Asks,
    pub held: Holdings,
    /// Given back by the master. The leader is yet to say that they have ended.
    released: BTreeSet<u64>,
    /// What the last response said, which the next request acknowledges.
    told: Vec<Told>,
    // These five wait for the next response.
    grants: Vec<(Grant, SignedGrant)>,
    inherited: Vec<Grant>,
    completed: Vec<wire::ContainerStatus>,
    preempting: BTreeSet<u64>,
    lost_nodes: Vec<String>,
    /// The leader has stored the app's outcome.
    pub finished: bool,
}

/// News of a container.
enum Told {
    Ended(u64),
    Inherited(u64),
}

impl Session {
    /// `held` is what an earlier session of this attempt left, whose ends are told again.
    pub fn new(ids: Ids, claims: Claims, held: Holdings) -> Self {
        let mut session = Self {
            ids,
            of: claims.attempt.unwrap_or_default(),
            claims,
            introduced: BTreeSet::new(),
            asks: Asks::default(),
            held,
            released: BTreeSet::new(),
            told: Vec::new(),
            grants: Vec::new(),
            inherited: Vec::new(),
            completed: Vec::new(),
            preempting: BTreeSet::new(),
            lost_nodes: Vec::new(),
            finished: false,
        };
        let missed =
            session.held.ended().map(|(id, status)| exits::recalled(session.id(id), status));
        session.completed = missed.collect();
        session
    }

    /// Takes in the leader's news.
    pub fn hear(&mut self, news: MasterNews) {
        for signed in news.grants {
            let Ok(grant) = Grant::decode(signed.grant.as_slice()) else { continue };
            self.held.add(grant.container, grant.attempt, true);
            self.grants.push((grant, signed));
        }
        for grant in news.found {
            self.held.add(grant.container, grant.attempt, grant.attempt == self.of.attempt);
            self.inherited.extend(Some(grant).filter(|it| it.attempt < self.of.attempt));
        }
        self.preempting.extend(news.preempting.iter().map(|notice| notice.container));
        for ContainerEnd { container, exit } in news.ended {
            self.preempting.remove(&container);
            let id = self.id(container);
            let status = match self.released.remove(&container) {
                true => exits::released(id),
                false => exits::completed(id, &exit.unwrap_or_default()),
            };
            self.held.end(container, status.exit_status());
            self.completed.push(status);
        }
        // One that comes back may have been enrolled anew, with another secret.
        self.introduced.retain(|node| !news.lost_nodes.contains(node));
        self.lost_nodes.extend(news.lost_nodes);
        news.refused.into_iter().for_each(|refusal| self.asks.refuse(refusal));
        news.checkpointed.into_iter().for_each(|serial| self.held.stored(serial));
        self.finished |= news.finished;
    }

    /// Takes in a request, which also acknowledges the last response.
    pub fn ask(
        &mut self,
        request: &Allocate,
        sizing: &Sizing,
        nodes: &Nodes,
    ) -> Result<MasterReport, Fault> {
        let asks = self.asks.update(request, sizing, nodes)?;
        for told in self.told.drain(..) {
            match told {
                Told::Ended(container) => self.held.forget(container),
                Told::Inherited(container) => self.held.mark_known(container),
            }
        }
        let ending: BTreeSet<_> = self.completed.iter().filter_map(|it| Some(it.id?.id)).collect();
        let mut release = Vec::new();
        for &id in request.release.iter().filter(|id| !ending.contains(&id.id)) {
            if self.held.get(id.id as u64).is_none() {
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
        self.asks.outstanding > 0 && self.grants.is_empty()
    }

    /// The nodes that the next response names.
    pub fn nodes(&self) -> Vec<String> {
        let grants = self.grants.iter().map(|(grant, _)| grant).chain(&self.inherited);
        grants.filter_map(|grant| Some(grant.node.as_ref()?.name.clone())).collect()
    }

    /// The containers of earlier attempts that are new to the master, and its tokens for them.
    pub fn bequeath(&mut self, nodes: &Nodes) -> Allocated {
        let mut response = Allocated::default();
        for grant in mem::take(&mut self.inherited) {
            let Some((node, _)) = self.introduce(&grant, nodes, &mut response) else {
                self.inherited.push(grant);
                continue;
            };
            self.told.push(Told::Inherited(grant.container));
            // It runs already, so it needs no signature and answers no ask.
            let container = self.container(&grant, SignedGrant::default(), node, Key::default());
            response.inherited.push(container);
        }
        response
    }

    /// All that is new. A grant on a node that is not among `nodes` yet waits for the next response.
    pub fn respond(&mut self, nodes: &Nodes) -> Allocated {
        let mut response =
            Allocated { completed: mem::take(&mut self.completed), ..self.bequeath(nodes) };
        let ended = response.completed.iter().filter_map(|status| status.id);
        self.told.extend(ended.map(|id| Told::Ended(id.id as u64)));
        for (grant, signed) in mem::take(&mut self.grants) {
            let Some((node, status)) = self.introduce(&grant, nodes, &mut response) else {
                self.grants.push((grant, signed));
                continue;
            };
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
        response.preemption = (!containers.is_empty()).then_some(Preemption {
            certain: Some(preemption::Certain { containers }),
            negotiable: Some(wire::Nothing {}),
        });
        response
    }

    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        self.held.checkpoint(self.of.attempt)
    }

    /// Finds the node of a grant. If the master has no token for it, `response` gets one.
    fn introduce<'a>(
        &mut self,
        grant: &Grant,
        nodes: &'a Nodes,
        response: &mut Allocated,
    ) -> Option<&'a (wire::NodeId, NodeStatus)> {
        let found @ (node, status) = nodes.by_name.get(&grant.node.as_ref()?.name)?;
        if self.introduced.insert(status.name.clone())
            && let Some(secret) = nodes.secret(&status.name)
        {
            let attempt = self.ids.attempt(self.of.app, self.of.attempt);
            let token = tokens::for_node(attempt, node, &self.claims, &secret);
            response.node_tokens.push(NodeToken { node: Some(node.clone()), token: Some(token) });
        }
        Some(found)
    }

    fn id(&self, container: u64) -> wire::ContainerId {
        let attempt = self.held.get(container).map_or(self.of.attempt, |held| held.attempt);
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

    fn found(all: &[(u64, u32)]) -> MasterNews {
        let grant = |&(container, attempt)| Grant { container, attempt, ..Grant::default() };
        MasterNews { found: all.iter().map(grant).collect(), ..MasterNews::default() }
    }

    /// The session that follows a failover.
    fn next(session: &mut Session) -> Session {
        let Checkpoint { serial, data } = session.checkpoint().unwrap();
        session.hear(MasterNews { checkpointed: Some(serial), ..MasterNews::default() });
        assert!(Holdings::recall(&data, 3).running().is_empty());
        Session::new(session.ids, claims(), Holdings::recall(&data, 2))
    }

    #[test]
    fn an_end_outlasts_failovers_until_it_is_acknowledged() {
        let mut session = Session::new(Ids { cluster: 1 }, claims(), Holdings::default());
        // The master has not been given the third, which an earlier attempt left.
        session.hear(found(&[(7, 2), (1 << 40, 2), (5, 1)]));
        assert_eq!(next(&mut session).held.running(), [7, 1 << 40]);

        session.hear(ended(7, Cause::OutOfMemory));
        assert_eq!(statuses(&mut session), [-104]);
        let mut successor = next(&mut session);
        assert_eq!(
            (statuses(&mut successor), successor.held.running()),
            (vec![-104], vec![1 << 40])
        );
        ask(&mut session, Allocate::default());
        assert!(statuses(&mut next(&mut session)).is_empty());
    }

    #[test]
    fn a_container_is_told_once_and_only_when_its_node_is_listed() {
        let mut session = Session::new(Ids { cluster: 1 }, claims(), Holdings::default());
        let grant = |container, attempt| {
            let mut grant = Grant { container, attempt, ..Grant::default() };
            grant.node.get_or_insert_default().name = "a".into();
            grant
        };
        let signed = SignedGrant { grant: grant(7, 2).encode_to_vec(), ..SignedGrant::default() };
        let (grants, found) = (vec![signed], vec![grant(5, 1)]);
        session.hear(MasterNews { grants, found, ..MasterNews::default() });
        let listed = Nodes::new(vec![NodeStatus {
            name: "a".into(),
            address: "host:1".into(),
            labels: [(crate::node::LABEL.into(), "8041".into())].into(),
            ..NodeStatus::default()
        }]);
        let mut told = |nodes: &Nodes| {
            let Allocated { granted, inherited, .. } = session.respond(nodes);
            let name =
                |it: wire::Container| format!("{} at {}", it.id.unwrap().id, it.http_address);
            [granted, inherited].map(|list| list.into_iter().map(name).collect::<String>())
        };
        assert_eq!(told(&Nodes::default()), ["", ""]);
        assert_eq!(told(&listed), ["7 at host:8041", "5 at host:8041"]);
        assert_eq!(told(&listed), ["", ""]);

        assert_eq!(session.held.running(), [7]);
        ask(&mut session, Allocate::default());
        assert_eq!(session.held.running(), [5, 7]);
    }

    #[test]
    fn every_release_is_answered_once_even_of_a_container_that_is_gone() {
        let ids = Ids { cluster: 1 };
        let mut session = Session::new(ids, claims(), Holdings::default());
        session.hear(found(&[(7, 2)]));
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
