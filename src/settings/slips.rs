//! Settings that are valid, but probably do not say what was meant.

use super::{Settings, WORKSPACE_FILE};

impl Settings {
    /// Notes for the banner. `exists` is asked about paths in the workspace.
    pub fn slips(&self, exists: impl Fn(&str) -> bool) -> Vec<String> {
        let paths = &self.paths;
        let lists = [&paths.allowed, &paths.forbidden, &paths.readable, &paths.scratch, &paths.ask, &paths.held];
        let patterns = lists.into_iter().flatten().map(|listed| listed.pattern.as_str());
        let joined = patterns.filter(|text| text.contains(',') && !text.contains(['{', '[']) && !exists(text));
        let mut notes: Vec<_> =
            joined.map(|text| format!("{text} is read as one pattern; give each pattern separately")).collect();

        let mut tops: Vec<_> = paths.allowed.iter().filter_map(|listed| listed.pattern.top_directory()).collect();
        tops.retain(|top| !top.contains(',') && !exists(top));
        tops.dedup();
        notes.extend(tops.iter().map(|top| format!("allowed paths name {top}/, which is not in the workspace's root")));

        let undotted = &WORKSPACE_FILE[1..];
        if exists(undotted) && !exists(WORKSPACE_FILE) {
            notes.push(format!("{undotted} is not read; the settings file is {WORKSPACE_FILE}"));
        }
        notes
    }
}
