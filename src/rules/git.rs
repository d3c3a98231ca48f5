//! What `git = "commit"` opens: all of a git directory, but for what can make git run a program.
//!
//! Hooks stay closed. Settings, a rebase's list and the files that lead git to another directory are judged by what they say.

use safe_workflow_fs::WsPath;

use super::defaults::{Zone, matches_shape, names};
use super::{Basis, Facts, RuleKind};
use crate::git::settings::{self, WorkTree};
use crate::settings::Source;

pub const READ_ONLY: &str = ".git/**";
/// The rule for all that stays closed.
pub const CLOSED: Basis<'static> = Basis {
    kind: RuleKind::ReadOnly,
    pattern: Some("what can make git run a program"),
    source: Source::Default,
    place: None,
};

const CLOSED_FILES: [&[u8]; 3] = [b"objects/info/alternates", b"objects/info/http-alternates", b"info/attributes"];
/// Below these the names are those of branches and tags.
const REFS: [&[u8]; 3] = [b"refs/heads/", b"refs/remotes/", b"refs/tags/"];
/// What a worktree does not share with the others is in its own directory, or is not among these.
const SHARED: [&str; 13] = [
    "objects",
    "refs",
    "logs",
    "reftable",
    "rr-cache",
    "lfs",
    "info",
    "packed-refs*",
    "gc.*",
    "maintenance*",
    "config",
    "config.lock",
    "shallow*",
];
/// What git makes only to rename or remove it a moment later.
const TEMPORARY: [&str; 8] =
    ["*.lock", "tmp_*", ".tmp-*", "*.new", "gc.pid", "next-index-*", "index.stash.*", "sharedindex_*"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Data,
    Closed,
    Judged(Format),
}

/// The files that are judged by their content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Settings,
    /// A submodule's, which name its work tree. They lie this many directories below the workspace's root.
    SubmoduleSettings(usize),
    /// A linked worktree's, which may name it.
    WorktreeSettings,
    /// A `.git` that is a file.
    Pointer,
    CommonDir,
    /// A rebase's commands.
    List,
    /// Its merge strategy, which names a program, and its options for `git apply`.
    Options,
}

impl Format {
    pub fn is_settings(self) -> bool {
        matches!(self, Self::Settings | Self::SubmoduleSettings(_) | Self::WorktreeSettings)
    }

    /// Whether going from `old` to `new` lets git run nothing that it could not before. A missing file is empty.
    pub fn is_harmless(self, old: &[u8], new: &[u8], workspace: &[u8]) -> bool {
        let has = |text: &[u8], part: &[u8]| text.windows(part.len()).any(|window| window == part);
        match self {
            _ if new == old => true,
            Self::Settings => settings::is_harmless_change(old, new, WorkTree::Nowhere),
            Self::WorktreeSettings => settings::is_harmless_change(old, new, WorkTree::Below(workspace)),
            Self::SubmoduleSettings(depth) => settings::is_harmless_change(old, new, WorkTree::Above(depth)),
            _ if new.is_empty() => true,
            Self::Pointer => new.strip_prefix(b"gitdir: ").is_some_and(leads_to_a_judged_directory),
            Self::CommonDir => new == b"../..\n",
            Self::List => new.split(|byte| *byte == b'\n').all(|line| {
                let command = line.trim_ascii().split(u8::is_ascii_whitespace).next().unwrap_or_default();
                command != b"x" && !command.starts_with(b"exec")
            }),
            Self::Options => !new.contains(&b'/') && !has(new, b"unsafe-paths"),
        }
    }
}

/// Whether it is a worktree's or a submodule's directory, in which this module's rules have held.
fn leads_to_a_judged_directory(pointer: &[u8]) -> bool {
    let path = pointer.strip_suffix(b"\n").unwrap_or(pointer);
    let inside: Vec<_> = names(path).map(|(name, _)| name).skip_while(|name| *name != b".git").collect();
    let is_plain = |name: &&[u8]| !matches!(*name, b".." | b"refs") && !name.iter().any(u8::is_ascii_control);
    matches!(inside[..], [_, b"worktrees" | b"modules", _, ..]) && inside.iter().all(is_plain)
}

/// What `path` is in the git directory `path[..end]`.
pub fn part(path: &[u8], end: usize, is_dir: bool, facts: &dyn Facts) -> Part {
    let Some(inside) = path.get(end + 1..) else {
        return if is_dir { Part::Data } else { Part::Judged(Format::Pointer) };
    };
    // A submodule's name may have slashes in it, and may be `hooks`. So its directory is known by its settings.
    let mut ends = names(inside).skip(1).map(|(_, length)| end + 1 + length).filter(|&inner| inner < path.len());
    let submodule =
        inside.starts_with(b"modules/").then(|| ends.find(|&inner| facts.has_file(&path[..inner], "config")));
    let own = submodule.flatten().map_or(inside, |inner| &path[inner + 1..]);
    if REFS.iter().any(|dir| own.windows(dir.len()).any(|window| window == *dir)) {
        return Part::Data;
    }
    match &names(own).map(|(name, _)| name).collect::<Vec<_>>()[..] {
        [above @ .., name] if above.contains(&&b"hooks"[..]) && !name.ends_with(b".sample") => Part::Closed,
        _ if CLOSED_FILES.iter().any(|file| inside.ends_with(file)) => Part::Closed,
        _ if is_dir => Part::Data,
        [.., b"config"] if inside.starts_with(b"modules/") => {
            Part::Judged(Format::SubmoduleSettings(names(path).count() - 1))
        }
        [b"worktrees", _, b"config.worktree"] => Part::Judged(Format::WorktreeSettings),
        [.., b"config" | b"config.worktree"] => Part::Judged(Format::Settings),
        [b"worktrees", _, b"commondir"] => Part::Judged(Format::CommonDir),
        [.., b"commondir"] => Part::Closed,
        [.., b"git-rebase-todo" | b"todo"] => Part::Judged(Format::List),
        [.., b"strategy" | b"opts" | b"apply-opt"] => Part::Judged(Format::Options),
        _ => Part::Data,
    }
}

/// Git makes a symlink of such a name in a new repository, to learn whether it can.
pub fn is_probe(path: &WsPath, facts: &dyn Facts) -> bool {
    let dir = path.parent().unwrap_or_default();
    ["t??????", "_git2_*"].iter().any(|shape| matches_shape(shape, path.name().as_encoded_bytes()))
        && !dir.components().any(|name| name == "refs" || name == "logs")
        && (dir.name() == ".git" || facts.has_file(dir.as_bytes(), "config"))
}

/// Whether a person is asked about `path`, which the ask pattern `pattern` matches. Nobody can judge a lock file, and a
/// pattern such as `**` is meant for the work tree: it reaches git's data only if it names the git directory.
pub(super) fn is_worth_asking(path: &WsPath, zone: Zone, pattern: &str, facts: &dyn Facts) -> bool {
    let (Zone::Git { end }, path) = (zone, path.as_bytes()) else { return true };
    let is_temporary = names(&path[end..]).any(|(name, _)| TEMPORARY.iter().any(|shape| matches_shape(shape, name)));
    let git_dir = names(&path[..end]).last();
    let is_named = names(pattern.as_bytes()).any(|(name, _)| git_dir.is_some_and(|(dir, _)| dir == name));
    !is_temporary && (is_named || part(path, end, false, facts) == Part::Closed)
}

/// Whether `path`, which begins with `.git`, belongs to no one worktree.
pub fn is_shared_by_worktrees(path: &WsPath) -> bool {
    names(path.as_bytes()).nth(1).is_some_and(|(first, _)| SHARED.iter().any(|shape| matches_shape(shape, first)))
}
