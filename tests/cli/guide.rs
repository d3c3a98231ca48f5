//! Runs the `console` blocks of `docs/guide.md` and of the READMEs.
//!
//! The guide's first section makes a project, and each other section, like each README, runs on a fresh one.
//! A command must print the lines under it, where `...` stands for any lines, or for the rest of one. It must succeed,
//! unless it ends in `# fails`.

use crate::support::Scratch;
use crate::{READMES, repository_file};

struct Example<'a> {
    command: String,
    expected: Vec<&'a str>,
}

fn examples(section: &str) -> Vec<Example<'_>> {
    let mut examples: Vec<Example<'_>> = Vec::new();
    for block in section.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match (line.strip_prefix("$ "), examples.last_mut()) {
                (Some(command), _) => examples.push(Example { command: command.into(), expected: Vec::new() }),
                (None, Some(last)) if last.command.ends_with('\\') => last.command += &format!("\n{line}"),
                (None, last) => last.expect("a block starts with a command").expected.push(line),
            }
        }
    }
    examples
}

fn fits(expected: &[&str], printed: &[&str]) -> bool {
    match (expected, printed) {
        (["...", rest @ ..], _) => (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..])),
        ([line, rest @ ..], [first, later @ ..]) => {
            line.strip_suffix("...").map_or(line == first, |start| first.starts_with(start)) && fits(rest, later)
        }
        _ => expected.is_empty() && printed.is_empty(),
    }
}

#[test]
fn every_example_does_what_the_guide_says() {
    let guide = repository_file("docs/guide.md");
    // A heading follows a blank line, unlike one in a report's output.
    let mut sections = guide.split("\n\n## ").map(examples).filter(|examples| !examples.is_empty());
    let setup = &sections.next().unwrap();
    let readmes = READMES.map(repository_file);
    let tasks: Vec<_> = sections.chain(readmes.iter().map(|readme| examples(readme))).collect();
    assert!(tasks.len() >= 7 && tasks.iter().all(|task| !task.is_empty()), "examples have gone missing");
    std::thread::scope(|scope| {
        for task in &tasks {
            scope.spawn(move || {
                let scratch = Scratch::new();
                for Example { command, expected } in setup.iter().chain(task) {
                    let output = scratch.sh(&format!("exec 2>&1; {command}"));
                    let printed = output.stdout.replace(scratch.ws.to_str().unwrap(), "/home/me/greeter");
                    let fitted = fits(expected, &printed.lines().collect::<Vec<_>>());
                    assert!(fitted && (output.code != 0) == command.ends_with("# fails"), "{expected:#?}\n{output}");
                }
            });
        }
    });
}

#[test]
fn output_that_differs_does_not_fit() {
    assert!(fits(&["a", "...", "d..."], &["a", "b", "c", "de"]));
    for printed in [&["a", "b"][..], &["x", "d"], &["a", "d", "e"], &[]] {
        assert!(!fits(&["a", "...", "d..."], printed), "{printed:?}");
    }
}
