//! A text that takes the screen and scrolls: a diff, the plan of a restore, a whole question, the keys.

use std::collections::HashSet;

use crate::api::{Difference, OnConflict};
use crate::cli::words::{self, Tone};
use crate::control::protocol::{DiffReply, Question, RestoreReply};
use crate::text::{self, counted};

/// The most lines of a page, and characters of a line of a diff.
const MAX_LINES: usize = 20_000;
const MAX_LINE: usize = 2_000;

pub struct Page {
    pub title: String,
    /// Escaped.
    pub lines: Vec<(String, Tone)>,
    pub purpose: Purpose,
    /// The first line in sight.
    pub top: usize,
}

#[derive(PartialEq, Eq)]
pub enum Purpose {
    Reading,
    Question,
    /// Enter carries it out.
    Restore {
        checkpoint: String,
        on_conflict: OnConflict,
    },
}

impl Page {
    fn new(title: String, purpose: Purpose, lines: impl IntoIterator<Item = (String, Tone)>) -> Self {
        let mut lines: Vec<_> = lines.into_iter().take(MAX_LINES + 1).collect();
        if let Some(last) = lines.get_mut(MAX_LINES) {
            *last = ("The rest is too long to show here: use `safe-workflow diff`.".into(), Tone::Attention);
        }
        Self { title, lines, purpose, top: 0 }
    }

    pub fn diff(diff: &DiffReply) -> Self {
        let summary = if diff.changes.is_empty() { "Nothing changed.".into() } else { words::tally(&diff.changes) };
        let head = [plain(summary)].into_iter().chain(diff.changes.iter().map(change)).chain([plain("")]);
        let mut is_binary = false;
        let patch = diff.patch.lines().filter(|line| {
            is_binary &= !line.starts_with("diff --git ");
            let is_shown = !is_binary && !line.starts_with("index ");
            is_binary |= *line == "GIT binary patch";
            is_shown
        });
        let title = format!("Diff from {} to {}", diff.from, diff.to.as_deref().unwrap_or("now"));
        Self::new(title, Purpose::Reading, head.chain(patch.map(patch_line)))
    }

    pub fn restore(plan: &RestoreReply) -> Self {
        let checkpoint = plan.checkpoint.id.clone();
        let title = format!("Restore {checkpoint} ({})?", text::line(&plan.checkpoint.label));
        let in_conflict: HashSet<_> = plan.conflicts.iter().map(|conflict| &conflict.path).collect();
        let is_free = |change: &&Difference| !in_conflict.contains(&change.path);
        let changes: Vec<_> = plan.changes.iter().filter(is_free).cloned().collect();
        let mut lines = Vec::new();
        if !plan.conflicts.is_empty() {
            lines.push(plain("These were also changed from outside the guard, and will stay as they are:"));
            let conflicts = plan.conflicts.iter().map(|it| format!("! {}: {}", it.path, text::line(&it.reason)));
            lines.extend(conflicts.map(|line| (line, Tone::Bad)).chain([plain("")]));
        }
        if changes.is_empty() {
            lines.push(plain("There is nothing to restore."));
            return Self::new(title, Purpose::Reading, lines);
        }
        lines.push(plain(format!("This changes {}, and can be undone:", counted(changes.len(), "path"))));
        let (listed, git) = words::apart_from_git(&changes);
        lines.extend(listed.iter().map(|change| {
            let verb = words::restore_verb(change.status);
            (format!("{verb:<11} {}", words::changed_path(change)), words::letter(change.status).1)
        }));
        lines.extend(words::remainder(listed.len(), 0, git).map(plain));
        // A conflict that arises after a plan without any must stop the restore, not be passed over unseen.
        let on_conflict = if plan.conflicts.is_empty() { OnConflict::Refuse } else { OnConflict::Keep };
        Self::new(title, Purpose::Restore { checkpoint, on_conflict }, lines)
    }

    pub fn question(question: &Question) -> Self {
        Self::new(format!("All of question {}", question.id), Purpose::Question, question.text().lines().map(plain))
    }

    pub fn help() -> Self {
        let keys = "\
y          yes to the question, once
a          yes for the rest of the task, to what the question names
p          yes for the rest of the task, to a path pattern that you type
n          no
v          read the whole question
Tab        the next question
l  L       allow what was last refused: for this run, or for later ones too

← →        choose among runs side by side
↑ ↓  k j   choose a checkpoint, or scroll a page
Enter      what has changed since that checkpoint
s          what changed in the step that led to it
r          restore it: shows the plan, and asks first

PgUp PgDn  scroll the activity, or a page (also Space, Home, End)
Esc        back
q  Ctrl-C  quit; the guard goes on";
        Self::new("Keys".into(), Purpose::Reading, keys.lines().map(plain))
    }
}

fn plain(line: impl Into<String>) -> (String, Tone) {
    (line.into(), Tone::Plain)
}

fn change(change: &Difference) -> (String, Tone) {
    let (letter, tone) = words::letter(change.status);
    (format!("{letter} {}", words::changed_path(change)), tone)
}

pub fn patch_line(line: &str) -> (String, Tone) {
    let tone = match line.bytes().next() {
        Some(b'+') => Tone::Good,
        Some(b'-') => Tone::Bad,
        Some(b' ') => Tone::Plain,
        Some(b'd') if line.starts_with("diff ") => Tone::Attention,
        _ => Tone::Quiet,
    };
    let (shown, rest) = line.split_at(line.floor_char_boundary(MAX_LINE));
    (text::line(&shown.replace('\t', "    ")).into_owned() + if rest.is_empty() { "" } else { "…" }, tone)
}
