//! Packs and the index, on a real disk.

use std::fs;

use clew_proto::v1::{Allotment, AppFilter, UsageList};
use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use tempfile::TempDir;

use super::*;
use crate::{records::CatalogRecord, search::usage_of};

const NAMES: [&str; 5] = ["", "Nightly ETL", "ΟΔΟΣ", "etl", "a\u{0}"];
const QUEUES: [&str; 3] = ["root.a", "root.a.b", "root.ab"];
const STATES: [State; 3] = [State::Succeeded, State::Failed, State::Killed];

struct Site {
    dir: TempDir,
    archive: Archive,
    catalog: CatalogRecord,
}

impl Site {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { archive: open(&dir), dir, catalog: CatalogRecord::new() }
    }

    fn add(&mut self, epoch: u64, apps: &[AppStatus]) {
        let mut pack = PackWriter::new(self.dir.path()).unwrap();
        for app in apps {
            let details = Details { status: Some(app.clone()), containers: None };
            pack.add(&details, &mut io::empty(), &mut io::empty()).unwrap();
        }
        self.archive.location.write(&self.catalog, epoch, pack).unwrap();
        self.catalog.add_pack(epoch);
    }

    fn catch_up(&self) -> io::Result<IndexState> {
        loop {
            let state = self.archive.catch_up(&self.catalog, true)?;
            if state.first >= self.catalog.first && state.next == self.catalog.next {
                return Ok(state);
            }
        }
    }

    fn replace_index(&mut self, content: &[u8]) {
        self.archive = open(&self.dir);
        fs::write(self.dir.path().join("history-index.redb"), content).unwrap();
    }

    fn ids(&self) -> Vec<u64> {
        let all = Search::new(&AppFilter::default(), String::new());
        let found = self.archive.read(|index| index.search(&all, PAGE_BYTES)).unwrap();
        found.iter().map(|app| app.id).collect()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("history").join(&self.catalog.id).join(name)
    }
}

fn open(dir: &TempDir) -> Archive {
    let url = dir.path().join("history").to_str().unwrap().parse().unwrap();
    Archive::new(Location::new(url).unwrap(), dir.path())
}

fn app(id: u64) -> AppStatus {
    AppStatus { id, state: State::Failed.into(), ended_ms: Some(id), ..AppStatus::default() }
}

fn any_app() -> impl Strategy<Value = AppStatus> {
    let who = (select(&["ann", "bob"][..]), select(&QUEUES[..]), select(&NAMES[..]));
    (1..800u64, who, select(&STATES[..]), 0..20u64).prop_map(
        |(id, (user, queue, name), state, at)| AppStatus {
            user: user.into(),
            queue: queue.into(),
            name: name.into(),
            state: state.into(),
            submitted_ms: at,
            ended_ms: Some(at + 1),
            allotted: Some(Allotment { containers: id, cpu_seconds: 0.5, ..Allotment::default() }),
            ..app(id)
        },
    )
}

fn any_filter() -> impl Strategy<Value = AppFilter> {
    let who = (select(&["", "ann", "eve"][..]), select(&["", "root", "root.a"][..]));
    let what = (select(&["", "", "ETL", "οσ", "\u{0}", "ly e"][..]), vec(1..6i32, 0..3));
    let when = (option::of(0..20u64), option::of(0..20u64), 0..900u64, 0..30u32);
    (who, what, when).prop_map(
        |((user, queue), (name, states), (since_ms, until_ms, before, limit))| {
            let (user, queue, name) = (user.into(), queue.into(), name.into());
            AppFilter { user, queue, name, states, since_ms, until_ms, before, limit }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn the_index_answers_as_a_list_would_kept_up_or_made_anew(
        packs in vec(vec(any_app(), 1..40), 1..6),
        dropped in 0..3usize,
        filters in vec(any_filter(), 20),
    ) {
        let (mut site, dropped) = (Site::new(), dropped.min(packs.len()));
        for (number, apps) in packs.iter().enumerate() {
            site.add(1 + number as u64 / 2, apps);
            site.catch_up().unwrap();
        }
        site.archive.location.remove(&site.catalog, 0..dropped as u64).unwrap();
        site.catalog.drop_packs_before(dropped as u64);
        let kept = packs[dropped..].iter().flatten().map(|app| (app.id, app));
        let kept = std::collections::BTreeMap::from_iter(kept);

        for _ in ["kept up", "made anew"] {
            let state = site.catch_up().unwrap();
            prop_assert_eq!((state.apps.values().sum::<u64>(), state.lost), (kept.len() as u64, 0));
            for filter in &filters {
                let search = Search::new(filter, filter.queue.clone());
                let (scope, mut tally) = (&search.scope, Tally::default());
                let own = kept.values().rev().filter(|it| scope.has_account(&it.user, &it.queue));
                let wanted = kept.values().rev().filter(|app| search.has(app));
                let found = site.archive.read(|index| index.search(&search, PAGE_BYTES)).unwrap();
                prop_assert_eq!(Vec::from_iter(&found), Vec::from_iter(wanted.copied().take(search.limit)));

                for app in own.filter(|app| scope.time.contains(&app.ended_ms())) {
                    tally.add(&app.user, &app.queue, &usage_of(app.state(), app.allotted.unwrap(), &None));
                }
                let summed = site.archive.read(|index| index.usage(scope, &BTreeSet::new()));
                prop_assert_eq!(UsageList::from(summed.unwrap()), UsageList::from(tally));
            }
            site.replace_index(b"this is no index");
        }
    }
}

#[test]
fn a_pack_that_is_damaged_anywhere_costs_no_other() {
    let mut site = Site::new();
    (1..=2).for_each(|id| site.add(1, &[app(id)]));
    let whole = fs::read(site.path("0/0-1.pack")).unwrap();
    for place in (16..whole.len()).step_by(7) {
        let mut flipped = whole.clone();
        flipped[place] ^= 0x10;
        for damaged in [&flipped[..], &whole[..place]] {
            fs::write(site.path("0/0-1.pack"), damaged).unwrap();
            site.replace_index(b"");
            let lost = site.catch_up().unwrap().lost;
            assert_eq!(site.ids(), [2, 1][..2 - lost as usize]);
            // What is read is right, or else an error.
            let found = site.archive.read(|index| Shelved::find(index, AppId(1))).unwrap();
            let read = found.map(|it| site.archive.frames(&it, |it| it.details)?.next::<Details>());
            match read {
                Some(Ok(details)) => assert_eq!(details.unwrap().status, Some(app(1))),
                Some(Err(error)) => assert_eq!(error.kind(), ErrorKind::InvalidData),
                None => assert_eq!(lost, 1),
            }
        }
    }
}

#[test]
fn a_newer_pack_or_another_place_is_refused_and_not_taken_for_lost() {
    let mut site = Site::new();
    site.add(1, &[app(1)]);
    let pack = site.path("0/0-1.pack");
    fs::write(&pack, "clew history 2\n").unwrap();
    assert!(site.catch_up().unwrap_err().to_string().contains("a newer format"));
    fs::remove_dir_all(site.path("")).unwrap();
    assert!(site.catch_up().unwrap_err().to_string().contains("mark is missing"));
}

#[test]
fn the_index_follows_the_catalog_and_not_the_files() {
    let mut site = Site::new();
    site.add(1, &[app(1)]);
    let backup = site.catalog.clone();
    site.add(1, &[app(2)]);
    site.catch_up().unwrap();
    // A standby's copy of the store may only be behind.
    site.archive.catch_up(&backup, false).unwrap();
    assert_eq!(site.ids(), [2, 1]);

    // After a restore, another leader writes a pack of the same number.
    site.catalog = backup;
    site.add(1001, &[app(3)]);
    site.catch_up().unwrap();
    assert_eq!(site.ids(), [3, 1]);
}
