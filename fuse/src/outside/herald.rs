//! Telling programs that watch the mount about changes that did not come through it.
//!
//! No notice raises an inotify event; only a system call does. So one thread acts each change out on the mount, and the
//! filesystem answers it without doing anything. To be made or removed, a name gets a *phantom*: a node that the kernel may
//! not cache. Like the [visitor](super::visitor), the thread shares no descriptor with the rest.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatVfs, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use crate::Caller;
use crate::fs::lookup::{Attributes, Found};
use crate::fs::{Fs, Operation, attributes};
use crate::nodes::NodeId;

const PHANTOM: NodeId = NodeId(u64::MAX - 1);
/// A phantom directory in the root, which nobody can watch. A file that has lost its name is found again in there.
const BACKSTAGE: &str = ".safe-workflow-backstage";
/// The number of files that this filesystem, and no other, shows to the thread.
const SIGNATURE: u64 = u64::MAX - 1;
/// Further changes go untold while this many wait.
const MAX_WAITING: usize = 16 * 1024;
/// The longest that an `open` waits for an act. A busy machine can stall one for a good part of a second.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum News {
    Came {
        is_dir: bool,
    },
    Went {
        is_dir: bool,
    },
    Edited,
    /// For those who watch the file that had the name, and not its directory.
    Replaced(NodeId),
}

/// What the filesystem needs to know of the thread.
#[derive(Default)]
struct Stage {
    /// Its id. None of its requests is ever carried out: when the connection is cut, one can be served after its call has ended.
    actor: AtomicU32,
    /// `None` between acts.
    news: Mutex<Option<News>>,
    /// Counts up. Each phantom is another generation of one node.
    phantoms: AtomicU32,
    /// Whether this act has been given one.
    has_phantom: AtomicBool,
    /// The node whose attributes this act has been given.
    touched: Mutex<Option<NodeId>>,
    act_ended: Condvar,
}

/// Its thread ends when it is dropped.
pub(crate) struct Herald {
    stage: Arc<Stage>,
    soon: Sender<(WsPath, News)>,
}

impl Herald {
    pub fn new(mount_point: PathBuf) -> std::io::Result<Self> {
        let (soon, waiting) = crossbeam_channel::bounded(MAX_WAITING);
        let stage = Arc::<Stage>::default();
        let actor = Actor { stage: Arc::clone(&stage), mount_point };
        crate::sys::spawn_without_descriptors("fs-herald", move || actor.serve(&waiting))?;
        Ok(Self { stage, soon })
    }

    pub fn tell(&self, path: WsPath, news: News) {
        let _ = self.soon.try_send((path, news));
    }

    /// The kernel takes the size in the answer to a `utimensat` for the truth, however old it is by then. So a file is not opened
    /// while such an answer is on its way: it could be cut short under its reader.
    pub fn wait_for(&self, node: NodeId) {
        self.stage.act_ended.wait_while_for(&mut self.stage.touched.lock(), |touched| *touched == Some(node), PATIENCE);
    }

    /// What `caller` is acting out, if it is the herald's thread.
    pub fn act_of(&self, caller: Caller) -> Option<Act<'_>> {
        let is_actor = caller.pid != 0 && self.stage.actor.load(SeqCst) == caller.pid;
        // That news leaves lookups as they are.
        is_actor.then(|| Act { stage: &self.stage, news: self.stage.news.lock().unwrap_or(News::Edited), caller })
    }
}

struct Actor {
    stage: Arc<Stage>,
    mount_point: PathBuf,
}

impl Actor {
    fn serve(&self, waiting: &Receiver<(WsPath, News)>) {
        self.stage.actor.store(rustix::thread::gettid().as_raw_pid().cast_unsigned(), SeqCst);
        waiting.iter().for_each(|(path, news)| _ = self.act(&path, news));
    }

    fn act(&self, path: &WsPath, news: News) -> Result<()> {
        let parent = path.parent().filter(|_| !matches!(news, News::Replaced(_))).unwrap_or_default();
        let parent = self.mount_point.join(parent.as_path());
        let dir = rustix::fs::openat2(CWD, parent, OFlags::PATH, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        // After an unmount the path leads to the real directory, where nothing would be mere acting.
        if rustix::fs::fstatvfs(&dir)?.f_files != SIGNATURE {
            return Err(Errno::NODEV);
        }
        let name = path.name();
        let done = self.acting(news, || match news {
            News::Came { is_dir: true } => rustix::fs::mkdirat(&dir, name, Mode::RWXU),
            News::Came { .. } => rustix::fs::mknodat(&dir, name, FileType::RegularFile, Mode::RUSR, 0),
            News::Went { is_dir } => remove(&dir, name, is_dir),
            News::Edited => touch(&dir, name),
            News::Replaced(_) => {
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
                let backstage = rustix::fs::openat(&dir, BACKSTAGE, flags, Mode::empty())?;
                let is_dir = Stat::at(&backstage, name)?.is_dir();
                remove(&backstage, name, is_dir).or_else(|_| touch(&backstage, name))
            }
        });
        if news == News::Edited && done.is_ok() {
            return self.acting(news, || close_after_writing(&dir, name));
        }
        match news {
            // A directory that the kernel knew has just lost its name, until someone looks that up.
            News::Came { is_dir: true } => Stat::at(&dir, name).map(drop),
            News::Came { .. } => self.act(path, News::Edited),
            _ => done,
        }
    }

    fn acting<T>(&self, news: News, call: impl FnOnce() -> T) -> T {
        *self.stage.news.lock() = Some(news);
        self.stage.has_phantom.store(false, SeqCst);
        let result = call();
        *self.stage.news.lock() = None;
        *self.stage.touched.lock() = None;
        self.stage.act_ended.notify_all();
        result
    }
}

/// The kernel may know by now that the name is gone, and then asks again only on the way to making it.
fn remove(dir: &OwnedFd, name: &OsStr, is_dir: bool) -> Result<()> {
    let unlink = || rustix::fs::unlinkat(dir, name, if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() });
    (0..3).fold(unlink(), |done, _| match done {
        Err(Errno::NOENT) => rustix::fs::mkdirat(dir, name, Mode::RWXU).or(Ok(())).and_then(|()| unlink()),
        done => done,
    })
}

/// A new mtime alone raises the event of a write.
fn touch(dir: &OwnedFd, name: &OsStr) -> Result<()> {
    let [omit, now] = [rustix::fs::UTIME_OMIT, rustix::fs::UTIME_NOW].map(|tv_nsec| Timespec { tv_sec: 0, tv_nsec });
    rustix::fs::utimensat(
        dir,
        name,
        &Timestamps { last_access: omit, last_modification: now },
        AtFlags::SYMLINK_NOFOLLOW,
    )
}

/// Not for a program, which could not be started meanwhile.
fn close_after_writing(dir: &OwnedFd, name: &OsStr) -> Result<()> {
    let stat = Stat::at(dir, name)?;
    let open = || rustix::fs::openat(dir, name, OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty());
    (stat.kind == Kind::File && stat.mode & 0o111 == 0).then(open).transpose().map(drop)
}

/// The filesystem's side of it.
pub(crate) struct Act<'a> {
    stage: &'a Stage,
    news: News,
    caller: Caller,
}

impl Act<'_> {
    /// Lets the thread know that its request has come here.
    pub fn space(&self, fs: &Fs) -> Result<StatVfs> {
        Ok(StatVfs { f_files: SIGNATURE, ..rustix::fs::fstatvfs(fs.root())? })
    }

    /// `None` if the name is to be looked up as for anyone.
    pub fn lookup(&self, fs: &Fs, parent: NodeId) -> Option<Result<Found>> {
        match self.news {
            News::Came { .. } => Some(Err(Errno::NOENT)),
            News::Went { .. } => Some(self.phantom(fs)),
            News::Replaced(node) if parent == PHANTOM => Some(self.find_again(fs, node)),
            News::Replaced(_) => Some(self.phantom(fs)),
            News::Edited => None,
        }
    }

    fn find_again(&self, fs: &Fs, node: NodeId) -> Result<Found> {
        let attributes = Attributes { lifetime: Duration::ZERO, ..self.attributes(fs, node)? };
        // A directory has only one name, so one that is still in use would move here.
        let is_lost = !attributes.stat.is_dir() || fs.nodes().status(node).is_deleted;
        let generation =
            is_lost.then(|| fs.nodes().remember_again(node, attributes.stat.kind)).flatten().ok_or(Errno::NOENT)?;
        Ok(Found { node, generation, attributes, lifetime: Duration::ZERO })
    }

    pub fn phantom(&self, fs: &Fs) -> Result<Found> {
        let attributes = self.attributes(fs, PHANTOM)?;
        let generation = self.stage.phantoms.fetch_add(1, SeqCst);
        self.stage.has_phantom.store(true, SeqCst);
        Ok(Found { node: PHANTOM, generation, attributes, lifetime: Duration::ZERO })
    }

    /// Fails unless what goes is a phantom, or is gone: the kernel takes it for deleted.
    pub fn remove(&self, fs: &Fs) -> Result<()> {
        let may_go = match self.news {
            News::Replaced(node) => self.real_attributes(fs, node).is_err() && !fs.handles().is_open(node),
            _ => self.stage.has_phantom.load(SeqCst),
        };
        if may_go { Ok(()) } else { Err(Errno::BUSY) }
    }

    /// As [`Self::attributes`], for the answer to a `utimensat`. See [`Herald::wait_for`].
    pub fn touch(&self, fs: &Fs, node: NodeId) -> Result<Attributes> {
        *self.stage.touched.lock() = Some(node);
        self.attributes(fs, node).map(|shown| Attributes { lifetime: Duration::ZERO, ..shown })
    }

    pub fn attributes(&self, fs: &Fs, node: NodeId) -> Result<Attributes> {
        if node == PHANTOM {
            let is_dir =
                matches!(self.news, News::Came { is_dir: true } | News::Went { is_dir: true } | News::Replaced(_));
            return self.made_up(fs, node, if is_dir { Kind::Directory } else { Kind::File });
        }
        self.real_attributes(fs, node).or_else(|errno| {
            let is_gone = self.news == News::Replaced(node) && !fs.handles().is_open(node);
            fs.nodes().kind(node).filter(|_| is_gone).map_or(Err(errno), |kind| self.made_up(fs, node, kind))
        })
    }

    fn real_attributes(&self, fs: &Fs, node: NodeId) -> Result<Attributes> {
        attributes::attributes(fs, &Operation::new(self.caller), node)
    }

    fn made_up(&self, fs: &Fs, node: NodeId, kind: Kind) -> Result<Attributes> {
        let Caller { uid, gid, .. } = self.caller;
        let stat = Stat { kind, mode: 0o700, nlink: 1, size: 0, uid, gid, ..Stat::of(fs.root())? };
        Ok(Attributes { ino: node.0, stat, lifetime: Duration::ZERO })
    }
}
