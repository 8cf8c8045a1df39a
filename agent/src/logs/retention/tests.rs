use std::path::PathBuf;

use clew_config::Size;
use tempfile::TempDir;

use super::*;
use crate::node::StreamId;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MIB: usize = 1 << 20;

struct Site(TempDir);

impl Site {
    /// Apps from 1, each with a mebibyte of logs, that ended so many days ago or not at all.
    fn new(ages: &[Option<u32>]) -> Self {
        let site = Self(TempDir::new().unwrap());
        // Noise, which takes its full size on a disk that compresses.
        let noise: Vec<u8> = (0..MIB / 256).flat_map(|_| clew_net::random::<256>()).collect();
        for (app, age) in (1..).zip(ages) {
            fs::create_dir_all(site.dir(app)).unwrap();
            let mut segment = File::create(site.dir(app).join("c1-1.0")).unwrap();
            io::Write::write_all(&mut segment, &noise).and_then(|()| segment.sync_all()).unwrap();
            if let Some(days) = *age {
                let mark = File::create(site.dir(app).join(ENDED)).unwrap();
                mark.set_modified(SystemTime::now() - DAY * days).unwrap();
            }
        }
        site
    }

    fn dir(&self, app: u64) -> PathBuf {
        layout::app_logs(self.0.path(), AppId(app), "owner")
    }

    fn open(&self, settings: LogSettings) -> (Retention, Vec<AppId>) {
        Retention::open(Library::new(self.0.path()), settings).unwrap()
    }

    /// The apps that a sweep leaves, so many days from now.
    fn sweep(&self, retention: &mut Retention, days: u32) -> Vec<u64> {
        retention.sweep(SystemTime::now() + DAY * days);
        (1..10).filter(|&app| self.dir(app).exists()).collect()
    }
}

#[test]
fn logs_go_a_week_after_their_app_ends_and_never_before_it_does() {
    let site = Site::new(&[Some(8), Some(6), None]);
    let (mut retention, running) = site.open(LogSettings::default());
    assert_eq!(running, [AppId(3)]);
    assert_eq!(site.sweep(&mut retention, 0), [2, 3]);
    assert_eq!(site.sweep(&mut retention, 100), [3]);

    retention.library.retire(AppId(3));
    assert_eq!(site.sweep(&mut retention, 0), [3]);
    let (mut restarted, running) = site.open(LogSettings::default());
    assert_eq!(running, []);
    assert_eq!(site.sweep(&mut restarted, 6), [3]);
    assert_eq!(site.sweep(&mut restarted, 8), [0; 0]);
}

#[test]
fn the_oldest_go_first_when_there_are_too_many_or_they_take_too_much() {
    let by_count = LogSettings { apps: 2, ..LogSettings::default() };
    let by_size = LogSettings { size: Size(5 * MIB as u64 / 2), ..LogSettings::default() };
    for settings in [by_count, by_size] {
        let site = Site::new(&[Some(1), Some(4), Some(2), Some(3), None]);
        assert_eq!(site.sweep(&mut site.open(settings).0, 0), [1, 3, 5]);
    }
}

#[test]
fn logs_stay_while_they_are_being_read() {
    let site = Site::new(&[Some(9), Some(8)]);
    let (mut retention, _) = site.open(LogSettings::default());
    let mut card = retention.library.admit("owner", StreamId(0)).unwrap();
    card.watch(AppId(1), false);
    assert_eq!(site.sweep(&mut retention, 0), [1]);
    drop(card);
    assert_eq!(site.sweep(&mut retention, 0), [0; 0]);
}
