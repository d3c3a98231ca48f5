//! The warden of a git directory that lies outside the workspace, as a linked worktree's does.
//!
//! git makes its lock files beside `config` and `hooks`. Read-only mounts cannot allow those and still refuse a new
//! `commondir`, so under `run` this directory gets a mount of its own. Its paths are judged as if it were the
//! workspace's `.git`. Nothing in it is recorded.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safe_workflow_fs::{Errno, Kind, Root, WsPath};
use safe_workflow_fuse::{Access, Act, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

use super::Gate;
use super::git_content::{self, Finding};
use super::git_readers;
use super::open::masked;
use super::rejection::{FileOp, Judged, Rejection};
use crate::error::{Context, Result};
use crate::rules::{Basis, Class, Facts, Reading, RuleKind, git};
use crate::settings::Repository;
use crate::shadows::Content;

const EXCLUDES: &[u8] = b"info/exclude";

pub struct OuterGit {
    at: PathBuf,
    root: Arc<Root>,
    gate: Arc<Gate>,
    /// `.git`, which stands for `at`.
    top: WsPath,
    /// The workspace's own part. The index and `HEAD` of every other worktree stay closed.
    own: WsPath,
}

impl OuterGit {
    /// `None` unless the repository has its directory outside the workspace.
    pub fn of(gate: &Arc<Gate>) -> Result<Option<Self>> {
        let rules = gate.rules();
        let settings = rules.settings();
        let Some(repository) = &settings.repository else { return Ok(None) };
        let at = &repository.common_dir;
        let top = WsPath::root().join(".git");
        let in_top = |dir: &Path| WsPath::new(dir.as_os_str().as_bytes())?.rebase(&WsPath::root(), &top);
        let own = repository.git_dir.strip_prefix(at).ok().and_then(in_top);
        let is_apart = !at.starts_with(&settings.workspace) && !settings.workspace.starts_with(at);
        let Some(own) = own.filter(|_| is_apart) else { return Ok(None) };
        let root = Arc::new(Root::new(at).cannot(|| format!("open {}", at.display()))?);
        Ok(Some(Self { at: at.clone(), root, gate: Arc::clone(gate), top, own }))
    }

    /// The real directory, and where to mount over it.
    pub fn place(&self) -> (Arc<Root>, PathBuf) {
        (Arc::clone(&self.root), self.at.clone())
    }

    fn as_in_workspace(&self, path: &WsPath) -> WsPath {
        path.rebase(&WsPath::root(), &self.top).unwrap_or_default()
    }

    fn is_index(&self, path: &WsPath) -> bool {
        self.as_in_workspace(path) == self.own.join("index")
    }

    /// Nothing can be held here, so settings with a token in them cannot be changed. Nothing is recorded, so they cannot go.
    fn may_leave_content(&self, mutation: &Mutation<'_>, path: &WsPath, kind: Kind) -> Judged<()> {
        let (rules, known_as) = (self.gate.rules(), self.as_in_workspace(path));
        let Some(format) = rules.git_format(&known_as, kind == Kind::Directory, self) else { return Ok(()) };
        let goes =
            matches!(mutation, Mutation::Remove { path: from, .. } | Mutation::Rename { from, .. } if *from == path);
        let is_needed =
            matches!(format, git::Format::Settings | git::Format::WorktreeSettings | git::Format::CommonDir);
        match Content::real(&self.root, path).map(|old| git_content::examine(&rules, mutation, path, format, old)) {
            Ok(Ok(Finding::Harmless)) if !is_needed || !goes => Ok(()),
            Ok(Err(failure)) => Err(failure),
            _ => Err(Rejection::Refused { path: known_as, op: FileOp::of(mutation), rule: git::CLOSED.into() }),
        }
    }

    fn may_change(&self, op: FileOp, path: &WsPath, kind: Kind) -> Judged<()> {
        let (rules, path) = (self.gate.rules(), self.as_in_workspace(path));
        let verdict = rules.judge(&path, kind == Kind::Directory, self);
        let is_ours =
            (path.starts_with(&self.own) || git::is_shared_by_worktrees(&path)) && !path.as_bytes().ends_with(EXCLUDES);
        // git renames no directory, and a walk would be needed to judge one.
        let is_plain = kind == Kind::File || (kind == Kind::Directory && op != FileOp::Rename);
        let basis = match verdict.class {
            Class::Recorded if verdict.basis.kind == RuleKind::Git && is_ours && is_plain => return Ok(()),
            Class::Closed => verdict.basis,
            _ => git::CLOSED,
        };
        Err(Rejection::Refused { path, op, rule: rules.rule(basis) })
    }

    fn may_edit(&self, op: FileOp, file: &Subject<'_>) -> Judged<()> {
        file.names.iter().try_for_each(|name| self.may_change(op, name, file.stat.kind))?;
        if file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize {
            return Ok(());
        }
        let path = self.as_in_workspace(file.names.first().unwrap_or(&WsPath::root()));
        Err(Rejection::Refused { path, op, rule: Basis::built_in(RuleKind::HardLink, None).into() })
    }

    fn admit_reader(&self, caller: Caller, file: &Subject<'_>) -> Judged<Admission> {
        let rules = self.gate.rules();
        let first = rules.settings().repository.as_ref().zip(file.names.first());
        let foresee = |(own, name): (&Repository, _)| {
            self.gate.foresee(caller, file, (&self.root, &own.common_dir, name), &rules)
        };
        if let Some(admission) = first.and_then(foresee) {
            return Ok(admission);
        }
        let paths = file.names.iter().map(|name| self.as_in_workspace(name));
        match paths.map(|path| (rules.reading(&path, self), path)).max_by_key(|(reading, _)| reading.strictness()) {
            None | Some((Reading::Plain, _)) => Ok(Admission::Granted),
            Some((Reading::Masked, _)) => Ok(masked(file)),
            Some((Reading::Refused(basis), path)) => {
                Err(Rejection::Refused { path, op: FileOp::Read, rule: rules.rule(basis) })
            }
        }
    }

    fn judge(&self, mutation: &Mutation<'_>) -> Judged<()> {
        let op = FileOp::of(mutation);
        let may_change =
            |path, kind| self.may_change(op, path, kind).and_then(|()| self.may_leave_content(mutation, path, kind));
        match mutation {
            Mutation::Create { path, kind, .. } => may_change(path, *kind),
            Mutation::Link { file, to } => self.may_edit(op, file).and(may_change(to, file.stat.kind)),
            Mutation::Remove { path, file } => may_change(path, file.stat.kind),
            Mutation::Rename { from, to, file, other, .. } => {
                let mut kinds = std::iter::once(file).chain(other).map(|file| file.stat.kind);
                kinds.try_for_each(|kind| may_change(from, kind).and(may_change(to, kind)))
            }
            Mutation::Edit { file, .. } => {
                self.may_edit(op, file).and(file.names.iter().try_for_each(|name| may_change(name, file.stat.kind)))
            }
        }
    }
}

impl Warden for OuterGit {
    fn visibility(&self, path: &WsPath) -> Visibility {
        if path.as_bytes() == EXCLUDES { Visibility::Uncached } else { Visibility::Listed }
    }

    fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        (path.as_bytes() == EXCLUDES).then(|| self.gate.excludes(&self.root, path))?
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission {
        let judged = match access.write {
            true => self.may_edit(FileOp::Write, file).map(|()| Admission::Granted),
            false => self.admit_reader(caller, file),
        };
        judged.unwrap_or_else(|rejection| Admission::Refused(self.gate.report(caller, rejection)))
    }

    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, _: &mut Retry, act: Act<'_>) -> Result<(), Errno> {
        self.gate.foresee_cleaning(caller, mutation, |path| self.is_index(path), &self.gate.rules())?;
        self.judge(mutation).map_err(|rejection| match git_readers::does_without(caller, mutation) {
            true => Errno::PERM,
            false => self.gate.report(caller, rejection.unless_it_would_fail(mutation, &self.root)),
        })?;
        act()?;
        if let Mutation::Rename { to, .. } = mutation {
            self.gate.survey.note_change(to);
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), Errno> {
        Ok(())
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        self.gate.declined(caller, &self.as_in_workspace(path), reason);
    }
}

impl Facts for OuterGit {
    fn has_file(&self, dir: &[u8], name: &str) -> bool {
        let path = WsPath::new(dir).and_then(|dir| dir.join(name).rebase(&self.top, &WsPath::root()));
        path.and_then(|path| self.root.stat(&path).ok().flatten()).is_some_and(|stat| !stat.is_dir())
    }
}
