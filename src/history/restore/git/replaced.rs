//! A repository that the agent made in the place of another, and that has been used from outside since. Only one of them
//! can have the name, so the later one stays and takes in what the earlier one held.

use std::collections::BTreeSet;

use safe_workflow_fs::WsPath;

use super::{Class, Repository, class, named, objects};
use crate::error::Result;
use crate::history::snapshot::{ObjectId, When};

impl Repository<'_, '_> {
    /// Call it once this one is kept whole. Returns what the person has to be told.
    pub(super) fn take_in(&mut self, earlier: ObjectId) -> Result<Vec<String>> {
        let mut earlier = Repository::new(self.past, self.outside, earlier, self.paths.clone());
        let (files, is_sha256) = (earlier.files()?, earlier.is_sha256()?);
        let mut commits = BTreeSet::new();
        for (path, _) in files.iter().filter(|(path, _)| class(path) == Class::State) {
            let text = String::from_utf8_lossy(&earlier.read(When::Older, path)?).into_owned();
            for line in text.lines() {
                let (name, id) = match (path.as_bytes(), line.split_once(' ')) {
                    (b"packed-refs", Some((id, name))) => (named(name), id),
                    // Each entry is a commit of its own.
                    (b"logs/refs/stash", Some((_, rest))) => {
                        (named("refs/stash"), rest.split(' ').next().unwrap_or(""))
                    }
                    _ if path.starts_with(&named("refs")) || *path == named("HEAD") => (path.clone(), line),
                    _ => continue,
                };
                commits.extend(objects::named_in(id.as_bytes()).into_iter().map(|id| (name.clone(), id)));
            }
        }
        let dir = self.paths.first().cloned().unwrap_or_default();
        let stays =
            format!("{dir} stays: it was made in the place of another, and it has been used from outside since.");
        if is_sha256 != self.is_sha256()? {
            return Ok(vec![
                stays,
                "The other has another kind of hash. `safe-workflow at` shows it as it was.".into(),
            ]);
        }
        // The lists in `objects/info` speak of one repository's packs.
        let is_needed = |path: &WsPath| match class(path) {
            Class::Object => !path.starts_with(&named("objects/info")) || path.name() == "alternates",
            _ => *path == named("shallow"),
        };
        for (path, id) in files.into_iter().filter(|(path, _)| is_needed(path) && path.name() != "multi-pack-index") {
            if self.past.is_exact(id) && self.find(When::Older, &path)?.is_none() {
                self.want(&path, Some(id))?;
            }
        }
        Ok([vec![stays], self.keep_displaced(commits)?].concat())
    }

    fn is_sha256(&mut self) -> Result<bool> {
        Ok(String::from_utf8_lossy(&self.read(When::Older, &named("config"))?).contains("objectformat = sha256"))
    }

    /// At the checkpoint.
    fn files(&mut self) -> Result<Vec<(WsPath, ObjectId)>> {
        let (mut files, mut pending) = (Vec::new(), vec![(WsPath::root(), self.id)]);
        while let Some((path, dir)) = pending.pop() {
            let mut names = BTreeSet::new();
            self.past.collect_names(When::Older, dir, true, &mut names)?;
            for name in names {
                let Some(id) = self.past.child(When::Older, dir, &name)? else { continue };
                if self.past.is_dir(id) { &mut pending } else { &mut files }.push((path.join(name), id));
            }
        }
        Ok(files)
    }
}
