//! Going back on a disk that has no byte left for the user, with the store on the same disk.

use crate::image::{Image, noise};

const DISKS: [(&str, &str); 2] = [("ext4", "64M"), ("xfs", "320M")];

/// Smaller and smaller files take what the large one left.
fn fill(place: &str) -> String {
    format!(
        "fallocate -l $(($(stat -f -c '%a * %S' .) - 2000000)) {place}; cat /dev/zero >> {place}
         for size in 65536 4096 1024; do for n in $(seq 200); do
             head -c $size /dev/zero > {place}.$size.$n || break
         done; done; true"
    )
}

#[test]
fn a_deleted_file_comes_back_whole_and_history_goes_on() {
    for (kind, size) in DISKS {
        let image = Image::new(kind, size);
        let s = &image.s;
        s.write("big", noise(1, 24 << 20)).write("small", "mine\n");
        let before = s.tree();
        s.run(&[], "rm big; echo agent > small").ok();
        let after = s.tree();
        s.outside(&fill("~/ballast")).says("No space left");
        s.sw(&["undo"]).ok();
        s.tree().assert_same(&before);
        s.sw(&["fsck"]).ok();

        s.outside("rm ~/ballast*").ok();
        s.sw(&["redo"]).ok();
        s.tree().assert_same(&after);
        s.sw(&["restore", "cp-1"]).ok();
        s.run(&[], "echo agent | dd of=big bs=1M seek=5 conv=notrunc").ok();
        s.sw(&["restore", "cp-1"]).ok();
        s.tree().assert_same(&before);
        s.sw(&["gc", "--all"]).ok();
        s.sw(&["fsck"]).ok();
    }
}

#[test]
fn after_the_agent_filled_the_disk_undo_works_and_one_command_frees_the_space() {
    for (kind, size) in DISKS {
        let image = Image::new(kind, size);
        let s = &image.s;
        s.write("small", "mine\n");
        let (before, free) = (s.tree(), image.free_bytes());
        let script = "echo agent > small; fallocate -l $(($(stat -f -c '%a * %S' .) - 2000000)) log; yes >> log";
        s.run(&[], script).says("No space left");
        s.sw(&["undo"]).ok().says("gc --all");
        s.tree().assert_same(&before);
        s.sw(&["gc", "--all"]).ok();
        assert!(image.free_bytes() > free - (4 << 20), "{} of {free} bytes are free", image.free_bytes());
        s.sw(&["fsck"]).ok();
    }
}

#[test]
fn what_the_agent_filled_the_disk_with_makes_way_for_what_it_deleted() {
    for (kind, size) in DISKS {
        let image = Image::new(kind, size);
        let s = &image.s;
        for index in 0..60 {
            s.write(format!("src/{index}"), noise(index, 100_000));
        }
        let before = s.tree();
        let script = "rm -r src; fallocate -l $(($(stat -f -c '%a * %S' .) - 2000000)) log; yes >> log";
        s.run(&[], script).says("No space left");
        s.sw(&["undo"]).ok().says("cannot bring back log");
        s.tree().assert_same(&before);
        s.sw(&["fsck"]).ok();
    }
}

#[test]
fn a_file_that_the_agent_grew_until_the_disk_was_full_is_cut_back() {
    for (kind, size) in DISKS {
        let image = Image::new(kind, size);
        let s = &image.s;
        s.write("log", noise(1, 500_000));
        let (before, free) = (s.tree(), image.free_bytes());
        s.run(&[], "yes | dd of=log bs=1M iflag=fullblock oflag=append conv=notrunc").says("No space left");
        s.sw(&["undo"]).ok().says("cannot bring back log");
        s.tree().assert_same(&before);
        assert!(image.free_bytes() > free - (4 << 20), "{} of {free} bytes are free", image.free_bytes());
        s.sw(&["redo"]).exits(1).says("log");
        s.tree().assert_same(&before);
    }
}

#[test]
fn a_large_file_that_was_written_over_comes_back_too() {
    let image = Image::new("ext4", "64M");
    let s = &image.s;
    s.write("big", noise(1, 20 << 20));
    let before = s.tree();
    s.run(&[], "echo agent > big").ok();
    s.outside(&fill("~/ballast")).says("No space left");
    s.sw(&["undo"]).ok();
    s.tree().assert_same(&before);
    assert_eq!(s.sw(&["diff", "cp-1"]).ok().stdout, "");
    s.sw(&["redo"]).ok();
    assert_eq!(s.read("big"), "agent\n");
    s.sw(&["restore", "cp-1"]).ok();
    s.tree().assert_same(&before);
}
