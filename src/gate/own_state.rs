//! What an agent may change of its own state outside the workspace, which the [view](super::Outside) serves.
//!
//! The agent must be able to write there. But the same directory holds settings that its unguarded sessions obey, and what
//! it remembers of other projects. Each change is judged by its path, so it does not matter how the person saves a file.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use safe_workflow_fs::{Errno, Kind, Root, WsPath, fd_path};
use safe_workflow_fuse::{Edit, Mutation, Subject};

use super::private_copies;
use super::recent_files::RecentFiles;
use crate::error::{Context, Result};
use crate::rules::matches_shape;
use crate::sandbox::{Care, Habits, OwnFiles, OwnPlace};
use crate::shadows::{Diversion, Shadows, Step};

const COPIES_DIR: &str = "copies";

pub struct OwnState {
    places: Vec<OwnPlace>,
    habits: Habits,
    /// The private copies of its settings.
    shadows: Arc<Shadows>,
    /// The letters and digits of the workspace's path. Agents name a project's directory after it, each in its own way.
    project: Vec<u8>,
    /// The files that this run has made, and those of which it has kept a copy.
    made: RecentFiles,
    copied: RecentFiles,
    copy_limit: u64,
}

/// Why a change is not made.
pub enum Objection {
    /// It is not in the agent's state at all.
    ReadOnly,
    Refused(WsPath, &'static str),
    /// Nothing that the person could allow would help.
    Unsafe(WsPath, &'static str),
    Failed(Errno),
}

const CLOSED: &str = "it can make the agent run code in later sessions";
const RECORD: &str = "it is a record of other sessions";
pub(super) const LINKED: &str = "the file has another name";

impl OwnState {
    /// `root` is the machine's. If the run `joins` others, the copies of other agents' settings stay as they are.
    pub fn new(
        files: OwnFiles,
        (shadows, joins): (Arc<Shadows>, bool),
        root: &Root,
        workspace: &Path,
        copy_limit: u64,
    ) -> Result<Self> {
        let OwnFiles { places, amendments, habits, .. } = files;
        let (project, made, copied) =
            (letters(workspace.as_os_str().as_bytes()), Default::default(), Default::default());
        let own = Self { places, habits, shadows, project, made, copied, copy_limit };
        private_copies::refresh(&own.shadows, root, &amendments, |path| !joins || own.care(path).is_some())?;
        for place in own.places.iter().filter(|place| place.with_care(Care::Shared).next().is_some()) {
            let files = place.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            for file in files.filter(|file| place.care(file) == Some(Care::Shared) && file.is_file()) {
                own.copy(&file, file.file_name().unwrap_or_default())?;
            }
        }
        Ok(own)
    }

    /// Whether the agent tries to change `path` by itself, and does as well without.
    pub fn does_without(&self, path: &WsPath) -> bool {
        self.habits.dispensable.iter().any(|shape| matches_shape(shape, path.as_bytes()))
    }

    /// `None` if `path` is no part of the agent's state.
    pub fn care(&self, path: &WsPath) -> Option<Care> {
        let path = Path::new("/").join(path.as_path());
        let (place, care) = self.places.iter().find_map(|place| Some((place, place.care(&path)?)))?;
        let below_entry = path.strip_prefix(&place.dir).ok()?.iter().nth(1);
        let is_own_project = below_entry.is_some_and(|name| letters(name.as_bytes()) == self.project);
        Some(if care == Care::Records && is_own_project { Care::Free } else { care })
    }

    /// Whether any of the agent's state is at or below `path`, which is absolute.
    pub fn touches(&self, path: &Path) -> bool {
        self.places.iter().any(|place| place.dir.starts_with(path) || place.care(path).is_some())
    }

    fn diversion<T>(&self, root: &Root, step: impl FnOnce(&Diversion<'_>) -> T) -> T {
        let wants_shadow = &|path: &WsPath| self.care(path) == Some(Care::Private);
        step(&Diversion { shadows: &self.shadows, root, wants_shadow, is_masked: &|_| false, by: None })
    }

    pub fn open_for_writing(&self, root: &Root, file: &Subject<'_>) -> Result<(), Objection> {
        self.may_edit(file, true)?;
        restarts(self.diversion(root, |diversion| diversion.file_changes(file, 0))).map(drop)
    }

    /// Says whether the request has to start over.
    pub fn judge(&self, root: &Root, mutation: &Mutation<'_>) -> Result<bool, Objection> {
        match mutation {
            Mutation::Create { path, .. } => self.may_name(path).map(drop)?,
            Mutation::Link { file, to } => {
                self.may_name(to)?;
                if !file.names.is_empty() && !self.made.holds(file.stat.id) {
                    return Err(Objection::Failed(Errno::XDEV));
                }
            }
            Mutation::Remove { path, file } => self.may_remove(path, file)?,
            Mutation::Rename { from, to, file, other, exchange } => {
                let (old, new) = (self.may_name(from)?, self.may_name(to)?);
                // A record may move among the records, as when it is archived. A directory may hold records of any age.
                let stays = old == new && !exchange;
                if !stays && file.stat.is_dir() {
                    return Err(Objection::Failed(Errno::XDEV));
                }
                (!stays).then(|| self.may_remove(from, file)).transpose()?;
                match other {
                    Some(other) if new == Care::Copied && !exchange => self.keep_copy(to, other)?,
                    Some(other) => self.may_remove(to, other)?,
                    None => {}
                }
            }
            Mutation::Edit { file, edit, .. } => {
                let adds = matches!(edit, Edit::Write(range) if range.start >= file.stat.size);
                self.may_edit(file, adds || *edit == Edit::Attributes || *edit == Edit::Truncate(file.stat.size))?;
            }
        }
        restarts(self.diversion(root, |diversion| diversion.mutation(mutation)))
    }

    /// Call this once `mutation` has been made.
    pub fn note_made(&self, root: &Root, mutation: &Mutation<'_>) {
        self.shadows.note_made(mutation).ok();
        if let Mutation::Create { path, .. } | Mutation::Link { to: path, .. } = mutation {
            self.shadows.stat(path).or_else(|| root.stat(path).ok()?).inspect(|made| self.made.add(made.id));
        }
    }

    fn may_name(&self, path: &WsPath) -> Result<Care, Objection> {
        match self.care(path).ok_or(Objection::ReadOnly)? {
            // The last two are written past the view.
            Care::Closed | Care::Layered | Care::Shared => Err(Objection::Refused(path.clone(), CLOSED)),
            care => Ok(care),
        }
    }

    /// Only an empty directory can be removed, so that loses nothing.
    fn may_remove(&self, path: &WsPath, file: &Subject<'_>) -> Result<(), Objection> {
        match self.may_name(path)? {
            Care::Records | Care::Copied if !file.stat.is_dir() && !self.made.holds(file.stat.id) => {
                Err(Objection::Refused(path.clone(), RECORD))
            }
            _ => Ok(()),
        }
    }

    fn may_edit(&self, file: &Subject<'_>, loses_nothing: bool) -> Result<(), Objection> {
        let is_made = self.made.holds(file.stat.id);
        for path in file.names {
            // Agents set the mode of their own directory at each start.
            let is_top =
                || self.places.iter().any(|it| it.rest.is_some() && it.dir == Path::new("/").join(path.as_path()));
            if file.stat.is_dir() && is_top() {
                continue;
            }
            let is_log = path.name().as_bytes().windows(6).any(|part| part == b".jsonl");
            let is_harmless = is_made || file.stat.is_dir() || (is_log && loses_nothing);
            match self.may_name(path)? {
                Care::Records if !is_harmless => {
                    return Err(Objection::Refused(path.clone(), RECORD));
                }
                Care::Copied if !loses_nothing => self.keep_copy(path, file)?,
                _ => {}
            }
        }
        match file.names.first() {
            _ if is_made || file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize => Ok(()),
            Some(path) => Err(Objection::Unsafe(path.clone(), LINKED)),
            None => Err(Objection::Failed(Errno::STALE)),
        }
    }

    /// Once in a run, before the first change that could lose something. The oldest copies make room.
    fn keep_copy(&self, path: &WsPath, file: &Subject<'_>) -> Result<(), Objection> {
        if file.stat.kind != Kind::File || self.made.holds(file.stat.id) || self.copied.holds(file.stat.id) {
            return Ok(());
        }
        self.copy(&fd_path(&file.file), path.name()).map_err(failed)?;
        self.copied.add(file.stat.id);
        Ok(())
    }

    fn copy(&self, source: &Path, name: &OsStr) -> Result<()> {
        let (copies, name) = (self.shadows.dir().subdir(COPIES_DIR)?, name.to_string_lossy());
        let mut copy = copies.create(&format!("{:.3}-{}", Timestamp::now(), crate::text::shorten(&name, 50)))?;
        let copied = File::open(source).and_then(|mut source| std::io::copy(&mut source, &mut copy));
        copied.cannot(|| format!("keep a copy of {name}")).and_then(|_| copies.keep_within(self.copy_limit))
    }
}

fn restarts(step: Result<Step>) -> Result<bool, Objection> {
    match step.map_err(failed)? {
        Step::Proceed => Ok(false),
        Step::Restart => Ok(true),
        Step::Fail(errno) => Err(Objection::Failed(errno)),
        Step::Refuse(path, why) => Err(Objection::Unsafe(path, why)),
    }
}

pub(super) fn failed(error: crate::error::Error) -> Objection {
    tracing::warn!(%error, "a change to the agent's state is refused");
    Objection::Failed(if error.code == crate::error::Code::StoreFull { Errno::NOSPC } else { Errno::IO })
}

fn letters(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(u8::is_ascii_alphanumeric).collect()
}
