//! A place for ResourceManagers and their store.

use std::{error::Error, fmt::Debug, net::SocketAddr, path::PathBuf, time::Duration};

use clew_net::{Authority, Role};
use clew_proto::AppId;
use clew_rm::{
    Config, EtcdConfig,
    records::{AppRecord, Change, CheckpointRecord, Key, Records},
    store::{Store, Term, Writer},
};
use clew_test_support::{Etcd, PATIENCE, loopback};
use tempfile::TempDir;

pub struct Site {
    pub config: Config,
    pub authority: Authority,
    pub etcd: Option<Etcd>,
    dir: TempDir,
}

/// A store that this test leads.
pub struct Leading {
    pub records: Records,
    pub writer: Writer,
    pub store: Store,
}

impl Site {
    pub fn redb() -> Self {
        let (dir, authority) = (TempDir::new().unwrap(), Authority::generate().unwrap());
        let listen = SocketAddr::from((loopback(), 17001));
        let mut config = Config::new(dir.path().join("state"), dir.path().join("keys"), listen);
        // The nodes and masters of these tests send no heartbeats.
        config.timeouts.heartbeat = PATIENCE;
        (config.timeouts.node, config.timeouts.master) = (5 * PATIENCE, 5 * PATIENCE);
        authority.issue(Role::ResourceManager, &config.credentials).unwrap();
        Self { config, authority, etcd: None, dir }
    }

    /// With a lease that does not run out, however busy the machine.
    pub fn etcd(etcd: Etcd) -> Self {
        let mut site = Self::redb();
        let config = EtcdConfig { lease: 5 * PATIENCE, ..EtcdConfig::new(etcd.endpoints()) };
        (site.config.etcd, site.etcd) = (Some(config), Some(etcd));
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn server(&mut self) -> &mut Etcd {
        self.etcd.as_mut().unwrap()
    }

    pub fn etcd_config(&mut self) -> &mut EtcdConfig {
        self.config.etcd.as_mut().unwrap()
    }

    /// Where candidate number `n` says that it listens.
    pub fn address(&self, n: u16) -> SocketAddr {
        SocketAddr::new(self.config.listen.ip(), 17000 + n)
    }

    pub fn stand(&self, n: u16) -> Store {
        Store::open(&self.config, &self.address(n).to_string()).unwrap()
    }

    pub async fn lead(&self) -> Leading {
        Leading::win(self.stand(1)).await
    }

    pub async fn read(&self) -> Records {
        self.lead().await.close().await
    }

    pub async fn write(&self, changes: Vec<Change>) {
        let leading = self.lead().await;
        leading.commit(changes).await;
        leading.close().await;
    }
}

impl Leading {
    pub async fn win(mut store: Store) -> Self {
        let Term { records, writer } = soon(store.lead()).await.unwrap();
        Self { records, writer, store }
    }

    pub async fn commit(&self, changes: Vec<Change>) {
        soon(self.writer.commit(changes)).await.unwrap();
    }

    /// Gives the records with which the term began.
    pub async fn close(self) -> Records {
        self.store.close(Some(self.writer)).await;
        self.records
    }
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it took too long")
}

/// Tries until it works.
pub async fn eventually<T, E: Debug>(mut work: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = std::time::Instant::now();
    loop {
        match soon(work()).await {
            Ok(done) => return done,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{error:?}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn app(id: u64, name: &str) -> Change {
    vec![Key::App(AppId(id)).put(&AppRecord { name: name.into(), ..AppRecord::default() })]
}

pub fn checkpoint(id: u64, fill: u8, bytes: usize) -> Change {
    let record = CheckpointRecord { data: vec![fill; bytes], ..CheckpointRecord::default() };
    vec![Key::Checkpoint(AppId(id)).put(&record)]
}

pub fn names(records: &Records) -> Vec<&str> {
    records.apps.values().map(|app| app.name.as_str()).collect()
}

/// What a store should hold after `changes`.
pub fn model<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Records {
    let mut records = Records::default();
    changes.into_iter().flatten().for_each(|it| records.apply(&it.key, it.value.as_deref()));
    records
}

/// Checks that the error or one of its causes says `phrase`.
#[track_caller]
pub fn assert_says(error: &dyn Error, phrase: &str) {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    assert!(causes.any(|cause| cause.to_string().contains(phrase)), "no {phrase:?} in {error:?}");
}
