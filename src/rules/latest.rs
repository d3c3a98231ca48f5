//! Remembers one answer about a path, since a file is made, written and given its times in as many requests.
//!
//! Rules never change, so an answer for which no fact was needed holds for good.

use std::cell::Cell;

use parking_lot::Mutex;
use safe_workflow_fs::WsPath;

use super::{Facts, Marked};

#[derive(Debug)]
pub struct Latest<T>(Mutex<Option<(WsPath, T)>>);

impl<T: Copy> Latest<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get(&self, path: &WsPath) -> Option<T> {
        self.0.lock().as_ref().filter(|(known, _)| known == path).map(|(_, answer)| *answer)
    }

    /// `to_keep` gives what is to be remembered of an answer, if anything.
    pub fn find<A>(
        &self,
        (path, facts): (&WsPath, &dyn Facts),
        find: impl FnOnce(&dyn Facts) -> A,
        to_keep: impl FnOnce(&A) -> Option<T>,
    ) -> A {
        let facts = Watched { facts, were_needed: Cell::new(false) };
        let answer = find(&facts);
        if let Some(kept) = to_keep(&answer).filter(|_| !facts.were_needed.get()) {
            *self.0.lock() = Some((path.clone(), kept));
        }
        answer
    }
}

struct Watched<'a> {
    facts: &'a dyn Facts,
    were_needed: Cell<bool>,
}

impl Watched<'_> {
    fn facts(&self) -> &dyn Facts {
        self.were_needed.set(true);
        self.facts
    }
}

#[deny(clippy::missing_trait_methods)]
impl Facts for Watched<'_> {
    fn is_marked(&self, dir: &Marked<'_>) -> bool {
        self.facts().is_marked(dir)
    }

    fn is_tracked(&self, path: &WsPath, home: &[u8]) -> bool {
        self.facts().is_tracked(path, home)
    }

    fn has_file(&self, dir: &[u8], name: &str) -> bool {
        self.facts().has_file(dir, name)
    }

    fn waives_secrecy(&self) -> bool {
        self.facts().waives_secrecy()
    }

    fn has_entry(&self, dir: &[u8], name: &str) -> bool {
        self.facts().has_entry(dir, name)
    }
}
