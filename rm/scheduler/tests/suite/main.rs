//! Every policy, driven through the `Scheduler` trait by a model cluster on simulated time.

mod admission;
mod file;
mod gates;
mod model;
mod placement;
mod policies;
mod preemption;
mod properties;
mod reservations;
mod sharing;
mod work;
