//! Pre-images at rest: cut into chunks, compressed, and each chunk stored once.
//!
//! The cuts depend on the content, so two versions of a file share all chunks but those around the change. A
//! [`Recipe`] lists a pre-image's chunks by their hashes. Chunks and recipes are *objects*: each is named by its hash,
//! and checked against it whenever it is read. A pack is a file of objects, and never changes once it has its name.
//!
//! Any number of threads may read. The caller lets one at a time add or sweep.

mod file;
mod index;
mod sorted;
mod sweep;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::ops::Range;

use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde::{Deserialize, Serialize};

use self::file::{Id, PackId};
use self::index::Index;
pub use self::writer::Writer;
use crate::error::{Error, Result};
use crate::store::StoreDir;

/// The largest pre-image that is packed. Its recipe still fits in an object.
pub const MAX_PACKED: u64 = 1 << 30;
const MAX_CHUNK: usize = 64 << 10;

/// Names a pre-image: its record's number, and the hash in that record. The hash keeps a number that is used again,
/// after the journal was cut short, from finding another record's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub u64, pub u64);

/// A pre-image as its chunks, in order. What lies between them is zeros.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Recipe(Vec<Piece>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Piece {
    offset: u64,
    length: u32,
    id: Id,
}

impl Piece {
    fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length.into())
    }
}

impl Recipe {
    /// Where it has anything but zeros.
    pub fn data(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(Piece::range)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let recipe: Self = postcard::from_bytes(bytes).ok()?;
        let is_in_order = recipe.0.is_sorted_by(|earlier, later| earlier.range().end <= later.offset);
        let fits = |piece: &Piece| piece.length as usize <= MAX_CHUNK && piece.offset <= i64::MAX as u64;
        (is_in_order && recipe.0.iter().all(fits)).then_some(recipe)
    }
}

#[derive(Debug)]
pub struct Packs {
    dir: StoreDir,
    /// Loaded when first needed. A reader holds it while it opens a pack, so that the pack is not swept away between.
    index: RwLock<Option<Index>>,
}

impl Packs {
    pub fn new(dir: StoreDir) -> Self {
        Self { dir, index: RwLock::new(None) }
    }

    pub fn dir(&self) -> &StoreDir {
        &self.dir
    }

    /// `None` if the pre-image was never packed.
    pub fn recipe(&self, key: Key) -> Result<Option<Recipe>> {
        let Some(id) = self.index()?.contents.get(&key).map(|content| content.recipe) else { return Ok(None) };
        let bytes = Objects::new(self).read(&id)?;
        Recipe::decode(&bytes).map(Some).ok_or_else(|| self.damaged("a pack holds a recipe that no guard wrote"))
    }

    /// Fills `buffer` with the pre-image's bytes from `offset` on.
    pub fn read(&self, recipe: &Recipe, buffer: &mut [u8], offset: u64) -> Result<()> {
        buffer.fill(0);
        let (mut objects, end) = (Objects::new(self), offset.saturating_add(buffer.len() as u64));
        let first = recipe.0.partition_point(|piece| piece.range().end <= offset);
        for piece in recipe.0[first..].iter().take_while(|piece| piece.offset < end) {
            let chunk = objects.chunk(piece)?;
            let (from, to) = (piece.offset.max(offset), piece.range().end.min(end));
            buffer[(from - offset) as usize..(to - offset) as usize]
                .copy_from_slice(&chunk[(from - piece.offset) as usize..(to - piece.offset) as usize]);
        }
        Ok(())
    }

    /// Fails unless every byte of the pre-image can be read.
    pub fn check(&self, recipe: &Recipe) -> Result<()> {
        let mut objects = Objects::new(self);
        recipe.0.iter().try_for_each(|piece| objects.chunk(piece).map(drop))
    }

    /// The bytes that the packs grew by when this pre-image was added.
    pub fn cost(&self, key: Key) -> Result<Option<u64>> {
        Ok(self.index()?.contents.get(&key).map(|content| content.cost))
    }

    /// The names of the packs in which a copy of the table is damaged.
    pub fn flawed(&self) -> Result<Vec<String>> {
        let index = Index::load(&self.dir)?;
        let flawed = index.packs.iter().filter(|(_, pack)| pack.is_flawed).map(|(id, _)| id);
        let names = flawed.chain(&index.unreadable).map(|id| id.name()).collect();
        Ok(names)
    }

    fn index(&self) -> Result<MappedRwLockReadGuard<'_, Index>> {
        let missing = match RwLockReadGuard::try_map(self.index.read(), Option::as_ref) {
            Ok(index) => return Ok(index),
            Err(missing) => missing,
        };
        drop(missing);
        let mut slot = self.index.write();
        if slot.is_none() {
            *slot = Some(Index::load(&self.dir)?);
        }
        let index = RwLockReadGuard::try_map(RwLockWriteGuard::downgrade(slot), Option::as_ref);
        index.map_err(|_| self.damaged("the packs cannot be listed"))
    }

    /// An index that is not loaded needs no change, since it is loaded from the files.
    fn change_index(&self, change: impl FnOnce(&mut Index)) {
        self.index.write().as_mut().map(change);
    }

    fn damaged(&self, fault: &str) -> Error {
        super::disk::damaged(self.dir.path().parent().unwrap_or(self.dir.path()), fault)
    }
}

/// Reads objects, and keeps the last pack open.
struct Objects<'a> {
    packs: &'a Packs,
    open: Option<(PackId, File)>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl<'a> Objects<'a> {
    fn new(packs: &'a Packs) -> Self {
        Self { packs, open: None, decompressor: Default::default() }
    }

    /// The object as it is stored, unchecked, and its pack.
    fn read_compressed(&mut self, id: &Id) -> Result<(Vec<u8>, PackId)> {
        let packs = self.packs;
        let index = packs.index()?;
        let place = *index.objects.get(id).ok_or_else(|| packs.damaged("a chunk is missing from packs/"))?;
        let open = match self.open.take().filter(|(pack, _)| *pack == place.pack) {
            Some(open) => open,
            None => {
                let missing = || packs.damaged(&format!("packs/{} is missing", place.pack.name()));
                (place.pack, file::open(&packs.dir, place.pack)?.ok_or_else(missing)?)
            }
        };
        drop(index);
        Ok((file::read(&packs.dir, &self.open.insert(open).1, place)?, place.pack))
    }

    fn read(&mut self, id: &Id) -> Result<Vec<u8>> {
        let (compressed, pack) = self.read_compressed(id)?;
        let length = zstd::zstd_safe::get_frame_content_size(&compressed).ok().flatten();
        let length = length.filter(|length| *length <= file::MAX_OBJECT.into());
        let bytes = length.and_then(|length| self.decompressor.decompress(&compressed, length as usize).ok());
        let altered = || self.packs.damaged(&format!("packs/{} is altered", pack.name()));
        bytes.filter(|bytes| Id::of(bytes) == *id).ok_or_else(altered)
    }

    fn chunk(&mut self, piece: &Piece) -> Result<Vec<u8>> {
        let chunk = Some(self.read(&piece.id)?).filter(|chunk| chunk.len() == piece.length as usize);
        chunk.ok_or_else(|| self.packs.damaged("a pack holds a recipe that no guard wrote"))
    }
}
