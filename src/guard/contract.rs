//! `start` and `close`.
//!
//! Like `amend`, each gets a person's consent with no lock held, and then changes the task only if it is still the one
//! that the person was shown.

use jiff::Timestamp;

use super::consent::obtain;
use super::{Session, freshness, lifecycle, no_contract};
use crate::api::{
    Actor, Author, CheckpointKind, Close, Contract, ContractReply, ContractStatus, ContractTerms, Ending, LogEvent,
    Outcome, Question, Start, Topic,
};
use crate::approvals::wording;
use crate::error::{Code, Error, Result};
use crate::rules::Rules;
use crate::settings::Settings;
use crate::task::evidence::Assessment;
use crate::task::{Task, file};
use crate::text::{counted, shorten};

pub fn start(session: &Session<'_>, mut op: Start) -> Result<ContractReply> {
    let (run, workspace, before) = (session.run(), session.workspace(), session.run().state());
    if !session.is_operator() {
        op.allowed_paths = run.turns().in_tree(&op.allowed_paths);
    }
    let mut contract = draft(&op, &before.settings)?;
    let idle = super::amend::idle_note(run, &before.settings, &contract.allowed_paths, &contract.forbidden_paths)?;
    let title = shorten(&contract.title, 120).into_owned();
    let question = || {
        let mut approved = contract.clone();
        approved.add_checks(&contract.checks, Author::AgentApproved);
        Question::new(Topic::Start, "start", &format!("Start the task \"{title}\""), "")
            .with_details(wording::scope_lines(before.task.binding(), &approved))
    };
    contract.author = match session.is_operator() {
        true => Author::Operator,
        false if obtain(session, before.task.need_to_start(&contract, &before.settings), question)? => {
            Author::AgentApproved
        }
        false => Author::Agent,
    };
    contract.add_checks(&contract.checks.clone(), contract.author);

    let state = run.update(Some(&before.task), |state| {
        let (now, by) = (Timestamp::now(), session.actor());
        contract.id = file::new_id(workspace.store(), run.seat(), state.task.contract.as_ref(), now)?;
        (contract.created_at, contract.updated_at) = (now, now);
        let checkpoint_id = run.mark(CheckpointKind::Contract, &format!("start of {title}"))?.id;
        contract.note_checkpoint(&checkpoint_id);
        let mut events = Vec::new();
        let checks = freshness::assess(run, state, None).checks;
        if let Some(old) = state.task.open_mut() {
            events.push(end(old, Ending { outcome: Outcome::Abandoned, by, checkpoint_id, checks }));
        }
        state.task.contract.iter().try_for_each(|old| file::archive(workspace.store(), old))?;
        (state.task, state.notes) = (state.task.started(contract.clone()), Vec::new());
        let Contract { id, title, goal, allowed_paths, forbidden_paths, require_approval_for, checks, author, .. } =
            contract;
        let terms = Some(ContractTerms { author, goal, allowed_paths, forbidden_paths, require_approval_for, checks });
        events.push(LogEvent::ContractStart { id, title, by: by.into(), terms });
        Ok(events)
    })?;
    let inherited = Some(&state.settings.checks).filter(|checks| !checks.is_empty());
    let note = sentences([
        idle,
        before.task.open().map(|Contract { id, title, .. }| {
            format!("It replaces the open task {} (\"{}\"), which is now abandoned.", id.0, shorten(title, 120))
        }),
        state.task.gating_note(&state.settings, session.actor()),
        inherited.map(|checks| format!("The operator's checks must pass too: {}.", checks.join("; "))),
    ]);
    Ok(ContractReply { contract: state.task.contract.clone(), note })
}

pub fn close(session: &Session<'_>, op: Close) -> Result<ContractReply> {
    if op.force {
        session.require_operator("close a contract by force")?;
    }
    let (run, before) = (session.run(), session.run().state());
    if before.task.still_binds && session.is_operator() {
        return lift(session, &before.task);
    }
    let title = shorten(&before.task.open().ok_or_else(no_contract)?.title, 120);
    if op.abandon && !session.is_operator() {
        obtain(session, before.task.need_to_abandon(), || {
            let evidence = match freshness::refresh(run).1.closing {
                Ok(Outcome::Verified) => "although its checks have passed",
                Ok(_) => "which has no checks",
                Err(_) => "with its checks not passed",
            };
            Question::new(Topic::Abandon, "close", &format!("Abandon the task \"{title}\", {evidence}"), "")
        })?;
    }

    let judge = |assessment: Assessment| match assessment.closing {
        _ if op.abandon => Ok((Outcome::Abandoned, assessment.checks)),
        Ok(outcome) => Ok((outcome, assessment.checks)),
        Err(_) if op.force => Ok((Outcome::Forced, assessment.checks)),
        Err(blockers) => Err(unverified(session, &blockers.join("; "))),
    };
    let mut note = None;
    let state = run.update(Some(&before.task), |state| {
        judge(freshness::assess(run, state, None))?;
        let leftovers = lifecycle::remove_leftovers(run)?.len();
        let checkpoint_id = run.mark(CheckpointKind::Manual, &format!("end of {title}"))?.id;
        // The files were as checked before the checkpoint, and must be so after it too.
        let (outcome, checks) = judge(freshness::assess(run, state, None))?;
        let mut contract = state.task.open().ok_or_else(no_contract)?.clone();
        let event = end(&mut contract, Ending { outcome, by: session.actor(), checkpoint_id, checks });
        state.task = state.task.closed(contract, session.actor());
        note = sentences([
            (outcome == Outcome::Unverified).then(|| "It had no checks, so it is closed as unverified.".into()),
            (leftovers > 0).then(|| format!("{} went into history.", counted(leftovers, "staging file"))),
            state.task.still_binds.then(|| "Its rules hold until the next start, or until the run ends.".into()),
        ]);
        Ok(vec![event])
    });
    // What kept it from closing goes into the stored contract.
    let state = state.inspect_err(|_| drop(freshness::refresh(run)))?;
    Ok(ContractReply { contract: state.task.contract.as_ref().map(Contract::abridged), note })
}

/// The operator's `close` after the agent's.
fn lift(session: &Session<'_>, before: &Task) -> Result<ContractReply> {
    let contract = before.contract.as_ref().map(Contract::abridged);
    session.run().update(Some(before), |state| {
        (state.task.still_binds, state.task.generation) = (false, before.generation + 1);
        Ok(vec![LogEvent::ContractLift { id: contract.as_ref().map(|old| old.id.clone()), by: Actor::Operator }])
    })?;
    Ok(ContractReply { contract, note: Some("The agent had closed it. Its rules are lifted now.".into()) })
}

fn unverified(session: &Session<'_>, blockers: &str) -> Error {
    session.log_denied(None, "close", blockers);
    let hint = "Make it pass with the action verify, change nothing afterwards, and close again. To give the task up, \
                close with abandon.";
    let under_guard = if session.run().start().is_some() { "" } else { "run -- safe-workflow " };
    Error::new(Code::Unverified, format!("the contract cannot be closed: {blockers}"), hint)
        .for_operator(format!("Run `safe-workflow {under_guard}verify`, or close it with `--abandon` or `--force`."))
}

/// The contract that `op` asks for, if its rules compile.
pub fn draft(op: &Start, settings: &Settings) -> Result<Contract> {
    let contract = Contract {
        title: required("title", &op.title)?,
        goal: required("goal", &op.goal)?,
        acceptance: tidy(&op.acceptance),
        allowed_paths: patterns(&op.allowed_paths),
        forbidden_paths: op.forbidden_paths.as_deref().map_or_else(|| settings.forbidden_patterns(), patterns),
        require_approval_for: tidy(&op.require_approval_for),
        checks: commands(&op.checks)?,
        ..Contract::default()
    };
    Rules::new(settings, Task::default().started(contract.clone()).scope().as_ref())?;
    Ok(contract)
}

/// Closes `contract`, and gives the event for the log.
fn end(contract: &mut Contract, ending: Ending) -> LogEvent {
    let (outcome, by, checkpoint_id) = (Some(ending.outcome), ending.by.into(), ending.checkpoint_id.clone());
    contract.note_checkpoint(&checkpoint_id);
    (contract.status, contract.updated_at, contract.ended) = (ContractStatus::Closed, Timestamp::now(), Some(ending));
    LogEvent::ContractClose { id: contract.id.clone(), outcome, by, checkpoint_id }
}

fn required(name: &str, text: &str) -> Result<String> {
    let missing =
        || Error::new(Code::InvalidArgument, format!("{name} is required for start"), "Give a title and a goal.");
    Some(text.trim()).filter(|text| !text.is_empty()).map(String::from).ok_or_else(missing)
}

/// Trimmed. An empty one is kept for the rules to refuse, since a list without it could allow everything.
pub(super) fn patterns(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| text.trim().to_owned()).collect()
}

/// An empty check is most often a variable that was not set. Without it the task would close with nothing proved.
pub(super) fn commands(checks: &[String]) -> Result<Vec<String>> {
    match checks.iter().any(|check| check.trim().is_empty()) {
        true => Err(Error::new(Code::InvalidArgument, "a check is empty", "Give a command, or leave the check out.")),
        false => Ok(tidy(checks)),
    }
}

fn sentences(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

/// Trimmed, without blanks and repeats.
fn tidy(texts: &[String]) -> Vec<String> {
    let mut tidied = Vec::new();
    for text in patterns(texts) {
        if !text.is_empty() && !tidied.contains(&text) {
            tidied.push(text);
        }
    }
    tidied
}
