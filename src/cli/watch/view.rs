//! The screen, drawn from the [`Model`]: a title line, the overview or a page, the waiting question, and the keys.
//!
//! A waiting question is always in sight, since it cannot time out while `watch` is open.

use std::time::Instant;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::keys::takes_a_pattern;
use super::model::Model;
use super::page::{Page, Purpose};
use crate::api::{Checkpoint, CheckpointKind, LogEvent};
use crate::audit::LogLine;
use crate::cli::log::describe;
use crate::cli::screen::layout::{columns, indented, legend, section, toned, wrap};
use crate::cli::words::{self, Tone};
use crate::control::protocol::{Question, Topic};
use crate::text::{self, counted};

const SMALLEST: (u16, u16) = (40, 12);
/// From this width on, activity and checkpoints stand side by side.
const WIDE: u16 = 120;

pub fn draw(frame: &mut Frame, model: &mut Model) {
    let area = frame.area();
    let width = usize::from(area.width);
    if area.width < SMALLEST.0 || area.height < SMALLEST.1 {
        model.shown = None;
        let waiting = format!("{} waiting.", counted(model.questions.len(), "question"));
        let lines = vec![Line::from(format!("watch needs {}x{}.", SMALLEST.0, SMALLEST.1)), waiting.into()];
        return frame.render_widget(ratatui::text::Text::from(lines), area);
    }
    let question = model.questions.front().map(|question| question_lines(model, question, area));
    let question_height = question.as_ref().map_or(0, |lines| lines.len() as u16 + 1);
    let offer = model
        .offered
        .as_ref()
        .filter(|_| model.page.is_none())
        .map(|(lift, _)| format!("allow {}", text::line(&lift.to_string())));
    let [top, body, offered, asked, bottom] =
        Layout::vertical([Length(1), Fill(1), Length(offer.is_some().into()), Length(question_height), Length(1)])
            .areas(area);
    if let Some(offer) = offer {
        let offer = text::shorten(&offer, width - 4);
        frame.render_widget(indented(legend(&[("l", &offer), ("L", "and remember it")], width - 1), width), offered);
    }

    let title = Line::from(vec!["safe-workflow ".bold(), model.title.clone().into()]);
    frame.render_widget(indented(title, width).reversed(), top);
    match &mut model.page {
        Some(page) => model.visible_lines = draw_page(frame, body, page),
        None => draw_overview(frame, body, model),
    }
    if let (Some(lines), Some(question)) = (question, model.questions.front()) {
        let title = toned(format!("Question {}", question.id), Tone::Attention);
        let others = model.questions.len() - 1;
        section(frame, asked, title, &if others > 0 { format!("{others} more waiting") } else { String::new() }, lines);
        model.shown = model.shown.filter(|(id, _)| *id == question.id).or(Some((question.id, Instant::now())));
    }
    frame.render_widget(indented(footer(model, width - 1), width), bottom);
}

fn footer(model: &Model, width: usize) -> Line<'static> {
    if let Some((notice, tone)) = &model.notice {
        return toned(notice, *tone).into();
    }
    let keys: &[_] = match model.page.as_ref().map(|page| &page.purpose) {
        _ if model.pattern.is_some() => &[("Enter", "approve for the task"), ("Esc", "cancel"), ("Ctrl-U", "clear")],
        Some(Purpose::Restore { .. }) => &[("Enter", "restore"), ("Esc", "cancel"), ("↑↓", "scroll")],
        Some(_) => &[("Esc", "back"), ("↑↓ PgUp PgDn", "scroll")],
        None => &[
            ("q", "quit"),
            ("?", "keys"),
            ("↑↓", "checkpoint"),
            ("Enter", "diff to now"),
            ("s", "its step"),
            ("r", "restore"),
        ],
    };
    legend(keys, width)
}

fn question_lines(model: &Model, question: &Question, screen: Rect) -> Vec<Line<'static>> {
    let width = usize::from(screen.width) - 1;
    let room = usize::from(screen.height / 3);
    let rest: Vec<_> = question.details.iter().cloned().chain([question.origin()]).collect();
    let mut lines: Vec<_> = wrap(&question.summary, width).map(|line| Line::from(line.to_owned().bold())).collect();
    lines.extend(rest.iter().flat_map(|line| wrap(line, width)).map(|line| Line::from(line.to_owned())));
    if lines.len() > room {
        let hidden = lines.len() - (room - 1);
        lines.truncate(room - 1);
        lines.push(toned(format!("… and {hidden} more lines: v shows all"), Tone::Attention).into());
    }
    if let Some(pattern) = &model.pattern {
        let typed = text::line(pattern);
        let skipped =
            typed.char_indices().map(|(at, _)| at).find(|&at| columns(&typed[at..]) + 10 <= width).unwrap_or(0);
        lines.push(Line::from(vec!["Pattern: ".cyan().bold(), typed[skipped..].to_owned().into(), " ".reversed()]));
        return lines;
    }
    let covered = question.task_pattern.as_ref().map(|pattern| format!("yes to {} for the task", text::line(pattern)));
    let mut keys = if question.topic == Topic::Held {
        vec![("y", "accept"), ("n", "drop")]
    } else {
        vec![("y", "yes, once"), ("n", "no")]
    };
    // What `a` covers is never hidden: where it would not fit among the keys, it gets lines of its own.
    match &covered {
        Some(covered) if columns(covered) + 22 <= width => keys.push(("a", covered)),
        Some(covered) => {
            let mut wrapped = wrap(covered, width - 2);
            lines.extend(wrapped.next().map(|first| legend(&[("a", first)], width)));
            lines.extend(
                wrapped.next().map(|next| Line::from(format!("  {next}{}", wrapped.next().unwrap_or_default()))),
            );
        }
        None => {}
    }
    keys.extend(takes_a_pattern(question).then_some(("p", "pattern…")));
    keys.extend((model.questions.len() > 1).then_some(("Tab", "next")));
    lines.push(legend(&keys, width));
    lines
}

/// Returns how many lines are in sight.
fn draw_page(frame: &mut Frame, area: Rect, page: &mut Page) -> usize {
    let (width, height) = (usize::from(area.width) - 1, usize::from(area.height).saturating_sub(1).max(1));
    let rows = || page.lines.iter().flat_map(|(line, tone)| wrap(line, width).map(move |row| (row, *tone)));
    // Only as much is wrapped as it takes to know whether the end is in sight.
    let reached = rows().take(page.top.saturating_add(height + 1)).count();
    let top = page.top.min(reached.saturating_sub(height));
    let lines = rows().skip(top).take(height).map(|(row, tone)| toned(row, tone).into()).collect();
    section(frame, area, page.title.clone().into(), if reached > top + height { "more below" } else { "" }, lines);
    page.top = top;
    height
}

/// Returns the room that is left.
fn draw_runs(frame: &mut Frame, area: Rect, model: &Model) -> Rect {
    let Some(status) = model.status.as_ref().filter(|status| !status.runs.is_empty()) else { return area };
    let room = usize::from(area.height / 3).max(2);
    let chosen = status.runs.iter().position(|run| Some(run.info.id) == status.run).unwrap_or(0);
    let width = usize::from(area.width).saturating_sub(56).clamp(24, 100);
    let line = |(at, run)| match at == chosen {
        true => Line::from(format!("› {}", words::side_run(run, width)).cyan().bold()),
        false => Line::from(format!("  {}", words::side_run(run, width))),
    };
    let shown = status.runs.iter().enumerate().skip((chosen + 2).saturating_sub(room)).take(room - 1);
    let mut lines: Vec<_> = shown.map(line).collect();
    let shared = status.shared.iter().take(room - lines.len());
    lines.extend(shared.map(|path| Line::from(toned(format!("  {}", words::shared(path)), Tone::Attention))));
    let [top, rest] = Layout::vertical([Length(lines.len() as u16 + 1), Fill(1)]).areas(area);
    let shared = if status.shared.is_empty() {
        String::new()
    } else {
        format!("{}, ", counted(status.shared.len(), "shared file"))
    };
    section(frame, top, "Runs".into(), &format!("{shared}←→ chooses"), lines);
    rest
}

fn draw_overview(frame: &mut Frame, area: Rect, model: &mut Model) {
    let area = draw_runs(frame, area, model);
    let (task_title, task_remark, mut task) = task_lines(model);
    let room = usize::from(area.height * 2 / 5).max(1);
    if task.len() > room {
        let hidden = task.len() - (room - 1);
        task.truncate(room - 1);
        task.push(toned(format!("… and {hidden} more: see `safe-workflow status`"), Tone::Quiet).into());
    }
    let [top, rest] = Layout::vertical([Length(task.len() as u16 + 1), Fill(1)]).areas(area);
    section(frame, top, task_title.into(), &task_remark, task);

    let [feed, checkpoints] = if area.width >= WIDE {
        Layout::horizontal([Fill(3), Fill(2)]).spacing(1).areas(rest)
    } else {
        let height = (rest.height * 2 / 5).min(model.checkpoints.len() as u16 + 1);
        Layout::vertical([Fill(1), Length(height)]).areas(rest)
    };
    draw_feed(frame, feed, model);

    let (chosen, height) = (model.chosen_index(), usize::from(checkpoints.height.saturating_sub(1)));
    let listed = model.checkpoints.iter().enumerate().skip((chosen + 1).saturating_sub(height)).take(height);
    let lines = listed.map(|(index, checkpoint)| checkpoint_line(model, checkpoint, index == chosen)).collect();
    let position = if model.checkpoints.len() > height {
        format!("{} of {}", chosen + 1, model.checkpoints.len())
    } else {
        String::new()
    };
    section(frame, checkpoints, "Checkpoints".into(), &position, lines);
}

fn task_lines(model: &Model) -> (String, String, Vec<Line<'static>>) {
    let Some(status) = &model.status else { return ("Task".into(), String::new(), Vec::new()) };
    let row = |label: &str, tone, rest: String| Line::from(vec![toned(format!("{label:<10}"), tone), rest.into()]);
    let mut lines: Vec<_> = (status.checks.iter())
        .map(|check| {
            let (status, tone) = words::check_status(check.state);
            let mut line = row(status, tone, text::line(&check.command).into_owned());
            line.push_span(toned(format!("  {}", words::check_remark(check)).trim_end(), Tone::Quiet));
            line
        })
        .collect();
    let total = status.changes.len() + status.changes_omitted;
    let (changes, git) = words::apart_from_git(&status.changes);
    let paths = words::outline(&changes, usize::MAX)
        .into_iter()
        .map(|item| item.text)
        .chain(git)
        .collect::<Vec<_>>()
        .join(", ");
    let changed = if total == 0 { "nothing".into() } else { format!("{}: {paths}", counted(total, "path")) };
    lines.push(row("changed", Tone::Quiet, changed));

    let Some(contract) = &status.contract else { return ("No task".into(), String::new(), lines) };
    if !contract.allowed_paths.is_empty() {
        lines.push(row("allowed", Tone::Quiet, words::list(&contract.allowed_paths)));
    }
    if contract.goal != contract.title {
        lines.push(row("goal", Tone::Quiet, text::line(&contract.goal).into_owned()));
    }
    let remark = match words::contract_state(contract).0 {
        "open" => format!("written by {}", words::author(contract.author)),
        ended => ended.into(),
    };
    (
        format!("{}: {}", if contract.is_open() { "Task" } else { "Last task" }, text::line(&contract.title)),
        remark,
        lines,
    )
}

fn draw_feed(frame: &mut Frame, area: Rect, model: &mut Model) {
    let height = usize::from(area.height.saturating_sub(1));
    model.visible_lines = height.max(1);
    model.feed_back = model.feed_back.min(model.feed.len().saturating_sub(height));
    let end = model.feed.len() - model.feed_back;
    let lines = model.feed.range(end.saturating_sub(height)..end).map(feed_line).collect();
    let remark = if model.feed_back > 0 { format!("{} newer: End", model.feed_back) } else { String::new() };
    section(frame, area, "Activity".into(), &remark, lines);
}

fn feed_line(record: &LogLine) -> Line<'static> {
    let (words, tone) = describe(record);
    let kind = match record.event() {
        Some(LogEvent::Verification { .. }) => "verify".into(),
        Some(LogEvent::GuardStart { .. } | LogEvent::GuardStop { .. }) => "guard".into(),
        _ => text::line(record.kind.rsplit('/').next().unwrap_or_default()),
    };
    Line::from(vec![toned(clock(record.at), Tone::Quiet), toned(format!(" {kind:<10} "), tone), words.into()])
}

fn checkpoint_line(model: &Model, checkpoint: &Checkpoint, is_chosen: bool) -> Line<'static> {
    let is_unlabelled_start =
        model.start.as_ref() == Some(&checkpoint.id) && checkpoint.kind != CheckpointKind::Contract;
    let start = if is_unlabelled_start { " [start]" } else { "" };
    let step = match checkpoint.entries.len() + checkpoint.entries_omitted {
        0 => String::new(),
        paths => format!("  {}", counted(paths, "path")),
    };
    let id = format!("{} {:<8}", if is_chosen { "›" } else { " " }, checkpoint.id);
    Line::from(vec![
        toned(format!("{} ", clock(checkpoint.created_at)), Tone::Quiet),
        if is_chosen { id.cyan().bold() } else { id.into() },
        format!(" {}{start}", text::line(&checkpoint.label)).into(),
        toned(step, Tone::Quiet),
    ])
}

fn clock(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S").to_string()
}
