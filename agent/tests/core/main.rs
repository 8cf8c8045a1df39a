//! Stories told to the core on simulated time. The tests play the leader, the launcher and masters.

mod containers;
mod grants;
mod hold;
mod leader;
mod masters;
mod restart;
mod rig;
