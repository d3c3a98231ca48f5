//! The DSH plugin, embedded. `plugin/` holds its source, which is shipped as it is.

use std::path::Path;

use serde_json::{Value, json};

use crate::control::protocol;
use crate::error::{Code, Context, Error, Result};

/// The id of the installed plugin's row in a profile, and so its name in DSH's plugin list.
pub const ROW: &str = "safe-workflow";
/// The row of the plugin that this one replaces. Both register `safe_workflow`, so it is switched off.
pub const OLD_ROW: &str = "dsh-safe-workflow";
pub const ENTRY: &str = "index.mjs";

const SOURCES: &[(&str, &str)] = &[
    (ENTRY, include_str!("plugin/index.mjs")),
    ("calls.mjs", include_str!("plugin/calls.mjs")),
    ("command.mjs", include_str!("plugin/command.mjs")),
    ("connection.mjs", include_str!("plugin/connection.mjs")),
    ("dialogs.mjs", include_str!("plugin/dialogs.mjs")),
    ("entrances.mjs", include_str!("plugin/entrances.mjs")),
    ("guards.mjs", include_str!("plugin/guards.mjs")),
    ("mounts.mjs", include_str!("plugin/mounts.mjs")),
    ("refusals.mjs", include_str!("plugin/refusals.mjs")),
    ("terminal.mjs", include_str!("plugin/terminal.mjs")),
];

/// Writes the plugin as a package: into an empty directory, or over an earlier copy.
pub fn write_package(directory: &Path) -> Result<()> {
    let manifest = json!({
        "name": ROW,
        "version": env!("CARGO_PKG_VERSION"),
        "description": "Connects DeepSeek Harness to the safe-workflow guard",
        "license": env!("CARGO_PKG_LICENSE"),
        "type": "module",
        "main": ENTRY,
        "dsh": {"bundle": {"patch": "./cordis.patch.yml"}},
    });
    let generated = [
        ("package.json", format!("{manifest:#}\n")),
        (
            "cordis.patch.yml",
            format!("- id: {OLD_ROW}\n  disabled: true\n- insert:\n    - id: {ROW}\n      name: {ROW}\n"),
        ),
        // For when DSH starts before any guard does.
        ("tool.json", format!("{:#}\n", json!(protocol::tool()))),
    ];
    std::fs::create_dir_all(directory).cannot(|| format!("create {}", directory.display()))?;
    refuse_other_content(directory)?;
    let generated = generated.iter().map(|(name, content)| (*name, content.as_str()));
    for (name, content) in generated.chain(SOURCES.iter().copied()) {
        let path = directory.join(name);
        std::fs::write(&path, content).cannot(|| format!("write {}", path.display()))?;
    }
    Ok(())
}

/// A project's own `package.json` must not be written over.
fn refuse_other_content(directory: &Path) -> Result<()> {
    let is_empty = directory.read_dir().cannot(|| format!("list {}", directory.display()))?.next().is_none();
    let manifest = std::fs::read(directory.join("package.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    if is_empty || (manifest["name"] == ROW && manifest["dsh"].is_object()) {
        return Ok(());
    }
    let message = format!("{} holds something other than the plugin", directory.display());
    Err(Error::new(Code::InvalidArgument, message, "Name a new or empty directory."))
}
