//! The node's load, and whether it is fit for new work.

use std::{
    convert::Infallible,
    io::{self, Write},
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use clew_proto::{
    Bytes, Span, clip,
    v1::{NodeHealth, NodeLoad},
};
use nix::{
    sys::{
        signal::{Signal, killpg},
        statvfs::statvfs,
    },
    unistd::Pid,
};
use procfs::{Current, LoadAverage, Meminfo};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{HealthSettings, blocking, node::Event, shell::Inbox};

/// A disk that takes longer than this over one sample is itself the problem.
const DISK_PATIENCE: Duration = Duration::from_secs(30);
/// Of a script's output, the rest is ignored.
const OUTPUT_BYTES: u64 = 64 << 10;
const PROBLEM_BYTES: usize = 1 << 10;

pub(crate) struct Health {
    dir: PathBuf,
    settings: HealthSettings,
    short_of_disk: bool,
    traffic: Option<Traffic>,
}

#[derive(Clone, Copy)]
struct Traffic {
    at: Instant,
    received: u64,
    sent: u64,
}

impl Health {
    pub fn new(dir: PathBuf, settings: HealthSettings) -> Self {
        Self { dir, settings, short_of_disk: false, traffic: None }
    }

    /// Tells the core of each sample, and of each change that the script finds.
    pub async fn watch(self, mut last: NodeHealth, inbox: Inbox) -> Infallible {
        let (finding, mut findings) = watch::channel(String::new());
        let (sample, mut samples) = watch::channel(last.clone());
        let script = watch_script(self.settings.clone(), finding);
        let report = async {
            last.problem.clear();
            loop {
                let mut health = samples.borrow_and_update().clone();
                let problems = [health.problem, findings.borrow_and_update().clone()];
                let problems: Vec<_> = problems.into_iter().filter(|it| !it.is_empty()).collect();
                health.problem = problems.join("; ");
                match (last.problem.is_empty(), health.problem.is_empty()) {
                    (true, false) => warn!("taking no new work: {}", health.problem),
                    (false, true) => info!("fit for work again"),
                    _ => {}
                }
                last.clone_from(&health);
                inbox.send(Event::Health(health)).await;
                tokio::select! { _ = samples.changed() => {}, Ok(()) = findings.changed() => {} }
            }
        };
        tokio::join!(report, script, self.keep_sampling(sample)).0
    }

    async fn keep_sampling(mut self, latest: watch::Sender<NodeHealth>) -> Infallible {
        loop {
            sleep(self.settings.interval).await;
            let hung =
                format!("{} has not answered for {}", self.dir.display(), Span(DISK_PATIENCE));
            let mut sampling = pin!(blocking(move || (self.sample(), self)));
            let health;
            (health, self) = match timeout(DISK_PATIENCE, &mut sampling).await {
                Ok(sampled) => sampled,
                Err(_) => {
                    latest.send_modify(|health| health.problem = hung);
                    sampling.await
                }
            };
            latest.send_replace(health);
        }
    }

    /// All but the script's finding. It blocks.
    pub fn sample(&mut self) -> NodeHealth {
        let mut load = NodeLoad::default();
        // A host that hides these figures can still work.
        if let (Ok(average), Ok(memory)) = (LoadAverage::current(), Meminfo::current()) {
            load.load = average.one.into();
            load.memory_total_bytes = memory.mem_total;
            load.memory_available_bytes = memory.mem_available.unwrap_or(memory.mem_free);
        }
        self.measure_network(&mut load);
        let problem = self
            .check_disk(&mut load)
            .unwrap_or_else(|error| format!("cannot write to {}: {error}", self.dir.display()));
        NodeHealth { load: Some(load), problem }
    }

    fn measure_network(&mut self, load: &mut NodeLoad) {
        let Ok(mut devices) = procfs::net::dev_status() else { return };
        devices.remove("lo");
        let now = Traffic {
            at: Instant::now(),
            received: devices.values().map(|device| device.recv_bytes).sum(),
            sent: devices.values().map(|device| device.sent_bytes).sum(),
        };
        if let Some(before) = self.traffic.replace(now) {
            let seconds = (now.at - before.at).as_secs_f64();
            let rate = |now: u64, before| (now.saturating_sub(before) as f64 / seconds) as u64;
            load.received_bytes_per_second = rate(now.received, before.received);
            load.sent_bytes_per_second = rate(now.sent, before.sent);
        }
    }

    fn check_disk(&mut self, load: &mut NodeLoad) -> io::Result<String> {
        let disk = statvfs(&self.dir)?;
        load.disk_total_bytes = disk.blocks() * disk.fragment_size();
        load.disk_free_bytes = disk.blocks_available() * disk.fragment_size();
        match self.shortage(load.disk_free_bytes, load.disk_total_bytes) {
            Some(problem) => Ok(problem),
            None => tempfile::tempfile_in(&self.dir)?.write_all(b"?").map(|()| String::new()),
        }
    }

    fn shortage(&mut self, free: u64, total: u64) -> Option<String> {
        let share = total / 100 * u64::from(self.settings.min_free_disk_percent);
        let floor = self.settings.min_free_disk.0.min(share);
        // Recovery takes a quarter more, or a node at the floor would come and go with each task.
        let ample = floor.saturating_add(floor / 4);
        self.short_of_disk = free < if self.short_of_disk { ample } else { floor };
        self.short_of_disk.then(|| {
            let (dir, free, ample) = (self.dir.display(), Bytes(free), Bytes(ample));
            format!("short of disk: {dir} has {free} free, and needs {ample}")
        })
    }
}

async fn watch_script(settings: HealthSettings, finding: watch::Sender<String>) {
    let Some(script) = &settings.script else { return };
    loop {
        let mut problem = run_script(script, settings.script_timeout).await.unwrap_or_default();
        clip(&mut problem, PROBLEM_BYTES);
        finding.send_replace(problem);
        sleep(settings.script_interval).await;
    }
}

/// The problem that the script finds, if any.
async fn run_script(script: &Path, patience: Duration) -> Option<String> {
    let mut command = Command::new(script);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => return Some(format!("cannot run {}: {error}", script.display())),
    };
    let (output, status) = match timeout(patience, finish(&mut child)).await {
        Ok(Ok(finished)) => finished,
        Ok(Err(error)) => return Some(format!("cannot hear the health script: {error}")),
        Err(_) => {
            // It is not reaped yet, so the number of its group is still its own.
            child.id().map(|group| killpg(Pid::from_raw(group as i32), Signal::SIGKILL));
            return Some(format!("the health script timed out after {}", Span(patience)));
        }
    };
    match (output.lines().find(|line| line.starts_with("ERROR")), output.lines().last()) {
        (Some(line), _) => Some(format!("the health script says: {line}")),
        _ if status.success() => None,
        (None, Some(line)) => Some(format!("the health script failed ({status}): {line}")),
        (None, None) => Some(format!("the health script failed ({status})")),
    }
}

async fn finish(child: &mut Child) -> io::Result<(String, ExitStatus)> {
    let (mut stdout, mut output) = (child.stdout.take().expect("it was piped"), Vec::new());
    (&mut stdout).take(OUTPUT_BYTES).read_to_end(&mut output).await?;
    tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await?;
    Ok((String::from_utf8_lossy(&output).into_owned(), child.wait().await?))
}

#[cfg(test)]
mod tests;
