//! `status` for people: labels down the left, and one fact a line.

use std::fmt::Display;
use std::path::Path;

use console::style;

use crate::api::RunEnding;
use crate::cli::allow::AllowSpeller;
use crate::cli::output::{self, say};
use crate::cli::words::{self, Tone};
use crate::control::protocol::{CheckState, Contract, StatusReply};
use crate::text::{self, counted};

const SHOWN_CHANGES: usize = 20;

pub fn print(status: &StatusReply, workspace: &Path) {
    let speller = AllowSpeller::new(workspace, status.guarded);
    let is_serving = status.guarded || status.runs.iter().any(|run| run.info.state == RunEnding::Running);
    let guard = if is_serving { Tone::Good.paint("running") } else { Tone::Attention.paint("not running") };
    print_section("Guard", [guard]);
    let mark = |run: &crate::api::SideRun| if Some(run.info.id) == status.run { "  <- shown below" } else { "" };
    print_section("Runs", status.runs.iter().map(|run| words::side_run(run, 60) + mark(run)));
    print_section(
        "Shared",
        status.shared.iter().take(SHOWN_CHANGES).map(|it| Tone::Attention.paint(words::shared(it))),
    );
    match &status.contract {
        Some(contract) => print_contract(contract),
        None => print_section("Task", ["none"]),
    }
    print_section("Checks", status.checks.iter().map(check));
    print_section("Changes", changes(status));

    let earlier = (status.refusals_omitted > 0).then(|| format!("and {} earlier", status.refusals_omitted));
    print_section("Refused", status.refusals.iter().map(|refusal| words::refusal(refusal, &speller)).chain(earlier));
    print_section("To close", status.blockers.iter().map(|blocker| text::line(blocker)));
    print_section("Held", status.held.iter().take(SHOWN_CHANGES).map(|path| Tone::Attention.paint(path)));
    if status.pending_questions > 0 {
        print_section("Waiting", [Tone::Attention.paint(counted(status.pending_questions, "question"))]);
    }

    if let Some(warning) = &status.warning {
        output::warning(text::line(warning));
    }
    if output::is_inside_run() {
        output::hint(text::line(&status.hint).replace("the action start", "`safe-workflow start`"));
    } else if status.pending_questions + status.held.len() > 0 {
        output::hint("`safe-workflow pending` shows the questions, and `safe-workflow watch` lets you answer them.");
    } else if !status.refusals.is_empty() {
        output::hint("`safe-workflow why PATH` names the rule behind a refusal, and what would lift it.");
    } else if !status.guarded && status.since.is_some() {
        output::hint("`safe-workflow log --kind denied` lists what earlier guards refused.");
    }
}

pub fn print_contract(contract: &Contract) {
    let (state, tone) = words::contract_state(contract);
    let about =
        format!("{}, {}, written by {}", text::line(&contract.id), tone.paint(state), words::author(contract.author));
    print_section("Task", [style(text::line(&contract.title)).bold().to_string(), about]);
    if contract.goal != contract.title {
        print_section("Goal", contract.goal.lines().map(text::line));
    }
    print_section("Acceptance", contract.acceptance.iter().map(|criterion| text::line(criterion)));
    let lists = [
        ("Allowed", &contract.allowed_paths),
        ("Forbidden", &contract.forbidden_paths),
        ("Asks before", &contract.require_approval_for),
    ];
    for (label, list) in lists.into_iter().filter(|(_, list)| !list.is_empty()) {
        print_section(label, [words::list(list)]);
    }
}

/// Prints nothing if there are no lines.
pub fn print_section(label: &str, lines: impl IntoIterator<Item = impl Display>) {
    for (index, line) in lines.into_iter().enumerate() {
        say!("{:<13}{line}", style(if index == 0 { label } else { "" }).dim());
    }
}

fn check(check: &CheckState) -> String {
    let (status, tone) = words::check_status(check.state);
    let line = format!("{:<7}  {}", tone.paint(status), text::line(&check.command));
    match words::check_remark(check) {
        remark if remark.is_empty() => line,
        remark => format!("{line}  {}", Tone::Quiet.paint(remark)),
    }
}

fn changes(status: &StatusReply) -> Vec<String> {
    let Some(since) = &status.since else { return vec!["none recorded".into()] };
    let total = status.changes.len() + status.changes_omitted;
    if total == 0 {
        return vec![format!("none since {since}")];
    }
    let mut lines = vec![format!("{} since {since}", counted(total, "path"))];
    let (changes, git) = words::apart_from_git(&status.changes);
    let items = words::outline(&changes, SHOWN_CHANGES);
    lines.extend(items.iter().map(|item| {
        let (letter, tone) = words::letter(item.status);
        format!("{} {}", tone.paint(letter), item.text)
    }));
    let unlisted = changes.len() - items.iter().map(|item| item.paths).sum::<usize>() + status.changes_omitted;
    lines.extend(words::remainder(changes.len(), unlisted, git));
    lines
}
