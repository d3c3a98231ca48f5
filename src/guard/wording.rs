//! The text of questions. A person decides from it, so it leaves out nothing that a yes allows without saying so.

use crate::api::{ChangeKind, Difference};
use crate::workflow::{Contract, shorten};

/// More than any request's own text can hold, so only a harness's script is ever cut.
const COMMAND_CHARACTERS: usize = 20_000;
const LISTED_FILES: usize = 100;

/// The whole command, if a summary cannot hold it.
pub fn command_lines(command: &str) -> Vec<String> {
    if command.chars().count() <= 120 && !command.contains('\n') {
        return Vec::new();
    }
    let shown = shorten(command, COMMAND_CHARACTERS);
    let cut = (shown != command).then(|| format!("It is cut short here: the whole has {} bytes.", command.len()));
    shown.lines().map(|line| format!("  | {line}")).chain(cut).collect()
}

/// Each part of the new scope, with the old one beside it.
pub fn scope_lines(old: Option<&Contract>, new: &Contract) -> Vec<String> {
    let mut lines = vec![format!("goal: {}", shorten(&new.goal, 400))];
    let before = old.map(parts);
    for (index, (name, after)) in parts(new).into_iter().enumerate() {
        lines.push(match before.as_ref().map(|before| &before[index].1) {
            Some(before) if *before != after => format!("{name}: {before}  ->  {after}"),
            Some(_) => format!("{name}: {after}  (as before)"),
            None => format!("{name}: {after}"),
        });
    }
    lines
}

fn parts(contract: &Contract) -> [(&'static str, String); 5] {
    let spelled = |check: &String| match contract.check_authors.get(check) {
        Some(author) if author.is_person_backed() => format!("`{check}` (runs unasked)"),
        _ => format!("`{check}`"),
    };
    let quoted: Vec<_> = contract.checks.iter().map(spelled).collect();
    [
        ("allowedPaths", list(&contract.allowed_paths, "everything")),
        ("forbiddenPaths", list(&contract.forbidden_paths, "the operator's")),
        ("requireApprovalFor", list(&contract.require_approval_for, "every tool that changes things")),
        ("checks", list(&quoted, "none")),
        ("acceptance", shorten(&list(&contract.acceptance, "none"), 400).into()),
    ]
}

pub fn list(items: &[String], if_empty: &str) -> String {
    if items.is_empty() { if_empty.into() } else { items.join(", ") }
}

pub fn restore_lines(changes: &[Difference]) -> Vec<String> {
    let line = |change: &Difference| {
        let verb = match change.status {
            ChangeKind::Added => "bring back",
            ChangeKind::Modified => "revert",
            ChangeKind::Deleted => "remove",
        };
        format!("  {verb} {}", change.path.path)
    };
    let more =
        changes.len().checked_sub(LISTED_FILES).filter(|more| *more > 0).map(|more| format!("  and {more} more"));
    changes.iter().take(LISTED_FILES).map(line).chain(more).collect()
}
