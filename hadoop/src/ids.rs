//! YARN's names for apps, attempts and containers. Their numbers are clew's own.

use std::fmt;

use clew_proto::{AppId, ContainerId};

use crate::{fault::Fault, wire};

/// Makes and reads the ids of one cluster.
#[derive(Clone, Copy, Debug)]
pub struct Ids {
    /// Where YARN has the time at which its ResourceManager started.
    pub cluster: i64,
}

impl Ids {
    /// Staging folders are named by these ids, so clusters that share an HDFS must differ in them.
    pub fn of(ca: &str) -> Self {
        const THIRTEEN_DIGITS: i64 = 1_000_000_000_000;
        let digest = i64::from_str_radix(&clew_net::sha256(ca.trim().as_bytes())[..15], 16);
        Self { cluster: THIRTEEN_DIGITS + digest.expect("it is in hex") % THIRTEEN_DIGITS }
    }

    pub fn app(self, app: u64) -> wire::ApplicationId {
        wire::ApplicationId { id: app as i32, cluster: self.cluster }
    }

    pub fn attempt(self, app: u64, attempt: u32) -> wire::AttemptId {
        wire::AttemptId { app: Some(self.app(app)), attempt: attempt as i32 }
    }

    pub fn container(self, app: u64, attempt: u32, container: u64) -> wire::ContainerId {
        wire::ContainerId { attempt: Some(self.attempt(app, attempt)), id: container as i64 }
    }

    /// Reads `application_CLUSTER_N`, or with another `prefix` such a name as a job's.
    pub fn parse(self, prefix: &str, name: &str) -> Option<AppId> {
        let (cluster, id) = name.strip_prefix(prefix)?.strip_prefix('_')?.split_once('_')?;
        let id = wire::ApplicationId { id: id.parse().ok()?, cluster: cluster.parse().ok()? };
        self.own(Some(id)).ok()
    }

    /// clew's id of the app, if it is of this cluster.
    pub(crate) fn own(self, id: Option<wire::ApplicationId>) -> Result<AppId, Fault> {
        let id = id.unwrap_or_default();
        let number = u64::try_from(id.id).ok().filter(|_| id.cluster == self.cluster);
        number.map(AppId).ok_or_else(|| Fault::no_app(format!("{id} is not of this cluster")))
    }
}

impl wire::ApplicationId {
    /// Where YARN's proxy serves the app's own UI. The app puts it before its links.
    pub fn proxy_path(self) -> String {
        format!("/proxy/{self}")
    }
}

impl fmt::Display for wire::ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster, self.id)
    }
}

impl fmt::Display for wire::AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wire::ApplicationId { id, cluster } = self.app.unwrap_or_default();
        write!(f, "appattempt_{cluster}_{id:04}_{:06}", self.attempt)
    }
}

impl fmt::Display for wire::ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wire::AttemptId { app, attempt } = self.attempt.unwrap_or_default();
        let (wire::ApplicationId { id, cluster }, own) =
            (app.unwrap_or_default(), ContainerId(self.id as u64));
        let (epoch, serial) = (own.epoch(), own.serial());
        write!(f, "container_e{epoch:02}_{cluster}_{id:04}_{attempt:02}_{serial:06}")
    }
}

impl fmt::Display for wire::NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[test]
fn ids_read_as_yarns_do() {
    let ids = Ids { cluster: 1_400_000_000_007 };
    let container = ids.container(42, 2, ContainerId::new(3, 17).0);
    assert_eq!(container.to_string(), "container_e03_1400000000007_0042_02_000017");
    assert_eq!(ids.attempt(42, 2).to_string(), "appattempt_1400000000007_0042_000002");
    assert_eq!(ids.parse("application", &ids.app(12_345).to_string()), Some(AppId(12_345)));
    assert_eq!(ids.parse("job", "job_1400000000008_0042"), None);
}
