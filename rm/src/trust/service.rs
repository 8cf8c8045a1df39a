//! The `Trust` service.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use clew_net::{
    Authority, Credentials, JoinToken, PublicKey, Role, TokenSigner, UserCaller, ticket_secret,
};
use clew_proto::{
    Now, Span,
    limits::{check_user_name, require, require_size},
    v1::{trust_server::Trust, *},
};
use prost::Message;
use tonic::{Request, Response, Status};

use super::{
    Gate, WEB_SESSION, WebConfig, new_token, sign_token,
    web::{CODE_LIFE, Codes, session_claims},
};
use crate::{Config, Error, lock, shell::Handle};

/// With them a token still fits in the 16 KiB that a request's headers may take.
const HOST_USER_BYTES: usize = 8 << 10;
const TICKET_LIFE: Duration = Duration::from_hours(30 * 24);
/// In base64, a ticket's claims must fit in the 4 KiB of a SASL response.
const TICKET_BYTES: usize = 2 << 10;

type Answer<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct TrustService {
    gate: Gate,
    core: Handle,
    address: String,
    config: Arc<Config>,
    authority: Arc<Authority>,
    signer: Arc<TokenSigner>,
    codes: Arc<Mutex<Codes>>,
}

impl TrustService {
    pub fn new(config: &Config, address: &str, gate: Gate, core: Handle) -> Result<Self, Error> {
        let authority = Arc::new(Authority::load(&config.credentials)?);
        let (signer, address) = (Arc::new(authority.token_signer()), address.to_owned());
        let (config, codes) = (Arc::new(config.clone()), Arc::default());
        Ok(Self { gate, core, address, config, authority, signer, codes })
    }

    /// Renews this ResourceManager's own certificate, for as long as it is polled.
    pub async fn renew(&self, own: &Credentials) -> ! {
        let certify = || async {
            let key = own.public_key().map_err(|error| Status::internal(error.to_string()))?;
            Ok(self.certify(Role::ResourceManager, 0, &key)?.certificate)
        };
        own.keep_renewed(|| self.config.access.renew_after(), certify).await
    }

    fn certify(
        &self,
        role: Role<'_>,
        generation: u32,
        key: &PublicKey,
    ) -> Result<CredentialFiles, Status> {
        let files =
            self.authority.certify(role, generation, key, self.config.access.certificate_life);
        files.map_err(|error| Status::internal(error.to_string()))
    }

    fn web(&self) -> Result<&WebConfig, Status> {
        self.config.web.as_ref().ok_or_else(|| {
            Status::failed_precondition(format!(
                "the ResourceManager at {} serves no web UI; an admin can set `web.listen` in its config",
                self.address
            ))
        })
    }

    async fn is_registered(&self, name: String) -> Result<bool, Status> {
        self.core.query(move |core| Ok(core.node_status(&name).is_ok())).await
    }

    async fn admit(self, token: String, host: Enrolment) -> Result<Enrolled, Status> {
        let (term, key) = (self.gate.term().await?, PublicKey::parse(&host.public_key)?);
        let manager_key = match host.resourcemanager.as_str() {
            "" => None,
            // The host of a lone ResourceManager may enrol again.
            address if self.config.etcd.is_some() || address == self.address => {
                Some(PublicKey::parse(&host.resourcemanager_key)?)
            }
            _ => {
                return Err(Status::failed_precondition(
                    "the cluster keeps its store on one host, so it cannot have a second \
                     ResourceManager; that needs etcd",
                ));
            }
        };
        let registered = self.is_registered(host.name.clone()).await?;
        let privileged = self.config.access.named_hosts().any(|name| *name == host.name);
        let member =
            term.decide(move |book| book.enrol(&token, &host, registered, privileged)).await?;
        let manager = manager_key.map(|key| self.certify(Role::ResourceManager, 0, &key));
        Ok(Enrolled {
            node: Some(self.certify(Role::Node(&member.name), member.generation, &key)?),
            resourcemanagers: self.gate.term().await?.roster.resourcemanagers.clone(),
            shared_config: manager.iter().map(|_| self.config.shared_tables()).collect(),
            resourcemanager: manager.transpose()?,
        })
    }

    async fn ticket(self, user: UserCaller, life: Duration) -> Result<Ticket, Status> {
        require(!life.is_zero() && life <= TICKET_LIFE, || {
            format!("a ticket lasts for at most {}", Span(TICKET_LIFE))
        })?;
        let hadoop = self.config.hadoop.as_ref().ok_or_else(|| {
            Status::failed_precondition(
                "this cluster's Hadoop ports are closed; an admin opens them with [hadoop] in the \
                 daemons' configs, and `clew dev` with --hadoop",
            )
        })?;
        // Never an admin's, whatever the token is.
        let UserCaller { name: user, token: id, voucher, expires_ms, admin: _ } = user;
        let token = Claims { user, id, voucher, expires_ms, ..Claims::default() };
        let mut claims = session_claims(Now::real(), life, token);
        let mut groups_left_out = 0;
        while claims.encoded_len() > TICKET_BYTES
            && claims.voucher.as_mut().and_then(|voucher| voucher.groups.pop()).is_some()
        {
            groups_left_out += 1;
        }
        Ok(Ticket {
            secret: ticket_secret(&self.signer.sign(&claims)),
            claims: Some(claims),
            groups_left_out,
            gateways: hadoop.gateways(&self.gate.term().await?.roster.resourcemanagers),
        })
    }

    async fn issue(self, request: TokenRequest, by: String) -> Result<IssuedToken, Status> {
        let (term, ca) = (self.gate.term().await?, self.authority.certificate());
        let status = new_token(request, &by, Now::real().unix_ms)?;
        let status = term.decide(|book| book.issue(status)).await?;
        let mut token = sign_token(&status, &self.signer);
        if matches!(status.kind(), token_status::Kind::Node | token_status::Kind::Resourcemanager) {
            token = JoinToken::new(&ca, token)?.to_string();
        }
        // The leader first, as the others may be down.
        let mut resourcemanagers = term.roster.resourcemanagers.clone();
        resourcemanagers.sort_by_key(|address| *address != self.address);
        Ok(IssuedToken { status: Some(status), token, ca, resourcemanagers })
    }
}

#[tonic::async_trait]
impl Trust for TrustService {
    async fn enrol(&self, call: Request<Enrolment>) -> Answer<Enrolled> {
        let mut visit = self.gate.visit(&call, "enrol a host");
        let (token, host) = (visit.joiner().await?, call.into_inner());
        self.gate.term().await?;
        let object = match host.resourcemanager.as_str() {
            "" => format!("node {}", host.name),
            address => format!("node {} and the ResourceManager {address}", host.name),
        };
        visit.change(self.clone().admit(token, host), |_| object).await.map(Response::new)
    }

    async fn renew_certificate(&self, call: Request<Empty>) -> Answer<CertificatePem> {
        let node = self.gate.visit(&call, "renew a certificate").node().await?;
        let files = self.certify(Role::Node(&node.name), node.generation, &node.key)?;
        Ok(Response::new(CertificatePem { pem: files.certificate }))
    }

    async fn vouch(&self, call: Request<HostUser>) -> Answer<HostToken> {
        let mut visit = self.gate.visit(&call, "vouch for a user");
        let (node, term, user) = (visit.node().await?, self.gate.term().await?, call.into_inner());
        check_user_name(&user.name)?;
        require_size("the list of the user's groups", user.encoded_len(), HOST_USER_BYTES)?;
        require(user.groups.iter().all(|group| !group.is_empty()), || {
            "a group has no name".into()
        })?;
        let access = &self.config.access;
        let admin = access.judge(&node.name, term.managers.contains(&node.name), &user);
        let admin = visit.screen(&format!("user {}", user.name), admin)?;
        let HostUser { name, uid, groups } = user;
        let token = self.signer.sign(&Claims {
            user: name,
            admin,
            expires_ms: Some(Now::real().after(access.host_token_life).unix_ms),
            voucher: Some(Voucher { node: node.name, generation: node.generation, uid, groups }),
            ..Claims::default()
        });
        let keep_ms = access.host_token_life.as_millis() as u64 / 2;
        Ok(Response::new(HostToken { token, keep_ms, ..HostToken::default() }))
    }

    async fn get_node_secret(&self, call: Request<Empty>) -> Answer<NodeSecret> {
        let node = self.gate.visit(&call, "fetch a node's secret").node().await?;
        Ok(Response::new(NodeSecret {
            secret: self.signer.node_secret(&node.name, node.generation),
        }))
    }

    async fn issue_ticket(&self, call: Request<TicketRequest>) -> Answer<Ticket> {
        let user = self.gate.visit(&call, "issue a ticket").user().await?;
        let life = Duration::from_millis(call.get_ref().life_ms);
        user.visit
            .change(self.clone().ticket(user.caller, life), |_| String::new())
            .await
            .map(Response::new)
    }

    async fn open_sign_in(&self, call: Request<Empty>) -> Answer<SignInLink> {
        let user = self.gate.visit(&call, "ask for a sign-in link").user().await?;
        let (web, now) = (self.web()?, Now::real());
        let token = self.signer.verifier().claims(call.metadata())?;
        let code = lock(&self.codes).issue(now, session_claims(now, web.session_life, token));
        let link = SignInLink {
            url: format!("{}/#{code}", web.url(&self.address)),
            life_ms: CODE_LIFE.as_millis() as u64,
            only_at: if web.is_local() { self.address.clone() } else { String::new() },
        };
        user.visit.change(async { Ok(link) }, |_| String::new()).await.map(Response::new)
    }

    async fn redeem_sign_in(&self, call: Request<SignInCode>) -> Answer<WebSession> {
        let web = self.gate.visit(&call, "sign a browser in").user().await?;
        let claims = lock(&self.codes).redeem(Now::real(), &call.get_ref().code);
        let claims = claims.ok_or_else(|| Status::not_found("the link was used, or has expired"));
        let object = |it: Option<&Claims>| it.map(|it| format!("user {}", it.user));
        let claims = web.visit.change(async { claims }, move |it| object(it).unwrap_or_default());
        Ok(Response::new(WebSession { session: self.signer.seal(WEB_SESSION, &claims.await?) }))
    }

    async fn issue_token(&self, call: Request<TokenRequest>) -> Answer<IssuedToken> {
        let admin = self.gate.visit(&call, "issue a token").admin().await?;
        let issued = self.clone().issue(call.into_inner(), admin.caller.name);
        let object =
            |issued: Option<&IssuedToken>| describe(issued.and_then(|it| it.status.as_ref()));
        admin.visit.change(issued, object).await.map(Response::new)
    }

    async fn list_tokens(&self, call: Request<Empty>) -> Answer<TokenList> {
        self.gate.visit(&call, "list the tokens").admin().await?;
        let (term, now_ms) = (self.gate.term().await?, Now::real().unix_ms);
        let list =
            term.decide(move |book| Ok((vec![], book.live_tokens(now_ms).cloned().collect())));
        let mut tokens: Vec<TokenStatus> = list.await?;
        tokens.sort_by_key(|token| token.issued_ms);
        Ok(Response::new(TokenList { tokens }))
    }

    async fn revoke_token(&self, call: Request<TokenRef>) -> Answer<TokenStatus> {
        let admin = self.gate.visit(&call, "revoke a token").admin().await?;
        let (term, id) = (self.gate.term().await?, call.into_inner().id);
        let revoked = async move { term.decide(move |book| book.revoke_token(&id)).await };
        admin.visit.change(revoked, describe).await.map(Response::new)
    }

    async fn revoke_node(&self, call: Request<NodeRef>) -> Answer<Member> {
        let admin = self.gate.visit(&call, "revoke a node").admin().await?;
        let (term, name) = (self.gate.term().await?, call.into_inner().name);
        let (registered, object) =
            (self.is_registered(name.clone()).await?, format!("node {name}"));
        let revoked = async move {
            term.decide(move |book| book.revoke_node(name, registered, Now::real().unix_ms)).await
        };
        admin.visit.change(revoked, |_| object).await.map(Response::new)
    }
}

fn describe(token: Option<&TokenStatus>) -> String {
    let Some(token) = token else { return String::new() };
    let kind = token.kind().as_str_name().to_lowercase();
    format!("token {} ({})", token.id, format!("{kind} {}", token.holder).trim_end())
}
