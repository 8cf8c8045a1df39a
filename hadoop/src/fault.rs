//! A refusal, as the Java exception that makes a client do the right thing.

use clew_proto::limits::Invalid;
use tonic::{Code, Status};

use crate::wire::{Exception, response_header::Detail};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub class: String,
    pub message: String,
    pub detail: Detail,
}

impl Fault {
    /// `class` is below `org.apache.hadoop`.
    fn new(class: &str, message: impl Into<String>) -> Self {
        let class = format!("org.apache.hadoop.{class}");
        Self { class, message: message.into(), detail: Detail::Application }
    }

    /// One of YARN's own. Clients retry none of these, as they would an `IOException`.
    pub fn yarn(class: &str, message: impl Into<String>) -> Self {
        Self::new(&format!("yarn.exceptions.{class}Exception"), message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::yarn("Yarn", message)
    }

    pub fn unsupported(what: &str) -> Self {
        Self::refused(format!("clew does not support {what}"))
    }

    pub fn no_app(message: impl Into<String>) -> Self {
        Self::yarn("ApplicationNotFound", message)
    }

    /// The master registers again, and repeats all that it wants.
    pub fn unregistered() -> Self {
        Self::yarn("ApplicationMasterNotRegistered", "the master has no session here")
    }

    /// The client tries again, at the next ResourceManager if it has several.
    pub fn standby(message: impl Into<String>) -> Self {
        Self::new("ipc.StandbyException", message)
    }

    /// The client tries the same server again.
    pub fn not_ready(message: impl Into<String>) -> Self {
        Self::new("ipc.RetriableException", message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new("security.AccessControlException", message)
    }

    /// It ends the connection.
    pub fn bad_token(message: impl Into<String>) -> Self {
        let fault = Self::new("security.token.SecretManager$InvalidToken", message);
        Self { detail: Detail::Unauthorized, ..fault }
    }

    /// The client has broken the protocol.
    pub fn garbled(message: impl Into<String>) -> Self {
        Self { detail: Detail::BadHeader, ..Self::new("ipc.RpcServerException", message) }
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        match status.code() {
            _ if clew_net::is_transient(&status) => Self::standby(clew_net::describe(&status)),
            Code::Unauthenticated => Self::bad_token(status.message()),
            _ => Self::refused(status.message()),
        }
    }
}

impl From<clew_client::Error> for Fault {
    fn from(error: clew_client::Error) -> Self {
        match error {
            clew_client::Error::Refused(status) => status.into(),
            clew_client::Error::Unreachable(why) => Self::standby(why),
            other => Self::refused(other.to_string()),
        }
    }
}

impl From<Invalid> for Fault {
    fn from(invalid: Invalid) -> Self {
        Self::refused(invalid.0)
    }
}

impl From<prost::DecodeError> for Fault {
    fn from(error: prost::DecodeError) -> Self {
        Self::garbled(error.to_string())
    }
}

impl From<Fault> for Exception {
    fn from(fault: Fault) -> Self {
        Self { message: fault.message, class: fault.class }
    }
}
