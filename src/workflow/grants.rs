//! Answers "for the rest of the task" about tools and commands. The gate keeps those about paths.

use std::collections::BTreeSet;

use super::{Question, Topic};

#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// In lower case.
    tools: BTreeSet<String>,
    commands: BTreeSet<String>,
}

impl Grants {
    pub fn add_tool(&mut self, tool: &str) {
        self.tools.insert(tool.to_lowercase());
    }

    pub fn add_commands(&mut self, commands: &[String]) {
        self.commands.extend(commands.iter().cloned());
    }

    pub fn has_tool(&self, tool: &str) -> bool {
        self.tools.contains(&tool.to_lowercase())
    }

    pub fn has_command(&self, command: &str) -> bool {
        self.commands.contains(command)
    }

    /// `verify` is gated like `bash`, so a yes to the one covers the other.
    pub fn cover(&self, question: &Question) -> bool {
        match question.topic {
            Topic::Tool => self.has_tool(&question.op),
            Topic::Verify => self.has_tool("bash") || question.commands.iter().all(|command| self.has_command(command)),
            _ => false,
        }
    }
}
