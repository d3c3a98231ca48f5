//! The fingerprints that the store keeps, in `evidence/`, each under its digest.
//!
//! A verification holds only the digest, and equal digests make it fresh. The stored fingerprint is there to name what
//! changed, and to spare the next guard from reading every file. The agent can read `contract.json`, so the digest is
//! keyed with a secret of the store: otherwise it could be used to test guesses at a forbidden file.

use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

use super::Fingerprint;
use crate::error::{Context, Result};
use crate::rules::Relevance;
use crate::settings::Source;
use crate::shadows::Shadows;
use crate::store::{EVIDENCE_DIR, Store};

const KEY: &str = "key";

/// What decided which paths were scratch: `defaultRules`, and each of the `scratchPaths` with its source.
pub type ScratchSettings = (bool, Vec<(String, Source)>);

pub struct Fingerprints {
    store: Arc<Store>,
    /// The next fingerprint reuses the hashes of this one.
    latest: Mutex<Option<Arc<Fingerprint>>>,
    key: Mutex<Option<[u8; 32]>>,
}

impl Fingerprints {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, latest: Mutex::default(), key: Mutex::default() }
    }

    pub fn take(
        &self,
        root: &Root,
        shadows: &Shadows,
        relevance: impl Fn(&WsPath, bool) -> Relevance,
    ) -> Result<Arc<Fingerprint>> {
        let any_stored = || self.digests().iter().find_map(|digest| self.load(digest));
        let latest = self.latest.lock().clone();
        let earlier = latest.or_else(|| Some(Arc::new(any_stored()?.1))).unwrap_or_default();
        let counts = |path: &WsPath| relevance(path, false) == Relevance::Counts;
        let taken = Arc::new(Fingerprint::take(root, &relevance, &earlier)?.with_shadows(shadows, counts)?);
        *self.latest.lock() = Some(Arc::clone(&taken));
        Ok(taken)
    }

    pub fn digest(&self, fingerprint: &Fingerprint) -> Result<String> {
        let mut known = self.key.lock();
        let key = known.map_or_else(|| self.stored_key(), Ok)?;
        *known = Some(key);
        drop(known);
        Ok(fingerprint.digest(&key))
    }

    /// Stores a fingerprint, and removes all others that are not `wanted`.
    pub fn keep(&self, digest: &str, stored: (&ScratchSettings, &Fingerprint), wanted: &[&str]) -> Result<()> {
        let directory = self.store.subdir(EVIDENCE_DIR)?;
        let mut unwanted = self.digests().into_iter().filter(|old| old != digest && !wanted.contains(&old.as_str()));
        unwanted.try_for_each(|old| directory.remove(&old))?;
        let bytes = postcard::to_stdvec(&stored).map_err(std::io::Error::other).cannot(|| "store the fingerprint")?;
        directory.replace(digest, &bytes)
    }

    /// `None` if it is gone or damaged.
    pub fn load(&self, digest: &str) -> Option<(ScratchSettings, Fingerprint)> {
        let mut bytes = Vec::new();
        self.store
            .existing_subdir(EVIDENCE_DIR)
            .ok()??
            .open(digest, OFlags::RDONLY)
            .ok()??
            .read_to_end(&mut bytes)
            .ok()?;
        postcard::from_bytes(&bytes).ok()
    }

    fn digests(&self) -> Vec<String> {
        let names = self.store.existing_subdir(EVIDENCE_DIR).ok().flatten().and_then(|directory| directory.list().ok());
        names.into_iter().flatten().filter(|name| name != KEY).collect()
    }

    fn stored_key(&self) -> Result<[u8; 32]> {
        let (directory, mut key) = (self.store.subdir(EVIDENCE_DIR)?, [0; 32]);
        if let Some(stored) = directory.read(KEY)?.and_then(|bytes| bytes.try_into().ok()) {
            return Ok(stored);
        }
        rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty()).cannot(|| "make a random key")?;
        directory.replace(KEY, &key).map(|()| key)
    }
}
