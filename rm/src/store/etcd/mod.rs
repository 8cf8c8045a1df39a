//! The store of several ResourceManagers, and their election.
//!
//! Each holds a lease. Whoever creates the leader's key under its lease leads until that key is
//! gone, and every write names the revision that created it. The others mirror the records, so
//! that taking over reads nothing.

mod client;
mod mirror;
mod rivals;
mod writes;

mod pb {
    tonic::include_proto!("etcdserverpb");
}

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    future::pending,
    path::PathBuf,
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use self::{
    client::{AGREE, Access, Client},
    mirror::{Mirror, folder, scan},
    pb::{
        KeyValue, LeaseGrantRequest, LeaseLife, LeaseRef, TxnRequest, kv_client::KvClient,
        lease_client::LeaseClient,
    },
    writes::{Writes, created_at, key, put},
};
use super::{Offers, StoreError, Term, View};
use crate::{Config, Error, EtcdConfig};

// The keys, below the config's prefix.
const RECORDS: &str = "/records/";
const ELECTION: &str = "/election/";
const LEADER: &str = "/election/leader";
const MEMBERS: &str = "/election/members/";
const FENCE: &str = "/fence";

const RETRY: Duration = Duration::from_millis(200);
/// For ending a lease, which otherwise just runs out.
const REVOKE: Duration = Duration::from_secs(1);
/// In the life of a lease. Each may take as long again before the next member is tried.
const RENEWALS: u32 = 5;

pub struct Candidate {
    config: EtcdConfig,
    access: Access,
    credentials: PathBuf,
    address: String,
    view: View,
}

/// A candidate at work on its thread.
struct Campaign<'a> {
    candidate: &'a Candidate,
    /// Renewals do not share a connection with writes, which may be large.
    control: Client,
    data: Client,
    lease: Cell<Option<i64>>,
    /// While it leads, the addresses of the others.
    rivals: RefCell<BTreeSet<String>>,
}

impl Candidate {
    pub fn new(
        config: &Config,
        etcd: &EtcdConfig,
        address: &str,
        view: View,
    ) -> Result<Self, Error> {
        Ok(Self {
            config: etcd.clone(),
            access: Access::new(etcd)?,
            credentials: config.credentials.clone(),
            address: address.to_owned(),
            view,
        })
    }

    pub fn serve(self, offers: &Offers) {
        let campaign = Campaign {
            candidate: &self,
            control: Client::new(&self.access),
            data: Client::new(&self.access),
            lease: Cell::new(None),
            rivals: RefCell::default(),
        };
        let stand = async {
            tokio::select! {
                never = campaign.stand(offers) => never,
                () = offers.closed() => campaign.resign().await,
            }
        };
        match runtime() {
            Ok(runtime) => {
                runtime.block_on(stand);
                // A name lookup may still be under way.
                runtime.shutdown_background();
            }
            Err(error) => drop(offers.blocking_send(Err(error))),
        }
    }
}

impl Campaign<'_> {
    async fn stand(&self, offers: &Offers) -> ! {
        loop {
            let lease = self.insist(async || self.join().await).await;
            tokio::select! {
                () = self.renew(lease) => {}
                () = self.follow_then_lead(lease.id, offers) => {}
            }
            self.rivals.take();
            self.candidate.view.seen().leader = None;
            self.candidate.view.seen().records = None;
            self.resign().await;
        }
    }

    async fn join(&self) -> Result<LeaseLife, StoreError> {
        let Candidate { config, address, .. } = self.candidate;
        let request = LeaseGrantRequest { seconds: config.lease.as_secs() as i64 };
        let grant = self
            .control
            .call(AGREE, async |link| LeaseClient::new(link).lease_grant(request).await);
        let lease = grant.await?.into_inner();
        self.lease.set(Some(lease.id));
        let member = put(key(&config.prefix, &format!("{MEMBERS}{address}")), Vec::new(), lease.id);
        self.transact(TxnRequest { compare: Vec::new(), success: vec![member] }).await?;
        Ok(lease)
    }

    /// Until the lease has expired, or leading on without it would do harm.
    async fn renew(&self, lease: LeaseLife) {
        let life = Duration::from_secs(lease.seconds.max(1) as u64);
        let (mut renewed, mut failing) = (Instant::now(), false);
        loop {
            sleep(life / RENEWALS).await;
            let asked = Instant::now();
            let answer = self.control.call(life / RENEWALS, async |link| {
                let request = tokio_stream::once(LeaseRef { id: lease.id });
                let mut answers =
                    LeaseClient::new(link).lease_keep_alive(request).await?.into_inner();
                answers.message().await?.ok_or_else(|| Status::unavailable("it gave no answer"))
            });
            match answer.await {
                Ok(LeaseLife { seconds: 1.., .. }) => {
                    renewed = asked;
                    if std::mem::take(&mut failing) {
                        self.report(None);
                    }
                }
                Ok(_) => return tracing::warn!("the lease in etcd has expired"),
                Err(_) if renewed.elapsed() < life => {}
                Err(trouble) => {
                    failing = true;
                    self.report(Some(trouble));
                    if !self.rivals_stand_by().await {
                        return tracing::warn!("etcd is out of reach, and another may lead");
                    }
                }
            }
        }
    }

    async fn rivals_stand_by(&self) -> bool {
        let rivals = self.rivals.borrow().clone();
        for address in &rivals {
            if !rivals::stands_by(address, &self.candidate.credentials).await {
                return false;
            }
        }
        true
    }

    /// Returns when a term has ended.
    async fn follow_then_lead(&self, lease: i64, offers: &Offers) {
        let Candidate { config, view, .. } = self.candidate;
        let mut mirror = Mirror::new(&self.control, &config.prefix, view);
        // Only the mirror says who won. By then it has every write of earlier leaders.
        self.insist(async || mirror.advance().await).await;
        let won = loop {
            match mirror.leader.clone() {
                Some(leader) if leader.lease == lease => break leader.create_revision,
                Some(leader) => tokio::select! {
                    () = self.follow(&mut mirror, leader.create_revision, |_| ()) => {}
                    never = self.revoke_once_dead(&leader) => never,
                },
                None => {
                    self.insist(async || self.run_for_leader(lease).await).await;
                    self.insist(async || mirror.advance().await).await;
                }
            }
        };
        let (term, jobs) = Term::new(mirror.take_records());
        drop(offers.send(Ok(term)).await);
        let note_rivals = |members: &BTreeSet<String>| {
            self.rivals.replace(members.clone());
            self.rivals.borrow_mut().remove(&self.candidate.address);
        };
        tokio::select! {
            () = Writes::new(&self.data, &config.prefix, won, config.compact).serve(jobs) => {}
            () = self.follow(&mut mirror, won, note_rivals) => {}
        }
    }

    /// Keeps the mirror up to date until `term` is over.
    async fn follow(&self, mirror: &mut Mirror<'_>, term: i64, note: impl Fn(&BTreeSet<String>)) {
        while mirror.leader.as_ref().is_some_and(|leader| leader.create_revision == term) {
            note(&mirror.members);
            self.insist(async || mirror.advance().await).await;
        }
    }

    /// A leader whose process is gone need not be waited out. Were it alive after all, this would
    /// cost a change of leader and nothing else.
    async fn revoke_once_dead(&self, leader: &KeyValue) -> ! {
        let address = String::from_utf8_lossy(&leader.value);
        rivals::stops_listening(&address).await;
        tracing::info!("the leader at {address} has ended");
        self.revoke(&self.data, leader.lease).await;
        pending().await
    }

    async fn run_for_leader(&self, lease: i64) -> Result<(), StoreError> {
        let Candidate { config: EtcdConfig { prefix, .. }, address, .. } = self.candidate;
        let claim = put(key(prefix, LEADER), address.clone().into_bytes(), lease);
        let fence = put(key(prefix, FENCE), 0u64.to_be_bytes().to_vec(), 0);
        let compare = vec![created_at(key(prefix, LEADER), 0)];
        self.transact(TxnRequest { compare, success: vec![claim, fence] }).await
    }

    /// On the connection for writes, which is then ready for the first.
    async fn transact(&self, request: TxnRequest) -> Result<(), StoreError> {
        let call = async |link| KvClient::new(link).txn(request.clone()).await;
        self.data.call(AGREE, call).await.map(drop)
    }

    async fn resign(&self) {
        if let Some(lease) = self.lease.get() {
            self.revoke(&self.control, lease).await;
            self.lease.set(None);
        }
    }

    /// Revoking a leader's lease deletes its key, which every standby watches.
    async fn revoke(&self, client: &Client, id: i64) {
        let call = async |link| LeaseClient::new(link).lease_revoke(LeaseRef { id }).await;
        let _ = timeout(REVOKE, client.call(REVOKE, call)).await;
    }

    /// Tries until it works, and meanwhile shows why it does not.
    async fn insist<T>(&self, mut work: impl AsyncFnMut() -> Result<T, StoreError>) -> T {
        loop {
            match work().await {
                Ok(done) => {
                    self.report(None);
                    return done;
                }
                Err(trouble) => self.report(Some(trouble)),
            }
            sleep(RETRY).await;
        }
    }

    fn report(&self, trouble: Option<StoreError>) {
        let view = &self.candidate.view;
        match (view.trouble(), &trouble) {
            (None, Some(trouble)) => tracing::warn!("{trouble}"),
            (Some(_), None) => tracing::info!("etcd answers again"),
            _ => {}
        }
        view.set_trouble(trouble);
    }
}

/// Reads every record as it was at one moment, without joining the election. It blocks.
pub fn read(config: &EtcdConfig, mut visit: impl FnMut(&str, &[u8])) -> Result<(), Error> {
    let (client, range) = (Client::new(&Access::new(config)?), folder(&config.prefix, RECORDS));
    let start = range.0.len();
    let read = scan(&client, range, |pair| {
        visit(&String::from_utf8_lossy(&pair.key[start..]), &pair.value);
    });
    Ok(runtime()?.block_on(read).map(drop)?)
}

fn runtime() -> Result<tokio::runtime::Runtime, StoreError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| StoreError(format!("cannot start its runtime: {error}")))
}

/// Whether the files that the config names can be used.
pub fn check(config: &EtcdConfig) -> Result<(), Error> {
    Access::new(config).map(drop)
}
