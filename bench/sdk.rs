//! Calling a `dev` cluster from within the benchmark's own process.

use clew_client::{Client, ClientConfig};
use clew_test_support::Dev;
use tokio::runtime::{Builder, Runtime};

pub fn config(cluster: &Dev) -> ClientConfig {
    clew_config::load(&cluster.path("dev/client.toml")).unwrap()
}

pub fn client(cluster: &Dev) -> Client {
    Client::new(&config(cluster)).unwrap()
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}
