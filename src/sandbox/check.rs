//! Starts a verification command, confined as `run` confines its own.
//!
//! The guard has threads and cannot fork, so it starts this program again as a helper, which plays the front.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::OnceLock;

use nix::sys::signal::SigSet;
use rustix::process::{Resource, Rlimit, Signal, getppid, getrlimit, set_parent_process_death_signal, setrlimit};
use serde::{Deserialize, Serialize};

use super::{
    Confined, Ending, Job, NOT_STARTED, Openings, Plan, Proc, User, View, descriptors, namespaces, unconfined,
};
use crate::error::{Code, Context, Error, Result};

/// As the first argument, this makes the binary [`helper`] and not the command line.
pub const HELPER_ARG: &str = "--confined-check";

/// A check's output goes to a model, so it gets no variable with one of these in its name.
const SECRET_WORDS: [&str; 4] = ["KEY", "PASSWORD", "SECRET", "TOKEN"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    /// For `sh -c`.
    pub command: String,
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    /// The caller.
    pub user: User,
    pub writable: Openings,
    /// The guard's control socket.
    pub socket: PathBuf,
    /// Added to the guard's environment.
    pub env: Vec<(String, String)>,
    /// False only where [`available`] has failed, and the person was told so.
    pub confined: bool,
}

/// The helper's input.
#[derive(Serialize, Deserialize)]
enum Task {
    Probe,
    Check { check: Box<Check>, guard: u32, file_limit: Option<u64> },
}

impl Check {
    /// The child's `stdout` carries both output streams. Every process of the command descends from the child, and
    /// all end when it is killed, or when the thread that called this ends.
    pub fn spawn(&self) -> Result<Child> {
        let mut helper = Command::new("/proc/self/exe");
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names {
            let upper = name.to_string_lossy().to_uppercase();
            let is_roots = self.user.is_another() && upper.starts_with("XDG_");
            if is_roots || SECRET_WORDS.iter().any(|word| upper.contains(word)) {
                helper.env_remove(name);
            }
        }
        if self.user.is_another() {
            let (name, home) = self.user.account().unwrap_or_else(|| (self.user.uid.to_string(), "/tmp".into()));
            helper.env("HOME", home).env("USER", &name).env("LOGNAME", &name);
        }
        // The guard has raised its own, past what `select` can take.
        let file_limit = safe_workflow_fuse::original_file_limit().current;
        start(helper, &Task::Check { check: Box::new(self.clone()), guard: std::process::id(), file_limit })
    }

    fn run(self, guard: u32) -> Result<u8> {
        let mut job = Job {
            command: ["/bin/sh", "-c", &self.command].map(Into::into).into(),
            cwd: self.cwd,
            env: self.env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            user: self.user,
        };
        if !self.confined {
            job.env.extend(self.writable.env(&self.socket));
            end_with(guard)?;
            return unconfined::run(&job);
        }
        namespaces::isolate()?;
        let Self { workspace, user, writable, socket, .. } = self;
        let plan =
            Plan::new(&View { workspace: &workspace, user, openings: &writable, binds: Vec::new(), socket: &socket })?;
        job.env.extend(writable.env(&plan.socket));
        end_with(guard)?;
        match Confined::prepare(&plan, &job)?.run(None)? {
            Ending::Exited(status) => Ok(status),
            _ => Err(Error::new(Code::Cancelled, "the workspace was moved, so the check was ended", "Move it back.")),
        }
    }
}

fn start(mut helper: Command, task: &Task) -> Result<Child> {
    let task = serde_json::to_vec(task).cannot(|| "describe the check")?;
    helper.arg0("safe-workflow").arg(HELPER_ARG).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = helper.spawn().cannot(|| "start the check")?;
    // If the helper has died, its exit status says so.
    child.stdin.take().map(|mut input| input.write_all(&task));
    Ok(child)
}

/// Whether checks can be confined on this machine, and if not, why.
pub fn available() -> Result<()> {
    static ANSWER: OnceLock<Proc> = OnceLock::new();
    // A failure is not kept: it may pass, and must not leave every later check unconfined.
    if ANSWER.get().is_none() {
        ANSWER.set(probe()?).ok();
    }
    Ok(())
}

/// Seals a set of namespaces, with no command in them, to see whether that works.
pub fn probe() -> Result<Proc> {
    let output = start(Command::new("/proc/self/exe"), &Task::Probe)?.wait_with_output();
    let output = output.cannot(|| "try the namespaces")?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let message = format!("the process that tried the namespaces ended with {}", output.status);
        Err(Error::new(Code::Unsupported, message, "A seccomp filter may have killed it."))
    })
}

/// The process that [`Check::spawn`] and [`probe`] start.
pub fn helper() -> ExitCode {
    let status = serde_json::from_reader(std::io::stdin()).cannot(|| "read the check").and_then(perform);
    ExitCode::from(status.unwrap_or_else(|error| {
        writeln!(std::io::stdout(), "safe-workflow: {error}").ok();
        NOT_STARTED
    }))
}

fn perform(task: Task) -> Result<u8> {
    descriptors::silence(1)?;
    descriptors::close_inherited(false)?;
    // Away from the terminal of a guard in the foreground.
    rustix::process::setsid().cannot(|| "start a session")?;
    SigSet::empty().thread_set_mask().cannot(|| "unblock signals")?;
    match task {
        Task::Probe => {
            let job = Job { command: Vec::new(), cwd: "/".into(), env: Vec::new(), user: User::current() };
            let proc = namespaces::isolate().and_then(|_| Confined::prepare(&Plan::default(), &job));
            let proc = proc.and_then(|confined| Ok((confined.proc, confined.run(None)?).0));
            let answer = serde_json::to_string(&proc).cannot(|| "answer")?;
            writeln!(std::io::stdout(), "{answer}").cannot(|| "answer").map(|()| 0)
        }
        Task::Check { check, guard, file_limit } => {
            nix::unistd::dup2_stderr(std::io::stdout()).cannot(|| "join the output streams")?;
            if file_limit.is_some() {
                let limit = Rlimit { current: file_limit, ..getrlimit(Resource::Nofile) };
                setrlimit(Resource::Nofile, limit).cannot(|| "restore the limit on open files")?;
            }
            check.run(guard)
        }
    }
}

/// The kernel forgets this request whenever the process's credentials change, so it comes after all such changes.
fn end_with(guard: u32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).cannot(|| "follow the guard")?;
    if getppid().is_some_and(|parent| parent.as_raw_pid().cast_unsigned() == guard) {
        return Ok(());
    }
    Err(Error::new(Code::NoGuard, "the guard has ended", "Start it again."))
}
