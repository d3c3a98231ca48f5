//! The files and hunks of a run, and what the person has chosen for each.

use std::collections::BTreeSet;

use crate::api::*;
use crate::cli::words::{self, Tone};
use crate::cli::{Global, timeline, watch};
use crate::error::Result;
use crate::guard::no_history;
use crate::text::{self, JsonPath};

/// The most whose patches are shown for a file that several runs changed.
const STEPS_OF_A_FILE: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Keep,
    Drop,
    Accept,
}

/// A hunk, or all of a file that cannot be split.
#[derive(Default)]
pub struct Part {
    /// Who made it. Escaped, like the lines.
    pub by: String,
    pub lines: Vec<(String, Tone)>,
    pub choice: Choice,
    hunk: Option<Hunk>,
}

/// A file, a fold, or a held change.
pub struct File {
    pub letter: (&'static str, Tone),
    pub name: String,
    /// Empty until it is first shown.
    pub parts: Vec<Part>,
    paths: Vec<JsonPath>,
    change: Option<Difference>,
    pub held: Option<QuestionId>,
}

pub struct Review {
    pub run: RunInfo,
    steps: Vec<Step>,
    /// Those of the runs that worked beside it.
    others: Vec<Step>,
    /// From the run's start to its end, or to now if it is the latest.
    span: Diff,
    /// The directories that came or went with their files.
    directories: Vec<JsonPath>,
    pub files: Vec<File>,
    pub file: usize,
    pub part: usize,
    /// How far below the chosen part's first line the view begins, and how far a page takes it.
    pub scroll: usize,
    pub page: usize,
}

impl Review {
    pub fn load(id: Option<String>, global: &Global) -> Result<Self> {
        let StepsReply { run, steps, .. } = global.send(&Steps { run: id, paths: Vec::new() })?;
        let run = run.ok_or_else(no_history)?;
        let mut others = Vec::new();
        for other in &run.beside {
            others.extend(global.send(&Steps { run: Some(other.to_string()), paths: Vec::new() })?.steps);
        }
        let is_latest = global.send(&Runs {})?.runs.last().is_some_and(|last| last.id == run.id);
        let mut span = timeline::diff_of(&run.id.to_string());
        span.to.take_if(|_| is_latest);
        let changes = global.send(&Diff { stat: true, ..span.clone() })?.changes;
        let ((single, folds), parents) = (words::fold(changes.iter()), words::parent_directories(&changes));
        let (directories, single): (Vec<_>, Vec<_>) =
            single.into_iter().partition(|it| words::is_implied(it, &parents));
        let whole = |by: String, lines| vec![Part { by, lines, ..Part::default() }];

        let mut files = Vec::new();
        for question in global.send(&Pending {})?.questions.into_iter().filter(|it| it.topic == Topic::Held) {
            let lines = question
                .details
                .iter()
                .map(|line| watch::patch_line(line.strip_prefix("  ").unwrap_or(line)))
                .collect();
            let (name, parts) =
                (question.path.map(|path| path.to_string()).unwrap_or_default(), whole(question.summary, lines));
            files.push(File {
                letter: ("H", Tone::Bad),
                name,
                parts,
                paths: Vec::new(),
                change: None,
                held: Some(question.id),
            });
        }
        files.extend(single.into_iter().map(|change| {
            let (letter, name, paths) =
                (words::letter(change.status), words::changed_path(change), vec![change.path.clone()]);
            File { letter, name, parts: Vec::new(), paths, change: Some(change.clone()), held: None }
        }));
        for (name, all) in folds {
            let (letter, paths) =
                (words::letter(words::common_status(&all)), all.iter().map(|it| it.path.clone()).collect());
            let lines = all.iter().take(1000).map(|change| (words::changed_path(change), Tone::Quiet)).collect();
            let names: BTreeSet<_> = all.iter().map(|change| &change.path.path).collect();
            let parts =
                whole(makers(steps.iter().filter(|step| step.paths.iter().any(|path| names.contains(path)))), lines);
            files.push(File { letter, name, parts, paths, change: None, held: None });
        }
        let directories = directories.into_iter().map(|change| change.path.clone()).collect();
        Ok(Self { run, steps, others, span, directories, files, file: 0, part: 0, scroll: 0, page: 1 })
    }

    /// Gets the hunks of the file that is to be shown.
    pub fn load_file(&mut self, global: &Global) -> Result<()> {
        let file = &mut self.files[self.file];
        let Some(change) = file.change.take() else { return Ok(()) };
        let touching: Vec<_> = self.steps.iter().filter(|step| step.paths.contains(&change.path.path)).collect();
        let (path, by) = (PathArgument::Exact(change.path.clone()), makers(touching.iter().copied()));
        let sharing = self.others.iter().filter(|step| step.paths.contains(&change.path.path));
        if let Some(other) = sharing.map(|step| step.run).next() {
            // The file's diff would have both runs' lines. Dropping the run from it leaves the other's.
            let mut lines = vec![(format!("{other} changed this file too, and that stays."), Tone::Attention)];
            for step in touching.iter().filter(|step| !step.taken_back).take(STEPS_OF_A_FILE) {
                let patch = global.send(&Diff { paths: vec![path.clone()], ..timeline::diff_of(&step.id) })?.patch;
                lines.extend(patch.lines().skip_while(|line| !line.starts_with("@@ ")).map(watch::patch_line));
            }
            file.parts = vec![Part { by, lines, ..Part::default() }];
            return Ok(());
        }
        let diff = change
            .insertions
            .map(|_| global.send(&Diff { paths: vec![path.clone()], ..self.span.clone() }))
            .transpose()?;
        let patch = diff.as_ref().map_or("", |diff| &diff.patch);
        let shown = |text: &str| text.lines().map(watch::patch_line).collect::<Vec<_>>();
        let hunks: Vec<_> =
            patch.split("\n@@ ").skip(1).map(|hunk| format!("@@ {}\n", hunk.trim_end_matches('\n'))).collect();
        let is_split = change.status == ChangeKind::Modified
            && change.kind == "file"
            && patch.split("\ndiff --git ").count() == 1
            && diff.as_ref().is_some_and(|diff| diff.patch_bytes.is_none());
        if hunks.is_empty() || !is_split {
            let remark = change.withheld.unwrap_or_else(|| format!("no lines to show for this {}", change.kind));
            let lines = if hunks.is_empty() { vec![(remark, Tone::Quiet)] } else { shown(&hunks.concat()) };
            file.parts = vec![Part { by, lines, ..Part::default() }];
            return Ok(());
        }
        let blamed = global.send(&Blame { path }).map(|reply| reply.lines).unwrap_or_default();
        for text in hunks {
            let (hunk, added) = parse(&text, &change.path);
            let writer = |(line, text): &(usize, &str)| {
                blamed.iter().filter(|it| it.text == *text).min_by_key(|it| it.line.abs_diff(*line)).map(|it| &*it.step)
            };
            let ids: BTreeSet<_> = added.iter().filter_map(writer).collect();
            let own =
                Some(makers(self.steps.iter().filter(|step| ids.contains(&*step.id)))).filter(|own| !own.is_empty());
            let yours = ids.contains("outside").then(|| "an edit from outside".to_owned());
            let by = yours
                .into_iter()
                .chain(own)
                .reduce(|yours, own| format!("{yours}; {own}"))
                .unwrap_or_else(|| by.clone());
            file.parts.push(Part { by, lines: shown(&text), choice: Choice::Keep, hunk: Some(hunk) });
        }
        Ok(())
    }

    pub fn next_file(&mut self, by: isize) {
        let next = self.file.saturating_add_signed(by).min(self.files.len() - 1);
        (self.file, self.part, self.scroll) = (next, if next == self.file { self.part } else { 0 }, 0);
    }

    pub fn next_hunk(&mut self, by: isize) {
        match self.part.checked_add_signed(by).filter(|next| *next < self.files[self.file].parts.len()) {
            Some(next) => (self.part, self.scroll) = (next, 0),
            None => self.next_file(by),
        }
    }

    /// Only a held change can be accepted.
    pub fn toggle(&mut self, choice: Choice, is_for_all: bool) {
        let File { parts, held, .. } = &mut self.files[self.file];
        let parts = if is_for_all { &mut parts[..] } else { &mut parts[self.part..=self.part] };
        let choice = if parts.iter().all(|part| part.choice == choice) { Choice::Keep } else { choice };
        parts.iter_mut().filter(|_| choice != Choice::Accept || held.is_some()).for_each(|part| part.choice = choice);
    }

    pub fn answers(&self) -> Vec<Answer> {
        let answer = |file: &File| {
            let choice = Some(file.parts.first()?.choice).filter(|choice| *choice != Choice::Keep)?;
            Some(Answer { id: Some(file.held?), approve: choice == Choice::Accept, for_task: false, pattern: None })
        };
        self.files.iter().filter_map(answer).collect()
    }

    /// `None` if nothing was dropped.
    pub fn revert(&self) -> Option<Revert> {
        let is_dropped = |part: &&Part| part.choice == Choice::Drop;
        let goes_whole = |file: &&File| file.parts.iter().filter(is_dropped).any(|part| part.hunk.is_none());
        let (going, staying): (Vec<_>, Vec<_>) =
            self.files.iter().filter(|file| file.held.is_none()).partition(goes_whole);
        let is_emptied = |dir: &&JsonPath| {
            !staying.iter().flat_map(|file| &file.paths).any(|path| path.to_os_path().starts_with(dir.to_os_path()))
        };
        let whole = going.iter().flat_map(|file| &file.paths).chain(self.directories.iter().filter(is_emptied));
        // A directory stands for all that goes with it.
        let whole: BTreeSet<_> = whole.filter_map(JsonPath::to_path).collect();
        let tops = whole.iter().filter(|path| !path.ancestors().any(|above| above != **path && whole.contains(&above)));
        let paths: Vec<_> = tops.map(PathArgument::from).collect();
        // The last first, so that the others are still where they were seen.
        let parts = self.files.iter().flat_map(|file| file.parts.iter().rev());
        let hunks: Vec<_> = parts.filter(is_dropped).filter_map(|part| part.hunk.clone()).collect();
        let ids = Vec::from_iter((!paths.is_empty()).then(|| self.run.id.to_string()));
        (!ids.is_empty() || !hunks.is_empty()).then(|| Revert { ids, paths, hunks, ..Revert::default() })
    }
}

fn makers<'a>(steps: impl Iterator<Item = &'a Step>) -> String {
    let named = steps.map(|step| format!("{} {}", step.id, text::shorten(&words::step_command(step), 80)));
    named.collect::<Vec<_>>().join("; ")
}

/// Also gives the lines that it adds, with their numbers.
fn parse<'t>(text: &'t str, path: &JsonPath) -> (Hunk, Vec<(usize, &'t str)>) {
    let mut lines = text.split_inclusive('\n').peekable();
    let start = lines.next().and_then(|header| header.split_once('+')?.1.split([',', ' ']).next()?.parse().ok());
    let mut hunk = Hunk { path: path.clone(), line: start.unwrap_or(1), now: String::new(), before: String::new() };
    let (mut added, mut number) = (Vec::new(), hunk.line);
    while let Some((mark, line)) = lines.next().and_then(|line| line.split_at_checked(1)) {
        let line =
            if lines.next_if(|next| next.starts_with('\\')).is_some() { line.trim_end_matches('\n') } else { line };
        added.extend((mark == "+").then(|| (number, line.trim_end_matches(['\n', '\r']))));
        number += usize::from(mark != "-");
        hunk.now.extend((mark != "-").then_some(line));
        hunk.before.extend((mark != "+").then_some(line));
    }
    (hunk, added)
}
