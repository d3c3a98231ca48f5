//! The server's entry in an MCP client's configuration. Clients differ in its shape, and silently ignore
//! an entry of the wrong one.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::document::Document;
use super::{NAME, runs};

enum Shape {
    Common,
    VsCode,
    Opencode,
}

/// `program` is the command line up to its subcommand. An error is a phrase that follows the file's name.
pub fn add(document: &mut Document, program: &[PathBuf], file: &Path) -> Result<(), String> {
    let present = document.value();
    let words: Vec<_> = program.iter().map(|word| word.to_string_lossy()).chain(["mcp".into()]).collect();
    let (key, entry) = match shape(&present, file)? {
        Shape::Common => ("mcpServers", json!({"command": words[0], "args": words[1..]})),
        Shape::VsCode => ("servers", json!({"type": "stdio", "command": words[0], "args": words[1..]})),
        Shape::Opencode => ("mcp", json!({"type": "local", "command": words})),
    };
    if present[key].as_object().into_iter().flatten().any(|(name, server)| name == NAME || is_ours(server)) {
        return Ok(());
    }
    document.add(&[key], Some(NAME), entry).ok_or_else(|| format!("has no place for an object at {key}"))
}

fn shape(present: &Value, file: &Path) -> Result<Shape, String> {
    let file = std::path::absolute(file).unwrap_or_default();
    let is_opencodes = file.file_stem().is_some_and(|stem| stem == "opencode")
        || present["$schema"].as_str().is_some_and(|schema| schema.contains("opencode.ai"));
    let is_vs_codes = file.parent().is_some_and(|parent| parent.ends_with(".vscode") || parent.ends_with("Code/User"));
    if is_opencodes {
        Ok(Shape::Opencode)
    } else if is_vs_codes && !file.ends_with("mcp.json") {
        Err("is not where VS Code looks for servers, which is the mcp.json beside it".into())
    } else if is_vs_codes || (present["servers"].is_object() && present["mcpServers"].is_null()) {
        Ok(Shape::VsCode)
    } else if present["context_servers"].is_object() {
        Err("lists its servers under context_servers, a shape that this command does not write".into())
    } else {
        Ok(Shape::Common)
    }
}

fn is_ours(server: &Value) -> bool {
    let parts = [&server["command"], &server["args"]];
    let words = parts.into_iter().flat_map(|part| part.as_array().map_or(std::slice::from_ref(part), Vec::as_slice));
    runs(words.filter_map(Value::as_str), "mcp")
}
