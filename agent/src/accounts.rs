//! Which ids a grant's user runs with on this node.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    sync::Arc,
    time::{Duration, Instant},
};

use clew_proto::{
    limits::{is_file_name, is_system_uid},
    v1::{Account, Exit},
};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use procfs::net::TcpState;
use tokio::sync::OnceCell;

use crate::blocking;

/// A lookup may cross the network, so its answer serves for this long.
const LIFETIME: Duration = Duration::from_secs(30);

pub(crate) struct Accounts {
    system_users: Vec<String>,
    recent: BTreeMap<String, Arc<Lookup>>,
}

/// Made once, for all the containers that wait for it.
pub(crate) struct Lookup {
    user: String,
    listed: bool,
    begun: Instant,
    answer: OnceCell<Result<Account, String>>,
}

impl Accounts {
    pub fn new(system_users: Vec<String>) -> Self {
        Self { system_users, recent: BTreeMap::new() }
    }

    pub fn look_up(&mut self, user: &str) -> Arc<Lookup> {
        // A failure is not kept: the admin may just have made the account.
        self.recent.retain(|_, lookup| {
            lookup.begun.elapsed() < LIFETIME && !matches!(lookup.answer.get(), Some(Err(_)))
        });
        let lookup = self.recent.entry(user.to_owned()).or_insert_with(|| {
            let listed = self.system_users.iter().any(|name| name == user);
            let (user, begun) = (user.to_owned(), Instant::now());
            Arc::new(Lookup { user, listed, begun, answer: OnceCell::new() })
        });
        Arc::clone(lookup)
    }
}

impl Lookup {
    pub async fn account(&self) -> Result<Account, Exit> {
        let answer = self.answer.get_or_init(|| {
            let (user, listed) = (self.user.clone(), self.listed);
            blocking(move || admit(&user, listed))
        });
        answer.await.clone().map_err(|why| Exit::launch_failed(Exit::USER_REFUSED, why))
    }
}

fn admit(user: &str, listed: bool) -> Result<Account, String> {
    let account = find(user).map_err(|error| format!("cannot look up user {user:?}: {error}"))?;
    match account {
        None => Err(format!("user {user:?} has no account on this node")),
        Some(Account { uid, .. }) if is_system_uid(uid) && !listed => Err(format!(
            "{user:?} is a system account (uid {uid}); submit as another, or list it in the node's \
             `system_users`"
        )),
        Some(account) => Ok(account),
    }
}

/// Whether every socket that listens on the port is the user's, and there is one. It may block.
pub(crate) fn listens(user: &str, port: u32) -> bool {
    // A host may have no IPv6.
    let sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let there = sockets
        .filter(|it| it.state == TcpState::Listen && u32::from(it.local_address.port()) == port);
    let owners = BTreeSet::from_iter(there.map(|socket| socket.uid));
    find(user).ok().flatten().is_some_and(|account| owners == [account.uid].into())
}

fn find(name: &str) -> nix::Result<Option<Account>> {
    // The name will be that of a directory.
    let Some(c_name) = CString::new(name).ok().filter(|_| is_file_name(name)) else {
        return Ok(None);
    };
    let (uid, gid, groups) = match User::from_name(name)? {
        Some(user) => (user.uid, user.gid, getgrouplist(&c_name, user.gid)?),
        // Inside an image, the user who runs a private cluster often has a number but no name.
        None if name == Uid::effective().to_string() => {
            (Uid::effective(), Gid::effective(), nix::unistd::getgroups()?)
        }
        None => return Ok(None),
    };
    let groups = groups.into_iter().map(Gid::as_raw).collect();
    Ok(Some(Account { uid: uid.as_raw(), gid: gid.as_raw(), groups }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_runs_nothing_unless_it_is_listed() {
        assert!(admit("root", false).unwrap_err().contains("system account (uid 0)"));
        assert_eq!(admit("root", true).unwrap().uid, 0);
        assert!(admit("nobody", false).unwrap_err().contains("system account (uid 65534)"));
    }

    #[test]
    fn a_port_is_only_its_listeners() {
        let (own, listener) =
            (Uid::effective().to_string(), std::net::TcpListener::bind("127.0.0.1:0"));
        let port = listener.as_ref().unwrap().local_addr().unwrap().port().into();
        assert_eq!(
            [listens(&own, port), listens("daemon", port), listens(&own, 0)],
            [true, false, false]
        );
    }

    #[test]
    fn a_number_names_no_account_but_our_own() {
        let own = Uid::effective().as_raw();
        assert_eq!(admit(&own.to_string(), true).unwrap().uid, own);
        for name in [&(own + 1).to_string(), "stranger", "", "../root", "root\0"] {
            assert!(admit(name, true).unwrap_err().contains("has no account"), "{name:?}");
        }
    }
}
