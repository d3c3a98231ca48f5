//! The names that the search for aliases has to look at, kept from one guard to the next for a large tree.
//!
//! Whatever adds, removes or renames a name moves its directory's ctime. So a directory with the same ctime is not read again.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Kind, Root, Time, WsPath};
use serde::{Deserialize, Serialize};

use crate::rules::Rules;
use crate::store::StoreDir;

/// A hash of what decides which names matter and of the rest, and then the listings.
const FILE: &str = "listings";
/// Reading fewer names than this takes less time than saving them.
const WORTH_SAVING: usize = 5000;
/// A directory that changed less than so many seconds ago could change again within a tick of its clock.
const SETTLED: i64 = 2;

#[derive(Serialize, Deserialize)]
struct Listing {
    version: (FileId, Time),
    names: Vec<(OsString, Kind)>,
}

pub struct Listings<'a> {
    root: &'a Root,
    rules: &'a Rules,
    state: Option<&'a StoreDir>,
    saved: FxHashMap<Vec<u8>, Listing>,
    current: Vec<(Vec<u8>, Listing)>,
    /// How many names were read that `current` would spare the next search.
    read: usize,
}

impl<'a> Listings<'a> {
    /// With no `state`, each directory is read.
    pub fn load(root: &'a Root, rules: &'a Rules, state: Option<&'a StoreDir>) -> Self {
        let saved = || {
            let stored = state?.read(FILE).ok()??;
            let (hash, body) = stored.split_first_chunk()?;
            (seal(rules, body)? == *hash).then(|| postcard::from_bytes(body).ok())?
        };
        Self { root, rules, state, saved: saved().unwrap_or_default(), current: Vec::new(), read: 0 }
    }

    /// What is in `dir`, less the ordinary files. Nothing if it cannot be listed, since the agent cannot list it either.
    pub fn names_in(&mut self, dir: &WsPath) -> Vec<(OsString, Kind)> {
        let Ok(Some(stat)) = self.root.stat(dir) else { return Vec::new() };
        let (version, is_settled) = ((stat.id, stat.ctime), stat.ctime.secs < Time::now().secs - SETTLED);
        let names = match self.saved.remove(dir.as_bytes()) {
            Some(listing) if listing.version == version => listing.names,
            _ => {
                let Ok(entries) = self.root.list(dir) else { return Vec::new() };
                self.read += if is_settled { entries.len() } else { 0 };
                let names = entries.into_iter().map(|entry| (entry.name, entry.kind));
                names.filter(|(name, kind)| *kind != Kind::File || self.rules.may_withhold(&dir.join(name))).collect()
            }
        };
        if is_settled && self.state.is_some() {
            self.current.push((dir.as_bytes().into(), Listing { version, names: names.clone() }));
        }
        names
    }

    /// If this fails, the next search only takes longer.
    pub fn save(self) -> Option<()> {
        let state = self.state.filter(|_| self.read >= WORTH_SAVING)?;
        let body = postcard::to_stdvec(&self.current).ok()?;
        state.replace(FILE, &[seal(self.rules, &body)?.as_bytes(), &body[..]].concat()).ok()
    }
}

/// Another build may count other names as secret.
fn seal(rules: &Rules, body: &[u8]) -> Option<blake3::Hash> {
    let program = std::fs::metadata("/proc/self/exe").ok()?;
    let basis = postcard::to_stdvec(&(program.size(), program.mtime(), rules.withholding())).ok()?;
    Some(blake3::Hasher::new().update(&basis).update(body).finalize())
}
