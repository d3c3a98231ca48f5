//! Shadows: the agent's own versions of files whose real ones it must not change. A mount shows them in place of those.
//!
//! They are numbered entries of one directory of the store. `N.path` says which path has the shadow `N`, and `N.base`
//! is what the agent found there. `N` itself is the agent's version, and is missing if the agent has removed the file.
//! The record is written last and removed first, so a shadow is whole or is none.

mod content;
mod divert;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use parking_lot::RwLock;
use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, FileId, Stat, WsPath};
use safe_workflow_fuse::Shadow;
use serde::{Deserialize, Serialize};

pub use content::{Content, MAX_SIZE};
pub use divert::{Diversion, Step};

use crate::api::RunId;
use crate::error::{Code, Context, Error, Result};
use crate::store::StoreDir;
use crate::text::JsonPath;

const MAX_SHADOWS: usize = 4096;
const RECORD: &str = ".path";
const BASE: &str = ".base";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    #[serde(flatten)]
    path: JsonPath,
    since: Timestamp,
    /// The run that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    by: Option<RunId>,
    /// It is out of use, until the checkpoint of this id is restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set_aside_at: Option<String>,
}

/// A path's shadow, read whole.
#[derive(Clone)]
pub struct Change {
    pub path: WsPath,
    pub since: Timestamp,
    pub base: Option<Content>,
    pub own: Option<Content>,
}

/// A shadow's number, when it began, and the run that made it.
type InUse = (u32, Timestamp, Option<RunId>);

pub struct Shadows {
    dir: StoreDir,
    /// Nothing is waited for under it.
    in_use: RwLock<BTreeMap<WsPath, InUse>>,
    /// The highest number so far. While it is 0, as it nearly always is, the lock is spared.
    latest: AtomicU32,
}

impl Shadows {
    pub fn load(dir: StoreDir) -> Result<Self> {
        let shadows = Self { dir, in_use: RwLock::default(), latest: AtomicU32::new(0) };
        let records = shadows.records()?;
        for name in shadows.dir.list()? {
            let number = name.split('.').next().and_then(|number| number.parse().ok());
            shadows.latest.fetch_max(number.unwrap_or(0), Ordering::Relaxed);
            if number.is_some_and(|number: u32| !shadows.dir.has(&format!("{number}{RECORD}"))) {
                shadows.dir.remove_tree(&name)?;
            }
        }
        let in_use = records.into_iter().filter(|(.., record)| record.set_aside_at.is_none());
        shadows.in_use.write().extend(in_use.map(|(number, path, record)| (path, (number, record.since, record.by))));
        Ok(shadows)
    }

    /// For files of the caller's own, whose names must not begin with a digit.
    pub fn dir(&self) -> &StoreDir {
        &self.dir
    }

    fn records(&self) -> Result<Vec<(u32, WsPath, Record)>> {
        let read = |name: &String| {
            let number = name.strip_suffix(RECORD)?.parse().ok()?;
            let record: Record = serde_json::from_slice(&self.dir.read(name).ok()??).ok()?;
            Some((number, record.path.to_path()?, record))
        };
        Ok(self.dir.list()?.iter().filter_map(read).collect())
    }

    pub fn get(&self, path: &WsPath) -> Option<Shadow<'_>> {
        let has_any = self.latest.load(Ordering::Acquire) > 0;
        let (number, ..) = *has_any.then(|| self.in_use.read())?.get(path)?;
        Some(Shadow { dir: self.dir.as_fd(), number })
    }

    /// The agent's version, if `path` has a shadow and the agent has not removed it.
    pub fn stat(&self, path: &WsPath) -> Option<Stat> {
        Stat::at(&self.dir, self.get(path)?.number.to_string()).ok()
    }

    pub fn since(&self, path: &WsPath) -> Option<Timestamp> {
        self.in_use.read().get(path).map(|(_, since, _)| *since)
    }

    pub fn maker(&self, path: &WsPath) -> Option<RunId> {
        self.in_use.read().get(path)?.2
    }

    fn is_at(&self, path: &WsPath, file: FileId) -> bool {
        self.stat(path).is_some_and(|stat| stat.id == file)
    }

    /// Those at or below `top`, sorted.
    pub fn below(&self, top: &WsPath) -> Vec<WsPath> {
        if self.latest.load(Ordering::Acquire) == 0 {
            return Vec::new();
        }
        let in_use = self.in_use.read();
        let paths =
            in_use.range(top..).map(|(path, _)| path).take_while(|path| path.as_bytes().starts_with(top.as_bytes()));
        paths.filter(|path| path.starts_with(top)).cloned().collect()
    }

    pub fn names_in(&self, dir: &WsPath) -> Vec<OsString> {
        let children = self.below(dir).into_iter().filter(|path| path.parent().as_ref() == Some(dir));
        children.map(|path| path.name().into()).collect()
    }

    /// Gives `path` a shadow that begins as `base`. The caller keeps others away from that path meanwhile.
    fn begin(&self, path: &WsPath, base: Option<&Content>, by: Option<RunId>) -> Result<()> {
        if self.in_use.read().len() >= MAX_SHADOWS {
            let message = format!("{MAX_SHADOWS} changes are held already");
            return Err(Error::new(Code::StoreFull, message, "Ask the person to answer some.")
                .for_operator("Answer some: `safe-workflow pending`."));
        }
        let (number, since) = (self.latest.fetch_add(1, Ordering::AcqRel).wrapping_add(1), Timestamp::now());
        for (base, name) in base.iter().flat_map(|base| ["", BASE].map(|ending| (base, format!("{number}{ending}")))) {
            base.write(&self.dir, &name).cannot(|| format!("keep a copy of {path}"))?;
        }
        self.write_record(number, &Record { path: path.into(), since, by, set_aside_at: None })?;
        self.in_use.write().insert(path.clone(), (number, since, by));
        Ok(())
    }

    /// Gives a path at which there is no real entry a shadow, which the agent can then make.
    pub fn begin_missing(&self, path: &WsPath) -> Result<()> {
        self.begin(path, None, None)
    }

    fn write_record(&self, number: u32, record: &Record) -> Result<()> {
        self.dir.replace(&format!("{number}{RECORD}"), crate::text::json(record).as_bytes())
    }

    /// The real file shows again.
    pub fn end(&self, path: &WsPath) -> Result<()> {
        let Some(Shadow { number, .. }) = self.get(path) else { return Ok(()) };
        self.dir.remove(&format!("{number}{RECORD}"))?;
        self.in_use.write().remove(path);
        self.remove(number)
    }

    fn remove(&self, number: u32) -> Result<()> {
        [RECORD, "", BASE].iter().try_for_each(|ending| self.dir.remove_tree(&format!("{number}{ending}")))
    }

    /// Replaces a shadow with one that began as `base` and is now `own`. No mount may be serving it.
    pub fn rebase(&self, path: &WsPath, base: Option<&Content>, own: &Content) -> Result<()> {
        self.end(path).and_then(|()| self.begin(path, base, None))?;
        let name = self.get(path).map(|shadow| shadow.number.to_string()).unwrap_or_default();
        own.write(&self.dir, &format!("{name}.new")).cannot(|| format!("keep a copy of {path}"))?;
        self.dir.rename(&format!("{name}.new"), &name)
    }

    /// `None` if `path` has no shadow.
    pub fn change(&self, path: &WsPath) -> Result<Option<Change>> {
        let Some((number, since, _)) = self.in_use.read().get(path).copied() else { return Ok(None) };
        let read = |ending| {
            let name = format!("{number}{ending}");
            let content = match Content::read(&self.dir, &name) {
                // The agent can take the right to read away from its version, which must not hide it from the person.
                Err(cause) if Errno::from_io_error(&cause) == Some(Errno::ACCESS) => {
                    let mode = Stat::at(&self.dir, &name).map_or(0, |stat| stat.mode) | 0o400;
                    rustix::fs::chmodat(&self.dir, &name, mode.into(), rustix::fs::AtFlags::empty()).ok();
                    Content::read(&self.dir, &name)
                }
                content => content,
            };
            content.cannot(|| format!("read the agent's version of {path}"))
        };
        Ok(Some(Change { path: path.clone(), since, base: read(BASE)?, own: read("")? }))
    }

    pub fn is_being_written(&self, path: &WsPath) -> bool {
        let open = |shadow: Shadow<'_>| self.dir.open(&shadow.number.to_string(), OFlags::RDONLY).ok().flatten();
        self.get(path).and_then(open).and_then(|file| safe_workflow_fuse::is_open_for_writing(&file)) == Some(true)
    }

    /// Takes a shadow out of use, as of the checkpoint `id`.
    pub fn set_aside(&self, path: &WsPath, id: &str) -> Result<()> {
        let Some((number, since, by)) = self.in_use.read().get(path).copied() else { return Ok(()) };
        self.write_record(number, &Record { path: path.into(), since, by, set_aside_at: Some(id.into()) })?;
        self.in_use.write().remove(path);
        Ok(())
    }

    /// The paths that had a shadow at the checkpoint `id`, and have none now.
    pub fn set_aside_at(&self, id: &str) -> Result<Vec<WsPath>> {
        let records = self.records()?.into_iter().filter(|(.., record)| record.set_aside_at.as_deref() == Some(id));
        Ok(records.map(|(_, path, _)| path).filter(|path| self.get(path).is_none()).collect())
    }

    pub fn bring_back(&self, paths: &[WsPath], id: &str) -> Result<()> {
        for (number, path, record) in self.records()? {
            if record.set_aside_at.as_deref() == Some(id) && paths.contains(&path) && self.get(&path).is_none() {
                self.write_record(number, &Record { set_aside_at: None, ..record.clone() })?;
                self.in_use.write().insert(path, (number, record.since, record.by));
            }
        }
        Ok(())
    }

    /// Removes those that were set aside at a checkpoint that `is_gone`.
    pub fn prune(&self, is_gone: impl Fn(&str) -> bool) -> Result<()> {
        let mut gone = self.records()?.into_iter().filter(|(.., it)| it.set_aside_at.as_deref().is_some_and(&is_gone));
        gone.try_for_each(|(number, ..)| self.remove(number))
    }
}
