//! What some changes did, apart from all others.
//!
//! A *stretch* is a row of the chosen changes to one name, with no other change to it between them, from inside the guard or
//! outside. It has what was there before and after.

use std::ffi::OsString;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::WsPath;

use super::past::When::Older;
use super::{ObjectId, Past, Rewinder, State};
use crate::error::Result;
use crate::history::journal::record::{Change, Seq};

/// A name in a directory, wherever that moves.
pub type Slot = (ObjectId, OsString);

#[derive(Clone)]
pub struct Side {
    pub id: ObjectId,
    pub state: State,
}

pub struct Stretch {
    pub slot: Slot,
    pub path: WsPath,
    /// Its first record, and its last.
    pub first: Seq,
    pub last: Seq,
    pub before: Option<Side>,
    pub after: Option<Side>,
}

#[derive(Default)]
pub struct Stretches {
    /// Oldest first.
    pub all: Vec<Stretch>,
    /// The files whose bytes the chosen changes wrote.
    pub written: FxHashSet<ObjectId>,
    open: FxHashMap<Slot, Stretch>,
    /// Where each file was last seen in a stretch, since it can be changed under another name.
    seen_at: FxHashMap<ObjectId, Slot>,
}

impl Stretches {
    /// Rewinds to before `first`. The rewinder has to note what was done from outside.
    pub fn find(rewinder: &mut Rewinder<'_>, first: Seq, is_chosen: &dyn Fn(Seq) -> bool) -> Result<Self> {
        let mut found = Self::default();
        while let Some(located) = rewinder.next_change(first)? {
            let is_chosen = is_chosen(located.seq);
            if let Some(change) = located.change().filter(|_| is_chosen || !found.open.is_empty()) {
                for path in change.paths() {
                    if !is_chosen {
                        found.interrupt(rewinder.past(), path)?;
                    } else if rewinder.is_disturbed(change, path)? {
                        found.interrupt(rewinder.past(), path)?;
                        rewinder.take_back_outside(change, path)?;
                    }
                }
                // Only now is the directory of each name back in its place.
                for path in change.paths().filter(|_| is_chosen) {
                    found.extend(rewinder.past(), located.seq, change, path)?;
                }
            }
            rewinder.pass_record(located)?;
        }
        for slot in found.open.keys().cloned().collect::<Vec<_>>() {
            found.close(rewinder.past(), &slot)?;
        }
        found.all.sort_by(|a, b| (a.last, &a.path).cmp(&(b.last, &b.path)));
        Ok(found)
    }

    fn extend(&mut self, past: &mut Past<'_>, seq: Seq, change: &Change, path: &WsPath) -> Result<()> {
        let Some(slot) = slot_of(past, path)? else { return Ok(()) };
        let id = past.child(Older, slot.0, &slot.1)?.filter(|_| change.presence(path).1);
        self.seen_at.extend(id.map(|id| (id, slot.clone())));
        self.written.extend(id.filter(|_| matches!(change, Change::Edit { wrote: true, .. })));
        if let Some(stretch) = self.open.get_mut(&slot) {
            stretch.first = seq;
            return Ok(());
        }
        let (path, after) = (path.clone(), side(past, id)?);
        self.open.insert(slot.clone(), Stretch { slot, path, first: seq, last: seq, before: None, after });
        Ok(())
    }

    fn interrupt(&mut self, past: &mut Past<'_>, path: &WsPath) -> Result<()> {
        let Some(slot) = slot_of(past, path)? else { return Ok(()) };
        let id = past.child(Older, slot.0, &slot.1)?;
        if let Some(other) = id.and_then(|id| self.seen_at.get(&id)).cloned()
            && past.child(Older, other.0, &other.1)? == id
        {
            self.close(past, &other)?;
        }
        self.close(past, &slot)
    }

    fn close(&mut self, past: &mut Past<'_>, slot: &Slot) -> Result<()> {
        let Some(stretch) = self.open.remove(slot) else { return Ok(()) };
        let id = past.child(Older, slot.0, &slot.1)?;
        let before = side(past, id)?;
        self.all.extend((before.is_some() || stretch.after.is_some()).then_some(Stretch { before, ..stretch }));
        Ok(())
    }
}

fn slot_of(past: &mut Past<'_>, path: &WsPath) -> Result<Option<Slot>> {
    let Some(parent) = path.parent() else { return Ok(None) };
    Ok(past.lookup(Older, &parent)?.map(|dir| (dir, path.name().to_owned())))
}

fn side(past: &Past<'_>, id: Option<ObjectId>) -> Result<Option<Side>> {
    id.map(|id| Ok(Side { id, state: past.state(Older, id)?.into_owned() })).transpose()
}
