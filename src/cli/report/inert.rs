//! An agent's text as Markdown that does nothing: no link, image, HTML, heading or mention.
//!
//! Backslashes are not enough, since a forge turns `@name` and `#1` into links after it has parsed the Markdown. It
//! leaves code spans alone, so whatever is not a plain word goes into one. Neither form is safe in a table.

use crate::text;

/// One code span.
pub fn code(raw: &str) -> String {
    let text = text::line(raw);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let needs_padding = text.is_empty() || text.starts_with(['`', ' ']) || text.ends_with(['`', ' ']);
    let padding = if needs_padding { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Running text, on one line. Words between single backticks stay one span.
pub fn prose(raw: &str) -> String {
    let words: Vec<_> = raw.split_whitespace().collect();
    let mut spelled = Vec::new();
    let mut rest = words.as_slice();
    while let [word, ..] = rest {
        let opens_a_list =
            spelled.is_empty() && word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['.', ')']);
        let alone = || if is_plain(word) && !opens_a_list { (*word).to_owned() } else { code(word) };
        let (piece, taken) = quotation(rest).unwrap_or_else(|| (alone(), 1));
        spelled.push(piece);
        rest = &rest[taken..];
    }
    spelled.join(" ")
}

/// The span that `words` begin with, if they do, and how many of them it takes.
fn quotation(words: &[&str]) -> Option<(String, usize)> {
    let first = words.first()?.strip_prefix('`')?;
    let last = if first.contains('`') { 0 } else { 1 + words[1..].iter().position(|word| word.contains('`'))? };
    let whole = words[..=last].join(" ");
    let (inside, after) = whole[1..].split_once('`')?;
    let is_whole = !inside.is_empty() && after.chars().all(|c| ",.;:)".contains(c));
    is_whole.then(|| (code(inside) + after, last + 1))
}

fn is_plain(word: &str) -> bool {
    let core =
        word.trim_start_matches(['(', '"', '\'']).trim_end_matches([')', '"', '\'', ',', '.', ';', ':', '?', '!']);
    let is_harmless =
        |c: char| if c.is_ascii() { c.is_ascii_alphanumeric() || "-'".contains(c) } else { !text::is_active(c) };
    // GitHub reads GH-1 as it does #1.
    !core.is_empty() && !core.starts_with('-') && core.chars().all(is_harmless) && !core.to_lowercase().contains("gh-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_words_stay_as_they_are() {
        for plain in ["Fix the parser (again), it's off-by-one.", "修复日期解析器，并添加测试。", "Über 3 naïve cases?"]
        {
            assert_eq!(prose(plain), plain);
        }
    }

    #[test]
    fn markup_becomes_code() {
        assert_eq!(prose("ask @team\n\n# about <b> [a](b) #1"), "ask `@team` `#` about `<b>` `[a](b)` `#1`");
        assert_eq!(prose("1. see www.example.com --- :tada:"), "`1.` see `www.example.com` `---` `:tada:`");
    }

    #[test]
    fn a_quoted_command_stays_one_span() {
        assert_eq!(prose("run `cargo  test`, then `x`"), "run `cargo test`, then `x`");
        assert_eq!(prose("`a`[b](c) `open <b>"), "`` `a`[b](c) `` `` `open `` `<b>`");
    }

    #[test]
    fn a_span_cannot_be_closed_from_inside() {
        assert_eq!(code("a`` b`"), "``` a`` b` ```");
        assert_eq!(code("a\n\n# b\u{1b}"), "`a\\n\\n# b\\u{1b}`");
    }
}
