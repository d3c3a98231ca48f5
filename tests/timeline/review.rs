//! `review`, and `watch` with no guard, in a real terminal.

use crate::support::{Run, Terminal};
use crate::{agent, project};

#[test]
fn hunks_and_files_are_dropped_and_a_held_change_is_accepted() {
    for columns in [80, 200] {
        let s = project();
        s.sh("seq 30 > a.txt").ok();
        let made = "mkdir -p new && printf 'x\\033[2J\\n' > new/file";
        agent(
            &s,
            &[],
            &[
                "sed -i s/^2$/two/ a.txt",
                "sed -i s/^28$/late/ a.txt",
                made,
                "echo kept >> dir/b.txt",
                "echo use > .nvimrc",
            ],
        );
        let before = s.tree();
        let terminal = Terminal::new(&s, columns, 30);
        terminal.enter("safe-workflow review; echo status $?");
        terminal.wait_for("[held]");
        terminal.press("d");
        terminal.press("q");
        terminal.wait_for("stays as it is");
        s.tree().assert_same(&before);

        terminal.enter("clear; safe-workflow review; echo second $?");
        terminal.wait_for("[held]");
        ["a", "Down", "Down", "d"].into_iter().for_each(|key| terminal.press(key));
        let screen = terminal.wait_for("› [drop] s-2 sed -i");
        assert!(
            screen.contains("[keep] s-1 sed -i") && screen.contains("drop 1 of 2 a.txt") && screen.contains("+two"),
            "{screen}"
        );
        ["Right", "Right", "D"].into_iter().for_each(|key| terminal.press(key));
        terminal.wait_for("drop new/file");
        terminal.press("Enter");
        terminal.wait_for("second 0");
        assert_eq!(
            s.sh("sed -n '2p;28p' a.txt; cat .nvimrc dir/b.txt; ls").stdout,
            "two\n28\nuse\nb\nkept\na.txt\ndir\n"
        );
        s.sw(&["redo"]).ok();
        s.tree().without(".nvimrc").assert_same(&before);
    }
}

#[test]
fn watch_works_with_no_guard_and_follows_one_that_starts() {
    let s = project();
    agent(&s, &[], &["touch made"]);
    let terminal = Terminal::new(&s, 80, 24);
    terminal.enter("safe-workflow watch");
    terminal.wait_until("the last run", |screen| screen.contains("no guard") && screen.contains("made"));
    let mut run = s.confined(&["--ask", "a.txt"], "echo x >> a.txt").start();
    terminal.wait_for("Question 1");
    s.sw(&["approve", "1"]).ok();
    run.wait().ok();
}
