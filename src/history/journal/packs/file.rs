//! How a pack lies in its file: the objects, a table of them, and a trailer that finds the table.
//!
//! The table and the trailer are each there twice, since one bad byte in them would otherwise cost the whole pack.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use safe_workflow_fs::Stat;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Key;
use crate::error::{Context, Result};
use crate::history::journal::{disk, holes};
use crate::store::StoreDir;

/// Neither is ever longer, so a damaged length cannot exhaust memory.
pub const MAX_OBJECT: u32 = 16 << 20;
const MAX_TABLE: u64 = 64 << 20;
const TRAILER: u64 = 16;
/// A pack has this name until it is whole.
pub const STAGED: &str = "staged";
const FLUSH_AT: usize = 256 << 10;

/// The BLAKE3 hash of an object's bytes before compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id([u8; 32]);

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId(pub u32);

impl PackId {
    pub fn name(self) -> String {
        format!("{:010}.pack", self.0)
    }

    pub fn parse(name: &str) -> Option<Self> {
        name.strip_suffix(".pack")?.parse().ok().map(Self).filter(|id| id.name() == name)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub pack: PackId,
    pub length: u32,
    pub offset: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// With their stored lengths, in the order in which they lie from the file's start.
    pub objects: Vec<(Id, u32)>,
    pub contents: Vec<(Key, Content)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Content {
    pub recipe: Id,
    /// The stored bytes of the objects that were new with it.
    pub cost: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub size: u64,
    /// One copy of the table or the trailer is damaged.
    pub is_flawed: bool,
}

pub fn open(dir: &StoreDir, pack: PackId) -> Result<Option<File>> {
    dir.open(&pack.name(), OFlags::RDONLY)
}

pub fn read(dir: &StoreDir, file: &File, place: Place) -> Result<Vec<u8>> {
    let mut bytes = vec![0; place.length as usize];
    holes::read_padded(file, &mut bytes, place.offset)
        .cannot(|| format!("read {}", dir.path().join(place.pack.name()).display()))?;
    Ok(bytes)
}

/// `None` if no copy of the table is whole.
pub fn read_table(file: &File) -> std::io::Result<Option<(Table, Summary)>> {
    let size = Stat::of(file)?.size;
    let Some(tables_end) = size.checked_sub(2 * TRAILER) else { return Ok(None) };
    let mut trailers = [[[0; 8]; 2]; 2];
    file.read_exact_at(trailers.as_flattened_mut().as_flattened_mut(), tables_end)?;
    for [length, checksum] in trailers.map(|trailer| trailer.map(u64::from_le_bytes)) {
        let Some(objects_end) = tables_end.checked_sub(length.min(MAX_TABLE) * 2) else { continue };
        let mut both = vec![0; (tables_end - objects_end) as usize];
        file.read_exact_at(&mut both, objects_end)?;
        let (first, second) = both.split_at(both.len() / 2);
        let whole = [first, second].into_iter().find(|copy| xxh3_64(copy) == checksum);
        let fits = |table: &Table| {
            table.objects.iter().all(|(_, length)| *length <= MAX_OBJECT)
                && table.objects.iter().map(|(_, length)| u64::from(*length)).sum::<u64>() == objects_end
        };
        if let Some(table) = whole.and_then(|bytes| postcard::from_bytes(bytes).ok()).filter(fits) {
            return Ok(Some((table, Summary { size, is_flawed: first != second || trailers[0] != trailers[1] })));
        }
    }
    Ok(None)
}

/// A pack that is being written. It is removed if it is dropped unfinished.
pub struct Staged<'a> {
    dir: &'a StoreDir,
    file: File,
    written: u64,
    buffer: Vec<u8>,
    table: Table,
}

impl<'a> Staged<'a> {
    pub fn create(dir: &'a StoreDir) -> Result<Self> {
        Ok(Self { dir, file: dir.create(STAGED)?, written: 0, buffer: Vec::new(), table: Table::default() })
    }

    pub fn size(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.table.objects.is_empty() && self.table.contents.is_empty()
    }

    pub fn add_object(&mut self, id: Id, compressed: &[u8]) -> Result<()> {
        self.table.objects.push((id, compressed.len() as u32));
        self.buffer.extend_from_slice(compressed);
        if self.buffer.len() >= FLUSH_AT { self.flush() } else { Ok(()) }
    }

    pub fn add_content(&mut self, key: Key, content: Content) {
        self.table.contents.push((key, content));
    }

    /// Returns once the pack is on the disk under its name.
    pub fn finish(mut self, pack: PackId) -> Result<(Table, Summary)> {
        let table = postcard::to_stdvec(&self.table).map_err(std::io::Error::other).cannot(|| self.doing())?;
        let trailer = [table.len() as u64, xxh3_64(&table)].map(u64::to_le_bytes).concat();
        for part in [&table[..], &table, &trailer, &trailer] {
            self.buffer.extend_from_slice(part);
        }
        self.flush()?;
        disk::sync(&self.file).cannot(|| self.doing())?;
        self.dir.rename(STAGED, &pack.name())?;
        self.dir.sync()?;
        Ok((std::mem::take(&mut self.table), Summary { size: self.written, is_flawed: false }))
    }

    fn flush(&mut self) -> Result<()> {
        disk::write_at(&self.file, &self.buffer, self.written).cannot(|| self.doing())?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn doing(&self) -> String {
        format!("write a pack in {}", self.dir.path().display())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        self.dir.remove(STAGED).ok();
    }
}
