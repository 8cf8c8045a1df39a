//! Backups, and restoring them.

use std::{fs, os::unix::fs::PermissionsExt};

use clew_rm::{
    backup,
    records::{ClusterRecord, Key, Records, Write},
    restore,
};

use crate::site::{Site, app, assert_says, model, names};

crate::on_each_store!(a_backup_moves_to_redb_and_back, a_store_that_holds_anything_is_not_replaced);

/// Fills the store, and backs it up to the file `backup`.
async fn backed_up(site: &Site) -> Records {
    let mut changes: Vec<_> = (1..=600).map(|id| app(id, "kept")).collect();
    changes.push(vec![Key::Cluster.put(&ClusterRecord { epoch: 7, last_app: 601 })]);
    changes.push(vec![Write { key: "app/601".into(), value: Some(vec![9, 9]) }]);
    site.write(changes.clone()).await;
    let contents = backup(&site.config, &site.path("backup")).await.unwrap();
    assert_eq!(contents.to_string(), "601 apps and 0 nodes");
    model(&changes)
}

async fn a_backup_moves_to_redb_and_back(mut site: Site) {
    let (records, other) = (backed_up(&site).await, Site::redb());
    assert_eq!(site.path("backup").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    restore(&other.config, &site.path("backup")).await.unwrap();
    backup(&other.config, &other.path("backup")).await.unwrap();

    site.config.dir = site.path("new");
    site.config.etcd.iter_mut().for_each(|etcd| etcd.prefix = "/new".into());
    restore(&site.config, &other.path("backup")).await.unwrap();
    let cluster = Some(ClusterRecord { epoch: 2007, last_app: 20_000_601 });
    assert!(site.read().await == Records { cluster, ..records });
}

async fn a_store_that_holds_anything_is_not_replaced(site: Site) {
    assert_says(&backup(&site.config, &site.path("none")).await.unwrap_err(), "it is empty");
    assert!(!site.path("none").exists());
    let other = Site::redb();
    backed_up(&other).await;
    site.write(vec![app(1, "first")]).await;
    assert_says(&restore(&site.config, &other.path("backup")).await.unwrap_err(), "not empty");
    assert_eq!(names(&site.read().await), ["first"]);
}

#[tokio::test]
async fn redb_is_not_backed_up_while_in_use() {
    let site = Site::redb();
    let leading = site.lead().await;
    assert_says(&backup(&site.config, &site.path("backup")).await.unwrap_err(), "stop it first");
    leading.close().await;
}

#[tokio::test]
async fn a_backup_replaces_only_another_backup() {
    let site = Site::redb();
    backed_up(&site).await;
    backup(&site.config, &site.path("backup")).await.unwrap();
    fs::write(site.path("notes"), "kept").unwrap();
    assert_says(&backup(&site.config, &site.path("notes")).await.unwrap_err(), "not a backup");
    assert_eq!(fs::read(site.path("notes")).unwrap(), b"kept");
}

#[tokio::test]
async fn a_damaged_backup_restores_nothing() {
    let (site, other) = (Site::redb(), Site::redb());
    backed_up(&site).await;
    let whole = fs::read(site.path("backup")).unwrap();
    let changed = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    for (content, why) in [
        (Vec::new(), "not a file that `clew cluster backup` wrote"),
        (whole[..14].to_vec(), "damaged or cut short"),
        (whole[..whole.len() - 1].to_vec(), "damaged or cut short"),
        (changed(1000, !whole[1000]), "damaged or cut short"),
        (changed(12, b'2'), "it is in a newer format"),
    ] {
        fs::write(other.path("bad"), content).unwrap();
        assert_says(&restore(&other.config, &other.path("bad")).await.unwrap_err(), why);
    }
    assert_says(&restore(&other.config, &other.path("absent")).await.unwrap_err(), "cannot read");
    assert!(other.read().await.is_empty());
}
