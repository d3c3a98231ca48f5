//! The processes that have their working directory, or a file open, in the workspace. A mount or an unmount does not
//! reach them: they keep what they had.

use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::text;

const SHOWN: usize = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Insider {
    pub pid: u32,
    process: String,
    /// It started this command.
    is_caller: bool,
}

/// Only links are read, so no mount is touched. A plain user sees only their own processes.
pub fn of(workspace: &Path) -> Vec<Insider> {
    let namespace = fs::read_link("/proc/self/ns/mnt").ok();
    let leads_inside = |link: &Path| fs::read_link(link).is_ok_and(|target| target.starts_with(workspace));
    let insider = |entry: fs::DirEntry| {
        let pid: u32 = entry.file_name().to_str()?.parse().ok().filter(|pid| *pid != std::process::id())?;
        let at = entry.path();
        // Elsewhere the same path may be another directory.
        fs::read_link(at.join("ns/mnt")).ok().filter(|theirs| Some(theirs) == namespace.as_ref())?;
        let mut open = fs::read_dir(at.join("fd")).into_iter().flatten().flatten();
        (leads_inside(&at.join("cwd")) || open.any(|file| leads_inside(&file.path()))).then_some(())?;
        let process = String::from_utf8_lossy(fs::read(at.join("comm")).ok()?.trim_ascii_end()).into_owned();
        Some(Insider { pid, process, is_caller: pid == std::os::unix::process::parent_id() })
    };
    let mut found: Vec<Insider> = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(insider).collect();
    found.sort_by_key(|insider| (!insider.is_caller, insider.pid));
    found
}

/// "bash (pid 7, which ran this command), vim (pid 9)".
pub fn list(insiders: &[Insider]) -> String {
    let name = |Insider { pid, process, is_caller }: &Insider| {
        format!("{} (pid {pid}{})", text::line(process), if *is_caller { ", which ran this command" } else { "" })
    };
    let more = (insiders.len() > SHOWN).then(|| format!("and {} more", insiders.len() - SHOWN));
    insiders.iter().take(SHOWN).map(name).chain(more).collect::<Vec<_>>().join(", ")
}
