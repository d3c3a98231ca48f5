//! Reverting any set of steps equals replaying the others, wherever the two do not overlap.
//!
//! Each step does a few things to files, which it knows by their identity and not their name. An *aspect* of a file is one of
//! its lines, its place, its mode, or its being there. The reverted steps and the kept ones share no aspect.

use std::collections::{BTreeMap, BTreeSet};

use crate::side_by_side::pair;
use crate::support::{Scratch, Who};
use crate::{agent, steps, texts};

const LINES: usize = 5;

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

#[derive(Clone, Copy, Debug)]
enum Act {
    /// A line, and the way of saving.
    Edit(usize, usize),
    /// Into this directory.
    Move(usize),
    Chmod,
    Remove,
    Make(usize),
}

/// 0 is the root, and 1 and 2 are directories.
#[derive(Clone)]
struct World(BTreeMap<usize, (usize, String)>);

impl World {
    fn new() -> Self {
        Self((1..9).map(|id| (id, (if id < 3 { 0 } else { id % 3 }, format!("n{id}")))).collect())
    }

    fn path(&self, id: usize) -> String {
        self.0.get(&id).map_or(".".into(), |(dir, name)| format!("{}/{name}", self.path(*dir)))
    }

    /// The command for the act, which is then taken as done.
    fn act(&mut self, tag: usize, id: usize, act: Act) -> String {
        let path = self.path(id);
        match act {
            Act::Edit(line, way) => {
                let edit = format!("sed '{}s/.*/edit {tag}/'", 2 * line + 1);
                match way {
                    0 => format!("{edit} -i {path}"),
                    1 => format!("text=$({edit} {path}); echo \"$text\" > {path}"),
                    _ => format!("mv {path} {path}~; cp -p {path}~ {path}; {edit} {path}~ > {path}; rm {path}~"),
                }
            }
            Act::Move(dir) => {
                self.0.insert(id, (if id < 3 { 0 } else { dir }, format!("m{tag}")));
                format!("mv {path} {}", self.path(id))
            }
            Act::Chmod => format!("chmod 7{}0 {path}", tag % 8),
            Act::Remove => (self.0.remove(&id), format!("rm {path}")).1,
            Act::Make(dir) => {
                self.0.insert(id, (dir, format!("c{tag}")));
                format!("seq -f '{id} %g' {} > {}", 2 * LINES, self.path(id))
            }
        }
    }
}

fn scene() -> Scratch {
    let (s, world) = (Scratch::of(Who::User), World::new());
    let files = (3..9).map(|id| format!("seq -f '{id} %g' {} > {}", 2 * LINES, world.path(id)));
    s.sh(&format!("mkdir n1 n2; {}", files.collect::<Vec<_>>().join("; "))).ok();
    s
}

fn try_seed(seed: u64) {
    let (mut dice, mut world, mut replayed) = (Dice(seed), World::new(), World::new());
    let (mut owners, mut all, mut kept, mut reverted) = (BTreeMap::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for step in 0..10 {
        let (is_reverted, mut commands) = (dice.below(2) == 0, Vec::new());
        for tag in (0..1 + dice.below(3)).map(|part| 10 * step + part + 10) {
            let id = *world.0.keys().nth(dice.below(world.0.len())).unwrap();
            let (id, act) = match dice.below(10) {
                0 => (tag, Act::Make(dice.below(3))),
                _ if id < 3 => (id, Act::Move(0)),
                1 => (id, Act::Remove),
                2 => (id, Act::Chmod),
                3 | 4 => (id, Act::Move(dice.below(3))),
                _ => (id, Act::Edit(dice.below(LINES), dice.below(3))),
            };
            let aspects = match act {
                Act::Edit(line, _) => line..line + 1,
                Act::Move(_) => LINES..LINES + 1,
                Act::Chmod => LINES + 1..LINES + 2,
                Act::Make(_) if !is_reverted => 0..0,
                Act::Remove | Act::Make(_) => 0..LINES + 2,
            };
            if aspects.clone().all(|aspect| owners.get(&(id, aspect)).is_none_or(|owner| *owner == is_reverted)) {
                owners.extend(aspects.map(|aspect| ((id, aspect), is_reverted)));
                commands.push(world.act(tag, id, act));
                kept.extend((!is_reverted).then(|| replayed.act(tag, id, act)));
            }
        }
        reverted.extend(is_reverted.then_some(all.len()));
        all.push([commands, vec![format!("touch step{step}")]].concat().join("; "));
        kept.extend((!is_reverted).then(|| format!("touch step{step}")));
    }
    let (s, expected) = (scene(), scene());
    agent(&s, &[], &Vec::from_iter(all.iter().map(String::as_str)));
    expected.sh(&format!("set -e; {}; true", [vec!["true".into()], kept].concat().join("; "))).ok();
    let (ids, before) = (texts(&steps(&s, &[]), "id"), s.tree());
    assert_eq!(ids.len(), all.len());
    if !reverted.is_empty() {
        println!("seed {seed}: reverting {reverted:?} of {all:#?}");
        s.sw(&Vec::from_iter(["revert"].into_iter().chain(reverted.iter().map(|index| &*ids[*index])))).ok();
        s.tree().assert_same(&expected.tree());
        s.sw(&["redo"]).ok();
        s.tree().assert_same(&before);
    }
}

/// `SEEDS=FROM..TO` tries others.
fn seeds(usual: &str) -> std::ops::Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or(usual.into());
    let (from, to) = seeds.split_once("..").unwrap();
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn reverting_steps_equals_replaying_the_others() {
    seeds("0..20").for_each(try_seed);
}

/// Each step makes one file, whose name begins with its run's number.
fn try_side_by_side(seed: u64) {
    let (s, mut dice) = (Scratch::of(Who::User), Dice(seed));
    let mut shells = <[_; 2]>::from(pair(&s, &[], &[]));
    let (mut files, mut marks, mut undone) = (BTreeSet::<String>::new(), Vec::new(), None);
    for turn in 10..40 {
        let (number, before) = (dice.below(2), files.clone());
        let (run, is_own) = (format!("r-{}", number + 1), |file: &String| file.starts_with(&number.to_string()));
        let mark = marks.get(dice.below(marks.len().max(1))).cloned();
        let latest: Option<String> = files.iter().rfind(|file| is_own(file)).cloned();
        let command = match (dice.below(10), mark, latest, undone.take()) {
            (0..5, _, _, Some(earlier)) => (files = earlier, "redo".into()).1,
            (0, ..) => {
                let id = s.sw(&["checkpoint", "--json"]).ok().json()["checkpoint"]["id"].clone();
                println!("seed {seed}: checkpoint {id}");
                marks.push((id.as_str().unwrap().to_owned(), files.clone()));
                continue;
            }
            (1 | 5, _, Some(_), _) => (files.retain(|file| !is_own(file)), format!("undo --run {run}")).1,
            (2, _, Some(latest), _) => (files.remove(&latest), format!("--for {run} undo --step")).1,
            (3, Some((id, then)), ..) => (files = then, format!("restore {id}")).1,
            (4 | 6, Some((id, then)), ..) => {
                files.retain(|file| !is_own(file));
                files.extend(then.into_iter().filter(is_own));
                format!("--for {run} restore {id}")
            }
            (.., earlier) => {
                let file = format!("{number}-{turn}");
                shells[number].say(&format!("touch {file}"));
                undone = earlier.map(|earlier: BTreeSet<_>| &earlier | &[file.clone()].into());
                println!("seed {seed}: touch {file}");
                files.insert(file);
                continue;
            }
        };
        println!("seed {seed}: {command}");
        let output = s.sw(&Vec::from_iter(command.split(' ')));
        match output.stderr.contains("a restore of all runs came after") {
            true => files.clone_from(&before),
            false => _ = output.ok(),
        }
        assert_eq!(BTreeSet::from_iter(s.sh("ls").stdout.lines().map(String::from)), files);
        let all = ["r-1", "r-2"].into_iter().flat_map(|run| steps(&s, &["--run", run]));
        let standing = all.filter(|step| step["takenBack"] != true).map(|step| step["paths"][0].clone());
        assert_eq!(BTreeSet::from_iter(standing.map(|path| path.as_str().unwrap().to_owned())), files, "standing");
        undone = Some(before).filter(|before| command != "redo" && *before != files);
    }
}

#[test]
fn ways_back_among_runs_side_by_side_match_a_model() {
    seeds("0..4").for_each(try_side_by_side);
}
