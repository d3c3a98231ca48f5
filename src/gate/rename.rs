//! Plans a rename. A directory's rename moves all that it holds, so all of that is judged at both ends.

use std::borrow::Cow;

use safe_workflow_fs::{Kind, WsPath};
use safe_workflow_fuse::Subject;

use super::plan::{Judged, Outcome, Plan, Step, Stop};
use super::standing::{Arrival, Standing};

/// One file or tree on its way. An exchange is two of these.
struct Move<'a> {
    from: &'a WsPath,
    to: &'a WsPath,
    file: &'a Subject<'a>,
    old: Standing,
    new: Standing,
    /// Each directory before its content.
    cargo: Vec<Carried>,
}

/// Something in a moving directory that history does not follow by the rename alone.
struct Carried {
    from: WsPath,
    to: WsPath,
    was_recorded: bool,
    is_recorded: bool,
}

impl Move<'_> {
    fn stays_recorded(&self) -> bool {
        self.old.is_recorded() && self.new.is_recorded()
    }
}

impl<'a> Plan<'a> {
    pub fn rename(
        &mut self,
        from: &'a WsPath,
        to: &'a WsPath,
        file: &'a Subject<'a>,
        other: Option<&'a Subject<'a>>,
    ) -> Judged<()> {
        let old = self.existing(from, &file.stat)?;
        let replaced = other.map(|other| Ok((other, self.existing(to, &other.stat)?))).transpose()?;
        let may_stage = old == Standing::Recorded && replaced.is_none_or(|(_, standing)| standing == Standing::Staging);
        let mut moving = self.start(from, to, file, old, if may_stage { Arrival::Moved } else { Arrival::Final })?;
        let is_followed = moving.stays_recorded();
        self.load(&mut moving, is_followed)?;

        if let Some((other, standing)) = replaced {
            self.note_removal(to, other, standing);
            self.conclude(Cow::Borrowed(to), standing);
        }
        self.note_moves(vec![moving], is_followed.then_some(Step::Rename { from, to, exchange: false }));
        Ok(())
    }

    pub fn exchange(&mut self, a: (&'a WsPath, &'a Subject<'a>), b: (&'a WsPath, &'a Subject<'a>)) -> Judged<()> {
        let mut moves = Vec::new();
        for ((from, file), (to, _)) in [(a, b), (b, a)] {
            let old = self.existing(from, &file.stat)?;
            // A save by exchange leaves the old version under the staging file's name.
            let new = self.gate.staging.holds(to).then_some(Standing::Staging).filter(|_| old == Standing::Recorded);
            moves.push(match new.filter(|_| file.stat.kind == Kind::File) {
                Some(new) => Move { from, to, file, old, new, cargo: Vec::new() },
                None => self.start(from, to, file, old, Arrival::Final)?,
            });
        }
        let is_followed = moves.iter().all(Move::stays_recorded);
        for moving in &mut moves {
            self.load(moving, is_followed)?;
        }
        self.note_moves(moves, is_followed.then_some(Step::Rename { from: a.0, to: b.0, exchange: true }));
        Ok(())
    }

    fn start(
        &mut self,
        from: &'a WsPath,
        to: &'a WsPath,
        file: &'a Subject<'a>,
        old: Standing,
        arrival: Arrival,
    ) -> Judged<Move<'a>> {
        let new = self.arriving(to, file.stat.kind, arrival, self.facts())?;
        self.keep_staging_in_bounds(from, old, new)?;
        Ok(Move { from, to, file, old, new, cargo: Vec::new() })
    }

    /// Judges all that a directory holds. If history follows the rename, it needs only what enters or leaves it.
    fn load(&mut self, moving: &mut Move<'a>, is_followed: bool) -> Judged<()> {
        if !moving.file.stat.is_dir() {
            return Ok(());
        }
        let survey = &self.gate.survey;
        let afterwards = self.facts().after_rename(moving.from, moving.to);
        let mut judge = |from: &WsPath, kind| {
            let is_dir = kind == Kind::Directory;
            let Some(to) = from.rebase(moving.from, moving.to) else { return Ok(()) };
            let was_recorded = self.leaving(moving.from, from, is_dir, || survey.stat(from))?.is_recorded();
            let is_recorded = self.carried(moving.to, &to, kind, afterwards)?.is_recorded();
            if was_recorded != is_recorded || (was_recorded && !is_followed) {
                moving.cargo.push(Carried { from: from.clone(), to, was_recorded, is_recorded });
            }
            Ok(())
        };
        let mut judged = Ok(());
        let walked = survey.root.walk(moving.from, |path, entry| {
            if judged.is_ok() {
                judged = judge(path, entry.kind);
            }
            judged.is_ok()
        });
        judged.and(walked.map_err(Stop::Failed))
    }

    /// What leaves history goes before the rename, under its old path. What enters comes after, under its new one.
    fn note_moves(&mut self, moves: Vec<Move<'a>>, rename: Option<Step<'a>>) {
        let is_followed = rename.is_some();
        let mut arrivals = Vec::new();
        for Move { from, to, file, old, new, cargo } in moves {
            if new.is_recorded() && !is_followed {
                arrivals.push(Step::Create(Cow::Borrowed(to)));
            }
            let mut departures = Vec::new();
            for carried in cargo {
                if self.outcome.is_none() {
                    let path = if carried.was_recorded { &carried.from } else { &carried.to };
                    self.conclude(Cow::Owned(path.clone()), Standing::Recorded);
                }
                departures.extend(carried.was_recorded.then_some(carried.from));
                arrivals.extend(carried.is_recorded.then_some(Step::Create(Cow::Owned(carried.to))));
            }
            let removal = |path| Step::Remove { path: Cow::Owned(path), lives_on: true, alias: None };
            self.steps.extend(departures.into_iter().rev().map(removal));

            let alias = if is_followed { None } else { self.recorded_alias(from, file) };
            match alias {
                _ if is_followed => {}
                _ if old.is_recorded() => {
                    self.steps.push(Step::Remove { path: Cow::Borrowed(from), lives_on: true, alias })
                }
                Some(alias) => self.touch(alias, file),
                None => {}
            }
            self.conclude_move(from, to, old, new);
        }
        self.steps.extend(rename.into_iter().chain(arrivals));
    }

    /// A staged save is one change, to the file that is saved.
    fn conclude_move(&mut self, from: &'a WsPath, to: &'a WsPath, old: Standing, new: Standing) {
        let (path, from) = match (old, new) {
            (Standing::Recorded, Standing::Recorded) => (to, Some(from)),
            (_, Standing::Recorded) => (to, None),
            (Standing::Recorded, _) => (from, None),
            _ => return,
        };
        self.outcome = Some(Outcome { path: Cow::Borrowed(path), from, is_staging: false });
    }
}
