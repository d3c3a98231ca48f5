//! `allow`: lifts refusals by the narrowest change to the rules, for the running guard and, if asked, for later ones.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::Path;

use safe_workflow_fs::Stat;

use super::workspace::place_of;
use super::{Run, Session, amend, no_guard};
use crate::api::{Allow, AllowReply, Denied, Lift, LogEvent, Opening, Permission, Role};
use crate::audit::{LogLine, LogReader, parse_line};
use crate::error::{Code, Error, Result};
use crate::gate::Place;
use crate::gate::refusals::RefusalCursor;
use crate::secrets;
use crate::settings::{GitAccess, Overrides, PackageAccess, Pattern, Personal, expand_tilde, with_tilde};
use crate::text::quoted;

/// With no guard, the refusals are sought in this much of the log's end.
const LOG_TAIL: u64 = 4 << 20;
/// How many of the refusals that are left a reply names.
const NAMED: usize = 3;

pub fn allow(session: &Session<'_>, op: Allow) -> Result<AllowReply> {
    session.require_operator("lift a refusal")?;
    let (run, workspace) = (session.run(), session.workspace().path());
    if run.mode().is_none() && !op.remember {
        return Err(no_guard(workspace).for_operator("Add --remember to allow it in later runs."));
    }
    let (refusals, mut lifts) = (refusals(session)?, Vec::from_iter(op.lift));
    if op.paths.is_empty() && lifts.is_empty() {
        let latest = latest(run, &refusals)
            .ok_or_else(|| nothing("nothing has been refused".into(), "Name the path to open."))?;
        lifts.push(latest.lift.clone().ok_or_else(|| cannot_lift(&latest.path.path, &latest.rule))?);
    }
    let mut missing = Vec::new();
    for place in op.paths.iter().map(|path| place_of(path, workspace)) {
        let place = place?;
        let top = absolute(&place, workspace);
        let found = match op.private {
            true => vec![Lift::of_private(Path::new(&with_tilde(&top)))],
            false => lifts_below(run, &refusals, &place),
        };
        let lift = found.is_empty().then(|| foreseen(run, &place)).transpose()?;
        missing.extend(lift.clone().filter(|_| stat(run, &place).is_none()));
        lifts.extend(found.into_iter().chain(lift));
    }
    let (mut flags, mut opened) = (Overrides::default(), Vec::new());
    for lift in &lifts {
        let remark = match lift.opening {
            _ if missing.contains(lift) => " (nothing is there yet)",
            Opening::Change | Opening::Unforbid if stat(run, &place_in(lift)).is_some_and(|it| it.is_dir()) => {
                " and all in it"
            }
            _ => "",
        };
        let words = format!("{lift}{remark}");
        if !opened.contains(&words) {
            opened.push(words);
            add(&mut flags, lift);
        }
    }
    amend::check_private(run, &flags)?;
    let mut remembered_in = None;
    if op.remember {
        let personal = Personal::of(workspace)?;
        personal.remember(&flags)?;
        remembered_in = Some(with_tilde(personal.remembered_in()));
    }
    // A contract that is open binds the next run too.
    if run.mode().is_some() || run.state().task.open().is_some() {
        amend::change_rules(session, &flags)?;
    }
    let left = left(run, &refusals, &lifts);
    let for_task = run.state().task.open().is_some() && lifts.iter().any(widens_a_contract);
    Ok(AllowReply { for_task, opened, flags: spelled(&flags), remembered_in, left, run: run.grants().named_run() })
}

/// A loader reads its stand-in at every start, and nothing fails. So that is not what the person has just seen.
fn latest<'a>(run: &Run, refusals: &'a [Denied]) -> Option<&'a Denied> {
    // With no guard, the flags of the run that refused are not known.
    let holds = |lift: &Lift| !is_for_a_stand_in(lift) && (run.mode().is_none() || is_needed(run, lift));
    let last = refusals.last()?;
    let other = || refusals.iter().rfind(|it| it.lift.as_ref().is_some_and(holds));
    last.lift.as_ref().is_some_and(is_for_a_stand_in).then(other).flatten().or(Some(last))
}

fn is_for_a_stand_in(lift: &Lift) -> bool {
    let shape = lift.path.to_path().and_then(|path| secrets::secret_file(path.name().as_encoded_bytes()));
    lift.opening == Opening::Read && !lift.is_outside && shape.is_some_and(secrets::has_stand_in)
}

fn widens_a_contract(lift: &Lift) -> bool {
    !lift.is_outside && matches!(lift.opening, Opening::Change | Opening::Unforbid)
}

/// What lifts the `refusals` at and below `place`.
fn lifts_below(run: &Run, refusals: &[Denied], place: &Place) -> Vec<Lift> {
    let top = &*absolute(place, run.workspace().path());
    let known = refusals.iter().filter_map(|refusal| refusal.lift.clone());
    let mut below = Vec::from_iter(known.filter(|it| absolute(&place_in(it), run.workspace().path()).starts_with(top)));
    // A search runs into secrets that the person never meant. So a closed file has to be named, or its closed directory.
    let opens_reading = |lift: &Lift| matches!(lift.opening, Opening::Read | Opening::Unforbid);
    let is_named = |lift: &Lift| absolute(&place_in(lift), run.workspace().path()) == top;
    if is_open_directory(run, place) {
        below.retain(|lift| is_named(lift) || !opens_reading(lift));
    }
    // A private entry would hide the changes that the others open.
    if below.iter().any(|lift| matches!(lift.opening, Opening::Change | Opening::Unforbid)) {
        below.retain(|lift| lift.opening != Opening::Private);
    }
    // The person may have seen only the refused read, so changing a closed file takes a second step.
    let unread = below.iter().filter(|lift| lift.opening == Opening::Read && is_needed(run, lift));
    let unread = Vec::from_iter(unread.map(|lift| lift.path.clone()));
    below.retain(|lift| lift.opening != Opening::Unforbid || !unread.contains(&lift.path));
    below
}

/// Whether an ordinary file in it can be read.
fn is_open_directory(run: &Run, place: &Place) -> bool {
    let inside = match place {
        Place::Inside(dir) => Place::Inside(dir.join("file")),
        Place::Outside(dir) => Place::Outside(dir.join("file")),
    };
    stat(run, place).is_some_and(|it| it.is_dir()) && run.gate().explain_place(&inside, false).read
}

/// A second bare `allow` does not go on to these by itself, since the person may never have meant them.
fn left(run: &Run, refusals: &[Denied], lifted: &[Lift]) -> Vec<Lift> {
    let mut seen = BTreeSet::from_iter(lifted.iter().map(Lift::to_string));
    let lifts = refusals.iter().rev().filter_map(|refusal| refusal.lift.clone());
    lifts.filter(|lift| seen.insert(lift.to_string()) && is_needed(run, lift)).take(NAMED).collect()
}

fn is_needed(run: &Run, lift: &Lift) -> bool {
    let verdict = run.gate().explain_place(&place_in(lift), false);
    if lift.opening == Opening::Read { !verdict.read } else { verdict.change == Permission::Refused }
}

fn stat(run: &Run, place: &Place) -> Option<Stat> {
    match place {
        Place::Inside(path) => run.workspace().root().stat(path).ok()?,
        Place::Outside(path) => Stat::at(rustix::fs::CWD, path.as_os_str()).ok(),
    }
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
fn foreseen(run: &Run, place: &Place) -> Result<Lift> {
    let (gate, rules, it) = (run.gate(), run.gate().rules(), run.gate().explain_place(place, false));
    let is_refused = !it.read || it.change == Permission::Refused;
    match place {
        // A private entry hides the person's file, and refuses nothing.
        Place::Outside(path) if (is_refused || path.exists()) && gate.outside(&rules, path).is_withheld() => {
            Ok(Lift::of_outside(&it.path.to_os_path()))
        }
        _ if !is_refused => Err(nothing(format!("no rule refuses {}", it.path), "`safe-workflow why` says more.")),
        Place::Inside(path) => {
            rules.lift(path, &it.rule, !it.read).ok_or_else(|| cannot_lift(&it.path.path, &it.rule.to_string()))
        }
        Place::Outside(path) => gate.outside(&rules, path).lift().ok_or_else(|| {
            let message = format!("`allow` cannot open {} for changes: it is {}", it.path, it.rule);
            nothing(message, "If you mean it, start the run with --writable DIR.")
        }),
    }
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
        Opening::Private => flags.private_dirs.push(lift.path.path.clone()),
        Opening::Change | Opening::Unforbid if lift.is_outside => {
            flags.readable_paths.extend(Some(pattern).filter(|_| lift.opening == Opening::Unforbid));
            flags.writable_dirs.push(lift.path.path.clone());
        }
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
    let lists = [
        ("readable", &flags.readable_paths),
        ("forbid", &flags.forbidden_paths),
        ("allow", &flags.allowed_paths),
        ("writable", &flags.writable_dirs),
        ("private", &flags.private_dirs),
    ];
    let patterns =
        lists.into_iter().flat_map(|(flag, list)| list.iter().map(move |it| format!("--{flag} {}", quoted(it))));
    patterns
        .chain(flags.git.map(|_| "--git commit".into()))
        .chain(flags.packages.map(|_| "--packages install".into()))
        .collect()
}
