//! Turns a [`Sandbox`] into what this machine needs for it: a map from canonical paths to how each is exposed, and the
//! changes to the environment. The deepest entry above a path applies to it, and a path with none is read-only.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::layers::Layer;
use super::{Bind, Openings, Sandbox, User, aliases, past, places, services};
use crate::error::{Context, Result};
use crate::settings;

const KERNEL_SETTINGS: &str = "/proc/sys";

/// How a path appears to the command. If two are claimed for one path, the one that is listed later here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exposure {
    /// Read-only, although a directory above it is writable.
    ReadOnly,
    /// Read-only, through the guard's view, which judges each read.
    Viewed,
    /// As `Viewed`, and the view judges each change too.
    Judged,
    /// Read-only, and as it is, though it lies in the view.
    Native,
    /// Writable, with the writes kept apart from the person's files.
    Layered,
    /// Empty and writable. What is written is gone when the command ends.
    Private,
    /// Empty and read-only.
    Hidden,
    Writable,
    Device,
    /// Read-only, and visible even in a hidden directory.
    Closed,
    /// Served by the guard.
    Guarded,
}

pub struct LayoutEntry {
    pub exposure: Exposure,
    /// What appears at the entry's path: usually that path itself.
    pub source: PathBuf,
}

pub struct Layout {
    pub(super) user: User,
    /// In this order a directory comes before all that is in it.
    pub(super) entries: BTreeMap<PathBuf, LayoutEntry>,
    /// The workspace and those directories above it whose parent is writable.
    pub(super) movable: Vec<PathBuf>,
    /// Variables that look like secrets, or lead to hidden services.
    pub(super) unset: Vec<OsString>,
    /// They stay locked while this lives.
    pub(super) layers: Vec<Layer>,
    /// Variables that the command gets in addition to this process's.
    pub(super) env: Vec<(OsString, OsString)>,
    /// The operator has asked that root can mount a `/proc` with the kernel's settings in it.
    pub opens_kernel_settings: bool,
    /// For the banner: the writable places.
    pub writable: Vec<PathBuf>,
    /// For the banner: what was asked to be writable and is not, with the reason.
    pub passed_over: Vec<(PathBuf, &'static str)>,
}

impl Layout {
    /// Everything is read-only, and the environment stays as it is.
    pub(super) fn empty(user: User) -> Self {
        let (entries, movable, unset, layers, env, writable, passed_over) = Default::default();
        Self { user, entries, movable, unset, layers, env, opens_kernel_settings: false, writable, passed_over }
    }

    pub(super) fn new(sandbox: &Sandbox) -> Result<Self> {
        let Openings { asked, taken_back, outer_git, git_open, git_closed, stores, withheld, .. } = &sandbox.openings;
        let outer_git = outer_git.as_deref().filter(|dir| safe_workflow_fuse::mounted_at(dir).is_some());
        let mounts = safe_workflow_fs::mount_table().cannot(|| "read the mount table")?;
        let mut guarded = Vec::new();
        for top in std::iter::once(sandbox.workspace.as_path()).chain(outer_git) {
            guarded.push((top.to_owned(), top.to_owned()));
            guarded.extend(aliases::of_guarded(&mounts, top)?.into_iter().map(|alias| (alias.path, alias.inside)));
        }
        let home = settings::dir_from_env("HOME");
        let home = home.as_deref();
        let mut layout = Self::empty(sandbox.user);

        let (in_proc, asked): (Vec<_>, Vec<_>) =
            asked.iter().cloned().partition(|dir| dir == Path::new(KERNEL_SETTINGS));
        layout.opens_kernel_settings = !in_proc.is_empty();
        layout.make_writable(git_open, &asked, &sandbox.openings.served);
        layout.claim_all(Exposure::ReadOnly, taken_back.iter().chain(git_closed));
        layout.claim_all(Exposure::ReadOnly, places::kept_read_only(home));
        layout.claim_all(Exposure::Private, services::private(sandbox.user.uid));
        layout.claim_all(Exposure::Hidden, services::hidden(home));
        layout.claim_all(Exposure::Hidden, places::secrets_in_cache(home));
        layout.claim_all(Exposure::Hidden, sandbox.socket.parent());
        layout.claim_all(Exposure::Device, places::devices());
        layout.add_layers(sandbox, home)?;
        layout.add_view(sandbox, &mounts);
        layout.own_ssh_settings(sandbox)?;
        layout.adapt_bwrap(sandbox)?;
        layout.adapt_signer(sandbox)?;
        for Bind { source, target, writable } in &sandbox.binds {
            let exposure = if *writable { Exposure::Writable } else { Exposure::Closed };
            layout.entries.insert(target.clone(), LayoutEntry { exposure, source: source.clone() });
        }
        layout.claim_all(Exposure::Closed, std::env::current_exe().ok());
        layout.close_settings();
        layout.show_programs();
        let socket = layout.show_socket(&sandbox.socket);
        layout.env = [sandbox.openings.env(&socket), sandbox.env.clone()].concat();
        layout.show_terminal();
        let mut sockets: Vec<_> = services::bound_sockets().iter().filter_map(|it| it.canonicalize().ok()).collect();
        sockets.retain(|socket| !asked.iter().any(|dir| socket.starts_with(dir)) && layout.can_reach(socket));
        layout.claim_all(Exposure::Hidden, sockets);

        // No setting opens a store: it holds what the agent deleted, and the record of what it did.
        let aliases = stores.iter().flat_map(|store| aliases::of(&mounts, store)).map(|alias| alias.path);
        for store in stores.iter().cloned().chain(aliases).filter(|store| store.exists()) {
            layout.entries.retain(|path, _| !path.starts_with(&store));
            layout.claim(store.clone(), store, Exposure::Hidden);
        }
        // An entry inside a guarded directory would show the real files, without the guard.
        layout.entries.retain(|path, _| !guarded.iter().any(|(top, _)| path.starts_with(top)));
        let past = sandbox.past.as_ref().map(|dir| past::mount(dir, &sandbox.workspace, sandbox.user));
        let past = past.transpose().cannot(|| "lay the workspace's past over it")?;
        for (path, source) in guarded {
            let (exposure, source) = match (&past, source.strip_prefix(&sandbox.workspace)) {
                (None, _) => (Exposure::Guarded, source),
                (Some(past), Ok(inside)) => (Exposure::Guarded, past.join(inside)),
                (Some(_), Err(_)) => (Exposure::Closed, source),
            };
            layout.entries.insert(path, LayoutEntry { exposure, source });
        }
        layout.drop_redundant_entries();

        let is_outermost =
            |path: &&PathBuf| !path.ancestors().skip(1).any(|up| layout.exposure(up) == Exposure::Writable);
        let writable =
            layout.entries.keys().filter(|path| layout.exposure(path) == Exposure::Writable).filter(is_outermost);
        let own = sandbox
            .own_dirs
            .judged
            .iter()
            .filter(|dir| Some(dir.as_path()) != home && layout.exposure(dir) == Exposure::Judged);
        layout.writable = writable.chain(own).cloned().collect();
        layout.pin_ancestors();
        let movable = sandbox.workspace.ancestors().filter(|path| layout.exposure_around(path) == Exposure::Writable);
        layout.movable = movable.map(Path::to_owned).collect();
        let is_open =
            |socket: &Path| socket.canonicalize().is_ok_and(|real| layout.exposure(&real) == Exposure::Writable);
        let closed = services::variables().filter(|(_, socket)| !socket.as_deref().is_some_and(is_open));
        layout.unset = closed.map(|(name, _)| name.into()).chain(withheld.iter().cloned()).collect();
        Ok(layout)
    }

    /// The outermost writable directory that the workspace lies in.
    pub fn writable_above_workspace(&self) -> Option<&Path> {
        self.movable.last()?.parent()
    }

    pub(super) fn exposure(&self, path: &Path) -> Exposure {
        path.ancestors().find_map(|above| self.entries.get(above)).map_or(Exposure::ReadOnly, |entry| entry.exposure)
    }

    /// The exposure of the directory that holds `path`.
    pub(super) fn exposure_around(&self, path: &Path) -> Exposure {
        path.parent().map_or(Exposure::ReadOnly, |parent| self.exposure(parent))
    }

    pub(super) fn claim(&mut self, path: PathBuf, source: PathBuf, exposure: Exposure) {
        if self.entries.get(&path).is_none_or(|rival| rival.exposure < exposure) {
            self.entries.insert(path, LayoutEntry { exposure, source });
        }
    }

    /// A path that does not exist is left out.
    pub(super) fn claim_all(&mut self, exposure: Exposure, paths: impl IntoIterator<Item = impl AsRef<Path>>) {
        for real in paths.into_iter().filter_map(|path| path.as_ref().canonicalize().ok()) {
            self.claim(real.clone(), real, exposure);
        }
    }

    fn make_writable(&mut self, defaults: &[PathBuf], asked: &[PathBuf], served: &[PathBuf]) {
        let all =
            Vec::from_iter(defaults.iter().chain(asked).chain(served).filter_map(|path| path.canonicalize().ok()));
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
                    self.claim_all(if is_device { Exposure::Device } else { Exposure::Writable }, [path]);
                    continue;
                }
            };
            if asked.contains(path) {
                self.passed_over.push((path.clone(), fault));
            }
        }
    }

    /// Makes the user's settings for the guard read-only. Only what exists can be mounted on, so their directory is
    /// created if the command could otherwise create it.
    fn close_settings(&mut self) {
        let Some(file) = settings::user_path() else { return };
        let Some(settings) = file.parent() else { return };
        let nearest = settings.ancestors().find_map(|above| above.canonicalize().ok());
        if nearest.is_some_and(|nearest| self.exposure(&nearest) == Exposure::Writable) {
            let _as_user = places::FileAccessAs::new(self.user);
            std::fs::create_dir_all(settings).ok();
        }
        self.claim_all(Exposure::Closed, [&file, settings]);
    }

    /// Version managers put directories on `PATH` that lie in the runtime directory, which the command sees empty.
    fn show_programs(&mut self) {
        for directory in places::program_directories() {
            let is_top = |path: &&Path| {
                let around = path.parent().and_then(|parent| self.entries.get(parent));
                around.is_some_and(|entry| entry.exposure == Exposure::Private) && !path.is_symlink()
            };
            self.claim_all(Exposure::Closed, directory.ancestors().find(is_top));
        }
    }

    /// Returns the path at which the command finds the control socket. A tool's own sandbox often replaces `/tmp`, so
    /// a socket in there is shown in a second place too.
    fn show_socket(&mut self, socket: &Path) -> PathBuf {
        self.claim_all(Exposure::Closed, [socket]);
        let elsewhere = ["/run/user", "/run/lock"].iter().find_map(|place| Path::new(place).canonicalize().ok());
        if let (true, Some(place), Ok(real)) = (socket.starts_with("/tmp"), elsewhere, socket.canonicalize()) {
            self.claim_all(Exposure::Hidden, [&place]);
            if self.exposure(&place) == Exposure::Hidden {
                let shown = place.join(real.file_name().unwrap_or_default());
                self.claim(shown.clone(), real, Exposure::Closed);
                return shown;
            }
        }
        socket.to_owned()
    }

    /// The command gets a `/dev/pts` of its own, and finds the name of its terminal by searching `/dev`.
    fn show_terminal(&mut self) {
        let name = nix::unistd::ttyname(std::io::stdin()).or_else(|_| nix::unistd::ttyname(std::io::stderr()));
        if let (Ok(terminal), Ok(console)) = (name, Path::new("/dev/console").canonicalize()) {
            self.claim(console, terminal, Exposure::Device);
        }
    }

    fn drop_redundant_entries(&mut self) {
        let paths: Vec<PathBuf> = self.entries.keys().cloned().collect();
        for path in paths {
            use Exposure::{Closed, Hidden, Judged, Layered, Native, Private, ReadOnly, Viewed, Writable};
            let redundant = match (self.exposure(&path), self.exposure_around(&path)) {
                (ReadOnly, around) => !matches!(around, Writable | Layered),
                (Native, around) => !matches!(around, Viewed | Judged | Writable | Private),
                (Viewed, Hidden) => true,
                (Closed, ReadOnly) => self.entries[&path].source == path,
                (Hidden, Hidden) => true,
                _ => false,
            };
            if redundant {
                self.entries.remove(&path);
            }
        }
    }

    /// A mount point cannot be renamed, but a directory above it can, and another could then take its place. So each
    /// such directory becomes a mount point too.
    fn pin_ancestors(&mut self) {
        let protected = self.entries.iter().filter(|(_, entry)| entry.exposure != Exposure::Writable);
        let above = protected.flat_map(|(path, _)| path.ancestors().skip(1));
        let loose: Vec<PathBuf> =
            above.filter(|path| self.exposure(path) == Exposure::Writable).map(Into::into).collect();
        for path in loose {
            let shown = |top: &Path| Some(self.entries.get(top)?.source.join(path.strip_prefix(top).ok()?));
            if let Some(source) = path.ancestors().find_map(shown) {
                self.claim(path, source, Exposure::Writable);
            }
        }
    }
}
