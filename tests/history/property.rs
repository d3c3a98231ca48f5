//! Random operations on the mount beside a plain directory, with checkpoints and restores in random order.
//!
//! `HISTORY_CASES` and `HISTORY_SEED` make it run longer and elsewhere.

use std::cell::Cell;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::operations::{Listing, Operation, Side, operation, recorded_part};
use crate::operator::{Operator, scratch_on, setting};
use crate::support::{Run, Scratch, Tree};

#[derive(Clone, Debug)]
enum Step {
    Operate(Operation),
    Checkpoint,
    /// An automatic checkpoint, which `Merge` takes away again.
    BeforeTool,
    Merge,
    Restore(u8),
    RestoreAndRedo(u8),
    RestorePath(u8, u8),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        50 => operation().prop_map(Step::Operate),
        5 => Just(Step::Checkpoint),
        3 => Just(Step::BeforeTool),
        1 => Just(Step::Merge),
        3 => any::<u8>().prop_map(Step::Restore),
        1 => any::<u8>().prop_map(Step::RestoreAndRedo),
        2 => any::<(u8, u8)>().prop_map(|(checkpoint, path)| Step::RestorePath(checkpoint, path)),
    ]
}

struct Case<'a> {
    s: &'a Scratch,
    operator: Operator,
    mount: Side,
    model: Side,
    /// A restore may keep a file or replace it, so the model cannot say what a handle from before it writes to.
    has_old_handles: bool,
    checkpoints: Vec<(String, Tree)>,
}

impl Case<'_> {
    fn real(&self) -> Tree {
        recorded_part(Tree::of(&self.s.real.join("case")))
    }

    fn take(&mut self, step: &Step) {
        let chosen = |number: u8| self.checkpoints[number as usize % self.checkpoints.len()].clone();
        match *step {
            Step::Operate(operation) => {
                let listing = Listing::of(&self.model.root);
                let on_mount = operation.apply(&mut self.mount, &listing).map_err(|error| error.to_string());
                if self.has_old_handles && operation.uses_a_handle() {
                    return self.copy_to_model();
                }
                let on_model = operation.apply(&mut self.model, &listing).map_err(|error| error.to_string());
                assert!(
                    on_mount == on_model || self.has_old_handles && on_mount.is_ok(),
                    "{on_mount:?}, not {on_model:?}"
                );
            }
            Step::Checkpoint => {
                self.assert_agreement();
                self.checkpoints.push((self.operator.checkpoint(), self.real()));
            }
            Step::BeforeTool => drop(self.operator.automatic_checkpoint()),
            Step::Merge => drop(self.operator.send(json!({"op": "gc", "all": true}))),
            Step::Restore(number) => {
                let (id, tree) = chosen(number);
                self.restore(json!({"op": "restore", "checkpointId": id}), &tree);
            }
            Step::RestoreAndRedo(number) => {
                let ((id, tree), before) = (chosen(number), self.real());
                self.restore(json!({"op": "restore", "checkpointId": id}), &tree);
                if before != tree {
                    self.restore(json!({"op": "restore", "checkpointId": "redo"}), &before);
                }
            }
            Step::RestorePath(number, path) => {
                let (id, tree) = chosen(number);
                let paths: Vec<_> = tree.0.keys().filter_map(|path| path.to_str()).collect();
                let Some(path) = paths.get(path as usize % paths.len().max(1)) else { return };
                self.assert_agreement();
                self.operator.send(json!({"op": "restore", "checkpointId": id, "paths": [format!("case/{path}")]}));
                below(&self.real(), path).assert_same(&below(&tree, path));
                self.copy_to_model();
            }
        }
    }

    fn restore(&mut self, request: serde_json::Value, expected: &Tree) {
        self.assert_agreement();
        self.operator.send(request);
        self.real().assert_same(expected);
        self.copy_to_model();
    }

    /// Read through the mount, so that the kernel's caches are checked too.
    fn assert_agreement(&self) {
        Tree::of(&self.mount.root).assert_same(&Tree::of(&self.model.root));
    }

    fn copy_to_model(&mut self) {
        self.has_old_handles = !self.mount.open.is_empty();
        self.model.open.clear();
        fs::remove_dir_all(&self.model.root).unwrap();
        let status = self
            .s
            .command("cp")
            .arg("-a")
            .arg(self.s.real.join("case"))
            .arg(&self.model.root)
            .current_dir("/")
            .status();
        assert!(status.unwrap().success());
    }
}

/// What is at and below `path`, without saying which names are one file.
fn below(tree: &Tree, path: &str) -> Tree {
    let inside = tree.0.iter().filter(|(name, _)| name.starts_with(path));
    Tree(inside.map(|(name, facts)| (name.clone(), facts.rsplit_once(" = \"").unwrap().0.to_owned())).collect())
}

fn run_case(s: &Scratch, setup: &[Operation], steps: &[Step]) {
    let [mount, model] = [&s.ws, &s.home].map(|base| Side { root: base.join("case"), open: Vec::new() });
    for side in [&mount, &model] {
        fs::remove_dir_all(&side.root).ok();
        fs::create_dir(&side.root).unwrap();
    }
    let mut case = Case { s, operator: Operator::of(s), mount, model, has_old_handles: false, checkpoints: Vec::new() };
    setup.iter().for_each(|operation| case.take(&Step::Operate(*operation)));
    case.take(&Step::Checkpoint);
    steps.iter().for_each(|step| case.take(step));
    case.take(&Step::Restore(0));
}

#[test]
fn the_mount_agrees_with_a_plain_directory_and_every_restore_is_exact() {
    const CASES_TO_A_GUARD: u64 = 25;
    let (cases, seed) = (setting("HISTORY_CASES", 100), setting("HISTORY_SEED", 1));
    for batch in 0..cases.div_ceil(CASES_TO_A_GUARD) {
        let s = scratch_on(if batch % 2 == 0 { "ext4" } else { "tmpfs" }, "4G");
        crate::support::tmpfs(&s.home);
        let guard = s.mount(&[]);
        let config = Config {
            cases: CASES_TO_A_GUARD as u32,
            max_shrink_iters: 1500,
            max_shrink_time: 30_000,
            failure_persistence: None,
            ..Config::default()
        };
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &(seed + batch).to_le_bytes().repeat(4));
        let sequences = (prop::collection::vec(operation(), 0..25), prop::collection::vec(step(), 0..60));
        let ran = Cell::new(0);
        let outcome = TestRunner::new_with_rng(config, rng).run(&sequences, |(setup, steps)| {
            run_case(&s, &setup, &steps);
            ran.set(ran.get() + 1);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("HISTORY_SEED={}: {failure:?}", seed + batch));
        assert_eq!(ran.get(), CASES_TO_A_GUARD);
        guard.stop();
        s.binary(&["fsck"]).run().ok();
    }
}
