//! App ids that users have asked for ahead of their submissions.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use clew_proto::AppId;
use tonic::Status;

use super::{
    CallId, Caller, Cluster, check,
    journal::{Dirty, Then},
};
use crate::records::ReservationRecord;

const LIFE: Duration = Duration::from_hours(24);
/// A further one replaces the user's oldest.
const PER_USER: usize = 1000;

#[derive(Default)]
pub struct Reservations {
    records: BTreeMap<AppId, ReservationRecord>,
    of_user: HashMap<String, BTreeSet<AppId>>,
}

impl Reservations {
    pub fn get(&self, id: AppId) -> Option<&ReservationRecord> {
        self.records.get(&id)
    }

    pub fn insert(&mut self, id: AppId, record: ReservationRecord) {
        self.of_user.entry(record.user.clone()).or_default().insert(id);
        self.records.insert(id, record);
    }

    /// One that must make way for a new one of `user`.
    fn surplus(&self, user: &str, now_ms: u64) -> Option<AppId> {
        let (&oldest, record) = self.records.first_key_value()?;
        if record.reserved_ms + (LIFE.as_millis() as u64) < now_ms {
            return Some(oldest);
        }
        self.of_user.get(user).filter(|own| own.len() >= PER_USER)?.first().copied()
    }
}

impl Cluster {
    pub(super) fn reserve(&mut self, call: CallId, caller: &Caller) -> Result<(), Status> {
        check::name("the user's name", &caller.name)?;
        self.check_room_for_an_app(&caller.name)?;
        while let Some(old) = self.reservations.surplus(&caller.name, self.now.unix_ms) {
            self.end_reservation(old);
        }
        self.last_app.0 += 1;
        let record = ReservationRecord { user: caller.name.clone(), reserved_ms: self.now.unix_ms };
        self.reservations.insert(self.last_app, record);
        self.journal.mark(Dirty::Cluster);
        self.journal.store(Dirty::Reservation(self.last_app), Then::Reserve(call, self.last_app));
        Ok(())
    }

    /// The id for a submission that names `wanted`.
    pub(super) fn id_for(&self, user: &str, wanted: u64) -> Result<AppId, Status> {
        let id = AppId(wanted);
        match self.reservations.get(id) {
            _ if wanted == 0 => Ok(AppId(self.last_app.0 + 1)),
            Some(kept) if kept.user == user && !self.apps.contains_key(&id) => Ok(id),
            _ => Err(Status::failed_precondition(format!("app {id} is not reserved for {user}"))),
        }
    }

    pub(super) fn end_reservation(&mut self, id: AppId) {
        let Reservations { records, of_user } = &mut self.reservations;
        let Some(ReservationRecord { user, .. }) = records.remove(&id) else { return };
        if of_user.get_mut(&user).is_some_and(|own| own.remove(&id) && own.is_empty()) {
            of_user.remove(&user);
        }
        self.journal.mark(Dirty::Reservation(id));
    }
}
