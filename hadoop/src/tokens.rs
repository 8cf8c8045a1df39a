//! Hadoop's four kinds of token. Each carries a native credential, or stands for one.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use clew_proto::{
    Now,
    v1::{Claims, SignedGrant, Ticket},
};
use hadoop_native::security::user;
use prost::Message;
use ring::hmac;

use crate::{
    fault::Fault,
    wire::{
        AttemptId, ContainerId, ContainerIdentifier, Identifier, MasterIdentifier, NodeId, Token,
        UserIdentifier,
    },
};

/// A client picks it if `service` contains the address that it dials.
pub fn for_user(ticket: &Ticket, service: &str) -> user::Token {
    let claims = ticket.claims.clone().unwrap_or_default();
    let identifier = UserIdentifier {
        owner: claims.user.clone(),
        issued: Now::real().unix_ms as i64,
        expires: claims.expires_ms.unwrap_or_default() as i64,
        claims: Some(claims),
    };
    let secret = ticket.secret.clone().into_bytes();
    user::Token::new(identifier.encode_to_vec(), secret, "RM_DELEGATION_TOKEN", service)
}

/// From the master's native token. Its client fills the service in.
pub fn for_master(attempt: AttemptId, native: &str) -> anyhow::Result<user::Token> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(native.split('.').next().unwrap_or_default())?;
    let claims = Some(Claims::decode(claims.as_slice())?);
    let identifier =
        MasterIdentifier { attempt: Some(attempt), node: None, claims }.encode_to_vec();
    let secret = clew_net::ticket_secret(native).into_bytes();
    Ok(user::Token::new(identifier, secret, "YARN_AM_RM_TOKEN", ""))
}

pub fn for_node(attempt: AttemptId, node: &NodeId, claims: &Claims, node_secret: &str) -> Token {
    let (attempt, claims) = (Some(attempt), Some(claims.clone()));
    let identifier = MasterIdentifier { attempt, node: Some(node.clone()), claims }.encode_to_vec();
    token("NMToken", node, node_password(node_secret, &identifier), identifier)
}

pub fn node_password(node_secret: &str, identifier: &[u8]) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, node_secret.as_bytes());
    hmac::sign(&key, identifier).as_ref().to_vec()
}

/// The grant has its own signature, so this needs no password.
pub fn for_container(container: ContainerId, node: &NodeId, grant: SignedGrant) -> Token {
    let identifier = ContainerIdentifier { container: Some(container), grant: Some(grant) };
    token("ContainerToken", node, Vec::new(), identifier.encode_to_vec())
}

/// What an identifier says, which nothing has proved yet.
pub fn claims(identifier: &[u8]) -> Result<Claims, Fault> {
    let claims = Identifier::decode(identifier).ok().and_then(|identifier| identifier.claims);
    claims.ok_or_else(|| Fault::bad_token("clew did not issue the token; see `clew hadoop-env`"))
}

fn token(kind: &str, node: &NodeId, password: Vec<u8>, identifier: Vec<u8>) -> Token {
    Token {
        identifier: Some(identifier),
        password: Some(password),
        kind: Some(kind.into()),
        service: Some(node.to_string()),
    }
}
