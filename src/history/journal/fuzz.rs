//! Feeds damaged and forged journals to everything that reads one. Nothing may panic, hang or leave the workspace.
//!
//! `FUZZ_ROUNDS` and `FUZZ_SEED` make it run longer and elsewhere.

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use safe_workflow_fs::{Errno, Root, Stat, WsPath};
use safe_workflow_fuse::Edit;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{disk, frame};
use crate::api::{AuditHead, Checked, CheckpointKind, OnConflict, Restored};
use crate::error::Result;
use crate::history::{DiffRequest, History, Intent, RestoreRequest, Target};
use crate::store::Store;

const STORE: &str = ".store";

pub fn store_in(ws: &Path) -> Store {
    Store::for_tests(ws, STORE, STORE).unwrap()
}

/// Each round's seed, and its random numbers.
pub fn rounds(default: u64) -> impl Iterator<Item = (u64, TestRng)> {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let (seed, rounds) = (setting("FUZZ_SEED", 0), setting("FUZZ_ROUNDS", default));
    (seed..seed + rounds).map(|round| (round, TestRng::from_seed(RngAlgorithm::ChaCha, &round.to_le_bytes().repeat(4))))
}

fn open(ws: &Path) -> Result<(History, Store)> {
    let root = Arc::new(Root::new(ws).unwrap());
    let store = Store::for_tests(ws, STORE, STORE)?;
    Ok((History::open(root, &store, 1 << 30)?, store))
}

fn restore(history: &History, target: Target<'_>) -> Result<Restored> {
    history.restore(&RestoreRequest {
        target,
        paths: &[],
        on_conflict: OnConflict::Overwrite,
        dry_run: false,
        is_scratch: &|_, _| false,
        progress: &|_, _| {},
        audit_head: AuditHead::default(),
    })
}

/// One of each record, in a tree whose names are one bit apart, with symlinks that lead out.
fn record_a_history(ws: &Path) {
    fs::create_dir_all(ws.join("b/c")).unwrap();
    for name in ["a", "b/a", "b/c/a", "d", "e"] {
        fs::write(ws.join(name), name).unwrap();
    }
    fs::hard_link(ws.join("a"), ws.join("b/b")).unwrap();
    symlink("../outside", ws.join("c")).unwrap();
    symlink("../outside/a", ws.join("f")).unwrap();

    let (history, _store) = open(ws).unwrap();
    let path = |text: &str| WsPath::new(text).unwrap();
    let change = |intent: Intent<'_>, act: &dyn Fn() -> std::io::Result<()>| {
        history
            .record(&crate::authors::Author::restore(None), &[intent], &mut Default::default(), &mut || {
                act().map(|()| None).or(Err(Errno::IO))
            })
            .unwrap();
    };
    let mark = |kind| history.checkpoint(None, kind, "", AuditHead::default()).unwrap();
    mark(CheckpointKind::Run);
    let file = fs::File::options().write(true).open(ws.join("b/a")).unwrap();
    change(
        Intent::Edit { path: &path("b/a"), file: file.as_fd(), edit: &Edit::Write(0..4), data: Some(b"edit") },
        &|| file.write_all_at(b"edit", 0),
    );
    for name in ["a", "f", "b/c/a"] {
        change(Intent::Remove { path: &path(name), lives_on: false, alias: None }, &|| fs::remove_file(ws.join(name)));
    }
    mark(CheckpointKind::Auto);
    change(Intent::Create { path: &path("g") }, &|| fs::create_dir(ws.join("g")));
    let (from, to) = (path("b"), path("g/b"));
    change(Intent::Rename { from: &from, to: &to, exchange: false }, &|| fs::rename(ws.join("b"), ws.join("g/b")));
    change(Intent::Link { from: &path("d"), to: &path("g/d") }, &|| fs::hard_link(ws.join("d"), ws.join("g/d")));
    history.sync().unwrap();
    restore(&history, Target::Undo).unwrap();
    restore(&history, Target::Redo).unwrap();
}

/// Most mutations get a valid checksum, or they would test only that.
fn mutate(bytes: &mut Vec<u8>, rng: &mut TestRng) {
    let frames = frame::scan(std::io::Cursor::new(&bytes), bytes.len() as u64, STORE.as_ref()).unwrap().frames;
    for _ in 0..rng.random_range(1..4) {
        let index = rng.random_range(0..frames.len());
        let (frame, start) = (&frames[index], frames[..index].last().map_or(0, |before| before.end as usize));
        let data_start = frame.data_start as usize;
        let is_forged = rng.random_ratio(7, 8);
        let at = match is_forged {
            // The variant, the path and its length come first.
            true if rng.random() => rng.random_range(start + 16..data_start.min(start + 30)),
            true => rng.random_range(start + 16..data_start),
            false => rng.random_range(start..frame.end as usize),
        };
        bytes[at] = match rng.random_range(0..3) {
            0 => bytes[at] ^ (1 << rng.random_range(0..8)),
            1 => b"\0\x01\x02\x7f\xff./abcfg"[rng.random_range(0..12)],
            _ => rng.random(),
        };
        if is_forged {
            let lengths = u64::from_le_bytes(*bytes[start..].first_chunk().unwrap());
            let checksum = xxh3_64_with_seed(&bytes[start + 16..data_start], lengths);
            bytes[start + 8..start + 16].copy_from_slice(&checksum.to_le_bytes());
        }
    }
    if rng.random_ratio(1, 8) {
        bytes.truncate(rng.random_range(0..bytes.len()));
    }
}

fn exercise(ws: &Path) -> Result<()> {
    let (history, _store) = open(ws)?;
    history.finish_restore(&|_, _| false)?;
    history.fsck()?;
    history.checkpoints(100)?;
    let request = DiffRequest {
        from: "cp-1",
        to: None,
        only_step: false,
        is_chosen: &|_, _| true,
        on_patch: Some(&|patch| assert!(!patch.windows(6).any(|word| word == b"canary"))),
        binary: Some(40),
        is_secret: &|_, _| false,
        may_read: &|_| true,
        is_scratch: &|_, _| false,
    };
    let diff = history.diff(&request);
    let restores =
        [Target::Undo, Target::Redo, Target::Checkpoint("cp-1")].map(|target| restore(&history, target).map(drop));
    history.gc(true)?;
    restores.into_iter().fold(diff.map(drop), Result::and)
}

/// Whatever the journal was, a repair leaves a store that takes a checkpoint and is whole.
fn repair(ws: &Path) -> Result<Checked> {
    History::repair(&store_in(ws))?;
    let (history, _store) = open(ws)?;
    history.checkpoint(None, CheckpointKind::Run, "", AuditHead::default()).and_then(|_| history.fsck())
}

#[test]
fn no_journal_makes_a_reader_panic_or_leave_the_workspace() {
    let (mut accepted, mut refused) = (0, 0);
    for (round, mut rng) in rounds(400) {
        let base = tempfile::tempdir_in("/dev/shm").unwrap();
        let (ws, outside) = (base.path().join("ws"), base.path().join("outside"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("a"), "canary").unwrap();
        let watched =
            || [base.path(), &outside, &outside.join("a")].map(|path| Stat::at(rustix::fs::CWD, path).unwrap().ctime);
        record_a_history(&ws);
        let before = watched();

        let journal = ws.join(STORE).join("checkpoints/journal");
        let mut bytes = fs::read(journal.join("0000000001.log")).unwrap();
        mutate(&mut bytes, &mut rng);
        fs::write(journal.join("0000000001.log"), bytes).unwrap();
        if rng.random_ratio(1, 4) {
            fs::write(journal.join("head"), disk::encode_word(0)).unwrap();
        }
        match std::panic::catch_unwind(|| exercise(&ws)) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(_)) => refused += 1,
            Err(_) => panic!("FUZZ_SEED={round} panics"),
        }
        if round % 4 == 0 {
            let checked = repair(&ws);
            assert!(checked.as_ref().is_ok_and(|it| it.problems.is_empty()), "FUZZ_SEED={round} leaves {checked:?}");
        }
        assert_eq!(watched(), before, "FUZZ_SEED={round} changed something outside the workspace");
    }
    let rounds = accepted + refused;
    assert!(
        rounds < 100 || (accepted > rounds / 20 && refused > rounds / 20),
        "{accepted} accepted, {refused} refused"
    );
}
