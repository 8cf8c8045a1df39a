//! What a large history costs the ResourceManager.

use std::{io, time::Instant};

use clew_client::Client;
use clew_proto::{
    AppId, Now,
    v1::{
        Allotment, AppFilter, AppStatus, Command, Outcome, Progress, Resources, Submission,
        UsageFilter, app_status::State,
    },
};
use clew_rm::{
    Config,
    history::{Details, Location, PackWriter},
    records::{CatalogRecord, ClusterRecord, Key},
    search::Search,
    store::Store,
};
use clew_test_support::Dev;
use nix::sys::signal::Signal::SIGTERM;
use tokio::{task::JoinSet, time::sleep};

use crate::{clew, figures::Samples, footprint::resident_mb, sdk::client};

const MANAGER: &str = "resourcemanager-1";
const APPS_PER_PACK: u64 = 100;
const SAMPLES: u64 = 30;
const PAGE: usize = 100;

/// Made-up apps are written with the ResourceManager's own code, while it is stopped.
pub fn search() {
    let most = std::env::var("CLEW_HISTORY_APPS").map_or(1_000_000, |it| it.parse().unwrap());
    let (mut cluster, mut catalog) = (clew().dev(""), CatalogRecord::new());
    let config: Config = clew_config::load(&cluster.home(MANAGER).join("config.toml")).unwrap();
    let location = Location::new(config.history_location().unwrap().unwrap()).unwrap();
    let began_ms = Now::real().unix_ms - most * 1000;
    for count in [most / 100, most / 10, most] {
        cluster.stop(MANAGER, SIGTERM);
        for first in (catalog.next * APPS_PER_PACK..count).step_by(APPS_PER_PACK as usize) {
            let mut pack = PackWriter::new(&config.dir).unwrap();
            for id in first + 1..=first + APPS_PER_PACK {
                let details = Details { status: Some(made_up(id, began_ms)), containers: None };
                pack.add(&details, &mut io::empty(), &mut io::empty()).unwrap();
            }
            location.write(&catalog, 1, pack).unwrap();
            catalog.add_pack(1);
        }
        store(&config, &catalog, count);
        std::fs::remove_file(config.dir.join("history-index.redb")).ok();
        cluster.restart(MANAGER);
        println!("\n{count} finished apps");
        measure(&cluster, count, began_ms);
        let index = config.dir.join("history-index.redb").metadata().unwrap().len();
        let resident = resident_mb(cluster.pid(MANAGER));
        println!(
            "ResourceManager {resident:.1} MB resident, index {:.0} MB on disk",
            index as f64 / 1e6
        );
    }
}

/// 200 users, 50 queues, and an app each second.
fn made_up(id: u64, began_ms: u64) -> AppStatus {
    let (mixed, submitted_ms) =
        (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16, began_ms + id * 1000);
    AppStatus {
        id,
        name: format!("python3 pipeline-{}.py --part {id} --seed {mixed:x}", mixed % 97),
        user: format!("user-{}", mixed % 200),
        queue: format!("root.team-{}", mixed % 200 / 4),
        state: if mixed % 23 == 0 { State::Failed } else { State::Succeeded }.into(),
        submitted_ms,
        started_ms: Some(submitted_ms),
        ended_ms: Some(submitted_ms + 500),
        progress: Some(Progress {
            total: 8,
            succeeded: 8,
            cpu_micros: mixed >> 24,
            ..Progress::default()
        }),
        outcome: Some(Outcome::default()),
        allotted: Some(Allotment { containers: 9, memory_mib_seconds: 512.0, cpu_seconds: 4.0 }),
        ..AppStatus::default()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn store(config: &Config, catalog: &CatalogRecord, last_app: u64) {
    let mut store = Store::open(config, "bench").unwrap();
    let term = store.lead().await.unwrap();
    let cluster = ClusterRecord { last_app, ..term.records.cluster.unwrap() };
    term.writer
        .commit(vec![vec![Key::Cluster.put(&cluster), Key::Catalog.put(catalog)]])
        .await
        .unwrap();
    store.close(Some(term.writer)).await;
}

async fn until_it_has(client: &Client, apps: u64) {
    while client.cluster().await.unwrap().history.unwrap().apps < apps {
        sleep(std::time::Duration::from_millis(50)).await;
    }
}

#[tokio::main(flavor = "current_thread")]
async fn measure(cluster: &Dev, count: u64, began_ms: u64) {
    let (client, started) = (client(cluster), Instant::now());
    until_it_has(&client, count).await;
    println!("the index was made in {:.1} s", started.elapsed().as_secs_f64());
    let any = AppFilter::default;
    let [failed, killed] = [State::Failed, State::Killed].map(|state| vec![state.into()]);
    let searches = [
        ("the newest", any()),
        ("the oldest, by time", AppFilter { until_ms: Some(began_ms + 100_500), ..any() }),
        ("a queue's", AppFilter { queue: "root.team-3".into(), ..any() }),
        ("a user's failed ones", AppFilter { user: "user-7".into(), states: failed, ..any() }),
        ("a name that only the oldest has", AppFilter { name: "PART 1 ".into(), ..any() }),
        (
            "none, by a common name and a state",
            AppFilter { name: "py".into(), states: killed, ..any() },
        ),
    ];
    for (what, filter) in searches {
        let search = Search::new(&filter, filter.queue.clone());
        let all = (1..=count).rev().map(|id| made_up(id, began_ms));
        let wanted = Vec::from_iter(all.filter(|app| search.has(app)).take(PAGE));
        time(&format!("a page: {what}"), async |_| {
            assert!(client.apps(filter.clone(), PAGE).await.unwrap() == wanted);
        })
        .await;
    }
    time("one app's status", async |n| {
        drop(client.app(AppId(1 + n * (count / SAMPLES))).await.unwrap())
    })
    .await;
    time("the usage of all", async |_| {
        let rows = client.usage(UsageFilter::default()).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.apps).sum::<u64>(), count);
    })
    .await;
}

async fn time(what: &str, call: impl AsyncFn(u64)) {
    let mut samples = Samples::default();
    for n in 0..SAMPLES {
        let started = Instant::now();
        call(n).await;
        samples.push(started.elapsed().as_secs_f64() * 1e3);
    }
    samples.print(what, "ms");
}

/// Real apps, each a master that prints a line and gives no outcome, go all the way.
pub fn flow() {
    let most = std::env::var("CLEW_HISTORY_APPS").map_or(60_000, |it| it.parse().unwrap());
    run_apps(&clew().dev(""), most);
}

#[tokio::main(flavor = "current_thread")]
async fn run_apps(cluster: &Dev, most: u64) {
    const AT_ONCE: u64 = 4;
    const ROUNDS: u64 = 6;
    let (client, each) = (client(cluster), most / ROUNDS / AT_ONCE);
    let submission = Submission {
        master: Some(Command { argv: vec!["echo".into(), "a line".into()], ..Command::default() }),
        master_resources: Some(Resources::new(64, 0)),
        max_attempts: 1,
        ..Submission::default()
    };
    for round in 1..=ROUNDS {
        let (started, apps) = (Instant::now(), round * each * AT_ONCE);
        let users = (0..AT_ONCE).map(|_| (client.clone(), submission.clone())).map(
            |(client, submission)| async move {
                for _ in 0..each {
                    let app = client.submit(submission.clone()).await.unwrap();
                    client.watch(app).until_ended().await.unwrap();
                }
            },
        );
        JoinSet::from_iter(users).join_all().await;
        let rate = (each * AT_ONCE) as f64 / started.elapsed().as_secs_f64();
        assert_eq!(client.cluster().await.unwrap().problems, [""; 0]);
        until_it_has(&client, apps).await;
        let resident = resident_mb(cluster.pid(MANAGER));
        println!(
            "{apps:>6} apps, at {rate:.0} a second: ResourceManager {resident:.1} MB resident"
        );
    }
}
