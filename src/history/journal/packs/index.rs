//! The tables of all packs, in memory. Of two copies of an object, the one in the later pack counts.

use std::collections::BTreeMap;

use super::Key;
use super::file::{self, Content, Id, PackId, Place, Summary, Table};
use super::sorted::SortedMap;
use crate::error::{Context, Result};
use crate::store::StoreDir;

#[derive(Debug, Default)]
pub struct Index {
    pub objects: SortedMap<Id, Place>,
    pub contents: SortedMap<Key, Content>,
    pub packs: BTreeMap<PackId, Summary>,
    /// Packs without a whole table. Only a repair touches them.
    pub unreadable: Vec<PackId>,
    /// No number is used twice while readers may hold a pack open under it.
    highest: u32,
}

impl Index {
    pub fn load(dir: &StoreDir) -> Result<Self> {
        let (mut index, mut whole) = (Self::default(), Vec::new());
        for pack in dir.list()?.iter().filter_map(|name| PackId::parse(name)) {
            match read_table(dir, pack)? {
                Some((table, summary)) => whole.push((pack, table, summary)),
                None => index.unreadable.push(pack),
            }
        }
        index.insert(whole);
        Ok(index)
    }

    /// Oldest first.
    pub fn insert(&mut self, packs: impl IntoIterator<Item = (PackId, Table, Summary)>) {
        let (mut objects, mut contents) = (Vec::new(), Vec::new());
        for (pack, table, summary) in packs {
            let mut offset = 0;
            for (id, length) in table.objects {
                objects.push((id, Place { pack, length, offset }));
                offset += u64::from(length);
            }
            contents.extend(table.contents);
            self.packs.insert(pack, summary);
            self.highest = self.highest.max(pack.0);
        }
        self.objects.extend(objects);
        self.contents.extend(contents);
    }

    /// Later than every pack that is there.
    pub fn next_pack(&self) -> Option<PackId> {
        self.unreadable.iter().map(|pack| pack.0).fold(self.highest, u32::max).checked_add(1).map(PackId)
    }
}

pub fn read_table(dir: &StoreDir, pack: PackId) -> Result<Option<(Table, Summary)>> {
    let Some(file) = file::open(dir, pack)? else { return Ok(None) };
    file::read_table(&file).cannot(|| format!("read {}", dir.path().join(pack.name()).display()))
}
