//! A container's life, from its grant to the moment that it is forgotten.

use std::{mem, time::Duration};

use clew_proto::{
    AppId, ContainerId,
    v1::{
        Acknowledgement, Command, ContainerUpdate, Exit, Grant, Link, RunTasks, Stop, Task,
        TaskOutcome, launcher_order::Order,
    },
};

use super::{Effect, Identity, Node, Prepared, apps::Standing, hold::Hold, launch, ledger::Ledger};

/// How long a container that is wanted back may wait for its first task.
pub const RECLAIM_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Container {
    pub grant: Grant,
    pub state: State,
    pub ledger: Ledger,
    pub hold: Hold,
}

pub(super) enum State {
    /// The launcher does not know it yet.
    Preparing(Box<Backlog>),
    Launched,
    /// It is wanted back but has had no task. If it were stopped at once, every container could be
    /// taken back before it had done any work.
    Reclaimed {
        stop: Stop,
        deadline: Duration,
    },
    Ended {
        exit: Box<Exit>,
        in_launcher: bool,
    },
}

/// The orders that wait for a container's account and files.
#[derive(Default)]
pub(super) struct Backlog {
    command: Command,
    tasks: Vec<Task>,
    /// How many tasks had come at the last recall. Only the launcher can answer it, as it numbers
    /// the outcomes of a container that goes on.
    recalled: usize,
    reclaim: Option<Stop>,
}

impl Container {
    pub fn identity(&self) -> Identity {
        let Grant { app, container, master, .. } = self.grant;
        Identity { app: AppId(app), container: ContainerId(container), master }
    }

    pub fn exit(&self) -> Option<&Exit> {
        match &self.state {
            State::Ended { exit, .. } => Some(exit),
            State::Preparing(_) | State::Launched | State::Reclaimed { .. } => None,
        }
    }

    pub fn in_launcher(&self) -> bool {
        match self.state {
            State::Preparing(_) => false,
            State::Launched | State::Reclaimed { .. } => true,
            State::Ended { in_launcher, .. } => in_launcher,
        }
    }
}

impl Node {
    /// Makes a container of a grant that has just been spent.
    pub(super) fn open(&mut self, grant: Grant, mut command: Command) {
        let (container, user) = (ContainerId(grant.container), grant.user.clone());
        let (files, app, app_dir) =
            (mem::take(&mut command.files), AppId(grant.app), command.app_dir);
        let state = State::Preparing(Box::new(Backlog { command, ..Backlog::default() }));
        self.insert(grant, state, Ledger::default(), Vec::new());
        self.apps.entry(app).and_modify(|app| app.has_dir |= app_dir);
        self.effects.push_back(Effect::Prepare { container, user, files });
        self.run_only_task(container);
        if let Some(session) = self.leader.session() {
            session.report.started.push(container.0);
        }
    }

    pub(super) fn insert(&mut self, grant: Grant, state: State, ledger: Ledger, links: Vec<Link>) {
        let id = ContainerId(grant.container);
        // What followers have consumed is all that the launcher cannot tell a second time.
        let hold = self.containers.remove(&id).map_or(Hold::new(self.uptime), |known| known.hold);
        let container = Container { grant, state, ledger, hold };
        let (identity, user) = (container.identity(), container.grant.user.clone());
        let app = self.see_attempt(identity.app, container.grant.attempt);
        app.containers.insert(id);
        if app.standing == Standing::Visiting {
            app.standing = Standing::Hosted;
        }
        self.containers.insert(id, container);
        self.effects.push_back(Effect::Opened { identity, user, links });
    }

    pub(super) fn launch(&mut self, id: ContainerId, prepared: Result<Prepared, Exit>) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        // It may have been stopped meanwhile.
        let State::Preparing(backlog) = &mut container.state else { return };
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(exit) => return self.abandon(id, exit),
        };
        let Backlog { command, mut tasks, recalled, reclaim } = mem::take(&mut **backlog);
        container.state = State::Launched;
        let launch = launch::describe(&self.profile, &container.grant, command, prepared);
        self.order(Order::Launch(launch));
        if recalled > 0 {
            let recalled = tasks.drain(..recalled).collect();
            self.order(Order::Run(RunTasks { container: id.0, tasks: recalled }));
            self.order(Order::Recall(id.0));
        }
        if !tasks.is_empty() {
            self.order(Order::Run(RunTasks { container: id.0, tasks }));
        }
        reclaim.into_iter().for_each(|stop| self.stop(stop));
    }

    /// Fails, naming the limit, if the container cannot take the tasks.
    pub(super) fn run(&mut self, id: ContainerId, mut tasks: Vec<Task>) -> Result<(), String> {
        let live = self.containers.get_mut(&id).filter(|container| container.exit().is_none());
        let Some(container) = live.filter(|_| !tasks.is_empty()) else { return Ok(()) };
        container.ledger.queue(&tasks)?;
        if let State::Preparing(backlog) = &mut container.state {
            backlog.tasks.append(&mut tasks);
        } else {
            self.order(Order::Run(RunTasks { container: id.0, tasks }));
            self.stop_if_reclaimed(id);
        }
        Ok(())
    }

    /// Starts a container that is to run one task and has not been given it.
    pub(super) fn run_only_task(&mut self, id: ContainerId) {
        let fresh = self.containers.get(&id).filter(|it| !it.ledger.has_had_a_task());
        if let Some(index) = fresh.and_then(|container| container.grant.only_task()) {
            let task = Task { index, ..Task::default() };
            self.run(id, vec![task]).expect("an empty ledger has room for a task");
        }
    }

    pub(super) fn recall(&mut self, id: ContainerId) {
        let busy = self.containers.get_mut(&id).filter(|container| container.ledger.is_busy());
        match busy.map(|container| &mut container.state) {
            Some(State::Preparing(backlog)) => backlog.recalled = backlog.tasks.len(),
            Some(_) => self.order(Order::Recall(id.0)),
            None => {}
        }
    }

    pub(super) fn acknowledge(&mut self, id: ContainerId, outcomes: u64) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let Some(outcomes) = container.ledger.acknowledge(outcomes) else { return };
        if container.in_launcher() {
            self.order(Order::Acknowledge(Acknowledgement { container: id.0, outcomes }));
        }
        self.forget_if_settled(id);
    }

    pub(super) fn stop(&mut self, stop: Stop) {
        let id = ContainerId(stop.container);
        let Some(container) = self.containers.get_mut(&id) else {
            self.spend(id);
            return self.repeat_end(id, Exit::new(stop.cause(), stop.detail));
        };
        let patient = stop.after_task;
        match &mut container.state {
            State::Preparing(backlog) if patient => backlog.reclaim = Some(stop),
            State::Preparing(_) => self.abandon(id, Exit::new(stop.cause(), stop.detail)),
            State::Launched if patient && !container.ledger.has_had_a_task() => {
                let deadline = self.uptime + RECLAIM_PATIENCE;
                container.state = State::Reclaimed { stop, deadline };
                self.timers.insert((deadline, id));
            }
            // Asking again does not put the deadline off.
            State::Reclaimed { .. } if patient => {}
            State::Launched | State::Reclaimed { .. } => {
                container.state = State::Launched;
                self.order(Order::Stop(stop));
            }
            State::Ended { exit, .. } => {
                let exit = Exit::clone(exit);
                self.repeat_end(id, exit);
            }
        }
    }

    /// The leader waits to hear of an end, which may be on its way already.
    fn repeat_end(&mut self, id: ContainerId, exit: Exit) {
        if !self.ends.contains_key(&id) {
            self.report_end(id, exit);
        }
    }

    pub(super) fn stop_if_reclaimed(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get_mut(&id)
            && let State::Reclaimed { stop, deadline } = &mut container.state
            && (container.ledger.has_had_a_task() || self.uptime >= *deadline)
        {
            let stop = mem::take(stop);
            container.state = State::Launched;
            self.order(Order::Stop(stop));
        }
    }

    /// Ends a container that never reached the launcher.
    pub(super) fn abandon(&mut self, id: ContainerId, exit: Exit) {
        let Some(container) = self.containers.get(&id) else { return };
        self.advance(id, container.ledger.unstarted(), Some(exit));
    }

    /// Records outcomes and perhaps the end, and passes them on.
    pub(super) fn advance(&mut self, id: ContainerId, done: Vec<TaskOutcome>, end: Option<Exit>) {
        let live = self.containers.get_mut(&id).filter(|container| container.exit().is_none());
        let Some(container) = live else { return };
        self.tally.count(&done);
        let (identity, ledger) = (container.identity(), Some(container.ledger.record(done)));
        if let Some(exit) = &end {
            let in_launcher = container.in_launcher();
            container.state = State::Ended { exit: Box::new(exit.clone()), in_launcher };
            container.ledger.close();
            self.effects.push_back(Effect::Closed(identity));
            self.report_end(id, exit.clone());
        }
        if !identity.master {
            let update = ContainerUpdate { container: id.0, ledger, end, grant: None };
            self.tell(identity.app, update);
        }
    }

    /// Forgets a container whose end the leader knows and whose outcomes no master can want.
    pub(super) fn forget_if_settled(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get(&id) else { return };
        let (identity, in_launcher) = (container.identity(), container.in_launcher());
        let app = self.apps.get_mut(&identity.app).expect("an app outlives its containers");
        // The leader tells a master how the only task ended.
        let unwanted = container.grant.only_task().is_some()
            || container.ledger.is_acknowledged()
            || app.standing == Standing::Ended;
        if container.exit().is_none() || self.ends.contains_key(&id) || !unwanted {
            return;
        }
        app.containers.remove(&id);
        self.containers.remove(&id);
        if in_launcher {
            self.order(Order::Forget(id.0));
        }
        self.tidy_app(identity.app);
    }
}
