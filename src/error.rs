//! The one error type: a code for programs, a cause, and the fix.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// On the socket this is the value of `error`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// What to do about it. A model may read this, so it names no operator's command.
    pub hint: String,
    /// The fix for a person, with its command. It is never sent to an agent.
    #[serde(rename = "operatorHint", default, skip_serializing_if = "Option::is_none")]
    pub operator_hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The command line is wrong.
    Usage,
    InvalidJson,
    InvalidArgument,
    InvalidPattern,
    InvalidSettings,
    UnknownAction,
    UnknownCheckpoint,
    UnknownQuestion,
    LimitExceeded,
    NoGuard,
    AlreadyGuarded,
    NoContract,
    /// A rule, or the caller's role, forbids it.
    Denied,
    /// A person said no, or nobody answered.
    NotApproved,
    /// `close` lacks a fresh pass.
    Unverified,
    Conflict,
    NothingToRestore,
    Cancelled,
    StoreFull,
    StoreDamaged,
    StoreForeign,
    StoreTooNew,
    /// The machine lacks something.
    Unsupported,
    Io,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: hint.into(), operator_hint: None }
    }

    pub fn for_operator(self, hint: impl Into<String>) -> Self {
        Self { operator_hint: Some(hint.into()), ..self }
    }

    /// Without what only a person may be told.
    pub fn for_agent(self) -> Self {
        Self { operator_hint: None, ..self }
    }
}

/// What stands in JSON in place of a result.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub error: Error,
}

/// Says what was being done when a system call failed.
pub trait Context<T> {
    /// `doing` completes "cannot …".
    fn cannot<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn cannot<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        use std::io::ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        self.map_err(|cause| {
            let cause = cause.into();
            let (code, hint) = match cause.kind() {
                StorageFull | QuotaExceeded => (Code::StoreFull, "Free some space on that disk, then try again."),
                PermissionDenied | ReadOnlyFilesystem => (Code::Io, "Check its owner and permissions."),
                NotFound => (Code::Io, "Check that it exists."),
                _ => (Code::Io, "Remove the cause, then try again."),
            };
            Error::new(code, format!("cannot {}: {cause}", doing()), hint)
        })
    }
}
