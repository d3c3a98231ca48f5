//! The agents that are known by name, and which of them a command line starts.

use std::ffi::OsString;
use std::path::Path;

use clap::ValueEnum;

use super::protocol::Protocol;
use super::state::{AgentState, StateDir};
use super::{aider, claude, codex, dsh, gemini, opencode};
use crate::error::Result;
use crate::rules::matches_shape;
use crate::sandbox::{Habits, OwnFiles};

/// What is known about one agent. Each agent's module has one, named `FACTS`.
pub struct AgentFacts {
    /// The version that the tests drive.
    pub tried: &'static str,
    pub habits: Habits,
    /// The directories outside the workspace that hold its state.
    pub state: &'static [StateDir],
    /// The variables by which it signs in to its provider. `*` stands for any run of characters.
    pub keys: &'static [&'static str],
    /// How it talks to [`hook`](super::hook), if it does.
    pub protocol: Option<&'static Protocol>,
    /// Its options that have it load no hooks.
    pub bare_options: &'static [&'static str],
    /// Its options that have it make a git worktree, and work there.
    pub worktree_options: &'static [&'static str],
    /// Attaches the guard, if that is wanted, and does whatever else `run` must do for it. This gets the real path of the
    /// first directory in `state`.
    pub prepare: fn(&mut AgentState, &Path) -> Result<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Agent {
    Dsh,
    Claude,
    Codex,
    Gemini,
    Opencode,
    Aider,
    /// No state of its own is opened
    Other,
}

/// The keys of an agent that works with many providers.
pub const PROVIDER_KEYS: &[&str] = &[
    "ANTHROPIC_*",
    "OPENAI_*",
    "AZURE_OPENAI_*",
    "GEMINI_*",
    "GOOGLE_GENERATIVE_AI_*",
    "DEEPSEEK_*",
    "OPENROUTER_*",
    "GROQ_*",
    "MISTRAL_*",
    "XAI_*",
    "OPENCODE_*",
    "AIDER_*",
];

/// Programs that start the one named in their arguments.
const LAUNCHERS: &[&str] = &["npx", "pnpx", "bunx", "npm", "pnpm", "yarn", "bun", "uv", "uvx", "pipx", "env"];
/// What may stand between a launcher and the program.
const VERBS: &[&str] = &["exec", "dlx", "run", "x", "tool"];
/// The launchers' options that take the next word as their value.
const VALUED_OPTIONS: &[&str] = &[
    "-p",
    "--package",
    "-C",
    "--dir",
    "--cwd",
    "--chdir",
    "--prefix",
    "-F",
    "--filter",
    "--registry",
    "--cache",
    "--from",
    "--with",
    "--python",
    "-u",
    "--unset",
];

impl Agent {
    pub fn detect(command: &[OsString]) -> Option<Self> {
        Self::named(program_name(&program_in(command)?.first()?.to_string_lossy()))
    }

    /// What a guard is told if it is for no agent in particular.
    pub fn own_files() -> OwnFiles {
        OwnFiles { known_agents: Self::all_facts().map(|facts| facts.habits).collect(), ..OwnFiles::default() }
    }

    pub fn habits(self) -> Habits {
        self.facts().map_or(Habits::NONE, |facts| facts.habits)
    }

    /// The option in `command` by which the person asks it for a git worktree.
    pub fn worktree_option(self, command: &[OsString]) -> Option<&'static str> {
        option_in(command, self.facts()?.worktree_options)
    }

    pub(super) fn facts(self) -> Option<&'static AgentFacts> {
        match self {
            Self::Dsh => Some(&dsh::FACTS),
            Self::Claude => Some(&claude::FACTS),
            Self::Codex => Some(&codex::FACTS),
            Self::Gemini => Some(&gemini::FACTS),
            Self::Opencode => Some(&opencode::FACTS),
            Self::Aider => Some(&aider::FACTS),
            Self::Other => None,
        }
    }

    pub(super) fn all_facts() -> impl Iterator<Item = &'static AgentFacts> {
        Self::value_variants().iter().filter_map(|agent| agent.facts())
    }

    fn named(program: &str) -> Option<Self> {
        Self::value_variants().iter().copied().find(|agent| agent.facts().is_some_and(|facts| facts.is_named(program)))
    }
}

impl AgentFacts {
    pub(super) fn is_named(&self, program: &str) -> bool {
        self.habits.programs.iter().any(|shape| matches_shape(shape, program.as_bytes()))
    }
}

/// `command` from its program on, without the launchers before that.
pub(super) fn program_in(command: &[OsString]) -> Option<&[OsString]> {
    let (mut words, mut launched) = (command.iter().map(|word| word.to_string_lossy()).enumerate(), false);
    while let Some((index, word)) = words.next() {
        if launched && VALUED_OPTIONS.contains(&&*word) {
            words.next();
        } else if LAUNCHERS.contains(&program_name(&word)) {
            launched = true;
        } else if !(launched && (word.starts_with('-') || word.contains('=') || VERBS.contains(&&*word))) {
            return command.get(index..);
        }
    }
    None
}

/// The first of `options` that the program in `command` is given.
pub(super) fn option_in(command: &[OsString], options: &[&'static str]) -> Option<&'static str> {
    let mut words = program_in(command)?.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--");
    words.find_map(|word| options.iter().copied().find(|option| word.split('=').next() == Some(option)))
}

/// `dsh` of `/usr/bin/dsh`, and of `@deepseek-ai/dsh@latest`.
pub(super) fn program_name(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.split('@').next().unwrap_or(name)
}

impl std::fmt::Display for Agent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(line: &str) -> Option<Agent> {
        Agent::detect(&line.split_whitespace().map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn looks_through_launchers() {
        for line in [
            "dsh web",
            "/opt/bin/dsh --profile headless claude",
            "pnpm dsh web",
            "pnpm -C ../claude run dsh web",
            "pnpm dlx @deepseek-ai/dsh web",
            "npx -y @deepseek-ai/dsh@0.2.1-rc.2 web",
            "npx --package=@deepseek-ai/dsh dsh web",
            "npm exec -- dsh web",
            "bunx --bun dsh",
            "env DEBUG=1 npx dsh",
            "runtime/deepseek-harness-sdk-runtime-linux-x64 web",
        ] {
            assert_eq!(detect(line), Some(Agent::Dsh), "{line}");
        }
        assert_eq!(detect("npx @anthropic-ai/claude-code -p dsh"), Some(Agent::Claude));
        assert_eq!(detect("uvx --from aider-chat aider"), Some(Agent::Aider));
    }

    #[test]
    fn an_argument_is_not_the_program() {
        for line in ["", "npx", "echo dsh", "pnpm add dsh", "npm install claude", "sh -c dsh", "dshell", "npx -p"] {
            assert_eq!(detect(line), None, "{line}");
        }
    }
}
