//! `watch` in a real terminal.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Process, Run, Scratch, Terminal, eventually};
use crate::transcript::assert_snapshot;
use crate::{assert_current, await_questions, project};

fn watching(scratch: &Scratch, columns: u16, rows: u16) -> Terminal {
    let terminal = Terminal::new(scratch, columns, rows);
    terminal.enter(
        "m=$(stty -g); sh -c 'echo $$ > ../pid; exec safe-workflow watch'; echo status $? same $(stty -g | grep -c $m)",
    );
    terminal.wait_for("› cp-");
    terminal
}

fn writer(scratch: &Scratch, path: &str) -> Process {
    scratch.command("sh").args(["-c", &format!("echo new >> {path}")]).start()
}

/// Presses `key` once question `id` has been there long enough to have been read.
#[track_caller]
fn answer(terminal: &Terminal, id: u32, key: &str) {
    terminal.wait_for(&format!("Question {id} "));
    std::thread::sleep(Duration::from_millis(600));
    terminal.press(key);
}

/// The screen with a fixed clock, pid and directory.
fn picture(scratch: &Scratch, screen: &str) -> String {
    let screen = screen.replace(scratch.ws.to_str().unwrap(), "/home/me/greeter");
    let is_clock =
        |word: &str| word.len() == 8 && word.split(':').all(|part| part.len() == 2 && part.parse::<u8>().is_ok());
    let mut previous = "";
    let words = screen.split(' ').map(|word| match std::mem::replace(&mut previous, word) {
        "(pid" => "4821),",
        _ if is_clock(word) => "14:02:31",
        _ if word.starts_with("wf-") => "wf-20260131140231",
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_picture_in_the_docs_is_what_it_shows() {
    let scratch = project();
    let _guard = scratch.mount(&["--ask", "db/**"]);
    let checks = ["--check", "sh tests/greet.sh", "--check", "sh -n src/greet.sh"];
    scratch.sw(&[&["start", "Fix the greeting", "--allow", "src/**", "--allow", "db/**"], &checks[..]].concat()).ok();
    let terminal = watching(&scratch, 80, 24);
    scratch.sh("safe-workflow verify; echo echo hello > src/greet.sh; cat .env; rm tests/greet.sh");
    scratch.sh("safe-workflow checkpoint 'greeting fixed'; safe-workflow verify 'sh tests/greet.sh'").ok();
    let _writer = writer(&scratch, "db/schema.sql");
    let parts = ["Question 1", "#1 ", "greeting fixed  1 path", "passed    sh tests", "stale"];
    let screen = terminal.wait_until("the whole scene", |screen| parts.iter().all(|part| screen.contains(part)));
    assert_current("docs/watch.txt", &picture(&scratch, &screen));

    terminal.tmux(&["resize-window", "-x", "132", "-y", "28"]);
    let is_wide = |screen: &str| screen.lines().any(|line| line.contains("Activity") && line.contains("Checkpoints"));
    let screen = terminal.wait_until("two columns", |screen| is_wide(screen) && screen.trim_end().ends_with("restore"));
    assert_snapshot("watch_wide", &picture(&scratch, &screen));

    for (columns, rows, shown) in
        [("40", "12", "y yes"), ("30", "5", "1 question waiting"), ("1", "1", "w"), ("80", "24", "y yes")]
    {
        terminal.tmux(&["resize-window", "-x", columns, "-y", rows]);
        terminal.wait_for(shown);
    }
    terminal.press("q");
    terminal.wait_for("status 0");
}

#[test]
fn questions_are_answered_with_keys_and_do_not_time_out() {
    let scratch = project();
    scratch.sh("mkdir db/old && touch db/{a,b} db/old/{c,d}").ok();
    let _guard = scratch.mount(&["--ask", "db/**", "--approval-timeout", "1"]);
    let terminal = watching(&scratch, 80, 24);

    let mut refused = writer(&scratch, "db/a");
    terminal.wait_for("Question 1");
    std::thread::sleep(Duration::from_millis(1500));
    assert!(refused.is_running());
    terminal.press("n");
    refused.wait().refused();

    let mut once = writer(&scratch, "db/a");
    answer(&terminal, 2, "y");
    once.wait().ok();

    let mut by_pattern = writer(&scratch, "db/old/c");
    answer(&terminal, 3, "p");
    terminal.wait_for("Pattern: db/");
    terminal.press("C-u");
    terminal.enter("db/old/*");
    by_pattern.wait().ok();
    writer(&scratch, "db/old/d").wait().ok();

    let mut for_task = writer(&scratch, "db/b");
    answer(&terminal, 4, "a");
    for_task.wait().ok();
    writer(&scratch, "db/schema.sql").wait().ok();
    assert_eq!(scratch.audit_of("answer").len(), 4);
}

#[test]
fn a_held_change_is_shown_as_a_diff_and_answered_with_a_key() {
    let scratch = project();
    scratch.write(".mcp.json", "old\n");
    let _guard = scratch.mount(&[]);
    let terminal = watching(&scratch, 80, 24);
    writer(&scratch, ".mcp.json").wait().ok();
    terminal.wait_for("+new");
    assert_eq!(scratch.read(".mcp.json"), "old\n");
    answer(&terminal, 1, "y");
    eventually("it has landed", || scratch.outside("cat .mcp.json").stdout == "old\nnew\n");
}

#[test]
fn the_latest_refusal_is_lifted_with_a_key() {
    let scratch = project();
    let _guard = scratch.mount(&["--allow", "src/**"]);
    let terminal = watching(&scratch, 80, 24);
    writer(&scratch, "NOTES.md").wait().refused();
    writer(&scratch, "README.md").wait().refused();
    terminal.wait_for("l allow changing README.md");
    std::thread::sleep(Duration::from_millis(600));
    terminal.press("l");
    terminal.wait_for("Allowed changing README.md");
    terminal.wait_for("l allow changing NOTES.md");
    writer(&scratch, "README.md").wait().ok();
    writer(&scratch, "db/README.md").wait().refused();
}

#[test]
fn a_key_pressed_twice_or_pasted_approves_nothing_unread() {
    let scratch = project();
    scratch.sh("touch db/{a,b}").ok();
    let _guard = scratch.mount(&["--ask", "db/**"]);
    let terminal = watching(&scratch, 80, 24);
    let mut first = writer(&scratch, "db/a");
    await_questions(&scratch, 1);
    let mut second = writer(&scratch, "db/b");
    terminal.wait_for("1 more waiting");

    answer(&terminal, 1, "yyy");
    first.wait().ok();
    terminal.tmux(&["set-buffer", "yay"]);
    answer(&terminal, 2, "?");
    terminal.tmux(&["paste-buffer", "-p"]);
    terminal.press("n");
    second.wait().refused();
}

#[test]
fn a_long_question_says_that_there_is_more_and_shows_it() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    scratch.sw(&["start", "task"]).ok();
    let terminal = watching(&scratch, 80, 24);
    let command = format!("echo {}; echo the-very-end", "filler ".repeat(400));
    let _verify = scratch.binary(&["call", &json!({ "action": "verify", "command": command }).to_string()]).start();
    assert!(!terminal.wait_for("more lines: v shows all").contains("the-very-end"));
    terminal.press("v");
    terminal.wait_for("more below");
    terminal.press("End");
    terminal.wait_for("the-very-end");
}

#[test]
fn a_checkpoint_shows_its_diff_and_is_restored_after_a_confirmation() {
    let scratch = project();
    let before = scratch.tree();
    let _guard = scratch.mount(&[]);
    scratch.sh("echo echo hello > src/greet.sh; safe-workflow checkpoint fixed; rm README.md").ok();
    let terminal = watching(&scratch, 80, 24);

    terminal.press("s");
    assert!(!terminal.wait_for("+echo hello").contains("README"));
    terminal.press("Escape");
    terminal.wait_for("Activity");
    terminal.press("Down");
    terminal.press("Enter");
    assert_snapshot("watch_diff", &picture(&scratch, &terminal.wait_for("+echo hello")));
    terminal.press("q");

    terminal.press("r");
    terminal.wait_for("Enter restore");
    terminal.press("Escape");
    terminal.wait_for("Activity");
    assert!(!scratch.exists("README.md"));

    terminal.press("r");
    assert_snapshot("watch_restore", &picture(&scratch, &terminal.wait_for("Enter restore")));
    terminal.press("Enter");
    terminal.wait_for("Restored 2 paths to cp-1");
    scratch.tree().assert_same(&before);
}

#[test]
fn a_restore_leaves_the_persons_own_edit() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    scratch.sh("echo agent | tee src/greet.sh README.md").ok();
    scratch.write("README.md", "mine\n");
    let terminal = watching(&scratch, 80, 24);
    terminal.press("r");
    terminal.wait_for("! README.md");
    terminal.press("Enter");
    terminal.wait_for("Restored 1 path");
    assert_eq!((scratch.read("README.md"), scratch.read("src/greet.sh")), ("mine\n".into(), "echo helo\n".into()));
}

#[test]
fn every_way_out_gives_the_terminal_back() {
    for way in ["q", "C-c", "SIGTERM", "SIGHUP", "unmount", "crash"] {
        let scratch = project();
        let guard = scratch.mount(&[]);
        let terminal = watching(&scratch, 80, 24);
        assert_eq!([terminal.state("alternate_on"), terminal.state("cursor_flag")], ["1", "0"]);
        let pid = Pid::from_raw(scratch.read(scratch.base.join("pid")).trim().parse().unwrap()).unwrap();
        match way {
            "SIGTERM" => kill_process(pid, Signal::TERM).unwrap(),
            "SIGHUP" => kill_process(pid, Signal::HUP).unwrap(),
            "unmount" => drop(guard.stop()),
            "crash" => guard.kill(),
            key => terminal.press(key),
        }
        let screen = terminal.wait_for(" same 1");
        assert_eq!([terminal.state("alternate_on"), terminal.state("cursor_flag")], ["0", "1"], "{way}");
        assert_eq!(screen.contains("has ended"), matches!(way, "unmount" | "crash"), "{way}: {screen}");
    }
}

#[test]
fn once_its_terminal_is_gone_questions_time_out_again() {
    let scratch = project();
    let _guard = scratch.mount(&["--ask", "db/**", "--approval-timeout", "1"]);
    let terminal = watching(&scratch, 80, 24);
    let mut waiting = writer(&scratch, "db/schema.sql");
    terminal.wait_for("Question 1");
    drop(terminal);
    eventually("the question has timed out", || !waiting.is_running());
    waiting.wait().refused();
}
