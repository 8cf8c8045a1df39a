//! Who may do what, on clusters that `clew init` and `clew join` made under scratch directories.

mod cluster;
mod enrolment;
mod every_rpc;
mod kept;
mod limits;
mod tokens;
mod users;
