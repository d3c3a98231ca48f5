//! What was done from outside the guard, as the rewinder comes upon it.
//!
//! No record says so. It shows as a difference between how the guard left a file and how that file was next found. A
//! stamp only says where to look: whether the content changed is decided by the content.
//!
//! Tools such as `sed -i` save a file by putting a new one in its place. So each *handover* of a path from one file to
//! the next is noted too, by which an edit of the last file finds its way back to the first.

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, WsPath};

use super::past::{ObjectId, Past, When};
use super::state::State;
use crate::error::Result;
use crate::history::journal::Source;
use crate::history::journal::record::{Change, ContentId, Seq, Stamp, is_git_object};

#[derive(Default)]
pub struct Outside {
    changes: Vec<OutsideChange>,
    /// Those that made an object, which can turn out to be in nobody's way.
    creations: FxHashMap<ObjectId, OutsideChange>,
    /// Those that have turned out so, each as it was first noted.
    harmless_creations: FxHashMap<ObjectId, OutsideChange>,
    /// Newest first.
    versions: Vec<FoundVersion>,
    traces: FxHashMap<ObjectId, Trace>,
    /// The paths that are empty at the moment reached, and the file that comes to each next.
    arrivals: FxHashMap<WsPath, Arrival>,
    hashes: FxHashMap<ContentId, u128>,
    texts: FxHashMap<ContentId, Source>,
    added_git_objects: FxHashSet<WsPath>,
    /// Each as it was when it went.
    removed_git_objects: Vec<(WsPath, State)>,
}

pub struct OutsideChange {
    pub object: ObjectId,
    /// It came after this record, and before the object's next.
    pub after: Seq,
    pub path: WsPath,
    pub kind: OutsideKind,
}

impl OutsideChange {
    /// The file as this left it, if it wrote one.
    pub fn found(&self) -> Option<&State> {
        match &self.kind {
            OutsideKind::Edited(edit) => Some(&edit.found),
            OutsideKind::Created { found, .. } => Some(found),
            _ => None,
        }
    }
}

pub enum OutsideKind {
    Edited(Box<OutsideEdit>),
    /// `mode` is the new one, if it changed. The extended attributes are all that were found.
    Attributes {
        mode: Option<u32>,
        xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    },
    Removed,
    /// At a path that the guard had taken from another object, or in place of one of another kind.
    Created {
        in_place_of: Option<ObjectId>,
        found: Box<State>,
    },
    /// Records are missing, for this reason.
    Unknown(&'static str),
}

pub struct OutsideEdit {
    pub found: State,
    /// The file as the guard had left it, and its hash, as far as the journal has them.
    pub left: Option<State>,
    pub left_hash: Option<u128>,
    /// If not, the older moment has this edit already: the guard has not written to the file between the two.
    pub needs_merging: bool,
    /// Whether what was found is not the inode that the guard left.
    pub is_another_file: bool,
    /// The record just after it, if the guard went on to replace that content.
    pub version: Option<Seq>,
}

/// Content that the guard found just before the record `seq`, and then replaced.
#[derive(Clone)]
pub struct FoundVersion {
    pub seq: Seq,
    pub path: WsPath,
    pub stamp: Stamp,
    /// If not, the guard replaced only a part, or nothing but the time, and the rest was replaced from outside.
    is_whole: bool,
}

/// What the records passed so far say of one object.
#[derive(Default)]
struct Trace {
    /// How its earliest record found it. `None` if that is the one that made it.
    found: Option<FoundVersion>,
    /// Whether one of them, before the next edit from outside, writes or removes it.
    is_replaced: bool,
    /// Whether one of them gives it a name that was not moved from elsewhere.
    was_named: bool,
    first_rename: Option<Seq>,
    /// Its earliest edit from outside, while that needs no merging.
    open_edit: Option<usize>,
    /// The latest first.
    handovers: Vec<Handover>,
}

#[derive(Clone, Copy)]
struct Arrival {
    object: ObjectId,
    seq: Seq,
    is_birth: bool,
}

struct Handover {
    from: ObjectId,
    /// The record by which `from` left the path.
    left: Seq,
    to: Arrival,
}

impl Outside {
    pub fn note_hashes(&mut self, hashes: &[(ContentId, u128)]) {
        self.hashes.extend(hashes.iter().copied());
    }

    pub fn has_hash(&self, left: &Stamp) -> bool {
        self.hashes.contains_key(&left.content_id())
    }

    pub fn note_text(&mut self, of: ContentId, source: Source) {
        self.texts.insert(of, source);
    }

    pub fn note(&mut self, object: ObjectId, after: Seq, path: &WsPath, kind: OutsideKind) {
        let change = OutsideChange { object, after, path: path.clone(), kind };
        match change.kind {
            OutsideKind::Created { .. } => self.creations.extend([(object, change)]),
            _ => self.changes.push(change),
        }
    }

    pub fn forget_creation(&mut self, object: ObjectId) {
        if let Some(change) = self.creations.remove(&object) {
            self.harmless_creations.entry(object).or_insert(change);
        }
    }

    /// `change` is undone. `object` is its file, unless that is gone without trace.
    pub fn note_git_object(&mut self, past: &Past<'_>, object: Option<ObjectId>, change: &Change) -> Result<()> {
        match (change, object) {
            (Change::Create { path } | Change::Link { path, .. } | Change::Rename { to: path, .. }, _) => {
                self.added_git_objects.extend(is_git_object(path).then(|| path.clone()));
            }
            (Change::Remove { path, image: Some(_), .. }, Some(id)) if is_git_object(path) => {
                self.removed_git_objects.push((path.clone(), past.state(When::Older, id)?.into_owned()));
            }
            _ => {}
        }
        Ok(())
    }

    pub fn has_added_git_object(&self, path: &WsPath) -> bool {
        self.added_git_objects.contains(path)
    }

    pub fn removed_git_objects(&self) -> &[(WsPath, State)] {
        &self.removed_git_objects
    }

    /// The record `seq` is undone, and `object` is its file. `is_whole` if history has all that the file held before.
    pub fn note_record(&mut self, object: ObjectId, seq: Seq, change: &Change, is_whole: bool) {
        let trace = self.traces.entry(object).or_default();
        trace.found = change.before().map(|&stamp| FoundVersion { seq, path: change.path().clone(), stamp, is_whole });
        let writes = matches!(change, Change::Create { .. } | Change::Edit { wrote: true, .. });
        trace.is_replaced |= writes || matches!(change, Change::Remove { .. });
        let open = trace.open_edit.take_if(|_| writes).map(|index| &mut self.changes[index].kind);
        if let Some(OutsideKind::Edited(edit)) = open {
            edit.needs_merging = true;
        }
        let (came_to, left) = match change {
            Change::Create { path } | Change::Link { path, .. } => (Some(path), None),
            Change::Rename { from, to, exchanged: None, .. } => (Some(to), Some(from)),
            Change::Remove { path, .. } => (None, Some(path)),
            _ => (None, None),
        };
        trace.was_named |= came_to.is_some() && left.is_none();
        trace.first_rename = came_to.and(left).map(|_| seq).or(trace.first_rename);
        if let Some(to) = left.and_then(|path| self.arrivals.remove(path)).filter(|to| to.object != object) {
            self.traces.entry(to.object).or_default().handovers.push(Handover { from: object, left: seq, to });
        }
        let is_birth = matches!(change, Change::Create { .. });
        self.arrivals.extend(came_to.map(|path| (path.clone(), Arrival { object, seq, is_birth })));
    }

    /// The record `seq` left `object` as `left`, if that is known, and it was then found otherwise.
    pub fn note_difference(
        &mut self,
        past: &mut Past<'_>,
        (object, seq, path): (ObjectId, Seq, &WsPath),
        left: Option<&Stamp>,
        stamp: &Stamp,
    ) -> Result<()> {
        // An mtime that is not the guard's doing must not be set back.
        past.older_state_mut(object)?.was_written |= left.is_none_or(|left| left.mtime != stamp.mtime);
        let found = past.state(When::Older, object)?.into_owned();
        if left.is_some_and(|left| left.kind != stamp.kind) {
            self.note(object, seq, path, OutsideKind::Created { in_place_of: None, found: found.into() });
            return Ok(());
        }
        let mode = left.filter(|left| left.mode != stamp.mode).map(|_| stamp.mode);
        if mode.is_some() || !found.attributes.xattrs.is_empty() {
            self.note(object, seq, path, OutsideKind::Attributes { mode, xattrs: found.attributes.xattrs.clone() });
        }
        let left_hash = left.and_then(|left| self.hashes.get(&left.content_id()).copied());
        let is_identical = match left.filter(|left| left.size == stamp.size) {
            _ if !matches!(stamp.kind, Kind::File | Kind::Symlink) => true,
            None => false,
            Some(_) if left_hash.is_some() => past.hash(object, &found)? == left_hash,
            // A new mode is reason enough for a new ctime.
            Some(left) => left.size == 0 || (mode.is_some() && left.content_id() == stamp.content_id()),
        };
        if is_identical {
            return Ok(());
        }

        let is_another_file = left.is_some_and(|left| !left.is_same_inode(stamp));
        let state = past.older_state_mut(object)?;
        state.was_written = true;
        let text = left.map(|left| (left.size, self.texts.get(&left.content_id()).copied()));
        let text = text.filter(|(size, source)| *size == source.map_or(0, |source| source.range().end));
        match text {
            Some((size, source)) => state.know_content(size, source),
            None => state.forget_content(false),
        }
        let left = text.map(|_| state.clone());
        let trace = self.traces.entry(object).or_default();
        let version = trace.found.clone().filter(|found| std::mem::take(&mut trace.is_replaced) && found.is_whole);
        // Two edits with no write of the guard's between them are one.
        let index = trace.open_edit.take().unwrap_or(self.changes.len());
        trace.open_edit = left.is_none().then_some(index);
        let needs_merging = left.is_some();
        match self.changes.get_mut(index) {
            Some(OutsideChange { after, kind: OutsideKind::Edited(edit), .. }) => {
                (*after, edit.left, edit.left_hash, edit.needs_merging) = (seq, left, left_hash, needs_merging);
                edit.is_another_file |= is_another_file;
            }
            _ => {
                let version = version.as_ref().map(|it| it.seq);
                let edit = OutsideEdit { found, left, left_hash, needs_merging, is_another_file, version };
                self.note(object, seq, path, OutsideKind::Edited(edit.into()));
            }
        }
        self.versions.extend(version);
        Ok(())
    }

    /// Newest first.
    pub fn changes(&self) -> Vec<&OutsideChange> {
        newest_first(self.changes.iter().chain(self.creations.values()))
    }

    /// As [`Self::changes`], for a file of which only the latest save counts: every creation is there, at its real time.
    pub fn saves(&self) -> Vec<&OutsideChange> {
        let others = self.creations.values().filter(|change| !self.harmless_creations.contains_key(&change.object));
        newest_first(self.changes.iter().chain(self.harmless_creations.values()).chain(others))
    }

    /// The objects that the records passed so far found in place, each as the earliest of them found it.
    pub fn first_found(&self) -> impl Iterator<Item = (ObjectId, &FoundVersion)> {
        let traces = self.traces.iter().filter(|(_, trace)| !trace.was_named);
        traces.filter_map(|(id, trace)| Some((*id, trace.found.as_ref()?)))
    }

    /// The objects that those records are about.
    pub fn recorded(&self) -> impl Iterator<Item = ObjectId> {
        self.traces.keys().copied()
    }

    /// Every version of a regular file among those records, newest first.
    pub fn into_versions(mut self) -> Vec<FoundVersion> {
        let first = self.traces.into_values().filter(|trace| trace.is_replaced).filter_map(|trace| trace.found);
        self.versions.extend(first);
        self.versions.retain(|version| version.stamp.kind == Kind::File && version.is_whole);
        self.versions.sort_by_key(|version| std::cmp::Reverse(version.seq));
        self.versions
    }

    /// For each file, the one that took its place, and the record by which. Of several, the one that came soonest after
    /// it had left, since a save is quick and a temporary name is used again by chance.
    pub fn successors(&self) -> FxHashMap<ObjectId, (ObjectId, Seq)> {
        let mut all: Vec<_> = self.traces.values().flat_map(|trace| &trace.handovers).collect();
        all.sort_by_key(|it| (std::cmp::Reverse(it.to.seq.0.saturating_sub(it.left.0)), it.left));
        all.into_iter().map(|it| (it.from, (it.to.object, it.to.seq))).collect()
    }

    /// The first file whose place `object` had taken by the time of the record `at`, and the last record of its time there.
    pub fn predecessor(&self, object: ObjectId, at: Seq) -> Option<(ObjectId, Seq)> {
        let trace = self.traces.get(&object)?;
        // The name under which a file was made and which it then left is a temporary one.
        let has_moved = trace.first_rename.is_some_and(|seq| seq <= at);
        let handover = trace.handovers.iter().rfind(|it| it.to.seq <= at && !(it.to.is_birth && has_moved))?;
        Some((handover.from, Seq(handover.left.0.saturating_sub(1))))
    }
}

fn newest_first<'a>(changes: impl Iterator<Item = &'a OutsideChange>) -> Vec<&'a OutsideChange> {
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|change| std::cmp::Reverse((change.after, change.object)));
    changes
}
