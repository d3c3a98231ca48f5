//! All of a file but its names, at some moment.

use safe_workflow_fs::{Kind, Time};

use super::content::Content;
use crate::history::journal::Source;
use crate::history::journal::record::{Attributes, Stamp};
use crate::history::ranges::Ranges;

#[derive(Clone, Debug)]
pub struct State {
    pub kind: Kind,
    pub mode: u32,
    pub mtime: Time,
    pub attributes: Attributes,
    pub target: Vec<u8>,
    pub device: u64,
    pub content: Content,
    /// Whether its content has been written since this moment.
    pub was_written: bool,
    /// Once something else has changed the file: the bytes that history still knows.
    known: Option<Ranges>,
    /// Whether the other bytes matter, because pieces were laid over them or they are gone.
    needs_all_known: bool,
}

impl State {
    pub fn new(stamp: &Stamp) -> Self {
        let mut state = Self { mtime: stamp.mtime, ..Self::of_kind(stamp.kind, stamp.mode) };
        state.content.set_len(if stamp.kind == Kind::File { stamp.size } else { 0 });
        state
    }

    pub fn of_kind(kind: Kind, mode: u32) -> Self {
        Self {
            kind,
            mode,
            mtime: Time::default(),
            attributes: Attributes::default(),
            target: Vec::new(),
            device: 0,
            content: Content::default(),
            was_written: false,
            known: None,
            needs_all_known: false,
        }
    }

    /// Something outside the guard changed the file just after this moment, or with `is_gone` removed it.
    pub fn forget_content(&mut self, is_gone: bool) {
        self.known = Some(Ranges::default());
        self.needs_all_known |= is_gone;
    }

    /// It may be another file than earlier records speak of, so nothing of it passes for theirs, not even being empty.
    pub fn doubt(&mut self) {
        self.forget_content(true);
        self.content.set_len(self.content.len().max((self.kind == Kind::File).into()));
    }

    /// History has all `size` bytes again, in `source`.
    pub fn know_content(&mut self, size: u64, source: Option<Source>) {
        (self.content, self.known, self.needs_all_known) = (Content::default(), None, false);
        self.take_back(size, source, true);
    }

    /// Gives a file this content, or a symlink this target.
    pub fn set_bytes(&mut self, bytes: Vec<u8>) {
        self.know_content(0, None);
        if self.kind == Kind::Symlink { self.target = bytes } else { self.content = Content::of(bytes) }
    }

    /// `other` is an exact state of the same object.
    pub fn take_content_of(&mut self, other: &Self) {
        (self.content, self.known, self.needs_all_known) = (other.content.clone(), None, false);
    }

    /// Goes back to before a write or a removal, when the file had `size` bytes.
    pub fn take_back(&mut self, size: u64, saved: Option<Source>, is_write: bool) {
        if self.kind != Kind::File {
            return;
        }
        self.content.set_len(size);
        self.was_written |= is_write;
        self.needs_all_known |= is_write && self.known.is_some();
        if let Some(source) = saved {
            self.content.overlay(source);
            self.known.iter_mut().for_each(|known| known.insert(source.range()));
        }
    }

    /// Keeps its own bytes, and takes all else from `other`.
    pub fn pose_as(&mut self, other: &Self) {
        (self.mode, self.mtime, self.attributes) = (other.mode, other.mtime, other.attributes.clone());
        self.was_written = true;
        self.needs_all_known |= self.known.is_some();
    }

    /// Whether nothing in it is there only because something outside the guard put it there later.
    pub fn is_certain(&self) -> bool {
        self.is_exact() && self.known.as_ref().is_none_or(|known| known.missing(0..self.content.len().max(1)).is_none())
    }

    /// Whether restoring this would give what really was there.
    pub fn is_exact(&self) -> bool {
        let is_known = self.known.as_ref().is_none_or(|known| known.missing(0..self.content.len()).is_none());
        !self.needs_all_known || (is_known && (self.kind != Kind::Symlink || !self.target.is_empty()))
    }
}
