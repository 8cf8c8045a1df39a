//! The `[access]` table of the config: what a user of a cluster host may be and do.

use std::time::Duration;

use clew_proto::{
    limits::{Invalid, is_system_uid, require},
    v1::HostUser,
};
use serde::{Deserialize, Serialize};
use tonic::Status;

/// A certificate is renewed this many times in its life.
const RENEWALS: u32 = 90;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// These users, the members of these groups, and root are admins while on an admin host.
    pub admins: Vec<String>,
    pub admin_groups: Vec<String>,
    /// Nodes that are admin hosts, as the ResourceManagers' hosts always are.
    pub admin_hosts: Vec<String>,
    /// If set, no node but these and the admin hosts may vouch for its users.
    pub login_hosts: Option<Vec<String>>,
    /// System accounts, root among them, that may submit all the same.
    pub system_users: Vec<String>,
    /// Of the token that a user gets on a cluster host.
    #[serde(with = "humantime_serde")]
    pub host_token_life: Duration,
    #[serde(with = "humantime_serde")]
    pub certificate_life: Duration,
}

impl Access {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let (second, day) = (Duration::from_secs(1), Duration::from_hours(24));
        require((second..=day).contains(&self.host_token_life), || {
            "access.host_token_life must be from 1s to 24h".into()
        })?;
        require((60 * second..=3650 * day).contains(&self.certificate_life), || {
            "access.certificate_life must be from 1m to 3650 days".into()
        })?;
        self.named_hosts().try_for_each(|host| clew_net::check_node_name(host))
    }

    /// Those that have rights by their names.
    pub(super) fn named_hosts(&self) -> impl Iterator<Item = &String> {
        self.admin_hosts.iter().chain(self.login_hosts.iter().flatten())
    }

    pub(crate) fn renew_after(&self) -> Duration {
        self.certificate_life / RENEWALS
    }

    /// Whether the user that `node` vouches for is an admin. It fails if the node may not vouch.
    pub(super) fn judge(
        &self,
        node: &String,
        runs_resourcemanager: bool,
        user: &HostUser,
    ) -> Result<bool, Status> {
        if runs_resourcemanager || self.admin_hosts.contains(node) {
            let by_group = user.groups.iter().any(|group| self.admin_groups.contains(group));
            Ok(user.uid == 0 || by_group || self.admins.contains(&user.name))
        } else if self.login_hosts.as_ref().is_none_or(|hosts| hosts.contains(node)) {
            Ok(false)
        } else {
            Err(Status::permission_denied(format!(
                "clew cannot be used from {node}, which is not in access.login_hosts"
            )))
        }
    }

    /// `uid` is absent if it is not known here. Each node checks again before it runs anything.
    pub(super) fn check_submitter(&self, user: &String, uid: Option<u32>) -> Result<(), Status> {
        match uid {
            Some(uid) if is_system_uid(uid) && !self.system_users.contains(user) => {
                Err(Status::permission_denied(format!(
                    "{user} is a system account (uid {uid}); submit as an ordinary user, or list \
                     it in the ResourceManagers' `access.system_users` and the nodes' `system_users`"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Default for Access {
    fn default() -> Self {
        Self {
            admins: Vec::new(),
            admin_groups: Vec::new(),
            admin_hosts: Vec::new(),
            login_hosts: None,
            system_users: Vec::new(),
            host_token_life: Duration::from_mins(10),
            certificate_life: clew_net::CERTIFICATE_LIFE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_admin_host_makes_admins_and_only_a_login_host_users() {
        let config = "admins = ['a']\nadmin_groups = ['ops']\nadmin_hosts = ['desk']\nlogin_hosts = ['edge']";
        let access: Access = clew_config::parse(config).unwrap();
        let users = [("root", 0, "root"), ("a", 1000, "a"), ("b", 1001, "ops"), ("c", 1002, "c")]
            .map(|(name, uid, group)| HostUser {
                name: name.into(),
                uid,
                groups: vec![group.into()],
            });
        let on = |node: &str, manager| {
            users.each_ref().map(|user| access.judge(&node.into(), manager, user).ok())
        };
        assert_eq!(on("head", true), [true, true, true, false].map(Some));
        assert_eq!(on("desk", false), [true, true, true, false].map(Some));
        assert_eq!(on("edge", false), [Some(false); 4]);
        assert_eq!(on("worker", false), [None; 4]);
    }
}
