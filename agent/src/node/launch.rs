//! The arguments and the environment of a container's tasks.

use std::fmt::Display;

use clew_proto::{
    ContainerId, env,
    v1::{Assignment, Command, Grant, Launch, Task},
};

use super::{Prepared, Profile};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn describe(
    profile: &Profile,
    grant: &Grant,
    mut command: Command,
    prepared: Prepared,
) -> Launch {
    if command.builtin {
        command.argv.insert(0, profile.program.clone());
    }
    // A later entry replaces an earlier one.
    let mut entries =
        vec![entry("PATH", PATH), entry("USER", &grant.user), entry("LOGNAME", &grant.user)];
    entries.append(&mut command.env);
    entries.extend(grant.assigned.iter().map(assignment));
    entries.push(entry(env::APP, grant.app));
    entries.push(entry(env::CONTAINER, ContainerId(grant.container)));
    entries.push(entry(env::NODE, &profile.address.name));
    if grant.master {
        entries.push(entry(env::RESOURCEMANAGERS, profile.resourcemanagers.join(",")));
        entries.push(entry(env::CA, &profile.ca));
        entries.push(entry(env::NODE_ADDRESS, &profile.address.address));
    }
    Launch {
        grant: Some(grant.clone()),
        argv: command.argv,
        env: entries,
        limits: command.limits,
        account: Some(prepared.account),
        links: prepared.links,
        app_dir: command.app_dir,
    }
}

/// A task's variables come after the container's, and must not replace those that are always set.
pub(super) fn drop_reserved(task: &mut Task) {
    task.env.retain(|entry| {
        let name = entry.split(|&byte| byte == b'=').next().unwrap_or_default();
        ![env::APP, env::CONTAINER, env::NODE].map(str::as_bytes).contains(&name)
    });
}

/// As in `CLEW_GPU=0,1`.
fn assignment(assigned: &Assignment) -> Vec<u8> {
    let name = assigned.name.to_ascii_uppercase();
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let indices: Vec<_> = assigned.indices.iter().map(u32::to_string).collect();
    entry(&format!("CLEW_{name}"), indices.join(","))
}

fn entry(name: &str, value: impl Display) -> Vec<u8> {
    format!("{name}={value}").into_bytes()
}
