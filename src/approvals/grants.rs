//! What a person's answers allow one run until its task ends.
//!
//! A yes for once to an ask path belongs to one `open`, with all that is done through its handle, or to one retry of
//! the operation that failed.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use globset::GlobSet;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, WsPath};
use safe_workflow_fuse::Subject;

use crate::api::{Question, RunId, Topic};
use crate::roster::RunKey;
use crate::settings::Pattern;
use crate::text::JsonPath;

/// It also stands for its run in the queue of questions.
#[derive(Default)]
pub struct Grants {
    run: RunKey,
    name: OnceLock<RunId>,
    timeout: Mutex<Duration>,
    is_closed: AtomicBool,
    granted: Mutex<Granted>,
}

#[derive(Default)]
struct Granted {
    /// In lower case.
    tools: FxHashSet<String>,
    commands: FxHashSet<String>,
    /// Paths that may change, or that the check with that command may read.
    patterns: Vec<(Option<String>, Pattern, GlobSet)>,
    /// Single files that the check with that command may read.
    reads: FxHashSet<(String, WsPath)>,
    retries: FxHashSet<FailedOperation>,
    /// Paths that were approved ahead of a tool call, when it was not yet known how the tool would save them.
    saves: FxHashSet<WsPath>,
    /// Files that were opened with a yes, and whether that `open` may still have its `O_TRUNC` to do.
    handles: FxHashMap<FileId, bool>,
}

/// An operation's name, both its ends, and the change that was shown. A retry must match in all.
type FailedOperation = (String, Option<JsonPath>, Option<JsonPath>, Option<[u8; 32]>);

impl Grants {
    pub fn of(run: RunKey) -> Self {
        Self { run, ..Self::default() }
    }

    pub fn run(&self) -> RunKey {
        self.run
    }

    /// Whether someone who sees `only` one run's questions, or else all, sees this run's.
    pub(super) fn is_among(&self, only: Option<RunKey>) -> bool {
        only.is_none_or(|only| only == self.run)
    }

    /// From here on, what people are told names the run, since there are several.
    pub fn name_run(&self, id: RunId) {
        self.name.get_or_init(|| id);
    }

    pub fn named_run(&self) -> Option<RunId> {
        self.name.get().copied()
    }

    pub fn set_timeout(&self, timeout: Duration) {
        *self.timeout.lock() = timeout;
    }

    pub(super) fn timeout(&self) -> Duration {
        *self.timeout.lock()
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    pub(super) fn clear(&self) {
        *self.granted.lock() = Granted::default();
    }

    /// Takes a yes for the rest of the task to a question about a tool or about commands.
    pub(super) fn allow_for_task(&self, question: &Question) {
        match question.topic {
            Topic::Verify => self.granted.lock().commands.extend(question.commands.iter().cloned()),
            _ => drop(self.granted.lock().tools.insert(question.op.to_lowercase())),
        }
    }

    /// Takes a yes to a question about a file.
    pub(super) fn allow_file(&self, question: &Question, pattern: Option<&Pattern>, awaits_retry: bool) {
        let Granted { patterns, reads, retries, .. } = &mut *self.granted.lock();
        if let Some(pattern) = pattern
            && !patterns.iter().any(|(command, known, _)| *command == question.command && known == pattern)
        {
            patterns.push((question.command.clone(), pattern.clone(), pattern.matcher()));
        }
        reads.extend(question.command.clone().zip(question.file()));
        retries.extend((awaits_retry && question.topic == Topic::Path).then(|| operation(question)));
    }

    pub fn has_tool(&self, tool: &str) -> bool {
        self.granted.lock().tools.contains(&tool.to_lowercase())
    }

    pub fn has_command(&self, command: &str) -> bool {
        self.granted.lock().commands.contains(command)
    }

    /// Whether an earlier yes makes the question needless. `verify` is gated like `bash`, so a yes to `bash` covers it.
    pub fn answers(&self, question: &Question) -> bool {
        match question.topic {
            Topic::Tool => self.has_tool(&question.op),
            Topic::Verify => self.has_tool("bash") || question.commands.iter().all(|command| self.has_command(command)),
            Topic::Read => question.command.clone().zip(question.file()).is_some_and(|read| {
                self.has_pattern(Some(&read.0), &read.1) || self.granted.lock().reads.contains(&read)
            }),
            _ => false,
        }
    }

    /// Whether a yes for the task lets `path` change.
    pub fn may_change(&self, path: &WsPath) -> bool {
        self.has_pattern(None, path)
    }

    fn has_pattern(&self, check: Option<&str>, path: &WsPath) -> bool {
        let patterns = &self.granted.lock().patterns;
        patterns.iter().any(|(command, _, matcher)| command.as_deref() == check && matcher.is_match(path.as_path()))
    }

    /// Uses up a yes for the operation that `question` would ask about, if there is one.
    pub fn take_once(&self, question: &Question) -> bool {
        let Granted { retries, saves, .. } = &mut *self.granted.lock();
        let Some(path) = question.file() else { return false };
        let is_parent = || question.op == "mkdir" && saves.iter().any(|save| *save != path && save.starts_with(&path));
        retries.remove(&operation(question)) || is_parent() || (question.to.is_none() && saves.remove(&path))
    }

    /// Lets the next change to `path` pass, however it is made.
    pub fn allow_save(&self, path: &WsPath) {
        self.granted.lock().saves.insert(path.clone());
    }

    pub fn has_save(&self, path: &WsPath) -> bool {
        self.granted.lock().saves.contains(path)
    }

    pub fn approve_handle(&self, file: FileId, may_truncate: bool) {
        self.granted.lock().handles.insert(file, may_truncate);
    }

    /// Every `open` for writing is asked about, so while the file has a writer, that writer had a yes.
    pub fn is_open_with_approval(&self, file: &Subject<'_>, is_emptying: bool) -> bool {
        let handles = &mut self.granted.lock().handles;
        let Some(may_truncate) = handles.get_mut(&file.stat.id).map(std::mem::take) else { return false };
        let is_open = file.has_writer || (may_truncate && is_emptying);
        if !is_open {
            handles.remove(&file.stat.id);
        }
        is_open
    }
}

fn operation(question: &Question) -> FailedOperation {
    (question.op.clone(), question.path.clone(), question.to.clone(), question.change_identity())
}
