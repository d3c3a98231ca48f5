//! The commands that connect a harness.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::Global;
use super::output::{self, note, say};
use crate::agents::setup::Configuration;
use crate::agents::{dsh, hook, mcp};
use crate::error::{Code, Context, Error, Result};
use crate::text::{self, quoted};

/// The only status on which a harness blocks the call.
const BLOCK: u8 = 2;

#[derive(Debug, clap::Subcommand)]
pub enum HostsCommand {
    /// Connect DeepSeek Harness, Claude Code or an MCP client
    #[command(subcommand)]
    Setup(Setup),
    /// Serve the safe_workflow tool to an MCP client
    ///
    /// It speaks the Model Context Protocol on standard input and output. Every call is the agent's, and is refused
    /// unless a guard covers the workspace.
    Mcp,
    /// Answer one hook event of Claude Code, Codex or Gemini CLI
    ///
    /// Before a tool, it checks the path, gets approval and takes a checkpoint. After a tool, it tells the model what
    /// was refused. At a prompt it takes a checkpoint, and before the agent stops it names the checks that do not hold.
    /// The event is read from standard input. A refusal of a tool, and any failure about one, is exit status 2, which
    /// blocks the call.
    Hook,
}

#[derive(Debug, clap::Subcommand)]
pub enum Setup {
    /// Write the DSH plugin as a package for `dsh plugin add`
    ///
    /// This is needed only with `mount`, since `run` loads the plugin by itself. Run it again after an upgrade.
    Dsh {
        /// Where to write it [default: safe-workflow/dsh-plugin under the XDG data directory]
        #[arg(id = "package", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        package: Option<PathBuf>,
    },
    /// Print the hooks for Claude Code's settings, or add them
    #[command(after_long_help = "Examples:\n  safe-workflow setup claude --write\n  \
                                 safe-workflow setup claude --write ~/.claude/settings.json")]
    Claude {
        /// Add them to FILE, and keep all that is there [default: .claude/settings.local.json in the workspace]
        #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
        write: Option<Option<PathBuf>>,
    },
    /// Print the entry for an MCP client's configuration, or add it
    #[command(after_long_help = "Examples:\n  safe-workflow setup mcp --write\n  \
                                 safe-workflow setup mcp --write .gemini/settings.json")]
    Mcp {
        /// Add it to FILE, and keep all that is there [default: .mcp.json in the workspace]
        #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
        write: Option<Option<PathBuf>>,
    },
}

#[derive(Serialize)]
struct PluginWritten<'a> {
    directory: &'a str,
    /// The command that adds it to a profile.
    install: &'a str,
}

#[derive(Serialize)]
struct SettingsWritten<'a> {
    file: &'a str,
    changed: bool,
    warnings: &'a [String],
}

pub fn run(command: HostsCommand, global: &Global) -> Result<ExitCode> {
    match command {
        HostsCommand::Setup(Setup::Dsh { package }) => write_plugin(package, global)?,
        HostsCommand::Setup(Setup::Claude { write }) => configure(Configuration::Hooks, write, global)?,
        HostsCommand::Setup(Setup::Mcp { write }) => configure(Configuration::Server, write, global)?,
        HostsCommand::Mcp => mcp::serve(global.workspace()?)?,
        HostsCommand::Hook => return Ok(answer_hook(global)),
    }
    Ok(ExitCode::SUCCESS)
}

fn answer_hook(global: &Global) -> ExitCode {
    let answer = || {
        if std::io::stdin().is_terminal() {
            let hint = "`safe-workflow setup claude` prints the settings that make a harness call it.";
            return Err(Error::new(Code::Usage, "this command reads a hook's event from a pipe", hint));
        }
        if let Some(answer) = hook::answer(std::io::stdin(), global.directory.as_deref())? {
            output::json(&answer);
        }
        output::finish()
    };
    match answer() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The model reads this, so it gets no operator's hint.
            let speaker = if error.message.starts_with("safe-workflow") { "" } else { "safe-workflow: " };
            note!("{speaker}{}. {}", text::block(&error.message), text::block(&error.hint));
            BLOCK.into()
        }
    }
}

fn write_plugin(package: Option<PathBuf>, global: &Global) -> Result<()> {
    let package =
        package.or_else(|| Some(crate::settings::xdg_dir("XDG_DATA_HOME", ".local/share")?.join("dsh-plugin")));
    let package = package.ok_or_else(|| Error::new(Code::Usage, "there is no home directory", "Name a directory."))?;
    dsh::write_package(&package)?;
    let package = package.canonicalize().cannot(|| format!("find {}", package.display()))?;
    let install = format!("dsh plugin --profile web add {}", quoted(&package));
    global.show(&PluginWritten { directory: &package.to_string_lossy(), install: &install }, |_| {
        say!("Wrote the plugin to {}. Add it to each profile that you use:", shown(&package));
        say!("  {}", text::line(&install));
    });
    Ok(())
}

fn configure(configuration: Configuration, write: Option<Option<PathBuf>>, global: &Global) -> Result<()> {
    let workspace = global.workspace()?;
    let named = global.directory.as_ref().map(|_| workspace.as_path());
    let Some(file) = write else {
        global.show(&configuration.alone(named)?, |alone| {
            say!("{alone:#}");
            output::hint(format!("--write adds this to {}.", configuration.usual_file()));
        });
        return Ok(());
    };
    let file = file.unwrap_or_else(|| workspace.join(configuration.usual_file()));
    let changed = configuration.merge_into(&file, named)?;
    let warnings = configuration.warnings(&file);
    global.show(&SettingsWritten { file: &file.to_string_lossy(), changed, warnings: &warnings }, |_| {
        say!("{} {}.", if changed { "Added safe-workflow to" } else { "safe-workflow is already in" }, shown(&file));
        warnings.iter().for_each(|warning| output::warning(text::line(warning)));
        if let Configuration::Hooks = configuration {
            output::hint("`safe-workflow setup mcp --write` gives the model the safe_workflow tool too.");
        }
    });
    Ok(())
}

fn shown(path: &Path) -> String {
    text::line(&path.to_string_lossy()).into_owned()
}
