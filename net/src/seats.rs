//! Counting what each caller holds at once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use crate::lock;

#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<HashMap<String, usize>>>);

/// Dropping it gives it back.
pub struct Seat {
    seats: Seats,
    holder: String,
}

impl Seats {
    /// `None` if the holder has `limit` already.
    pub fn take(&self, holder: String, limit: usize) -> Option<Seat> {
        let mut taken = lock(&self.0);
        if taken.get(&holder).copied().unwrap_or(0) >= limit {
            return None;
        }
        *taken.entry(holder.clone()).or_default() += 1;
        Some(Seat { seats: self.clone(), holder })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = lock(&self.seats.0);
        match taken.get_mut(&self.holder) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(taken.remove(&self.holder)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holder_has_their_own_limit_and_leaves_no_trace() {
        let seats = Seats::default();
        let take = |holder: &str| seats.take(holder.into(), 2);
        let mut held = vec![take("a").unwrap(), take("b").unwrap(), take("a").unwrap()];
        assert!(take("a").is_none() && take("b").is_some());
        held.pop();
        assert!(take("a").is_some());
        held.clear();
        assert!(lock(&seats.0).is_empty());
    }
}
