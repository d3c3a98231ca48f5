//! A repository's settings are held by their name, but judged by what they say. So `git init` leaves nothing to answer.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use safe_workflow_fs::{Kind, Root, WsPath};

use crate::git::settings as git_settings;
use crate::rules::git::Format;
use crate::rules::held::GIT_SETTINGS;
use crate::shadows::{Change, Content};

/// Whether git can run no program on account of `change`, which is to a file in a repository's own directory.
pub fn is_harmless_to_git(change: &Change, root: &Root) -> bool {
    let (name, dir) = (change.path.name(), change.path.parent().unwrap_or_default());
    if name != "HEAD" {
        return GIT_SETTINGS.iter().any(|known| name == *known) && are_harmless(change.own.as_ref());
    }
    let hooks = dir.join("hooks");
    let is_missing = |path: &WsPath| matches!(root.stat(path), Ok(None));
    let has_only_samples =
        || root.list(&hooks).is_ok_and(|all| all.iter().all(|it| it.name.as_bytes().ends_with(b".sample")));
    GIT_SETTINGS.iter().all(|name| Content::real(root, &dir.join(name)).is_ok_and(|found| are_harmless(found.as_ref())))
        && is_missing(&dir.join("commondir"))
        && (is_missing(&hooks) || has_only_samples())
}

/// For a file that the gate judges by its content, and has held.
pub fn is_harmless_as(format: Format, change: &Change, workspace: &Path) -> bool {
    let [old, new] = [&change.base, &change.own].map(|content| content.as_ref().map_or(&[][..], |it| &it.bytes));
    change.own.as_ref().is_none_or(|own| own.kind == Kind::File)
        && format.is_harmless(old, new, workspace.as_os_str().as_bytes())
}

fn are_harmless(settings: Option<&Content>) -> bool {
    settings.is_none_or(|it| it.kind == Kind::File && git_settings::is_harmless(&it.bytes))
}
