//! A workspace and a home that exist for one test, and the commands that run on them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::{UnmountFlags, unmount};
use rustix::process::Signal;
use serde_json::Value;

use super::{BINARY, Output, Process, Run, Tree, Who, eventually, machine, tools};

pub struct Scratch {
    /// Holds the three below, and whatever else the test makes. It is in no temporary directory, so under `run` it is
    /// read-only.
    pub base: PathBuf,
    /// The workspace, where a guard mounts.
    pub ws: PathBuf,
    /// The same directory, never covered by [`Scratch::mount`]: what is done here is done "from outside".
    pub real: PathBuf,
    pub home: PathBuf,
    /// Owns the files and runs the commands.
    pub who: Who,
}

impl Scratch {
    pub fn new() -> Self {
        Self::of(Who::Root)
    }

    pub fn of(who: Who) -> Self {
        machine::isolate();
        let base = tempfile::Builder::new().prefix("safe-workflow-test-").tempdir_in("/srv").unwrap().keep();
        fs::set_permissions(&base, Permissions::from_mode(0o755)).unwrap();
        let scratch = Self { ws: base.join("ws"), real: base.join("real"), home: base.join("home"), base, who };
        scratch.give(&scratch.base);
        for dir in [&scratch.ws, &scratch.real, &scratch.home] {
            scratch.mkdir(dir);
        }
        machine::bind(&scratch.ws, &scratch.real);
        scratch
    }

    /// Writes a file from outside, with its parents. `path` is absolute, or relative to the workspace.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.real.join(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.give(&path);
        self
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.real.join(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            self.give(&path);
        }
        path
    }

    fn give(&self, path: &Path) {
        chown(path, Some(self.who.id()), Some(self.who.id())).unwrap();
    }

    /// Reads a file from outside.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.real.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.real.join(path).symlink_metadata().is_ok()
    }

    /// The workspace's store, as its state directory names it.
    #[track_caller]
    pub fn store(&self) -> PathBuf {
        self.read(".dsh-safe-workflow/location").trim_end().into()
    }

    /// The real directory as it is now, less the state directory.
    pub fn tree(&self) -> Tree {
        Tree::of(&self.real)
    }

    /// The lines of the audit log that have reached the disk.
    pub fn audit(&self) -> Vec<Value> {
        let log = self.read(".dsh-safe-workflow/audit.jsonl");
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn audit_of(&self, kind: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|line| line["kind"] == kind).collect()
    }

    /// A command in the workspace, with a clean environment that has `safe-workflow` on its `PATH`. See [`Run`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(self.who, program)
    }

    pub fn command_as(&self, who: Who, program: impl AsRef<OsStr>) -> Command {
        let mut path = vec![Path::new(BINARY).parent().unwrap().to_owned(), tools().join("bin")];
        path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
        let mut command = Command::new(program);
        command.current_dir(&self.ws).uid(who.id()).gid(who.id()).env_clear();
        command.env("PATH", std::env::join_paths(path).unwrap()).env("HOME", &self.home).env("TEST_TOOLS", tools());
        command.envs([("USER", who.name()), ("SHELL", "/bin/sh"), ("LANG", "C.UTF-8"), ("TZ", "UTC")]);
        command.env("RUSTUP_HOME", machine::dir_from_env("RUSTUP_HOME", ".rustup"));
        command.envs(std::env::var_os("RUSTUP_TOOLCHAIN").map(|toolchain| ("RUSTUP_TOOLCHAIN", toolchain)));
        command.envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"].map(|key| (key, "test")));
        command.envs(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"].map(|key| (key, "test@example.invalid")));
        command
    }

    /// `safe-workflow ARGS`, not yet started.
    pub fn binary(&self, args: &[&str]) -> Command {
        let mut command = self.command(BINARY);
        command.args(args);
        command
    }

    /// Runs `safe-workflow ARGS` as the operator.
    #[track_caller]
    pub fn sw(&self, args: &[&str]) -> Output {
        self.binary(args).run()
    }

    /// One `safe_workflow` call as the agent: its result, or `{"error": …}`.
    #[track_caller]
    pub fn call(&self, request: Value) -> Value {
        let output = self.binary(&["call", "-"]).run_with_input(request.to_string());
        let result = output.json();
        output.exits(result.get("error").is_some().into());
        result
    }

    /// Runs a bash script in the workspace: through the mount, if there is one.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Output {
        self.command("bash").args(["-c", script]).run()
    }

    /// Runs a bash script in the real directory.
    #[track_caller]
    pub fn outside(&self, script: &str) -> Output {
        self.command("bash").args(["-c", script]).current_dir(&self.real).run()
    }

    /// `safe-workflow run FLAGS -- bash -c SCRIPT`, not yet started.
    pub fn confined(&self, flags: &[&str], script: &str) -> Command {
        self.binary(&[&["run"], flags, &["--", "bash", "-c", script]].concat())
    }

    #[track_caller]
    pub fn run(&self, flags: &[&str], script: &str) -> Output {
        self.confined(flags, script).run()
    }

    /// Starts `mount --foreground FLAGS` and waits until it serves. A dead mount may still be there.
    #[track_caller]
    pub fn mount(&self, flags: &[&str]) -> Guard {
        let mut command = self.binary(&["mount", "--foreground", "-C", self.ws.to_str().unwrap()]);
        let mut process = command.args(flags).current_dir(&self.base).start();
        process.wait_for("Guarding ");
        Guard { process }
    }

    /// Whether a guard's mount, live or dead, is on the workspace.
    pub fn is_mounted(&self) -> bool {
        machine::mount_points().iter().any(|(at, kind)| *at == self.ws && kind == "fuse.safe-workflow")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Forcing cuts the connection, which ends a guard that was left in the background.
        for (at, kind) in machine::mount_points().iter().rev().filter(|(at, _)| at.starts_with(&self.base)) {
            let force = if kind.starts_with("fuse") { UnmountFlags::FORCE } else { UnmountFlags::empty() };
            unmount(at, UnmountFlags::DETACH | force).ok();
        }
        // Such a guard may still be closing its store.
        for _ in 0..50 {
            if fs::remove_dir_all(&self.base).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
}

/// A guard under `mount --foreground`. Dropping it kills it.
pub struct Guard {
    pub process: Process,
}

impl Guard {
    /// Ends it in good order, which unmounts.
    #[track_caller]
    pub fn stop(mut self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.wait().ok()
    }

    /// `SIGKILL`. The dead mount stays until the next [`Scratch::mount`] or `unmount`.
    #[track_caller]
    pub fn kill(mut self) {
        self.process.signal(Signal::KILL);
        eventually("the guard is dead", || !self.process.is_running());
    }
}
