//! Requests about held changes: listing them, answering them, and what a restore does to them.

use std::cell::LazyCell;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use safe_workflow_fs::WsPath;

use super::{Run, Session};
use crate::api::{Answer, AnswerReply, Checkpoint, Decision, Question, QuestionId, RunId};
use crate::approvals::Ruling;
use crate::error::{Code, Context, Error, Result};
use crate::held::{self, passing, wording};
use crate::history::Put;
use crate::rules::NoFacts;
use crate::rules::held::is_of_repository;
use crate::settings::Pattern;
use crate::shadows::{Change, Content};
use crate::text::counted;

/// A shadow that is younger than this may still be awaited by the request that made it.
const SETTLED_AGE: SignedDuration = SignedDuration::from_secs(2);
/// A checkpoint's time is cut to this.
const TIME_STEP: SignedDuration = SignedDuration::from_millis(1);
/// The kernel tells of a `close` a moment after it has returned.
const CLOSE_PATIENCE: Duration = Duration::from_millis(200);

/// Ends the shadows that need no answer: those that change nothing, and those whose change can do no harm.
pub fn settle(run: &Run) {
    let (workspace, rules) = (run.workspace(), run.gate().rules());
    let (held, is_serving) = (workspace.held(), workspace.caches().is_some() && !workspace.ending().is_set());
    let commits = LazyCell::new(|| held.known_commits().map(|known| (known, known.beneath_head())));
    let settle_one =
        |path: &WsPath| {
            let Some(change) =
                held.shadows().change(path)?.filter(|_| !(is_serving && held.shadows().is_being_written(path)))
            else {
                return Ok(());
            };
            let real = Content::real(workspace.root(), path).cannot(|| format!("read {path}"))?;
            let is_spent = held::is_removed_directory(&change) && held.shadows().below(path).len() == 1;
            if change.own == change.base || change.own == real || is_spent {
                let is_awaited = is_serving
                    && change.own == change.base
                    && change.since.duration_until(Timestamp::now()) < SETTLED_AGE;
                return if is_awaited { Ok(()) } else { end(run, &change, is_serving, |_| Ok(())) };
            }
            let is_git_file = run.gate().hold(&rules, path).is_some_and(|hold| is_of_repository(path, &hold));
            let format = rules.git_format(path, false, &NoFacts);
            let is_harmless = || match format {
                Some(format) => passing::is_harmless_as(format, &change, workspace.path()),
                None => is_git_file && passing::is_harmless_to_git(&change, workspace.root()),
            };
            let is_committed = || {
                held::needs_answer(&change)
                    && !change.own.as_ref().is_some_and(|own| held.was_denied(own))
                    && commits.as_ref().is_some_and(|(known, commits)| known.explains(&change, real.as_ref(), commits))
            };
            match (is_harmless(), is_committed) {
                // It depends on other files, which may have changed since.
                (true, _) => end(run, &change, is_serving, |put| {
                    if is_harmless() { land(run, &change, put) } else { Err(changed(path)) }
                }),
                (_, is_committed) if is_committed() => end(run, &change, is_serving, |put| land(run, &change, put)),
                _ => Ok(()),
            }
        };
    // What is in a directory comes before it, and a repository's `config` before its `HEAD`.
    for path in held.shadows().below(&WsPath::root()).iter().rev() {
        settle_one(path).unwrap_or_else(|error| tracing::debug!(%error, %path, "the change stays held"));
    }
}

/// Runs `work` and ends the shadow, with the mount kept away, provided that it still is `change`.
fn end(run: &Run, change: &Change, minds_writers: bool, work: impl FnOnce(Put<'_>) -> Result<()>) -> Result<()> {
    let (workspace, path) = (run.workspace(), &change.path);
    let shadows = workspace.held().shadows();
    let removed = |dir: &WsPath| shadows.get(dir).is_some() && shadows.stat(dir).is_none();
    let paths: Vec<_> = std::iter::once(path.clone()).chain(path.ancestors().take_while(removed)).collect();
    let ended = workspace.history().replace(&paths, |put| {
        let is_same = shadows.change(path)?.is_some_and(|now| held::identity(&now) == held::identity(change));
        if !is_same || (minds_writers && shadows.is_being_written(path)) {
            return Err(changed(path));
        }
        work(put).and_then(|()| shadows.end(path))?;
        // A directory that the agent removed goes with the last of its files, and comes back with the first.
        for dir in &paths[1..] {
            let real = workspace.root().list(dir).unwrap_or_default();
            if real.is_empty() || real.iter().any(|entry| shadows.get(&dir.join(&entry.name)).is_none()) {
                put(dir, None).and_then(|()| shadows.end(dir))?;
            }
        }
        Ok(())
    });
    show(run, &paths);
    ended
}

fn show(run: &Run, paths: &[WsPath]) {
    if let Some(caches) = run.workspace().caches().filter(|_| !paths.is_empty()) {
        paths.iter().for_each(|path| caches.shadow_changed(path));
        caches.refresh();
    }
    run.workspace().events().note_activity();
}

fn changed(path: &WsPath) -> Error {
    let message = format!("the agent is changing {path} again, so nothing was done");
    Error::new(Code::Conflict, message, "List the questions again, and answer the new one.")
}

fn land(run: &Run, change: &Change, put: Put<'_>) -> Result<()> {
    let (root, path) = (run.workspace().root(), &change.path);
    let real = Content::real(root, path).cannot(|| format!("read {path}"))?;
    let is_in_the_way = root.list(path).is_ok_and(|entries| !entries.is_empty());
    let Some(merged) = held::merged(change, real.as_ref()).filter(|_| !is_in_the_way) else {
        let message = format!("the real {path} has changed in the same place, so it was left as it is");
        let copy = change.own.as_ref().map(|_| format!(" The agent's version is {}.", copy_of(run, path).display()));
        return Err(Error::new(
            Code::Conflict,
            message,
            format!("Edit it yourself, then say no.{}", copy.unwrap_or_default()),
        ));
    };
    put(path, merged.as_ref())
}

fn copy_of(run: &Run, path: &WsPath) -> std::path::PathBuf {
    let shadows = run.workspace().held().shadows();
    shadows.dir().path().join(shadows.get(path).map(|shadow| shadow.number.to_string()).unwrap_or_default())
}

fn question(run: &Run, id: QuestionId, change: &Change) -> Question {
    let maker = run.workspace().held().shadows().maker(&change.path).and_then(|id| run.workspace().runs().find(id));
    let run = maker.as_deref().unwrap_or(run);
    let rules = run.gate().rules();
    let rule = run.gate().hold(&rules, &change.path).map(|hold| rules.rule(hold.basis).to_string());
    let rule = rule.unwrap_or_else(|| {
        let is_gits = rules.in_git_dir(&change.path).is_some();
        if is_gits { "it can make git run a program" } else { "heldPaths, as they were then" }.into()
    });
    let question = wording::question(id, change, rule, &copy_of(run, &change.path), run.workspace().root());
    Question { run: maker.as_ref().and_then(|maker| maker.grants().named_run()), ..question }
}

pub fn questions(run: &Run) -> Result<Vec<Question>> {
    settle(run);
    let (held, approvals) = (run.workspace().held(), run.workspace().approvals());
    let changes = held.changes()?;
    let numbers = held.number(&changes, || approvals.next_id());
    Ok(numbers.into_iter().zip(&changes).map(|(id, change)| question(run, id, change)).collect())
}

pub fn paths(run: &Run) -> Result<Vec<WsPath>> {
    settle(run);
    Ok(run.workspace().held().changes()?.into_iter().map(|change| change.path).collect())
}

/// `None` if the answer is not to a held change. With a pattern it is also to the others there that have been listed.
pub fn answer(session: &Session<'_>, op: &Answer) -> Result<Option<AnswerReply>> {
    let (run, workspace) = (session.run(), session.workspace());
    let held = workspace.held();
    let mut listed: Vec<_> = held.changes()?.into_iter().filter_map(|it| Some((held.number_of(&it)?, it))).collect();
    let Some(named) = listed.iter().position(|(id, _)| Some(*id) == op.id) else { return Ok(None) };
    let named = listed.remove(named);
    let pattern = op.pattern.as_ref().map(|text| Pattern::parse(text, workspace.path())).transpose()?;
    if let Some(pattern) = pattern.as_ref().filter(|it| it.is_taken_back() || !it.covers(&named.1.path)) {
        let message = format!("the pattern {:?} does not cover {}", pattern.as_str(), named.1.path);
        return Err(Error::new(Code::InvalidArgument, message, "Give one that does."));
    }
    listed.retain(|(_, change)| pattern.as_ref().is_some_and(|pattern| pattern.covers(&change.path)));
    workspace.flush_mappings();
    let (decision, mut answered) = (if op.approve { Decision::Approved } else { Decision::Denied }, Vec::new());
    for (id, change) in std::iter::once(named).chain(listed) {
        let question = question(run, id, &change);
        if op.approve {
            held.shadows().is_being_written(&change.path).then(|| std::thread::sleep(CLOSE_PATIENCE));
            end(run, &change, true, |put| land(run, &change, put))?;
        } else {
            end(run, &change, false, |_| Ok(())).inspect(|()| held.note_denied(&change))?;
            run.reporter().checks().note_change(0, [&change.path].into_iter());
        }
        workspace.events().log(Ruling::once(decision, session.peer()).log_event(&question));
        answered.push(question);
    }
    Ok(Some(AnswerReply { answered, pattern: None }))
}

/// The shadows at or below `paths` that began after `checkpoint`. With no paths, all such.
pub fn begun_after(run: &Run, checkpoint: &Checkpoint, paths: &[WsPath]) -> Vec<WsPath> {
    let shadows = run.workspace().held().shadows();
    let all = shadows.below(&WsPath::root()).into_iter().filter(|path| is_among(path, paths));
    all.filter(|path| shadows.since(path) > Some(checkpoint.created_at + TIME_STEP)).collect()
}

fn is_among(path: &WsPath, paths: &[WsPath]) -> bool {
    paths.is_empty() || paths.iter().any(|top| path.starts_with(top))
}

/// Takes the held changes back with a restore to `target`: those of the run `whose`, or else all. They are kept with its undo point, of which a dry run has none.
/// Returns sentences for the result.
pub fn follow_restore(
    run: &Run,
    (target, whose): (&Checkpoint, Option<RunId>),
    undo_point: Option<&str>,
    paths: &[WsPath],
) -> Result<Vec<String>> {
    let (workspace, mut going) = (run.workspace(), begun_after(run, target, paths));
    let (shadows, before) = (workspace.held().shadows(), workspace.held().changes()?);
    going.retain(|path| whose.is_none() || shadows.maker(path) == whose);
    let mut coming = shadows.set_aside_at(&target.id)?;
    coming.retain(|path| is_among(path, paths));
    let moving = [&going[..], &coming].concat();
    if let Some(undo_point) = undo_point.filter(|_| !moving.is_empty()) {
        let moved = workspace.history().replace(&moving, |_| {
            going.iter().try_for_each(|path| shadows.set_aside(path, undo_point))?;
            shadows.bring_back(&coming, &target.id)
        });
        show(run, &moving);
        moved?;
    }
    let dropped = before.iter().filter(|change| going.contains(&change.path)).count();
    let (changes, way_back) = (counted(dropped, "held change"), undo_point.map(|id| format!(", which {id} still has")));
    let gone = way_back
        .map_or_else(|| format!("This would also drop {changes}."), |way_back| format!("Dropped {changes}{way_back}."));
    let waiting = undo_point.map(|_| workspace.held().changes()).transpose()?.map_or(0, |changes| changes.len());
    let left =
        (waiting > 0).then(|| format!("Still waiting for a person's answer: {}.", counted(waiting, "held change")));
    Ok((dropped > 0).then_some(gone).into_iter().chain(left).collect())
}
