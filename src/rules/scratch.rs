//! The default scratch paths: only what a tool makes again by itself, and never what git tracks.

use safe_workflow_fs::WsPath;

use super::Facts;
use super::defaults::{matches_shape, names, parent};

const CARGO: &[&str] = &["Cargo.toml"];
const GRADLE: &[&str] = &["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];

/// Directories that are scratch wherever they are.
const DIRECTORIES: [&str; 17] = [
    "__pycache__",
    ".pytest_cache",
    "pytest-cache-files-*",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".nyc_output",
    ".vite",
    ".pnpm-store",
    ".zig-cache",
];

/// Directories that are scratch directly inside `node_modules`.
const PACKAGE_CACHES: [&str; 3] = ["node_modules/.cache", "node_modules/.vite*", "node_modules/.tmp"];

const FILES: [&str; 8] = [
    "*.timestamp-*.mjs",
    "*.tsbuildinfo",
    ".eslintcache",
    ".stylelintcache",
    ".coverage",
    ".coverage-journal",
    ".coverage.*.*",
    ".phpunit.result.cache",
];

/// Directories whose name is too common to decide by. Each is scratch only if one of its marker files is beside it.
const MARKED: [(&str, &[&str]); 3] =
    [("target", &["Cargo.toml", "pom.xml"]), ("target??????", CARGO), (".gradle", GRADLE)];

/// A directory that is scratch if one of `markers` is beside it.
#[derive(Clone, Copy, Debug)]
pub struct Marked<'a> {
    pub dir: &'a [u8],
    pub markers: &'static [&'static str],
    /// A tool makes a directory of this name and renames it at once. So one that is already there belongs to the user.
    pub is_temporary: bool,
}

impl Marked<'_> {
    pub fn home(&self) -> &[u8] {
        parent(self.dir)
    }
}

/// The default pattern that makes `path` scratch. Only names that end before the offset `within` count.
pub fn by_default(path: &WsPath, is_dir: bool, within: usize, facts: &dyn Facts) -> Option<&'static str> {
    let bytes = path.as_bytes();
    let mut above: &[u8] = b"";
    for (name, end) in names(bytes).take_while(|&(_, end)| end < within) {
        let top = &bytes[..end];
        let shape = match is_dir || end < bytes.len() {
            true => {
                unmarked(above, name).or_else(|| marked(top, name).filter(|(_, dir)| facts.is_marked(dir)).map(|m| m.0))
            }
            false => FILES.into_iter().find(|shape| matches_shape(shape, name)),
        };
        if shape.is_some() {
            // Only repositories above the scratch directory are asked, since a test suite may make its own inside it.
            return shape.filter(|_| !facts.is_tracked(path, parent(top)));
        }
        above = name;
    }
    None
}

/// Whether a default could make `path` scratch, whatever its kind and whatever is beside it.
pub fn has_default_name(path: &[u8]) -> bool {
    let mut above: &[u8] = b"";
    names(path).any(|(name, end)| {
        let is_file = end == path.len() && FILES.iter().any(|shape| matches_shape(shape, name));
        is_file || unmarked(std::mem::replace(&mut above, name), name).is_some() || marked(name, name).is_some()
    })
}

/// The directories on the way to `path`, and `path` itself, that a marker would make scratch.
pub fn marked_in(path: &WsPath, is_dir: bool) -> impl Iterator<Item = Marked<'_>> {
    let bytes = path.as_bytes();
    let dirs = names(bytes).filter(move |&(_, end)| is_dir || end < bytes.len());
    dirs.filter_map(|(name, end)| Some(marked(&bytes[..end], name)?.1))
}

/// The directory beside `file` that `file` marks as scratch.
pub fn marked_by(file: &WsPath) -> Option<WsPath> {
    let name = file.name().to_str()?;
    let (dir, _) = MARKED.iter().find(|(_, markers)| markers.contains(&name))?;
    Some(file.parent()?.join(dir))
}

fn unmarked(above: &[u8], name: &[u8]) -> Option<&'static str> {
    let in_packages = |shape: &&str| above == b"node_modules" && matches_shape(&shape["node_modules/".len()..], name);
    PACKAGE_CACHES
        .into_iter()
        .find(in_packages)
        .or_else(|| DIRECTORIES.into_iter().find(|shape| matches_shape(shape, name)))
}

fn marked<'a>(dir: &'a [u8], name: &[u8]) -> Option<(&'static str, Marked<'a>)> {
    let (shape, markers) = MARKED.into_iter().find(|(shape, _)| matches_shape(shape, name))?;
    Some((shape, Marked { dir, markers, is_temporary: shape.contains('?') }))
}
