//! The NodeManager.
