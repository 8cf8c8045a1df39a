//! This ResourceManager's own index of the packs, in a redb file. It holds nothing that the packs
//! lack, so one that is lost, damaged or out of step is made anew. Every call blocks.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map},
    fs::{self, OpenOptions},
    io,
    ops::Range,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use clew_proto::{
    AppId,
    v1::{AppStatus, UsageRow},
};
use memchr::memmem::Finder;
use prost::Message;
use redb::{
    Database, DatabaseError, ReadTransaction, ReadableDatabase, ReadableTable,
    ReadableTableMetadata, StorageError, Table, TableDefinition, WriteTransaction,
};

use super::{
    IndexState, IndexedApp, IndexedPack,
    block::{self, IDS, Row},
    pack::Head,
};
use crate::search::{Scope, Search, Tally, fold, usage_of};

const FORMAT: u32 = 1;
/// All the memory that the index keeps, however many apps it has.
const CACHE_BYTES: usize = 2 << 20;

type Bytes = &'static [u8];
const STATE: TableDefinition<(), Bytes> = TableDefinition::new("state");
const PACKS: TableDefinition<u64, Bytes> = TableDefinition::new("packs");
const APPS: TableDefinition<u64, Bytes> = TableDefinition::new("apps");
const BLOCKS: TableDefinition<u64, Bytes> = TableDefinition::new("blocks");
/// Numbers each user and queue, from 0.
const ACCOUNTS: TableDefinition<(&str, &str), u32> = TableDefinition::new("accounts");
/// By the time of its end and its id, an app's account and its `UsageRow`.
const USAGE: TableDefinition<(u64, u64), (u32, Bytes)> = TableDefinition::new("usage");

pub type Result<T> = std::result::Result<T, redb::Error>;

pub struct Index(Database);

/// The index as it was at one moment.
pub struct Snapshot(ReadTransaction);

/// Changes that take effect together.
pub struct Edit<'a> {
    pub state: IndexState,
    packs: Table<'a, u64, Bytes>,
    apps: Table<'a, u64, Bytes>,
    blocks: Table<'a, u64, Bytes>,
    accounts: Table<'a, (&'static str, &'static str), u32>,
    usage: Table<'a, (u64, u64), (u32, Bytes)>,
    changed_blocks: BTreeMap<u64, Vec<u8>>,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        match Self::create(path) {
            Ok(index)
                if index.read().and_then(|it| it.state()).is_ok_and(|it| it.format == FORMAT) =>
            {
                return Ok(index);
            }
            Err(error @ DatabaseError::DatabaseAlreadyOpen) => return Err(error.into()),
            Err(DatabaseError::Storage(StorageError::Io(error)))
                if error.raw_os_error().is_some() =>
            {
                return Err(error.into());
            }
            Ok(_) | Err(_) => {}
        }
        fs::remove_file(path)?;
        let index = Self::create(path)?;
        index.clear("", 0)?;
        Ok(index)
    }

    fn create(path: &Path) -> std::result::Result<Self, DatabaseError> {
        // Apps' names are private.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        Database::builder().set_cache_size(CACHE_BYTES).create(path).map(Self)
    }

    /// Makes it that of the history `id`, whose packs start at `first`, with none read yet.
    pub fn clear(&self, id: &str, first: u64) -> Result<IndexState> {
        let transaction = self.0.begin_write()?;
        for table in Vec::from_iter(transaction.list_tables()?) {
            transaction.delete_table(table)?;
        }
        let state =
            IndexState { format: FORMAT, id: id.into(), first, next: first, ..Default::default() };
        commit(transaction, state, |_| Ok(()))
    }

    pub fn edit(&self, change: impl FnOnce(&mut Edit<'_>) -> Result<()>) -> Result<IndexState> {
        commit(self.0.begin_write()?, self.read()?.state()?, change)
    }

    pub fn read(&self) -> Result<Snapshot> {
        Ok(Snapshot(self.0.begin_read()?))
    }
}

pub fn is_damage(error: &redb::Error) -> bool {
    match error {
        redb::Error::Io(error) => error.kind() == std::io::ErrorKind::InvalidData,
        error => matches!(error, redb::Error::Corrupted(_)),
    }
}

fn commit(
    mut transaction: WriteTransaction,
    state: IndexState,
    change: impl FnOnce(&mut Edit<'_>) -> Result<()>,
) -> Result<IndexState> {
    // Or a start after a crash would read the whole file.
    transaction.set_quick_repair(true);
    let state = {
        let mut edit = Edit {
            state,
            packs: transaction.open_table(PACKS)?,
            apps: transaction.open_table(APPS)?,
            blocks: transaction.open_table(BLOCKS)?,
            accounts: transaction.open_table(ACCOUNTS)?,
            usage: transaction.open_table(USAGE)?,
            changed_blocks: BTreeMap::new(),
        };
        change(&mut edit)?;
        for (number, block) in &edit.changed_blocks {
            match block.as_slice() {
                [] => edit.blocks.remove(number)?,
                rows => edit.blocks.insert(number, rows)?,
            };
        }
        edit.state
    };
    transaction.open_table(STATE)?.insert((), state.encode_to_vec().as_slice())?;
    transaction.commit()?;
    Ok(state)
}

impl Edit<'_> {
    /// Adds the next pack. `None` stands for one that is lost.
    pub fn add_pack(&mut self, epoch: u64, head: Option<Head>) -> Result<()> {
        let number = self.state.next;
        let mut pack =
            IndexedPack { sealed_ms: self.state.sealed_ms, lost: true, ..Default::default() };
        if let Some(Head { contents, body_offset }) = head {
            (pack.sealed_ms, pack.lost) = (contents.sealed_ms, false);
            pack.bytes = body_offset + contents.body_bytes;
            for entry in contents.entries {
                let app = IndexedApp { pack: number, epoch, body_offset, entry: Some(entry) };
                pack.apps.push(self.add_app(&app)?);
            }
        }
        self.packs.insert(number, pack.encode_to_vec().as_slice())?;
        let state = &mut self.state;
        (state.next, state.epoch, state.sealed_ms) = (number + 1, epoch, pack.sealed_ms);
        state.bytes += pack.bytes;
        state.lost += u64::from(pack.lost);
        Ok(())
    }

    /// Removes the first pack, and says how many apps it had.
    pub fn drop_pack(&mut self) -> Result<usize> {
        let number = self.state.first;
        let pack: IndexedPack = get(&self.packs, number)?.unwrap_or_default();
        for &id in &pack.apps {
            // A later pack has it too if this one was lost for a time.
            if let Some(app) = get::<IndexedApp>(&self.apps, id)?.filter(|app| app.pack == number) {
                self.drop_app(summary(&app)?)?;
            }
        }
        self.packs.remove(number)?;
        self.state.first += 1;
        self.state.bytes -= pack.bytes;
        self.state.lost -= u64::from(pack.lost);
        Ok(pack.apps.len())
    }

    fn add_app(&mut self, app: &IndexedApp) -> Result<u64> {
        let status = summary(app)?;
        let &AppStatus { id, submitted_ms, .. } = status;
        if let Some(earlier) = get(&self.apps, id)? {
            self.drop_app(summary(&earlier)?)?;
        }
        self.apps.insert(id, app.encode_to_vec().as_slice())?;
        *self.state.apps.entry(status.state).or_default() += 1;
        let (account, name) = (self.account(status)?, fold(&status.name));
        let usage = usage_of(status.state(), status.allotted.unwrap_or_default(), &status.progress);
        self.usage.insert((status.ended_ms(), id), (account, usage.encode_to_vec().as_slice()))?;
        let (slot, state) = ((id % IDS) as u8, status.state as u8);
        self.set_row(id, Some(Row { slot, state, account, submitted_ms, name: name.as_bytes() }))?;
        Ok(id)
    }

    fn drop_app(&mut self, status: &AppStatus) -> Result<()> {
        self.apps.remove(status.id)?;
        self.state.apps.entry(status.state).and_modify(|count| *count -= 1);
        self.usage.remove((status.ended_ms(), status.id))?;
        self.set_row(status.id, None)
    }

    fn account(&mut self, status: &AppStatus) -> Result<u32> {
        let key = (status.user.as_str(), status.queue.as_str());
        if let Some(known) = self.accounts.get(key)? {
            return Ok(known.value());
        }
        let new = self.accounts.len()? as u32;
        self.accounts.insert(key, new)?;
        Ok(new)
    }

    fn set_row(&mut self, id: u64, row: Option<Row<'_>>) -> Result<()> {
        let block = match self.changed_blocks.entry(id / IDS) {
            btree_map::Entry::Occupied(changed) => changed.into_mut(),
            btree_map::Entry::Vacant(place) => {
                let stored = self.blocks.get(id / IDS)?;
                place.insert(stored.map(|block| block.value().to_vec()).unwrap_or_default())
            }
        };
        *block = block::with(block, (id % IDS) as u8, row);
        Ok(())
    }
}

impl Snapshot {
    pub fn state(&self) -> Result<IndexState> {
        let table = self.0.open_table(STATE)?;
        decode(table.get(())?.as_ref().map_or(&[], |state| state.value()))
    }

    pub fn app(&self, id: AppId) -> Result<Option<IndexedApp>> {
        get(&self.0.open_table(APPS)?, id.0)
    }

    /// Newest first. It stops early once it has `most_bytes`.
    pub fn search(&self, search: &Search, most_bytes: usize) -> Result<Vec<AppStatus>> {
        let (apps, blocks) = (self.0.open_table(APPS)?, self.0.open_table(BLOCKS)?);
        let accounts = self.accounts(&search.scope, |_, _| ())?;
        let (name, mut found, mut bytes) = (Finder::new(&search.name), Vec::new(), 0);
        if accounts.iter().all(Option::is_none) {
            return Ok(found);
        }
        for block in blocks.range(..=search.before.0 / IDS)?.rev() {
            let (number, block) = block?;
            let (first_id, block) = (number.value() * IDS, block.value());
            // One pass over a block is far quicker than one over each name in it.
            if name.find(block).is_none() {
                continue;
            }
            for row in block::rows(block) {
                let id = first_id + u64::from(row.slot);
                if id < search.before.0
                    && search.has_state(row.state.into())
                    && search.scope.time.contains(&row.submitted_ms)
                    && accounts.get(row.account as usize).is_some_and(Option::is_some)
                    && name.find(row.name).is_some()
                {
                    let app = get(&apps, id)?.unwrap_or_default();
                    let status = summary(&app)?;
                    bytes += status.encoded_len();
                    found.push(status.clone());
                    if found.len() == search.limit || bytes >= most_bytes {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Of the apps in `scope`, other than those that are `counted` already.
    pub fn usage(&self, scope: &Scope, counted: &BTreeSet<AppId>) -> Result<Tally> {
        let blank =
            |user: &str, queue: &str| (user.to_owned(), queue.to_owned(), UsageRow::default());
        let mut sums = self.accounts(scope, blank)?;
        let Range { start, end } = scope.time;
        for app in self.0.open_table(USAGE)?.range((start, 0)..(end.max(start), 0))? {
            let (key, value) = app?;
            let (account, usage) = value.value();
            if let Some(Some((_, _, sum))) = sums.get_mut(account as usize)
                && !counted.contains(&AppId(key.value().1))
            {
                sum.add(&decode(usage)?);
            }
        }
        let mut tally = Tally::default();
        for (user, queue, sum) in sums.iter().flatten().filter(|(_, _, sum)| sum.apps > 0) {
            tally.add(user, queue, sum);
        }
        Ok(tally)
    }

    /// The first pack to keep, if at most `most` may go.
    pub fn first_to_keep(&self, since_ms: u64, max_bytes: u64, most: usize) -> Result<u64> {
        let IndexState { mut first, mut bytes, .. } = self.state()?;
        let last = first.saturating_add(most as u64);
        // A lost pack has no age or size, and may come back. It goes only with a later one.
        let mut lost = 0;
        for pack in self.0.open_table(PACKS)?.iter()? {
            let pack: IndexedPack = decode(pack?.1.value())?;
            if pack.lost {
                lost += 1;
            } else if (pack.sealed_ms >= since_ms && bytes <= max_bytes) || first >= last {
                break;
            } else {
                (first, bytes, lost) = (first + lost + 1, bytes - pack.bytes, 0);
            }
        }
        Ok(first)
    }

    /// By number, with a value for those in `scope`.
    fn accounts<T>(
        &self,
        scope: &Scope,
        value: impl Fn(&str, &str) -> T,
    ) -> Result<Vec<Option<T>>> {
        let table = self.0.open_table(ACCOUNTS)?;
        let mut accounts = Vec::from_iter((0..table.len()?).map(|_| None));
        for account in table.iter()? {
            let (names, number) = account?;
            let (user, queue) = names.value();
            if let Some(place) = accounts.get_mut(number.value() as usize) {
                *place = scope.has_account(user, queue).then(|| value(user, queue));
            }
        }
        Ok(accounts)
    }
}

fn summary(app: &IndexedApp) -> Result<&AppStatus> {
    let summary = app.entry.as_ref().and_then(|entry| entry.summary.as_ref());
    summary.ok_or_else(|| io::Error::other("an app has no summary").into())
}

fn get<M: Message + Default>(
    table: &impl ReadableTable<u64, Bytes>,
    key: u64,
) -> Result<Option<M>> {
    table.get(key)?.map(|value| decode(value.value())).transpose()
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| io::Error::from(error).into())
}
