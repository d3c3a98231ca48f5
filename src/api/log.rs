//! The events of the audit log. Each is one line, and the order of the fields here is their order in the file.
//!
//! The same types read the log back. It may hold lines of dsh-safe-workflow 0.1.0, which have fewer fields, so what a
//! reader can do without has a default.

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    AuditHead, Author, CheckpointKind, ClaimHost, ContractId, Decision, Mode, Outcome, Question, QuestionId, Reclaimed,
    Role, SessionEvent, Topic, Verification,
};
use crate::settings::Overrides;
use crate::text::JsonPath;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub enum LogEvent {
    #[serde(rename = "guard/start")]
    GuardStart {
        mode: Mode,
        agent: Option<String>,
        /// Labels and values, for a person.
        #[serde(default, deserialize_with = "unless_shortened")]
        rules: Vec<(String, String)>,
    },
    #[serde(rename = "guard/stop")]
    GuardStop {
        /// How many paths changed during the run.
        changed: usize,
        /// If others worked beside it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        run: Option<super::RunId>,
    },
    /// The DSH plugin connected.
    Host {
        pid: u32,
        process: String,
        settings: ClaimHost,
    },
    #[serde(rename = "contract/start")]
    ContractStart {
        id: ContractId,
        #[serde(default)]
        title: String,
        #[serde(default)]
        by: Actor,
        /// Absent if the contract was [found](Actor::Found).
        #[serde(flatten)]
        terms: Option<ContractTerms>,
    },
    #[serde(rename = "contract/amend")]
    ContractAmend(LoggedAmendment),
    #[serde(rename = "contract/close")]
    ContractClose {
        id: ContractId,
        outcome: Option<Outcome>,
        #[serde(default)]
        by: Actor,
        #[serde(default)]
        checkpoint_id: String,
    },
    /// The operator lifted the rules of a task that the agent had closed.
    #[serde(rename = "contract/lift")]
    ContractLift {
        id: Option<ContractId>,
        by: Actor,
    },
    /// A harness reported a tool call.
    Tool {
        tool: String,
        #[serde(default)]
        decision: ToolDecision,
        call_id: Option<String>,
        command: Option<String>,
        #[serde(default, deserialize_with = "list")]
        paths: Vec<String>,
        /// Why it was refused.
        reason: Option<String>,
    },
    Change(LoggedChange),
    /// A change went to a shadow, and not to the real file.
    Held(LoggedChange),
    Denied(DeniedCount),
    Question(Box<Question>),
    Answer(LoggedAnswer),
    Checkpoint {
        id: String,
        #[serde(default)]
        label: String,
        #[serde(rename = "type")]
        kind: Option<CheckpointKind>,
        #[serde(default, deserialize_with = "list")]
        paths: Vec<String>,
    },
    Restore(LoggedRestore),
    Verification {
        #[serde(flatten)]
        result: Verification,
        #[serde(default)]
        by: Actor,
    },
    #[serde(rename = "verification/cancelled")]
    VerificationCancelled {
        command: String,
        by: Actor,
    },
    /// Abandoned staging files moved into history.
    Leftovers {
        checkpoint_id: String,
        paths: Vec<String>,
    },
    /// History was dropped on request.
    Gc(Reclaimed),
    /// History was dropped at the size limit.
    Reclaim {
        #[serde(flatten)]
        reclaimed: Reclaimed,
        /// How to keep more.
        fix: String,
    },
    #[serde(rename = "session/event")]
    Session(SessionEvent),
    /// The line before this one was left unfinished, after so many bytes.
    #[serde(rename = "audit/torn")]
    AuditTorn {
        bytes: usize,
    },
    /// So many lines were dropped while the disk was full.
    #[serde(rename = "audit/lost")]
    AuditLost {
        count: u64,
    },
    /// The log did not hold the head that history had noted.
    #[serde(rename = "audit/broken")]
    AuditBroken {
        expected: AuditHead,
    },
    /// The first line of a log whose first `bytes` are gone, to the size limit or a repair.
    #[serde(rename = "audit/continued")]
    AuditContinued {
        bytes: u64,
    },
    /// `fsck --repair` gave the lines before this one a new chain, so nothing vouches for them as they were written.
    #[serde(rename = "audit/repaired")]
    AuditRepaired {
        problems: Vec<String>,
        /// How many lines it left out.
        unreadable: usize,
    },
}

/// Who caused an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Actor {
    Operator,
    Agent,
    Host,
    /// A question ended unanswered, or the line does not say.
    #[default]
    Nobody,
    /// The contract was already in the workspace when the guard started.
    Found,
    /// The guard finished a restore after a crash.
    Recovery,
}

impl From<Role> for Actor {
    fn from(role: Role) -> Self {
        match role {
            Role::Operator => Self::Operator,
            Role::Agent => Self::Agent,
            Role::Host => Self::Host,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContractTerms {
    pub author: Author,
    pub goal: String,
    pub allowed_paths: Vec<String>,
    pub forbidden_paths: Vec<String>,
    pub require_approval_for: Vec<String>,
    pub checks: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LoggedAmendment {
    /// The open contract's, if there is one.
    pub id: Option<ContractId>,
    pub by: Actor,
    pub reason: Option<String>,
    #[serde(deserialize_with = "list")]
    pub allowed_paths: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub readable_paths: Vec<String>,
    #[serde(deserialize_with = "list")]
    pub checks: Vec<String>,
    /// All of the operator's flags, if they say more than the three lists above.
    #[serde(deserialize_with = "unless_shortened")]
    pub rules: Option<Box<Overrides>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolDecision {
    #[default]
    Allow,
    /// The harness puts the question itself.
    Ask,
    Deny,
}

/// A path changed for the first time since the latest checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedChange {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    /// The new name, after a rename or a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(default)]
    pub pid: u32,
    #[serde(default)]
    pub process: String,
    /// Only among runs side by side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
}

/// An access was refused. A request on the socket has `.` as its path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Denied {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    #[serde(default)]
    pub rule: String,
    #[serde(default)]
    pub pid: u32,
    #[serde(default)]
    pub process: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lift: Option<super::Lift>,
    /// Only among runs side by side.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
}

impl From<super::Refusal> for Denied {
    fn from(super::Refusal { path, op, rule, pid, process, lift, .. }: super::Refusal) -> Self {
        Self { path, op, rule, pid, process, lift, run: None }
    }
}

/// One refusal, or several of which `latest` is the last. The log does the counting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeniedCount {
    #[serde(flatten)]
    pub latest: Denied,
    /// Absent when a refusal is first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// Whether the refusals may differ in more than their pid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub various: bool,
}

impl From<Denied> for LogEvent {
    fn from(latest: Denied) -> Self {
        Self::Denied(DeniedCount { latest, count: None, various: false })
    }
}

/// A question ended, answered or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedAnswer {
    pub id: QuestionId,
    pub topic: Topic,
    pub summary: String,
    pub approved: bool,
    pub verdict: Decision,
    pub scope: AnswerScope,
    pub by: Actor,
    /// What the answer covers for the rest of the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    #[serde(flatten)]
    pub answerer: Option<Answerer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AnswerScope {
    Once,
    Task,
}

/// The process that sent an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answerer {
    pub uid: u32,
    pub pid: u32,
    pub process: String,
}

/// A restore ended. One that failed has only `id`, `by` and `error`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LoggedRestore {
    /// The checkpoint. Null if recovery failed before it knew which.
    pub id: Option<String>,
    /// What a revert took out: ids of steps and runs, or `hunks`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverted: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo_checkpoint_id: Option<String>,
    pub by: Actor,
    /// How many paths it changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changed: Option<usize>,
    /// The first of them.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "unless_shortened")]
    pub paths: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// In a line that was too long, each long value was replaced by the start of its JSON text.
#[derive(Deserialize)]
#[serde(untagged)]
enum MaybeShortened<T> {
    Whole(T),
    Start(String),
}

/// Reads a shortened list as a list of one entry, so that its start can still be shown.
fn list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match MaybeShortened::deserialize(deserializer)? {
        MaybeShortened::Whole(list) => list,
        MaybeShortened::Start(text) => vec![text],
    })
}

fn unless_shortened<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(match MaybeShortened::deserialize(deserializer)? {
        MaybeShortened::Whole(value) => value,
        MaybeShortened::Start(_) => T::default(),
    })
}
