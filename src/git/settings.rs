//! Reads git's files of settings, and says whether one could make git run a program.

/// The section and the key are in lower case.
#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    pub section: String,
    /// As it is written, with its quotes.
    subsection: Vec<u8>,
    /// Empty for a line that is not understood. The value is then all of that line.
    pub key: String,
    pub value: Vec<u8>,
}

/// Keys that only hold data. Whatever is not here counts as able to start a program.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &[
        "repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks", "autocrlf", "eol",
        "precomposeunicode", "quotepath", "sparsecheckout", "sparsecheckoutcone", "safecrlf", "abbrev", "whitespace",
        "commentchar", "longpaths", "untrackedcache",
    ]),
    ("extensions", &["objectformat", "refstorage", "partialclone", "worktreeconfig", "relativeworktrees"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("remote", &["url", "fetch", "mirror", "tagopt", "prune", "pushdefault", "promisor", "partialclonefilter", "gh-resolved"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "autosetupmerge", "autosetuprebase", "sort"]),
    ("submodule", &["url", "active", "branch", "recurse"]),
    ("commit", &["gpgsign", "verbose"]),
    ("tag", &["gpgsign", "sort"]),
    ("fetch", &["prune"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote", "followtags"]),
    ("merge", &["ff", "conflictstyle"]),
    ("rebase", &["autostash", "autosquash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("diff", &["algorithm", "renames"]),
    ("color", &["ui"]),
    ("advice", &["detachedhead"]),
    ("index", &["sparse", "version"]),
    ("gc", &["auto"]),
    ("maintenance", &["auto"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]),
];

pub fn read(text: &[u8]) -> Vec<Setting> {
    let (mut settings, mut section, mut subsection) = (Vec::new(), String::new(), Vec::new());
    let mut lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|byte| *byte == b'\n');
    while let Some(line) = lines.next() {
        let mut rest = line.trim_ascii();
        if let Some(header) = rest.strip_prefix(b"[") {
            let (name, after) = word(header);
            let Some(after_it) = after_header(after) else {
                (section, subsection) = (String::new(), rest.to_vec());
                settings.push(Setting {
                    section: String::new(),
                    subsection: Vec::new(),
                    key: String::new(),
                    value: rest.into(),
                });
                continue;
            };
            (section, subsection, rest) = (name, after[..after.len() - after_it.len()].to_vec(), after_it.trim_ascii());
        }
        if !matches!(rest, [] | [b'#' | b';', ..]) {
            let (key, after) = word(rest);
            let value =
                if after.is_empty() { Some(Vec::new()) } else { after.trim_ascii().strip_prefix(b"=").and_then(value) };
            let (key, mut value) = value.map_or_else(|| (String::new(), rest.to_vec()), |value| (key, value));
            // What may go on in the next line takes that line with it.
            while let Some(next) =
                (key.is_empty() && value.trim_ascii_end().ends_with(b"\\")).then(|| lines.next()).flatten()
            {
                value.extend([b"\n", next, b"."[..usize::from(next.trim_ascii().is_empty())].as_ref()].concat());
            }
            settings.push(Setting { section: section.clone(), subsection: subsection.clone(), key, value });
        }
    }
    settings
}

/// Where `core.worktree` may lead: never out of the workspace, or into a git directory.
#[derive(Clone, Copy)]
pub enum WorkTree<'a> {
    Nowhere,
    /// By a relative path that goes at most so many directories up.
    Above(usize),
    /// By an absolute path below this one.
    Below(&'a [u8]),
}

impl WorkTree<'_> {
    fn may_be(self, path: &[u8]) -> bool {
        let names = |path| <[u8]>::split(path, |byte| *byte == b'/');
        let goes_down = |path, from| names(path).skip(from).all(|name| !matches!(name, b".." | b".git"));
        let up = names(path).take_while(|name| *name == b"..").count();
        match self {
            Self::Nowhere => false,
            Self::Above(depth) => (1..=depth).contains(&up) && goes_down(path, up),
            Self::Below(top) => path.strip_prefix(top).is_some_and(|rest| rest.starts_with(b"/") && goes_down(rest, 0)),
        }
    }
}

impl Setting {
    fn is_harmless(&self, work_tree: WorkTree<'_>) -> bool {
        let Self { section, key, value, .. } = self;
        if (section.as_str(), key.as_str()) == ("core", "worktree") {
            return work_tree.may_be(value);
        }
        // `ext::` and its like name a program, and so can a word that is taken for an option.
        let names_a_program =
            value.windows(2).any(|pair| pair == b"::") || (value.starts_with(b"-") && value != b"--no-tags");
        HARMLESS.iter().any(|(known, keys)| known == section && keys.contains(&key.as_str())) && !names_a_program
    }
}

pub fn is_harmless(text: &[u8]) -> bool {
    is_harmless_change(b"", text, WorkTree::Nowhere)
}

/// Whether all that is not harmless stays as it is, and in its order.
pub fn is_harmless_change(old: &[u8], new: &[u8], work_tree: WorkTree<'_>) -> bool {
    let [old, new] = [old, new].map(|text| read(text).into_iter().filter(|it| !it.is_harmless(work_tree)));
    old.eq(new)
}

fn word(text: &[u8]) -> (String, &[u8]) {
    let (word, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-').count());
    (String::from_utf8_lossy(word).to_ascii_lowercase(), rest)
}

/// What follows `]` or ` "name"]`.
fn after_header(text: &[u8]) -> Option<&[u8]> {
    let Some(name) = text.strip_prefix(b" \"") else { return text.strip_prefix(b"]") };
    name[name.iter().position(|byte| matches!(byte, b'"' | b'\\'))?..].strip_prefix(b"\"]")
}

/// `None` for one with an escape, which may go on in the next line.
fn value(text: &[u8]) -> Option<Vec<u8>> {
    let (mut value, mut is_quoted) = (Vec::new(), false);
    for &byte in text {
        match byte {
            b'\\' | b'\0' => return None,
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' if !is_quoted => break,
            _ => value.push(byte),
        }
    }
    Some(value.trim_ascii().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_and_understood_is_harmless() {
        let usual =
            "[core]\n\tbare = false\r\n[Remote \"a]b\"] URL = \"https://example.org/a#b\" # mine\n[user]\nname=A B\n";
        assert!(is_harmless(usual.as_bytes()));
        assert_eq!(read(usual.as_bytes())[1].value, b"https://example.org/a#b");
        for text in [
            "[core]\nfsmonitor = x",
            "[user][core]fsmonitor = x",
            "[user] [core]\nname = x",
            "[user \"a\\\"]#\"][core]fsmonitor=x",
            "[user]\nname = a\\\n[user]\nbare = x",
            "[alias]\nname = !x",
            "[remote \"o\"]\nurl = ext:\":\"sh -c x",
            "[branch \"b\"]\nremote = --upload-pack=x",
            "[include]\npath = other",
        ] {
            assert!(!is_harmless(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn the_persons_own_programs_may_stay_but_not_change() {
        let old = "[alias]\nx = \"!a \\\n b\"\n[filter \"f\"]\nclean = c\n";
        assert!(is_harmless_change(
            old.as_bytes(),
            format!("[user]\nname = A\n{old}[branch \"b\"]\nremote = o\n").as_bytes(),
            WorkTree::Nowhere
        ));
        for (from, to) in
            [("\\\n", "\\\n[user]name=;evil\n"), ("\"f\"", "\"g\""), ("clean = c\n", ""), (" b\"", " c\"")]
        {
            assert!(!is_harmless_change(old.as_bytes(), old.replace(from, to).as_bytes(), WorkTree::Nowhere), "{to}");
        }
    }

    #[test]
    fn a_worktree_can_name_only_a_directory_in_the_workspace() {
        let passes = |text: &str| is_harmless_change(b"", text.as_bytes(), WorkTree::Below(b"/p"));
        assert!(passes("[core]\nworktree = /p/trees/a"));
        for path in ["/home", "/p2/a", "/p/../a", "/p/.git/hooks", "../a"] {
            assert!(!passes(&format!("[core]\nworktree = {path}")), "{path}");
        }
        assert!(!passes("[pager]\nworktree = /p/program"));
    }
}
