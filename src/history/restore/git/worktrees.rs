//! Linked worktrees. What the repository keeps for one is of use only as a whole.

use std::collections::BTreeSet;

use safe_workflow_fs::WsPath;

use super::{MAX_FILE, Repository, branch_in, named, objects};
use crate::error::Result;
use crate::history::snapshot::{Pair, When};

/// Each with the `HEAD` that named it.
type Commits = BTreeSet<(WsPath, String)>;

impl Repository<'_, '_> {
    /// The directories below `worktrees` in which anything has changed.
    pub(super) fn worktrees(&self) -> BTreeSet<WsPath> {
        let top = named("worktrees");
        let below = self.newer.iter().chain(self.touched.keys()).filter(|path| path.starts_with(&top));
        below.filter_map(|path| path.components().nth(1)).map(|name| top.join(name)).collect()
    }

    /// One that the checkpoint lacks, or has another of that name for, stays whole once it has been used from outside. Returns
    /// the `.git` files that stay with them. Call it before anything else is decided, and after [`Self::detached_heads`].
    pub(super) fn keep_used_worktrees(&mut self, pairs: &[Pair]) -> Result<Vec<WsPath>> {
        let mut links = Vec::new();
        for dir in self.worktrees() {
            let files = self.newer.iter().chain(self.touched.keys()).filter(|it| it.starts_with(&dir));
            let (is_used, now) = (files.clone().any(|file| self.is_theirs(file)), self.find(When::Now, &dir)?);
            if !is_used || now == self.find(When::Older, &dir)? || self.find(When::Now, &dir.join("gitdir"))?.is_none()
            {
                continue;
            }
            let ends = |pair: &Pair| self.relative(&pair.path).as_ref() == Some(&dir) && pair.new == now;
            pairs.iter().position(ends).map(|index| self.keep_whole(pairs, index)).transpose()?;
            self.touched.retain(|path, _| !path.starts_with(&dir));
            self.newer.retain(|path| !path.starts_with(&dir));
            for index in (0..pairs.len()).filter(|index| pairs[*index].path.name() == ".git") {
                let Some(link) = pairs[index].new.filter(|id| !self.past.is_dir(*id)) else { continue };
                let text = self.past.bytes_at(When::Now, link, MAX_FILE)?.unwrap_or_default();
                if text.trim_ascii().ends_with(dir.as_bytes()) {
                    self.keep_whole(pairs, index)?;
                    links.push(pairs[index].path.clone());
                }
            }
        }
        Ok(links)
    }

    /// The commits that were checked out with no branch, but for the agent's, in those that are gone now or have another in their
    /// place. Call it before anything is decided.
    pub(super) fn detached_heads(&mut self, worktrees: &BTreeSet<WsPath>) -> Result<Commits> {
        let mut commits = BTreeSet::new();
        for dir in worktrees {
            let (head, then) = (dir.join("HEAD"), self.find(When::Older, dir)?);
            // One that was pruned and made anew from outside passes for the same directory.
            if then.is_some() && then == self.find(When::Now, dir)? && !self.is_theirs(&dir.join("gitdir")) {
                continue;
            }
            let mut texts = vec![self.read(When::Older, &head)?];
            for change in self.touched.get(&head).cloned().unwrap_or_default() {
                texts.extend(self.left_by(change)?);
            }
            let ids = texts.iter().flat_map(|text| objects::named_in(text));
            commits.extend(ids.filter(|id| !self.is_agents_object(id)).map(|id| (head.clone(), id)));
        }
        Ok(commits)
    }

    /// Git lets only one worktree have a branch checked out. So none goes back to a branch that another has taken since, and
    /// no branch goes that one is left on. Returns notes.
    pub(super) fn keep_branches_apart(&mut self, worktrees: &BTreeSet<WsPath>) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for dir in worktrees.iter().cloned().chain([WsPath::root()]) {
            let [wanted, now] = [self.read(When::Older, &dir.join("HEAD"))?, self.read(When::Now, &dir.join("HEAD"))?];
            all.push((dir, branch_in(&wanted), wanted == now, now));
        }
        let mut notes = Vec::new();
        for (dir, wanted, stays, now) in &all {
            let is_taken =
                |branch: &&WsPath| all.iter().any(|(_, other, stays, _)| *stays && other.as_ref() == Some(branch));
            let mut branch = wanted.clone().filter(|_| !dir.is_root());
            if let Some(taken) = wanted.as_ref().filter(|_| !stays).filter(is_taken) {
                let (head, top) = (dir.join("HEAD"), self.paths.first().cloned().unwrap_or_default());
                if now.is_empty() {
                    let commit = self.value(When::Older, taken)?;
                    self.want_file(&head, format!("{}\n", commit.unwrap_or_default()).into_bytes())?;
                } else {
                    [&head, &dir.join("index")].into_iter().try_for_each(|path| self.keep(path))?;
                }
                notes.push(format!(
                    "{head} in {top} does not go back to {taken}, which another worktree has checked out."
                ));
                branch = branch_in(now);
            }
            branch.map(|branch| self.keep_if_gone(&branch)).transpose()?;
        }
        Ok(notes)
    }

    /// Returns the commits that those had checked out, and those of `detached` that no worktree is left with.
    pub(super) fn drop_partial_worktrees(
        &mut self,
        worktrees: &BTreeSet<WsPath>,
        mut detached: Commits,
    ) -> Result<Commits> {
        for dir in worktrees {
            let head = self.read(When::Older, &dir.join("HEAD"))?;
            let commits = objects::named_in(&head).into_iter().map(|id| (dir.join("HEAD"), id));
            if head.is_empty() || self.find(When::Older, &dir.join("gitdir"))?.is_none() {
                detached.extend(commits);
                self.want(dir, None)?;
            } else if self.find(When::Older, dir)? == self.find(When::Now, dir)? {
                commits.for_each(|commit| _ = detached.remove(&commit));
            } else {
                detached.retain(|(of, _)| !of.starts_with(dir));
            }
        }
        Ok(detached)
    }
}
