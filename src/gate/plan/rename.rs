//! Plans a rename. A directory's rename moves all that it holds, so all of that is judged at both ends.

use std::borrow::Cow;

use safe_workflow_fs::{Errno, Kind, WsPath};
use safe_workflow_fuse::Subject;

use super::{Effect, OwnedIntent, Plan};
use crate::gate::judge::{Arrival, Treatment};
use crate::gate::rejection::{Judged, Rejection};
use crate::rules::git;

/// One file or tree on its way. An exchange is two of these.
struct Move<'a> {
    from: &'a WsPath,
    to: &'a WsPath,
    file: &'a Subject<'a>,
    old: Treatment,
    new: Treatment,
    /// Each directory before its content.
    contents: Vec<Carried>,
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
    pub(super) fn rename(
        &mut self,
        from: &'a WsPath,
        to: &'a WsPath,
        file: &'a Subject<'a>,
        other: Option<&'a Subject<'a>>,
    ) -> Judged<()> {
        let old = self.judge.existing(from, &file.stat)?;
        let replaced = other.map(|other| Ok((other, self.judge.existing(to, &other.stat)?))).transpose()?;
        let may_stage =
            old == Treatment::Recorded && replaced.is_none_or(|(_, treatment)| treatment == Treatment::Staging);
        let mut moving =
            self.judge_move(from, to, file, old, if may_stage { Arrival::Moved } else { Arrival::Final })?;
        let is_followed = moving.stays_recorded();
        self.judge_contents(&mut moving, is_followed)?;

        if let Some((other, treatment)) = replaced {
            self.note_removal(to, other, treatment);
            self.note_effect(Cow::Borrowed(to), treatment);
        }
        self.note_moves(vec![moving], is_followed.then_some(OwnedIntent::Rename { from, to, exchange: false }));
        Ok(())
    }

    pub(super) fn exchange(
        &mut self,
        a: (&'a WsPath, &'a Subject<'a>),
        b: (&'a WsPath, &'a Subject<'a>),
    ) -> Judged<()> {
        let mut moves = Vec::new();
        for ((from, file), (to, _)) in [(a, b), (b, a)] {
            let old = self.judge.existing(from, &file.stat)?;
            // A save by exchange leaves the old version under the staging file's name.
            let new = self.gate.staging.holds(to).then_some(Treatment::Staging).filter(|_| old == Treatment::Recorded);
            moves.push(match new.filter(|_| file.stat.kind == Kind::File) {
                Some(new) => Move { from, to, file, old, new, contents: Vec::new() },
                None => self.judge_move(from, to, file, old, Arrival::Final)?,
            });
        }
        let is_followed = moves.iter().all(Move::stays_recorded);
        for moving in &mut moves {
            self.judge_contents(moving, is_followed)?;
        }
        self.note_moves(moves, is_followed.then_some(OwnedIntent::Rename { from: a.0, to: b.0, exchange: true }));
        Ok(())
    }

    fn judge_move(
        &mut self,
        from: &'a WsPath,
        to: &'a WsPath,
        file: &'a Subject<'a>,
        old: Treatment,
        arrival: Arrival,
    ) -> Judged<Move<'a>> {
        let new = self.judge.arriving(to, file.stat.kind, arrival, self.judge.facts())?;
        self.judge.keep_staging_in_bounds(from, old, new)?;
        Ok(Move { from, to, file, old, new, contents: Vec::new() })
    }

    /// Judges all that a directory holds. If history follows the rename, it needs only what enters or leaves it.
    fn judge_contents(&mut self, moving: &mut Move<'a>, is_followed: bool) -> Judged<()> {
        if !moving.file.stat.is_dir() {
            return Ok(());
        }
        // What a file of git's means depends on where it lies.
        if [moving.from, moving.to].iter().any(|end| self.rules.is_gits(end) && !self.rules.exemptions(end).change) {
            return Err(self.judge.refuse(moving.from, git::CLOSED));
        }
        let survey = &self.gate.survey;
        let afterwards = self.judge.facts().after_rename(moving.from, moving.to);
        let mut judge = |from: &WsPath, kind| {
            let is_dir = kind == Kind::Directory;
            let Some(to) = from.rebase(moving.from, moving.to) else { return Ok(()) };
            let was_recorded = self.judge.leaving(moving.from, from, is_dir, || survey.stat(from))?.is_recorded();
            let is_recorded = self.judge.carried(moving.to, &to, kind, afterwards)?.is_recorded();
            // A held file may come along only if the directory plays no part in why it is held. On this errno `mv` copies.
            let hold =
                |path, dir: &WsPath| self.gate.hold(self.rules, path).map(|hold| hold.anchor > dir.as_bytes().len());
            if !is_dir
                && !matches!((hold(from, moving.from), hold(&to, moving.to)), (None, None) | (Some(true), Some(true)))
            {
                return Err(Rejection::Failed(Errno::XDEV));
            }
            if was_recorded != is_recorded || (was_recorded && !is_followed) {
                moving.contents.push(Carried { from: from.clone(), to, was_recorded, is_recorded });
            }
            Ok(())
        };
        let mut judged = Ok(());
        let walked = survey.root().walk(moving.from, |path, entry| {
            if judged.is_ok() {
                judged = judge(path, entry.kind);
            }
            judged.is_ok()
        });
        judged.and(walked.map_err(Rejection::Failed))
    }

    /// What leaves history goes before the rename, under its old path. What enters comes after, under its new one.
    fn note_moves(&mut self, moves: Vec<Move<'a>>, rename: Option<OwnedIntent<'a>>) {
        let is_followed = rename.is_some();
        let mut arrivals = Vec::new();
        for Move { from, to, file, old, new, contents } in moves {
            if new.is_recorded() && !is_followed {
                arrivals.push(OwnedIntent::Create(Cow::Borrowed(to)));
            }
            let mut departures = Vec::new();
            for carried in contents {
                if self.effect.is_none() {
                    let path = if carried.was_recorded { &carried.from } else { &carried.to };
                    self.note_effect(Cow::Owned(path.clone()), Treatment::Recorded);
                }
                departures.extend(carried.was_recorded.then_some(carried.from));
                arrivals.extend(carried.is_recorded.then_some(OwnedIntent::Create(Cow::Owned(carried.to))));
            }
            let removal = |path| OwnedIntent::Remove { path: Cow::Owned(path), lives_on: true, alias: None };
            self.steps.extend(departures.into_iter().rev().map(removal));

            let alias = if is_followed { None } else { self.recorded_alias(from, file) };
            match alias {
                _ if is_followed => {}
                _ if old.is_recorded() => {
                    self.steps.push(OwnedIntent::Remove { path: Cow::Borrowed(from), lives_on: true, alias })
                }
                Some(alias) => self.note_ctime_change(alias, file),
                None => {}
            }
            self.note_effect_of_move(from, to, old, new);
        }
        self.steps.extend(rename.into_iter().chain(arrivals));
    }

    /// A staged save is one change, to the file that is saved.
    fn note_effect_of_move(&mut self, from: &'a WsPath, to: &'a WsPath, old: Treatment, new: Treatment) {
        let (path, from) = match (old, new) {
            (Treatment::Recorded, Treatment::Recorded) => (to, Some(from)),
            (_, Treatment::Recorded) => (to, None),
            (Treatment::Recorded, _) => (from, None),
            _ => return,
        };
        self.effect = Some(Effect { path: Cow::Borrowed(path), from, is_staging: false });
    }
}
