//! One user reaching a limit, while another goes on.

use clew_proto::v1::{Claims, Empty, cluster_client::ClusterClient};
use tokio::task::JoinSet;
use tonic::Code;

use crate::cluster::{Cluster, HEAD, MANAGER};

fn user(name: &str) -> Claims {
    Claims { user: name.into(), ..Claims::default() }
}

#[test]
fn unfinished_apps_are_counted_across_a_restart() {
    let mut cluster = Cluster::start("", "limits.apps_per_user = 2");
    cluster.on(HEAD, "node drain head").ok();
    cluster.issue("other.toml", "--user other");
    let submit = |cluster: &Cluster| cluster.on(HEAD, "run --detach -- true");
    submit(&cluster).ok();
    submit(&cluster).ok();
    cluster.stop(HEAD, MANAGER);
    cluster.start_daemon(HEAD, MANAGER);
    submit(&cluster).fails(125, &["limit of 2 unfinished apps"]);
    cluster.with("other.toml", "run --detach -- true").ok();
    cluster.on(HEAD, "app kill 1").ok();
    submit(&cluster).ok();
}

#[tokio::test]
async fn connections_are_counted_for_each_user() {
    let cluster = Cluster::start("", "limits.connections_per_user = 2");
    let open = async |name| {
        let mut client =
            ClusterClient::new(cluster.link(&cluster.claiming(user(name)), MANAGER).await);
        client.get_cluster(Empty {}).await.map(|_| client)
    };
    let mut held = vec![open("greedy").await.unwrap(), open("greedy").await.unwrap()];
    assert_eq!(open("greedy").await.err().unwrap().code(), Code::ResourceExhausted);
    open("other").await.unwrap();
    held[0].get_cluster(Empty {}).await.unwrap();
    held.clear();
    let freed = async { while open("greedy").await.is_err() {} };
    tokio::time::timeout(clew_test_support::PATIENCE, freed).await.unwrap();
}

#[tokio::test]
async fn a_flood_of_calls_is_refused_and_another_user_is_served() {
    let cluster = Cluster::start("", "limits.calls_per_second = 2");
    let link = cluster.link(&cluster.claiming(user("greedy")), MANAGER).await;
    let call = |link| async { ClusterClient::new(link).get_cluster(Empty {}).await };
    let mut flood: JoinSet<_> = (0..200).map(|_| call(link.clone())).collect();
    let refusal = loop {
        if let Err(refusal) = flood.join_next().await.expect("a call is refused").unwrap() {
            break refusal;
        }
    };
    assert_eq!(refusal.message(), "user greedy makes over 2 calls a second");
    call(cluster.link(&cluster.claiming(user("other")), MANAGER).await).await.unwrap();
}
