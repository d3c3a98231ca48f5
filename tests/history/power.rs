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
        match rng.random_range(0..9) {
            0 | 1 => format!("{bytes} > {one}"),
            2 => format!("{bytes} >> {one}"),
            3 => format!("{bytes} | dd of={one} bs=64k seek=1 conv=notrunc"),
            4 | 5 => format!("{bytes} > {one}.new; mv {one}.new {one}"),
            6 => format!("rm {one}"),
            7 => format!("mv {one} {other}"),
            _ => format!("chmod 640 {one}"),
        }
    };
    let script: String = (0..rng.random_range(1..8)).map(|_| change(rng) + "\n").collect();
    println!("{script}");
    script
}

/// The kernel writes back what it likes, when it likes. Here that is names without their data, and one file's data.
fn write_back_a_part(image: &Image, rng: &mut TestRng) {
    File::create(image.top.join("unrelated")).and_then(|unrelated| unrelated.sync_all()).unwrap();
    File::open(image.s.real.join(file(rng.random_range(0..FILES)))).and_then(|file| file.sync_all()).ok();
}

#[derive(Debug, Default)]
struct Tally {
    cuts: u64,
    /// Restores that gave the checkpoint back exactly, and those that named what they could not.
    exact: u64,
    named: u64,
}

fn cut_once(image: &mut Image, seed: u64, tally: &mut Tally) {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    image.begin_afresh();
    let s = &image.s;
    for index in 0..FILES {
        s.write(file(index), noise(index as u64, SIZES[index / 3]));
    }
    image.sync();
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
        let restored = s.sw(&["restore", id, "--json"]);
        if restored.code == 0 || at_rest.is_some() {
            restored.ok();
            s.tree().assert_same(tree);
            tally.exact += 1;
        } else {
            let forced = ["restore", id, "--json", "--on-conflict", "overwrite"];
            let planned = s.sw(&[&forced[..], &["--dry-run"]].concat()).json();
            for failed in [restored, s.sw(&forced)].into_iter().filter(|output| output.code != 0) {
                let code = &failed.json()["error"]["code"];
                assert!(code == "conflict" || code == "store_damaged", "{failed}");
            }
            assert_named(s, tree, &planned);
            tally.named += 1;
        }
    }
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
