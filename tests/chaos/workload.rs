//! Arrays whose tasks write down what they do, and the promises checked against that.

use std::{
    collections::BTreeMap,
    fs, mem,
    time::{Duration, SystemTime},
};

use clew_test_support::{Ran, Running};

use crate::{cluster::Cluster, losses::Loss};

const TASKS: usize = 100;
const AT_ONCE: usize = 3;
/// A node has room for two tasks, and so two slots to lock.
const TASK: &str = r#"
    exec 8>"$0/$CLEW_NODE.a" 9>"$0/$CLEW_NODE.b"
    flock -n 8 || flock -n 9 || flock -n 8 || echo $CLEW_NODE >> "$0/overbooked"
    sleep 0.1
    echo $1 $CLEW_TASK_INDEX $CLEW_NODE $(date +%s.%N) >> "$0/runs"
    echo $CLEW_TASK_INDEX
"#;

#[derive(Default)]
pub struct Workload {
    running: BTreeMap<usize, Running>,
    ended: BTreeMap<usize, Ran>,
}

impl Workload {
    pub fn keep_busy(&mut self, cluster: &Cluster) {
        self.ended.extend(
            self.running
                .extract_if(.., |_, run| run.has_ended())
                .map(|(job, run)| (job, run.wait())),
        );
        while self.running.len() < AT_ONCE {
            let job = self.running.len() + self.ended.len();
            let mut command =
                cluster.clew(&format!("run --tasks {TASKS} --name job-{job} -- sh -c"));
            self.running.insert(
                job,
                Running::start(command.arg(TASK).arg(cluster.dir.path()).arg(job.to_string())),
            );
        }
    }

    pub fn finish(&mut self) {
        self.ended
            .extend(mem::take(&mut self.running).into_iter().map(|(job, run)| (job, run.wait())));
    }

    pub fn check(&self, cluster: &Cluster, losses: &[Loss]) -> String {
        assert_eq!(
            fs::read_to_string(cluster.dir.path().join("overbooked")).unwrap_or_default(),
            "",
            "overbooked"
        );
        let apps = cluster.json("app list --limit 10000").unwrap();
        let runs = read_runs(cluster);
        let (mut refused, mut cut, mut repeated) = (0, 0, 0);
        for (job, ran) in &self.ended {
            let own: Vec<_> = apps
                .as_array()
                .unwrap()
                .iter()
                .filter(|app| app["name"] == format!("job-{job}"))
                .collect();
            if ran.stderr.contains("cannot submit") {
                assert!(own.len() <= 1, "job {job} exists twice");
                refused += 1;
                continue;
            }
            let [app] = own[..] else {
                panic!("job {job} was accepted, and exists {} times", own.len())
            };
            assert!(
                app["state"] == "SUCCEEDED" && app["progress"]["succeeded"] == TASKS,
                "{app}\n{}",
                ran.stderr
            );
            let told_of_cut =
                ran.stderr.contains("is missing") || ran.stderr.contains("cannot read the output");
            assert_eq!(ran.code, if told_of_cut { 125 } else { 0 }, "job {job}: {}", ran.stderr);
            cut += usize::from(told_of_cut);

            for task in 0..TASKS {
                let runs = runs
                    .get(&(*job, task))
                    .unwrap_or_else(|| panic!("task {task} of job {job} never ran"));
                let last = runs.iter().map(|(_, time)| *time).max().unwrap();
                let lost = runs
                    .iter()
                    .filter(|(node, time)| losses.iter().any(|loss| loss.voids(node, *time, last)))
                    .count();
                assert!(
                    runs.len() <= 1 + lost,
                    "task {task} of job {job} ran again for no reason: {runs:?}\n{}",
                    ran.stderr
                );
                let printed = ran.stdout.lines().filter(|line| *line == task.to_string()).count();
                assert!(
                    printed <= runs.len() && (printed > 0 || told_of_cut),
                    "task {task} of job {job} printed {printed} times: {runs:?}\n{}",
                    ran.stderr
                );
                repeated += runs.len() - 1;
            }
        }
        let accepted = self.ended.len() - refused;
        assert!(accepted >= AT_ONCE);
        format!(
            "{accepted} apps of {TASKS} tasks succeeded, {refused} were refused, {cut} told of missing output, {repeated} runs were repeated"
        )
    }
}

/// Where and when each task of each job ran to its end.
fn read_runs(cluster: &Cluster) -> BTreeMap<(usize, usize), Vec<(String, SystemTime)>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(cluster.dir.path().join("runs")).unwrap().lines() {
        // A task that is being stopped may lose its `date`.
        let [job, task, node, time] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(time.parse().unwrap());
        runs.entry((job.parse().unwrap(), task.parse().unwrap()))
            .or_default()
            .push((node.to_owned(), time));
    }
    runs
}
