//! The streams to the leader, the launcher and masters.

use std::{fs, path::Path, time::Duration};

use clew_agent::Error;
use clew_net::{Authority, Credentials, Dialer};
use clew_proto::v1::{exit::Cause, launcher_event::Event, launcher_order::Order, *};
use tonic::{Code, Status};

use crate::{
    peers::{Launcher, Leader, soon, until},
    site::*,
};

#[tokio::test]
async fn tasks_go_to_the_launcher_and_their_outcomes_come_back() {
    let mut site = Site::new().await;
    let mut node = site.start(Vec::new()).await;
    soon(&mut node.process.ready).await.unwrap();
    assert!(node.leader.first.health.take().unwrap().load.unwrap().disk_total_bytes > 0);

    let (mut master, run) =
        (node.master().await, RunTasks { container: 1, tasks: vec![Task::default()] });
    master.send(ContainerOrders { run: vec![run.clone()], ..node.opening(&grant(1), &[]) });
    assert_eq!(node.launcher.launch().await.account.unwrap().uid, 65534);
    assert_eq!(node.launcher.order().await, Order::Run(run));

    let outcomes = vec![TaskOutcome { index: 0, exit: Some(Exit::exited(3)) }];
    let ledger = Some(TaskLedger { outcomes, ..Default::default() });
    let update = ContainerUpdate { container: 1, ledger, ..Default::default() };
    node.launcher.say(Event::Update(update.clone())).await;
    assert_eq!(master.expect().await.containers, [update]);

    node.process.stop().await;
    assert_eq!(master.next().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn each_call_takes_only_its_own_kind_of_token() {
    let mut site = Site::new().await;
    let node = site.start(Vec::new()).await;
    let attempt = Some(AttemptClaim { app: APP, attempt: 1 });
    let claims = Claims { user: OWNER.into(), admin: true, attempt, ..Default::default() };
    let foreign = Authority::generate().unwrap().token_signer().sign(&claims);
    let expired = site.authority.token_signer().sign(&Claims { expires_ms: Some(1), ..claims });
    let tokenless = Dialer::with_certificate(&Credentials::load(&site.config.credentials).unwrap());
    for dialer in [tokenless, node.dialer("nonsense"), node.dialer(&foreign), node.dialer(&expired)]
    {
        assert_eq!(node.drive(&dialer).await.err().unwrap().code(), Code::Unauthenticated);
        assert_eq!(node.read_logs(&dialer).await.err().unwrap().code(), Code::Unauthenticated);
    }
    let (admin, master) = (node.user_token(OWNER, true), node.master_token(1));
    let refusals = [
        node.drive(&node.dialer(&admin)).await.err(),
        node.read_logs(&node.dialer(&master)).await.err(),
    ];
    assert_eq!(refusals.map(|status| status.unwrap().code()), [Code::PermissionDenied; 2]);
}

#[tokio::test]
async fn root_and_unknown_users_are_not_launched() {
    let mut site = Site::new().await;
    let mut node = site.start(Vec::new()).await;
    let master = node.master().await;
    for (container, user, why) in [(1, "root", "system account"), (2, "stranger", "no account")] {
        master.send(node.opening(&Grant { user: user.into(), ..grant(container) }, &[]));
        let exit = node.leader.end().await;
        assert!(exit.cause() == Cause::LaunchFailed && exit.detail.contains(why), "{exit}");
    }
}

#[tokio::test]
async fn a_master_hears_why_it_lost_its_stream() {
    let mut site = Site::new().await;
    let node = site.start(Vec::new()).await;
    let mut first = node.master().await;
    let mut second = node.drive(&node.dialer(&node.master_token(2))).await.unwrap();
    assert_eq!(first.next().await.unwrap_err().code(), Code::PermissionDenied);
    second.expect().await;
    second.send(ContainerOrders { open: vec![OpenContainer::default()], ..Default::default() });
    assert_eq!(second.next().await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn the_node_joins_again_with_a_new_key_when_its_stream_breaks() {
    let mut site = Site::new().await;
    let node = site.start(vec![held(grant(1), vec![])]).await;
    node.leader.join.orders.send(Err(Status::unavailable("stepping down"))).unwrap();
    let again = site.leader().await.registration;
    assert_eq!((again.epoch, again.containers), (1, vec![grant(1)]));
    assert_ne!(again.grant_key, node.leader.registration.grant_key);
}

#[tokio::test]
async fn the_node_leaves_a_silent_leader_for_the_next() {
    let mut site = Site::new().await;
    let mut frozen = site.add_manager().await;
    let (_process, _launcher) = (site.spawn(&[]), site.launcher(Vec::new()).await);
    let _silent = Leader::welcome(soon(frozen.joins.recv()).await.unwrap(), 20).await;
    assert_eq!(site.leader().await.registration.epoch, 1);
}

#[tokio::test]
async fn a_node_that_is_refused_from_the_start_says_why_and_stops() {
    let mut site = Site::new().await;
    let process = site.spawn(&[]);
    let join = soon(site.manager.joins.recv()).await.unwrap();
    join.orders.send(Err(Status::permission_denied("wrong name"))).unwrap();
    let error = soon(process.task).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the ResourceManager refused the node: wrong name");
}

#[tokio::test]
async fn the_containers_of_a_launcher_that_died_are_reported_lost() {
    let mut site = Site::new().await;
    let node = site.start(vec![held(grant(1), vec![])]).await;
    drop(node.launcher);
    let _launcher = site.launcher(Vec::new()).await;
    let leader = site.leader().await;
    assert_eq!(leader.registration.containers, []);
    assert_eq!(leader.first.ended[0].exit.as_ref().unwrap().cause(), Cause::NodeLost);
}

#[tokio::test]
async fn a_launcher_that_cannot_start_stops_the_node() {
    let mut site = Site::new().await;
    site.config.start_launcher = true;
    let process = site.spawn(&["sh", "-c", "exit 3"]);
    let ended = soon(process.task).await.unwrap();
    assert!(matches!(ended, Err(Error::LauncherEnded(status)) if status.code() == Some(3)));
    let process = site.spawn(&["/no/such/program"]);
    let missing = soon(process.task).await.unwrap();
    assert!(matches!(missing, Err(Error::Launcher(_))));
}

#[tokio::test]
async fn a_launcher_is_started_in_its_own_session_reaped_and_started_again() {
    let mut site = Site::new().await;
    site.config.start_launcher = true;
    let (dir, stat) = (site.config.dir.clone(), site.config.dir.join("stat"));
    // It stands for the process, and lives while its file does. The test holds the socket.
    let script =
        r#"cat /proc/$$/stat > "$0~"; mv "$0~" "$0"; while [ -e "$0" ]; do sleep .02; done"#;
    let _process = site.spawn(&["sh", "-c", script, stat.to_str().unwrap()]);
    let mut last = None;
    for _ in 0..2 {
        drop(last.take());
        until(|| stat.exists()).await;
        let text = fs::read_to_string(&stat).unwrap();
        let fields: Vec<_> = text.split(' ').collect();
        assert_eq!(fields[0], fields[5], "it does not lead its session");
        last = Some(Launcher::accept(&Launcher::listen(&dir), Vec::new()).await);
        fs::remove_file(clew_launcher::layout::socket(&dir)).unwrap();
        fs::remove_file(&stat).unwrap();
        until(|| !Path::new("/proc").join(fields[0]).exists()).await;
    }
}

#[tokio::test]
async fn the_leader_hears_when_the_health_script_finds_a_problem_and_when_it_is_over() {
    let mut site = Site::new().await;
    let (script, next) = (site.config.dir.join("check"), site.config.dir.join("next"));
    let link_to = |program| {
        std::os::unix::fs::symlink(program, &next)
            .and_then(|()| fs::rename(&next, &script))
            .unwrap();
    };
    link_to("/bin/true");
    site.config.health.script = Some(script.clone());
    site.config.health.script_interval = Duration::from_millis(10);
    let mut node = site.start(Vec::new()).await;
    for (program, problem) in
        [("/bin/false", "the health script failed (exit status: 1)"), ("/bin/true", "")]
    {
        link_to(program);
        node.leader.hear(|report| report.health.filter(|health| health.problem == problem)).await;
    }
}
