//! What `run` and `unmount` say last: what changed, what was refused, and the command that undoes it all.

use std::collections::BTreeSet;
use std::path::Path;

use super::banner::style_for;
use crate::api::Lift;
use crate::cli::allow::AllowSpeller;
use crate::cli::global::invocation;
use crate::cli::words;
use crate::control::protocol::{Question, Refusal, Summary};
use crate::text::{self, counted, quoted};

/// Of each list, this many lines.
const SHOWN: usize = 12;
/// Each of these comes with its diff.
const SHOWN_HELD: usize = 5;

/// How commands are typed where this one was. Make it while the current directory still exists.
pub struct Typed {
    pub program: String,
    speller: AllowSpeller,
}

impl Typed {
    pub fn new(workspace: &Path) -> Self {
        Self { program: invocation(workspace), speller: AllowSpeller::new(workspace, false) }
    }
}

pub fn render(typed: &Typed, summary: &Summary, for_stderr: bool) -> String {
    let Typed { program, speller } = typed;
    let heading = |text: String| style_for(for_stderr).bold().apply_to(text).to_string();
    let start = summary.run.map_or_else(|| summary.checkpoint_id.clone(), String::from);
    let mut lines = Vec::new();

    if summary.changes.is_empty() {
        lines.push(heading("No recorded changes.".into()));
    } else {
        lines.push(heading(format!("Changed {}", words::tally(&summary.changes))));
        let (changes, gits) = words::apart_from_git(&summary.changes);
        let items = words::outline(&changes, SHOWN);
        let omitted = changes.len() - items.iter().map(|item| item.paths).sum::<usize>();
        lines.extend(items.iter().map(|item| format!("  {} {}", words::letter(item.status).0, item.text)));
        lines.extend(words::remainder(items.len(), 0, gits).map(|rest| format!("  {rest}")));
        lines.extend(more(omitted, &format!("{program} diff {start} --stat")));
    }
    let shared = summary.shared.iter().filter(|it| summary.run.is_some_and(|run| it.runs.contains(&run)));
    lines.extend(shared.take(SHOWN).map(words::shared));

    if let Some(first) = summary.held.first() {
        lines.push(heading(format!("Held {} for you", counted(summary.held.len(), "change"))));
        for Question { id, summary, details, .. } in summary.held.iter().take(SHOWN_HELD) {
            lines.push(format!("  {id:<3} {summary}"));
            lines.extend(details.iter().take(SHOWN).map(|line| format!("    {line}")));
            lines.extend(
                more(details.len().saturating_sub(SHOWN), &format!("{program} pending"))
                    .map(|more| format!("    {more}")),
            );
        }
        lines.extend(more(summary.held.len().saturating_sub(SHOWN_HELD), &format!("{program} pending")));
        let all = if summary.held.len() > 1 { "; with --pattern '**' that is for all" } else { "" };
        lines.push(format!("To answer:  {program} approve {0}, or deny {0}{all}", first.id));
    }

    let refused = summary.refusals.len() + summary.refusals_omitted;
    if refused > 0 {
        lines.push(heading(format!("Refused {}", counted(refused, "operation"))));
        // One line stands for all that the same flag would let through.
        let mut flags = BTreeSet::new();
        let is_new = |it: &&Refusal| it.lift.as_ref().and_then(Lift::flag).is_none_or(|flag| flags.insert(flag));
        let shown: Vec<_> = summary.refusals.iter().filter(is_new).take(SHOWN).collect();
        lines.extend(shown.iter().map(|refusal| format!("  {}", words::refusal(refusal, speller))));
        lines.extend(more(refused - shown.len(), &format!("{program} log")));
        // A change that could not be recorded was refused by no rule, so its fix needs a line of its own.
        let unrecorded = summary.refusals.iter().find(|refusal| refusal.op == "change");
        lines.extend(unrecorded.and_then(|refusal| Some(text::line(refusal.operator_hint.as_ref()?).into_owned())));
    }
    for pattern in &summary.scratch_suggestions {
        lines.push(format!(
            "git ignores a path that was refused. --allow {0} opens it; --scratch {0} also keeps no history of it",
            text::line(&quoted(pattern))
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
    let warning = style_for(for_stderr).yellow().bold().apply_to("warning:");
    lines.extend(summary.warnings.iter().map(|line| format!("{warning} {}", text::line(line))));
    if let Some(run) = summary.run.filter(|_| !summary.changes.is_empty()) {
        lines.push(format!("To review:  {program} review {run}"));
        lines.push(format!("To see it:  {program} show {run}"));
        lines.push(format!("To undo it: {program} undo --run {run}"));
    } else if !summary.changes.is_empty() {
        lines.push(format!("To review:  {program} review"));
        lines.push(format!("To see it:  {program} diff {start}"));
        lines.push(format!("To undo it: {program} restore {start}"));
    }
    lines.join("\n")
}

fn more(omitted: usize, command: &str) -> Option<String> {
    (omitted > 0).then(|| format!("  and {omitted} more: {command}"))
}
