//! How soon one task runs, and how many tasks and apps run in a second. Rivals take turns within
//! each round. Slow ones get less of the same work, and rates are compared.

use std::thread;

use crate::{
    clew,
    figures::{Samples, rounds, seconds, sized, time},
    floor,
    peers::{
        CLEW, CLEW_SDK, HYPERQUEUE, NOMAD, PRINTING, Peer, SILENT, SLOTS, SLURM, Tuning, YARN,
        YARN_TUNED, Yarn, line_up, turn, warm_up,
    },
    table::Table,
};

const TASKS: usize = 10_000;
const APPS: usize = 1000;
const CLIENTS: usize = 16;
/// Some seconds' worth, for YARN, Slurm and Nomad.
const FEW_TASKS: usize = 128;
const FEW_APPS: usize = 64;
/// A round of `latency` runs each rival's job again and again for this long, and takes the median.
const REPEAT_SECONDS: f64 = 1.0;

pub fn rate() {
    let peers = line_up(&[CLEW, HYPERQUEUE, SLURM, NOMAD, YARN, YARN_TUNED]);
    let (mut table, many) = (Table::rates("tasks/s"), sized(TASKS));
    let rate = |peer: &dyn Peer, tasks, command| {
        turn(peer, || tasks as f64 / seconds(|| peer.run(tasks, command)))
    };
    let [ours, printing] = ["", ", printing a line"].map(|how| format!("clew{how}, {many} tasks"));
    for _ in 0..rounds(3) {
        nix::unistd::sync();
        table.add("the kernel, with a cgroup each", floor::rate(c"/bin/true", many));
        table.add(&printing, rate(&*peers[0], many, PRINTING));
        for peer in &peers {
            let is_quick = ["clew", "HyperQueue"].iter().any(|it| peer.name().starts_with(it));
            let tasks = if is_quick { many } else { sized(FEW_TASKS) };
            table.add(&format!("{}, {tasks} tasks", peer.name()), rate(&**peer, tasks, SILENT));
        }
    }
    table.print();
    table.judge(&ours, "the kernel", 0.85);
    table.judge(&ours, "HyperQueue", 2.0);
    ["YARN", "Slurm", "Nomad"].iter().for_each(|peer| table.judge(&ours, peer, 50.0));
    table.judge(&printing, &ours, 0.85);
}

pub fn latency() {
    let (peers, yarns) = thread::scope(|scope| {
        let yarns =
            [Tuning::Defaults, Tuning::Tuned].map(|it| scope.spawn(move || Yarn::start(it, SLOTS)));
        let peers = line_up(&[CLEW, CLEW_SDK, HYPERQUEUE, SLURM, NOMAD]);
        (peers, yarns.map(|yarn| yarn.join().unwrap()))
    });
    yarns.iter().for_each(|yarn| warm_up(yarn));
    let (mut table, local) = (Table::costs("ms"), clew());
    for _ in 0..rounds(3) {
        for yarn in &yarns {
            let shell = turn(yarn, || time(&mut yarn.distributed_shell(SILENT)).0);
            table.add(&format!("DistributedShell on {}", yarn.name()), shell * 1e3);
            table.add(yarn.name(), turn(yarn, || median_ms(|| yarn.run(1, SILENT))));
        }
        for peer in &peers {
            table.add(peer.name(), turn(&**peer, || median_ms(|| peer.run(1, SILENT))));
        }
        let private = || drop(time(&mut local.command("run --local -- /bin/true", None)));
        table.add("clew run --local", median_ms(private));
    }
    table.print();
    table.judge("clew", "Slurm", 3.0);
    table.judge("clew", "DistributedShell", 100.0);
    table.judge(peers[1].name(), "YARN", 100.0);
}

fn median_ms(job: impl Fn()) -> f64 {
    let (mut samples, mut spent) = (Samples::default(), 0.0);
    while spent < REPEAT_SECONDS {
        let took = seconds(&job);
        samples.push(took * 1e3);
        spent += took;
    }
    samples.median()
}

pub fn apps() {
    let peers = line_up(&[CLEW, CLEW_SDK, SLURM, NOMAD, YARN, YARN_TUNED]);
    let mut table = Table::rates("apps/s");
    let count =
        |peer: &dyn Peer| sized(if peer.name().starts_with("clew") { APPS } else { FEW_APPS });
    let title = |peer: &dyn Peer| format!("{}, {} apps", peer.name(), count(peer));
    for _ in 0..rounds(3) {
        for peer in peers.iter().map(Box::as_ref) {
            let took = turn(peer, || seconds(|| from_clients(count(peer), || peer.run(1, SILENT))));
            table.add(&title(peer), count(peer) as f64 / took);
        }
    }
    table.print();
    // Like with like: `srun` is a new process for each app, and the others' clients stay.
    table.judge(&title(&*peers[0]), "Slurm", 20.0);
    ["YARN", "Nomad"].iter().for_each(|peer| table.judge(&title(&*peers[1]), peer, 20.0));
}

/// Runs `app` so many times, shared among clients that each wait for one before the next.
pub fn from_clients(apps: usize, app: impl Fn() + Sync) {
    thread::scope(|scope| {
        for first in 0..CLIENTS {
            let app = &app;
            scope.spawn(move || (first..apps).step_by(CLIENTS).for_each(|_| app()));
        }
    });
}
