//! A pattern or a settings file as people really type it does what they meant, or is an error that names it.

use crate::support::{Run, Scratch, Who};

fn project() -> Scratch {
    let s = Scratch::of(Who::User);
    for path in ["a.txt", "b.txt", "my notes.txt", "x,y.txt", "db/schema.sql", "src/lib/a", "app/$id.tsx"] {
        s.write(path, "text\n");
    }
    s.sh("git init -q && ln -s ../ws ~/p").ok();
    s
}

#[test]
fn what_can_only_mean_one_thing_does_that() {
    let s = project();
    for (pattern, path) in [
        ("\"a.txt\"", "a.txt"),
        ("'a.txt'", "a.txt"),
        ("“a.txt”", "a.txt"),
        (" a.txt/\r", "a.txt"),
        ("$HOME/p/a.txt", "a.txt"),
        ("${HOME}/p/a.txt", "a.txt"),
        ("~/p/a.txt", "a.txt"),
        ("my notes.txt", "my notes.txt"),
        ("x,y.txt", "x,y.txt"),
        ("{a,b}.txt", "b.txt"),
        ("$id.tsx", "app/$id.tsx"),
        ("schema.sql", "db/schema.sql"),
    ] {
        let write = format!("echo >> '{path}'");
        s.run(&["--forbid", pattern], &write).refused().never_says("idle");
        s.run(&["--ask", pattern, "--approval-mode", "deny"], &write).refused();
        s.run(&["--allow", pattern], &format!("{write} && ! echo >> src/lib/a")).ok();
    }
}

#[test]
fn a_slip_is_an_error_that_names_it() {
    let s = project();
    for (pattern, fault) in [
        ("a.txt, b.txt", "is a list"),
        ("a.txt,b.txt", "is a list"),
        ("src/**;db/**", "is a list"),
        ("src/** db/**", "is a list"),
        ("[\"a.txt\"]", "quotes"),
        ("a.txt # mine", "comment"),
        ("$PROJECT/a.txt", "variable"),
        ("^a.txt$", "regular expression"),
        ("A.TXT", "matches a.txt only in another case"),
        ("DB/**", "another case"),
        ("/db/schema.sql", "write ./db/schema.sql"),
    ] {
        s.run(&["--forbid", pattern], "true").exits(125).says(fault).says(&format!("{pattern:?}"));
    }
    s.confined(&["--allow", "lib/**"], "true").current_dir(s.ws.join("src")).run().exits(125).says("Write src/lib/**");
    s.confined(&["--allow", "."], "true").current_dir(s.ws.join("src")).run().exits(125).says("Write src/**");
    s.sw(&["start", "task", "--allow", "a.txt, b.txt"]).fails().says("is a list");
    let _guard = s.mount(&[]);
    s.sw(&["amend", "--forbid", "A.TXT"]).fails().says("another case");
}

#[test]
fn an_exception_that_waits_for_trust_is_named() {
    let s = project();
    s.write(".env", "KEY=fake-value\n").write(".safe-workflow.toml", "forbiddenPaths = ['*.txt', '!a.txt', '!.env']");
    s.run(&[], "cat a.txt; ! grep fake .env").ok().says(" !.env can open nothing").never_says("!a.txt, !.env can");
    s.sw(&["trust"]).ok();
    s.run(&[], "grep fake .env").ok().never_says("can open nothing");
}

#[test]
fn a_settings_file_that_would_do_nothing_is_an_error() {
    let s = project();
    for name in [
        "safe-workflow.toml",
        ".safe_workflow.toml",
        ".safe-workflow.yaml",
        ".safe-workflow.json",
        ".safe-workflow.toml.txt",
    ] {
        s.write(name, "").run(&[], "true").exits(125).says(&format!("{name} would not be read"));
        s.outside(&format!("rm {name}")).ok();
    }
    s.write(".safe-workflow.toml", "\nallowedPaths = []").run(&[], "true").exits(125).says(":2: allowedPaths");
    s.write(".safe-workflow.toml", "askPaths = ['Db/*']").run(&[], "true").exits(125).says(":1: the pattern");
    s.write(".safe-workflow.toml", "allowedPaths = ['!**']").run(&[], "touch a.txt").refused();
}

#[test]
fn a_pattern_that_matches_nothing_yet_is_shown_and_holds() {
    let s = project();
    let flags = ["--forbid", "new notes.txt", "--forbid", "a.txt", "--ask", "./schema.sql"];
    s.run(&flags, "touch 'new notes.txt'").refused().says("nothing matches ./schema.sql, new notes.txt so far");
}

#[test]
fn a_bare_name_takes_no_tracked_file_below_the_root_out_of_history() {
    let s = project();
    s.sh("git add src").ok();
    s.run(&["--scratch", "lib"], "mkdir db/lib && touch db/lib/a && rm src/lib/a").ok().says("Changed 1 path");
}

#[test]
fn a_settings_file_in_a_subdirectory_is_named_where_it_does_not_count() {
    let s = Scratch::new();
    s.write("apps/web/.safe-workflow.toml", "forbiddenPaths = ['notes']").write("apps/web/notes", "");
    s.run(&[], "true").ok().says("apps/web/.safe-workflow.toml will count only for a run that starts there");
    s.sh("cd apps/web; safe-workflow run -- cat notes").fails().never_says("will count");
}
