//! Finding the ResourceManager that leads, and finding the next when it falls.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::{Dialer, Link, Role, describe, is_transient};

const LEADER_HEADER: &str = "clew-leader";
/// The pause after each round of addresses starts short, for a planned handover, and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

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
        loop {
            let mut problems = Vec::new();
            let mut untried: Vec<String> = self.addresses.iter().rev().cloned().collect();
            let mut tried = Vec::new();
            untried.extend(self.remembered().map(|(address, _)| address));
            while let Some(address) = untried.pop() {
                if tried.contains(&address) {
                    continue;
                }
                let result = match self.link(&address).await {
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
                        problems.push(describe(&status));
                    }
                    answer => return answer,
                }
                tried.push(address);
            }
            if started.elapsed() >= patience {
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

    async fn link(&self, address: &str) -> Result<Link, Status> {
        if let Some((_, link)) = self.remembered().filter(|(last, _)| last == address) {
            return Ok(link);
        }
        let link = self.dialer.connect(address, Role::ResourceManager).await?;
        self.remember(Some((address.to_owned(), link.clone())));
        Ok(link)
    }

    fn remembered(&self) -> Option<(String, Link)> {
        self.last.lock().expect("no holder panics").clone()
    }

    fn remember(&self, last: Option<(String, Link)>) {
        *self.last.lock().expect("no holder panics") = last;
    }
}
