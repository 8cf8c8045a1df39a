//! The `[web]` table of the config, and the one-time codes that sign a browser in.

use std::{collections::VecDeque, net::SocketAddr, path::PathBuf, time::Duration};

use clew_net::{CredentialError, Https};
use clew_proto::{
    Now,
    limits::{Invalid, check_address, require},
    v1::Claims,
};
use serde::{Deserialize, Serialize};

/// What a browser's session is sealed for. It is no token: only the web UI takes it.
pub const WEB_SESSION: &str = "web session";
pub(super) const CODE_LIFE: Duration = Duration::from_mins(5);
/// A further code voids the user's oldest.
const CODES_PER_USER: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebConfig {
    pub listen: SocketAddr,
    /// Where browsers reach it, if that is not `listen`.
    pub url: Option<String>,
    /// Where browsers reach apps' own UIs. A `*` stands for a name of each app's own.
    pub app_url: Option<String>,
    /// PEM files: a chain that browsers trust, and its key.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, as behind a proxy that adds it.
    #[serde(default)]
    pub plain_http: bool,
    #[serde(default = "WebConfig::default_session_life", with = "humantime_serde")]
    pub session_life: Duration,
}

impl WebConfig {
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            url: None,
            app_url: None,
            cert: None,
            key: None,
            plain_http: false,
            session_life: Self::default_session_life(),
        }
    }

    /// Without a slash at its end. `resourcemanager` is the host:port that the daemon advertises.
    pub fn url(&self, resourcemanager: &str) -> String {
        let scheme = if self.cert.is_some() { "https" } else { "http" };
        match &self.url {
            Some(url) => url.trim_end_matches('/').to_lowercase(),
            None if self.listen.ip().is_loopback() => format!("{scheme}://{}", self.listen),
            None => format!(
                "{scheme}://{}:{}",
                clew_proto::host_of(resourcemanager),
                self.listen.port()
            ),
        }
    }

    /// Whether browsers reach it only on its own host, or through a tunnel.
    pub fn is_local(&self) -> bool {
        self.url.is_none() && self.listen.ip().is_loopback()
    }

    pub fn https(&self) -> Result<Option<Https>, CredentialError> {
        let files = self.cert.as_ref().zip(self.key.as_ref());
        files.map(|(cert, key)| Https::load(cert, key)).transpose()
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        require(self.listen.port() > 0, || "web.listen needs a port other than 0".into())?;
        require(self.cert.is_some() == self.key.is_some(), || {
            "web.cert and web.key go together".into()
        })?;
        require(self.cert.is_some() || self.plain_http || self.listen.ip().is_loopback(), || {
            format!(
                "web.listen is {}, so sessions and tokens would cross the network in the clear; \
                 set web.cert and web.key, or web.plain_http = true behind a proxy that adds TLS",
                self.listen
            )
        })?;
        require(self.url.as_deref().is_none_or(is_origin), || {
            "web.url must have a scheme, a host and no path, as in https://clew.example.com".into()
        })?;
        let has_wildcard =
            |url: &str| url.contains("://*.") && is_origin(&url.replacen("://*.", "://app.", 1));
        require(self.app_url.as_deref().is_none_or(has_wildcard), || {
            "web.app_url must start its host with \"*.\", as in https://*.apps.example.com".into()
        })?;
        let lives = Duration::from_secs(1)..=Duration::from_hours(30 * 24);
        require(lives.contains(&self.session_life), || {
            "web.session_life must be from 1s to 30 days".into()
        })
    }

    fn default_session_life() -> Duration {
        Duration::from_hours(8)
    }
}

fn is_origin(url: &str) -> bool {
    let url = url.trim_end_matches('/').to_lowercase();
    let host = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    host.is_some_and(|host| check_address(host).or(check_address(&format!("{host}:1"))).is_ok())
}

/// The codes that have not been used, oldest first. They die with the process.
#[derive(Default)]
pub(super) struct Codes(VecDeque<Code>);

struct Code {
    /// So that the time of a comparison tells nothing of the code.
    digest: String,
    expires: Duration,
    claims: Claims,
}

impl Codes {
    pub fn issue(&mut self, now: Now, claims: Claims) -> String {
        self.0.retain(|code| code.expires > now.uptime);
        let own = self.0.iter().enumerate().filter(|(_, code)| code.claims.user == claims.user);
        if let Some((oldest, _)) = own.rev().nth(CODES_PER_USER - 1) {
            self.0.remove(oldest);
        }
        let code = format!("{:032x}", u128::from_be_bytes(clew_net::random()));
        let digest = clew_net::sha256(code.as_bytes());
        self.0.push_back(Code { digest, expires: now.uptime + CODE_LIFE, claims });
        code
    }

    pub fn redeem(&mut self, now: Now, code: &str) -> Option<Claims> {
        let digest = clew_net::sha256(code.as_bytes());
        let code = self.0.remove(self.0.iter().position(|code| code.digest == digest)?)?;
        (code.expires > now.uptime).then_some(code.claims)
    }
}

/// Those of a browser's session, or a Hadoop ticket, that begins now. It is revoked with the token
/// that asked for it, and ends with it too, unless that is a host's token, which its holder renews
/// every few minutes.
pub(super) fn session_claims(now: Now, life: Duration, token: Claims) -> Claims {
    let own_end = token.expires_ms.filter(|_| token.voucher.is_none());
    Claims { expires_ms: Some(now.after(life).unix_ms.min(own_end.unwrap_or(u64::MAX))), ..token }
}

#[cfg(test)]
mod tests {
    use clew_proto::v1::Voucher;

    use super::*;

    #[test]
    fn a_code_is_good_once_for_a_while_and_only_its_user_can_crowd_it_out() {
        let (mut codes, now) = (Codes::default(), Now::default());
        let user = |name: &str| Claims { user: name.into(), ..Claims::default() };
        let other = codes.issue(now, user("other"));
        let own = [(); CODES_PER_USER + 1].map(|()| codes.issue(now, user("own")));
        assert_eq!(codes.redeem(now, &own[0]), None);
        assert_eq!(codes.redeem(now, &own[1]), Some(user("own")));
        assert_eq!(codes.redeem(now, &own[1]), None);
        assert_eq!(codes.redeem(now.after(CODE_LIFE), &own[2]), None);
        assert_eq!(codes.redeem(now, &other), Some(user("other")));
    }

    #[test]
    fn a_session_outlives_only_a_hosts_token() {
        let end = |expires_ms, voucher| {
            let token = Claims { expires_ms, voucher, ..Claims::default() };
            session_claims(Now::default(), Duration::from_secs(1), token).expires_ms.unwrap()
        };
        let ends = [end(None, None), end(Some(7), None), end(Some(7), Some(Voucher::default()))];
        assert_eq!(ends, [1000, 7, 1000]);
    }

    #[test]
    fn the_config_is_safe_unless_it_says_otherwise() {
        let url = |text: &str| {
            let config: WebConfig = clew_config::parse(text).unwrap();
            config.check().map(|()| config.url("head:7400")).map_err(|invalid| invalid.0)
        };
        assert_eq!(url("listen = '127.0.0.1:80'").unwrap(), "http://127.0.0.1:80");
        let open = |more: &str| url(&format!("listen = '0.0.0.0:80'\n{more}"));
        assert!(open("").unwrap_err().contains("in the clear"));
        assert_eq!(open("cert = 'a'\nkey = 'b'").unwrap(), "https://head:80");
        let proxied = |more: &str| open(&format!("plain_http = true\n{more}"));
        assert_eq!(proxied("url = 'HTTPS://Clew.example/'").unwrap(), "https://clew.example");
        assert!(proxied("url = 'https://example/clew'").unwrap_err().contains("no path"));
        assert!(proxied("app_url = 'https://apps.example'").unwrap_err().contains("\"*.\""));
        assert!(proxied("app_url = 'https://*.apps.example:8443'").is_ok());
    }
}
