//! The conductor on a model of a cluster, with masters that die at any moment.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use clew_client::master::{Controls, Event};
use clew_proto::{
    ContainerId, StepTask,
    limits::{CHECKPOINT_BYTES, PROGRESS_BYTES},
    v1::{Ask, Command, Exit, Grant, Outcome, Progress, Resources, Task, outcome, step::State},
};
use clew_tasks::Job;
use clew_workflow::{Conductor, Plan, Step, Work};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use prost::Message;

const SLOTS: usize = 3;

/// It keeps the SDK's promises. A task fails if its last argument is "false".
#[derive(Default)]
struct Cluster {
    now: Duration,
    asks: BTreeMap<u32, Ask>,
    containers: BTreeMap<ContainerId, Container>,
    granted: u64,
    events: Vec<Event>,
    may_checkpoint: bool,
    checkpoint: Vec<u8>,
    ran: Vec<StepTask>,
    progress: Progress,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Container {
    grant: Grant,
    command: Option<Command>,
    queue: VecDeque<Task>,
    /// The outcomes that no checkpoint accounts for.
    kept: Vec<(u64, Exit)>,
    released: bool,
}

impl Cluster {
    /// Runs the plan to its end. Each of `turns` picks a container to move, and says whether a
    /// checkpoint is stored or the master dies.
    fn run(plan: &Plan, turns: &[(usize, u8)]) -> Self {
        let mut cluster = Self::default();
        let start = |saved: &[u8]| Conductor::new(plan.clone(), saved, Arc::new(drop)).unwrap();
        let (mut conductor, mut turns) = (start(&[]), turns.iter());
        while cluster.outcome.is_none() {
            let turn = turns.next();
            cluster.may_checkpoint = turn.is_none_or(|(_, fate)| (1..4).contains(fate));
            if turn.is_some_and(|(_, fate)| *fate == 0) {
                conductor = start(&cluster.checkpoint);
                cluster.offer_for_adoption();
            }
            let events = mem::take(&mut cluster.events);
            conductor.handle(&mut cluster, 1, events).unwrap();
            let moved = cluster.advance(turn.map_or(0, |(which, _)| *which));
            assert!(moved || turn.is_some() || cluster.outcome.is_some(), "the workflow is stuck");
        }
        cluster
    }

    fn advance(&mut self, which: usize) -> bool {
        self.now += Duration::from_millis(1);
        for (id, _) in self.containers.extract_if(.., |_, it| it.released && it.kept.is_empty()) {
            self.events.push(Event::ContainerEnded(id, Exit::default()));
        }
        let busy = Vec::from_iter(self.containers.iter_mut().filter(|it| !it.1.queue.is_empty()));
        let place = which % busy.len().max(1);
        if let Some((&container, it)) = busy.into_iter().nth(place) {
            let task = it.queue.pop_front().unwrap();
            let last = task.args.last().or(it.command.as_ref().unwrap().argv.last()).unwrap();
            let exit = Exit::exited((last == b"false").into());
            it.kept.push((task.index, exit.clone()));
            self.ran.push(StepTask::of(task.index));
            self.events.push(Event::TaskEnded { container, task: task.index, exit });
        }
        while self.containers.len() < SLOTS
            && let Some(ask) = self.asks.values_mut().find(|ask| ask.total > 0)
        {
            (ask.total, self.granted) = (ask.total - 1, self.granted + 1);
            let grant = Grant { ask: ask.id, resources: ask.resources.clone(), ..Grant::default() };
            let id = ContainerId(self.granted);
            self.events.push(Event::Granted(id, grant.clone()));
            self.containers.insert(id, Container { grant, ..Container::default() });
        }
        !self.events.is_empty()
    }

    fn offer_for_adoption(&mut self) {
        (self.asks, self.events) = Default::default();
        self.containers.retain(|_, it| it.command.is_some());
        for (&container, it) in &mut self.containers {
            it.released = false;
            let tasks = it.kept.iter().map(|it| it.0).chain(it.queue.iter().map(|it| it.index));
            let (grant, tasks) = (it.grant.clone(), tasks.collect());
            self.events.push(Event::Adopted { container, grant, tasks });
            let told = |(task, exit)| Event::TaskEnded { container, task, exit };
            self.events.extend(it.kept.iter().cloned().map(told));
        }
    }
}

impl Controls for Cluster {
    fn now(&self) -> Duration {
        self.now
    }

    fn recovering(&self) -> bool {
        false
    }

    fn want(&mut self, ask: Ask) {
        self.asks.insert(ask.id, ask);
    }

    fn open(&mut self, container: ContainerId, command: Command) {
        let it = self.containers.get_mut(&container).unwrap();
        assert_eq!(*it.command.get_or_insert(command.clone()), command);
    }

    fn run(&mut self, container: ContainerId, tasks: impl IntoIterator<Item = Task>) {
        let it = self.containers.get_mut(&container).unwrap();
        it.queue.extend(tasks);
        assert!(!it.released || it.queue.is_empty());
    }

    fn room(&self, _: ContainerId) -> usize {
        1000
    }

    /// It comes too late.
    fn recall(&mut self, _: ContainerId) {}

    fn release(&mut self, container: ContainerId) {
        let it = self.containers.get_mut(&container).unwrap();
        assert!(it.queue.is_empty(), "a task would be stopped");
        it.released = true;
    }

    fn progress(&mut self, progress: Progress) {
        assert!(progress.encoded_len() <= PROGRESS_BYTES);
        self.progress = progress;
    }

    fn notice(&mut self, _: String) {}

    fn checkpoint(&mut self, state: impl FnOnce() -> Vec<u8>) {
        if self.may_checkpoint {
            self.checkpoint = state();
            assert!(self.checkpoint.len() <= CHECKPOINT_BYTES);
            self.containers.values_mut().for_each(|it| it.kept.clear());
        }
    }

    fn finish(&mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

fn step(name: String, needs: Vec<u32>, tasks: u64, memory_mib: u64, fails: bool) -> Step {
    let argv = vec!["sh".into(), "-c".into(), (!fails).to_string().into()];
    let ask = Ask { resources: Some(Resources::new(memory_mib, 1)), ..Ask::default() };
    let job = Job { command: Command { argv, ..Command::default() }, ask, tasks, ..Job::default() };
    Step { name, needs, skipped: false, work: Some(Work::Array(Box::new(job))) }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn a_task_runs_once_and_after_its_needs_unless_one_of_those_fails(
        shapes in vec((vec(any::<Index>(), 0..3), 0..4u64, 1..3u64, prop::bool::weighted(0.1)), 1..14),
        turns in vec((0..6usize, 0..12u8), 0..80),
    ) {
        let (mut steps, mut states) = (Vec::new(), Vec::new());
        for (number, (needs, tasks, memory_mib, fails)) in shapes.into_iter().enumerate() {
            let needs = needs.iter().filter(|_| number > 0).map(|it| it.index(number) as u32);
            let needs = Vec::from_iter(BTreeSet::from_iter(needs));
            states.push(match needs.iter().all(|&it| states[it as usize] == State::Succeeded) {
                false => State::Stopped,
                true if fails => State::Failed,
                true => State::Succeeded,
            });
            steps.push(step(format!("s{number}"), needs, tasks.max(1), memory_mib, fails));
        }
        let plan = Plan::new(steps, Vec::new());
        let Cluster { ran, progress, outcome, .. } = Cluster::run(&plan, &turns);

        for (number, step) in (0..).zip(&plan.steps) {
            let state = states[number as usize];
            prop_assert_eq!(progress.step(number).unwrap().state(), state);
            prop_assert_eq!(progress.is_step_done(number as usize), state == State::Succeeded);
            let mut own = Vec::from_iter(ran.iter().filter(|it| it.step == number).map(|it| it.task));
            own.sort_unstable();
            let tasks = if state == State::Stopped { 0 } else { step.tasks() };
            prop_assert_eq!(own, Vec::from_iter(0..tasks));
            let from_first = ran.iter().skip_while(|it| it.step != number);
            prop_assert!(from_first.into_iter().all(|it| !step.needs.contains(&it.step)));
        }
        prop_assert_eq!(progress.succeeded + progress.failed, ran.len() as u64);
        let succeeded = outcome.unwrap().result() == outcome::Result::Succeeded;
        prop_assert_eq!(succeeded, !states.contains(&State::Failed));
    }
}

#[test]
fn a_chain_of_ten_thousand_steps_runs_in_one_container() {
    let link = |it: u32| step(format!("s{it}"), Vec::from_iter(it.checked_sub(1)), 1, 1, false);
    let plan = Plan::new((0..10_000).map(link).collect(), Vec::new());
    let cluster = Cluster::run(&plan, &[(0, 9); 10_001]);
    assert_eq!((cluster.ran.len(), cluster.granted), (10_000, 1));
}

#[test]
fn the_densest_graph_of_the_longest_names_is_listed_in_part_with_its_failure() {
    let dense = |it: u32| step(format!("{it:x<64}"), (0..it).collect(), 1, 1, it == 390);
    let progress =
        Cluster::run(&Plan::new((0..400).map(dense).collect(), Vec::new()), &[]).progress;
    assert_eq!(progress.step_total(), 400);
    assert_eq!(progress.step(390).unwrap().state(), State::Failed);
    for (place, step) in progress.steps.iter().enumerate() {
        assert_eq!(step.needs, Vec::from_iter(0..place as u32));
    }
}

#[test]
fn a_step_that_has_started_vouches_for_those_before_it() {
    let link = |it: u32| step(format!("s{it}"), Vec::from_iter(it.checked_sub(1)), 1, 1, false);
    let plan = Plan::new((0..4).map(link).collect(), Vec::new());
    let mut conductor = Conductor::new(plan, &[], Arc::new(drop)).unwrap();
    // The first two ran on a node that died with the master.
    let (mut cluster, tasks) = (Cluster::default(), vec![StepTask { step: 2, task: 0 }.index()]);
    let adopted = Event::Adopted { container: ContainerId(1), grant: Grant::default(), tasks };
    cluster.containers.insert(ContainerId(1), Container::default());
    conductor.handle(&mut cluster, 1, vec![adopted]).unwrap();
    let states = Vec::from_iter(cluster.progress.steps.iter().map(|step| step.state()));
    assert_eq!(states, [State::Succeeded, State::Succeeded, State::Running, State::Waiting]);
    assert!(cluster.asks.values().all(|ask| ask.total == 0));
}
