//! Judges one run's changes to what is [opened](Opened) outside the workspace. Nothing can be undone there, so a move is
//! made whole or refused whole.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::{Errno, Kind, Root, WsPath};
use safe_workflow_fuse::{Mutation, Subject};

use super::opened::{LEADS_ON, Opened, absolute};
use super::own_state::{LINKED, Objection};
use super::recent_files::RecentFiles;
use crate::rules::{Reading, staging};

/// A directory with more in it is not searched before it moves.
const MAX_CARRIED: usize = 20_000;
const CARRIED: &str = "it cannot change, so its directory cannot move";

pub(super) struct OpenedChanges {
    root: Arc<Root>,
    made: RecentFiles,
    /// The names that the run has given to backups.
    backups: Mutex<BTreeSet<WsPath>>,
}

impl OpenedChanges {
    pub fn new(root: Arc<Root>) -> Self {
        Self { root, made: RecentFiles::default(), backups: Mutex::default() }
    }

    /// With an opened file come its backups, but for those that the person has already.
    pub fn covers(&self, opened: &Opened<'_>, name: &WsPath) -> bool {
        let is_backup = || {
            let of = staging::backed_up(name.name().as_bytes()).zip(name.parent());
            of.is_some_and(|(file, dir)| opened.can_change(&dir.join(OsStr::from_bytes(file))))
                && matches!(opened.reading(name, None), Reading::Plain)
                && (self.backups.lock().contains(name) || matches!(self.root.stat(name), Ok(None)))
        };
        opened.can_change(name) || is_backup()
    }

    /// For a mutation whose names are [covered](Self::covers).
    pub fn judge(&self, opened: &Opened<'_>, mutation: &Mutation<'_>) -> Result<(), Objection> {
        match mutation {
            Mutation::Create { path, kind, .. } => may_place(opened, path, *kind, *kind == Kind::Symlink),
            Mutation::Remove { .. } => Ok(()),
            Mutation::Edit { file, .. } => self.may_edit(opened, file),
            // On this error tools copy instead.
            Mutation::Link { file, .. } if self.may_edit(opened, file).is_err() => Err(Objection::Failed(Errno::XDEV)),
            Mutation::Link { file, to } => may_place(opened, to, file.stat.kind, file.stat.kind == Kind::Symlink),
            Mutation::Rename { from, to, file, other, exchange } => {
                let back = other.iter().filter(|_| *exchange).map(|other| (other, *to, *from));
                for (file, from, to) in std::iter::once((file, *from, *to)).chain(back) {
                    may_place(opened, to, file.stat.kind, file.stat.kind != Kind::File)?;
                    if file.stat.is_dir() && !self.made.holds(file.stat.id) {
                        self.may_carry(opened, from, to)?;
                    }
                }
                Ok(())
            }
        }
    }

    /// Follows a mutation that was made.
    pub fn note(&self, opened: &Opened<'_>, mutation: &Mutation<'_>) {
        if let Mutation::Create { path, .. } = mutation {
            self.root.stat(path).ok().flatten().inspect(|made| self.made.add(made.id));
        }
        if let Mutation::Create { path, .. } | Mutation::Link { to: path, .. } | Mutation::Rename { to: path, .. } =
            mutation
            && !opened.can_change(path)
        {
            self.backups.lock().insert((*path).clone());
        }
    }

    pub fn may_edit(&self, opened: &Opened<'_>, file: &Subject<'_>) -> Result<(), Objection> {
        let first = file.names.first().ok_or(Objection::Failed(Errno::STALE))?;
        let knows_all =
            file.stat.is_dir() || self.made.holds(file.stat.id) || file.names.len() >= file.stat.nlink as usize;
        match knows_all && file.names.iter().all(|name| self.covers(opened, name)) {
            true => Ok(()),
            false => Err(Objection::Unsafe(first.clone(), LINKED)),
        }
    }

    /// All that one of the person's directories holds must be able to change, by its old name and by its new one.
    fn may_carry(&self, opened: &Opened<'_>, from: &WsPath, to: &WsPath) -> Result<(), Objection> {
        if opened.leads_to_a_place(&absolute(from)) {
            return Err(Objection::Unsafe(from.clone(), LEADS_ON));
        }
        let (mut outcome, mut count) = (Ok(()), 0);
        let walked = self.root.walk(from, |path, _| {
            count += 1;
            let can_move =
                || opened.can_change(path) && path.rebase(from, to).is_some_and(|new| opened.can_change(&new));
            match outcome {
                // On this `mv` moves the entries one at a time.
                Ok(()) if count > MAX_CARRIED => outcome = Err(Objection::Failed(Errno::XDEV)),
                Ok(()) if !can_move() => outcome = Err(Objection::Unsafe(path.clone(), CARRIED)),
                _ => {}
            }
            outcome.is_ok()
        });
        outcome.and(walked.map_err(Objection::Failed))
    }
}

fn may_place(opened: &Opened<'_>, name: &WsPath, kind: Kind, can_lead_away: bool) -> Result<(), Objection> {
    // Only a file is a backup.
    if kind != Kind::File && !opened.can_change(name) {
        return Err(Objection::ReadOnly);
    }
    opened.may_place(name, can_lead_away)
}
