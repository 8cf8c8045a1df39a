use std::fs;

use clew_config::Size;
use tempfile::TempDir;

use super::*;

const GIB: u64 = 1 << 30;
const PATIENT: Duration = Duration::from_secs(60);

/// Written by another process: one of ours that forked meanwhile would keep the file busy.
async fn script(dir: &TempDir, body: &str) -> PathBuf {
    let path = dir.path().join("check");
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    let status = Command::new("sh").args(["-c", write]).arg(&path).arg(body).status().await;
    assert!(status.unwrap().success());
    path
}

#[test]
fn the_floor_is_the_smaller_limit_and_recovery_takes_a_margin() {
    let mut health = Health::new("/node".into(), HealthSettings::default());
    let mut short = |free, total| health.shortage(free, total).is_some();
    assert!(!short(GIB, 1000 * GIB));
    assert!(short(GIB - 1, 1000 * GIB));
    assert!(short(GIB + GIB / 5, 1000 * GIB));
    assert!(!short(GIB + GIB / 4, 1000 * GIB));
    assert!(!short(GIB / 10, GIB));
    assert!(short(GIB / 25, GIB));
}

#[test]
fn a_sample_has_the_hosts_figures_and_tries_the_directory() {
    let dir = TempDir::new().unwrap();
    let settings = HealthSettings { min_free_disk: Size(0), ..HealthSettings::default() };
    let mut health = Health::new(dir.path().to_owned(), settings);
    let NodeHealth { load: Some(load), problem } = health.sample() else { panic!("no load") };
    assert_eq!(problem, "");
    assert!((1..=load.memory_total_bytes).contains(&load.memory_available_bytes));
    assert!((1..=load.disk_total_bytes).contains(&load.disk_free_bytes));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    drop(dir);
    assert!(health.sample().problem.starts_with("cannot write to"));
}

#[tokio::test]
async fn a_script_finds_a_problem_by_its_exit_or_an_error_line() {
    let dir = TempDir::new().unwrap();
    for (body, expected) in [
        ("echo fine, no ERROR; yes | head -c 1000000", None),
        ("echo one; echo ERROR no GPU; echo two", Some("says: ERROR no GPU")),
        ("echo one; echo too hot; exit 3", Some("failed (exit status: 3): too hot")),
        ("exit 1", Some("failed (exit status: 1)")),
    ] {
        let found = run_script(&script(&dir, body).await, PATIENT).await;
        assert_eq!(found, expected.map(|problem| format!("the health script {problem}")));
    }
    let missing = run_script(&dir.path().join("missing"), PATIENT).await;
    assert!(missing.unwrap().starts_with("cannot run"));
}

#[tokio::test]
async fn a_script_that_hangs_is_a_problem_and_is_killed_with_its_children() {
    let dir = TempDir::new().unwrap();
    let script = script(&dir, r#"exec 9> "$0.lock"; flock 9; sleep 600 & wait"#).await;
    let lock = fs::File::create(dir.path().join("check.lock")).unwrap();
    let problem = run_script(&script, Duration::from_millis(300)).await;
    assert_eq!(problem.unwrap(), "the health script timed out after 300ms");
    // The child shares the lock, so it is free only when both are gone.
    let freed = async {
        while lock.try_lock().is_err() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENT, freed).await.unwrap();
}

mod root {
    use nix::{
        mount::{MntFlags, MsFlags, mount, umount2},
        sched::{CloneFlags, unshare},
    };

    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn a_node_short_of_disk_says_why_and_recovers_by_itself() {
        let (dir, none) = (TempDir::new().unwrap(), None::<&str>);
        // The namespace is this thread's alone, and ends with it.
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
        mount(none, dir.path(), Some("tmpfs"), MsFlags::empty(), Some("size=10m")).unwrap();
        let mut health = Health::new(dir.path().to_owned(), HealthSettings::default());
        let mut problem_with = |free_kib: usize| {
            fs::write(dir.path().join("hog"), vec![1; (10 << 20) - (free_kib << 10)]).unwrap();
            health.sample().problem
        };
        assert_eq!(problem_with(600), "");
        let problem = problem_with(100);
        assert!(problem.ends_with("KiB free, and needs 640 KiB"), "{problem}");
        assert_ne!(problem_with(600), "");
        assert_eq!(problem_with(700), "");

        // A second mount: another test's fork may still hold a file of the first open.
        mount(Some(dir.path()), dir.path(), none, MsFlags::MS_BIND, none).unwrap();
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
        mount(none, dir.path(), none, read_only, none).unwrap();
        assert!(health.sample().problem.contains("Read-only file system"));
        (0..2).for_each(|_| umount2(dir.path(), MntFlags::MNT_DETACH).unwrap());
    }
}
