//! The three-way merge of one text.

use std::ops::Range;

use similar::{Algorithm, DiffTag, MergeResolution, TextMerge};

use crate::api::Sides;

const LINES_SHOWN: usize = 6;
const CHARACTERS_SHOWN: usize = 160;

type Lines<'a> = Vec<&'a [u8]>;

/// Makes to `restored` the edit that turned `left` into `found`. If they collide, says where first.
pub fn merge(left: &[u8], restored: &[u8], found: &[u8]) -> Result<Vec<u8>, Sides> {
    if [left, restored, found].iter().any(|bytes| bytes.contains(&0)) {
        return Err(Sides { agents: Some(shown_whole(left)), ..unmerged(restored, found) });
    }
    let merge = TextMerge::from_lines(left, restored, found);
    let mut merged = Vec::with_capacity(found.len());
    for region in merge.regions() {
        let base: Lines<'_> = region.base_range().filter_map(|index| merge.base_line(index)).collect();
        let ours: Lines<'_> = region.ours_range().filter_map(|index| merge.ours_line(index)).collect();
        let theirs: Lines<'_> = region.theirs_range().filter_map(|index| merge.theirs_line(index)).collect();
        let conflict = || Sides { yours: shown(&theirs), agents: Some(shown(&base)), restored: shown(&ours) };
        let lines = match region.resolution() {
            MergeResolution::Conflict => merge_neighbours(&base, &ours, &theirs).ok_or_else(conflict)?,
            MergeResolution::Ours => ours.clone(),
            _ => theirs.clone(),
        };
        for line in lines {
            // A last line without its end must not swallow another.
            if !matches!(merged.last(), None | Some(b'\n' | b'\r')) {
                return Err(conflict());
            }
            merged.extend_from_slice(line);
        }
    }
    Ok(merged)
}

/// Like git, [`TextMerge`] takes edits of neighbouring lines for a conflict. They are none if no line is in both.
fn merge_neighbours<'a>(base: &[&'a [u8]], ours: &[&'a [u8]], theirs: &[&'a [u8]]) -> Option<Lines<'a>> {
    let mut edits = [edits(base, ours), edits(base, theirs)].concat();
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    edits.dedup();
    let collide = |[(first, _), (second, _)]: &[(Range<usize>, _); 2]| first.end > second.start || first == second;
    if edits.array_windows().any(collide) {
        return None;
    }
    let (mut merged, mut at) = (Vec::new(), 0);
    for (range, lines) in edits {
        merged.extend(base[at..range.start].iter().chain(lines));
        at = range.end;
    }
    Some([&merged, &base[at..]].concat())
}

/// The lines of `base` that are replaced, and by what. A block that keeps its length was edited line by line.
fn edits<'s, 'a>(base: &[&'a [u8]], side: &'s [&'a [u8]]) -> Vec<(Range<usize>, &'s [&'a [u8]])> {
    let ops = similar::capture_diff_slices(Algorithm::Myers, base, side);
    let mut edits = Vec::new();
    for (old, new) in
        ops.iter().filter(|op| op.tag() != DiffTag::Equal).map(|op| (op.old_range(), &side[op.new_range()]))
    {
        match old.len() == new.len() {
            true => edits.extend(old.map(|line| line..line + 1).zip(new.chunks(1))),
            false => edits.push((old, new)),
        }
    }
    edits
}

/// Where two versions first differ, when there is no merging them.
pub fn unmerged(restored: &[u8], found: &[u8]) -> Sides {
    if restored.contains(&0) || found.contains(&0) {
        return Sides { yours: shown_whole(found), agents: None, restored: shown_whole(restored) };
    }
    let (restored, found) = (lines(restored), lines(found));
    let same = restored.iter().zip(&found).take_while(|(a, b)| a == b).count();
    Sides { yours: shown(&found[same..]), agents: None, restored: shown(&restored[same..]) }
}

pub fn described(what: &str, length: u64) -> Vec<String> {
    vec![format!("({what}, {length} bytes)")]
}

fn lines(text: &[u8]) -> Lines<'_> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn shown_whole(bytes: &[u8]) -> Vec<String> {
    if bytes.contains(&0) { described("binary", bytes.len() as u64) } else { shown(&lines(bytes)) }
}

fn shown(lines: &[&[u8]]) -> Vec<String> {
    let show =
        |line: &&[u8]| crate::text::shorten(String::from_utf8_lossy(line).trim_end(), CHARACTERS_SHOWN).into_owned();
    lines.iter().take(LINES_SHOWN).map(show).chain((lines.len() > LINES_SHOWN).then(|| "…".to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_lines_merge_and_the_same_lines_do_not() {
        for (restored, left, found, merged) in [
            ("a b c ", "A b c ", "A b C ", Some("a b C ")),
            ("a b c ", "A b c ", "A B c ", Some("a B c ")),
            ("a b c ", "a B c ", "A B C ", Some("A b C ")),
            ("a ", "a agent ", "a agent mine ", Some("a mine ")),
            ("a ", "a agent ", "a mine agent ", Some("a mine ")),
            ("a\r b\r ", "A\r b\r ", "A\r B\r ", Some("a\r B\r ")),
            ("a b ", "A b ", "a B ", Some("a B ")),
            ("a b ", "A b ", "mine b ", None),
            ("a ", "a one two ", "a one mine two ", None),
            ("a b c ", "a c ", "a mine c ", None),
            ("a", "A ", "A mine ", None),
            ("a \0 b ", "A \0 b ", "A \0 B ", None),
        ] {
            let text = |words: &str| words.replace(' ', "\n").into_bytes();
            let result = merge(&text(left), &text(restored), &text(found)).ok();
            assert_eq!(result, merged.map(text), "{restored:?}, then {left:?}, then {found:?}");
        }
    }
}
