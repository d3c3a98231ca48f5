//! The Claude Code hook protocol: one event as JSON on standard input, one answer on standard output.
//!
//! A harness blocks a call only on exit status 2. After any other failure, and after its own time limit, it lets the
//! call run. So every error here must end in that status, and the hook gives up before the harness does.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{claude, guarded};
use crate::control::protocol::{AfterTool, BeforeTool, ToolEdit};
use crate::error::{Code, Context, Error, Result};

/// The time limit that `setup claude` gives the hook.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: Duration = TIME_LIMIT.saturating_sub(Duration::from_secs(10));
/// An event holds the whole file that a tool writes, and a tool's whole output.
const MAX_EVENT: u64 = 64 << 20;
/// How much of an unknown tool's arguments a person is shown.
const SHOWN_BYTES: usize = 2000;

/// A larger edit is not shown, so that the request stays within the socket's limit however it is escaped.
const EDIT_BYTES: usize = 100_000;

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: [&str; 2] = ["PostToolUse", "PostToolUseFailure"];

#[derive(Deserialize)]
struct HookEvent {
    hook_event_name: String,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
    tool_use_id: Option<String>,
    cwd: Option<PathBuf>,
    permission_mode: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HookAnswer {
    hook_specific_output: EventOutput,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventOutput {
    hook_event_name: String,
    #[serde(flatten)]
    output: HookOutput,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum HookOutput {
    /// Before a tool: the harness puts a question to the person.
    Ask { permission_decision: &'static str, permission_decision_reason: String },
    /// After a tool: the harness shows text to the model.
    Tell { additional_context: String },
}

/// What to print, if anything. An error must end in exit status 2.
pub fn answer(input: impl Read, workspace: Option<&Path>) -> Result<Option<HookAnswer>> {
    let event = read(input)?;
    if event.hook_event_name != BEFORE && !AFTER.contains(&event.hook_event_name.as_str()) {
        return Ok(None);
    }
    let tool = event.tool_name.clone().filter(|tool| !tool.is_empty()).ok_or_else(|| invalid("it has no tool_name"))?;
    // The agent can change its directory, but neither the one where the session began nor the harness's environment.
    let directory = workspace.map(Path::to_owned).or_else(claude::project_directory).or_else(guarded::named_workspace);
    let directory = directory.or(event.cwd.clone()).unwrap_or_else(|| ".".into());

    let hook_event_name = event.hook_event_name.clone();
    let (done, result) = std::sync::mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || done.send(ask_guard(event, tool, &directory)))
        .cannot(|| "start a thread")?;
    let late = |_| Error::new(Code::NotApproved, "no answer came in time", "Ask the person, then try again.");
    let output = result.recv_timeout(GIVE_UP_AFTER).map_err(late)??;
    Ok(output.map(|output| HookAnswer { hook_specific_output: EventOutput { hook_event_name, output } }))
}

fn read(input: impl Read) -> Result<HookEvent> {
    let mut bytes = Vec::new();
    input.take(MAX_EVENT + 1).read_to_end(&mut bytes).cannot(|| "read the hook's event")?;
    if bytes.len() as u64 > MAX_EVENT {
        let message = format!("the hook's event is larger than {} MiB", MAX_EVENT >> 20);
        return Err(Error::new(Code::LimitExceeded, message, "Make the call smaller."));
    }
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).map_err(invalid)
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    let hint = "Send one JSON object with hook_event_name, tool_name and tool_input.";
    Error::new(Code::InvalidJson, format!("the hook's event is not valid: {cause}"), hint)
}

fn ask_guard(event: HookEvent, tool: String, directory: &Path) -> Result<Option<HookOutput>> {
    let is_before = event.hook_event_name == BEFORE;
    let is = |tools: &[&str]| tools.iter().any(|name| name.eq_ignore_ascii_case(&tool));
    let argument = |name: &str| event.tool_input[name].as_str().map(String::from);
    let path = argument("file_path").or_else(|| argument("notebook_path")).filter(|_| is(claude::FILE_TOOLS));
    if is_before && (tool.ends_with("__safe_workflow") || path.as_deref().is_some_and(claude::is_own_file)) {
        return Ok(None);
    }
    let mut client = match guarded::connect(directory) {
        Err(_) if is(claude::HARMLESS_TOOLS) => return Ok(None),
        client => client?,
    };
    if !is_before {
        let reply = client.send(&AfterTool { tool, call_id: event.tool_use_id })?;
        return Ok(reply.text.map(|additional_context| HookOutput::Tell { additional_context }));
    }
    let edit =
        argument("new_string").or_else(|| argument("content")).map(|new| ToolEdit { old: argument("old_string"), new });
    let reply = client.send(&BeforeTool {
        call_id: event.tool_use_id.clone(),
        command: argument("command").or_else(|| path.is_none().then(|| abridged(&event.tool_input))),
        edit: edit.filter(|edit| edit.new.len() + edit.old.as_ref().map_or(0, String::len) <= EDIT_BYTES),
        paths: path.into_iter().collect(),
        cwd: event.cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned()),
        mutating: is(claude::MUTATING_TOOLS).then_some(true),
        own_dialog: event.permission_mode.as_deref().is_some_and(|mode| claude::ASKING_MODES.contains(&mode)),
        tool,
    })?;
    // The answer is never "allow", which would skip the harness's own permission check.
    let ask = |question| HookOutput::Ask { permission_decision: "ask", permission_decision_reason: question };
    Ok(reply.ask.map(ask))
}

fn abridged(arguments: &Value) -> String {
    let text = arguments.to_string();
    let (shown, rest) = text.split_at(text.floor_char_boundary(SHOWN_BYTES));
    if rest.is_empty() { text } else { format!("{shown}… ({} more bytes)", rest.len()) }
}
