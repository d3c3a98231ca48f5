//! Keeping what was done from outside the guard, while the guard's own changes are taken out.
//!
//! Each edit from outside is traced back to the file that it descends from at the checkpoint, its *home*, and is made
//! again to that file's old content. What cannot be made again is a conflict.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, Time, WsPath};

use super::lines;
use super::orphans::{self, Orphan};
use crate::api::Sides;
use crate::error::Result;
use crate::history::capture::MAX_TEXT;
use crate::history::journal::record::Seq;
use crate::history::snapshot::{ObjectId, Outside, OutsideChange, OutsideEdit, OutsideKind, Past, State, When};

pub const CREATED: &str = "created from outside the guard";
pub const REMOVED: &str = "removed from outside the guard";
const CHANGED: &str = "changed from outside the guard";
const SAME_LINES: &str = "changed from outside the guard, in the same lines";
const MADE_AND_CHANGED: &str = "changed from outside the guard, and it did not exist then";
pub const LAST_COPY: &str = "holds the last copy of a file that was replaced from outside the guard";
const COPIED: &str = "holds lines that were saved from outside the guard, in another file";
const NAME_TAKEN: &str = "its old name was taken from outside the guard";

pub type Cause = (&'static str, Option<Sides>);

#[derive(Default)]
pub struct Merge {
    conflicts: FxHashMap<ObjectId, Cause>,
    /// The files whose wanted state has something in it from outside.
    saved_into: FxHashSet<ObjectId>,
    /// For each file, the real ones that descend from it.
    holders: FxHashMap<ObjectId, Vec<ObjectId>>,
    /// The real files that the guard has changed, each with its home.
    files: Vec<(ObjectId, Option<ObjectId>)>,
    /// Files that the agent had made or changed, and that then left their place from outside.
    vanished: Vec<WsPath>,
    /// Where the edits were made that are conflicts under another name.
    edited: BTreeSet<WsPath>,
    /// Edits from outside that are in no file, now or then.
    only_versions: Vec<(WsPath, Seq)>,
}

/// How the files of the records passed descend from those of the checkpoint.
struct Descent<'a> {
    outside: &'a Outside,
    existed: &'a dyn Fn(ObjectId) -> bool,
    /// Files that were put back from outside just as the checkpoint has them, and the files whose place they took.
    put_back: FxHashMap<ObjectId, (ObjectId, Seq)>,
}

impl Descent<'_> {
    /// `object` and the files before it, as of the record `at`, up to its home if it has one.
    fn line(&self, object: ObjectId, at: Seq) -> impl Iterator<Item = ObjectId> {
        let earlier = |&(object, at): &(ObjectId, Seq)| {
            let earlier = self.put_back.get(&object).copied().or_else(|| self.outside.predecessor(object, at));
            earlier.filter(|(_, then)| *then < at && !(self.existed)(object))
        };
        std::iter::successors(Some((object, at)), earlier).map(|(object, _)| object)
    }

    fn home(&self, object: ObjectId, at: Seq) -> Option<ObjectId> {
        self.line(object, at).last().filter(|id| (self.existed)(*id))
    }
}

impl Merge {
    /// Tells `past` which states are wanted. `existed` says which objects the checkpoint has, and `since` is its time.
    /// Changes at the paths that `is_exempt` accepts have been seen to already.
    pub fn new(
        (past, outside): (&mut Past<'_>, &Outside),
        existed: &dyn Fn(ObjectId) -> bool,
        is_exempt: &dyn Fn(&WsPath) -> bool,
        since: Time,
    ) -> Result<Self> {
        let changes: Vec<_> = outside.changes().into_iter().rev().filter(|change| !is_exempt(&change.path)).collect();
        let mut descent = Descent { outside, existed, put_back: FxHashMap::default() };
        for change in &changes {
            if let OutsideKind::Created { in_place_of: Some(other), found } = &change.kind
                && let Some(home) = descent.home(*other, change.after)
                && let older = past.state(When::Older, home)?.into_owned()
                && is_same(past, (change.object, found), (home, &older))?
            {
                descent.put_back.insert(change.object, (*other, Seq(change.after.0.saturating_sub(1))));
            }
        }
        let mut holders = FxHashMap::<_, Vec<_>>::default();
        let real = outside.recorded().chain(changes.iter().map(|change| change.object));
        let real: FxHashSet<_> = real.filter(|id| past.real_path(*id).is_some()).collect();
        for &holder in &real {
            descent.line(holder, Seq(u64::MAX)).for_each(|id| holders.entry(id).or_default().push(holder));
        }
        let holders_of = |id| holders.get(&id).cloned().unwrap_or_default();
        let orphan = |past: &mut Past<'_>, id, saved: &State, left: Option<&State>| -> Result<_> {
            let (saved, holders) = (past.bytes(id, saved, MAX_TEXT)?.unwrap_or_default(), holders_of(id));
            // While the file is there, the agent's own lines may leave it.
            let left = left.filter(|_| !holders.is_empty()).map(|left| past.bytes(id, left, MAX_TEXT)).transpose()?;
            Ok(Orphan::new(past, &saved, &holders)?.and_then(|it| it.beyond(&left.flatten().unwrap_or_default())))
        };

        let (mut merge, mut by_home, mut orphans) = (Self::default(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for change in changes {
            let OutsideChange { object, after, path, kind } = change;
            match (kind, descent.home(*object, *after)) {
                (OutsideKind::Created { .. }, _) if descent.put_back.contains_key(object) => {}
                (OutsideKind::Created { in_place_of, found }, home) => {
                    orphans.extend(orphan(past, *object, found, None)?);
                    merge.set_conflict(holders_of(*object).into_iter().chain(home), (CREATED, None));
                    merge.set_conflict(in_place_of.and_then(|other| descent.home(other, *after)), (NAME_TAKEN, None));
                }
                (OutsideKind::Unknown(reason), home) => {
                    merge.set_conflict(home.into_iter().chain([*object]), (reason, None))
                }
                (OutsideKind::Removed, home) => {
                    merge.set_conflict(home, (REMOVED, None));
                    merge.vanished.extend((!past.is_dir(*object)).then(|| path.clone()));
                }
                (_, Some(home)) => by_home.entry(home).or_default().push(change),
                (OutsideKind::Attributes { .. }, None) => {}
                (OutsideKind::Edited(edit), None) => {
                    orphans.extend(orphan(past, *object, &edit.found, edit.left.as_ref())?);
                    merge.set_conflict(holders_of(*object), (MADE_AND_CHANGED, None));
                    if holders_of(*object).is_empty() {
                        merge.only_versions.extend(edit.version.map(|seq| (path.clone(), seq)));
                    } else {
                        merge.note_if_moved(past, (*object, edit), path);
                    }
                }
            }
        }
        // A file that has moved on no longer descends from its home, but it still has what was saved into it there.
        let (mut carriers, mut replaced) = (Vec::new(), Vec::new());
        for (home, changes) in by_home {
            carriers.push((home, changes.iter().flat_map(|change| holders_of(change.object)).collect::<Vec<_>>()));
            match replay(past, home, &changes, &mut merge.vanished)? {
                Ok(state) => {
                    // Where it had been moved to, another file may have been put over it.
                    if changes.iter().any(|it| matches!(&it.kind, OutsideKind::Edited(edit) if edit.is_another_file)) {
                        let (old, new) =
                            (orphans::text(past, When::Older, Some(home))?, past.bytes(home, &state, MAX_TEXT)?);
                        if new.is_some_and(|new| orphans::are_unrelated(&old, &new)) {
                            replaced.extend(Orphan::new(past, &old, &[])?);
                        }
                    }
                    past.want_state(home, state);
                    merge.saved_into.insert(home);
                }
                Err(cause) => {
                    for OutsideChange { object, path, kind, .. } in &changes {
                        let OutsideKind::Edited(edit) = kind else { continue };
                        orphans.extend(orphan(past, *object, &edit.found, edit.left.as_ref())?);
                        if !holders_of(*object).is_empty() {
                            merge.note_if_moved(past, (*object, edit), path);
                        }
                    }
                    merge
                        .set_conflict(changes.iter().flat_map(|change| holders_of(change.object)).chain([home]), cause);
                }
            }
        }
        for (id, found) in outside.first_found().filter(|(_, found)| found.stamp.kind != Kind::Directory) {
            if is_exempt(&found.path) {
                continue;
            }
            if existed(id) && found.stamp.mtime > since && found.stamp.ctime > since {
                // It was saved before the guard first changed it, so the checkpoint has it as it was saved.
                merge.saved_into.insert(id);
            } else if !existed(id) && !past.is_unborn(id) {
                // It was put into a directory that the agent had made.
                merge.set_conflict(holders_of(id), (CREATED, None));
                merge.only_versions.extend(holders_of(id).is_empty().then(|| (found.path.clone(), found.seq)));
                let saved = past.state(When::Older, id)?.into_owned();
                orphans.extend(orphan(past, id, &saved, None)?);
            }
        }
        merge.files = real.into_iter().map(|id| (id, descent.home(id, Seq(u64::MAX)))).collect();
        for (orphans, reason) in [(replaced, LAST_COPY), (orphans, COPIED)] {
            merge.set_conflict(orphans::find_copies(past, &orphans, merge.files.iter().copied())?, (reason, None));
        }
        merge.only_versions.sort();
        carriers.into_iter().for_each(|(home, files)| holders.entry(home).or_default().extend(files));
        Ok(Self { holders, ..merge })
    }

    /// If the edit is another file, the agent's may have been moved aside. Its conflict lapses where the bytes are the same.
    fn note_if_moved(&mut self, past: &Past<'_>, (object, edit): (ObjectId, &OutsideEdit), edited_at: &WsPath) {
        let is_moved = edit.is_another_file || past.real_path(object) != Some(edited_at);
        self.edited.extend(is_moved.then(|| edited_at.clone()));
    }

    fn set_conflict(&mut self, objects: impl IntoIterator<Item = ObjectId>, cause: Cause) {
        for id in objects {
            self.conflicts.entry(id).or_insert_with(|| cause.clone());
        }
    }

    pub fn conflict(&self, id: ObjectId) -> Option<&Cause> {
        self.conflicts.get(&id)
    }

    pub fn is_merged(&self, id: ObjectId) -> bool {
        self.saved_into.contains(&id) && !self.conflicts.contains_key(&id)
    }

    /// The real files that have to stay if `home` is not restored.
    pub fn holders(&self, home: ObjectId) -> &[ObjectId] {
        self.holders.get(&home).map_or(&[], Vec::as_slice)
    }

    /// The real files to which lines have moved from one of `homes`. They have to stay like holders.
    pub fn copies_of(&self, past: &mut Past<'_>, homes: impl Iterator<Item = ObjectId>) -> Result<Vec<ObjectId>> {
        let mut orphans = Vec::new();
        for home in homes {
            let holders = [self.holders(home), past.real_path(home).map(|_| home).as_slice()].concat();
            let old = orphans::text(past, When::Older, Some(home))?;
            orphans.extend(
                Orphan::new(past, &old, &holders)?
                    .map(|it| if self.saved_into.contains(&home) { it } else { it.in_blocks() }),
            );
        }
        orphans::find_copies(past, &orphans, self.files.iter().copied())
    }

    /// What the person has to be told about the paths that `is_chosen` accepts.
    pub fn notes(&self, is_chosen: &dyn Fn(&WsPath) -> bool) -> Vec<String> {
        let vanished = self.vanished.iter().filter(|path| is_chosen(path)).map(|path| {
            format!("{path} was changed by the agent, and then removed or replaced from outside. A moved file stays.")
        });
        let versions = self.only_versions.iter().filter(|(path, _)| is_chosen(path)).map(|(path, seq)| {
            format!(
                "{path} was saved from outside, and later removed. `safe-workflow restore v-{}` brings that save back.",
                seq.0
            )
        });
        let edited = self.edited.iter().filter(|path| is_chosen(path)).map(|path| {
            format!("{path} was changed by the agent and from outside, and that file has since been moved or replaced.")
        });
        vanished.chain(versions).chain(edited).collect()
    }
}

/// The older state of `home` with `changes` made to it, which are in their order.
fn replay(
    past: &mut Past<'_>,
    home: ObjectId,
    changes: &[&OutsideChange],
    vanished: &mut Vec<WsPath>,
) -> Result<Result<State, Cause>> {
    let mut state = past.state(When::Older, home)?.into_owned();
    for change in changes {
        match &change.kind {
            OutsideKind::Attributes { mode, xattrs } if past.kind(change.object) == state.kind => {
                state.mode = mode.unwrap_or(state.mode);
                let all: BTreeMap<_, _> = state.attributes.xattrs.drain(..).chain(xattrs.iter().cloned()).collect();
                state.attributes.xattrs.extend(all);
            }
            OutsideKind::Edited(edit) if edit.needs_merging => {
                let had_agents_lines =
                    edit.is_another_file && (edit.left_hash.is_none() || edit.left_hash != past.hash(home, &state)?);
                if let Some(cause) = replay_edit(past, (home, &mut state), change.object, edit)? {
                    return Ok(Err(cause));
                }
                // A new file with nothing of the agent's in it: the agent's file may have been moved aside.
                if had_agents_lines && is_same(past, (home, &state), (change.object, &edit.found))? {
                    vanished.push(change.path.clone());
                }
            }
            _ => {}
        }
    }
    state.was_written = true;
    Ok(Ok(state))
}

fn replay_edit(
    past: &mut Past<'_>,
    (home, state): (ObjectId, &mut State),
    edited: ObjectId,
    edit: &OutsideEdit,
) -> Result<Option<Cause>> {
    if is_same(past, (home, state), (edited, &edit.found))? {
        return Ok(None);
    }
    // History has only what the guard wrote over. If all that is back, nothing of the guard's is left to take out.
    if home == edited && !state.is_exact() && edit.found.is_exact() && past.has_pieces_of(home, &edit.found, state)? {
        state.take_content_of(&edit.found);
        return Ok(None);
    }
    let (restored, found) = (past.bytes(home, state, MAX_TEXT)?, past.bytes(edited, &edit.found, MAX_TEXT)?);
    let Some((restored, found)) = restored.zip(found).filter(|_| state.kind == edit.found.kind) else {
        let described = |state: &State| lines::described(state.kind.name(), state.content.len());
        return Ok(Some((
            CHANGED,
            Some(Sides { yours: described(&edit.found), agents: None, restored: described(state) }),
        )));
    };
    let left = edit.left.as_ref().map(|left| past.bytes(edited, left, MAX_TEXT)).transpose()?.flatten();
    let merged = match left {
        // The guard's changes cancel out, so there is nothing to take out of what was found.
        _ if edit.left_hash == Some(xxhash_rust::xxh3::xxh3_128(&restored)) => found,
        Some(left) => match lines::merge(&left, &restored, &found) {
            Ok(merged) => merged,
            Err(sides) => return Ok(Some((if found.contains(&0) { CHANGED } else { SAME_LINES }, Some(sides)))),
        },
        None => return Ok(Some((CHANGED, Some(lines::unmerged(&restored, &found))))),
    };
    state.set_bytes(merged);
    Ok(None)
}

/// Whether two files or symlinks have the same bytes.
fn is_same(past: &mut Past<'_>, (a, first): (ObjectId, &State), (b, second): (ObjectId, &State)) -> Result<bool> {
    let is_alike = (first.kind, first.content.len()) == (second.kind, second.content.len());
    Ok(is_alike && past.hash(a, first)?.zip(past.hash(b, second)?).is_some_and(|(a, b)| a == b))
}
