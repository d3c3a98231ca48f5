//! Aider, which takes neither hooks nor a tool.

use super::driver::{Agent, Kind};

#[test]
fn a_whole_task_leaves_only_its_edit_and_its_history_lasts() {
    let mut agent = Agent::new(Kind::Aider, false);
    let history = "\n#### an earlier task\n\nan earlier answer\n";
    agent.s.write(".aider.chat.history.md", history);
    let (before, aider) = (agent.s.tree(), Kind::Aider.headless());
    let test = "--auto-test --test-cmd 'touch src/tested; (echo x > README.md) 2>/dev/null; true'";
    agent.begin(&format!("safe-workflow run --allow 'src/**' -- {aider} {test} --restore-chat-history"));
    agent.request().says("an earlier answer");
    agent.send_edit("src/a.txt", "old", "new");
    let output =
        agent.wait().says("Aider takes none").says("--git commit").says("Changed 2 paths").says("write README.md");
    output.never_says("Unable to");
    assert_eq!((agent.s.read("src/a.txt").as_str(), agent.refusals()), ("new\n", vec!["write README.md".to_owned()]));
    agent.s.sw(&["steps"]).ok().says("2 steps").says("s-2  touch src/tested");
    agent.s.sw(&["undo"]).ok();
    agent.s.tree().assert_same(&before);

    agent.begin(&format!("safe-workflow run -- {aider} --restore-chat-history"));
    agent.request().says("an earlier answer").says(r"old\n=======\nnew");
    agent.finish().says("No recorded changes");
    agent.s.tree().assert_same(&before);
}
