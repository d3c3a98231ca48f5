//! What the journal holds. These types are the stored format (`docs/store.md`): postcard writes fields and variants by
//! position, so reordering or changing one needs a new format version.

use std::ops::Range;

use safe_workflow_fs::{FileId, Kind, Stat, Time, WsPath};
use serde::{Deserialize, Serialize};

use crate::api::{AuditHead, ChangedPath, Checkpoint, CheckpointKind, RunId};

/// A record's place in the journal. It never changes, also when records before it are dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seq(pub u64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// A checkpoint's id, which people see as `cp-7`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CheckpointId(pub u64);

impl CheckpointId {
    pub fn parse(id: &str) -> Option<Self> {
        id.trim().strip_prefix("cp-")?.parse().ok().map(Self)
    }

    pub fn of_run(id: &str) -> Option<Self> {
        id.parse::<RunId>().ok().map(Self::from)
    }

    pub fn as_run(self) -> RunId {
        RunId(self.0)
    }
}

impl From<RunId> for CheckpointId {
    fn from(run: RunId) -> Self {
        Self(run.0)
    }
}

impl std::fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cp-{}", self.0)
    }
}

/// A step's id, which people see as `s-7`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StepId(pub u64);

impl StepId {
    pub fn parse(id: &str) -> Option<Self> {
        id.trim().strip_prefix("s-")?.parse().ok().map(Self)
    }
}

impl std::fmt::Display for StepId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "s-{}", self.0)
    }
}

/// To the millisecond.
pub fn timestamp(time: Time) -> jiff::Timestamp {
    let milliseconds = time.secs.saturating_mul(1000).saturating_add((time.nanos / 1_000_000).into());
    jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub seq: Seq,
    /// The next entry belongs to the same system call.
    pub more: bool,
    pub record: Record,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Begins a segment.
    Header {
        latest: CheckpointId,
    },
    /// Ends a segment that has a successor.
    End,
    Marker(Marker),
    /// Written before the change is made.
    Change(Change),
    /// How each file was left by the change named, and by any unrecorded writes that continued it.
    Settled(Vec<(Seq, Stamp)>),
    /// The changes since the last `Settled` were never settled. The guard made none after `until`.
    Crashed {
        until: Time,
    },
    /// A clean exit.
    Closed,
    /// Every change that gave a file a time before this one has an earlier record.
    Synced {
        at: Time,
    },
    /// Records may be missing here, or say more than reached the disk. `paths` are where that may show.
    Gap {
        cause: GapCause,
        paths: Vec<WsPath>,
    },
    /// The file that was just made at `path` is the blob of an earlier record, which has left the store.
    Returned {
        blob: Seq,
        path: WsPath,
    },
    /// The hash of each file's content as the guard left it. That tells a real edit from a `touch`.
    LeftHashes(Vec<(ContentId, u128)>),
    /// A text file as the guard left it. An edit from outside is the difference to that.
    LeftText {
        of: ContentId,
        path: WsPath,
        saved: Extent,
    },
    /// Who makes the changes from here to the next such record. A restore is no step. What has no record was done from
    /// outside.
    Origin {
        /// A restore has one if it takes back only what that run did.
        run: Option<CheckpointId>,
        step: Option<StepId>,
        pid: u32,
        name: String,
    },
    /// Comes just before a step's first change. From here on, each file is saved anew.
    Step(StepStart),
    /// The step's process has become another program.
    StepRenamed {
        id: StepId,
        command: String,
    },
    /// Follows the marker of a run.
    RunBegan {
        command: String,
        latest: StepId,
    },
    /// `status` is that of the run's command, if it had one and that ended by itself.
    RunEnded {
        run: CheckpointId,
        at: Time,
        status: Option<u8>,
    },
    /// The restore that is under way has taken these steps out.
    Reverted(Vec<StepId>),
    /// It has put these back.
    Reinstated(Vec<StepId>),
    /// Comes just before the marker of a run that begins while others are under way.
    Joining {
        run: CheckpointId,
        beside: Vec<CheckpointId>,
    },
    /// Comes just before a marker that is not the latest run's.
    MarkedFor {
        marker: CheckpointId,
        run: CheckpointId,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepStart {
    pub id: StepId,
    pub run: CheckpointId,
    /// The latest checkpoint.
    pub after: CheckpointId,
    pub command: String,
    /// When its command began, and its first change.
    pub started: Time,
    pub at: Time,
}

/// Names one content of one file. Unlike a [`Stamp`], it outlasts a rename or a change of mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentId {
    file: FileId,
    size: u64,
    mtime: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GapCause {
    PowerFailure,
    Damage,
}

impl Record {
    /// The saved bytes that go with this record.
    pub fn extent(&self) -> Option<&Extent> {
        match self {
            Self::Change(change) => change.extent(),
            Self::LeftText { saved, .. } => Some(saved),
            _ => None,
        }
    }

    pub fn extent_mut(&mut self) -> Option<&mut Extent> {
        match self {
            Self::Change(change) => change.saved_mut()?.as_mut(),
            Self::LeftText { saved, .. } => Some(saved),
            _ => None,
        }
    }

    /// The file whose bytes [`Record::extent`] holds.
    pub fn path(&self) -> Option<&WsPath> {
        match self {
            Self::Change(change) => Some(change.path()),
            Self::LeftText { path, .. } => Some(path),
            _ => None,
        }
    }

    pub fn marker(&self) -> Option<&Marker> {
        match self {
            Self::Marker(marker) => Some(marker),
            _ => None,
        }
    }
}

/// A checkpoint. It holds no content: the changes after it hold what reverses them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub id: CheckpointId,
    pub kind: CheckpointKind,
    pub label: String,
    pub at: Time,
    pub audit: AuditHead,
    /// Paths changed since the marker before, and whether each exists.
    pub entries: Vec<(WsPath, bool)>,
    pub entries_omitted: u64,
    pub restore: Option<RestoreNote>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RestoreNote {
    /// Enough to finish the restore after a crash.
    Began { target: CheckpointId, paths: Vec<WsPath>, undo_point: CheckpointId, redo: bool },
    /// `same_as` is the target, if the whole tree went back to it.
    Ended { undo_point: CheckpointId, same_as: Option<CheckpointId>, redo: bool },
}

impl Marker {
    pub fn checkpoint(&self) -> Checkpoint {
        let entry = |(path, exists): &(WsPath, bool)| ChangedPath { path: path.into(), exists: *exists };
        Checkpoint {
            id: self.id.to_string(),
            label: self.label.clone(),
            created_at: timestamp(self.at),
            kind: self.kind,
            entries: self.entries.iter().map(entry).collect(),
            entries_omitted: self.entries_omitted as usize,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Create {
        path: WsPath,
    },
    Link {
        path: WsPath,
        before: Stamp,
    },
    /// `image` is left out when no checkpoint has seen the file.
    Remove {
        path: WsPath,
        before: Stamp,
        alias: Option<WsPath>,
        image: Option<Image>,
    },
    /// `exchanged` is what was at `to`.
    Rename {
        from: WsPath,
        to: WsPath,
        before: Stamp,
        exchanged: Option<Stamp>,
    },
    /// `attributes` and `saved` are left out when an earlier record since the checkpoint has them.
    Edit {
        path: WsPath,
        before: Stamp,
        attributes: Option<Attributes>,
        wrote: bool,
        saved: Option<Extent>,
    },
}

impl Change {
    /// The name that the change is about; for a rename, the old one.
    pub fn path(&self) -> &WsPath {
        match self {
            Self::Create { path } | Self::Link { path, .. } | Self::Remove { path, .. } | Self::Edit { path, .. } => {
                path
            }
            Self::Rename { from, .. } => from,
        }
    }

    /// Both names of a rename, or the one of another change.
    pub fn paths(&self) -> impl Iterator<Item = &WsPath> {
        std::iter::once(self.path()).chain(if let Self::Rename { to, .. } = self { Some(to) } else { None })
    }

    /// Whether `path`, which is one of its own, holds something before it and after it.
    pub fn presence(&self, path: &WsPath) -> (bool, bool) {
        match self {
            Self::Create { .. } | Self::Link { .. } => (false, true),
            Self::Remove { .. } => (true, false),
            Self::Rename { from, exchanged: None, .. } => (path == from, path != from),
            Self::Rename { .. } | Self::Edit { .. } => (true, true),
        }
    }

    pub fn before(&self) -> Option<&Stamp> {
        match self {
            Self::Create { .. } => None,
            Self::Link { before, .. } | Self::Remove { before, .. } => Some(before),
            Self::Rename { before, .. } | Self::Edit { before, .. } => Some(before),
        }
    }

    pub fn extent(&self) -> Option<&Extent> {
        match self {
            Self::Edit { saved, .. } | Self::Remove { image: Some(Image { saved, .. }), .. } => saved.as_ref(),
            _ => None,
        }
    }

    pub fn take_extent(&mut self) -> Option<Extent> {
        self.saved_mut()?.take()
    }

    fn saved_mut(&mut self) -> Option<&mut Option<Extent>> {
        match self {
            Self::Edit { saved, .. } | Self::Remove { image: Some(Image { saved, .. }), .. } => Some(saved),
            _ => None,
        }
    }

    /// Whether a guard could have written this. `store` is the state directory's name.
    pub fn is_possible(&self, store: &std::ffi::OsStr) -> bool {
        let inside = |path: &WsPath| path.components().next().is_some_and(|first| first != store);
        let extent_fits = self.extent().is_none_or(|extent| {
            let file_size = self.before().filter(|before| before.kind == Kind::File).map(|before| before.size);
            file_size.is_some_and(|size| extent.offset.checked_add(extent.length).is_some_and(|end| end <= size))
        });
        extent_fits
            && self.before().is_none_or(|before| i64::try_from(before.size).is_ok())
            && match self {
                Self::Edit { path, .. } => path.is_root() || inside(path),
                Self::Create { path } | Self::Link { path, .. } => inside(path),
                Self::Remove { path, alias, .. } => inside(path) && alias.as_ref().is_none_or(inside),
                Self::Rename { from, to, .. } => {
                    inside(from) && inside(to) && !from.starts_with(to) && !to.starts_with(from)
                }
            }
    }
}

/// Whether `path` is named like one of git's objects or packs. The pre-image of such a file is always kept, even if
/// no checkpoint has seen it, because a commit that was made from outside may need it.
pub fn is_git_object(path: &WsPath) -> bool {
    let name = path.name().as_encoded_bytes();
    (name.starts_with(b"pack-") || (name.len() >= 38 && name.iter().all(u8::is_ascii_hexdigit)))
        && path.components().any(|name| name == "objects")
}

/// All of a removed file that its stamp does not say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub attributes: Attributes,
    /// A symlink's.
    pub target: Vec<u8>,
    /// A device's number.
    pub device: u64,
    /// A regular file's content, unless it is empty or earlier records since the checkpoint have all of it.
    pub saved: Option<Extent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    /// `None` if the guard's user namespace could not name the id.
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Time,
    /// Sorted by name.
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Saved bytes of a file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    pub storage: Storage,
    pub hash: u64,
}

impl Extent {
    pub fn inline(offset: u64, bytes: &[u8]) -> Self {
        Self { offset, length: bytes.len() as u64, storage: Storage::Inline, hash: xxhash_rust::xxh3::xxh3_64(bytes) }
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// In the record's own frame.
    Inline,
    /// Copied into the blob named after the record.
    Copied,
    /// As `Kept`, but the hash leaves the mtime out. Only format 1 wrote it.
    Shared,
    /// The blob is the old inode itself, or a reflink of it. Nothing was read, so the hash is of samples and its mtime.
    Kept,
    /// It was inline, and is now in the packs.
    Packed,
}

impl Storage {
    /// Whether it was saved as a blob. That may have moved to the packs since.
    pub fn is_blob(self) -> bool {
        !matches!(self, Self::Inline | Self::Packed)
    }
}

/// Enough of a file's state to tell whether anything has changed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub file: FileId,
    pub kind: Kind,
    pub mode: u32,
    pub links: u32,
    pub size: u64,
    pub mtime: Time,
    pub ctime: Time,
}

impl Stamp {
    /// Whether nothing happened between the two.
    ///
    /// A directory's times move with its content, so only its mode counts. ctime counts only for the same inode, so
    /// that a copied workspace keeps its history. It does not count where it moves for other reasons: for a file with
    /// other names, which come and go unrecorded, or one that must be made readable in order to be read.
    pub fn continues(&self, later: &Self) -> bool {
        let ctime_agrees = self.ctime == later.ctime
            || !self.is_same_inode(later)
            || self.links.max(later.links) > 1
            || self.mode & 0o400 == 0;
        (self.kind, self.mode) == (later.kind, later.mode)
            && (self.kind == Kind::Directory || ((self.size, self.mtime) == (later.size, later.mtime) && ctime_agrees))
    }

    /// A device's number can change from one boot to the next, so it does not count.
    pub fn is_same_inode(&self, other: &Self) -> bool {
        (self.file.ino, self.file.birth) == (other.file.ino, other.file.birth)
    }

    pub fn content_id(&self) -> ContentId {
        ContentId { file: self.file, size: self.size, mtime: self.mtime }
    }

    pub fn has_other_names(&self) -> bool {
        self.kind != Kind::Directory && self.links > 1
    }
}

impl From<&Stat> for Stamp {
    fn from(stat: &Stat) -> Self {
        let Stat { id, kind, mode, nlink, size, mtime, ctime, .. } = *stat;
        Self { file: id, kind, mode, links: nlink, size, mtime, ctime }
    }
}
