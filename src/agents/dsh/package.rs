//! The DSH plugin, which is embedded in this program, and the one question that it asks the program itself.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;
use serde_json::{Value, json};

use super::{ENTRY, OLD_ROW, PATCH_FILE, ROW};
use crate::control::protocol;
use crate::error::{Code, Context, Error, Result};

/// As the first argument, this makes the binary [`find_mount`] and not the command line.
pub const FIND_MOUNT_ARG: &str = "--find-mount";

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
    let program = std::env::current_exe().cannot(|| "find this program")?;
    let generated = [
        ("program.json", format!("{}\n", json!(program.to_string_lossy()))),
        ("package.json", format!("{manifest:#}\n")),
        (PATCH_FILE, format!("- id: {OLD_ROW}\n  disabled: true\n- insert:\n    - id: {ROW}\n      name: {ROW}\n")),
        // The plugin needs the tool's description even if DSH starts before any guard does.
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

/// Prints, as JSON, the guard's mount that the canonical path `directory` lies in, or `null`. It reads only the mount
/// table, so it never waits for a guard.
pub fn find_mount(directory: &Path) -> ExitCode {
    #[derive(Serialize)]
    struct GuardMount<'a> {
        at: &'a Path,
        socket: &'a Path,
    }
    let Ok(table) = safe_workflow_fs::mount_table() else { return ExitCode::FAILURE };
    let topmost = table.iter().rfind(|mount| directory.starts_with(&mount.at));
    let guards = topmost.filter(|mount| mount.fs_type == safe_workflow_fuse::FS_TYPE);
    let answer = guards.map(|mount| GuardMount { at: &mount.at, socket: &mount.source });
    serde_json::to_writer(std::io::stdout(), &answer).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
