//! Which rule decides a path.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use console::style;

use super::Global;
use super::output::{self, say};
use crate::control::protocol::{Explanation, Permission, Why};
use crate::error::Result;
use crate::guard::views::why_with_no_store;
use crate::settings::{Overrides, Settings};
use crate::text;

#[derive(Debug, clap::Subcommand)]
pub enum WhyCommand {
    /// Say which rule decides a path
    ///
    /// Names the rule, where it was set, and the flag that would change it. The path need not exist; end it with / to
    /// ask about a new directory.
    ///
    /// With rule options it answers for a guard started with them, and leaves out the running guard and its contract.
    #[command(after_long_help = "Examples:
  safe-workflow why .env
  safe-workflow why --allow 'src/**' target/debug/app")]
    Why(WhyArgs),
}

#[derive(Debug, clap::Args)]
pub struct WhyArgs {
    /// A path, in the workspace or outside it
    path: PathBuf,
    #[command(flatten)]
    rules: Overrides,
}

pub fn run(WhyCommand::Why(args): WhyCommand, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    let path = global.place(&workspace, &args.path)?;
    let is_dir = args.path.as_os_str().as_bytes().ends_with(b"/");
    let mut explanation = match args.rules == Overrides::default() {
        true => global.client()?.send(&Why { path, is_dir })?,
        false => why_with_no_store(&Settings::load(&workspace, &args.rules)?, &Why { path, is_dir })?,
    };
    explanation.operator_hint.take_if(|_| output::is_inside_run());
    global.show(&explanation, present);
    Ok(ExitCode::SUCCESS)
}

fn present(explanation: &Explanation) {
    let change = match explanation.change {
        Permission::Recorded => style("yes, recorded").green(),
        Permission::Scratch => style("yes, not recorded").green(),
        Permission::Ask => style("when a person says so").yellow(),
        Permission::Held => style("held until a person accepts it").yellow(),
        Permission::Refused => style("no").red(),
    };
    say!("{}", style(&explanation.path).bold());
    say!("  read    {}", if explanation.read { style("yes").green() } else { style("no").red() });
    say!("  change  {change}");
    say!("  rule    {}", text::line(&explanation.rule.to_string()));
    say!("{}", text::line(explanation.operator_hint.as_ref().unwrap_or(&explanation.reason)));
}
