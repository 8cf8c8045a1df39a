//! Calls to whichever member of etcd answers.

use std::{cell::RefCell, time::Duration};

use clew_config::read;
use clew_net::root_cause;
use clew_proto::limits::Invalid;
use tokio::{sync::watch, time::timeout};
use tonic::{
    Code, Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use super::pb::{AuthenticateRequest, auth_client::AuthClient};
use crate::{Error, EtcdConfig, store::StoreError};

const CONNECT: Duration = Duration::from_secs(1);
/// For a call that needs etcd's members to agree.
pub const AGREE: Duration = Duration::from_secs(3);

pub type Link = InterceptedService<Channel, Headers>;

/// How to reach etcd, with the files that the config names read.
#[derive(Clone)]
pub struct Access {
    endpoints: Vec<Endpoint>,
    login: Option<AuthenticateRequest>,
}

/// One connection at a time. It stays with a member until that one fails.
pub struct Client {
    access: Access,
    /// Counts failures. The member in use is this one, modulo their number.
    turn: watch::Sender<usize>,
    link: RefCell<Option<Link>>,
}

#[derive(Clone)]
pub struct Headers {
    token: Option<MetadataValue<Ascii>>,
}

impl Access {
    pub fn new(config: &EtcdConfig) -> Result<Self, Error> {
        let mut tls = ClientTlsConfig::new().timeout(CONNECT);
        if let Some(ca) = &config.ca {
            tls = tls.ca_certificate(Certificate::from_pem(read(ca)?));
        }
        if let (Some(cert), Some(key)) = (&config.cert, &config.key) {
            tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?));
        }
        let endpoint = |url: &String| {
            let plain = Endpoint::from_shared(url.clone()).map(|to| to.connect_timeout(CONNECT));
            let secured = match config.ca {
                Some(_) => plain.and_then(|plain| plain.tls_config(tls.clone())),
                None => plain,
            };
            secured.map_err(|error| Invalid(format!("etcd at {url}: {}", root_cause(&error))))
        };
        let password = config.password_file.as_deref().map(read).transpose()?;
        let login = config.user.clone().zip(password).map(|(name, password)| AuthenticateRequest {
            name,
            password: password.trim_end_matches(['\r', '\n']).to_owned(),
        });
        Ok(Self {
            endpoints: config.endpoints.iter().map(endpoint).collect::<Result<_, _>>()?,
            login,
        })
    }
}

impl Client {
    pub fn new(access: &Access) -> Self {
        Self { access: access.clone(), turn: watch::Sender::new(0), link: RefCell::default() }
    }

    /// Makes `call` at each member in turn until one answers, so it must be safe to repeat.
    pub async fn call<T>(
        &self,
        patience: Duration,
        mut call: impl AsyncFnMut(Link) -> Result<T, Status>,
    ) -> Result<T, StoreError> {
        let mut problems = Vec::new();
        while problems.len() < self.access.endpoints.len() {
            let turn = *self.turn.borrow();
            let endpoint = &self.access.endpoints[turn % self.access.endpoints.len()];
            let old = self.link.borrow().clone();
            let reused = old.is_some();
            let attempt = async {
                let link = match old {
                    Some(link) => link,
                    None => self.connect(endpoint, turn).await?,
                };
                within(patience, call(link)).await
            };
            let status = match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            let problem = format!("etcd at {}: {}", endpoint.uri(), clew_net::describe(&status));
            match status.code() {
                // Every member would say the same.
                Code::ResourceExhausted if status.message().contains("space") => {
                    return Err(StoreError(format!(
                        "{problem}; raise its quota or run `etcdctl defrag`, then run `etcdctl \
                         alarm disarm`"
                    )));
                }
                Code::OutOfRange | Code::NotFound => return Err(StoreError(problem)),
                // The connection or its token may only have been stale.
                code if reused && code != Code::DeadlineExceeded => drop(self.link.take()),
                _ => {
                    problems.push(problem);
                    self.leave(turn);
                }
            }
        }
        problems.sort();
        Err(StoreError(problems.join("; ")))
    }

    /// Completes when the client gives up the member that it uses now.
    pub fn moved(&self) -> impl Future<Output = ()> + use<> {
        let mut turn = self.turn.subscribe();
        async move { drop(turn.changed().await) }
    }

    fn leave(&self, turn: usize) {
        if *self.turn.borrow() == turn {
            self.link.take();
            self.turn.send_replace(turn + 1);
        }
    }

    async fn connect(&self, endpoint: &Endpoint, turn: usize) -> Result<Link, Status> {
        let channel = endpoint.connect().await;
        let channel =
            channel.map_err(|error| Status::unavailable(root_cause(&error).to_string()))?;
        let mut token = None;
        if let Some(login) = &self.access.login {
            let mut auth = AuthClient::new(channel.clone());
            let granted = within(AGREE, auth.authenticate(login.clone())).await?.into_inner().token;
            let garbled = |_| Status::unauthenticated("its token cannot be sent in a header");
            token
                .insert(granted.parse::<MetadataValue<Ascii>>().map_err(garbled)?)
                .set_sensitive(true);
        }
        let link = InterceptedService::new(channel, Headers { token });
        if *self.turn.borrow() == turn {
            self.link.replace(Some(link.clone()));
        }
        Ok(link)
    }
}

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        // A member that is cut off from the others then fails calls and ends watches, and does not
        // leave them hanging.
        request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        Ok(request)
    }
}

async fn within<T>(
    patience: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(patience, call).await.map_err(|_| Status::deadline_exceeded("it does not answer"))?
}
