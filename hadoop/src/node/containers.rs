//! ContainerManagementProtocol. Each call is one errand at the agent, which checks the grants.

use std::collections::BTreeMap;

use clew_agent::{Inside, node::Errand};
use clew_proto::{
    AppId,
    limits::require,
    v1::{
        AttemptClaim, Claims, ContainerOrders, ContainerUpdate, Exit, OpenContainer, exit::Cause,
    },
};
use prost::Message;
use tokio::sync::OnceCell;

use crate::{
    Ids, exits,
    fault::Fault,
    ipc::{Call, Service},
    launch, resources, tokens,
    wire::{
        ContainerId, ContainerIdentifier, ContainerState, ContainerStatus, Containers, Failure,
        Launch, Start, Started, Statuses, start,
    },
};

const CONTAINERS_PER_CALL: usize = 1000;

pub struct Gateway {
    ids: Ids,
    inside: Inside,
    services: BTreeMap<String, Vec<u8>>,
    secret: OnceCell<String>,
}

impl Service for Gateway {
    type Caller = AttemptClaim;

    async fn password(&self, identifier: &[u8], _: &Claims) -> Result<Vec<u8>, Fault> {
        let secret = self.secret.get_or_try_init(|| self.inside.secret()).await;
        let secret = secret.map_err(|status| Fault::not_ready(clew_net::describe(&status)))?;
        Ok(tokens::node_password(secret, identifier))
    }

    async fn admit(&self, claims: Claims) -> Result<AttemptClaim, Fault> {
        claims.attempt.ok_or_else(|| Fault::bad_token("a node takes only a master's token"))
    }

    async fn call(&self, &of: &AttemptClaim, call: Call) -> Result<Vec<u8>, Fault> {
        match call.method.as_str() {
            "startContainers" => call.answer(|it| self.start(of, it)).await,
            "stopContainers" => call.answer(|it| self.stop(of, it)).await,
            "getContainerStatuses" => call.answer(|it| self.statuses(of, it)).await,
            _ => Err(call.unknown()),
        }
    }
}

impl Gateway {
    pub fn new(ids: Ids, inside: Inside, services: BTreeMap<String, Vec<u8>>) -> Self {
        Self { ids, inside, services, secret: OnceCell::new() }
    }

    async fn start(&self, of: AttemptClaim, request: Start) -> Result<Started, Fault> {
        let mut answer = Started { services: self.services.clone(), ..Started::default() };
        let (mut orders, mut sent) = (ContainerOrders::default(), Vec::new());
        let mut fail = |id, fault: Fault| {
            answer.failed.push(Failure { container: Some(id), exception: Some(fault.into()) });
        };
        for start::One { context, token } in request.containers {
            let ContainerIdentifier { container, grant } =
                ContainerIdentifier::decode(token.unwrap_or_default().identifier())?;
            let id = container.unwrap_or_default();
            match launch::command(&Launch { context, container, ..Launch::default() }) {
                Ok(command) => {
                    orders.open.push(OpenContainer { grant, command: Some(command) });
                    sent.push(id);
                }
                Err(invalid) => fail(id, invalid.into()),
            }
        }
        let updates = self.errand(of, orders, &sent).await?;
        for id in sent {
            match updates.get(&id.id) {
                Some(ContainerUpdate { grant: Some(_), .. }) => answer.succeeded.push(id),
                refused => {
                    let why =
                        refused.and_then(|it| it.end.as_ref()).map(|exit| exit.detail.clone());
                    fail(id, Fault::refused(why.unwrap_or_else(|| "its grant is not good".into())));
                }
            }
        }
        Ok(answer)
    }

    /// One that the node does not have has ended, so it counts as stopped.
    async fn stop(&self, of: AttemptClaim, request: Containers) -> Result<Containers, Fault> {
        let stop = request.ids.iter().map(|id| id.id as u64).collect();
        self.errand(of, ContainerOrders { stop, ..ContainerOrders::default() }, &request.ids)
            .await?;
        Ok(request)
    }

    async fn statuses(&self, of: AttemptClaim, request: Containers) -> Result<Statuses, Fault> {
        let updates = self.errand(of, ContainerOrders::default(), &request.ids).await?;
        let forgotten = Exit::new(Cause::Unknown, "the ResourceManager knows how");
        let status = |id: ContainerId| match updates.get(&id.id) {
            Some(ContainerUpdate { end: None, grant: Some(grant), .. }) => ContainerStatus {
                id: Some(self.ids.container(grant.app, grant.attempt, grant.container)),
                state: ContainerState::Running.into(),
                size: resources::to_yarn(grant.resources.as_ref()),
                ..ContainerStatus::default()
            },
            ended => {
                exits::completed(id, ended.and_then(|it| it.end.as_ref()).unwrap_or(&forgotten))
            }
        };
        Ok(Statuses { statuses: request.ids.into_iter().map(status).collect() })
    }

    async fn errand(
        &self,
        of: AttemptClaim,
        orders: ContainerOrders,
        about: &[ContainerId],
    ) -> Result<BTreeMap<i64, ContainerUpdate>, Fault> {
        require(about.len() <= CONTAINERS_PER_CALL, || {
            format!("a call may name at most {CONTAINERS_PER_CALL} containers")
        })?;
        let about = about.iter().map(|id| clew_proto::ContainerId(id.id as u64)).collect();
        let errand = Errand { app: AppId(of.app), attempt: of.attempt, orders, about };
        match self.inside.errand(errand).await {
            Ok(updates) => Ok(updates.into_iter().map(|it| (it.container as i64, it)).collect()),
            Err(status) if clew_net::is_transient(&status) => {
                Err(Fault::not_ready(status.message()))
            }
            Err(status) => Err(status.into()),
        }
    }
}
