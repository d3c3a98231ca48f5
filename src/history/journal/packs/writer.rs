//! Adding pre-images to a new pack.

use std::io;
use std::ops::Range;

use fastcdc::v2020::FastCDC;
use rustc_hash::FxHashSet;

use super::file::{Content, Id, Staged};
use super::{Key, MAX_CHUNK, Objects, Packs, Piece, Recipe};
use crate::error::{Code, Context, Result};

/// A change to one line costs about one chunk, and each chunk costs a line in every recipe that has it.
const MIN_CHUNK: usize = 4 << 10;
const AVERAGE_CHUNK: usize = 16 << 10;
/// How much is read at a time.
const WINDOW: u64 = 512 << 10;

pub struct Writer<'a> {
    packs: &'a Packs,
    staged: Staged<'a>,
    objects: Objects<'a>,
    compressor: zstd::bulk::Compressor<'static>,
    /// The objects that are in this pack, or were found whole in another.
    held: FxHashSet<Id>,
}

impl<'a> Writer<'a> {
    pub fn new(packs: &'a Packs) -> Result<Self> {
        let (staged, objects) = (Staged::create(&packs.dir)?, Objects::new(packs));
        Ok(Self { packs, staged, objects, compressor: Default::default(), held: FxHashSet::default() })
    }

    pub fn size(&self) -> u64 {
        self.staged.size()
    }

    /// Adds a pre-image that is zeros outside `data`, which is in order. `read` fills a buffer from an offset.
    pub fn add(
        &mut self,
        key: Key,
        data: &[Range<u64>],
        read: &mut dyn FnMut(&mut [u8], u64) -> Result<()>,
    ) -> Result<()> {
        let (mut recipe, size_before) = (Recipe::default(), self.size());
        let mut buffer = vec![0; data.last().map_or(0, |last| WINDOW.min(last.end)) as usize];
        for range in data {
            let mut start = range.start;
            while start < range.end {
                let window = &mut buffer[..WINDOW.min(range.end - start) as usize];
                read(window, start)?;
                let is_last = start + window.len() as u64 == range.end;
                for cut in FastCDC::new(window, MIN_CHUNK, AVERAGE_CHUNK, MAX_CHUNK) {
                    // The window's end is no cut of the content's, so what reaches it is cut again with the next.
                    if cut.offset + cut.length == window.len() && !is_last {
                        break;
                    }
                    let chunk = &window[cut.offset..][..cut.length];
                    if chunk.iter().any(|byte| *byte != 0) {
                        recipe.0.push(Piece { offset: start, length: cut.length as u32, id: self.store(chunk)? });
                    }
                    start += cut.length as u64;
                }
            }
        }
        let recipe = self.store(&postcard::to_stdvec(&recipe).map_err(io::Error::other).cannot(|| "write a pack")?)?;
        self.staged.add_content(key, Content { recipe, cost: self.size() - size_before });
        Ok(())
    }

    fn store(&mut self, bytes: &[u8]) -> Result<Id> {
        let id = Id::of(bytes);
        if self.held.contains(&id) {
            return Ok(id);
        }
        // The pre-image's other copy is about to go, so it must not come to rest on a chunk that has rotted.
        let is_known = self.packs.index()?.objects.get(&id).is_some();
        let is_whole = is_known
            && match self.objects.read(&id) {
                Err(error) if error.code == Code::StoreDamaged => false,
                read => read.map(|_| true)?,
            };
        if !is_whole {
            self.staged.add_object(id, &self.compressor.compress(bytes).cannot(|| "compress a pre-image")?)?;
        }
        self.held.insert(id);
        Ok(id)
    }

    /// Returns the pack's size, once it is on the disk.
    pub fn finish(self) -> Result<u64> {
        self.packs.publish(self.staged)
    }
}

impl Packs {
    pub(super) fn publish(&self, staged: Staged<'_>) -> Result<u64> {
        if staged.is_empty() {
            return Ok(0);
        }
        let pack = self.index()?.next_pack().ok_or_else(|| self.damaged("the packs' numbers are used up"))?;
        let (table, summary) = staged.finish(pack)?;
        self.change_index(|index| index.insert([(pack, table, summary)]));
        Ok(summary.size)
    }
}
