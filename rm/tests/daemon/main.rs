//! The ResourceManager's stores and services, against real redb, real etcd and real sockets.

mod backup;
mod bad_input;
mod containers;
mod etcd;
mod formats;
mod manager;
mod site;
mod store;
mod takeover;

/// Runs each named `async fn(Site)` of this module on redb and on etcd.
#[macro_export]
macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        mod redb {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::site::Site::redb()).await;
            })*
        }

        mod etcd {
            $(#[tokio::test]
            #[ignore = "needs etcd"]
            async fn $test() {
                super::$test($crate::site::Site::etcd(clew_test_support::Etcd::start())).await;
            })*
        }
    };
}
