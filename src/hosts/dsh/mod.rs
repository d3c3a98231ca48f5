//! The DSH plugin, embedded. `plugin/` holds its source, which is shipped as it is.

use std::path::Path;

use serde_json::json;

use crate::error::{Context, Result};

/// The id of the installed plugin's row in a profile, and so its name in DSH's plugin list.
pub const ROW: &str = "safe-workflow";
pub const ENTRY: &str = "index.mjs";

const SOURCES: &[(&str, &str)] = &[(ENTRY, include_str!("plugin/index.mjs"))];

/// Writes the plugin as a package, over an earlier one if that is there.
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
        ("cordis.patch.yml", format!("- insert:\n    - id: {ROW}\n      name: {ROW}\n")),
    ];
    std::fs::create_dir_all(directory).cannot(|| format!("create {}", directory.display()))?;
    let generated = generated.iter().map(|(name, content)| (*name, content.as_str()));
    for (name, content) in SOURCES.iter().copied().chain(generated) {
        let path = directory.join(name);
        std::fs::write(&path, content).cannot(|| format!("write {}", path.display()))?;
    }
    Ok(())
}
