//! Paths inside the workspace.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A path relative to the workspace root, as bytes. The root itself is empty.
///
/// No component is empty, `.` or `..`, so the path cannot leave the workspace by its spelling.
/// A directory sorts before everything in it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WsPath(Vec<u8>);

impl WsPath {
    pub const fn root() -> Self {
        Self(Vec::new())
    }

    /// Accepts only the normal form.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let bytes = bytes.into();
        (bytes.is_empty() || (!bytes.contains(&0) && bytes.split(|&b| b == b'/').all(is_name))).then_some(Self(bytes))
    }

    /// Reads a path as people type it: with `./`, `..` or a trailing slash, and absolute or relative to `base`.
    /// `None` if it is outside `workspace`. Symlinks are not consulted.
    pub fn from_typed(typed: &Path, base: &Path, workspace: &Path) -> Option<Self> {
        let mut absolute = std::path::PathBuf::new();
        for component in base.join(typed).components() {
            match component {
                std::path::Component::ParentDir => drop(absolute.pop()),
                other => absolute.push(other),
            }
        }
        Self::new(absolute.strip_prefix(workspace).ok()?.as_os_str().as_bytes())
    }

    /// `name` is one directory entry, as the kernel or a listing gives it.
    pub fn join(&self, name: impl AsRef<OsStr>) -> Self {
        let name = name.as_ref().as_bytes();
        debug_assert!(is_name(name) && !name.contains(&b'/') && !name.contains(&0));
        self.append(name)
    }

    fn append(&self, tail: &[u8]) -> Self {
        let separator: &[u8] = if self.is_root() || tail.is_empty() { b"" } else { b"/" };
        Self([&self.0, separator, tail].concat())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn parent(&self) -> Option<Self> {
        let end = self.0.iter().rposition(|&b| b == b'/').unwrap_or(0);
        (!self.is_root()).then(|| Self(self.0[..end].to_vec()))
    }

    /// The last component; empty for the root.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.0[self.0.iter().rposition(|&b| b == b'/').map_or(0, |slash| slash + 1)..])
    }

    pub fn components(&self) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.0.split(|&b| b == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
    }

    /// Every directory above this path, nearest first, the root last.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }

    /// Whether this is `ancestor` or lies below it.
    pub fn starts_with(&self, ancestor: &Self) -> bool {
        self.below(ancestor).is_some()
    }

    /// Where this path ends up when `from` is renamed to `to`.
    pub fn rebase(&self, from: &Self, to: &Self) -> Option<Self> {
        self.below(from).map(|tail| to.append(tail))
    }

    fn below(&self, ancestor: &Self) -> Option<&[u8]> {
        let tail = self.0.strip_prefix(ancestor.0.as_slice())?;
        if ancestor.is_root() || tail.is_empty() { Some(tail) } else { tail.strip_prefix(b"/") }
    }
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
}

/// As bytes, for the journal.
impl serde::Serialize for WsPath {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for WsPath {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(<&[u8]>::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a workspace path"))
    }
}

/// Lossy, and not escaped for a terminal. The root is `.`.
impl fmt::Display for WsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&if self.is_root() { ".".into() } else { String::from_utf8_lossy(&self.0) })
    }
}

impl fmt::Debug for WsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> WsPath {
        WsPath::new(text).unwrap()
    }

    #[test]
    fn only_the_normal_form_is_accepted() {
        for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0"] {
            assert_eq!(WsPath::new(bad), None, "{bad:?}");
        }
    }

    #[test]
    fn typed_paths_are_normalised_and_stay_inside() {
        let typed = |text: &str| WsPath::from_typed(Path::new(text), Path::new("/w/src"), Path::new("/w"));
        assert_eq!(typed("./a/"), Some(path("src/a")));
        assert_eq!(typed(".."), Some(WsPath::root()));
        assert_eq!(typed("/w/x"), Some(path("x")));
        assert_eq!(typed("../.."), None);
        assert_eq!(typed("/work"), None);
    }

    #[test]
    fn prefixes_end_at_a_separator() {
        assert!(!path("src2/a").starts_with(&path("src")));
        assert_eq!(path("src/a").rebase(&path("src"), &path("lib/x")), Some(path("lib/x/a")));
        assert_eq!(path("src").rebase(&path("src"), &path("lib")), Some(path("lib")));
    }
}
