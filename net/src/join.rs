//! A join token as people pass it on: the token, and the CA that it pins.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use clew_proto::limits::Invalid;
use tokio_rustls::rustls::pki_types::{CertificateDer, TrustAnchor, pem::PemObject};

pub struct JoinToken {
    pub(crate) anchor: TrustAnchor<'static>,
    pub token: String,
}

impl JoinToken {
    /// `ca` is PEM.
    pub fn new(ca: &str, token: String) -> Result<Self, Invalid> {
        let anchor = anchor(ca).ok_or_else(|| Invalid("the CA's certificate is damaged".into()))?;
        Ok(Self { anchor, token })
    }

    /// Whether the token is for the cluster that has this CA.
    pub fn pins(&self, ca: &str) -> bool {
        anchor(ca).as_ref() == Some(&self.anchor)
    }
}

fn anchor(ca: &str) -> Option<TrustAnchor<'static>> {
    let certificate = CertificateDer::from_pem_slice(ca.as_bytes()).ok()?;
    Some(webpki::anchor_from_trusted_cert(&certificate).ok()?.to_owned())
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TrustAnchor { subject, subject_public_key_info: key, .. } = &self.anchor;
        write!(f, "{}.{}:{}", BASE64.encode(subject), BASE64.encode(key), self.token)
    }
}

impl FromStr for JoinToken {
    type Err = Invalid;

    /// Mail and terminals break long lines, so white space counts for nothing.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let parse = || {
            let (pin, token) = text.split_once(':')?;
            let (subject, key) = pin.split_once('.')?;
            let anchor = TrustAnchor {
                subject: BASE64.decode(subject).ok()?.into(),
                subject_public_key_info: BASE64.decode(key).ok()?.into(),
                name_constraints: None,
            };
            Some(Self { anchor, token: token.to_owned() })
        };
        parse().ok_or_else(|| Invalid("that is not a join token, or not all of one".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_token_survives_being_wrapped_and_pins_one_ca() {
        let [ca, other] = [(); 2].map(|()| Authority::generate().unwrap().certificate());
        let mut text = JoinToken::new(&ca, "claims.signature".into()).unwrap().to_string();
        text.insert_str(80, "\r\n ");
        let read: JoinToken = format!("\u{feff}{text}\n").parse().unwrap();
        assert!(read.pins(&ca) && !read.pins(&other));
        assert_eq!(read.token, "claims.signature");
        assert!(text[..100].parse::<JoinToken>().is_err());
    }
}
