//! How contracts, checks and changes are put into words, so that every command and `watch` agree.
//!
//! All that these functions return is escaped for one line of a terminal.

use super::allow::AllowSpeller;
use crate::api::{ChangeKind, Difference};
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
    // Hooks and configuration stay in the list, because a person must see a change to those.
    let is_bookkeeping = |change: &&Difference| {
        let name = change.path.path.strip_prefix(".git/").and_then(|below| below.split('/').next());
        name.is_some_and(|name| {
            ["objects", "refs", "logs", "index", "packed-refs", "shallow", "sequencer", "lfs", "rr-cache"]
                .contains(&name)
                || name.starts_with("rebase-")
                || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        })
    };
    let (git, others): (Vec<_>, Vec<_>) = changes.iter().partition(is_bookkeeping);
    (others, (!git.is_empty()).then(|| format!("{} of git's own", counted(git.len(), "path"))))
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

/// The first `room` lines of a list of changes. If the changes do not all fit, one line stands for all of a directory
/// that came or went, and for all in a `node_modules`, so that an install does not crowd out an edit.
pub fn outline(changes: &[&Difference], room: usize) -> Vec<OutlineLine> {
    let is_long = changes.len() > room;
    let mut items = Vec::new();
    let mut rest = changes;
    while let Some(first) = rest.first().filter(|_| items.len() < room) {
        let path = changed_path(first);
        let packages = path.find("node_modules/").map(|at| &path[..at + "node_modules/".len()]);
        let is_whole = first.kind == "directory" && first.status != ChangeKind::Modified;
        let top = packages.or(is_whole.then_some(&path)).filter(|_| is_long);
        let paths = top.map_or(1, |top| rest.iter().take_while(|it| changed_path(it).starts_with(top)).count());
        items.push(match top.filter(|_| paths > 1) {
            Some(top) => {
                let status = if top == path { first.status } else { ChangeKind::Modified };
                OutlineLine { status, text: format!("{top} ({paths} paths)"), paths }
            }
            None => OutlineLine { status: first.status, text: path, paths },
        });
        rest = &rest[paths..];
    }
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
