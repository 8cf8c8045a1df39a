//! The service at which tasks and the client reach the master.
//!
//! A master has no certificate of the cluster's. It makes a CA of its own, and hands that out over
//! the cluster's connections: to tasks in their environment, and to the app's owner in its status.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use clew_net::{Authority, Credentials, Dialer, Link, Origin, TokenVerifier};
use clew_proto::{
    Now,
    v1::{Claims, Contact, Empty, Progress},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, service::Routes};

use super::Coordinator;
use crate::{
    MASTER_ROLE, lock,
    proto::{
        Run, RunReport, Work,
        coordination_client::CoordinationClient,
        coordination_server::{Coordination, CoordinationServer},
    },
};

/// Whom the master's tokens name.
const TASK: &str = "task";
const CLIENT: &str = "client";
const CONNECTIONS: usize = 2 * super::backlog::CONTAINERS as usize;

/// The service before it serves: its port, its keys, and how callers are to reach it.
pub struct Desk {
    listener: TcpListener,
    credentials: Credentials,
    pub for_tasks: Contact,
    pub for_client: Contact,
}

struct Service {
    tokens: TokenVerifier,
    core: Arc<Mutex<Coordinator>>,
}

impl Desk {
    /// On any free port, where the node's agent is reached.
    pub async fn open() -> Result<Self> {
        let agent = env::var(clew_proto::env::NODE_ADDRESS)?;
        let host = clew_proto::host_of(&agent);
        // A host's own name may stand for loopback on that host alone.
        let ip = agent.parse().map_or(Ipv4Addr::UNSPECIFIED.into(), |it: SocketAddr| it.ip());
        let listener = TcpListener::bind((ip, 0)).await?;
        // Each task takes a descriptor.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

        let (authority, keys) = (Authority::generate()?, tempfile::tempdir()?);
        authority.issue(MASTER_ROLE, keys.path())?;
        let address = format!("{host}:{}", listener.local_addr()?.port());
        let [for_tasks, for_client] = [TASK, CLIENT].map(|user| Contact {
            address: address.clone(),
            ca: authority.certificate(),
            token: authority
                .token_signer()
                .sign(&Claims { user: user.into(), ..Claims::default() }),
        });
        Ok(Self { listener, credentials: Credentials::load(keys.path())?, for_tasks, for_client })
    }

    pub async fn serve(self, core: Arc<Mutex<Coordinator>>) -> Result<()> {
        let service = Service { tokens: self.credentials.tokens.at_node(), core };
        let routes = Routes::new(CoordinationServer::new(service));
        Ok(clew_net::serve(self.listener, &self.credentials, routes).await?)
    }
}

impl Service {
    fn admit<T>(
        &self,
        call: &Request<T>,
        who: &str,
    ) -> Result<MutexGuard<'_, Coordinator>, Status> {
        if self.tokens.user(call.metadata())?.name != who {
            return Err(Status::permission_denied(format!("this call is for a {who}")));
        }
        Origin::of(call).claim(who, CONNECTIONS).map(|()| lock(&self.core))
    }
}

#[tonic::async_trait]
impl Coordination for Service {
    async fn get_work(&self, call: Request<Run>) -> Result<Response<Work>, Status> {
        self.admit(&call, TASK)?.work_for(*call.get_ref()).map(Response::new).ok_or_else(given_up)
    }

    async fn report(&self, call: Request<RunReport>) -> Result<Response<Empty>, Status> {
        let heard = self.admit(&call, TASK)?.hear(Now::real().uptime, call.into_inner());
        heard.then_some(Response::new(Empty {})).ok_or_else(given_up)
    }

    async fn get_progress(&self, call: Request<Empty>) -> Result<Response<Progress>, Status> {
        Ok(Response::new(self.admit(&call, CLIENT)?.progress()))
    }
}

fn given_up() -> Status {
    Status::not_found("it has given this run up")
}

pub async fn call(contact: &Contact) -> Result<CoordinationClient<Link>, Status> {
    let dialer = Dialer::with_token(&contact.ca, &contact.token)?;
    Ok(CoordinationClient::new(dialer.connect(&contact.address, MASTER_ROLE).await?))
}

/// Asks a job's master how far it has come, which it knows sooner than the ResourceManager does.
pub async fn progress(contact: &Contact) -> Result<Progress, Status> {
    Ok(call(contact).await?.get_progress(Empty {}).await?.into_inner())
}
