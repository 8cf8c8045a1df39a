//! Real clusters for tests and benchmarks. Whatever goes wrong here panics.

mod dev;
mod etcd;
mod hadoop;
mod process;
mod stores;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use dev::{Clew, Dev};
pub use etcd::{Etcd, loopback};
pub use hadoop::{
    QUICK_JVM, hadoop_home, hadoop_jar, hadoop_jars, hadoop_java, isolate, java, site_xml,
    spark_home,
};
pub use process::{Ran, Running, is_alive, signal};
pub use stores::{Hdfs, S3};

/// What `tests/servers/install` fills.
pub const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/servers");
/// Long enough for an emulated guest on a busy host. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(100)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
