//! Power cuts on ext4 and XFS. `POWER_CUTS` (on each) and `POWER_SEED` make it run longer and elsewhere.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::image::{Image, noise};
use crate::operator::{Operator, setting};
use crate::support::{Guard, Run, Scratch, Tree};

const SIZES: [usize; 4] = [10, 5_000, 100_000, 600_000];
const FILES: usize = 12;

fn file(index: usize) -> String {
    format!("dir{}/file{index}", index % 4)
}

/// A few changes by an agent, in which one that fails does not stop the rest.
fn changes(rng: &mut TestRng) -> String {
    let change = |rng: &mut TestRng| {
        let [one, other] = [(); 2].map(|()| file(rng.random_range(0..FILES + 4)));
        let bytes = format!("yes {} | head -c {}", rng.random::<u64>(), SIZES[rng.random_range(0..4)]);
        match rng.random_range(0..11) {
            0 | 1 => format!("{bytes} > {one}"),
            2 => format!("{bytes} >> {one}"),
            3 => format!("{bytes} | dd of={one} bs=64k seek=1 conv=notrunc"),
            4 | 5 => format!("{bytes} > {one}.new; mv {one}.new {one}"),
            6 => format!("rm {one}"),
            7 => format!("mv {one} {other}"),
            8 => format!("{bytes} 1<> {one}"),
            9 => format!("truncate -cs 7 {one}"),
            _ => format!("chmod 640 {one}"),
        }
    };
    let script: String = (0..rng.random_range(1..8)).map(|_| change(rng) + "\n").collect();
    println!("{script}");
    script
}

/// The kernel writes back what it likes, when it likes. Here that is names without their data and one file's data, or
/// data without the times that go with it, or the one after the other.
fn write_back_a_part(image: &Image, rng: &mut TestRng) {
    let kind = rng.random_range(0..4);
    if kind != 0 {
        write_back_names(image);
        File::open(image.s.real.join(file(rng.random_range(0..FILES)))).and_then(|file| file.sync_all()).ok();
    }
    if kind <= 1 {
        write_back_data(image);
    }
}

fn write_back_names(image: &Image) {
    File::create(image.top.join("unrelated")).and_then(|unrelated| unrelated.sync_all()).unwrap();
}

fn write_back_data(image: &Image) {
    for file in (0..FILES).filter_map(|index| File::open(image.s.real.join(file(index))).ok()) {
        safe_workflow_fs::start_writeback(file).unwrap();
    }
    std::thread::sleep(Duration::from_millis(5));
}

#[derive(Debug, Default)]
struct Tally {
    cuts: u64,
    /// Restores that gave the checkpoint back exactly, and those that named what they could not.
    exact: u64,
    named: u64,
}

fn fill_afresh(image: &mut Image) {
    image.begin_afresh();
    for index in 0..FILES {
        image.s.write(file(index), noise(index as u64, SIZES[index / 3]));
    }
    image.sync();
}

fn cut_once(image: &mut Image, seed: u64, tally: &mut Tally) {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    fill_afresh(image);
    let s = &image.s;
    let mut guard = Some(s.mount(&[]));
    let mut operator = Operator::of(s);
    let mut returned = vec![(operator.checkpoint(), s.tree())];
    for _ in 0..rng.random_range(1..4) {
        s.sh(&changes(&mut rng));
        if rng.random() {
            write_back_a_part(image, &mut rng);
        }
        returned.push((operator.checkpoint(), s.tree()));
    }
    let earlier = returned[rng.random_range(0..returned.len() - 1)].0.clone();
    let pause = Duration::from_micros(rng.random_range(0..20_000));

    // With nothing under way at the cut, nothing at all may be lost.
    let mut at_rest = None;
    let mut agent = None;
    match seed % 8 {
        0 => at_rest = Some(s.tree()),
        1 => {
            operator.restore(&earlier);
            at_rest = Some(s.tree());
        }
        2 => {
            s.sh(&changes(&mut rng));
            guard.take().unwrap().stop();
            at_rest = Some(s.tree());
        }
        3 => {
            at_rest = Some(s.tree());
            operator.post(&json!({"op": "gc"}));
            std::thread::sleep(pause);
        }
        4 => {
            operator.post(&json!({"op": "restore", "checkpointId": earlier}));
            std::thread::sleep(pause / 4);
            write_back_a_part(image, &mut rng);
        }
        5 => {
            agent = Some(s.command("bash").args(["-c", &changes(&mut rng).repeat(50)]).start());
            std::thread::sleep(pause * 50);
            write_back_a_part(image, &mut rng);
        }
        _ => {
            s.sh(&changes(&mut rng));
            std::thread::sleep(pause * (seed % 2 * 60) as u32);
            write_back_a_part(image, &mut rng);
        }
    }
    image.cut_power();
    guard.into_iter().for_each(Guard::kill);
    drop((agent, operator));
    image.power_on();
    tally.cuts += 1;

    if let Some(tree) = &at_rest {
        s.tree().assert_same(tree);
    }
    s.sw(&["fsck"]).ok();
    for (id, tree) in returned.iter().rev() {
        let is_exact = restore_or_name(s, id, tree);
        assert!(is_exact || at_rest.is_none(), "{}", s.sw(&["restore", id]));
        *(if is_exact { &mut tally.exact } else { &mut tally.named }) += 1;
    }
}

/// Says whether the checkpoint came back exactly, with no question.
fn restore_or_name(s: &Scratch, id: &str, tree: &Tree) -> bool {
    let restored = s.sw(&["restore", id, "--json"]);
    if restored.code == 0 {
        s.tree().assert_same(tree);
        return true;
    }
    let forced = ["restore", id, "--json", "--on-conflict", "overwrite"];
    let planned = s.sw(&[&forced[..], &["--dry-run"]].concat()).json();
    for failed in [restored, s.sw(&forced)].into_iter().filter(|output| output.code != 0) {
        let code = &failed.json()["error"]["code"];
        assert!(code == "conflict" || code == "store_damaged", "{failed}");
    }
    assert_named(s, tree, &planned);
    false
}

/// A file with wrong bytes is named itself. For one that is gone without a record, its directory is all that is known.
fn assert_named(s: &Scratch, wanted: &Tree, restored: &Value) {
    let conflicts = restored["conflicts"].as_array().unwrap_or_else(|| panic!("{restored}"));
    let named: Vec<_> = conflicts.iter().map(|conflict| PathBuf::from(conflict["path"].as_str().unwrap())).collect();
    for path in s.tree().differences(wanted) {
        let dir = path.parent().filter(|_| !s.exists(&path)).map(Path::to_owned);
        let (found, wanted) = (s.tree().0.remove(&path), wanted.0.get(&path));
        let is_named = named.contains(&path) || dir.is_some_and(|dir| named.contains(&dir));
        assert!(is_named, "{path:?} is {found:?} and not {wanted:?}, and is not in {restored}");
    }
}

fn cut_on(kind: &str) {
    let (seed, cuts) = (setting("POWER_SEED", 0), setting("POWER_CUTS", 8));
    let (mut image, mut tally) = (Image::new(kind, "320M"), Tally::default());
    for seed in seed..seed + cuts {
        println!("POWER_SEED={seed}");
        cut_once(&mut image, seed, &mut tally);
    }
    println!("{kind}: {tally:?}");
}

#[test]
fn on_ext4_a_restore_after_a_cut_is_exact_or_names_what_is_not() {
    cut_on("ext4");
}

#[test]
fn on_xfs_a_restore_after_a_cut_is_exact_or_names_what_is_not() {
    cut_on("xfs");
}

/// Cuts the power once the data that `script` wrote is on the disk. Says whether the checkpoint before can be had whole.
fn cut_after(image: &mut Image, script: &str) -> bool {
    fill_afresh(image);
    let s = &image.s;
    let guard = s.mount(&[]);
    let (id, tree) = (Operator::of(s).checkpoint(), s.tree());
    s.sh(script).ok();
    write_back_data(image);
    image.cut_power();
    guard.kill();
    image.power_on();
    restore_or_name(s, &id, &tree);
    s.tree().differences(&tree).is_empty()
}

#[test]
fn bytes_that_are_written_over_never_reach_the_disk_unseen() {
    let (small, large) = (file(7), file(10));
    let over = |path: &str, block| format!("echo over | dd of={path} bs=64k seek={block} conv=notrunc");
    for kind in ["ext4", "xfs"] {
        let mut image = Image::new(kind, "320M");
        for script in [
            over(&small, 1),
            format!("truncate -s 7 {small}"),
            format!("exec 3<> {small}; echo more >> {small}; echo over >&3"),
            format!("{}; sleep 2", over(&large, 1)),
        ] {
            assert!(cut_after(&mut image, &script), "{script} on {kind}");
        }
        // Only a large file's first block waits for its pre-image, so these may be named.
        for pause in [0.0, 1.2] {
            let [one, two, three] = [1, 3, 5].map(|block| over(&large, block));
            cut_after(&mut image, &format!("{one}; sleep {pause}; {two}; {three}"));
        }
    }
}
