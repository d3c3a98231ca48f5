//! `versions`.

use std::path::PathBuf;
use std::process::ExitCode;

use bytesize::ByteSize;
use console::style;

use crate::api::{Version, Versions, VersionsReply};
use crate::cli::Global;
use crate::cli::output::{self, say};
use crate::error::Result;
use crate::text;

#[derive(Debug, clap::Args)]
pub struct VersionsArgs {
    /// List only those of these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// List only the N that were replaced last
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

pub fn run(args: &VersionsArgs, global: &Global) -> Result<ExitCode> {
    let paths = super::path_arguments(&args.paths, &global.workspace()?, global)?;
    global.show(&global.send(&Versions { paths, limit: Some(args.limit) })?, show);
    Ok(ExitCode::SUCCESS)
}

fn show(VersionsReply { versions, versions_omitted }: &VersionsReply) {
    if versions.is_empty() && *versions_omitted == 0 {
        return say!("No versions: history holds no such file that was saved from outside and then replaced.");
    }
    let width = versions.iter().map(|version| version.id.len()).max().unwrap_or(0);
    for Version { id, path, saved_at, bytes, replaced_by } in versions {
        let id = style(format!("{id:width$}")).cyan();
        let by = replaced_by.as_ref().map(|name| format!(", replaced by {}", text::line(name))).unwrap_or_default();
        say!("{id}  saved {}  {path}  {}", output::time(*saved_at), style(format!("{}{by}", ByteSize(*bytes))).dim());
    }
    if *versions_omitted > 0 {
        say!("and {versions_omitted} more. Name a path, or raise --limit.");
    }
    say!("To get one back: safe-workflow restore ID");
}
