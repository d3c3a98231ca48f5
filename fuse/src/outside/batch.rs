//! Sorting the queued events by what they may mean.

use std::ffi::OsStr;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::inotify::ReadFlags;
use safe_workflow_fs::WsPath;

use super::Echo;
use super::herald::News;
use crate::fs::Fs;
use crate::nodes::NodeId;

pub(super) type Names = FxHashMap<NodeId, FxHashSet<Box<OsStr>>>;

#[derive(Default)]
pub(super) struct Batch {
    /// Names that came or went from outside, by directory.
    pub changed: Names,
    /// Those of them that a file may have lost.
    pub vacated: Names,
    /// Names whose file was edited, by us or not.
    pub touched: Names,
    /// Directories whose own attributes changed.
    pub directories: FxHashSet<NodeId>,
    /// Directories that were moved, by us or not.
    pub moved: FxHashSet<NodeId>,
    pub overflowed: bool,
    /// The names that came or went from outside, in their order.
    pub news: Vec<(WsPath, News)>,
}

pub(super) fn read_batch(fs: &Fs) -> Batch {
    let (events, mut echoes, changed) = fs.watcher().take_news();
    let mut batch = Batch { changed, ..Batch::default() };
    for (watch, flags, name) in events {
        batch.overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
        let Some(directory) = fs.nodes().watched_by(watch) else { continue };
        let Some(name) = name else {
            if flags.contains(ReadFlags::IGNORED) {
                let path = fs.nodes().only_path(directory);
                batch.news.extend(path.map(|(_, path)| (path, News::Replaced(directory))));
                fs.nodes().note_watch_ended(watch);
            }
            let set = if flags.contains(ReadFlags::MOVE_SELF) { &mut batch.moved } else { &mut batch.directories };
            set.insert(directory);
            continue;
        };
        let came = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO).then_some(Echo::Came);
        let went = flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM).then_some(Echo::Went);
        let names = match came.or(went) {
            Some(echo) if echoes.take((directory, &name, echo)) => continue,
            Some(echo) => {
                let is_root = directory == NodeId::ROOT;
                let path = if is_root { Ok(WsPath::root()) } else { fs.nodes().only_path(directory).map(|it| it.1) };
                if let Ok(path) = path.map(|dir| dir.join(&*name)) {
                    let is_dir = flags.contains(ReadFlags::ISDIR);
                    fs.warden().noticed(&path, is_dir);
                    batch
                        .news
                        .push((path, if echo == Echo::Came { News::Came { is_dir } } else { News::Went { is_dir } }));
                }
                if !flags.intersects(ReadFlags::CREATE | ReadFlags::ISDIR) {
                    batch.vacated.entry(directory).or_default().insert(name.clone());
                }
                &mut batch.changed
            }
            // Its own watch reports that.
            None if flags.contains(ReadFlags::ISDIR) => continue,
            None => &mut batch.touched,
        };
        names.entry(directory).or_default().insert(name);
    }
    batch
}
