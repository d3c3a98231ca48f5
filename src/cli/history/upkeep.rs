//! `gc` and `fsck`.

use std::process::ExitCode;

use bytesize::ByteSize;

use crate::cli::Global;
use crate::cli::output::{self, say};
use crate::control::protocol::{Fsck, Gc};
use crate::error::Result;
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

pub fn fsck(global: &Global) -> Result<ExitCode> {
    let checked = global.send(&Fsck {})?;
    global.show(&checked, |it| {
        it.problems.iter().for_each(|problem| say!("{}", text::line(problem)));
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
        if !it.problems.is_empty() {
            output::hint(
                "A restore that needs a damaged part is refused before it changes anything. Others still work.",
            );
        }
    });
    Ok(ExitCode::from(u8::from(!checked.problems.is_empty())))
}
