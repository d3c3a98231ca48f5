//! What the person has opened for changing outside the workspace, by `allow` or `amend`. The [view](super::Outside) serves
//! it, so it can open while a command runs, and the secrets in it stay closed. Nothing there is recorded.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use safe_workflow_fs::{Stat, WsPath};

use super::outside;
use super::own_state::{Objection, OwnState};
use super::resolve::below;
use super::survey::Survey;
use crate::api::{Lift, Opening};
use crate::error::{Code, Error, Result};
use crate::rules::{Reading, RuleKind, Rules, staging};
use crate::sandbox::{Home, HomeEntry, Unserved, kept_read_only, temporary};
use crate::settings::{WritableDir, resolved, with_tilde};

/// SQLite keeps these beside a database, which is damaged if they are kept elsewhere.
const SIDE_FILES: [&str; 3] = ["-journal", "-wal", "-shm"];
const SQLITE: &[u8] = b"SQLite format 3\0";
pub(super) const LEADS_ON: &str = "a link or a moved directory there could open more to later runs";

/// All names are relative to the machine's root.
pub(super) struct Opened<'a> {
    pub rules: &'a Rules,
    pub survey: &'a Survey,
    pub home: Option<&'a Home>,
    pub own: Option<&'a OwnState>,
}

impl<'a> Opened<'a> {
    pub fn reading(&self, name: &WsPath, file: Option<&Stat>) -> Reading<'a> {
        let is_with_its_database = || database_of(name).is_some_and(|database| self.can_change(&database));
        match outside::reading(self.rules, self.survey, self.home, (name, file), self.is_own(name)) {
            Reading::Refused(basis) if basis.kind == RuleKind::Private && is_with_its_database() => Reading::Plain,
            reading => reading,
        }
    }

    fn is_own(&self, name: &WsPath) -> bool {
        self.own.is_some_and(|own| own.care(name).is_some())
    }

    /// What cannot be read as it is cannot be changed either, and so cannot be moved to where it could be read.
    pub fn can_change(&self, name: &WsPath) -> bool {
        let dirs = &self.rules.settings().writable_dirs;
        if !dirs.iter().any(|dir| dir.is_served) {
            return false;
        }
        let (path, database) = (absolute(name), database_of(name).map(|it| absolute(&it)));
        let named = dirs.iter().rfind(|dir| path.starts_with(&dir.path) || database.as_ref() == Some(&dir.path));
        let Some(top) = named.filter(|dir| dir.is_served && !dir.taken_back).map(|dir| &dir.path) else { return false };
        let is_kept = |place: &PathBuf| path.starts_with(place) && !top.starts_with(place);
        !kept_read_only(self.home.map(Home::dir)).iter().any(is_kept)
            && (!self.is_own(name) || below(Path::new("/"), top).is_some_and(|top| self.is_own(&top)))
            && !self.is_the_guards(&path)
            && matches!(self.reading(name, None), Reading::Plain)
    }

    /// Whether a new file could be one in which a tool prepares to save a file that can change. Such a file is
    /// [private](super::NewEntries). `is_exclusive` if it is made as `mkstemp` does.
    pub fn is_staging(&self, name: &WsPath, is_dir: bool, is_exclusive: bool) -> bool {
        let is_beside =
            |dir: &WritableDir| dir.is_served && !dir.taken_back && dir.path.parent() == absolute(name).parent();
        self.rules.settings().writable_dirs.iter().any(is_beside)
            && ((!is_dir && staging::is_anonymous(name.name().as_bytes(), is_exclusive))
                || saved_through(name, is_dir).any(|target| self.can_change(&target)))
    }

    /// A run follows the symlinks among the dot entries, and on the way to toolchains and caches, to decide what it shows.
    pub fn may_place(&self, name: &WsPath, can_lead_away: bool) -> Result<(), Objection> {
        let path = absolute(name);
        let is_followed =
            || self.home.is_some_and(|home| home.entry(&path) != HomeEntry::Ordinary) || self.leads_to_a_place(&path);
        if can_lead_away && is_followed() { Err(Objection::Unsafe(name.clone(), LEADS_ON)) } else { Ok(()) }
    }

    /// The narrowest opening that lets `name` change. `can_be_private` if the user has a private layer.
    pub fn lift(&self, name: &WsPath, can_be_private: bool) -> Option<Lift> {
        let name = &database_of(name).unwrap_or_else(|| name.clone());
        let path = absolute(name);
        let entry = self.home.filter(|_| can_be_private).and_then(|home| home.tools_entry(&path));
        let (opening, path) = match self.reading(name, None) {
            _ if !self.can_open(&path) => return None,
            // That would open far more than was refused.
            _ if self.rules.settings().workspace.starts_with(&path) => return None,
            _ if self.home.is_some_and(|home| home.dir().starts_with(&path)) => return None,
            Reading::Plain => (Opening::Change, &*path),
            // An agent that may not read the file is not editing it for the person. Some tool wants to keep its state.
            _ => entry
                .filter(|entry| self.check_private(entry).is_ok())
                .map_or((Opening::Unforbid, &*path), |entry| (Opening::Private, entry)),
        };
        let spelled = with_tilde(path);
        let is_exact = path.to_str().is_some() && spelled.trim() == spelled;
        is_exact.then(|| Lift { opening, path: Path::new(&spelled).into(), is_outside: true })
    }

    /// Whether it is up to the view to let `path` change.
    pub fn can_open(&self, path: &Path) -> bool {
        let is_apart = temporary().chain(["/run".into()]).any(|top| path.starts_with(top));
        !is_apart && !self.is_the_guards(path) && Unserved::at(path, self.rules.settings()).is_none()
    }

    /// Refuses an entry that no private one can replace. `path` has no symlink in it.
    pub fn check_private(&self, path: &Path) -> Result<()> {
        let is_the_agents = self.own.is_some_and(|own| own.touches(path));
        let fault = match self.home {
            Some(home) if home.tools_entry(path) != Some(path) => {
                "it is no tool's entry in ~, ~/.config, ~/.local/share or ~/.local/state"
            }
            Some(_) if is_the_agents => "it holds the agent's own state",
            Some(home) if home.is_for_the_person(path) || self.leads_to_a_place(path) => {
                "it holds settings, programs, caches or another place that a run has rules for"
            }
            Some(_) => return Ok(()),
            None => "there is no home directory",
        };
        let message = format!("{} cannot be private: {fault}", with_tilde(path));
        Err(Error::new(Code::InvalidSettings, message, "Name an entry such as ~/.ipython, or pass --writable."))
    }

    fn is_the_guards(&self, path: &Path) -> bool {
        self.guards_places().any(|place| path.starts_with(place))
    }

    fn guards_places(&self) -> impl Iterator<Item = PathBuf> {
        let settings = self.rules.settings();
        let user_dir = crate::settings::user_path().and_then(|file| Some(resolved(file.parent()?)));
        let stores = settings.known_stores.iter().cloned();
        stores.chain(user_dir).chain(settings.user_file.clone()).chain(std::env::current_exe())
    }

    /// Whether `path` is, or lies above, something that a run mounts or treats apart.
    pub fn leads_to_a_place(&self, path: &Path) -> bool {
        let settings = self.rules.settings();
        let forbidden = settings.paths.forbidden.iter().filter_map(|listed| listed.pattern.top_outside());
        let shared = settings.writable_dirs.iter().filter(|dir| !dir.is_served).map(|dir| dir.path.clone());
        let places = self.guards_places().chain(forbidden).chain(shared).chain([settings.workspace.clone()]);
        places.chain(kept_read_only(None)).any(|place| place.starts_with(path))
            || self.home.is_some_and(|home| home.leads_to_a_place(path))
    }
}

/// The files that a tool could be saving by way of `name`.
pub(super) fn saved_through(name: &WsPath, is_dir: bool) -> impl Iterator<Item = WsPath> {
    let (dir, name) = (name.parent().unwrap_or_default(), name.name().as_bytes());
    let locked = name.strip_suffix(b".lock").filter(|it| !matches!(*it, b"" | b"." | b".."));
    staging::targets(name, is_dir).into_iter().chain(locked).map(move |target| dir.join(OsStr::from_bytes(target)))
}

fn database_of(name: &WsPath) -> Option<WsPath> {
    let database = WsPath::new(SIDE_FILES.iter().find_map(|ending| name.as_bytes().strip_suffix(ending.as_bytes()))?)?;
    let (path, mut start) = (absolute(&database), Vec::new());
    path.symlink_metadata().ok().filter(|found| found.is_file())?;
    std::fs::File::open(path).ok()?.take(SQLITE.len() as u64).read_to_end(&mut start).ok()?;
    // A new one is empty.
    SQLITE.starts_with(&start).then_some(database)
}

pub(super) fn absolute(name: &WsPath) -> PathBuf {
    Path::new("/").join(name.as_path())
}
