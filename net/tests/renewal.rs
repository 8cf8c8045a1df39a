//! A renewed certificate is used by a server that is already serving, and a dialer already made.

use std::time::Duration;

use clew_net::{Authority, CERTIFICATE_LIFE, Credentials, Dialer, PrivateKey, Role};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

#[tokio::test]
async fn an_expired_certificate_is_refused_until_it_is_renewed() {
    let (authority, key) = (Authority::generate().unwrap(), PrivateKey::generate().unwrap());
    let (role, dir) = (Role::Node("node"), tempfile::tempdir().unwrap());
    let certify = |life| authority.certify(role, 0, &key.public(), life).unwrap();
    Credentials::install(dir.path(), &certify(Duration::ZERO), &key).unwrap();
    let own = Credentials::load(dir.path()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, server) = (listener.local_addr().unwrap().to_string(), own.clone());
    tokio::spawn(async move { clew_net::serve(listener, &server, Default::default()).await });

    // It calls itself, so both ends show the certificate.
    let dialer = Dialer::with_certificate(&own);
    let until = async |wanted: fn(Result<(), tonic::Status>) -> bool| {
        let call = async || {
            let mut health = HealthClient::new(dialer.connect(&address, role).await?);
            health.check(HealthCheckRequest::default()).await.map(drop)
        };
        let wait = async {
            while !wanted(call().await) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(Duration::from_mins(2), wait).await.unwrap();
    };
    until(|result| result.is_err_and(|refusal| refusal.message().contains("expired"))).await;
    let fetch = || async { Ok(certify(CERTIFICATE_LIFE).certificate) };
    tokio::select! {
        never = own.keep_renewed(|| Duration::from_millis(10), fetch) => never,
        () = until(|result| result.is_ok()) => {}
    }
}
