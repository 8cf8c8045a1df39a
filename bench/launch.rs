//! How soon one task runs, and how many run in a second. Rivals take turns within each round.

use crate::{
    clew,
    figures::{Samples, time},
    floor,
    slurm::Slurm,
};

const TASKS: usize = 10_000;

pub fn latency() {
    let (cluster, slurm) = (clew().dev(""), Slurm::start());
    let [mut ours, mut local, mut srun] = [(); 3].map(|()| Samples::default());
    for _ in 0..10 {
        for _ in 0..20 {
            ours.push(time(&mut cluster.command("run -- /bin/true", None)).0 * 1e3);
        }
        for _ in 0..20 {
            srun.push(time(slurm.srun().arg("/bin/true")).0 * 1e3);
        }
        local.push(time(&mut cluster.command("run --local -- /bin/true", None)).0 * 1e3);
    }
    ours.print("clew run -- /bin/true", "ms");
    srun.print("srun /bin/true", "ms");
    local.print("clew run --local -- /bin/true", "ms");
    println!("clew takes {:.2} of srun's time", ours.median() / srun.median());
}

pub fn rate() {
    let cluster = clew().dev("");
    let [mut kernel, mut silent, mut printing, mut share] = [(); 4].map(|()| Samples::default());
    for round in 0..5 {
        let limit = floor::rate(c"/bin/true", TASKS);
        let (seconds, _) =
            time(&mut cluster.command(&format!("run --tasks {TASKS} -- /bin/true"), None));
        assert_eq!(
            cluster.json(&format!("app status {}", 2 * round + 1))["progress"]["succeeded"],
            TASKS
        );
        kernel.push(limit);
        silent.push(TASKS as f64 / seconds);
        share.push(100.0 * TASKS as f64 / seconds / limit);

        let (seconds, output) =
            time(&mut cluster.command(&format!("run --tasks {TASKS} -- /bin/echo line"), None));
        assert!(output == "line\n".repeat(TASKS));
        printing.push(TASKS as f64 / seconds);
    }
    kernel.print("the kernel, with a cgroup each", "tasks/s");
    silent.print("clew run --tasks 10000 -- /bin/true", "tasks/s");
    printing.print("clew run --tasks 10000 -- /bin/echo line", "tasks/s");
    share.print("clew's share of the kernel's rate", "%");
}
