//! `run` passes through what a shell would, and nothing outlives it.

use rustix::process::Signal;

use crate::support::{Run, Scratch, Who, eventually};
use crate::{as_root_and_user, has_straggler, is_alive, kill, project, running, straggler, text};

as_root_and_user!(
    the_exit_status_passes_through,
    signals_reach_the_command,
    the_command_starts_as_it_would_without_the_guard,
    nothing_outlives_the_command,
    nothing_outlives_a_killed_guard,
    nothing_outlives_a_killed_run,
);

fn the_exit_status_passes_through(who: Who) {
    let s = project(who);
    s.run(&[], "exit 42").exits(42);
    s.run(&[], "kill -9 $$").exits(137);
    s.run(&[], "kill -RTMIN+1 $$").exits(128 + 35);
    s.sw(&["run", "--", "no-such-program"]).exits(127).says("no-such-program: command not found");
    s.sw(&["run", "--", "./README.md"]).exits(126).says("Permission denied");
    s.sw(&["run", "--", "python3", "-c", "raise SystemExit(3)"]).exits(3);
    s.binary(&["run"]).run_with_input("exit 7").exits(7);
    // A parent that ignores SIGCHLD hands that down.
    s.command("env").args(["--ignore-signal=CHLD", "safe-workflow", "run", "--", "sh", "-c", "exit 9"]).run().exits(9);
}

fn signals_reach_the_command(who: Who) {
    let s = project(who);
    let traps = "for s in INT HUP USR1 WINCH; do trap \"echo got $s\" $s; done";
    let (mut run, _) = running(&s, &[], &format!("{traps}; echo ready; while :; do sleep 0.02; done"));
    for (signal, name) in [(Signal::INT, "INT"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1"), (Signal::WINCH, "WINCH")]
    {
        run.signal(signal);
        run.wait_for(&format!("got {name}"));
    }
    run.signal(Signal::TERM);
    run.wait().exits(143).says("\"summary\":{");
}

fn the_command_starts_as_it_would_without_the_guard(who: Who) {
    let s = project(who);
    let facts = "sh -c 'pwd; umask; ulimit -n; id -u; id -g; grep -E \"^Sig(Blk|Ign)\" /proc/self/status'";
    let setup = "cd src; umask 077; ulimit -Sn 300; trap '' HUP";
    let guarded = s.sh(&format!("{setup}; safe-workflow -C .. run -- {facts}")).ok();
    assert_eq!(guarded.stdout, s.sh(&format!("{setup}; {facts}")).ok().stdout);

    let mut elsewhere = s.binary(&["-C", text(&s.ws), "run", "--", "pwd"]);
    assert_eq!(elsewhere.current_dir(&s.home).run().ok().stdout.trim(), text(&s.home));
}

fn is_clean(s: &Scratch, guard: u32) -> bool {
    !has_straggler(s) && !is_alive(guard) && !s.is_mounted()
}

fn runtime_files(who: Who) -> usize {
    let directory = if who == Who::Root { "/run".into() } else { format!("/run/user/{}", who.id()) };
    std::fs::read_dir(directory + "/safe-workflow").unwrap().count()
}

fn nothing_outlives_the_command(who: Who) {
    let s = project(who);
    let (mut run, guard) = running(&s, &[], &format!("{}; echo ready; read; true", straggler(&s)));
    assert!(has_straggler(&s));
    run.wait().ok();
    assert!(is_clean(&s, guard));
    assert_eq!(runtime_files(who), 0);
}

fn nothing_outlives_a_killed_guard(who: Who) {
    let s = project(who);
    let before = s.tree();
    let (mut run, guard) = running(&s, &[], &format!("{}; rm -r src; echo ready; sleep 100", straggler(&s)));
    kill(guard, Signal::KILL);
    run.wait().exits(137).says("the guard died").says("safe-workflow restore start");
    assert!(is_clean(&s, guard));
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
    s.run(&[], "true").ok();
}

fn nothing_outlives_a_killed_run(who: Who) {
    let s = project(who);
    let (mut run, guard) = running(&s, &[], &format!("{}; echo ready; sleep 100", straggler(&s)));
    run.signal(Signal::KILL);
    eventually("all its processes are gone", || is_clean(&s, guard));
    assert_eq!(runtime_files(who), 0);
    s.run(&[], "true").ok();
}
