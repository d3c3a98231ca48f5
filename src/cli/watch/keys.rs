//! What each key does.

use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::model::Model;
use super::page::{Page, Purpose};
use super::worker::WorkerJob;
use crate::cli::words::Tone;
use crate::control::protocol::{Allow, Answer, Question, Topic};
use crate::text;

/// A yes counts only once its question has been on the screen this long. A key that was meant for the question before,
/// or that is held down, must not approve what nobody has read.
const READING_TIME: Duration = Duration::from_millis(400);

pub enum Action {
    Quit,
    Answer(Answer),
    Work(WorkerJob),
}

pub fn press(model: &mut Model, key: KeyEvent) -> Option<Action> {
    model.notice = None;
    if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
        if let (KeyCode::Char('u'), Some(pattern)) = (key.code, &mut model.pattern) {
            pattern.clear();
        }
        return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
    }
    match key.code {
        code if model.pattern.is_some() => type_pattern(model, code),
        KeyCode::Char('y' | 'a' | 'p' | 'n' | 'v') | KeyCode::Tab => on_question(model, key.code),
        KeyCode::Char('?') => open(model, Page::help()),
        code if model.page.is_some() => on_page(model, code),
        code => on_overview(model, code),
    }
}

pub fn paste(model: &mut Model, pasted: &str) -> Option<Action> {
    model.pattern.as_mut()?.extend(pasted.chars().filter(|&c| !text::is_active(c)));
    None
}

pub fn takes_a_pattern(question: &Question) -> bool {
    matches!(question.topic, Topic::Path | Topic::Read) && question.task_pattern.is_some()
}

fn on_question(model: &mut Model, code: KeyCode) -> Option<Action> {
    let question = model.questions.front()?;
    let (_, since) = model.shown.filter(|(id, _)| *id == question.id)?;
    let answer =
        |approve, for_task| Some(Action::Answer(Answer { id: Some(question.id), approve, for_task, pattern: None }));
    match code {
        KeyCode::Char('y' | 'a') if since.elapsed() < READING_TIME => {
            model.shown = None;
            model.notice = Some(("This question is new. Read it, then press the key again.".into(), Tone::Attention));
        }
        KeyCode::Char('y') => return answer(true, false),
        KeyCode::Char('a') if question.task_pattern.is_some() => return answer(true, true),
        KeyCode::Char('n') => return answer(false, false),
        KeyCode::Char('p') if takes_a_pattern(question) => model.pattern = question.task_pattern.clone(),
        KeyCode::Char('v') => model.page = Some(Page::question(question)),
        KeyCode::Tab => {
            model.leave_question();
            model.questions.rotate_left(1);
        }
        _ => {}
    }
    None
}

fn type_pattern(model: &mut Model, code: KeyCode) -> Option<Action> {
    let pattern = model.pattern.as_mut()?;
    match code {
        KeyCode::Char(c) => pattern.push(c),
        KeyCode::Backspace => drop(pattern.pop()),
        KeyCode::Esc => model.pattern = None,
        KeyCode::Enter => {
            let id = Some(model.questions.front()?.id);
            return Some(Action::Answer(Answer { id, approve: true, for_task: true, pattern: model.pattern.take() }));
        }
        _ => {}
    }
    None
}

fn open(model: &mut Model, page: Page) -> Option<Action> {
    model.page = Some(page);
    None
}

fn on_page(model: &mut Model, code: KeyCode) -> Option<Action> {
    let page = model.page.as_mut()?;
    match (code, &page.purpose) {
        (KeyCode::Enter, Purpose::Restore { checkpoint, on_conflict }) => {
            let job = WorkerJob::Restore { checkpoint: checkpoint.clone(), on_conflict: *on_conflict };
            model.page = None;
            return work(model, "Restoring…", job);
        }
        (KeyCode::Esc | KeyCode::Char('q'), _) => model.page = None,
        // Drawing keeps `top` within the page.
        (KeyCode::Down | KeyCode::Char('j'), _) => page.top = page.top.saturating_add(1),
        (KeyCode::Up | KeyCode::Char('k'), _) => page.top = page.top.saturating_sub(1),
        (KeyCode::PageDown | KeyCode::Char(' '), _) => page.top = page.top.saturating_add(model.visible_lines),
        (KeyCode::PageUp, _) => page.top = page.top.saturating_sub(model.visible_lines),
        (KeyCode::Home, _) => page.top = 0,
        (KeyCode::End, _) => page.top = usize::MAX,
        _ => {}
    }
    None
}

fn on_overview(model: &mut Model, code: KeyCode) -> Option<Action> {
    let index = model.chosen_index();
    let id = |index: usize| Some(model.checkpoints.get(index)?.id.clone());
    match code {
        KeyCode::Char('q') => return Some(Action::Quit),
        KeyCode::Down | KeyCode::Char('j') => model.chosen = Some(id(index + 1)?),
        KeyCode::Up | KeyCode::Char('k') => model.chosen = id(index.checked_sub(1)?).filter(|_| index > 1),
        KeyCode::Left | KeyCode::Right => {
            let status = model.status.as_ref()?;
            let (at, count) = (status.runs.iter().position(|run| Some(run.info.id) == status.run)?, status.runs.len());
            let next = (at + if code == KeyCode::Right { 1 } else { count - 1 }) % count;
            return Some(Action::Work(WorkerJob::Choose(status.runs[next].info.id)));
        }
        KeyCode::PageUp => model.feed_back += model.visible_lines,
        KeyCode::PageDown | KeyCode::Char(' ') => model.feed_back = model.feed_back.saturating_sub(model.visible_lines),
        KeyCode::Home => model.feed_back = model.feed.len(),
        KeyCode::End | KeyCode::Esc => model.feed_back = 0,
        KeyCode::Enter => return work(model, "Comparing…", WorkerJob::Diff { from: id(index)?, to: None }),
        KeyCode::Char('s') => match id(index + 1) {
            Some(from) => return work(model, "Comparing…", WorkerJob::Diff { from, to: id(index) }),
            None => model.notice = Some(("No earlier checkpoint is listed.".into(), Tone::Plain)),
        },
        KeyCode::Char(key @ ('l' | 'L')) => {
            let Some((lift, _)) = model.offered.take_if(|(_, since)| since.elapsed() >= READING_TIME) else {
                let why = if model.offered.is_some() {
                    "This refusal is new. Read it first."
                } else {
                    "No refusal is left to lift."
                };
                model.notice = Some((why.into(), Tone::Attention));
                return None;
            };
            model.lifted.push(lift.clone());
            return work(
                model,
                "Allowing…",
                WorkerJob::Allow(Allow { lift: Some(lift), remember: key == 'L', ..Allow::default() }),
            );
        }
        KeyCode::Char('r') => return work(model, "Planning…", WorkerJob::PreviewRestore(id(index)?)),
        _ => {}
    }
    None
}

fn work(model: &mut Model, notice: &str, job: WorkerJob) -> Option<Action> {
    model.notice = Some((notice.into(), Tone::Quiet));
    Some(Action::Work(job))
}
