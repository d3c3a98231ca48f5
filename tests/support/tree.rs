//! A directory tree as a value: names, types, modes, owners, content, extended attributes, and which names are links
//! to one file. Times and inode numbers are left out, and so is the store.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<PathBuf, String>);

impl Tree {
    pub fn of(root: &Path) -> Self {
        let mut paths = BTreeSet::new();
        collect(root, &mut paths);
        let mut first_names = HashMap::new();
        let entry = |path: &PathBuf| {
            let (name, stat) = (path.strip_prefix(root).unwrap(), path.symlink_metadata().unwrap());
            let mut facts = format!("{:o} {}:{}{}", stat.mode(), stat.uid(), stat.gid(), attributes(path));
            if stat.is_symlink() {
                facts += &format!(" -> {:?}", path.read_link().unwrap());
            } else if stat.is_file() {
                let hash = blake3::Hasher::new().update_reader(File::open(path).unwrap()).unwrap().finalize();
                facts += &format!(" {} bytes {}", stat.len(), &hash.to_hex()[..16]);
            }
            let first = first_names.entry((stat.dev(), stat.ino())).or_insert_with(|| name.to_owned());
            if first != name {
                facts += &format!(" = {first:?}");
            }
            (name.to_owned(), facts)
        };
        Self(paths.iter().map(entry).collect())
    }

    /// Without `path` and all below it.
    pub fn without(mut self, path: &str) -> Self {
        self.0.retain(|name, _| !name.starts_with(path));
        self
    }

    /// The paths that differ, sorted.
    pub fn differences(&self, other: &Self) -> Vec<PathBuf> {
        let names: BTreeSet<&PathBuf> = self.0.keys().chain(other.0.keys()).collect();
        names.into_iter().filter(|name| self.0.get(*name) != other.0.get(*name)).cloned().collect()
    }

    #[track_caller]
    pub fn assert_same(&self, expected: &Self) {
        let line = |name: &PathBuf| format!("{name:?}: {:?}, expected {:?}\n", self.0.get(name), expected.0.get(name));
        let report: String = self.differences(expected).iter().take(40).map(line).collect();
        assert!(report.is_empty(), "the trees differ:\n{report}");
    }
}

fn collect(dir: &Path, paths: &mut BTreeSet<PathBuf>) {
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|e| e.file_name() != ".dsh-safe-workflow") {
        if entry.file_type().unwrap().is_dir() {
            collect(&entry.path(), paths);
        }
        paths.insert(entry.path());
    }
}

fn attributes(path: &Path) -> String {
    let mut names = [0u8; 4096];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0);
    let names: BTreeSet<&[u8]> = names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()).collect();
    let describe = |name: &[u8]| {
        let mut value = vec![0u8; 65536];
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).unwrap();
        format!(" {}={}", name.escape_ascii(), value[..length].escape_ascii())
    };
    names.into_iter().map(describe).collect()
}
