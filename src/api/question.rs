//! What a person is asked, and what came of it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::JsonPath;

/// Counts up in each run of the guard, from 1 or from after those of the held changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct QuestionId(pub u64);

impl fmt::Display for QuestionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for QuestionId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse().map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    /// A gated tool call.
    Tool,
    Verify,
    Restore,
    Start,
    Amend,
    Abandon,
    /// A change to one of `askPaths`.
    Path,
    /// A check's read of a forbidden file.
    Read,
    /// A held change. It waits in the store, for as long as it takes.
    Held,
}

/// `summary` and `details` are escaped, and can be shown as they are. The other texts are as the agent gave them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub id: QuestionId,
    pub topic: Topic,
    /// The tool, the action or the file operation.
    pub op: String,
    /// One line that says what a yes allows.
    pub summary: String,
    /// Further lines: the whole command, the old scope beside the new, the files of a restore, a change.
    pub details: Vec<String>,
    #[serde(flatten)]
    pub path: Option<JsonPath>,
    /// The other end of a rename or link, if the answer is for that too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<JsonPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Of a `verify`: each command that a yes lets run. `command` has them all, one a line.
    #[serde(skip)]
    pub commands: Vec<String>,
    /// Of the change that the last lines of `details` show: how many they are, and what tells it from another change.
    #[serde(skip)]
    pub change: Option<(usize, [u8; 32])>,
    pub pid: u32,
    pub process: String,
    /// Only among runs side by side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
    /// Why a person is needed: for a question about a file, the path rule.
    pub rule: String,
    /// What an answer for the task covers unless it names a pattern: a path pattern, a tool or a command.
    /// Absent if the question can only be answered once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_pattern: Option<String>,
    /// The host's id of the tool call that asks, if one does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<String>,
    /// The operation has failed already, and a yes lets its retry pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    pub asked_at: Timestamp,
    /// Absent while someone is being shown the question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

/// How a question ended. Everything but `approved` is a no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Approved,
    Denied,
    TimedOut,
    /// Whoever asked went away.
    Interrupted,
    GuardExited,
    /// Its task was closed, or another was started.
    TaskEnded,
}
