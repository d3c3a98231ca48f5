//! Requests beyond the tool's actions: about the guard, its history and its questions.

use serde::{Deserialize, Serialize};

use super::{
    AuditHead, CheckState, Checkpoint, Contract, Difference, PathArgument, Question, QuestionId, Refusal, Role, Version,
};
use crate::rules::Rule;
use crate::settings::ApprovalMode;
use crate::text::JsonPath;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HelloReply {
    pub version: String,
    /// Lossy if it is not UTF-8.
    pub workspace: String,
    /// The sender's.
    pub role: Role,
    /// Null when no guard runs.
    pub mode: Option<Mode>,
    pub agent: Option<String>,
    /// The guard's, in its own namespace.
    pub pid: u32,
    pub state_dir_name: String,
    pub limits: Limits,
    pub banner: Banner,
    pub tool: Tool,
    /// How many requests the kernel has sent to the filesystem.
    pub fuse_requests: u64,
}

/// The operator's rules as they stand, and the open contract. Nothing in it is escaped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Banner {
    /// Labels and values, for a person.
    pub rules: Vec<(String, String)>,
    pub approval_mode: ApprovalMode,
    /// Null if the workspace has no store yet.
    #[serde(default)]
    pub store_dir: Option<String>,
    pub contract: Option<Contract>,
    /// The files in the workspace's root that cannot be read.
    pub forbidden_files: Vec<String>,
    /// Sentences about what the guard found as it started.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Run,
    Mount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Of one line.
    pub request_bytes: usize,
    /// Of objects and arrays in it.
    pub nesting: usize,
    /// In one list of patterns.
    pub patterns: usize,
    /// Given to one `restore` or `diff`.
    pub paths: usize,
    /// In one list of checks, acceptance texts or tools.
    pub list_items: usize,
    /// Of one title, goal, label, command or entry of a list.
    pub text_bytes: usize,
    /// Open at once, by agents.
    pub agent_connections: usize,
    /// Open at once, by the operator.
    pub operator_connections: usize,
    /// About files, waiting at once.
    pub questions: usize,
    /// Running at once.
    pub verifications: usize,
    /// For the rest of a line that has begun to arrive, and for a client to take what is sent to it.
    pub stall_seconds: u64,
}

pub const LIMITS: Limits = Limits {
    request_bytes: 1 << 20,
    nesting: 32,
    patterns: crate::settings::MAX_LIST,
    paths: 10_000,
    list_items: 100,
    text_bytes: 16 << 10,
    agent_connections: 64,
    operator_connections: 32,
    questions: 256,
    verifications: 8,
    stall_seconds: 10,
};

/// The `safe_workflow` tool, as a harness registers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON Schema of type `object`.
    pub parameters: serde_json::Value,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoints {
    /// `None` is all.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckpointsReply {
    /// Newest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The one that `start` names.
    pub start: Option<String>,
    /// Those of dsh-safe-workflow 0.1.0, newest first. Only the operator is told of them.
    pub legacy: Vec<Checkpoint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Versions {
    /// Empty is everything.
    pub paths: Vec<PathArgument>,
    /// `None` is all.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionsReply {
    /// The one that was replaced last comes first.
    pub versions: Vec<Version>,
    pub versions_omitted: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gc {
    pub all: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Fsck {
    /// First set aside what is damaged. It needs the store to itself, so a running guard refuses it.
    pub repair: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Allow {
    /// With none, the latest refusal is meant.
    pub paths: Vec<PathArgument>,
    /// That of a refusal which the person was shown, in place of the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lift: Option<super::Lift>,
    pub remember: bool,
    /// The paths are entries of the home directory that are to be private.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AllowReply {
    /// In words.
    pub opened: Vec<String>,
    /// The flags that do the same, quoted for a shell.
    pub flags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remembered_in: Option<String>,
    /// A contract was widened, which lasts as long as it does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_task: bool,
    /// What would lift the latest of the other refusals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<super::Lift>,
    /// If others work beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
}

/// A commit or a tag, to be signed with the person's key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sign {
    /// In base 64.
    pub object: String,
    /// The key that git asks for. It counts only if the person's settings name none.
    pub key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignReply {
    pub signature: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    pub path: PathArgument,
    /// What to take it for if nothing is there.
    #[serde(default)]
    pub is_dir: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Recorded,
    Scratch,
    Ask,
    Held,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(flatten)]
    pub path: JsonPath,
    pub read: bool,
    pub change: Permission,
    pub rule: Rule,
    /// A model may read this.
    pub reason: String,
    /// The flag or command that would change the verdict. It is never sent to an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_hint: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pending {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingReply {
    /// Oldest first, and then the held changes.
    pub questions: Vec<Question>,
}

/// From the operator or the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    /// `None`, with `approve` and `forTask`: every waiting question that has a `taskPattern`, else the latest such
    /// that was approved once.
    #[serde(default)]
    pub id: Option<QuestionId>,
    pub approve: bool,
    /// For the rest of the task: covers the question's `taskPattern`, or `pattern`.
    #[serde(default)]
    pub for_task: bool,
    /// A path pattern, for a question about a path. Implies `forTask`.
    #[serde(default)]
    pub pattern: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerReply {
    /// The question that was named, then the others that the answer covered.
    pub answered: Vec<Question>,
    /// What it covers for the rest of the task.
    pub pattern: Option<String>,
}

/// From the operator or the host. Events then arrive on this connection at any time, between and before results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Subscribe {
    /// The sender shows every question to a person, so none times out while it is connected.
    pub shows_questions: bool,
    /// Send [`Event::Activity`](super::Event::Activity) too.
    pub activity: bool,
}

/// From a subscriber that shows only some questions: this one is now before a person, or no longer is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Show {
    pub id: QuestionId,
    pub shown: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// `None` is the open contract, else the latest.
    pub contract_id: Option<String>,
}

/// A task's refusals and answers are in the audit log, from its `contract/start` line to its `contract/close`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportReply {
    /// Unabridged.
    pub contract: Contract,
    /// From its start to its end, or to now, with line counts. Null if history no longer reaches back that far.
    pub changes: Option<Vec<Difference>>,
    /// Those of its last run that were made while it was open.
    #[serde(default)]
    pub steps: Vec<super::Step>,
    /// Those of `changes` that can alter what a check tests.
    pub test_and_build_files: Vec<Difference>,
    /// As they stand, or as they stood at its end.
    pub checks: Vec<CheckState>,
    pub audit_head: AuditHead,
    /// The ids of the other contracts that the store keeps, oldest first.
    pub earlier_contracts: Vec<String>,
}

/// From the operator: flushes the audit log, and tells its head.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogHead {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogHeadReply {
    pub head: AuditHead,
    /// The head as the journal last noted it.
    pub journal: Option<AuditHead>,
}

/// From the operator: ends a guard that `mount` started. The result comes once it has unmounted and freed the store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stop {}

/// What happened during one run of the guard.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// Restoring this undoes the whole run, and all that others did meanwhile.
    pub checkpoint_id: String,
    /// If it worked beside others: its id, and the files that several of them changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<super::SharedPath>,
    /// All of its own, since that checkpoint.
    pub changes: Vec<Difference>,
    /// The changes that wait for a person, from this run or an earlier one.
    #[serde(default)]
    pub held: Vec<Question>,
    /// The latest distinct ones, oldest first.
    pub refusals: Vec<Refusal>,
    pub refusals_omitted: usize,
    /// Patterns for `--scratch` that would have let a tool through.
    pub scratch_suggestions: Vec<String>,
    /// Staging files that were left behind, and have been moved into history.
    pub leftovers: Vec<JsonPath>,
    /// The contract that is open, or that was closed during the run.
    pub contract: Option<Contract>,
    /// What went wrong while ending, and what the person should know, as lines for a terminal.
    pub warnings: Vec<String>,
}

/// A result with nothing to say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Done {}

/// The line that stands in place of a result.
#[derive(Serialize)]
pub struct ErrorReply {
    pub error: crate::error::Error,
}
