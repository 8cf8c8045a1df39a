//! What this host's name service says of users, for whom no host has vouched.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use clew_proto::Now;
use nix::unistd::User;
use tokio::task::spawn_blocking;
use tonic::Status;

use crate::lock;

/// Of an answer. A user who submits hundreds of apps a second costs one look-up a second.
const LIFE: Duration = Duration::from_secs(1);

/// A uid and its groups, the primary one first.
pub type Account = (u32, Vec<String>);

/// Recent answers, each with the time at which it expires.
#[derive(Default)]
pub struct Accounts(Mutex<HashMap<String, (Duration, Option<Account>)>>);

impl Accounts {
    pub async fn find(&self, name: &str) -> Result<Option<Account>, Status> {
        let now = Now::real().uptime;
        if let Some((_, account)) = lock(&self.0).get(name).filter(|(expires, _)| now < *expires) {
            return Ok(account.clone());
        }
        // The name service may be a remote one.
        let wanted = name.to_owned();
        let account = spawn_blocking(move || look_up(&wanted)).await;
        let account = account.map_err(|error| Status::unavailable(error.to_string()))?;
        let mut answers = lock(&self.0);
        answers.retain(|_, (expires, _)| now < *expires);
        answers.insert(name.to_owned(), (now + LIFE, account.clone()));
        Ok(account)
    }
}

fn look_up(name: &str) -> Option<Account> {
    let user = User::from_name(name).ok()??;
    Some((user.uid.as_raw(), clew_net::groups_of(&user).ok()?))
}
