//! etcd behind TLS and passwords.

use std::{fs, time::Duration};

use clew_test_support::{Etcd, loopback};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{standby, trouble};
use crate::site::{Leading, Site, app, assert_says, eventually, names};

/// Holds `ca.pem`, and under it `cert.pem` and `key.pem` for `host`.
fn certificates(host: &str) -> TempDir {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "root");
    let ca = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let (dir, key) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
    let cert = CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    for (name, pem) in [("ca", ca.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())] {
        fs::write(dir.path().join(format!("{name}.pem")), pem).unwrap();
    }
    dir
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn over_tls_both_sides_prove_who_they_are() {
    let host = loopback();
    let (ours, strangers) = (certificates(&host.to_string()), certificates(&host.to_string()));
    let options = "--client-cert-auth --trusted-ca-file DIR/ca.pem --cert-file DIR/cert.pem \
                   --key-file DIR/key.pem";
    let options = options.replace("DIR", ours.path().to_str().unwrap());
    let mut site = Site::etcd(Etcd::start_at(host, 1, &options));
    let config = site.etcd_config();
    config.ca = Some(ours.path().join("ca.pem"));
    assert_says(&trouble(&site).await, "etcd at https://");

    let config = site.etcd_config();
    config.cert = Some(ours.path().join("cert.pem"));
    config.key = Some(ours.path().join("key.pem"));
    site.write(vec![app(1, "secured")]).await;
    assert_eq!(names(&site.read().await), ["secured"]);

    site.etcd_config().ca = Some(strangers.path().join("ca.pem"));
    assert_says(&trouble(&site).await, "invalid peer certificate");
}

/// An etcd whose user `clew` may touch only the keys below `/clew/`.
fn guarded(options: &str) -> Site {
    let mut site = Site::etcd(Etcd::start_at(loopback(), 1, &format!("--bcrypt-cost 4 {options}")));
    for words in [
        "user add root:unused",
        "user grant-role root root",
        "user add clew:secret",
        "role add clew",
        "role grant-permission clew --prefix readwrite /clew/",
        "user grant-role clew clew",
        "auth enable",
    ] {
        site.server().ctl(words);
    }
    let file = site.path("password");
    fs::write(&file, "\u{feff}secret\r\n").unwrap();
    (site.etcd_config().user, site.etcd_config().password_file) = (Some("clew".into()), Some(file));
    site
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_user_needs_the_password_and_only_its_own_prefix() {
    let mut site = guarded("");
    site.write(vec![app(1, "guarded")]).await;
    assert_eq!(names(&site.read().await), ["guarded"]);

    site.etcd_config().prefix = "/other".into();
    assert_says(&trouble(&site).await, "permission denied");
    fs::write(site.path("password"), "wrong").unwrap();
    assert_says(&trouble(&site).await, "invalid user ID or password");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_standby_whose_token_has_expired_takes_over_and_sees_its_own_fall() {
    let mut site = guarded("--auth-token-ttl 1");
    let first = site.lead().await;
    let second = standby(&site, 2, 1);
    // etcd looks for expired tokens once a second, and any question about one would renew it.
    tokio::time::sleep(Duration::from_secs(3)).await;
    eventually(async || first.writer.commit(vec![app(1, "first")]).await).await;
    first.close().await;
    let second = Leading::win(second).await;
    assert_eq!(names(&second.records), ["first"]);
    site.server().ctl("--user clew:secret del /clew/election/leader");
    crate::site::soon(second.writer.deposed()).await;
    second.close().await;
}
