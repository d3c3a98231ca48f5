//! How many requests common work sends to the guard. Speed follows these counts, and unlike times they repeat.

use crate::support::{Run, Scratch, Who};

const FILES: u64 = 1000;

/// 20 directories of 50 small files.
fn tree() -> Scratch {
    let s = Scratch::new();
    for n in 0..FILES {
        s.write(format!("src/{}/{n}.txt", n % 20), "some text\n".repeat(50));
    }
    s
}

fn requests(s: &Scratch) -> u64 {
    let mut status = s.binary(&["status", "--json", "-C", s.ws.to_str().unwrap()]);
    status.current_dir(&s.base).run().ok().json()["requests"].as_u64().unwrap()
}

#[track_caller]
fn assert_requests(s: &Scratch, script: &str, expected: std::ops::Range<u64>) {
    let before = requests(s);
    s.sh(script).ok();
    let sent = requests(s) - before;
    assert!(expected.contains(&sent), "`{script}` sent {sent} requests, expected {expected:?}");
}

/// So many for each file, and a few for the directories and the shell.
fn each(count: u64) -> std::ops::Range<u64> {
    count * FILES..count * FILES + 200
}

#[test]
fn a_warm_tree_is_walked_without_the_guard() {
    let s = tree();
    // Files as old as the index would be read again by every `git status`.
    s.outside("find src -exec touch -d yesterday {} + && git init -q && git add . && git commit -qm one").ok();
    let _guard = s.mount(&[]);
    s.sh("git status && find . -ls && find . -ls").ok();
    assert_requests(&s, "git status", 1..200);
    assert_requests(&s, "find . -ls", 0..20);
}

#[test]
fn reading_a_file_is_an_open_and_a_release() {
    let s = tree();
    let _guard = s.mount(&[]);
    assert_requests(&s, "grep -r text src", each(2));
    assert_requests(&s, "grep -r text src", each(2));
}

#[test]
fn changing_a_file_takes_a_fixed_few() {
    let s = tree();
    let _guard = s.mount(&[]);
    s.sh("find src -ls && mkdir new").ok();
    // Open, a look for file capabilities to clear, write, release.
    assert_requests(&s, "for f in src/*/*; do echo new > $f; done", each(4));
    // Lookup, create, write, release. Here and below, older kernels also ask for the directory's attributes each time.
    assert_requests(&s, "for n in {1..1000}; do echo new > new/$n; done", each(4).start..each(5).end);
    // Unlink and forget. The kernel may send several forgets as one.
    assert_requests(&s, "rm -r new", FILES..each(3).end);
}

/// What `script` sends under `run`, as a plain user, once `before` has run there.
fn sent_under_run(s: &Scratch, before: &str, script: &str) -> u64 {
    let mut run = s.confined(&[], &format!("set -e; {before}; echo ready; read; {script}; echo done; read")).start();
    run.wait_for("ready");
    let from = requests(s);
    run.send_line("");
    run.wait_for("done");
    let sent = requests(s) - from;
    run.send_line("");
    run.wait().ok();
    sent
}

#[test]
fn under_run_imports_searches_and_archives_take_as_few() {
    let s = Scratch::of(Who::User);
    for n in 0..FILES {
        s.write(format!("node_modules/a/{n}.js"), format!("exports.n = {n}"));
        s.write(format!(".venv/lib/m{n}.py"), format!("n = {n}"));
    }
    s.sh("python3 -m compileall -q .venv && tar cf ../a.tar -C node_modules a").ok();
    let node = "node -e 'for (let n = 0; n < 1000; n++) require(`a/${n}.js`)'";
    let python = "PYTHONPATH=.venv/lib python3 -c 'for n in range(1000): __import__(f\"m{n}\")'";
    let (search, untar) = ("rg -q exports.m node_modules || test $? = 1", "tar xf ../a.tar --no-same-owner");
    // Python also asks whether each file is a terminal. tar sets its times, and older kernels ask about its directory.
    let cases = [
        (node, node, 2, 2),
        (python, python, 3, 3),
        (search, search, 2, 2),
        (":", untar, 5, 6),
        (untar, "rm -r a", 1, 3),
    ];
    for (before, script, least, most) in cases {
        let sent = sent_under_run(&s, before, script);
        assert!((least * FILES..each(most).end).contains(&sent), "`{script}` sent {sent} requests");
    }
}

#[test]
fn the_guard_does_not_run_while_nothing_happens() {
    let s = tree();
    let guard = s.mount(&[]);
    s.sh("grep -r text src && echo x > new").ok();
    s.write("theirs", "");
    let switches = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", guard.process.pid())).unwrap();
        let statuses = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
        statuses.map(|status| status.lines().filter(|line| line.contains("ctxt_switches")).collect()).collect()
    };
    crate::support::eventually("no thread of the guard wakes for two seconds", || {
        let before: Vec<String> = switches();
        std::thread::sleep(std::time::Duration::from_secs(2));
        switches() == before
    });
}
