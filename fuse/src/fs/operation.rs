//! One request, through all the attempts that it takes.
//!
//! An attempt claims what it needs, resolves its paths and acts. It ends with `ERESTART` before it has changed anything
//! if the warden has slow work to do, or if its claim turns out too narrow. The next attempt starts from nothing.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;

use rustix::io::{Errno, Result};
use safe_workflow_fs::WsPath;

use super::Fs;
use crate::claims::{Claim, Scope};
use crate::nodes::NodeId;
use crate::{Act, Caller, Mutation, Retry, Subject, Warden};

pub(crate) struct Operation {
    caller: Caller,
    may_wait: bool,
    /// An attempt was given up because it would have had to wait.
    is_blocked: Cell<bool>,
    needs_all_names: Cell<bool>,
    /// Clearing the set-id bits before a write is a mutation of its own, so edits of attributes have their own.
    retries: RefCell<[Retry; 2]>,
}

/// What an operation needs to stay as it is.
#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// The paths of a node.
    Paths(NodeId),
    /// Nobody else opens or changes the file.
    Content(NodeId),
    /// The path of a name in a directory.
    Entry(NodeId, &'a OsStr),
    /// As `Entry`, for a name that the operation moves, replaces or removes.
    Move(NodeId, &'a OsStr),
}

/// Proof of a claim. Never take a second while holding one.
pub(crate) struct Claimed<'a> {
    claim: Claim<'a>,
    operation: &'a Operation,
}

impl Operation {
    /// For a request thread, which must not wait for long.
    pub fn new(caller: Caller) -> Self {
        let (is_blocked, needs_all_names, retries) = Default::default();
        Self { caller, may_wait: false, is_blocked, needs_all_names, retries }
    }

    /// For the filesystem's own work, which waits as long as it takes.
    pub fn internal() -> Self {
        Self::new(Caller { pid: 0, uid: 0, gid: 0 }).waiting()
    }

    pub fn waiting(self) -> Self {
        Self { may_wait: true, is_blocked: Cell::new(false), ..self }
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Whether the warden has seen an earlier attempt.
    pub fn is_repeat(&self) -> bool {
        self.retries.borrow().iter().any(Retry::is_repeat)
    }

    /// Whether the last attempt failed only because it may not wait.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked.get()
    }

    pub fn claim<'a>(&'a self, fs: &'a Fs, needs: &[Need<'_>]) -> Result<Claimed<'a>> {
        let scope = || {
            let mut scope = Scope { all_names: self.needs_all_names.get(), ..Scope::default() };
            for &need in needs {
                match need {
                    Need::Content(node) => scope.content = Some(node),
                    Need::Paths(NodeId::ROOT) => scope.paths.push(WsPath::root()),
                    Need::Paths(node) => scope.paths.extend(fs.nodes().paths(node)),
                    Need::Entry(parent, name) | Need::Move(parent, name) => {
                        scope.moves |= matches!(need, Need::Move(..));
                        scope.paths.extend(fs.nodes().path_of_entry(parent, name));
                    }
                }
            }
            scope
        };
        let claim = fs.claims().claim(self.may_wait, scope);
        self.is_blocked.set(claim.is_none());
        Ok(Claimed { claim: claim.ok_or(Errno::RESTART)?, operation: self })
    }

    pub fn run<T>(&self, mut attempt: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        loop {
            let had_all_names = self.needs_all_names.get();
            let result = attempt(self);
            let run_work = || self.retries.borrow_mut().iter_mut().any(Retry::run_work);
            if result.is_ok() || (self.needs_all_names.get() == had_all_names && !run_work()) {
                return result;
            }
        }
    }
}

impl Claimed<'_> {
    pub fn caller(&self) -> Caller {
        self.operation.caller
    }

    /// The warden judges a change by all the names of the file, and the claim was made before they were known.
    pub fn require_names_of(&self, file: &Subject<'_>) -> Result<()> {
        if self.claim.holds(file.names, file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize) {
            return Ok(());
        }
        self.operation.needs_all_names.set(true);
        Err(Errno::RESTART)
    }

    pub fn ask(&self, warden: &dyn Warden, mutation: &Mutation<'_>, act: Act<'_>) -> Result<()> {
        let (file, other) = match mutation {
            Mutation::Create { .. } => (None, None),
            Mutation::Rename { file, other, .. } => (Some(file), other.as_ref()),
            Mutation::Link { file, .. } | Mutation::Remove { file, .. } | Mutation::Edit { file, .. } => {
                (Some(file), None)
            }
        };
        file.into_iter().chain(other).try_for_each(|file| self.require_names_of(file))?;
        let slot = usize::from(matches!(mutation, Mutation::Edit { edit: crate::Edit::Attributes, .. }));
        warden.mutate(self.caller(), mutation, &mut self.operation.retries.borrow_mut()[slot], act)
    }
}
