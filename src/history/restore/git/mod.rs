//! Git directories, which are not heaps of files.
//!
//! One that only the agent has used goes back like any directory. Once someone has used it from outside, their commits
//! may rest on the agent's, and no file of git's own can be merged by lines. So then:
//!
//! - Objects are only ever brought back, never removed or changed.
//! - Each ref, and each other file of git's own, becomes what was last saved there from outside. Only one that stands
//!   as the agent left it goes back.
//! - A commit that the agent took from a ref gets a ref of its own, if the first was then moved on from outside. No later
//!   restore takes that ref away.
//! - The index goes back unless it holds something that was staged or committed from outside.
//! - If the agent had put it in the place of another, it takes that one's objects and commits in.
//! - No file goes back to name an object that was pruned from outside.
//!
//! None of that is a conflict. Settings and hooks are ordinary text, and are merged as such.

mod links;
mod logs;
mod objects;
mod replaced;
mod worktrees;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use rustc_hash::FxHashSet;
use safe_workflow_fs::{Kind, Time, WsPath};

pub use self::links::Links;
use crate::api::OnConflict;
use crate::error::Result;
use crate::git::index as git_index;
use crate::history::snapshot::{ObjectId, Outside, OutsideChange, OutsideKind, Pair, Past, State, When};

/// No ref, log or index is read beyond this.
const MAX_FILE: u64 = 256 << 20;

/// The git directories that were given this care.
#[derive(Default)]
pub struct Repositories {
    /// Each path of each, and whether all of it stays.
    dirs: Vec<(WsPath, bool)>,
    notes: Vec<String>,
}

impl Repositories {
    /// Tells `past` what is wanted in each git directory among `pairs`. `since` is the checkpoint's time.
    pub fn protect(
        (past, outside): (&mut Past<'_>, &Outside),
        pairs: &[Pair],
        (chosen, on_conflict): (&[WsPath], OnConflict),
        since: Time,
    ) -> Result<Self> {
        let mut all = Self::default();
        let mut seen = FxHashSet::default();
        for (index, pair) in pairs.iter().enumerate().filter(|(_, pair)| !pair.is_foreign()) {
            for (when, id) in [(When::Now, pair.new), (When::Older, pair.old)] {
                let Some(id) = id.filter(|id| past.is_dir(*id) && !seen.contains(id)) else { continue };
                if !is_git_dir(past, when, id)? {
                    continue;
                }
                seen.insert(id);
                let paths =
                    pairs.iter().filter(|it| it.new == Some(id) || it.old == Some(id)).map(|it| it.path.clone());
                let mut repository = Repository::new(past, outside, id, paths.collect());
                let is_partly_chosen =
                    chosen.iter().filter_map(|path| repository.relative(path)).any(|it| !it.is_root());
                if !repository.survey(pairs, since)? && !is_partly_chosen {
                    continue;
                }
                let stays = !pairs.iter().any(|it| it.old == Some(id));
                let mut notes =
                    if stays { repository.keep_whole(pairs, index)? } else { repository.reconcile(pairs)? };
                if let Some(old) = pair.old.filter(|old| stays && repository.past.is_dir(*old))
                    && is_git_dir(repository.past, When::Older, old)?
                {
                    seen.insert(old);
                    notes = repository.take_in(old)?;
                }
                let is_chosen =
                    chosen.is_empty() || is_partly_chosen || chosen.iter().any(|it| pair.path.starts_with(it));
                all.notes.extend(notes.into_iter().filter(|_| is_chosen));
                all.dirs.extend(repository.links.into_iter().map(|path| (path, true)));
                all.dirs.extend(repository.paths.into_iter().map(|path| (path, stays)));
            }
        }
        for pair in pairs.iter().filter(|pair| pair.path.name() == ".git") {
            if chosen.is_empty() || chosen.iter().any(|it| pair.path.starts_with(it)) {
                let notes = Links { past, outside, on_conflict }.mend(pair)?;
                all.dirs.extend((!notes.is_empty()).then(|| (pair.path.clone(), pair.new.is_none())));
                all.notes.extend(notes);
            }
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.dirs.is_empty()
    }

    /// Whether what is wanted at `path` has been decided here.
    pub fn covers(&self, path: &WsPath) -> bool {
        let root = WsPath::root();
        self.dirs
            .iter()
            .any(|(dir, stays)| path.rebase(dir, &root).is_some_and(|it| *stays || class(&it) != Class::Other))
    }

    pub fn into_notes(self) -> Vec<String> {
        self.notes
    }
}

fn is_git_dir(past: &mut Past<'_>, when: When, dir: ObjectId) -> Result<bool> {
    ["HEAD", "objects", "refs"]
        .iter()
        .try_fold(true, |is, name| Ok(is && past.child(when, dir, name.as_ref())?.is_some()))
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// Named after its content.
    Object,
    Index,
    /// Refs, their logs, and the state of a merge or a rebase.
    State,
    /// What people edit, and the repositories of submodules, which are seen to on their own.
    Other,
}

fn class(path: &WsPath) -> Class {
    let name = path.name().as_encoded_bytes();
    match path.components().next().unwrap_or_default().as_encoded_bytes() {
        b"objects" | b"lfs" => Class::Object,
        b"refs" | b"logs" => Class::State,
        b"info" if name == b"refs" => Class::State,
        b"" | b"config" | b"description" | b"hooks" | b"info" | b"modules" => Class::Other,
        _ if name.starts_with(b"sharedindex.") => Class::Object,
        _ if name == b"index" => Class::Index,
        _ => Class::State,
    }
}

fn branch_in(head: &[u8]) -> Option<WsPath> {
    WsPath::new(head.strip_prefix(b"ref: ")?.trim_ascii())
}

fn named(path: &str) -> WsPath {
    WsPath::new(path).unwrap_or_default()
}

/// One git directory. All paths but `paths` and `links` are relative to it.
struct Repository<'r, 'a> {
    past: &'r mut Past<'a>,
    outside: &'r Outside,
    id: ObjectId,
    /// Where it is now, and where it was.
    paths: Vec<WsPath>,
    /// The files that the guard has touched, with the changes from outside to each, newest first.
    touched: BTreeMap<WsPath, Vec<&'r OutsideChange>>,
    /// The files that were saved from outside since the checkpoint, before the guard touched them if it did.
    newer: BTreeSet<WsPath>,
    /// The `.git` files of its worktrees that stay.
    links: Vec<WsPath>,
}

impl<'r, 'a> Repository<'r, 'a> {
    fn new(past: &'r mut Past<'a>, outside: &'r Outside, id: ObjectId, paths: Vec<WsPath>) -> Self {
        Self { past, outside, id, paths, touched: BTreeMap::new(), newer: BTreeSet::new(), links: Vec::new() }
    }

    fn relative(&self, path: &WsPath) -> Option<WsPath> {
        self.paths.iter().find_map(|dir| path.rebase(dir, &WsPath::root()))
    }

    /// Says whether both the guard and someone outside have used it since the checkpoint.
    fn survey(&mut self, pairs: &[Pair], since: Time) -> Result<bool> {
        let mut recorded = FxHashSet::default();
        for (pair, path) in pairs.iter().filter_map(|pair| Some((pair, self.relative(&pair.path)?))).collect::<Vec<_>>()
        {
            let is_recorded = |id: &ObjectId| !self.past.is_dir(*id) && self.past.is_recorded(*id);
            recorded.extend(pair.new.filter(is_recorded).map(|_| path.clone()));
            if [pair.new, pair.old].iter().flatten().any(is_recorded) {
                self.touched.insert(path, Vec::new());
            }
        }
        for change in self.outside.saves().into_iter().filter(|change| !self.past.is_dir(change.object)) {
            if let Some(path) = self.relative(&change.path) {
                let is_content = !matches!(change.kind, OutsideKind::Attributes { .. } | OutsideKind::Unknown(_));
                self.touched.entry(path).or_default().extend(is_content.then_some(change));
            }
        }
        let first_found = self.outside.first_found().map(|(_, found)| found);
        let saved = first_found.filter(|found| found.stamp.kind != Kind::Directory && found.stamp.mtime > since);
        self.newer = saved.filter_map(|found| self.relative(&found.path)).collect();
        if self.touched.is_empty() && self.newer.is_empty() {
            return Ok(false);
        }
        let (tree, top) = (self.past.live_tree(), self.past.real_path(self.id).cloned().unwrap_or_default());
        let mut pending: Vec<_> = self.past.real_path(self.id).cloned().into_iter().collect();
        while let Some(dir) = pending.pop() {
            // Git may be at work, and remove a directory meanwhile.
            for entry in tree.list(&dir).unwrap_or_default() {
                let path = dir.join(entry.name);
                let relative = path.rebase(&top, &WsPath::root()).filter(|it| !recorded.contains(it));
                if entry.kind == Kind::Directory {
                    pending.push(path);
                } else if relative.is_some() && tree.stat(&path).ok().flatten().is_some_and(|it| it.mtime > since) {
                    self.newer.extend(relative);
                }
            }
        }
        let is_used = !self.newer.is_empty() || self.touched.values().any(|changes| !changes.is_empty());
        Ok(is_used || !self.newly_rescued()?.is_empty())
    }

    /// For a repository that the checkpoint does not have. `index` is its pair's.
    fn keep_whole(&mut self, pairs: &[Pair], index: usize) -> Result<Vec<String>> {
        let top = &pairs[index].path;
        let mut way = std::iter::successors(Some(index), |at| (*at > 0).then(|| pairs[*at].parent)).collect::<Vec<_>>();
        way.reverse();
        way.extend((index + 1..pairs.len()).filter(|at| pairs[*at].path.starts_with(top)));
        // By pair: the object that is wanted there.
        let mut wanted = BTreeMap::new();
        for at in way {
            let Pair { path, parent, new, old, .. } = &pairs[at];
            let is_inside = path.starts_with(top);
            let id = old.filter(|id| !is_inside && self.past.is_dir(*id)).or(*new);
            wanted.extend(id.map(|id| (at, id)));
            if let Some(dir) = wanted.get(parent).filter(|_| at > 0 && pairs[at].scratch.is_none()) {
                self.past.want_child(*dir, path.name(), id);
                id.filter(|_| is_inside).map(|id| self.want_unchanged(id)).transpose()?;
            }
        }
        Ok(vec![format!("{top} stays as it is: it did not exist then, but it has been used from outside since.")])
    }

    /// Returns what the person has to be told.
    fn reconcile(&mut self, pairs: &[Pair]) -> Result<Vec<String>> {
        let worktrees = self.worktrees();
        let detached = self.detached_heads(&worktrees)?;
        self.links = self.keep_used_worktrees(pairs)?;
        for (id, found) in self.outside.first_found() {
            // It may lie in a directory that the agent made.
            if let Some(path) = self.relative(&found.path).filter(|path| self.newer.contains(path))
                && !self.past.is_dir(id)
                && !self.past.is_unborn(id)
                && self.find(When::Older, &path)?.is_none()
            {
                self.want(&path, Some(id))?;
            }
        }
        let is_reftable = |path: &WsPath| path.starts_with(&named("reftable"));
        let keeps_tables = self.touched.keys().chain(&self.newer).any(|path| is_reftable(path) && self.is_theirs(path));
        let (mut kept_refs, logs::Findings { mut unmoved, packed_away, displaced }) = (Vec::new(), self.read_logs()?);
        // A branch that they have switched to has to stay.
        unmoved.retain(|(_, then)| then.is_some() || !self.is_theirs(&named("HEAD")));
        let goes_back: FxHashSet<_> = unmoved.iter().flat_map(|(name, _)| [name.clone(), logs::log_of(name)]).collect();
        // In sorted order, `packed-refs` is decided before the refs that it may hold.
        for (path, changes) in self.touched.clone() {
            match class(&path) {
                Class::Object if self.find(When::Now, &path)?.is_some() => self.keep(&path)?,
                Class::Object => self.drop_unless_exact(&path)?,
                Class::State if goes_back.contains(&path) => {}
                Class::State if keeps_tables && is_reftable(&path) => self.keep(&path)?,
                Class::State if path.starts_with(&named("refs")) => {
                    kept_refs.extend(self.reconcile_ref(&path, &changes)?.then_some(path));
                }
                Class::State | Class::Index if !changes.is_empty() => self.want_theirs(&path, changes[0])?,
                _ => {}
            }
        }
        for (path, state) in self.outside.removed_git_objects() {
            if let Some(path) = self.relative(path).filter(|path| class(path) == Class::Object)
                && self.find(When::Older, &path)?.is_none()
                && !state.content.has_base()
            {
                let id = self.past.make_up(state.clone());
                self.want(&path, Some(id))?;
            }
        }
        for (name, then) in unmoved {
            self.want_ref(&name, then.as_ref())?;
            self.touched.entry(name).or_default();
        }
        for (name, commit) in packed_away {
            self.want_ref(&name, Some(&commit))?;
            kept_refs.extend((!kept_refs.contains(&name)).then_some(name));
        }
        let mut displaced = self.keep_displaced(displaced)?;
        self.keep_rescued()?;
        self.reconcile_head_and_index(&kept_refs, keeps_tables)?;
        let taken = self.keep_branches_apart(&worktrees)?;
        let dir = self.paths.first().cloned().unwrap_or_default();
        let pruned = self.keep_what_needs_pruned_objects()?.into_iter().map(|name| {
            format!("{name} in {dir} cannot go back, since the objects that it named were pruned from outside.")
        });
        let checked_out = self.drop_partial_worktrees(&worktrees, detached)?;
        displaced.extend(self.keep_displaced(checked_out)?);
        let links = self.links.iter().filter_map(WsPath::parent).map(|top| {
            format!("{top} stays a worktree, less the agent's files: it is new, and has been used from outside.")
        });
        let refs = kept_refs
            .iter()
            .map(|name| format!("{name} in {dir} is as it was left from outside, with the commits below it."));
        Ok([format!("{dir} was used from outside too, so the objects that were added to it stay.")]
            .into_iter()
            .chain(refs)
            .chain(links)
            .chain(taken)
            .chain(displaced)
            .chain(pruned)
            .collect())
    }

    /// Returns the refs, heads and indexes among them.
    fn keep_what_needs_pruned_objects(&mut self) -> Result<Vec<WsPath>> {
        let mut kept = Vec::new();
        for path in self.touched.clone().into_keys().filter(|path| matches!(class(path), Class::State | Class::Index)) {
            let [wanted, present] = [self.read(When::Older, &path)?, self.read(When::Now, &path)?];
            for id in objects::named_in(&wanted).difference(&objects::named_in(&present)) {
                if !self.has_object(id)? {
                    self.keep(&path)?;
                    let is_of_note = (path.starts_with(&named("refs"))
                        || ["packed-refs", "index", "HEAD"].iter().any(|name| path.name() == *name))
                        && !path.components().any(|name| name == "logs");
                    kept.extend(is_of_note.then_some(path));
                    break;
                }
            }
        }
        Ok(kept)
    }

    fn has_object(&mut self, id: &str) -> Result<bool> {
        self.find(When::Older, &named("objects"))?.map_or(Ok(true), |dir| objects::is_present(self.past, dir, id))
    }

    /// Says whether the ref is to be as it was left from outside.
    fn reconcile_ref(&mut self, path: &WsPath, changes: &[&OutsideChange]) -> Result<bool> {
        let packed = self.packed(When::Older, path)?;
        let is_packed_by_them = self.is_theirs(&named("packed-refs")) && packed.is_some();
        let is_agents = packed.as_ref().is_some_and(|id| self.is_agents_object(id));
        let was_removed = changes.first().is_some_and(|change| matches!(change.kind, OutsideKind::Removed));
        if was_removed && changes.len() == 1 && is_agents {
            // It was only packed, and stands where the agent left it.
            return self.drop_unless_exact(path).map(|()| false);
        }
        // A loose ref that came back would hide where they have moved it since.
        let is_current = self.find(When::Now, path)?.is_none() && packed == self.packed(When::Now, path)?;
        match changes.first() {
            _ if is_packed_by_them && is_current && !is_agents => self.want(path, None).map(|()| true),
            Some(change) => self.want_theirs(path, change).map(|()| packed.is_some() || !was_removed),
            None => Ok(false),
        }
    }

    fn reconcile_head_and_index(&mut self, kept_refs: &[WsPath], keeps_tables: bool) -> Result<()> {
        let (head, index) = (named("HEAD"), named("index"));
        let is_head_theirs = self.touched.get(&head).is_some_and(|changes| !changes.is_empty());
        let text = self.read(if is_head_theirs { When::Older } else { When::Now }, &head)?;
        let branch = branch_in(&text);
        let is_on_their_commit = branch.as_ref().is_some_and(|branch| kept_refs.contains(branch));
        match branch {
            // They have switched to a branch of the agent's.
            Some(branch) if self.is_theirs(&head) && self.find(When::Older, &branch)?.is_none() => {
                self.keep_if_gone(&branch)?;
            }
            Some(_) if is_on_their_commit && !is_head_theirs => self.keep(&head)?,
            _ => {}
        }
        let has_changes = self.touched.get(&index).is_some_and(|changes| !changes.is_empty());
        if !has_changes || is_head_theirs || is_on_their_commit || keeps_tables {
            return Ok(());
        }
        let theirs = (self.find(When::Older, &index)?, self.read(When::Older, &index)?);
        self.past.unwant_child(self.id, index.name());
        let mut entries = FxHashSet::default();
        git_index::read(&self.read(When::Older, &index)?, &mut |it| entries.extend([[it.name, it.id].concat()])).ok();
        let mut has_staged = false;
        let read = git_index::read(&theirs.1, &mut |it| {
            has_staged |=
                !entries.contains(&[it.name, it.id].concat()) && !self.is_agents_object(&crate::git::hex(it.id));
        });
        if has_staged || read.is_err() { self.want(&index, theirs.0) } else { self.drop_unless_exact(&index) }
    }

    /// For a branch that stays checked out.
    fn keep_if_gone(&mut self, branch: &WsPath) -> Result<()> {
        match (self.value(When::Older, branch)?, self.value(When::Now, branch)?) {
            (None, Some(commit)) => self.want_ref(branch, Some(&commit)),
            _ => Ok(()),
        }
    }

    fn is_theirs(&self, path: &WsPath) -> bool {
        self.newer.contains(path) || self.touched.get(path).is_some_and(|changes| !changes.is_empty())
    }

    fn is_agents_object(&self, id: &str) -> bool {
        let Some((fan, rest)) = id.split_at_checked(2) else { return false };
        let path = |dir| named(&format!("objects/{fan}/{rest}")).rebase(&WsPath::root(), dir);
        self.paths.iter().filter_map(path).any(|path| self.outside.has_added_git_object(&path))
    }

    /// The ref's value in `packed-refs`.
    fn packed(&mut self, when: When, name: &WsPath) -> Result<Option<String>> {
        let (text, name) = (self.read(when, &named("packed-refs"))?, [b" ", name.as_bytes()].concat());
        let id = text.split(|byte| *byte == b'\n').find_map(|line| line.strip_suffix(&name[..]));
        Ok(id.map(|id| String::from_utf8_lossy(id).into_owned()))
    }

    fn find(&mut self, when: When, path: &WsPath) -> Result<Option<ObjectId>> {
        let top = Some(self.id).filter(|id| when == When::Older || self.past.real_path(*id).is_some());
        path.components().try_fold(top, |at, name| at.map_or(Ok(None), |dir| self.past.child(when, dir, name)))
    }

    /// Empty if there is no such file.
    fn read(&mut self, when: When, path: &WsPath) -> Result<Vec<u8>> {
        let Some(id) = self.find(when, path)? else { return Ok(Vec::new()) };
        Ok(self.past.bytes_at(when, id, MAX_FILE)?.unwrap_or_default())
    }

    fn drop_unless_exact(&mut self, path: &WsPath) -> Result<()> {
        let id = self.find(When::Older, path)?.filter(|id| !self.past.is_exact(*id));
        id.map_or(Ok(()), |_| self.want(path, None))
    }

    fn keep(&mut self, path: &WsPath) -> Result<()> {
        let id = self.find(When::Now, path)?;
        id.map(|id| self.want_unchanged(id)).transpose()?;
        self.want(path, id)
    }

    fn want_unchanged(&mut self, id: ObjectId) -> Result<()> {
        let state = self.past.state(When::Now, id)?.into_owned();
        self.past.want_state(id, state);
        Ok(())
    }

    fn left_by(&mut self, change: &OutsideChange) -> Result<Option<Vec<u8>>> {
        change.found().map_or(Ok(None), |found| self.past.bytes(change.object, found, MAX_FILE))
    }

    /// Wants the file as `change` left it.
    fn want_theirs(&mut self, path: &WsPath, change: &OutsideChange) -> Result<()> {
        let Some(found) = change.found() else { return self.want(path, None) };
        let Some(bytes) = self.left_by(change)? else { return self.keep(path) };
        let mut state = found.clone();
        state.set_bytes(bytes);
        let id = self.past.make_up(state);
        self.want(path, Some(id))
    }

    /// Also wants the directories on the way.
    fn want(&mut self, path: &WsPath, wanted: Option<ObjectId>) -> Result<()> {
        let (mut dir, mut way) = (self.id, WsPath::root());
        for name in path.parent().unwrap_or_default().components() {
            way = way.join(name);
            dir = match self.past.child(When::Older, dir, name)?.filter(|id| self.past.is_dir(*id)) {
                Some(child) => child,
                None if wanted.is_none() => return Ok(()),
                None => self.want_dir(dir, name, &way)?,
            };
        }
        self.past.want_child(dir, path.name(), wanted);
        Ok(())
    }

    fn want_dir(&mut self, dir: ObjectId, name: &OsStr, path: &WsPath) -> Result<ObjectId> {
        let real = self.find(When::Now, path)?.filter(|id| self.past.is_dir(*id));
        let id = real.unwrap_or_else(|| self.past.make_up(State::of_kind(Kind::Directory, 0o755)));
        self.past.want_child(dir, name, Some(id));
        Ok(id)
    }
}
