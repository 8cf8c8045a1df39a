//! The promises. The models tell the audit what really happens, and it panics when one is broken.

use std::collections::{BTreeMap, BTreeSet};

use clew_net::MasterCaller;
use clew_proto::{
    AppId, ContainerId,
    v1::{AppStatus, Exit, Grant, Outcome, Resources, outcome},
};
use clew_rm::records::Records;

use crate::{App, Workload, workload::FAILURE};

#[derive(Default)]
pub struct Audit {
    apps: Vec<Account>,
    /// Every id that the store has held, and for which submission it last did.
    ids: BTreeMap<AppId, App>,
    launched: BTreeSet<u64>,
    epoch: u64,
}

/// All that is known of one submission.
pub struct Account {
    pub workload: Workload,
    /// As a user was told.
    pub id: Option<AppId>,
    pub last_status: Option<AppStatus>,
    pub runs: Vec<Run>,
    pub kill_requested: bool,
    /// How often its master was killed or frozen, which alone may use up attempts.
    pub blows: u32,
    stored_outcome: Option<Outcome>,
    attempts: BTreeSet<u32>,
    /// The successes that each checkpoint counts, by attempt and serial.
    checkpoints: BTreeMap<(u32, u64), BTreeSet<u64>>,
    /// For each task whose success is durable, the attempt that made it so.
    durable: BTreeMap<u64, u32>,
}

/// One start of a task's process.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub task: u64,
    pub node: usize,
    pub container: ContainerId,
    /// Absent while it runs, and for good if its launcher dies.
    pub exit: Option<Exit>,
}

impl Run {
    pub fn succeeded(&self) -> bool {
        self.exit.as_ref().is_some_and(Exit::succeeded)
    }
}

impl Audit {
    pub fn open_account(&mut self, workload: Workload) -> App {
        self.apps.push(Account {
            workload,
            id: None,
            last_status: None,
            runs: Vec::new(),
            kill_requested: false,
            blows: 0,
            stored_outcome: None,
            attempts: BTreeSet::new(),
            checkpoints: BTreeMap::new(),
            durable: BTreeMap::new(),
        });
        App(u8::try_from(self.apps.len() - 1).expect("a simulation has few apps"))
    }

    pub fn accounts(&self) -> &[Account] {
        &self.apps
    }

    pub fn account(&self, app: App) -> &Account {
        &self.apps[usize::from(app.0)]
    }

    pub fn account_mut(&mut self, app: App) -> &mut Account {
        &mut self.apps[usize::from(app.0)]
    }

    pub fn app_of(&self, id: AppId) -> App {
        *self.ids.get(&id).unwrap_or_else(|| panic!("app {id} runs, but was never stored"))
    }

    pub fn account_of(&mut self, id: AppId) -> &mut Account {
        self.account_mut(self.app_of(id))
    }

    /// After each change to the store.
    pub fn stored(&mut self, records: &Records) {
        let mut seen = BTreeMap::new();
        for (&id, record) in &records.apps {
            let app = App(record.key[0]);
            if let Some(twin) = seen.insert(app, id) {
                panic!("one submission became two apps, {twin} and {id}");
            }
            self.ids.insert(id, app);
            let account = self.account_mut(app);
            assert!(
                account.stored_outcome.is_none() || account.stored_outcome == record.outcome,
                "the stored outcome of app {id} changed to {:?}",
                record.outcome
            );
            account.stored_outcome.clone_from(&record.outcome);
            let checkpoint = records.checkpoints.get(&id).map(|it| (it.attempt, it.serial));
            if let Some((attempt, serial)) = checkpoint {
                for &task in account.checkpoints.get(&(attempt, serial)).into_iter().flatten() {
                    account.durable.entry(task).or_insert(attempt);
                }
            }
        }
        for (account, app) in self.apps.iter().zip((0..).map(App)) {
            if let Some(id) = account.id {
                assert!(seen.get(&app) == Some(&id), "the acknowledged app {id} was lost");
            }
        }
    }

    pub fn leads(&mut self, epoch: u64) {
        assert!(epoch != self.epoch, "two leaders have had epoch {epoch}");
        self.epoch = epoch;
    }

    pub fn accepted(&mut self, app: App, id: AppId, records: &Records) {
        let first = *self.account_mut(app).id.get_or_insert(id);
        assert!(first == id, "one submission became two apps, {first} and {id}");
        self.stored(records);
    }

    /// A user, or the master, has been told that the app is over.
    pub fn announced(&mut self, id: AppId, outcome: Option<&Outcome>) {
        let stored = self.account_of(id).stored_outcome.as_ref();
        assert!(
            stored.is_some() && outcome.is_none_or(|told| stored == Some(told)),
            "app {id} was announced as ended with {outcome:?}, but the store has {stored:?}"
        );
    }

    /// `live` are all the containers that the node's launcher then has.
    pub fn launched<'a>(
        &mut self,
        grant: &Grant,
        live: impl Iterator<Item = &'a Grant>,
        capacity: &Resources,
    ) {
        let (id, app) = (ContainerId(grant.container), AppId(grant.app));
        assert!(self.launched.insert(id.0), "the grant of {id} was used twice");
        let fresh = !grant.master || self.account_of(app).attempts.insert(grant.attempt);
        assert!(fresh, "attempt {} of app {app} has had two masters", grant.attempt);
        let mut used = Resources::default();
        for size in live.flat_map(|grant| &grant.resources) {
            used.memory_mib += size.memory_mib;
            used.cpu_millis += size.cpu_millis;
        }
        assert!(
            used.memory_mib <= capacity.memory_mib && used.cpu_millis <= capacity.cpu_millis,
            "{id} overbooked its node, which has {capacity} and now holds {used}"
        );
    }

    pub fn checkpointed(&mut self, master: &MasterCaller, serial: u64, succeeded: BTreeSet<u64>) {
        self.account_of(master.app).checkpoints.insert((master.attempt, serial), succeeded);
    }

    /// A master that has been replaced cannot know what its successors have counted.
    pub fn handed_out(&mut self, master: &MasterCaller, task: u64) {
        let MasterCaller { app, attempt, .. } = *master;
        assert!(
            self.account_of(app).durable.get(&task).is_none_or(|&counted| counted > attempt),
            "attempt {attempt} of app {app} ran task {task} again, though its success was durable"
        );
    }
}

impl Account {
    /// Checks the last status against what the tasks really did.
    pub fn close(&self) {
        let status = self.last_status.as_ref().expect("the app has ended");
        let (id, outcome) = (status.id, status.outcome.clone().unwrap_or_default());
        assert!(
            status.failed_attempts <= self.blows,
            "app {id} was charged for an attempt that the cluster ended: {:#?}",
            status.events
        );
        if self.kill_requested && outcome.result() == outcome::Result::Killed {
            return;
        }
        let Workload { tasks, hopeless, .. } = self.workload;
        let (result, code) = match hopeless {
            None => (outcome::Result::Succeeded, 0),
            Some(_) => (outcome::Result::Failed, FAILURE),
        };
        let failed = Vec::from_iter(outcome.failures.iter().filter_map(|failure| failure.task));
        assert!(
            (outcome.result(), outcome.exit_code, &failed[..])
                == (result, code, hopeless.as_slice()),
            "app {id} ended with the wrong outcome: {outcome:?}"
        );
        let progress = status.progress.clone().unwrap_or_default();
        let failures = failed.len() as u64;
        assert!(
            (progress.succeeded, progress.failed) == (tasks - failures, failures),
            "app {id} did not count one outcome for each of its {tasks} tasks: {progress:?}"
        );
        let succeeded = self.successes();
        let missing = (0..tasks).find(|task| hopeless != Some(*task) && !succeeded.contains(task));
        assert!(missing.is_none(), "app {id} counted task {missing:?}, which never succeeded");
    }

    /// The task of each run that succeeded, in order of task.
    pub fn successes(&self) -> Vec<u64> {
        let mut tasks =
            Vec::from_iter(self.runs.iter().filter(|it| it.succeeded()).map(|it| it.task));
        tasks.sort_unstable();
        tasks
    }
}
