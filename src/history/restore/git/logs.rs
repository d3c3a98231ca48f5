//! What a ref's log says of who moved it, where the ref's own file cannot: `git gc` packs that file away, and a ref holds
//! only its latest value.

use std::collections::BTreeSet;

use safe_workflow_fs::{Kind, WsPath};

use super::{MAX_FILE, Repository, named, objects};
use crate::error::Result;
use crate::history::snapshot::{OutsideChange, OutsideKind, State, When};

/// How the messages begin of moves that leave all earlier commits below the ref.
const ONLY_ADDING: [&str; 6] =
    ["commit:", "commit (merge):", "cherry-pick:", "revert:", "merge ", "pull: Fast-forward"];
const KEPT_REFS: &str = "refs/safe-workflow";

/// The moves of one ref, oldest first.
#[derive(Default)]
struct RefLog(Vec<Move>);

#[derive(PartialEq)]
struct Move {
    /// `None` if the ref was made by it.
    from: Option<String>,
    to: String,
    message: String,
}

impl RefLog {
    fn parse(file: &[u8]) -> Self {
        let parse_line = |line: &str| {
            let (ids, message) = line.split_once('\t').unwrap_or((line, ""));
            let mut ids = ids.split(' ').map(|id| objects::named_in(id.as_bytes()).pop_first());
            Some(Move { from: ids.next()?, to: ids.next()??, message: message.into() })
        };
        Self(String::from_utf8_lossy(file).lines().filter_map(parse_line).collect())
    }

    fn tip(&self) -> Option<&String> {
        self.0.last().map(|last| &last.to)
    }

    /// The commits that the ref may no longer lead to once its log is `later`. Each entry of the stash is one of its own.
    fn displaced_by(&self, later: &Self, is_stash: bool) -> Vec<String> {
        if is_stash {
            let is_dropped = |entry: &&Move| later.0.iter().all(|other| other.to != entry.to);
            return self.0.iter().filter(is_dropped).map(|entry| entry.to.clone()).collect();
        }
        let only_adds = |entry: &Move| ONLY_ADDING.iter().any(|start| entry.message.starts_with(start));
        let last_there = later.0.iter().rposition(|entry| Some(&entry.to) == self.tip());
        let is_below = last_there.is_some_and(|at| later.0[at + 1..].iter().all(only_adds));
        self.tip().filter(|_| !is_below).cloned().into_iter().collect()
    }
}

/// What the logs say, read before anything else is decided.
#[derive(Default)]
pub struct Findings {
    /// The refs that only the guard has moved, though they may have been packed from outside, each with its value at the checkpoint.
    pub unmoved: Vec<(WsPath, Option<String>)>,
    /// The refs that were moved from outside and then packed, so that their own files say nothing of it. Each has its value then.
    pub packed_away: Vec<(WsPath, String)>,
    /// The commits that the agent took from a ref, which was then moved on from outside.
    pub displaced: BTreeSet<(WsPath, String)>,
}

pub fn log_of(name: &WsPath) -> WsPath {
    name.rebase(&WsPath::root(), &named("logs")).unwrap_or_default()
}

impl Repository<'_, '_> {
    pub(super) fn read_logs(&mut self) -> Result<Findings> {
        let mut findings = Findings::default();
        for (path, changes) in self.touched.clone() {
            let Some(name) = path.rebase(&named("logs/refs"), &named("refs")) else { continue };
            let (is_stash, mut is_moved) = (name == named("refs/stash"), false);
            let mut theirs = RefLog::parse(&self.read(When::Older, &path)?);
            let then = theirs.tip().cloned();
            let (mut displaced, mut moved_to) = (Vec::new(), None);
            for change in changes.iter().rev() {
                let (left, found) = self.logs_around(change)?;
                if left.as_ref().is_none_or(|left| left.0.last() != found.0.last()) {
                    (is_moved, moved_to) = (true, found.tip().cloned());
                }
                if is_stash || !matches!(change.kind, OutsideKind::Removed) {
                    displaced.extend(theirs.displaced_by(left.as_ref().unwrap_or(&found), is_stash));
                }
                theirs = found;
            }
            if is_moved {
                let is_own = is_stash || name.starts_with(&named("refs/heads"));
                findings.displaced.extend(displaced.into_iter().filter(|_| is_own).map(|id| (name.clone(), id)));
                let is_silent = |changes: &Vec<&OutsideChange>| {
                    changes.iter().all(|change| matches!(change.kind, OutsideKind::Removed))
                };
                let is_packed = self.is_theirs(&named("packed-refs")) && self.touched.get(&name).is_some_and(is_silent);
                let theirs = moved_to.filter(|id| is_packed && !self.is_agents_object(id));
                findings.packed_away.extend(theirs.map(|id| (name, id)));
                continue;
            }
            let now = RefLog::parse(&self.read(When::Now, &path)?);
            let is_exact = self.find(When::Older, &path)?.is_none_or(|id| self.past.is_exact(id));
            if let Some(first) = now.0.first().filter(|_| is_exact && self.is_theirs(&named("packed-refs")))
                && self.value(When::Now, &name)?.as_ref() == now.tip()
            {
                let loose = objects::named_in(&self.read(When::Older, &name)?).pop_first();
                findings.unmoved.push((name, loose.or(then).or(first.from.clone())));
            }
        }
        Ok(findings)
    }

    /// The log as the guard had left it, if that is known, and as `change` made it.
    fn logs_around(&mut self, change: &OutsideChange) -> Result<(Option<RefLog>, RefLog)> {
        let left = if let OutsideKind::Edited(edit) = &change.kind { edit.left.as_ref() } else { None };
        let mut parse = |state: Option<&State>| -> Result<Option<RefLog>> {
            let bytes = state.map(|state| self.past.bytes(change.object, state, MAX_FILE)).transpose()?;
            Ok(bytes.flatten().map(|bytes| RefLog::parse(&bytes)))
        };
        Ok((parse(left)?, parse(change.found())?.unwrap_or_default()))
    }

    pub(super) fn value(&mut self, when: When, name: &WsPath) -> Result<Option<String>> {
        let loose = objects::named_in(&self.read(when, name)?).pop_first();
        loose.map_or_else(|| self.packed(when, name), |id| Ok(Some(id)))
    }

    /// Wants the ref to have `value`, whatever `packed-refs` says.
    pub(super) fn want_ref(&mut self, name: &WsPath, value: Option<&String>) -> Result<()> {
        self.drop_unless_exact(name)?;
        if self.value(When::Older, name)?.as_ref() == value {
            return Ok(());
        }
        if let Some(id) = value {
            return self.want_file(name, format!("{id}\n").into_bytes());
        }
        if self.packed(When::Older, name)?.is_some() {
            let (path, end) = (named("packed-refs"), [b" ", name.as_bytes(), b"\n"].concat());
            let text = self.read(When::Older, &path)?;
            let others = text.split_inclusive(|byte| *byte == b'\n').filter(|line| !line.ends_with(&end));
            self.want_file(&path, others.flatten().copied().collect())?;
        }
        self.want(name, None)
    }

    /// Gives each commit a ref of its own. Returns what the person has to be told.
    pub(super) fn keep_displaced(&mut self, displaced: BTreeSet<(WsPath, String)>) -> Result<Vec<String>> {
        let (dir, mut notes) = (self.paths.first().cloned().unwrap_or_default(), Vec::new());
        for (name, id) in displaced {
            if self.has_object(&id)? {
                let kept = named(&format!("{KEPT_REFS}/{}", &id[..12]));
                self.want_ref(&kept, Some(&id))?;
                notes.push(format!("A commit that was taken from {name} in {dir} is kept as {kept}."));
            }
        }
        Ok(notes)
    }

    /// The refs that an earlier restore gave to commits, and that this one would take away.
    pub(super) fn newly_rescued(&mut self) -> Result<Vec<(WsPath, String)>> {
        let packed = self.read(When::Now, &named("packed-refs"))?;
        let packed = packed
            .split(|byte| *byte == b'\n')
            .filter_map(|line| WsPath::new(line.rsplit(|byte| *byte == b' ').next()?));
        let names = self.touched.keys().cloned().chain(packed).filter(|name| name.starts_with(&named(KEPT_REFS)));
        let mut rescued = Vec::new();
        for name in BTreeSet::from_iter(names) {
            if let (None, Some(commit)) = (self.value(When::Older, &name)?, self.value(When::Now, &name)?) {
                rescued.push((name, commit));
            }
        }
        Ok(rescued)
    }

    pub(super) fn keep_rescued(&mut self) -> Result<()> {
        for (name, commit) in self.newly_rescued()? {
            self.want_ref(&name, Some(&commit))?;
            // Its history may end there.
            self.find(When::Older, &named("shallow"))?.map_or_else(|| self.keep(&named("shallow")), |_| Ok(()))?;
        }
        Ok(())
    }

    pub(super) fn want_file(&mut self, path: &WsPath, bytes: Vec<u8>) -> Result<()> {
        let mut state = State::of_kind(Kind::File, 0o644);
        state.set_bytes(bytes);
        let id = self.past.make_up(state);
        self.want(path, Some(id))
    }
}
