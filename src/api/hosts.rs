//! What a harness tells the guard about its tools. Only `claim-host` needs the host's own connection.

use serde::{Deserialize, Serialize};

use super::{HelloReply, Refusal};

/// Makes this connection the host's, and subscribes it to questions. The settings can only tighten the operator's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimHost {
    pub state_dir_name: Option<String>,
    pub approval_mode: Option<String>,
    pub auto_checkpoint: Option<bool>,
    pub mutating_tools: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClaimHostReply {
    #[serde(flatten)]
    pub hello: HelloReply,
    /// A sentence for each setting that was not taken.
    pub ignored: Vec<String>,
}

/// A `safe_workflow` call, with what the harness knows about it. It is the agent's, and its result is the action's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Call {
    pub arguments: serde_json::Value,
    /// Copied into the questions that it raises.
    pub call_id: Option<String>,
    /// The harness is in a read-only mode: `verify` and `restore` are refused.
    pub read_only: bool,
}

/// Checks the paths, gets approval if the tool is gated, and takes the automatic checkpoint. An error means that the
/// tool must not run, and is written for the model.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BeforeTool {
    pub tool: String,
    /// Other names by which a rule may mean this tool, such as `bash` for any shell.
    pub aliases: Vec<String>,
    pub call_id: Option<String>,
    /// The files that a file tool will change, or read if it is not mutating: absolute, or relative to `cwd`.
    pub paths: Vec<String>,
    /// What a shell tool will run, or a short form of another tool's arguments, for the person to read.
    pub command: Option<String>,
    /// What a file tool will write, for the person to read.
    pub edit: Option<ToolEdit>,
    /// `None` is the workspace.
    pub cwd: Option<String>,
    /// Whether this call changes things, where its name does not tell: `false` for an editor's `view`.
    pub mutating: Option<bool>,
    /// The harness will put the question itself: answer `ask` instead of waiting for a person.
    pub own_dialog: bool,
}

/// `new` takes the place of `old`. With no `old`, it is the whole file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolEdit {
    pub old: Option<String>,
    pub new: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BeforeToolReply {
    pub mutating: bool,
    /// With `ownDialog`: the question to put before the tool may run.
    pub ask: Option<String>,
    pub checkpoint_id: Option<String>,
}

/// Each refusal is handed out once, to the first tool that ends after it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AfterTool {
    pub tool: String,
    pub call_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AfterToolReply {
    /// To append to the tool's result. Null if nothing was refused.
    pub text: Option<String>,
    pub refusals: Vec<Refusal>,
    pub refusals_omitted: usize,
}

/// The person has given the agent a prompt. This takes a checkpoint, at which `undo` stops.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Prompt {
    pub text: String,
    /// Where the agent works.
    pub cwd: Option<String>,
}

/// The agent is about to end its turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BeforeStop {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BeforeStopReply {
    /// To give to the model, which then goes on. Null if it may stop.
    pub text: Option<String>,
}

/// Becomes a `session/event` line of the audit log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionEvent {
    pub session: String,
    pub event: String,
    pub seq: Option<u64>,
}
