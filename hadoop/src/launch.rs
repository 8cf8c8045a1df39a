//! A launch context as a native command, and back.
//!
//! It holds tokens, so it travels in the environment, which other users cannot see.

use std::env;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use clew_proto::{
    limits::{Invalid, require, require_size},
    v1::Command,
};
use prost::Message;

use crate::{container::SUBCOMMAND, node::SHUFFLE, wire::Launch};

/// Followed by a number, as the kernel passes no variable of more than 128 KiB.
pub const VARIABLE: &str = "CLEW_HADOOP_";
const PIECE_BYTES: usize = 48 << 10;
/// The largest launch that, in base64, still fits in a command.
const LAUNCH_BYTES: usize = 188 << 10;

pub fn command(launch: &Launch) -> Result<Command, Invalid> {
    let context = launch.context.as_ref().filter(|context| !context.commands.is_empty());
    let context = context.ok_or_else(|| Invalid("the launch context has no command".into()))?;
    for service in context.service_data.keys() {
        require(service == SHUFFLE, || format!("clew's nodes have no service {service:?}"))?;
    }
    require_size("the launch context", launch.encoded_len(), LAUNCH_BYTES)?;
    let entry = |(n, piece)| format!("{VARIABLE}{n}={}", BASE64_STANDARD.encode(piece)).into();
    Ok(Command {
        argv: vec![SUBCOMMAND.into()],
        builtin: true,
        env: launch.encode_to_vec().chunks(PIECE_BYTES).enumerate().map(entry).collect(),
        app_dir: true,
        ..Command::default()
    })
}

pub fn from_env() -> Result<Launch> {
    let text: String = (0..).map_while(|n| env::var(format!("{VARIABLE}{n}")).ok()).collect();
    Ok(Launch::decode(BASE64_STANDARD.decode(text)?.as_slice())?)
}

#[test]
fn the_largest_launch_is_a_valid_command() {
    let of = |bytes| {
        let commands = vec!["x".repeat(bytes)];
        let context = Some(crate::wire::LaunchContext { commands, ..Default::default() });
        command(&Launch { context, ..Launch::default() })
    };
    assert_eq!(of(LAUNCH_BYTES - 8).unwrap().check(), Ok(()));
    assert!(of(LAUNCH_BYTES).unwrap_err().0.contains("the limit is 188 KiB"));
}
