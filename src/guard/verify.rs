//! `verify`: the guard starts the command and sees its result, so evidence is never the agent's word.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use safe_workflow_fs::WsPath;

use super::consent::obtain;
use super::run::RunState;
use super::{Run, Session, no_contract, no_guard};
use crate::api::{Author, ContractId, LIMITS, LogEvent, Question, Role, Topic, Verification, Verify, VerifyReply};
use crate::approvals::wording;
use crate::checks::{CheckEnd, CheckId, KEPT_CHARACTERS, RunningCheck, Staleness};
use crate::error::{Code, Error, Result};
use crate::gate::refusals::{self, RefusalCursor};
use crate::sandbox::{self, Check, User};
use crate::settings::Pattern;
use crate::task::Consent;
use crate::task::evidence::{self, Assessment, Freshness};
use crate::text::{counted, shorten};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 86_400_000;
/// The most that the result for several checks holds of each output, beside the one that it gives in full.
const OTHER_OUTPUT: usize = 2_000;

pub fn verify(session: &Session<'_>, op: Verify) -> Result<VerifyReply> {
    let (run, workspace) = (session.run(), session.workspace());
    let socket = &run.start().ok_or_else(|| no_guard(workspace.path()))?.socket;
    let timeout_ms = op.timeout_ms.filter(|ms| *ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
    if timeout_ms > MAX_TIMEOUT_MS {
        let hint = format!("Use at most {MAX_TIMEOUT_MS}.");
        return Err(Error::new(Code::LimitExceeded, "timeoutMs is more than a day", hint));
    }
    let before = run.state();
    let contract_id = &before.task.open().ok_or_else(no_contract)?.id;
    let given = op.command.as_deref().map(str::trim).filter(|command| !command.is_empty());
    let checks = || before.task.checks(&before.settings).into_iter().map(|(command, _)| command).collect();
    let commands: Vec<String> = given.map_or_else(checks, |command| vec![command.to_owned()]);
    let confined = sandbox::available().is_ok();
    if !session.is_operator() {
        admit_commands(session, &before, &commands, confined)?;
    }

    let sandbox = sandbox::Sandbox {
        workspace: workspace.path().into(),
        socket: socket.clone(),
        user: User { uid: session.peer().uid, gid: session.peer().gid },
        openings: sandbox::Openings::new(&run.state().settings, workspace.store().path()),
        binds: Vec::new(),
    };
    let check = |command: &String| Check { command: command.clone(), sandbox: sandbox.clone(), confined };
    let run_one = |command| run_check(session, contract_id, &check(command), Duration::from_millis(timeout_ms));
    let mut verifications = commands.iter().map(run_one).collect::<Result<Vec<_>>>()?;
    let verification = verifications.iter().find(|each| !each.passed).or(verifications.last()).cloned();
    let verification = verification.ok_or_else(|| {
        Error::new(Code::InvalidArgument, "command is required, since there are no checks", "Give the command to run.")
    })?;
    verifications.retain(|_| given.is_none());
    let share = OTHER_OUTPUT.min(KEPT_CHARACTERS / commands.len());
    verifications.iter_mut().for_each(|each| each.keep_output(share));
    Ok(VerifyReply { verification, verifications })
}

/// One question covers all the commands that need one.
fn admit_commands(session: &Session<'_>, before: &RunState, commands: &[String], confined: bool) -> Result<()> {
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
    let (run, workspace) = (session.run(), session.workspace());
    let closed =
        || Error::new(Code::NoContract, "the contract was closed meanwhile", "Begin another with the action start.");
    run.state().task.open().filter(|contract| contract.id == *contract_id).ok_or_else(closed)?;
    workspace.flush_mappings();
    let dependencies = run.reporter().checks().dependencies();
    let id = dependencies.begin(&check.command).ok_or_else(|| {
        let message = format!("{} verifications are running, which is the limit", LIMITS.verifications);
        Error::new(Code::LimitExceeded, message, "Wait for one to end.")
    })?;
    let stored = observe(session, id, check, limit).and_then(|result| {
        workspace.events().log(LogEvent::Verification { result: result.clone(), by: session.actor().into() });
        let state = run.update(None, |state| {
            let contract = state.task.open_mut().filter(|contract| contract.id == *contract_id).ok_or_else(closed)?;
            contract.note_verification(result.clone());
            Ok(Vec::new())
        })?;
        Ok((result, state))
    });
    dependencies.end(id, stored.as_ref().ok().and_then(|(_, state)| state.task.open()));
    stored.map(|(result, _)| result)
}

/// Runs the check, and says what came of it.
fn observe(session: &Session<'_>, id: CheckId, check: &Check, limit: Duration) -> Result<Verification> {
    let (run, workspace) = (session.run(), session.workspace());
    let (checks, command) = (run.reporter().checks(), check.command.clone());
    let note_staging = || staging_reason(run).inspect(|reason| checks.dependencies().make_stale(Some(id), reason));
    note_staging();
    let (started, refused) = (Instant::now(), run.reporter().refusals().cursor());
    let running = RunningCheck::new(id, &command, session.call_id())?;
    workspace.events().note_activity();
    let (end, output) = checks.run(&running, || check.spawn(), started + limit, &session.audience())?;
    if end == CheckEnd::Cancelled {
        workspace.events().log(LogEvent::VerificationCancelled { command, by: session.actor().into() });
        let message = "the verification was cancelled: its caller or the guard went away";
        return Err(Error::new(Code::Cancelled, message, "Run it again."));
    }
    note_staging();
    compare_with_disk(run, Some(id));
    let stale = checks.dependencies().staleness(id);
    let mut verification = Verification {
        command,
        exit_code: if let CheckEnd::Exited(code) = end { Some(code) } else { None },
        output,
        passed: end == CheckEnd::Exited(0),
        at: Timestamp::now(),
        duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
        timed_out: end == CheckEnd::TimedOut,
        output_truncated: false,
        fresh: stale.is_none(),
        hint: advice(session, end, stale.as_ref(), refused),
        stale: stale.map(|stale| stale.to_string()),
        unconfined: !check.confined,
    };
    verification.keep_output(KEPT_CHARACTERS);
    Ok(verification)
}

/// The state of each check on the files as they are now, and whether the task could close.
pub(super) fn assess(run: &Run, state: &RunState) -> Assessment {
    let Some(contract) = state.task.open() else { return evidence::assess_closed(&state.task, &state.settings) };
    compare_with_disk(run, None);
    let (dependencies, staging) = (run.reporter().checks().dependencies(), staging_reason(run));
    let freshness = Freshness {
        is_running: &|command| dependencies.is_running(command),
        staleness: &|pass| dependencies.staleness_of_latest(&pass.command).or_else(|| staging.clone()),
    };
    evidence::assess(contract, state.task.checks(&state.settings), &freshness)
}

/// A staging file is outside the allowed paths and can hold anything, so no check that may have seen one is evidence.
fn staging_reason(run: &Run) -> Option<String> {
    run.gate().live_staging().first().map(|path| format!("the staging file {path} has been neither saved nor deleted"))
}

fn compare_with_disk(run: &Run, only: Option<CheckId>) {
    run.workspace().flush_mappings();
    // The guard's own log, which a check may read, changes with every line.
    let state_dir = Some(run.workspace().store().state_dir_name().as_ref());
    let counts = |path: &WsPath| !run.gate().is_scratch(path, false) && path.components().next() != state_dir;
    run.reporter().checks().dependencies().compare_with_disk(only, run.workspace().root(), counts);
}

fn advice(session: &Session<'_>, end: CheckEnd, stale: Option<&Staleness>, refused: RefusalCursor) -> Option<String> {
    let run = session.run();
    let (refusals, omitted) = run.reporter().refusals().since(refused, 10, Role::Agent);
    // A harness adds refusals to the result of its call, which has these already.
    if session.call_id().is_some() {
        run.reporter().refusals().mark_told(refused);
    }
    let rerun = |stale: &Staleness| match stale {
        Staleness::OwnWrite(path) => format!(
            "This run is no evidence, because it changed a recorded file. If {} is only output, a person can add it to \
             scratchPaths; otherwise run it again now that the change is made.",
            crate::text::line(&Pattern::spell(path))
        ),
        _ => "This run is no evidence. Run it again while nothing else changes the files.".into(),
    };
    let advice = [
        (end == CheckEnd::TimedOut)
            .then(|| "It was stopped at its time limit. Raise timeoutMs if it needs longer.".into()),
        stale.filter(|_| end == CheckEnd::Exited(0)).map(rerun),
        refusals::explain(&refusals, omitted),
    ];
    advice.into_iter().flatten().reduce(|all, next| format!("{all}\n{next}"))
}
