//! What is done to the cluster, and undone.

use std::time::{Duration, Instant, SystemTime};

use clew_test_support::{signal, wait_until};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};

use crate::{
    cluster::{Cluster, ETCDS, MANAGERS, NODES},
    network::HUB,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill(Target),
    Freeze(Target),
    Partition(Target),
    FillDisk(Target),
    KillLauncher,
    KillMasters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Etcd,
    ResourceManager,
    Node,
}

pub struct Fault {
    kind: Kind,
    pub host: &'static str,
    since: SystemTime,
    pub until: Instant,
}

/// A fault that has been healed.
pub struct Past {
    pub kind: Kind,
    pub host: &'static str,
    pub since: SystemTime,
    pub until: SystemTime,
}

/// Every kind once, in a random order, and so on.
pub fn plan(rng: &mut StdRng, count: usize) -> Vec<Kind> {
    let targets = [Target::Etcd, Target::ResourceManager, Target::Node];
    let on_each = [Kind::Kill, Kind::Freeze, Kind::Partition, Kind::FillDisk]
        .into_iter()
        .flat_map(|kind| targets.map(kind));
    let mut kinds: Vec<_> = on_each.chain([Kind::KillLauncher, Kind::KillMasters]).collect();
    let round = || {
        kinds.shuffle(rng);
        kinds.clone()
    };
    std::iter::repeat_with(round).flatten().take(count).collect()
}

impl Fault {
    pub fn strike(kind: Kind, cluster: &mut Cluster, active: &[Self], rng: &mut StdRng) -> Self {
        let hosts = match kind.target() {
            Target::Etcd => &ETCDS[..],
            Target::ResourceManager => &MANAGERS,
            Target::Node => &NODES,
        };
        let mut spared: Vec<_> =
            hosts.iter().copied().filter(|host| active.iter().all(|it| it.host != *host)).collect();
        spared.shuffle(rng);
        if kind == Kind::KillMasters {
            spared.sort_by_key(|node| cluster.launcher_and_masters(node).1.is_empty());
        }
        let (host, since) = (spared[0], SystemTime::now());
        match kind {
            Kind::Kill(_) => signal(cluster.daemons[host].pid(), SIGKILL),
            Kind::Freeze(_) => signal(cluster.daemons[host].pid(), SIGSTOP),
            Kind::Partition(_) => {
                let everyone = [&ETCDS[..], &MANAGERS, &NODES].concat();
                let others =
                    [&everyone[..], &ETCDS, &MANAGERS, &NODES].choose(rng).unwrap().to_vec();
                cluster.network.cut(
                    host,
                    &others.into_iter().filter(|other| *other != host).collect::<Vec<_>>(),
                );
            }
            Kind::FillDisk(_) => {
                drop(cluster.network.shell(
                    HUB,
                    &format!("! cat /dev/zero > {}/filler", cluster.disk(host).display()),
                ))
            }
            Kind::KillLauncher => cluster
                .launcher_and_masters(host)
                .0
                .into_iter()
                .for_each(|pid| signal(pid, SIGKILL)),
            Kind::KillMasters => cluster
                .launcher_and_masters(host)
                .1
                .into_iter()
                .for_each(|pid| signal(pid, SIGKILL)),
        }
        // Most outlast a lease or two. Some outlast the leader's patience with a node.
        let long = matches!(kind, Kind::Freeze(_) | Kind::Partition(_)) && rng.random_bool(0.4);
        let span = Duration::from_millis(if long { 11_000 } else { rng.random_range(200..4000) });
        Self { kind, host, since, until: Instant::now() + span }
    }

    pub fn heal(self, cluster: &mut Cluster) -> Past {
        let daemon = cluster.daemons.get_mut(self.host).unwrap();
        match self.kind {
            Kind::Kill(_) => wait_until("a killed daemon to end", || daemon.has_ended()),
            Kind::Freeze(_) => signal(daemon.pid(), SIGCONT),
            Kind::Partition(_) => cluster.network.mend(self.host),
            Kind::FillDisk(_) => drop(
                cluster
                    .network
                    .shell(HUB, &format!("rm {}/filler", cluster.disk(self.host).display())),
            ),
            Kind::KillLauncher | Kind::KillMasters => {}
        }
        // etcd may give up on a full disk. No daemon of ours may.
        if matches!(self.kind, Kind::Kill(_) | Kind::FillDisk(Target::Etcd)) {
            cluster.revive(self.host);
        }
        let daemon = cluster.daemons.get_mut(self.host).unwrap();
        assert!(
            ETCDS.contains(&self.host) || !daemon.has_ended(),
            "{} died:\n{}",
            self.host,
            daemon.stderr()
        );
        Past { kind: self.kind, host: self.host, since: self.since, until: SystemTime::now() }
    }
}

impl Kind {
    fn target(self) -> Target {
        match self {
            Self::Kill(target)
            | Self::Freeze(target)
            | Self::Partition(target)
            | Self::FillDisk(target) => target,
            Self::KillLauncher | Self::KillMasters => Target::Node,
        }
    }
}
