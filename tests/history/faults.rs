//! A store that cannot be written: the change fails, and what did change can be undone.

use serde_json::json;

use crate::image::noise;
use crate::operator::{Operator, checkpoint, scratch_on, store};
use crate::support::{Guard, Run, Scratch};

/// Every kind of record, inline and in a blob, with a checkpoint and a restore among them.
const WORK: [&str; 3] = [
    "echo more >> small; dd if=/dev/zero of=large bs=4k seek=20 count=1 conv=notrunc status=none; chmod 600 small
     mkdir dir/new; mv dir moved; ln small moved/link; rm doomed; mv other small; : > emptied; ln -s x symlink",
    "echo again > small; rm -r moved",
    "echo last > small",
];

fn workspace() -> Scratch {
    let s = scratch_on("tmpfs", "256M");
    s.write("small", "small\n").write("other", "other\n").write("dir/file", "file\n");
    for name in ["large", "doomed", "emptied"] {
        s.write(name, name.repeat(60_000));
    }
    s
}

/// Whether the fault was ever met.
fn survives(fault: &str) -> bool {
    let s = workspace();
    let mut acknowledged = vec![("cp-1".to_owned(), s.tree())];
    s.mount(&[]).stop();

    let mut command = s.binary(&["mount", "--foreground", "-C", s.ws.to_str().unwrap()]);
    let mut process =
        command.env("SAFE_WORKFLOW_FAIL_WRITE", fault).env("SAFE_WORKFLOW_LOG", "warn").current_dir(&s.base).start();
    crate::support::eventually("the guard has started or failed", || {
        (process.stdout() + &process.stderr()).contains("Guarding ") || !process.is_running()
    });
    let mut is_met = !process.is_running();
    if !is_met {
        let (guard, mut operator) = (Guard { process }, Operator::of(&s));
        for (index, script) in WORK.iter().enumerate() {
            is_met |= !s.sh(script).stderr.is_empty();
            let request = [json!({"op": "checkpoint"}), json!({"op": "restore", "checkpointId": "cp-1"})];
            let reply = operator.try_send(request[index % 2].clone());
            is_met |= reply.get("error").is_some();
            if let Some(id) = reply["checkpoint"]["id"].as_str() {
                acknowledged.push((id.to_owned(), s.tree()));
            }
        }
        guard.kill();
    }

    let guard = s.mount(&[]);
    let mut operator = Operator::of(&s);
    operator.assert_whole();
    for (id, tree) in acknowledged.iter().rev() {
        operator.restore(id);
        s.tree().assert_same(tree);
    }
    guard.stop();
    is_met
}

#[test]
fn failing_the_nth_write_for_every_n_leaves_nothing_that_cannot_be_undone() {
    // Failing all writes from the Nth on always shows, so it tells where the writes end.
    let writes = (1..).find(|n| {
        println!("failing write {n}");
        survives(&n.to_string());
        !survives(&format!("{n}+"))
    });
    assert!(writes.unwrap() > 30, "only {writes:?} writes were seen");
}

/// Blobs and segments are packed, packs are swept, and segments are rewritten, by one `gc --all`.
#[test]
fn failing_the_nth_write_of_packing_and_sweeping_for_every_n_loses_nothing() {
    let s = scratch_on("tmpfs", "256M");
    let mut starts = Vec::new();
    for run in 0..4 {
        s.write("large", [noise(0, 300_000), noise(run, 50_000)].concat());
        for index in 0..3 {
            s.write(format!("small{index}"), noise(10 * run + index + 10, 100_000));
        }
        let tree = s.tree();
        s.run(&[], "rm large small*").ok();
        starts.push((s.sw(&["checkpoints", "--json"]).ok().json()["checkpoints"][0]["id"].clone(), tree));
        if run == 2 {
            s.sw(&["gc"]).ok();
        }
    }
    let (kept, store) = (s.base.join("kept"), store(&s));
    s.command("cp").arg("-a").args([&store, &kept]).run().ok();
    let passes = |fault: String| {
        println!("failing write {fault}");
        let script = r#"rm -rf "$1" large small* && cp -a "$0" "$1""#;
        s.command("sh").args(["-c", script]).args([&kept, &store]).run().ok();
        let has_passed = s.binary(&["gc", "--all"]).env("SAFE_WORKFLOW_FAIL_WRITE", fault).run().code == 0;
        s.sw(&["fsck"]).ok();
        for (id, tree) in starts[2..].iter().rev() {
            s.sw(&["restore", id.as_str().unwrap(), "--on-conflict", "overwrite"]).ok();
            s.tree().assert_same(tree);
        }
        has_passed
    };
    let writes = (1..).find(|n| passes(n.to_string()) & passes(format!("{n}+")));
    assert!(writes.unwrap() > 10, "only {writes:?} writes were seen");
}

#[test]
fn on_a_full_disk_changes_fail_and_the_rest_can_be_undone() {
    for kind in ["ext4", "tmpfs"] {
        let s = scratch_on(kind, "24M");
        for index in 0..40 {
            s.write(format!("src/{index}"), format!("{index}\n").repeat(40_000));
        }
        let (before, guard) = (s.tree(), s.mount(&[]));
        let start = checkpoint(&s);
        s.outside("head -c 100M /dev/zero > ballast; truncate -s -600K ballast").says("No space left");
        let output =
            s.sh("for f in src/*; do printf changed | dd of=$f conv=notrunc status=none || echo $f; done; rm src/3*");
        let refused: Vec<_> = output.stdout.lines().filter(|path| s.exists(path)).collect();
        assert!((1..40).contains(&refused.len()), "{output}");
        assert!(refused.iter().all(|path| !s.read(path).starts_with("changed")));
        output.says("No space left");
        guard.kill();

        s.outside("rm ballast").ok();
        let _guard = s.mount(&[]);
        s.sw(&["fsck"]).ok();
        s.sw(&["restore", &start]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn once_the_store_is_deleted_changes_fail_and_the_log_names_the_fix() {
    let s = Scratch::new();
    s.write("a", "mine\n");
    let _guard = s.mount(&[]);
    std::fs::remove_dir_all(s.store().join("checkpoints")).unwrap();
    s.sh("echo x > a").fails();
    s.sh("rm a").fails();
    assert_eq!(s.read("a"), "mine\n");
    s.sw(&["log"]).ok().says("was deleted").says("Restart the guard");
}
