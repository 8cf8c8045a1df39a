//! Signing of grants, with a key that only one node and the leader know.

use clew_proto::v1::{Grant, SignedGrant};
use prost::Message;
use ring::hmac;

#[derive(Clone, Debug)]
pub struct GrantKey(hmac::Key);

impl GrantKey {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    pub fn sign(&self, grant: &Grant) -> SignedGrant {
        let grant = grant.encode_to_vec();
        SignedGrant { signature: hmac::sign(&self.0, &grant).as_ref().to_vec(), grant }
    }

    /// The grant, if this key signed it.
    pub fn verify(&self, signed: &SignedGrant) -> Option<Grant> {
        hmac::verify(&self.0, &signed.grant, &signed.signature).ok()?;
        Grant::decode(signed.grant.as_slice()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_is_good_only_unchanged_and_under_its_key() {
        let (key, grant) =
            (GrantKey::new(&[1; 32]), Grant { user: "app-owner".into(), ..Grant::default() });
        let signed = key.sign(&grant);
        assert_eq!(key.verify(&signed), Some(grant));
        assert_eq!(GrantKey::new(&[2; 32]).verify(&signed), None);
        let as_root = Grant { user: "root".into(), ..Grant::default() }.encode_to_vec();
        assert_eq!(key.verify(&SignedGrant { grant: as_root, ..signed }), None);
    }
}
