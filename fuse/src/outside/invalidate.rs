//! Telling the kernel what to forget.
//!
//! A reply that was prepared before a change can reach the kernel after the invalidation, and would then be believed
//! for a day. So names and attributes are invalidated once more with the next batch.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashSet;
use safe_workflow_fs::{Stat, WsPath};

use super::batch::{self, Batch, Names};
use super::herald::News;
use super::moves;
use crate::fs::{Fs, Need, Operation, resolve};
use crate::nodes::{Cached, Name, NodeId};

/// Before Linux 6.13, changes within one clock tick can get the same time.
const TICK: Duration = Duration::from_millis(10);

/// The invalidations that are sent once more with the next batch.
#[derive(Default)]
pub(super) struct Repeats {
    names: Names,
    /// Names whose file could not be examined, or was not yet known.
    touched: Names,
    nodes: FxHashSet<NodeId>,
    /// The kernel gives up moving a directory if another rename is under way.
    moved: Vec<WsPath>,
}

impl Repeats {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.nodes.is_empty() && self.touched.is_empty() && self.moved.is_empty()
    }
}

/// Acts on the queued events, and says whether anything is left to repeat.
pub(super) fn process_events(fs: &Fs, thorough: bool) -> bool {
    fs.watcher().run_batch(|earlier| process_batch(fs, earlier, thorough))
}

fn process_batch(fs: &Fs, earlier: Repeats, thorough: bool) -> Repeats {
    let (mut batch, mut repeats) = (batch::read_batch(fs), Repeats::default());
    expire(fs, &earlier.names);
    earlier.nodes.into_iter().for_each(|node| fs.notices().drop_attributes(node));
    fs.watcher().visit(&earlier.moved);
    examine(fs, &earlier.touched, &mut Repeats::default());

    let (herald, is_told) = (fs.watcher().herald(), |path: &WsPath| fs.warden().tells_watchers_of(path));
    batch.news.retain(|(path, _)| is_told(path));
    let replaced = replaced(fs, &batch.vacated);

    if batch.overflowed || (thorough && fs.watcher().has_gaps()) {
        sweep(fs, &mut batch);
    }
    if !batch.changed.is_empty() {
        expire(fs, &batch.changed);
        repeats.moved = moves::follow_moves(fs, &batch.changed);
    }
    repeats.moved.extend(moves::find_lost_directories(fs, &batch));
    fs.watcher().visit(&repeats.moved);
    examine(fs, &batch.changed, &mut repeats);
    if thorough || !batch.changed.is_empty() {
        recount_links(fs, thorough);
    }
    let edited = examine(fs, &batch.touched, &mut repeats).into_iter().filter(is_told).map(|path| (path, News::Edited));
    replaced.into_iter().for_each(|(node, name)| tell_replaced(fs, node, &name));
    batch.news.into_iter().chain(edited).for_each(|(path, news)| herald.tell(path, news));
    batch.directories.iter().for_each(|&node| fs.notices().drop_attributes(node));
    repeats.nodes.extend(batch.directories);
    repeats.names = batch.changed;
    repeats
}

/// The files that have lost one of `names`.
fn replaced(fs: &Fs, names: &Names) -> Vec<(NodeId, Name)> {
    if names.is_empty() {
        return Vec::new();
    }
    let known = fs.nodes().files_named(|Name { parent, name }| names.get(parent).is_some_and(|it| it.contains(name)));
    let is_there = |file, Name { parent, name }: &Name| {
        resolve::current_directory(fs, *parent).and_then(|dir| Stat::at(&dir, &**name)).is_ok_and(|it| it.id == file)
    };
    known.into_iter().filter(|(_, file, name)| !is_there(*file, name)).map(|(node, _, name)| (node, name)).collect()
}

/// Tells those who watch the file `node` itself that it has lost a name.
pub(crate) fn tell_replaced(fs: &Fs, node: NodeId, Name { parent, name }: &Name) {
    if let Some(path) = fs.nodes().path_of_entry(*parent, name).filter(|path| fs.warden().tells_watchers_of(path)) {
        fs.watcher().herald().tell(path, News::Replaced(node));
    }
}

fn expire(fs: &Fs, names: &Names) {
    for (&directory, names) in names {
        names.iter().for_each(|name| fs.notices().expire(directory, name));
        fs.notices().drop_pages(directory);
    }
}

/// Drops the caches of the named files, unless we made their last change ourselves. Returns the paths of the others.
fn examine(fs: &Fs, names: &Names, repeats: &mut Repeats) -> Vec<WsPath> {
    let mut foreign = Vec::new();
    for (&parent, names) in names {
        let dir = resolve::current_directory(fs, parent);
        for name in names {
            let stat = dir.as_ref().ok().and_then(|dir| Stat::at(dir, &**name).ok());
            let path = || dir.as_ref().ok().map(|dir| dir.path.join(name));
            let Some((id, stat)) = stat.and_then(|stat| Some((fs.nodes().find(stat.id)?, stat))) else {
                if stat.is_some() || dir.is_err() {
                    repeats.touched.entry(parent).or_default().insert(name.clone());
                }
                foreign.extend(stat.and_then(|_| path()));
                continue;
            };
            let is_ours = fs.nodes().with_cached(id, |cached| cached.is_own_change(&stat)) == Some(true);
            if !is_ours && invalidate_if(fs, id, |cached, stat| !cached.is_own_change(stat)) {
                repeats.nodes.insert(id);
                foreign.extend(path());
            }
        }
    }
    foreign
}

/// A file that lost a name shows it in its link count, through handles and other names that raise no event.
fn recount_links(fs: &Fs, thorough: bool) {
    let mut affected = fs.handles().nodes(|_| true);
    affected.extend(fs.nodes().hard_linked(if thorough { 0 } else { 2 }));
    affected.into_iter().for_each(|node| fs.notices().drop_attributes(node));
}

/// For when there are no events to go by. Adds to the batch every name that the kernel may know or may think absent, in all
/// directories or only in those without a watch.
fn sweep(fs: &Fs, batch: &mut Batch) {
    let (everywhere, changed) = (batch.overflowed, &mut batch.changed);
    if everywhere {
        // First what is quick. The rest takes as long as the kernel's cache is large.
        fs.notices().expire_all();
        let open = fs.handles().nodes(|_| true);
        open.into_iter().for_each(|node| _ = invalidate_if(fs, node, |_, _| false));
    }
    let (directories, names) = fs.nodes().directories(everywhere);
    for Name { parent, name } in names {
        changed.entry(parent).or_default().insert(name);
    }
    directories.iter().for_each(|&directory| fs.notices().drop_pages(directory));
    batch.moved.extend(&directories);
    for directory in directories {
        let entries = resolve::current_directory(fs, directory).and_then(|dir| fs.root().list(&dir.path));
        let names = entries.into_iter().flatten().map(|entry| Box::<OsStr>::from(entry.name));
        changed.entry(directory).or_default().extend(names);
    }
}

/// Checks the open files that no watch covers, and says whether there are any.
pub(super) fn poll_unwatched(fs: &Fs) -> bool {
    let mut open = fs.handles().nodes(|handle| !handle.is_direct());
    open.retain(|&node| !fs.nodes().status(node).is_watched);
    for &node in &open {
        invalidate_if(fs, node, |_, _| false);
    }
    !open.is_empty()
}

/// Drops the node's caches if its file has changed, or `is_suspect` all the same. Says whether it did.
fn invalidate_if(fs: &Fs, node: NodeId, is_suspect: impl FnOnce(&Cached, &Stat) -> bool) -> bool {
    let begun = begin(fs, node, is_suspect);
    if begun {
        finish(fs, node);
    }
    begun
}

/// For a reader that must see no stale page, even if the file changed within this clock tick. After `true`, call
/// [`finish`].
pub(crate) fn begin_if_suspect(fs: &Fs, node: NodeId) -> bool {
    begin(fs, node, |cached, stat| {
        let changed = Duration::new(stat.ctime.secs.max(0) as u64, stat.ctime.nanos);
        let is_recent = SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(changed) < TICK);
        cached.is_being_invalidated() || is_recent
    })
}

fn begin(fs: &Fs, id: NodeId, is_suspect: impl FnOnce(&Cached, &Stat) -> bool) -> bool {
    let op = Operation::internal();
    let Ok(file) = resolve::any_file(fs, &op, id) else { return false };
    // The claim keeps an edit of our own from being seen half done.
    let _claim = op.claim(fs, &[Need::Content(id)]);
    let Ok(stat) = Stat::of(&file) else { return false };
    let is_open = fs.handles().is_open(id);
    let begin = |cached: &mut Cached| cached.begin_invalidation(&stat, is_open, is_suspect(cached, &stat));
    fs.nodes().with_cached(id, begin) == Some(true)
}

/// Ends an invalidation. It waits for the kernel, which may first have to write back a mapping, so it is not for
/// request threads.
pub(crate) fn finish(fs: &Fs, id: NodeId) {
    fs.notices().drop_pages(id);
    fs.nodes().with_cached(id, Cached::end_invalidation);
}
