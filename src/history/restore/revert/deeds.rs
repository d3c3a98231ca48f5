//! Which file after some steps is which file before them. It may have moved, and been saved as a new one.

use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;

use crate::history::journal::record::Seq;
use crate::history::snapshot::{ObjectId, Side, Stretch};

/// The file that took each one's place, and the record by which.
pub type Successors = FxHashMap<ObjectId, (ObjectId, Seq)>;

/// One file at one end of a stretch.
#[derive(Clone, Copy)]
pub struct End<'s> {
    pub stretch: &'s Stretch,
    pub side: &'s Side,
}

/// With no `before` the file was made, and with no `after` removed.
pub struct Deed<'s> {
    pub before: Option<End<'s>>,
    pub after: Option<End<'s>>,
}

/// What links a file with an earlier one, the strongest first.
enum Bond {
    SameFile,
    Descent,
    SamePath,
}

/// Whether `new` is what an editor would call its backup of `old`.
pub fn is_backup(new: &WsPath, old: &WsPath) -> bool {
    let ending = new.as_bytes().strip_prefix(old.as_bytes());
    ending.is_some_and(|ending| [&b"~"[..], b".bak", b".orig", b".old"].contains(&ending))
}

/// Both are oldest first.
pub fn of<'s>(stretches: &'s [Stretch], successors: &Successors) -> Vec<Deed<'s>> {
    let mut predecessors = FxHashMap::<ObjectId, Vec<_>>::default();
    successors
        .iter()
        .for_each(|(earlier, (later, seq))| predecessors.entry(*later).or_default().push((*seq, *earlier)));
    let mut befores = FxHashMap::<ObjectId, Vec<usize>>::default();
    let mut at_path = FxHashMap::<&WsPath, Vec<usize>>::default();
    for (index, stretch) in stretches.iter().enumerate() {
        stretch.before.iter().for_each(|side| befores.entry(side.id).or_default().push(index));
        stretch.before.iter().for_each(|_| at_path.entry(&stretch.path).or_default().push(index));
    }
    // For each stretch's `after`, the stretch whose `before` it comes from.
    let (mut sources, mut is_taken) = (vec![None; stretches.len()], vec![false; stretches.len()]);
    for bond in [Bond::SameFile, Bond::Descent, Bond::SamePath] {
        for (index, stretch) in stretches.iter().enumerate() {
            let Some(after) = stretch.after.as_ref().filter(|_| sources[index].is_none()) else { continue };
            let fits = |other: &usize| {
                let source = &stretches[*other];
                let is_kept_aside = source.after.is_some() && is_backup(&stretch.path, &source.path);
                let stays = *other != index
                    && source.after.as_ref().zip(source.before.as_ref()).is_some_and(|(a, b)| a.id == b.id);
                !is_taken[*other]
                    && source.first <= stretch.last
                    && source.before.as_ref().is_some_and(|before| before.state.kind == after.state.kind)
                    && !is_kept_aside
                    && !stays
            };
            let pick = |among: Option<&Vec<usize>>| {
                let own = among?.binary_search(&index).ok().map(|_| index).filter(fits);
                own.or_else(|| among?.iter().rev().copied().find(fits))
            };
            let earlier =
                |(at, id): &(Seq, ObjectId)| predecessors.get(id)?.iter().filter(|(seq, _)| seq < at).min().copied();
            let mut line = std::iter::successors(Some((stretch.last.next(), after.id)), earlier);
            sources[index] = match bond {
                Bond::SameFile => pick(befores.get(&after.id)),
                Bond::Descent => line.find_map(|(_, id)| pick(befores.get(&id))),
                Bond::SamePath => pick(at_path.get(&stretch.path)),
            };
            sources[index].into_iter().for_each(|source| is_taken[source] = true);
        }
    }
    let end = |stretch: &'s Stretch, side: &'s Option<Side>| side.as_ref().map(|side| End { stretch, side });
    let mut deeds = Vec::new();
    for (index, stretch) in stretches.iter().enumerate() {
        deeds.extend(
            end(stretch, &stretch.before).filter(|_| !is_taken[index]).map(|it| Deed { before: Some(it), after: None }),
        );
        let before = sources[index].and_then(|source| end(&stretches[source], &stretches[source].before));
        deeds.extend(end(stretch, &stretch.after).map(|after| Deed { before, after: Some(after) }));
    }
    deeds
}
