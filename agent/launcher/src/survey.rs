//! What this host lets this process enforce, and how to fix what it does not.

use std::{env, path::Path, process};

use clew_proto::v1::enforcement::Mode;
use nix::unistd::geteuid;
use procfs::KernelVersion;
use serde::Serialize;

use crate::{
    error::{Context, Error, Result},
    group::Tracker,
    node,
    settings::{Enforcement, Settings},
    subtree::{self, DELEGATE, Host, IO, REQUIRED, UNIFY},
};

#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    /// `Cgroup` or `Monitor`; `None` if the launcher would refuse to start.
    pub mode: Option<Enforcement>,
    /// How processes would be tracked, or why the launcher would refuse.
    pub detail: String,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub what: String,
    pub ok: bool,
    pub detail: String,
    /// Empty if `ok`.
    pub fix: String,
}

/// Takes the steps that [`run`](crate::run) takes, under a name of its own, and undoes them.
pub fn survey(settings: &Settings) -> Survey {
    let key = node::key(Path::new(&format!("survey {}", process::id())));
    let tracker = check(settings).and_then(|()| Tracker::open(settings, key, &env::temp_dir()));
    let (mode, detail) = match tracker {
        Ok(tracker) => {
            tracker.close();
            let found = tracker.enforcement();
            let controlled = found.mode() == Mode::Cgroup;
            (
                Some(if controlled { Enforcement::Cgroup } else { Enforcement::Monitor }),
                found.detail,
            )
        }
        Err(refusal) => (None, refusal.0),
    };
    let host = Host::find(settings);
    let mounted = host.as_ref().map(|host| format!("mounted at {}", host.mount.display()));
    let mut findings =
        vec![kernel(), finding("cgroup v2", mounted.map_err(|_| "not mounted".into()), UNIFY)];
    findings.extend(host.iter().flat_map(|host| cgroups(host, &format!("clew-{key:016x}"))));
    findings.push(privilege());
    Survey { mode, detail, findings }
}

/// What must hold in any mode.
pub fn check(settings: &Settings) -> Result<()> {
    settings.check()?;
    match KernelVersion::current().cannot("read the kernel's version")? {
        // For close_range.
        version if version >= KernelVersion::new(5, 9, 0) => Ok(()),
        _ => Err(Error("clew needs Linux 5.9 or later".into())),
    }
}

/// Either way, `state` is the detail.
fn finding(what: &str, state: Result<String, String>, fix: &str) -> Finding {
    let ok = state.is_ok();
    let fix = if ok { String::new() } else { fix.into() };
    Finding { what: what.into(), ok, detail: state.unwrap_or_else(|detail| detail), fix }
}

fn kernel() -> Finding {
    let state = KernelVersion::current().map_err(|error| error.to_string()).and_then(|version| {
        let name = format!("Linux {}.{}", version.major, version.minor);
        if version >= KernelVersion::new(5, 14, 0) { Ok(name) } else { Err(name) }
    });
    finding("kernel", state, "use Linux 5.14 or later, which can kill a whole cgroup")
}

fn cgroups(host: &Host, name: &str) -> Vec<Finding> {
    // Asked even if the settings say "monitor": the admin wants to know what could be had.
    let trial = host.controlled(name, &env::temp_dir());
    let at = trial.as_ref().map_or(&host.mount, |subtree| &subtree.path);
    let [present, usable] = [&host.mount, at].map(|it| subtree::listed(it, "cgroup.controllers"));
    let swap_counted = at.join("memory.swap.max").exists();
    trial.iter().for_each(subtree::Subtree::close);

    let controller = |name| {
        let (state, fix) = match (present.contains(&name), usable.contains(&name)) {
            (false, _) => (Err("not in the cgroup v2 tree".into()), UNIFY),
            (true, false) => (Err("not passed on to us".into()), DELEGATE),
            (true, true) => (Ok("available".into()), ""),
        };
        finding(&format!("{name} controller"), state, fix)
    };
    let mut findings: Vec<_> = REQUIRED.into_iter().chain([IO]).map(controller).collect();
    let swap = match (swap_counted, subtree::has_swap()) {
        (true, _) => Ok("tasks are kept out of swap".into()),
        (false, false) => Ok("not needed: the host has no swap".into()),
        (false, true) => Err("tasks can swap; the monitor counts what they do".into()),
    };
    let place = trial.map(|subtree| subtree.path.parent().unwrap_or(&subtree.path).to_owned());
    let place = place.map(|path| format!("tasks' cgroups go under {}", path.display()));
    let why = |error: Error| error.0.split("; ").next().unwrap_or_default().to_owned();
    findings.push(finding("delegation", place.map_err(why), DELEGATE));
    findings.push(finding("swap accounting", swap, "use cgroup mode, and boot with swapaccount=1"));
    findings
}

fn privilege() -> Finding {
    let state = match geteuid() {
        uid if uid.is_root() => Ok("root: each task runs as its own user".into()),
        uid => Err(format!("uid {uid}: only this user's tasks can run")),
    };
    finding("privilege", state, "run the launcher as root if the node is to serve other users")
}
