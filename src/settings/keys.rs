//! Every key of a settings file. The reader checks against this table, and the reference is printed from it.

pub struct Key {
    pub name: &'static str,
    pub flag: Option<&'static str>,
    /// The workspace's file cannot set it, unless it is trusted.
    pub operator_only: bool,
    /// In Markdown, as is `about`.
    pub default: &'static str,
    pub about: &'static str,
}

impl Key {
    const fn new(name: &'static str, flag: Option<&'static str>, default: &'static str, about: &'static str) -> Self {
        Self { name, flag, operator_only: false, default, about }
    }

    const fn for_operator(self) -> Self {
        Self { operator_only: true, ..self }
    }
}

#[rustfmt::skip]
pub const KEYS: &[Key] = &[
    Key::new("allowedPaths", Some("--allow"), "everything",
        "Only these paths may change. A path must match in each source that has any"),
    Key::new("forbiddenPaths", Some("--forbid"), "[secret names](rules.md#secrets), `.git/**`, `node_modules/**`",
        "Paths that can be neither read nor changed. They may lie outside the workspace"),
    Key::new("readablePaths", Some("--readable"),
        "`.git/**`, `node_modules/**`",
        "Forbidden or [closed](security.md#the-home-directory) paths that can still be read, with their tokens").for_operator(),
    Key::new("scratchPaths", Some("--scratch"), "[build and test caches](rules.md#scratch-paths)",
        "Paths that can always change, with no history kept"),
    Key::new("askPaths", Some("--ask"), "none", "Paths that change only when a person says so"),
    Key::new("heldPaths", Some("--hold"), "[files that run by themselves](rules.md#held-changes)",
        "Paths whose changes only the agent sees until a person accepts them"),
    Key::new("noDefaultRules", Some("--no-default-rules"), "`false`",
        "Empties the default forbidden, readable, scratch and held lists").for_operator(),
    Key::new("git", Some("--git"), "`read-only`",
        "`commit` lets [everyday git](rules.md#git) work; what can make git run a program stays closed").for_operator(),
    Key::new("packages", Some("--packages"), "`read-only`",
        "`install` makes `node_modules` and the lockfiles writable, and recorded").for_operator(),
    Key::new("checks", Some("--check"), "none", "Commands that every task must pass before it closes").for_operator(),
    Key::new("writableDirs", Some("--writable"), "[the agent's own state](agents.md#what-run-opens)",
        "Directories outside the workspace that stay writable under `run` and `verify`").for_operator(),
    Key::new("privateDirs", Some("--private"), "none",
        "Tools' entries in the home directory, in whose place the agent gets [its own](security.md#private-layers)").for_operator(),
    Key::new("passEnv", Some("--env"), "the agent's own provider keys",
        "[Withheld variables](security.md#variables) to pass on. `*` may stand in a name").for_operator(),
    Key::new("approvalMode", Some("--approval-mode"), "`ask`",
        "What happens to a gated call: `ask`, `allow` or `deny`. No mode lifts a path rule").for_operator(),
    Key::new("approvalTimeout", Some("--approval-timeout"), "`120`",
        "Seconds that a question waits; no answer is a no"),
    Key::new("requireApprovalFor", None, "none", "Tools that are gated whatever a contract says"),
    Key::new("mutatingTools", None, "none", "More tools that count as changing files"),
    Key::new("autoCheckpoint", None, "`true`", "Takes a checkpoint at each prompt, and before each tool call that can change files"),
    Key::new("attach", Some("--no-attach"), "`true`",
        "Whether `run` [gives the agent](agents.md) its hooks and the `safe_workflow` tool").for_operator(),
    Key::new("stateDirName", None, "`.dsh-safe-workflow`", "The state directory's name in the workspace's root").for_operator(),
    Key::new("storeDir", Some("--store-dir"), "`$XDG_STATE_HOME`",
        "[Where history is kept](history.md#where-history-is-kept). The flag names this workspace's store; the key, a \
         directory for all stores").for_operator(),
    Key::new("maxStoreSize", Some("--max-store-size"), "`10GiB`", "How large the store may grow: history, the log and contracts").for_operator(),
];
