//! What happens at the two ends of an agent's turn: the person's prompt, and the model's wish to stop.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;

use super::{Run, freshness};
use crate::api::{BeforeStopReply, BeforeTool, BeforeToolReply, CheckpointKind, Done, Prompt};
use crate::error::Result;
use crate::gate::resolve;
use crate::secrets;
use crate::shadows::Content;

const SILENT: &str = "The agent's hooks never reported, so it was not told of refusals, no tool call was gated, and its \
                      checkpoints have no labels. Its version or its settings may have switched them off.";

#[derive(Default)]
pub struct Turns {
    has_reported: AtomicBool,
    has_run_a_tool: AtomicBool,
    /// The linked worktree in the workspace in which the agent began, if it did. It is fixed before any tool can run.
    worktree: OnceLock<Option<WsPath>>,
    /// The latest reminder, and whether it was given since the latest prompt.
    reminder: Mutex<(String, bool)>,
    /// The tool calls that are being admitted, by all that was said of them.
    calls: Mutex<FxHashMap<String, Arc<OnceLock<Result<BeforeToolReply>>>>>,
}

impl Turns {
    /// Where checks run, and where the agent's patterns begin.
    pub fn tree(&self) -> WsPath {
        self.worktree.get().cloned().flatten().unwrap_or_default()
    }

    /// The agent's `patterns`, for the workspace's root. A bare name matches at any depth already.
    pub fn in_tree(&self, patterns: &[String]) -> Vec<String> {
        let Some(tree) = self.worktree.get().and_then(|tree| tree.as_ref()?.as_path().to_str()) else {
            return patterns.to_vec();
        };
        let moved = |pattern: &String| {
            let (mark, path) = pattern.trim().strip_prefix('!').map_or(("", pattern.trim()), |path| ("!", path));
            let is_rooted = path.trim_end_matches('/').contains('/') || path.starts_with('*');
            let stays = !is_rooted || path.starts_with(['/', '~']) || path.starts_with(tree);
            if stays { pattern.clone() } else { format!("{mark}{}/{path}", globset::escape(tree)) }
        };
        patterns.iter().map(moved).collect()
    }

    /// A hook from `setup` can stand beside the one that `run` attaches. The two then share one question.
    pub fn once_per_call(
        &self,
        op: &BeforeTool,
        admit: impl FnOnce() -> Result<BeforeToolReply>,
    ) -> Result<BeforeToolReply> {
        self.has_reported.store(true, SeqCst);
        let Some(key) = op.call_id.as_ref().map(|_| crate::text::json(op)) else { return admit() };
        let reply = Arc::clone(self.calls.lock().entry(key.clone()).or_default());
        let admit = || (admit(), self.calls.lock().remove(&key)).0;
        reply.get_or_init(admit).clone()
    }
}

/// A tool is about to run. What the agent was refused before the first one, such as `.env` as it started, is nothing that
/// the model did, so no tool's result reports it.
pub fn note_tool(run: &Run) {
    run.turns().worktree.get_or_init(|| None);
    if !run.turns().has_run_a_tool.swap(true, SeqCst) {
        run.reporter().refusals().take_unreported(0);
    }
}

pub fn silence_warning(run: &Run) -> Option<String> {
    let has_reported = run.turns().has_reported.load(SeqCst);
    (run.start()?.own_files.has_hooks && !has_reported).then(|| SILENT.into())
}

/// `what`, then `detail` on the same line. Secrets are taken out first, since some are known only by the lines around them.
pub fn label(what: &str, detail: &str) -> String {
    let detail = secrets::redact(detail);
    let words: Vec<_> = detail.split_whitespace().take(200).collect();
    if words.is_empty() { what.into() } else { format!("{what}: {}", words.join(" ")) }
}

pub fn prompt(run: &Run, op: &Prompt) -> Result<Done> {
    run.turns().has_reported.store(true, SeqCst);
    run.turns().worktree.get_or_init(|| linked_worktree(run, op.cwd.as_deref()?));
    let mut reminder = run.turns().reminder.lock();
    // Some agents hand the reminder to the model as a prompt.
    if reminder.1 && op.text.contains(&reminder.0) {
        return Ok(Done {});
    }
    reminder.1 = false;
    drop(reminder);
    if run.state().settings.auto_checkpoint {
        run.checkpoint(CheckpointKind::Prompt, &label("prompt", &op.text))?;
    }
    Ok(Done {})
}

fn linked_worktree(run: &Run, cwd: &str) -> Option<WsPath> {
    let inside = resolve::below(run.workspace().path(), cwd.as_ref())?;
    let is_one = |dir: &WsPath| {
        let pointer = Content::real(run.workspace().root(), &dir.join(".git")).ok().flatten();
        pointer.is_some_and(|it| String::from_utf8_lossy(&it.bytes).contains("/worktrees/"))
    };
    inside.ancestors().chain([inside]).filter(|dir| !dir.is_root()).find(is_one)
}

/// The model is reminded once in a turn, and not again of the same thing.
pub fn before_stop(run: &Run) -> BeforeStopReply {
    let (state, assessment) = freshness::refresh(run);
    let text = state.task.open().zip(assessment.closing.err()).map(|(contract, blockers)| {
        format!(
            "safe-workflow: the contract {} cannot close as verified: {}. Mend that, then verify and close with the \
             safe_workflow tool. If you stop now, tell the person that the work is not verified.",
            contract.id.0,
            blockers.join("; ")
        )
    });
    let reminder = &mut *run.turns().reminder.lock();
    let text = text.filter(|text| !reminder.1 && *text != reminder.0);
    text.iter().for_each(|text| *reminder = (text.clone(), true));
    BeforeStopReply { text }
}
