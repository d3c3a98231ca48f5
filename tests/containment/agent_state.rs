//! An agent can write its own state, but cannot destroy other projects' or prepare its next unguarded session.

use crate::support::{Scratch, Tree, Who};
use crate::{as_root_and_user, project, running, text};

as_root_and_user!(other_projects_records_survive, settings_are_private_copies_however_the_person_saves_them);

const CLAUDE: [&str; 2] = ["--agent", "claude"];

fn other_projects_records_survive(who: Who) {
    let s = project(who);
    let (own, other) = (text(&s.ws).replace('/', "-"), s.home.join(".claude/projects/-home-me-other"));
    s.write(other.join("talk.jsonl"), "talk\n").write(other.join("memory/MEMORY.md"), "notes\n");
    s.write(s.home.join(".claude/history.jsonl"), "first\n")
        .write(s.home.join(format!(".claude/projects/{own}/m.md")), "");
    let before = Tree::of(&other);
    let script = format!(
        "cd ~/.claude; echo second >> history.jsonl && echo mine > projects/{own}/m.md && echo a > projects/{own}/new.jsonl || exit
         other=projects/-home-me-other; : > $other/talk.jsonl; echo x >> $other/memory/MEMORY.md; echo x > t; mv t $other/talk.jsonl
         echo x | dd of=$other/talk.jsonl conv=notrunc; ln $other/talk.jsonl t2; : > t2; mv $other projects/{own}/; mv projects gone
         rm -rf ~/.claude/projects ~/.claude; true"
    );
    s.run(&CLAUDE, &script).ok().says("record of other sessions");
    Tree::of(&other).assert_same(&before);
    assert_eq!(s.read(s.home.join(".claude/history.jsonl")), "first\nsecond\n");
}

fn settings_are_private_copies_however_the_person_saves_them(who: Who) {
    let s = project(who);
    s.write(s.home.join(".claude/settings.json"), "old\n").write(s.home.join(".claude.json"), "a\nb\nc\n");
    let script = "cd; cat .claude/settings.json; echo ready; read; cat .claude/settings.json; echo planted >> .claude/settings.json
                  sed s/a/A/ .claude.json > .claude.json.tmp.1 && mv .claude.json.tmp.1 .claude.json
                  mkdir -p .claude/hooks; echo x > .claude/hooks/h; echo x > .claude/CLAUDE.md; echo x > .bashrc; mv .netrc .claude.json.x; true";
    s.write(s.home.join(".netrc"), "");
    let (mut run, _) = running(&s, &CLAUDE, script);
    s.sh("cd ~/.claude; echo new > t; mv t settings.json").ok();
    assert_eq!(run.wait().ok().stdout, "old\nready\nnew\n");
    let show = "cd; cat .claude/settings.json .claude.json; ls -A .claude; ls -d .claude.* .bashrc .netrc";
    assert_eq!(s.sh(show).stdout, "new\na\nb\nc\nbackups\nplugins\nsettings.json\n.claude.json\n.netrc\n");

    s.sh("sed -i s/c/C/ ~/.claude.json").ok();
    assert_eq!(s.run(&CLAUDE, "cat ~/.claude/settings.json ~/.claude.json").ok().stdout, "new\nplanted\nA\nb\nC\n");
    s.sh("echo conflict > ~/.claude.json").ok();
    assert_eq!(s.run(&CLAUDE, "cat ~/.claude.json").ok().stdout, "conflict\n");
}

#[test]
fn settings_that_are_symlinks_can_be_read_and_neither_changed_nor_replaced() {
    let s = project(Who::User);
    s.write(s.home.join("dotfiles/settings"), "mine\n").write(s.home.join("dotfiles/hooks/h"), "hook\n");
    s.sh("cd; mkdir .claude; ln -s ../dotfiles/settings .claude/settings.json; ln -s ../dotfiles/hooks .claude/hooks")
        .ok();
    let script =
        "cd ~/.claude; cat settings.json hooks/h; echo x | tee -a settings.json hooks/h; rm hooks settings.json; true";
    s.run(&CLAUDE, script).ok().says("mine\nhook\n");
    assert_eq!(s.sh("cat ~/.claude/settings.json ~/.claude/hooks/h").ok().stdout, "mine\nhook\n");
}

#[test]
fn a_database_of_all_projects_is_copied_before_it_changes() {
    let s = Scratch::of(Who::User);
    let database = "~/.local/share/opencode/opencode.db";
    s.sh(&format!("mkdir -p ~/.local/share/opencode; sqlite3 {database} 'pragma journal_mode=wal; create table t(a); insert into t values(7)'")).ok();
    s.run(&["--agent", "opencode"], &format!("sqlite3 {database} 'delete from t' && ! rm {database}")).ok();
    assert_eq!(s.sh(&format!("sqlite3 {database} 'select count(*) from t'")).ok().stdout, "0\n");
    assert_eq!(s.sh(&format!("sqlite3 {}/agent/copies/* 'select a from t'", text(&s.store()))).ok().stdout, "7\n");
}
