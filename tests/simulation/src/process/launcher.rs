//! A launcher that keeps to `launcher.proto`. Its tasks only take time; its masters are real.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use clew_net::MasterCaller;
use clew_proto::{
    AppId, ContainerId,
    v1::{
        ContainerUpdate, Exit, Grant, Held, LauncherHello, Stop, TaskLedger, TaskOutcome,
        exit::Cause, launcher_event::Event, launcher_order::Order,
    },
};
use tonic::Code;

use super::{Program, master::Master};
use crate::{
    Run, Stage, ms,
    network::{Packet, Wire},
    sim::capacity,
    world::{Arrival, Pid, Turn},
};

pub struct Launcher {
    pub index: usize,
    pub containers: BTreeMap<u64, Container>,
    wire: Option<Wire>,
    epoch: u64,
}

#[derive(Default)]
pub struct Container {
    pub grant: Grant,
    pub end: Option<Exit>,
    waiting: VecDeque<u64>,
    running: Option<Running>,
    stop: Option<Stop>,
    first_outcome: u64,
    outcomes: Vec<TaskOutcome>,
    /// How much this connection has been sent: of the outcomes, and whether the end.
    told: usize,
    told_end: bool,
}

struct Running {
    task: u64,
    body: Body,
    began: Duration,
    ends: Duration,
    /// It has been sent SIGTERM, and this will be its exit.
    interrupted: Option<Exit>,
}

enum Body {
    Master(Pid),
    /// Its place among the app's runs.
    Task(usize),
}

impl Launcher {
    pub fn new(index: usize) -> Self {
        Self { index, containers: BTreeMap::new(), wire: None, epoch: 0 }
    }

    pub fn turn(&mut self, turn: &mut Turn, inbox: Vec<Arrival>) -> Option<Duration> {
        for arrival in inbox {
            match arrival {
                Arrival::Packet(wire, Packet::Attach) => self.greet(turn, wire),
                Arrival::Packet(wire, _) if self.wire != Some(wire) => {}
                Arrival::Packet(_, Packet::LauncherOrder(order)) => self.obey(turn, *order),
                Arrival::Packet(_, Packet::Closed(_)) => self.wire = None,
                Arrival::ChildEnded(pid, exit) => {
                    self.containers.values_mut().for_each(|it| it.master_ended(pid, &exit));
                }
                other => unreachable!("a launcher was sent {other:?}"),
            }
        }
        for container in self.containers.values_mut() {
            container.advance(turn, self.index);
            if let Some(wire) = self.wire.filter(|_| container.has_news()) {
                turn.send(wire, Packet::LauncherEvent(Event::Update(container.news()).into()));
            }
        }
        self.containers.values().filter_map(|it| Some(it.running.as_ref()?.ends)).min()
    }

    fn greet(&mut self, turn: &mut Turn, wire: Wire) {
        if let Some(old) = self.wire.replace(wire) {
            turn.close(old, Code::Unavailable);
        }
        let held = self.containers.values_mut().map(|container| {
            Event::Held(Held { container: Some(container.snapshot()), links: Vec::new() })
        });
        let hello = Event::Hello(LauncherHello { epoch: self.epoch, ..LauncherHello::default() });
        held.chain([hello]).for_each(|event| turn.send(wire, Packet::LauncherEvent(event.into())));
    }

    fn obey(&mut self, turn: &mut Turn, order: Order) {
        match order {
            Order::Launch(launch) => {
                let grant = launch.grant.expect("a launch has a grant");
                let live = self.containers.values().filter(|it| it.end.is_none());
                let live = live.map(|it| &it.grant).chain([&grant]);
                turn.world.audit.launched(&grant, live, &capacity());
                self.containers
                    .insert(grant.container, Container { grant, ..Container::default() });
            }
            Order::Run(run) => self.if_live(run.container, |container| {
                container.waiting.extend(run.tasks.iter().map(|task| task.index));
            }),
            Order::Recall(id) => self.if_live(id, Container::recall),
            Order::Stop(stop) => self.if_live(stop.container, |container| {
                if container.stop.as_ref().is_none_or(|first| first.after_task && !stop.after_task)
                {
                    container.stop = Some(stop);
                }
            }),
            Order::Acknowledge(seen) => {
                self.containers
                    .entry(seen.container)
                    .and_modify(|it| it.acknowledge(seen.outcomes));
            }
            Order::Forget(id) => self.containers.retain(|&held, it| held != id || it.end.is_none()),
            Order::Epoch(epoch) => self.epoch = self.epoch.max(epoch),
            Order::DropSegment(_) => unreachable!("no task prints"),
            Order::Retire(_) => unreachable!("no app asks for a directory"),
        }
    }

    fn if_live(&mut self, id: u64, act: impl FnOnce(&mut Container)) {
        self.containers.get_mut(&id).filter(|it| it.end.is_none()).map(act);
    }
}

impl Container {
    fn advance(&mut self, turn: &mut Turn, node: usize) {
        let now = turn.now.uptime;
        if let (Some(running), Some(stop)) = (&mut self.running, &self.stop)
            && !stop.after_task
            && running.interrupted.is_none()
            && running.ends > now
        {
            running.interrupted = Some(stopped(stop));
            running.ends = now + turn.world.delay(ms(20));
        }
        if let Some(running) = self.running.take_if(|running| running.ends <= now) {
            self.reap(turn, running);
        }
        while self.end.is_none() && self.running.is_none() {
            if let Some(stop) = &self.stop {
                return self.close(stopped(stop));
            }
            let Some(task) = self.waiting.pop_front() else { return };
            match turn.launch_failure(Stage::Starting) {
                Some(exit) => self.finish(task, exit),
                None => self.running = Some(self.start(turn, node, task)),
            }
        }
    }

    fn start(&self, turn: &mut Turn, node: usize, task: u64) -> Running {
        let (began, app) = (turn.now.uptime, AppId(self.grant.app));
        let (body, ends) = if self.grant.master {
            let Grant { ref user, attempt, .. } = self.grant;
            let master =
                Program::Master(Master::new(MasterCaller { user: user.clone(), app, attempt }));
            (Body::Master(turn.world.spawn(turn.host, Some(turn.pid), master)), Duration::MAX)
        } else {
            let container = ContainerId(self.grant.container);
            turn.note(format_args!("task {task} of app {app} starts in {container}"));
            let account = turn.world.audit.account_of(app);
            account.runs.push(Run { task, node, container, exit: None });
            let (run, time) = (account.runs.len() - 1, account.workload.task_time.clone());
            (Body::Task(run), began + turn.world.between(time))
        };
        Running { task, body, began, ends, interrupted: None }
    }

    fn reap(&mut self, turn: &mut Turn, running: Running) {
        let Running { task, body, began, ends, interrupted } = running;
        let exit = match body {
            Body::Master(pid) => {
                let exit = interrupted.expect("a master has no end of its own");
                turn.world.end(pid, exit.clone());
                exit
            }
            Body::Task(run) => {
                let account = turn.world.audit.account_of(AppId(self.grant.app));
                let exited =
                    |run: &Run| run.exit.as_ref().is_some_and(|it| it.cause() == Cause::Exited);
                let first = !account.runs.iter().any(|run| run.task == task && exited(run));
                let size = self.grant.resources.clone().unwrap_or_default();
                let exit = interrupted.unwrap_or_else(|| account.workload.exit(task, &size, first));
                account.runs[run].exit = Some(exit.clone());
                exit
            }
        };
        self.finish(task, Exit { run_micros: (ends - began).as_micros() as u64, ..exit });
    }

    fn master_ended(&mut self, pid: Pid, exit: &Exit) {
        let ended = self.running.take_if(|it| matches!(it.body, Body::Master(own) if own == pid));
        if let Some(Running { task, interrupted, .. }) = ended {
            self.finish(task, interrupted.unwrap_or_else(|| exit.clone()));
        }
    }

    fn finish(&mut self, index: u64, exit: Exit) {
        self.outcomes.push(TaskOutcome { index, exit: Some(exit.clone()) });
        if self.grant.master {
            self.close(exit);
        }
    }

    fn close(&mut self, exit: Exit) {
        self.recall();
        self.end = Some(exit);
    }

    fn recall(&mut self) {
        let outcome = |index| TaskOutcome { index, exit: Some(Exit::new(Cause::NotStarted, "")) };
        self.outcomes.extend(self.waiting.drain(..).map(outcome));
    }

    fn acknowledge(&mut self, outcomes: u64) {
        let count = self.told.min(outcomes.saturating_sub(self.first_outcome) as usize);
        self.outcomes.drain(..count);
        self.first_outcome += count as u64;
        self.told -= count;
    }

    fn has_news(&self) -> bool {
        self.told < self.outcomes.len() || self.told_end != self.end.is_some()
    }

    fn news(&mut self) -> ContainerUpdate {
        let ledger = TaskLedger {
            first_outcome: self.first_outcome + self.told as u64,
            outcomes: self.outcomes[self.told..].to_vec(),
            unfinished: Vec::new(),
        };
        (self.told, self.told_end) = (self.outcomes.len(), self.end.is_some());
        let (container, end) = (self.grant.container, self.end.clone());
        ContainerUpdate { container, grant: None, ledger: Some(ledger), end }
    }

    fn snapshot(&mut self) -> ContainerUpdate {
        self.told = 0;
        let mut update = ContainerUpdate { grant: Some(self.grant.clone()), ..self.news() };
        let unfinished = self.running.iter().map(|it| it.task).chain(self.waiting.iter().copied());
        update.ledger.get_or_insert_default().unfinished = unfinished.collect();
        update
    }
}

fn stopped(stop: &Stop) -> Exit {
    Exit::new(stop.cause(), &stop.detail)
}
