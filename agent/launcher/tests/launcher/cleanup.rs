//! Nothing is left behind, and nothing else is touched.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    process::Command,
};

use clew_launcher::layout;
use clew_proto::v1::launcher_order::Order;
use clew_test_support::{Running, is_alive, signal, wait_until};
use nix::sys::signal::Signal;
use procfs::process::{Process, all_processes};

use crate::{
    node::{Node, STUBBORN, as_it_is},
    site::{Mode, Site},
};

in_every_mode!(
    a_thousand_tasks_leave_nothing_behind,
    the_tasks_of_a_killed_launcher_are_killed,
    leftovers_are_swept_at_the_start_and_strangers_are_spared,
    links_in_a_work_directory_are_never_followed,
);

/// With their names. Zombies are among them.
fn children(parent: i32) -> Vec<(i32, String)> {
    let stats = all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok());
    stats.filter(|stat| stat.ppid == parent).map(|stat| (stat.pid, stat.comm)).collect()
}

fn a_thousand_tasks_leave_nothing_behind(mode: Mode) {
    let mut node = Node::start(mode, "");
    let holdings = |node: &Node| {
        let process = Process::new(node.pid()).unwrap();
        let (descriptors, threads) =
            (process.fd().unwrap().count(), process.tasks().unwrap().count());
        (descriptors, threads, children(node.pid()).len(), node.work_dirs(), node.site.cgroups())
    };
    let before = holdings(&node);
    // Most fail to launch: that takes a cgroup and a process too, and is quick in an emulator.
    let kinds: [(&[&str], u64); 4] = [
        (&["true"], 120),
        (&["no-such-program"], 820),
        (&["sh", "-c", "sleep 1000 & echo litter | tee file"], 20),
        (&["sh", "-c", "kill -KILL $$"], 20),
    ];
    let mut containers = Vec::new();
    for (argv, count) in kinds {
        let launch = node.command(argv);
        containers.push((node.launch(launch, count), count));
    }
    for _ in 0..20 {
        let launch = node.command(&["sleep", "1000"]);
        let container = node.launch(launch, 1);
        node.stop(container, false);
        containers.push((container, 0));
    }
    for (container, count) in containers {
        node.outcomes(container, count as usize);
        node.stop(container, false);
        node.end(container);
        node.send(Order::Forget(container));
    }
    wait_until("all to be given back", || holdings(&node) == before);
}

/// A launcher whose task has left a daemon and a file. Gives the daemon.
fn busy(site: Site) -> (Node, i32) {
    let mut node = Node::at(site);
    let container = node.begin(&format!("touch file; {STUBBORN} sleep 1000"), as_it_is);
    let daemon = node.pids(container)[0];
    (node, daemon)
}

fn the_tasks_of_a_killed_launcher_are_killed(mode: Mode) {
    let (mut node, daemon) = busy(Site::new(mode, ""));
    node.end_by(Signal::SIGKILL);
    wait_until("the janitor", || node.work_dirs() == 0);
    assert!(!is_alive(daemon) && node.site.cgroups().is_empty());
}

fn leftovers_are_swept_at_the_start_and_strangers_are_spared(mode: Mode) {
    let [(mut node, daemon), (_other_node, others_daemon)] = [(); 2].map(|()| {
        let mut site = Site::new(mode, "kill_grace = '0s'");
        // No process can start in a cgroup that still passes controllers on.
        site.settings.cgroup = site.cgroup.clone().or(site.settings.cgroup.take());
        busy(site)
    });
    let mut stranger = Running::start(Command::new("sleep").arg("1000"));
    let janitor = || children(node.pid()).into_iter().find(|(_, name)| name == "clew-janitor");
    signal(clew_test_support::wait_for("the janitor", janitor).0, Signal::SIGKILL);
    node.end_by(Signal::SIGKILL);
    assert!(is_alive(daemon) && node.work_dirs() == 1);
    // As after a power cut: an empty file, and a number that has passed to someone else.
    let work = layout::work(&node.site.dir);
    fs::write(work.join("c0-2"), "").unwrap();
    fs::write(work.join("pid"), stranger.pid().to_string()).unwrap();

    node.restart();
    assert!(!is_alive(daemon) && node.work_dirs() == 0);
    assert!(node.heard.is_empty(), "no container is claimed, so none is taken to have succeeded");
    assert!(is_alive(others_daemon) && !stranger.has_ended());
    assert!(node.run("true", as_it_is).succeeded());
}

fn links_in_a_work_directory_are_never_followed(mode: Mode) {
    let mut node = Node::start(mode, "disk_limit = '1M'");
    let (secrets, secret) =
        (node.site.shared.join("secrets"), node.site.shared.join("secrets/file"));
    fs::create_dir(&secrets).unwrap();
    fs::write(&secret, vec![0; 2 << 20]).unwrap();
    // Open to the task, so that only not following the link can save it.
    fs::set_permissions(&secrets, Permissions::from_mode(0o577)).unwrap();
    let state = || {
        [&secrets, &secret]
            .map(|it| fs::metadata(it).unwrap())
            .map(|it| (it.ctime(), it.ctime_nsec(), it.len()))
    };
    let before = state();

    let script = "ln -s $S/secrets dir; ln -s $S/secrets/file stdout; mkdir locked; ln -s $S/secrets locked/dir
                  chmod 0 locked";
    let container = node.begin(script, as_it_is);
    assert!(node.exit(container).succeeded(), "what a link points to is not the task's disk use");
    node.stop(container, false);
    node.end(container);
    assert_eq!(node.work_dirs(), 0);
    // The sweep at the start follows none either.
    node.end_by(Signal::SIGTERM);
    symlink(&secrets, node.work_dir(9)).unwrap();
    node.restart();
    assert_eq!((node.work_dirs(), state()), (0, before));
    fs::set_permissions(&secrets, Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_tree_deeper_than_any_path_is_removed() {
    let mut node = Node::start(Mode::User, "");
    let container = node.begin("perl -e 'mkdir q(d) and chdir q(d) or die for 1..5000'", as_it_is);
    assert!(node.exit(container).succeeded());
    node.stop(container, false);
    node.end(container);
    assert_eq!(node.work_dirs(), 0);
}
