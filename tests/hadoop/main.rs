//! Hadoop's real clients, unmodified, on `clew dev --hadoop`. They need root and
//! `tests/servers/install`. Those in a module named `frameworks` are left to `tests/hadoop/run`.

mod door;
mod flink;
mod mapreduce;
mod shell;
mod spark;
mod tez;

use std::{
    process::Command,
    sync::{Mutex, MutexGuard},
};

use clew_test_support::{Clew, Dev, Ran, Running, isolate};

const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/hadoop/jobs");
const NODES: &str = "--nodes 2 --node-cpus 4 --node-memory 8G";

/// One test's JVMs are all that a small host can start in time.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(|failed| failed.into_inner());
    isolate();
    turn
}

fn clew() -> Clew {
    Clew::new(env!("CARGO_BIN_EXE_clew"))
}

#[track_caller]
fn run(command: &mut Command) -> Ran {
    Running::start(command).wait()
}

/// What an app's tasks and masters have printed, on either stream.
fn logs(cluster: &Dev, app: u64) -> String {
    let [tasks, masters] =
        ["", "--master"].map(|whose| cluster.run(&format!("logs {app} {whose}")));
    [tasks.stdout, tasks.stderr, masters.stdout, masters.stderr].concat()
}

/// The client's output, given that it succeeded and so did app 1.
#[track_caller]
fn succeeds(cluster: &Dev, client: Running) -> String {
    let ran = client.wait();
    assert!(ran.code == 0, "{}\n{}\n--- its logs\n{}", ran.stdout, ran.stderr, logs(cluster, 1));
    assert_eq!(cluster.json("app wait 1")["state"], "SUCCEEDED");
    ran.stdout + &ran.stderr
}
