//! What an amendment asks for and would not get, since a contract cannot reach past the other rules.

use std::path::Path;

use safe_workflow_fs::WsPath;

use crate::rules::{Class, Facts, Marked, Rules};
use crate::workflow::shorten;

/// They go into a model's context.
const NAMED: usize = 10;

/// A sentence for each of the `allowed` patterns that `rules`, which include them, still refuse. A pattern is judged by
/// one path that it covers.
pub fn shortfalls(rules: &Rules, allowed: &[String]) -> Vec<String> {
    let settings = rules.settings();
    let allowed = allowed.iter().filter(|pattern| !pattern.starts_with('!'));
    let (intricate, plain): (Vec<_>, Vec<_>) = allowed.partition(|pattern| pattern.contains(['{', '[', '\\']));
    let shortfall = |pattern: &String| {
        let example = pattern.replace("**", "*").replace(['*', '?'], "x");
        let path = WsPath::from_typed(Path::new(&example), &settings.workspace, &settings.workspace)?;
        let verdict = rules.judge(&path, pattern.ends_with('/'), &BareTree);
        let extent = if example == *pattern { "" } else { "some or all of " };
        matches!(verdict.class, Class::Outside | Class::Closed).then(|| {
            let (pattern, rule) = (shorten(pattern, 200), rules.rule(verdict.basis));
            format!("Changes to {extent}{pattern} are still refused, by a rule that this cannot lift: {rule}.")
        })
    };
    let mut sentences: Vec<_> = plain.into_iter().filter_map(shortfall).take(NAMED).collect();
    let limit = settings.allowed_patterns();
    let may_fall_short = !intricate.is_empty() || !sentences.is_empty();
    if may_fall_short && !limit.is_empty() {
        sentences.push(format!("The operator's allowedPaths still hold: {}.", shorten(&limit.join(", "), 400)));
    }
    sentences
}

/// The example need not exist, so the files have no say.
struct BareTree;

impl Facts for BareTree {
    fn is_marked(&self, _: &Marked<'_>) -> bool {
        false
    }

    fn is_tracked(&self, _: &WsPath, _: &[u8]) -> bool {
        false
    }

    fn has_file(&self, _: &[u8], _: &str) -> bool {
        false
    }
}
