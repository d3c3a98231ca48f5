//! A mount under a warden that writes down what it is asked, and does as the test says.
//!
//! Only child processes use the mount: a process that dies with a file open on a mount that it serves cannot exit.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Result;
use rustix::mount::MountPropagationFlags;
use safe_workflow_fs::*;
use safe_workflow_fuse::*;

#[derive(Default)]
pub struct Spy {
    log: Mutex<Vec<String>>,
    pub refusing: AtomicBool,
    /// An edit of a file named `slow` waits for this: inside the warden, or with `puts_off` as work for a retry.
    pub brake: Arc<Mutex<()>>,
    pub puts_off: AtomicBool,
    /// Opens of files named `ask`.
    pub waiters: Arc<Mutex<Vec<Waiter>>>,
    pub withdrawn: Arc<AtomicUsize>,
}

fn names(file: &Subject<'_>) -> String {
    let mut names: Vec<_> = file.names.iter().map(WsPath::to_string).collect();
    names.sort();
    format!("[{}]", names.join(" "))
}

impl Warden for Spy {
    fn visibility(&self, path: &WsPath) -> Visibility {
        match path.as_bytes() {
            b"hidden" => Visibility::Hidden,
            b"unlisted" => Visibility::Unlisted,
            _ => Visibility::Listed,
        }
    }

    fn open(&self, _: Caller, file: &Subject<'_>, _: Access) -> Admission {
        if file.names.iter().any(|path| path.name() == "ask") {
            let (waiters, withdrawn) = (Arc::clone(&self.waiters), Arc::clone(&self.withdrawn));
            return Admission::Deferred(Box::new(move |waiter| {
                waiters.lock().push(waiter);
                Box::new(move || _ = withdrawn.fetch_add(1, SeqCst))
            }));
        }
        let closed = self.refusing.load(SeqCst) && file.names.iter().any(|path| path.name() == "secret");
        if closed { Admission::Refused(Errno::PERM) } else { Admission::Granted }
    }

    fn mutate(&self, _: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<()> {
        self.log.lock().push(match mutation {
            Mutation::Create { path, kind, .. } => format!("create {path} {kind:?}"),
            Mutation::Link { file, to } => format!("link {} {to}", names(file)),
            Mutation::Remove { path, file } => {
                format!("remove {path} {}{}", names(file), if file.has_writer { " open" } else { "" })
            }
            Mutation::Rename { from, to, other, exchange, .. } => {
                let verb = if *exchange { "exchange" } else { "rename" };
                format!("{verb} {from} {to}{}", if other.is_some() { " taken" } else { "" })
            }
            Mutation::Edit { file, edit, .. } => format!("{edit:?} {}", names(file)),
        });
        if let Mutation::Edit { file, data, .. } = mutation
            && file.names.iter().any(|path| path.name() == "slow")
        {
            let brake = Arc::clone(&self.brake);
            if retry.is_repeat() {
                self.log.lock().push(format!("kept {:?}", retry.take::<Vec<u8>>()));
            } else if self.puts_off.load(SeqCst) {
                retry.keep(data.unwrap_or_default().to_vec());
                return Err(retry.after(move || drop(brake.lock())));
            }
            drop(brake.lock());
        }
        if self.refusing.load(SeqCst) { Err(Errno::PERM) } else { act().map(drop) }
    }

    fn sync(&self) -> Result<()> {
        self.log.lock().push("sync".into());
        Ok(())
    }

    fn declined(&self, _: Caller, path: &WsPath, _: &str) {
        self.log.lock().push(format!("declined {path}"));
    }
}

pub struct Rig {
    pub mount: Mount,
    pub spy: Arc<Spy>,
    pub real: PathBuf,
    pub at: PathBuf,
    _dir: tempfile::TempDir,
}

const PRELUDE: &str = "
import ctypes, errno, mmap, os, signal, sys
signal.alarm(60)
REAL, libc = sys.argv[1] + '/', ctypes.CDLL(None, use_errno=True)
os.chdir(sys.argv[2])
def pause():
    print(flush=True)
    sys.stdin.readline()
def fails(code, call, *args):
    try: call(*args)
    except OSError as error: assert error.errno == code, (call, args, error)
    else: assert False, (call, args)
def rename(a, b, flags):
    if libc.renameat2(-100, a, -100, b, flags): raise OSError(ctypes.get_errno(), 'rename')
";

impl Rig {
    /// `files` each hold their own name.
    pub fn new(files: &[&str]) -> Self {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).expect("the tests need root");
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let dir = tempfile::tempdir().unwrap();
        let base = dir.path().canonicalize().unwrap();
        let (real, at) = (base.join("real"), base.join("mount point"));
        [&real, &at].into_iter().try_for_each(std::fs::create_dir).unwrap();
        for file in files {
            std::fs::create_dir_all(real.join(file).parent().unwrap()).unwrap();
            std::fs::write(real.join(file), file).unwrap();
        }
        let spy = Arc::new(Spy::default());
        let options = Options { source: "a, source".into(), ..Options::default() };
        let mount = Mount::new(Arc::new(Root::new(&real).unwrap()), &at, spy.clone(), options).unwrap();
        Self { mount, spy, real, at, _dir: dir }
    }

    /// Starts Python in the mount.
    pub fn start(&self, script: &str) -> Script {
        let mut command = Command::new("python3");
        command.args(["-I", "-c", &format!("{PRELUDE}{script}")]).arg(&self.real).arg(&self.at);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Script { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        self.start(script).finish();
    }

    /// What the warden was asked to change since the last call.
    pub fn asked(&self) -> Vec<String> {
        std::mem::take(&mut self.spy.log.lock())
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.real.join(file)).unwrap()
    }
}

pub struct Script {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Script {
    /// Calls `work` while the script is in its next `pause()`.
    #[track_caller]
    pub fn at_pause(&mut self, work: impl FnOnce()) {
        assert_ne!(self.output.read_line(&mut String::new()).unwrap(), 0, "the script ended early");
        work();
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.child.wait().unwrap().success(), "the script failed");
    }
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}
