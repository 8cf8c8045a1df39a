//! The hosts that have enrolled and the tokens that were issued, and the rules for changing them.

use std::{collections::BTreeMap, time::Duration};

use clew_net::{TokenSigner, check_node_name, random, sha256};
use clew_proto::{
    limits::{Invalid, check_address, check_user_name, require},
    v1::{
        Claims, Enrolment, Founding, Member, Roster, TokenRequest, TokenStatus, token_status::Kind,
    },
};
use tonic::Status;

use crate::records::{Change, Key, Write};

const TOKENS: usize = 10_000;
const MEMBERS: usize = 250_000;
const RESOURCEMANAGERS: usize = 16;
const LONGEST_LIFE: Duration = Duration::from_hours(366 * 24);
/// The expired tokens that each new one clears away. A change must fit in an etcd request.
const SWEPT: usize = 16;

/// A change to store, and the answer to give once it is stored.
pub type Decision<T> = Result<(Change, T), Status>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Book {
    pub members: BTreeMap<String, Member>,
    pub tokens: BTreeMap<String, TokenStatus>,
}

/// The record of a token that is yet to be stored.
pub fn new_token(request: TokenRequest, by: &str, now_ms: u64) -> Result<TokenStatus, Invalid> {
    require((1..=LONGEST_LIFE.as_millis() as u64).contains(&request.life_ms), || {
        "a token must last for some time, and for at most 366 days".into()
    })?;
    match Kind::try_from(request.kind) {
        Ok(Kind::User | Kind::Admin) => check_user_name(&request.holder)?,
        Ok(_) if request.holder.is_empty() => {}
        Ok(_) => check_node_name(&request.holder)?,
        Err(_) => return Err(Invalid("this release knows no such kind of token".into())),
    }
    Ok(TokenStatus {
        id: format!("{:016x}", u64::from_be_bytes(random())),
        kind: request.kind,
        holder: request.holder,
        issued_by: by.to_owned(),
        issued_ms: now_ms,
        expires_ms: now_ms + request.life_ms,
        revoked: false,
    })
}

pub fn sign_token(token: &TokenStatus, signer: &TokenSigner) -> String {
    let join = matches!(token.kind(), Kind::Node | Kind::Resourcemanager);
    signer.sign(&Claims {
        id: token.id.clone(),
        user: if join { String::new() } else { token.holder.clone() },
        expires_ms: Some(token.expires_ms),
        admin: token.kind() == Kind::Admin,
        join,
        ..Claims::default()
    })
}

impl Book {
    /// What of `founding` is not in the book yet.
    pub(super) fn found(&self, founding: &Founding, now_ms: u64) -> Change {
        let host = founding.host.iter().filter(|host| !self.members.contains_key(&host.name));
        let token = founding.token.iter().filter(|token| token.expires_ms > now_ms);
        let token = token.filter(|token| !self.tokens.contains_key(&token.id));
        host.map(put_member).chain(token.map(put_token)).collect()
    }

    pub(super) fn roster(&self, now_ms: u64) -> Roster {
        let revoked = self.live_tokens(now_ms).filter(|token| token.revoked);
        let replaced = self.members.values().filter(|member| member.generation > 0);
        Roster {
            resourcemanagers: self.managers().map(|it| it.resourcemanager.clone()).collect(),
            revoked_tokens: revoked.map(|token| token.id.clone()).collect(),
            generations: replaced.map(|it| (it.name.clone(), it.generation)).collect(),
            ..Roster::default()
        }
    }

    pub(super) fn managers(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| !member.resourcemanager.is_empty())
    }

    pub(super) fn live_tokens(&self, now_ms: u64) -> impl Iterator<Item = &TokenStatus> {
        self.tokens.values().filter(move |token| token.expires_ms > now_ms)
    }

    pub(super) fn issue(&self, token: TokenStatus) -> Decision<TokenStatus> {
        if self.live_tokens(token.issued_ms).count() >= TOKENS {
            let message = format!("the cluster has its limit of {TOKENS} tokens yet to expire");
            return Err(Status::resource_exhausted(message));
        }
        let expired = self.tokens.values().filter(|old| old.expires_ms <= token.issued_ms);
        let swept = expired.take(SWEPT).map(|old| Key::Token(old.id.clone()).delete());
        Ok((swept.chain([put_token(&token)]).collect(), token))
    }

    pub(super) fn revoke_token(&self, id: &str) -> Decision<TokenStatus> {
        let token = self.tokens.get(id).ok_or_else(|| {
            Status::not_found(format!("no token has the id {id:?}; `clew token list` shows them"))
        })?;
        let token = TokenStatus { revoked: true, ..token.clone() };
        Ok((vec![put_token(&token)], token))
    }

    /// `registered` says whether the core knows a node of that name, which may never have enrolled.
    /// `privileged` says whether the name alone gives rights.
    pub(super) fn enrol(
        &self,
        token: &str,
        host: &Enrolment,
        registered: bool,
        privileged: bool,
    ) -> Decision<Member> {
        let Enrolment { name, resourcemanager, .. } = host;
        check_node_name(name)?;
        require(host.secret.len() >= 16, || "the enrolment's secret is too short".into())?;
        let token = self.join_token(token, host, privileged)?;
        let enrolment = sha256(&[&host.secret[..], &host.public_key].concat());
        let earlier = self.members.get(name);
        match earlier {
            Some(same) if same.enrolment == enrolment => {}
            Some(freed) if freed.enrolment.is_empty() => {
                // Or the revoked host could come back with the token that it first came with.
                if token.issued_ms < freed.revoked_ms {
                    return Err(Status::permission_denied(format!(
                        "{name} was revoked after this join token was issued; ask for a new one"
                    )));
                }
            }
            None if !registered => {}
            Some(_) | None => {
                return Err(Status::already_exists(format!(
                    "the cluster has a node named {name}; choose another --name, or have an \
                     admin free it with `clew node revoke {name}`"
                )));
            }
        }
        let full = earlier.is_none() && self.members.len() >= MEMBERS;
        let others = self.managers().filter(|other| other.name != *name).count();
        if full || (!resourcemanager.is_empty() && others >= RESOURCEMANAGERS) {
            return Err(Status::resource_exhausted(format!(
                "a cluster has at most {MEMBERS} nodes and {RESOURCEMANAGERS} ResourceManagers"
            )));
        }
        let member = Member {
            name: name.clone(),
            enrolment,
            resourcemanager: resourcemanager.clone(),
            ..earlier.cloned().unwrap_or_default()
        };
        let mut change = vec![put_member(&member)];
        if token.kind() == Kind::Resourcemanager {
            change.push(put_token(&TokenStatus { holder: name.clone(), ..token.clone() }));
        }
        Ok((change, member))
    }

    fn join_token(
        &self,
        id: &str,
        host: &Enrolment,
        privileged: bool,
    ) -> Result<&TokenStatus, Status> {
        let token = self.tokens.get(id).filter(|token| !token.revoked);
        let token = token.ok_or_else(|| Status::unauthenticated("the token was revoked"))?;
        let refusal = match (token.kind(), host.resourcemanager.as_str()) {
            (Kind::Node, "") if token.holder == host.name => return Ok(token),
            (Kind::Node, "") if !token.holder.is_empty() => {
                format!("the token is for the node {}", token.holder)
            }
            (Kind::Node, "") if privileged => format!(
                "[access] names {0}, so it needs a token from `clew token issue --join node --name {0}`",
                host.name
            ),
            (Kind::Node, "") => return Ok(token),
            (Kind::Resourcemanager, "") => {
                "the token is for a ResourceManager; add --resourcemanager".into()
            }
            (Kind::Resourcemanager, address) if ["", &host.name].contains(&&*token.holder) => {
                check_address(address)?;
                return Ok(token);
            }
            (Kind::Resourcemanager, _) => format!("{} has used the token up", token.holder),
            _ => "a ResourceManager needs a token from `clew token issue --join resourcemanager`"
                .into(),
        };
        Err(Status::permission_denied(refusal))
    }

    /// Answers with the member as it was.
    pub(super) fn revoke_node(
        &self,
        name: String,
        registered: bool,
        now_ms: u64,
    ) -> Decision<Member> {
        let unenrolled = registered.then(|| Member { name: name.clone(), ..Member::default() });
        let member = self.members.get(&name).cloned().or(unenrolled);
        let member =
            member.ok_or_else(|| Status::not_found(format!("no node is named {name:?}")))?;
        let generation = member.generation + 1;
        let revoked = Member { name, generation, revoked_ms: now_ms, ..Member::default() };
        Ok((vec![put_member(&revoked)], member))
    }
}

fn put_member(member: &Member) -> Write {
    Key::Member(member.name.clone()).put(member)
}

fn put_token(token: &TokenStatus) -> Write {
    Key::Token(token.id.clone()).put(token)
}
