//! Deleting the logs of ended apps, oldest first.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

use clew_launcher::layout;
use clew_proto::AppId;
use tokio::time::timeout;
use tracing::warn;

use super::{Library, reader::if_present};
use crate::{LogSettings, blocking};

/// An empty file among an app's segments, dated when the node heard that the app had ended. If it
/// is lost, the next leader is asked about the app again.
const ENDED: &str = "ended";
/// Ages are on the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60 * 60);

pub(crate) struct Retention {
    library: Library,
    settings: LogSettings,
    /// Ended apps that are yet to be measured.
    found: Vec<AppId>,
    /// With the bytes that each takes on disk.
    kept: BTreeMap<Ended, u64>,
    /// Ended apps that printed nothing. They stay listed only while they have a reader.
    silent: BTreeSet<AppId>,
    bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ended {
    at: SystemTime,
    app: AppId,
}

impl Retention {
    /// Lists the logs on disk, and gives the apps among them that are not known to have ended.
    pub fn open(library: Library, settings: LogSettings) -> io::Result<(Self, Vec<AppId>)> {
        let (mut found, mut running) = (Vec::new(), Vec::new());
        for entry in if_present(fs::read_dir(library.root()))?.into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name();
            let Some((app, owner)) = name.to_str().and_then(layout::parse_app_logs) else {
                continue;
            };
            library.shelve(app, owner);
            if entry.path().join(ENDED).exists() {
                found.push(app);
            } else {
                running.push(app);
            }
        }
        let (kept, silent) = Default::default();
        Ok((Self { library, settings, found, kept, silent, bytes: 0 }, running))
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let now = SystemTime::now();
            self = blocking(move || {
                self.sweep(now);
                self
            })
            .await;
            let mut left = self.kept.keys().map(|ended| self.time_left(ended, now));
            let pause = left.find(|left| !left.is_zero()).unwrap_or(LONGEST_SLEEP);
            timeout(pause.min(LONGEST_SLEEP), self.library.sweep_wanted()).await.ok();
        }
    }

    fn sweep(&mut self, now: SystemTime) {
        self.found.append(&mut self.library.take_retired());
        while let Some(app) = self.found.pop() {
            self.keep(app, now);
        }
        self.silent.retain(|&app| !self.library.withdraw(app));

        let (mut apps, mut doomed) = (self.kept.len(), Vec::new());
        for (ended, bytes) in &self.kept {
            let crowded = apps > self.settings.apps || self.bytes > self.settings.size.0;
            if !crowded && !self.time_left(ended, now).is_zero() {
                break;
            }
            let dir = self.library.find(ended.app).map(|(_, dir)| dir);
            // Logs that are being read stay until their last reader leaves.
            if self.library.withdraw(ended.app) {
                (apps, self.bytes) = (apps - 1, self.bytes - bytes);
                doomed.push((*ended, dir));
            }
        }
        for (ended, dir) in doomed {
            self.kept.remove(&ended);
            if let Some(dir) = dir
                && let Err(error) = if_present(fs::remove_dir_all(&dir))
            {
                warn!("cannot delete {}: {error}", dir.display());
            }
        }
    }

    fn keep(&mut self, app: AppId, now: SystemTime) {
        let Some((_, dir)) = self.library.find(app) else { return };
        if let Err(error) = if_present(fs::remove_dir_all(layout::kept(&dir))) {
            warn!("cannot delete what app {app} had kept: {error}");
        }
        let bytes = match if_present(disk_use(&dir)) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return self.silent.extend([app]),
            Err(error) => {
                warn!("cannot measure {}: {error}", dir.display());
                0
            }
        };
        self.silent.remove(&app);
        // A full disk may refuse the mark, and that is no reason to keep the logs for ever.
        let at = mark_ended(&dir).unwrap_or(now);
        self.bytes += bytes;
        self.bytes -= self.kept.insert(Ended { at, app }, bytes).unwrap_or(0);
    }

    fn time_left(&self, ended: &Ended, now: SystemTime) -> Duration {
        self.settings.keep.saturating_sub(now.duration_since(ended.at).unwrap_or_default())
    }
}

fn disk_use(dir: &Path) -> io::Result<u64> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.blocks() * 512)).sum()
}

/// When the app ended. A mark that is there already keeps its date.
fn mark_ended(dir: &Path) -> io::Result<SystemTime> {
    File::options().create(true).append(true).open(dir.join(ENDED))?.metadata()?.modified()
}

#[cfg(test)]
mod tests;
