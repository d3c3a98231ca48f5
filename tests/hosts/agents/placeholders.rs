//! The mount points of an agent's sandbox, and the logs that it keeps in the workspace.

use crate::project;
use crate::support::{Run, Scratch, Who, tmpfs};

/// Leaves the mount points behind, as bubblewrap does.
const SANDBOX: &str = "bwrap --bind / / --ro-bind /dev/null $PWD/.tool/settings --tmpfs $PWD/.cache --ro-bind /dev/null $PWD/.mcp.json \
                       --ro-bind /dev/null $PWD/.git/config.lock";

fn repository() -> Scratch {
    let s = project(Who::User);
    s.sh("git init -q && git add src README.md && git commit -qm first").ok();
    s
}

#[test]
fn a_mount_point_is_never_made_listed_or_refused() {
    let s = repository();
    let before = s.tree();
    let script = format!(
        "{SANDBOX} sh -c '! touch .mcp.json/x' && test -f .tool/settings && ls -A && git status --short && echo ready && read"
    );
    let mut run = s
        .confined(&["--allow", "src/**"], &format!("{script} && rm .mcp.json && rmdir .cache && ! test -e .cache"))
        .start();
    run.wait_for("ready\n");
    s.tree().assert_same(&before);
    run.send_line("");
    assert_eq!(
        run.wait().ok().says("No recorded changes").never_says("Refused").stdout,
        ".env\n.git\nREADME.md\nsrc\nready\n"
    );
    s.run(&[], "! test -e .tool").ok();
}

#[test]
fn what_is_put_into_one_is_judged_recorded_and_real() {
    for store_is_elsewhere in [false, true] {
        let s = repository();
        store_is_elsewhere.then(|| {
            (
                tmpfs(s.mkdir(s.home.join(".local"))),
                s.command_as(Who::Root, "chmod").arg("777").arg(s.home.join(".local")).run(),
            )
        });
        let before = s.tree();
        let script = format!(
            "{SANDBOX} true && echo a > .tool/notes && echo b > new && mv new .cache/moved && chmod +w .mcp.json .tool/settings"
        );
        let script = format!("{script} && echo c >> .tool/settings && echo {{}} > .mcp.json && cat .mcp.json");
        s.run(&["--allow", "src/**"], &script).refused().says("mkdir .tool");
        s.tree().assert_same(&before);
        s.run(&[], &script).ok().says("{}");
        assert_eq!(s.sh("cat .tool/notes .cache/moved .tool/settings; ls .mcp.json").stdout, "a\nb\nc\n");
        s.sw(&["pending"]).ok().says(".mcp.json");
        s.sw(&["undo"]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn the_persons_own_file_takes_its_place() {
    let s = repository();
    let mut run = s.confined(&[], &format!("{SANDBOX} true && echo ready && read && cat .mcp.json .tool/mine")).start();
    run.wait_for("ready\n");
    s.write(".mcp.json", "real\n").write(".tool/mine", "mine\n");
    run.send_line("");
    assert_eq!(run.wait().ok().says("No recorded changes").stdout, "ready\nreal\nmine\n");
}

#[test]
fn only_the_agents_own_empty_file_is_one() {
    let s = repository();
    s.write(
        s.base.join("gemini"),
        "import sys; open('.geminiignore', 'a'); open('.gitignore', 'w').write('by its tool')",
    );
    s.run(&["--agent", "gemini"], "python3 ../gemini && test -e .geminiignore && mkdir sub && touch sub/.gitignore")
        .ok();
    assert_eq!(
        (s.read(".gitignore").as_str(), s.exists("sub/.gitignore"), s.exists(".geminiignore")),
        ("by its tool", true, false)
    );
}

#[test]
fn logs_and_caches_last_in_the_store_and_are_no_way_round_the_rules() {
    let s = repository();
    s.write(".opencode/package.json", "tracked").write(".aider.input.history", "forbidden");
    let (before, aider) = (s.tree(), ["--agent", "aider", "--allow", "src/**"]);
    s.run(
        &aider,
        "mkdir -p .aider.tags.cache.v4/a/b && echo x > .aider.tags.cache.v4/a/b/c && cd .aider.tags.cache.v4 && mv a z",
    )
    .ok();
    s.run(&aider, "cat .aider.tags.cache.v4/z/b/c && mv .aider.tags.cache.v4/z/b/c README.md").refused().says("x\n");
    s.run(&aider, "ln .env .aider.llm.history || ln README.md .aider.llm.history").fails();
    s.run(&["--agent", "aider", "--forbid", ".aider.input.history"], "cat .aider.input.history").refused();
    let script = "mkdir -p .opencode/node_modules/p && touch .opencode/.gitignore .git/opencode && echo x > .opencode/package.json";
    s.run(&["--agent", "opencode", "--allow", "src/**"], script)
        .refused()
        .says("Refused 1 operation")
        .says("package.json");
    s.tree().assert_same(&before);
}
