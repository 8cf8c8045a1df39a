//! How a task ends by itself, or never starts.

use std::{fs, process::Command};

use clew_proto::{
    limits::STDERR_TAIL_BYTES,
    v1::{Exit, Launch, Link, exit::Cause},
};

use crate::{
    node::{Node, as_it_is},
    site::{Mode, Site},
};

in_every_mode!(a_task_ends_with_its_code_or_signal, a_program_that_cannot_run_says_why);

fn a_task_ends_with_its_code_or_signal(mode: Mode) {
    let mut node = Node::start(mode, "");
    let failed = node.run("seq 5000 >&2; echo last words >&2; exit 3", as_it_is);
    assert_eq!((failed.cause(), failed.code, failed.output_bytes), (Cause::Exited, 3, 23_904));
    assert!(failed.stderr_tail.ends_with("5000\nlast words\n"), "{failed:?}");
    assert_eq!(failed.stderr_tail.len(), STDERR_TAIL_BYTES);
    for signal in [libc::SIGKILL, libc::SIGPIPE, libc::SIGRTMAX()] {
        let exit = node.run(&format!("kill -{signal} $$"), as_it_is);
        assert_eq!((exit.cause(), exit.code), (Cause::Signalled, signal));
    }
    // A program's own 127 is not a failure to launch.
    assert_eq!(node.run("exit 127", as_it_is).cause(), Cause::Exited);
}

fn a_program_that_cannot_run_says_why(mode: Mode) {
    let mut node = Node::start(mode, "");
    let shared = node.site.shared.clone();
    let file = |name: &str, bits: &str, text: &str| {
        let path = shared.join(name).display().to_string();
        fs::write(&path, text).unwrap();
        assert!(Command::new("chmod").args([bits, &path]).status().unwrap().success());
        path
    };
    for (program, code, why) in [
        ("no-such-program".into(), 127, "\"no-such-program\": not found in PATH"),
        ("./absent".into(), 127, "no such file"),
        ("/bin/sh/below".into(), 127, "no such file"),
        ("/usr".into(), 126, "it is a directory"),
        (file("plain", "644", "#!/bin/sh\n"), 126, "Permission denied"),
        (file("dos", "755", "#!/bin/sh\r\ntrue\r\n"), 126, "carriage return"),
        (file("bom", "755", "\u{feff}#!/bin/sh\n"), 126, "byte order mark"),
        (file("orphan", "755", "#! /no/python -u\n"), 126, "interpreter \"/no/python\" is missing"),
        (file("text", "755", "true\n"), 126, "has no #! line"),
    ] {
        let launch = node.command(&[&program]);
        let container = node.launch(launch, 1);
        let exit = node.exit(container);
        assert_eq!((exit.cause(), exit.code), (Cause::LaunchFailed, code), "{exit:?}");
        assert!(exit.detail.contains(why), "{exit:?}");
    }
}

#[test]
fn a_task_may_leave_a_file_to_keep_even_if_its_container_ends_with_it() {
    let mut node = Node::start(Mode::User, "");
    for once in [false, true] {
        let container =
            node.begin("echo kept >clew.keep", |it| it.grant.as_mut().unwrap().once = once);
        assert!(node.exit(container).succeeded());
        assert_eq!(fs::read_to_string(node.kept_file(container)).unwrap(), "kept\n");
    }
}

#[test]
fn the_tasks_own_path_finds_its_program() {
    let mut node = Node::start(Mode::User, "");
    let mut launch = node.command(&["greet", "hello"]);
    launch.env.push("PATH=/absent:/bin/sh:.".into());
    launch.links.push(Link { name: "greet".into(), target: "/bin/echo".into(), hard: false });
    let container = node.launch(launch, 1);
    assert_eq!(node.lines(container, 1), ["hello"]);
}

#[test]
fn a_launch_that_makes_no_sense_ends_its_container_and_no_other() {
    type Spoil = fn(&mut Launch);
    let mut node = Node::start(Mode::User, "");
    let cases: [(Spoil, &str); 9] = [
        (|it| it.argv.clear(), "the command is empty"),
        (|it| it.argv.push(b"a\0b".into()), "nul byte"),
        (|it| it.env.push("A".into()), "NAME=VALUE"),
        (|it| it.account = None, "no account"),
        (|it| it.account.as_mut().unwrap().uid = 0, "only root can run uid 0"),
        (|it| it.account.as_mut().unwrap().gid = u32::MAX, "not a user's or a group's id"),
        (|it| it.grant.as_mut().unwrap().resources = None, "no memory"),
        (|it| it.grant.as_mut().unwrap().user = "../x".into(), "name of a file"),
        (
            |it| it.links.push(Link { name: "../x".into(), target: "/".into(), hard: false }),
            "name of a file",
        ),
    ];
    for (spoil, why) in cases {
        let container = node.begin("true", spoil);
        let end = node.end(container);
        assert_eq!((end.cause(), end.code), (Cause::LaunchFailed, Exit::NODE_AT_FAULT));
        assert!(end.detail.contains(why), "{end:?}");
    }
    assert!(node.run("true", as_it_is).succeeded());
}

#[test]
fn a_launcher_that_cannot_do_as_its_settings_say_refuses_to_start() {
    let mut site = Site::new(Mode::User, "");
    site.settings.enforcement = clew_launcher::Enforcement::Cgroup;
    site.spawn().wait().fails(1, &["enforcement is \"cgroup\", but", "set it to \"monitor\""]);
    let survey = clew_launcher::survey(&site.settings);
    assert!(survey.mode.is_none() && survey.findings.iter().any(|it| !it.fix.is_empty()));
    Site::new(Mode::User, "max_pids = 0").spawn().wait().fails(1, &["containers.max_pids"]);
}
