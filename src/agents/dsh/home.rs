//! DSH under `run`: its home, with the plugin loaded and the profiles closed.
//!
//! The plugin is named in a private copy of the home's patch file, mounted over the real one. DSH applies that file to
//! every profile, so the plugin loads however DSH is started: directly, through a package manager or by a script.
//!
//! DSH writes among its profiles at every start. So it gets a stand-in for that directory, which ends with the run, and
//! in which each real profile's own files appear read-only. The exception is a profile's patch file: DSH 0.2 saves its
//! settings there, and its first screen stays until one is saved. That file is a writable copy, and since it can name
//! code, DSH is told not to reload it when it changes.

use std::ffi::OsString;
use std::path::Path;

use serde_json::{Value, json};

use super::{ENTRY, OLD_ROW, PATCH_FILE, ROW, write_package};
use crate::agents::state::{AgentState, make_directory, make_file, real};
use crate::error::{Code, Context, Error, Result};
use crate::settings::with_tilde;

/// What DSH makes anew when it is missing, in a profile and beside the profiles.
const GENERATED_IN_PROFILE: &[&str] = &["cordis.yml", ".dsh-module-fallback"];
const GENERATED_BESIDE_PROFILES: &str = "node_modules";

pub fn prepare(state: &mut AgentState, home: &Path) -> Result<()> {
    let private_dir = &state.private_dir().to_owned();
    // Only what exists can be mounted on.
    make_file(&home.join(PATCH_FILE), "[]\n")?;
    make_directory(&home.join("profiles"))?;
    load_plugin(state, home, private_dir)?;
    stand_in_for_profiles(state, &real(&home.join("profiles"))?, &private_dir.join("dsh-profiles"))?;
    state.notes.push(format!(
        "DSH can write its sessions and keys in {}; plugins are closed, and changes to a profile end with this run",
        with_tilde(home)
    ));
    Ok(())
}

fn load_plugin(state: &mut AgentState, home: &Path, private_dir: &Path) -> Result<()> {
    let package = private_dir.join("dsh-plugin");
    write_package(&package)?;
    let ours = [
        // An installed copy, or the plugin that this one replaces, would register the same tool.
        json!({"id": ROW, "disabled": true}),
        json!({"id": OLD_ROW, "disabled": true}),
        json!({"insert": [{"id": "safe-workflow-run", "name": package.join(ENTRY).to_string_lossy()}]}),
    ];
    let rows =
        [json!({"id": "hmr", "disabled": true})].into_iter().chain(ours.into_iter().filter(|_| state.attaches()));
    let rows: Vec<_> = rows.map(|row| row.to_string()).collect();

    let theirs = real(&home.join(PATCH_FILE))?;
    state.refuse_overlap(&theirs)?;
    let merged = prepend(&read(&theirs)?, &rows).ok_or_else(|| {
        let message = format!("{} is not a YAML list, so the plugin cannot be added to it", theirs.display());
        Error::new(Code::InvalidSettings, message, "Make it a list of patches, or `[]`.")
    })?;
    let ours = private_dir.join(PATCH_FILE);
    make_file(&ours, &merged)?;
    state.bind(&ours, &theirs, false);
    Ok(())
}

/// Puts `rows` at the head of a YAML list. The rest stays text, since it may hold tags that only DSH can read.
fn prepend(list: &str, rows: &[String]) -> Option<String> {
    let list = list.trim_start_matches('\u{feff}');
    let mut offset = 0;
    for line in list.split_inclusive('\n') {
        let content = line.trim();
        let indent = &line[..line.len() - line.trim_start().len()];
        let (head, tail) = list.split_at(offset);
        let first_word = content.split_whitespace().next().unwrap_or("#");
        if content.starts_with('[') {
            return Some(format!("{head}[{}, {}", rows.join(", "), &tail[indent.len() + 1..]));
        } else if first_word == "-" {
            let rows: String = rows.iter().map(|row| format!("{indent}- {row}\n")).collect();
            return Some(format!("{head}{rows}{tail}"));
        } else if !first_word.starts_with('#') && content != "---" {
            return None;
        }
        offset += line.len();
    }
    Some(format!("[{}]\n", rows.join(", ")))
}

fn stand_in_for_profiles(state: &mut AgentState, profiles: &Path, stand_in: &Path) -> Result<()> {
    state.refuse_overlap(profiles)?;
    make_directory(stand_in)?;
    state.bind(stand_in, profiles, true);
    for name in names(profiles, &[GENERATED_BESIDE_PROFILES])? {
        if profiles.join(&name).is_dir() {
            stand_in_for_profile(state, &profiles.join(&name), &stand_in.join(&name))?;
        }
    }
    Ok(())
}

fn stand_in_for_profile(state: &mut AgentState, profile: &Path, stand_in: &Path) -> Result<()> {
    make_directory(stand_in)?;
    // A mount point cannot be renamed away.
    state.bind(stand_in, profile, true);
    for name in names(profile, GENERATED_IN_PROFILE)? {
        let Ok(source) = profile.join(&name).canonicalize() else { continue };
        let (copy, target) = (stand_in.join(&name), profile.join(&name));
        state.refuse_overlap(&source)?;
        if name == PATCH_FILE {
            make_file(&copy, &read(&source)?)?;
        } else if name == "package.json" {
            make_file(&copy, &without_live_reload(read(&source)?))?;
            state.bind(&copy, &target, false);
        } else {
            if source.is_dir() { make_directory(&copy) } else { make_file(&copy, "") }?;
            state.bind(&source, &target, false);
        }
    }
    Ok(())
}

/// DSH 0.1 takes this from the profile's manifest, and not from the row `hmr`.
fn without_live_reload(manifest: String) -> String {
    let Ok(mut fields) = serde_json::from_str::<Value>(&manifest) else { return manifest };
    let Some(profile) = fields.pointer_mut("/dsh/profile").and_then(Value::as_object_mut) else { return manifest };
    profile.insert("patchReload".into(), "startup".into());
    format!("{fields:#}\n")
}

fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).cannot(|| format!("read {}", file.display()))
}

fn names(directory: &Path, except: &[&str]) -> Result<Vec<OsString>> {
    let names = std::fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = names.cannot(|| format!("list {}", directory.display()))?;
    names.retain(|name| !except.iter().any(|skipped| name == skipped));
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::prepend;

    #[test]
    fn rows_go_first_in_every_style_of_list() {
        let rows = ["{a}".to_owned(), "{b}".to_owned()];
        for (list, merged) in [
            ("", "[{a}, {b}]\n"),
            ("# only a comment", "[{a}, {b}]\n"),
            ("# mine\n[]\n", "# mine\n[{a}, {b}, ]\n"),
            ("\u{feff}  [{id: x}]", "[{a}, {b}, {id: x}]"),
            ("---\r\n\r\n- id: x\r\n", "---\r\n\r\n- {a}\n- {b}\n- id: x\r\n"),
            ("  -\n    id: !!js x\n", "  - {a}\n  - {b}\n  -\n    id: !!js x\n"),
        ] {
            assert_eq!(prepend(list, &rows).as_deref(), Some(merged), "{list:?}");
        }
        assert_eq!(prepend("id: x\n", &rows), None);
    }
}
