//! Draws a review: the files, and beside or below them the hunks of one.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::model::{Choice, File, Part, Review};
use crate::cli::screen::layout::{indented, legend, section, toned};
use crate::cli::words::Tone;
use crate::text::{self, counted};

const WIDE: u16 = 120;

pub fn draw(frame: &mut Frame, review: &mut Review) {
    let [body, keys] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
    let rows = u16::try_from(review.files.len() + 1).unwrap_or(u16::MAX).min(body.height / 3);
    let [list, parts] = match body.width >= WIDE {
        true => Layout::horizontal([Constraint::Percentage(28), Constraint::Fill(1)]).spacing(1).areas(body),
        false => Layout::vertical([Constraint::Length(rows), Constraint::Fill(1)]).areas(body),
    };
    draw_files(frame, list, review);
    draw_parts(frame, parts, review);
    let drop = if review.files[review.file].held.is_some() { ("a", "accept") } else { ("D", "drop file") };
    let all =
        [("d", "drop"), drop, ("↑↓", "hunk"), ("←→", "file"), ("Enter", "apply"), ("q", "quit"), ("Space", "scroll")];
    let width = usize::from(keys.width);
    frame.render_widget(indented(legend(&all, width.saturating_sub(3)), width), keys);
}

fn draw_files(frame: &mut Frame, area: Rect, review: &Review) {
    let row = |(index, file): (usize, &File)| {
        let count = |choice| file.parts.iter().filter(|part| part.choice == choice).count();
        let mark = match (count(Choice::Accept), count(Choice::Drop)) {
            (1.., _) => toned("accept ", Tone::Good),
            (_, 0) => "".into(),
            (_, dropped) if dropped == file.parts.len() => toned("drop ", Tone::Bad),
            (_, dropped) => toned(format!("drop {dropped} of {} ", file.parts.len()), Tone::Bad),
        };
        let (cursor, name) =
            if index == review.file { ("› ", file.name.clone().bold()) } else { ("  ", file.name.clone().into()) };
        Line::from(vec![cursor.cyan(), toned(file.letter.0, file.letter.1), " ".into(), mark, name])
    };
    let top = (review.file + 2).saturating_sub(area.height.into()).min(review.file);
    let lines = review.files.iter().enumerate().skip(top).take(area.height.into()).map(row).collect();
    let title = format!("{} {}", review.run.id, text::line(&text::shorten(&review.run.command, 30)));
    section(frame, area, title.into(), &format!("{} of {}", review.file + 1, review.files.len()), lines);
}

fn draw_parts(frame: &mut Frame, area: Rect, review: &mut Review) {
    let (file, height) = (&review.files[review.file], usize::from(area.height.saturating_sub(1)));
    let rows = |parts: &[Part]| parts.iter().map(|part| part.lines.len() + 1).sum::<usize>();
    let (start, last_top) = (rows(&file.parts[..review.part]), rows(&file.parts).saturating_sub(height));
    (review.scroll, review.page) = (review.scroll.min(last_top.saturating_sub(start)), height.saturating_sub(1).max(1));
    let lines = file.parts.iter().enumerate().flat_map(|(index, part)| {
        let choice = match part.choice {
            Choice::Keep if file.held.is_some() => toned("[held] ", Tone::Attention),
            Choice::Keep => toned("[keep] ", Tone::Good),
            Choice::Drop => toned("[drop] ", Tone::Bad),
            Choice::Accept => toned("[accept] ", Tone::Good),
        };
        let heading = Line::from(vec![
            if index == review.part { "› " } else { "  " }.cyan(),
            choice.bold(),
            part.by.clone().cyan(),
        ]);
        let tone = move |tone| if part.choice == Choice::Drop { Tone::Quiet } else { tone };
        std::iter::once(heading)
            .chain(part.lines.iter().map(move |(text, own)| Line::from(toned(format!("  {text}"), tone(*own)))))
    });
    let lines = lines.skip((start + review.scroll).min(last_top)).take(height).collect();
    section(frame, area, file.name.clone().into(), &counted(file.parts.len(), "hunk"), lines);
}
