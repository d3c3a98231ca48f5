//! The further files that git's and ssh's settings name. Both programs stop if they cannot read one.

use std::path::{Path, PathBuf};

/// Includes can go in a circle.
const MAX_FILES: usize = 64;
const GIT_KEYS: [&str; 5] = ["path", "excludesfile", "attributesfile", "template", "hookspath"];

pub fn of_git(settings: &Path, home: &Path) -> Vec<PathBuf> {
    follow(settings, |file, line| {
        let (key, value) = line.rsplit(']').next()?.split_once('=')?;
        let is_named = GIT_KEYS.iter().any(|known| key.trim().eq_ignore_ascii_case(known));
        is_named.then(|| vec![resolve(value.trim(), file.parent().unwrap_or(home), home)])
    })
}

pub fn of_ssh(settings: &Path, home: &Path) -> Vec<PathBuf> {
    follow(settings, |_, line| {
        let mut words = line.split([' ', '\t', '=']).filter(|word| !word.is_empty());
        words.next().filter(|key| key.eq_ignore_ascii_case("include"))?;
        Some(words.flat_map(|word| expand(&resolve(word, settings.parent().unwrap_or(home), home))).collect())
    })
}

/// The keys that ssh's settings name.
pub fn ssh_keys(settings: &Path, home: &Path) -> Vec<PathBuf> {
    let files = of_ssh(settings, home).into_iter().chain([settings.to_owned()]).filter(|file| file.is_file());
    let text: String = files.filter_map(|file| std::fs::read_to_string(file).ok()).map(|text| text + "\n").collect();
    let key = |line: &str| {
        let (key, file) = line.trim().split_once([' ', '\t', '='])?;
        key.eq_ignore_ascii_case("identityfile").then(|| resolve(file.trim_start_matches([' ', '\t', '=']), home, home))
    };
    text.lines().filter_map(key).filter(|file| file.extension().is_none_or(|ending| ending != "pub")).collect()
}

/// `named` is given each line of each file, and returns the files that it names.
fn follow(first: &Path, named: impl Fn(&Path, &str) -> Option<Vec<PathBuf>>) -> Vec<PathBuf> {
    let (mut files, mut next) = (vec![first.to_owned()], 0);
    while let Some(file) = files.get(next).filter(|_| next < MAX_FILES).cloned() {
        let text = file.is_file().then(|| std::fs::read(&file).ok()).flatten().unwrap_or_default();
        files.extend(String::from_utf8_lossy(&text).lines().filter_map(|line| named(&file, line)).flatten());
        next += 1;
    }
    files.split_off(1)
}

fn resolve(written: &str, base: &Path, home: &Path) -> PathBuf {
    let written = written.trim_matches('"');
    written.strip_prefix("~/").map_or_else(|| base.join(written), |rest| home.join(rest))
}

/// Only the last name can have a `*`.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let (Some(dir), Some(shape)) = (pattern.parent(), pattern.file_name().and_then(|name| name.to_str())) else {
        return Vec::new();
    };
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let fits = |entry: &std::fs::DirEntry| crate::rules::matches_shape(shape, entry.file_name().as_encoded_bytes());
    entries.filter(fits).map(|entry| entry.path()).collect()
}
