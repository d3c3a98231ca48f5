//! The report as Markdown for a pull request.
//!
//! It leaves out the checks' output, which can hold secrets. Text that an agent can choose goes through [`code`] or
//! [`prose`].

use jiff::Timestamp;

use super::inert::{code, prose};
use super::trail::{KeptLine, Refused, Trail};
use super::{FullReport, RunReport};
use crate::api::{ChangeKind, Difference, Fold, LoggedAmendment, LoggedAnswer, LoggedRestore, Step};
use crate::cli::{log, words};
use crate::control::protocol::{CheckState, Contract, ReportReply};
use crate::text::counted;

/// The most entries of one list. The JSON form has more.
const LISTED: usize = 50;
const PATHS_OF_A_STEP: usize = 5;

/// Blocks, which blank lines will separate.
#[derive(Default)]
struct MarkdownPage(Vec<String>);

impl MarkdownPage {
    fn add(&mut self, block: impl Into<String>) {
        self.0.push(block.into());
    }

    fn list(&mut self, items: impl ExactSizeIterator<Item = String>) {
        let total = items.len();
        let more = (total > LISTED).then(|| format!("and {} more", total - LISTED));
        let lines: Vec<_> = items.take(LISTED).chain(more).map(|item| format!("- {item}")).collect();
        self.0.extend((!lines.is_empty()).then(|| lines.join("\n")));
    }

    /// A heading with its list, or nothing.
    fn section(&mut self, heading: &str, items: impl ExactSizeIterator<Item = String>) {
        if items.len() > 0 {
            self.add(format!("### {heading}"));
            self.list(items);
        }
    }
}

pub fn render(FullReport { task, trail }: &FullReport) -> String {
    let mut page = MarkdownPage::default();
    contract(&mut page, &task.contract, trail);
    checks(&mut page, task);
    story(&mut page, &task.steps);
    changes(&mut page, task);
    events(&mut page, trail);
    page.add("### Audit log");
    page.add(format!(
        "Head: {}. `safe-workflow log --verify --head HASH` checks the log against it.",
        code(&task.audit_head.hash)
    ));
    page.0.join("\n\n") + "\n"
}

fn contract(page: &mut MarkdownPage, contract: &Contract, trail: &Trail) {
    page.add(format!("## {}", prose(&contract.title)));
    if contract.goal != contract.title {
        page.add(format!("Goal: {}", prose(&contract.goal)));
    }
    let mut facts = vec![
        format!("State: **{}**", words::contract_state(contract).0),
        format!("Task: {}, written by {}", code(&contract.id), words::author(contract.author)),
        format!("Started: {}", time(contract.created_at)),
    ];
    facts.extend((!contract.is_open()).then(|| format!("Ended: {}", time(contract.updated_at))));
    let warning = "**Files were restored after the close**, so they may no longer be as this task left them";
    facts.extend((trail.restores_after_close > 0).then(|| warning.into()));
    for (label, patterns) in [("Allowed", &contract.allowed_paths), ("Forbidden", &contract.forbidden_paths)] {
        facts
            .extend((!patterns.is_empty()).then(|| format!("{label}: {}", codes(patterns.iter().map(String::as_str)))));
    }
    page.list(facts.into_iter());
    page.section("Acceptance (not checked by the guard)", contract.acceptance.iter().map(|criterion| prose(criterion)));
}

fn checks(page: &mut MarkdownPage, task: &ReportReply) {
    let check = |check: &CheckState| {
        let reason = check.reason.as_ref().map(|reason| format!(" ({})", prose(reason))).unwrap_or_default();
        let (status, author) = (words::check_status(check.state).0, words::author(check.author));
        format!("**{status}**{reason}: {}, written by {author}", code(&check.command))
    };
    page.add("### Checks");
    page.list(task.checks.iter().map(check));
    if task.checks.is_empty() {
        page.add(match task.contract.verifications.last() {
            None => "None was required, and none was run.".into(),
            Some(last) => {
                let verdict = if last.passed { "passed" } else { "failed" };
                format!("None was required. The last command to be verified, {}, {verdict}.", code(&last.command))
            }
        });
    }
}

fn changes(page: &mut MarkdownPage, task: &ReportReply) {
    page.add("### Changes");
    match task.changes.as_deref() {
        None => page.add("Unknown: history no longer reaches back to this task."),
        Some([]) => page.add("None."),
        Some(changes) => {
            let sum = |lines: fn(&Difference) -> Option<usize>| changes.iter().filter_map(lines).sum::<usize>();
            let (added, removed) = (sum(|change| change.insertions), sum(|change| change.deletions));
            page.add(format!("{}. Lines: +{added} -{removed}.", words::tally(changes)));
            list_changes(page, changes);
            page.add("### Test and build files that changed");
            page.add(match task.test_and_build_files.len() {
                0 => "None.",
                _ => "These can alter what a check tests, so read them before you trust one.",
            });
            page.list(task.test_and_build_files.iter().map(change));
        }
    }
}

fn list_changes(page: &mut MarkdownPage, changes: &[Difference]) {
    let (single, folds) = words::fold(changes.iter());
    page.list(single.into_iter().map(change));
    page.list(
        folds
            .into_iter()
            .map(|(text, all)| if matches!(all[0].folded, Some(Fold::Directory(_))) { code(&text) } else { text }),
    );
}

/// What was done, by prompt and step.
fn story(page: &mut MarkdownPage, steps: &[Step]) {
    steps.first().inspect(|_| page.add("### Steps"));
    for turn in steps.chunk_by(|a, b| (&a.run, &a.prompt) == (&b.run, &b.prompt)).take(LISTED) {
        turn[0].prompt.iter().for_each(|prompt| page.add(format!("Prompt: {}", prose(prompt))));
        let is_repeat = |a: &Step, b: &Step| (&a.command, &a.tool, a.taken_back) == (&b.command, &b.tool, b.taken_back);
        page.list(turn.chunk_by(is_repeat).collect::<Vec<_>>().into_iter().map(|same| {
            let mut seen = std::collections::BTreeSet::new();
            let outline: Vec<_> = same.iter().flat_map(|step| &step.outline).filter(|it| seen.insert(*it)).collect();
            let more = outline.len().checked_sub(PATHS_OF_A_STEP).filter(|more| *more > 0);
            let paths = codes(outline.into_iter().take(PATHS_OF_A_STEP).map(String::as_str))
                + &more.map(|more| format!(" and {more} more")).unwrap_or_default();
            let (first, last) = (&same[0], same[1..].last().map(|last| format!(" to {}", last.id)));
            let state = if first.taken_back { " (taken back)" } else { "" };
            format!("{}{} {}: {paths}{state}", first.id, last.unwrap_or_default(), code(&words::step_command(first)))
        }));
    }
}

/// For a run that had no contract.
pub fn render_run(RunReport { run, steps, changes, refusals }: &RunReport) -> String {
    let mut page = MarkdownPage::default();
    page.add(format!("## Run {}: {}", run.id, code(&run.command)));
    page.list(
        [
            format!("Started: {}", time(run.started_at)),
            format!("State: {}", words::run_ending(run)),
            "It had no contract, so **nothing is verified**".into(),
        ]
        .into_iter(),
    );
    story(&mut page, steps);
    page.add("### Changes");
    page.add(if changes.is_empty() { "None.".into() } else { format!("{}.", words::tally(changes)) });
    list_changes(&mut page, changes);
    page.section(
        "Refusals",
        refusals.iter().map(|it| {
            format!("{} {} by {}: {}", prose(&it.op), code(&it.path.path), code(&it.process), prose(&it.rule))
        }),
    );
    page.0.join("\n\n") + "\n"
}

fn change(change: &Difference) -> String {
    let verb = match change.status {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    let lines = change.insertions.zip(change.deletions).map(|(added, removed)| format!(" (+{added} -{removed})"));
    format!("{verb} {}{}", code(&words::changed_path(change)), lines.unwrap_or_default())
}

fn events(page: &mut MarkdownPage, trail: &Trail) {
    page.add("### Refusals");
    if !trail.logged {
        return page.add("Unknown: the audit log does not hold this task's start.");
    }
    page.list(trail.refusals.iter().map(|Refused { what, count }| {
        let times = if *count > 1 { format!(", {count} times") } else { String::new() };
        // A request on the socket is about no path.
        let path = if what.path.path == "." { String::new() } else { format!(" {}", code(&what.path.path)) };
        format!("{}{path} by {}{times}: {}", prose(&what.op), code(&what.process), prose(&what.rule))
    }));
    match (trail.refusals.len(), trail.refusals_omitted) {
        (0, 0) => page.add("None."),
        (_, 0) => {}
        (_, more) => page.add(format!("Only counted: {}.", counted(more as usize, "further refusal"))),
    }

    page.add("### Approvals");
    page.list(trail.answers.iter().map(answer));
    if trail.answers.is_empty() {
        page.add("None was asked for.");
    }
    page.section("Amendments", trail.amendments.iter().map(amendment));
    let (during, after) = trail.restores.split_at(trail.restores.len() - trail.restores_after_close);
    page.section("Restores", during.iter().map(restore));
    page.section("Restores after the close", after.iter().map(restore));
    if trail.events_omitted > 0 {
        page.add(format!("The audit log has {} more.", trail.events_omitted));
    }
}

fn answer(KeptLine { event, .. }: &KeptLine<LoggedAnswer>) -> String {
    format!("{}{}: {}", prose(&log::answer(event).0), log::by(event.by), prose(&event.summary))
}

fn amendment(KeptLine { line, event }: &KeptLine<LoggedAmendment>) -> String {
    let added = log::amended(event).into_iter().map(|(key, value)| format!("{} {}", prose(&key), code(&value)));
    let reason = event.reason.as_ref().map(|reason| format!("reason: {}", prose(reason)));
    format!("{}{}: {}", time(line.at), log::by(event.by), added.chain(reason).collect::<Vec<_>>().join("; "))
}

fn restore(KeptLine { event, .. }: &KeptLine<LoggedRestore>) -> String {
    let failure = event.error.as_ref().map(|error| format!(", which failed: {}", prose(error))).unwrap_or_default();
    let (way, ids) = if event.reverted.is_some() { ("without", &event.reverted) } else { ("to", &event.id) };
    format!("{way} {}{}{failure}", prose(ids.as_deref().unwrap_or_default()), log::by(event.by))
}

fn codes<'a>(items: impl Iterator<Item = &'a str>) -> String {
    items.map(code).collect::<Vec<_>>().join(", ")
}

fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}
