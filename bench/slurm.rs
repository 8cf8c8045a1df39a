//! A one-node Slurm at its fastest: no cgroups, no authentication, no scheduling delay.

use std::{fs, process::Command, thread};

use clew_test_support::{Running, wait_until};
use tempfile::TempDir;

pub struct Slurm {
    _daemons: [Running; 2],
    dir: TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let (home, cpus) = (dir.path().display(), thread::available_parallelism().unwrap());
        let host = nix::unistd::gethostname().unwrap().into_string().unwrap();
        let host = host.split('.').next().unwrap();
        let config = format!(
            "ClusterName=bench\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none\n\
             StateSaveLocation={home}/state\nSlurmdSpoolDir={home}/spool\nSlurmctldPidFile={home}/ctl.pid\n\
             SlurmdPidFile={home}/node.pid\nProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\n\
             JobAcctGatherType=jobacct_gather/none\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0\nSlurmdParameters=config_overrides\n\
             NodeName={host} NodeAddr=127.0.0.1 CPUs={}\nPartitionName=all Nodes=ALL Default=YES\n",
            // Spare slots, so that no job waits for the last to be cleaned up.
            cpus.get() * 8,
        );
        fs::write(dir.path().join("slurm.conf"), config).unwrap();
        let daemons =
            ["slurmctld", "slurmd"].map(|daemon| Running::start(command(&dir, daemon).arg("-D")));
        wait_until("Slurm", || {
            command(&dir, "sinfo").args(["-ho", "%t"]).output().unwrap().stdout == b"idle\n"
        });
        Self { _daemons: daemons, dir }
    }

    pub fn srun(&self) -> Command {
        command(&self.dir, "srun")
    }
}

fn command(dir: &TempDir, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("SLURM_CONF", dir.path().join("slurm.conf")).current_dir(dir);
    command
}
