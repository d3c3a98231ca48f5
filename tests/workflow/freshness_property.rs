//! Random edits from inside and outside, restores and restarts: a pass is fresh exactly if the tree equals the one that
//! was checked. `FRESH_STEPS` and `FRESH_SEED` make it run longer and elsewhere.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::kit::Project;

/// The model reads the real tree, so nothing is held, as a symlink named `.git` would be.
const FLAGS: &[&str] = &["--approval-mode", "allow", "--hold", "!**"];
/// Few, so that the tree often comes back to a state that it had. The last two do not count.
const PATHS: [&str; 7] = ["a", "b", "d", "d/a", "src/a.txt", "__pycache__", ".git"];

#[derive(Clone, Copy, Debug)]
enum Edit {
    Write(&'static str),
    WriteKeepingMtime(&'static str),
    Remove,
    Mkdir,
    Symlink(&'static str),
    Rename(&'static str),
    Chmod(u32),
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Edit {
        edit: Edit,
        path: &'static str,
        is_inside: bool,
    },
    /// Rewrites by hand what differs from the checked tree.
    PutBack {
        is_inside: bool,
    },
    /// To the checkpoint that was taken with the check.
    Restore,
    Verify,
    Stop,
    Restart {
        is_killed: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let (path, text) = (|| prop::sample::select(&PATHS[..]), || prop::sample::select(&["1", "2", ""][..]));
    let edit = prop_oneof![
        3 => text().prop_map(Edit::Write),
        2 => text().prop_map(Edit::WriteKeepingMtime),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Mkdir),
        1 => prop::sample::select(&["x", "y"][..]).prop_map(Edit::Symlink),
        1 => prop::sample::select(&PATHS[..5]).prop_map(Edit::Rename),
        1 => prop::sample::select(&[0o644, 0o755][..]).prop_map(Edit::Chmod),
    ];
    prop_oneof![
        24 => (edit, path(), any::<bool>()).prop_map(|(edit, path, is_inside)| Step::Edit { edit, path, is_inside }),
        4 => any::<bool>().prop_map(|is_inside| Step::PutBack { is_inside }),
        4 => Just(Step::Restore),
        4 => Just(Step::Verify),
        1 => Just(Step::Stop),
        2 => any::<bool>().prop_map(|is_killed| Step::Restart { is_killed }),
    ]
}

#[derive(Clone, Debug, PartialEq)]
enum Node {
    File(Vec<u8>, u32),
    Directory(u32),
    Symlink(PathBuf),
}

/// What counts of the tree, with the owner's permissions.
fn model(root: &Path) -> BTreeMap<PathBuf, Node> {
    let (mut nodes, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let stat = path.symlink_metadata().unwrap();
            let node = match path.file_name().unwrap().to_str().unwrap() {
                ".git" | ".dsh-safe-workflow" => continue,
                "__pycache__" if stat.is_dir() => continue,
                _ if stat.is_symlink() => Node::Symlink(path.read_link().unwrap()),
                _ if stat.is_dir() => Node::Directory(stat.mode() & 0o700),
                _ => Node::File(fs::read(&path).unwrap(), stat.mode() & 0o700),
            };
            pending.extend(stat.is_dir().then(|| path.clone()));
            nodes.insert(path.strip_prefix(root).unwrap().to_owned(), node);
        }
    }
    nodes
}

fn remove(path: &Path) -> std::io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}

/// Many edits fail, for want of a file or by a rule. The model is read from the tree, so that does no harm.
fn apply(edit: Edit, root: &Path, path: &str) -> std::io::Result<()> {
    let path = root.join(path);
    match edit {
        Edit::Write(text) => fs::write(path, text),
        Edit::WriteKeepingMtime(text) => {
            let mtime = path.metadata()?.modified()?;
            fs::write(&path, text).and_then(|()| fs::File::open(&path)?.set_modified(mtime))
        }
        Edit::Remove => remove(&path),
        Edit::Mkdir => fs::create_dir(&path).and_then(|()| fs::write(path.join("a"), "1")),
        Edit::Symlink(target) => std::os::unix::fs::symlink(target, path),
        Edit::Rename(to) => fs::rename(path, root.join(to)),
        Edit::Chmod(mode) => fs::set_permissions(path, PermissionsExt::from_mode(mode)),
    }
}

fn put_back(root: &Path, now: &BTreeMap<PathBuf, Node>, checked: &BTreeMap<PathBuf, Node>) -> std::io::Result<()> {
    now.iter()
        .filter(|(path, node)| checked.get(*path) != Some(node))
        .for_each(|(path, _)| drop(remove(&root.join(path))));
    for (path, node) in checked.iter().map(|(path, node)| (root.join(path), node)) {
        let permit = |mode: &u32| fs::set_permissions(&path, PermissionsExt::from_mode(mode | 0o44));
        match node {
            _ if path.symlink_metadata().is_ok() => {}
            Node::File(bytes, mode) => fs::write(&path, bytes).and_then(|()| permit(mode))?,
            Node::Directory(mode) => fs::create_dir(&path).and_then(|()| permit(mode))?,
            Node::Symlink(target) => std::os::unix::fs::symlink(target, &path)?,
        }
    }
    Ok(())
}

#[test]
fn fresh_means_that_the_tree_equals_the_one_that_was_checked() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (steps, seed) = (setting("FRESH_STEPS", 500), setting("FRESH_SEED", 1));
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut runner = TestRunner::new_with_rng(Config::default(), random);

    let mut p = Project::new(FLAGS);
    p.operator_start(json!({"checks": ["true"]}));
    let verify = |p: &Project| {
        assert_eq!(p.verify("true")["fresh"], true);
        (model(&p.real), p.ok(json!({"op": "checkpoint"}))["checkpoint"]["id"].as_str().unwrap().to_owned())
    };
    let (mut checked, mut checkpoint) = verify(&p);
    let (mut taken, mut was_fresh, mut went_stale, mut came_back) = (Vec::new(), true, 0, 0);
    for _ in 0..steps {
        let step = step().new_tree(&mut runner).unwrap().current();
        let root = |is_inside| if is_inside { p.ws.clone() } else { p.real.clone() };
        match step {
            Step::Edit { edit, path, is_inside } => drop(apply(edit, &root(is_inside), path)),
            Step::PutBack { is_inside } => drop(put_back(&root(is_inside), &model(&p.real), &checked)),
            Step::Restore => drop(p.sw(&["restore", &checkpoint, "--on-conflict", "overwrite"])),
            Step::Verify if p.guard.is_some() => {
                (checked, checkpoint) = verify(&p);
                (taken, was_fresh) = (Vec::new(), true);
            }
            Step::Stop => p.stop(),
            Step::Restart { is_killed: true } if p.guard.is_some() => {
                p.guard.take().unwrap().kill();
                p.restart(FLAGS);
            }
            Step::Restart { .. } | Step::Verify => p.restart(FLAGS),
        }
        taken.push(step);
        let status = if p.guard.is_some() { p.status() } else { p.sw(&["status", "--json"]).ok().json() };
        let is_equal = model(&p.real) == checked;
        let expected = if is_equal { "fresh" } else { "stale" };
        assert_eq!(status["checks"][0]["state"], expected, "seed {seed}: {} after {taken:#?}", status["checks"]);
        went_stale += u64::from(was_fresh && !is_equal);
        came_back += u64::from(!was_fresh && is_equal);
        was_fresh = is_equal;
    }
    assert!(
        went_stale > steps / 25 && came_back > steps / 50,
        "only {went_stale} went stale and {came_back} came back"
    );
}
