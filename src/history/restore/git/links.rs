//! A linked worktree's `.git` file and the `gitdir` file in its repository name each other. If they cease to, git prunes the
//! worktree, and with it the commits that were on no branch.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use safe_workflow_fs::WsPath;

use super::{MAX_FILE, Repository, is_git_dir, objects};
use crate::api::OnConflict;
use crate::error::Result;
use crate::git::worktree_named;
use crate::history::snapshot::{ObjectId, Outside, Pair, Pairs, Past, Side, When};

pub struct Links<'r, 'a> {
    pub past: &'r mut Past<'a>,
    pub outside: &'r Outside,
    pub on_conflict: OnConflict,
}

impl<'a> Links<'_, 'a> {
    /// For a restore of only some steps, once all else is wanted. `changed` are their files as they were before. Returns notes.
    pub fn mend_after_steps<'s>(
        &mut self,
        changed: impl Iterator<Item = (&'s WsPath, &'s Side)>,
    ) -> Result<Vec<String>> {
        let (mut notes, mut has_links) = (Vec::new(), false);
        for (path, side) in changed {
            has_links |= path.name() == ".git";
            let dir = path.parent().filter(|dir| dir.parent().is_some_and(|above| above.name() == "worktrees"));
            if let Some(dir) = dir.filter(|_| path.name() == "HEAD")
                && self.past.lookup(When::Older, path)?.is_none()
            {
                let head = self.past.bytes(side.id, &side.state, MAX_FILE)?.unwrap_or_default();
                notes.extend(self.rescue(&dir, &head)?);
            }
        }
        if has_links || !notes.is_empty() {
            for pair in Pairs::all(self.past)?.iter().filter(|pair| pair.path.name() == ".git") {
                notes.extend(self.mend(pair)?);
            }
        }
        Ok(notes)
    }

    /// `pair` is that of a `.git`. Returns notes, if anything had to be wanted.
    pub fn mend(&mut self, pair: &Pair) -> Result<Vec<String>> {
        let wanted = self.past.lookup(When::Older, &pair.path)?;
        let Some((link, dir)) = wanted.zip(self.named_by(When::Older, wanted, &pair.path)?) else {
            return Ok(Vec::new());
        };
        let (top, present) = (pair.path.parent().unwrap_or_default(), self.named_by(When::Now, pair.new, &pair.path)?);
        if let Some(other) = present.filter(|other| *other != dir) {
            return self.share_a_place(&pair.path, &dir, &other);
        }
        let mut notes = Vec::new();
        let (workspace, back) = (self.past.live_tree().path(), dir.join("gitdir"));
        let (own_place, named) = (workspace.join(pair.path.as_path()), self.read(&back)?);
        let named = workspace.join(dir.as_path()).join(OsStr::from_bytes(named.trim_ascii()));
        let (is_here, is_pruned) =
            (self.inside(&named).as_ref() == Some(&pair.path), self.read(&dir.join("HEAD"))?.is_empty());
        // A copy of a worktree was never the one that git knew.
        let has_moved = !is_pruned && !is_here && (wanted != pair.old || self.is_later(&back, link)?);
        if has_moved && !self.exists(&named)? {
            let text = [own_place.as_os_str().as_bytes(), b"\n"].concat();
            self.in_repository(&dir, |repository, dir| repository.want_file(&dir.join("gitdir"), text))?;
            notes.push(format!("Git has been told that its worktree is at {top}."));
        } else if (has_moved || is_pruned) && pair.new.is_none() {
            let parent = self.past.lookup(When::Older, &top)?;
            parent.into_iter().for_each(|parent| self.past.want_child(parent, pair.path.name(), None));
            let cause = if is_pruned { "was pruned" } else { "has been put elsewhere" };
            notes.push(format!("{top} comes back as plain files, since its worktree {cause} from outside."));
        }
        Ok(notes)
    }

    /// The worktree `old` was at `link`, where `new` is now. Of two that name one place, git would prune either.
    fn share_a_place(&mut self, link: &WsPath, old: &WsPath, new: &WsPath) -> Result<Vec<String>> {
        if self.read(&new.join("HEAD"))?.is_empty()
            || self.read(&new.join("gitdir"))? != self.read(&old.join("gitdir"))?
        {
            return Ok(Vec::new());
        }
        let loser = if self.on_conflict == OnConflict::Overwrite { new } else { old };
        let (top, head) = (link.parent().unwrap_or_default(), self.read(&loser.join("HEAD"))?);
        if loser == old && self.past.lookup(When::Now, &old.join("gitdir"))?.is_some() {
            self.in_repository(old, |repository, dir| repository.keep(&dir.join("gitdir")))?;
            return Ok(vec![format!(
                "The worktree that was at {top} stays where it is, since another has taken its place."
            )]);
        }
        self.in_repository(loser, |repository, dir| repository.want(&dir, None))?;
        Ok([vec![format!("Only one worktree can be at {top}, so git is without {loser}.")], self.rescue(loser, &head)?]
            .concat())
    }

    /// The directory that the file `link` at `path` names, if that is a worktree's in the workspace.
    fn named_by(&mut self, when: When, link: Option<ObjectId>, path: &WsPath) -> Result<Option<WsPath>> {
        let Some(link) = link.filter(|id| !self.past.is_dir(*id)) else { return Ok(None) };
        let text = self.past.bytes_at(when, link, MAX_FILE)?.unwrap_or_default();
        Ok(worktree_named(&text, path, &self.past.live_tree().path()))
    }

    fn inside(&self, path: &Path) -> Option<WsPath> {
        WsPath::from_typed(path, Path::new("/"), &self.past.live_tree().path())
    }

    fn exists(&mut self, path: &Path) -> Result<bool> {
        self.inside(path).map_or(Ok(path.exists()), |path| Ok(self.past.lookup(When::Older, &path)?.is_some()))
    }

    fn is_later(&mut self, path: &WsPath, than: ObjectId) -> Result<bool> {
        let Some(id) = self.past.lookup(When::Older, path)? else { return Ok(false) };
        Ok(self.past.state(When::Older, id)?.mtime > self.past.state(When::Older, than)?.mtime)
    }

    /// As it is wanted. Empty if there is no such file.
    fn read(&mut self, path: &WsPath) -> Result<Vec<u8>> {
        let Some(id) = self.past.lookup(When::Older, path)? else { return Ok(Vec::new()) };
        Ok(self.past.bytes_at(When::Older, id, MAX_FILE)?.unwrap_or_default())
    }

    /// Keeps the commit that `head` names, if it is detached. `dir` is its worktree's.
    fn rescue(&mut self, dir: &WsPath, head: &[u8]) -> Result<Vec<String>> {
        let commits = objects::named_in(head).into_iter();
        self.in_repository(dir, |repository, dir| {
            repository.keep_displaced(commits.map(|id| (dir.join("HEAD"), id)).collect())
        })
    }

    /// `work` is given the repository that has the worktree `dir`, and the place of that in it.
    fn in_repository<T: Default>(
        &mut self,
        dir: &WsPath,
        work: impl FnOnce(&mut Repository<'_, 'a>, WsPath) -> Result<T>,
    ) -> Result<T> {
        let git_dir = dir.ancestors().nth(1).unwrap_or_default();
        match self.past.lookup(When::Older, &git_dir)? {
            Some(id) if is_git_dir(self.past, When::Older, id)? => {
                let mut repository = Repository::new(self.past, self.outside, id, vec![git_dir]);
                let dir = repository.relative(dir).unwrap_or_default();
                work(&mut repository, dir)
            }
            _ => Ok(T::default()),
        }
    }
}
