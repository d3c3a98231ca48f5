//! One path pattern: what people may write, and the globs that it stands for.
//!
//! A pattern covers what it matches and all that is below. So `dir`, `dir/`, `./dir` and `dir/**` share one stem. The
//! first two are *bare names*, and match at any depth.

use std::fmt;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet};
use safe_workflow_fs::WsPath;

use super::split_negation;
use crate::error::{Code, Error, Result};

const MAX_LENGTH: usize = 512;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pattern {
    /// As written.
    text: String,
    /// Relative, and without a final `/**`.
    stem: String,
    taken_back: bool,
    /// Written as an absolute path or with `./`, so it names one place.
    is_anchored: bool,
    is_bare: bool,
    /// That place is not in the workspace. The stem is then relative to `/`.
    is_outside: bool,
}

impl Pattern {
    pub fn parse(written: &str, workspace: &Path) -> Result<Self> {
        Self::parse_with(written, workspace, false)
    }

    /// For the list that has this key or flag. Only what is forbidden or readable can lie outside the workspace.
    pub fn parse_for(list: &str, written: &str, workspace: &Path) -> Result<Self> {
        Self::parse_with(
            written,
            workspace,
            matches!(list, "forbiddenPaths" | "--forbid" | "readablePaths" | "--readable"),
        )
    }

    fn parse_with(written: &str, workspace: &Path, may_leave: bool) -> Result<Self> {
        if written.len() > MAX_LENGTH {
            let message = format!("a pattern of {} bytes is longer than the limit of {MAX_LENGTH}", written.len());
            return Err(Error::new(Code::LimitExceeded, message, "Use a shorter one, with a wildcard."));
        }
        let bad = |fault: &str, hint: &str| {
            Error::new(Code::InvalidPattern, format!("the pattern {written:?} {fault}"), hint)
        };
        let leaves = || bad("leaves the workspace", "Write it relative to the workspace's root, such as src/**.");
        let (taken_back, text) = unadorned(written);
        if text.is_empty() {
            return Err(bad("is empty", "Name a path, or write ** for everything."));
        }
        if text.contains(char::is_control) {
            return Err(bad("has a control character in it", "Give each pattern as an entry of its own."));
        }
        if has_stray_backslash(text) {
            return Err(bad("has a backslash in it", "Separate directories with /. For a literal *, write [*]."));
        }
        let in_home =
            ["$HOME/", "${HOME}/"].iter().find_map(|home| text.strip_prefix(home)).map(|rest| format!("~/{rest}"));
        let text = in_home.as_deref().unwrap_or(text);
        let path = super::expand_tilde(Path::new(text));
        let is_absolute = path.is_absolute();
        // The guard knows files by their real paths, and a home directory is often reached through a symlink.
        let path = if is_absolute && !path.starts_with(workspace) { super::resolved(&path) } else { path };
        let is_outside = is_absolute && may_leave && !path.starts_with(workspace);
        let top = if is_outside { Path::new("/") } else { workspace };
        let relative =
            if is_absolute { path.strip_prefix(top).ok().and_then(Path::to_str).ok_or_else(leaves)? } else { text };
        let mut names: Vec<_> = relative.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if names.contains(&"..") || (!is_absolute && (text == "~" || text.starts_with("~/"))) {
            return Err(leaves());
        }
        while names.pop_if(|name| *name == "**").is_some() {}
        let stem = if names.is_empty() { "*".into() } else { names.join("/") };
        if let Err(error) = build(&stem) {
            let hint = r"Correct it. For a literal bracket or brace, put \ before it.";
            return Err(bad(&format!("is not a valid glob: {}", error.kind()), hint));
        }
        let (is_anchored, is_bare) = (is_absolute || text.starts_with("./"), !text.trim_end_matches('/').contains('/'));
        let is_bare = is_bare && !is_absolute && !stem.starts_with('*');
        Ok(Self { text: written.trim().into(), stem, taken_back, is_anchored, is_bare, is_outside })
    }

    /// The pattern that names exactly `path`, as nearly as text can.
    pub fn spell(path: &WsPath) -> String {
        let text = path.to_string();
        let is_plain = text.contains('/') && text.starts_with(|c: char| c.is_alphanumeric() || "._".contains(c));
        format!("{}{}", if is_plain { "" } else { "./" }, Self::escape(&text))
    }

    /// `text` with no character that is a wildcard.
    pub fn escape(text: &str) -> String {
        let mut spelled = String::new();
        for c in text.chars() {
            match c {
                '*' => spelled.push_str("[*]"),
                '?' | '[' | ']' | '{' | '}' | '\\' => spelled.extend(['\\', c]),
                c if c.is_control() || c == char::REPLACEMENT_CHARACTER => spelled.push('*'),
                c => spelled.push(c),
            }
        }
        spelled
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// As written, less its `!` and the quotes around it.
    pub(super) fn unadorned(&self) -> &str {
        unadorned(&self.text).1
    }

    /// Whether this is a bare name, and `path` does not begin with it.
    pub fn reaches_down_to(&self, path: &WsPath) -> bool {
        self.is_bare
            && !path
                .components()
                .next()
                .is_some_and(|top| crate::rules::matches_shape(&self.stem, top.as_encoded_bytes()))
    }

    /// Makes it match paths whose case is folded. It is still shown as it was written.
    pub fn fold_case(&mut self) {
        self.stem = super::fold(&self.stem);
    }

    pub fn is_taken_back(&self) -> bool {
        self.taken_back
    }

    pub fn is_outside(&self) -> bool {
        self.is_outside
    }

    /// For a pattern outside the workspace: the deepest path above or at all that it covers.
    pub fn top_outside(&self) -> Option<PathBuf> {
        let literal = self.stem.split('/').take_while(|name| !name.contains(WILDCARDS));
        self.is_outside.then(|| Path::new("/").join(literal.collect::<PathBuf>()))
    }

    /// Whether `other` is this pattern spelled otherwise, or only its match in the root.
    pub fn is_restated_by(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.taken_back, it.is_outside);
        self.stem == other.stem && facts(self) == facts(other) && (other.is_anchored || !self.is_anchored)
    }

    /// This compiles the pattern each time. For many paths, keep a [`Self::matcher`].
    pub fn covers(&self, path: &WsPath) -> bool {
        self.matcher().is_match(path.as_path())
    }

    /// Matches all that this pattern covers in a list that does not float.
    pub fn matcher(&self) -> GlobSet {
        GlobSet::new(self.globs(false)).unwrap_or_default()
    }

    /// The globs for all that this covers. In a `floating` list, `name/**` is matched at any depth too.
    pub fn globs(&self, floating: bool) -> Vec<Glob> {
        let above =
            if self.is_bare || (floating && !self.is_anchored && !self.stem.contains('/')) { "**/" } else { "" };
        let globs = self.glob_spellings().flat_map(|stem| [format!("{above}{stem}"), format!("{above}{stem}/**")]);
        globs.filter_map(|glob| build(&glob).ok()).collect()
    }

    /// The globs for the directories on the way to what this covers. With `past_stars`, also for those that a `*` crosses.
    pub fn ancestor_globs(&self, past_stars: bool) -> Vec<Glob> {
        let mut globs = Vec::new();
        for stem in self.glob_spellings() {
            let head = stem.split('*').next().unwrap_or_default();
            globs.extend(head.match_indices('/').map(|(end, _)| head[..end].to_owned()));
            if past_stars && head.len() < stem.len() {
                globs.push(format!("{head}*"));
            }
        }
        // A cut inside braces gives no glob.
        globs.iter().filter_map(|glob| build(glob).ok()).collect()
    }

    /// The file that this names, if it has no wildcard and is not written as a directory.
    pub fn single_file(&self) -> Option<WsPath> {
        let is_plain = !self.taken_back && !self.stem.contains(WILDCARDS) && !self.text.ends_with(['/', '*']);
        WsPath::new(self.stem.as_str()).filter(|_| is_plain)
    }

    /// Web frameworks name directories `[id]`, so brackets and braces are also read as themselves.
    fn glob_spellings(&self) -> impl Iterator<Item = String> {
        let is_ambiguous = self.stem.contains(['[', '{']) && !self.stem.contains('\\') && !self.stem.contains("[*]");
        let escaped = || ["[", "]", "{", "}"].iter().fold(self.stem.clone(), |s, c| s.replace(c, &format!("\\{c}")));
        std::iter::once(self.stem.clone()).chain(is_ambiguous.then(escaped))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

fn build(glob: &str) -> Result<Glob, globset::Error> {
    builder(glob).build()
}

pub(super) fn builder(glob: &str) -> GlobBuilder<'_> {
    let mut builder = GlobBuilder::new(glob);
    builder.literal_separator(false).backslash_escape(true).empty_alternates(true);
    builder
}

/// Whether it is taken back, and the pattern itself. Quotes that were meant for a shell or a file are no part of it.
fn unadorned(written: &str) -> (bool, &str) {
    fn unquoted(text: &str) -> &str {
        let pairs = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
        let inside = pairs.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close));
        inside.unwrap_or(text).trim()
    }
    let (taken_back, text) = split_negation(unquoted(written.trim()));
    (taken_back, unquoted(text))
}

/// `src\lib` and `src\*` are Windows paths, and as globs would quietly match something else.
fn has_stray_backslash(text: &str) -> bool {
    let mut chars = text.chars();
    while chars.any(|c| c == '\\') {
        if !matches!(chars.next(), Some('[' | ']' | '{' | '}' | '?' | '!' | '\\')) {
            return true;
        }
    }
    false
}
