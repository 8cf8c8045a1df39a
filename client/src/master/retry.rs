//! Whether to run a task again. Every master that retries tasks decides it here.

use clew_proto::v1::{Exit, exit::Cause};

/// A task that cannot be launched is tried this often, on different nodes where there are any.
const LAUNCHES: u32 = 4;
/// A task stays away from the last few nodes that it failed on.
const REMEMBERED_NODES: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct RetryPolicy {
    /// How often a task that failed by its own fault runs again.
    pub retries: u32,
    /// A task that runs out of memory gets twice as much, up to this, and uses no retry.
    pub grow_to_mib: Option<u64>,
}

/// What one task has been through.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// Runs that failed by the task's own fault.
    pub failures: u32,
    pub failed_launches: u32,
    /// What the task gets now, if that is more than it first asked for.
    pub grown_mib: Option<u64>,
    pub failed_on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Succeeded,
    Again,
    Failed,
}

impl Tries {
    /// Takes in the end of a run that had `memory_mib` on `node`.
    pub fn judge(
        &mut self,
        policy: RetryPolicy,
        exit: &Exit,
        node: &str,
        memory_mib: u64,
    ) -> Verdict {
        let more_memory = policy
            .grow_to_mib
            .filter(|most| *most > memory_mib)
            .map(|most| most.min(memory_mib * 2));
        let again = match exit.cause() {
            _ if exit.succeeded() => return Verdict::Succeeded,
            // Only the cluster cancels a task that its master still wants.
            Cause::Cancelled => true,
            _ if exit.blameless() => true,
            Cause::OutOfMemory if more_memory.is_some() => {
                self.grown_mib = more_memory;
                true
            }
            Cause::LaunchFailed => {
                self.failed_launches += 1;
                self.failed_launches < LAUNCHES && exit.code != Exit::FILES_AT_FAULT
            }
            _ => {
                self.failures += 1;
                self.failed_on.retain(|name| name != node);
                self.failed_on.insert(0, node.to_owned());
                self.failed_on.truncate(REMEMBERED_NODES);
                self.failures <= policy.retries
            }
        };
        if again { Verdict::Again } else { Verdict::Failed }
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn verdicts<const N: usize>(policy: RetryPolicy, exits: [Exit; N]) -> ([Verdict; N], Tries) {
        let mut tries = Tries::default();
        (
            exits.map(|exit| tries.judge(policy, &exit, "node-1", tries.grown_mib.unwrap_or(100))),
            tries,
        )
    }

    #[test]
    fn only_a_tasks_own_failures_use_up_retries() {
        let [lost, preempted] =
            [Cause::NodeLost, Cause::Preempted].map(|cause| Exit::new(cause, ""));
        let policy = RetryPolicy { retries: 1, grow_to_mib: None };
        let (verdicts, tries) =
            verdicts(policy, [lost, Exit::exited(1), preempted, Exit::exited(1)]);
        assert_eq!(verdicts, [Again, Again, Again, Failed]);
        assert_eq!((tries.failures, tries.failed_on), (2, vec!["node-1".to_owned()]));
    }

    #[test]
    fn memory_doubles_up_to_its_bound() {
        let policy = RetryPolicy { retries: 0, grow_to_mib: Some(300) };
        let (verdicts, tries) =
            verdicts(policy, [(); 3].map(|()| Exit::new(Cause::OutOfMemory, "")));
        assert_eq!((verdicts, tries.grown_mib), ([Again, Again, Failed], Some(300)));
    }

    #[test]
    fn a_launch_is_tried_again_unless_its_files_are_at_fault() {
        let missing = [(); 4].map(|()| Exit::launch_failed(Exit::NOT_FOUND, ""));
        assert_eq!(verdicts(RetryPolicy::default(), missing).0, [Again, Again, Again, Failed]);
        assert_eq!(
            verdicts(RetryPolicy::default(), [Exit::launch_failed(Exit::FILES_AT_FAULT, "")]).0,
            [Failed]
        );
    }
}
