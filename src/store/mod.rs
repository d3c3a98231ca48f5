//! Where a workspace's history, contracts and log are kept.
//!
//! The *store* is a directory outside the workspace, where `git clean` and packagers do not reach. One process at a time
//! holds it, under a `flock`. The *state directory* in the workspace has only copies and a note of where the store is,
//! so it can be removed at any time.

mod binding;
mod copy;
mod create;
mod dir;
mod format;
pub mod layers;
mod locate;
mod repair;
mod state_dir;

use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::{Kind, Root};

use self::binding::{BINDING_FILE, Binding};
pub use self::copy::copy_range;
pub use self::dir::StoreDir;
pub use self::format::{FORMAT_FILE, format_line};
pub use self::locate::{StoreEntry, directories, find, list, remove, workspaces};
use self::state_dir::StateDir;
use crate::error::{Code, Error, Result};
use crate::settings::Settings;

pub const CONTRACT_FILE: &str = "contract.json";
pub const LOG_FILE: &str = "audit.jsonl";
pub const CONTRACTS_DIR: &str = "contracts";
pub const SIDE_DIR: &str = "side";
pub const EVIDENCE_DIR: &str = "evidence";
pub const GATE_DIR: &str = "gate";
pub const HELD_DIR: &str = "held";
pub const AGENT_DIR: &str = "agent";
const HISTORY_DIR: &str = "checkpoints";
const SET_ASIDE_DIR: &str = "set-aside";

/// All that a store holds.
const LAYOUT: [(&str, Kind); 11] = [
    (HELD_DIR, Kind::Directory),
    (AGENT_DIR, Kind::Directory),
    (SET_ASIDE_DIR, Kind::Directory),
    (HISTORY_DIR, Kind::Directory),
    (CONTRACTS_DIR, Kind::Directory),
    (SIDE_DIR, Kind::Directory),
    (EVIDENCE_DIR, Kind::Directory),
    (GATE_DIR, Kind::Directory),
    (BINDING_FILE, Kind::File),
    (CONTRACT_FILE, Kind::File),
    (LOG_FILE, Kind::File),
];

/// A store that this process holds.
pub struct Store {
    dir: StoreDir,
    state_dir: StateDir,
    seal: String,
    max_size: u64,
    /// Held while the copies are written. No other lock is taken under it.
    writing_copies: Mutex<()>,
}

impl Store {
    /// Finds the workspace's store, or makes it, and holds it until this is dropped. A store of format 1 is moved out of
    /// the workspace. Fails with [`Code::AlreadyGuarded`] if another process holds it.
    pub fn acquire(root: &Arc<Root>, settings: &Settings) -> Result<Self> {
        let state_dir = StateDir::new(Arc::clone(root), settings);
        // Until the store is found, this keeps a second command from making another. Release 0.2.0 takes it too.
        let in_workspace = state_dir.make()?;
        in_workspace.lock()?;
        let dir = create::find_or_create(&state_dir, &in_workspace, settings)?;
        dir.make_private();
        format::check(&dir, state_dir.holds(dir.path()))?;
        let seal = Binding::renew(&dir, &state_dir)?;
        locate::register(&dir);
        let store = Self { dir, state_dir, seal, max_size: settings.max_store_size, writing_copies: Mutex::new(()) };

        if !store.has(LOG_FILE) {
            copy::file(&in_workspace, &store, LOG_FILE)?;
        }
        // The guard needs nothing from the state directory, so a full disk there must not keep the person from an undo.
        store.state_dir().ok();
        create::remove_moved(&in_workspace, &store)?;
        Ok(store)
    }

    /// A store in the directory `name` of the workspace, which leaves nothing in the user's home.
    #[cfg(test)]
    pub fn for_tests(workspace: &std::path::Path, name: &str, state_dir: &str) -> Result<Self> {
        let root = Arc::new(Root::new(workspace).unwrap());
        let dir = StoreDir::of_workspace(&root, workspace)?.subdir(name)?;
        let settings = Settings { state_dir_name: state_dir.into(), ..Settings::defaults(workspace) };
        Ok(Self {
            dir,
            state_dir: StateDir::new(root, &settings),
            seal: String::new(),
            max_size: settings.max_store_size,
            writing_copies: Mutex::new(()),
        })
    }

    /// Lets the next holder have the store, though threads may still refer to this one.
    pub fn release(&self) {
        rustix::fs::flock(&self.dir, rustix::fs::FlockOperation::Unlock).ok();
    }

    pub fn state_dir_name(&self) -> &str {
        self.state_dir.name()
    }

    /// Whether `git clean` and packagers can reach the store after all.
    pub fn is_in_workspace(&self) -> bool {
        self.state_dir.holds(self.path())
    }

    /// A text that marks a contract as written by a guard of this very workspace. A clone cannot foresee it.
    pub fn seal(&self) -> &str {
        &self.seal
    }

    /// The log's share of `maxStoreSize`.
    pub fn log_limit(&self) -> u64 {
        self.max_size / 16
    }

    /// The share of the earlier contracts, and again that of what was set aside.
    fn archive_limit(&self) -> u64 {
        self.max_size / 128
    }

    /// The part of `maxStoreSize` that history cannot use.
    pub fn reserved_size(&self) -> u64 {
        self.log_limit() + 2 * self.archive_limit()
    }

    /// The workspace's state directory, with all that was removed from it put back, apart from the log.
    pub fn state_dir(&self) -> Result<StoreDir> {
        let _writing = self.writing_copies.lock();
        let dir = self.state_dir.make()?;
        state_dir::point_to(&dir, self.path())?;
        if !dir.has(CONTRACT_FILE) {
            copy::file(self, &dir, CONTRACT_FILE)?;
        }
        Ok(dir)
    }

    pub fn write_contract(&self, content: &[u8]) -> Result<()> {
        self.replace(CONTRACT_FILE, content)?;
        self.write_contract_copy(content);
        Ok(())
    }

    /// Call it once the store's contract is known to be sound. A copy that differs is kept among the earlier contracts.
    pub fn correct_contract_copy(&self) {
        let found = self.state_dir().and_then(|dir| dir.read(CONTRACT_FILE));
        if let (Ok(Some(own)), Ok(Some(found))) = (self.read(CONTRACT_FILE), found)
            && own != found
            && self.keep_original(&found).is_ok()
        {
            self.write_contract_copy(&own);
        }
    }

    fn write_contract_copy(&self, content: &[u8]) {
        let copied = self.state_dir().and_then(|dir| {
            let _writing = self.writing_copies.lock();
            dir.replace(CONTRACT_FILE, content)
        });
        if let Err(error) = copied {
            tracing::warn!(%error, "the workspace's copy of the contract is out of date");
        }
    }

    /// Adds a file to the earlier contracts. The oldest go when they outgrow their share of the store.
    pub fn archive(&self, name: &str, content: &[u8]) -> Result<()> {
        let archive = self.subdir(CONTRACTS_DIR)?;
        archive.replace(name, content)?;
        archive.keep_within(self.archive_limit())
    }

    /// Keeps the very bytes of a `contract.json` that no guard wrote, before they are written over.
    pub fn keep_original(&self, content: &[u8]) -> Result<()> {
        self.archive(&format!("{}.original", &blake3::hash(content).to_hex()[..16]), content)
    }
}

impl std::ops::Deref for Store {
    type Target = StoreDir;

    fn deref(&self) -> &StoreDir {
        &self.dir
    }
}

/// The error for a file of the store that `fsck --repair` can mend.
pub fn damaged(message: String) -> Error {
    Error::new(Code::StoreDamaged, message, "Nothing was changed. The person has to repair the store.")
        .for_operator("`safe-workflow fsck --repair` sets what is damaged aside, and leaves a store that works.")
}
