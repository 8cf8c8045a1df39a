//! A one-node Slurm at its fastest: no cgroups, no authentication, no scheduling delay.

use std::{fs, process::Command, thread, time::Duration};

use clew_test_support::{Running, signal, wait_until};
use nix::sys::signal::Signal::SIGKILL;
use tempfile::TempDir;

use super::{Peer, SLOTS, introduce, is_installed, logs_with_the_line};
use crate::figures::time;

pub struct Slurm {
    daemons: [Running; 2],
    dir: TempDir,
}

impl Slurm {
    pub fn start() -> Option<Self> {
        is_installed("Slurm", "slurmctld").then_some(())?;
        introduce(
            "Slurm",
            "`srun` for one task and a job array for more, with no scheduling delay. \
             No cgroups, authentication, TLS or accounting; its state is saved later.",
        );
        let dir = TempDir::new().unwrap();
        let home = dir.path().display();
        let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
        let host = host.split('.').next().unwrap();
        let config = format!(
            "ClusterName=bench\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none\n\
             StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool\nSlurmctldPidFile={home}/ctl.pid\n\
             SlurmdPidFile={home}/node.pid\nProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\n\
             JobAcctGatherType=jobacct_gather/none\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nMaxArraySize=100001\nMaxJobCount=1000000\nMinJobAge=3600\n\
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\nSlurmdParameters=config_overrides\n\
             NodeName={host} NodeAddr=127.0.0.1 CPUs={SLOTS}\nPartitionName=all Nodes=ALL Default=YES\n",
        );
        fs::write(dir.path().join("slurm.conf"), config).unwrap();
        let daemons =
            ["slurmctld", "slurmd"].map(|daemon| Running::start(command(&dir, daemon).arg("-D")));
        wait_until("Slurm", || {
            command(&dir, "sinfo").args(["-ho", "%t"]).output().unwrap().stdout == b"idle\n"
        });
        Some(Self { daemons, dir })
    }
}

impl Peer for Slurm {
    fn name(&self) -> &'static str {
        "Slurm"
    }

    fn run(&self, tasks: usize, line: &str) {
        let call = |program, words: &[&str]| time(command(&self.dir, program).args(words)).1;
        if tasks == 1 {
            call("srun", &Vec::from_iter(line.split(' ')));
            return;
        }
        let (array, script) = (format!("--array=1-{tasks}"), format!("--wrap=exec {line}"));
        let job = call("sbatch", &["--parsable", &array, &script]);
        let count = |states| {
            call("squeue", &["-h", "--array", "-j", job.trim(), "-t", states]).lines().count()
        };
        // `sbatch --wait` would look only every few seconds.
        while count("pending,configuring,running,completing") > 0 {
            thread::sleep(Duration::from_millis(100));
        }
        assert_eq!(count("completed"), tasks);
    }

    fn lines_kept(&self) -> usize {
        logs_with_the_line(self.dir.path())
    }

    fn daemons(&self) -> Vec<i32> {
        self.daemons.iter().map(Running::pid).collect()
    }
}

impl Drop for Slurm {
    /// On `SIGTERM` its controller can hang.
    fn drop(&mut self) {
        self.daemons().into_iter().for_each(|pid| signal(pid, SIGKILL));
    }
}

fn command(dir: &TempDir, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("SLURM_CONF", dir.path().join("slurm.conf")).current_dir(dir);
    command
}
