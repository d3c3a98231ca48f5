//! One path pattern: what people may write, and the globs that it stands for.
//!
//! A pattern covers what it matches and all that is below. So `dir`, `dir/`, `./dir` and `dir/**` share one stem.

use std::fmt;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobBuilder, GlobSet};
use safe_workflow_fs::WsPath;

use super::split_negation;
use crate::error::{Code, Error, Result};

const MAX_LENGTH: usize = 512;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// As written.
    text: String,
    /// Relative, and without a final `/**`.
    stem: String,
    taken_back: bool,
    /// Written as an absolute path, so it names one place.
    is_absolute: bool,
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
        let (taken_back, text) = split_negation(written);
        if text.is_empty() {
            return Err(bad("is empty", "Name a path, or write ** for everything."));
        }
        if text.contains(char::is_control) {
            return Err(bad("has a control character in it", "Give each pattern as an entry of its own."));
        }
        if has_stray_backslash(text) {
            return Err(bad("has a backslash in it", "Separate directories with /. For a literal *, write [*]."));
        }
        let (path, may_be_absolute) = (super::expand_tilde(Path::new(text)), may_leave || !text.starts_with('~'));
        let is_absolute = path.is_absolute() && may_be_absolute;
        // The guard knows files by their real paths, and a home directory is often reached through a symlink.
        let is_outside = is_absolute && may_leave && !path.starts_with(workspace);
        let path = if is_outside { super::resolved(&path) } else { path };
        let is_outside = is_outside && !path.starts_with(workspace);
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
        Ok(Self { text: written.trim().into(), stem, taken_back, is_absolute, is_outside })
    }

    /// The pattern that names exactly `path`, as nearly as text can.
    pub fn spell(path: &WsPath) -> String {
        let text = path.to_string();
        let mut spelled = String::from(if text.starts_with(['!', '~']) { "./" } else { "" });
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

    /// Whether the two are spellings of one pattern.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.taken_back, it.is_absolute, it.is_outside);
        self.stem == other.stem && facts(self) == facts(other)
    }

    /// This compiles the pattern each time. For many paths, keep a [`Self::matcher`].
    pub fn covers(&self, path: &WsPath) -> bool {
        self.matcher().is_match(path.as_path())
    }

    /// Matches all that this pattern covers, from the workspace's root.
    pub fn matcher(&self) -> GlobSet {
        GlobSet::new(self.globs(false)).unwrap_or_default()
    }

    /// The globs for all that this covers. With `floating`, a bare name is matched at any depth.
    pub fn globs(&self, floating: bool) -> Vec<Glob> {
        let above = if floating && !self.is_absolute && !self.stem.contains('/') { "**/" } else { "" };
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

    /// The directory in the workspace's root that holds all that this covers, if it names one.
    pub(super) fn top_directory(&self) -> Option<&str> {
        let is_directory = self.stem.contains('/') || self.text.ends_with(['/', '*']);
        self.stem.split('/').next().filter(|top| is_directory && !self.taken_back && !top.contains(WILDCARDS))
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
    GlobBuilder::new(glob).literal_separator(false).backslash_escape(true).empty_alternates(true).build()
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
