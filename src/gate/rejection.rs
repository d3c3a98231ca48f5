//! Why an operation goes no further.

use safe_workflow_fs::{Errno, Kind, Root, WsPath};
use safe_workflow_fuse::{Edit, Mutation};

use crate::error::Error;
use crate::rules::Rule;

pub type Judged<T> = Result<T, Rejection>;

pub enum Rejection {
    /// `path` is the one that the rule is about. When a directory is renamed, it may be something that the directory holds.
    Refused {
        path: WsPath,
        op: FileOp,
        rule: Rule,
    },
    /// Outside the workspace.
    RefusedOutside {
        path: std::path::PathBuf,
        op: FileOp,
        rule: Rule,
    },
    /// The store could not take it.
    Unrecordable(WsPath, Error),
    Failed(Errno),
}

impl Rejection {
    /// Tools tidy up by trying `rmdir` on each parent until one fails. That one would fail anyway, and is no refusal.
    pub fn unless_it_would_fail(self, mutation: &Mutation<'_>, root: &Root) -> Self {
        let is_full = |dir| root.list(dir).is_ok_and(|entries| !entries.is_empty());
        match (&self, mutation) {
            (Self::Refused { .. }, Mutation::Remove { path, file }) if file.stat.is_dir() && is_full(path) => {
                Self::Failed(Errno::NOTEMPTY)
            }
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOp {
    Read,
    Write,
    Truncate,
    /// Mode, owner, times or extended attributes.
    Setattr,
    Create,
    Mkdir,
    Symlink,
    Link,
    Unlink,
    Rmdir,
    Rename,
}

impl FileOp {
    pub fn of(mutation: &Mutation<'_>) -> Self {
        match mutation {
            Mutation::Create { kind: Kind::Directory, .. } => Self::Mkdir,
            Mutation::Create { kind: Kind::Symlink, .. } => Self::Symlink,
            Mutation::Create { .. } => Self::Create,
            Mutation::Link { .. } => Self::Link,
            Mutation::Remove { file, .. } if file.stat.is_dir() => Self::Rmdir,
            Mutation::Remove { .. } => Self::Unlink,
            Mutation::Rename { .. } => Self::Rename,
            Mutation::Edit { edit: Edit::Write(_), .. } => Self::Write,
            Mutation::Edit { edit: Edit::Truncate(_), .. } => Self::Truncate,
            Mutation::Edit { edit: Edit::Attributes, .. } => Self::Setattr,
        }
    }

    /// As the log and the questions spell it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
