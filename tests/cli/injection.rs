//! Names, titles and output that an agent chose stay text: in a terminal, in JSON, in the log and in Markdown.

use serde_json::json;

use crate::support::{Guard, Run, Scratch, Terminal};
use crate::{await_questions, project};

/// Sets the title, clears the screen, returns the cursor, reverses the text, and starts a line of its own.
const ESCAPES: &str = "a\u{1b}]0;owned\u{7}\u{1b}[2J\u{9b}2J\r\u{202e}b\nFORGED";
const MARKUP: &str = "x` ``\n\n# H\n<img src=x> ![i](u) [l](u) **b** @team #1 www.example.com | <!-- \\";

/// Puts `text` everywhere an agent can.
fn poisoned(text: &str) -> (Scratch, Guard) {
    let scratch = project();
    let guard = scratch.mount(&["--approval-mode", "allow"]);
    let check = format!("printf %s '{text}'; touch 'check {text}'");
    let start = json!({
        "action": "start", "title": text, "goal": format!("{text}."), "acceptance": [text], "checks": [check],
    });
    for request in [start, json!({ "action": "checkpoint", "label": text }), json!({ "action": "verify" })] {
        let result = scratch.call(request);
        assert!(result.get("error").is_none(), "{result}");
    }
    let script = r#"printf %s "$1" > /proc/self/comm; echo "$1" > "tests/$1"; : > ".env.$1"; : > $'bytes\xff\x9b'"#;
    scratch.command("bash").args(["-c", script, "bash", text]).run().ok();
    scratch.sw(&["amend", "--reason", text, "--check", &format!("true '{text}'")]).ok();
    (scratch, guard)
}

#[track_caller]
fn assert_inert(what: &str, shown: &str) {
    let is_active = |c: char| (c.is_control() && !matches!(c, '\n' | '\t')) || c == '\u{202e}';
    assert!(!shown.contains(is_active), "{what} passed a control character on: {shown:?}");
}

#[test]
fn no_command_passes_an_escape_sequence_on() {
    let (scratch, guard) = poisoned(ESCAPES);
    let commands =
        ["status", "checkpoints", "diff --stat", "log", "report", "restore start --dry-run", "close", "verify"];
    for command in commands {
        for form in ["", "--json"] {
            let shown = scratch.sh(&format!("safe-workflow {command} {form} 2>&1")).stdout;
            assert!(shown.contains("FORGED"), "{command} {form} does not show the text at all: {shown}");
            assert_inert(command, &shown);
            // Only a check's own output has lines of its own.
            assert!(command == "verify" || !shown.contains("\nFORGED"), "{command} let a line be forged: {shown}");
        }
    }
    assert_eq!(scratch.sw(&["status", "--json"]).json()["contract"]["title"], ESCAPES);
    let ending = guard.stop();
    assert_inert("the summary", &(ending.stdout + &ending.stderr));
    assert_inert("the log file", &scratch.read(".dsh-safe-workflow/audit.jsonl"));
    assert_inert("the banner", &scratch.run(&[], "true").ok().says("FORGED").stderr);
}

#[test]
fn a_terminal_obeys_none_of_it() {
    let (scratch, _guard) = poisoned(ESCAPES);
    let terminal = Terminal::new(&scratch, 200, 50);
    let title = terminal.state("pane_title");
    terminal.enter("safe-workflow diff | cat > /dev/null; safe-workflow diff; echo diff-$?");
    assert!(terminal.wait_for("diff-0").contains("]0;owned"));
    terminal.enter("safe-workflow watch");
    terminal.wait_for(r"Task: a\u{1b}]0;owned");
    terminal.wait_for(r"tests/a\u{1b}]0;owned");
    terminal.wait_for("› cp-");
    terminal.press("Enter");
    terminal.wait_for(r"+a\u{1b}]0;owned");
    assert_eq!(terminal.state("pane_title"), title);
}

#[test]
fn a_question_cannot_disguise_itself() {
    let scratch = project();
    let guard = scratch.mount(&["--ask", "db/**"]);
    scratch.sw(&["start", "task"]).ok();
    scratch.command("touch").arg(format!("db/{ESCAPES}")).run().refused();
    let mut verify = scratch.binary(&["call", &json!({ "action": "verify", "command": ESCAPES }).to_string()]).start();
    await_questions(&scratch, 2);
    let mut shown =
        scratch.sh("safe-workflow pending; safe-workflow approve 1 --task; safe-workflow deny 2").ok().stdout;
    let refusal = verify.wait().exits(1);
    shown += &(refusal.stdout + &refusal.stderr + &guard.stop().stderr);
    assert_inert("a question", &shown);
    assert!(shown.contains("FORGED") && !shown.contains("\nFORGED"), "{shown}");
}

#[test]
fn markup_in_a_report_is_only_shown() {
    // GitHub's own parser must find the same elements as it does for harmless text, code spans aside.
    let render = |text| {
        let (scratch, _guard) = poisoned(text);
        let html = scratch.sh("safe-workflow report | cmark-gfm --unsafe -e autolink -e table -e strikethrough").ok();
        let outside_code = html.stdout.split("<code>").map(|part| part.rsplit("</code>").next().unwrap());
        (outside_code.collect::<String>(), html.stdout.clone())
    };
    let tags = |html: &str| html.split('<').map(|tag| tag.split('>').next().unwrap().to_owned()).collect::<Vec<_>>();
    let ((hostile, whole), (harmless, _)) = (render(MARKUP), render("harmless"));
    assert_eq!(tags(&hostile), tags(&harmless), "{whole}");
    assert!(!hostile.contains(['@', '#']), "a forge would make a link of it: {hostile}");
    assert!(whole.contains("<code>@team</code>") && whole.contains("&lt;img src=x&gt;"), "{whole}");
}
