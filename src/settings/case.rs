//! Filesystems that ignore case, as a Mac's or Windows's does when a container or WSL mounts it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Whether a name in `workspace`, or in the nearest directory that has any with a letter, answers to another case.
pub(super) fn is_ignored_in(workspace: &Path) -> bool {
    let probe = |dir: &Path| {
        let mut names = std::fs::read_dir(dir).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let name = names.find(|name| name.contains(|c: char| c.is_ascii_alphabetic()))?;
        let other = Some(name.to_ascii_uppercase()).filter(|upper| *upper != name).unwrap_or(name.to_ascii_lowercase());
        // Some such filesystems number a file anew for each spelling, so its times say that it is the same.
        let stamp = |name| dir.join(name).symlink_metadata().ok().map(|stat| (stat.ctime(), stat.ctime_nsec()));
        Some(stamp(other).is_some_and(|found| Some(found) == stamp(name)))
    };
    workspace.ancestors().find_map(probe).unwrap_or(false)
}

/// One spelling for all that differ only in case.
pub fn fold(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
