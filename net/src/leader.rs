//! Finding the ResourceManager that leads, and finding the next when it falls.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tonic::Status;

use crate::{Dialer, Link, Role, describe, is_transient};

const LEADER_HEADER: &str = "clew-leader";
/// The pause after each round of addresses starts short, for a planned handover, and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A dead machine refuses no connection. After this long the next address is dialled as well.
const HEAD_START: Duration = Duration::from_millis(100);

/// A standby's answer to a call that only the leader can serve.
pub fn not_leader(leader: Option<&str>) -> Status {
    let Some((address, Ok(header))) = leader.map(|address| (address, address.parse())) else {
        return Status::unavailable("no ResourceManager leads at the moment");
    };
    let mut status =
        Status::unavailable(format!("this ResourceManager stands by; {address} leads"));
    status.metadata_mut().insert(LEADER_HEADER, header);
    status
}

/// Whichever ResourceManager leads. Clones share a connection.
#[derive(Clone)]
pub struct Leader {
    dialer: Dialer,
    addresses: Arc<[String]>,
    last: Arc<Mutex<Option<(String, Link)>>>,
}

/// Connections under way. They outlast a round, so that a silent machine holds up only the first.
#[derive(Default)]
struct Dials {
    addresses: BTreeSet<String>,
    tasks: JoinSet<Dialed>,
}

type Dialed = (String, Result<Link, Status>);

impl Leader {
    pub fn new(dialer: Dialer, addresses: Vec<String>) -> Self {
        Self { dialer, addresses: addresses.into(), last: Arc::default() }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// Makes `call` at the leader, so it must be safe to repeat. Every address is tried at least
    /// once, and again until `patience` has run out.
    pub async fn call<T, F>(
        &self,
        patience: Duration,
        mut call: impl FnMut(Link) -> F,
    ) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
        let (mut dials, mut problems) = (Dials::default(), BTreeMap::new());
        loop {
            let mut untried: Vec<String> = self.addresses.iter().rev().cloned().collect();
            untried.extend(self.remembered().map(|(address, _)| address));
            let mut tried = Vec::new();
            let last_round = started.elapsed() >= patience;
            loop {
                untried.retain(|address| {
                    !tried.contains(address) && !dials.addresses.contains(address)
                });
                let next = untried.pop();
                let wait = match &next {
                    Some(_) => HEAD_START,
                    None if last_round => Duration::MAX,
                    None => Duration::ZERO,
                };
                let (address, link) = match self.reach(next, &mut dials, wait).await {
                    Some(reached) => reached,
                    None if wait == HEAD_START => continue,
                    None => break,
                };
                let result = match link {
                    Ok(link) => call(link).await,
                    Err(status) => Err(status),
                };
                match result {
                    Err(status) if is_transient(&status) => {
                        self.forget();
                        let named = status
                            .metadata()
                            .get(LEADER_HEADER)
                            .and_then(|header| header.to_str().ok());
                        untried.extend(named.map(str::to_owned));
                        problems.insert(address.clone(), describe(&status));
                    }
                    answer => return answer,
                }
                tried.push(address);
            }
            if last_round {
                let mut problems: Vec<_> = problems.into_values().collect();
                problems.dedup();
                return Err(Status::unavailable(problems.join("; ")));
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Drops the connection, for a caller whose stream broke or fell silent.
    pub fn forget(&self) {
        self.remember(None);
    }

    /// Dials `next`, and waits for whichever dial ends first.
    async fn reach(
        &self,
        next: Option<String>,
        dials: &mut Dials,
        wait: Duration,
    ) -> Option<Dialed> {
        if let Some(address) = next {
            if let Some((_, link)) = self.remembered().filter(|(last, _)| *last == address) {
                return Some((address, Ok(link)));
            }
            let dialer = self.dialer.clone();
            dials.addresses.insert(address.clone());
            dials.tasks.spawn(async move {
                let link = dialer.connect(&address, Role::ResourceManager).await;
                (address, link)
            });
        }
        let (address, link) = timeout(wait, dials.tasks.join_next()).await.ok()??.ok()?;
        dials.addresses.remove(&address);
        self.remember(link.clone().ok().map(|link| (address.clone(), link)));
        Some((address, link))
    }

    fn remembered(&self) -> Option<(String, Link)> {
        self.last.lock().expect("no holder panics").clone()
    }

    fn remember(&self, last: Option<(String, Link)>) {
        *self.last.lock().expect("no holder panics") = last;
    }
}
