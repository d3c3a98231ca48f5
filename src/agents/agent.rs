//! The agents that are known by name, and which of them a command line starts.

use std::ffi::OsString;
use std::path::Path;

use clap::ValueEnum;

use super::state::{AgentState, StateDir};
use super::{aider, claude, codex, dsh, gemini, opencode};
use crate::error::Result;

/// What is known about one agent. Each agent's module has one, named `FACTS`.
pub struct AgentFacts {
    /// The names of its program and its package. A final `*` stands for any ending.
    pub programs: &'static [&'static str],
    /// The directories outside the workspace that hold its state.
    pub state: &'static [StateDir],
    /// The variables by which it signs in to its provider. `*` stands for any run of characters.
    pub keys: &'static [&'static str],
    /// What else `run` must do for it. This gets the real path of each directory in `state`.
    pub prepare: Option<fn(&mut AgentState, &Path) -> Result<()>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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
        let mut words = command.iter().map(|word| word.to_string_lossy());
        let mut launched = false;
        while let Some(word) = words.next() {
            if launched && VALUED_OPTIONS.contains(&&*word) {
                words.next();
            } else if LAUNCHERS.contains(&program_name(&word)) {
                launched = true;
            } else if !(launched && (word.starts_with('-') || word.contains('=') || VERBS.contains(&&*word))) {
                return Self::named(program_name(&word));
            }
        }
        None
    }

    pub fn keys(self) -> &'static [&'static str] {
        self.facts().map_or(&[], |facts| facts.keys)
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

    fn named(program: &str) -> Option<Self> {
        let fits = |name: &&str| name.strip_suffix('*').map_or(*name == program, |stem| program.starts_with(stem));
        let is_named = |agent: &Self| agent.facts().is_some_and(|facts| facts.programs.iter().any(fits));
        Self::value_variants().iter().copied().find(is_named)
    }
}

/// `dsh` of `/usr/bin/dsh`, and of `@deepseek-ai/dsh@latest`.
fn program_name(word: &str) -> &str {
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
