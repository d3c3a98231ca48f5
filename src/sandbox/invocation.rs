//! The last step, with or without namespaces: a forked process becomes the command.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::{Layout, NOT_STARTED};
use crate::error::Context;
use crate::text;

pub struct Invocation {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// It is entered after sealing, since a directory that was entered before would lead around the seal.
    pub cwd: PathBuf,
}

impl Invocation {
    /// Returns only if the command cannot start. It then says why, and gives the status that a shell would.
    pub(super) fn exec(&self, layout: &Layout) -> u8 {
        let complain = |message: &str, status| {
            writeln!(std::io::stderr(), "safe-workflow: {}", text::line(message)).ok();
            status
        };
        let enter = || std::env::set_current_dir(&self.cwd).cannot(|| format!("enter {}", self.cwd.display()));
        if let Err(error) = layout.user.assume().and_then(|()| enter()) {
            return complain(&error.message, NOT_STARTED);
        }
        let Some((program, arguments)) = self.command.split_first() else { return 0 };
        let mut command = Command::new(program);
        for variable in &layout.unset {
            command.env_remove(variable);
        }
        match command.args(arguments).envs(layout.env.iter().cloned()).exec() {
            cause if cause.kind() == ErrorKind::NotFound => {
                complain(&format!("{}: command not found", program.display()), 127)
            }
            cause => complain(&format!("cannot run {}: {cause}", program.display()), 126),
        }
    }
}
