//! Checkpoints and restores while writers are busy.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::operator::{Operator, scratch_on};
use crate::support::{Run, Scratch};

/// Stops the writers also when the test fails, or it would wait for them for ever.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

const STYLES: [&str; 3] = ["in-place", "appended", "replaced"];

/// Counts up in its file, and tells `progress` each number that it has written.
fn count(s: &Scratch, style: &str, progress: &AtomicU64, stop: &AtomicBool) {
    let path = s.ws.join(style);
    let file = File::options().write(true).open(&path).unwrap();
    for number in (1..).take_while(|_| !stop.load(SeqCst)) {
        let word = u64::to_le_bytes(number);
        match style {
            "in-place" => file.write_all_at(&word, 0),
            "appended" => file.write_all_at(&word, number * 8),
            // A restore can take the new file away first.
            _ => fs::write(s.ws.join("new"), word).and_then(|()| fs::rename(s.ws.join("new"), &path)),
        }
        .inspect(|()| progress.store(number, SeqCst))
        .ok();
    }
}

fn with_writers<T>(s: &Scratch, work: impl FnOnce(&dyn Fn() -> [u64; 3]) -> T) -> T {
    let (progress, stop) = (STYLES.map(|_| AtomicU64::new(0)), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (style, progress) in STYLES.iter().zip(&progress) {
            scope.spawn(|| count(s, style, progress, &stop));
        }
        let _stop = Stop(&stop);
        crate::support::eventually("all have written", || progress.iter().all(|number| number.load(SeqCst) > 0));
        work(&|| progress.each_ref().map(|number| number.load(SeqCst)))
    })
}

fn workspace() -> Scratch {
    let s = scratch_on("tmpfs", "1G");
    for style in STYLES {
        s.write(style, [0; 8]);
    }
    s
}

#[test]
fn a_checkpoint_holds_all_that_was_written_before_it_and_nothing_after() {
    let s = workspace();
    let _guard = s.mount(&[]);
    let mut operator = Operator::of(&s);
    let taken: Vec<_> =
        with_writers(&s, |progress| (0..60).map(|_| (progress(), operator.checkpoint(), progress())).collect());
    for (before, id, after) in taken.iter().rev() {
        operator.restore(id);
        for (index, style) in STYLES.iter().enumerate() {
            let number = u64::from_le_bytes(*fs::read(s.ws.join(style)).unwrap().last_chunk().unwrap());
            assert!(
                (before[index]..=after[index] + 1).contains(&number),
                "{style} at {id}: {number}, {before:?} to {after:?}"
            );
        }
    }
}

#[test]
fn restores_under_busy_writers_and_a_busy_mapping_lose_nothing() {
    let s = workspace();
    s.write("mapped", [0; 8192]);
    let (before, _guard) = (s.tree(), s.mount(&[]));
    let mut operator = Operator::of(&s);
    let start = operator.checkpoint();
    let script = "import mmap, select, sys
file = open('mapped', 'r+b'); pages = mmap.mmap(file.fileno(), 0); print('mapped', flush=True)
while not select.select([sys.stdin], [], [], 0.0002)[0]: pages[0] = pages[4096] = pages[0] % 250 + 1
pages.flush()";
    let mut mapper = s.command("python3").args(["-c", script]).start();
    mapper.wait_for("mapped");
    with_writers(&s, |_| {
        for _ in 0..15 {
            let middle = operator.checkpoint();
            operator.restore(&start);
            operator.restore(&middle);
        }
    });
    mapper.wait().ok();
    operator.restore(&start);
    s.tree().assert_same(&before);
    operator.assert_whole();
}
