//! What history costs follows the change. Costs are bytes and system calls, never times.

use crate::image::noise;
use crate::operator::{Operator, checkpoint, disk_used, scratch_on, store};
use crate::support::{Guard, Run, Scratch, eventually};

/// From `/proc/PID/io` or `status`.
fn counter(guard: &Guard, file: &str, name: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/{}/{file}", guard.process.pid())).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
}

pub fn bytes_moved(guard: &Guard) -> u64 {
    counter(guard, "io", "rchar:") + counter(guard, "io", "wchar:")
}

/// Without the thread that hashes and packs in the background, which nothing waits for.
fn bytes_waited_for(guard: &Guard) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", guard.process.pid())).unwrap().map(Result::unwrap);
    let is_packer =
        |thread: &std::fs::DirEntry| std::fs::read(thread.path().join("comm")).is_ok_and(|it| it == b"packer\n");
    let packer = threads.filter(is_packer).map(|thread| format!("task/{}/io", thread.file_name().display())).next();
    let by_packer = || packer.as_ref().map_or(0, |io| counter(guard, io, "rchar:") + counter(guard, io, "wchar:"));
    loop {
        let (before, all) = (by_packer(), bytes_moved(guard));
        if before == by_packer() {
            return all - before;
        }
    }
}

pub fn store_size(s: &Scratch) -> u64 {
    let output = s.command("du").arg("-sb").arg(store(s)).run().stdout;
    output.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_small_change_to_a_gibibyte_file_copies_under_a_mebibyte() {
    let s = scratch_on("tmpfs", "3G");
    s.outside("yes 0123456789abcdef | head -c 1G > big").ok();
    let digest = || s.outside("cksum big").ok().stdout;
    let (before, guard) = (digest(), s.mount(&[]));
    for script in
        ["dd if=/dev/zero of=big bs=4k seek=70000 count=1 conv=notrunc", "echo more >> big", "mv big moved", "rm moved"]
    {
        let (moved, used) = (bytes_waited_for(&guard), disk_used(&s));
        s.sh(script).ok();
        checkpoint(&s);
        assert!(
            bytes_waited_for(&guard) - moved < 1 << 20,
            "{script} moved {} bytes",
            bytes_waited_for(&guard) - moved
        );
        assert!(disk_used(&s).saturating_sub(used) < 1 << 20, "{script}");
    }
    s.sw(&["restore", "start"]).ok();
    assert_eq!(digest(), before);
    assert!(counter(&guard, "status", "VmHWM:") < 64 << 10, "a restore holds the file in memory");
}

#[test]
fn where_there_are_reflinks_replacing_and_restoring_a_large_file_copies_nothing() {
    let s = scratch_on("xfs", "400M");
    s.outside("yes | head -c 64M > big").ok();
    let (before, used, guard) = (s.tree(), disk_used(&s), s.mount(&[]));
    let moved = bytes_waited_for(&guard);
    s.sh("echo short > big").ok();
    s.sw(&["restore", "start"]).ok();
    assert!(bytes_waited_for(&guard) - moved < 1 << 20, "{} bytes moved", bytes_waited_for(&guard) - moved);
    assert!(disk_used(&s).saturating_sub(used) < 8 << 20);
    s.tree().assert_same(&before);
}

#[test]
fn starting_checkpointing_and_restoring_touch_no_file_but_the_edited_one() {
    let s = scratch_on("tmpfs", "1G");
    for index in 0..10_000 {
        s.write(format!("tree/{}/bystander{index}", index % 100), "text\n");
    }
    s.write("edited", "line\n").outside("truncate -s 10G bystander.bin").ok();
    s.mount(&[]).stop();
    let size = store_size(&s);

    let trace = s.base.join("trace");
    let script = "safe-workflow checkpoint && echo other > edited && safe-workflow checkpoint";
    let traced =
        |args: &[&str]| s.command("strace").args(["-fAy", "-o"]).arg(&trace).arg("safe-workflow").args(args).run().ok();
    traced(&["run", "--", "sh", "-c", script]);
    assert!(store_size(&s) - size < 4096, "three checkpoints and an edit took {} bytes", store_size(&s) - size);
    traced(&["restore", "start"]);
    assert_eq!(s.read("edited"), "line\n");
    let trace = s.read(trace);
    assert!(trace.contains("\"edited\""), "the trace shows nothing");
    // The directories are listed once at the start, for the other names of secrets.
    assert_eq!(trace.lines().find(|line| line.contains("bystander")), None);
}

#[test]
fn renaming_a_directory_and_restoring_it_store_two_names_each() {
    let s = scratch_on("tmpfs", "1G");
    for index in 0..2000 {
        s.write(format!("dir/{index}"), "text\n");
    }
    let _guard = s.mount(&[]);
    let size = store_size(&s);
    s.sh("mv dir moved").ok();
    s.sw(&["restore", "start"]).ok();
    assert!(store_size(&s) - size < 4096);
}

#[test]
fn memory_and_what_start_up_reads_hardly_grow_with_the_store() {
    let s = scratch_on("tmpfs", "2G");
    s.write("file", "");
    let guard = s.mount(&[]);
    let mut operator = Operator::of(&s);
    let mut fill = |rounds: usize| {
        for round in 0..rounds {
            std::fs::write(s.ws.join("file"), noise((rounds + round) as u64, 100_000)).unwrap();
            operator.checkpoint();
        }
    };
    let memory = || counter(&guard, "status", "RssAnon:");
    fill(200);
    let early = memory();
    fill(2000);
    // Packing keeps an index of under one part in a hundred. Its buffers go when it rests.
    eventually(&format!("memory is back near {early} KiB"), || memory() < early + 8192);
    guard.stop();
    assert!(store_size(&s) > 200 << 20);
    let at_start = bytes_waited_for(&s.mount(&[]));
    assert!(at_start < 16 << 20, "{at_start} bytes");
}
