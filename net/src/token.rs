//! Tokens for users, masters and joining hosts. `token.proto` gives the format.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use clew_proto::{
    AppId, Now,
    v1::{Claims, Roster, Voucher},
};
use prost::Message;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use tonic::{Status, metadata::MetadataMap};

use crate::sha256;

/// What each of a token's two signatures covers ahead of the claims.
const FOR_RESOURCEMANAGERS: &[u8] = b"R";
const FOR_NODES: &[u8] = b"N";
const FOR_SECRETS: &[u8] = b"S";

/// Issues tokens. Only ResourceManagers have one.
#[derive(Debug)]
pub struct TokenSigner(Ed25519KeyPair);

/// Says who sent a request.
#[derive(Clone, Debug)]
pub struct TokenVerifier {
    pub(crate) key: [u8; 32],
    at_node: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserCaller {
    pub name: String,
    pub admin: bool,
    /// The token's id, if an admin issued it.
    pub token: String,
    pub voucher: Option<Voucher>,
    pub expires_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterCaller {
    pub user: String,
    pub app: AppId,
    pub attempt: u32,
}

impl UserCaller {
    /// From claims that have been proved.
    pub fn of(Claims { user, admin, id, voucher, expires_ms, .. }: Claims) -> Self {
        Self { name: user, admin, token: id, voucher, expires_ms }
    }

    /// Whether the caller may kill, or read the logs of, an app of `owner`.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.admin || self.name == owner
    }

    /// Fails if the token was revoked, or the node that vouched for it.
    pub fn check(&self, roster: &Roster) -> Result<(), Status> {
        if roster.revoked_tokens.binary_search(&self.token).is_ok() {
            return Err(Status::unauthenticated("the token was revoked"));
        }
        self.voucher.iter().try_for_each(|by| check_generation(roster, &by.node, by.generation))
    }
}

/// Fails if that generation of the node was revoked.
pub fn check_generation(roster: &Roster, node: &str, generation: u32) -> Result<(), Status> {
    if roster.generations.get(node).is_some_and(|&current| generation < current) {
        return Err(Status::unauthenticated(format!(
            "an admin revoked the node {node}; it needs a new join token and `clew join`"
        )));
    }
    Ok(())
}

impl TokenSigner {
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    pub fn sign(&self, claims: &Claims) -> String {
        let encoded = claims.encode_to_vec();
        let sign = |audience: &[u8]| BASE64.encode(self.0.sign(&[audience, &encoded].concat()));
        let for_nodes = if claims.join { String::new() } else { sign(FOR_NODES) };
        format!("{}.{}.{for_nodes}", BASE64.encode(&encoded), sign(FOR_RESOURCEMANAGERS))
    }

    /// See `NodeSecret`.
    pub fn node_secret(&self, node: &str, generation: u32) -> String {
        let subject = [FOR_SECRETS, &generation.to_be_bytes(), node.as_bytes()].concat();
        sha256(self.0.sign(&subject).as_ref())
    }

    /// Like a token, but good only for [`Self::unseal`] with the same `purpose`.
    pub fn seal(&self, purpose: &str, claims: &Claims) -> String {
        let encoded = claims.encode_to_vec();
        let signature = self.0.sign(&[&sealed_for(purpose)[..], &encoded].concat());
        format!("{}.{}", BASE64.encode(&encoded), BASE64.encode(signature))
    }

    /// `None` if it is not of this cluster and purpose, or has expired.
    pub fn unseal(&self, purpose: &str, sealed: &str) -> Option<Claims> {
        self.verifier().open_for(&sealed_for(purpose), 0, sealed).filter(|it| !has_expired(it))
    }

    pub fn verifier(&self) -> TokenVerifier {
        let key = self.0.public_key().as_ref().try_into();
        TokenVerifier::new(key.expect("an Ed25519 public key is 32 bytes"))
    }
}

/// The secret of the ticket that stands for a token. Signing is deterministic, so a
/// ResourceManager can work it out from the claims alone, while it tells nothing of the token.
pub fn ticket_secret(token: &str) -> String {
    sha256(format!("ticket {token}").as_bytes())
}

fn sealed_for(purpose: &str) -> Vec<u8> {
    [b"P", purpose.as_bytes(), b"\0"].concat()
}

fn has_expired(claims: &Claims) -> bool {
    claims.expires_ms.is_some_and(|expiry| expiry <= Now::real().unix_ms)
}

/// What a node is shown of a token, which it cannot use at a ResourceManager.
pub(crate) fn part_for_nodes(token: &str) -> String {
    let mut parts = token.split('.');
    format!("{}..{}", parts.next().unwrap_or_default(), parts.nth(1).unwrap_or_default())
}

impl TokenVerifier {
    pub(crate) fn new(key: [u8; 32]) -> Self {
        Self { key, at_node: false }
    }

    /// For an agent.
    pub fn at_node(&self) -> Self {
        Self { at_node: true, ..*self }
    }

    /// Whether it was revoked is for [`UserCaller::check`] to say.
    pub fn user(&self, request: &MetadataMap) -> Result<UserCaller, Status> {
        match self.claims(request)? {
            Claims { join: true, .. } => {
                Err(Status::permission_denied("a join token is good only for `clew join`"))
            }
            claims @ Claims { attempt: None, .. } => Ok(UserCaller::of(claims)),
            _ => Err(Status::permission_denied("this call needs a user's token, not a master's")),
        }
    }

    /// Whether the attempt still runs is for the caller to check.
    pub fn master(&self, request: &MetadataMap) -> Result<MasterCaller, Status> {
        match self.claims(request)? {
            Claims { attempt: Some(of), user, .. } => {
                Ok(MasterCaller { user, app: AppId(of.app), attempt: of.attempt })
            }
            _ => Err(Status::permission_denied("this call needs a master's token, not a user's")),
        }
    }

    /// The id of the request's join token.
    pub fn joiner(&self, request: &MetadataMap) -> Result<String, Status> {
        match self.claims(request)? {
            Claims { join: true, id, .. } => Ok(id),
            _ => Err(Status::permission_denied("this call needs a join token")),
        }
    }

    /// Of any kind of token.
    pub fn claims(&self, request: &MetadataMap) -> Result<Claims, Status> {
        let header = request
            .get("authorization")
            .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let token =
            header.ok_or_else(|| Status::unauthenticated("the request carries no token"))?;
        let claims = self
            .open(token)
            .ok_or_else(|| Status::unauthenticated("this cluster did not issue the token"))?;
        if has_expired(&claims) {
            return Err(Status::unauthenticated("the token has expired"));
        }
        Ok(claims)
    }

    fn open(&self, token: &str) -> Option<Claims> {
        let (audience, place) =
            if self.at_node { (FOR_NODES, 1) } else { (FOR_RESOURCEMANAGERS, 0) };
        self.open_for(audience, place, token)
    }

    /// `place` counts among the signatures.
    fn open_for(&self, audience: &[u8], place: usize, token: &str) -> Option<Claims> {
        let mut parts = token.split('.');
        let claims = BASE64.decode(parts.next()?).ok()?;
        let signature = BASE64.decode(parts.nth(place)?).ok()?;
        let signed = [audience, &claims].concat();
        UnparsedPublicKey::new(&ED25519, self.key).verify(&signed, &signature).ok()?;
        Claims::decode(claims.as_slice()).ok()
    }
}

#[cfg(test)]
mod tests {
    use clew_proto::v1::AttemptClaim;

    use super::*;

    fn request(token: &str) -> MetadataMap {
        let mut request = MetadataMap::new();
        request.insert("authorization", format!("Bearer {token}").parse().unwrap());
        request
    }

    #[test]
    fn a_token_is_good_for_its_own_cluster_kind_and_time() {
        let signer = TokenSigner::new(&[1; 32]);
        let verifier = signer.verifier();
        let user = Claims { user: "owner".into(), ..Claims::default() };
        let master = Claims { attempt: Some(AttemptClaim { app: 7, attempt: 2 }), ..user.clone() };
        let refusal =
            |token: &str| verifier.user(&request(token)).unwrap_err().message().to_owned();

        assert_eq!(verifier.user(&request(&signer.sign(&user))).unwrap().name, "owner");
        assert_eq!(verifier.master(&request(&signer.sign(&master))).unwrap().app, AppId(7));
        assert!(verifier.master(&request(&signer.sign(&user))).is_err());
        assert!(verifier.user(&MetadataMap::new()).is_err());
        assert!(refusal(&signer.sign(&master)).contains("not a master's"));
        assert!(refusal(&TokenSigner::new(&[2; 32]).sign(&user)).contains("did not issue"));
        assert!(refusal("nonsense").contains("did not issue"));
        assert!(refusal(&signer.sign(&Claims { expires_ms: Some(1), ..user })).contains("expired"));
    }

    #[test]
    fn a_seal_is_no_token_and_is_good_for_its_purpose_and_time() {
        let (signer, claims) = (TokenSigner::new(&[1; 32]), Claims::default());
        let sealed = signer.seal("app 1", &claims);
        assert_eq!(signer.unseal("app 1", &sealed), Some(claims.clone()));
        assert_eq!(signer.unseal("app 2", &sealed), None);
        assert_eq!(signer.unseal("app 1", &signer.sign(&claims)), None);
        assert!(signer.verifier().user(&request(&sealed)).is_err());
        let old = signer.seal("app 1", &Claims { expires_ms: Some(1), ..claims });
        assert_eq!(signer.unseal("app 1", &old), None);
    }

    #[test]
    fn what_a_node_is_shown_is_good_at_nodes_alone() {
        let signer = TokenSigner::new(&[1; 32]);
        let shown = part_for_nodes(&signer.sign(&Claims { admin: true, ..Claims::default() }));
        assert!(signer.verifier().at_node().user(&request(&shown)).is_ok());
        for token in [&shown, &shown.replace("..", ".")] {
            assert!(signer.verifier().user(&request(token)).is_err());
        }
    }
}
