//! `at` and `bisect`.

use crate::support::{Run, Who};
use crate::{agent, project};

const STEPS: [&str; 4] =
    ["echo 1 > n; mkdir -p new/deep", "echo 2 > n; mv dir moved", "rm a.txt; ln -s n a.txt", "echo 3 > n"];
const LOOK: &str = "pwd; cat n; find . -mindepth 1 -not -path './.*' -printf '%P:%y\\n' | sort | xargs";

#[test]
fn at_shows_the_past_and_leaves_no_trace() {
    let s = project();
    agent(&s, &[], &STEPS);
    let (before, checkpoints) = (s.tree(), s.sw(&["checkpoints"]).stdout);
    let look = |id| s.sw(&["at", id, "--", "sh", "-c", LOOK]).ok().stdout.replace(s.ws.to_str().unwrap(), "WS");
    assert_eq!(look("r-1"), "WS\na.txt:f dir/b.txt:f dir:d\n");
    assert_eq!(look("s-3"), "WS\n2\na.txt:f moved/b.txt:f moved:d n:f new/deep:d new:d\n");
    s.sw(&["at", "s-2", "--", "sh", "-c", "rm -r dir new; echo x > n; echo y > made; cat n made; exit 7"])
        .exits(7)
        .says("x\ny\n");
    assert_eq!(s.binary(&["at", "s-2", "--", "cat"]).run_with_input("typed").ok().stdout, "typed");
    s.sw(&["at", "s-2", "--", "sh", "-c", "cat .env; touch ~/out"]).fails().never_says("fake-secret");
    s.sw(&["at", "s-9", "--", "true"]).exits(125).says("no step");
    s.tree().assert_same(&before);
    assert_eq!(s.sw(&["checkpoints"]).stdout, checkpoints);
    assert!(!s.sh(&format!("ls {}/layers", s.store().display())).stdout.contains("past-"));
}

#[test]
fn a_secret_that_history_holds_stays_closed_in_the_past() {
    let s = project();
    agent(&s, &["--readable", ".env", "--allow", "**", "--allow", ".env", "--forbid", "!.env"], &["echo other > .env"]);
    s.sw(&["at", "r-1", "--", "cat", ".env"]).never_says("fake-secret");
}

#[test]
fn at_and_bisect_work_beside_a_running_agent() {
    let s = project();
    let mut run =
        s.confined(&[], "sed -i s/1/one/ a.txt; rm dir/b.txt; touch c; echo waiting; read line; cat a.txt").start();
    run.wait_for("waiting");
    s.sw(&["at", "s-1", "--", "sh", "-c", "echo mine >> a.txt; head -n1 a.txt; cat dir/b.txt"]).ok().says("1\nb\n");
    s.sw(&["bisect", "--", "test", "-e", "dir/b.txt"]).ok().says("It broke at s-2  rm dir/b.txt");
    run.send_line("");
    run.wait().ok().says("one\n").never_says("mine");

    let s = crate::support::Scratch::of(Who::Root);
    let _guard = s.write("n", "1\n").mount(&[]);
    s.sh("echo 2 > n").ok();
    assert_eq!(s.sw(&["at", "s-1", "--", "cat", "n"]).ok().stdout, "1\n");
}

#[test]
fn bisect_finds_each_step_and_says_when_there_is_none() {
    let s = project();
    agent(&s, &[], &STEPS);
    s.sw(&["undo"]).ok();
    for (check, step) in
        [("test ! -e n", "s-1"), ("test -d dir", "s-2"), ("test ! -L a.txt", "s-3"), ("! grep -s 3 n", "s-4")]
    {
        assert_eq!(s.sw(&["bisect", "--json", "--", check]).ok().json()["step"]["id"], step);
    }
    s.sw(&["bisect", "--", "true"]).exits(1).says("passes after the last step");
    s.sw(&["bisect", "--", "echo why; false"]).exits(1).says("fails before the first step").says("why");
}

#[test]
fn the_persons_later_edit_is_in_no_earlier_moment() {
    let s = project();
    agent(&s, &[], &["sed -i s/2/two/ a.txt", "touch y", "touch z"]);
    s.sh("sleep 0.05; sed -i s/8/bug/ a.txt").ok();
    for _ in 0..2 {
        s.sw(&["bisect", "--run", "r-1", "--", "! grep bug a.txt"]).exits(1).says("passes after the last step");
        s.sw(&["at", "s-3", "--", "cat", "a.txt"]).ok().says("two").never_says("bug");
        s.run(&[], "true").ok();
    }
    s.sw(&["at", "r-2", "--", "cat", "a.txt"]).ok().says("bug");
}
