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

/// Running text, on one line.
pub fn prose(raw: &str) -> String {
    let spell = |(index, word): (usize, &str)| {
        let opens_a_list = index == 0 && word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['.', ')']);
        if is_plain(word) && !opens_a_list { word.to_owned() } else { code(word) }
    };
    raw.split_whitespace().enumerate().map(spell).collect::<Vec<_>>().join(" ")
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
    fn a_span_cannot_be_closed_from_inside() {
        assert_eq!(code("a`` b`"), "``` a`` b` ```");
        assert_eq!(code("a\n\n# b\u{1b}"), "`a\\n\\n# b\\u{1b}`");
    }
}
