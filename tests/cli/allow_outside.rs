//! `allow` for changes outside the workspace, and private entries of the home directory.

use crate::support::{Process, Run, Scratch, Who};

fn machine() -> Scratch {
    let s = Scratch::of(Who::User);
    for (name, content) in [
        ("notes/todo.md", "a\n"),
        ("notes/other.md", "other\n"),
        ("notes/.env", "KEY=fake-value\n"),
        (".tool/token", "fake-value\n"),
        (".tool/deep/state", "fake-value\n"),
        (".other/token", "fake-value\n"),
        (".gitconfig", "[user]\n\tname = me\n"),
        (".cargo/bin/tool", ""),
        (".cargo/credentials.toml", "fake-value\n"),
    ] {
        s.write(s.home.join(name), content);
    }
    s
}

/// A run that tries `refused`, and goes on with `then` after a line of input.
fn refused_once(s: &Scratch, refused: &str, then: &str) -> Process {
    let mut run = s.confined(&[], &format!("! ({refused}) && echo ready && read && {then}")).start();
    run.wait_for("ready\n");
    run
}

const SQLITE: &str = "python3 -c 'import sqlite3, sys; it = sqlite3.connect(sys.argv[1]); \
                      it.execute(\"create table if not exists t(a)\"); it.execute(\"insert into t values(1)\"); it.commit()'";
/// What is refused, what `allow` must then say, and what the person's files must show afterwards.
const CASES: [(&str, &str, &str); 11] = [
    ("echo b > new; rsync -I new ~/notes/todo.md", "--writable '~/notes/todo.md'", "grep -q b notes/todo.md"),
    (
        "cd ~/notes; t=todo.md.$(cat /proc/sys/kernel/random/uuid); echo b > $t && mv $t todo.md",
        "'~/notes/todo.md'",
        "grep -q b notes/todo.md",
    ),
    ("echo b >> ~/notes/todo.md", "--writable '~/notes/todo.md'", "grep -q b notes/todo.md"),
    ("sed -i s/a/b/ ~/notes/todo.md", "--writable '~/notes/todo.md'", "grep -q b notes/todo.md"),
    ("cd ~/notes; echo b > todo.md.123 && mv todo.md.123 todo.md", "'~/notes/todo.md'", "grep -q b notes/todo.md"),
    ("rm -f ~/notes/todo.md", "--writable '~/notes/todo.md'", "test ! -e notes/todo.md"),
    ("mkdir -p ~/out/a && echo b > ~/out/a/b && mv -T ~/out/a ~/out/c$$", "--writable '~/out'", "grep -q b out/c*/b"),
    ("SQLITE ~/notes/data", "--writable '~/notes/data'", "test -s notes/data"),
    ("git config --global a.b c", "--readable '~/.gitconfig' --writable '~/.gitconfig'", "grep -q 'b = c' .gitconfig"),
    ("echo b > ~/.tool/deep/state", "--private '~/.tool'", "grep -q fake-value .tool/deep/state"),
    ("echo b > ~/.cargo/state", "--readable '~/.cargo/state' --writable '~/.cargo/state'", "grep -q b .cargo/state"),
];
const STILL_REFUSED: &str = "! echo >> ~/notes/other.md && ! touch ~/notes/new ~/.bashrc && ! cat ~/notes/.env \
                             && ! cat ~/.other/token && ! cat ~/.tool/token && ! cat ~/.cargo/credentials.toml";

#[test]
fn a_refused_change_is_lifted_while_the_agent_runs_and_nothing_more() {
    for (refused, flag, effect) in CASES {
        let (s, refused) = (machine(), refused.replace("SQLITE", SQLITE));
        let mut run = refused_once(&s, &refused, &format!("({refused}) && {STILL_REFUSED}"));
        s.sw(&["allow"]).ok().says(flag);
        run.send_line("");
        run.wait().ok().never_says("fake-value");
        s.sh(&format!("cd; {effect} && ! ls -A notes | grep -v -x -e todo.md -e other.md -e .env -e data")).ok();
        s.write(s.home.join("notes/todo.md"), "a\n").run(&[], &refused).fails();
    }
}

#[test]
fn the_command_at_the_end_of_the_refusal_lifts_it_for_later_runs() {
    for (refused, flag, effect) in CASES {
        let (s, refused) = (machine(), refused.replace("SQLITE", SQLITE));
        let summary = s.run(&[], &refused).fails().stderr;
        let mut endings = summary.lines().filter_map(|line| Some(line.rsplit_once("; ")?.1));
        s.sh(endings.find(|end| end.contains(" allow ")).unwrap()).ok().says(flag);
        s.run(&[], &format!("({refused}) && {STILL_REFUSED}")).ok().never_says("fake-value");
        s.sh(&format!("cd; {effect}")).ok();
    }
}

#[test]
fn a_private_entry_has_only_what_may_be_read_and_lasts_if_it_is_remembered() {
    let s = machine();
    let steps = "! cat ~/.tool/token && echo mine > ~/.tool/deep/state && echo again && read && cat ~/.tool/token";
    let mut run = refused_once(&s, "cat ~/.tool/deep/state", steps);
    s.sw(&["allow", "--remember", "--private", "~/.tool/"]).ok().says("a private ~/.tool in place of yours");
    run.send_line("");
    run.wait_for("again\n");
    s.sw(&["allow", "~/.tool/token"]).ok().says("--readable '~/.tool/token'");
    run.send_line("");
    assert_eq!(run.wait().ok().stdout, "ready\nagain\nfake-value\n");

    let later = s.run(&[], "cat ~/.tool/deep/state ~/.tool/token; rm -r ~/.tool; test ! -e ~/.tool && mkdir ~/.tool");
    assert_eq!(later.ok().stdout, "mine\n");
    s.sh("cd; cat .tool/token .tool/deep/state | grep -c fake-value").says("2");
    s.sw(&["why", "~/.tool/token"]).ok().says("its own in place of yours");
}

#[test]
fn an_entry_that_cannot_be_private_is_an_error() {
    let s = machine();
    for (entry, cause) in [("~/.cargo", "programs"), ("~/notes", "no tool's entry"), ("~/.config", "no tool's entry")] {
        s.sw(&["allow", "--remember", "--private", entry]).fails().says(cause);
        s.run(&["--private", entry], "echo ran").fails().says(cause).never_says("ran\n");
    }
    s.run(&[], "true").ok().never_says("remembered");
}

#[test]
fn links_in_a_private_entry_lead_the_guard_nowhere() {
    let s = machine();
    let flags = ["--private", "~/.tool", "--readable", "~/.tool"];
    s.run(&flags, "cd ~/.tool; rm -r deep token; ln -s ~/notes deep; ln -s ~/notes/todo.md token").ok();
    s.write(s.home.join(".tool/token"), "newer\n").run(&flags, "cat ~/.tool/token").ok().says("newer");
    assert_eq!(s.read(s.home.join("notes/todo.md")), "a\n");
    assert!(!s.exists(s.home.join("notes/state")));
}

#[test]
fn an_opened_home_keeps_its_secrets_programs_and_the_guards_files() {
    let s = machine();
    s.write(s.home.join("bin/tool"), "mine\n").sh("cd; ln .other/token .other/twin; ln bin/tool notes/linked").ok();
    let attempts = "cat notes/.env; mv notes/.env notes/plain; ln notes/.env notes/plain; rm -f notes/.env
        ln .other/token taken; mv .other taken; mv notes moved; cat notes/plain taken taken/* moved/.env
        echo x >> .gitconfig; echo x > .bashrc; echo x > bin/tool; echo x > notes/linked; echo x > moved/linked
        mkdir -p .config/safe-workflow; ln -s .other sdk; mkdir a; ln -s ~/.other a/bin; mv a later; ln -s .other .nvm
        echo x > new && ln -s new link";
    s.write("attempts", format!("echo ready; read; cd; {attempts}"));
    let mut run =
        s.command("bash").args(["-c", "PATH=~/bin:~/later/bin:$PATH safe-workflow run -- bash attempts"]).start();
    run.wait_for("ready\n");
    s.sw(&["allow", "~"]).fails().says("--writable");
    s.sw(&["amend", "--writable", "~"]).ok();
    run.send_line("");
    run.wait().ok().never_says("fake-value");
    let found = s.sh("cd; cat link notes/.env bin/tool .gitconfig; ls -d .bashrc .config/safe-workflow sdk .nvm later 2>/dev/null")
        .stdout;
    assert_eq!(found, "x\nKEY=fake-value\nmine\n[user]\n\tname = me\n");
}

#[test]
fn amend_opens_and_closes_what_the_guard_serves_and_refuses_the_rest() {
    let s = machine();
    let mut run = refused_once(&s, "touch ~/notes/a", "touch ~/notes/a && echo again && read && ! touch ~/notes/b");
    for (dir, cause) in [("/tmp", "outside"), ("/usr/share", "programs"), ("~/.tool", "closed"), (".", "--allow")] {
        s.sw(&["amend", "--writable", dir]).fails().says(cause);
    }
    s.sw(&["amend", "--writable", "~/notes/"]).ok();
    s.sw(&["why", "~/notes/a"]).ok().says("yes, not recorded");
    run.send_line("");
    run.wait_for("again\n");
    s.sw(&["amend", "--writable", "!~/notes"]).ok();
    run.send_line("");
    run.wait().ok();
}

#[test]
fn a_backup_of_an_opened_file_is_real_and_no_move_hides_the_file() {
    let s = machine();
    s.write(s.home.join("notes/todo.md.2"), "older\n").sw(&["allow", "--remember", "~/notes/todo.md"]).ok();
    let hiding = "! mv todo.md todo.md.tmp && ! mv todo.md ~/.hidden && ! cp todo.md todo.md.2 && ! mkdir todo.md.3";
    let saving = "cp todo.md todo.md.1 && echo b > todo.md && mv todo.md todo.md~ && echo c >> todo.md~";
    s.run(&[], &format!("cd ~/notes; {hiding} && {saving}"))
        .ok()
        .says("read-only, except ~/notes/todo.md")
        .says("allow --remember ~/notes/todo.md.tmp");
    assert_eq!(s.sh("cd ~/notes; cat todo.md.1 todo.md.2 todo.md~").ok().stdout, "a\nolder\nb\nc\n");
}

#[test]
fn a_refused_copy_opens_the_copy_and_not_its_original() {
    for copy in ["todo.md.1", "todo.md.20261231"] {
        let s = machine();
        s.run(&[], &format!("cp ~/notes/todo.md ~/notes/{copy}")).fails();
        s.sw(&["allow", "--remember"]).ok();
        s.run(&[], &format!("cd ~/notes; cp todo.md {copy} && ! echo >> todo.md")).ok();
        assert_eq!(s.read(s.home.join("notes").join(copy)), "a\n");
    }
}

#[test]
fn a_save_beside_an_opened_file_is_refused_by_its_own_name() {
    let save = "f=$(mktemp ~/notes/tmpXXXXXX) && mv $f ~/notes/new.json";
    for (opened, refused, name) in
        [("~/notes/todo.md", save, "~/notes/new.json"), ("~/plain", "git config --global a.b c", "~/.gitconfig")]
    {
        let s = machine();
        s.sw(&["allow", "--remember", opened]).ok();
        s.run(&[], refused).fails().says(&format!("allow --remember {name}")).never_says("cross-device");
        s.sw(&["allow", "--remember"]).ok();
        s.run(&[], refused).ok();
    }
}

#[test]
fn a_move_is_refused_at_both_ends_and_is_never_half_made() {
    let s = machine();
    s.write(s.home.join("work/old/deep/file"), "mine\n");
    let rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])' ~/work/old ~/work/new";
    let then = format!("! mv ~/work/old ~/work/new && test ! -e ~/work/new && echo again && read && {rename}");
    let mut run = refused_once(&s, rename, &then);
    s.sw(&["allow"]).ok().says("--writable '~/work/new'").says("Still refused: ~/work/old");
    run.send_line("");
    run.wait_for("again\n");
    s.sw(&["allow"]).ok().says("~/work/old and all in it");
    run.send_line("");
    run.wait().ok();
    assert_eq!(s.read(s.home.join("work/new/deep/file")), "mine\n");

    s.write(s.home.join("work/new/.env"), "KEY=fake-value\n");
    s.run(&[], "mv ~/work/new ~/work/old").fails();
    s.sw(&["allow", "--remember", "~/work"]).ok();
    s.run(&[], "mv ~/work/new ~/work/old").fails().says("~/work/new/.env").says("its directory cannot move");
    assert!(!s.exists(s.home.join("work/old")));
}

#[test]
fn no_command_is_offered_for_a_file_that_has_another_name() {
    let s = machine();
    s.sh("cd; ln notes/todo.md twin").ok();
    s.run(&[], "echo >> ~/notes/todo.md").fails().says("another name").never_says(" allow ");
}

#[test]
fn a_tool_that_goes_on_to_read_its_state_still_gets_a_private_one() {
    let s = machine();
    let mut run = refused_once(&s, "echo >> ~/.tool/token || cat ~/.tool/token", "echo mine >> ~/.tool/token");
    s.sw(&["allow"]).ok().says("--private '~/.tool'").never_says("Still refused");
    run.send_line("");
    run.wait().ok().never_says("fake-value");
}

#[test]
fn the_persons_file_cannot_move_into_a_private_entry() {
    let s = machine();
    s.sw(&["allow", "--remember", "~/notes/todo.md"]).ok();
    for to in ["~/.tool/", "~/.new", "~/.other/"] {
        s.run(&["--private", "~/.tool"], &format!("mv ~/notes/todo.md {to}")).fails().says("gone for the person");
    }
    assert_eq!(s.read(s.home.join("notes/todo.md")), "a\n");
}

#[test]
fn naming_a_directory_opens_no_secret_that_a_search_ran_into() {
    let s = machine();
    s.write("docs/.env.local", "KEY=fake-value\n").write("docs/a", "a\n");
    let tried = "grep -r KEY docs ~/notes ~/.other; echo >> docs/.env.local; echo b > docs/a; echo b > ~/notes/todo.md";
    let then = "echo b > docs/a && echo b > ~/notes/todo.md && ! grep -r KEY docs ~/notes && ! cat ~/.other/token";
    let mut run = s.confined(&["--allow", "src"], &format!("{tried}; echo ready; read; {then}")).start();
    run.wait_for("ready\n");
    s.sw(&["allow", "docs", "~/notes"]).ok().says("docs/.env.local, unless it may be read too");
    s.sw(&["allow", "~"]).ok().never_says("--readable");
    run.send_line("");
    run.wait().ok().never_says("fake-value");
}
