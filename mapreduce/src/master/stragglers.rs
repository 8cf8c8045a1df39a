//! Which runs are so slow that a second run of their task would likely end first.

use std::time::Duration;

/// A run that has taken less is left alone, however it compares.
const LEAST_AGE: Duration = Duration::from_secs(2);
/// Of a phase's tasks, one in this many may have a second run at once.
const TASKS_PER_BACKUP: u64 = 10;

/// How long the finished runs of one kind took.
#[derive(Clone, Copy, Default)]
pub struct Usual {
    total: Duration,
    runs: u32,
}

impl Usual {
    pub fn note(&mut self, took: Duration) {
        (self.total, self.runs) = (self.total + took, self.runs + 1);
    }

    /// For a run of this age that has done this part of its work.
    pub fn is_straggler(&self, age: Duration, done: f32) -> bool {
        let Some(usual) = self.total.checked_div(self.runs) else { return false };
        let left = age.as_secs_f32() * (1.0 - done) / done;
        // A command that has been given all its input may yet go on for any time.
        let far_to_go = left > usual.as_secs_f32() || done >= 1.0;
        age > LEAST_AGE.max(2 * usual) && far_to_go
    }
}

pub fn most_backups(tasks: u64) -> usize {
    tasks.div_ceil(TASKS_PER_BACKUP) as usize
}

#[test]
fn a_straggler_is_late_and_has_more_to_do_than_a_new_run_would() {
    let (mut usual, secs) = (Usual::default(), Duration::from_secs);
    assert!(!usual.is_straggler(secs(1000), 0.0), "there is nothing to compare it with");
    usual.note(secs(10));
    let verdicts = [(15, 0.0), (30, 0.0), (30, 0.5), (30, 0.9), (30, 1.0)]
        .map(|(age, done)| usual.is_straggler(secs(age), done));
    assert_eq!(verdicts, [false, true, true, false, true]);
}
