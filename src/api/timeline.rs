//! Runs and steps, and the requests that look at them or take them out.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{OnConflict, PathArgument};
use crate::sandbox::Sandbox;
use crate::text::JsonPath;

/// After a run's id, this names the moment just after it.
pub const END_OF_RUN: &str = ":end";
/// In place of ids: the latest run, and its latest step that has not been taken back.
pub const LAST_RUN: &str = "last-run";
pub const LAST_STEP: &str = "last-step";

/// A run has the number of the checkpoint with which it began, and people see it as `r-7`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub u64);

impl RunId {
    /// The id of the checkpoint with which it began.
    pub fn checkpoint(self) -> String {
        format!("cp-{}", self.0)
    }
}

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("r-{}", self.0))
    }
}

impl std::str::FromStr for RunId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim()
            .strip_prefix("r-")
            .and_then(|it| it.parse().ok())
            .map(Self)
            .ok_or("expected a run's id, such as r-7")
    }
}

impl TryFrom<String> for RunId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunInfo {
    pub id: RunId,
    pub command: String,
    /// The first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub state: RunEnding,
    pub exit_code: Option<u8>,
    pub steps: usize,
    /// How many it changed.
    pub paths: usize,
    /// The runs that were under way at some time when it was.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub beside: Vec<RunId>,
}

/// A file that several runs changed while they worked side by side.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedPath {
    #[serde(flatten)]
    pub path: JsonPath,
    pub runs: Vec<RunId>,
}

/// One of several runs side by side. Once it has ended, only `info` says anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SideRun {
    #[serde(flatten)]
    pub info: RunInfo,
    /// The title of its open contract.
    pub task: Option<String>,
    pub pending_questions: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunEnding {
    Running,
    Ended,
    /// Its guard was killed, or the machine stopped.
    Died,
}

/// One command or tool call that changed something.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub id: String,
    pub run: RunId,
    pub command: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    pub started_at: Timestamp,
    /// Sorted, and lossy if they are not UTF-8.
    pub paths: Vec<String>,
    /// Those of `paths` that a person would read, and then one entry for each fold.
    pub outline: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taken_back: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Runs {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunsReply {
    /// Oldest first.
    pub runs: Vec<RunInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Steps {
    /// A run, or a step in it. `None` is the latest run.
    pub run: Option<String>,
    /// Only the steps that changed something at or below these.
    pub paths: Vec<PathArgument>,
}

/// The agent gets the latest of its own task's, with their lists capped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepsReply {
    pub run: Option<RunInfo>,
    /// Oldest first.
    pub steps: Vec<Step>,
    pub steps_omitted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blame {
    pub path: PathArgument,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlameReply {
    pub lines: Vec<BlamedLine>,
    /// Those that `lines` names, without their paths.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlamedLine {
    /// From 1.
    pub line: usize,
    /// A step's id, a run's if its steps are merged, `outside` or `before`.
    pub step: String,
    /// Without its end, and lossy if it is not UTF-8.
    pub text: String,
}

/// Sends [`Event::Progress`](super::Event::Progress).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Revert {
    /// Of steps and runs.
    pub ids: Vec<String>,
    /// Empty is everything.
    pub paths: Vec<PathArgument>,
    /// The operator's only.
    pub hunks: Vec<Hunk>,
    pub dry_run: bool,
    pub on_conflict: OnConflict,
}

/// Some whole lines of a file, and what is to be put back in their place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hunk {
    #[serde(flatten)]
    pub path: JsonPath,
    /// Where they were last seen, from 1.
    pub line: usize,
    pub now: String,
    pub before: String,
}

/// From the operator: lays out how the workspace differed at a moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayOut {
    pub id: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LayOutReply {
    /// It holds in the guard's namespaces. The sender removes its `past`.
    pub sandbox: Sandbox,
    pub guard: u32,
    /// The files that are shown as they are now, since history does not have them.
    pub unknown: Vec<JsonPath>,
}

/// Sends [`Event::Tried`](super::Event::Tried).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bisect {
    /// `None` is the latest.
    pub run: Option<String>,
    /// For a shell.
    pub command: String,
    /// For each try. `None` or 0 is the default.
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BisectReply {
    /// The first after which the command fails.
    pub step: Step,
    /// The last of what it wrote then.
    pub output: String,
}
