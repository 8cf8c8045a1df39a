//! The localizer.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process,
};

use clew_proto::v1::{exit::Cause, file::Kind, *};

use crate::{
    peers::{soon, until},
    site::*,
};

fn target(link: &Link) -> PathBuf {
    str::from_utf8(&link.target).unwrap().into()
}

fn count(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

fn archive(name: &str) -> Vec<u8> {
    let (mut header, mut builder) = (tar::Header::new_gnu(), tar::Builder::new(Vec::new()));
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(5);
    header.set_cksum();
    builder.append(&header, &b"inner"[..]).unwrap();
    builder.into_inner().unwrap()
}

/// Opens a container, and gives the links that it is launched with.
async fn localize(node: &mut Node, container: u64, files: &[File]) -> Vec<Link> {
    let master = node.master().await;
    master.send(node.opening(&grant(container), files));
    node.launcher.launch().await.links
}

#[tokio::test]
async fn twenty_containers_share_a_download_that_outlives_the_first() {
    let mut site = Site::new().await;
    let program = format!("#!/bin/sh\n# {}\necho whole\n", "x".repeat(500_000));
    let files = [site.manager.stage("tool", Kind::Executable, program.as_bytes())];
    site.manager.flowing.send_replace(false);
    let mut node = site.start(Vec::new()).await;
    let master = node.master().await;
    master.send(node.opening(&grant(1), &files));
    soon(site.manager.asked.wait_for(|asked| asked.len() == 1)).await.unwrap();
    (2..=20).for_each(|container| master.send(node.opening(&grant(container), &files)));
    node.leader.hear(|report| report.started.contains(&20).then_some(())).await;

    let stop = Stop { container: 1, cause: Cause::Cancelled.into(), ..Default::default() };
    node.leader.order(|orders| orders.stop.push(stop));
    assert_eq!(node.leader.end().await.cause(), Cause::Cancelled);
    assert_eq!(count(&site.config.dir.join("cache/users").join(OWNER)), 0);
    site.manager.flowing.send_replace(true);

    let mut launched = BTreeSet::new();
    for _ in 2..=20 {
        let launch = node.launcher.launch().await;
        launched.insert(launch.grant.unwrap().container);
        let run = || process::Command::new(target(&launch.links[0])).output();
        // Another test's fork may hold the file open for a moment; the NodeManager's own
        // descriptor would keep it busy for good.
        until(|| run().is_ok()).await;
        assert_eq!(run().unwrap().stdout, b"whole\n");
    }
    assert!(launched.into_iter().eq(2..=20));
    assert_eq!(site.manager.asked.borrow().len(), 1);
    assert_eq!(count(&site.config.dir.join("cache/scratch")), 0);
}

#[tokio::test]
async fn a_file_comes_from_whichever_resourcemanager_has_it_intact() {
    let mut site = Site::new().await;
    let file = site.manager.stage("data", Kind::Plain, b"content");
    let (mut lacking, mut corrupt) = (site.add_manager().await, site.add_manager().await);
    lacking.joins.close();
    corrupt.joins.close();
    corrupt.replace(&file, b"CONTENT");
    let mut node = site.start(Vec::new()).await;

    let path = target(&localize(&mut node, 1, &[file]).await[0]);
    assert_eq!(fs::read(&path).unwrap(), b"content");
    assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o444);
    assert_eq!(fs::metadata(path.parent().unwrap()).unwrap().mode() & 0o007, 0);
    assert_eq!([&lacking, &corrupt].map(|manager| manager.asked.borrow().len()), [1, 1]);
}

#[tokio::test]
async fn a_bad_file_fails_its_container_by_name_and_leaves_nothing() {
    let mut site = Site::new().await;
    let good = site.manager.stage("good", Kind::Plain, b"good");
    let corrupt = site.manager.stage("corrupt", Kind::Plain, b"right");
    site.manager.replace(&corrupt, b"wrong");
    let hostile = site.manager.stage("hostile", Kind::Archive, &archive("../../../escaped"));
    let mut node = site.start(Vec::new()).await;
    let master = node.master().await;
    for (container, (file, why)) in (1..).zip([
        (File { sha256: "0".repeat(64), ..good.clone() }, "it is not staged"),
        (File { size_bytes: 1, ..good.clone() }, "stated size"),
        (File { size_bytes: 5, ..good }, "stated size"),
        (corrupt, "does not match its SHA-256"),
        (hostile, "entry \"../../../escaped\""),
    ]) {
        master.send(node.opening(&grant(container), std::slice::from_ref(&file)));
        let exit = node.leader.end().await;
        assert_eq!((exit.cause(), exit.code), (Cause::LaunchFailed, Exit::FILES_AT_FAULT));
        assert!(exit.detail.contains(&file.name) && exit.detail.contains(why), "{exit}");
    }
    let cache = site.config.dir.join("cache");
    assert_eq!([count(&cache.join("scratch")), count(&cache.join("users").join(OWNER))], [0, 0]);
}

#[tokio::test]
async fn trouble_with_the_disk_is_the_nodes_fault_and_is_not_remembered() {
    let mut site = Site::new().await;
    let files = [site.manager.stage("data", Kind::Plain, b"content")];
    let mut node = site.start(Vec::new()).await;
    let (master, scratch) = (node.master().await, site.config.dir.join("cache/scratch"));
    fs::remove_dir(&scratch).unwrap();
    master.send(node.opening(&grant(1), &files));
    let exit = node.leader.end().await;
    assert_eq!((exit.cause(), exit.code), (Cause::LaunchFailed, Exit::NODE_AT_FAULT));
    fs::create_dir(&scratch).unwrap();
    assert!(target(&localize(&mut node, 2, &files).await[0]).exists());
}

#[tokio::test]
async fn the_least_recently_used_file_goes_first() {
    let mut site = Site::new().await;
    site.config.cache.entries = 2;
    let [a, b, c] = ["a", "b", "c"].map(|it| site.manager.stage(it, Kind::Plain, it.as_bytes()));
    let (mut node, mut paths) = (site.start(Vec::new()).await, Vec::new());
    for (container, file) in (1..).zip([a.clone(), b, a, c]) {
        paths.push(target(&localize(&mut node, container, &[file]).await[0]));
        node.launcher.end(container).await;
        node.leader.end().await;
    }
    until(|| !paths[1].exists()).await;
    assert!(paths[0].exists() && paths[3].exists());
    assert_eq!(site.manager.asked.borrow().len(), 3);
}

#[tokio::test]
async fn a_restart_keeps_the_files_in_use_and_sweeps_leftovers() {
    let mut site = Site::new().await;
    site.config.cache.size = clew_config::Size(1);
    let tree = site.manager.stage("tree", Kind::Archive, &archive("dir/file"));
    let other = site.manager.stage("other", Kind::Plain, b"other");
    let mut node = site.start(Vec::new()).await;
    let links = localize(&mut node, 1, std::slice::from_ref(&tree)).await;
    node.process.stop().await;
    let scratch = site.config.dir.join("cache/scratch");
    fs::create_dir_all(scratch.join("half/done")).unwrap();

    let mut node = site.start(vec![held(grant(1), links.clone())]).await;
    let evicted = target(&localize(&mut node, 2, &[other]).await[0]);
    node.launcher.end(2).await;
    until(|| !evicted.exists()).await;
    assert_eq!(fs::read(target(&links[0]).join("dir/file")).unwrap(), b"inner");
    assert_eq!(localize(&mut node, 3, &[tree]).await, links);
    assert_eq!(site.manager.asked.borrow().len(), 2);

    node.launcher.end(1).await;
    node.launcher.end(3).await;
    until(|| !target(&links[0]).exists() && count(&scratch) == 0).await;
}

mod root {
    use std::os::unix::process::CommandExt;

    use super::*;

    #[tokio::test]
    #[ignore = "needs root"]
    async fn a_users_files_can_be_read_by_that_user_alone_and_changed_by_none() {
        let mut site = Site::new().await;
        let tree = site.manager.stage("tree", Kind::Archive, &archive("dir/file"));
        let mut node = site.start(Vec::new()).await;
        let path = target(&localize(&mut node, 1, &[tree]).await[0]).join("dir/file");
        let can = |uid, script| {
            let mut command = process::Command::new("sh");
            command.args(["-c", script]).arg(&path).uid(uid).gid(65534);
            command.output().unwrap().status.success()
        };
        assert!(can(65534, r#"cat "$0""#));
        assert!(!can(65533, r#"cat "$0""#));
        assert!(!can(65534, r#"chmod u+w "$0" || rm -f "$0" || echo >> "$0""#));
    }
}
