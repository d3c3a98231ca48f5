//! The Claude Code hook protocol: one event as JSON on standard input, one answer on standard output.
//!
//! A harness blocks a call only on exit status 2. After any other failure, and after its own time limit, it lets the
//! call run. So every error here must end in that status, and the hook gives up before the harness does.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{claude_files, guarded};
use crate::control::protocol::{AfterTool, BeforeTool};
use crate::error::{Code, Context, Error, Result};

/// The time limit that `setup claude` gives the hook.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
const PATIENCE: Duration = TIME_LIMIT.saturating_sub(Duration::from_secs(10));
/// An event holds the whole file that a tool writes, and a tool's whole output.
const MAX_EVENT: u64 = 64 << 20;
/// How much of an unknown tool's arguments a person is shown.
const SHOWN_BYTES: usize = 2000;

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: [&str; 2] = ["PostToolUse", "PostToolUseFailure"];

/// Tools that change things, beside those that the guard knows by name.
const MUTATING: &[&str] = &["EnterWorktree"];
const FILE_TOOLS: &[&str] = &["Read", "Write", "Edit", "MultiEdit", "NotebookEdit"];
/// All that may run with no guard. A sub-agent's own calls come here in their turn.
const HARMLESS: &[&str] = &[
    "Read",
    "Glob",
    "Grep",
    "LS",
    "WebFetch",
    "WebSearch",
    "TodoWrite",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "ToolSearch",
    "Task",
    "Agent",
    "TaskOutput",
    "TaskStop",
    "BashOutput",
    "KillShell",
];
/// The permission modes in which Claude Code puts a hook's question to the person.
const ASKING_MODES: &[&str] = &["default", "acceptEdits", "plan"];

#[derive(Deserialize)]
struct Event {
    hook_event_name: String,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
    tool_use_id: Option<String>,
    cwd: Option<PathBuf>,
    permission_mode: Option<String>,
}

/// What to print, if anything. An error must end in exit status 2.
pub fn answer(input: impl Read, workspace: Option<&Path>) -> Result<Option<Value>> {
    let event = read(input)?;
    let is_before = event.hook_event_name == BEFORE;
    if !is_before && !AFTER.contains(&event.hook_event_name.as_str()) {
        return Ok(None);
    }
    let tool = event.tool_name.clone().filter(|tool| !tool.is_empty()).ok_or_else(|| invalid("it has no tool_name"))?;
    // The agent can change its directory, but neither the one where the session began nor the harness's environment.
    let project = std::env::var_os("CLAUDE_PROJECT_DIR").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let directory = workspace.map(Path::to_owned).or(project).or_else(guarded::named_workspace);
    let directory = directory.or(event.cwd.clone()).unwrap_or_else(|| ".".into());

    let (done, result) = std::sync::mpsc::channel();
    let talk =
        move || done.send(if is_before { before(&event, tool, &directory) } else { after(&event, tool, &directory) });
    std::thread::Builder::new().spawn(talk).cannot(|| "start a thread")?;
    let late = |_| Error::new(Code::NotApproved, "no answer came in time", "Ask the person, then try again.");
    result.recv_timeout(PATIENCE).map_err(late)?
}

fn read(input: impl Read) -> Result<Event> {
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

fn before(event: &Event, tool: String, directory: &Path) -> Result<Option<Value>> {
    let is = |tools: &[&str]| tools.iter().any(|name| name.eq_ignore_ascii_case(&tool));
    let argument = |name: &str| event.tool_input[name].as_str().map(String::from);
    let path = argument("file_path").or_else(|| argument("notebook_path")).filter(|_| is(FILE_TOOLS));
    if tool.ends_with("__safe_workflow") || path.as_deref().is_some_and(claude_files::is_own) {
        return Ok(None);
    }
    let mut client = match guarded::connect(directory) {
        Err(_) if is(HARMLESS) => return Ok(None),
        client => client?,
    };
    let reply = client.send(&BeforeTool {
        call_id: event.tool_use_id.clone(),
        command: argument("command").or_else(|| path.is_none().then(|| abridged(&event.tool_input))),
        paths: path.into_iter().collect(),
        cwd: event.cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned()),
        mutating: is(MUTATING).then_some(true),
        own_dialog: event.permission_mode.as_deref().is_some_and(|mode| ASKING_MODES.contains(&mode)),
        tool,
    })?;
    // Never "allow", which would skip the harness's own permission check.
    Ok(reply.ask.map(|question| {
        let output =
            json!({"hookEventName": BEFORE, "permissionDecision": "ask", "permissionDecisionReason": question});
        json!({"hookSpecificOutput": output})
    }))
}

fn after(event: &Event, tool: String, directory: &Path) -> Result<Option<Value>> {
    let mut client = match guarded::connect(directory) {
        Err(_) if HARMLESS.iter().any(|name| name.eq_ignore_ascii_case(&tool)) => return Ok(None),
        client => client?,
    };
    let reply = client.send(&AfterTool { tool, call_id: event.tool_use_id.clone() })?;
    let output =
        |text| json!({"hookSpecificOutput": {"hookEventName": event.hook_event_name, "additionalContext": text}});
    Ok(reply.text.map(output))
}

fn abridged(arguments: &Value) -> String {
    let text = arguments.to_string();
    let (shown, rest) = text.split_at(text.floor_char_boundary(SHOWN_BYTES));
    if rest.is_empty() { text } else { format!("{shown}… ({} more bytes)", rest.len()) }
}
