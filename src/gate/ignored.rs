//! What git would ignore, by the ignore files as they are now.

use std::fs::File;
use std::io::Read;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

use crate::settings::Settings;

const MAX_IGNORE_FILE: u64 = 1 << 20;

pub struct Ignored<'a> {
    root: &'a Root,
    settings: &'a Settings,
    everywhere: Vec<Gitignore>,
    by_directory: FxHashMap<WsPath, Gitignore>,
}

impl<'a> Ignored<'a> {
    pub fn new(root: &'a Root, settings: &'a Settings) -> Self {
        Self { root, settings, everywhere: repository_wide(root, settings), by_directory: FxHashMap::default() }
    }

    /// Whether a pattern names `path` itself.
    pub fn names(&mut self, path: &WsPath, is_dir: bool) -> bool {
        let above: Vec<_> = std::iter::successors(path.parent(), WsPath::parent).collect();
        for dir in &above {
            let base = self.settings.workspace.join(dir.as_path());
            self.by_directory
                .entry(dir.clone())
                .or_insert_with(|| load(&base, &base.join(".gitignore"), self.root, self.settings));
        }
        let absolute = self.settings.workspace.join(path.as_path());
        let files = above.iter().filter_map(|dir| self.by_directory.get(dir)).chain(self.everywhere.iter().rev());
        files
            .map(|file| file.matched(&absolute, is_dir))
            .find(|found| !found.is_none())
            .is_some_and(|it| it.is_ignore())
    }

    /// The outermost directory that is ignored, of `dir` and those above it.
    pub fn topmost(&mut self, dir: &WsPath) -> Option<WsPath> {
        let way: Vec<_> = std::iter::successors(Some(dir.clone()), WsPath::parent).collect();
        way.into_iter().rev().find(|dir| self.names(dir, true))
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
