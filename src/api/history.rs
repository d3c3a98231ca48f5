//! What history answers: checkpoints, differences, conflicts, and the results of upkeep.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::JsonPath;

/// The journal stores this by position: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckpointKind {
    /// A guard started.
    Run,
    /// A contract started.
    Contract,
    /// Someone asked for it.
    Manual,
    /// Taken before a tool call. These are the first to be merged away.
    Auto,
    BeforeRestore,
    AfterRestore,
    /// The person gave the agent a prompt.
    Prompt,
}

/// The end of the audit log at some moment. The journal stores its fields by position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditHead {
    /// The log's length in bytes.
    pub length: u64,
    /// In hexadecimal.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub id: String,
    pub label: String,
    pub created_at: Timestamp,
    pub kind: CheckpointKind,
    /// What changed since the checkpoint before it; in a restore's result, what the restore changed. Capped.
    pub entries: Vec<ChangedPath>,
    /// How many more there are.
    pub entries_omitted: usize,
}

/// Checkpoints are numbered in the order in which they were taken.
pub fn checkpoint_number(id: &str) -> Option<u64> {
    id.strip_prefix("cp-")?.parse().ok()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPath {
    #[serde(flatten)]
    pub path: JsonPath,
    pub exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// How one path differs between two moments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    #[serde(flatten)]
    pub path: JsonPath,
    pub status: ChangeKind,
    /// `file`, `directory`, `symlink`, `fifo`, `socket` or `device`.
    #[serde(rename = "type")]
    pub kind: Cow<'static, str>,
    /// Line counts, for text whose content was compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub insertions: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletions: Option<usize>,
    /// Why the patch lacks this path's content, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
    /// What it is shown as a part of, if it is nothing that a person reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folded: Option<Fold>,
}

impl Difference {
    pub fn new(path: JsonPath, status: ChangeKind, kind: &'static str) -> Self {
        Self { path, status, kind: kind.into(), insertions: None, deletions: None, withheld: None, folded: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    /// Its objects, refs, index and logs, but not its settings or hooks.
    Git,
    /// A file that git ignores, in a directory that it does not.
    Ignored,
    /// A directory of installed packages, or one that git ignores.
    Directory(String),
}

impl Fold {
    /// So few paths are shown one by one.
    pub fn is_worthwhile(&self, paths: usize) -> bool {
        *self == Self::Git || paths > 3
    }

    /// Not yet escaped for a terminal.
    pub fn describe(&self, paths: usize) -> String {
        let paths = crate::text::counted(paths, "path");
        match self {
            Self::Git => format!("{paths} of git's own"),
            Self::Ignored => format!("{paths} that git ignores"),
            Self::Directory(top) => format!("{top}/ ({paths})"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OnConflict {
    /// Change nothing at all
    #[default]
    Refuse,
    /// Restore the other paths
    Keep,
    /// Restore them too, which can be taken back
    Overwrite,
}

/// A path that was also changed from outside the guard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    #[serde(flatten)]
    pub path: JsonPath,
    pub reason: String,
    /// Whether it was left as it is.
    pub kept: bool,
    /// Where the two first disagree. Only the operator is shown this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sides: Option<Sides>,
}

/// Some lines of a file in three versions, or for a binary file its size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sides {
    /// As it was saved from outside.
    pub yours: Vec<String>,
    /// As the agent had left it before that, if that is known.
    pub agents: Option<Vec<String>>,
    /// As the restore would make it.
    pub restored: Vec<String>,
}

impl Sides {
    /// One under the other, for a person. After a step that is taken out, other steps may have made `yours`.
    pub fn lines(&self, is_selective: bool) -> Vec<String> {
        let found = if is_selective { "since then" } else { "yours" };
        let sides =
            [(found, Some(&self.yours)), ("the agent's", self.agents.as_ref()), ("restored", Some(&self.restored))];
        let mut shown = Vec::new();
        for (mut label, lines) in sides.into_iter().filter_map(|(label, lines)| Some((label, lines?))) {
            let lines = lines.iter().map(String::as_str).chain(lines.is_empty().then_some("(nothing)"));
            shown.extend(lines.map(|line| format!("{:<11} | {line}", std::mem::take(&mut label))));
        }
        shown
    }
}

/// A file as someone other than the agent saved it, before the guard replaced or removed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub id: String,
    #[serde(flatten)]
    pub path: JsonPath,
    pub saved_at: Timestamp,
    pub bytes: u64,
    /// The process that first changed it. Format 1 did not record that.
    pub replaced_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub checkpoint: Checkpoint,
    /// Restoring this takes the restore back. `None` after a dry run.
    pub undo_checkpoint_id: Option<String>,
    /// From now to the checkpoint: `added` is what comes back. All of them, sorted by path.
    pub changes: Vec<Difference>,
    pub conflicts: Vec<Conflict>,
    /// The changed paths in which edits from outside were kept.
    pub merged: Vec<JsonPath>,
    /// What it leaves in place, though that is no conflict.
    pub notes: Vec<String>,
    /// Whether it took out only some of what came after `checkpoint`.
    pub is_selective: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reclaimed {
    pub merged_checkpoints: usize,
    pub dropped_checkpoints: usize,
    pub freed_bytes: u64,
    pub store_bytes: u64,
    /// What else was given up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    pub checkpoints: usize,
    pub records: usize,
    pub store_bytes: u64,
    /// Empty if the store is whole.
    pub problems: Vec<String>,
    /// What a repair mended, and what was lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repaired: Vec<String>,
}
