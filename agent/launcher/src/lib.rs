//! The privileged parent of every container.
