//! Starts and ends a guard: from the checks before it mounts to the summary after it has unmounted.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::{Mount, MountError, Options, Warden};

use super::locate;
use super::protocol::{Banner, ErrorReply, Mode, Question, Summary, Tag, Tagged};
use super::server::ControlServer;
use crate::error::{Code, Context, Error, Result};
use crate::gate::{OuterGit, WithPlaceholders};
use crate::guard::{Run, freshness, lifecycle, views};
use crate::latch::Latch;
use crate::sandbox::{OwnFiles, User};
use crate::settings::Settings;
use crate::text::{self, shorten};

/// For another guard of this user to finish starting.
const START_PATIENCE: Duration = Duration::from_secs(5);
/// A terminal is told of this many questions in a burst, and then that there are more.
const ANNOUNCED_BURST: usize = 5;
const BURST_GAP: Duration = Duration::from_secs(2);

pub struct StartOptions {
    pub mode: Mode,
    pub agent: Option<String>,
    /// What the run is listed as. `None` for a guard that only shows the past.
    pub command: Option<String>,
    pub allow_other: bool,
    pub single_id: bool,
    pub own_files: OwnFiles,
    /// The socket's directory, from [`runtime_dir`](super::runtime_dir). Ask for it before entering a user namespace.
    pub runtime_dir: PathBuf,
}

/// A guard that is mounted and listening. Dropping it ends it.
pub struct Running {
    run: Arc<Run>,
    socket: PathBuf,
    stopper: Stopper,
    server: Option<ControlServer>,
    mount: Option<Mount>,
    /// Over a git directory outside the workspace.
    git_mount: Option<Mount>,
    has_ended: bool,
}

/// Makes [`Running::wait`] return, from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<Latch>);

impl Stopper {
    pub fn stop(&self) {
        self.0.set();
    }
}

/// Refuses a second guard on, inside or around `workspace`, and clears what a dead one left. [`Running::start`] does
/// this too; call it first where the mount table is about to change, as before entering a namespace.
pub fn prepare(workspace: &Path) -> Result<()> {
    let is_related = |other: &Path| other.starts_with(workspace) || workspace.starts_with(other);
    let mounts = || safe_workflow_fuse::mounts().cannot(|| "read the mount table");
    for mount in mounts()?.iter().filter(|mount| is_related(&mount.at)) {
        clear_dead_mount(&mount.at)?;
    }
    // A guard under `run` is in no mount table that can be read from here, and one that is stopped does not answer.
    let above = workspace.ancestors().find(|dir| !matches!(locate::connect(dir), Ok(None))).map(Path::to_owned);
    let mounted = mounts()?.into_iter().map(|mount| mount.at);
    let others = above.into_iter().chain(mounted).chain(std::iter::once_with(locate::guarded_workspaces).flatten());
    let Some(other) = others.into_iter().find(|other| is_related(other)) else { return Ok(()) };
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
fn take_turn(runtime_dir: &Path) -> Option<File> {
    let (dir, deadline) = (File::open(runtime_dir).ok()?, Instant::now() + START_PATIENCE);
    while dir.try_lock().is_err() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    Some(dir)
}

impl Running {
    /// Returns once the guard serves.
    pub fn start(workspace: &Path, settings: Settings, options: StartOptions) -> Result<Self> {
        let StartOptions { mode, agent, command, allow_other, single_id, own_files, runtime_dir } = options;
        let _turn = take_turn(&runtime_dir);
        prepare(workspace)?;
        let socket = runtime_dir.join(locate::socket_name(workspace));
        let stopper = Stopper(Arc::new(Latch::new()?));
        let run = lifecycle::open(settings)?;
        let mut running = Self { run, socket, stopper, server: None, mount: None, git_mount: None, has_ended: false };
        let Self { run, socket, stopper, .. } = &running;

        let habits = own_files.habits;
        run.begin(mode, (agent, command), socket.clone(), single_id, own_files)?;
        freshness::refresh(run);
        let approvals = Arc::clone(run.workspace().approvals());
        std::thread::Builder::new()
            .name("questions".into())
            .spawn(move || approvals.keep_time())
            .cannot(|| "start a thread")?;
        let gate = Arc::clone(run.gate());
        std::thread::Builder::new().name("survey".into()).spawn(move || gate.prepare()).cannot(|| "start a thread")?;
        let options = Options { source: socket.to_string_lossy().into_owned(), allow_other, single_id, is_view: false };
        let mount = |warden: Arc<dyn Warden>, (root, at): (Arc<Root>, PathBuf), top: WsPath| {
            let warden = WithPlaceholders::new(warden, root.clone(), top, run.workspace().store(), habits)?;
            Result::<_>::Ok(Mount::new(root, &at, Arc::new(warden), options.clone())?)
        };
        let git = OuterGit::of(run.gate())?.filter(|_| mode == Mode::Run).map(Arc::new);
        let git_mount = git.map(|git| mount(git.clone(), git.place(), WsPath::root().join(".git"))).transpose()?;
        let mount = mount(run.gate().clone(), (run.workspace().root().clone(), workspace.into()), WsPath::root())?;
        run.workspace().set_mounted(mount.caches());
        (mode == Mode::Run).then(|| run.views().mount(run, User::current())).transpose()?;
        let on_end = stopper.clone();
        mount.on_end(move || on_end.stop()).cannot(|| "start a thread")?;
        let server = ControlServer::start(socket, allow_other, Arc::clone(run), stopper.clone())?;
        (running.server, running.mount, running.git_mount) = (Some(server), Some(mount), git_mount);
        Ok(running)
    }

    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn banner(&self) -> Banner {
        views::banner(&self.run)
    }

    /// `print` gets one escaped line, with no line break, for each question that no subscriber shows. It has a thread of
    /// its own, so a terminal that is stopped holds up nothing.
    pub fn on_unseen_question(&self, print: impl Fn(&str) + Send + Sync + 'static) {
        let questions = self.run.workspace().approvals().unseen_questions();
        let command = format!("safe-workflow -C {}", text::quoted(self.run.workspace().path()));
        let announce = move || {
            let (mut burst, mut latest) = (0, Instant::now());
            for Question { id, summary, .. } in questions {
                (burst, latest) = (if latest.elapsed() < BURST_GAP { burst + 1 } else { 1 }, Instant::now());
                let line = match burst.cmp(&(ANNOUNCED_BURST + 1)) {
                    std::cmp::Ordering::Less => format!(
                        "question {id} waits: {}. Answer in another terminal: `{command} watch`, or `approve {id}` or `deny {id}`",
                        shorten(summary.trim_end_matches('.'), 160)
                    ),
                    std::cmp::Ordering::Equal => format!("more questions wait. `{command} pending` lists them"),
                    std::cmp::Ordering::Greater => continue,
                };
                print(&text::line(&line));
            }
        };
        std::thread::Builder::new().name("announcer".into()).spawn(announce).ok();
    }

    /// Returns after [`Stopper::stop`], the op `stop`, or an unmount from outside.
    pub fn wait(&self) {
        self.stopper.0.wait();
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Ends checks and questions, unmounts, and frees the store. `status` is that of the run's command.
    pub fn finish(mut self, status: Option<u8>) -> Summary {
        self.end(status)
    }

    fn end(&mut self, status: Option<u8>) -> Summary {
        self.has_ended = true;
        self.run.workspace().interrupt();
        let stop_senders = self.server.take().map(|mut server| server.close()).unwrap_or_default();
        self.run.views().unmount();
        let fault = self.mount.take().and_then(|mount| mount.unmount().err()).map(Error::from);
        self.git_mount = None;
        let mut summary = lifecycle::finish(&self.run, status);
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
        if !self.has_ended {
            self.end(None);
        }
    }
}
