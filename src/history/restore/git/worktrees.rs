//! Linked worktrees. What the repository keeps for one is of use only as a whole.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use safe_workflow_fs::WsPath;

use super::{MAX_FILE, Repository, branch_in, named, objects};
use crate::error::Result;
use crate::history::snapshot::{Pair, Past, When};

/// Returns the `.git` files that would come back to name a worktree which a repository in the workspace no longer has.
pub fn drop_dead_links(past: &mut Past<'_>, pairs: &[Pair]) -> Result<Vec<WsPath>> {
    let mut dead = Vec::new();
    for pair in pairs.iter().filter(|pair| pair.path.name() == ".git" && pair.new.is_none()) {
        let Some((link, dir)) = pair.old.filter(|id| !past.is_dir(*id)).zip(pairs[pair.parent].old) else { continue };
        let (text, top) = (past.bytes_at(When::Older, link, MAX_FILE)?.unwrap_or_default(), past.live_tree().path());
        let base = top.join(pairs[pair.parent].path.as_path());
        let target = text.strip_prefix(b"gitdir:").map(|target| OsStr::from_bytes(target.trim_ascii()));
        if let Some(target) = target.and_then(|target| WsPath::from_typed(target.as_ref(), &base, &top))
            && target.parent().is_some_and(|above| above.name() == "worktrees")
            && past.lookup(When::Older, &target.join("HEAD"))?.is_none()
        {
            past.want_child(dir, pair.path.name(), None);
            dead.push(pair.path.clone());
        }
    }
    Ok(dead)
}

impl Repository<'_, '_> {
    /// The directories below `worktrees` in which anything has changed.
    fn worktrees(&self) -> BTreeSet<WsPath> {
        let top = named("worktrees");
        let below = self.newer.iter().chain(self.touched.keys()).filter(|path| path.starts_with(&top));
        below.filter_map(|path| path.components().nth(1)).map(|name| top.join(name)).collect()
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
