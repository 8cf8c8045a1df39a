//! Which steps have succeeded, in a file that outlives the app and even its cluster.

use std::{collections::BTreeMap, fs, io, path::Path};

use anyhow::{Context, Result, ensure};
use clew_client::{Client, Error};
use clew_proto::{AppId, v1::AppStatus};
use clew_workflow::{Graph, Step};
use serde::{Deserialize, Serialize};
use tonic::Code;

const FORMAT: u32 = 1;
/// Of a step's fingerprint, in hex.
const DIGITS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct State {
    format: u32,
    app: u64,
    /// Tells the app from one of its id on another cluster.
    submitted_ms: u64,
    /// Otherwise the cluster may know of more.
    ended: bool,
    /// By number.
    steps: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    fingerprint: String,
    done: bool,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

impl State {
    pub fn new(app: AppId, steps: &[Step]) -> Self {
        let entry = |step: &Step| Entry {
            name: step.name.clone(),
            fingerprint: fingerprint(step),
            done: step.skipped,
        };
        let steps = steps.iter().map(entry).collect();
        Self { format: FORMAT, app: app.0, submitted_ms: 0, ended: false, steps }
    }

    pub fn load(path: &Path) -> Result<Option<Self>> {
        let read = || -> Result<_> {
            let bytes = match fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                bytes => bytes?,
            };
            let Header { format } = serde_json::from_slice(&bytes)?;
            ensure!(format == FORMAT, "it has format {format}; this release reads {FORMAT}");
            Ok(Some(serde_json::from_slice(&bytes)?))
        };
        read().with_context(|| format!("cannot resume from {}", path.display()))
    }

    /// A reader finds the old state or the new.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        clew_net::write_private(path, &serde_json::to_vec(self)?)
    }

    /// Takes in a status of its app, and says whether that was news.
    pub fn note(&mut self, status: &AppStatus) -> bool {
        let facts = (status.submitted_ms, status.outcome.is_some());
        let mut news = (self.submitted_ms, self.ended) != facts;
        (self.submitted_ms, self.ended) = facts;
        for (number, entry) in self.steps.iter_mut().enumerate().filter(|(_, it)| !it.done) {
            entry.done = status.progress.as_ref().is_some_and(|it| it.is_step_done(number));
            news |= entry.done;
        }
        news
    }

    /// Asks what became of an app that nobody followed to its end.
    pub async fn catch_up(&mut self, client: &Client) -> Result<()> {
        if self.ended {
            return Ok(());
        }
        match client.app(AppId(self.app)).await {
            // The time is not known if the leader was slow to tell it.
            Ok(status) if [0, status.submitted_ms].contains(&self.submitted_ms) => {
                let app = self.app;
                ensure!(status.outcome.is_some(), "app {app} still runs this workflow");
                self.note(&status);
            }
            // It ran on another cluster, or this one has forgotten it.
            Ok(_) => {}
            Err(Error::Refused(status))
                if matches!(status.code(), Code::NotFound | Code::PermissionDenied) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Skips each step that has succeeded as it now stands, unless one that it needs is to run.
    /// Gives the names of those that succeeded, but have changed.
    pub fn skip(&self, steps: &mut [Step], graph: &Graph) -> Vec<String> {
        let done = self.steps.iter().filter(|entry| entry.done);
        let done = BTreeMap::from_iter(done.map(|entry| (&entry.name, &entry.fingerprint)));
        let mut changed = Vec::new();
        for number in graph.order.iter().map(|&number| number as usize) {
            let step = &steps[number];
            let same = done.get(&step.name).map(|earlier| **earlier == fingerprint(step));
            changed.extend((same == Some(false)).then(|| step.name.clone()));
            steps[number].skipped =
                same == Some(true) && step.needs.iter().all(|&need| steps[need as usize].skipped);
        }
        changed
    }
}

fn fingerprint(step: &Step) -> String {
    step.fingerprint()[..DIGITS].to_owned()
}
