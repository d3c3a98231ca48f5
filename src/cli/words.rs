//! How contracts, checks and changes are put into words, so that every command and `watch` agree.
//!
//! All that these functions return is escaped for one line of a terminal.

use std::collections::{HashMap, HashSet};

use super::allow::AllowSpeller;
use crate::api::{ChangeKind, Difference, Fold, RunEnding, RunInfo, Step};
pub use crate::approvals::wording::restore_verb;
use crate::control::protocol::{Author, CheckState, CheckStatus, Contract, Outcome, Refusal, Role};
use crate::text::{self, counted};

/// What a colour means. Plain commands show it with [`Tone::paint`], and `watch` with styles of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Quiet,
    Good,
    Attention,
    Bad,
}

impl Tone {
    pub fn paint<D>(self, text: D) -> console::StyledObject<D> {
        let styled = console::style(text);
        match self {
            Self::Plain => styled,
            Self::Quiet => styled.dim(),
            Self::Good => styled.green(),
            Self::Attention => styled.yellow(),
            Self::Bad => styled.red(),
        }
    }
}

pub fn check_status(status: CheckStatus) -> (&'static str, Tone) {
    match status {
        CheckStatus::NotRun => ("not run", Tone::Quiet),
        CheckStatus::Running => ("running", Tone::Attention),
        CheckStatus::Failed => ("failed", Tone::Bad),
        CheckStatus::Stale => ("stale", Tone::Attention),
        CheckStatus::Fresh => ("passed", Tone::Good),
    }
}

/// Completes "written by …".
pub fn author(author: Author) -> &'static str {
    match author {
        Author::Operator => "the operator",
        Author::AgentApproved => "the agent, with a person's approval",
        Author::Agent => "the agent",
        Author::Unknown => "an unknown author",
    }
}

/// What to know about a check besides its command and status: why it is stale, and who wrote it unless a person did.
pub fn check_remark(check: &CheckState) -> String {
    let written = (!check.author.is_person_backed()).then(|| format!("written by {}", author(check.author)));
    let remarks: Vec<_> = check.reason.iter().map(|reason| text::line(reason).into_owned()).chain(written).collect();
    if remarks.is_empty() { String::new() } else { format!("({})", remarks.join("; ")) }
}

pub fn contract_state(contract: &Contract) -> (&'static str, Tone) {
    match &contract.ended {
        _ if contract.is_open() => ("open", Tone::Plain),
        None => ("closed", Tone::Quiet),
        Some(ending) => match (ending.outcome, ending.by) {
            (Outcome::Verified, _) => ("closed, verified", Tone::Good),
            (Outcome::Unverified, _) => ("closed, unverified", Tone::Attention),
            (Outcome::Forced, _) => ("closed by force, without its checks", Tone::Bad),
            (Outcome::Abandoned, Role::Operator) => ("abandoned by the operator", Tone::Bad),
            (Outcome::Abandoned, _) => ("abandoned by the agent", Tone::Bad),
        },
    }
}

pub fn run_ending(run: &RunInfo) -> String {
    match (run.state, run.exit_code) {
        (RunEnding::Running, _) => "running".into(),
        (RunEnding::Died, _) => "the guard died".into(),
        (RunEnding::Ended, code) => code.map_or("ended".into(), |code| format!("exit {code}")),
    }
}

pub fn letter(status: ChangeKind) -> (&'static str, Tone) {
    match status {
        ChangeKind::Added => ("A", Tone::Good),
        ChangeKind::Modified => ("M", Tone::Attention),
        ChangeKind::Deleted => ("D", Tone::Bad),
    }
}

/// With a final slash if it is a directory.
pub fn changed_path(change: &Difference) -> String {
    format!("{}{}", change.path, if change.kind == "directory" { "/" } else { "" })
}

/// The changes outside `.git`, and a line for the rest. One commit changes dozens of paths there, and they sort first.
pub fn apart_from_git(changes: &[Difference]) -> (Vec<&Difference>, Option<String>) {
    let (git, others): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.folded == Some(Fold::Git));
    (others, (!git.is_empty()).then(|| Fold::Git.describe(git.len())))
}

/// Some changes that take one line, and its text.
pub type Folded<'a> = (String, Vec<&'a Difference>);

/// The changes that a person reads one by one, and the folds.
pub fn fold<'a>(changes: impl Iterator<Item = &'a Difference> + Clone) -> (Vec<&'a Difference>, Vec<Folded<'a>>) {
    let mut folds = HashMap::<_, Vec<_>>::new();
    changes
        .clone()
        .filter_map(|it| Some((it.folded.as_ref()?, it)))
        .for_each(|(fold, it)| folds.entry(fold).or_default().push(it));
    folds.retain(|fold, changes| fold.is_worthwhile(changes.len()));
    let single = changes.filter(|change| change.folded.as_ref().is_none_or(|fold| !folds.contains_key(fold))).collect();
    let mut folds: Vec<Folded<'a>> =
        folds.into_iter().map(|(fold, all)| (text::line(&fold.describe(all.len())).into_owned(), all)).collect();
    folds.sort_by(|a, b| a.1[0].path.path.cmp(&b.1[0].path.path));
    (single, folds)
}

pub fn common_status(changes: &[&Difference]) -> ChangeKind {
    let first = changes.first().map(|first| first.status);
    first.filter(|status| changes.iter().all(|change| change.status == *status)).unwrap_or(ChangeKind::Modified)
}

/// Whether the changes below it imply it. `parents` is from [`parent_directories`].
pub fn is_implied(change: &Difference, parents: &HashSet<&str>) -> bool {
    change.kind == "directory" && change.status != ChangeKind::Modified && parents.contains(change.path.path.as_str())
}

/// Every directory that has one of `changes` somewhere below it.
pub fn parent_directories(changes: &[Difference]) -> HashSet<&str> {
    let mut parents = HashSet::new();
    for change in changes {
        let mut path = change.path.path.as_str();
        while let Some((parent, _)) = path.rsplit_once('/')
            && parents.insert(parent)
        {
            path = parent;
        }
    }
    parents
}

/// Escaped.
pub fn shared(crate::api::SharedPath { path, runs }: &crate::api::SharedPath) -> String {
    format!("{path} was changed by {}", Vec::from_iter(runs.iter().map(ToString::to_string)).join(" and by "))
}

/// Escaped. `width` is for its command.
pub fn side_run(crate::api::SideRun { info, task, pending_questions }: &crate::api::SideRun, width: usize) -> String {
    let facts = [
        Some(format!("{}, {}", run_ending(info), counted(info.paths, "path"))),
        (*pending_questions > 0).then(|| format!("{} waiting", counted(*pending_questions, "question"))),
        task.as_ref().map(|title| format!("task \"{}\"", text::shorten(title, 60))),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    text::line(&format!("{}  {}  {facts}", info.id, text::shorten(&info.command, width))).into_owned()
}

/// "Bash: cargo fmt", on one line.
pub fn step_command(step: &Step) -> String {
    let tool =
        step.tool.as_ref().filter(|tool| **tool != step.command).map(|tool| format!("{tool}: ")).unwrap_or_default();
    text::line(&(tool + &step.command.split_whitespace().collect::<Vec<_>>().join(" "))).into_owned()
}

/// The lines that end a list which has `shown` entries: how many `more` there are, and git's own.
pub fn remainder(shown: usize, more: usize, git: Option<String>) -> impl Iterator<Item = String> {
    let parts = (more > 0).then(|| format!("{more} more")).into_iter().chain(git);
    parts.zip(shown..).map(|(part, above)| if above == 0 { part } else { format!("and {part}") })
}

/// One line of a list of changes.
pub struct OutlineLine {
    pub status: ChangeKind,
    pub text: String,
    /// How many changes it stands for.
    pub paths: usize,
}

/// The first `room` lines of a list of changes, with the folds last. If the changes do not all fit, one line stands for all
/// of a directory that came or went.
pub fn outline(changes: &[&Difference], room: usize) -> Vec<OutlineLine> {
    let (single, mut folds) = fold(changes.iter().copied());
    folds.truncate(room.div_ceil(2));
    let room = room - folds.len();
    let is_long = single.len() > room;
    let mut items = Vec::new();
    let mut rest = &single[..];
    while let Some(first) = rest.first().filter(|_| items.len() < room) {
        let path = changed_path(first);
        let top = (is_long && first.kind == "directory" && first.status != ChangeKind::Modified).then_some(&path);
        let paths = top.map_or(1, |top| rest.iter().take_while(|it| changed_path(it).starts_with(top)).count());
        let text = if paths > 1 { format!("{path} ({paths} paths)") } else { path };
        items.push(OutlineLine { status: first.status, text, paths });
        rest = &rest[paths..];
    }
    items.extend(folds.into_iter().map(|(text, all)| OutlineLine {
        status: common_status(&all),
        text,
        paths: all.len(),
    }));
    items
}

/// "3 paths: 1 added, 2 modified".
pub fn tally(changes: &[Difference]) -> String {
    let count = |(status, name)| {
        let count = changes.iter().filter(|change| change.status == status).count();
        (count > 0).then(|| format!("{count} {name}"))
    };
    let parts =
        [(ChangeKind::Added, "added"), (ChangeKind::Modified, "modified"), (ChangeKind::Deleted, "deleted")].map(count);
    format!("{}: {}", counted(changes.len(), "path"), parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

pub fn list(items: &[String]) -> String {
    text::line(&items.join(", ")).into_owned()
}

/// "write .env by bash, 3 times: RULE".
pub fn refusal(Refusal { path, op, rule, process, count, lift, .. }: &Refusal, speller: &AllowSpeller) -> String {
    let times = if *count > 1 { format!(", {count} times") } else { String::new() };
    format!(
        "{} {path} by {}{times}: {}{}",
        text::line(op),
        text::line(process),
        text::line(rule),
        speller.ending(lift.as_ref())
    )
}
