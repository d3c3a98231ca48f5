//! `amend`: widens the open contract, and for the operator changes the guard's rules too.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use safe_workflow_fs::WsPath;

use super::contract::{commands, patterns};
use super::run::RunState;
use super::{Run, Session, consent, freshness, no_contract, no_guard};
use crate::api::{
    Amend, Author, Contract, ContractReply, LIMITS, LogEvent, LoggedAmendment, Mode, Question, Role, Topic,
};
use crate::approvals::wording;
use crate::error::{Code, Error, Result};
use crate::gate::Place;
use crate::rules::{Class, NoFacts, Rules};
use crate::sandbox::Unserved;
use crate::settings::{Overrides, Settings, Source, WritableDir, idle, parse_list, resolved, with_tilde};
use crate::task::{Consent, Task};
use crate::text::shorten;

/// How many patterns that stay refused are named. They go into a model's context.
const NAMED: usize = 10;

pub fn amend(session: &Session<'_>, op: Amend) -> Result<ContractReply> {
    let mut flags = op.rules.unwrap_or_default();
    flags.allowed_paths = patterns(&[op.allowed_paths, flags.allowed_paths].concat());
    if !session.is_operator() {
        flags.allowed_paths = session.run().turns().in_tree(&flags.allowed_paths);
    }
    flags.readable_paths = patterns(&[op.readable_paths, flags.readable_paths].concat());
    flags.checks = commands(&[op.checks, flags.checks].concat())?;
    if flags == Overrides::default() {
        let hint = "Give allowedPaths, readablePaths or checks.";
        return Err(Error::new(Code::InvalidArgument, "there is nothing to amend", hint));
    }
    let changes_rules = lists_of(&flags) != flags;
    if changes_rules {
        session.require_operator("change the guard's own rules")?;
    }
    let before = session.run().state();
    require_served(session.run(), &before.settings, &flags.forbidden_paths)?;
    let idle = idle_note(
        session.run(),
        &before.settings,
        &[&flags.allowed_paths[..], &flags.ask_paths, &flags.scratch_paths].concat(),
        &[&flags.forbidden_paths[..], &flags.readable_paths, &flags.held_paths].concat(),
    )?;
    let mut notes = match session.is_operator() {
        true => check_effect(session.run(), &before, &flags, changes_rules)?,
        false => ask(session, &before, &flags, op.reason.as_deref())?,
    };
    notes.extend(idle);
    let state = commit(session, Some(&before.task), &flags, op.reason)?;
    let note = (!notes.is_empty()).then(|| notes.join(" "));
    Ok(ContractReply { contract: state.task.open().map(Contract::abridged), note })
}

/// The part that an agent can ask for too.
fn lists_of(flags: &Overrides) -> Overrides {
    let Overrides { allowed_paths, readable_paths, checks, .. } = flags.clone();
    Overrides { allowed_paths, readable_paths, checks, ..Overrides::default() }
}

/// For the operator.
pub(super) fn change_rules(session: &Session<'_>, flags: &Overrides) -> Result<()> {
    commit(session, None, flags, None).map(drop)
}

fn commit(
    session: &Session<'_>,
    shown: Option<&Task>,
    flags: &Overrides,
    reason: Option<String>,
) -> Result<Arc<RunState>> {
    let state = session.run().update(shown, |state| {
        apply(state, flags, session.actor())?;
        session.workspace().held().learn_commits(&state.operator);
        freshness::assess(session.run(), state, None);
        let (id, by) = (state.task.open().map(|contract| contract.id.clone()), session.actor().into());
        let rules = (lists_of(flags) != *flags).then(|| Box::new(flags.clone()));
        let Overrides { allowed_paths, readable_paths, checks, .. } = lists_of(flags);
        Ok(vec![LogEvent::ContractAmend(LoggedAmendment {
            id,
            by,
            reason,
            allowed_paths,
            readable_paths,
            checks,
            rules,
        })])
    })?;
    session.workspace().views().follow_rules(session.run()).map(|()| state)
}

/// Refuses new private entries that cannot be had.
pub(super) fn check_private(run: &Run, flags: &Overrides) -> Result<()> {
    let only = Overrides { private_dirs: flags.private_dirs.clone(), ..Overrides::default() };
    let entries = Settings::defaults(run.workspace().path()).amended(&only)?.private_dirs;
    run.workspace().views().check_private(run, &entries)
}

/// Refuses to open, or to close, what only the start of a run can.
fn check_writable(run: &Run, settings: &Settings, flags: &Overrides) -> Result<()> {
    let next = Rules::new(&Arc::new(settings.amended(flags)?), None)?;
    for WritableDir { path, taken_back, .. } in next.settings().writable_dirs.iter().skip(settings.writable_dirs.len())
    {
        let fault = match run.gate().explain_place(&Place::Outside(path.clone()), false) {
            _ if resolved(path) != *path => format!("it leads to {}, so name that", with_tilde(&resolved(path))),
            _ if path.starts_with(&settings.workspace) => "it is in the workspace, where --allow opens paths".into(),
            _ if path.metadata().is_ok_and(|it| !it.is_dir() && !it.is_file()) => "it is no file or directory".into(),
            _ if *taken_back && run.gate().outside(&run.gate().rules(), path).is_opened() => continue,
            _ if !taken_back && run.gate().outside(&next, path).is_opened() => continue,
            verdict => format!("it is {}", verdict.rule),
        };
        let message = format!("--writable cannot be amended for {}: {fault}", with_tilde(path));
        let hint = "What is closed or masked needs --readable too. For the rest, start the guard again with the flag.";
        return Err(Error::new(Code::InvalidArgument, message, hint));
    }
    Ok(())
}

/// What a running command reaches past the guard cannot be taken from it.
fn require_served(run: &Run, settings: &Settings, forbidden: &[String]) -> Result<()> {
    let listed = parse_list("forbiddenPaths", forbidden, &settings.workspace, Source::Contract)?;
    let mut tops = listed.iter().filter(|_| run.mode() == Some(Mode::Run)).filter_map(|it| it.pattern.top_outside());
    let Some((unserved, top)) = tops.find_map(|top| Some((Unserved::at(&top, settings)?, top))) else { return Ok(()) };
    let message = format!(
        "{} cannot be closed while the command runs: it is outside the workspace{}",
        top.display(),
        unserved.describe()
    );
    Err(Error::new(Code::InvalidArgument, message, "End the run, and start it again with this --forbid."))
}

/// Refuses new patterns that are slips, and names the others that match nothing.
pub(super) fn idle_note(
    run: &Run,
    settings: &Settings,
    allowed: &[String],
    forbidden: &[String],
) -> Result<Option<String>> {
    let forbidden: Vec<_> =
        forbidden.iter().filter(|it| !settings.forbidden_patterns().contains(it)).cloned().collect();
    let parse = |key, texts| parse_list(key, texts, &settings.workspace, Source::Contract);
    let (allowed, forbidden) = (parse("allowedPaths", allowed)?, parse("forbiddenPaths", &forbidden)?);
    let patterns = allowed.iter().map(|it| (it, false)).chain(forbidden.iter().map(|it| (it, true)));
    let idle = idle(patterns, run.workspace().root(), &WsPath::root(), settings.ignores_case)?;
    Ok((!idle.is_empty()).then(|| format!("Nothing matches {} so far.", shorten(&idle.join(", "), 400))))
}

/// Puts the agent's amendment to a person. Returns notes for the agent.
fn ask(session: &Session<'_>, before: &RunState, flags: &Overrides, reason: Option<&str>) -> Result<Vec<String>> {
    let (old, mut next) = (before.task.open().ok_or_else(no_contract)?, before.clone());
    apply(&mut next, flags, Role::Agent)?;
    let notes = still_refused(&Rules::new(&next.settings, next.task.scope().as_ref())?, &flags.allowed_paths);
    let opened = Some(&flags.readable_paths).filter(|paths| !paths.is_empty());
    // The summary names the wishes too, because the log and the report keep nothing else of the question.
    let wishes = [("read", &flags.readable_paths), ("change", &flags.allowed_paths), ("check", &flags.checks)];
    let wishes = wishes.iter().filter(|(_, list)| !list.is_empty());
    let wishes: Vec<_> = wishes.map(|(verb, list)| format!("{verb} {}", shorten(&list.join(", "), 80))).collect();
    let summary = format!("Amend the task \"{}\": {}", shorten(&old.title, 120), wishes.join("; "));
    let question = Question::new(Topic::Amend, "amend", &summary, "")
        .with_details(reason.map(|reason| format!("the agent's reason: {}", shorten(reason, 400))))
        .with_details(wording::scope_lines(Some(old), next.task.open().unwrap_or(old)))
        .with_details(opened.map(|paths| format!("forbidden files that the model may then read: {}", paths.join(", "))))
        .with_details(&notes);
    consent::obtain(session, Consent::Person("only a person can change a contract".into()), || question).map(|_| notes)
}

/// Refuses an amendment of the operator's that could have no effect. Returns notes for the operator.
fn check_effect(run: &Run, state: &RunState, flags: &Overrides, changes_rules: bool) -> Result<Vec<String>> {
    let is_stored = !changes_rules && flags.readable_paths.is_empty() && state.task.open().is_some();
    if run.mode().is_none() && !is_stored {
        let hint = "With no guard, only an open contract's --allow and --check can be amended. Give other rules to \
                    `safe-workflow run` or `safe-workflow mount`.";
        return Err(no_guard(run.workspace().path()).for_operator(hint));
    }
    let ends_private = flags.private_dirs.iter().any(|dir| dir.trim_start().starts_with('!'));
    if flags.max_store_size.is_some() || flags.store_dir.is_some() || !flags.pass_env.is_empty() || ends_private {
        let message = "--max-store-size, --store-dir, --env and --private '!DIR' are fixed when the guard starts";
        return Err(Error::new(Code::InvalidArgument, message, "Start the guard again with them."));
    }
    check_private(run, flags)?;
    check_writable(run, &state.settings, flags)?;
    let note = "The closed contract's other rules still hold. `safe-workflow close` lifts them.";
    Ok(Vec::from_iter(state.task.still_binds.then(|| note.into())))
}

/// The agent's amendment changes only the task. The operator's changes the settings too.
fn apply(state: &mut RunState, flags: &Overrides, by: Role) -> Result<()> {
    if by == Role::Operator {
        let checks = if state.task.open().is_some() { Vec::new() } else { flags.checks.clone() };
        state.operator = Arc::new(state.operator.amended(&Overrides { checks, ..flags.clone() })?);
    }
    if let Some(contract) = state.task.binding_mut() {
        contract.allow(&flags.allowed_paths);
        contract.unforbid(&flags.forbidden_paths);
        state.task.readable_paths.extend_from_slice(&flags.readable_paths);
    }
    if let Some(contract) = state.task.open_mut() {
        contract.add_checks(&flags.checks, if by == Role::Operator { Author::Operator } else { Author::AgentApproved });
        if contract.checks.len() > LIMITS.list_items {
            let message = format!("a contract can have {} checks", LIMITS.list_items);
            return Err(Error::new(Code::LimitExceeded, message, "Join some into one command."));
        }
        contract.updated_at = Timestamp::now();
        // The operator may amend while the agent's request waits, as one way of answering it.
        state.task.generation += u64::from(by != Role::Operator);
    }
    Ok(())
}

/// A sentence for each of the `allowed` patterns that `rules`, which include them, still refuse. A pattern is judged by
/// one path that it covers.
fn still_refused(rules: &Rules, allowed: &[String]) -> Vec<String> {
    let settings = rules.settings();
    let allowed = allowed.iter().filter(|pattern| !pattern.starts_with('!'));
    let (intricate, plain): (Vec<_>, Vec<_>) = allowed.partition(|pattern| pattern.contains(['{', '[', '\\']));
    let shortfall = |pattern: &String| {
        let example = pattern.replace("**", "*").replace(['*', '?'], "x");
        let path = WsPath::from_typed(Path::new(&example), &settings.workspace, &settings.workspace)?;
        let verdict = rules.judge(&path, pattern.ends_with('/'), &NoFacts);
        let extent = if example == *pattern { "" } else { "some or all of " };
        matches!(verdict.class, Class::Outside | Class::Closed).then(|| {
            let (pattern, rule) = (shorten(pattern, 200), rules.rule(verdict.basis));
            format!("Changes to {extent}{pattern} are still refused, by a rule that this cannot lift: {rule}.")
        })
    };
    let mut sentences: Vec<_> = plain.into_iter().filter_map(shortfall).take(NAMED).collect();
    let limit = settings.allowed_patterns();
    let may_fall_short = !intricate.is_empty() || !sentences.is_empty();
    if may_fall_short && !limit.is_empty() {
        sentences.push(format!("The operator's allowedPaths still hold: {}.", shorten(&limit.join(", "), 400)));
    }
    sentences
}
