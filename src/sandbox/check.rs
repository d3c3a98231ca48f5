//! Starts a verification command, confined as `run` confines its own.
//!
//! The guard has threads and cannot fork, so it starts this program again as a helper, which acts as the front.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::OnceLock;

use nix::sys::signal::SigSet;
use rustix::process::{Resource, Rlimit, Signal, getppid, getrlimit, set_parent_process_death_signal, setrlimit};
use serde::{Deserialize, Serialize};

use super::{
    CommandEnd, Confined, Invocation, Layout, NOT_STARTED, ProcMount, Sandbox, User, descriptors, namespaces,
    unconfined,
};
use crate::error::{Code, Context, Error, Result};

/// As the first argument, this makes the binary [`helper`] and not the command line.
pub const HELPER_ARG: &str = "--confined-check";

#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    /// For `sh -c`.
    pub command: String,
    pub cwd: PathBuf,
    pub sandbox: Sandbox,
    /// False only where [`available`] has failed, and the person was told so.
    pub confined: bool,
}

/// The helper's input.
#[derive(Serialize, Deserialize)]
enum HelperRequest {
    Probe,
    Check { check: Box<Check>, guard: u32, file_limit: Option<u64> },
}

impl Check {
    /// The child's `stdout` carries both output streams. Every process of the command descends from the child, and
    /// all end when it is killed, or when the thread that called this ends.
    ///
    /// `env` is that of its run. `on_start` is told the child's pid before that does anything.
    pub fn spawn(&self, env: &[(OsString, OsString)], on_start: &dyn Fn(u32)) -> Result<Child> {
        let (mut helper, user) = (Command::new("/proc/self/exe"), self.sandbox.user);
        helper.env_clear();
        for (name, value) in env {
            let names_roots_directory = user.is_another() && name.as_encoded_bytes().starts_with(b"XDG_");
            if !names_roots_directory && !self.sandbox.openings.withheld.contains(name) {
                helper.env(name, value);
            }
        }
        if user.is_another() {
            let (name, home) = user.account().unwrap_or_else(|| (user.uid.to_string(), "/tmp".into()));
            helper.env("HOME", home).env("USER", &name).env("LOGNAME", &name);
        }
        // The guard has raised its limit on open files beyond what `select` can take, so the check gets the original.
        let file_limit = safe_workflow_fuse::original_file_limit().current;
        let request = HelperRequest::Check { check: Box::new(self.clone()), guard: std::process::id(), file_limit };
        start(helper, &request, on_start)
    }

    /// Runs in the helper.
    fn run(self, guard: u32) -> Result<u8> {
        let Self { command, cwd, sandbox, confined } = self;
        let command = ["/bin/sh", "-c", &command].map(Into::into).into();
        let invocation = Invocation { command, cwd };
        if !confined {
            die_with(guard)?;
            return unconfined::run(&sandbox, &invocation);
        }
        namespaces::enter_mount_namespace()?;
        let confined = Confined::prepare(&sandbox, &invocation)?;
        die_with(guard)?;
        match confined.run(None)? {
            CommandEnd::Exited(status) => Ok(status),
            _ => Err(Error::new(Code::Cancelled, "the workspace was moved, so the check was ended", "Move it back.")),
        }
    }
}

fn start(mut helper: Command, request: &HelperRequest, on_start: &dyn Fn(u32)) -> Result<Child> {
    let request = serde_json::to_vec(request).cannot(|| "describe the check")?;
    helper.arg0("safe-workflow").arg(HELPER_ARG).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = helper.spawn().cannot(|| "start the check")?;
    on_start(child.id());
    // If the helper has died, its exit status says so.
    child.stdin.take().map(|mut input| input.write_all(&request));
    Ok(child)
}

/// Whether checks can be confined on this machine, and if not, why.
pub fn available() -> Result<()> {
    static ANSWER: OnceLock<ProcMount> = OnceLock::new();
    // A failure is not kept: it may pass, and must not leave every later check unconfined.
    if ANSWER.get().is_none() {
        ANSWER.set(probe()?).ok();
    }
    Ok(())
}

/// Seals a set of namespaces, with no command in them, to see whether that works.
pub fn probe() -> Result<ProcMount> {
    let output = start(Command::new("/proc/self/exe"), &HelperRequest::Probe, &drop)?.wait_with_output();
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

fn perform(request: HelperRequest) -> Result<u8> {
    descriptors::silence(1)?;
    descriptors::close_inherited(false)?;
    // A guard in the foreground has a terminal, which the check must not get.
    rustix::process::setsid().cannot(|| "start a session")?;
    SigSet::empty().thread_set_mask().cannot(|| "unblock signals")?;
    match request {
        HelperRequest::Probe => {
            let nothing = Invocation { command: Vec::new(), cwd: "/".into() };
            let proc = namespaces::enter_mount_namespace().and_then(|_| {
                let confined = Confined::seal(Layout::empty(User::current()), &nothing)?;
                let proc = confined.proc();
                confined.run(None).map(|_| proc)
            });
            let answer = serde_json::to_string(&proc).cannot(|| "answer")?;
            writeln!(std::io::stdout(), "{answer}").cannot(|| "answer").map(|()| 0)
        }
        HelperRequest::Check { check, guard, file_limit } => {
            nix::unistd::dup2_stderr(std::io::stdout()).cannot(|| "join the output streams")?;
            if file_limit.is_some() {
                let limit = Rlimit { current: file_limit, ..getrlimit(Resource::Nofile) };
                setrlimit(Resource::Nofile, limit).cannot(|| "restore the limit on open files")?;
            }
            check.run(guard)
        }
    }
}

/// Has the kernel kill this process when the guard ends. The kernel forgets that whenever the process's credentials
/// change, so this comes after all such changes.
fn die_with(guard: u32) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).cannot(|| "follow the guard")?;
    if getppid().is_some_and(|parent| parent.as_raw_pid().cast_unsigned() == guard) {
        return Ok(());
    }
    Err(Error::new(Code::NoGuard, "the guard has ended", "Start it again."))
}
