//! Which lines of the log were asked for.

use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use safe_workflow_fs::WsPath;

use crate::audit::LogLine;
use crate::cli::Global;
use crate::error::Result;

#[derive(Debug, clap::Args)]
#[group(id = "filter")]
pub struct FilterArgs {
    /// Only these kinds, such as `denied` or `change,answer`. `contract` covers `contract/start`
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Only lines about this file or directory
    #[arg(long)]
    path: Vec<PathBuf>,
    /// Only lines since then: `10m`, `2h`, `3d`, a local date or time like `2026-01-31 14:00`, or RFC 3339
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
}

pub struct Filter {
    kinds: Vec<String>,
    /// Lossy, as the log's `path` is.
    paths: Vec<String>,
    since: Option<Timestamp>,
}

impl Filter {
    pub fn new(args: FilterArgs, global: &Global, workspace: &Path) -> Result<Self> {
        let paths: Vec<_> = args.path.iter().map(|path| global.path(workspace, path)).collect::<Result<_>>()?;
        let spell = |path: &WsPath| String::from_utf8_lossy(path.as_bytes()).into_owned();
        let kinds = args.kind.iter().map(|kind| kind.trim().trim_end_matches('/').to_lowercase());
        let kinds = kinds.filter(|kind| !kind.is_empty()).collect();
        Ok(Self { kinds, paths: paths.iter().map(spell).collect(), since: args.since })
    }

    pub fn matches(&self, record: &LogLine) -> bool {
        let covers = |tops: &[String], name: &str| tops.iter().any(|top| Path::new(name).starts_with(top));
        self.since.is_none_or(|since| record.at >= since)
            && (self.kinds.is_empty() || covers(&self.kinds, &record.kind))
            && (self.paths.is_empty() || record.paths().any(|path| covers(&self.paths, path)))
    }
}

fn moment(typed: &str) -> Result<Timestamp, String> {
    let typed = typed.trim();
    let zone = TimeZone::system();
    let ago = |span: Span| Timestamp::now().to_zoned_datetime(zone.clone()).checked_sub(span.abs());
    let local = |time: civil::DateTime| zone.to_zoned_datetime(time);
    (typed.parse().ok())
        .or_else(|| Some(typed.parse().and_then(local).or_else(|_| typed.parse().and_then(ago)).ok()?.timestamp()))
        .ok_or_else(|| "expected a duration such as 10m, or a date such as 2026-01-31".into())
}
