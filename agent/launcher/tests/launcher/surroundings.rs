//! What a task gets, and what it does not.

use std::{collections::BTreeMap, fs};

use clew_proto::v1::{Link, RunTasks, Task, launcher_order::Order};

use crate::{
    node::{Node, as_it_is},
    site::Mode,
};

in_every_mode!(
    a_task_has_its_users_ids_and_no_privilege,
    a_task_inherits_no_descriptor_or_signal,
    a_task_has_only_the_environment_it_was_given,
    each_task_starts_in_a_clean_private_directory,
);

const NONE: &str = "0000000000000000";

/// The fields of a task's own /proc/self/status. No shell stands between.
fn status(
    node: &mut Node,
    adjust: impl FnOnce(&mut clew_proto::v1::Launch),
) -> BTreeMap<String, String> {
    let mut launch = node.command(&["cat", "/proc/self/status"]);
    adjust(&mut launch);
    let container = node.launch(launch, 1);
    assert!(node.exit(container).succeeded());
    let field = |line: &str| {
        let (name, value) = line.split_once(':').unwrap();
        (name.to_owned(), Vec::from_iter(value.split_whitespace()).join(" "))
    };
    node.stdout(container).lines().map(field).collect()
}

fn a_task_has_its_users_ids_and_no_privilege(mode: Mode) {
    let mut node = Node::start(mode, "");
    let (account, status) = (node.site.account(), status(&mut node, as_it_is));
    assert_eq!(status["Uid"], format!("{0} {0} {0} {0}", account.uid));
    assert_eq!(status["Gid"], format!("{0} {0} {0} {0}", account.gid));
    assert_eq!(["CapInh", "CapPrm", "CapEff", "CapAmb"].map(|set| &status[set]), [NONE; 4]);
    assert_eq!(status["NoNewPrivs"], "1");
    // Only root can empty it.
    assert!(mode == Mode::User || status["CapBnd"] == NONE);
}

fn a_task_inherits_no_descriptor_or_signal(mode: Mode) {
    let mut node = Node::start(mode, "");
    let status = status(&mut node, as_it_is);
    assert_eq!(["SigBlk", "SigIgn", "SigCgt"].map(|set| &status[set]), [NONE; 3]);
    assert_eq!((&status["NSsid"], &*status["Umask"]), (&status["NSpid"], "0022"));
    // The fourth is the listing's own.
    let script = "ls /proc/self/fd; readlink /proc/self/fd/0; ulimit -n";
    assert_eq!(node.output(script, as_it_is), "0\n1\n2\n3\n/dev/null\n1024\n");
}

fn a_task_has_only_the_environment_it_was_given(mode: Mode) {
    let mut node = Node::start(mode, "");
    let mut launch = node.command(&["env"]);
    launch.env = ["A=1", "B=1", "A=2", "TMPDIR=/tmp", "CLEW_TASK_INDEX=x"].map(Into::into).into();
    let container = node.launch(launch, 0);
    let task = Task { index: 7, args: vec!["C=$A *".into()], env: vec!["B=3".into()] };
    node.send(Order::Run(RunTasks { container, tasks: vec![task] }));
    let mut found = node.lines(container, 7);
    found.sort();
    let dir = node.work_dir(container).display().to_string();
    let (home, pwd) = (format!("HOME={dir}"), format!("PWD={dir}"));
    assert_eq!(found, ["A=2", "B=3", "C=$A *", "CLEW_TASK_INDEX=7", &home, &pwd, "TMPDIR=/tmp"]);
}

fn each_task_starts_in_a_clean_private_directory(mode: Mode) {
    let mut node = Node::start(mode, "");
    let target = node.site.shared.join("input");
    fs::write(&target, "linked\n").unwrap();
    let mut launch = node.script(
        "echo $(stat -c '%a %u' .) $(ls -A) $(cat input) >/dev/stdout
         case $CLEW_TASK_INDEX in 1) touch litter;; 2) rm input;; 3) chmod 0 .;; esac",
    );
    launch.links =
        vec![Link { name: "input".into(), target: target.to_str().unwrap().into(), hard: false }];
    let container = node.launch(launch, 5);
    let clean = format!("700 {} input linked", node.site.account().uid);
    assert_eq!(node.lines(container, 5), [&*clean; 5]);
}

mod root {
    use clew_proto::v1::Account;

    use super::*;
    use crate::site::{NOBODY, Site};

    #[test]
    #[ignore = "needs root"]
    fn an_apps_directory_is_shared_read_by_the_nodes_group_and_removed_with_the_app() {
        const NODE: u32 = 61000;
        let site = Site::new(Mode::Subreaper, "");
        std::os::unix::fs::chown(&site.dir, Some(NODE), Some(NODE)).unwrap();
        let (mut node, shared) =
            (Node::at(site), |it: &mut clew_proto::v1::Launch| it.app_dir = true);
        node.output("touch $CLEW_APP_DIR/left", shared);
        let modes = node.output("cd $CLEW_APP_DIR; stat -c '%a %u %g' . left", shared);
        assert_eq!(modes, format!("2750 {NOBODY} {NODE}\n644 {NOBODY} {NODE}\n"));

        node.reconnect();
        assert_eq!(node.hello.app_dirs, [1]);
        node.send(Order::Retire(1));
        let dir = clew_launcher::layout::app_dir(&node.site.dir, clew_proto::AppId(1));
        clew_test_support::wait_until("its removal", || !dir.exists());
    }

    #[test]
    #[ignore = "needs root and keyrings"]
    fn containers_share_no_session_keyring() {
        let mut node = Node::start(Mode::Subreaper, "");
        let (call, operation) = (libc::SYS_keyctl, libc::KEYCTL_GET_KEYRING_ID);
        let session = libc::KEY_SPEC_SESSION_KEYRING;
        let script = format!("perl -e 'print syscall({call}, {operation}, {session}, 0)'");
        assert_ne!(node.output(&script, as_it_is), node.output(&script, as_it_is));
    }

    #[test]
    #[ignore = "needs root and cgroup v2"]
    fn tasks_of_several_users_each_have_their_own_groups_and_even_root_has_no_capability() {
        let mut node = Node::start(Mode::Tracked, "");
        for (uid, groups, listed) in
            [(61000, vec![5, 6], "5 6 61000"), (61001, vec![9], "9 61001"), (0, vec![7], "0 7")]
        {
            let status =
                status(&mut node, |it| it.account = Some(Account { uid, gid: uid, groups }));
            assert_eq!(status["Uid"], format!("{uid} {uid} {uid} {uid}"));
            assert_eq!(status["Groups"], listed);
            assert_eq!(["CapPrm", "CapEff", "CapBnd"].map(|set| &status[set]), [NONE; 3]);
        }
    }
}
