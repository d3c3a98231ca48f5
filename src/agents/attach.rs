//! The means by which `run` gives an agent its hooks and its tool: variables, files of the run's own, and amendments to the
//! agent's private copy of its settings.
//!
//! The command line is never changed. So they reach an agent that a script starts, and a version that knows none of them
//! still runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::state::{AgentState, make_directory, make_file};
use crate::error::{Context, Result};
use crate::sandbox::Amendment;
use crate::settings::{resolved, with_tilde};
use crate::text::quoted;

pub const NAME: &str = env!("CARGO_PKG_NAME");
/// A call of the tool lasts as long as a check and a person take, which the guard limits by itself.
pub const CALL_SECONDS: u64 = 24 * 60 * 60;

#[derive(Clone, Copy)]
pub enum Syntax {
    /// With comments.
    Json,
    Toml,
}

impl Syntax {
    /// `None` unless it is a table. A blank text is an empty one.
    pub fn parse(self, text: &str) -> Option<Value> {
        let value = match (self, text.trim_start_matches('\u{feff}').trim()) {
            (_, "") => Some(json!({})),
            (Self::Json, text) => jsonc_parser::parse_to_serde_value(text, &Default::default()).ok(),
            (Self::Toml, text) => toml::from_str(text).ok(),
        };
        value.filter(Value::is_object)
    }

    /// A missing file is an empty table.
    pub fn read(self, file: &Path) -> Option<Value> {
        self.parse(&if file.exists() { std::fs::read_to_string(file).ok()? } else { String::new() })
    }

    fn print(self, value: &Value) -> Option<String> {
        match self {
            Self::Json => Some(format!("{value:#}\n")),
            Self::Toml => toml::to_string(value).ok(),
        }
    }
}

/// Lays `top` over `base`. Tables are merged, and a list gains what it lacks.
pub fn merge(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(top)) => {
            let lacking: Vec<_> = top.iter().filter(|item| !base.contains(item)).cloned().collect();
            base.extend(lacking);
        }
        (base, top) => base.clone_from(top),
    }
}

/// Makes room for the server in `ours`, which must not be merged with one of that name from `setup`.
pub fn forget_server(settings: &mut Value, ours: &Value, key: &str) {
    let theirs = settings.get_mut(key).and_then(|servers| servers.get_mut(NAME));
    theirs.filter(|_| ours[key][NAME].is_object()).map(Value::take);
}

impl AgentState {
    pub(super) fn set(&mut self, variable: &str, value: impl Into<OsString>) {
        self.env.push((variable.into(), value.into()));
    }

    /// The command line that runs one of this program's commands on the workspace.
    pub(super) fn own_command(&self, command: &str) -> Result<Vec<String>> {
        let program = std::env::current_exe().cannot(|| "find this program")?;
        let words = [program.to_string_lossy(), "-C".into(), self.workspace().to_string_lossy(), command.into()];
        Ok(words.map(String::from).into())
    }

    /// For a shell.
    pub(super) fn hook_command(&self) -> Result<String> {
        Ok(self.own_command("hook")?.iter().map(quoted).collect::<Vec<_>>().join(" "))
    }

    /// The entry for the MCP server, in the shape that most clients take.
    pub(super) fn server(&self, more: &Value) -> Result<Value> {
        let words = self.own_command("mcp")?;
        let mut server = json!({"command": words.first(), "args": words.get(1..)});
        merge(&mut server, more);
        Ok(server)
    }

    /// Makes a file that the agent can read, and that ends with the run.
    pub(super) fn provide(&self, name: &str, content: &str) -> Result<PathBuf> {
        let file = self.private_dir().join(name);
        file.parent().map_or(Ok(()), make_directory).and_then(|()| make_file(&file, content)).map(|()| file)
    }

    /// Gives the settings in `file`. If they cannot be read, nothing can be added to them, and so nothing is attached.
    pub(super) fn settings(&mut self, file: &Path, syntax: Syntax) -> Value {
        let settings = syntax.read(file);
        settings.is_none().then(|| self.detach(format!("{} cannot be read as settings", with_tilde(file))));
        settings.unwrap_or_default()
    }

    /// Has `edit` change the agent's private copy of the settings in `file`. A second edit must change nothing more.
    pub(super) fn amend(&mut self, file: &Path, syntax: Syntax, edit: impl Fn(&mut Value) + Send + Sync + 'static) {
        self.amend_text(file, move |text| {
            let old = syntax.parse(text)?;
            let mut new = old.clone();
            edit(&mut new);
            if new == old { Some(text.into()) } else { syntax.print(&new) }
        });
    }

    pub(super) fn amend_text(&mut self, file: &Path, edit: impl Fn(&str) -> Option<String> + Send + Sync + 'static) {
        self.files.amendments.push(Amendment { file: resolved(file), edit: Arc::new(edit) });
    }
}
