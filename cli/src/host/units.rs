//! Putting the units in place, and starting them.

use std::{
    env, fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;

use super::{NODE_DIR, RESOURCEMANAGER_DIR, notify::JOINED, place};

const RESOURCEMANAGER: &str = "clew-resourcemanager.service";
const NODEMANAGER: &str = "clew-nodemanager.service";
const LAUNCHER: &str = "clew-launcher.service";

/// What the package holds too, by their paths under its prefix.
const FILES: [(&str, &str); 5] = [
    ("lib/sysusers.d/clew.conf", include_str!("../../../systemd/sysusers.conf")),
    ("lib/systemd/system/clew.slice", include_str!("../../../systemd/clew.slice")),
    (
        "lib/systemd/system/clew-resourcemanager.service",
        include_str!("../../../systemd/clew-resourcemanager.service"),
    ),
    (
        "lib/systemd/system/clew-nodemanager.service",
        include_str!("../../../systemd/clew-nodemanager.service"),
    ),
    (
        "lib/systemd/system/clew-launcher.service",
        include_str!("../../../systemd/clew-launcher.service"),
    ),
];

/// For a started node to be welcomed by a leader.
const JOINING: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

/// Makes the service users. If no package has placed the units, it places them under /usr/local,
/// with a copy of this program: the services could not run one that is in somebody's home.
pub fn prepare() -> Result<()> {
    ensure!(geteuid().is_root(), "only root can set up a host; run this with sudo");
    ensure!(
        sd_notify::booted()?,
        "this host does not run systemd; to try clew here, use `clew dev` or `clew run --local`"
    );
    if !Path::new("/usr/lib/systemd/system").join(LAUNCHER).exists() {
        let local = Path::new("/usr/local");
        let program = fs::read(env::current_exe()?).context("cannot read this program")?;
        place(&local.join("bin/clew"), &program, 0o755)?;
        for (path, text) in FILES {
            let text = text.replace("/usr/bin/clew", "/usr/local/bin/clew");
            place(&local.join(path), text.as_bytes(), 0o644)?;
        }
        systemctl(&["daemon-reload"])?;
    }
    run("systemd-sysusers", &["clew.conf"]).map(drop)
}

/// Hands each daemon's files to its user, and starts it now and at each boot. Returns once all serve.
/// Units that fail keep trying, so the admin has only the cause to mend.
pub fn start(resourcemanager: bool) -> Result<()> {
    let mut units = Vec::new();
    if resourcemanager {
        run("chown", &["--recursive", "clew:", RESOURCEMANAGER_DIR])?;
        units.push(RESOURCEMANAGER);
    }
    // Not all that is under it: work directories are their users'.
    run("chown", &["clew-node:", NODE_DIR])?;
    run("chown", &["--recursive", "clew-node:", &format!("{NODE_DIR}/credentials")])?;
    units.extend([NODEMANAGER, LAUNCHER]);
    systemctl(&[&["enable"], &units[..]].concat())?;
    for unit in units {
        // A host that joins again has new credentials, and may have containers.
        let verb = if unit == LAUNCHER { "start" } else { "restart" };
        systemctl(&[verb, unit]).map(drop).or_else(|_| failed(unit, "did not start"))?;
    }
    await_welcome()
}

fn await_welcome() -> Result<()> {
    let began = Instant::now();
    loop {
        let state = systemctl(&["show", "--property=ActiveState,StatusText", NODEMANAGER])?;
        let is = |line: &str| state.lines().any(|each| each == line);
        if !is("ActiveState=active") {
            return failed(NODEMANAGER, "has stopped");
        } else if is(&format!("StatusText={JOINED}")) {
            return Ok(());
        } else if began.elapsed() > JOINING {
            return failed(NODEMANAGER, "runs, but no ResourceManager has welcomed it yet");
        }
        thread::sleep(POLL);
    }
}

/// The error has the unit's own last words.
fn failed(unit: &str, how: &str) -> Result<()> {
    let filter = [format!("_SYSTEMD_UNIT={unit}"), "--priority=warning".into()];
    run("journalctl", &["--sync"])?;
    let said = run("journalctl", &["--output=cat", "--lines=3", &filter[0], &filter[1]])?;
    bail!("{unit} {how}; `journalctl --unit {unit}` has its log, which ends:\n{}", said.trim_end())
}

fn systemctl(args: &[&str]) -> Result<String> {
    run("systemctl", args)
}

fn run(program: &str, args: &[&str]) -> Result<String> {
    let ran = Command::new(program).args(args).output();
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&ran.stderr);
    ensure!(ran.status.success(), "`{program} {}` failed: {}", args.join(" "), complaint.trim());
    Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
}
