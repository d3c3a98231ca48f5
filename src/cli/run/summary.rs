//! What `run` and `unmount` say last: what changed, what was refused, and the command that undoes it all.

use std::path::Path;

use super::banner::{pen, quoted};
use crate::cli::{Global, words};
use crate::control::protocol::{Refusal, Summary};
use crate::text::{self, counted};

/// Of each list, this many lines.
const SHOWN: usize = 12;

/// `program` is from [`invocation`].
pub fn render(program: &str, summary: &Summary, for_stderr: bool) -> String {
    let heading = |text: String| pen(for_stderr).bold().apply_to(text).to_string();
    let start = &summary.checkpoint_id;
    let mut lines = Vec::new();

    if summary.changes.is_empty() {
        lines.push(heading("No recorded changes.".into()));
    } else {
        lines.push(heading(format!("Changed {}", words::tally(&summary.changes))));
        let shown = summary.changes.iter().take(SHOWN);
        lines.extend(
            shown.map(|change| format!("  {} {}", words::letter(change.status).0, words::changed_path(change))),
        );
        lines.extend(more(summary.changes.len(), &format!("{program} diff {start} --stat")));
    }

    let refused = summary.refusals.len() + summary.refusals_omitted;
    if refused > 0 {
        lines.push(heading(format!("Refused {}", counted(refused, "operation"))));
        lines.extend(summary.refusals.iter().take(SHOWN).map(refusal));
        lines.extend(more(refused, &format!("{program} log")));
    }
    for pattern in &summary.scratch_suggestions {
        lines.push(format!(
            "git ignores a path that was refused. If a tool can make it again: --scratch {}",
            quoted(pattern)
        ));
    }
    if !summary.leftovers.is_empty() {
        let names: Vec<String> = summary.leftovers.iter().take(SHOWN).map(ToString::to_string).collect();
        lines.push(format!(
            "Moved {} into history: {}",
            counted(summary.leftovers.len(), "staging file"),
            names.join(", ")
        ));
    }
    if let Some(contract) = &summary.contract {
        lines.push(format!("Contract \"{}\": {}", text::line(&contract.title), words::contract_state(contract).0));
    }
    let warning = pen(for_stderr).yellow().bold().apply_to("warning:");
    lines.extend(summary.warnings.iter().map(|line| format!("{warning} {}", text::line(line))));
    if !summary.changes.is_empty() {
        lines.push(format!("To see it:  {program} diff {start}"));
        lines.push(format!("To undo it: {program} restore {start}"));
    }
    lines.join("\n")
}

fn refusal(Refusal { path, op, rule, process, count, .. }: &Refusal) -> String {
    let times = if *count > 1 { format!(", {count} times") } else { String::new() };
    format!("  {op} {path} by {}{times}: {}", text::line(process), text::line(rule))
}

fn more(total: usize, command: &str) -> Option<String> {
    (total > SHOWN).then(|| format!("  and {} more: {command}", total - SHOWN))
}

/// How a command that is typed where this one was must begin, to mean `workspace`.
pub fn invocation(workspace: &Path) -> String {
    if Global::default().workspace().is_ok_and(|implied| implied == workspace) {
        return "safe-workflow".into();
    }
    format!("safe-workflow -C {}", quoted(&workspace.to_string_lossy()))
}
