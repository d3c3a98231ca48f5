//! Several runs at once in one workspace.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Output, Process, Run, Scratch, Terminal, eventually};
use crate::{project, steps, texts};

/// A run of a shell that is told one command at a time.
pub struct Shell {
    process: Process,
    id: String,
    told: usize,
}

impl Shell {
    fn start(s: &Scratch, flags: &[&str]) -> Self {
        Self::of(s, s.binary(&[&["run"], flags, &["--", "bash"]].concat()).start())
    }

    fn of(s: &Scratch, mut process: Process) -> Self {
        process.wait_for("Guarding ");
        let runs = s.sw(&["runs", "--json"]).ok().json();
        Self { process, id: texts(runs["runs"].as_array().unwrap(), "id").pop().unwrap(), told: 0 }
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn say(&mut self, command: &str) -> String {
        let before = self.process.stdout().len();
        self.told += 1;
        self.process.send_line(&format!("{{ {command}; }} 2>&1; echo done {}", self.told));
        self.process.wait_for(&format!("done {}\n", self.told));
        self.process.stdout()[before..].trim_end().trim_end_matches(&format!("done {}", self.told)).into()
    }

    #[track_caller]
    fn call(&mut self, request: Value) -> Value {
        serde_json::from_str(&self.say(&format!("safe-workflow call '{request}' 2>/dev/null"))).unwrap()
    }

    fn end(mut self) -> Output {
        let output = self.process.wait();
        assert!(self.process.is_drained(), "the guard still has the output of {output}");
        output
    }
}

pub fn pair(s: &Scratch, first: &[&str], second: &[&str]) -> (Shell, Shell) {
    (Shell::start(s, first), Shell::start(s, second))
}

const REFUSED: &str = "Operation not permitted";

#[test]
fn each_has_its_own_rules_and_sees_the_others_writes_at_once() {
    let s = project();
    s.write(s.home.join(".tool/token"), "fake-home-token");
    let (mut a, mut b) = pair(&s, &["--allow", "dir/**"], &["--readable", ".env", "--readable", "~/.tool"]);
    assert!(b.process.stderr().contains("this is r-2, beside r-1"), "{}", b.process.stderr());
    for round in 0..20 {
        assert!(b.say("cat dir/new").contains("No such file"));
        a.say(&format!("echo {round} > dir/new"));
        assert_eq!(b.say("cat dir/new; rm dir/new"), format!("{round}\n"));
    }
    assert!(b.say("cat .env ~/.tool/token").contains("fake-secret\nfake-home-token"));
    // An orphan in a session of its own is still its run's.
    let hidden = a.say("cat .env ~/.tool/token; (setsid sh -c 'sleep 0.1; echo x > a.txt' &) 2>&1 | cat");
    assert!(!hidden.contains("fake-") && hidden.matches(REFUSED).count() == 2, "{hidden}");
    assert_eq!(b.say("echo x > a.txt"), "");
    s.sw(&["log", "--kind", "denied"]).ok().says("a.txt by sh in r-1").never_says("r-2");

    // `allow` goes to the run that was refused, and to no other.
    s.sw(&["allow"]).ok();
    assert_eq!(a.say("echo y > a.txt"), "");
    s.sw(&["amend", "--forbid", "a.txt"]).exits(1).says("r-1").says("--for r-1");
    s.sw(&["--for", "r-2", "amend", "--forbid", "a.txt"]).ok();
    assert!(b.say("cat a.txt").contains(REFUSED) && a.say("cat a.txt") == "y\n");
    assert!(a.say("safe-workflow --for r-2 status").contains("only the operator"));
    a.end().ok().says("Refused");
    b.end().ok().says("read a.txt").never_says("write a.txt");
}

#[test]
fn they_share_locks_mappings_and_databases() {
    let s = project();
    let (mut a, mut b) = pair(&s, &["--allow", "dir/**"], &[]);
    let hold = "import mmap, os, sqlite3, time\n\
                db = sqlite3.connect('dir/db'); db.execute('pragma journal_mode=wal'); db.execute('create table t(n)')\n\
                file = open('a.txt', 'r+b'); pages = mmap.mmap(file.fileno(), 0); pages[0:1] = b'X'; open('ready', 'w')\n\
                while not os.path.exists('dir/go'): time.sleep(0.01)\n\
                pages.flush(); print(db.execute('select * from t').fetchall())";
    s.write("hold.py", hold);
    b.process.send_line("flock dir/b.txt python3 hold.py");
    eventually("it has the database open", || s.exists("ready"));
    let insert = "python3 -c \"import sqlite3; db = sqlite3.connect('dir/db'); db.execute('insert into t values (7)'); db.commit()\"";
    assert_eq!(
        a.say(&format!("head -1 a.txt; flock -n dir/b.txt true || echo busy; {insert}; touch dir/go")),
        "X\nbusy\n"
    );
    b.process.wait_for("[(7,)]");
    // The kernel wrote the page back for the run that may change the file.
    assert!(s.read("a.txt").starts_with('X'));
    a.end().ok().never_says("Refused");
}

#[test]
fn any_can_end_or_be_killed_first_and_later_ones_join() {
    for signal in [None, Some(Signal::KILL)] {
        let s = project();
        let (mut a, mut b) = pair(&s, &["--readable", ".env"], &["--allow", "dir/**"]);
        a.say(
            "echo kept > /tmp/shared; (while :; do echo tick >> a.log; sleep 0.005; done) >/dev/null 2>&1 & echo a > a",
        );
        eventually("the server has begun", || s.exists("a.log"));
        signal.into_iter().for_each(|signal| a.process.signal(signal));
        a.end().exits(signal.map_or(0, |_| -9));
        eventually("the first run has ended", || !s.sw(&["runs"]).stdout.lines().next().unwrap().contains("running"));
        let (log, seen) = (s.read("a.log"), b.say("cat a /tmp/shared .env; echo B > dir/b.txt; echo x > a.txt"));
        assert!(seen.starts_with("a\nkept\n") && !seen.contains("fake-secret") && seen.contains(REFUSED), "{seen}");

        let mut c = Shell::start(&s, &[]);
        c.say("echo c > c");
        b.end().ok().says("M dir/b.txt").says("Changed 1 path").says("safe-workflow undo --run r-2");
        assert_eq!(c.say("cat dir/b.txt /tmp/shared"), "B\nkept\n");
        c.end().ok().says("A c").says("Changed 1 path");
        s.sw(&["runs"]).ok().says("beside r-1, r-4").never_says("running");
        s.sw(&["status"]).ok().says("not running");
        assert_eq!(s.read("a.log"), log);
        s.sw(&["fsck"]).ok();
        s.run(&[], "touch alone").ok().says("restore cp-").never_says("beside");
    }
}

#[test]
fn runs_that_start_and_end_together_all_work() {
    let s = project();
    let mut runs: Vec<_> =
        (0..6).map(|n| s.confined(&[], &format!("sleep 0.0{n}; echo {n} > file{n}")).start()).collect();
    for (n, run) in runs.iter_mut().enumerate() {
        run.wait().ok().says("Changed 1 path").says(&format!("A file{n}"));
    }
    assert_eq!(s.sw(&["runs", "--json"]).ok().json()["runs"].as_array().unwrap().len(), 6);
}

#[test]
fn a_killed_guard_ends_them_all_and_each_can_still_be_undone() {
    let s = project();
    let (mut a, mut b) = (Shell::start(&s, &[]), Shell::start(&s, &[]));
    a.say("echo a > a");
    b.say("echo b > b");
    a.say("echo a >> dir/b.txt");
    let guard = s.sh(&format!("pgrep -P {} -o", a.process.pid())).ok().stdout.trim().parse().unwrap();
    kill_process(Pid::from_raw(guard).unwrap(), Signal::KILL).unwrap();
    b.process.wait_for("the guard died");
    a.process.wait_for("the guard died");
    s.sw(&["show", "r-1"]).ok().says("b/dir/b.txt").never_says("b/b\n");
    s.sw(&["undo", "--run", "r-1"]).ok();
    assert_eq!((s.exists("a"), s.read("b"), s.read("dir/b.txt")), (false, "b\n".into(), "b\n".into()));
}

#[test]
fn each_way_back_takes_one_runs_work_and_leaves_the_others() {
    let s = project();
    let (mut a, mut b) = pair(&s, &[], &[]);
    a.say("sed -i s/1/one/ a.txt; echo '{}' > .mcp.json");
    b.say("sed -i s/9/nine/ a.txt; mkdir .vscode; echo '{}' > .vscode/tasks.json");
    let middle = a.call(json!({"action": "checkpoint"}))["checkpoint"]["id"].clone();
    a.say("touch a2");
    b.say("touch b2");
    a.say("touch a3");
    let has = || ["a2", "a3", "b2", "b3"].map(|name| s.exists(name));

    s.sw(&["undo"]).exits(1).says("r-1 (bash), r-2 (bash)").says("undo --run r-1");
    s.sw(&["restore", "start"]).exits(1).says("--for r-1 restore start");
    s.sw(&["--for", "r-1", "undo"]).ok();
    assert_eq!(has(), [false, false, true, false]);
    b.say("touch b3");
    s.sw(&["redo"]).ok();
    assert_eq!(has(), [true; 4]);
    s.sw(&["steps", "--run", "r-1"]).ok().never_says("[taken back]");
    s.sw(&["--for", "r-1", "undo", "--step"]).ok();
    assert_eq!(has(), [true, false, true, true]);

    // The agent's own ways back reach only its own work.
    let own = a.call(json!({"action": "steps"}));
    assert_eq!(texts(own["steps"].as_array().unwrap(), "command"), ["sed -i s/1/one/ a.txt", "touch a2", "touch a3"]);
    let theirs = steps(&s, &["b2"])[0]["id"].clone();
    for id in [theirs, json!("r-2")] {
        assert_eq!(a.call(json!({"action": "revert", "ids": [id]}))["error"]["code"], "denied");
    }
    s.sw(&["--for", "r-1", "amend", "--approval-mode", "allow"]).ok();
    let undo_point = a.call(json!({"action": "restore", "checkpointId": middle}))["undoCheckpointId"].clone();
    assert_eq!(has(), [false, false, true, true]);
    a.call(json!({"action": "restore", "checkpointId": undo_point}));
    assert_eq!(has(), [true, false, true, true]);

    a.end()
        .ok()
        .says("a.txt was changed by r-1 and by r-2")
        .says(".mcp.json")
        .never_says("tasks.json")
        .never_says("b2");
    s.sw(&["undo", "--run", "r-1"]).ok().says("Dropped 1 held change");
    assert_eq!((has(), s.read("a.txt")), ([false, false, true, true], "1\n2\n3\n4\n5\n6\n7\n8\nnine\n".into()));
    s.sw(&["pending"]).ok().says("tasks.json").never_says(".mcp.json");
    s.sw(&["at", "r-1:end", "--", "ls"]).ok().says("a2").says("b3");
    b.end().ok();
    s.sw(&["restore", "cp-1"]).ok().says("the work of all runs");
    assert_eq!(has(), [false; 4]);
}

#[test]
fn a_run_can_be_undone_again_however_its_undo_was_taken_back() {
    let s = project();
    let (mut a, mut b) = pair(&s, &[], &[]);
    a.say("touch a1; sed -i s/1/one/ a.txt");
    b.say("touch b1; sed -i s/9/nine/ a.txt");
    let (both, mark) = (s.tree(), s.sw(&["checkpoint", "--json"]).ok().json()["checkpoint"]["id"].clone());
    s.sw(&["undo", "--run"]).exits(1).says("undo --run r-1");
    let by_hand = format!("undo --run r-2; restore {}", mark.as_str().unwrap());
    for back in ["redo", "redo", &by_hand, "undo --run r-2; redo; redo", "redo"] {
        s.sw(&["undo", "--run", "r-1"]).ok();
        assert_eq!(s.sh("ls a1 b1; grep -c one a.txt; grep nine a.txt").stdout, "b1\n0\nnine\n", "before {back}");
        back.split("; ").for_each(|command| _ = s.sw(&Vec::from_iter(command.split(' '))).ok());
        assert!(s.exists("a1"), "after {back}");
        s.tree().assert_same(&both);
        s.sw(&["steps", "--run", "r-1"]).ok().never_says("[taken back]");
    }
}

#[test]
fn review_shows_and_drops_only_its_own_lines_of_a_shared_file() {
    let s = project();
    s.sh("seq 30 > a.txt").ok();
    let (mut a, mut b) = pair(&s, &[], &[]);
    a.say("sed -i s/^2$/two/ a.txt");
    b.say("sed -i -e s/^15$/theirs/ -e /^20$/d a.txt");
    a.say("sed -i s/^28$/late/ a.txt");
    let terminal = Terminal::new(&s, 80, 40);
    terminal.enter("safe-workflow review r-1; echo status $?");
    let screen = terminal.wait_for("+late");
    assert!(screen.contains("r-2 changed this file too") && screen.contains("+two"), "{screen}");
    assert!(!screen.contains("theirs") && !screen.contains("-20"), "{screen}");
    ["D", "Enter"].into_iter().for_each(|key| terminal.press(key));
    terminal.wait_for("status 0");
    s.sh("seq 30 | sed -e s/^15$/theirs/ -e /^20$/d | cmp - a.txt").ok();
}

#[test]
fn allow_finds_the_run_by_its_path_and_gc_spares_the_one_that_goes_on() {
    let s = project();
    let (mut a, mut b) = pair(&s, &["--allow", "dir/**"], &["--allow", "*.txt"]);
    assert!(b.say("touch dir/new").contains(REFUSED) && a.say("touch a.txt").contains(REFUSED));
    s.sw(&["allow", "dir/new"]).ok().says("for r-2");
    s.sw(&["allow", "untried.txt"]).ok().says("for r-1");
    assert_eq!(b.say("touch dir/new; echo kept > ~/.cache/file") + &a.say("touch untried.txt"), "");
    a.end().ok();
    s.sw(&["--for", "r-1", "status"]).ok().never_says("not running");
    s.sw(&["log"]).ok().says("r-1 ended with");
    s.sw(&["gc"]).ok();
    assert_eq!(b.say("cat ~/.cache/file"), "kept\n");
}

#[test]
fn gc_keeps_their_work_apart() {
    let s = project();
    let (mut a, mut b) = pair(&s, &[], &[]);
    for (one, other) in [(1, 7), (2, 8), (3, 9)] {
        a.say(&format!("sed -i s/{one}/a/ a.txt"));
        b.say(&format!("sed -i s/{other}/b/ a.txt"));
    }
    s.sw(&["gc"]).ok();
    assert_eq!(steps(&s, &["--run", "r-1"]).len(), 3);
    a.end().ok();
    b.end().ok();
    s.run(&[], "touch later").ok();
    s.sw(&["gc"]).ok();
    assert_eq!(steps(&s, &["--run", "r-1"]).len(), 0);
    s.sw(&["undo", "--run", "r-1"]).ok();
    assert_eq!((s.read("a.txt").as_str(), s.exists("later")), ("1\n2\n3\n4\n5\n6\nb\nb\nb\n", true));
}

#[test]
fn each_has_its_own_contract_checks_and_variables() {
    let s = project();
    let start = |flags: &[&str], name: &str| {
        let mut command = s.binary(&[&["run", "--approval-mode", "allow"], flags, &["--", "bash"]].concat());
        Shell::of(&s, command.env("WHO", name).env(format!("{name}_TOKEN"), format!("fake-token-of-{name}")).start())
    };
    let (mut a, mut b) = (start(&[], "A"), start(&["--env", "B_TOKEN"], "B"));
    let task = |title, paths, check| json!({"action": "start", "title": title, "goal": "g", "allowedPaths": [paths], "checks": [check]});
    let ids = [a.call(task("First", "a.txt", "true")), b.call(task("Second", "dir/**", "env; ! touch a.txt"))];
    assert_ne!(ids[0]["contract"]["id"], ids[1]["contract"]["id"]);
    assert!(a.say("touch dir/x").contains(REFUSED) && b.say("touch dir/x").is_empty());
    let check = b.call(json!({"action": "verify"}))["verification"].clone();
    let output = check["output"].as_str().unwrap();
    assert!(check["fresh"] == true && output.contains("WHO=B") && output.contains("B_TOKEN=***"), "{check}");
    assert!(!output.contains("A_TOKEN") && output.contains(REFUSED), "{output}");
    a.say("echo more >> a.txt");
    s.sw(&["--for", &b.id, "status"]).ok().says("Second").says("a.txt changed after it ran").says("task \"First\"");
    s.sw(&["close", "--abandon"]).exits(1).says("--for r-1");

    // Both contracts outlast their runs.
    let id = b.id.clone();
    a.end().ok().says("First");
    b.end().ok().says("Second");
    s.sw(&["--for", &id, "close", "--abandon"]).ok().says("Second");
    s.sw(&["report", ids[1]["contract"]["id"].as_str().unwrap()]).ok().says("dir/x").never_says("echo more");
    s.run(&[], "true").ok().says("\"First\" is still open");
}

#[test]
fn each_has_its_own_questions_and_watch_shows_them_all() {
    let s = project();
    let (mut a, mut b) = pair(&s, &["--ask", "dir/**"], &["--ask", "dir/**", "--approval-timeout", "1"]);
    a.process.send_line("echo a >> dir/b.txt");
    a.process.wait_for("question 1 waits");
    assert!(b.say("echo b >> dir/b.txt").contains(REFUSED));
    assert!(b.process.stderr().contains("question 2 waits") && !a.process.stderr().contains("question 2"));
    s.sw(&["pending"]).ok().says("in r-1").never_says("in r-2");
    s.sw(&["approve", "1", "--task"]).ok();
    a.say("echo a >> a.txt");
    b.say("sed -i s/1/b/ a.txt; touch only-b");

    let terminal = Terminal::new(&s, 80, 24);
    terminal.enter("safe-workflow watch");
    let screen = terminal.wait_for("a.txt was changed by r-1 and by r-2");
    assert!(screen.contains("  r-1  bash  running") && screen.contains("› r-2  bash  running"), "{screen}");
    terminal.press("Left");
    terminal
        .wait_until("the first run's changes", |it| it.contains("› r-1") && it.contains("2 paths: a.txt, dir/b.txt"));
    // The other run's yes for the task is not this one's, and its end leaves this question waiting.
    b.process.send_line("echo b >> dir/b.txt");
    terminal.wait_for("Question 3");
    a.end().ok();
    terminal.wait_until("one run has ended", |it| it.contains("r-1  bash  exit 0") && it.contains("Question 3"));
    s.sw(&["approve", "3"]).ok();
    b.end().ok();
    assert_eq!(s.read("dir/b.txt"), "b\na\nb\n");
}

#[test]
fn a_run_begins_while_the_past_is_shown_and_outlasts_that() {
    let s = project();
    s.sw(&["start", "Narrow", "--goal", "g", "--allow", "dir/**"]).ok();
    s.run(&[], "touch dir/first").ok();
    let mut past = s.binary(&["at", "s-1", "--", "sh", "-c", "echo ready; read line; ls dir"]).start();
    past.wait_for("ready");
    s.sw(&["status"]).ok().says("Narrow");
    let mut a = Shell::start(&s, &[]);
    past.wait().ok().says("b.txt").never_says("first");
    assert!(a.say("touch dir/second; touch a.txt").contains(REFUSED) && s.exists("dir/second"));
    a.end().ok().says("restore cp-").never_says("beside");
}

#[test]
fn what_cannot_be_shared_is_refused_with_its_cause() {
    let s = project();
    let a = Shell::start(&s, &[]);
    let elsewhere = s.mkdir(s.base.join("elsewhere"));
    s.run(&["--store-dir", elsewhere.to_str().unwrap()], "true").exits(125).says("--store-dir");
    s.confined(&[], "true").env("HOME", &elsewhere).run().exits(125).says("another home directory");
    s.sw(&["mount"]).exits(1).says("guarded already");
    s.sw(&["--for", "r-9", "status"]).exits(1).says("no run");
    a.end().ok().never_says("beside");
}
