//! Lets the git commands that only read take their locks, while git may change nothing.
//!
//! `git write-tree` and git-lfs stop if they cannot write. Any program can pass for them, so what they leave must be
//! harmless whoever wrote it: the index keeps its entries, and an object has the content that its name stands for.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Kind, Root, Time, WsPath, fd_path};
use safe_workflow_fuse::{Act, Caller, Edit, Mutation, Subject};
use sha2::Digest;

use super::recent_files::RecentFiles;
use crate::git::caller::GitCommand;
use crate::rules::{Rules, matches_shape};
use crate::shadows::{Content, MAX_SIZE};
use crate::{git, process};

const TEMPORARY: [&str; 3] = ["index.lock", "objects/??/tmp_obj_*", "lfs/tmp/*"];
const DIRECTORIES: [&str; 4] = ["objects/??", "lfs", "lfs/tmp", "lfs/objects*"];

#[derive(Default)]
pub struct GitReaders {
    /// The temporary files that they have made.
    made: RecentFiles,
}

impl GitReaders {
    /// For a `mutation` that was refused because git may only read. `None` if that refusal stands.
    pub fn excuse(
        &self,
        (root, rules): (&Root, &Rules),
        caller: Caller,
        mutation: &Mutation<'_>,
        act: Act<'_>,
    ) -> Option<Result<(), Errno>> {
        if does_without(caller, mutation) {
            return Some(Err(Errno::PERM));
        }
        let is_reader = GitCommand::of(caller.pid).is_some_and(|it| it.locks_only_to_read())
            || process::name(caller.pid) == "git-lfs";
        let inside = |path| rules.in_git_dir(path).filter(|_| is_reader);
        let is =
            |shapes: &[&str], path| inside(path).is_some_and(|it| shapes.iter().any(|shape| matches_shape(shape, it)));
        let is_own = |file: &Subject<'_>| self.made.holds(file.stat.id);
        let is_excused = match mutation {
            Mutation::Create { path, kind: Kind::File, .. } if is(&TEMPORARY, path) => {
                let made = act().and_then(|_| root.stat(path));
                return Some(made.map(|stat| stat.into_iter().for_each(|stat| self.made.add(stat.id))));
            }
            Mutation::Create { path, kind: Kind::Directory, .. } => is(&DIRECTORIES, path),
            Mutation::Remove { path, file } => is_own(file) && is(&TEMPORARY, path),
            Mutation::Edit { file, .. } if is_own(file) && matches!(file.names, [name] if is(&TEMPORARY, name)) => {
                file.stat.nlink == 1
            }
            Mutation::Edit { .. } => return is_reader.then_some(Err(Errno::PERM)),
            Mutation::Rename { from, to, file, other: Some(index), exchange: false } => {
                is_own(file) && is(&["index.lock"], from) && is(&["index"], to) && keep_entries(index, file).is_ok()
            }
            Mutation::Rename { to, file, other: None, .. } | Mutation::Link { file, to } => {
                is_own(file) && inside(to).is_some_and(|name| is_what_it_is_named(name, file))
            }
            _ => false,
        };
        is_excused.then(|| act().map(drop))
    }
}

/// Whether the caller is a git that goes on as well if `mutation` is refused, so that the refusal is no news. An agent's
/// snapshots set the time of each object that is there already, at every turn.
pub fn does_without(caller: Caller, mutation: &Mutation<'_>) -> bool {
    let is_object = |name: &WsPath| name.components().any(|dir| dir == "objects");
    let freshens =
        matches!(mutation, Mutation::Edit { file, edit: Edit::Attributes, .. } if file.names.iter().any(is_object));
    GitCommand::of(caller.pid).is_some_and(|command| freshens || command.only_compares())
}

/// Puts the index into the lock, with only the times and sizes from there. Its own time tells git which of those to trust.
fn keep_entries(index: &Subject<'_>, lock: &Subject<'_>) -> io::Result<()> {
    let (mut bytes, mut fresh) = (std::fs::read(fd_path(&index.file))?, Vec::new());
    File::open(fd_path(&lock.file))?.take(2 * index.stat.size + MAX_SIZE).read_to_end(&mut fresh)?;
    let earliest = git::index::refresh(&mut bytes, &fresh, Time::now().secs)
        .map(|secs| UNIX_EPOCH + Duration::from_secs(secs.into()));
    let time = fd_path(&index.file).metadata()?.modified()?;
    let mut target =
        File::from(rustix::fs::open(fd_path(&lock.file), OFlags::WRONLY | OFlags::TRUNC | OFlags::CLOEXEC, 0.into())?);
    target.write_all(&bytes)?;
    target.set_modified(earliest.map_or(time, |earliest| earliest.min(time)))?;
    target.sync_data()
}

fn is_what_it_is_named(name: &[u8], file: &Subject<'_>) -> bool {
    let name = String::from_utf8_lossy(name);
    let tree_id = |digits| {
        let object = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(
            &Content::of(file.file).ok()?.bytes,
            MAX_SIZE as usize,
        );
        let object = object.ok()?;
        let (header, tree) = object.split_at(object.iter().position(|byte| *byte == 0)? + 1);
        (header == format!("tree {}\0", tree.len()).as_bytes()).then(|| git::object_id("tree", tree, digits))
    };
    let large_file_id = || {
        let mut hasher = sha2::Sha256::new();
        io::copy(&mut File::open(fd_path(&file.file)).ok()?, &mut hasher).ok()?;
        Some(git::hex(&hasher.finalize()))
    };
    match name.split('/').collect::<Vec<_>>()[..] {
        ["objects", first, rest] => tree_id(first.len() + rest.len()) == Some(format!("{first}{rest}")),
        ["lfs", "objects", _, _, id] => large_file_id().is_some_and(|found| found == id),
        _ => false,
    }
}
