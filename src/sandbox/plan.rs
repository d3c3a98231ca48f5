//! Decides what a confined command sees: a map from paths to access, in which the deepest entry above a path wins and
//! a path with none is read-only. All keys are canonical.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::{Openings, User, aliases, places, services};
use crate::error::Result;

/// What the caller asks for, on top of the defaults.
pub struct View<'a> {
    /// A guard must be mounted there.
    pub workspace: &'a Path,
    pub user: User,
    pub openings: &'a Openings,
    /// These beat every other claim on their targets, and a later one an earlier.
    pub binds: Vec<Bind>,
    /// The guard's control socket.
    pub socket: &'a Path,
}

/// `source`, as it is outside, appears at `target`. Neither leads through a link.
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// Of two claims on one path, the later variant wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Takes back the access of a writable directory above.
    ReadOnly,
    /// Empty and writable. What is written is gone when the command ends.
    Private,
    /// Empty and read-only.
    Hidden,
    Writable,
    Device,
    /// Read-only, and visible even in a hidden directory.
    Closed,
    /// Through the guard.
    Guarded,
}

#[derive(Debug)]
pub struct Entry {
    pub access: Access,
    /// What appears at the entry's path: usually that path itself.
    pub source: PathBuf,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// In this order a directory comes before all that is in it.
    pub(super) entries: BTreeMap<PathBuf, Entry>,
    /// The workspace and those directories above it whose parent is writable.
    pub(super) movable: Vec<PathBuf>,
    /// Variables that lead to hidden services.
    pub(super) unset: Vec<&'static str>,
    /// Where the command finds the control socket.
    pub socket: PathBuf,
    /// For people: the writable places.
    pub writable: Vec<PathBuf>,
    /// For people: what was asked to be writable and is not, with the reason.
    pub passed_over: Vec<(PathBuf, &'static str)>,
}

impl Plan {
    pub fn new(view: &View<'_>) -> Result<Self> {
        let Openings { asked, taken_back, outer_git, git_open, git_closed, .. } = view.openings;
        let outer_git = outer_git.as_deref().filter(|dir| safe_workflow_fuse::mounted_at(dir).is_some());
        let mut guarded = Vec::new();
        for top in std::iter::once(view.workspace).chain(outer_git) {
            guarded.push((top.to_owned(), top.to_owned()));
            guarded.extend(aliases::of(top)?.into_iter().map(|alias| (alias.path, alias.inside)));
        }
        let home = places::from_env("HOME");
        let home = home.as_deref();
        let mut plan = Self::default();

        let mut defaults = places::writable(home, view.user, &[taken_back, &[view.workspace.to_owned()][..]].concat());
        defaults.extend_from_slice(git_open);
        plan.open(&defaults, asked);
        plan.claim_all(Access::ReadOnly, taken_back.iter().chain(git_closed));
        plan.claim_all(Access::ReadOnly, places::read_only(home));
        plan.claim_all(Access::Private, services::private(view.user.uid));
        plan.claim_all(Access::Hidden, services::hidden(home));
        plan.claim_all(Access::Hidden, view.socket.parent());
        plan.claim_all(Access::Device, places::devices());
        for Bind { source, target, writable } in &view.binds {
            let access = if *writable { Access::Writable } else { Access::Closed };
            plan.entries.insert(target.clone(), Entry { access, source: source.clone() });
        }
        plan.claim_all(Access::Closed, std::env::current_exe().ok());
        plan.close_settings(home, view.user);
        plan.keep_programs();
        plan.show_socket(view.socket);
        plan.show_terminal();

        // An entry in there would be a way to the real files.
        plan.entries.retain(|path, _| !guarded.iter().any(|(top, _)| path.starts_with(top)));
        for (path, source) in guarded {
            plan.entries.insert(path, Entry { access: Access::Guarded, source });
        }
        plan.drop_idle_entries();

        let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|up| plan.access(up) == Access::Writable);
        let writable = plan.entries.keys().filter(|path| plan.access(path) == Access::Writable).filter(is_outermost);
        plan.writable = writable.cloned().collect();
        plan.pin_ancestors();
        let movable = view.workspace.ancestors().filter(|path| plan.access_around(path) == Access::Writable);
        plan.movable = movable.map(Path::to_owned).collect();
        let is_open = |socket: &Path| socket.canonicalize().is_ok_and(|real| plan.access(&real) == Access::Writable);
        let closed = services::variables().filter(|(_, socket)| !socket.as_deref().is_some_and(is_open));
        plan.unset = closed.map(|(name, _)| name).collect();
        Ok(plan)
    }

    /// The outermost writable directory that the workspace lies in.
    pub fn writable_above_workspace(&self) -> Option<&Path> {
        self.movable.last()?.parent()
    }

    pub(super) fn access(&self, path: &Path) -> Access {
        path.ancestors().find_map(|above| self.entries.get(above)).map_or(Access::ReadOnly, |entry| entry.access)
    }

    /// The access of the directory that `path` is in.
    pub(super) fn access_around(&self, path: &Path) -> Access {
        path.parent().map_or(Access::ReadOnly, |parent| self.access(parent))
    }

    fn claim(&mut self, path: PathBuf, source: PathBuf, access: Access) {
        if self.entries.get(&path).is_none_or(|rival| rival.access < access) {
            self.entries.insert(path, Entry { access, source });
        }
    }

    /// Passes over what does not exist.
    fn claim_all(&mut self, access: Access, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        for real in paths.into_iter().filter_map(|path| path.as_ref().canonicalize().ok()) {
            self.claim(real.clone(), real, access);
        }
    }

    fn open(&mut self, defaults: &[PathBuf], asked: &[PathBuf]) {
        let all: Vec<PathBuf> = defaults.iter().chain(asked).filter_map(|path| path.canonicalize().ok()).collect();
        // An earlier command may have planted such a link, to have its target opened now.
        let is_planted = |link: &Path| {
            let parent = link.parent().and_then(|parent| parent.canonicalize().ok());
            link.is_symlink() && parent.is_some_and(|parent| all.iter().any(|open| parent.starts_with(open)))
        };
        for path in defaults.iter().chain(asked) {
            let fault = match path.metadata().map(|found| found.file_type()) {
                Err(_) => "it does not exist",
                Ok(_) if path.ancestors().any(is_planted) => "it leads through a link in a writable directory",
                Ok(kind) => {
                    let is_device = kind.is_char_device() || kind.is_block_device();
                    self.claim_all(if is_device { Access::Device } else { Access::Writable }, [path]);
                    continue;
                }
            };
            if asked.contains(path) {
                self.passed_over.push((path.clone(), fault));
            }
        }
    }

    /// Only what exists can be closed, so the directory is made if the command could otherwise make it.
    fn close_settings(&mut self, home: Option<&Path>, user: User) {
        let Some(settings) = places::settings_directory(home) else { return };
        let nearest = settings.ancestors().find_map(|above| above.canonicalize().ok());
        if nearest.is_some_and(|nearest| self.access(&nearest) == Access::Writable) {
            let _as_user = places::FilesAs::new(user);
            std::fs::create_dir_all(&settings).ok();
        }
        self.claim_all(Access::Closed, [settings.join("config.toml"), settings]);
    }

    /// Version managers put links on `PATH` in the runtime directory.
    fn keep_programs(&mut self) {
        for directory in places::program_directories() {
            let is_top = |path: &&Path| {
                let around = path.parent().and_then(|parent| self.entries.get(parent));
                around.is_some_and(|entry| entry.access == Access::Private) && !path.is_symlink()
            };
            self.claim_all(Access::Closed, directory.ancestors().find(is_top));
        }
    }

    /// A tool's own sandbox often replaces `/tmp`, so a socket in there is shown in a second place too.
    fn show_socket(&mut self, socket: &Path) {
        self.claim_all(Access::Closed, [socket]);
        self.socket = socket.to_owned();
        let elsewhere = ["/run/user", "/run/lock"].iter().find_map(|place| Path::new(place).canonicalize().ok());
        if let (true, Some(place), Ok(real)) = (socket.starts_with("/tmp"), elsewhere, socket.canonicalize()) {
            self.claim_all(Access::Hidden, [&place]);
            if self.access(&place) == Access::Hidden {
                self.socket = place.join(real.file_name().unwrap_or_default());
                self.claim(self.socket.clone(), real, Access::Closed);
            }
        }
    }

    /// The command gets a `/dev/pts` of its own, and finds the name of its terminal by searching `/dev`.
    fn show_terminal(&mut self) {
        let name = nix::unistd::ttyname(std::io::stdin()).or_else(|_| nix::unistd::ttyname(std::io::stderr()));
        if let (Ok(terminal), Ok(console)) = (name, Path::new("/dev/console").canonicalize()) {
            self.claim(console, terminal, Access::Device);
        }
    }

    fn drop_idle_entries(&mut self) {
        let paths: Vec<PathBuf> = self.entries.keys().cloned().collect();
        for path in paths {
            use Access::{Closed, Hidden, ReadOnly, Writable};
            let idle = match (self.access(&path), self.access_around(&path)) {
                (ReadOnly, around) => around != Writable,
                (Closed, ReadOnly) => self.entries[&path].source == path,
                (Hidden, Hidden) => true,
                _ => false,
            };
            if idle {
                self.entries.remove(&path);
            }
        }
    }

    /// A mount point cannot be renamed, but a directory above it can, and another could then take its place. So each
    /// such directory becomes a mount point too.
    fn pin_ancestors(&mut self) {
        let protected = self.entries.iter().filter(|(_, entry)| entry.access != Access::Writable);
        let above = protected.flat_map(|(path, _)| path.ancestors().skip(1));
        let loose: Vec<PathBuf> = above.filter(|path| self.access(path) == Access::Writable).map(Into::into).collect();
        for path in loose {
            let shown = |top: &Path| Some(self.entries.get(top)?.source.join(path.strip_prefix(top).ok()?));
            if let Some(source) = path.ancestors().find_map(shown) {
                self.claim(path, source, Access::Writable);
            }
        }
    }
}
