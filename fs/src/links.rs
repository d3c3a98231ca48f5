//! Finds the other names of a hard-linked file.
//!
//! One scan of the tree notes every file that has several names. Those names are checked with `stat` at each use. The
//! scan is repeated only if they do not add up to the link count, and something has happened that could explain it: the
//! file was linked or renamed, which moves its ctime, or a directory came or moved.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};

use crate::{Entry, FileId, Kind, Root, Time, WsPath};

/// File times come from a clock that lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);
/// Checking the directories takes at most one part in this many of the time.
const REST_FACTOR: u32 = 20;

pub struct Links {
    root: Arc<Root>,
    skipped: Option<WsPath>,
    /// Held through a scan, so that parallel callers share it.
    latest: Mutex<Option<Scan>>,
}

struct Scan {
    /// By inode number: the files with several names, and those that were asked for.
    files: FxHashMap<u64, Vec<WsPath>>,
    /// The inode number of each directory.
    directories: FxHashMap<WsPath, u64>,
    began: Time,
    next_check: Instant,
}

impl Links {
    pub fn new(root: Arc<Root>) -> Self {
        Self { root, skipped: None, latest: Mutex::default() }
    }

    /// Leaves a directory out of the search. The store keeps links to removed files, and those are no names.
    pub fn skipping(self, directory: WsPath) -> Self {
        Self { skipped: Some(directory), ..self }
    }

    /// The file's names, beginning with those of `known` that have not ceased to be. They are fewer than `nlink` if some
    /// lie outside the workspace, or in a directory that cannot be listed.
    pub fn names(&self, id: FileId, nlink: u32, known: &[WsPath]) -> Result<Vec<WsPath>> {
        let mut found = Found::new(id);
        found.add(&self.root, known);
        if found.names.len() >= nlink as usize {
            return Ok(found.names);
        }
        let mut latest = self.latest.lock();
        if let Some(scan) = &mut *latest {
            let noted = scan.files.get(&id.ino);
            let all_hold = found.add(&self.root, noted.into_iter().flatten());
            // The scan forgot a file with a single name, unless it was asked for that file.
            let is_covered = all_hold && (noted.is_some() || !found.names.is_empty());
            if found.names.len() >= nlink as usize
                || (is_covered && found.changed < scan.began && self.directories_hold(scan))
            {
                return Ok(found.names);
            }
        }
        let earlier = latest.take().map(|scan| scan.files).unwrap_or_default();
        let scan = latest.insert(self.scan(|inode| inode == id.ino || earlier.contains_key(&inode))?);
        found.add(&self.root, &*scan.files.entry(id.ino).or_default());
        Ok(found.names)
    }

    /// The file's names as far as the latest scan saw them. This never scans.
    pub fn names_seen(&self, id: FileId) -> Vec<WsPath> {
        let mut found = Found::new(id);
        let latest = self.latest.lock();
        found.add(&self.root, latest.iter().filter_map(|scan| scan.files.get(&id.ino)).flatten());
        found.names
    }

    /// The names of every file, by inode number, for finding files of which no name is known. This always scans.
    pub fn all_names(&self) -> Result<FxHashMap<u64, Vec<WsPath>>> {
        self.scan(|_| true).map(|scan| scan.files)
    }

    fn scan(&self, is_wanted: impl Fn(u64) -> bool) -> Result<Scan> {
        let started = Instant::now();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_LAG);
        let (mut files, mut directories) = (FxHashMap::<u64, Vec<WsPath>>::default(), FxHashMap::default());
        let mut pending = vec![WsPath::root()];
        while let Some(directory) = pending.pop() {
            for (path, entry) in self.list(&directory)? {
                if entry.kind == Kind::Directory {
                    directories.insert(path.clone(), entry.ino);
                    pending.push(path);
                } else {
                    files.entry(entry.ino).or_default().push(path);
                }
            }
        }
        files.retain(|&inode, names| names.len() > 1 || is_wanted(inode));
        files.shrink_to_fit();
        tracing::debug!(took = ?started.elapsed(), "looked for hard links");
        let began = Time { secs: now.as_secs().cast_signed(), nanos: now.subsec_nanos() };
        Ok(Scan { files, directories, began, next_check: Instant::now() })
    }

    /// Whether no directory has come or moved since the scan. Only those that changed are listed.
    fn directories_hold(&self, scan: &mut Scan) -> bool {
        let started = Instant::now();
        if started < scan.next_check {
            return true;
        }
        let was_seen = |(path, entry): (WsPath, Entry)| {
            entry.kind != Kind::Directory || scan.directories.get(&path) == Some(&entry.ino)
        };
        let hold = scan.directories.keys().chain([&WsPath::root()]).all(|directory| {
            let changed = self.root.stat(directory).ok().flatten().is_some_and(|stat| stat.ctime >= scan.began);
            !changed || self.list(directory).is_ok_and(|mut entries| entries.all(was_seen))
        });
        scan.next_check = Instant::now() + started.elapsed() * REST_FACTOR;
        hold
    }

    fn list(&self, directory: &WsPath) -> Result<impl Iterator<Item = (WsPath, Entry)>> {
        let entries = match self.root.list(directory) {
            Err(Errno::ACCESS | Errno::PERM | Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NOTCONN) => {
                Vec::new()
            }
            entries => entries?,
        };
        let entries = entries.into_iter().map(|entry| (directory.join(&entry.name), entry));
        Ok(entries.filter(|(path, _)| self.skipped.as_ref() != Some(path)))
    }
}

/// The names of one file that have been checked so far.
struct Found {
    id: FileId,
    names: Vec<WsPath>,
    /// The file's ctime, once a name has led to it.
    changed: Time,
}

impl Found {
    fn new(id: FileId) -> Self {
        Self { id, names: Vec::new(), changed: Time::default() }
    }

    /// Says whether all the candidates are names. One that cannot be checked counts, so that its rules still apply.
    fn add<'a>(&mut self, root: &Root, candidates: impl IntoIterator<Item = &'a WsPath>) -> bool {
        let mut all_hold = true;
        for path in candidates {
            match root.stat(path) {
                _ if self.names.contains(path) => {}
                Ok(Some(stat)) if stat.id == self.id => {
                    self.changed = stat.ctime;
                    self.names.push(path.clone());
                }
                Ok(_) => all_hold = false,
                Err(_) => self.names.push(path.clone()),
            }
        }
        all_hold
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_scan_is_repeated_only_when_a_name_may_have_come() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        ["ws/d", "ws/store", "out"].map(at).iter().try_for_each(fs::create_dir_all).unwrap();
        fs::write(at("ws/a"), "").unwrap();
        for name in ["ws/d/b", "ws/store/kept", "out/c"] {
            fs::hard_link(at("ws/a"), at(name)).unwrap();
        }
        let root = Arc::new(Root::new(&at("ws")).unwrap());
        let links = Links::new(Arc::clone(&root)).skipping(WsPath::new("store").unwrap());
        let known = [WsPath::new("a").unwrap(), WsPath::new("gone").unwrap()];
        // Gives the names, and whether finding them took a scan.
        let search = || {
            std::thread::sleep(CLOCK_LAG * 2);
            let before = links.latest.lock().as_mut().map(|scan| {
                scan.next_check = Instant::now();
                scan.began
            });
            let stat = root.stat(&known[0]).unwrap().unwrap();
            let mut names = links.names(stat.id, stat.nlink, &known).unwrap();
            names.sort();
            let names: Vec<_> = names.iter().map(WsPath::to_string).collect();
            (names.join(" "), links.latest.lock().as_ref().map(|scan| scan.began) != before)
        };
        assert_eq!(search(), ("a d/b".into(), true));
        fs::write(at("ws/d/unrelated"), "").unwrap();
        assert_eq!(search(), ("a d/b".into(), false));
        fs::rename(at("ws/d"), at("ws/e")).unwrap();
        assert_eq!(search(), ("a e/b".into(), true));
        fs::rename(at("out"), at("ws/e/in")).unwrap();
        assert_eq!(search(), ("a e/b e/in/c".into(), true));
        fs::hard_link(at("ws/a"), at("ws/f")).unwrap();
        assert_eq!(search(), ("a e/b e/in/c f".into(), true));
        assert_eq!(search(), ("a e/b e/in/c f".into(), false));
    }
}
