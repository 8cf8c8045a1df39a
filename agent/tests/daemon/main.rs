//! The whole NodeManager, over real TLS and a real Unix socket, between a ResourceManager and a
//! launcher that the tests play.

mod files;
mod logs;
mod manager;
mod peers;
mod site;
mod streams;
