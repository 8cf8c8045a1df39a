//! clew, as one of the peers.

use clew_client::Client;
use clew_proto::v1::{Ask, Command, Resources, app_status::State};
use clew_tasks::Job;
use clew_test_support::Dev;
use tokio::runtime::Runtime;

use super::{Peer, introduce};
use crate::{clew, figures::time, footprint, sdk};

/// A client that stays connected, as those of YARN and Nomad do.
pub struct Sdk {
    client: Client,
    runtime: Runtime,
    cluster: Dev,
}

pub fn start() -> Dev {
    introduce(
        "clew",
        "`clew dev` with its defaults: a cgroup for each task, a synced store, TLS and tokens. \
         Its client is a new process for each app.",
    );
    clew().dev("")
}

impl Peer for Dev {
    fn name(&self) -> &'static str {
        "clew"
    }

    fn run(&self, tasks: usize, command: &str) {
        let (_, output) =
            time(&mut self.command(&format!("run --tasks {tasks} -- {command}"), None));
        assert!(command != super::PRINTING || output == "line\n".repeat(tasks));
    }

    fn lines_kept(&self) -> usize {
        time(&mut self.command("logs 1", None)).1.matches("line\n").count()
    }

    fn daemons(&self) -> Vec<i32> {
        footprint::daemons(self).into()
    }
}

impl Sdk {
    pub fn start() -> Self {
        let cluster = start();
        Self { client: sdk::client(&cluster), runtime: sdk::runtime(), cluster }
    }
}

impl Peer for Sdk {
    fn name(&self) -> &'static str {
        "clew, from the SDK"
    }

    fn run(&self, tasks: usize, command: &str) {
        let job = Job {
            command: Command {
                argv: command.split(' ').map(Vec::from).collect(),
                ..Command::default()
            },
            ask: Ask { resources: Some(Resources::new(512, 1000)), ..Ask::default() },
            tasks: tasks as u64,
            ..Job::default()
        };
        let status = self.runtime.block_on(async {
            let app = self.client.submit(job.submission().unwrap()).await?;
            self.client.watch(app).until_ended().await
        });
        assert_eq!(status.unwrap().state(), State::Succeeded);
    }

    fn lines_kept(&self) -> usize {
        self.cluster.lines_kept()
    }

    fn daemons(&self) -> Vec<i32> {
        self.cluster.daemons()
    }
}
