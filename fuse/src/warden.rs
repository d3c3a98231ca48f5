//! What the filesystem asks before it acts.

use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use crate::Retry;

/// Makes a change. Where that creates or edits one file, it may give the attributes that it left the file with.
pub type Act<'a> = &'a mut dyn FnMut() -> Result<Option<Stat>>;

/// Decides what may happen, and sees it happen. It is called on request threads, so it never waits for a person and
/// never touches the mount.
pub trait Warden: Send + Sync + 'static {
    fn visibility(&self, path: &WsPath) -> Visibility;

    /// Asked at each `open` of an existing file, and as a read at each `readlink`. A truncating open is followed by
    /// its own [`Warden::mutate`].
    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission;

    /// The only way in which anything changes. Calls `act` once and returns its result, or refuses without calling it.
    /// No name of the files in `mutation` is moved or removed through the mount meanwhile. Slow work goes to `retry`.
    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<()>;

    /// A client's `fsync` is about to be answered.
    fn sync(&self) -> Result<()>;

    /// The filesystem itself refused to open `path`, because it could not serve it safely.
    fn declined(&self, caller: Caller, path: &WsPath, reason: &str);

    /// A name came or went from outside, in a directory that the kernel knows. A change through the mount can be taken for
    /// one. This is called on the watcher's thread.
    fn noticed(&self, _path: &WsPath, _is_dir: bool) {}

    /// Whether programs that watch the mount get events for what is done to `path` from outside.
    fn tells_watchers_of(&self, _path: &WsPath) -> bool {
        false
    }

    /// The entry that stands in for the real one at `path`. If it does not exist, the mount shows nothing there.
    fn shadow(&self, _path: &WsPath) -> Option<Shadow<'_>> {
        None
    }

    /// The shadow of a directory above `path` that brings its own content, and the way from that directory to `path`.
    fn shadow_above(&self, _path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        None
    }

    /// The names in `dir` that have a [`Warden::shadow`].
    fn shadowed_in(&self, _dir: &WsPath) -> Vec<OsString> {
        Vec::new()
    }
}

/// An entry of a directory of the warden's own.
#[derive(Clone, Copy, Debug)]
pub struct Shadow<'a> {
    pub dir: BorrowedFd<'a>,
    /// Its name there, in decimal.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Listed,
    /// Listed, but never cached by the kernel. So its shadow can come and go unannounced.
    Uncached,
    /// Found by name, never listed, and never cached by the kernel.
    Unlisted,
    Hidden,
}

/// Who sent a request. `pid` is a thread's id in the mounter's namespace, and 0 when the kernel writes a mapping back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub read: bool,
    /// Also set by `O_TRUNC`.
    pub write: bool,
}

/// An existing file or directory, as it is just before the operation.
#[derive(Debug)]
pub struct Subject<'a> {
    /// The names by which the kernel knows it. Fewer than `stat.nlink` if it has hard links that nobody looked up;
    /// none if it was unlinked or made with `O_TMPFILE`.
    pub names: &'a [WsPath],
    /// The real attributes.
    pub stat: Stat,
    /// The real file, in any access mode, perhaps only `O_PATH`.
    pub file: BorrowedFd<'a>,
    /// Whether a handle on the mount has it open for writing.
    pub has_writer: bool,
}

pub enum Admission {
    Granted,
    /// Only for a reader. It gets these bytes in place of the file's or the link's. One that goes by the file's size reads no
    /// more than that, and is misled by fewer.
    Substituted(Vec<u8>),
    Refused(Errno),
    /// The answer comes later. The filesystem calls this once, with no lock held, and frees the request thread.
    /// What it returns is called if the caller is interrupted first.
    Deferred(Deferral),
}

pub type Deferral = Box<dyn FnOnce(Waiter) -> Box<dyn FnOnce() + Send> + Send>;

/// Gives a deferred `open` its answer, from any thread and without blocking. Dropping it is a refusal.
pub type Waiter = Box<dyn FnOnce(Resume) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// It goes ahead unasked.
    Admit,
    /// It fails with `EPERM`.
    Refuse,
    /// The warden is asked once more, and must then answer at once.
    AskAgain,
}

#[derive(Debug)]
pub enum Mutation<'a> {
    /// Nothing is at `path`. `mode` is as asked for, before the umask. `rewrites` if the caller would have emptied a
    /// file that it found there.
    Create { path: &'a WsPath, kind: Kind, mode: u32, exclusive: bool, rewrites: bool },
    /// Nothing is at `to`.
    Link { file: Subject<'a>, to: &'a WsPath },
    /// `unlink` or `rmdir`.
    Remove { path: &'a WsPath, file: Subject<'a> },
    /// `other` is what is at `to`, never the same file as `file`. With `exchange` it is there, and moves to `from`.
    Rename { from: &'a WsPath, to: &'a WsPath, file: Subject<'a>, other: Option<Subject<'a>>, exchange: bool },
    /// A change in place. `data` is the bytes of a plain write.
    Edit { file: Subject<'a>, edit: Edit, data: Option<&'a [u8]> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// These bytes are overwritten, zeroed or allocated. The range may reach past the end.
    Write(Range<u64>),
    /// The length becomes this. Attributes may change with it.
    Truncate(u64),
    /// Mode, owner, times or extended attributes.
    Attributes,
}
