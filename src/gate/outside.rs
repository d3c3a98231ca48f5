//! The warden of the *view*: a mount of the whole machine, of which a confined command is shown all but
//! the programs. So a refusal there is logged and explained like one in the workspace, and follows the rules as they change.
//! No socket can be reached through it, and nothing can be changed but the agent's [own state](OwnState) and its
//! [new entries](NewEntries) in the home directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath, fd_path};
use safe_workflow_fuse::{Access, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

use super::Gate;
use super::new_entries::NewEntries;
use super::open::masked;
use super::own_state::{Objection, OwnState};
use super::rejection::{FileOp, Rejection};
use super::resolve::below;
use super::survey::Survey;
use crate::rules::{Basis, Reading, RuleKind, Rules, matches_shape, reading_by_name};
use crate::sandbox::{Home, HomeEntry};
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
            gate,
            root,
            home,
            own,
            copies,
            new_entries,
            covered: covered.iter().filter_map(|path| below(Path::new("/"), path)).collect(),
        }
    }

    fn reading<'a>(&self, rules: &'a Rules, name: &WsPath, file: &Stat) -> Reading<'a> {
        let is_own = self.own.as_ref().is_some_and(|own| own.care(name).is_some());
        reading(rules, &self.gate.survey, self.home.as_ref(), (name, Some(file)), is_own)
    }

    /// Settings and toolchains are meant for the person's own tools, so a private one would only mislead.
    fn new_entries_at(&self, name: Option<&WsPath>) -> Option<&NewEntries> {
        let is_reserved = |(home, name): (&Home, &WsPath)| home.is_for_the_person(&Path::new("/").join(name.as_path()));
        self.new_entries.as_deref().filter(|_| !self.home.as_ref().zip(name).is_some_and(is_reserved))
    }

    fn may_be_new(&self, name: &WsPath) -> bool {
        self.home.as_ref().is_some_and(|home| home.is_for_a_tool(&Path::new("/").join(name.as_path())))
            && self.own.as_ref().is_none_or(|own| own.care(name).is_none() && !own.does_without(name))
            && may_be_private(&self.gate.rules(), name)
    }

    fn own(&self) -> Result<&OwnState, Objection> {
        self.own.as_ref().ok_or(Objection::ReadOnly)
    }

    fn report(&self, caller: Caller, (op, path): (FileOp, Option<&WsPath>), objection: Objection) -> Errno {
        match objection {
            _ if self.own.as_ref().zip(path).is_some_and(|(own, path)| own.does_without(path)) => Errno::ROFS,
            Objection::ReadOnly => {
                if let Some(path) = path.filter(|path| self.is_worth_reporting(path)) {
                    let remedy = format!(", where --writable {} would allow changes", self.to_share(path));
                    let rule = Basis::built_in(RuleKind::Elsewhere, Some(&remedy)).into();
                    self.gate.report(caller, Rejection::RefusedOutside { path: self.shown(path), op, rule });
                }
                Errno::ROFS
            }
            Objection::Failed(errno) => errno,
            Objection::Refused(path, why) => {
                let rule = Basis::built_in(RuleKind::AgentState, Some(why)).into();
                self.gate.report(caller, Rejection::RefusedOutside { path: self.shown(&path), op, rule })
            }
        }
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

    /// A tool's own directory is named. How much to share of anything else is for the person to say.
    fn to_share(&self, name: &WsPath) -> String {
        let path = Path::new("/").join(name.as_path());
        let is_a_tools = |home: &&Home| !home.is_for_the_person(&path);
        let entry = self.home.as_ref().filter(is_a_tools).and_then(|home| home.tools_entry(path.parent()?));
        let entry = entry.filter(|entry| !holds_keys(entry)).and_then(|entry| below(Path::new("/"), entry));
        entry.map_or("DIR".into(), |entry| crate::text::quoted(self.shown(&entry)))
    }

    /// As a person would type it.
    fn shown(&self, name: &WsPath) -> PathBuf {
        let path = Path::new("/").join(name.as_path());
        let in_home = self.home.as_ref().and_then(|home| path.strip_prefix(home.dir()).ok());
        in_home.map(|rest| Path::new("~").join(rest)).unwrap_or(path)
    }
}

/// Whether the rules leave `name` free for a [new entry](NewEntries).
pub(super) fn may_be_private(rules: &Rules, name: &WsPath) -> bool {
    [Some(reading_by_name(name)), rules.listed_outside(name)].iter().flatten().all(|it| matches!(it, Reading::Plain))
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
    let path = Path::new("/").join(name.as_path());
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
        if let Some(Err(objection)) = access.write.then(|| self.own()?.open_for_writing(&self.root, file)) {
            return Admission::Refused(self.report(caller, (FileOp::Write, file.names.first()), objection));
        }
        // What a symlink leads to is judged when that is opened.
        if file.stat.kind == Kind::Symlink {
            return Admission::Granted;
        }
        let rules = self.gate.rules();
        let readings = file.names.iter().map(|name| (name, self.reading(&rules, name, &file.stat)));
        match readings.max_by_key(|(_, reading)| reading.strictness()) {
            None => Admission::Refused(Errno::STALE),
            Some((_, Reading::Plain)) => Admission::Granted,
            Some((_, Reading::Masked)) => masked(file),
            Some((name, Reading::Refused(basis))) => {
                let rejection =
                    Rejection::RefusedOutside { path: self.shown(name), op: FileOp::Read, rule: rules.rule(basis) };
                Admission::Refused(self.gate.report(caller, rejection))
            }
        }
    }

    fn mutate(
        &self,
        caller: Caller,
        mutation: &Mutation<'_>,
        retry: &mut Retry,
        act: &mut dyn FnMut() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let path = match mutation {
            Mutation::Create { path, .. } | Mutation::Remove { path, .. } => Some(*path),
            Mutation::Link { to, .. } | Mutation::Rename { to, .. } => Some(*to),
            Mutation::Edit { file, .. } => file.names.first(),
        };
        let refused = |objection| self.report(caller, (FileOp::of(mutation), path), objection);
        let places = (&*self.root, &(|name: &WsPath| self.may_be_new(name)) as &dyn Fn(&WsPath) -> bool);
        if let Some(outcome) = self.new_entries_at(path).and_then(|it| it.mutate(places, mutation, retry, act)) {
            return outcome.map_err(refused);
        }
        let own = self.own().map_err(refused)?;
        if own.judge(&self.root, mutation).map_err(refused)? {
            return Err(retry.after(|| ()));
        }
        act().inspect(|()| own.note_made(&self.root, mutation))
    }

    fn sync(&self) -> Result<(), Errno> {
        Ok(())
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        let rule = Basis::built_in(RuleKind::Unsafe, Some(reason)).into();
        self.gate.report(caller, Rejection::RefusedOutside { path: self.shown(path), op: FileOp::Read, rule });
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
