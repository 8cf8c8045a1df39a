//! A run's connection to its master.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clew_net::{Link, describe};
use clew_proto::v1::Contact;
use tokio::{
    runtime::{Builder, Runtime},
    sync::Mutex,
};

use super::Meter;
use crate::{
    master,
    proto::{Run, Work, coordination_client::CoordinationClient},
};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);
/// A reducer's work lists every map.
const WORK_BYTES: usize = 64 << 20;

pub struct MasterLink {
    /// It serves the shuffle too.
    pub runtime: Runtime,
    /// Held during a report, so that none overtakes another.
    master: Mutex<CoordinationClient<Link>>,
}

impl MasterLink {
    pub fn open(contact: &str, run: Run) -> Result<(Self, Work)> {
        let mut lines = contact.splitn(3, '\n').map(str::to_owned);
        let [address, token, ca] = [(); 3].map(|()| lines.next().unwrap_or_default());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let ask = async {
            let master = master::call(&Contact { address, ca, token }).await?;
            let mut master = master.max_decoding_message_size(WORK_BYTES);
            Ok((master.get_work(run).await?.into_inner(), master))
        };
        let (work, master) = runtime.block_on(ask).map_err(unreachable)?;
        Ok((Self { runtime, master: Mutex::new(master) }, work))
    }

    /// Silence tells the master that the run does not move.
    pub fn keep_reporting(&'static self, meter: &'static Meter) {
        self.runtime.spawn(async move {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                if meter.has_moved() {
                    self.send(meter).await.ok();
                }
            }
        });
    }

    pub fn report(&self, meter: &Meter) -> Result<()> {
        self.runtime.block_on(self.send(meter)).context("cannot report")
    }

    async fn send(&self, meter: &Meter) -> Result<()> {
        let mut master = self.master.lock().await;
        master.report(meter.report()).await.map(drop).map_err(unreachable)
    }
}

fn unreachable(status: tonic::Status) -> anyhow::Error {
    anyhow!("the job's master does not answer: {}", describe(&status))
}
