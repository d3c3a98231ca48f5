//! The rule behind a verdict, and how it is put to a model and to a person.

use std::fmt;

use safe_workflow_fs::WsPath;
use serde::{Deserialize, Serialize};

use crate::api::{Lift, Opening};
use crate::settings::{ListedPattern, Pattern, Source};

/// How much of a list of patterns a rule quotes. Refusals go into a model's context.
const MAX_QUOTE: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RuleKind {
    Store,
    SettingsFile,
    Forbidden,
    /// Forbidden, but readable.
    ReadOnly,
    Scratch,
    Ask,
    Held,
    Outside,
    Allowed,
    /// Opened by `git = "commit"`.
    Git,
    /// Opened by `packages = "install"`.
    Packages,
    /// No rule names the path.
    Open,
    /// The file has a name that is not in the workspace.
    HardLink,
    /// The filesystem could not serve the file safely. The pattern says why.
    Unsafe,
    /// Outside the workspace, and closed by default. The pattern says as what.
    Private,
    /// In the agent's own directory, and not the agent's to change. The pattern says as what.
    AgentState,
    /// Outside the workspace, and readable. The pattern says more.
    Elsewhere,
}

/// A [`Rule`] that borrows from the rules, and so costs nothing until it is shown.
#[derive(Clone, Copy, Debug)]
pub struct Basis<'a> {
    pub kind: RuleKind,
    pub pattern: Option<&'a str>,
    pub source: Source,
    pub place: Option<&'a str>,
}

impl<'a> Basis<'a> {
    pub fn built_in(kind: RuleKind, pattern: Option<&'a str>) -> Self {
        Self { kind, pattern, source: Source::Default, place: None }
    }

    /// Whether it is the default rule for secret names.
    pub fn is_for_secrets(&self) -> bool {
        (self.kind, self.source) == (RuleKind::Forbidden, Source::Default)
            && self.pattern.is_some_and(crate::secrets::is_shape)
    }

    /// Whether it is the default rule that git may only read.
    pub fn is_for_git(&self) -> bool {
        (self.kind, self.source, self.pattern) == (RuleKind::ReadOnly, Source::Default, Some(super::git::READ_ONLY))
    }

    pub(super) fn of(kind: RuleKind, listed: &'a ListedPattern) -> Self {
        Self { kind, pattern: Some(listed.pattern.as_str()), source: listed.source, place: listed.place.as_deref() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub kind: RuleKind,
    /// For a path outside the allowed ones, the list that lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    pub source: Source,
    /// `FILE:LINE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// It is from a contract that the agent has closed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub contract_closed: bool,
}

impl From<Basis<'_>> for Rule {
    fn from(basis: Basis<'_>) -> Self {
        let quote = |text: &str| match basis.kind == RuleKind::Outside && text.len() > MAX_QUOTE {
            true => format!("{}…", &text[..text.floor_char_boundary(MAX_QUOTE)]),
            false => text.to_owned(),
        };
        let Basis { kind, pattern, source, place } = basis;
        Self { kind, pattern: pattern.map(quote), source, place: place.map(Into::into), contract_closed: false }
    }
}

impl Rule {
    pub fn basis(&self) -> Basis<'_> {
        Basis { kind: self.kind, pattern: self.pattern.as_deref(), source: self.source, place: self.place.as_deref() }
    }

    /// Where it was set.
    pub fn origin(&self) -> &str {
        match (&self.place, self.source) {
            (Some(place), _) => place,
            (None, Source::Default) => "default",
            (None, Source::UserFile) => "the user's settings",
            (None, Source::WorkspaceFile | Source::TrustedFile) => "the workspace's settings",
            (None, Source::Remembered) => "remembered",
            (None, Source::Flag) => "flag",
            (None, Source::Amend) => "amended",
            (None, Source::Contract) if self.contract_closed => "closed contract",
            (None, Source::Contract) => "contract",
        }
    }

    /// What the rule means, and what an agent can do about it. It names no operator's command.
    pub fn reason(&self) -> String {
        let (meaning, way_on) = match (self.kind, self.source) {
            (RuleKind::Store, _) => ("The guard's own records cannot be changed.", ""),
            (RuleKind::SettingsFile, _) => ("The guard's settings cannot be changed from inside.", ""),
            (RuleKind::Forbidden, Source::Default)
                if self.pattern.as_deref().is_some_and(crate::secrets::has_stand_in) =>
            {
                (
                    "The file is secret: it cannot be changed, and a reader gets a stand-in that sets nothing.",
                    " If the task needs its values, ask with the action amend and readablePaths.",
                )
            }
            (RuleKind::Forbidden, _) => (
                "The path is forbidden: it can be neither read nor changed.",
                " If the task needs to read it, ask with the action amend and readablePaths.",
            ),
            (RuleKind::Private, _) => (
                "The path is outside the workspace and may hold secrets, so it cannot be read.",
                " If the task needs it, ask with the action amend and readablePaths.",
            ),
            (RuleKind::ReadOnly | RuleKind::AgentState, _) => {
                ("The path can be read, but not changed.", " If the task needs the change, tell the person.")
            }
            (RuleKind::Outside, Source::Contract) => (
                "The path is outside the contract's allowed paths.",
                " If the task needs it, ask with the action amend and allowedPaths.",
            ),
            (RuleKind::Outside, _) => {
                ("The path is outside the operator's allowed paths.", " If the task needs it, tell the person.")
            }
            (RuleKind::Ask, _) => ("The path changes only when a person says so.", " After a yes, try again."),
            (RuleKind::Held, _) => (
                "The path can be changed, but only you see the change until a person accepts it.",
                " Tell the person that it waits.",
            ),
            (RuleKind::Scratch, _) => ("The path is scratch: it can be changed, and no history is kept of it.", ""),
            (RuleKind::HardLink, _) => (
                "The file has a hard link outside the workspace, which would change with it.",
                " Write a new file and rename it over this one.",
            ),
            (RuleKind::Elsewhere, _) => {
                ("The path is outside the workspace, where changes are refused, or kept private.", "")
            }
            (RuleKind::Unsafe, _) => ("The file cannot be served safely through the guard.", ""),
            (RuleKind::Allowed | RuleKind::Git | RuleKind::Packages | RuleKind::Open, _) => {
                ("The path can be read and changed, and changes are recorded.", "")
            }
        };
        match self.contract_closed {
            true => {
                format!("{meaning} The contract is closed, but its rules hold until the next start or the guard's end.")
            }
            false => format!("{meaning}{way_on}"),
        }
    }

    /// For the operator: what would change the verdict on `path`.
    pub fn remedy(&self, path: &WsPath) -> Option<String> {
        let spelled = Pattern::spell(path);
        let flag = |name: &str, mark: &str| format!("--{name} {}", quoted(&format!("{mark}{spelled}")));
        let (allow, unforbid) = (flag("allow", ""), flag("forbid", "!"));
        Some(match (self.kind, self.source, self.pattern.as_deref()) {
            (
                RuleKind::Store
                | RuleKind::HardLink
                | RuleKind::Unsafe
                | RuleKind::Private
                | RuleKind::AgentState
                | RuleKind::Elsewhere,
                ..,
            ) => return None,
            (RuleKind::SettingsFile, ..) => "Edit it from outside the guard.".into(),
            (RuleKind::Outside, Source::Contract, _) if !self.contract_closed => {
                format!("`safe-workflow amend {allow}` would let it change.")
            }
            (RuleKind::Forbidden | RuleKind::ReadOnly | RuleKind::Outside, Source::Contract, _) => {
                "`safe-workflow close` lifts the contract's rules.".into()
            }
            (RuleKind::Forbidden, ..) => {
                format!("{} would let it be read, and {unforbid} would also let it change.", flag("readable", ""))
            }
            (RuleKind::ReadOnly, Source::Default, Some(".git/**")) => {
                "--git commit would let everyday git work.".into()
            }
            (RuleKind::ReadOnly, Source::Default, Some("node_modules/**")) => {
                "--packages install would let it change.".into()
            }
            (RuleKind::ReadOnly, ..) => format!("{unforbid} would let it change."),
            (RuleKind::Outside, Source::UserFile | Source::WorkspaceFile | Source::TrustedFile, _) => format!(
                "Add it to allowedPaths at {}; for a running guard, `safe-workflow amend {allow}`.",
                self.origin()
            ),
            (RuleKind::Outside, ..) => format!("{allow} would let it change."),
            (RuleKind::Scratch, ..) => format!("{} would make it an ordinary path.", flag("scratch", "!")),
            (RuleKind::Ask, ..) => format!("{} would stop the questions.", flag("ask", "!")),
            (RuleKind::Held, ..) => format!("{} would let changes land at once.", flag("hold", "!")),
            (RuleKind::Git, ..) => "--git read-only would close it.".into(),
            (RuleKind::Packages, ..) => "--packages read-only would close it.".into(),
            (RuleKind::Allowed | RuleKind::Open, ..) => {
                format!("{} would make it read-only, and {} would close it.", flag("allow", "!"), flag("forbid", ""))
            }
        })
    }
}

/// For the operator: what would let a path outside the workspace be read or changed.
pub fn remedy_outside(lift: &Lift) -> String {
    let path = quoted(&lift.path.path);
    let (flags, effect) = match lift.opening {
        Opening::Read => (format!("--readable {path}"), "let it be read"),
        Opening::Private => (format!("--private {path}"), "give the agent one of its own"),
        Opening::Unforbid => (format!("--readable {path} --writable {path}"), "let it be read and changed"),
        _ => (format!("--writable {path}"), "let it change"),
    };
    format!("{flags} would {effect}; for a running guard, `safe-workflow amend {flags}`.")
}

/// As one word of a shell command.
fn quoted(text: &str) -> String {
    match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte)) && !text.starts_with('-') {
        true => text.into(),
        false if text.starts_with('-') => quoted(&format!("./{text}")),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

/// The short form, for the log. Not yet escaped for a terminal.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = self.pattern.as_deref().unwrap_or_default();
        let key = match self.kind {
            RuleKind::Store => return f.write_str("the guard's store"),
            RuleKind::SettingsFile => return f.write_str("the guard's settings file"),
            RuleKind::Git => return f.write_str("git: commit"),
            RuleKind::Packages => return f.write_str("packages: install"),
            RuleKind::Open => return f.write_str("no rule names it"),
            RuleKind::HardLink => return f.write_str("hard link outside the workspace"),
            RuleKind::Unsafe => return f.write_str(pattern),
            RuleKind::Elsewhere => return write!(f, "outside the workspace{pattern}"),
            RuleKind::Private => "closed outside the workspace",
            RuleKind::AgentState => "kept from the agent",
            RuleKind::Forbidden | RuleKind::ReadOnly => "forbiddenPaths",
            RuleKind::Scratch => "scratchPaths",
            RuleKind::Ask => "askPaths",
            RuleKind::Held => "heldPaths",
            RuleKind::Outside => "outside allowedPaths",
            RuleKind::Allowed => "allowedPaths",
        };
        write!(f, "{key}: {pattern} ({})", self.origin())
    }
}
