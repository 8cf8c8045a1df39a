//! Tokens for users and masters. `token.proto` gives the format.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use clew_proto::{AppId, Now, v1::Claims};
use prost::Message;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use tonic::{Status, metadata::MetadataMap};

/// Issues tokens. Only ResourceManagers have one.
#[derive(Debug)]
pub struct TokenSigner(Ed25519KeyPair);

/// Says who sent a request.
#[derive(Clone, Debug)]
pub struct TokenVerifier(pub(crate) [u8; 32]);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserCaller {
    pub name: String,
    pub admin: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterCaller {
    pub user: String,
    pub app: AppId,
    pub attempt: u32,
}

impl UserCaller {
    /// Whether the caller may kill, or read the logs of, an app of `owner`.
    pub fn acts_for(&self, owner: &str) -> bool {
        self.admin || self.name == owner
    }
}

impl TokenSigner {
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed"))
    }

    pub fn sign(&self, claims: &Claims) -> String {
        let claims = claims.encode_to_vec();
        format!("{}.{}", BASE64.encode(&claims), BASE64.encode(self.0.sign(&claims)))
    }

    pub fn verifier(&self) -> TokenVerifier {
        TokenVerifier(
            self.0.public_key().as_ref().try_into().expect("an Ed25519 public key is 32 bytes"),
        )
    }
}

impl TokenVerifier {
    pub fn user(&self, request: &MetadataMap) -> Result<UserCaller, Status> {
        match self.claims(request)? {
            Claims { attempt: None, user, admin, .. } => Ok(UserCaller { name: user, admin }),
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

    fn claims(&self, request: &MetadataMap) -> Result<Claims, Status> {
        let header = request
            .get("authorization")
            .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
        let token =
            header.ok_or_else(|| Status::unauthenticated("the request carries no token"))?;
        let claims = self
            .open(token)
            .ok_or_else(|| Status::unauthenticated("this cluster did not issue the token"))?;
        if claims.expires_ms.is_some_and(|expiry| expiry <= Now::real().unix_ms) {
            return Err(Status::unauthenticated("the token has expired"));
        }
        Ok(claims)
    }

    fn open(&self, token: &str) -> Option<Claims> {
        let (claims, signature) = token.split_once('.')?;
        let (claims, signature) = (BASE64.decode(claims).ok()?, BASE64.decode(signature).ok()?);
        UnparsedPublicKey::new(&ED25519, self.0).verify(&claims, &signature).ok()?;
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
}
