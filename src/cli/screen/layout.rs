//! The pieces that the screen is made of. All text that comes here is escaped already.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

use crate::cli::words::Tone;

pub fn toned(text: impl Into<String>, tone: Tone) -> Span<'static> {
    let span = Span::raw(text.into());
    match tone {
        Tone::Plain => span,
        Tone::Quiet => span.dim(),
        Tone::Good => span.green(),
        Tone::Attention => span.yellow(),
        Tone::Bad => span.red(),
    }
}

/// A horizontal line with a title and a remark, then `lines`, each cut to fit. There are no side borders: columns are scarce.
pub fn section(frame: &mut Frame, area: Rect, title: Span<'static>, remark: &str, lines: Vec<Line<'static>>) {
    let width = usize::from(area.width);
    let title = fit(Line::from(vec!["─".dim(), " ".into(), title.bold(), " ".into()]), width);
    let room = width.saturating_sub(title.width());
    let mut block = Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title.not_dim());
    if !remark.is_empty() && room > columns(remark) + 3 {
        block = block.title(Line::from(format!(" {remark} ─")).dim().right_aligned());
    }
    let lines: Vec<_> = lines.into_iter().map(|line| indented(line, width)).collect();
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

pub fn indented(mut line: Line<'static>, width: usize) -> Line<'static> {
    line.spans.insert(0, " ".into());
    fit(line, width)
}

/// Ends a line that is too long with an ellipsis, so that nothing is cut off unnoticed.
pub fn fit(mut line: Line<'static>, width: usize) -> Line<'static> {
    if line.width() > width {
        let mut room = width.saturating_sub(1);
        for span in &mut line.spans {
            let kept = span.content[..prefix(&span.content, room)].to_owned();
            room = if kept.len() < span.content.len() { 0 } else { room.saturating_sub(columns(&kept)) };
            span.content = kept.into();
        }
        line.spans.push("…".into());
    }
    line
}

/// Breaks after spaces where it can, and drops nothing.
pub fn wrap(text: &str, width: usize) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let fitting = prefix(text, width).max(text.ceil_char_boundary(1));
        if fitting >= text.len() {
            return Some(text);
        }
        let (line, later) =
            text.split_at(text[..fitting].rfind(' ').filter(|at| *at > fitting / 2).map_or(fitting, |at| at + 1));
        rest = Some(later);
        Some(line)
    })
}

/// "y yes  n no": as many as fit.
pub fn legend(keys: &[(&str, &str)], width: usize) -> Line<'static> {
    let mut line = Line::default();
    for (key, meaning) in keys {
        if line.width() + columns(key) + 1 + columns(meaning) <= width {
            let gap = if line.spans.is_empty() { "" } else { "  " };
            line.spans.extend([gap.into(), key.to_string().cyan().bold(), format!(" {meaning}").into()]);
        }
    }
    line
}

pub fn columns(text: &str) -> usize {
    Span::raw(text).width()
}

/// How many bytes of `text` fit in `width` columns.
fn prefix(text: &str, width: usize) -> usize {
    let (mut bytes, mut used) = (0, 0);
    for grapheme in Span::raw(text).styled_graphemes(Style::new()) {
        used += columns(grapheme.symbol);
        if used > width {
            break;
        }
        bytes += grapheme.symbol.len();
    }
    text.floor_char_boundary(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn wrapping_keeps_every_character_and_fits(text in "[a-c 界é❤\u{fe0f}\u{301}]{0,60}", width in 2..20usize) {
            let lines: Vec<_> = wrap(&text, width).collect();
            assert_eq!(lines.concat(), text);
            assert!(lines.iter().all(|line| columns(line) <= width), "{lines:?}");
            assert!(fit(Line::from(text.clone()), width).width() <= width);
        }
    }
}
