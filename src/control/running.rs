//! Starts and ends a guard and its runs: from the checks before it mounts to the summary after it has unmounted.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::{Mount, MountError, Options, Warden};

use super::door::Door;
use super::locate;
use super::protocol::{ErrorReply, Mode, Summary, Tag, Tagged};
use super::server::ControlServer;
use crate::error::{Code, Context, Error, Result};
use crate::gate::{OuterGit, Router, WithPlaceholders};
use crate::guard::runs::Purpose;
use crate::guard::{Run, RunStart, Workspace, freshness, lifecycle};
use crate::latch::Latch;
use crate::sandbox::{OwnFiles, User};
use crate::settings::Settings;

/// For another guard of this user to finish starting.
const START_PATIENCE: Duration = Duration::from_secs(5);

/// What one run is started with, beside its settings.
pub struct RunOptions {
    pub agent: Option<String>,
    /// What it is listed as. `None` for one that only shows the past.
    pub command: Option<String>,
    pub own_files: OwnFiles,
    pub env: Vec<(OsString, OsString)>,
    /// The process that starts its sandbox.
    pub front: Option<u32>,
}

pub struct StartOptions {
    pub mode: Mode,
    pub allow_other: bool,
    pub single_id: bool,
    /// The socket's directory, from [`runtime_dir`](super::runtime_dir). Ask for it before entering a user namespace.
    pub runtime_dir: PathBuf,
    pub first: RunOptions,
}

/// A guard that is mounted and listening. Dropping it ends it.
pub struct Running {
    workspace: Arc<Workspace>,
    /// Oldest first. The guard ends with the last.
    runs: Vec<Arc<Run>>,
    mode: Mode,
    options: Options,
    socket: PathBuf,
    stopper: Stopper,
    server: Option<ControlServer>,
    door: Option<Door>,
    /// Over the workspace, and over a git directory outside it.
    mounts: Vec<Served>,
}

struct Served {
    at: PathBuf,
    mount: Mount,
    router: Arc<Router>,
    placeholders: Arc<WithPlaceholders>,
}

impl RunOptions {
    /// For a run that this process starts.
    pub fn here(agent: Option<String>, command: Option<String>, own_files: OwnFiles) -> Self {
        Self { agent, command, own_files, env: std::env::vars_os().collect(), front: Some(std::process::id()) }
    }

    fn purpose(&self) -> Purpose {
        if self.command.is_some() { Purpose::Work } else { Purpose::Past }
    }
}

/// Asks the guard to end, from any thread. So does the op `stop`, or an unmount from outside.
#[derive(Clone)]
pub struct Stopper(Arc<Latch>);

impl Stopper {
    pub fn stop(&self) {
        self.0.set();
    }

    pub fn wait(&self) {
        self.0.wait();
    }
}

/// Refuses a second guard on, inside or around `workspace`, and clears what a dead one left. [`Running::start`] does
/// this too; call it first where the mount table is about to change, as before entering a namespace. One that `may_join`
/// is not refused for a guard that `run` started on this very workspace.
pub fn prepare(workspace: &Path, may_join: bool) -> Result<()> {
    let is_related = |other: &Path| other.starts_with(workspace) || workspace.starts_with(other);
    let mounts = || safe_workflow_fuse::mounts().cannot(|| "read the mount table");
    for mount in mounts()?.iter().filter(|mount| is_related(&mount.at)) {
        clear_dead_mount(&mount.at)?;
    }
    // A guard under `run` is in no mount table that can be read from here, and one that is stopped does not answer.
    let above = workspace.ancestors().find(|dir| !matches!(locate::connect(dir), Ok(None))).map(Path::to_owned);
    let mounted = mounts()?.into_iter().map(|mount| mount.at);
    let others = above.into_iter().chain(mounted).chain(std::iter::once_with(locate::guarded_workspaces).flatten());
    let may_join = may_join && safe_workflow_fuse::mounted_at(workspace).is_none();
    let Some(other) = others.into_iter().find(|other| is_related(other) && !(may_join && other == workspace)) else {
        return Ok(());
    };
    let (here, there) = (workspace.display(), other.display());
    let message = match other == workspace {
        true => format!("{here} is guarded already"),
        false if workspace.starts_with(&other) => format!("{here} is inside {there}, which is guarded already"),
        false => format!("{here} holds {there}, which is guarded already"),
    };
    let message = format!("{message}, and two guards would undo each other's work");
    let fix = "Use that guard, or end it first: `safe-workflow unmount` there, or end the command that it runs.";
    Err(Error::new(Code::AlreadyGuarded, message, "Work under the guard that is running.").for_operator(fix))
}

pub(super) fn clear_dead_mount(at: &Path) -> Result<()> {
    safe_workflow_fuse::clear_dead(at).map(drop).map_err(Error::from)
}

impl From<MountError> for Error {
    fn from(cause: MountError) -> Self {
        Self::new(Code::Unsupported, cause.to_string(), cause.fix())
    }
}

/// Has this user's guards start one at a time, so that each sees those before it. It is no reason not to start.
pub fn take_turn(runtime_dir: &Path) -> Option<File> {
    let (dir, deadline) = (File::open(runtime_dir).ok()?, Instant::now() + START_PATIENCE);
    while dir.try_lock().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Some(dir)
}

impl Running {
    /// Returns once the guard serves. Call it in [turn](take_turn).
    pub fn start(settings: Settings, options: StartOptions) -> Result<(Self, Arc<Run>)> {
        let StartOptions { mode, allow_other, single_id, runtime_dir, first } = options;
        prepare(&settings.workspace, false)?;
        let socket = runtime_dir.join(locate::socket_name(&settings.workspace));
        let options = Options { source: socket.to_string_lossy().into_owned(), allow_other, single_id, is_view: false };
        let (stopper, run) = (Stopper(Arc::new(Latch::new()?)), lifecycle::open(settings, first.purpose())?);
        let (workspace, runs, mounts) = (Arc::clone(run.workspace()), vec![Arc::clone(&run)], Vec::new());
        let mut running = Self { workspace, runs, mode, options, socket, stopper, server: None, door: None, mounts };
        let approvals = Arc::clone(running.workspace.approvals());
        spawn("questions", move || approvals.keep_time())?;
        running.serve(&run, first)?;
        let Self { workspace, socket, stopper, .. } = &running;
        running.server = Some(ControlServer::start(socket, allow_other, Arc::clone(workspace), stopper.clone())?);
        // While it is still this guard's turn, so that the next run finds it.
        running.door = (mode == Mode::Run).then(|| Door::new(&running.socket)).transpose()?;
        Ok((running, run))
    }

    /// `admit` gets each process that wants to [join](Self::join), and its pid.
    pub fn open_door(&self, admit: impl Fn(UnixStream, u32) + Send + 'static) -> Result<()> {
        self.door.as_ref().map_or(Ok(()), |door| door.open(Arc::clone(&self.workspace), admit))
    }

    /// Starts a further run.
    pub fn join(&mut self, settings: Settings, options: RunOptions) -> Result<Arc<Run>> {
        let (store, runs) = (self.workspace.store(), self.workspace.runs());
        let is_elsewhere = settings.store_dir.as_ref().is_some_and(|dir| dir != store.path());
        if is_elsewhere || settings.state_dir_name != store.state_dir_name() {
            let message = format!("another run is using the history in {}", store.path().display());
            return Err(Error::new(
                Code::AlreadyGuarded,
                message,
                "Leave out --store-dir and stateDirName, or let that run end.",
            ));
        }
        let run = Arc::new(runs.admitting(|| Run::new(&self.workspace, settings, options.purpose()))?);
        runs.roster().share();
        self.runs.push(Arc::clone(&run));
        self.serve(&run, options).inspect_err(|_| drop(self.finish(&run, None))).map(|()| run)
    }

    fn serve(&mut self, run: &Arc<Run>, options: RunOptions) -> Result<()> {
        let RunOptions { agent, command, own_files, env, front } = options;
        let (mode, socket, single_id, habits) =
            (self.mode, self.socket.clone(), self.options.single_id, own_files.habits);
        run.begin(RunStart { mode, agent, socket, single_id, own_files, env }, command.as_deref())?;
        freshness::refresh(run);
        let (gate, workspace) = (Arc::clone(run.gate()), Arc::clone(&self.workspace));
        spawn("survey", move || gate.prepare())?;
        front.filter(|_| mode == Mode::Run).inspect(|front| workspace.runs().roster().enter(*front, run.key()));
        if let Some(git) = OuterGit::of(run.gate())?.filter(|_| mode == Mode::Run).map(Arc::new) {
            self.route(run, git.clone(), git.place(), WsPath::root().join(".git"))?;
        }
        self.route(run, run.gate().clone(), (workspace.root().clone(), workspace.path().into()), WsPath::root())?;
        self.mounts.iter().try_for_each(|served| served.placeholders.expect(habits, workspace.store()))?;
        (mode == Mode::Run).then(|| workspace.views().mount(run, User::current())).transpose()?;
        workspace.runs().add(run);
        Ok(())
    }

    /// Has `warden` judge what `run` does in `root`, which stands for `top` in the workspace and is mounted `at`.
    fn route(
        &mut self,
        run: &Run,
        warden: Arc<dyn Warden>,
        (root, at): (Arc<Root>, PathBuf),
        top: WsPath,
    ) -> Result<()> {
        if let Some(served) = self.mounts.iter().find(|served| served.at == at) {
            served.router.add(run.key(), warden);
            return Ok(());
        }
        let (workspace, is_workspace) = (&self.workspace, top.is_root());
        let router = Arc::new(Router::new(Arc::clone(workspace.runs().roster()), run.key(), warden));
        let placeholders = Arc::new(WithPlaceholders::new(router.clone(), root.clone(), top, workspace.store())?);
        let mount = Mount::new(root, &at, placeholders.clone(), self.options.clone())?;
        if is_workspace {
            workspace.set_mounted(mount.caches());
            let stopper = self.stopper.clone();
            mount.on_end(move || stopper.stop()).cannot(|| "start a thread")?;
        }
        self.mounts.push(Served { at, mount, router, placeholders });
        Ok(())
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub fn has_runs(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Ends a run's checks and questions. After the last it unmounts, and frees the store. `status` is that of its command.
    pub fn finish(&mut self, run: &Run, status: Option<u8>) -> Summary {
        self.runs.retain(|other| other.key() != run.key());
        run.interrupt();
        if !self.has_runs() {
            return self.end(run, status);
        }
        self.server.iter().for_each(|server| server.hang_up(Some(run.key())));
        self.workspace.flush_mappings();
        self.mounts.iter().for_each(|served| served.router.remove(run.key()));
        self.workspace.views().remove(run);
        self.workspace.runs().roster().strike(|_, other| other == run.key());
        lifecycle::finish(run, status, false)
    }

    fn end(&mut self, run: &Run, status: Option<u8>) -> Summary {
        self.workspace.interrupt();
        let stop_senders = self.server.take().map(|mut server| server.close()).unwrap_or_default();
        self.workspace.views().unmount();
        let faults: Vec<_> = self.mounts.drain(..).rev().filter_map(|served| served.mount.unmount().err()).collect();
        let fault = faults.into_iter().next().map(Error::from);
        let mut summary = lifecycle::finish(run, status, true);
        // Whoever has come to it meanwhile waits for this process to end, and then starts a guard of their own.
        self.door = None;
        summary.warnings.extend(fault.as_ref().map(|fault| format!("{}. {}", fault.message, fault.hint)));
        let tag = Tag::Op("stop");
        stop_senders.iter().for_each(|wire| match fault.clone() {
            None => wire.send(&Tagged { tag, body: &summary }),
            Some(error) => wire.send(&Tagged { tag, body: ErrorReply { error } }),
        });
        summary
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for run in self.runs.clone() {
            self.finish(&run, None);
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot(|| "start a thread")
}
