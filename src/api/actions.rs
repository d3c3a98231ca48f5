//! The actions of the `safe_workflow` tool, but for those about steps. Sent as an `op`, each is done in the sender's own role.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    CheckState, Checkpoint, Conflict, Contract, Decision, Difference, OnConflict, Question, QuestionId, Verification,
};
use crate::settings::Overrides;
use crate::text::JsonPath;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Start {
    pub title: String,
    pub goal: String,
    pub acceptance: Vec<String>,
    pub checks: Vec<String>,
    pub allowed_paths: Vec<String>,
    /// `None` takes the operator's.
    pub forbidden_paths: Option<Vec<String>>,
    pub require_approval_for: Vec<String>,
}

/// The result of `start`, `close` and `amend`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContractReply {
    /// Null only after the operator amended the rules with no contract open.
    pub contract: Option<Contract>,
    /// What the caller should know next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReply {
    /// The open contract, else the latest.
    pub contract: Option<Contract>,
    /// Whether a guard is running.
    pub guarded: bool,
    /// The checkpoint from which `changes` are counted: the one that `start` names.
    pub since: Option<String>,
    pub changes: Vec<Difference>,
    pub changes_omitted: usize,
    /// The latest, oldest first.
    pub refusals: Vec<Refusal>,
    pub refusals_omitted: usize,
    /// The operator's and the contract's.
    pub checks: Vec<CheckState>,
    /// What stands in the way of `close`. Empty if nothing does, or if no contract is open.
    pub blockers: Vec<String>,
    /// How many questions wait for a person.
    pub pending_questions: usize,
    /// The paths whose changes only the agent sees, until a person accepts them.
    #[serde(default)]
    pub held: Vec<JsonPath>,
    /// What the agent can do next, and how it asks for more.
    pub hint: String,
    /// For the operator: that history has had to go, and the fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Where history is kept. Null if the workspace has no store yet.
    #[serde(default)]
    pub store_dir: Option<String>,
    /// For the operator: how many requests the kernel has sent to the filesystem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<u64>,
    /// If it worked beside others: the run that all this is about, and the files that several of them changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<super::SharedPath>,
    /// For the operator: the runs that worked side by side, with that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<super::SideRun>,
}

/// Something that the guard did not let happen. Repeats are one entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    pub rule: String,
    pub pid: u32,
    pub process: String,
    pub count: u64,
    /// The latest time.
    pub at: Timestamp,
    /// What the agent can do about it.
    pub hint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_hint: Option<String>,
    /// It is never sent to an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lift: Option<Lift>,
}

/// What `allow` does about a refusal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lift {
    pub opening: Opening,
    /// Where a tool's temporary file was refused, this is the file that it was saving.
    #[serde(flatten)]
    pub path: JsonPath,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outside: bool,
}

impl Lift {
    pub fn of_outside(path: &std::path::Path) -> Self {
        Self { opening: Opening::Read, path: path.into(), is_outside: true }
    }

    pub fn of_private(entry: &std::path::Path) -> Self {
        Self { opening: Opening::Private, ..Self::of_outside(entry) }
    }

    /// For those that do other than let one path be read, or changed. Not yet escaped for a terminal.
    pub fn flag(&self) -> Option<String> {
        let path = crate::text::quoted(&self.path.path);
        match self.opening {
            Opening::Git => Some("--git commit".into()),
            Opening::Packages => Some("--packages install".into()),
            Opening::Private => Some(format!("--private {path}")),
            Opening::Unforbid if self.is_outside => Some(format!("--readable {path} --writable {path}")),
            Opening::Read | Opening::Change | Opening::Unforbid => None,
        }
    }
}

/// What it allows. Not yet escaped for a terminal.
impl std::fmt::Display for Lift {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.opening {
            Opening::Read => write!(f, "reading {}", self.path.path),
            Opening::Unforbid => write!(f, "reading and changing {}", self.path.path),
            Opening::Private => write!(f, "a private {} in place of yours", self.path.path),
            Opening::Change => write!(f, "changing {}", self.path.path),
            Opening::Git => f.write_str("commits"),
            Opening::Packages => f.write_str("installing packages"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opening {
    Read,
    Change,
    /// As `Change`, for a path that is forbidden.
    Unforbid,
    /// The agent gets its own entry of the home directory.
    Private,
    Git,
    Packages,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TakeCheckpoint {
    pub label: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointReply {
    pub checkpoint: Checkpoint,
}

/// Sends [`Event::Progress`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Restore {
    /// A checkpoint's id or `start`; for the operator also `undo` or `redo`.
    pub checkpoint_id: String,
    /// Empty is everything.
    pub paths: Vec<PathArgument>,
    pub dry_run: bool,
    /// The agent cannot `overwrite`.
    pub on_conflict: OnConflict,
}

/// A path as typed (relative to the workspace root, or absolute), or exact.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path")]
pub enum PathArgument {
    Typed(String),
    Exact(JsonPath),
}

impl From<&safe_workflow_fs::WsPath> for PathArgument {
    fn from(path: &safe_workflow_fs::WsPath) -> Self {
        Self::Exact(path.into())
    }
}

/// The lists are capped for the agent only.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreReply {
    pub checkpoint: Checkpoint,
    /// Null after a dry run.
    pub undo_checkpoint_id: Option<String>,
    pub dry_run: bool,
    /// From now to the checkpoint: `added` is what comes back.
    pub changes: Vec<Difference>,
    pub changes_omitted: usize,
    pub conflicts: Vec<Conflict>,
    pub conflicts_omitted: usize,
    /// The changed paths in which edits from outside were kept.
    pub merged: Vec<JsonPath>,
    pub notes: Vec<String>,
    /// Some steps were taken out, and what others did since stays.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_selective: bool,
}

/// Sends [`Event::Running`] and [`Event::Output`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Verify {
    /// `None` is every check.
    pub command: Option<String>,
    /// For each command. `None` or 0 is the default.
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifyReply {
    /// Of several: the first that failed, else the last.
    pub verification: Verification,
    /// All of them, when no command was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verifications: Vec<Verification>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Close {
    pub abandon: bool,
    /// The operator's only.
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Diff {
    /// From where: an id, or `start`, which is the default.
    pub checkpoint_id: Option<String>,
    /// `None` is now.
    pub to: Option<String>,
    pub paths: Vec<PathArgument>,
    /// `checkpointId` is a step, and only its own changes are wanted.
    pub only_step: bool,
    /// Leaves out what is folded.
    pub source: bool,
    /// Lines are counted, and no patch is sent.
    pub stat: bool,
    /// A long patch comes in `patch` events, so that the guard need not hold it. The result has its end.
    pub in_parts: bool,
}

/// The operator gets everything, in the form that `git apply` takes. The agent's is capped.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffReply {
    pub from: String,
    pub to: Option<String>,
    pub changes: Vec<Difference>,
    pub changes_omitted: usize,
    /// Lossy if it is not UTF-8.
    pub patch: String,
    /// In base64, for the operator, if `patch` is lossy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch_bytes: Option<String>,
    pub patch_truncated: bool,
}

impl DiffReply {
    pub fn exact_patch(&self) -> Vec<u8> {
        use base64::Engine;
        let exact = self.patch_bytes.as_ref().and_then(|text| base64::prelude::BASE64_STANDARD.decode(text).ok());
        exact.unwrap_or_else(|| self.patch.clone().into_bytes())
    }
}

/// Each list is added to what there is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Amend {
    /// For the open contract. The agent's cannot reach past the operator's rules; the operator's widens those too.
    pub allowed_paths: Vec<String>,
    /// Readable until the task or the guard ends.
    pub readable_paths: Vec<String>,
    pub checks: Vec<String>,
    pub reason: Option<String>,
    /// The operator's only: further flags for the running guard. Its `allow`, `readable` and `check` lists also count
    /// as the three above.
    pub rules: Option<Overrides>,
}

/// A line that comes before a result, or at any time on a subscribed connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Event {
    /// This request, or a process of its check, now waits for a person.
    Waiting {
        question: Box<Question>,
    },
    /// `verify` starts a command.
    Running {
        command: String,
    },
    /// What it wrote, not escaped.
    Output {
        text: String,
    },
    /// A part of a diff's patch, in base64.
    Patch {
        bytes: String,
    },
    /// `bisect` has run its command on the workspace as it was just before or after a step.
    Tried {
        moment: String,
        passed: bool,
    },
    Progress {
        done: usize,
        total: usize,
    },
    /// To subscribers: a question waits. Those that already wait are sent on subscribing. `text` is all of it, for a dialog.
    Question {
        question: Box<Question>,
        text: String,
    },
    /// To subscribers: it waits no more.
    Answered {
        id: QuestionId,
        verdict: Decision,
    },
    /// To subscribers that asked for it: `status`, the checkpoints or the log may differ now. At most eight a second.
    Activity,
}
