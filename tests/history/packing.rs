//! What content costs at rest, and that all of its bytes are checked.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use serde_json::json;

use crate::cost::{bytes_moved, store_size};
use crate::image::{Image, noise};
use crate::operator::{Operator, scratch_on, setting, store};
use crate::support::{Scratch, eventually};

/// Lines that hardly compress, so that only sharing can make their versions small.
fn lines(bytes: usize) -> Vec<u8> {
    let mut text = noise(0, bytes);
    text.iter_mut().enumerate().for_each(|(at, byte)| *byte = if at % 64 == 63 { b'\n' } else { b' ' + *byte % 95 });
    text
}

/// `PACKED_VERSIONS` is 1,000 in the long run, and the bound is 50 MiB for so many.
#[test]
fn a_line_changed_at_each_checkpoint_costs_about_a_chunk() {
    let versions = setting("PACKED_VERSIONS", 200) as usize;
    let s = scratch_on("tmpfs", "2G");
    let mut text = lines(1 << 20);
    s.write("file", &text);
    let guard = s.mount(&[]);
    let (mut operator, mut kept) = (Operator::of(&s), Vec::new());
    let empty = store_size(&s);
    for version in 0..versions {
        let id = operator.checkpoint();
        kept.extend((version % 67 == 0).then(|| (id, s.tree())));
        let at = version * 7919 * 64 % (1 << 20);
        text.splice(at..at + 4, format!("version {version}").into_bytes());
        // Editors save in both ways.
        let name = if version % 2 == 0 { "file" } else { "file.new" };
        fs::write(s.ws.join(name), &text).and_then(|()| fs::rename(s.ws.join(name), s.ws.join("file"))).unwrap();
    }
    let bound = versions as u64 * (50 << 20) / 1000;
    eventually("the versions are packed", || store_size(&s) - empty < bound);
    guard.stop();
    let size = store_size(&s) - empty;
    println!("{versions} versions take {size} bytes");
    assert!(size < bound, "{versions} versions take {size} bytes");
    for (id, tree) in kept.iter().rev() {
        s.sw(&["restore", id]).ok();
        s.tree().assert_same(tree);
    }
    s.sw(&["fsck"]).ok();
}

#[test]
fn small_files_of_earlier_runs_are_packed_unasked_and_gc_frees_what_is_dropped() {
    let s = scratch_on("tmpfs", "1G");
    s.run(&[], "true").ok();
    let empty = store_size(&s);
    for copy in 0..40 {
        s.write(format!("copies/{copy}"), noise(1, 200_000));
        s.write(format!("texts/{copy}"), format!("line of {copy}\n").repeat(10_000));
    }
    let before = s.tree();
    s.run(&[], "rm -r copies texts").ok();
    let start = s.sw(&["checkpoints", "--json"]).ok().json()["checkpoints"][0]["id"].clone();
    (0..2).for_each(|run| drop(s.run(&[], &format!("touch {run}")).ok()));
    assert!(store_size(&s) - empty < 400_000, "{} bytes", store_size(&s) - empty);
    s.sw(&["diff", start.as_str().unwrap(), "--", "texts/7"]).ok().says("-line of 7");
    s.sw(&["restore", start.as_str().unwrap()]).ok();
    s.tree().assert_same(&before);

    (0..2).for_each(|run| drop(s.run(&[], &format!("touch {run}")).ok()));
    s.sw(&["gc", "--all"]).ok();
    assert!(store_size(&s) - empty < 30_000, "{} bytes", store_size(&s) - empty);
    s.sw(&["fsck"]).ok();
}

fn largest_file(s: &Scratch) -> PathBuf {
    let files = ["blobs", "packs"].into_iter().flat_map(|dir| fs::read_dir(store(s).join(dir)).unwrap());
    files.map(|entry| entry.unwrap().path()).max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

/// Between the places that the samples of a kept inode cover.
fn flip_a_byte(s: &Scratch, keeps_time: bool) {
    let file = File::options().read(true).write(true).open(largest_file(s)).unwrap();
    let (time, mut byte) = (file.metadata().unwrap().modified().unwrap(), [0]);
    file.read_exact_at(&mut byte, 3_000_001).and_then(|()| file.write_all_at(&[!byte[0]], 3_000_001)).unwrap();
    if keeps_time {
        file.set_modified(time).unwrap();
    }
}

#[test]
fn a_flipped_byte_in_a_large_pre_image_is_named_and_the_rest_is_restored() {
    // A kept inode, a copy, a reflink, and a pack.
    for (kind, change, is_packed) in
        [("ext4", "rm big", false), ("ext4", ": > big", false), ("xfs", ": > big", false), ("ext4", "rm big", true)]
    {
        let image = Image::new(kind, "320M");
        let s = &image.s;
        s.write("big", noise(1, 8 << 20)).write("small", "mine\n");
        s.run(&[], &format!("{change}; echo agent > small")).ok();
        if is_packed {
            s.sw(&["gc"]).ok();
        }
        assert_eq!(largest_file(s).extension().is_some(), is_packed);
        flip_a_byte(s, true);
        s.sw(&["fsck"]).exits(1).says("damaged").says("big");
        s.sw(&["undo"]).exits(1).says("damaged").says("big");
        assert_eq!(s.read("small"), "mine\n");
        assert!(!s.exists("big") || s.read("big").is_empty());
    }
}

#[test]
fn a_write_to_a_kept_inode_shows_before_it_has_been_hashed() {
    let image = Image::new("ext4", "64M");
    let s = &image.s;
    s.write("big", noise(1, 8 << 20));
    let guard = s.mount(&[]);
    s.sh("rm big").ok();
    guard.kill();
    flip_a_byte(s, false);
    let _guard = s.mount(&[]);
    s.sw(&["restore", "cp-1"]).exits(1).says("damaged").says("big");
    assert!(!s.exists("big"));
}

#[test]
fn the_holes_of_a_sparse_file_cost_nothing() {
    for change in [
        "rm sparse",
        ": > sparse",
        "truncate -s 5M sparse",
        "echo x > new; mv new sparse",
        "cp sparse copy; echo x | dd of=copy bs=1M seek=1399 conv=notrunc; mv copy sparse",
    ] {
        println!("{change}");
        let s = scratch_on("tmpfs", "100M");
        s.outside("truncate -s 1400M sparse; for at in 0 700 1300; do echo data | dd of=sparse bs=1M seek=$at conv=notrunc; done").ok();
        let guard = s.mount(&[]);
        let mut operator = Operator::of(&s);
        let start = operator.checkpoint();
        s.sh(change).ok();
        let moved = bytes_moved(&guard);
        operator.checkpoint();
        for command in [
            &["status"][..],
            &["diff", &start],
            &["fsck"],
            &["restore", &start],
            &["diff", &start],
            &["redo"],
            &["gc"],
            &["fsck"],
        ] {
            s.sw(command).ok();
        }
        operator.send(json!({"op": "restore", "checkpointId": start}));
        assert!(bytes_moved(&guard) - moved < 4 << 20, "{} bytes moved", bytes_moved(&guard) - moved);
        let (file, mut data) = (File::open(s.real.join("sparse")).unwrap(), [0; 6]);
        for at in [0, 700, 1300] {
            file.read_exact_at(&mut data, at << 20).unwrap();
            assert_eq!(&data, b"data\n\0");
        }
        let stat = file.metadata().unwrap();
        assert!(stat.len() == 1400 << 20 && stat.blocks() * 512 < 100_000, "{stat:?}");
    }
}
