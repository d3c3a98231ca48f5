//! A person and an agent take turns at random. No way back may lose a line of the person's, or leave one of the agent's
//! without saying so.
//!
//! Every line that is written is unique, and says whose it is. `INTERLEAVINGS` and `HISTORY_SEED` make it run longer and
//! elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::operator::{Operator, setting};
use crate::support::Scratch;

const NAMES: [&str; 6] = ["a", "b", "c", "d/e", "d/f", "g/h"];
const GIT_COMMANDS: [&str; 7] = [
    "git add -A; git commit -q --allow-empty -m $LINE",
    "git add -A; git commit -q --allow-empty -m $LINE",
    "git status",
    "git add -A",
    "git branch $LINE",
    "git gc -q --prune=now",
    "git stash -q -u && git stash pop -q",
];

/// Each line in the workspace, and its file.
type Lines = BTreeMap<String, String>;

struct Case<'a> {
    s: &'a Scratch,
    operator: Operator,
    rng: TestRng,
    has_git: bool,
    clock: usize,
    lines: Lines,
    /// The turn and the lines of each checkpoint.
    checkpoints: BTreeMap<String, (usize, Lines)>,
    /// The paths at which each line has been.
    places: BTreeMap<String, BTreeSet<String>>,
    /// The person's lines that the guard took out of the workspace.
    replaced: BTreeSet<String>,
    /// The lines that the person took out. The agent's git can bring one back, which is then the agent's doing.
    withdrawn: BTreeSet<String>,
    /// The lines that are in two files, as after a restore has brought back a file that the person had moved.
    doubled: BTreeSet<String>,
    /// Those that the person then took out of one. The other is not theirs.
    halved: BTreeSet<String>,
    /// The agent's lines that a way back has left, and has said so. The person may since have made them their own.
    reported: BTreeSet<String>,
    /// The person's commits, each with its turn.
    commits: Vec<(usize, String)>,
    /// How many ways back merged, were refused, and changed something.
    counts: [usize; 3],
}

/// Lines are `{author}{turn}-{index}`.
fn turn_of(line: &str) -> usize {
    line[1..].split('-').next().unwrap().parse().unwrap()
}

fn read_lines(s: &Scratch) -> Vec<(String, String)> {
    let text = |name| fs::read_to_string(s.real.join(name)).unwrap_or_default();
    NAMES
        .iter()
        .flat_map(|name| text(name).lines().map(|line| (line.into(), (*name).into())).collect::<Vec<_>>())
        .collect()
}

fn paths(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|item| item["path"].as_str().unwrap())
}

impl Case<'_> {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.random_range(0..from.len())]
    }

    /// Reads the workspace after a turn. Returns the lines as they were before it.
    fn look(&mut self, was_guarded: bool) -> Lines {
        let all = read_lines(self.s);
        let before = std::mem::replace(&mut self.lines, all.iter().cloned().collect());
        let doubled = all.into_iter().filter(|(line, path)| self.lines[line] != *path).map(|(line, _)| line).collect();
        let were_doubled = std::mem::replace(&mut self.doubled, doubled);
        self.halved.extend(were_doubled.difference(&self.doubled).filter(|_| !was_guarded).cloned());
        for (line, path) in &self.lines {
            self.places.entry(line.clone()).or_default().insert(path.clone());
        }
        // The person's git can bring back a line of the agent's that they had staged.
        let brought_back = self.lines.keys().filter(|line| !was_guarded && !before.contains_key(*line));
        self.reported.extend(brought_back.cloned());
        let gone = before.keys().filter(|line| line.starts_with('p') && !self.lines.contains_key(*line));
        let gone = Vec::from_iter(gone.filter(|line| !self.withdrawn.contains(*line)).cloned());
        if was_guarded { &mut self.replaced } else { &mut self.withdrawn }.extend(gone);
        before
    }

    /// An operation may fail, as when its file is missing. Then it has changed less, or nothing.
    fn change_files(&mut self, top: &Path, author: char) -> std::io::Result<()> {
        let (name, other, line) = (self.pick(&NAMES), self.pick(&NAMES), format!("{author}{}-0", self.clock));
        let (path, temporary) = (top.join(name), top.join("temporary"));
        let text = fs::read_to_string(self.s.real.join(name)).unwrap_or_default();
        let mut lines: Vec<_> = text.lines().collect();
        let at = self.rng.random_range(0..=lines.len());
        let (end, new) = self.pick(&[(at, true), (at + 1, true), (at + 1, true), (at + 1, false)]);
        lines.splice(at..end.min(lines.len()), new.then_some(line.as_str()));
        let edited: String = lines.iter().map(|line| format!("{line}\n")).collect();
        let way = self.rng.random_range(0..20);
        println!("{}: {author} does {way} to {name} at line {at}, or with {other}", self.clock);
        fs::create_dir_all(path.parent().unwrap())?;
        match way {
            0..6 => fs::write(path, edited),
            6..12 => fs::write(&temporary, edited).and_then(|()| fs::rename(&temporary, path)),
            12 => fs::rename(&path, &temporary)
                .and_then(|()| fs::write(path, edited))
                .and_then(|()| fs::remove_file(temporary)),
            13 | 14 => writeln!(fs::File::options().append(true).create(true).open(path)?, "{line}"),
            15 => fs::write(path, text),
            16 => fs::remove_file(path),
            17 if name.contains('/') => fs::remove_dir_all(path.parent().unwrap()),
            _ => fs::rename(top.join(other), path),
        }
    }

    fn use_git(&mut self, is_agent: bool) {
        let command = self.pick(&GIT_COMMANDS);
        println!("{}: {} runs {command}", self.clock, if is_agent { "a" } else { "p" });
        let script = format!("LINE=t{}; {command}", self.clock);
        // Git must not act on what the mount has not heard of yet.
        std::thread::sleep(std::time::Duration::from_millis(25));
        let output = if is_agent { self.s.sh(&script) } else { self.s.outside(&script) };
        if !is_agent && (command.contains("commit") || command.contains("branch")) {
            output.ok();
            self.commits.push((self.clock, self.s.outside("git rev-parse HEAD").ok().stdout.trim().to_owned()));
        }
    }

    fn note_checkpoint(&mut self, id: &str, lines: Lines) {
        self.checkpoints.entry(id.to_owned()).or_insert((self.clock, lines));
    }

    fn go_back(&mut self, is_last: bool) {
        let ids: Vec<_> = self.checkpoints.keys().cloned().collect();
        let any = ids[self.rng.random_range(0..ids.len())].as_str();
        let target = if is_last { "cp-1" } else { self.pick(&["undo", "undo", "redo", "cp-1", any]) };
        let choice = self.pick(&["refuse", "refuse", "keep", "keep", "overwrite"]);
        let reply = self.operator.try_send(json!({"op": "restore", "checkpointId": target, "onConflict": choice}));
        println!("{}: {target} with {choice}: {reply}", self.clock);
        let before = self.look(true);
        if let Some(code) = reply["error"]["code"].as_str() {
            assert!(["conflict", "nothing_to_restore", "unknown_checkpoint"].contains(&code));
            assert_eq!(self.lines, before);
            return self.counts[1] += usize::from(code == "conflict");
        }
        assert!(!reply.to_string().contains(".safe-workflow-moving"), "a name of the restore's own is shown");
        self.counts[0] += usize::from(paths(&reply["merged"]).count() > 0);
        self.counts[2] += usize::from(self.lines != before);
        let (turn, then) = &self.checkpoints[reply["checkpoint"]["id"].as_str().unwrap()];
        let conflicts: BTreeSet<_> = paths(&reply["conflicts"]).collect();
        let notes = reply["notes"].as_array().unwrap();
        let is_reported = |line: &String| {
            let is_noted =
                |path: &str| notes.iter().any(|note| note.as_str().unwrap().starts_with(&format!("{path} ")));
            self.places[line].iter().any(|path| conflicts.contains(path.as_str()) || is_noted(path))
        };
        for line in before.keys().filter(|line| line.starts_with('p') && !self.lines.contains_key(*line)) {
            // The checkpoint itself may lack it, if the agent had removed it by then.
            let is_due = (turn_of(line) > *turn && !self.withdrawn.contains(line)) || then.contains_key(line);
            let is_due = is_due && !self.halved.contains(line);
            assert!(!is_due || (choice == "overwrite" && is_reported(line)), "the person's {line} is lost");
        }
        for line in self.lines.keys().filter(|line| line.starts_with('a') && !then.contains_key(*line)) {
            assert!(is_reported(line) || self.reported.contains(line), "the agent's {line} is left unreported");
            self.reported.insert(line.clone());
        }
        self.check_git(*turn);
        let undo_point = reply["undoCheckpointId"].as_str().unwrap();
        self.note_checkpoint(undo_point, before);
        let newest = self.operator.send(json!({"op": "checkpoints", "limit": 1}));
        self.note_checkpoint(newest["checkpoints"][0]["id"].as_str().unwrap(), self.lines.clone());
    }

    fn check_git(&self, since: usize) {
        if self.has_git {
            let reachable = self.s.outside("git fsck --strict --no-dangling >&2 && git rev-list --all").ok().stdout;
            for (turn, commit) in self.commits.iter().filter(|(turn, _)| *turn > since) {
                assert!(reachable.contains(commit), "the person's commit of turn {turn} is lost");
            }
        }
    }

    fn take_turn(&mut self) {
        self.clock += 1;
        let is_agent = self.rng.random();
        match self.rng.random_range(0..20) {
            0 => {
                let id = if self.rng.random() {
                    Some(self.operator.checkpoint())
                } else {
                    self.operator.automatic_checkpoint()
                };
                println!("{}: checkpoint {id:?}", self.clock);
                id.inspect(|id| self.note_checkpoint(id, self.lines.clone()));
            }
            1 if is_agent => println!("{}: gc {}", self.clock, self.operator.send(json!({"op": "gc", "all": true}))),
            2 | 3 => return self.go_back(false),
            4..10 if self.has_git => self.use_git(is_agent),
            _ if is_agent => drop(self.change_files(&self.s.ws, 'a')),
            _ => drop(self.change_files(&self.s.real, 'p')),
        }
        // An agent's save that failed half way must not stay behind.
        fs::remove_file(if is_agent { &self.s.ws } else { &self.s.real }.join("temporary")).ok();
        self.look(is_agent);
    }

    fn find_replaced_lines(&mut self) {
        self.operator.send(json!({"op": "gc", "all": true}));
        let mut missing: BTreeSet<_> = self.replaced.iter().filter(|line| !self.lines.contains_key(*line)).collect();
        for version in self.operator.send(json!({"op": "versions"}))["versions"].as_array().unwrap() {
            if !missing.is_empty() {
                self.operator.restore(version["id"].as_str().unwrap());
                let text = self.s.read(version["path"].as_str().unwrap());
                missing.retain(|line| !text.lines().any(|found| found == *line));
            }
        }
        assert!(missing.is_empty(), "the person's {missing:?} are in no version");
    }
}

fn run_case(seed: u64) -> [usize; 3] {
    println!("HISTORY_SEED={seed} INTERLEAVINGS=1");
    let (s, has_git) = (Scratch::new(), seed % 8 == 7);
    for (file, name) in ["a", "b", "d/e"].into_iter().enumerate() {
        s.write(name, (0..8).map(|line| format!("o0-{file}{line}\n")).collect::<String>());
    }
    if has_git {
        s.outside("git init -q; git add .; git commit -qm start").ok();
    }
    let _guard = s.mount(&["--git", "commit"]);
    let (operator, rng) = (Operator::of(&s), TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)));
    let (lines, checkpoints, places, replaced, withdrawn, reported, commits, counts) = Default::default();
    let mut case = Case {
        s: &s,
        operator,
        rng,
        has_git,
        clock: 0,
        lines,
        checkpoints,
        places,
        replaced,
        withdrawn,
        doubled: BTreeSet::new(),
        halved: BTreeSet::new(),
        reported,
        commits,
        counts,
    };
    case.look(false);
    case.note_checkpoint("cp-1", case.lines.clone());
    (0..case.rng.random_range(4..24)).for_each(|_| case.take_turn());
    case.clock += 1;
    case.go_back(true);
    case.find_replaced_lines();
    case.operator.assert_whole();
    case.counts
}

#[test]
fn no_way_back_loses_a_line_of_the_persons_or_hides_one_of_the_agents() {
    let (seed, cases) = (setting("HISTORY_SEED", 0), setting("INTERLEAVINGS", 100));
    let add = |sum: [usize; 3], counts: [usize; 3]| std::array::from_fn(|index| sum[index] + counts[index]);
    // Each case has a thread, and with it a mount namespace, of its own.
    let counts =
        (seed..seed + cases).map(|seed| std::thread::spawn(move || run_case(seed)).join().unwrap()).fold([0; 3], add);
    println!("merged, refused, changed: {counts:?}");
    assert!(cases < 100 || counts.iter().all(|count| *count as u64 > cases / 10), "{counts:?}");
}

#[test]
fn the_rare_cases_that_long_runs_found_hold() {
    for seed in [
        1295, 3954, 4579, 4690, 7280, 101647, 102783, 105484, 108000, 108191, 111719, 126496, 132748, 149303, 149628,
        155503, 157299, 170272, 184409,
    ] {
        std::thread::spawn(move || run_case(seed)).join().unwrap();
    }
}
