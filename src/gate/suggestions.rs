//! Suggests scratch rules. A tool that is refused a directory which git ignores was most likely writing its output.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

use super::rejection::FileOp;
use crate::settings::{Pattern, Settings};

const MAX_NOTED: usize = 256;
const MAX_IGNORE_FILE: u64 = 1 << 20;

/// The directories in which changes were refused.
#[derive(Default)]
pub struct Suggestions(Mutex<BTreeSet<WsPath>>);

impl Suggestions {
    /// `op` was refused because `path` is outside the allowed paths.
    pub fn note(&self, op: FileOp, path: &WsPath) {
        let dir = if matches!(op, FileOp::Mkdir | FileOp::Rmdir) { Some(path.clone()) } else { path.parent() };
        let mut dirs = self.0.lock();
        if dirs.len() < MAX_NOTED {
            dirs.extend(dir);
        }
    }

    pub fn patterns(&self, root: &Root, settings: &Settings) -> Vec<String> {
        let dirs = self.0.lock().clone();
        let everywhere = repository_wide(root, settings);
        let ignored: BTreeSet<_> =
            dirs.iter().filter_map(|dir| topmost_ignored(dir, root, settings, &everywhere)).collect();
        ignored.iter().map(|dir| format!("{}**", Pattern::spell(&dir.join("x")).trim_end_matches('x'))).collect()
    }
}

/// What applies before the workspace's own `.gitignore` files, weakest first.
fn repository_wide(root: &Root, settings: &Settings) -> Vec<Gitignore> {
    let Some(repository) = &settings.repository else { return Vec::new() };
    let above: Vec<_> =
        settings.workspace.ancestors().skip(1).take_while(|dir| dir.starts_with(&repository.work_tree)).collect();
    let exclude = (repository.work_tree.as_path(), repository.common_dir.join("info/exclude"));
    let files = std::iter::once(exclude).chain(above.into_iter().rev().map(|dir| (dir, dir.join(".gitignore"))));
    files.map(|(base, file)| load(base, &file, root, settings)).collect()
}

fn topmost_ignored(dir: &WsPath, root: &Root, settings: &Settings, everywhere: &[Gitignore]) -> Option<WsPath> {
    let mut nested = Vec::new();
    let mut path = WsPath::root();
    for name in dir.components() {
        let base = settings.workspace.join(path.as_path());
        nested.push(load(&base, &base.join(".gitignore"), root, settings));
        path = path.join(name);
        let absolute = base.join(name);
        let mut matches = everywhere.iter().chain(&nested).rev().map(|file| file.matched(&absolute, true));
        if matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore()) {
            return Some(path);
        }
    }
    None
}

/// A file that cannot be read, and a line that cannot be understood, ignore nothing.
fn load(base: &std::path::Path, file: &std::path::Path, root: &Root, settings: &Settings) -> Gitignore {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = match WsPath::from_typed(file, base, &settings.workspace) {
        Some(inside) => root.open(&inside, flags),
        None => rustix::fs::open(file, flags, rustix::fs::Mode::empty()),
    };
    let mut bytes = Vec::new();
    if let Ok(opened) = opened {
        File::from(opened).take(MAX_IGNORE_FILE).read_to_end(&mut bytes).ok();
    }
    let mut builder = GitignoreBuilder::new(base);
    for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
        builder.add_line(None, line).ok();
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
