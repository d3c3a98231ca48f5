//! The warden of the *view*: a mount of the whole machine, of which a confined command is shown all but
//! the programs. So a refusal there is logged and explained like one in the workspace, and follows the rules as they change.
//! No socket can be reached through it, and nothing can be changed but the agent's [own state](OwnState), its
//! [new entries](NewEntries) in the home directory, and what the person has [opened](Opened).

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath, fd_path};
use safe_workflow_fuse::{Access, Act, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

use super::Gate;
use super::new_entries::NewEntries;
use super::open::masked;
use super::opened::{Opened, absolute, saved_through};
use super::opened_changes::OpenedChanges;
use super::own_state::{LINKED, Objection, OwnState};
use super::rejection::{FileOp, Rejection};
use super::resolve::below;
use super::staging::saved_by;
use super::survey::Survey;
use crate::api::{Lift, Opening};
use crate::error::Result;
use crate::rules::{Basis, Reading, Rule, RuleKind, Rules, matches_shape, reading_by_name};
use crate::sandbox::{Home, HomeEntry};
use crate::settings::resolved;
use crate::shadows::Shadows;

/// Where containers and services are given their secrets.
const SYSTEM_SECRETS: [&str; 2] = ["/run/secrets", "/run/credentials"];

/// The usual places of keys in a home directory that is not this user's: another account's, a backup, or that of Windows.
#[rustfmt::skip]
const KEY_PLACES: &[&str] = &[
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud", ".config/gh", ".password-store",
    ".cargo/credentials", ".cargo/credentials.toml", ".claude/.credentials.json", ".codex/auth.json",
    ".gemini/oauth_creds.json", ".local/share/opencode/auth.json", ".bash_history", ".zsh_history",
];

/// Tools try to write these, and do as well without. Logging that would only bury the refusals that matter.
const DISPENSABLE: [&str; 8] =
    [".global-cache*", "__pycache__", "*.pyc*", ".*_history*", ".lesshs*", ".viminf*", ".zcompdump*", ".wget-hsts"];

const HIDDEN: &str = "the file would be gone for the person, since that place is the agent's own";

pub struct Outside {
    gate: Arc<Gate>,
    root: Arc<Root>,
    home: Option<Home>,
    own: Option<OwnState>,
    /// The private copies of the settings of all agents, from the first run of one on.
    copies: Arc<OnceLock<Arc<Shadows>>>,
    new_entries: Option<Arc<NewEntries>>,
    /// Nothing below these is shown: the workspace's real files, the stores, and the view itself.
    covered: Vec<WsPath>,
    changes: OpenedChanges,
    /// The entries in which a tool was refused a change, and which a private one could replace.
    wanted_private: Mutex<BTreeSet<PathBuf>>,
}

impl Outside {
    pub fn new(
        gate: Arc<Gate>,
        root: Arc<Root>,
        home: Option<Home>,
        (own, copies): (Option<OwnState>, Arc<OnceLock<Arc<Shadows>>>),
        new_entries: Option<Arc<NewEntries>>,
        covered: &[PathBuf],
    ) -> Self {
        Self {
            changes: OpenedChanges::new(Arc::clone(&root)),
            gate,
            root,
            home,
            own,
            copies,
            new_entries,
            covered: covered.iter().filter_map(|path| below(Path::new("/"), path)).collect(),
            wanted_private: Mutex::default(),
        }
    }

    fn opened<'a>(&'a self, rules: &'a Rules) -> Opened<'a> {
        Opened { rules, survey: &self.gate.survey, home: self.home.as_ref(), own: self.own.as_ref() }
    }

    /// Refuses an entry that cannot be private.
    pub fn check_private(&self, entry: &Path) -> Result<()> {
        self.opened(&self.gate.rules()).check_private(&resolved(entry))
    }

    /// Call it when the rules are new. Returns the entries that the kernel must look up again.
    pub fn give_private_entries(&self) -> Result<Vec<WsPath>> {
        let (rules, Some(entries)) = (self.gate.rules(), &self.new_entries) else { return Ok(Vec::new()) };
        rules.settings().private_dirs.iter().try_for_each(|entry| self.check_private(entry))?;
        let is_readable =
            |name: &WsPath, file: &Stat| matches!(self.opened(&rules).reading(name, Some(file)), Reading::Plain);
        let names = private_names(&rules);
        names.iter().try_for_each(|name| entries.replace(&self.root, name, &is_readable)).map(|()| names)
    }

    /// Settings and toolchains are meant for the person's own tools, so a private one would only mislead.
    fn new_entries_at(&self, opened: &Opened<'_>, name: Option<&WsPath>) -> Option<&NewEntries> {
        let is_reserved = |(home, name): (&Home, &WsPath)| {
            home.is_for_the_person(&absolute(name)) && !opened.is_staging(name, false, true)
        };
        self.new_entries.as_deref().filter(|_| !self.home.as_ref().zip(name).is_some_and(is_reserved))
    }

    fn may_be_new(&self, opened: &Opened<'_>, name: &WsPath, mutation: &Mutation<'_>) -> bool {
        let is_a_tools = self.home.as_ref().is_some_and(|home| home.is_for_a_tool(&absolute(name)))
            && self.own.as_ref().is_none_or(|own| own.care(name).is_none() && !own.does_without(name))
            && may_be_private(opened.rules, name);
        let Mutation::Create { kind, mode, exclusive, .. } = *mutation else { return is_a_tools };
        is_a_tools || opened.is_staging(name, kind == Kind::Directory, exclusive && mode & 0o777 == 0o600)
    }

    fn is_opened(&self, opened: &Opened<'_>, name: Option<&WsPath>) -> bool {
        name.is_some_and(|name| self.changes.covers(opened, name) && !self.is_private(name))
    }

    fn is_private(&self, name: &WsPath) -> bool {
        self.new_entries.as_ref().is_some_and(|entries| entries.holds(name))
    }

    /// Whether `name` is private, or in the agent's own state.
    fn is_the_agents(&self, name: &WsPath) -> bool {
        self.is_private(name) || self.own.as_ref().is_some_and(|own| own.care(name).is_some())
    }

    /// Whether a move would take the person's file to a private layer, where they would not find it.
    fn would_hide(&self, opened: &Opened<'_>, from: &WsPath, to: &WsPath) -> bool {
        let could_be_private = || opened.lift(to, true).is_some_and(|lift| lift.opening == Opening::Private);
        !self.is_the_agents(from) && (self.is_private(to) || (!self.is_the_agents(to) && could_be_private()))
    }

    fn change_opened(&self, opened: &Opened<'_>, mutation: &Mutation<'_>, act: Act<'_>) -> Result<(), Objection> {
        if let Mutation::Rename { from, file, exchange, .. } = mutation {
            let is_staged = !exchange && self.new_entries.as_ref().is_some_and(|entries| entries.owns(file));
            if !is_staged && !self.is_opened(opened, Some(from)) {
                // On the first `mv` copies and removes, and each half is judged by itself.
                return Err(if self.is_the_agents(from) {
                    Objection::Failed(Errno::XDEV)
                } else {
                    Objection::ReadOnly
                });
            }
        }
        self.changes.judge(opened, mutation)?;
        act().map_err(Objection::Failed)?;
        self.new_entries.iter().for_each(|entries| entries.forget_removed(mutation));
        self.changes.note(opened, mutation);
        Ok(())
    }

    fn own(&self) -> Result<&OwnState, Objection> {
        self.own.as_ref().ok_or(Objection::ReadOnly)
    }

    fn report(&self, caller: Caller, (op, path): (FileOp, Option<&WsPath>), objection: Objection) -> Errno {
        let lift = |path: &WsPath| {
            let lift = self.opened(&self.gate.rules()).lift(path, self.new_entries.is_some())?;
            self.wanted_private.lock().extend((lift.opening == Opening::Private).then(|| lift.path.to_os_path()));
            Some(lift)
        };
        let is_linked = |path: &WsPath| {
            matches!(op, FileOp::Write | FileOp::Truncate | FileOp::Setattr)
                && matches!(self.root.stat(path), Ok(Some(file)) if !file.is_dir() && file.nlink > 1)
        };
        match objection {
            _ if self.own.as_ref().zip(path).is_some_and(|(own, path)| own.does_without(path)) => Errno::ROFS,
            Objection::ReadOnly => {
                let is_made = matches!(op, FileOp::Create | FileOp::Mkdir);
                let saved = path.filter(|_| is_made).and_then(|path| self.saved_by(caller, path, op));
                // vim tries the home directory for the backup of a file that it cannot change.
                let is_stray = |path: &WsPath| is_made && saved.is_none() && path.as_bytes().ends_with(b"~");
                if let Some(path) = path.filter(|path| !is_stray(path) && self.is_worth_reporting(path)) {
                    let (rule, lift) = match lift(saved.as_ref().unwrap_or(path)) {
                        Some(lift) if lift.opening != Opening::Private && is_linked(path) => {
                            (Basis::built_in(RuleKind::Unsafe, Some(LINKED)), None)
                        }
                        lift => (Basis::built_in(RuleKind::Elsewhere, None), lift),
                    };
                    self.refuse(caller, (op, path), rule.into(), lift);
                }
                Errno::ROFS
            }
            Objection::Failed(errno) => errno,
            Objection::Refused(path, why) => {
                self.refuse(caller, (op, &path), Basis::built_in(RuleKind::AgentState, Some(why)).into(), lift(&path))
            }
            Objection::Unsafe(path, why) => {
                self.refuse(caller, (op, &path), Basis::built_in(RuleKind::Unsafe, Some(why)).into(), None)
            }
        }
    }

    /// A tool that could not change its state often goes on to read it, and is still best served by its own.
    fn lift_for_reading(&self, name: &WsPath) -> Lift {
        let shown = self.shown(name);
        let is_replaced = private_names(&self.gate.rules()).iter().any(|top| name.starts_with(top));
        match shown.ancestors().find(|entry| !is_replaced && self.wanted_private.lock().contains(*entry)) {
            Some(entry) => Lift::of_private(entry),
            None => Lift::of_outside(&shown),
        }
    }

    fn refuse(&self, caller: Caller, (op, name): (FileOp, &WsPath), rule: Rule, lift: Option<Lift>) -> Errno {
        self.gate.reporter.rejected(caller, Rejection::RefusedOutside { path: self.shown(name), op, rule }, lift)
    }

    fn saved_by(&self, caller: Caller, name: &WsPath, op: FileOp) -> Option<WsPath> {
        let targets = saved_through(name, op == FileOp::Mkdir).collect();
        saved_by(caller, (&self.root, Path::new("/")), name, targets)
    }

    /// Others' files seem to be the user's own here, so tools try changes that would fail with no guard too.
    fn is_worth_reporting(&self, path: &WsPath) -> bool {
        let is_writable = |path: &WsPath| {
            let file = self.root.open(path, OFlags::PATH);
            file.is_ok_and(|file| rustix::fs::access(fd_path(&file), rustix::fs::Access::WRITE_OK).is_ok())
        };
        !DISPENSABLE.iter().any(|shape| matches_shape(shape, path.name().as_encoded_bytes()))
            && (is_writable(path) || path.parent().is_some_and(|dir| is_writable(&dir)))
    }

    /// As a person would type it.
    fn shown(&self, name: &WsPath) -> PathBuf {
        let path = absolute(name);
        let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home.dir()).ok());
        in_home.map(|rest| Path::new("~").join(rest)).unwrap_or(path)
    }
}

/// Whether the rules leave `name` free for a [new entry](NewEntries).
pub(super) fn may_be_private(rules: &Rules, name: &WsPath) -> bool {
    [Some(reading_by_name(name)), rules.listed_outside(name)].iter().flatten().all(|it| matches!(it, Reading::Plain))
}

/// The person's entries that a private one replaces.
pub fn private_names(rules: &Rules) -> Vec<WsPath> {
    rules.settings().private_dirs.iter().filter_map(|entry| below(Path::new("/"), &resolved(entry))).collect()
}

fn holds_keys(path: &Path) -> bool {
    path.ancestors().any(|it| KEY_PLACES.iter().any(|place| it.ends_with(place)))
}

/// `name` is relative to the machine's root. `is_own` if it is a part of the agent's own state.
pub(super) fn reading<'a>(
    rules: &'a Rules,
    survey: &Survey,
    home: Option<&Home>,
    (name, file): (&WsPath, Option<&Stat>),
    is_own: bool,
) -> Reading<'a> {
    let path = absolute(name);
    let entry = home.and_then(|home| below(Path::new("/"), &home.dir().join(home.alias_of(&path)?)));
    let closed = |why| Reading::Refused(Basis::built_in(RuleKind::Private, Some(why)));
    let by_default = || match home.map_or(HomeEntry::Ordinary, |home| home.entry(&path)) {
        _ if SYSTEM_SECRETS.iter().any(|dir| path.starts_with(dir)) => closed("the machine's secrets"),
        _ if is_own => Reading::Plain,
        HomeEntry::Settings => Reading::Masked,
        HomeEntry::Closed if entry.is_some() => closed("what the home directory's dot entries lead to"),
        HomeEntry::Closed => closed("the home directory's dot entries"),
        _ if holds_keys(&path) => closed("the usual places of keys"),
        HomeEntry::Ordinary | HomeEntry::Toolchain => reading_by_name(name),
    };
    let by_alias = || survey.aliases().read_refusal(rules, &|| path.clone(), file).map(Reading::Refused);
    let listed = rules.listed_outside(name).or_else(|| rules.listed_outside(entry.as_ref()?));
    listed.or_else(by_alias).unwrap_or_else(by_default)
}

impl Warden for Outside {
    fn visibility(&self, path: &WsPath) -> Visibility {
        let is_covered = self.covered.iter().any(|top| path.starts_with(top) && path != top);
        if is_covered { Visibility::Hidden } else { Visibility::Listed }
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission {
        if self.new_entries.as_ref().is_some_and(|entries| entries.owns(file)) {
            return Admission::Granted;
        }
        let rules = self.gate.rules();
        let opened = self.opened(&rules);
        let may_write = || match self.is_opened(&opened, file.names.first()) {
            true => self.changes.may_edit(&opened, file),
            false => self.own()?.open_for_writing(&self.root, file),
        };
        if let Some(Err(objection)) = access.write.then(may_write) {
            return Admission::Refused(self.report(caller, (FileOp::Write, file.names.first()), objection));
        }
        // What a symlink leads to is judged when that is opened.
        if file.stat.kind == Kind::Symlink {
            return Admission::Granted;
        }
        let readings = file.names.iter().map(|name| (name, opened.reading(name, Some(&file.stat))));
        match readings.max_by_key(|(_, reading)| reading.strictness()) {
            None => Admission::Refused(Errno::STALE),
            Some((_, Reading::Plain)) => Admission::Granted,
            Some((_, Reading::Masked)) => masked(file),
            Some((name, Reading::Refused(basis))) => {
                let lift = self.lift_for_reading(name);
                Admission::Refused(self.refuse(caller, (FileOp::Read, name), rules.rule(basis), Some(lift)))
            }
        }
    }

    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<(), Errno> {
        let path = match mutation {
            Mutation::Create { path, .. } | Mutation::Remove { path, .. } => Some(*path),
            Mutation::Link { to, .. } | Mutation::Rename { to, .. } => Some(*to),
            Mutation::Edit { file, .. } => file.names.first(),
        };
        let rules = self.gate.rules();
        let (op, opened) = (FileOp::of(mutation), self.opened(&rules));
        let refused = |objection| match (objection, mutation) {
            // Each end has to be opened.
            (Objection::ReadOnly, &Mutation::Rename { from, to, .. }) => {
                let is_closed = |end: &&WsPath| !self.is_opened(&opened, Some(end)) && !self.is_the_agents(end);
                let ends = [from, to].into_iter().filter(is_closed);
                ends.fold(Errno::ROFS, |_, end| self.report(caller, (op, Some(end)), Objection::ReadOnly))
            }
            (objection, _) => self.report(caller, (op, path), objection),
        };
        if self.is_opened(&opened, path) {
            return self.change_opened(&opened, mutation, act).map_err(refused);
        }
        if let &Mutation::Rename { from, to, .. } = mutation
            && self.would_hide(&opened, from, to)
        {
            return Err(refused(Objection::Unsafe(to.clone(), HIDDEN)));
        }
        let may_be_new: &dyn Fn(&WsPath) -> bool = &|name| self.may_be_new(&opened, name, mutation);
        let entries = self.new_entries_at(&opened, path);
        if let Some(outcome) = entries.and_then(|it| it.mutate((&self.root, may_be_new), mutation, retry, act)) {
            return outcome.map_err(|objection| match objection {
                // A copy would be refused too, and most tools would not try one.
                Objection::Failed(Errno::XDEV) if !path.is_some_and(|to| self.is_the_agents(to)) => {
                    refused(Objection::ReadOnly)
                }
                objection => refused(objection),
            });
        }
        let own = self.own().map_err(refused)?;
        if own.judge(&self.root, mutation).map_err(refused)? {
            return Err(retry.after(|| ()));
        }
        act().map(|_| own.note_made(&self.root, mutation))
    }

    fn sync(&self) -> Result<(), Errno> {
        Ok(())
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        self.refuse(caller, (FileOp::Read, path), Basis::built_in(RuleKind::Unsafe, Some(reason)).into(), None);
    }

    fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        let copy = self.copies.get().and_then(|copies| copies.get(path));
        copy.or_else(|| self.new_entries.as_ref()?.shadow(path))
    }

    fn shadow_above(&self, path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        self.new_entries.as_ref()?.shadow_above(path)
    }

    fn shadowed_in(&self, dir: &WsPath) -> Vec<OsString> {
        let copies = self.copies.get().into_iter().flat_map(|copies| copies.names_in(dir));
        copies.chain(self.new_entries.iter().flat_map(|entries| entries.names_in(dir))).collect()
    }
}
