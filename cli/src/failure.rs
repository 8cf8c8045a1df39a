//! How a command says that it failed: what, why, and what to do.

use std::io;

use clew_client::Error;
use nix::sys::signal::Signal;

use crate::{Code, view};

/// clew failed, and not the user's program.
pub const OWN_FAULT: Code = 125;

/// Prints the error, and gives the code to exit with.
pub fn report(error: &anyhow::Error, code: Code) -> Code {
    // The reader has what it wanted, as with `| head`.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return 128 + Signal::SIGPIPE as Code;
    }
    let mut text = format!("error: {error}\n");
    text.extend(error.chain().skip(1).map(|cause| format!("  cause: {cause}\n")));
    text.extend(help(error).map(|help| format!("  help: {help}\n")));
    view::to_stderr(&text);
    code
}

fn help(error: &anyhow::Error) -> Option<&'static str> {
    match error.downcast_ref()? {
        Error::NoCluster => {
            Some("set CLEW_CONFIG to a cluster's client.toml, or try `clew run --local`")
        }
        Error::Unreachable(_) => {
            Some("check that clew's daemons and their store run, and that CLEW_CONFIG names them")
        }
        _ => None,
    }
}
