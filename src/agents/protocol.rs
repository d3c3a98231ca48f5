//! What differs between agents in how they run a hook. Each sends one event as JSON, and blocks a call on exit status 2.

use std::time::Duration;

use serde_json::{Value, json};

/// The time limit that an agent is told to give the hook.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
/// For an agent that lets a call run if the hook that blocks it gives no reason. It works in every shell.
pub const BLOCK_WITH_REASON: &str = "sh -c 'echo The call did not run. >&2; exit 2'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Prompt,
    BeforeTool,
    AfterTool,
    Stop,
    /// It is about to take up a file of settings that has changed.
    Reload,
}

pub struct Protocol {
    /// The names of its events.
    pub events: &'static [(&'static str, Moment)],
    /// A field that tells its events from another agent's of the same names.
    pub marker: Option<&'static str>,
    /// How many of its units of time make a second.
    pub ticks_per_second: u64,
    /// The command that blocks a call if the hook fails in any way.
    pub block: &'static str,
    /// Its name for the `safe_workflow` tool that `run` gives it.
    pub own_tool: &'static str,
    /// Its options under which it does not load that tool.
    pub serverless_options: &'static [&'static str],
    /// How the prompts begin that it writes by itself.
    pub notices: &'static [&'static str],
    /// Its tools whose arguments name a file, and those whose argument is a patch.
    pub file_tools: &'static [&'static str],
    pub patch_tools: &'static [&'static str],
    /// Its tools, each with another name by which a rule may mean it.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Tools that change things, beside those that the guard knows by name.
    pub mutating_tools: &'static [&'static str],
    /// The only tools that may run with no guard. A sub-agent is harmless, because the hook sees each of its calls too.
    pub harmless_tools: &'static [&'static str],
    /// Whether it puts a hook's question to the person, in this permission mode.
    pub asks: fn(Option<&str>) -> bool,
    /// Whether the hook has to let `own_tool` past the agent's own question, in this permission mode.
    pub allows_own_tool: fn(Option<&str>) -> bool,
    /// Whether it keeps a file of its own at this path outside the workspace, which it writes with its ordinary tools.
    pub is_own_file: fn(&str) -> bool,
}

impl Protocol {
    /// An agent that asks nothing for a hook, and has no tool that needs a word.
    pub const PLAIN: Self = Self {
        events: &[],
        marker: None,
        ticks_per_second: 1,
        block: BLOCK_WITH_REASON,
        own_tool: "",
        serverless_options: &[],
        notices: &[],
        file_tools: &[],
        patch_tools: &[],
        aliases: &[],
        mutating_tools: &[],
        harmless_tools: &[],
        asks: |_| false,
        allows_own_tool: |_| false,
        is_own_file: |_| false,
    };

    pub fn moment(&self, event: &str) -> Option<Moment> {
        self.events.iter().find(|(name, _)| *name == event).map(|(_, moment)| *moment)
    }

    /// The entry of its settings that runs `command` at `moment`.
    pub fn group(&self, moment: Moment, command: &str) -> Value {
        // At other moments that status would drop the person's prompt, or keep the agent from stopping.
        let is_of_tool = matches!(moment, Moment::BeforeTool | Moment::AfterTool);
        let block = if moment == Moment::BeforeTool { self.block } else { "exit 2" };
        let command = if is_of_tool { format!("{command} || {block}") } else { command.into() };
        let hooks =
            [json!({"type": "command", "command": command, "timeout": TIME_LIMIT.as_secs() * self.ticks_per_second})];
        if is_of_tool { json!({"matcher": "*", "hooks": hooks}) } else { json!({"hooks": hooks}) }
    }

    /// The `hooks` of its settings that run `command` at every event.
    pub fn groups(&self, command: &str) -> Value {
        self.events.iter().map(|(event, moment)| (*event, json!([self.group(*moment, command)]))).collect()
    }
}
