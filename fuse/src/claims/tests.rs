//! The table under shuttle, which tries many schedules and fails on a deadlock.

use std::sync::Arc;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::atomic::{AtomicBool, Ordering::SeqCst};
use shuttle::thread::{spawn, yield_now};

use super::*;

fn path(text: &str) -> WsPath {
    WsPath::new(text).unwrap()
}

fn explore(scenario: fn()) {
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, 1500), Default::default()).run(scenario);
    shuttle::Runner::new(PctScheduler::new_from_seed(1, 3, 1500), Default::default()).run(scenario);
}

fn using(paths: &[&str], moves: bool) -> Scope {
    Scope { paths: paths.iter().copied().map(path).collect(), moves, ..Scope::default() }
}

/// One file, in a directory that is called `top/a` or `top/b`.
#[derive(Default)]
struct World {
    claims: Claims,
    is_swapped: AtomicBool,
    is_being_written: AtomicBool,
}

impl World {
    fn file(&self) -> &'static str {
        if self.is_swapped.load(SeqCst) { "top/b/file" } else { "top/a/file" }
    }

    /// Without `knows_name` this is a write through a hard link that the kernel has not looked up.
    fn write(&self, knows_name: bool) {
        let paths = || if knows_name { using(&[self.file()], false) } else { Scope::default() };
        let claim = self.claims.claim(true, || Scope { content: Some(NodeId(2)), all_names: !knows_name, ..paths() });
        let judged = self.file();
        assert!(claim.as_ref().unwrap().holds(&[path(judged)], true));
        assert!(!self.is_being_written.swap(true, SeqCst), "two writes at once");
        yield_now();
        self.is_being_written.store(false, SeqCst);
        assert_eq!(self.file(), judged, "the file moved between the verdict and the write");
    }

    fn swap(&self) {
        let was_swapped = self.is_swapped.load(SeqCst);
        yield_now();
        assert_eq!(self.is_swapped.swap(!was_swapped, SeqCst), was_swapped, "two moves at once");
    }

    fn rename(&self) {
        let _claim = self.claims.claim(true, || using(&["top/a", "top/b"], true));
        self.swap();
    }

    fn restore(&self) {
        let exclusion = self.claims.begin_exclusion();
        for directory in ["top/a", "top/b"] {
            self.claims.exclude(exclusion, [path(directory)]);
            self.claims.wait_until_excluded(exclusion);
        }
        self.swap();
        self.claims.end_exclusion(exclusion);
        self.claims.wait_for_granted();
    }
}

#[test]
fn no_name_moves_under_a_write() {
    explore(|| {
        let world = Arc::new(World::default());
        let [by_name, by_link]: [fn(&World); 2] = [|world| world.write(true), |world| world.write(false)];
        let threads = [by_name, by_name, by_link, World::rename, World::rename, World::restore].map(|work| {
            let world = Arc::clone(&world);
            spawn(move || work(&world))
        });
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(world.claims.lock().entries.is_empty());
    });
}

/// The exclusion and the slow write end only after the bystander has had its turn, so any wait of its is a deadlock.
#[test]
fn a_bystander_waits_neither_for_a_slow_operation_nor_behind_those_who_do() {
    explore(|| {
        let claims = Arc::new(Claims::default());
        let slow = claims.claim(true, || Scope { content: Some(NodeId(2)), ..using(&["slow/file"], false) });
        let exclusion = claims.begin_exclusion();
        claims.exclude(exclusion, [path("top/restored")]);
        let start = |paths: &'static [&str], moves| {
            let claims = Arc::clone(&claims);
            spawn(move || drop(claims.claim(true, || using(paths, moves))))
        };
        let held_up = [start(&["top", "new"], true), start(&["top/restored/x"], false), start(&["slow", "s"], true)];
        start(&["top/other", "slower"], true).join().unwrap();
        claims.end_exclusion(exclusion);
        drop(slow);
        held_up.into_iter().for_each(|thread| thread.join().unwrap());
    });
}
