//! What every store must do.

use std::os::unix::fs::PermissionsExt;

use clew_proto::{AppId, limits::CHECKPOINT_BYTES};
use clew_rm::records::{Change, Key, Write};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::site::{Site, app, assert_says, checkpoint, model, names};

crate::on_each_store!(
    the_next_leader_finds_what_was_committed,
    the_last_write_to_a_key_counts,
    thousands_of_records_and_the_largest_go_in_one_commit,
    unreadable_records_are_named_and_kept,
    random_commits_match_a_model,
);

async fn the_next_leader_finds_what_was_committed(site: Site) {
    assert!(site.read().await.is_empty());
    site.write(vec![app(1, "a"), app(2, "b")]).await;
    site.write(Vec::new()).await;
    site.write(vec![vec![Key::App(AppId(1)).delete(), Key::Queues.delete()], app(3, "c")]).await;
    assert_eq!(names(&site.read().await), ["b", "c"]);
}

async fn the_last_write_to_a_key_counts(site: Site) {
    let delete = |id| vec![Key::App(AppId(id)).delete()];
    site.write(vec![app(1, "a"), app(1, "b"), app(2, "c"), delete(2), delete(3), app(3, "d")])
        .await;
    assert_eq!(names(&site.read().await), ["b", "d"]);
}

/// etcd takes 128 operations or 1.5 MiB at a time, and gRPC by default 4 MiB.
async fn thousands_of_records_and_the_largest_go_in_one_commit(site: Site) {
    let small = (1..=3000).map(|id| app(id, &id.to_string()));
    let large = (1..=6).map(|id| checkpoint(id, id as u8, CHECKPOINT_BYTES));
    let changes: Vec<_> = small.chain(large).collect();
    site.write(changes.clone()).await;
    assert!(site.read().await == model(&changes));
}

async fn unreadable_records_are_named_and_kept(site: Site) {
    let raw = |key: &str, value: &[u8]| vec![Write { key: key.into(), value: Some(value.into()) }];
    let bad = [raw("app/1", &[1, 255]), raw("app/2", &[2]), raw("app/3", &[]), raw("new", &[1])];
    site.write(bad.into()).await;
    site.write(vec![app(4, "whole")]).await;
    let records = site.read().await;
    assert_eq!(names(&records), ["whole"]);
    assert_eq!(records.unreadable.keys().collect::<Vec<_>>(), ["app/1", "app/2", "app/3", "new"]);
    assert_eq!(records.unreadable["app/2"], "it is in format 2; this release reads 1");
}

async fn random_commits_match_a_model(site: Site) {
    let (mut rng, mut all) = (StdRng::seed_from_u64(1), Vec::new());
    for term in 0..5 {
        let leading = site.lead().await;
        assert!(leading.records == model(&all), "in term {term}");
        for _ in 0..5 {
            let changes: Vec<_> = (0..rng.random_range(1..200)).map(|_| change(&mut rng)).collect();
            all.extend(changes.clone());
            leading.commit(changes).await;
        }
        leading.close().await;
    }
    assert!(site.read().await == model(&all));
}

fn change(rng: &mut StdRng) -> Change {
    let id = rng.random_range(1..2000);
    match rng.random_range(0..3) {
        0 => vec![Key::App(AppId(id)).delete(), Key::Checkpoint(AppId(id)).delete()],
        1 => app(id, &rng.random::<u32>().to_string()),
        _ => [app(id, "both"), checkpoint(id, rng.random(), rng.random_range(0..5000))].concat(),
    }
}

#[tokio::test]
async fn redb_is_for_one_process_and_one_user() {
    let site = Site::redb();
    let leading = site.lead().await;
    assert_says(&site.stand(2).lead().await.err().unwrap(), "a ResourceManager is using");
    let mode = site.config.dir.join("store.redb").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    leading.close().await;
}

#[tokio::test]
async fn a_file_that_is_no_store_is_refused_and_left_alone() {
    let site = Site::redb();
    let (path, content) = (site.config.dir.join("store.redb"), "not a store\n".repeat(1000));
    std::fs::create_dir(&site.config.dir).unwrap();
    std::fs::write(&path, &content).unwrap();
    assert_says(&site.stand(1).lead().await.err().unwrap(), "store.redb");
    assert_eq!(std::fs::read_to_string(path).unwrap(), content);
}

mod root {
    use std::{fs, process::Command};

    use clew_proto::v1::Submission;
    use clew_test_support::Running;

    use crate::{
        manager::{Manager, submission},
        site::{Site, assert_says, eventually},
    };

    #[tokio::test]
    #[ignore = "needs root, to mount a small disk"]
    async fn on_a_full_disk_redb_refuses_apps_until_there_is_room() {
        let mut site = Site::redb();
        let script = r#"mkdir "$0"; mount -t tmpfs -o size=8M disk "$0"; echo; exec sleep 1000"#;
        let mut unshare = Command::new("unshare");
        let mut disk =
            Running::start(unshare.args(["--mount", "sh", "-ec", script]).arg(site.path("disk")));
        disk.lines(1);
        site.config.dir =
            format!("/proc/{}/root{}", disk.pid(), site.path("disk").display()).into();
        let manager = Manager::lead(&site).await;
        let _node = manager.node(&site).await;
        manager.submit(submission("before")).await.unwrap();

        let filler = site.config.dir.join("filler");
        fs::write(&filler, vec![0; 8 << 20]).unwrap_err();
        let large = Submission { master_input: vec![1; 900_000], ..submission("large") };
        assert_says(&manager.submit(large.clone()).await.unwrap_err(), "No space left on device");
        assert_eq!(manager.app(1).await.unwrap().name, "before");
        fs::remove_file(filler).unwrap();
        eventually(async || manager.submit(large.clone()).await).await;
        manager.stop();
        assert_eq!(crate::site::names(&site.read().await), ["before", "large"]);
    }
}
