//! What `run` and `mount` say before anything else: what is guarded, and by which rules.

use console::Style;
use serde::Serialize;

use super::serve::StartedGuard;
use crate::control::protocol::Contract;
use crate::settings::Settings;
use crate::text::{self, quoted};

/// Of the forbidden files, this many are named.
const SHOWN_FILES: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuardBanner {
    workspace: String,
    /// The guard's.
    pid: u32,
    socket: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// What the agent is given of hooks and the tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attached: Option<String>,
    /// Labels and values.
    rules: Vec<(String, String)>,
    contract: Option<Contract>,
    forbidden_files: Vec<String>,
    /// The patterns that match nothing.
    idle: Vec<String>,
    /// Those that do nothing until their file is trusted.
    untrusted: Vec<String>,
    /// The settings files in subdirectories.
    unread: Vec<String>,
    /// Outside the workspace, under `run`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writable: Option<Vec<String>>,
    /// The names of the variables that the command does not get, under `run`.
    pub withheld: Vec<String>,
    pub notes: Vec<String>,
}

/// The patterns and the settings files that do nothing.
#[derive(Clone)]
pub struct Idle {
    pub patterns: Vec<String>,
    pub files: Vec<String>,
}

impl GuardBanner {
    pub fn new(settings: &Settings, StartedGuard { pid, socket, banner }: &StartedGuard, idle: Idle) -> Self {
        Self {
            workspace: settings.workspace.to_string_lossy().into_owned(),
            pid: *pid,
            socket: socket.to_string_lossy().into_owned(),
            agent: None,
            attached: None,
            rules: banner.rules.clone(),
            contract: banner.contract.clone().filter(Contract::is_open),
            forbidden_files: banner.forbidden_files.clone(),
            idle: idle.patterns,
            untrusted: settings.powerless_patterns(),
            unread: idle.files,
            writable: None,
            withheld: Vec::new(),
            notes: banner.notes.clone(),
        }
    }

    pub fn render(&self, for_stderr: bool) -> String {
        let mut rows = self.rules.clone();
        let mut row = |label: &str, value: String| rows.push((label.into(), value));
        if !self.idle.is_empty() {
            row("idle", format!("nothing matches {} so far", self.idle.join(", ")));
        }
        if !self.untrusted.is_empty() {
            row("idle", format!("{} can open nothing until you run `safe-workflow trust`", self.untrusted.join(", ")));
        }
        if !self.unread.is_empty() {
            row("idle", format!("{} will count only for a run that starts there", self.unread.join(", ")));
        }
        if let Some(contract) = &self.contract {
            let scope = contract.allowed_paths.join(", ");
            let scope = if scope.is_empty() { scope } else { format!(", and allows {scope}") };
            row("contract", format!("\"{}\" is still open{scope}", contract.title));
        }
        if let Some(first) = self.forbidden_files.first() {
            let (shown, rest) = self.forbidden_files.split_at(self.forbidden_files.len().min(SHOWN_FILES));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            row("closed", format!("{}{more} (to open one: --readable {})", shown.join(", "), quoted(first)));
        }
        if let Some(writable) = &self.writable {
            let except = if writable.is_empty() { String::new() } else { format!(", except {}", writable.join(", ")) };
            row("outside", format!("read-only{except}; dot entries in ~ are closed; caches and /tmp are private"));
        }
        if let Some(first) = self.withheld.first() {
            row("withheld", format!("{} (to pass one: --env {})", self.withheld.join(", "), quoted(first)));
        }
        self.attached.iter().for_each(|attached| row("attached", attached.clone()));
        self.notes.iter().for_each(|note| row("note", note.clone()));

        let agent = self.agent.as_ref().map(|agent| format!(" for {agent}")).unwrap_or_default();
        let title = format!("Guarding {}{agent}", text::line(&self.workspace));
        let (bold, dim) = (style_for(for_stderr).bold(), style_for(for_stderr).dim());
        let line = |(label, value): &(String, String)| format!("\n  {:<10} {}", dim.apply_to(label), text::line(value));
        format!("{}{}", bold.apply_to(title), rows.iter().map(line).collect::<String>())
    }
}

/// A plain style that knows its stream, since only one of the two may be a terminal that takes colour.
pub fn style_for(for_stderr: bool) -> Style {
    if for_stderr { Style::new().for_stderr() } else { Style::new() }
}
