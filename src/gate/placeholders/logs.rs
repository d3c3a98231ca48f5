//! The logs and caches that an agent keeps in the workspace. They last in the store, each under a number that comes from its
//! path, and a directory has all its content there.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use rustix::fs::OFlags;
use safe_workflow_fs::{Kind, Root, WsPath};
use safe_workflow_fuse::Shadow;

use crate::error::{Context, Result};
use crate::rules::matches_shape;
use crate::sandbox::Habits;
use crate::store::{AGENT_DIR, StoreDir};

const DIR: &str = "logs";

pub struct Logs {
    real: Arc<Root>,
    habits: RwLock<Vec<Habits>>,
    /// Made for the first agent that keeps any.
    dir: OnceLock<StoreDir>,
}

impl Logs {
    pub fn new(real: Arc<Root>) -> Self {
        Self { real, habits: RwLock::default(), dir: OnceLock::new() }
    }

    /// A log in the workspace's root goes on from the real one.
    pub fn expect(&self, habits: Habits, store: &StoreDir) -> Result<()> {
        if habits.logs.is_empty() && habits.by_products.is_empty() {
            return Ok(());
        }
        let (real, dir) = (&self.real, store.subdir(AGENT_DIR)?.subdir(DIR)?);
        for path in habits.logs.iter().filter_map(|name| WsPath::new(*name)) {
            let name = number_of(path.as_bytes()).to_string();
            // With another name it could be a secret.
            let is_plain = real.stat(&path).ok().flatten().is_some_and(|it| it.kind == Kind::File && it.nlink == 1);
            if let Some(Ok(source)) = (is_plain && !dir.has(&name)).then(|| real.open(&path, OFlags::RDONLY)) {
                std::io::copy(&mut File::from(source), &mut dir.create(&name)?).cannot(|| format!("copy {path}"))?;
            }
        }
        self.dir.get_or_init(|| dir);
        self.habits.write().push(habits);
        Ok(())
    }

    /// The log that `path` is or lies in, and where its name ends in `path`.
    fn find(&self, path: &WsPath) -> Option<(Shadow<'_>, usize)> {
        let (dir, bytes) = (self.dir.get()?, path.as_bytes());
        let starts = (0..bytes.len()).filter(|&at| bytes[at] == b'.' && (at == 0 || bytes[at - 1] == b'/'));
        let end_of = |shapes: &[&str]| {
            starts
                .clone()
                .find_map(|start| shapes.iter().find_map(|shape| Some(start + length(shape, &bytes[start..])?)))
        };
        let is_missing =
            |end: &usize| WsPath::new(&bytes[..*end]).is_some_and(|top| matches!(self.real.stat(&top), Ok(None)));
        let end_by = |habits: &Habits| end_of(habits.logs).or_else(|| end_of(habits.by_products).filter(is_missing));
        let end = self.habits.read().iter().find_map(end_by)?;
        Some((Shadow { dir: dir.as_fd(), number: number_of(&bytes[..end]) }, end))
    }

    pub fn holds(&self, path: &WsPath) -> bool {
        self.find(path).is_some()
    }

    pub fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        self.find(path).filter(|(_, end)| *end == path.as_bytes().len()).map(|(shadow, _)| shadow)
    }

    pub fn shadow_above(&self, path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        let (shadow, end) = self.find(path)?;
        Some((shadow, WsPath::new(path.as_bytes().get(end + 1..)?)?))
    }
}

/// How many bytes at the start of `path` are the names that `shape` stands for.
fn length(shape: &str, path: &[u8]) -> Option<usize> {
    let mut names = path.split(|byte| *byte == b'/');
    let lengths =
        shape.split('/').map(|shape| names.next().filter(|name| matches_shape(shape, name)).map(|it| it.len() + 1));
    Some(lengths.sum::<Option<usize>>()? - 1)
}

fn number_of(path: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(path) as u32
}
