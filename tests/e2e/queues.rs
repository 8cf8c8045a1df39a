//! Queues, with real processes.
