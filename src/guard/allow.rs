//! `allow`: lifts refusals by the narrowest change to the rules, for the running guard and, if asked, for later ones.

use std::ops::ControlFlow;
use std::path::Path;

use super::workspace::place_of;
use super::{Run, Session, amend, no_guard};
use crate::api::{Allow, AllowReply, Denied, Lift, LogEvent, Opening, Permission, Role};
use crate::audit::{LogLine, LogReader, parse_line};
use crate::error::{Code, Error, Result};
use crate::gate::Place;
use crate::gate::refusals::RefusalCursor;
use crate::settings::{GitAccess, Overrides, PackageAccess, Pattern, Personal, expand_tilde, with_tilde};
use crate::text::quoted;

/// With no guard, the refusals are sought in this much of the log's end.
const LOG_TAIL: u64 = 4 << 20;

pub fn allow(session: &Session<'_>, op: Allow) -> Result<AllowReply> {
    session.require_operator("lift a refusal")?;
    let (run, workspace) = (session.run(), session.workspace().path());
    if run.mode().is_none() && !op.remember {
        return Err(no_guard(workspace).for_operator("Add --remember to allow it in later runs."));
    }
    let (refusals, mut lifts) = (refusals(session)?, Vec::from_iter(op.lift));
    if op.paths.is_empty() && lifts.is_empty() {
        let latest =
            refusals.last().ok_or_else(|| nothing("nothing has been refused".into(), "Name the path to open."))?;
        lifts.push(latest.lift.clone().ok_or_else(|| cannot_lift(&latest.path.path, &latest.rule))?);
    }
    for place in op.paths.iter().map(|path| place_of(path, workspace)) {
        let place = place?;
        let top = absolute(&place, workspace);
        let known = refusals.iter().filter_map(|refusal| refusal.lift.clone());
        let mut below: Vec<_> = known.filter(|lift| absolute(&place_in(lift), workspace).starts_with(&top)).collect();
        // The person may have seen only the refused read, so changing a closed file takes a second step.
        let is_closed =
            |lift: &&Lift| lift.opening == Opening::Read && !run.gate().explain_place(&place_in(lift), false).read;
        let unread: Vec<_> = below.iter().filter(is_closed).map(|lift| lift.path.clone()).collect();
        below.retain(|lift| lift.opening != Opening::Unforbid || !unread.contains(&lift.path));
        lifts.extend(if below.is_empty() { vec![foreseen(session, &place)?] } else { below });
    }
    let (mut flags, mut opened) = (Overrides::default(), Vec::new());
    for lift in &lifts {
        if !opened.contains(&lift.to_string()) {
            opened.push(lift.to_string());
            add(&mut flags, lift);
        }
    }
    let mut remembered_in = None;
    if op.remember {
        let personal = Personal::of(workspace)?;
        personal.remember(&flags)?;
        remembered_in = Some(with_tilde(personal.remembered_in()));
    }
    run.mode().map(|_| amend::change_rules(session, &flags)).transpose()?;
    Ok(AllowReply { opened, flags: spelled(&flags), remembered_in, run: run.grants().named_run() })
}

/// Of runs side by side, `op` is for the one with the most: the latest to be refused at its paths, else one whose rules
/// would refuse them.
pub fn concern(run: &Run, op: &Allow) -> (Option<jiff::Timestamp>, bool) {
    let workspace = run.workspace().path();
    let named = op.paths.iter().filter_map(|path| place_of(path, workspace).ok());
    let places: Vec<_> = named.chain(op.lift.iter().map(place_in)).collect();
    let is_named = |lift: &Lift| {
        places.iter().any(|top| absolute(&place_in(lift), workspace).starts_with(absolute(top, workspace)))
    };
    let (refusals, _) = run.reporter().refusals().since(RefusalCursor::default(), usize::MAX, Role::Operator);
    let latest = refusals.iter().rfind(|it| places.is_empty() || it.lift.as_ref().is_some_and(is_named));
    let mut verdicts = places.iter().map(|place| run.gate().explain_place(place, false));
    (latest.map(|it| it.at), verdicts.any(|it| !it.read || it.change == Permission::Refused))
}

/// Those of the running guard, or else of the latest run. Oldest first.
fn refusals(session: &Session<'_>) -> Result<Vec<Denied>> {
    if session.run().mode().is_some() {
        let (refusals, _) =
            session.run().reporter().refusals().since(RefusalCursor::default(), usize::MAX, Role::Operator);
        return Ok(refusals.into_iter().map(Denied::from).collect());
    }
    let (mut log, mut found) = (LogReader::in_store(session.workspace().store().path()), Vec::new());
    log.skip_to_last(LOG_TAIL)?;
    log.read(|line| {
        match parse_line::<LogLine>(line).and_then(|line| line.event()) {
            Some(LogEvent::GuardStart { .. }) => found.clear(),
            // A request that was refused has no path, and a count comes later than its refusals did.
            Some(LogEvent::Denied(it)) if it.latest.path.path != "." && it.count.is_none() => found.push(it.latest),
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    Ok(found)
}

/// For a path that nothing has tried yet.
fn foreseen(session: &Session<'_>, place: &Place) -> Result<Lift> {
    let gate = session.run().gate();
    let it = gate.explain_place(place, false);
    let lift = match place {
        Place::Outside(_) if it.operator_hint.is_some() => Some(Lift::of_outside(&it.path.to_os_path())),
        Place::Inside(path) if !it.read || it.change == Permission::Refused => {
            gate.rules().lift(path, &it.rule, !it.read)
        }
        Place::Outside(_) => {
            return Err(nothing(format!("{} can be read already", it.path), "To change it, pass --writable."));
        }
        Place::Inside(_) => {
            return Err(nothing(format!("no rule refuses {}", it.path), "`safe-workflow why` says more."));
        }
    };
    lift.ok_or_else(|| cannot_lift(&it.path.path, &it.rule.to_string()))
}

fn nothing(message: String, hint: &str) -> Error {
    Error::new(Code::InvalidArgument, message, hint)
}

fn cannot_lift(path: &str, rule: &str) -> Error {
    nothing(
        format!("the refusal of {path} cannot be lifted: {rule}"),
        "`safe-workflow why PATH` says what would let it through.",
    )
}

fn place_in(lift: &Lift) -> Place {
    match lift.path.to_path().filter(|_| !lift.is_outside) {
        Some(path) => Place::Inside(path),
        None => Place::Outside(expand_tilde(&lift.path.to_os_path())),
    }
}

fn absolute(place: &Place, workspace: &Path) -> std::path::PathBuf {
    match place {
        Place::Inside(path) => workspace.join(path.as_path()),
        Place::Outside(path) => path.clone(),
    }
}

fn add(flags: &mut Overrides, lift: &Lift) {
    let pattern = match place_in(lift) {
        Place::Inside(path) => Pattern::spell(&path),
        Place::Outside(_) => Pattern::escape(&lift.path.path),
    };
    match lift.opening {
        Opening::Read => flags.readable_paths.push(pattern),
        Opening::Change => flags.allowed_paths.push(pattern),
        Opening::Unforbid => {
            flags.forbidden_paths.push(format!("!{pattern}"));
            flags.allowed_paths.push(pattern);
        }
        Opening::Git => flags.git = Some(GitAccess::Commit),
        Opening::Packages => flags.packages = Some(PackageAccess::Install),
    }
}

fn spelled(flags: &Overrides) -> Vec<String> {
    let lists =
        [("readable", &flags.readable_paths), ("forbid", &flags.forbidden_paths), ("allow", &flags.allowed_paths)];
    let patterns =
        lists.into_iter().flat_map(|(flag, list)| list.iter().map(move |it| format!("--{flag} {}", quoted(it))));
    patterns
        .chain(flags.git.map(|_| "--git commit".into()))
        .chain(flags.packages.map(|_| "--packages install".into()))
        .collect()
}
