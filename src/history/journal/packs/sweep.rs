//! Taking out of the packs what no record needs, and joining small ones.
//!
//! What is still needed is copied to a new pack before the old one goes, so the store is valid at every instant.

use rustc_hash::{FxHashMap, FxHashSet};

use super::file::{Id, PackId, STAGED, Staged};
use super::{Key, Objects, Packs, index};
use crate::error::{Code, Result};

/// Packs are joined up to this size. It bounds the free space that a sweep needs.
const JOINED: u64 = 8 << 20;
const SMALL: u64 = 1 << 20;
/// Loading the index opens every pack, so this many small ones are worth joining.
const MANY: usize = 32;

impl Packs {
    /// Keeps the pre-images that `is_needed` accepts. Unless `is_thorough`, a pack that is nearly all needed stays.
    pub fn sweep(&self, is_needed: &dyn Fn(Key) -> bool, is_thorough: bool) -> Result<()> {
        self.dir.remove(STAGED)?;
        let needed = self.needed_objects(is_needed)?;
        let mut needed_bytes = FxHashMap::<PackId, u64>::default();
        let packs = {
            let index = self.index()?;
            for place in needed.iter().filter_map(|id| index.objects.get(id)) {
                *needed_bytes.entry(place.pack).or_default() += u64::from(place.length);
            }
            index.packs.clone()
        };
        let mut chosen = Vec::new();
        for (pack, summary) in packs {
            let Some((table, _)) = index::read_table(&self.dir, pack)? else { continue };
            let stored: u64 = table.objects.iter().map(|(_, length)| u64::from(*length)).sum();
            let needed = needed_bytes.get(&pack).copied().unwrap_or(0);
            let spared = if is_thorough { 0 } else { stored / 10 };
            let is_unused = !table.contents.iter().any(|(key, _)| is_needed(*key)) && needed == 0;
            if stored.saturating_sub(needed) > spared || is_unused || summary.is_flawed {
                chosen.push((!is_unused, needed, pack));
            }
        }
        // Those with least to copy go first, so that on a full disk each makes room for the next.
        chosen.sort();
        let (unused, used) = chosen.split_at(chosen.partition_point(|(is_used, ..)| !is_used));
        self.remove(&unused.iter().map(|(.., pack)| *pack).collect::<Vec<_>>())?;
        let swept = used.iter().try_for_each(|(.., pack)| self.rewrite(&[*pack], is_needed, &|id| needed.contains(id)));
        self.change_index(|index| index.contents.retain(|key, _| is_needed(*key)));
        swept.and_then(|()| self.join_small()).map(drop)
    }

    /// Says whether there were enough to join.
    pub fn join_small(&self) -> Result<bool> {
        let small: Vec<_> =
            self.index()?.packs.iter().filter(|(_, it)| it.size < SMALL).map(|(pack, it)| (*pack, it.size)).collect();
        if small.len() < MANY {
            return Ok(false);
        }
        let mut total = 0;
        let fits = |(_, size): &&(PackId, u64)| {
            total += size;
            total <= JOINED
        };
        self.rewrite(&small.iter().take_while(fits).map(|(pack, _)| *pack).collect::<Vec<_>>(), &|_| true, &|_| true)?;
        Ok(true)
    }

    /// Reads the packs' tables anew, and returns the names of those that have none, which the caller takes away.
    pub fn disown_unreadable(&self) -> Result<Vec<String>> {
        let mut slot = self.index.write();
        let index = slot.insert(index::Index::load(&self.dir)?);
        Ok(index.unreadable.iter().map(|pack| pack.name()).collect())
    }

    fn needed_objects(&self, is_needed: &dyn Fn(Key) -> bool) -> Result<FxHashSet<Id>> {
        let contents: Vec<_> = self.index()?.contents.iter().map(|(key, content)| (*key, content.recipe)).collect();
        let (mut recipes, mut chunks) = (FxHashSet::default(), FxHashSet::default());
        for (key, id) in contents {
            if !is_needed(key) || !recipes.insert(id) {
                continue;
            }
            match self.recipe(key) {
                // Without its recipe, a pre-image's chunks are of no use to it.
                Err(error) if error.code == Code::StoreDamaged => {}
                recipe => chunks.extend(recipe?.unwrap_or_default().0.iter().map(|piece| piece.id)),
            }
        }
        chunks.extend(recipes);
        Ok(chunks)
    }

    /// Replaces `old` with one pack.
    fn rewrite(&self, old: &[PackId], keeps_key: &dyn Fn(Key) -> bool, keeps: &dyn Fn(&Id) -> bool) -> Result<()> {
        let (mut staged, mut objects) = (Staged::create(&self.dir)?, Objects::new(self));
        for &pack in old {
            let unreadable = || self.damaged(&format!("packs/{} has no table", pack.name()));
            let (table, _) = index::read_table(&self.dir, pack)?.ok_or_else(unreadable)?;
            for (id, _) in table.objects.iter().filter(|(id, _)| keeps(id)) {
                let counts = self.index()?.objects.get(id).is_some_and(|place| place.pack == pack);
                if counts {
                    staged.add_object(*id, &objects.read_compressed(id)?.0)?;
                }
            }
            for (key, content) in table.contents.into_iter().filter(|(key, _)| keeps_key(*key)) {
                staged.add_content(key, content);
            }
        }
        self.publish(staged)?;
        self.remove(old)
    }

    /// The index lets go of them first, so that no reader is sent to a file that is gone.
    fn remove(&self, packs: &[PackId]) -> Result<()> {
        let gone: FxHashSet<_> = packs.iter().collect();
        self.change_index(|index| {
            index.packs.retain(|pack, _| !gone.contains(pack));
            index.objects.retain(|_, place| !gone.contains(&place.pack));
        });
        packs.iter().try_for_each(|pack| self.dir.remove(&pack.name()))
    }
}
