//! Suggests scratch rules. A tool that is refused a directory which git ignores was most likely writing its output.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use safe_workflow_fs::{Root, WsPath};

use super::ignored::Ignored;
use super::rejection::FileOp;
use crate::settings::{Pattern, Settings};

const MAX_NOTED: usize = 256;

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
        let mut patterns = Ignored::new(root, settings);
        let ignored: BTreeSet<_> = dirs.iter().filter_map(|dir| patterns.topmost(dir)).collect();
        ignored.iter().map(|dir| format!("{}**", Pattern::spell(&dir.join("x")).trim_end_matches('x'))).collect()
    }
}
