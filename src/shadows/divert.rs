//! Turns a change that the rules allow away from the real file, and onto its shadow.
//!
//! A path gets its shadow, a copy of the real file, just before its first change. The request then starts over, and finds
//! the shadow as it would any file. Directories stay real. The one exception is a directory that the agent removes while
//! real files remain in it, which gets an empty shadow to be removed in its place.

use safe_workflow_fs::{Errno, Kind, Root, WsPath};
use safe_workflow_fuse::{Edit, Mutation, Subject};

use super::{Content, MAX_SIZE, Shadows};
use crate::error::{Context, Result};
use crate::secrets;

pub struct Diversion<'a> {
    pub shadows: &'a Shadows,
    pub root: &'a Root,
    /// Whether a file at this path must not change.
    pub wants_shadow: &'a dyn Fn(&WsPath) -> bool,
    /// Whether the agent is shown it without its tokens.
    pub is_masked: &'a dyn Fn(&WsPath) -> bool,
    pub by: Option<crate::api::RunId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// No real file that must stay is touched.
    Proceed,
    /// The request has to find its names again.
    Restart,
    /// The kernel has to: with `ESTALE`, on which it looks the path up again.
    Fail(Errno),
    Refuse(WsPath, &'static str),
}

const TOO_LARGE: &str = "a held file can have at most 8 MiB";
const WRONG_KIND: &str = "only a file or a symlink can take the place of a held file";

impl Shadows {
    /// Call this once `mutation` has been made. A directory that is made again is the real one.
    pub fn note_made(&self, mutation: &Mutation<'_>) -> Result<()> {
        match mutation {
            Mutation::Create { path, kind: Kind::Directory, .. } => self.end(path),
            _ => Ok(()),
        }
    }
}

impl Diversion<'_> {
    fn applies(&self, path: &WsPath) -> bool {
        self.shadows.get(path).is_some() || (self.wants_shadow)(path)
    }

    pub fn mutation(&self, mutation: &Mutation<'_>) -> Result<Step> {
        match *mutation {
            Mutation::Create { path, kind: Kind::Directory, .. } => self.directory_comes(path),
            Mutation::Create { path, kind, .. } => self.file_comes(path, kind, 0),
            Mutation::Remove { path, ref file } if file.stat.is_dir() => self.directory_goes(path),
            Mutation::Remove { path, .. } => self.begin(path),
            Mutation::Link { ref file, .. } if file.names.iter().any(|name| self.applies(name)) => {
                Ok(Step::Fail(Errno::XDEV))
            }
            Mutation::Link { ref file, to } => self.file_comes(to, file.stat.kind, file.stat.size),
            Mutation::Rename { from, to, ref file, ref other, .. } => {
                let mut ends = std::iter::once((file, to)).chain(other.iter().map(|other| (other, from)));
                if file.stat.is_dir() || other.as_ref().is_some_and(|other| other.stat.is_dir()) {
                    // On this `mv` copies and removes, one entry at a time.
                    let is_involved = |(file, to): (&Subject<'_>, &WsPath)| {
                        !self.shadows.below(to).is_empty() || (!file.stat.is_dir() && self.applies(to))
                    };
                    let is_involved = ends.any(is_involved) || !self.shadows.below(from).is_empty();
                    return Ok(if is_involved { Step::Fail(Errno::XDEV) } else { Step::Proceed });
                }
                match self.file_comes(to, file.stat.kind, file.stat.size)? {
                    Step::Proceed => self.begin(from),
                    step => Ok(step),
                }
            }
            Mutation::Edit {
                ref file, edit: Edit::Truncate(end) | Edit::Write(std::ops::Range { end, .. }), ..
            } => self.file_changes(file, end),
            Mutation::Edit { ref file, .. } => self.file_changes(file, 0),
        }
    }

    /// For a change in place, or an `open` for one. It would make the file at least `size` bytes long.
    pub fn file_changes(&self, file: &Subject<'_>, size: u64) -> Result<Step> {
        for name in file.names.iter().filter(|name| !file.stat.is_dir() && self.applies(name)) {
            if size > MAX_SIZE {
                return Ok(Step::Refuse(name.clone(), TOO_LARGE));
            } else if !self.shadows.is_at(name, file.stat.id) {
                let step = self.begin(name)?;
                return Ok(if matches!(step, Step::Refuse(..)) { step } else { Step::Fail(Errno::STALE) });
            }
        }
        Ok(Step::Proceed)
    }

    fn file_comes(&self, path: &WsPath, kind: Kind, size: u64) -> Result<Step> {
        match kind {
            _ if !self.applies(path) => Ok(Step::Proceed),
            _ if size > MAX_SIZE => Ok(Step::Refuse(path.clone(), TOO_LARGE)),
            Kind::File | Kind::Symlink => self.begin(path),
            _ => Ok(Step::Refuse(path.clone(), WRONG_KIND)),
        }
    }

    fn begin(&self, path: &WsPath) -> Result<Step> {
        if self.shadows.get(path).is_some() || !(self.wants_shadow)(path) {
            return Ok(Step::Proceed);
        }
        let mut base = match Content::real(self.root, path) {
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::FBIG) => {
                return Ok(Step::Refuse(path.clone(), TOO_LARGE));
            }
            Ok(Some(other)) if !matches!(other.kind, Kind::File | Kind::Symlink) => {
                return Ok(Step::Refuse(path.clone(), WRONG_KIND));
            }
            found => found.cannot(|| format!("read {path}"))?,
        };
        if let Some(base) = base.as_mut().filter(|_| (self.is_masked)(path)) {
            base.bytes = secrets::mask(&base.bytes, b"");
        }
        self.shadows.begin(path, base.as_ref(), self.by).map(|()| Step::Restart)
    }

    fn directory_comes(&self, path: &WsPath) -> Result<Step> {
        match self.shadows.get(path).map(|_| self.root.stat(path).ok().flatten()) {
            Some(Some(real)) if !real.is_dir() => Ok(Step::Refuse(path.clone(), WRONG_KIND)),
            Some(None) => self.shadows.end(path).map(|()| Step::Restart),
            _ => Ok(Step::Proceed),
        }
    }

    fn directory_goes(&self, path: &WsPath) -> Result<Step> {
        let shadowed = self.shadows.names_in(path);
        if shadowed.is_empty() || self.shadows.get(path).is_some() {
            return Ok(Step::Proceed);
        }
        let real = self.root.list(path).cannot(|| format!("list {path}"))?;
        if shadowed.iter().any(|name| self.shadows.stat(&path.join(name)).is_some()) {
            Ok(Step::Fail(Errno::NOTEMPTY))
        } else if real.is_empty() || real.iter().any(|entry| !shadowed.contains(&entry.name)) {
            Ok(Step::Proceed)
        } else {
            let base = Content::real(self.root, path).cannot(|| format!("read {path}"))?;
            self.shadows.begin(path, base.as_ref(), self.by).map(|()| Step::Restart)
        }
    }
}
