//! Two agents on one tree.

use serde_json::json;

use super::driver::{Agent, Kind};
use crate::dsh::start;

for_agents!(beside_claude_code_and_then_undone: [codex, claude]);

fn beside_claude_code_and_then_undone(kind: Kind) {
    let mut first = Agent::new(Kind::Claude, true);
    let mut second = first.beside(kind);
    first.s.write("src/a.txt", "old\n2\n3\n4\n5\nlast\n");
    let before = first.s.tree();
    first.run("--allow 'src/**' --approval-mode allow");
    second.run("--approval-mode allow");
    first.workflow(start(json!({"title": "Mend it"}))).says(r#""status":"active""#);
    second.workflow(json!({"action": "status"})).says(r#""contract":null"#);

    first.edit("src/a.txt", "old", "new").never_says("refused");
    second.shell("cat src/a.txt; echo notes >> README.md").says("new").never_says("refused");
    second.edit("src/a.txt", "last", "final").never_says("refused");
    first.shell("cat README.md; echo x > README.md; touch src/b.txt").says("notes").says("outside allowedPaths");
    second.workflow(json!({"action": "revert", "ids": ["s-1"]})).says("the work of another run");
    first.finish().says("src/a.txt was changed by r-1 and by r-").says("undo --run r-1").never_says("M README.md");

    second.shell("touch after").never_says("refused");
    second.s.sw(&["undo", "--run", "r-1"]).ok();
    second.shell("cat src/a.txt; ls src").says("old").says("final").never_says("b.txt");
    second.finish().says("Changed 3 paths").never_says("warning: The");
    let s = &second.s;
    s.sw(&["steps", "--run", "r-1"]).ok().says("> mend the parser").says("[taken back]").never_says("touch after");
    let runs = s.sw(&["runs", "--json"]).ok().json();
    s.sw(&["undo", "--run", runs["runs"][1]["id"].as_str().unwrap()]).ok();
    s.tree().assert_same(&before);
}
