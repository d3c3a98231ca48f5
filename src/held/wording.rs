//! A held change as a question. Its diff is whole, since what is left out is where a program would hide.

use std::path::Path;
use std::time::Duration;

use safe_workflow_fs::{Kind, Root};

use crate::api::{Question, QuestionId, Topic};
use crate::rules::held::GIT_SETTINGS;
use crate::secrets;
use crate::shadows::{Change, Content};

const MAX_DIFF_TIME: Duration = Duration::from_millis(200);
/// A larger file is only named.
const MAX_SHOWN: usize = 256 << 10;

/// `copy` is where the agent's version is kept.
pub fn question(id: QuestionId, change: &Change, rule: String, copy: &Path, root: &Root) -> Question {
    let Change { path, base, own, since } = change;
    let (op, summary) = match (base, own) {
        (None, _) => ("create", format!("Accept the new {path}")),
        (_, None) => ("remove", format!("Accept the removal of {path}")),
        _ => ("change", format!("Accept the change to {path}")),
    };
    let mut lines = Vec::from_iter(kind_line(base.as_ref(), own.as_ref()));
    lines.extend(diff(base.as_ref(), own.as_ref()).unwrap_or_else(|| {
        let size =
            own.as_ref().map(|own| format!(" The agent's version has {} bytes: {}", own.bytes.len(), copy.display()));
        vec![format!("It is binary, or too large to show.{}", size.unwrap_or_default())]
    }));
    if let Some(dir) = path.parent().filter(|_| path.name() == "HEAD") {
        lines.push(format!(
            "With it, git takes {dir} for a repository, and runs what the hooks and settings there name."
        ));
        let settings = GIT_SETTINGS.iter().filter_map(|name| Content::real(root, &dir.join(name)).ok()?);
        lines.extend(settings.filter_map(|found| diff(None, Some(&found))).flatten());
    }
    let question = Question::new(Topic::Held, op, &summary, rule).with_details(lines);
    Question { id, path: Some(path.into()), asked_at: *since, ..question }
}

fn kind_line(base: Option<&Content>, own: Option<&Content>) -> Option<String> {
    let kind = |content: &Content| match content.kind {
        Kind::File if content.is_program() => "an executable file",
        Kind::File => "a plain file",
        Kind::Symlink => "a symlink, and this is its target",
        _ => "a directory",
    };
    let (old, new) = (base.map_or("a plain file", kind), kind(own?));
    (old != new || own?.kind == Kind::Symlink).then(|| format!("It will be {new}."))
}

/// Only the person's own tokens are taken out. Masking what the agent wrote would let it hide a command as a token.
fn diff(base: Option<&Content>, own: Option<&Content>) -> Option<Vec<String>> {
    let [old, new] = [base, own].map(|content| content.map_or(&[][..], |content| &content.bytes));
    if [old, new].iter().any(|bytes| bytes.len() > MAX_SHOWN || bytes.contains(&0)) {
        return None;
    }
    let [shown_old, shown_new] = [old, new].map(String::from_utf8_lossy);
    let diff = similar::TextDiff::configure().timeout(MAX_DIFF_TIME).diff_lines(&*shown_old, &*shown_new);
    let patch = secrets::without_those_of(old, &diff.unified_diff().missing_newline_hint(false).to_string());
    Some(patch.lines().map(|line| format!("  {}", line.replace('\t', "    "))).collect())
}
