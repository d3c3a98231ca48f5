//! Who wrote each line of a file. Going back through its versions, a line belongs to the change before which it is gone.

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, WsPath};
use similar::{Algorithm, DiffTag};

use super::capture::MAX_TEXT;
use super::journal::record::{Change, Seq, StepId};
use super::request::IsScratch;
use super::snapshot::{Past, Snapshot, When};
use super::timeline::{Owner, Timeline};
use crate::api::{BlameReply, BlamedLine};
use crate::error::{Code, Error, Result};

const OUTSIDE: &str = "outside";
const BEFORE: &str = "before";

pub fn blame(snapshot: &Snapshot<'_>, path: &WsPath, is_scratch: IsScratch<'_>) -> Result<BlameReply> {
    let timeline = Timeline::read(snapshot.view(), None)?;
    let mut now = snapshot.rewinder(is_scratch)?.into_past();
    let links = now.lookup(When::Now, path)?.and_then(|id| timeline.links.get(&now.real_stamp(id)?.file));
    let names = related_names(&timeline, links.into_iter().flatten().chain([path]).cloned().collect());
    let is_related = &|change: &Change| change.paths().any(|path| names.contains(path));
    let mut rewinder = snapshot.rewinder_of(is_scratch, is_related)?.noting_outside();
    let text = content(rewinder.past(), path)?.filter(|text| !text.contains(&0)).ok_or_else(|| {
        let message = format!("{path} is missing, or is no text file of up to {} MiB", MAX_TEXT >> 20);
        Error::new(Code::InvalidArgument, message, "`safe-workflow steps PATH` lists the steps that changed any path.")
    })?;
    let mut lines = Lines::new(text.clone());
    // The names that the file has had under the present owner, the earliest last.
    let (mut trail, mut owner) = (vec![path.clone()], None);
    while let Some(located) = rewinder.next_change(Seq(0))?.filter(|_| lines.open > 0) {
        if let Some(change) = located.change() {
            let is_linked = is_through_link(rewinder.past(), change, &trail)?;
            if let Some(name) = change.paths().filter(|name| is_linked || trail.contains(name)).last() {
                let (next, is_disturbed) = (timeline.owner(located.seq), rewinder.is_disturbed(change, name)?);
                if next != owner || is_disturbed {
                    lines.go_back(earlier(rewinder.past(), &mut trail)?, owner.map(Writer::Inside));
                    owner = next;
                }
                if is_disturbed && (is_linked || trail.contains(name)) {
                    rewinder.take_back_outside(change, name)?;
                    let left = change.presence(name).1.then(|| content(rewinder.past(), name)).transpose()?;
                    lines.go_back(left.unwrap_or(Some(Vec::new())), Some(Writer::Outside));
                }
            }
            if let Change::Rename { from, to, .. } = change {
                let moved: Vec<_> = trail.iter().filter_map(|name| name.rebase(to, from)).collect();
                trail.retain(|name| name == to || !name.starts_with(to));
                trail.extend(moved);
            }
        }
        rewinder.pass_record(located)?;
    }
    lines.go_back(earlier(rewinder.past(), &mut trail)?, owner.map(Writer::Inside));
    Ok(reply(&timeline, &text, &lines.writers))
}

fn reply(timeline: &Timeline, text: &[u8], writers: &[Option<Writer>]) -> BlameReply {
    let mut steps = std::collections::BTreeSet::<StepId>::new();
    let line = |(index, (text, writer)): (usize, (&[u8], &Option<Writer>))| {
        let step = match writer {
            Some(Writer::Inside(Owner::Step(id))) => (steps.insert(*id), id.to_string()).1,
            Some(Writer::Inside(Owner::Run(id))) => id.as_run().to_string(),
            Some(Writer::Outside) => OUTSIDE.into(),
            _ => BEFORE.into(),
        };
        BlamedLine { line: index + 1, step, text: String::from_utf8_lossy(text).trim_end_matches(['\n', '\r']).into() }
    };
    let lines = split(text).zip(writers).enumerate().map(line).collect();
    BlameReply {
        lines,
        steps: steps.into_iter().filter_map(|id| Some(timeline.describe(timeline.step(id)?))).collect(),
    }
}

/// Whether the change writes to the file under another of its names.
fn is_through_link(past: &mut Past<'_>, change: &Change, trail: &[WsPath]) -> Result<bool> {
    let (Change::Edit { path, before, .. }, Some(name)) = (change, trail.last()) else { return Ok(false) };
    let edited = before.has_other_names().then(|| past.lookup(When::Older, path)).transpose()?.flatten();
    Ok(edited.is_some() && edited == past.lookup(When::Older, name)?)
}

/// Every name that renames and hard links connect with one of `names`, and the directories above them.
fn related_names(timeline: &Timeline, mut names: FxHashSet<WsPath>) -> FxHashSet<WsPath> {
    let mut count = 0;
    // Directories that are moved into each other could make ever longer names.
    for _ in 0..8 {
        for (from, to, is_dir) in timeline.renames.iter().rev() {
            if *is_dir {
                names.extend(names.iter().filter_map(|name| name.rebase(to, from)).collect::<Vec<_>>());
            } else if names.contains(from) || names.contains(to) {
                names.extend([from.clone(), to.clone()]);
            }
        }
        for links in timeline.links.values() {
            if !links.is_disjoint(&names) {
                names.extend(links.iter().cloned());
            }
        }
        if std::mem::replace(&mut count, names.len()) == names.len() {
            break;
        }
    }
    names.iter().flat_map(WsPath::ancestors).chain(names.iter().cloned()).collect()
}

/// `None` unless it is a file whose bytes are known.
fn content(past: &mut Past<'_>, path: &WsPath) -> Result<Option<Vec<u8>>> {
    let Some(id) = past.lookup(When::Older, path)?.filter(|id| past.kind(*id) == Kind::File) else { return Ok(None) };
    let state = past.state(When::Older, id)?.into_owned();
    if state.is_certain() { past.bytes(id, &state, MAX_TEXT) } else { Ok(None) }
}

/// The file under the earliest name that has one, which is then all that is left of `trail`.
fn earlier(past: &mut Past<'_>, trail: &mut Vec<WsPath>) -> Result<Option<Vec<u8>>> {
    for name in trail.clone().into_iter().rev() {
        if past.lookup(When::Older, &name)?.is_some() {
            *trail = vec![name];
            return content(past, &trail[0]);
        }
    }
    trail.truncate(1);
    Ok(Some(Vec::new()))
}

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Inside(Owner),
    Outside,
}

struct Lines {
    /// The version reached, and for each of its lines which one it is today.
    text: Vec<u8>,
    today: Vec<Option<usize>>,
    writers: Vec<Option<Writer>>,
    /// How many have no writer yet.
    open: usize,
    /// Lines that a restore brought back, until the change that had removed them is reached.
    restored: FxHashMap<Vec<u8>, Vec<usize>>,
    /// A version since could not be read, after an edit from outside.
    is_in_doubt: bool,
}

impl Lines {
    fn new(text: Vec<u8>) -> Self {
        let count = split(&text).count();
        let (today, writers) = ((0..count).map(Some).collect(), vec![None; count]);
        Self { text, today, writers, open: count, restored: FxHashMap::default(), is_in_doubt: false }
    }

    /// `writer` turned `older` into the version reached.
    fn go_back(&mut self, older: Option<Vec<u8>>, writer: Option<Writer>) {
        let Some(older) = older else { return self.is_in_doubt = true };
        let writer = if std::mem::take(&mut self.is_in_doubt) { Some(Writer::Outside) } else { writer };
        // Most changes are small, so the lines around them are not compared one by one.
        let start = common_start(&older, &self.text);
        let (skipped, old, new) = (line_count(&older[..start]), &older[start..], &self.text[start..]);
        let (old, new): (Vec<_>, Vec<_>) = (split(old).collect(), split(new).collect());
        let later = self.today.split_off(skipped);
        for op in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
            if op.tag() == DiffTag::Equal {
                self.today.extend(&later[op.new_range()]);
                continue;
            }
            self.today.extend(old[op.old_range()].iter().map(|line| self.restored.get_mut(*line)?.pop()));
            for (index, line) in op.new_range().rev().filter_map(|at| Some((later[at]?, new[at]))) {
                if writer == Some(Writer::Inside(Owner::Restore)) {
                    self.restored.entry(line.to_vec()).or_default().push(index);
                } else {
                    (self.writers[index], self.open) = (writer, self.open - 1);
                }
            }
        }
        self.text = older;
    }
}

fn split(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n')
}

fn line_count(text: &[u8]) -> usize {
    text.iter().filter(|byte| **byte == b'\n').count()
}

/// The length of some whole lines with which both begin.
fn common_start(a: &[u8], b: &[u8]) -> usize {
    let same: usize = a.chunks(256).zip(b.chunks(256)).take_while(|(a, b)| a == b).map(|(a, _)| a.len()).sum();
    a[..same].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1)
}
