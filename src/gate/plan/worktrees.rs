//! Once a linked worktree's `.git` file has left its place, `git worktree prune` removes the worktree's `HEAD`. If that is
//! detached, nothing else may name the commits that were made there. So history is given a copy, from which a restore rescues them.

use std::fs::File;
use std::io::Read;

use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

use super::{OwnedIntent, Plan};
use crate::git;

const MAX_READ: u64 = 8 << 10;

impl Plan<'_> {
    pub(super) fn save_detached_heads(&mut self) {
        let (root, top) = (self.gate.survey.root(), &self.rules.settings().workspace);
        for link in self.judge.git_files() {
            let head = read(root, link).and_then(|(_, text)| git::worktree_named(&text, link, top));
            let head = head.map(|dir| dir.join("HEAD")).filter(|head| !self.judge.is_scratch(head));
            let Some((path, (file, text))) = head.clone().zip(head.and_then(|head| read(root, &head))) else {
                continue;
            };
            self.steps.extend((!text.starts_with(b"ref:")).then_some(OwnedIntent::Save { path, file }));
        }
    }
}

fn read(root: &Root, path: &WsPath) -> Option<(File, Vec<u8>)> {
    let file = File::from(root.open(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?);
    let mut text = Vec::new();
    file.metadata().ok().filter(|it| it.is_file()).and_then(|_| (&file).take(MAX_READ).read_to_end(&mut text).ok())?;
    Some((file, text))
}
