//! The one description of what a confined process sees. `run` and checks each fill in a [`Sandbox`], and hand it to
//! [`Confined::prepare`](super::Confined::prepare).

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::User;
use crate::git::signing::Signer;
use crate::settings::{GitAccess, Settings};
use crate::store::layers::LAYERS_DIR;
use crate::{secrets, store};

/// The entries of a git directory that can name a program for git to run, or lead git to others that can.
const CLOSED_IN_GIT: &[&str] =
    &["hooks", "config", "config.worktree", "commondir", "gitdir", "info", "modules", "worktrees", "objects/info"];
/// What a commit in a linked worktree writes in the directory that all worktrees share.
const SHARED_BY_WORKTREES: &[&str] = &["objects", "refs", "logs", "reftable"];

/// Where the guard that listens on `socket` mounts the [view](crate::gate::Outside) for `user`.
pub fn view_of(socket: &Path, user: User) -> PathBuf {
    socket.with_extension(format!("{}.view", user.uid))
}

/// Where the private layers are kept. A store in the workspace lies beneath the mount, where no overlay can reach it.
pub fn layers_of(store: &Path, workspace: &Path, socket: &Path) -> PathBuf {
    if store.starts_with(workspace) { socket.with_extension(LAYERS_DIR) } else { store.join(LAYERS_DIR) }
}

/// Whatever this does not name is read-only, apart from the defaults in `home.rs`, `places.rs` and `services.rs`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sandbox {
    /// A guard must be mounted there.
    pub workspace: PathBuf,
    /// The guard's control socket.
    pub socket: PathBuf,
    /// Who the command runs as.
    pub user: User,
    pub openings: Openings,
    pub own_dirs: OwnDirs,
    /// Variables that attach the guard to the agent, or switch off what cannot work here.
    pub env: Vec<(OsString, OsString)>,
    /// A bind overrides whatever else is said about its target, and a later bind overrides an earlier one.
    pub binds: Vec<Bind>,
    /// The directory of a [`PastLayer`](super::PastLayer) that is to lie over the workspace.
    pub past: Option<PathBuf>,
}

/// The directories of the agent's own state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnDirs {
    /// The view lets the agent change something in these.
    pub judged: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    pub layered: Vec<PathBuf>,
}

/// `source`, as it is outside the sandbox, appears at `target`. Neither path leads through a symlink.
#[derive(Clone, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// What the operator's settings open and close outside the workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Openings {
    /// `writableDirs`, less what was taken back.
    pub(super) asked: Vec<PathBuf>,
    /// Those that are left to the view.
    pub(super) served: Vec<PathBuf>,
    /// Read-only, with all below, though a default would open it.
    pub(super) taken_back: Vec<PathBuf>,
    /// The git directory, if it lies outside the workspace. It is shown if the guard has a mount there.
    pub(super) outer_git: Option<PathBuf>,
    /// Used if the guard has no mount there: the parts that a commit in a linked worktree needs.
    pub(super) git_open: Vec<PathBuf>,
    pub(super) git_closed: Vec<PathBuf>,
    /// The directories that hold stores, of this workspace or any other.
    pub(super) stores: Vec<PathBuf>,
    /// The tops of what is forbidden outside the workspace.
    pub(super) forbidden: Vec<PathBuf>,
    /// Where the private layers are kept.
    pub layers: PathBuf,
    /// The variables that look like secrets, and that the command does not get.
    pub withheld: Vec<OsString>,
    /// The program that the person's git signs with.
    pub(super) signer: Option<PathBuf>,
    git_is_read_only: bool,
    repository_is_above: bool,
}

impl Openings {
    /// `store` is the workspace's own. `keys` are the variables that the agent needs, beside those of the settings.
    pub fn new(
        settings: &Settings,
        store: &Path,
        socket: &Path,
        env: &[(OsString, OsString)],
        keys: &[String],
    ) -> Self {
        let mut openings = Self { git_is_read_only: settings.git == GitAccess::ReadOnly, ..Self::default() };
        openings.stores = [store::directories(settings), vec![store.to_owned()]].concat();
        openings.forbidden.extend(settings.paths.forbidden.iter().filter_map(|listed| listed.pattern.top_outside()));
        openings.forbidden.extend_from_slice(&settings.linked_secrets);
        openings.withheld = secrets::withheld(env, settings.pass_env.iter().chain(keys).map(String::as_str));
        openings.layers = layers_of(store, &settings.workspace, socket);
        for dir in &settings.writable_dirs {
            if dir.taken_back {
                openings.asked.retain(|earlier| !earlier.starts_with(&dir.path));
                openings.taken_back.push(dir.path.clone());
            } else if dir.is_served {
                openings.served.push(dir.path.clone());
            } else {
                openings.asked.push(dir.path.clone());
            }
        }
        let Some(repository) = &settings.repository else { return openings };
        openings.signer = Signer::of(settings).map(|signer| signer.program);
        openings.git_closed.extend(repository.dirs().map(Path::to_owned));
        openings.repository_is_above = repository.work_tree != settings.workspace;
        let unrecorded = settings.unrecorded_git_dirs();
        openings.outer_git = Some(&repository.common_dir).filter(|dir| !dir.starts_with(&settings.workspace)).cloned();
        // Only a linked worktree is opened. Any other git directory has no `commondir` to mount read-only, so the
        // command could create one.
        for dir in unrecorded.into_iter().filter(|_| repository.git_dir != repository.common_dir) {
            openings.git_closed.extend(CLOSED_IN_GIT.iter().map(|name| dir.join(name)));
            if dir == repository.git_dir {
                openings.git_open.push(dir);
            } else {
                openings.git_open.extend(SHARED_BY_WORKTREES.iter().map(|name| dir.join(name)));
            }
        }
        openings
    }

    /// The variables that every guarded command gets. `socket` is where the command finds the control socket.
    pub(super) fn env(&self, socket: &Path) -> Vec<(OsString, OsString)> {
        let mut env = vec![("SAFE_WORKFLOW_SOCKET".into(), socket.into())];
        if self.git_is_read_only {
            // Otherwise each `git status` would try to refresh the index, and be logged as refused.
            env.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        }
        if self.repository_is_above {
            // Otherwise git would stop searching at the mount.
            env.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into()));
        }
        env
    }
}
