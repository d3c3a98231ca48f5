//! `allow` and `trust`: the two ways in which a person opens something for more than one question.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::Global;
use super::output::{self, say};
use crate::api::{Allow, AllowReply, Lift, Opening, Role};
use crate::control::Client;
use crate::control::protocol::Hello;
use crate::error::{Code, Error, Result};
use crate::settings::{Personal, WORKSPACE_FILE};
use crate::text::{self, quoted};

#[derive(Debug, clap::Subcommand)]
pub enum AllowCommand {
    /// Lift the latest refusal, in the narrowest way
    ///
    /// With paths, it lifts the refusals at and below them, but opens no secret in a directory unless you name it. It says what it has opened, which lasts until the run ends.
    /// The agent then has to try again.
    #[command(after_long_help = "Examples:
  safe-workflow allow
  safe-workflow allow --remember docs/notes.md ~/.npmrc
  safe-workflow allow --private ~/.ipython")]
    Allow {
        /// In the workspace or outside it
        paths: Vec<PathBuf>,
        /// Keep it for this workspace's later runs; this needs no running guard
        #[arg(long)]
        remember: bool,
        /// Open nothing of yours: the agent gets its own in place of these tools' entries in the home directory
        #[arg(long, requires = "paths")]
        private: bool,
    },
    /// Show the workspace's .safe-workflow.toml, and let that content set every key
    ///
    /// The file arrives with a clone, so until then it can only narrow the rules, or add scratch and ask paths. Once
    /// it changes it is untrusted again.
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
    },
}

#[derive(Serialize)]
struct TrustReply {
    file: PathBuf,
    trusted: bool,
    content: Option<String>,
}

pub fn run(command: AllowCommand, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    match command {
        AllowCommand::Allow { paths, remember, private } => {
            let paths = paths.iter().map(|path| global.place(&workspace, path)).collect::<Result<_>>()?;
            global.show(&global.send(&Allow { paths, remember, private, lift: None })?, |reply| {
                say!("{}", outcome(reply));
                let speller = AllowSpeller::new(&workspace, !remember);
                for lift in &reply.left {
                    output::hint(format!("Still refused: {}{}", lift.path, speller.ending(Some(lift))));
                }
            });
        }
        AllowCommand::Trust { revoke } => trust(&workspace, revoke, global)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// On one line.
pub fn outcome(reply: &AllowReply) -> String {
    let whose = reply.run.map_or("for this run".into(), |run| format!("for {run}"));
    let whose = if reply.for_task { format!("{whose} and the open task") } else { whose };
    let lasts = reply.remembered_in.as_ref().map_or(whose, |file| format!("and kept it in {file}"));
    let sentence = format!("Allowed {} {lasts}: {}", reply.opened.join("; "), reply.flags.join(" "));
    text::line(&sentence).into_owned()
}

fn trust(workspace: &Path, revoke: bool, global: &Global) -> Result<()> {
    let role = Client::connect(workspace).and_then(|mut guard| guard.send(&Hello {})).map(|hello| hello.role);
    if output::is_inside_run() || role.is_ok_and(|role| role != Role::Operator) {
        return Err(Error::new(Code::Denied, "only the operator can trust a settings file", "Ask the person."));
    }
    let personal = Personal::of(workspace)?;
    let was_trusted = revoke && personal.revoke()?;
    let content = (!revoke).then(|| personal.trust()).transpose()?;
    let reply = TrustReply { file: workspace.join(WORKSPACE_FILE), trusted: !revoke, content };
    global.show(&reply, |reply| match &reply.content {
        Some(content) => {
            content.lines().for_each(|line| say!("  {}", text::line(&line.replace('\t', "    "))));
            say!("This content of {WORKSPACE_FILE} is trusted from the next run on.");
            output::hint("To take that back: `safe-workflow trust --revoke`.");
        }
        None if was_trusted => say!("{WORKSPACE_FILE} is no longer trusted."),
        None => say!("{WORKSPACE_FILE} was not trusted."),
    });
    Ok(())
}

/// Spells the command that lifts a refusal, as it would be typed where this one was.
pub struct AllowSpeller {
    /// `None` for an agent, which could not use it.
    command: Option<String>,
    /// From the current directory to the workspace's root.
    way_up: PathBuf,
}

impl AllowSpeller {
    pub fn new(workspace: &Path, is_guarded: bool) -> Self {
        let (program, flag) = (super::global::invocation(workspace), if is_guarded { "" } else { " --remember" });
        let here = std::env::current_dir().unwrap_or_default();
        let way_up = here.strip_prefix(workspace).iter().flat_map(|inside| inside.iter().map(|_| "..")).collect();
        Self { command: (!output::is_inside_run()).then(|| format!("{program} allow{flag}")), way_up }
    }

    /// For the end of a refusal's line. Escaped.
    pub fn ending(&self, lift: Option<&Lift>) -> String {
        let (Some(command), Some(lift)) = (&self.command, lift) else { return String::new() };
        let path = lift.path.to_os_path();
        let typed = match path.strip_prefix("~") {
            Ok(rest) if lift.is_outside => format!("~/{}", quoted(rest)),
            _ if lift.path.path.starts_with(['-', '~']) => quoted(Path::new(".").join(&self.way_up).join(path)),
            _ => quoted(self.way_up.join(path)),
        };
        // These open more than the path, which the person must know beforehand.
        let (wider, private) = match lift.opening {
            Opening::Private => (String::new(), " --private"),
            Opening::Unforbid if !lift.is_outside => (", unless it may be read too".into(), ""),
            _ => (lift.flag().map(|flag| format!(", unless {flag}")).unwrap_or_default(), ""),
        };
        text::line(&format!("{wider}; {command}{private} {typed}")).into_owned()
    }
}
