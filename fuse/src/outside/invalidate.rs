//! Telling the kernel what to forget.
//!
//! A reply that was prepared before a change can reach the kernel after the invalidation, and would then be believed
//! for a day. So names and attributes are invalidated once more with the next batch.

use std::ffi::OsStr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashSet;
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::batch::{Batch, Names};
use crate::fs::{Fs, Need, NodeId, Operation, Stamp};

/// Before Linux 6.13, changes within one clock tick can get the same time.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Repeats {
    names: Names,
    /// Names whose file could not be examined, or was not yet known.
    touched: Names,
    nodes: FxHashSet<NodeId>,
    /// The kernel gives up moving a directory if another rename is under way.
    moved: Vec<WsPath>,
}

impl Fs {
    /// Acts on the queued events, and says whether anything is left to repeat.
    pub(super) fn drain(&self, thorough: bool) -> bool {
        let mut repeats = self.watcher.draining.lock();
        let mut batch = self.read_batch();
        let earlier = std::mem::take(&mut *repeats);
        self.expire(&earlier.names);
        earlier.nodes.into_iter().for_each(|node| self.notices().drop_attributes(node));
        self.watcher.visitor.visit(&earlier.moved);
        self.examine(&earlier.touched, &mut Repeats::default());

        if batch.overflowed || (thorough && self.watcher.has_gaps.load(Relaxed)) {
            self.sweep(&mut batch);
        }
        if !batch.changed.is_empty() {
            self.expire(&batch.changed);
            repeats.moved = self.follow_moves(&batch.changed);
        }
        repeats.moved.extend(self.find_strays(&batch));
        self.watcher.visitor.visit(&repeats.moved);
        self.examine(&batch.changed, &mut repeats);
        if thorough || !batch.changed.is_empty() {
            self.recount_links(thorough);
        }
        self.examine(&batch.touched, &mut repeats);
        batch.directories.iter().for_each(|&node| self.notices().drop_attributes(node));
        repeats.nodes.extend(batch.directories);
        repeats.names = batch.changed;
        !(repeats.names.is_empty()
            && repeats.nodes.is_empty()
            && repeats.touched.is_empty()
            && repeats.moved.is_empty())
    }

    fn expire(&self, names: &Names) {
        for (&directory, names) in names {
            names.iter().for_each(|name| self.notices().expire(directory, name));
            self.notices().drop_pages(directory);
        }
    }

    /// Drops the caches of the named files, unless we made their last change ourselves.
    fn examine(&self, names: &Names, repeats: &mut Repeats) {
        for (&parent, names) in names {
            let dir = self.current_directory(parent);
            for name in names {
                let stat = dir.as_ref().ok().and_then(|dir| Stat::at(dir, &**name).ok());
                let nodes = self.nodes.lock();
                let Some((id, stat)) = stat.and_then(|stat| Some((nodes.find(stat.id)?, stat))) else {
                    if stat.is_some() || dir.is_err() {
                        repeats.touched.entry(parent).or_default().insert(name.clone());
                    }
                    continue;
                };
                let is_ours = nodes.get(id).is_some_and(|node| node.own_change && node.stamp == Stamp::of(&stat));
                drop(nodes);
                if !is_ours && self.drop_if(id, |_, own_change| !own_change) {
                    repeats.nodes.insert(id);
                }
            }
        }
    }

    /// A file that lost a name shows it in its link count, through handles and other names that raise no event.
    fn recount_links(&self, thorough: bool) {
        let mut affected = self.handles.lock().nodes(|_| true);
        let nodes = self.nodes.lock();
        let has_aliases = |id: &NodeId| thorough || nodes.get(*id).is_some_and(|node| node.names.len() > 1);
        affected.extend(nodes.linked.iter().copied().filter(has_aliases));
        drop(nodes);
        affected.into_iter().for_each(|node| self.notices().drop_attributes(node));
    }

    /// Without events to go by: adds to the batch every name that the kernel may know or may think absent, in all
    /// directories or only in those without a watch.
    fn sweep(&self, batch: &mut Batch) {
        let (everywhere, changed) = (batch.overflowed, &mut batch.changed);
        if everywhere {
            // First what is quick. The rest takes as long as the kernel's cache is large.
            self.notices().expire_all();
            let open = self.handles.lock().nodes(|_| true);
            open.into_iter().for_each(|node| _ = self.drop_if(node, |_, _| false));
        }
        let nodes = self.nodes.lock();
        let is_blind = |directory| everywhere || !nodes.is_watched(directory);
        let mut directories = Vec::new();
        for (id, node) in nodes.iter() {
            directories.extend((node.kind == Kind::Directory && is_blind(id)).then_some(id));
            for name in node.names.iter().filter(|name| is_blind(name.parent)) {
                changed.entry(name.parent).or_default().insert(name.name.clone());
            }
        }
        drop(nodes);
        directories.iter().for_each(|&directory| self.notices().drop_pages(directory));
        batch.displaced.extend(&directories);
        for directory in directories {
            let entries = self.current_directory(directory).and_then(|dir| self.root.list(&dir.path));
            let names = entries.into_iter().flatten().map(|entry| Box::<OsStr>::from(entry.name));
            changed.entry(directory).or_default().extend(names);
        }
    }

    /// Says whether there is any open file that no watch covers.
    pub(super) fn poll_unwatched(&self) -> bool {
        let mut open = self.handles.lock().nodes(|handle| !handle.direct);
        open.retain(|&node| !self.nodes.lock().is_watched(node));
        for &node in &open {
            self.drop_if(node, |_, _| false);
        }
        !open.is_empty()
    }

    fn drop_if(&self, node: NodeId, suspect: impl FnOnce(&Stat, bool) -> bool) -> bool {
        let begun = self.begin_dropping(node, suspect);
        if begun {
            self.finish_dropping(node);
        }
        begun
    }

    /// For one who must not read anything stale. After `true`, call [`Fs::finish_dropping`].
    pub fn begin_dropping_if_suspect(&self, node: NodeId) -> bool {
        let under_way = self.nodes.lock().get(node).is_some_and(|node| node.dropping > 0);
        self.begin_dropping(node, |stat, _| {
            let changed = Duration::new(stat.ctime.secs.max(0) as u64, stat.ctime.nanos);
            under_way || SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(changed) < TICK)
        })
    }

    /// Marks the node's caches as on their way out if its stamp is wrong, or if it is `suspect` all the same.
    fn begin_dropping(&self, id: NodeId, suspect: impl FnOnce(&Stat, bool) -> bool) -> bool {
        let op = Operation::internal();
        let Ok(file) = self.any_file(&op, id) else { return false };
        // An edit of our own is not seen half done.
        let _content = self.claim(&op, &[Need::Content(id)]);
        let Ok(stat) = Stat::of(&file) else { return false };
        let is_open = !self.handles.lock().of(id).is_empty();
        let mut nodes = self.nodes.lock();
        let Some(node) = nodes.get_mut(id) else { return false };
        if node.stamp == Stamp::of(&stat) && !suspect(&stat, node.own_change) {
            return false;
        }
        (node.stamp, node.own_change, node.paged) = (Stamp::of(&stat), false, is_open);
        node.dropping += 1;
        true
    }

    /// Waits for the kernel, which may first have to write back a mapping. Not for request threads.
    pub fn finish_dropping(&self, id: NodeId) {
        self.notices().drop_pages(id);
        if let Some(node) = self.nodes.lock().get_mut(id) {
            node.dropping = node.dropping.saturating_sub(1);
        }
    }
}
