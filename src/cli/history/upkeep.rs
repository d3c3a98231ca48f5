//! `gc`, `fsck` and `stores`.

use std::process::ExitCode;

use bytesize::ByteSize;
use serde::Serialize;

use crate::cli::Global;
use crate::cli::output::{self, say};
use crate::control::protocol::{Fsck, Gc};
use crate::error::Result;
use crate::settings::with_tilde;
use crate::store::{self, StoreEntry};
use crate::text::{self, counted};

#[derive(Debug, clap::Args)]
pub struct GcArgs {
    /// Also merge the latest run's automatic checkpoints, and drop the runs before the latest two
    #[arg(long)]
    all: bool,
}

pub fn gc(args: &GcArgs, global: &Global) -> Result<ExitCode> {
    let reclaimed = global.send(&Gc { all: args.all })?;
    global.show(&reclaimed, |it| {
        let (merged, dropped) = (
            counted(it.merged_checkpoints, "automatic checkpoint"),
            counted(it.dropped_checkpoints, "older checkpoint"),
        );
        say!(
            "Merged {merged} and dropped {dropped}. Freed {}; the store holds {}.",
            ByteSize(it.freed_bytes),
            ByteSize(it.store_bytes)
        );
        it.notes.iter().for_each(|note| say!("{}", text::line(note)));
        if !args.all {
            output::hint("`safe-workflow gc --all` also drops the runs before the latest two.");
        }
    });
    Ok(ExitCode::SUCCESS)
}

pub fn fsck(repair: bool, global: &Global) -> Result<ExitCode> {
    let checked = global.send(&Fsck { repair })?;
    global.show(&checked, |it| {
        it.repaired.iter().chain(&it.problems).for_each(|problem| say!("{}", text::line(problem)));
        let verdict = if it.problems.is_empty() {
            "The store is whole".to_owned()
        } else {
            counted(it.problems.len(), "problem")
        };
        say!(
            "{verdict}: checked {}, {}, {}.",
            counted(it.checkpoints, "checkpoint"),
            counted(it.records, "record"),
            ByteSize(it.store_bytes)
        );
        if !it.problems.is_empty() && !repair {
            output::hint("`safe-workflow fsck --repair` sets what is damaged aside, and says what was lost.");
        }
    });
    Ok(ExitCode::from(u8::from(!checked.problems.is_empty())))
}

#[derive(Serialize)]
struct StoreList {
    stores: Vec<StoreEntry>,
    removed: Vec<StoreEntry>,
}

pub fn stores(prune: bool, global: &Global) -> Result<ExitCode> {
    let mut status = ExitCode::SUCCESS;
    let mut remove = |entry: &StoreEntry| {
        let failure = store::remove(entry).err();
        failure
            .inspect(|error| {
                output::warning(text::line(&error.message));
                status = ExitCode::FAILURE;
            })
            .is_none()
    };
    let (removed, stores) = store::list().into_iter().partition(|entry| prune && entry.gone && remove(entry));
    global.show(&StoreList { stores, removed }, |StoreList { stores, removed }| {
        let rows = removed.iter().map(|entry| (entry, "removed")).chain(stores.iter().map(|entry| (entry, if entry.gone { "gone" } else { "" })));
        output::lines(rows.map(|(entry, state)| {
            let workspace = entry.workspace.as_ref().map_or("(unknown)".into(), |path| with_tilde(path.as_ref()));
            let places = format!("{workspace}  in {}", with_tilde(entry.store_dir.as_ref()));
            let (used, size) = (entry.last_used.map(output::time).unwrap_or_default(), ByteSize(entry.bytes).to_string());
            format!("{state:<7}  {used:<19}  {size:>10}  {}", text::line(&places))
        }));
        if stores.is_empty() && removed.is_empty() {
            say!("No stores.");
        } else if !prune && stores.iter().any(|entry| entry.gone) {
            output::hint("`safe-workflow stores --prune` removes those that are gone. If one was only moved, first run `safe-workflow status` in it.");
        }
    });
    Ok(status)
}
