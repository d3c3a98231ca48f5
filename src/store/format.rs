//! The store's format number. Format 1 lay in the state directory, and its files are valid in format 2 as they are.

use safe_workflow_fs::Stat;

use super::{HISTORY_DIR, StoreDir, damaged};
use crate::error::{Code, Error, Result};

pub const VERSION: u32 = 2;
/// In the history's directory. History writes it last when it begins, so its absence marks a new store.
pub const FORMAT_FILE: &str = "format";
const PREFIX: &str = "safe-workflow store ";
const JOURNAL_DIR: &str = "journal";

pub fn format_line() -> String {
    format!("{PREFIX}{VERSION}\n")
}

/// `None` if the file is missing or names no format.
pub fn version(history: &StoreDir) -> Option<u32> {
    let text = String::from_utf8(history.read(FORMAT_FILE).ok()??).ok()?;
    text.trim_end().strip_prefix(PREFIX)?.parse().ok().filter(|version| *version > 0)
}

pub fn raise(history: &StoreDir) -> Result<()> {
    if version(history) >= Some(VERSION) { Ok(()) } else { history.replace(FORMAT_FILE, format_line().as_bytes()) }
}

/// The history's directory in `store`, if it has a journal.
pub fn history_in(store: &StoreDir) -> Result<Option<StoreDir>> {
    Ok(store.existing_subdir(HISTORY_DIR)?.filter(|history| history.has(JOURNAL_DIR)))
}

/// Refuses a store whose history this release cannot read, or must not trust.
pub fn check(store: &StoreDir, is_in_workspace: bool) -> Result<()> {
    let Some(history) = store.existing_subdir(HISTORY_DIR)? else { return Ok(()) };
    match version(&history) {
        Some(version) if version > VERSION => {
            let place = history.path().display();
            let message =
                format!("the store in {place} has format {version}, and this release reads up to format {VERSION}");
            Err(Error::new(Code::StoreTooNew, message, "Upgrade safe-workflow. Nothing was changed."))
        }
        _ if !history.has(JOURNAL_DIR) => Ok(()),
        None if history.has(FORMAT_FILE) => {
            Err(damaged(format!("{} names no format of safe-workflow", history.path().join(FORMAT_FILE).display())))
        }
        _ if is_in_workspace => check_private(&history),
        _ => Ok(()),
    }
}

/// A guard makes its files private, and git cannot. So this tells a store that came with a clone, whose history could be
/// anything, except on a filesystem that keeps no modes.
pub fn check_private(history: &StoreDir) -> Result<()> {
    let is_private = |name| Stat::at(history, name).is_ok_and(|stat| stat.mode & 0o077 == 0);
    let witness = if history.has(FORMAT_FILE) { FORMAT_FILE } else { JOURNAL_DIR };
    if is_private(witness) {
        return Ok(());
    }
    history.create("probe")?;
    let keeps_modes = is_private("probe");
    history.remove("probe")?;
    if !keeps_modes {
        return Ok(());
    }
    Err(history.foreign(witness, "is readable by others, as after a clone").for_operator(
        "Move the state directory away, and a new one will be made. If the history in it is your own, run \
         `chmod -R go=` on it.",
    ))
}
