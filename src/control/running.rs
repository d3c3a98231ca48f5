//! A guard's life: from the checks before it mounts to the summary after it has unmounted.

use std::path::{Path, PathBuf};

use super::protocol::{Banner, Mode, Summary};
use crate::error::Result;
type Settings = ();

pub struct StartOptions {
    pub mode: Mode,
    pub agent: Option<String>,
    pub allow_other: bool,
    pub single_id: bool,
    /// The socket's directory, from [`runtime_dir`](super::runtime_dir). Ask for it before entering a user namespace.
    pub runtime_dir: PathBuf,
}

/// A guard that is mounted and listening. Dropping it ends it.
pub struct Running {}

/// Makes [`Running::wait`] return, from any thread.
#[derive(Clone)]
pub struct Stopper {}

impl Stopper {
    pub fn stop(&self) {
        todo!()
    }
}

/// Refuses a second guard on, inside or around `workspace`, and clears what a dead one left. [`Running::start`] does
/// this too; call it first where the mount table is about to change, as before entering a namespace.
pub fn prepare(_workspace: &Path) -> Result<()> {
    todo!()
}

/// The caller's directory for sockets, made if need be.
pub fn runtime_dir() -> Result<PathBuf> {
    todo!()
}

/// Every directory in which a guard of this user or of root may have its socket.
pub fn runtime_dirs() -> Vec<PathBuf> {
    todo!()
}

impl Running {
    /// Returns once the guard serves.
    pub fn start(_workspace: &Path, _settings: Settings, _options: StartOptions) -> Result<Self> {
        todo!()
    }

    pub fn socket(&self) -> &Path {
        todo!()
    }

    pub fn banner(&self) -> Banner {
        todo!()
    }

    /// `print` gets one escaped line, with no line break, for each question that no subscriber shows.
    pub fn on_unseen_question(&self, _print: impl Fn(&str) + Send + Sync + 'static) {
        todo!()
    }

    /// Returns after [`Stopper::stop`], the op `stop`, or an unmount from outside.
    pub fn wait(&self) {
        todo!()
    }

    pub fn stopper(&self) -> Stopper {
        todo!()
    }

    /// Ends checks and questions, unmounts, and frees the store.
    pub fn finish(self) -> Summary {
        todo!()
    }
}
