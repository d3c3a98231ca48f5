//! Patterns and files that are valid, but do not say what was meant.
//!
//! A pattern that covers something is taken at its word. One that covers nothing is an error if it looks like a slip, and is
//! otherwise only named, since its file may be yet to come.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;

use globset::{Candidate, GlobSet};
use safe_workflow_fs::{Kind, Root, WsPath};

use super::{DEFAULT_STATE_DIR, ListedPattern, Pattern, Settings, Source, WORKSPACE_FILE, at, invalid};
use crate::error::{Code, Error, Result};

/// Tools fill these, so they are searched only for a pattern that names one.
const PASSED_OVER: [&str; 5] = [".git", "node_modules", "target", ".venv", DEFAULT_STATE_DIR];
/// Past this many entries the search ends, and no pattern is called idle.
const MAX_SEARCHED: usize = 100_000;

/// Each start looks through this many entries for settings files, the shallowest first.
const MAX_GLANCED: usize = 2000;

/// A pattern, and what has been found for it so far.
struct Search<'a> {
    listed: &'a ListedPattern,
    exact: GlobSet,
    any_case: GlobSet,
    in_other_case: Option<WsPath>,
}

impl Settings {
    /// The operator's patterns that cover nothing. `here` is the directory in which they were typed.
    pub fn idle_patterns(&self, root: &Root, here: &WsPath) -> Result<Vec<String>> {
        let paths = &self.paths;
        let rooted = [&paths.allowed, &paths.scratch, &paths.ask].into_iter().flatten().map(|it| (it, false));
        let floating = [&paths.forbidden, &paths.readable, &paths.held].into_iter().flatten().map(|it| (it, true));
        let typed = rooted.chain(floating).filter(|(listed, _)| listed.source != Source::Remembered);
        idle(typed, root, here, self.ignores_case)
    }

    /// The patterns with `!` in the workspace's file that take back none of its own, and so wait for the person's trust.
    pub fn powerless_patterns(&self) -> Vec<String> {
        let (paths, mut found) = (&self.paths, Vec::new());
        for list in [&paths.forbidden, &paths.held, &paths.ask, &paths.scratch] {
            let own = list.iter().filter(|it| it.source == Source::WorkspaceFile).map(|it| &it.pattern);
            let covers = |wide: &Pattern, narrow: &Pattern| {
                wide.matcher_in(true, self.ignores_case).is_match(narrow.unadorned().trim_matches('/'))
            };
            let has_effect =
                |back: &Pattern| own.clone().any(|it| !it.is_taken_back() && (covers(it, back) || covers(back, it)));
            found.extend(own.clone().filter(|it| it.is_taken_back() && !has_effect(it)).map(Pattern::to_string));
        }
        found
    }

    /// The settings files in subdirectories, which count only for a run that starts there.
    pub fn inner_files(root: &Root) -> Vec<String> {
        let (mut pending, mut searched, mut found) = (VecDeque::from([WsPath::root()]), 0, Vec::new());
        while let Some(dir) = pending.pop_front().filter(|_| searched < MAX_GLANCED) {
            for entry in root.list(&dir).unwrap_or_default() {
                searched += 1;
                if entry.kind == Kind::Directory && PASSED_OVER.iter().all(|name| entry.name != *name) {
                    pending.push_back(dir.join(entry.name));
                } else if entry.name == WORKSPACE_FILE && !dir.is_root() {
                    found.push(dir.join(entry.name).to_string());
                }
            }
        }
        found
    }

    pub fn check_file_name(&self, root: &Root) -> Result<()> {
        let letters =
            |name: &[u8]| name.iter().filter(|it| it.is_ascii_alphabetic()).map(u8::to_ascii_lowercase).collect();
        let is_meant = |letters: Vec<u8>| {
            let ending = letters.strip_prefix(b"safeworkflow").unwrap_or_default();
            matches!(
                ending,
                b"toml" | b"tomltxt" | b"tml" | b"configtoml" | b"yaml" | b"yml" | b"json" | b"ini" | b"conf" | b"rc"
            )
        };
        let entries = root.list(&WsPath::root()).unwrap_or_default();
        let misnamed =
            entries.iter().find(|entry| entry.kind != Kind::Directory && is_meant(letters(entry.name.as_bytes())));
        match misnamed.filter(|_| !exists(root, &WsPath::root(), WORKSPACE_FILE)) {
            Some(entry) => Err(invalid(
                format!("{} would not be read, since the settings file is {WORKSPACE_FILE}", entry.name.display()),
                "Rename it. If it is something else, make an empty settings file beside it.",
            )),
            None => Ok(()),
        }
    }
}

/// Those of `patterns` that cover nothing. Each comes with whether its list [floats](Pattern::globs).
pub fn idle<'a>(
    patterns: impl Iterator<Item = (&'a ListedPattern, bool)>,
    root: &Root,
    here: &WsPath,
    ignores_case: bool,
) -> Result<Vec<String>> {
    let (outside, inside): (Vec<_>, Vec<_>) = patterns.partition(|(listed, _)| listed.pattern.is_outside());
    // As a glob, `["a"]` is a set of characters, and may well match something.
    // And `.` in a subdirectory would be taken for the whole workspace.
    let is_here = |it: &ListedPattern| it.source == Source::Flag && !here.is_root() && is_a_dot(it.pattern.unadorned());
    let (lists, inside): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|(it, _)| is_here(it) || it.pattern.unadorned().starts_with("[\""));
    let search = |(listed, floats): (&'a ListedPattern, bool)| {
        let (exact, any_case) =
            (listed.pattern.matcher_in(floats, ignores_case), listed.pattern.matcher_in(floats, true));
        Search { listed, exact, any_case, in_other_case: None }
    };
    let mut searches: Vec<_> = inside.into_iter().map(search).collect();
    let is_whole = drop_matched(&mut searches, root);
    let is_missing = |listed: &&ListedPattern| listed.pattern.top_outside().is_some_and(|top| !top.exists());
    let missing = outside.into_iter().map(|(listed, _)| listed).filter(is_missing);
    let missing = missing.chain(lists.into_iter().map(|(listed, _)| listed)).map(|listed| (listed, None));
    let mut names = Vec::new();
    for (listed, in_other_case) in searches.into_iter().map(|it| (it.listed, it.in_other_case)).chain(missing) {
        if let Some((fault, hint)) = slip(listed, in_other_case, root, here) {
            let error =
                Error::new(Code::InvalidPattern, format!("the pattern {:?} {fault}", listed.pattern.as_str()), hint);
            return Err(listed.place.iter().fold(error, |error, place| at(place)(error)));
        }
        names.extend((is_whole || listed.pattern.is_outside()).then(|| listed.pattern.to_string()));
    }
    Ok(names)
}

/// Says whether the whole tree was searched.
fn drop_matched(searches: &mut Vec<Search<'_>>, root: &Root) -> bool {
    let (mut pending, mut searched) = (VecDeque::from([WsPath::root()]), 0);
    while let Some(dir) = pending.pop_front().filter(|_| !searches.is_empty()) {
        for entry in root.list(&dir).unwrap_or_default() {
            let path = dir.join(&entry.name);
            let candidate = Candidate::new(path.as_path());
            searches.retain(|search| !search.exact.is_match_candidate(&candidate));
            for search in searches.iter_mut().filter(|search| search.any_case.is_match_candidate(&candidate)) {
                search.in_other_case.get_or_insert_with(|| path.clone());
            }
            let is_named = |name: &&str| searches.iter().any(|search| search.listed.pattern.as_str().contains(name));
            if entry.kind == Kind::Directory
                && PASSED_OVER.iter().find(|name| entry.name == **name).is_none_or(is_named)
            {
                pending.push_back(path);
            }
            searched += 1;
        }
        if searched > MAX_SEARCHED {
            return false;
        }
    }
    true
}

/// What is wrong with a pattern that covers nothing, and how to mend it.
fn slip(listed: &ListedPattern, in_other_case: Option<WsPath>, root: &Root, here: &WsPath) -> Option<(String, String)> {
    let text = listed.pattern.unadorned();
    let in_braces =
        |at: usize| ["{}", "[]"].iter().any(|pair| text[..at].rfind(&pair[..1]) > text[..at].rfind(&pair[1..]));
    let separator = text.match_indices([',', ';', '|']).find(|(at, _)| !in_braces(*at));
    let is_a_pattern = |word: &str| word.contains(['.', '/', '*']) || exists(root, &WsPath::root(), word);
    let is_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase() || matches!(c, '{' | '('));
    let top = text.trim_start_matches('/').split('/').take_while(|name| !name.contains(['*', '?', '[', '{']));
    let top = top.collect::<Vec<_>>().join("/");
    let one_each = "Give each pattern in a flag or an entry of its own.";
    let (fault, hint) = if let Some((_, mark)) = separator {
        ("is a list".into(), format!("{one_each} For the character itself, write [{mark}]."))
    } else if text.contains(" #") || text.contains('"') {
        ("has a comment or quotes in it".into(), "Write only the path.".into())
    } else if text.contains(' ') && text.split_whitespace().all(is_a_pattern) {
        ("is a list".into(), format!("{one_each} For a space in a name, write [ ]."))
    } else if text.strip_prefix('$').is_some_and(is_variable) {
        ("begins with a variable, which nothing expands".into(), "Write the path itself.".into())
    } else if text.starts_with('^') || text.ends_with('$') {
        ("is a regular expression".into(), "Write a glob, such as src/** or *.pem.".into())
    } else if let Some(path) = in_other_case.filter(|_| !text.contains('[')) {
        (
            format!("matches {path} only in another case"),
            "Correct it. If it is right, put its first letter in [ ].".into(),
        )
    } else if listed.pattern.is_outside() && text.starts_with('/') && exists(root, &WsPath::root(), &top) {
        ("names a path outside the workspace, where nothing is".into(), format!("For the one inside, write .{text}"))
    } else if is_a_dot(text) && !here.is_root() {
        ("is read from the workspace's root, and would cover all of it".into(), format!("Write {here}/**"))
    } else if listed.source == Source::Flag && !here.is_root() && exists(root, here, &top) {
        let whole = format!("{here}/{}", text.trim_start_matches("./"));
        ("is read from the workspace's root, where it matches nothing".into(), format!("Write {whole}"))
    } else {
        return None;
    };
    Some((fault, hint))
}

fn is_a_dot(text: &str) -> bool {
    matches!(text, "." | "./" | "./*" | "./**")
}

fn exists(root: &Root, dir: &WsPath, relative: &str) -> bool {
    let path = WsPath::new(relative.trim_start_matches("./")).and_then(|path| path.rebase(&WsPath::root(), dir));
    path.is_some_and(|path| path != *dir && matches!(root.stat(&path), Ok(Some(_))))
}

impl Pattern {
    fn matcher_in(&self, floats: bool, ignores_case: bool) -> GlobSet {
        let in_case =
            |glob: &globset::Glob| super::pattern::builder(glob.glob()).case_insensitive(ignores_case).build();
        GlobSet::new(self.globs(floats).iter().flat_map(in_case)).unwrap_or_default()
    }
}
