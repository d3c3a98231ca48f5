//! Linked worktrees. What the repository keeps for one is of use only as a whole.

use std::collections::BTreeSet;

use safe_workflow_fs::WsPath;

use super::{MAX_FILE, Repository, branch_in, is_git_dir, named, objects};
use crate::error::Result;
use crate::history::snapshot::{Outside, OutsideKind, Pair, Pairs, Past, Side, When};

/// Returns the `.git` files that would come back to name a worktree which a repository in the workspace no longer has, each
/// with a note.
pub fn drop_dead_links(past: &mut Past<'_>, pairs: &[Pair]) -> Result<Vec<(WsPath, String)>> {
    let mut dead = Vec::new();
    for pair in pairs.iter().filter(|pair| pair.path.name() == ".git" && pair.new.is_none()) {
        let Some((link, dir)) = pair.old.filter(|id| !past.is_dir(*id)).zip(pairs[pair.parent].old) else { continue };
        let (text, top) = (past.bytes_at(When::Older, link, MAX_FILE)?.unwrap_or_default(), past.live_tree().path());
        if let Some(target) = crate::git::worktree_named(&text, &pair.path, &top)
            && past.lookup(When::Older, &target.join("HEAD"))?.is_none()
        {
            past.want_child(dir, pair.path.name(), None);
            let top = &pairs[pair.parent].path;
            let note = format!("{top} comes back as plain files, since its worktree was pruned from outside.");
            dead.push((pair.path.clone(), note));
        }
    }
    Ok(dead)
}

/// For a restore of only some steps, once all else is wanted. `changed` are their files as they were before. Returns notes.
pub fn mend_pruned_worktrees<'s>(
    (past, outside): (&mut Past<'_>, &Outside),
    changed: impl Iterator<Item = (&'s WsPath, &'s Side)>,
) -> Result<Vec<String>> {
    let (mut notes, mut has_links) = (Vec::new(), false);
    for (path, side) in changed {
        has_links |= path.name() == ".git";
        let worktrees = path.parent().and_then(|dir| dir.parent()).filter(|dir| dir.name() == "worktrees");
        if let Some(git_dir) = worktrees.and_then(|dir| dir.parent()).filter(|_| path.name() == "HEAD")
            && past.lookup(When::Older, path)?.is_none()
            && let Some(id) = past.lookup(When::Older, &git_dir)?
            && is_git_dir(past, When::Older, id)?
        {
            let commits = objects::named_in(&past.bytes(side.id, &side.state, MAX_FILE)?.unwrap_or_default());
            let mut repository = Repository::new(past, outside, id, vec![git_dir]);
            let head = repository.relative(path).unwrap_or_default();
            notes.extend(repository.keep_displaced(commits.into_iter().map(|id| (head.clone(), id)).collect())?);
        }
    }
    if has_links || !notes.is_empty() {
        let pairs = Pairs::all(past)?;
        notes.extend(drop_dead_links(past, &pairs)?.into_iter().map(|(_, note)| note));
    }
    Ok(notes)
}

impl Repository<'_, '_> {
    /// The directories below `worktrees` in which anything has changed.
    fn worktrees(&self) -> BTreeSet<WsPath> {
        let top = named("worktrees");
        let below = self.newer.iter().chain(self.touched.keys()).filter(|path| path.starts_with(&top));
        below.filter_map(|path| path.components().nth(1)).map(|name| top.join(name)).collect()
    }

    /// The commits that were checked out, with no branch, in those that have been pruned from outside. Call it before anything
    /// is decided.
    pub(super) fn pruned_heads(&mut self) -> Result<BTreeSet<(WsPath, String)>> {
        let mut commits = BTreeSet::new();
        for head in self.worktrees().into_iter().map(|dir| dir.join("HEAD")) {
            let changes = self.touched.get(&head).cloned().unwrap_or_default();
            let Some((last, earlier)) = changes.split_first() else { continue };
            if matches!(last.kind, OutsideKind::Removed) {
                let saved = earlier.first().map(|change| self.left_by(change)).transpose()?.flatten();
                let text = saved.map_or_else(|| self.read(When::Older, &head), Ok)?;
                let theirs = objects::named_in(&text).into_iter().filter(|id| !self.is_agents_object(id));
                commits.extend(theirs.map(|id| (head.clone(), id)));
            }
        }
        Ok(commits)
    }

    /// One that the agent made stays if it has been used from outside, and every one keeps its branch. Returns the `.git`
    /// files that stay with them.
    pub(super) fn keep_used_worktrees(&mut self, pairs: &[Pair]) -> Result<Vec<WsPath>> {
        let mut links = Vec::new();
        for dir in self.worktrees() {
            let files =
                Vec::from_iter(self.newer.iter().chain(self.touched.keys()).filter(|it| it.starts_with(&dir)).cloned());
            if files.iter().any(|file| self.is_theirs(file))
                && self.find(When::Older, &dir.join("gitdir"))?.is_none()
                && self.find(When::Now, &dir.join("gitdir"))?.is_some()
            {
                for file in &files {
                    self.find(When::Older, file)?.map_or_else(|| self.keep(file), |_| Ok(()))?;
                }
                for index in (0..pairs.len()).filter(|index| pairs[*index].path.name() == ".git") {
                    let Some(link) = pairs[index].new.filter(|id| pairs[index].old.is_none() && !self.past.is_dir(*id))
                    else {
                        continue;
                    };
                    let text = self.past.bytes_at(When::Now, link, MAX_FILE)?.unwrap_or_default();
                    if text.trim_ascii().ends_with(dir.as_bytes()) {
                        self.keep_whole(pairs, index)?;
                        links.push(pairs[index].path.clone());
                    }
                }
            }
            let head = self.read(When::Older, &dir.join("HEAD"))?;
            branch_in(&head).map(|branch| self.keep_if_gone(&branch)).transpose()?;
        }
        Ok(links)
    }

    /// Returns the commits that those had checked out.
    pub(super) fn drop_partial_worktrees(&mut self) -> Result<BTreeSet<(WsPath, String)>> {
        let mut commits = BTreeSet::new();
        for dir in self.worktrees() {
            let head = self.read(When::Older, &dir.join("HEAD"))?;
            if head.is_empty() || self.find(When::Older, &dir.join("gitdir"))?.is_none() {
                commits.extend(objects::named_in(&head).into_iter().map(|id| (dir.join("HEAD"), id)));
                self.want(&dir, None)?;
            }
        }
        Ok(commits)
    }
}
