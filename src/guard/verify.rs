//! `verify`: the guard starts the command and sees its result, so evidence is never the agent's word.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::check_output::{End, Follower, KEPT_CHARACTERS};
use super::refusals::{self, Mark};
use super::running_checks::RunningCheck;
use super::{Guard, Session, State, no_contract, no_guard, wording};
use crate::api::{Event, LIMITS, Verify, VerifyReply};
use crate::error::{Code, Error, Result};
use crate::sandbox::{self, Check, User};
use crate::settings::Pattern;
use crate::text::counted;
use crate::workflow::{Author, Need, Question, Role, RunId, Staleness, Topic, Verification, shorten};

const DEFAULT_TIMEOUT_MS: u64 = 120_000;
const MAX_TIMEOUT_MS: u64 = 86_400_000;
/// The most that the result for several checks holds of each output, beside the one that it gives in full.
const OTHER_OUTPUT: usize = 2_000;

impl Guard {
    pub fn verify(&self, session: &Session<'_>, op: &Verify) -> Result<VerifyReply> {
        self.serving.get().ok_or_else(|| no_guard(&self.workspace))?;
        let timeout_ms = op.timeout_ms.filter(|ms| *ms > 0).unwrap_or(DEFAULT_TIMEOUT_MS);
        if timeout_ms > MAX_TIMEOUT_MS {
            let hint = format!("Use at most {MAX_TIMEOUT_MS}.");
            return Err(Error::new(Code::LimitExceeded, "timeoutMs is more than a day", hint));
        }
        let before = self.state.lock().clone();
        let contract_id = &before.task.open().ok_or_else(no_contract)?.id;
        let given = op.command.as_deref().map(str::trim).filter(|command| !command.is_empty());
        let checks = || before.task.checks(&before.settings).into_iter().map(|(command, _)| command).collect();
        let commands: Vec<String> = given.map_or_else(checks, |command| vec![command.to_owned()]);
        let confined = sandbox::available().is_ok();
        if !session.is_operator() {
            self.admit_commands(session, &before, &commands, confined)?;
        }

        let mut verifications = Vec::new();
        for command in &commands {
            verifications.push(self.run_check(
                session,
                contract_id,
                command,
                Duration::from_millis(timeout_ms),
                confined,
            )?);
        }
        let verification = verifications.iter().find(|run| !run.passed).or(verifications.last()).cloned();
        let verification = verification.ok_or_else(|| {
            Error::new(
                Code::InvalidArgument,
                "command is required, since there are no checks",
                "Give the command to run.",
            )
        })?;
        verifications.retain(|_| given.is_none());
        let share = OTHER_OUTPUT.min(KEPT_CHARACTERS / commands.len());
        verifications.iter_mut().for_each(|each| each.keep_output(share));
        Ok(VerifyReply { verification, verifications })
    }

    /// One question covers all the commands that need one.
    fn admit_commands(&self, session: &Session<'_>, before: &State, commands: &[String], confined: bool) -> Result<()> {
        let grants = self.monitor.approvals.lock().grants.clone();
        let needs = commands
            .iter()
            .map(|command| (command.clone(), before.task.need_to_verify(command, &before.settings, &grants)));
        let (gated, mut needs): (Vec<_>, Vec<_>) = needs.filter(|(_, need)| *need != Need::Nothing).unzip();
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
            let question =
                Question::new(Topic::Verify, "verify", &summary, "").with_details(details).with_details(warning);
            Question { task_pattern: command.clone(), command, commands: gated.clone(), ..question }
        };
        if !self.obtain(session, needs.pop().unwrap_or(Need::Nothing), question)? {
            return Ok(());
        }
        // A check that a person approved for the task is approved after a restart too.
        let mut state = self.resume(&before.task)?;
        let grants = self.monitor.approvals.lock().grants.clone();
        if let Some(contract) = &mut state.task.contract {
            let approved: Vec<_> = gated
                .into_iter()
                .filter(|command| contract.checks.contains(command) && grants.has_command(command))
                .collect();
            contract.add_checks(&approved, Author::AgentApproved);
        }
        Ok(())
    }

    fn run_check(
        &self,
        session: &Session<'_>,
        contract_id: &str,
        command: &str,
        limit: Duration,
        confined: bool,
    ) -> Result<Verification> {
        let is_current = |state: &State| state.task.open().is_some_and(|contract| contract.id == contract_id);
        let closed = || {
            Error::new(Code::NoContract, "the contract was closed meanwhile", "Begin another with the action start.")
        };
        is_current(&self.state.lock()).then_some(()).ok_or_else(closed)?;
        self.flush_mappings();
        let run = self.begin_run(command)?;
        self.spoil_if_staging(run.1);
        let (started, refused) = (Instant::now(), self.monitor.refusals.lock().mark());
        let check = self.check(session, command, confined)?;
        let running = RunningCheck::new(run.1, command, session.call_id.clone())?;
        let child = self.monitor.checks.start(&running, || check.spawn())?;
        (session.emit)(Event::Running { command: command.to_owned() });
        self.monitor.approvals.stir();
        let followed =
            Follower { check: &running, session, ending: &self.ending, deadline: started + limit }.follow(child);
        self.monitor.checks.remove(run.1);
        let (end, output) = followed?;
        if end == End::Cancelled {
            self.monitor.log("verification/cancelled", json!({ "command": command, "by": session.actor() }));
            return Err(Error::new(
                Code::Cancelled,
                "the verification was cancelled: its caller or the guard went away",
                "Run it again.",
            ));
        }

        self.spoil_if_staging(run.1);
        self.compare_with_disk(Some(run.1));
        let stale = self.monitor.evidence(|evidence| evidence.staleness(run.1).cloned());
        let mut verification = Verification {
            command: command.to_owned(),
            exit_code: if let End::Exited(code) = end { Some(code) } else { None },
            output,
            passed: end == End::Exited(0),
            at: Timestamp::now(),
            duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
            timed_out: end == End::TimedOut,
            output_truncated: false,
            fresh: stale.is_none(),
            hint: self.advice(session, end, stale.as_ref(), refused),
            stale: stale.map(|stale| stale.to_string()),
            unconfined: !confined,
        };
        verification.keep_output(KEPT_CHARACTERS);
        let mut line = json!(verification);
        line["by"] = json!(session.actor());
        self.monitor.log("verification", line);

        let mut state = self.state.lock();
        is_current(&state).then_some(()).ok_or_else(closed)?;
        if let Some(contract) = &mut state.task.contract {
            contract.note_verification(verification.clone());
            self.monitor.evidence(|evidence| evidence.keep(run.1, contract));
        }
        std::mem::forget(run);
        self.save(&mut state).map(|()| verification)
    }

    fn begin_run(&self, command: &str) -> Result<Run<'_>> {
        let most = LIMITS.verifications;
        let begun = self.monitor.evidence(|evidence| (evidence.running() < most).then(|| evidence.begin(command)));
        let message = format!("{most} verifications are running, which is the limit");
        begun.map(|id| Run(self, id)).ok_or_else(|| Error::new(Code::LimitExceeded, message, "Wait for one to end."))
    }

    fn check(&self, session: &Session<'_>, command: &str, confined: bool) -> Result<Check> {
        let serving = self.serving.get().ok_or_else(|| no_guard(&self.workspace))?;
        Ok(Check {
            command: command.to_owned(),
            workspace: self.workspace.clone(),
            cwd: self.workspace.clone(),
            user: User { uid: session.peer.uid, gid: session.peer.gid },
            writable: sandbox::Openings::from(&*self.settings()),
            socket: serving.socket.clone(),
            confined,
        })
    }

    fn advice(&self, session: &Session<'_>, end: End, stale: Option<&Staleness>, refused: Mark) -> Option<String> {
        let (refusals, omitted) = self.monitor.refusals.lock().since(refused, 10, Role::Agent);
        // A harness adds refusals to the result of its call, which has these already.
        if session.call_id.is_some() {
            self.monitor.refusals.lock().tell_since(refused);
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
            (end == End::TimedOut)
                .then(|| "It was stopped at its time limit. Raise timeoutMs if it needs longer.".into()),
            stale.filter(|_| end == End::Exited(0)).map(rerun),
            refusals::explain(&refusals, omitted),
        ];
        advice.into_iter().flatten().reduce(|all, next| format!("{all}\n{next}"))
    }
}

/// A run in progress. Dropped on any path but the one that keeps it, it is evidence of nothing.
struct Run<'a>(&'a Guard, RunId);

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.0.monitor.evidence(|evidence| evidence.discard(self.1));
    }
}
