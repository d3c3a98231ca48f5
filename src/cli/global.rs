//! What every command shares: which workspace it means, and whether a person or a program reads its output.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use safe_workflow_fs::{Errno, WsPath};
use serde::Serialize;

use super::{output, questions};
use crate::api::{PathArgument, RunId};
use crate::control::Client;
use crate::control::protocol::Op;
use crate::error::{Code, Context, Error, Failure, Result};
use crate::settings::{self, Repository};
use crate::text;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Global {
    /// The workspace [default: the one that encloses the current directory, else its repository, else that directory]
    #[arg(short = 'C', global = true, display_order = 900, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    pub directory: Option<PathBuf>,
    /// Print results and errors as JSON
    #[arg(long, global = true, display_order = 901)]
    pub json: bool,
    /// Which of several runs side by side is meant
    #[arg(id = "for", long = "for", global = true, display_order = 902, value_name = "RUN")]
    pub run: Option<RunId>,
}

impl Global {
    /// The workspace's canonical path. It may lie under the mount of a guard that has died.
    pub fn workspace(&self) -> Result<PathBuf> {
        match &self.directory {
            Some(directory) => named(directory),
            None => Ok(enclosing(&current_directory()?)),
        }
    }

    /// Reads a path argument: from the current directory if that is in the workspace, else from the workspace's root.
    pub fn path(&self, workspace: &Path, typed: &Path) -> Result<WsPath> {
        let base = current_directory().ok().filter(|here| here.starts_with(workspace));
        let inside = |typed: &Path| WsPath::from_typed(typed, base.as_deref().unwrap_or(workspace), workspace);
        // An absolute path may name the workspace through a symlink.
        let through_link = || {
            let top = typed.ancestors().find(|top| top.canonicalize().is_ok_and(|real| real == workspace))?;
            inside(&workspace.join(typed.strip_prefix(top).ok()?))
        };
        inside(typed).or_else(through_link).ok_or_else(|| {
            let message = format!("{} is outside the workspace {}", typed.display(), workspace.display());
            Error::new(Code::InvalidArgument, message, "Name a path inside it.")
                .for_operator("Name a path inside it, or another workspace with -C DIR.")
        })
    }

    /// As [`Self::path`], for a request that also takes a path outside the workspace.
    pub fn place(&self, workspace: &Path, typed: &Path) -> Result<PathArgument> {
        let typed = settings::expand_tilde(typed);
        Ok(match self.path(workspace, &typed) {
            Ok(inside) => (&inside).into(),
            Err(_) => {
                let base = current_directory().ok().filter(|here| here.starts_with(workspace));
                let absolute = base.as_deref().unwrap_or(workspace).join(typed);
                PathArgument::Typed(absolute.to_string_lossy().into_owned())
            }
        })
    }

    /// It works with or without a running guard.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::connect_or_open(&self.workspace()?)?.for_run(self.run))
    }

    /// Makes one request, with or without a running guard. A question that it raises is announced.
    pub fn send<O: Op>(&self, op: &O) -> Result<O::Reply> {
        self.client()?.send_with(op, &mut questions::on_event)
    }

    /// Prints `result` as JSON if that was asked for, and otherwise leaves it to `for_people`.
    pub fn show<T: Serialize>(&self, result: &T, for_people: impl FnOnce(&T)) {
        if self.json { output::json(result) } else { for_people(result) }
    }

    /// Reports an error, and gives the exit status for it.
    pub fn fail(&self, error: &Error) -> ExitCode {
        if self.json {
            output::json(&Failure { error: output::for_reader(error) });
        } else {
            output::error(error);
        }
        ExitCode::from(if error.code == Code::Usage { 2 } else { 1 })
    }
}

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir()
        .cannot(|| "find the current directory")
        .map_err(|error| Error { hint: "It was removed, or its mount has ended. Run `cd \"$PWD\"`.".into(), ..error })
}

fn named(directory: &Path) -> Result<PathBuf> {
    let unusable = |fault: &str| {
        Error::new(
            Code::InvalidArgument,
            format!("{} {fault}", directory.display()),
            "Give -C the project's directory.",
        )
    };
    match directory.canonicalize().and_then(|real| Ok((real.metadata()?.is_dir(), real))) {
        Ok((true, real)) => Ok(real),
        Ok((false, _)) => Err(unusable("is not a directory")),
        Err(cause) => match Errno::from_io_error(&cause) {
            Some(Errno::NOENT | Errno::NOTDIR) => Err(unusable("does not exist")),
            Some(Errno::NOTCONN) if directory.is_absolute() => Ok(settings::resolved(directory)),
            Some(Errno::NOTCONN) => Ok(settings::resolved(&current_directory()?.join(directory))),
            _ => Err(cause).cannot(|| format!("open {}", directory.display())),
        },
    }
}

/// The workspace around `here`: the nearest directory with a state directory, a store or a settings file. But one with a running guard
/// wins over a nearer one, since its agent could have planted such a file. With none, it is the repository.
fn enclosing(here: &Path) -> PathBuf {
    let mounts = safe_workflow_fuse::mounts().unwrap_or_default();
    let socket = std::env::var_os("SAFE_WORKFLOW_SOCKET");
    let holding = mounts.iter().rfind(|mount| here.starts_with(&mount.at));
    if let Some(mount) =
        holding.or_else(|| mounts.iter().rfind(|mount| Some(mount.source.as_os_str()) == socket.as_deref()))
    {
        return mount.at.clone();
    }
    let markers = [settings::state_dir_name(), settings::WORKSPACE_FILE.to_owned()];
    let is_marked = |directory: &&Path| markers.iter().any(|name| directory.join(name).symlink_metadata().is_ok());
    // After `git clean` only the store knows its workspace.
    let cleaned = crate::store::workspaces(here.ancestors());
    let marked: Vec<_> =
        here.ancestors().filter(|directory| is_marked(directory) || cleaned.contains(directory)).collect();
    // The mount of a `run` is not in this process's table.
    let guarded = marked.iter().skip(1).find(|directory| Client::connect(directory).is_ok());
    // Many people keep their dotfiles in a repository, which is no project.
    let home = settings::home();
    let is_a_project = |dir: &Path| dir.parent().is_some() && !home.as_ref().is_some_and(|home| home.starts_with(dir));
    let repository = Repository::outermost(here).filter(|top| is_a_project(top));
    let nearest = marked.first().filter(|dir| is_a_project(dir) || repository.is_none());
    guarded.or(nearest).map(|dir| dir.to_path_buf()).or(repository).unwrap_or_else(|| here.to_owned())
}

/// How a command that is typed where this one was must begin, to mean `workspace`.
pub fn invocation(workspace: &Path) -> String {
    if Global::default().workspace().is_ok_and(|implied| implied == workspace) {
        return "safe-workflow".into();
    }
    format!("safe-workflow -C {}", text::line(&text::quoted(workspace)))
}
