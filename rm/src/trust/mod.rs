//! Who may call, and who belongs to the cluster.
//!
//! `book` holds the enrolled hosts and the issued tokens, and decides each change to them. The
//! leader's `registry` stores those changes beside the core's. Every call passes the `gate`.

mod access;
mod accounts;
mod book;
mod gate;
mod registry;
mod service;
mod web;

pub use self::{
    access::Access,
    book::{Book, new_token, sign_token},
    gate::{Gate, User, Visit},
    registry::{FOUNDING_FILE, Registry},
    service::TrustService,
    web::{WEB_SESSION, WebConfig},
};
