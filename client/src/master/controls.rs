//! What a master's core needs of a session.

use std::time::Duration;

use clew_proto::{
    ContainerId,
    v1::{Ask, Command, Outcome, Progress, Task},
};

use super::Session;

/// The calls that a master makes, as [`Session`] documents them. A core that takes these can have a
/// session to itself, or share one with other cores, as the steps of a workflow do.
pub trait Controls {
    fn now(&self) -> Duration;
    fn recovering(&self) -> bool;
    fn want(&mut self, ask: Ask);
    fn open(&mut self, container: ContainerId, command: Command);
    fn run(&mut self, container: ContainerId, tasks: impl IntoIterator<Item = Task>);
    fn room(&self, container: ContainerId) -> usize;
    fn recall(&mut self, container: ContainerId);
    fn release(&mut self, container: ContainerId);
    fn progress(&mut self, progress: Progress);
    fn notice(&mut self, text: String);
    fn checkpoint(&mut self, state: impl FnOnce() -> Vec<u8>);
    fn finish(&mut self, outcome: Outcome);
}

impl Controls for Session {
    fn now(&self) -> Duration {
        Session::now(self)
    }

    fn recovering(&self) -> bool {
        Session::recovering(self)
    }

    fn want(&mut self, ask: Ask) {
        Session::want(self, ask);
    }

    fn open(&mut self, container: ContainerId, command: Command) {
        Session::open(self, container, command);
    }

    fn run(&mut self, container: ContainerId, tasks: impl IntoIterator<Item = Task>) {
        Session::run(self, container, tasks);
    }

    fn room(&self, container: ContainerId) -> usize {
        Session::room(self, container)
    }

    fn recall(&mut self, container: ContainerId) {
        Session::recall(self, container);
    }

    fn release(&mut self, container: ContainerId) {
        Session::release(self, container);
    }

    fn progress(&mut self, progress: Progress) {
        Session::progress(self, progress);
    }

    fn notice(&mut self, text: String) {
        Session::notice(self, text);
    }

    fn checkpoint(&mut self, state: impl FnOnce() -> Vec<u8>) {
        Session::checkpoint(self, state);
    }

    fn finish(&mut self, outcome: Outcome) {
        Session::finish(self, outcome);
    }
}
