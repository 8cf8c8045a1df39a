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
use tonic::{Response, Status};

use crate::{Dialer, Link, Role, describe, is_transient, lock};

const LEADER_HEADER: &str = "clew-leader";
const ALL_HEADER: &str = "clew-resourcemanagers";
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

/// An answer that also names the cluster's ResourceManagers, for [`Leader::learn_from`].
pub fn naming<T>(resourcemanagers: &[String], answer: T) -> Response<T> {
    let mut response = Response::new(answer);
    if let Ok(header) = resourcemanagers.join(",").parse() {
        response.metadata_mut().insert(ALL_HEADER, header);
    }
    response
}

/// The ResourceManagers that an answer names.
pub fn named_in<T>(response: &Response<T>) -> Option<Vec<String>> {
    let named = response.metadata().get(ALL_HEADER)?.to_str().ok()?;
    Some(named.split_terminator(',').map(str::to_owned).collect())
}

/// Whichever ResourceManager leads. Clones share a connection.
#[derive(Clone)]
pub struct Leader {
    dialer: Dialer,
    configured: Arc<[String]>,
    learnt: Arc<Mutex<Vec<String>>>,
    /// It keeps to the address that it was made with.
    fixed: bool,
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
        Self {
            dialer,
            configured: addresses.into(),
            learnt: Arc::default(),
            fixed: false,
            last: Arc::default(),
        }
    }

    /// For calls to one ResourceManager whether it leads or not, on a connection of their own.
    pub fn only(&self, address: String) -> Self {
        Self { fixed: true, ..Self::new(self.dialer.clone(), vec![address]) }
    }

    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Those that it was made with, then those that it has learnt.
    pub fn addresses(&self) -> Vec<String> {
        let learnt = lock(&self.learnt);
        let new = learnt.iter().filter(|address| !self.configured.contains(address));
        self.configured.iter().chain(new).cloned().collect()
    }

    /// Takes in the cluster's own list of its ResourceManagers.
    pub fn learn(&self, addresses: Vec<String>) {
        if !self.fixed {
            *lock(&self.learnt) = addresses;
        }
    }

    /// Learns the list that an answer names, and gives it if that changed the addresses.
    pub fn learn_from<T>(&self, response: &Response<T>) -> Option<Vec<String>> {
        let (named, before) = (named_in(response)?, self.addresses());
        self.learn(named.clone());
        (self.addresses() != before).then_some(named)
    }

    /// Renews the caller's token if that is due, and learns what the agent knows.
    pub async fn refresh(&self, urgent: bool) -> Result<(), Status> {
        self.dialer.refresh(urgent).await?.into_iter().for_each(|known| self.learn(known));
        Ok(())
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
            let mut untried = Vec::new();
            // After a round in vain, the agent may know of a ResourceManager that is new.
            match self.refresh(pause > FIRST_PAUSE).await {
                Ok(()) => {
                    problems.remove("");
                    untried.extend(self.addresses().into_iter().rev());
                    untried.extend(self.remembered().map(|(address, _)| address));
                }
                Err(status) if is_transient(&status) => {
                    problems.insert(String::new(), describe(&status));
                }
                Err(status) => return Err(status),
            }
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

    pub fn is_connected(&self) -> bool {
        lock(&self.last).is_some()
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
        lock(&self.last).clone()
    }

    fn remember(&self, last: Option<(String, Link)>) {
        *lock(&self.last) = last;
    }
}
