//! An agent's version, as far as its installation tells. It is never run to find out: it may be a program that the agent
//! wrote, or a script that begins its work whatever it is asked.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::agent::{AgentFacts, program_in, program_name};
use crate::sandbox::program_directories;

/// The numbers of a version, which compare in their order.
pub fn numbers(version: &str) -> Option<Vec<u32>> {
    let numbers: Vec<_> = version.split(['.', '-']).take(3).map_while(|part| part.parse().ok()).collect();
    (numbers.len() == 3).then_some(numbers)
}

pub fn of(facts: &AgentFacts, command: &[OsString]) -> Option<String> {
    let word = program_in(command)?.first()?;
    let asked = word.to_str()?.rsplit_once('@').map(|(_, version)| version).filter(|it| numbers(it).is_some());
    let on_path = || program_directories().into_iter().map(|dir| dir.join(word)).find(|path| path.is_file());
    let program = || if word.as_encoded_bytes().contains(&b'/') { Some(PathBuf::from(word)) } else { on_path() };
    asked.map(String::from).or_else(|| installed(facts, &program()?.canonicalize().ok()?))
}

/// That of the npm package that `program` lies in, or the one in its path, as in `claude/versions/2.1.0`.
fn installed(facts: &AgentFacts, program: &Path) -> Option<String> {
    let of_package = |dir: &Path| {
        let manifest: Value = serde_json::from_slice(&std::fs::read(dir.join("package.json")).ok()?).ok()?;
        manifest["version"]
            .as_str()
            .filter(|_| manifest["name"].as_str().is_some_and(|it| facts.is_named(program_name(it))))
            .map(String::from)
    };
    let names = program.iter().filter_map(|name| name.to_str());
    let in_path =
        || names.skip_while(|name| !facts.is_named(name.trim_start_matches('.'))).find(|name| numbers(name).is_some());
    program.ancestors().skip(1).take(3).find_map(of_package).or_else(|| in_path().map(String::from))
}
