//! `verify`: the guard starts the command and sees its result, so evidence is never the agent's word.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Caches;

use super::consent::obtain;
use super::freshness::{self, Look};
use super::run::RunState;
use super::{Session, no_contract, no_guard};
use crate::api::{Author, ContractId, LogEvent, Question, Role, Topic, Verification, Verify, VerifyReply};
use crate::approvals::wording;
use crate::checks::{CheckEnd, KEPT_CHARACTERS, RunningCheck};
use crate::error::{Code, Error, Result};
use crate::gate::refusals::{self, RefusalCursor};
use crate::sandbox::{self, Check, User};
use crate::secrets;
use crate::settings::Pattern;
use crate::task::Consent;
use crate::text::{counted, shorten};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 86_400_000;
/// The most that the result for several checks holds of each output, beside the one that it gives in full.
const OTHER_OUTPUT: usize = 2_000;

pub fn verify(session: &Session<'_>, op: Verify) -> Result<VerifyReply> {
    let run = session.run();
    run.start().ok_or_else(|| no_guard(session.workspace().path()))?;
    let limit = time_limit(op.timeout_ms)?;
    let before = run.state();
    let contract_id = &before.task.open().ok_or_else(no_contract)?.id;
    let given = op.command.as_deref().map(str::trim).filter(|command| !command.is_empty());
    let checks = || before.task.checks(&before.settings).into_iter().map(|(command, _)| command).collect();
    let commands: Vec<String> = given.map_or_else(checks, |command| vec![command.to_owned()]);
    let confined = sandbox::available().is_ok();
    if !session.is_operator() {
        admit_commands(session, &before, &commands, confined)?;
    }

    let (sandbox, cwd) = (sandbox_for(session, confined)?, directory(session));
    let check =
        |command: &String| Check { command: command.clone(), cwd: cwd.clone(), sandbox: sandbox.clone(), confined };
    let run_one = |command| run_check(session, contract_id, &check(command), limit);
    let mut verifications = commands.iter().map(run_one).collect::<Result<Vec<_>>>()?;
    // A later check may have changed what an earlier one ran on.
    for stored in run.state().task.open().iter().flat_map(|contract| &contract.verifications) {
        verifications.iter_mut().filter(|each| each.at == stored.at).for_each(|each| each.clone_from(stored));
    }
    let verification = verifications.iter().find(|each| !each.passed).or(verifications.last()).cloned();
    let verification = verification.ok_or_else(|| {
        Error::new(Code::InvalidArgument, "command is required, since there are no checks", "Give the command to run.")
    })?;
    verifications.retain(|_| given.is_none());
    let share = OTHER_OUTPUT.min(KEPT_CHARACTERS / commands.len());
    verifications.iter_mut().for_each(|each| each.keep_output(share));
    Ok(VerifyReply { verification, verifications })
}

pub(super) fn time_limit(timeout_ms: Option<u64>) -> Result<Duration> {
    let timeout_ms = timeout_ms.filter(|ms| *ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
    if timeout_ms > MAX_TIMEOUT_MS {
        let hint = format!("Use at most {MAX_TIMEOUT_MS}.");
        return Err(Error::new(Code::LimitExceeded, "timeoutMs is more than a day", hint));
    }
    Ok(Duration::from_millis(timeout_ms))
}

/// The one in which the sender's checks run.
pub(super) fn sandbox_for(session: &Session<'_>, confined: bool) -> Result<sandbox::Sandbox> {
    let (run, workspace) = (session.run(), session.workspace());
    let start = run.start().ok_or_else(|| no_guard(workspace.path()))?;
    let socket = start.socket.clone();
    let user = User { uid: session.peer().uid, gid: session.peer().gid };
    confined.then(|| workspace.views().mount(run, user)).transpose()?;
    let openings = sandbox::Openings::new(&run.state().settings, workspace.store().path(), &socket, &start.env, &[]);
    let (own_dirs, env, binds, past) = Default::default();
    Ok(sandbox::Sandbox { workspace: workspace.path().into(), socket, user, openings, own_dirs, env, binds, past })
}

/// Runs `check` as a part of the sender's run.
pub(super) fn follow(
    session: &Session<'_>,
    running: &Arc<RunningCheck>,
    check: &Check,
    deadline: Instant,
) -> Result<(CheckEnd, String)> {
    let (run, roster, helper) = (session.run(), session.workspace().runs().roster(), Cell::new(0));
    let env = run.start().map_or(&[][..], |start| &start.env);
    let spawn = || check.spawn(env, &|pid| (helper.set(pid), roster.enter(pid, run.key())).1);
    let followed = run.reporter().checks().run(running, spawn, deadline, &session.audience());
    roster.strike(|pid, _| pid == helper.get());
    followed
}

pub(super) fn directory(session: &Session<'_>) -> PathBuf {
    session.workspace().path().join(session.run().turns().tree().as_path()).components().collect()
}

/// One question covers all the commands that need one.
pub(super) fn admit_commands(
    session: &Session<'_>,
    before: &RunState,
    commands: &[String],
    confined: bool,
) -> Result<()> {
    let run = session.run();
    let grants = run.grants();
    let needs =
        commands.iter().map(|command| (command.clone(), before.task.need_to_verify(command, &before.settings, grants)));
    let (gated, mut needs): (Vec<_>, Vec<_>) = needs.filter(|(_, need)| *need != Consent::Nothing).unzip();
    let question = || {
        let how = if confined { "verify" } else { "verify, unconfined" };
        let (summary, details) = match gated.as_slice() {
            [only] => (format!("Run ({how}): {}", shorten(only, 120)), wording::command_lines(only)),
            all => (
                format!("Run ({how}) {}", counted(all.len(), "check")),
                all.iter().map(|command| format!("  $ {command}")).collect(),
            ),
        };
        let warning =
            (!confined).then_some("This machine cannot confine it: it can change files outside the workspace.");
        let command = Some(gated.join("\n"));
        let question = Question::new(Topic::Verify, "verify", &summary, "").with_details(details).with_details(warning);
        Question { task_pattern: command.clone(), command, commands: gated.clone(), ..question }
    };
    if !obtain(session, needs.pop().unwrap_or(Consent::Nothing), question)? {
        return Ok(());
    }
    // A check that a person approved for the task is approved after a restart too.
    let remember = |state: &mut RunState| {
        if let Some(contract) = state.task.open_mut() {
            let is_approved = |command: &String| contract.checks.contains(command) && grants.has_command(command);
            contract.add_checks(&Vec::from_iter(gated.into_iter().filter(is_approved)), Author::AgentApproved);
        }
        Ok(Vec::new())
    };
    run.update(Some(&before.task), remember).map(drop)
}

fn run_check(session: &Session<'_>, contract_id: &ContractId, check: &Check, limit: Duration) -> Result<Verification> {
    let (run, events) = (session.run(), session.workspace().events());
    let closed =
        || Error::new(Code::NoContract, "the contract was closed meanwhile", "Begin another with the action start.");
    run.state().task.open().filter(|contract| contract.id == *contract_id).ok_or_else(closed)?;
    // What was stored to a mapping before now must not count as a change while the check runs.
    session.workspace().flush_mappings();
    let watched = |running: &_| observe(session, running, check, limit);
    let (result, before, after) = run.reporter().checks().watch(&check.command, session.call_id(), watched)?;
    events.log(LogEvent::Verification { result: result.clone(), by: session.actor().into() });
    run.update(None, |state| {
        let contract = state.task.open_mut().filter(|contract| contract.id == *contract_id).ok_or_else(closed)?;
        contract.note_verification(result.clone());
        if result.fingerprint.is_some() {
            before.keep(run, contract);
        }
        freshness::assess(run, state, Some(after));
        Ok(Vec::new())
    })?;
    events.note_activity();
    Ok(result)
}

/// Runs the check between two looks at the workspace, and says what came of it.
fn observe(
    session: &Session<'_>,
    running: &Arc<RunningCheck>,
    check: &Check,
    limit: Duration,
) -> Result<(Verification, Look, Look)> {
    let (run, events, command) = (session.run(), session.workspace().events(), check.command.clone());
    events.note_activity();
    // The check must see the files as they are, and not as the kernel remembers them from before an outside edit.
    let catch_up = || session.workspace().caches().map(Caches::refresh);
    catch_up();
    running.forget_outside_changes();
    let before = Look::take(run)?;
    catch_up();
    let (started, refused) = (Instant::now(), run.reporter().refusals().cursor());
    let (end, output) = follow(session, running, check, started + limit)?;
    if end == CheckEnd::Cancelled {
        events.log(LogEvent::VerificationCancelled { command, by: session.actor().into() });
        let message = "the verification was cancelled: its caller or the guard went away";
        return Err(Error::new(Code::Cancelled, message, "Run it again."));
    }
    let mut verification = Verification {
        command,
        exit_code: if let CheckEnd::Exited(code) = end { Some(code) } else { None },
        output: secrets::without_variables(&output),
        passed: end == CheckEnd::Exited(0),
        at: Timestamp::now(),
        duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
        timed_out: end == CheckEnd::TimedOut,
        unconfined: !check.confined,
        ..Verification::default()
    };
    catch_up();
    let after = Look::take(run)?;
    let own_write = before.judge(&after, &running.take_changes(), run, &mut verification);
    verification.hint = advice(session, &verification, own_write, refused);
    verification.keep_output(KEPT_CHARACTERS);
    Ok((verification, before, after))
}

fn advice(
    session: &Session<'_>,
    result: &Verification,
    own_write: Option<WsPath>,
    refused: RefusalCursor,
) -> Option<String> {
    let run = session.run();
    let (refusals, omitted) = run.reporter().refusals().since(refused, 10, Role::Agent);
    // A harness adds refusals to the result of its call, which has these already.
    if session.call_id().is_some() {
        run.reporter().refusals().mark_told(refused);
    }
    let rerun = || match &own_write {
        Some(path) => format!(
            "This run is no evidence, because it changed a recorded file. If {} is only output, a person can add it to \
             scratchPaths; otherwise run it again now that the change is made.",
            crate::text::line(&Pattern::spell(path))
        ),
        None => "This run is no evidence. Run it again while nothing else changes the files.".into(),
    };
    let advice = [
        result.timed_out.then(|| "It was stopped at its time limit. Raise timeoutMs if it needs longer.".into()),
        (result.passed && !result.fresh).then(rerun),
        refusals::explain(&refusals, omitted),
    ];
    advice.into_iter().flatten().reduce(|all, next| format!("{all}\n{next}"))
}
