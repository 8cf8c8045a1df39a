use clew_agent::node::{Effect, Event};

use crate::rig::*;

fn health(load: f64, problem: &str) -> NodeHealth {
    NodeHealth { load: Some(NodeLoad { load, ..Default::default() }), problem: problem.into() }
}

#[test]
fn a_replaced_leader_is_hung_up_on_and_obeyed_in_nothing() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.dial();
    let out = rig.welcome(EPOCH + 1, 1000);
    assert_eq!(out.orders, [Order::Epoch(EPOCH + 1)]);
    assert_eq!(out.other, [Effect::Joined { epoch: EPOCH + 1 }]);

    assert_eq!(rig.dial().reports[0].register.as_ref().unwrap().epoch, EPOCH + 1);
    let mut out =
        rig.lead(|it| (it.start, it.stop) = (vec![start_master(2, 1)], vec![stop(1, false)]));
    assert_eq!(out.hung_up.take().unwrap(), "the leader of epoch 3 was replaced in epoch 4");
    assert_eq!(out, Out::default());
    assert_eq!(rig.stop(1, false), Out::default());
}

#[test]
fn the_fence_outlives_the_nodemanager_and_the_launcher() {
    let mut rig = Rig::cold(&[]);
    rig.greet(EPOCH + 1, Vec::new());
    rig.dial();
    assert!(rig.welcome(EPOCH, 1000).hung_up.is_some());
    rig.step(Event::LauncherLost);
    assert_eq!(rig.greet(0, Vec::new()).orders, [Order::Epoch(EPOCH + 1)]);
}

#[test]
fn an_end_is_repeated_to_each_leader_until_one_acknowledges_it() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.open(&grant(2));
    rig.step(Event::LeaderLost);
    assert_eq!(rig.end(1, preempted()).reports, []);
    for _ in 0..2 {
        let report = rig.join(EPOCH);
        assert_eq!(ends(&report), [(1, Cause::Preempted)]);
        let registration = report.register.unwrap();
        assert_eq!((registration.containers, registration.apps), (vec![grant(2)], vec![APP]));
    }
    assert_eq!(rig.stop(1, false), Out::default());
    rig.lead(|orders| orders.acknowledged.push(1));
    assert_eq!(ends(&rig.join(EPOCH)), []);
}

#[test]
fn a_silent_leader_is_given_up_after_three_heartbeats() {
    let mut rig = Rig::new();
    rig.dial();
    rig.welcome(EPOCH, 1000);
    for _ in 0..10 {
        assert_eq!(rig.wait(SECOND).reports, [NodeReport::default()]);
        rig.lead(|_| ());
    }
    assert_eq!(rig.wait(SECOND * 29 / 10).hung_up, None);
    assert!(rig.wait(SECOND / 10).hung_up.unwrap().contains("silent for 3s"));
    assert_eq!(rig.node.deadline(), None);
}

#[test]
fn figures_wait_for_the_heartbeat_but_a_problem_does_not() {
    let mut rig = Rig::new();
    rig.launch(&grant(1));
    rig.step(Event::Health(health(1.0, "")));
    assert_eq!(rig.dial().reports[0].health, Some(health(1.0, "")));
    rig.welcome(EPOCH, 1000);

    let usage = |micros| {
        let usage = Some(Usage { cpu_micros: Some(micros), ..Default::default() });
        vec![ContainerUsage { container: 1, usage }]
    };
    let sample = |micros| Event::Launcher(Said::Usage(UsageReport { containers: usage(micros) }));
    assert_eq!(rig.batch([Event::Health(health(2.0, "")), sample(1), sample(2)]), Out::default());
    let beat = rig.wait(SECOND).reports.remove(0);
    assert_eq!((beat.health, beat.usage), (Some(health(2.0, "")), usage(2)));

    for problem in ["short of disk", ""] {
        let out = rig.step(Event::Health(health(2.0, problem)));
        assert_eq!(out.reports[0].health, Some(health(2.0, problem)));
    }
}

#[test]
fn a_master_that_cannot_be_run_is_reported_ended() {
    let mut rig = Rig::new();
    let out = rig.lead(|it| it.start.push(StartMaster { command: None, ..start_master(1, 1) }));
    assert_eq!((out.ends(), out.other), (vec![(1, Cause::LaunchFailed)], vec![]));
}
