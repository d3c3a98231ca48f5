//! Held changes: shadows of workspace files, which wait for a person's answer.
//!
//! A held change is asked about like any question, but it waits in the store and outlasts the guard. Its number stands
//! for one content. If the agent changes the file again it gets a new one, so a yes never covers what nobody was shown.

mod known;
pub mod passing;
pub mod wording;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use safe_workflow_fs::{Kind, WsPath};
use serde::{Deserialize, Serialize};

pub use known::KnownCommits;

use crate::api::QuestionId;
use crate::error::Result;
use crate::history::merge_lines;
use crate::secrets;
use crate::settings::Settings;
use crate::shadows::{Change, Content, Shadows};
use crate::store::{HELD_DIR, StoreDir};

const NOTES_FILE: &str = "notes.json";
const MAX_DENIED: usize = 10_000;

pub struct Held {
    shadows: Arc<Shadows>,
    notes: Mutex<Notes>,
    known: OnceLock<KnownCommits>,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    /// By [`identity`].
    numbers: BTreeMap<String, QuestionId>,
    /// No number is given twice, or a yes could meet another change than the one that was shown.
    latest: QuestionId,
    /// The hashes of contents that a person said no to. The agent may have committed one.
    denied: VecDeque<String>,
}

impl Held {
    pub fn load(store: &StoreDir) -> Result<Self> {
        let shadows = Arc::new(Shadows::load(store.subdir(HELD_DIR)?)?);
        let notes = shadows.dir().read(NOTES_FILE).ok().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(Self { shadows, notes: Mutex::new(notes.unwrap_or_default()), known: OnceLock::new() })
    }

    pub fn shadows(&self) -> &Arc<Shadows> {
        &self.shadows
    }

    /// Call this before the agent can change the repository.
    pub fn learn_commits(&self, settings: &Settings) {
        if let Some(known) = self.known.get().is_none().then(|| KnownCommits::of(settings)).flatten() {
            self.known.get_or_init(|| known);
        }
    }

    pub fn known_commits(&self) -> Option<&KnownCommits> {
        self.known.get()
    }

    /// The shadows that differ from what the agent found, by path. A removed directory goes with its files.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let all =
            self.shadows.below(&WsPath::root()).into_iter().filter_map(|path| self.shadows.change(&path).transpose());
        all.filter(|change| change.as_ref().ok().is_none_or(needs_answer)).collect()
    }

    pub fn latest_number(&self) -> QuestionId {
        self.notes.lock().latest
    }

    /// The number of each of `changes`, which are all that there are. `next` gives a new one.
    pub fn number(&self, changes: &[Change], mut next: impl FnMut() -> QuestionId) -> Vec<QuestionId> {
        let mut notes = self.notes.lock();
        let numbered =
            changes.iter().map(identity).map(|it| (notes.numbers.get(&it).copied().unwrap_or_else(&mut next), it));
        let (numbers, identities): (Vec<_>, Vec<_>) = numbered.unzip();
        let now = identities.into_iter().zip(numbers.iter().copied()).collect();
        if notes.numbers != now {
            (notes.numbers, notes.latest) = (now, numbers.iter().copied().fold(notes.latest, Ord::max));
            self.save(&notes);
        }
        numbers
    }

    /// `None` if the change has never been listed as it is now.
    pub fn number_of(&self, change: &Change) -> Option<QuestionId> {
        self.notes.lock().numbers.get(&identity(change)).copied()
    }

    pub fn note_denied(&self, change: &Change) {
        let mut notes = self.notes.lock();
        notes.denied.push_front(Content::hash(change.own.as_ref()).to_string());
        notes.denied.truncate(MAX_DENIED);
        self.save(&notes);
    }

    pub fn was_denied(&self, content: &Content) -> bool {
        self.notes.lock().denied.contains(&Content::hash(Some(content)).to_string())
    }

    /// A full disk must not keep a person from seeing the changes.
    fn save(&self, notes: &Notes) {
        if let Err(error) = self.shadows.dir().replace(NOTES_FILE, crate::text::json(notes).as_bytes()) {
            tracing::warn!(%error, "the numbers of the held changes are not kept");
        }
    }
}

pub fn needs_answer(change: &Change) -> bool {
    change.own != change.base && !is_removed_directory(change)
}

pub fn is_removed_directory(change: &Change) -> bool {
    change.own.is_none() && change.base.as_ref().is_some_and(|base| base.kind == Kind::Directory)
}

/// Tells one change from any other.
pub fn identity(Change { path, base, own, .. }: &Change) -> String {
    let hashes = [base, own].map(|content| *Content::hash(content.as_ref()).as_bytes());
    blake3::hash(&[hashes.as_flattened(), path.as_bytes()].concat()).to_string()
}

/// What `real` becomes with the agent's change made to it. The person's edits and tokens stay. `None` for a conflict.
pub fn merged(Change { base, own, .. }: &Change, real: Option<&Content>) -> Option<Option<Content>> {
    let masked = real.map(|real| Content { bytes: secrets::mask(&real.bytes, b""), ..real.clone() });
    match (base, own, real) {
        _ if real == base.as_ref() || real == own.as_ref() => Some(own.clone()),
        (_, None, _) if masked == *base => Some(None),
        (Some(base), Some(own), Some(real)) if [base, own, real].iter().all(|it| it.kind == Kind::File) => {
            let own_bytes = secrets::without_padding(&own.bytes, real.bytes.len() - masked?.bytes.len());
            let bytes = merge_lines(&base.bytes, &real.bytes, &own_bytes).ok()?;
            Some(Some(Content { bytes, ..if own.mode == base.mode { real.clone() } else { own.clone() } }))
        }
        _ => None,
    }
}
