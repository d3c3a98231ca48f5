//! `allow`, `trust`, and which directory is the workspace.

use crate::support::{Run, Scratch, Who};

fn project() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write("src/a", "").write("README.md", "a\n").write("docs/README.md", "").write(".env", "KEY=fake-value\n");
    s.write("node_modules/x/a", "")
        .write("keys/a", "")
        .write("keys/b", "")
        .write(s.home.join(".vault"), "fake-value\n");
    s.sh("git init -q").ok();
    s
}

const RULES: [&str; 4] = ["--allow", "src/**", "--forbid", "keys"];
/// What is refused, what `allow` must then say, and what must stay refused.
const CASES: [(&str, &str, &str); 8] = [
    ("echo b > README.md", "--allow ./README.md", "echo b > docs/README.md"),
    ("sed -i s/a/b/ README.md", "--allow ./README.md", "touch other"),
    ("mkdir -p out/a && touch out/a/b", "--allow ./out", "mkdir docs/out"),
    ("grep -q fake-value .env", "--readable ./.env", "echo > .env"),
    ("echo > keys/a", "--forbid '!keys/a'", "cat keys/b"),
    ("cat ~/.vault", "--readable '~/.vault'", "echo > ~/.vault"),
    ("git add src", "--git commit", "touch .git/hooks/pre-commit"),
    ("echo > node_modules/x/a", "--packages install", "echo > README.md"),
];

#[test]
fn the_latest_refusal_is_lifted_while_the_agent_runs_and_nothing_more() {
    for (refused, flag, still_refused) in CASES {
        let s = project();
        let script = format!("! ({refused}) && echo ready && read && {refused} && ! {still_refused}");
        let mut run = s.confined(&RULES, &script).start();
        run.wait_for("ready\n");
        s.sw(&["allow"]).ok().says(flag);
        run.send_line("");
        run.wait().ok();
        s.run(&RULES, refused).fails();
    }
}

#[test]
fn a_loader_that_got_its_stand_in_does_not_make_allow_open_the_secret() {
    let s = project();
    s.run(&RULES, "touch TODO; . ./.env").ok();
    s.sw(&["allow", "--remember"]).ok().says("--allow ./TODO").says("Still refused: .env");
    s.run(&RULES, "touch TODO && ! grep fake-value .env").ok();
}

#[test]
fn the_command_at_the_end_of_a_refusal_lifts_it_for_later_runs() {
    for (refused, flag, still_refused) in CASES {
        let s = project();
        let from_below =
            |script: &str| s.confined(&RULES, &format!("cd ..; {script}")).current_dir(s.ws.join("src")).run();
        let summary = from_below(refused).fails().stderr;
        let command = summary
            .lines()
            .find_map(|line| line.rsplit_once("; ").filter(|(_, end)| end.contains(" allow ")))
            .unwrap()
            .1;
        s.sh(&format!("cd src; {command}")).ok().says(flag);
        from_below(refused).ok().says("remembered");
        from_below(still_refused).fails();
        s.outside("grep -r allow . --exclude-dir=.dsh-safe-workflow --exclude='*.sample'").exits(1);
    }
}

#[test]
fn a_secret_is_opened_for_reading_before_it_is_for_changing() {
    let s = Scratch::new();
    s.write(".env", "KEY=hunter2\n");
    let attempt = || s.run(&[], "cat .env; echo more >> .env");
    attempt().fails().never_says("hunter2");
    s.sw(&["allow", "--remember", ".env"]).ok();
    attempt().fails().says("KEY=hunter2");
    s.sw(&["allow", "--remember", ".env"]).ok();
    attempt().ok();
    assert_eq!(s.read(".env"), "KEY=hunter2\nmore\n");
}

#[test]
fn what_is_remembered_narrows_nothing_and_belongs_to_one_workspace() {
    let s = project();
    s.run(&RULES, "echo > README.md").refused();
    s.sw(&["allow"]).fails().says("--remember");
    s.sw(&["allow", "--remember"]).ok();
    s.sw(&["allow", "--remember", ".env"]).ok();
    s.sw(&["allow", "--remember", "src/a"]).fails().says("no rule refuses");
    s.run(&[], "touch other && cat .env").ok().says("fake-value");
    s.sh("mkdir ../other && cp .env ../other && cd ../other && safe-workflow run -- cat .env")
        .ok()
        .never_says("fake-value");
}

#[test]
fn allow_names_the_refusals_that_are_left_and_a_path_that_is_not_there() {
    let s = project();
    let mut run = s.confined(&RULES, "cat .env; echo > README.md; echo ready; read; cat .env").start();
    run.wait_for("ready\n");
    for _ in 0..2 {
        s.sw(&["allow"]).ok().says("--allow ./README.md").says("Still refused: .env; safe-workflow allow .env");
    }
    s.sw(&["allow", "REDME.md"]).ok().says("nothing is there yet");
    run.send_line("");
    run.wait().never_says("fake-value");
}

#[test]
fn a_contracts_refusal_is_lifted_too_after_it_has_closed_and_for_the_next_run() {
    let start = r#"safe-workflow call '{"action":"start","title":"t","goal":"g","allowedPaths":["src/**","keys/**"],"forbiddenPaths":["keys"]}'"#;
    let close = r#"safe-workflow call '{"action":"close"}'"#;
    for (refused, still_refused) in
        [("echo > README.md", "echo > docs/README.md"), ("echo > keys/a", "cat keys/b"), ("cat keys/a", "cat keys/b")]
    {
        for before in [start.to_owned(), format!("{start} && {close}")] {
            let s = project();
            let script = format!("{before} && ! ({refused}) && echo ready && read && {refused} && ! {still_refused}");
            let mut run = s.confined(&["--approval-mode", "allow"], &script).start();
            run.wait_for("ready\n");
            s.sw(&["allow"]).ok();
            run.send_line("");
            run.wait().ok();
        }
        let s = project();
        s.run(&["--approval-mode", "allow"], &format!("{start} && {refused}")).fails().says("allow --remember");
        s.sw(&["allow", "--remember"]).ok();
        s.run(&[], &format!("{refused} && ! {still_refused}")).ok();
    }
}

#[test]
fn the_reply_says_all_that_was_opened_and_for_how_long() {
    let s = project();
    s.write(".env", "KEY=fake-value\n").sw(&["start", "t", "--allow", "src/**"]).ok();
    let mut run = s.confined(&[], "echo > README.md; echo >> .env; echo ready; read").start();
    run.wait_for("ready\n");
    s.sw(&["allow", "README.md"]).ok().says("changing README.md for this run and the open task");
    s.sw(&["allow", ".env"]).ok().says("reading and changing .env");
    run.send_line("");
    run.wait().ok();
}

#[test]
fn a_trusted_file_sets_every_key_until_it_changes() {
    let s = project();
    s.write(".safe-workflow.toml", "\u{feff}git = 'commit'\r\nforbiddenPaths = ['!.env']\r\n");
    s.run(&[], "true").fails().says("safe-workflow trust");
    s.sw(&["trust"]).ok().says("git = 'commit'");
    s.run(&[], "git add src && cat .env && ! echo >> .safe-workflow.toml").ok().says("fake-value");
    s.outside("echo 'packages = \"install\"' >> .safe-workflow.toml").ok();
    s.run(&[], "true").fails().says("not trusted as it is now");
    s.sw(&["trust"]).ok();
    s.sw(&["trust", "--revoke"]).ok();
    s.run(&[], "true").fails().says("safe-workflow trust");
    s.write(".safe-workflow.toml", "git = 'everything'").sw(&["trust"]).fails().says(".safe-workflow.toml:1");
}

#[test]
fn the_agent_can_neither_allow_nor_trust() {
    let s = project();
    s.write(".safe-workflow.toml", "forbiddenPaths = ['!.env']").sw(&["allow", "--remember", "keys/a"]).fails();
    let attempts = "cat .env; safe-workflow allow; safe-workflow allow --remember; safe-workflow trust
        env -u SAFE_WORKFLOW_SOCKET safe-workflow trust; mkdir -p ~/.config/safe-workflow/workspaces; cat .env";
    s.run(&[], attempts).never_says("fake-value").never_says("Allowed").never_says("is trusted");
    s.run(&[], "cat .env").never_says("fake-value");
    assert!(!s.home.join(".config/safe-workflow/workspaces").exists());
}

#[test]
fn the_repository_is_the_workspace_and_the_command_starts_where_it_was_typed() {
    let s = project();
    let output = s.sh("cd src && safe-workflow run -- sh -c 'pwd; cat ../.env; echo b > ../README.md'").ok();
    output.says(&format!("Guarding {}\n", s.ws.display())).says("/ws/src\n").never_says("fake-value");
    s.sh("cd docs && safe-workflow undo").ok();
    assert_eq!(s.read("README.md"), "a\n");

    s.sh("cd && git init -q && mkdir -p notes/a && cd notes/a && safe-workflow run -- true")
        .ok()
        .says("/home/notes/a\n");
}
