//! The server's side of DIGEST-MD5 (RFC 2831), always with confidentiality: calls carry tokens.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::seal::Seal;
use crate::fault::Fault;

pub const REALM: &str = "default";
const QOP: &str = "auth-conf";
const CIPHER: &str = "3des";
const FIRST_USE: &str = "00000001";

pub struct Challenge {
    nonce: String,
}

/// What a client has answered, which is not checked yet.
pub struct Response {
    /// Of its token.
    pub identifier: Vec<u8>,
    nonce: String,
    user: String,
    cnonce: String,
    uri: String,
    proof: String,
}

impl Challenge {
    pub fn new(random: [u8; 30]) -> Self {
        Self { nonce: BASE64_STANDARD.encode(random) }
    }

    pub fn text(&self) -> String {
        format!(
            r#"realm="{REALM}",nonce="{}",qop="{QOP}",charset=utf-8,cipher="{CIPHER}",algorithm=md5-sess"#,
            self.nonce
        )
    }

    pub fn read(self, response: &[u8]) -> Result<Response, Fault> {
        let malformed = || Fault::garbled("the SASL response is malformed");
        let fields = str::from_utf8(response).ok().and_then(directives).ok_or_else(malformed)?;
        let agreed = [("nonce", &*self.nonce), ("nc", FIRST_USE), ("qop", QOP), ("cipher", CIPHER)];
        if let Some((name, _)) = agreed.iter().find(|(name, value)| fields.get(name) != Some(value))
        {
            return Err(Fault::garbled(format!("the SASL response has the wrong {name}")));
        }
        let field = |name| fields.get(name).map(|&value| value.to_owned()).ok_or_else(malformed);
        let user = field("username")?;
        Ok(Response {
            identifier: BASE64_STANDARD.decode(&user).map_err(|_| malformed())?,
            cnonce: field("cnonce")?,
            uri: field("digest-uri")?,
            proof: field("response")?,
            nonce: self.nonce,
            user,
        })
    }
}

impl Response {
    /// If the client knows the password: the server's own proof, and the connection's keys.
    pub fn verify(&self, password: &[u8]) -> Option<(String, Seal)> {
        let key = self.key(password);
        let right = self.proof(&key, "AUTHENTICATE").as_bytes().ct_eq(self.proof.as_bytes());
        bool::from(right).then(|| (format!("rspauth={}", self.proof(&key, "")), Seal::server(&key)))
    }

    /// The RFC's H(A1).
    fn key(&self, password: &[u8]) -> [u8; 16] {
        let Self { user, nonce, cnonce, .. } = self;
        let secret = Md5::digest(format!("{user}:{REALM}:{}", BASE64_STANDARD.encode(password)));
        Md5::new().chain_update(secret).chain_update(format!(":{nonce}:{cnonce}")).finalize().into()
    }

    fn proof(&self, key: &[u8; 16], method: &str) -> String {
        let Self { nonce, cnonce, uri, .. } = self;
        let digest = |text: String| hex::encode(Md5::digest(text));
        let request = digest(format!("{method}:{uri}:{:032}", 0));
        digest(format!("{}:{nonce}:{FIRST_USE}:{cnonce}:{QOP}:{request}", hex::encode(key)))
    }
}

/// Reads `a=1,b="2"`. No value that Hadoop sends has a quote or a comma in it.
fn directives(text: &str) -> Option<BTreeMap<&str, &str>> {
    let mut fields = BTreeMap::new();
    for directive in text.split(',') {
        let (name, value) = directive.split_once('=')?;
        if fields.insert(name.trim(), value.trim().trim_matches('"')).is_some() {
            return None;
        }
    }
    Some(fields)
}

/// What a client with this token would answer, and its keys.
#[cfg(test)]
pub fn answer(challenge: &[u8], identifier: &[u8], password: &[u8]) -> (String, Seal) {
    let nonce = directives(str::from_utf8(challenge).unwrap()).unwrap()["nonce"].to_owned();
    let (user, cnonce, uri) = (BASE64_STANDARD.encode(identifier), "c".into(), "/default".into());
    let own = Response { identifier: Vec::new(), nonce, user, cnonce, uri, proof: String::new() };
    let key = own.key(password);
    let text = format!(
        r#"username="{}",nonce="{}",nc={FIRST_USE},cnonce="c",digest-uri="/default",response={},qop={QOP},cipher="{CIPHER}""#,
        own.user,
        own.nonce,
        own.proof(&key, "AUTHENTICATE")
    );
    (text, Seal::client(&key))
}
