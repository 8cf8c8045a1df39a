//! The policies. Each is only an order: placement, limits, reclaim and preemption all follow it.

use clew_proto::AppId;

/// Says who goes first among the queues of one parent, and among the apps of one queue.
///
/// Room goes to the lowest rank that can use it, and a grant is taken back when its holder would
/// rank behind someone who waits even without it. So a rank must not fall as `share` rises, and
/// must depend on nothing but its argument. Queues below their guarantee go ahead of every rank.
pub trait Policy: Send {
    fn name(&self) -> &str;
    fn rank_queue(&self, queue: &QueueView) -> Rank;
    fn rank_app(&self, app: &AppView) -> Rank;

    /// The proportion in which queues divide what is not guaranteed. It only serves to show each
    /// queue's share.
    fn proportion(&self, queue: &QueueView) -> f64 {
        queue.weight
    }
}

#[derive(Clone, Copy, Debug)]
pub struct QueueView {
    /// The largest fraction that it holds of any of the cluster's resources.
    pub share: f64,
    pub weight: f64,
    /// Its guarantee, measured as `share` is. 0 if it has none.
    pub guarantee: f64,
    /// The rank of the first in line inside it.
    pub first: Rank,
}

#[derive(Clone, Copy, Debug)]
pub struct AppView {
    pub id: AppId,
    pub priority: i32,
    /// The largest fraction that it holds of any of the cluster's resources.
    pub share: f64,
}

/// A place in line; the lower goes first. Among equals the older app does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub(crate) u64);

impl Rank {
    /// The higher priority first, then the lower score, which must not be negative.
    pub fn by_score(priority: i32, score: f64) -> Self {
        Self::by_number(priority, 0).with_score(score)
    }

    /// The higher priority first, then the lower number.
    pub fn by_number(priority: i32, number: u32) -> Self {
        // Tier 0 is kept for queues below their guarantee.
        let tier = i32::MAX.abs_diff(priority).max(1);
        Self(u64::from(tier) << 32 | u64::from(number))
    }

    pub(crate) fn below_guarantee(fraction: f64) -> Self {
        Self(0).with_score(fraction)
    }

    /// Floats that are not negative sort as their bits do. Single precision makes scores that
    /// differ only by rounding equal, so that nothing is taken back over them.
    pub(crate) fn with_score(self, score: f64) -> Self {
        Self(self.0 >> 32 << 32 | u64::from((score as f32).to_bits()))
    }
}

/// Dominant resource fairness, by weight among queues and evenly among apps.
#[derive(Clone, Copy, Debug)]
pub struct Fair;

impl Policy for Fair {
    fn name(&self) -> &str {
        "fair"
    }

    fn rank_queue(&self, queue: &QueueView) -> Rank {
        Rank::by_score(0, queue.share / queue.weight)
    }

    fn rank_app(&self, app: &AppView) -> Rank {
        Rank::by_score(app.priority, app.share)
    }
}

/// Queues borrow in proportion to their guarantees, and serve their apps in order.
#[derive(Clone, Copy, Debug)]
pub struct Capacity;

impl Capacity {
    /// A queue with no guarantee borrows as one with this would, so that it does not starve.
    const TOKEN_GUARANTEE: f64 = 0.01;
}

impl Policy for Capacity {
    fn name(&self) -> &str {
        "capacity"
    }

    fn rank_queue(&self, queue: &QueueView) -> Rank {
        Rank::by_score(0, queue.share / self.proportion(queue))
    }

    fn rank_app(&self, app: &AppView) -> Rank {
        Fifo.rank_app(app)
    }

    fn proportion(&self, queue: &QueueView) -> f64 {
        queue.weight * if queue.guarantee > 0.0 { queue.guarantee } else { Self::TOKEN_GUARANTEE }
    }
}

/// By priority and then by age, across all queues.
#[derive(Clone, Copy, Debug)]
pub struct Fifo;

impl Policy for Fifo {
    fn name(&self) -> &str {
        "fifo"
    }

    fn rank_queue(&self, queue: &QueueView) -> Rank {
        queue.first
    }

    fn rank_app(&self, app: &AppView) -> Rank {
        Rank::by_number(app.priority, app.id.0 as u32)
    }

    /// No queue is due anything but what it holds.
    fn proportion(&self, queue: &QueueView) -> f64 {
        queue.share.max(1e-9)
    }
}
