//! The hook: one event as JSON on standard input, one answer on standard output. Each agent's [`Protocol`] says what its
//! events and tools are called.
//!
//! An agent blocks a call only on exit status 2. After any other failure, and after its own time limit, it lets the
//! call run. So every error about a tool must end in that status, and the hook gives up before the agent does.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::protocol::{Moment, Protocol, TIME_LIMIT};
use super::{Agent, claude, guarded};
use crate::control::protocol::{AfterTool, BeforeStop, BeforeTool, Prompt, ToolEdit};
use crate::error::{Code, Context, Error, Result};
use crate::text::shorten;

const GIVE_UP_AFTER: Duration = TIME_LIMIT.saturating_sub(Duration::from_secs(10));
/// An event holds the whole file that a tool writes, and a tool's whole output.
const MAX_EVENT: u64 = 64 << 20;
/// How much of an unknown tool's arguments, or of a patch, a person is shown.
const SHOWN_BYTES: usize = 2000;
/// A label shows less than this, and the socket takes it in any script.
const PROMPT_CHARACTERS: usize = 3_000;
/// A larger edit is not shown, so that the request stays within the socket's limit however it is escaped.
const EDIT_BYTES: usize = 100_000;
/// The lines of a patch that name a file.
const PATCH_HEADINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

#[derive(Deserialize)]
struct HookEvent {
    hook_event_name: String,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
    tool_use_id: Option<String>,
    cwd: Option<PathBuf>,
    permission_mode: Option<String>,
    prompt: Option<String>,
    /// A hook has already kept it from stopping in this turn.
    #[serde(default)]
    stop_hook_active: bool,
    /// The file of settings that has changed.
    file_path: Option<PathBuf>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum HookAnswer {
    OfTool {
        hook_specific_output: EventOutput,
    },
    /// The agent does not stop, or does not take the settings up.
    Block {
        decision: &'static str,
        reason: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventOutput {
    hook_event_name: String,
    #[serde(flatten)]
    output: ToolOutput,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum ToolOutput {
    /// Before a tool: whether the agent puts a question to the person.
    Decide { permission_decision: &'static str, permission_decision_reason: String },
    /// After a tool: the agent shows text to the model.
    Tell { additional_context: String },
}

/// What to print, if anything. An error must end in exit status 2.
pub fn answer(input: impl Read, workspace: Option<&Path>) -> Result<Option<HookAnswer>> {
    let event = read(input)?;
    let protocols = Agent::all_facts().filter_map(|facts| facts.protocol);
    let fitting = protocols.filter(|protocol| protocol.marker.is_none_or(|field| event.rest.contains_key(field)));
    let known = fitting.filter_map(|protocol| Some((protocol, protocol.moment(&event.hook_event_name)?)));
    let Some((protocol, moment)) = known.max_by_key(|(protocol, _)| protocol.marker.is_some()) else { return Ok(None) };
    // The agent can change its directory, but neither the one where the session began nor its own environment.
    let directory = workspace.map(Path::to_owned).or_else(claude::project_directory).or_else(guarded::named_workspace);
    let directory = directory.or(event.cwd.clone()).unwrap_or_else(|| ".".into());

    let (done, result) = std::sync::mpsc::channel();
    let work = move || match moment {
        Moment::BeforeTool | Moment::AfterTool => {
            let hook_event_name = event.hook_event_name.clone();
            let output = about_tool(protocol, moment, event, &directory)?;
            Ok(output
                .map(|output| HookAnswer::OfTool { hook_specific_output: EventOutput { hook_event_name, output } }))
        }
        // With no guard, the person can still talk to the agent, and it can still stop.
        _ => Ok(about_turn(moment, event, &directory)
            .ok()
            .flatten()
            .map(|reason| HookAnswer::Block { decision: "block", reason })),
    };
    std::thread::Builder::new().spawn(move || done.send(work())).cannot(|| "start a thread")?;
    let late = |_| Error::new(Code::NotApproved, "no answer came in time", "Ask the person, then try again.");
    result.recv_timeout(GIVE_UP_AFTER).map_err(late)?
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

fn is_notice(prompt: &str) -> bool {
    let mut notices = Agent::all_facts().filter_map(|facts| facts.protocol).flat_map(|protocol| protocol.notices);
    notices.any(|notice| prompt.trim_start().starts_with(notice))
}

/// Gives the reason to block, if there is one.
fn about_turn(moment: Moment, event: HookEvent, directory: &Path) -> Result<Option<String>> {
    let mut client = guarded::connect(directory)?;
    match moment {
        Moment::Prompt if event.prompt.as_deref().is_some_and(is_notice) => Ok(None),
        Moment::Prompt => {
            let text = shorten(&event.prompt.unwrap_or_default(), PROMPT_CHARACTERS).into();
            client.send(&Prompt { text, cwd: event.cwd.map(|cwd| cwd.to_string_lossy().into_owned()) }).map(|_| None)
        }
        Moment::Stop if !event.stop_hook_active => Ok(client.send(&BeforeStop {})?.text),
        Moment::Reload => {
            let reason = "safe-workflow: these settings would switch off the hooks that gate tool calls.";
            Ok(claude::hooks_are_off_in(event.file_path).map(|_| reason.into()))
        }
        _ => Ok(None),
    }
}

fn about_tool(protocol: &Protocol, moment: Moment, event: HookEvent, directory: &Path) -> Result<Option<ToolOutput>> {
    let tool = event.tool_name.clone().filter(|tool| !tool.is_empty()).ok_or_else(|| invalid("it has no tool_name"))?;
    let (call, mode) = (describe(protocol, tool, &event), event.permission_mode.as_deref());
    let decide =
        |permission_decision, reason| ToolOutput::Decide { permission_decision, permission_decision_reason: reason };
    // The guard gates its own tool by itself. No other call is ever allowed here, which would skip the agent's own check.
    if moment == Moment::BeforeTool && call.tool.ends_with("_safe_workflow") {
        let is_allowed = call.tool == protocol.own_tool && (protocol.allows_own_tool)(mode);
        return Ok(is_allowed.then(|| decide("allow", "The guard asks for approval where it is needed.".into())));
    }
    if moment == Moment::BeforeTool && matches!(&call.paths[..], [path] if (protocol.is_own_file)(path)) {
        return Ok(None);
    }
    let mut client = match guarded::connect(directory) {
        Err(_) if is_among(protocol.harmless_tools, &call.tool) => return Ok(None),
        client => client?,
    };
    if moment == Moment::AfterTool {
        let reply = client.send(&AfterTool { tool: call.tool, call_id: call.call_id })?;
        return Ok(reply.text.map(|additional_context| ToolOutput::Tell { additional_context }));
    }
    let reply = client.send(&BeforeTool { own_dialog: (protocol.asks)(mode), ..call })?;
    Ok(reply.ask.map(|question| decide("ask", question)))
}

fn is_among(tools: &[&str], tool: &str) -> bool {
    tools.iter().any(|name| name.eq_ignore_ascii_case(tool))
}

fn describe(protocol: &Protocol, tool: String, event: &HookEvent) -> BeforeTool {
    let argument = |names: &[&str]| names.iter().find_map(|name| event.tool_input[name].as_str().map(String::from));
    let path = argument(&["file_path", "notebook_path", "filePath"]).filter(|_| is_among(protocol.file_tools, &tool));
    let patch = argument(&["command", "patchText", "input"]).filter(|_| is_among(protocol.patch_tools, &tool));
    let named =
        |line: &str| PATCH_HEADINGS.iter().find_map(|it| line.strip_prefix(it)).map(|path| path.trim().to_owned());
    let paths: Vec<_> =
        path.into_iter().chain(patch.iter().flat_map(|patch| patch.lines().filter_map(named))).collect();
    let written = argument(&["new_string", "newString", "content"]);
    let edit = written.map(|new| ToolEdit { old: argument(&["old_string", "oldString"]), new });
    let arguments = || paths.is_empty().then(|| abridged(&event.tool_input.to_string()));
    BeforeTool {
        aliases: protocol.aliases.iter().filter(|(own, _)| *own == tool).map(|(_, alias)| alias.to_string()).collect(),
        call_id: event.tool_use_id.clone(),
        command: patch.as_deref().map(abridged).or_else(|| argument(&["command"])).or_else(arguments),
        edit: edit.filter(|edit| edit.new.len() + edit.old.as_ref().map_or(0, String::len) <= EDIT_BYTES),
        cwd: event.cwd.as_ref().map(|cwd| cwd.to_string_lossy().into_owned()),
        mutating: is_among(protocol.mutating_tools, &tool).then_some(true),
        own_dialog: false,
        paths,
        tool,
    }
}

fn abridged(text: &str) -> String {
    let (shown, rest) = text.split_at(text.floor_char_boundary(SHOWN_BYTES));
    if rest.is_empty() { text.into() } else { format!("{shown}… ({} more bytes)", rest.len()) }
}
