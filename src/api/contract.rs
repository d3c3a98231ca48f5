//! The task contract, as `contract.json` and every result hold it.
//!
//! The fields of dsh-safe-workflow 0.1.0 come first. Every later field has a default, so that its files still load.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Contract {
    pub id: ContractId,
    pub title: String,
    pub goal: String,
    /// Prose. It is never run, and never matched against commands.
    pub acceptance: Vec<String>,
    pub allowed_paths: Vec<String>,
    pub forbidden_paths: Vec<String>,
    pub require_approval_for: Vec<String>,
    pub status: ContractStatus,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The first is the start.
    pub checkpoints: Vec<String>,
    pub verifications: Vec<Verification>,

    /// The contract's own. The operator's settings may add others.
    pub checks: Vec<String>,
    /// Who wrote each of `checks`.
    pub check_authors: BTreeMap<String, Author>,
    pub author: Author,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<Ending>,
    #[serde(skip_serializing_if = "is_zero")]
    pub checkpoints_omitted: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub verifications_omitted: usize,
    /// The run that held it last, if that worked beside others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<super::RunId>,
}

/// `wf-` and the time, unless the contract came from elsewhere: then it can be any text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContractId(pub String);

impl std::ops::Deref for ContractId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// `passed` while it could close on fresh passes, and `failed` while a check has failed. It is open in all but `closed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ContractStatus {
    #[default]
    Active,
    Passed,
    Failed,
    Closed,
}

/// Who wrote a contract or a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Author {
    Operator,
    /// The agent wrote it, and a person said yes to it.
    AgentApproved,
    Agent,
    /// It was found in the workspace: left by the old plugin, or brought by a clone.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ending {
    pub outcome: Outcome,
    pub by: Role,
    /// The checkpoint that holds the files as the task left them.
    pub checkpoint_id: String,
    /// Each check as it stood then.
    pub checks: Vec<CheckState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Everything that had to pass had a fresh pass.
    Verified,
    /// It had neither checks nor acceptance criteria.
    Unverified,
    /// Given up, or replaced by another contract.
    Abandoned,
    /// The operator closed it without the evidence.
    Forced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Operator,
    Agent,
    Host,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Verification {
    pub command: String,
    /// 128 plus the signal if one ended it. Null if it was stopped at its time limit.
    pub exit_code: Option<i32>,
    /// The end of its standard output and error, interleaved.
    pub output: String,
    pub passed: bool,
    pub at: Timestamp,
    pub duration_ms: u64,
    pub timed_out: bool,
    /// Whether `output` lacks its beginning.
    pub output_truncated: bool,
    /// Whether the files are as it found them. A pass is kept up to date until its task ends.
    pub fresh: bool,
    /// If they are not: what changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<String>,
    /// Of a pass: the digest of the files that it found. Absent if they changed under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// What the guard refused it, or what to do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// It could write outside the workspace, because this machine offers no namespaces.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
}

/// Where one check stands on the files as they are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckState {
    pub command: String,
    pub author: Author,
    pub state: CheckStatus,
    /// Why a pass is stale.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When it last ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    NotRun,
    Running,
    Failed,
    /// It passed, and the files are not as it found them.
    Stale,
    /// It passed, and the files are as it found them.
    Fresh,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}
