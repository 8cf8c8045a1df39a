//! What the launcher keeps for the NodeManager, and whom it listens to.

use std::io::{ErrorKind, Write};

use clew_proto::v1::{Acknowledgement, Link, enforcement, exit::Cause, launcher_order::Order};

use crate::{
    node::{Node, as_it_is},
    site::Mode,
};

in_every_mode!(the_hello_names_the_mode);

fn the_hello_names_the_mode(mode: Mode) {
    let found = Node::start(mode, "").hello.enforcement.clone().unwrap();
    let (expected, how) = match mode {
        Mode::User | Mode::Subreaper => (enforcement::Mode::Monitor, "a subreaper"),
        Mode::Tracked => (enforcement::Mode::Monitor, "cgroups without controllers"),
        Mode::Controlled => (enforcement::Mode::Cgroup, "a cgroup per task"),
    };
    assert!(found.mode() == expected && found.detail.contains(how), "{found:?}");
}

/// What a new connection is told: the first outcome's number, the outcomes' tasks, the unfinished.
fn kept(node: &mut Node, container: u64) -> (u64, Vec<u64>, Vec<u64>) {
    // Once this has run, all earlier orders have been obeyed.
    node.run("true", as_it_is);
    node.reconnect();
    let held = node.heard[&container].held.clone().unwrap();
    let ledger = held.container.unwrap().ledger.unwrap();
    (ledger.first_outcome, ledger.outcomes.iter().map(|it| it.index).collect(), ledger.unfinished)
}

#[test]
fn outcomes_are_kept_across_connections_until_they_are_acknowledged() {
    let mut node = Node::start(Mode::User, "");
    let launch = node.script("[ $CLEW_TASK_INDEX -lt 3 ] || await go");
    let container = node.launch(launch, 5);
    node.outcomes(container, 3);
    assert_eq!(kept(&mut node, container), (0, vec![0, 1, 2], vec![3, 4]));
    node.send(Order::Acknowledge(Acknowledgement { container, outcomes: 2 }));
    assert_eq!(kept(&mut node, container), (2, vec![2], vec![3, 4]));
    // What has not happened cannot be acknowledged.
    node.send(Order::Acknowledge(Acknowledgement { container, outcomes: 9 }));
    assert_eq!(kept(&mut node, container), (3, vec![], vec![3, 4]));
    node.open("go");
    assert_eq!(node.causes(container, 2), [(3, Cause::Exited), (4, Cause::Exited)]);
}

#[test]
fn tasks_run_on_with_no_nodemanager_and_the_next_hears_it_all() {
    let mut node = Node::start(Mode::User, "");
    node.send(Order::Epoch(7));
    node.send(Order::Epoch(5));
    let links = vec![Link { name: "file".into(), target: "/".into(), hard: false }];
    let container = node.begin("echo started; await go; exit 9", |it| {
        it.links = links.clone();
        it.grant.as_mut().unwrap().master = true;
    });
    node.lines(container, 1);
    node.socket.shutdown(std::net::Shutdown::Both).unwrap();
    node.open("go");
    clew_test_support::wait_until("the master to end", || node.work_dirs() == 0);
    node.reconnect();
    assert_eq!((node.hello.epoch, node.end(container).code), (7, 9));
    let held = node.heard[&container].held.clone().unwrap();
    assert!(held.links == links && held.container.unwrap().grant.unwrap().master);
}

#[test]
fn only_an_ended_container_is_forgotten_and_none_is_launched_twice() {
    let mut node = Node::start(Mode::User, "");
    let launch = node.script("echo once");
    let (living, ended) = (node.launch(launch.clone(), 1), node.begin("true", as_it_is));
    node.exit(living);
    node.stop(ended, true);
    node.end(ended);
    for order in
        [Order::Launch(launch), Order::Forget(living), Order::Forget(ended), Order::Recall(99)]
    {
        node.send(order);
    }
    assert_eq!(kept(&mut node, living), (0, vec![0], vec![]));
    assert!(!node.heard.contains_key(&ended));
}

#[test]
fn nonsense_costs_the_connection_and_no_container() {
    let mut node = Node::start(Mode::User, "");
    let container = node.begin("echo started; sleep 1000", as_it_is);
    node.lines(container, 1);
    for nonsense in [&[0xff; 4][..], &[0, 0, 0, 2, 0xff, 0xff]] {
        node.socket.write_all(nonsense).unwrap();
        let error = std::iter::repeat_with(|| node.hear()).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        node.reconnect();
    }
    node.cancel(container);
}

mod root {
    use std::{fs, io::Read, os::unix::fs::PermissionsExt};

    use super::*;
    use crate::site::NOBODY;

    #[test]
    #[ignore = "needs root"]
    fn another_user_cannot_give_orders_even_if_the_socket_is_opened_up() {
        let mut node = Node::start(Mode::Subreaper, "");
        // So that the user's way to it does not depend on reading the directory.
        fs::set_permissions(&node.site.dir, PermissionsExt::from_mode(0o755)).unwrap();
        assert_eq!(node.site.connect_as(NOBODY).unwrap_err().kind(), ErrorKind::PermissionDenied);
        let socket = clew_launcher::layout::socket(&node.site.dir);
        fs::set_permissions(socket, PermissionsExt::from_mode(0o666)).unwrap();
        assert_eq!(node.site.connect_as(NOBODY).unwrap().read(&mut [0]).unwrap(), 0);
        assert!(node.run("true", as_it_is).succeeded());
    }
}
