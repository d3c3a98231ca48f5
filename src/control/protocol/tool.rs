//! The `safe_workflow` tool as a model sees it: one flat object, since harnesses accept no union at the top.

use std::borrow::Cow;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use super::{
    Amend, Bisect, Close, Diff, PathArgument, Request, Restore, Revert, Start, Status, Steps, TakeCheckpoint, Tool,
    Verify,
};

const DESCRIPTION: &str = "\
This workspace is guarded: every file change is recorded and can be undone, and some paths are refused with \
\"Operation not permitted\". Use this tool for any task that changes files.
1. Before the first change, call start with a title, a goal, the narrowest allowedPaths that will do, and checks: the \
commands that prove the task is done, such as the project's tests.
2. Do the work. Call checkpoint before a risky step, diff to review, and restore to go back. To take back one \
mistake, find its step with steps or bisect, and revert it.
3. Call verify with no command to run every check. Only runs made through verify count, and any later change to a \
file makes a pass stale.
4. Call close. It is refused until every check has a fresh pass. If the task cannot be finished, close with abandon \
and say so.
When something is refused, do not work around it: status tells the rule, and amend asks a person for more paths.";

pub const ACTIONS: [&str; 11] =
    ["start", "status", "checkpoint", "restore", "verify", "close", "diff", "amend", "steps", "revert", "bisect"];

/// The names in the schema.
pub static ARGUMENTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    tool().parameters["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
});

pub fn tool() -> Tool {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
    schema.remove("title");
    // Some providers refuse a format that they do not know.
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format"))).transform(&mut schema);
    schema.insert("required".into(), serde_json::json!(["action"]));
    Tool { name: "safe_workflow".into(), description: DESCRIPTION.into(), parameters: schema.to_value() }
}

// Another action's fields are ignored, because models fill in all of them. But see `misplaced_limit`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(!default)]
pub struct Arguments {
    #[schemars(extend("enum" = ACTIONS))]
    action: String,
    /// start: a short name for the task.
    title: String,
    /// start: what will be true when the task is done.
    goal: String,
    /// start: criteria in prose. They are never run; put commands in checks.
    acceptance: List,
    /// start, amend: shell commands that must all pass before close.
    checks: List,
    /// start: the only paths that the task may change, relative to the workspace root, such as "src/**". amend: paths to add.
    allowed_paths: List,
    /// start: paths that may be neither read nor changed, beside those that are always forbidden.
    #[schemars(with = "List")]
    forbidden_paths: Option<List>,
    /// start: tools that need a person's approval for each call. Left out, it is every tool that changes things.
    require_approval_for: List,
    /// checkpoint: what this moment is.
    label: String,
    /// restore, diff: a checkpoint's id, or "start" for the beginning of the task (the default for diff).
    checkpoint_id: String,
    /// revert: the steps to take out, such as "s-7". All that came after them stays.
    ids: List,
    /// restore, revert, diff, steps: only these files or directories.
    paths: List,
    /// restore, revert: only tell what would change.
    dry_run: bool,
    /// verify: a shell command to run in the workspace. Leave it out to run every check. bisect: one that passed and now fails, to find the step that broke it.
    command: String,
    /// verify, bisect: the time limit for each command, in milliseconds. The default is 120000.
    timeout_ms: Milliseconds,
    /// close: give the task up without passing its checks.
    abandon: bool,
    /// amend: forbidden paths that the task needs to read.
    readable_paths: List,
    /// amend: why, for the person who decides.
    reason: String,
}

impl Arguments {
    /// An argument that the action would go ahead without, and so do what was not asked for; and the fix.
    pub fn misplaced_limit(&self) -> Option<(&'static str, &'static str)> {
        let has = |list: &List| !list.0.is_empty();
        match self.action.trim() {
            "start" | "verify" | "close" | "amend" if self.dry_run => {
                Some(("dryRun", "Only restore and revert have a dry run."))
            }
            "start" if has(&self.paths) && !has(&self.allowed_paths) => Some(("paths", "Use allowedPaths.")),
            "restore" if has(&self.ids) && self.checkpoint_id.trim().is_empty() => {
                Some(("ids", "Use checkpointId, or the action revert."))
            }
            "restore" | "revert" if has(&self.allowed_paths) && !has(&self.paths) => {
                Some(("allowedPaths", "Use paths."))
            }
            "verify" if has(&self.checks) && self.command.trim().is_empty() => {
                Some(("checks", "Use command, or leave it out to run the contract's checks."))
            }
            "amend" if self.forbidden_paths.as_ref().is_some_and(has) => {
                Some(("forbiddenPaths", "Only start can forbid paths."))
            }
            _ => None,
        }
    }

    /// `None` if the action is unknown.
    pub fn into_request(self) -> Option<Request> {
        let given = |text: String| (!text.trim().is_empty()).then_some(text);
        let paths = self.paths.0.into_iter().map(PathArgument::Typed).collect();
        Some(match self.action.trim() {
            "start" => Request::Start(Start {
                title: self.title,
                goal: self.goal,
                acceptance: self.acceptance.0,
                checks: self.checks.0,
                allowed_paths: self.allowed_paths.0,
                forbidden_paths: self.forbidden_paths.map(|list| list.0),
                require_approval_for: self.require_approval_for.0,
            }),
            "status" => Request::Status(Status {}),
            "checkpoint" => Request::TakeCheckpoint(TakeCheckpoint { label: given(self.label) }),
            "restore" => Request::Restore(Restore {
                checkpoint_id: self.checkpoint_id,
                paths,
                dry_run: self.dry_run,
                ..Restore::default()
            }),
            "verify" => Request::Verify(Verify { command: given(self.command), timeout_ms: Some(self.timeout_ms.0) }),
            "close" => Request::Close(Close { abandon: self.abandon, force: false }),
            "diff" => Request::Diff(Diff { checkpoint_id: given(self.checkpoint_id), paths, ..Diff::default() }),
            "amend" => Request::Amend(Amend {
                allowed_paths: self.allowed_paths.0,
                readable_paths: self.readable_paths.0,
                checks: self.checks.0,
                reason: given(self.reason),
                rules: None,
            }),
            "steps" => Request::Steps(Steps { run: None, paths }),
            "revert" => Request::Revert(Revert { ids: self.ids.0, paths, dry_run: self.dry_run, ..Revert::default() }),
            "bisect" => {
                Request::Bisect(Bisect { run: None, command: self.command, timeout_ms: Some(self.timeout_ms.0) })
            }
            _ => return None,
        })
    }
}

/// Any number that is not negative, since JavaScript has no other kind.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(with = "u32", inline, description = "")]
struct Milliseconds(u64);

impl TryFrom<f64> for Milliseconds {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (number >= 0.0).then(|| Self(number.ceil() as u64)).ok_or("expected a number that is not negative")
    }
}

/// An array of strings. An empty string, which models send for "nothing", is an empty array.
#[derive(Default)]
struct List(Vec<String>);

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListVisitor;
        impl<'de> serde::de::Visitor<'de> for ListVisitor {
            type Value = List;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an array of strings")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<List, E> {
                let is_blank = text.trim().is_empty();
                is_blank.then(List::default).ok_or_else(|| E::invalid_type(serde::de::Unexpected::Str(text), &self))
            }

            fn visit_seq<A: serde::de::SeqAccess<'de>>(self, items: A) -> Result<List, A::Error> {
                Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items)).map(List)
            }
        }
        deserializer.deserialize_any(ListVisitor)
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "array", "items": { "type": "string" } })
    }
}
