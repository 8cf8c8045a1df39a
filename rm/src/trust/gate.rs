//! What every call passes first: who is calling, whether they were revoked, and whether they are
//! within their limits. It writes the audit log.

use std::sync::Arc;

use clew_net::{
    Audit, Deed, MasterCaller, NodeCaller, Origin, Pace, TokenVerifier, UserCaller,
    check_generation, naming, not_leader,
};
use clew_proto::{Now, v1::Roster};
use tonic::{Code, Request, Response, Status, metadata::MetadataMap};

use super::{
    Access, Registry,
    accounts::Accounts,
    registry::{Term, Terms},
};
use crate::{Config, cluster::Caller, shell::Handle};

/// Of one node, or one master: a few, and those of earlier tries that have yet to time out.
const DAEMON_CONNECTIONS: usize = 64;

#[derive(Clone)]
pub struct Gate(Arc<Shared>);

struct Shared {
    tokens: TokenVerifier,
    core: Handle,
    terms: Terms,
    access: Access,
    accounts: Accounts,
    connections: usize,
    pace: Pace,
    audit: Audit,
}

/// One call.
pub struct Visit {
    gate: Gate,
    origin: Origin,
    headers: MetadataMap,
    action: &'static str,
    /// Empty until a credential has been checked.
    who: String,
    /// A standby may serve it.
    anywhere: bool,
}

/// A call by a user who may call.
pub struct User {
    pub caller: UserCaller,
    pub visit: Visit,
}

impl Gate {
    pub fn new(config: &Config, tokens: TokenVerifier, core: Handle, registry: &Registry) -> Self {
        Self(Arc::new(Shared {
            tokens,
            core,
            terms: registry.terms(),
            access: config.access.clone(),
            accounts: Accounts::default(),
            connections: config.limits.connections_per_user,
            pace: Pace::new(config.limits.calls_per_second),
            audit: Audit::open(&config.dir, config.limits.audit_log.0),
        }))
    }

    /// `action` names the call in the audit log.
    pub fn visit<T>(&self, call: &Request<T>, action: &'static str) -> Visit {
        let (origin, headers) = (Origin::of(call), call.metadata().clone());
        Visit { gate: self.clone(), origin, headers, action, who: String::new(), anywhere: false }
    }

    /// Gives the roster at its first call, and then whenever that has changed.
    pub fn roster_changes(&self) -> impl FnMut() -> Option<Arc<Term>> + use<> {
        let mut terms = self.0.terms.clone();
        terms.mark_changed();
        move || {
            let term = terms.borrow_and_update();
            term.as_ref().filter(|_| term.has_changed()).cloned()
        }
    }

    /// An answer that tells a client of every ResourceManager.
    pub fn answer<T>(&self, answer: T) -> Response<T> {
        match &*self.0.terms.borrow() {
            Some(term) => naming(&term.roster.resourcemanagers, answer),
            None => Response::new(answer),
        }
    }

    pub async fn term(&self) -> Result<Arc<Term>, Status> {
        let current = || self.0.terms.borrow().clone();
        if current().is_none() {
            // This waits if the process is about to lead, and otherwise says who does.
            self.0.core.query(|_| Ok(())).await?;
        }
        current().ok_or_else(|| not_leader(None))
    }
}

impl Visit {
    /// For a call that a standby serves too.
    pub fn anywhere(self) -> Self {
        Self { anywhere: true, ..self }
    }

    pub async fn user(mut self) -> Result<User, Status> {
        let admitted = async {
            let caller = self.gate.0.tokens.user(&self.headers)?;
            let name = format!("user {}", caller.name);
            self.who = match (&caller.voucher, caller.token.as_str()) {
                (Some(voucher), _) => format!("{name} on {}", voucher.node),
                (None, "") => name.clone(),
                (None, id) => format!("{name} with token {id}"),
            };
            self.check(|roster| caller.check(roster)).await?;
            self.origin.claim(&name, self.gate.0.connections)?;
            self.gate.0.pace.admit(&name).await.map(|()| caller)
        };
        let caller = admitted.await;
        Ok(User { caller: self.screen("", caller)?, visit: self })
    }

    pub async fn admin(self) -> Result<User, Status> {
        let user = self.user().await?;
        let action = user.visit.action;
        let denied = || Status::permission_denied(format!("only an admin may {action}"));
        user.visit.screen("", user.caller.admin.then_some(()).ok_or_else(denied))?;
        Ok(user)
    }

    pub async fn node(&mut self) -> Result<NodeCaller, Status> {
        let admitted = async {
            let node = self.origin.node()?;
            self.who = format!("node {}", node.name);
            self.check(|roster| check_generation(roster, &node.name, node.generation)).await?;
            self.origin.claim(&self.who, DAEMON_CONNECTIONS)?;
            self.gate.0.pace.admit(&self.who).await.map(|()| node)
        };
        let node = admitted.await;
        self.screen("", node)
    }

    /// Whether the attempt still runs is for the core to say, before [`Self::stay`].
    pub async fn master(&mut self) -> Result<MasterCaller, Status> {
        let master = self.screen("", self.gate.0.tokens.master(&self.headers))?;
        self.who = format!("the master of app {}", master.app);
        // As its user, who would otherwise gain calls with each app that they have ever run.
        let paced = self.gate.0.pace.admit(&format!("the masters of user {}", master.user)).await;
        // A master gives up when it is refused, but not when it is asked to wait.
        paced.map(|()| master).map_err(|status| Status::unavailable(status.message()))
    }

    /// Keeps a master's connection open.
    pub fn stay(&self) -> Result<(), Status> {
        self.screen("", self.origin.claim(&self.who, DAEMON_CONNECTIONS))
    }

    /// The id of the call's join token, which may have been revoked.
    pub(super) async fn joiner(&mut self) -> Result<String, Status> {
        let id = self.screen("", self.gate.0.tokens.joiner(&self.headers))?;
        self.who = format!("join token {id}");
        self.screen("", self.gate.0.pace.admit(&self.who).await.map(|()| id))
    }

    /// Passes a result on, and records it if it is a refusal of the caller.
    pub fn screen<T>(&self, object: &str, result: Result<T, Status>) -> Result<T, Status> {
        let refusals = [Code::Unauthenticated, Code::PermissionDenied, Code::ResourceExhausted];
        result.inspect_err(|status| {
            if refusals.contains(&status.code()) {
                self.gate.0.audit.refused(&self.deed(object), status);
            }
        })
    }

    /// Makes a change and records how it went, even if the caller hangs up meanwhile. `object`
    /// says what it was about, given its result.
    pub async fn change<T: Send + 'static>(
        self,
        change: impl Future<Output = Result<T, Status>> + Send + 'static,
        object: impl FnOnce(Option<&T>) -> String + Send + 'static,
    ) -> Result<T, Status> {
        let recorded = tokio::spawn(async move {
            let result = change.await;
            let (object, audit) = (object(result.as_ref().ok()), &self.gate.0.audit);
            match &result {
                Ok(_) => audit.done(&self.deed(&object)),
                Err(status) => audit.refused(&self.deed(&object), status),
            }
            result
        });
        recorded.await.unwrap_or_else(|_| Err(not_leader(None)))
    }

    fn deed<'a>(&'a self, object: &'a str) -> Deed<'a> {
        Deed { who: &self.who, from: self.origin.address(), action: self.action, object }
    }

    async fn check(&self, check: impl FnOnce(&Roster) -> Result<(), Status>) -> Result<(), Status> {
        let mirrored = |book: &super::Book| book.roster(Now::real().unix_ms);
        match self.anywhere.then(|| self.gate.0.core.view.read_book(mirrored)).flatten() {
            Some(roster) => check(&roster),
            None => check(&self.gate.term().await?.roster),
        }
    }
}

impl User {
    /// The user as the core sees them: with the groups that their host vouched for, or else those
    /// that this host's name service gives. `submits` refuses a system account.
    pub async fn resolve(&self, submits: bool) -> Result<Caller, Status> {
        let UserCaller { name, admin, voucher, .. } = self.caller.clone();
        let account = match voucher {
            Some(voucher) => Some((voucher.uid, voucher.groups)),
            None => self.visit.gate.0.accounts.find(&name).await?,
        };
        let (uid, groups) = account.unzip();
        if submits {
            self.visit.screen("", self.visit.gate.0.access.check_submitter(&name, uid))?;
        }
        Ok(Caller { name, groups: groups.unwrap_or_default(), admin })
    }
}
