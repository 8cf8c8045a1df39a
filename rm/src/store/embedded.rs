//! The store of a lone ResourceManager: a redb file. Whoever holds the file's lock leads.

use std::{
    fs::{File, OpenOptions},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};

use super::{Offers, StoreError, Term};
use crate::records::{Change, Records};

const TABLE: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
/// Records are read once, at the start, so the cache need only hold the paths that writes take.
const CACHE_BYTES: usize = 2 << 20;

pub struct Embedded {
    dir: PathBuf,
    path: PathBuf,
    /// redb must be opened again after a failed write.
    database: Option<Database>,
}

impl Embedded {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), path: dir.join("store.redb"), database: None }
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    pub fn serve(mut self, offers: &Offers) {
        while !offers.is_closed() {
            let mut records = Records::default();
            if let Err(error) = self.read(|key, value| records.apply(key, Some(value))) {
                let _ = offers.blocking_send(Err(error));
                return;
            }
            let (term, mut jobs) = Term::new(records);
            // A term that nobody takes ends at once.
            drop(offers.blocking_send(Ok(term)));
            while let Some(job) = jobs.blocking_recv() {
                let _ = job.done.send(self.write(&job.changes));
            }
        }
    }

    pub fn read(&mut self, mut visit: impl FnMut(&str, &[u8])) -> Result<(), StoreError> {
        self.using("read", |database| {
            let table = match database.begin_read()?.open_table(TABLE) {
                Err(TableError::TableDoesNotExist(_)) => return Ok(()),
                table => table?,
            };
            for entry in table.iter()? {
                let (key, value) = entry?;
                visit(key.value(), value.value());
            }
            Ok(())
        })
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        self.using("write", |database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(TABLE)?;
            for write in changes.iter().flatten() {
                match &write.value {
                    Some(value) => table.insert(write.key.as_str(), value.as_slice())?,
                    None => table.remove(write.key.as_str())?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        })
    }

    fn using(
        &mut self,
        verb: &str,
        work: impl FnOnce(&Database) -> Result<(), redb::Error>,
    ) -> Result<(), StoreError> {
        let database = self.database.take().map_or_else(|| self.open(), Ok);
        match database.and_then(|database| work(&database).map(|()| database)) {
            Ok(database) => {
                self.database = Some(database);
                Ok(())
            }
            Err(redb::Error::DatabaseAlreadyOpen) => Err(StoreError(format!(
                "a ResourceManager is using {}; stop it first",
                self.path.display()
            ))),
            Err(error) => {
                Err(StoreError(format!("cannot {verb} {}: {error}", self.path.display())))
            }
        }
    }

    fn open(&self) -> Result<Database, redb::Error> {
        if !self.exists() {
            // Submissions hold users' environments. A new file is durable only with its directory.
            crate::create_private_dir(&self.dir)?;
            OpenOptions::new().append(true).create(true).mode(0o600).open(&self.path)?;
            File::open(&self.dir)?.sync_all()?;
        }
        Ok(Database::builder().set_cache_size(CACHE_BYTES).create(&self.path)?)
    }
}
