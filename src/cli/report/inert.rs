//! An agent's text as Markdown that does nothing: no link, image, HTML, heading or mention.
//!
//! Backslashes are not enough, since a forge turns `@name` and `#1` into links after it has parsed the Markdown. It
//! leaves code spans alone, so a word that could act goes into one, and its punctuation stays outside.
//! Neither [`code`] nor [`prose`] is safe in a table.

use crate::text;

const OPENING: [char; 3] = ['(', '"', '\''];
const CLOSING: [char; 9] = [')', '"', '\'', ',', '.', ';', ':', '?', '!'];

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
        let (piece, taken) = quotation(rest).unwrap_or_else(|| (spell(word, spelled.is_empty()), 1));
        spelled.push(piece);
        rest = &rest[taken..];
    }
    spelled.join(" ")
}

/// The span that `words` begin with, if they do, and how many of them it takes.
fn quotation(words: &[&str]) -> Option<(String, usize)> {
    let opening = words.first()?.trim_start_matches(OPENING);
    let first = opening.strip_prefix('`')?;
    let last = if first.contains('`') { 0 } else { 1 + words[1..].iter().position(|word| word.contains('`'))? };
    let whole = words[..=last].join(" ");
    let (before, rest) = whole.split_once('`')?;
    let (inside, after) = rest.split_once('`')?;
    let is_whole = !inside.is_empty() && after.trim_start_matches(CLOSING).is_empty();
    is_whole.then(|| (format!("{before}{}{after}", code(inside)), last + 1))
}

fn spell(word: &str, is_first: bool) -> String {
    if is_plain(word) {
        // At the start of a line, these would open a list, a quotation or a rule.
        let marker = word.trim_start_matches(|c: char| c.is_ascii_digit());
        let opens_a_block = word.starts_with(['-', '+', '>', '=']) || (marker != word && matches!(marker, "." | ")"));
        let (number, marker) = word.split_at(word.len() - marker.len());
        return if is_first && opens_a_block { format!("{number}\\{marker}") } else { word.to_owned() };
    }
    let rest = word.trim_start_matches(OPENING);
    let is_paired = |c: char| c == ')' && rest.contains('(') || c == ':' && rest.matches(':').count() > 1;
    let core = rest.trim_end_matches(|c| CLOSING.contains(&c) && !is_paired(c));
    format!("{}{}{}", &word[..word.len() - rest.len()], code(core), &rest[core.len()..])
}

/// Whether no parser or forge makes anything of it, between spaces or before punctuation.
fn is_plain(word: &str) -> bool {
    let lower = word.to_lowercase();
    if matches!(lower.trim_start_matches(OPENING).trim_end_matches(CLOSING), "e.g" | "i.e") {
        return true;
    }
    let characters: Vec<char> = word.chars().collect();
    let is_harmless = |(index, c): (usize, &char)| {
        let before = index.checked_sub(1).map_or(' ', |index| characters[index]);
        let after = characters.get(index + 1).copied().unwrap_or(' ');
        let ends_a_word = after == ' ' || CLOSING.contains(&after);
        match c {
            // A domain.
            '.' => !after.is_ascii_alphabetic() || !before.is_alphanumeric(),
            // A URL or an emoji, unless it is a time of day.
            ':' => ends_a_word || (before.is_ascii_digit() && after.is_ascii_digit() && word.matches(':').count() == 1),
            // GitLab's references.
            '!' | '%' => !after.is_alphanumeric() && after != '"',
            '&' => word == "&" || word == "&&" || (before.is_alphabetic() && !word.contains(';')),
            '#' => before.is_alphabetic() && ends_a_word,
            '_' => before.is_alphanumeric() && after.is_alphanumeric(),
            '<' => matches!(word, "<" | "<="),
            '-' => index > 0 || !word.trim_start_matches('-').starts_with(char::is_alphabetic),
            c if c.is_ascii() => c.is_ascii_alphanumeric() || "'\",;?()+=/>".contains(*c),
            c => !text::is_active(*c),
        }
    };
    // GitHub reads GH-1 as it does #1.
    let is_reference = lower.split("gh-").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    characters.iter().enumerate().all(is_harmless) && !is_reference && !lower.contains("www.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_words_stay_as_they_are() {
        for plain in [
            "Fix the parser (again), it's off-by-one.",
            "修复日期解析器，并添加测试。",
            "Über 3 naïve cases?",
            "Read and/or write - e.g. high-level R&D in C# - by 12:30 ... so 1.5 + 2 = 3.5 < 50% & a -> my_name",
        ] {
            assert_eq!(prose(plain), plain);
        }
    }

    #[test]
    fn markup_becomes_code() {
        assert_eq!(prose("ask @team\n\n# about <b> [a](b) #1"), "ask `@team` `#` about `<b>` `[a](b)` `#1`");
        assert_eq!(prose("1. see www.example.com --- :tada:"), "1\\. see `www.example.com` --- `:tada:`");
        assert_eq!(prose("- GH-1 !2 &amp; _a_ http://b"), "\\- `GH-1` `!2` `&amp`; `_a_` `http://b`");
    }

    #[test]
    fn punctuation_stays_outside_a_span() {
        assert_eq!(prose("Change (src/**), \"a.rs\" and --json."), "Change (`src/**`), \"`a.rs`\" and `--json`.");
        assert_eq!(prose("Does it pass (`cargo test`)?"), "Does it pass (`cargo test`)?");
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
