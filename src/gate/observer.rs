//! What the gate tells the rest of the guard, and asks of it.

use std::fmt;

use safe_workflow_fs::{Stat, WsPath};
use safe_workflow_fuse::Caller;
use serde::{Deserialize, Serialize};

use crate::api::Reclaimed;
use crate::error::Error;
use crate::rules::Rule;
use crate::settings::Pattern;

/// Called on request threads, with no lock of the gate or of history held. It must not wait, nor touch the mount.
pub trait Observer: Send + Sync + 'static {
    fn refused(&self, caller: Caller, refusal: &Refusal);

    /// A recorded change was made. This is called for every write.
    fn changed(&self, caller: Caller, change: &Change<'_>);

    /// A file is being opened. This is called for every open.
    fn opened(&self, caller: Caller, path: &WsPath, stat: &Stat);

    /// The running check that the caller belongs to. Asked only when a read would be refused.
    fn check_of(&self, caller: Caller) -> Option<CheckRun>;

    /// Queues a question, and returns what withdraws it. `reply` may be called at once; dropping it is a no.
    fn ask(&self, caller: Caller, question: Question, reply: Reply) -> Withdraw;

    /// A change failed because history could not take it.
    fn store_failed(&self, caller: Caller, path: &WsPath, error: &Error);

    /// Old history went, to make room.
    fn reclaimed(&self, reclaimed: &Reclaimed);
}

pub type Reply = Box<dyn FnOnce(Answer) + Send>;
pub type Withdraw = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Read,
    Write,
    Truncate,
    /// Mode, owner, times or extended attributes.
    Setattr,
    Create,
    Mkdir,
    Symlink,
    Link,
    Unlink,
    Rmdir,
    Rename,
}

impl Op {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Truncate => "truncate",
            Self::Setattr => "setattr",
            Self::Create => "create",
            Self::Mkdir => "mkdir",
            Self::Symlink => "symlink",
            Self::Link => "link",
            Self::Unlink => "unlink",
            Self::Rmdir => "rmdir",
            Self::Rename => "rename",
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The path that the rule is about: of a directory's rename, it may be something that the directory holds.
    pub path: WsPath,
    pub op: Op,
    pub rule: Rule,
}

#[derive(Debug)]
pub struct Change<'a> {
    pub op: Op,
    pub path: &'a WsPath,
    /// Where it was renamed from, if that is recorded too and is no staging file.
    pub from: Option<&'a WsPath>,
    /// Whether it is the first change to this path since the latest checkpoint.
    pub is_news: bool,
    /// Only a staging file changed, which leaves evidence fresh.
    pub is_staging: bool,
}

/// One run of one check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckRun {
    pub id: u64,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub path: WsPath,
    /// The other end of a rename or link, if that needs the answer too.
    pub to: Option<WsPath>,
    pub op: Op,
    pub rule: Rule,
    /// The command of the check that wants to read a forbidden file. Any yes then lasts for the task, for that check.
    pub check: Option<String>,
    /// The pattern to offer for an answer that lasts for the task.
    pub pattern: String,
    /// Whether the caller waits. If not, it has been refused, and a yes lets its retry pass.
    pub is_waiting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    No,
    Once,
    /// This operation, and for the rest of the task all that the pattern covers.
    Task(Pattern),
}
