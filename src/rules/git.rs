//! What `git = "commit"` opens: the parts of a git directory that hold data, and none that makes git run a program.
//!
//! So hooks, config, `commondir`, attributes, alternates and a rebase's list of commands stay closed.

use safe_workflow_fs::WsPath;

use super::defaults::{Zone, matches_shape, names};
use super::{Basis, Facts, RuleKind};
use crate::settings::Source;

/// The rule for all that stays closed.
pub const CLOSED: Basis<'static> =
    Basis { kind: RuleKind::ReadOnly, pattern: Some(".git/**"), source: Source::Default, place: None };

/// These directories are open, with all that is below them.
const TREES: [&[u8]; 6] = [b"objects", b"refs", b"logs", b"reftable", b"rr-cache", b"lfs"];
const CLOSED_IN_TREES: [&[u8]; 2] = [b"objects/info/alternates", b"objects/info/http-alternates"];

/// These files are open, each with its `.lock`.
const FILES: [&str; 20] = [
    "HEAD",
    "*_HEAD",
    "AUTO_MERGE",
    "index",
    "index.stash.*",
    "next-index-*",
    "sharedindex.*",
    "sharedindex_*",
    "packed-refs",
    "packed-refs.new",
    "*_EDITMSG",
    ".*_EDITMSG.sw?",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_RR",
    "MERGE_AUTOSTASH",
    "SQUASH_MSG",
    "gc.pid",
    "gc.log",
    "maintenance",
];

/// What git makes only to rename or remove it a moment later.
const TEMPORARY: [&str; 8] =
    ["*.lock", "tmp_*", ".tmp-*", "*.new", "gc.pid", "next-index-*", "index.stash.*", "sharedindex_*"];

/// Whether a person is asked about `path`, which the ask pattern `pattern` matches. Nobody can judge a lock file, and a
/// pattern such as `**` is meant for the work tree: it reaches git's data only if it names the git directory.
pub(super) fn is_worth_asking(path: &WsPath, zone: Zone, pattern: &str, facts: &dyn Facts) -> bool {
    let (Zone::Git { end }, path) = (zone, path.as_bytes()) else { return true };
    let is_temporary = names(&path[end..]).any(|(name, _)| TEMPORARY.iter().any(|shape| matches_shape(shape, name)));
    let git_dir = names(&path[..end]).last();
    let is_named = names(pattern.as_bytes()).any(|(name, _)| git_dir.is_some_and(|(dir, _)| dir == name));
    !is_temporary && (is_named || !is_needed_to_commit(path, end, facts))
}

/// Whether `path`, which begins with `.git`, belongs to no one worktree.
pub fn is_shared_by_worktrees(path: &WsPath) -> bool {
    let Some((first, _)) = names(path.as_bytes()).nth(1) else { return false };
    TREES.contains(&first)
        || ["info", "packed-refs*", "gc.*", "maintenance*"].iter().any(|shape| matches_shape(shape, first))
}

/// The git directory's own path is `path[..end]`.
pub(super) fn is_needed_to_commit(path: &[u8], end: usize, facts: &dyn Facts) -> bool {
    let Some(inside) = path.get(end + 1..) else { return false };
    let first = inside.split(|&byte| byte == b'/').next().unwrap_or_default();
    // A submodule's name may have slashes in it, and may be `refs`. So its directory is recognised by a file in it
    // that the agent cannot make.
    let marker = match first {
        b"modules" => "config",
        b"worktrees" => "commondir",
        b"info" => return inside == b"info/refs" || inside.starts_with(b"info/refs_"),
        _ if TREES.contains(&first) => return !CLOSED_IN_TREES.contains(&inside),
        _ => {
            let name = inside.strip_suffix(b".lock").unwrap_or(inside);
            return first == inside && FILES.iter().any(|shape| matches_shape(shape, name));
        }
    };
    let mut ends = names(inside).skip(1).map(|(_, length)| end + 1 + length).filter(|&inner| inner < path.len());
    ends.find(|&inner| facts.has_file(&path[..inner], marker))
        .is_some_and(|inner| is_needed_to_commit(path, inner, facts))
}
